//! Sends a call to one skill, and keeps what its answer shows: in the breaker, and for the daemon.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;

use super::breaker::{Admission, CallFinding, CallOrigin, ToolOutage};
use super::catalog::ServedConfig;
use super::decisions;
use super::entry::{CatalogEntry, ToolKind};
use super::health::follow_daemon;
use super::list::{SteadyClock, ToolList};
use super::monitor::MonitorLink;
use super::results::{AnsweredCall, RawAnswer, ToolResponse};
use crate::check::{Fault, Reply};
use crate::client::CallDetails;
use crate::gateway::caller::Caller;
use crate::gateway::calls::{CheckedArguments, McpSession, call_local};
use crate::gateway::upstream::{UpstreamCall, Upstreams};
use crate::model::{Call, Skill};
use crate::probe::run_check;
use crate::sync::lock;
use crate::wire::CallOutcome;

/// An answer up to this size is read whatever the skill's `max_reply`, and then cut to `max_result`.
const MAX_ANSWER_BYTES: usize = 32 << 20;
const MAX_QUEUE_WAIT: Duration = Duration::from_secs(30);

/// One client's call, as every skill that is tried for it gets it.
pub(super) struct OutgoingCall<'a> {
    pub config: &'a ServedConfig,
    pub upstreams: &'a Upstreams,
    pub monitor: &'a MonitorLink,
    pub list: &'a ToolList,
    pub clock: SteadyClock,
    pub caller: &'a Caller,
    pub params: &'a RawValue,
    pub origin: CallOrigin,
    /// The id in the call's record.
    pub trace_id: &'a str,
    pub may_be_task: bool,
    /// It came through `call_tool`.
    pub is_wrapped: bool,
}

/// Why a call was not sent to a skill.
pub(super) enum NotSent {
    Unavailable(ToolOutage),
    Busy,
}

/// A call that a skill has answered, or failed to.
pub(super) struct SentCall {
    pub response: ToolResponse,
    pub fault: Option<Fault>,
    pub finding: CallFinding,
    pub is_interim: bool,
}

/// Tells the breaker how a call ended when it is dropped, so also if the call is cancelled.
struct AdmittedCall<'a> {
    call: &'a OutgoingCall<'a>,
    entry: &'a CatalogEntry,
    admission: Admission,
    finding: CallFinding,
}

impl Drop for AdmittedCall<'_> {
    fn drop(&mut self) {
        let now = self.call.clock.now();
        let (before, after) = {
            let breaker = &mut lock(&self.entry.state).breaker;
            let before = *breaker;
            breaker.record(self.admission, self.call.origin, self.finding, now);
            (before, *breaker)
        };
        let id = self.entry.id();
        match self.finding {
            CallFinding::Fails(failure) if after.is_open() && !before.is_open() => {
                let what = decisions::describe_reason(Some(failure.reason));
                tracing::warn!("the breaker of `{id}` is open, as it {what}");
            }
            CallFinding::Works if before.is_open() && !after.is_open() => {
                tracing::info!("`{id}` works again")
            }
            _ => {}
        }
        if before.hides(now) != after.hides(now) {
            self.call.list.mark_outdated();
        }
    }
}

impl OutgoingCall<'_> {
    /// Why `entry` would not be called now, if it would not.
    pub(super) fn outage_of(&self, entry: &CatalogEntry) -> Option<ToolOutage> {
        let by_breaker = || {
            lock(&entry.state)
                .breaker
                .check(self.origin, self.clock.now())
                .err()
        };
        let by_daemon = follow_daemon(self.monitor, entry, self.clock.now());
        by_daemon.err().or_else(by_breaker)
    }

    /// `new_text` is the text of the arguments, if it is not what the client wrote.
    pub(super) async fn send_to(
        &self,
        entry: &Arc<CatalogEntry>,
        arguments: Arc<CheckedArguments>,
        new_text: Option<&RawValue>,
    ) -> Result<SentCall, NotSent> {
        let skill = entry.skill();
        let mut timeout = self.config.settings().timeout.0;
        if skill.has_long_timeout {
            timeout = timeout.max(skill.timeout);
        }
        let entering = entry.queue.enter(timeout.min(MAX_QUEUE_WAIT));
        // The place is held until the answer has been read, which bounds those in memory too.
        let _place = entering.await.ok_or(NotSent::Busy)?;
        let admission = lock(&entry.state)
            .breaker
            .admit(self.origin, self.clock.now());
        let mut admitted = AdmittedCall {
            call: self,
            entry,
            admission: admission.map_err(NotSent::Unavailable)?,
            finding: CallFinding::Nothing,
        };

        let started = Instant::now();
        let answer = match (&entry.kind, &skill.call) {
            (ToolKind::Mcp { .. }, Some(Call::Mcp { server, tool })) => {
                let call = UpstreamCall {
                    server,
                    tool,
                    params: self.params,
                    arguments: new_text,
                    input_schema: entry.input_schema().map(|schema| &schema.json),
                    is_repeatable: entry.only_reads,
                    is_wrapped: self.is_wrapped,
                    timeout,
                    max_bytes: skill.max_reply_bytes.max(MAX_ANSWER_BYTES),
                };
                RawAnswer::Mcp(self.upstreams.call_tool(self.caller, call).await)
            }
            _ => RawAnswer::Local(Box::pin(self.call_local(entry, &arguments, timeout)).await),
        };
        let latency = started.elapsed();

        let sent = self.read(entry, arguments, answer).await;
        admitted.finding = sent.finding;
        if let Some(outcome) = decisions::reported_outcome(sent.finding, sent.fault.as_ref()) {
            let failure = sent
                .fault
                .as_ref()
                .filter(|_| outcome == CallOutcome::Error);
            let error = failure.map(|fault| fault.message(&self.config.prober.redactor));
            let details = CallDetails {
                error: error.as_deref(),
                trace_id: failure.and(Some(self.trace_id)),
            };
            self.monitor.report(entry.id(), outcome, latency, details);
        }
        Ok(sent)
    }

    async fn call_local(
        &self,
        entry: &CatalogEntry,
        arguments: &CheckedArguments,
        timeout: Duration,
    ) -> Result<Reply, Fault> {
        let skill = entry.skill();
        let steps = match &entry.kind {
            ToolKind::Local { steps, .. } => &steps[..],
            ToolKind::Mcp { .. } => &[],
        };
        let mut prober = &*self.config.prober;
        let with_nats;
        let uses_nats = |skill: &Arc<Skill>| matches!(skill.call, Some(Call::Nats { .. }));
        if uses_nats(skill) || steps.iter().flatten().any(uses_nats) {
            let nats = self
                .monitor
                .nats()
                .await
                .map_err(|why| Fault::inconclusive(why).unsent())?;
            with_nats = prober.with_nats(Ok(nats));
            prober = &with_nats;
        }
        let session = McpSession {
            upstreams: self.upstreams,
            caller: self.caller,
        };
        call_local(prober, skill, steps, arguments, timeout, session).await
    }

    async fn read(
        &self,
        entry: &Arc<CatalogEntry>,
        arguments: Arc<CheckedArguments>,
        answer: RawAnswer,
    ) -> SentCall {
        let (history, has_worked_before) = {
            let state = lock(&entry.state);
            (
                state.history,
                entry.only_reads && state.has_worked_with(self.origin.arguments),
            )
        };
        let bytes = answer.size();
        let answered = Arc::new(AnsweredCall {
            entry: entry.clone(),
            arguments,
            answer,
            redactor: self.config.prober.redactor.clone(),
            history,
            has_worked_before,
            may_be_task: self.may_be_task,
        });
        let shared = answered.clone();
        // An answer that cannot be read in time goes on unread.
        let reading = run_check(entry.skill(), bytes, move || shared.read()).await;
        let reading = reading.unwrap_or_default();

        let finding = match (&reading.fault, reading.history) {
            (Some(fault), _) => decisions::finding_of(fault, has_worked_before),
            (None, Some(history)) => {
                let mut state = lock(&entry.state);
                state.history = history;
                state.note_good_arguments(self.origin.arguments);
                CallFinding::Works
            }
            (None, None) => CallFinding::Nothing,
        };
        SentCall {
            response: AnsweredCall::into_response(answered, reading.replacement),
            fault: reading.fault,
            finding,
            is_interim: reading.is_interim,
        }
    }
}
