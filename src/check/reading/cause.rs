//! Finds the cause of an error from the words and codes that drivers and APIs use for it.
//!
//! This is a table of patterns. It assumes that the text is an error, and knows nothing of the
//! skill or the call. To recognize another error message, add it to [`PATTERNS`].

use std::sync::LazyLock;

use regex::RegexSet;

use super::openings::with_ascii_classes;
use crate::check::Blame;
use crate::wire::Reason;

/// Only both ends of a long text are read. An error names its cause at the start, and a stack trace
/// may do so at the end.
const BYTES_READ_AT_EACH_END: usize = 1000;

/// The kind of problem that an error reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorCause {
    /// The skill needs something of its client that a monitor does not offer.
    Unsupported,
    /// The caller asked for something off limits, such as a path outside the allowed folders.
    Forbidden,
    RateLimited,
    /// Credentials are missing, wrong or expired.
    Auth,
    /// The skill cannot connect to something that it needs.
    Unreachable,
    Timeout,
    /// The server's own check of its output failed.
    InvalidOutput,
    /// The service says that it is down, or is not set up.
    Unavailable,
    /// The program crashed, which bad parameters can also cause.
    Crash,
    NotFound,
    BadInput,
}

/// The regular expressions for each cause, which are matched against the result of [`normalize`].
/// If a text matches several causes, the first in this table wins.
const PATTERNS: &[(ErrorCause, &[&str])] = &[
    (
        ErrorCause::Unsupported,
        &[
            r"\b(sampling|elicitation|roots|create message)\b.{0,60}(not supported|unsupported|not available|capabilit|method not found)",
            r"(not support|n't support|unsupported|not declare|not advertise|requires?|lacks?|missing).{0,40}\b(sampling|elicitation|roots|task.based|task augment|tasks? capabilit)",
            r"a monitor offers no such method|missing required client capabilit|error -320(21|42)",
        ],
    ),
    (
        ErrorCause::Forbidden,
        &[
            r"outside (of )?(the )?allowed|not in (the )?allowed|only select (queries|statements)|path traversal",
        ],
    ),
    (
        ErrorCause::RateLimited,
        &[
            r"too many (requests|calls|queries|visits)|rate ?.?limited|\bthrottl(e exceeded|ed|ing)|over (query|daily|quota) limit|resource exhausted",
            r"(rate ?.?limit|quota|(usage|request|call|daily|monthly|api|plan|qps|query) limit|credits?)s?\b.{0,40}(exceeded|reached|exhausted|\bhit\b|used up|error)",
            r"(hourly|daily|monthly) (limit|threshold|quota|allowance)|exceeded (the )?([\w ]{1,20} )?limit|^\W*(\w+ )?limit exceeded|over your (rate )?limit|次数过多|times per (second|minute|hour|day)|\btoo (fast|frequent)|used all|每(秒|分钟|小时|天|日).{0,8}最多",
            r"(exceed(ed|s)?|reach(ed)?|\bhit|out of|insufficient|not enough|used up).{0,50}(rate ?.?limit|quota|credits|request limit|call limit|usage limit|daily limit|monthly limit)",
            r"api (rate limit|call frequency) is|\b(http|status|code|error)\W{1,3}429\b|over limit|freq out of limit|frequency limit|flood control",
            r"频繁|限流|频率.{0,6}(超|过|限)|frequency exceeds|(次数|配额|额度|调用量|并发|请求量).{0,8}(超|用完|用尽|不足|上限|耗尽)|超(过|出).{0,12}(次数|配额|限制|上限|限额)",
        ],
    ),
    (
        ErrorCause::Auth,
        &[
            r"unauthori[sz]ed|unauthenticated|\bnot (authed|authenticated|authori[sz]ed|logged in)|\b(no ?auth|wrongpass)\b|403\W.{0,20}forbidden|^\W*forbidden|session not found|sign.in information",
            r"\b(auth|authentication|authori[sz]ation|login|sign.?in)\b.{0,12}(fail|error|required|needed|denied|expired|invalid|missing)|failed to authenticate|re-?(login|authenticate)",
            r"(invalid|bad|incorrect|wrong|expired|revoked|missing|no valid|unable to locate)\W.{0,24}\b(credentials?|key|api.?key|app.?key|access.?(token|key)|auth|token|jwt|password|grant|client|signature|secret|session|app ?id)\b",
            r"\b(credentials?|api.?key|app.?key|access.?key|service key|token|jwt|password|session|signature|secret|subscription|licen[sc]e)\b.{0,40}\b(expired|invalid|revoked|rejected|lapsed|incorrect|not valid|disabled|suspended|wrong\b|not (set|configured|provided|match|exist|registered)|missing)",
            r"\bkey (has |is )?(expired|been revoked)|access denied for user|request denied|account.{0,12}(inactive|suspended|disabled|locked)|missing scope|insufficient (scope|privileges)",
            r"please (log|sign) ?in|\bno [\w ]{0,30}(token|api key|credentials)( was)? (provided|configured|set|found)|\b(http|status|code|error)\W{1,3}40[13]\b",
            r"未授权|未登录|(重新|请先?)登录|(认证|鉴权|授权|登录|验签|签名).{0,6}(失败|过期|失效|错误|无效|不正确)|(令牌|密钥|凭证|token|cookie|key|ak).{0,8}(过期|失效|无效|错误|有误|不正确|不对|非法|未设置|未配置|不存在)|(无效|错误|非法|不合法)的?.{0,8}(令牌|密钥|凭证|token|key)|認証に失敗|密码错误|白名单|被禁用|access is denied|无权|未开通|no permission|(没有|无).{0,4}权限|权限不足",
        ],
    ),
    (
        ErrorCause::Unreachable,
        &[
            r"\b(econnrefused|econnreset|enotfound|ehostunreach|enetunreach|eai again|epipe)\b|connect etimedout",
            r"connection.{0,12}\b(refused|reset|closed|failed|failure|error|lost|aborted|terminated|timed out|timeout)|connection to .{0,80}(refused|failed)|(lost|closed the|terminating|no active) connection",
            r"(could not|couldn't|cannot|can't|unable to|failed to|error( \d+)?|timeout) (re)?(connect|reach|contact|resolve host|translate host|establish|get a connection|obtain.{0,12} connection)",
            r"name or service not known|name resolution|no such host|no route to host|\bunreachable\b|getaddrinfo|dial (tcp|unix)|socket hang up|broken pipe|not connected",
            r"fetch failed|network error|connect error|max retries exceeded|server has gone away|communications link failure|server selection|certificate (verify failed|has expired)",
            r"连接.{0,12}(失败|不上|拒绝|超时|断开|异常|错误|重置)|(无法|不能|拒绝)连接|未连接|网络(错误|异常)",
        ],
    ),
    (
        ErrorCause::Timeout,
        &[
            r"timed out|\betimedout\b|deadline exceeded|timeout (error|exception|of \d|exceeded|expired|waiting|while|after)|maximum execution time|no response from|(rpc|service|read|request|gateway|operation|query) time.?out|超时",
        ],
    ),
    (
        ErrorCause::InvalidOutput,
        &[
            r"output validation error|validation errors? for \S+ output\b|(invalid|no) structured content|structured content does not match|response validation",
        ],
    ),
    (
        ErrorCause::Unavailable,
        &[
            r"bad gateway|(service|server|backend|upstream|temporarily|currently|database|is) (is )?(unavailable|not available)|no (healthy upstream|leader\b|quorum)|\b(http|status|code|error)\W{1,3}50[234]\b",
            r"overloaded|is loading the|(under|for|in|undergoing|scheduled|system|server) maintenance|maintenance mode|(server|system|service) (is )?(too )?(busy|overloaded)|try again later|\bunhealthy\b",
            r"database is locked|disk (is )?full|no space left|out of memory|内存不足|terminated unexpectedly|too many (connections|clients)|pool.{0,20}(exhausted|closed)|(is starting up|shutting down)|is malformed.{0,3}$",
            r"not (been )?(configured|initiali[sz]ed)|environment variables?.{0,40}(not set|required|missing)|missing.{0,30}environment variable|(missing|no) [\w ]{0,24}configuration|no module named|cannot find module|command not found|spawn( sync)? \S+ enoent|(is|are|been) not installed|not been installed|is not running|no host available|executable doesn't exist",
            r"insufficient balance|payment required|billing (is |has )?(not|disabled|hard limit|issue)",
            r"(系统|服务器?).{0,4}(繁忙|维护|不可用|开小差)|维护中|稍后(再|重)?试|未(配置|初始化|设置)|欠费|余额不足",
        ],
    ),
    (
        ErrorCause::Crash,
        &[
            r"internal (server )?(error|exception)|\b(http|status|code|error)\W{1,3}500\b|traceback \(most recent|\bpanic\b|nil pointer|null pointer|segmentation fault",
            r"cannot read propert|is not a function|has no attribute|not subscriptable|(unhandled|uncaught) (exception|error)|fatal error|(系统|内部|服务器?).{0,2}(错误|异常|出错)|stack traceback|runtime error",
        ],
    ),
    (
        ErrorCause::NotFound,
        &[
            r"not found|no such |(does not|doesn't|do not|not) exist|\benoent\b|could(n't| not) (be )?(find|found)|\b(http|status|code|error)\W{1,3}404\b",
            r"\bno [\w ]{1,30} (found|with|named|matching)\b|could not resolve to|不存在|未找到|找不到|没有找到|查无|查询不到",
        ],
    ),
    (
        ErrorCause::BadInput,
        &[
            r"\binvalid\b|(is|are) required|\bmissing\b|\bmust\b|not (a )?valid|validation (error|failed)|bad request|malformed|syntax error|out of range|wrongtype|wrong (number|type)|format error|enter a valid|\billegal\b",
            r"\b(unknown|unsupported|unrecognized|illegal) (?:[a-df-z]|e[a-qs-z])|not (allowed|supported)|cannot be (empty|blank|null)|error -32602|\b(http|status|code|error)\W{1,3}4(00|22)\b",
            r"参数|缺少|不能为空|必填|必须|格式|不合法|非法|无效|不支持|请(提供|输入|指定)",
        ],
    ),
];

static MATCHER: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns = PATTERNS
        .iter()
        .map(|(_, patterns)| with_ascii_classes(&patterns.join("|")));
    RegexSet::new(patterns).expect("the patterns are fixed, and tested")
});

impl ErrorCause {
    /// The cause that the words of an error name, if any.
    pub(crate) fn of_text(text: &str) -> Option<Self> {
        let first_match = MATCHER.matches(&normalize(text)).iter().next()?;
        let (cause, _) = PATTERNS[first_match];
        Some(cause)
    }

    /// The cause that an HTTP status or a JSON-RPC error code stands for.
    pub(crate) fn of_code(code: i64) -> Option<Self> {
        match code {
            401 | 403 => Some(Self::Auth),
            429 => Some(Self::RateLimited),
            404 | 410 => Some(Self::NotFound),
            400 | 422 | -32602 => Some(Self::BadInput),
            402 | 502..=504 => Some(Self::Unavailable),
            _ => None,
        }
    }

    /// Whether the skill is at fault, so that no other parameters would help.
    pub(crate) fn is_outage(self) -> bool {
        self.blame() == Blame::Skill
    }

    /// Who is responsible for an error with this cause.
    pub(crate) fn blame(self) -> Blame {
        match self {
            Self::Unsupported => Blame::Monitor,
            Self::RateLimited
            | Self::Auth
            | Self::Unreachable
            | Self::Timeout
            | Self::InvalidOutput
            | Self::Unavailable => Blame::Skill,
            Self::Crash => Blame::Crash,
            Self::Forbidden | Self::NotFound | Self::BadInput => Blame::Caller,
        }
    }

    /// The reason that is published for an error with this cause.
    pub(crate) fn reason(self) -> Reason {
        match self {
            Self::Unsupported => Reason::Unsupported,
            Self::RateLimited => Reason::RateLimited,
            Self::Auth => Reason::Auth,
            Self::Unreachable => Reason::Unreachable,
            Self::Timeout => Reason::Timeout,
            Self::InvalidOutput => Reason::Schema,
            Self::Unavailable | Self::Crash | Self::Forbidden | Self::NotFound | Self::BadInput => {
                Reason::Error
            }
        }
    }
}

/// Whether the words of `text` name a cause for which the skill is at fault.
pub(crate) fn describes_outage(text: &str) -> bool {
    ErrorCause::of_text(text).is_some_and(ErrorCause::is_outage)
}

/// Both ends of `text`, in lower case and with identifiers split into words, so that one pattern
/// matches `rate limited`, `RATE_LIMITED` and `RateLimited`.
fn normalize(text: &str) -> String {
    let head_end = text.floor_char_boundary(BYTES_READ_AT_EACH_END);
    let tail_start = text
        .floor_char_boundary(text.len().saturating_sub(BYTES_READ_AT_EACH_END))
        .max(head_end);
    let mut normalized = String::new();
    let mut previous = ' ';
    for c in text[..head_end].chars().chain(text[tail_start..].chars()) {
        if previous.is_lowercase() && c.is_uppercase() {
            normalized.push(' ');
        }
        if c == '_' || c.is_whitespace() {
            normalized.push(' ');
        } else {
            normalized.push(c.to_ascii_lowercase());
        }
        previous = c;
    }
    normalized
}
