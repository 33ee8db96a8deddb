//! Splits a description into what its skill is for, and what it says that the skill is not for.
//!
//! "Not for refunds" has the very word of the requests that it warns off, so it must not be indexed
//! with the rest. This reads English and Chinese.

use std::sync::LazyLock;

use regex::Regex;

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?i){source}")).expect("a valid pattern")
}

/// The words that open a limit. "Does not" counts only with the skill as its subject, because "if
/// the file does not exist" is no limit.
static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?-u:\b)(?:not|isn['’]t|never) (?:(?:intended|meant|suitable|suited|designed|used|",
        r"(?:to )?be used) (?:for|when|to|with|on|if)|for)[ :]|",
        r"(?-u:\b)(?:do not|don['’]t|never|avoid) (?:us(?:e|ing)|call(?:ing)?)",
        r"(?: (?:this|it)(?: tool| skill)?)? (?:for|when|to|with|on|if) |",
        r"(?:^|[(,] ?| but | and )(?:(?:it|this tool|this skill|this) )?",
        r"(?:does not|doesn['’]t|cannot|can['’]t|will not|won['’]t) ",
        r"(?:support|handle|cover|do|be used (?:for|to)) |",
        r"^(?:(?:it|this tool|this skill|this) )?(?:does not|doesn['’]t|cannot|can['’]t) |",
        r"不[适適][用合][于於]?|(?:不[要可应應能]?|[请請切]勿)用[于於来來]|",
        r"不(?:支[持援]|包[含括]|[处處]理|[负負][责責])",
    ))
});
/// Sends the reader to another skill.
static REFERRAL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?-u:\b)(?:use|call|try|prefer) (?:the )?([^ ]+)(?: tool| skill)? instead(?-u:\b)( of)?|",
        r"(?:[请請]改用|改用|[请請]使用|[请請]用) ?[a-z0-9_./`-]+",
    ))
});
static SENTENCE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"[.!?;](?:\s+|$)|[。！？；\n]"));
/// Ends a limit before its sentence does.
static CLAUSE_END: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[)）—]| - |,? but |[,:] (?:use|call|see|try|only) |，"));
static LIST_SEPARATOR: LazyLock<Regex> = LazyLock::new(|| pattern(r"[,;，；、]| n?or |或者?"));

/// A description, in two parts.
#[derive(Debug, Default, PartialEq)]
pub(super) struct SplitDescription {
    /// All that is not a limit.
    pub purpose: String,
    /// Each thing that the skill is not for.
    pub not_for: Vec<String>,
}

pub(super) fn split_description(description: &str) -> SplitDescription {
    let mut split = SplitDescription::default();
    let ends = SENTENCE_END.find_iter(description).map(|end| end.end());
    let mut start = 0;
    for end in ends.chain([description.len()]) {
        split.add_sentence(&description[start..end]);
        start = end;
    }
    split
}

/// The things in a text like "refunds, returns or exchanges".
pub(super) fn list_items(text: &str) -> impl Iterator<Item = &str> {
    let items = LIST_SEPARATOR.split(text);
    let items = items.map(|item| item.trim_matches(|c: char| !c.is_alphanumeric()));
    items.filter(|item| !item.is_empty())
}

impl SplitDescription {
    fn add_sentence(&mut self, sentence: &str) {
        let (sentence, refers_elsewhere) = match find_referral(sentence) {
            Some(referral) => (sentence.replacen(referral, "", 1).into(), true),
            None => (std::borrow::Cow::Borrowed(sentence), false),
        };
        let mut rest = &*sentence;
        if refers_elsewhere && !OPENING.is_match(rest) {
            // As in "For groups, use find_group instead". What comes before is still the purpose.
            let lower = rest.to_ascii_lowercase();
            let starts = ["for ", "to ", "if ", "when ", "如", "若"];
            let opens = starts.iter().any(|it| lower.trim_start().starts_with(it));
            let start = if opens { Some(0) } else { lower.rfind(" for ") };
            let (purpose, limit) = rest.split_at(start.unwrap_or(rest.len()));
            self.purpose += purpose;
            return self.add_limit(limit);
        }
        while let Some(opening) = OPENING.find(rest) {
            self.purpose += &rest[..opening.start()];
            self.purpose += "; ";
            let after = &rest[opening.end()..];
            let end = CLAUSE_END
                .find(after)
                .map_or(after.len(), |end| end.start());
            self.add_limit(&after[..end]);
            rest = &after[end..];
        }
        self.purpose += rest;
    }

    fn add_limit(&mut self, limit: &str) {
        self.not_for.extend(list_items(limit).map(String::from));
    }
}

/// The words like "use find_group instead", unless they recommend this very skill.
fn find_referral(sentence: &str) -> Option<&str> {
    let found = REFERRAL.captures(sentence)?;
    let named = found.get(1).map_or("", |name| name.as_str());
    let is_own = found.get(2).is_some() || ["this", "it"].contains(&&*named.to_lowercase());
    (!is_own).then(|| found.get_match().as_str())
}

/// Whether a description sets any limit, even one from which no kind of request can be read.
pub(super) fn sets_a_limit(description: &str) -> bool {
    static LOOSE_LIMIT: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"\b(not (\w+ ){0,2}(for|when|to)|(do not|don['’]t|never|avoid) us(e|ing)|",
            r"(does not|doesn['’]t|cannot|can['’]t) \w+|instead|only (for|when|if))\b|",
            "不要[用使调]|[请請切]勿|不能|而非|而不是|改用|[仅僅只](限|用[于於]|[适適]用)",
        ))
    });
    OPENING.is_match(description) || LOOSE_LIMIT.is_match(description)
}
