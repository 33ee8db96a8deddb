//! What each router reports of its real calls to one skill, and what most routers agree on.
//!
//! Calls are judged a minute at a time. A router votes that the skill is failing or slow after
//! several bad minutes in a row, and a majority of the routers that call the skill degrades it. So
//! one router with a broken network cannot outvote the rest, however many calls it reports.
//!
//! Minutes and hours here shrink by the skill's [`TimeScale`]. Nothing here knows of probes.

use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::CallStats;
use crate::engine::detectors::MAX_LATENCY_CLEAR_RATIO;
use crate::engine::stats::probability_of_rate_over;
use crate::engine::time_scale::TimeScale;
use crate::is_default;
use crate::model::{Duration, Timestamp};
use crate::text::millis;
use crate::wire::Reason;

/// How many routers are told apart for one skill.
pub const MAX_ROUTERS: usize = 16;
/// The name under which all routers beyond [`MAX_ROUTERS`] are counted together.
pub const OTHER_ROUTERS: &str = "other routers";

const MINUTE: Duration = Duration::from_mins(1);
/// What is left of a router's totals after each minute. With this exponential decay, the calls have
/// the same mean age as in a sliding window of one hour.
const DECAY_PER_MINUTE: f64 = 29.0 / 30.0;
/// A minute is good if its failure rate is at most this.
const MAX_FAILURE_RATE: f64 = 0.05;
/// A minute is bad if the true rate is over the maximum with this probability, by the Beta
/// posterior. A lower value would let a router with few calls vote on chance failures.
const MIN_PROBABILITY: f64 = 0.99;
/// A vote changes after this many minutes in a row that speak against it.
const MINUTES_TO_CHANGE_VOTE: u8 = 3;
/// Votes and successes expire after this long without a call. Routers avoid a degraded skill, so no
/// good minutes may ever come to clear it.
const EXPIRY_MINUTES: u32 = 10;
/// A router that has not mentioned the skill for this long is forgotten.
const FORGET_AFTER_MINUTES: u32 = 60;
/// A router with this many calls a minute is busy. A single failure is routine for it, and its next
/// call will tell more than a probe would.
const BUSY_CALLS_PER_MINUTE: f64 = 10.0;
/// It takes this many successes to offset one failure, much as in the failure detector.
const SUCCESSES_PER_FAILURE: f64 = 8.0;
/// The cap on the count of recent failures, so that a burst is soon offset.
const MAX_RECENT_FAILURES: f64 = 2.0;

/// One router's debounced opinion on whether the skill has a certain fault.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Vote {
    #[serde(rename = "is_on")]
    sees_fault: bool,
    /// How many minutes in a row have spoken against the present opinion.
    streak: u8,
}

impl Vote {
    /// Counts a minute. One that is neither clearly bad nor clearly good breaks the streak.
    fn count_minute(&mut self, is_bad: bool, is_good: bool) {
        let disagrees = if self.sees_fault { is_good } else { is_bad };
        self.streak = if disagrees { self.streak + 1 } else { 0 };
        if self.streak >= MINUTES_TO_CHANGE_VOTE {
            self.sees_fault = !self.sees_fault;
            self.streak = 0;
        }
    }
}

/// What one router has reported about the skill.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct RouterTraffic {
    name: String,
    /// All its calls, decayed by [`DECAY_PER_MINUTE`].
    #[serde(rename = "hour")]
    last_hour: CallStats,
    #[serde(rename = "minute")]
    this_minute: CallStats,
    /// The last complete minute in which it made a valid call.
    #[serde(rename = "latest")]
    last_active_minute: CallStats,
    #[serde(rename = "silent")]
    minutes_since_report: u32,
    /// Minutes since its last call with valid parameters, or `u32::MAX` if it has made none.
    #[serde(rename = "idle")]
    minutes_since_call: u32,
    failing: Vote,
    slow: Vote,
}

impl RouterTraffic {
    fn end_minute(&mut self, max_latency_ms: Option<f64>) {
        let minute = std::mem::take(&mut self.this_minute);
        if minute.valid_calls() > 0.0 {
            self.vote_on(&minute, max_latency_ms);
            self.last_active_minute = minute;
        }
        self.last_hour = self.last_hour.scaled(DECAY_PER_MINUTE);
        self.minutes_since_report += 1;
        self.minutes_since_call = self.minutes_since_call.saturating_add(1);
        if self.minutes_since_call > EXPIRY_MINUTES {
            self.failing = Vote::default();
            self.slow = Vote::default();
        }
    }

    fn vote_on(&mut self, minute: &CallStats, max_latency_ms: Option<f64>) {
        let is_good = minute.errors <= MAX_FAILURE_RATE * minute.valid_calls();
        let is_bad = !is_good
            && probability_of_rate_over(MAX_FAILURE_RATE, minute.errors, minute.ok)
                > MIN_PROBABILITY;
        self.failing.count_minute(is_bad, is_good);

        let limit_ms = max_latency_ms.unwrap_or(f64::INFINITY);
        let median_ms = minute.median_latency_ms();
        let is_slow = median_ms > limit_ms;
        let is_fast = median_ms <= MAX_LATENCY_CLEAR_RATIO * limit_ms;
        self.slow.count_minute(is_slow, is_fast);
    }

    /// Whether it votes for `reason`, which is `Flaky` or `Slow`.
    fn votes_for(&self, reason: Reason) -> bool {
        match reason {
            Reason::Slow => self.slow.sees_fault,
            _ => self.failing.sees_fault,
        }
    }

    fn is_busy(&self) -> bool {
        self.minutes_since_call <= 1
            && self.last_active_minute.valid_calls() >= BUSY_CALLS_PER_MINUTE
    }
}

/// The real calls of one skill, by router. It is stored as JSON, so the serialized names are fixed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Traffic {
    #[serde(skip_serializing_if = "ThinVec::is_empty")]
    routers: ThinVec<RouterTraffic>,
    /// When the current minute ends.
    #[serde(skip_serializing_if = "is_default")]
    minute_end: Timestamp,
    /// The length of a minute after scaling.
    #[serde(rename = "minute_ms", skip_serializing_if = "is_default")]
    minute_length: Duration,
    /// The time that the routers' totals cover up to the start of this minute, decayed like them.
    /// Dividing the totals by it gives a rate.
    #[serde(skip_serializing_if = "is_default")]
    span_ms: f64,
    /// For how many more minutes the last success counts as recent.
    #[serde(rename = "vouched_minutes", skip_serializing_if = "is_default")]
    success_minutes_left: u32,
    /// Recent failures, offset by the successes since. It is a small CUSUM.
    #[serde(rename = "alarm", skip_serializing_if = "is_default")]
    recent_failures: f64,
}

impl Traffic {
    /// Adds a router's calls to the current minute. Returns whether they are reason to probe now:
    /// any failure is, except that a busy router needs two close together.
    pub(crate) fn record(&mut self, router: &str, calls: &CallStats) -> bool {
        let router = self.router_mut(router);
        let is_busy = router.is_busy();
        router.last_hour.add(calls, 1.0);
        router.this_minute.add(calls, 1.0);
        router.minutes_since_report = 0;
        if calls.valid_calls() > 0.0 {
            router.minutes_since_call = 0;
        }
        if calls.ok > 0.0 {
            // The minute under way is not a whole one, and comes on top.
            self.success_minutes_left = EXPIRY_MINUTES + 1;
        }
        let failures = self.recent_failures + calls.errors - calls.ok / SUCCESSES_PER_FAILURE;
        self.recent_failures = failures.clamp(0.0, MAX_RECENT_FAILURES);
        calls.errors > 0.0 && (!is_busy || self.recent_failures > 1.0)
    }

    /// Finds or adds a router. Beyond [`MAX_ROUTERS`], new ones share one entry.
    fn router_mut(&mut self, name: &str) -> &mut RouterTraffic {
        let position = |name: &str| self.routers.iter().position(|router| router.name == name);
        let has_own_entry = self.routers.len() < MAX_ROUTERS || position(name).is_some();
        let name = if has_own_entry { name } else { OTHER_ROUTERS };
        let index = position(name).unwrap_or(self.routers.len());
        if index == self.routers.len() {
            self.routers.push(RouterTraffic {
                name: name.to_owned(),
                minutes_since_call: u32::MAX,
                ..RouterTraffic::default()
            });
        }
        &mut self.routers[index]
    }

    /// Whether [`Traffic::advance`] is due: the minute has ended, or the clock was set back to
    /// before its start.
    pub(crate) fn is_minute_over(&self, now: Timestamp) -> bool {
        if self.is_empty() {
            return false;
        }
        let time_left = self.minute_end - now;
        time_left <= Duration::ZERO || time_left > self.minute_length
    }

    /// Ends the minutes that are over, or starts the first one. Routers vote on latency only if
    /// `max_latency_ms` is given.
    pub(crate) fn advance(
        &mut self,
        now: Timestamp,
        scale: TimeScale,
        max_latency_ms: Option<f64>,
    ) {
        let minute_length = scale.scaled(MINUTE).max(Duration::MILLISECOND);
        while self.minute_end <= now && !self.is_empty() {
            for router in &mut self.routers {
                router.end_minute(max_latency_ms);
            }
            self.routers
                .retain(|router| router.minutes_since_report <= FORGET_AFTER_MINUTES);
            self.success_minutes_left = self.success_minutes_left.saturating_sub(1);
            self.span_ms = (self.span_ms + minute_length.as_millis_f64()) * DECAY_PER_MINUTE;
            self.minute_end += minute_length;
        }
        if self.is_empty() {
            *self = Self::default();
            self.minute_end = now + minute_length;
        } else {
            // The clock may have been set back, or the skill's interval shortened.
            self.minute_end = self.minute_end.min(now + minute_length);
        }
        self.minute_length = minute_length;
    }

    /// Withdraws the votes that an outage has left behind, as they would degrade the skill after it.
    pub(crate) fn forget_failing_votes(&mut self) {
        for router in &mut self.routers {
            router.failing = Vote::default();
        }
    }

    /// Whether no router has mentioned the skill lately.
    pub(crate) fn is_empty(&self) -> bool {
        self.routers.is_empty()
    }

    /// Whether a router reported a success within the last [`EXPIRY_MINUTES`].
    pub(crate) fn has_recent_success(&self) -> bool {
        self.success_minutes_left > 0
    }

    /// The routers whose votes count: those that call the skill now, or else were the last to.
    fn voters(&self) -> impl Iterator<Item = &RouterTraffic> {
        let idle_minutes = self.routers.iter().map(|router| router.minutes_since_call);
        let min_idle = idle_minutes.min().unwrap_or(0);
        let max_idle = min_idle
            .saturating_add(MINUTES_TO_CHANGE_VOTE.into())
            .min(EXPIRY_MINUTES);
        self.routers
            .iter()
            .filter(move |router| router.minutes_since_call <= max_idle)
    }

    fn voters_for(&self, reason: Reason) -> impl Iterator<Item = &RouterTraffic> {
        self.voters().filter(move |router| router.votes_for(reason))
    }

    /// The fault that a majority of routers see, which is `Flaky` or else `Slow`.
    pub(crate) fn majority_fault(&self) -> Option<Reason> {
        if self.is_empty() {
            return None;
        }
        [Reason::Flaky, Reason::Slow]
            .into_iter()
            .find(|reason| 2 * self.voters_for(*reason).count() > self.voters().count())
    }

    /// Explains the result of [`Traffic::majority_fault`] in a sentence.
    pub(crate) fn explain(&self, reason: Reason) -> String {
        let mut calls = CallStats::default();
        let mut names = Vec::new();
        for router in self.voters_for(reason) {
            calls.add(&router.last_active_minute, 1.0);
            names.push(router.name.as_str());
        }
        let names = names.join(", ");
        match reason {
            Reason::Slow => format!(
                "real calls from {names} take {}, over its max_latency",
                millis(calls.median_latency_ms())
            ),
            _ => format!(
                "{} of the last {} real calls from {names} failed",
                calls.errors,
                calls.valid_calls()
            ),
        }
    }

    /// Each router's name, with its calls of about the last hour.
    pub(crate) fn by_router(&self) -> impl Iterator<Item = (&str, &CallStats)> {
        self.routers
            .iter()
            .map(|router| (router.name.as_str(), &router.last_hour))
    }

    /// The calls of about the last hour, from all routers.
    pub(crate) fn last_hour(&self) -> CallStats {
        self.last_hour_capped(f64::INFINITY)
    }

    /// The same, scaled down to at most `max_calls`. One router among several supplies at most a
    /// quarter of that, so that it cannot decide the score alone.
    pub(crate) fn last_hour_capped(&self, max_calls: f64) -> CallStats {
        let callers = || {
            let totals = self.routers.iter().map(|router| &router.last_hour);
            totals.filter(|stats| stats.calls() > 0.0)
        };
        let max_per_router = if callers().count() > 1 {
            max_calls / 4.0
        } else {
            max_calls
        };
        let mut sum = CallStats::default();
        for stats in callers() {
            sum.add(stats, (max_per_router / stats.calls()).min(1.0));
        }
        sum.scaled((max_calls / sum.calls()).min(1.0))
    }

    /// The mean number of calls per real, unscaled minute, if any router reports on the skill.
    pub(crate) fn calls_per_min(&self, now: Timestamp) -> Option<f64> {
        if self.is_empty() {
            return None;
        }
        let into_minute = self.minute_length - (self.minute_end - now);
        let span_ms = self.span_ms + into_minute.as_millis_f64();
        // Dividing by less than a minute would make the first few calls look like a flood.
        let span_ms = span_ms.max(self.minute_length.as_millis_f64());
        Some(self.last_hour().calls() * MINUTE.as_millis_f64() / span_ms)
    }
}
