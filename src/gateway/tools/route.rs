//! Takes one call to a tool from skill to skill until it has an answer: the caller's gray version,
//! the tool itself, and then its fallbacks.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::attempt::{NotSent, OutgoingCall, SentCall};
use super::breaker::{CallFinding, ToolOutage};
use super::catalog::Catalog;
use super::decisions::{self, FallbackRank};
use super::entry::CatalogEntry;
use super::metrics::CallEnding;
use super::results::{self, ToolResponse};
use crate::client::CallDetails;
use crate::gateway::caller::Consent;
use crate::gateway::calls::{CheckedArguments, check_arguments, error_result};
use crate::probe::run_check;
use crate::sync::lock;
use crate::wire::{CallOutcome, Reason, Status};

/// How much of the arguments a person is shown when asked to confirm.
const MAX_SHOWN_ARGUMENT_CHARS: usize = 2000;

/// How a call to a tool came out.
pub(super) struct RoutedCall<'a> {
    pub response: ToolResponse,
    pub ending: CallEnding,
    /// The skill that gave the response, if one did.
    pub answered_by: Option<&'a Arc<CatalogEntry>>,
}

impl RoutedCall<'_> {
    pub(super) fn refused(ending: CallEnding, message: &str) -> Self {
        Self {
            response: Ok(error_result(message)),
            ending,
            answered_by: None,
        }
    }
}

/// A call to one tool, on its way.
pub(super) struct CallRoute<'a> {
    pub call: OutgoingCall<'a>,
    pub catalog: &'a Catalog,
    pub called: &'a Arc<CatalogEntry>,
    pub name: &'a str,
    pub arguments: Option<&'a RawValue>,
    /// It carries on from an earlier answer, whose state would mean nothing to another skill.
    pub is_continuation: bool,
}

/// What has happened to a call so far.
#[derive(Default)]
struct RouteProgress<'a> {
    /// The first failure, which the client gets if there is nothing better.
    failure: Option<RoutedCall<'a>>,
    outage: Option<ToolOutage>,
    is_busy: bool,
    is_confirmed: bool,
    /// Fallbacks that this call could not use, but that the model can call itself.
    alternatives: Vec<&'a str>,
}

impl<'a> CallRoute<'a> {
    pub(super) async fn run(&self) -> RoutedCall<'a> {
        let called = self.called;
        called.declared.compile_input().await;
        let arguments = match check_arguments(called.input_schema(), self.arguments).await {
            Ok(arguments) => Arc::new(arguments),
            Err(message) => {
                let monitor = self.call.monitor;
                monitor.report(
                    called.id(),
                    CallOutcome::ParamError,
                    std::time::Duration::ZERO,
                    CallDetails::default(),
                );
                return RoutedCall::refused(CallEnding::InvalidArguments, &message);
            }
        };

        let mut progress = RouteProgress::default();
        let gray = self.gray_version();
        // The rare paths are boxed, to keep the future of a plain call small.
        if let Some(gray) = gray
            && let Some(routed) = Box::pin(self.try_skill(gray, &arguments, &mut progress)).await
        {
            return routed;
        }
        if let Some(routed) = self.try_skill(called, &arguments, &mut progress).await {
            if let Some(gray) = gray.filter(|_| progress.failure.is_some()) {
                self.report_detour(gray, &progress, Some(&routed));
            }
            return routed;
        }
        for fallback in self.ranked_fallbacks() {
            if let Some(routed) =
                Box::pin(self.try_skill(fallback, &arguments, &mut progress)).await
            {
                self.report_detour(called, &progress, Some(&routed));
                return routed;
            }
        }
        self.report_detour(called, &progress, None);

        if let Some(failure) = progress.failure {
            return failure;
        }
        match progress.outage {
            Some(outage) if !progress.is_busy => {
                let now = self.call.clock.now();
                let message =
                    decisions::outage_message(self.name, outage, &progress.alternatives, now);
                RoutedCall::refused(CallEnding::Unavailable, &message)
            }
            _ => {
                let message = format!(
                    "`{}` was not called, as too many calls are waiting for it. Try again shortly.",
                    self.name
                );
                RoutedCall::refused(CallEnding::Busy, &message)
            }
        }
    }

    /// Tells the daemon what became of a call that `meant` did not answer. `routed` is another
    /// skill's response.
    fn report_detour(
        &self,
        meant: &CatalogEntry,
        progress: &RouteProgress,
        routed: Option<&RoutedCall>,
    ) {
        let is_disabled = progress
            .outage
            .is_some_and(|outage| outage.reason == Some(Reason::Disabled));
        // A disabled skill is not broken, and a call of several rounds counts in its first.
        if is_disabled || self.is_continuation {
            return;
        }
        let (monitor, was_avoided) = (self.call.monitor, progress.outage.is_some());
        if routed.is_some_and(|routed| matches!(routed.ending, CallEnding::Ok)) {
            monitor.report_failed_over(meant.id(), was_avoided);
        } else if was_avoided {
            monitor.report_avoided(meant.id());
        }
    }

    fn gray_version(&self) -> Option<&'a Arc<CatalogEntry>> {
        if !self.called.has_gray_version {
            return None;
        }
        let picked = self
            .call
            .monitor
            .client()?
            .pick(self.called.id(), self.call.caller.key());
        let entry = self.catalog.by_id.get(picked.as_str())?;
        (!Arc::ptr_eq(entry, self.called)).then_some(entry)
    }

    fn ranked_fallbacks(&self) -> Vec<&'a Arc<CatalogEntry>> {
        let mut fallbacks: Vec<&Arc<CatalogEntry>> = Vec::new();
        for entry in self.catalog.served(&self.called.skill().fallbacks) {
            if !fallbacks.iter().any(|known| Arc::ptr_eq(known, entry)) {
                fallbacks.push(entry);
            }
        }
        fallbacks.sort_by_cached_key(|entry| FallbackRank {
            failures_in_a_row: lock(&entry.state).breaker.failures(),
            status: self
                .call
                .monitor
                .status(entry.id())
                .unwrap_or(Status::Faulty),
        });
        fallbacks
    }

    /// Gives how the call came out, or `None` if it is to go on to the next skill.
    async fn try_skill(
        &self,
        entry: &'a Arc<CatalogEntry>,
        checked: &Arc<CheckedArguments>,
        progress: &mut RouteProgress<'a>,
    ) -> Option<RoutedCall<'a>> {
        let is_called = Arc::ptr_eq(entry, self.called);
        if let Some(outage) = self.call.outage_of(entry) {
            if is_called {
                progress.outage = Some(outage);
            }
            return None;
        }
        let mut arguments = checked.clone();
        if !is_called {
            let text = checked.repaired.as_deref().or(self.arguments);
            entry.declared.compile_input().await;
            let Ok(own) = Box::pin(check_arguments(entry.input_schema(), text)).await else {
                progress.alternatives.extend(entry.name.as_deref());
                return None;
            };
            arguments = Arc::new(own);
        }
        let new_text = arguments
            .repaired
            .as_deref()
            .or(checked.repaired.as_deref());

        if (entry.needs_confirmation || self.called.needs_confirmation)
            && let Err(denied) = Box::pin(self.confirm(entry, new_text, progress)).await
        {
            // A fallback that may not be used leaves the others to be tried.
            let is_final = self.called.needs_confirmation && !progress.is_confirmed;
            return is_final.then_some(denied);
        }

        let sent = match self.call.send_to(entry, arguments.clone(), new_text).await {
            Ok(sent) => sent,
            Err(NotSent::Busy) => {
                progress.is_busy |= is_called;
                return None;
            }
            Err(NotSent::Unavailable(outage)) => {
                progress.outage = progress.outage.or(is_called.then_some(outage));
                return None;
            }
        };
        let mut may_go_on = sent
            .fault
            .as_ref()
            .is_some_and(|fault| decisions::may_send_again(fault, sent.finding, entry.only_reads));
        let is_data = sent.fault.is_none() && !sent.is_interim;
        let mut routed = RoutedCall {
            ending: ending_of(&sent),
            response: sent.response,
            answered_by: Some(entry),
        };
        if !is_called && !sent.is_interim {
            let fits = Box::pin(self.adapt(&mut routed, entry, is_data)).await;
            may_go_on |= !fits && entry.only_reads;
        }
        if !may_go_on || self.is_continuation {
            return Some(routed);
        }
        if is_called || progress.failure.is_none() {
            progress.failure = Some(routed);
        }
        None
    }

    /// Asks the person, unless they have already agreed to this skill doing it.
    async fn confirm(
        &self,
        entry: &CatalogEntry,
        new_text: Option<&RawValue>,
        progress: &mut RouteProgress<'a>,
    ) -> Result<(), RoutedCall<'a>> {
        let is_fallback = entry.name.is_some() && entry.id() != self.called.id();
        if progress.is_confirmed && !(is_fallback && entry.needs_confirmation) {
            return Ok(());
        }
        let text = new_text.or(self.arguments).map_or("{}", RawValue::get);
        let redactor = &self.call.config.prober.redactor;
        let shown = redactor.line(text, MAX_SHOWN_ARGUMENT_CHARS);
        let name = self.name;
        let question = if is_fallback {
            let (own, other) = (self.called.id(), entry.id());
            format!("`{own}` is not working. Allow a call of `{other}` in its place, with {shown}?")
        } else {
            format!("Allow a call of `{}` with {shown}?", self.called.id())
        };
        let message = match self.call.caller.confirm(&question).await {
            Consent::Given => {
                progress.is_confirmed = true;
                return Ok(());
            }
            Consent::Declined => format!(
                "`{name}` was not called, as the user did not confirm it. Do not try again unless \
                 they ask."
            ),
            Consent::CannotAsk => format!(
                "`{name}` was not called: it needs the user to confirm each call, and this client \
                 cannot ask them. Tell the user."
            ),
        };
        Err(RoutedCall::refused(CallEnding::Denied, &message))
    }

    /// Makes another skill's response pass for that of the called tool. Data that does not fit that
    /// tool's output schema becomes an error, and gives false.
    async fn adapt(
        &self,
        routed: &mut RoutedCall<'a>,
        entry: &CatalogEntry,
        is_data: bool,
    ) -> bool {
        let Ok(result) = &mut routed.response else {
            return true;
        };
        let mut fits = true;
        if let Some(schema) = self.called.output_schema.clone() {
            let (copy, redactor) = (result.clone(), self.call.config.prober.redactor.clone());
            let mut fitted = None;
            if is_data {
                let fit = move || results::fitted(&copy, &schema, &redactor);
                let fitting = run_check(self.called.skill(), result.get().len(), fit);
                fitted = fitting.await.ok().flatten();
                fits = fitted.is_some();
            }
            *result = fitted.unwrap_or_else(|| {
                let what = if is_data {
                    "carried the call out, but its result has another form"
                } else {
                    "answered with an error"
                };
                let note = format!("`{}` stood in for `{}` and {what}:", entry.id(), self.name);
                results::as_error(result, &note)
            });
        }
        *result = results::with_answerer(result, entry.id());
        if !fits {
            routed.ending = CallEnding::Error;
        }
        fits
    }
}

fn ending_of(sent: &SentCall) -> CallEnding {
    match (&sent.fault, sent.finding) {
        (None, _) => CallEnding::Ok,
        (Some(_), CallFinding::Fails(_)) => CallEnding::Error,
        (Some(fault), _) if fault.blame.is_refusal() => CallEnding::Refused,
        (Some(_), _) => CallEnding::Error,
    }
}
