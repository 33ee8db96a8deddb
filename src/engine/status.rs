//! Combines all the evidence on one skill into its status, its message and its record.
//!
//! The detectors say what the probes show. This file ranks that against the rest: a hold in the
//! plan, an outage of a dependency, drift in the declaration, and routers' reports. It only reads a
//! skill's entry; `publishing.rs` stores the result and decides who hears of it.

use super::detectors::{Assessment, MAX_WINDOW_SAMPLES};
use super::entry::SkillEntry;
use super::reports::CallHealth;
use super::score;
use super::stats::rounded;
use crate::model::{Failure, Hold, PlanRole, Timestamp};
use crate::wire::{FORMAT_VERSION, Factors, Lifecycle, Metrics, Reason, Record, Status};

/// A skill's published figures, and the factors of its score.
pub(crate) struct Measurements {
    pub metrics: Metrics,
    pub factors: Factors,
}

/// The evidence that accounts for a skill's status, and that its message describes.
enum StatusCause<'a> {
    /// It is not probed, and routers report that all its calls fail.
    ReportedOutage(&'a CallHealth),
    /// Most routers report that its calls are `Flaky`, or `Slow` by its `max_latency`.
    ReportedFault(Reason),
    /// It is not probed, and routers report that its calls succeed.
    ReportedSuccess,
    Hold(&'a Hold),
    DependencyOutage(&'a Failure),
    ContractDrift(&'a str),
    Probes,
}

impl SkillEntry {
    /// The status that the skill should have now.
    ///
    /// Reports can degrade any skill. One that is not probed they can also make normal or faulty.
    pub(crate) fn assess(&self, now: Timestamp) -> Assessment {
        if self.call_outage().is_some() {
            return Assessment::faulty(Reason::Error);
        }
        let own = self.assess_without_reports(now);
        // A latency problem gives way to what routers report, as failures matter more than speed.
        let outranks_reports = (own.status >= Status::Degraded && !own.is_about_latency())
            || own.reason == Some(Reason::Disabled);
        if outranks_reports {
            return own;
        }
        let traffic = &self.state.traffic;
        if let Some(reason) = traffic.majority_fault() {
            Assessment::degraded(reason)
        } else if own.status < Status::Degraded
            && traffic.has_recent_success()
            && self.is_unprobed()
        {
            Assessment::NORMAL
        } else {
            own
        }
    }

    pub(super) fn assess_without_reports(&self, now: Timestamp) -> Assessment {
        let state = &self.state;
        let hold_reason = self.hold_reason();
        match hold_reason {
            Some(Reason::Disabled) => return Assessment::unknown(Reason::Disabled),
            Some(reason) if Hold::is_fault(reason) => return Assessment::faulty(reason),
            _ => {}
        }
        if let Some(failure) = state.dependency_outage.as_deref().or(state.health.outage()) {
            return Assessment::faulty(failure.reason);
        }
        if state.contract_drift.is_some() {
            return Assessment::degraded(Reason::Drift);
        }
        if let Some(reason) = hold_reason {
            // A skill that is not probed itself can have fresh evidence from a workflow's steps.
            let has_step_evidence = self.is_unprobed() && now <= state.health.fresh_until;
            if !has_step_evidence {
                return Assessment::unknown(reason);
            }
        }
        state.health.assess(now)
    }

    /// Whether the stored status, or its reason, would be another without routers' reports.
    fn is_status_from_reports(&self, now: Timestamp) -> bool {
        let own = self.assess_without_reports(now);
        if own.is_about_latency() {
            own.reason != self.state.reason
        } else {
            own.status != self.state.status
        }
    }

    fn status_cause(&self, now: Timestamp) -> StatusCause<'_> {
        let state = &self.state;
        if let Some(outage) = self.call_outage() {
            StatusCause::ReportedOutage(outage)
        } else if let Some(reason) = state.traffic.majority_fault()
            && self.is_status_from_reports(now)
        {
            StatusCause::ReportedFault(reason)
        } else if state.status == Status::Normal
            && self.is_unprobed()
            && self.is_status_from_reports(now)
        {
            StatusCause::ReportedSuccess
        } else if let Some(hold) = &self.plan.hold
            && state.reason == Some(hold.reason)
        {
            StatusCause::Hold(hold)
        } else if let Some(failure) = &state.dependency_outage {
            StatusCause::DependencyOutage(failure)
        } else if let Some(drift) = &state.contract_drift
            && state.status == Status::Degraded
        {
            StatusCause::ContractDrift(drift)
        } else {
            StatusCause::Probes
        }
    }

    /// Explains the stored status in a sentence.
    pub(crate) fn message(&self, now: Timestamp) -> String {
        match self.status_cause(now) {
            StatusCause::ReportedOutage(outage) => outage.explain(),
            StatusCause::ReportedFault(reason) => self.state.traffic.explain(reason),
            StatusCause::ReportedSuccess => {
                "not probed; routers report that its calls succeed".into()
            }
            StatusCause::Hold(hold) => hold.message.clone(),
            StatusCause::DependencyOutage(failure) => match self.plan.role {
                PlanRole::Workflow(_) => failure.message.clone(),
                _ => format!("its server is down: {}", failure.message),
            },
            StatusCause::ContractDrift(drift) => drift.to_owned(),
            StatusCause::Probes => self.state.health.explain(self.state.reason, &self.plan),
        }
    }

    /// Whether the skill is `slow`, and its message puts that down to its `max_latency`.
    pub(crate) fn exceeds_max_latency(&self, now: Timestamp) -> bool {
        if self.state.reason != Some(Reason::Slow) {
            return false;
        }
        match self.status_cause(now) {
            StatusCause::ReportedFault(reason) => reason == Reason::Slow,
            StatusCause::Probes => {
                let health = &self.state.health;
                health.exceeded_max_latency_ms(&self.plan).is_some()
            }
            _ => false,
        }
    }

    /// Computes the skill's metrics and factors. The metrics on success and latency are those of
    /// its probes, or of its real calls if it has no probes.
    pub(crate) fn measure(&self, now: Timestamp) -> Measurements {
        let health = &self.state.health;
        let traffic = &self.state.traffic;
        let probed = health.window.metrics();
        let has_probes = probed.samples > 0;

        // All reports together weigh no more in the score than the probes do.
        let max_report_weight = if has_probes {
            f64::from(probed.samples)
        } else {
            MAX_WINDOW_SAMPLES as f64
        };
        let factors = score::factors(
            &probed,
            &traffic.last_hour_capped(max_report_weight),
            self.plan.max_latency_ms,
            health.usual_latency_ms(),
        );

        let reported = traffic.last_hour();
        let mut metrics = if has_probes {
            probed
        } else {
            reported.metrics()
        };
        metrics.param_error_rate = rounded(reported.param_errors / reported.calls(), 4);
        metrics.calls_per_min = traffic.calls_per_min(now).and_then(|rate| rounded(rate, 2));
        Measurements { metrics, factors }
    }

    /// The skill's record with its stored status. The engine adds the node and sequence number.
    pub(crate) fn record(&self, now: Timestamp) -> Record {
        let state = &self.state;
        let Measurements { metrics, factors } = self.measure(now);
        let call_outage = self.call_outage();
        let trial = call_outage.and_then(CallHealth::trial);
        let is_usable = state.status != Status::Faulty || trial.is_some();
        Record {
            v: FORMAT_VERSION,
            skill: self.plan.id.to_string(),
            version: self.plan.version.clone(),
            revision: self.plan.function.as_ref().map(|it| it.revision.clone()),
            announced_by: self.plan.function.as_ref().map(|it| it.owner.clone()),
            status: state.status,
            previous: state.previous,
            reason: state.reason,
            routable: is_usable && self.plan.lifecycle != Lifecycle::Disabled,
            trial,
            failed_call: call_outage.map(|outage| Box::new(outage.failed_call())),
            message: self.message(now),
            score: score::score(&factors, state.status),
            seen: self.seen(),
            metrics,
            factors: (state.status != Status::Unknown).then_some(factors),
            watch_list: state.watch_list.to_vec(),
            lifecycle: self.plan.lifecycle,
            gray: self.gray_summary(),
            since: state.since.to_datetime(),
            at: now.to_datetime(),
            epoch: state.epoch,
            ..Record::default()
        }
    }
}
