//! Decides from routers' real calls whether a skill that is not probed is in an outage.
//!
//! An outage is a streak of failures, with no success from any router, that has lasted some seconds
//! and is too long to be chance at the skill's usual failure rate. Where several routers call the
//! skill, most must have failed, and the one that failed most is left out. So no single router
//! decides. Any success ends the outage; `trial_calls.rs` arranges for one to come.
//!
//! Times here do not shrink with the skill's interval, which says nothing about real calls.

use serde::{Deserialize, Serialize};

use super::trial_calls::TrialSchedule;
use super::{CallStats, MAX_ROUTERS};
use crate::model::{Duration, Timestamp};
use crate::wire::FailedCall;

/// A streak must be about this unlikely at the usual failure rate. That takes 4 failures at 1%, 6
/// at 5%, and 11 at 20%.
const MAX_CHANCE: f64 = 1e-8;
/// The usual failure rate is taken to be within these bounds.
const MIN_USUAL_RATE: f64 = 0.01;
const MAX_USUAL_RATE: f64 = 0.5;
/// The rate is learned over this many calls, and also over the last few, so that a skill which has
/// just become flaky is not held to its good past.
const LONG_MEMORY_CALLS: f64 = 1000.0;
const SHORT_MEMORY_CALLS: f64 = 50.0;
/// A glitch says little about the usual rate, so only so many failures in a row are learned from.
const MAX_LEARNED_STREAK: f64 = 3.0;

/// The order of the calls in a report is not known. So many of its failures are taken to have come
/// after its successes, which is too few for an outage, and enough to open the gateway's breaker.
const MAX_TRAILING_FAILURES: f64 = 3.0;

/// So many failures are an outage once the first is [`HEAVY_STREAK_AGE`] old. Waiting longer would
/// cost many more calls.
const HEAVY_STREAK: f64 = 20.0;
const HEAVY_STREAK_AGE: Duration = Duration::from_secs(5);
/// Fewer must span this long. It is just under the first pause of the gateway's breaker, whose
/// failed trial then settles the matter.
const MIN_STREAK_SPAN: Duration = Duration::from_millis(9500);
/// They also wait until the first is this old, for a success that would show a glitch to be over.
const MIN_STREAK_AGE: Duration = Duration::from_secs(12);
/// A failure that comes this long after the last one starts a new streak.
const STREAK_EXPIRY: Duration = Duration::from_hours(1);

/// A router has a say for this long after its last call.
const VOTER_EXPIRY: Duration = Duration::from_mins(10);
/// A trial waits for the routers that have mentioned the skill within this time.
const PRESENCE_EXPIRY: Duration = Duration::from_hours(1);
const MAX_KNOWN_ROUTERS: usize = 2 * MAX_ROUTERS;
const MAX_NAMED_ROUTERS: usize = 3;

/// The share of calls that failed, among about the last so many.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct FailureRate {
    rate: f64,
    calls: f64,
}

impl FailureRate {
    /// `successes` must not be zero.
    fn learn(&mut self, failures: f64, successes: f64, memory_calls: f64) {
        let calls = self.calls + failures + successes;
        self.rate = (self.rate * self.calls + failures) / calls;
        self.calls = calls.min(memory_calls);
    }
}

/// How one router's latest calls went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct RouterStreak {
    name: String,
    /// When it last mentioned the skill, if only as a candidate.
    reported_at: Timestamp,
    /// When it last made a call with valid parameters.
    called_at: Option<Timestamp>,
    /// Its failures since any router last succeeded.
    failures: f64,
    /// When the first of those was reported.
    failing_since: Timestamp,
    /// Its failures since it last succeeded itself.
    own_failures: f64,
    /// The last trial in which it failed.
    failed_trial: Option<u64>,
}

/// What real calls have shown of one skill. It is stored as JSON, so the names are fixed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CallHealth {
    routers: Vec<RouterStreak>,
    /// When the last failure was reported, if no success has come since.
    failed_at: Option<Timestamp>,
    long_rate: FailureRate,
    short_rate: FailureRate,
    /// The latest failure of the streak that came with an error or a trace id.
    failed_call: Option<FailedCall>,
    is_faulty: bool,
    trials: TrialSchedule,
}

impl CallHealth {
    /// Adds what `router` has reported. [`CallHealth::advance`] must follow.
    pub(crate) fn record(&mut self, now: Timestamp, router: &str, calls: &CallStats) {
        let index = self.index_of(router);
        let router = &mut self.routers[index];
        router.reported_at = now;
        let previous_call = router.called_at;
        if calls.valid_calls() > 0.0 {
            router.called_at = Some(now);
        }
        let mut new_failures = calls.errors;
        if calls.ok > 0.0 {
            new_failures = calls.errors.min(MAX_TRAILING_FAILURES);
            // Failures are learned only once their router succeeds, which a broken one never does.
            let earlier = std::mem::take(&mut router.own_failures);
            if !self.is_faulty {
                let was_in_outage = previous_call.is_some_and(|at| self.trials.has_ended_since(at));
                let max_learned = if was_in_outage {
                    0.0
                } else {
                    MAX_LEARNED_STREAK
                };
                let failures = earlier.min(max_learned) + calls.errors - new_failures;
                self.long_rate.learn(failures, calls.ok, LONG_MEMORY_CALLS);
                self.short_rate
                    .learn(failures, calls.ok, SHORT_MEMORY_CALLS);
            }
            self.end_streak(now);
        }
        if new_failures > 0.0 {
            self.record_failures(now, index, new_failures);
        }
    }

    fn record_failures(&mut self, now: Timestamp, index: usize, failures: f64) {
        if !self.is_faulty && self.failed_at.is_some_and(|at| now - at > STREAK_EXPIRY) {
            self.forget_streak();
        }
        self.failed_at = Some(now);

        let trial = self.trial();
        let router = &mut self.routers[index];
        // The clock may have been set back.
        if router.failures == 0.0 || router.failing_since > now {
            router.failing_since = now;
        }
        router.failures += failures;
        router.own_failures += failures;
        if trial.is_some() {
            router.failed_trial = trial;
            let is_awaited = |router: &RouterStreak| {
                router.failed_trial != trial && now - router.reported_at < PRESENCE_EXPIRY
            };
            let awaits_others = self.routers.iter().any(is_awaited);
            self.trials.record_failure(now, awaits_others);
        }
    }

    /// Finds or adds a router. If there is no room, it replaces the one that called longest ago.
    fn index_of(&mut self, name: &str) -> usize {
        if let Some(index) = self.routers.iter().position(|it| it.name == name) {
            return index;
        }
        if self.routers.len() >= MAX_KNOWN_ROUTERS {
            self.routers.sort_by_key(|router| router.called_at);
            self.routers.remove(0);
        }
        self.routers.push(RouterStreak {
            name: name.to_owned(),
            ..RouterStreak::default()
        });
        self.routers.len() - 1
    }

    /// Keeps the error and the trace id of a failure that is about to be recorded.
    pub(crate) fn note_failed_call(&mut self, call: FailedCall) {
        self.failed_call = Some(call);
    }

    /// Ends the streak, and the outage if there is one.
    pub(crate) fn end_streak(&mut self, now: Timestamp) {
        if std::mem::take(&mut self.is_faulty) {
            self.trials.end(now);
        }
        self.forget_streak();
        self.failed_call = None;
    }

    fn forget_streak(&mut self) {
        self.failed_at = None;
        for router in &mut self.routers {
            router.failures = 0.0;
        }
    }

    /// Whether [`CallHealth::advance`] has anything to do.
    pub(crate) fn is_due(&self, now: Timestamp, min_outage: Option<Duration>) -> bool {
        if self.is_faulty {
            self.trials.is_due(now)
        } else {
            self.is_outage(now, min_outage)
        }
    }

    /// Begins an outage, or opens or closes a trial, if it is time to.
    pub(crate) fn advance(&mut self, now: Timestamp, min_outage: Option<Duration>) {
        if self.is_faulty {
            self.trials.advance(now);
        } else if self.is_outage(now, min_outage) {
            self.begin_outage(now);
        }
    }

    pub(crate) fn begin_outage(&mut self, now: Timestamp) {
        self.is_faulty = true;
        self.trials.begin(now);
    }

    fn is_outage(&self, now: Timestamp, min_outage: Option<Duration>) -> bool {
        // An old streak is not judged anew just because the routers that outvoted it have left.
        let is_current = self.failed_at.is_some_and(|at| now - at <= MIN_STREAK_AGE);
        if !is_current || !self.is_failing_for_most(now) {
            return false;
        }
        let mut counted: Vec<_> = self.voters(now).filter(|it| it.failures > 0.0).collect();
        if counted.len() > 1 {
            counted.sort_by(|a, b| a.failures.total_cmp(&b.failures));
            counted.pop();
        }
        let failures: f64 = counted.iter().map(|router| router.failures).sum();
        let first = counted
            .iter()
            .map(|router| router.failing_since)
            .min()
            .unwrap_or(now);
        let last = counted
            .iter()
            .filter_map(|router| router.called_at)
            .max()
            .unwrap_or(now);
        let (age, span) = (now - first, last - first);
        let has_lasted = match min_outage {
            Some(min_outage) => span >= min_outage,
            None if failures >= HEAVY_STREAK => age >= HEAVY_STREAK_AGE,
            None => span >= MIN_STREAK_SPAN && age >= MIN_STREAK_AGE,
        };
        has_lasted && failures >= self.failures_beyond_chance()
    }

    fn failures_beyond_chance(&self) -> f64 {
        let rate = self.long_rate.rate.max(self.short_rate.rate);
        (MAX_CHANCE.ln() / rate.clamp(MIN_USUAL_RATE, MAX_USUAL_RATE).ln()).round()
    }

    /// The routers that called lately. One whose last call failed before the streak began speaks
    /// neither for the skill nor against it.
    fn voters(&self, now: Timestamp) -> impl Iterator<Item = &RouterStreak> {
        self.routers.iter().filter(move |router| {
            let has_called = router.called_at.is_some_and(|at| now - at < VOTER_EXPIRY);
            has_called && (router.failures > 0.0 || router.own_failures == 0.0)
        })
    }

    fn is_failing_for_most(&self, now: Timestamp) -> bool {
        let failing = self.voters(now).filter(|router| router.failures > 0.0);
        2 * failing.count() > self.voters(now).count()
    }

    /// Whether an outage is under way, may be starting, or ended after `since`.
    pub(crate) fn has_outage_since(&self, now: Timestamp, since: Timestamp) -> bool {
        let failures: f64 = self.voters(now).map(|router| router.failures).sum();
        let may_be_starting = failures > MAX_TRAILING_FAILURES && self.is_failing_for_most(now);
        self.is_faulty || may_be_starting || self.trials.has_ended_since(since)
    }

    pub(crate) fn is_faulty(&self) -> bool {
        self.is_faulty
    }

    /// The number of the trial that is open, if one is.
    pub(crate) fn trial(&self) -> Option<u64> {
        self.trials.open_trial()
    }

    /// The user has edited the skill, perhaps to repair it, so it gets a trial without delay.
    pub(crate) fn handle_edit(&mut self, now: Timestamp) {
        self.trials.start_over(now);
    }

    /// The failure to show for the outage.
    pub(crate) fn failed_call(&self) -> FailedCall {
        self.failed_call.clone().unwrap_or_default()
    }

    /// Explains the outage in a sentence.
    pub(crate) fn explain(&self) -> String {
        let failing = || self.routers.iter().filter(|router| router.failures > 0.0);
        let failures: f64 = failing().map(|router| router.failures).sum();
        let named = failing().take(MAX_NAMED_ROUTERS);
        let names: Vec<_> = named.map(|router| router.name.as_str()).collect();
        let (more, names) = (failing().count() - names.len(), names.join(", "));
        let mut message = match more {
            // The outage was taken over from a record, which has no counts.
            _ if names.is_empty() => "its real calls fail".to_owned(),
            0 => format!("{failures} real calls in a row from {names} failed"),
            _ => format!("{failures} real calls in a row from {names} and {more} more failed"),
        };
        let FailedCall { error, trace_id } = self.failed_call();
        if let Some(error) = error {
            message = format!("{message}: {error}");
        }
        if let Some(trace_id) = trace_id {
            message = format!("{message} (trace {trace_id})");
        }
        message
    }
}
