//! All the evidence from one skill's probes, and the status that follows from it.
//!
//! This file hands each result to the failure and latency detectors, and itself applies the simple
//! rules: rate limiting, `max_latency`, output drift and staleness. What the skill's server, its
//! declaration or routers' reports add to the status is not known here; see `engine/status.rs`.

use serde::{Deserialize, Serialize};
use statrs::statistics::OrderStatistics;

use super::cusum::Cusum;
use super::failures::FailureDetector;
use super::latency::{LatencyDetector, MAX_LATENCY_CLEAR_RATIO};
use super::trend::Trend;
use super::window::{ProbeWindow, WINDOW_LENGTH};
use super::{Assessment, ProbeContext};
use crate::engine::time_scale::TimeScale;
use crate::is_default;
use crate::model::{
    Duration, Failure, Hold, Observation, Plan, Timestamp, Verdict, serde_as_array,
};
use crate::wire::{Reason, Status};

/// So many rate-limited probes (HTTP 429) in a row degrade a skill, and as many others clear it.
const THROTTLE_LIMIT: f64 = 3.0;
/// A single 429 that asks for a longer wait than this degrades a skill by itself.
const MAX_HARMLESS_RETRY_AFTER: Duration = Duration::from_mins(5);
/// So many clean probes in a row end a drift of the output.
const DRIFT_CLEARS_AFTER: u8 = 3;
/// `max_latency` is compared with a median of at least this many probes, so one spike is ignored.
const MIN_SAMPLES_FOR_MEDIAN: usize = 3;

/// Why a skill should be probed again before its interval is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExtraProbeReason {
    /// To confirm failures, or the end of an outage. These probes have the larger budget.
    Failures,
    /// To confirm anything less urgent, such as a change in latency or a drift.
    Other,
}

/// A change in a skill's output that has not been accepted, and has not reverted for long.
#[derive(Clone, Debug)]
pub(super) struct OutputDrift {
    pub message: String,
    /// How many probes have passed without it since it was last seen.
    clean_probes: u8,
}

serde_as_array!(OutputDrift {
    message,
    clean_probes
});

/// What one skill's probes have shown. It is stored as JSON, so the serialized names are fixed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ProbeHealth {
    #[serde(rename = "loss")]
    pub(super) failures: FailureDetector,
    pub(super) latency: LatencyDetector,
    pub window: ProbeWindow,
    pub trend: Trend,
    /// Goes up by one for each rate-limited probe, and down by one for each other.
    throttle: Cusum,
    #[serde(rename = "is_over_limit", skip_serializing_if = "is_default")]
    is_over_max_latency: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) drift: Option<Box<OutputDrift>>,
    /// Whether the last probe saw a difference that another should confirm.
    #[serde(skip_serializing_if = "is_default")]
    wants_confirmation: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) last_failure: Option<Box<Failure>>,
    /// Why the last probe was skipped or inconclusive, if it was.
    #[serde(rename = "obstacle", skip_serializing_if = "Option::is_none")]
    pub(super) no_evidence: Option<Box<Hold>>,
    /// When the skill last gave a reply that was not empty.
    #[serde(rename = "data_at")]
    last_data_at: Option<Timestamp>,
    /// Whether its last successful reply was empty.
    #[serde(skip_serializing_if = "is_default")]
    is_empty: bool,
    /// A tolerated way in which its replies depart from their schema, for the watch list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_remark: Option<Box<str>>,
    /// After this time the evidence is stale, and supports no status but `faulty`.
    pub fresh_until: Timestamp,
}

impl ProbeHealth {
    /// Adds the result of one probe to the evidence.
    pub(crate) fn observe(&mut self, probe: ProbeContext, observation: &Observation) {
        self.no_evidence = None;
        self.wants_confirmation = observation.wants_confirmation;
        match &observation.verdict {
            Verdict::Skipped(hold) => {
                // A skill that has only ever failed can be reached again, but has no parameters
                // that work. No pass will come to end its outage, so its failures are forgotten.
                if !self.failures.has_passed {
                    *self = Self::default();
                }
                self.no_evidence = Some(Box::new(hold.clone()));
            }
            Verdict::Inconclusive(message) => {
                self.no_evidence = Some(Box::new(Hold::new(Reason::Inconclusive, message)));
            }
            Verdict::Fail(failure) if failure.reason == Reason::RateLimited => {
                self.record_rate_limit(failure);
            }
            Verdict::Fail(failure) => self.record_failure(probe, failure),
            Verdict::Pass => {
                if let Some(drift) = &mut self.drift {
                    drift.clean_probes += 1;
                    if drift.clean_probes >= DRIFT_CLEARS_AFTER {
                        self.drift = None;
                    }
                }
                self.record_success(probe, observation);
            }
            Verdict::Drift(message) => {
                self.drift = Some(Box::new(OutputDrift {
                    message: message.clone(),
                    clean_probes: 0,
                }));
                self.record_success(probe, observation);
            }
        }
    }

    /// A refusal for rate is neither a pass nor a failure, as the probes themselves may cause it.
    fn record_rate_limit(&mut self, refusal: &Failure) {
        let step = if refusal.retry_after.unwrap_or_default() > MAX_HARMLESS_RETRY_AFTER {
            THROTTLE_LIMIT
        } else {
            1.0
        };
        self.throttle.step_and_flag(step, THROTTLE_LIMIT);
        // An outage keeps the failure that explains it.
        if !self.failures.is_faulty {
            self.last_failure = Some(Box::new(refusal.clone()));
        }
    }

    fn record_failure(&mut self, probe: ProbeContext, failure: &Failure) {
        self.throttle.step(-1.0, THROTTLE_LIMIT);
        self.failures.record_failure(probe, failure);
        let max_age = probe.scale.scaled(WINDOW_LENGTH);
        self.window.push(probe.started, None, max_age);
        self.last_failure = Some(Box::new(failure.clone()));
    }

    /// Counts a probe that got a valid reply, whether or not that reply has drifted.
    fn record_success(&mut self, probe: ProbeContext, observation: &Observation) {
        let preceding_failures = self.failures.failures_for_success_rate(probe.plan);
        self.trend
            .record_pass(preceding_failures, observation.reply_bytes);
        self.failures.record_pass(probe);
        self.is_empty = observation.is_empty;
        if !observation.is_empty {
            self.last_data_at = Some(probe.started);
        }
        // A reply without the remark does not clear it. The items that break the schema come and go
        // with the data, while the schema stays wrong.
        if let Some(remark) = &observation.schema_remark {
            self.schema_remark = Some(remark.as_str().into());
        }
        self.throttle.step(-1.0, THROTTLE_LIMIT);
        self.record_latency(probe, observation.latency_ms);
    }

    fn record_latency(&mut self, probe: ProbeContext, latency_ms: Option<f64>) {
        if let Some(latency_ms) = latency_ms {
            self.latency.observe(latency_ms, probe.is_routine);
        }
        // The window tells a pass by its latency, so a pass that has none repeats the last one.
        let latency_ms = latency_ms
            .or(self.window.last_latency_ms())
            .unwrap_or_default();
        let max_age = probe.scale.scaled(WINDOW_LENGTH);
        self.window.push(probe.started, Some(latency_ms), max_age);

        self.is_over_max_latency = probe.plan.max_latency_ms.is_some_and(|limit_ms| {
            let mut recent = self.window.recent_latencies_ms();
            recent.len() >= MIN_SAMPLES_FOR_MEDIAN
                && recent.median() > self.latency_threshold_ms(limit_ms)
        });
    }

    /// The latency above which the skill is over `max_latency_ms`, with hysteresis.
    fn latency_threshold_ms(&self, max_latency_ms: f64) -> f64 {
        if self.is_over_max_latency {
            MAX_LATENCY_CLEAR_RATIO * max_latency_ms
        } else {
            max_latency_ms
        }
    }

    /// The status that the probes alone call for.
    pub(crate) fn assess(&self, now: Timestamp) -> Assessment {
        // This comes first, because a lack of evidence must not put a faulty skill back in service.
        if let Some(failure) = self.outage() {
            return Assessment::faulty(failure.reason);
        }
        if self.no_evidence_reason() == Some(Reason::NeedsLogin) {
            return Assessment::unknown(Reason::NeedsLogin);
        }
        if !self.failures.has_passed && !self.throttle.is_flagged {
            return Assessment::unknown(self.no_evidence_reason().unwrap_or(Reason::Pending));
        }
        if now > self.fresh_until {
            return Assessment::unknown(Reason::Stale);
        }
        if self.drift.is_some() {
            Assessment::degraded(Reason::Drift)
        } else if self.failures.is_flaky() {
            Assessment::degraded(Reason::Flaky)
        } else if self.throttle.is_flagged {
            Assessment::degraded(Reason::RateLimited)
        } else if self.latency.is_slow() || self.is_over_max_latency {
            Assessment::degraded(Reason::Slow)
        } else if self.latency.is_erratic() {
            Assessment::degraded(Reason::Jitter)
        } else {
            Assessment::NORMAL
        }
    }

    /// Why the skill should be probed again soon, if the evidence disagrees with its status.
    pub(crate) fn extra_probe_reason(&self, plan: &Plan) -> Option<ExtraProbeReason> {
        // In these cases an extra probe would do harm, or would show nothing.
        if plan.writes || self.no_evidence.is_some() || self.is_throttled() {
            return None;
        }
        let is_faulty = self.failures.is_faulty;
        if self.failures.may_be_failing() || (is_faulty && self.failures.may_be_recovering()) {
            return Some(ExtraProbeReason::Failures);
        }
        if is_faulty {
            return None;
        }
        let is_drift_clearing = self
            .drift
            .as_ref()
            .is_some_and(|drift| drift.clean_probes > 0);
        let is_in_doubt = self.failures.may_be_recovering()
            || self.latency.may_change_soon()
            || is_drift_clearing
            || self.wants_confirmation
            || self.has_crossed_max_latency(plan);
        is_in_doubt.then_some(ExtraProbeReason::Other)
    }

    /// Whether the last latency is on the other side of `max_latency` from the recent median.
    fn has_crossed_max_latency(&self, plan: &Plan) -> bool {
        if let Some(limit_ms) = plan.max_latency_ms
            && let Some(last_ms) = self.window.last_latency_ms()
        {
            let is_last_over = last_ms > self.latency_threshold_ms(limit_ms);
            is_last_over != self.is_over_max_latency
        } else {
            false
        }
    }

    /// Whether the verdict just observed should extend `fresh_until`. A failure does not do so for
    /// a stale `normal`, which it would bring back.
    pub(crate) fn is_renewed_by(&self, now: Timestamp, verdict: &Verdict) -> bool {
        match verdict {
            Verdict::Pass | Verdict::Drift(_) => true,
            Verdict::Fail(_) => {
                now <= self.fresh_until || self.assess(self.fresh_until).status != Status::Normal
            }
            Verdict::Skipped(_) | Verdict::Inconclusive(_) => false,
        }
    }

    /// The user has edited the skill, perhaps to repair it. Its status stands until probes say
    /// otherwise, but earlier outages do not delay its recovery.
    pub(crate) fn handle_edit(&mut self) {
        self.failures.reset_flap_damping();
        self.schema_remark = None;
    }

    /// The call or its parameters have changed, so the learned baselines no longer apply.
    pub(crate) fn handle_new_call(&mut self) {
        self.handle_edit();
        self.trend = Trend::default();
        self.latency = LatencyDetector::default();
    }

    /// The user says that the skill's present behaviour is intended: its output, the size of its
    /// replies, and a lasting change in its latency.
    pub(crate) fn accept(&mut self) {
        self.drift = None;
        self.trend.forget_reply_sizes();
        if self.latency.is_slow() || self.latency.is_erratic() {
            self.latency = LatencyDetector::default();
        }
    }

    /// Takes over an outage that another daemon detected.
    pub(crate) fn adopt_outage(&mut self, failure: Failure) {
        self.failures.adopt_outage();
        self.last_failure = Some(Box::new(failure));
    }

    /// Starts an outage on outside evidence, provided that this skill's last probe failed too.
    pub(crate) fn confirm_outage(&mut self, now: Timestamp, scale: TimeScale) {
        if self.failures.failures_in_a_row() > 0 {
            self.failures.begin_outage(now, scale);
        }
    }

    /// Ends an outage on outside evidence, provided that this skill's last probe passed too.
    pub(crate) fn confirm_recovery(&mut self, now: Timestamp) {
        self.failures.confirm_recovery(now);
    }

    /// Ends an outage without the usual wait, if the last probe passed.
    pub(crate) fn end_outage_if_passing(&mut self) {
        if self.failures.passes_in_a_row() > 0 {
            self.failures.is_faulty = false;
        }
    }

    /// Notes that the probe just observed was set off by a failure that a router reported.
    pub(crate) fn note_triggered_by_report(&mut self) {
        self.failures.note_triggered_by_report();
    }

    /// The latest failure, while the skill is in an outage.
    pub(crate) fn outage(&self) -> Option<&Failure> {
        if self.failures.is_faulty {
            self.last_failure.as_deref()
        } else {
            None
        }
    }

    /// The plan's `max_latency` in milliseconds, while the probes exceed it.
    pub(crate) fn exceeded_max_latency_ms(&self, plan: &Plan) -> Option<f64> {
        if self.is_over_max_latency {
            plan.max_latency_ms
        } else {
            None
        }
    }

    /// Why the last probe was skipped or inconclusive, if it was.
    pub(crate) fn no_evidence_reason(&self) -> Option<Reason> {
        self.no_evidence.as_ref().map(|hold| hold.reason)
    }

    /// Whether the skill has passed before and is not flaky, so that a failure of it is surprising.
    pub(crate) fn is_usually_reliable(&self) -> bool {
        self.failures.has_passed && !self.failures.is_flaky()
    }

    pub(crate) fn is_flaky(&self) -> bool {
        self.failures.is_flaky()
    }

    pub(crate) fn passes_in_a_row(&self) -> u32 {
        self.failures.passes_in_a_row()
    }

    /// Whether the skill gave a reply that was not empty at `time` or later.
    pub(crate) fn had_data_since(&self, time: Timestamp) -> bool {
        self.last_data_at >= Some(time)
    }

    /// Whether its replies went from holding data to being empty, at `time` or later.
    pub(crate) fn has_become_empty_since(&self, time: Timestamp) -> bool {
        self.is_empty && self.had_data_since(time)
    }

    /// Whether an outage ended after `time`.
    pub(crate) fn has_recovered_since(&self, time: Timestamp) -> bool {
        self.failures.recovered_at > Some(time)
    }

    pub(crate) fn failures_in_a_row(&self) -> u32 {
        self.failures.failures_in_a_row()
    }

    /// When the first of the failures in a row started, if the last probe failed.
    pub(crate) fn failing_since(&self) -> Option<Timestamp> {
        self.failures.failing_since()
    }

    /// Whether the last probe passed.
    pub(crate) fn is_passing(&self) -> bool {
        self.no_evidence.is_none() && self.failures.passes_in_a_row() > 0
    }

    /// Whether the skill is in an outage that may end by itself, and that more probes do not make
    /// worse. Rejected credentials could get an account locked.
    pub(crate) fn is_worth_rechecking(&self) -> bool {
        let may_end = |failure: &Failure| failure.reason != Reason::Auth;
        self.outage().is_some_and(may_end)
            && self.failures.has_passed
            && self.no_evidence.is_none()
            && !self.is_throttled()
    }

    /// Whether a probe was rate-limited lately, even if too seldom to degrade the skill.
    pub(crate) fn is_throttled(&self) -> bool {
        self.throttle.level > 0.0
    }

    pub(crate) fn is_drifting(&self) -> bool {
        self.drift.is_some()
    }

    /// The skill's usual latency, once enough probes have passed to know it.
    pub(crate) fn usual_latency_ms(&self) -> Option<f64> {
        self.latency.usual_ms()
    }
}
