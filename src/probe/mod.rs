//! Makes probes. The daemon and `skillwatch probe` both come through [`Prober::probe`].

mod budget;
mod command;
mod guess;
pub mod http;
mod mcp;
mod nats;
pub mod process;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use budget::{Budget, Calls};
pub use guess::{Family, Guess};
use http::Web;
pub use mcp::McpServer;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::check::{self, Detail, Fault, Observation, Output, Redactor, Reply, Verdict};
use crate::spec::{Call, CommandCall, HttpCall, Skill};
use crate::wire::{Change, Reason, Severity};

/// What probing has taught about one skill. Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    pub guess: Guess,
}

impl Learned {
    /// For storing. A schema's default can be a secret, and such a guess is simply made again.
    #[must_use]
    pub fn without_secrets(&self, redactor: &Redactor) -> Self {
        let mut stored = self.clone();
        stored.guess.params.take_if(|params| redactor.finds_secret_in(&params.to_string()));
        stored
    }
}

/// A result, and how long the skill took over it. Waiting for a turn or for a server to start is not in it.
pub struct Timed<T> {
    pub result: Result<T, Fault>,
    pub latency: Duration,
}

impl<T> Timed<T> {
    async fn of(call: impl Future<Output = Result<T, Fault>>) -> Self {
        let started = Instant::now();
        Self { result: call.await, latency: started.elapsed() }
    }

    async fn within(limit: Duration, call: impl Future<Output = Result<T, Fault>>) -> Self {
        Self::of(async { tokio::time::timeout(limit, call).await.unwrap_or_else(|_| Err(Fault::timeout(limit))) }).await
    }
}

struct Attempt {
    params: Value,
    timed: Timed<Output>,
    /// Its HTTP status.
    status: Option<u16>,
}

/// A probe to make.
pub struct Order<'a> {
    pub skill: &'a Skill,
    pub family: Option<&'a Family>,
    /// Someone asked for it and will read the result, so it gets a [`Detail`].
    pub is_demanded: bool,
}

#[derive(Clone)]
pub struct Prober {
    pub redactor: Arc<Redactor>,
    pub web: Web,
    /// `Err` says why there is no connection.
    pub nats: Result<async_nats::Client, String>,
    pub servers: HashMap<String, Arc<McpServer>>,
    budget: Arc<Budget>,
}

impl Prober {
    pub fn new(budget: Budget) -> Self {
        let (web, nats) = (Web::default(), Err("NATS is not set up".into()));
        Self { redactor: web.redactor.clone(), web, nats, servers: HashMap::new(), budget: Arc::new(budget) }
    }

    /// Keeps its connections, tokens and count of calls.
    #[must_use]
    pub fn with_redactor(&self, redactor: &Redactor) -> Self {
        let redactor = Arc::new(redactor.sharing_tokens_with(&self.redactor));
        Self { web: self.web.with_redactor(redactor.clone()), redactor, ..self.clone() }
    }

    #[must_use]
    pub fn with_nats(&self, nats: Result<async_nats::Client, String>) -> Self {
        Self { nats, ..self.clone() }
    }

    pub async fn probe(&self, Order { skill, family, is_demanded }: Order<'_>, learned: &mut Learned) -> Observation {
        if let Some(hold) = skill.plan.hold.as_ref().filter(|hold| hold.reason != Reason::Draft || !is_demanded) {
            let detail = Detail { fingerprint: skill.contract.fingerprint.clone(), ..Detail::default() };
            return Observation { detail: Some(Box::new(detail)), ..Verdict::from(hold.clone()).into() };
        }
        let (mut attempts, mut fault) = (Vec::with_capacity(skill.cases.len()), None);
        for case in &skill.cases {
            let attempt = match &case.params {
                Some(params) => self.attempt(skill, params.clone(), case.status).await,
                None => match Box::pin(self.guess(skill, family, &mut learned.guess)).await {
                    Ok(attempt) => attempt,
                    Err(hold) => return Verdict::Skipped(hold).into(),
                },
            };
            fault = check::judge(
                skill,
                case,
                &attempt.params,
                attempt.timed.result.as_ref(),
                attempt.status,
                &self.redactor,
            )
            .err();
            attempts.push(attempt);
            if fault.is_some() {
                break;
            }
        }
        self.observe(skill, &attempts, fault, is_demanded)
    }

    pub fn server(&self, name: &str) -> Result<&McpServer, Fault> {
        self.servers
            .get(name)
            .map(Arc::as_ref)
            .ok_or_else(|| Fault::ours(format!("the server `{name}` is no longer configured")))
    }

    /// The body at a URL, for reading a source's list.
    pub async fn fetch(&self, call: &HttpCall, max_bytes: usize, limit: Duration) -> Result<Vec<u8>, Fault> {
        let outgoing = http::request::build(call, &Value::Null, true)?;
        Ok(Timed::within(limit, http::call(&self.web, outgoing, max_bytes)).await.result?.body)
    }

    /// What a command prints, for reading a source's list.
    pub async fn run(&self, call: &CommandCall, max_bytes: usize, limit: Duration) -> Result<Vec<u8>, Fault> {
        Ok(Timed::within(limit, command::call(call, &serde_json::json!({}), max_bytes)).await.result?.body)
    }

    /// Ends every server's process or session in good order.
    pub async fn close(&self) {
        futures_util::future::join_all(self.servers.values().map(|server| server.close())).await;
    }

    fn observe(&self, skill: &Skill, attempts: &[Attempt], fault: Option<Fault>, is_demanded: bool) -> Observation {
        let expected = skill.fingerprint.expected.as_ref();
        let fingerprint = (is_demanded || expected.is_some()).then(|| fingerprint_of(skill, attempts)).flatten();
        let mut changes = Vec::new();
        let verdict = match (fault, expected.zip(fingerprint.as_ref())) {
            (Some(fault), _) if skill.cases.len() > 1 => {
                fault.during(format_args!("case {}", attempts.len())).verdict(&self.redactor)
            }
            (Some(fault), _) => fault.verdict(&self.redactor),
            (None, Some((expected, got))) if expected != got => {
                let message = format!("expected fingerprint {expected}, got {got}");
                changes.push(Change { severity: Severity::Changed, path: "/output".into(), message: message.clone() });
                Verdict::Drift(format!(
                    "the output changed: {message}; if that is intended, update `expected_output_hash`"
                ))
            }
            (None, _) => Verdict::Pass,
        };
        let shown = if matches!(verdict, Verdict::Fail(_) | Verdict::Inconclusive(_)) {
            attempts.last()
        } else {
            attempts.first()
        };
        let detail = shown.filter(|_| is_demanded).map(|shown| Detail {
            params: Some(self.redactor.value(&shown.params)),
            output: shown.timed.result.as_ref().ok().map(|output| self.redactor.value(output.value())),
            fingerprint,
        });
        let total: Duration = attempts.iter().map(|attempt| attempt.timed.latency).sum();
        let was_measured = !total.is_zero() && !matches!(verdict, Verdict::Inconclusive(_));
        let latency_ms = was_measured.then(|| total.as_secs_f64() * 1e3 / attempts.len() as f64);
        Observation { verdict, latency_ms, changes, detail: detail.map(Box::new) }
    }

    /// One call, with no retry: a retry would hide the very failures that are being looked for.
    async fn attempt(&self, skill: &Skill, params: Value, expected_status: Option<u16>) -> Attempt {
        let failed = |fault| Timed { result: Err(fault), latency: Duration::ZERO };
        let Timed { result, latency } = self.call(skill, &params, expected_status).await.unwrap_or_else(failed);
        let status = result.as_ref().map_or_else(|fault| fault.status, |reply| reply.status);
        Attempt { params, timed: Timed { result: result.and_then(|reply| check::open(skill, reply)), latency }, status }
    }

    /// `Err` if the call was not even made.
    async fn call(&self, skill: &Skill, params: &Value, expected_status: Option<u16>) -> Result<Timed<Reply>, Fault> {
        let pay = || self.budget.spend(&skill.call_limits, chrono::Utc::now().timestamp_millis());
        match skill.call.as_ref().ok_or_else(|| Fault::ours("it has no `call`"))? {
            Call::Http(call) => {
                let mut outgoing = http::request::build(call, params, skill.is_repeatable)?;
                outgoing.follows_redirects = expected_status.is_none_or(|status| !(300..400).contains(&status));
                self.web.prepare(&outgoing).await?;
                pay()?;
                Ok(Timed::within(skill.timeout, http::call(&self.web, outgoing, skill.max_reply)).await)
            }
            Call::Command(call) => {
                pay()?;
                Ok(Timed::within(skill.timeout, Box::pin(command::call(call, params, skill.max_reply))).await)
            }
            Call::Nats { subject } => {
                pay()?;
                Ok(Timed::of(Box::pin(nats::call(self.nats.clone(), subject, params, skill))).await)
            }
            Call::Mcp { server, tool } => Ok(Box::pin(self.server(server)?.call(tool, params, skill, &pay)).await),
        }
    }
}

/// `None` unless every case that it covers gave an output.
fn fingerprint_of(skill: &Skill, attempts: &[Attempt]) -> Option<String> {
    let output_of = |index: &usize| attempts.get(*index)?.timed.result.as_ref().ok();
    let outputs: Vec<_> = skill.fingerprint.cases.iter().map(output_of).collect::<Option<_>>()?;
    (!outputs.is_empty()).then(|| check::fingerprint(&outputs, &skill.fingerprint.ignore))
}
