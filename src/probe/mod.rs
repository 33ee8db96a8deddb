//! Makes probes. The daemon and `skillwatch probe` both come through [`Prober::probe`].

mod command;
mod guess;
pub mod http;
mod mcp;
mod nats;
pub mod process;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use guess::{Family, Guess};
pub use mcp::McpServer;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::check::{self, Detail, Fault, Observation, Output, Redactor, Reply, Verdict};
use crate::spec::{Call, Listing, Server, Skill};
use crate::wire::{Change, Reason, Severity};

/// What probing has taught about one skill. Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    pub guess: Guess,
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
    pub http: Arc<http::Sender>,
    /// `Err` says why there is no connection.
    pub nats: Result<async_nats::Client, String>,
    pub servers: HashMap<String, Arc<McpServer>>,
}

impl Default for Prober {
    fn default() -> Self {
        Self {
            redactor: Arc::default(),
            http: Arc::default(),
            nats: Err("NATS is not set up".into()),
            servers: HashMap::new(),
        }
    }
}

impl Prober {
    pub async fn probe(&self, Order { skill, family, is_demanded }: Order<'_>, learned: &mut Learned) -> Observation {
        if let Some(hold) = skill.plan.hold.as_ref().filter(|hold| hold.reason != Reason::Draft || !is_demanded) {
            return Verdict::from(hold.clone()).into();
        }
        let mut attempts = Vec::with_capacity(skill.cases.len().max(1));
        let mut fault = None;
        for index in 0..skill.cases.len().max(1) {
            let attempt = match skill.cases.get(index) {
                Some(case) => self.attempt(skill, case.params.clone()).await,
                None => match Box::pin(self.guess(skill, family, &mut learned.guess)).await {
                    Ok(attempt) => attempt,
                    Err(hold) => return Verdict::Skipped(hold).into(),
                },
            };
            let output = attempt.timed.result.as_ref().map_err(Fault::clone);
            fault = output.and_then(|output| check::verify(skill, &attempt.params, output, &self.redactor)).err();
            attempts.push(attempt);
            if fault.is_some() {
                break;
            }
        }
        self.observe(skill, &attempts, fault, is_demanded)
    }

    /// Asks a server for its tools.
    pub async fn list(&self, server: &Server) -> (Observation, Option<Arc<Listing>>) {
        let Some(running) = self.servers.get(&server.name) else {
            return (Verdict::Inconclusive("it is no longer configured".into()).into(), None);
        };
        match running.list().await.result {
            // No latency is given: a first listing comes with the server's start.
            Ok(listing) => (Verdict::Pass.into(), Some(listing)),
            Err(fault) => (fault.verdict(&self.redactor).into(), None),
        }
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
            (Some(fault), _) if skill.cases.len() > 1 => fault.in_case(attempts.len()).verdict(&self.redactor),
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
    async fn attempt(&self, skill: &Skill, params: Value) -> Attempt {
        let Timed { result, latency } = self.call(skill, &params).await;
        Attempt { params, timed: Timed { result: result.and_then(|reply| check::open(skill, reply)), latency } }
    }

    async fn call(&self, skill: &Skill, params: &Value) -> Timed<Reply> {
        let ours = |message: String| Timed { result: Err(Fault::ours(message)), latency: Duration::ZERO };
        match &skill.call {
            Some(Call::Http(call)) => {
                self.http.prepare(&skill.plan.target, skill.is_repeatable).await;
                Timed::within(skill.timeout, http::call(&self.http, call, params, skill, &self.redactor)).await
            }
            Some(Call::Command(call)) => {
                Timed::within(skill.timeout, Box::pin(command::call(call, params, skill.max_reply))).await
            }
            Some(Call::Nats { subject }) => {
                Timed::of(Box::pin(nats::call(self.nats.clone(), subject, params, skill))).await
            }
            Some(Call::Mcp { server, tool }) => match self.servers.get(server) {
                Some(server) => Box::pin(server.call(tool, params, skill)).await,
                None => ours(format!("the server `{server}` is no longer configured")),
            },
            None => ours("it has no `call`".into()),
        }
    }
}

/// `None` unless every case that it covers gave an output.
fn fingerprint_of(skill: &Skill, attempts: &[Attempt]) -> Option<String> {
    let all: Vec<_> = (0..skill.cases.len().max(1)).collect();
    let covered = if skill.fingerprint.cases.is_empty() { &all } else { &skill.fingerprint.cases };
    let outputs: Option<Vec<_>> =
        covered.iter().map(|index| attempts.get(*index)?.timed.result.as_ref().ok()).collect();
    Some(check::fingerprint(&outputs?, &skill.fingerprint.ignore))
}
