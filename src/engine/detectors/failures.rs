//! Decides from passes and failures whether a skill is in an outage (`faulty`) or flaky
//! (`degraded`).
//!
//! Three Bernoulli CUSUM tests run side by side. Each step is the log-likelihood ratio of the
//! result under a bad failure rate against a good one:
//!
//! - The acute test ("loss" in docs/health.md) compares 35% with the skill's own usual rate. It
//!   reacts within a few probes.
//! - The moderate test compares 12% with the usual rate. It takes some 80 probes, and then raises
//!   the acute test's flag, which clears within minutes of a recovery.
//! - The chronic test compares 10% with 5%. It takes hours, and finds what the others miss.
//!
//! An outage is a run of failures that has lasted long enough while the acute sum is high.
//! Latency, rate limiting and drift are judged elsewhere. Durations here are for one probe a
//! minute, and shrink by the skill's [`TimeScale`].

use serde::{Deserialize, Serialize};

use super::ProbeContext;
use super::cusum::Cusum;
use crate::engine::time_scale::TimeScale;
use crate::is_default;
use crate::model::{Duration, Failure, Plan, Timestamp};
use crate::wire::Reason;

/// The failure rate that the acute test is tuned to detect.
const ACUTE_BAD_RATE: f64 = 0.35;
/// The acute sum at which a skill is flaky. One failure adds between 1.9 and 3.6.
const ACUTE_LIMIT: f64 = 15.0;
/// The acute sum that an outage needs. It is under the limit, because an unbroken run of failures
/// is evidence in itself. A skill that seldom fails reaches it with four failures.
const OUTAGE_LEVEL: f64 = 13.0;
/// A flaky skill often passes a few times in a row. Extra probes are spent on confirming its
/// recovery only once the acute sum is down to this, which takes about four passes.
const RECOVERING_LEVEL: f64 = 13.5;

/// The failure rate that the moderate test is tuned to detect.
const MODERATE_BAD_RATE: f64 = 0.12;
/// The moderate sum at which a skill is flaky. Each one less saves about six probes, and nearly
/// triples this test's false alarms.
const MODERATE_LIMIT: f32 = 13.0;

/// The chronic sum at which a skill is flaky.
const CHRONIC_LIMIT: f64 = 10.0;
/// What a failure adds to the chronic sum: ln(10% / 5%).
const CHRONIC_FAILURE_STEP: f64 = std::f64::consts::LN_2;
/// The likelihood ratio of a pass in the chronic test.
const CHRONIC_PASS_RATIO: f64 = 0.90 / 0.95;

/// The usual failure rate is taken to be at least this, so that one failure of a flawless skill is
/// not overwhelming evidence.
const MIN_USUAL_RATE: f64 = 0.01;
/// It is taken to be at most this, so that frequent failure is never learned as normal. A new skill
/// starts here.
const MAX_USUAL_RATE: f64 = 0.05;
/// How many probes the starting rate counts for.
const PRIOR_PROBES: f64 = 20.0;
/// The usual rate is a plain mean up to this many probes, and from then on an exponentially
/// weighted moving average (EWMA) with this memory.
const MAX_RATE_PROBES: f64 = 2000.0;

/// The weight of the latest failure in the share of failures that got no connection (an EWMA).
const UNSENT_SHARE_WEIGHT: f32 = 0.125;

/// An outage needs at least this many failures in a row, and ends after as many passes. It is only a
/// floor: what usually decides is [`OUTAGE_LEVEL`], or the skill's own `faulty_after`.
const MIN_STREAK: u32 = 3;
/// A flaky skill fails three times in a row by chance, so its outage needs more.
const MIN_STREAK_WHILE_FLAKY: u32 = 8;
/// Failures must span this long to be an outage, unless the skill sets `min_outage`. A shorter time
/// detects outages sooner, and mistakes more brief glitches for them.
pub(crate) const MIN_OUTAGE: Duration = Duration::from_secs(15);
/// A failure whose `Retry-After` is this long has announced an outage.
const ANNOUNCED_OUTAGE: Duration = Duration::from_mins(3);
/// Passes must span this long to end an outage.
pub(crate) const RECOVERY: Duration = Duration::from_secs(10);
/// An outage that starts this soon after the last one ended is a relapse.
const RELAPSE_WINDOW: Duration = Duration::from_mins(30);
/// Passes must span this long to end a relapse. This is flap damping: a skill that keeps going up
/// and down stays faulty.
const RECOVERY_AFTER_RELAPSE: Duration = Duration::from_mins(6);

/// Consecutive results of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Streak {
    length: u32,
    since: Timestamp,
}

impl Streak {
    /// Adds a result, and returns the time that the streak spans.
    fn extend(&mut self, now: Timestamp) -> Duration {
        self.since = if self.length == 0 {
            now
        } else {
            // The clock may have been set back.
            self.since.min(now)
        };
        self.length = self.length.saturating_add(1);
        now - self.since
    }
}

/// The evidence from one skill's passes and failures.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct FailureDetector {
    /// Whether any probe has ever passed.
    pub has_passed: bool,
    /// Whether an outage is under way.
    #[serde(skip_serializing_if = "is_default")]
    pub is_faulty: bool,
    acute: Cusum,
    /// The sum of the moderate test. It has no flag of its own.
    #[serde(skip_serializing_if = "is_default")]
    moderate: f32,
    chronic: Cusum,
    #[serde(skip_serializing_if = "is_default")]
    failures: Streak,
    passes: Streak,
    /// How many probes in a row had their credentials rejected.
    #[serde(rename = "rejections", skip_serializing_if = "is_default")]
    auth_failures: u32,
    /// How many probes in a row got no connection.
    #[serde(skip_serializing_if = "is_default")]
    unsent_failures: u8,
    /// The share of its passing troubles in which it got no connection.
    #[serde(skip_serializing_if = "is_default")]
    unsent_share: f32,
    /// The failure rate that was learned while the skill was healthy.
    #[serde(rename = "rate")]
    learned_rate: f64,
    /// How many probes `learned_rate` rests on.
    #[serde(rename = "weight")]
    learned_probes: f64,
    /// When the last outage ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered_at: Option<Timestamp>,
    /// Whether the latest outage started within [`RELAPSE_WINDOW`] of the one before.
    #[serde(skip_serializing_if = "is_default")]
    has_relapsed: bool,
    /// Whether the streak of failures began with a probe that a router's reported failure set off.
    #[serde(rename = "is_aimed", skip_serializing_if = "is_default")]
    is_triggered_by_report: bool,
    /// The acute and chronic sums after the first failure of the streak, to go back to if it ends
    /// within `min_outage`. Only kept for a skill that sets one.
    #[serde(skip_serializing_if = "Option::is_none")]
    after_first_failure: Option<Box<[Cusum; 2]>>,
}

impl Default for FailureDetector {
    fn default() -> Self {
        Self {
            has_passed: false,
            is_faulty: false,
            acute: Cusum::default(),
            moderate: 0.0,
            chronic: Cusum::default(),
            failures: Streak::default(),
            passes: Streak::default(),
            auth_failures: 0,
            unsent_failures: 0,
            unsent_share: 0.0,
            learned_rate: MAX_USUAL_RATE,
            learned_probes: PRIOR_PROBES,
            recovered_at: None,
            has_relapsed: false,
            is_triggered_by_report: false,
            after_first_failure: None,
        }
    }
}

impl FailureDetector {
    /// Counts a failed probe, which may start an outage.
    pub(crate) fn record_failure(&mut self, probe: ProbeContext, failure: &Failure) {
        // An outage says nothing about the usual rate, so only the first failure of a streak
        // counts.
        if probe.is_routine && self.failures.length == 0 {
            self.learn_rate(1.0);
        }
        let span = self.failures.extend(probe.started);
        self.passes = Streak::default();
        self.auth_failures = if failure.reason == Reason::Auth {
            self.auth_failures.saturating_add(1)
        } else {
            0
        };
        self.unsent_failures = if failure.is_unsent {
            self.unsent_failures.saturating_add(1)
        } else {
            0
        };
        self.acute.step(self.acute_failure_step(), ACUTE_LIMIT);
        self.step_chronic(CHRONIC_FAILURE_STEP);

        if self.failures.length == 1 && probe.plan.min_outage.is_some() {
            self.after_first_failure = Some(Box::new([self.acute, self.chronic]));
        }
        if self.is_outage(probe, failure, span) {
            self.begin_outage(probe.started, probe.scale);
        }
    }

    /// Whether the streak of failures, which spans `span` and ends with `failure`, is an outage.
    fn is_outage(&self, probe: ProbeContext, failure: &Failure, span: Duration) -> bool {
        let ProbeContext { plan, scale, .. } = probe;
        let streak = self.failures.length;
        if plan.faulty_after.is_some_and(|limit| streak >= limit) {
            return true;
        }

        let min_span = plan.min_outage.unwrap_or_else(|| scale.scaled(MIN_OUTAGE));
        let has_lasted = streak >= MIN_STREAK && span >= min_span;
        let may_be_chance = self.acute.is_flagged && streak < MIN_STREAK_WHILE_FLAKY;
        let has_evidence =
            self.acute.level.max(self.unsent_evidence()) >= OUTAGE_LEVEL || !self.has_passed;
        if has_lasted && !may_be_chance && has_evidence {
            return true;
        }

        // Probing again soon could lock an account, write too often or defy a `Retry-After`. No
        // more evidence is coming in those cases, so the decision is made on what there is.
        let must_decide_now = self.auth_failures >= MIN_STREAK
            || (plan.writes && streak >= MIN_STREAK)
            || failure
                .retry_after
                .is_some_and(|wait| has_lasted || wait >= scale.scaled(ANNOUNCED_OUTAGE));
        let expected_span = span + failure.retry_after.unwrap_or_default();
        must_decide_now && plan.min_outage.is_none_or(|min| expected_span >= min)
    }

    /// What the failures in a row that got no connection weigh by themselves. A skill that often
    /// answers with an error may yet hardly ever refuse a connection.
    fn unsent_evidence(&self) -> f64 {
        let unsent_rate = self.usual_rate() * f64::from(self.unsent_share);
        f64::from(self.unsent_failures) * (ACUTE_BAD_RATE / unsent_rate.max(MIN_USUAL_RATE)).ln()
    }

    /// Counts a probe that passed, which may end an outage or show that the skill is flaky.
    pub(crate) fn record_pass(&mut self, probe: ProbeContext) {
        if self.failures.length > 0 || self.moderate > 0.0 {
            self.step_moderate();
            self.learn_unsent_share();
        }
        self.discount_streak(probe.plan);
        if !self.is_faulty {
            self.raise_flags();
        }
        if probe.is_routine {
            self.learn_rate(0.0);
        }
        let span = self.passes.extend(probe.started);
        self.failures = Streak::default();
        self.auth_failures = 0;
        self.has_passed = true;
        self.acute.step(self.acute_pass_step(), ACUTE_LIMIT);
        self.step_chronic(CHRONIC_PASS_RATIO.ln());

        let recovery = if self.has_relapsed {
            RECOVERY_AFTER_RELAPSE
        } else {
            RECOVERY
        };
        let has_recovered =
            self.passes.length >= MIN_STREAK && span >= probe.scale.scaled(recovery);
        if self.is_faulty && has_recovered {
            self.end_outage(probe.started);
        }
    }

    /// Adds a pass to the moderate test, with the streak of failures before it. That counts as one
    /// failure, so that a blip weighs no more for being probed several times.
    fn step_moderate(&mut self) {
        if self.is_faulty || self.acute.is_flagged {
            self.moderate = 0.0;
            return;
        }
        let usual_rate = self.usual_rate();
        if self.failures.length > 0 && !self.is_triggered_by_report {
            self.moderate += (MODERATE_BAD_RATE / usual_rate).ln() as f32;
        }
        if self.moderate >= MODERATE_LIMIT {
            self.acute.step_and_flag(ACUTE_LIMIT, ACUTE_LIMIT);
        }
        let pass_step = ((1.0 - MODERATE_BAD_RATE) / (1.0 - usual_rate)).ln() as f32;
        self.moderate = (self.moderate + pass_step).max(0.0);
    }

    /// Learns from the streak of failures that has just ended, unless that was an outage.
    fn learn_unsent_share(&mut self) {
        let was_unsent = std::mem::take(&mut self.unsent_failures) > 0;
        if self.failures.length > 0 && !self.is_faulty {
            self.unsent_share += UNSENT_SHARE_WEIGHT * (f32::from(was_unsent) - self.unsent_share);
        }
    }

    /// Takes back the evidence that the streak of failures which just ended should not have added.
    fn discount_streak(&mut self, plan: &Plan) {
        if let Some(sums) = self.after_first_failure.take()
            && self.is_tolerated_break(plan)
        {
            let [acute, chronic] = *sums;
            self.acute = acute;
            self.chronic = chronic;
            self.failures.length = 1;
        }
        // A probe that is sent because a call just failed is not a random sample. If it counted,
        // every glitch that a router notices would add to the failure rate.
        let was_triggered_by_report = std::mem::take(&mut self.is_triggered_by_report);
        if was_triggered_by_report && !self.is_faulty {
            self.acute.step(-self.acute_failure_step(), ACUTE_LIMIT);
            self.step_chronic(-CHRONIC_FAILURE_STEP);
        }
    }

    /// Flags the skill as flaky if a sum is at its limit.
    ///
    /// This waits for a pass, so that an outage is one change to faulty and does not go through
    /// degraded first. A single streak that filled the acute sum by itself raises no flag.
    fn raise_flags(&mut self) {
        let from_this_streak = f64::from(self.failures.length) * self.acute_failure_step();
        self.acute.is_flagged |= self.acute.level >= ACUTE_LIMIT && from_this_streak < ACUTE_LIMIT;
        self.chronic.is_flagged |= self.chronic.level >= CHRONIC_LIMIT;
    }

    /// Starts an outage, unless one is under way, and notes whether it is a relapse.
    pub(crate) fn begin_outage(&mut self, now: Timestamp, scale: TimeScale) {
        if self.is_faulty {
            return;
        }
        self.is_faulty = true;
        self.has_relapsed = self
            .recovered_at
            .is_some_and(|at| now - at < scale.scaled(RELAPSE_WINDOW));
    }

    /// Ends an outage if the last probe passed, unless it is a relapse, which takes time to end.
    pub(crate) fn confirm_recovery(&mut self, now: Timestamp) {
        if self.is_faulty && self.passes.length > 0 && !self.has_relapsed {
            self.end_outage(now);
        }
    }

    fn end_outage(&mut self, now: Timestamp) {
        self.is_faulty = false;
        self.recovered_at = Some(now);
        self.chronic = Cusum::default();
        if !self.acute.is_flagged {
            // A head start of half the limit (CUSUM's "fast initial response") catches a relapse
            // sooner.
            self.acute = Cusum::starting_at(ACUTE_LIMIT / 2.0);
        }
    }

    /// Takes over an outage that was detected elsewhere. Passes from before do not help to end it.
    pub(crate) fn adopt_outage(&mut self) {
        self.is_faulty = true;
        self.passes = Streak::default();
    }

    /// Forgets earlier outages, so that the next recovery takes the normal time.
    pub(crate) fn reset_flap_damping(&mut self) {
        self.has_relapsed = false;
        self.recovered_at = None;
    }

    /// Notes that the probe just recorded was set off by a failure that a router reported.
    pub(crate) fn note_triggered_by_report(&mut self) {
        self.is_triggered_by_report = self.failures.length == 1;
    }

    /// Whether the streak of failures is a break within the user's `min_outage`. Such a break
    /// counts as one failure, however many probes ran into it.
    fn is_tolerated_break(&self, plan: &Plan) -> bool {
        plan.min_outage.is_some() && !self.is_faulty && self.failures.length >= MIN_STREAK
    }

    /// How many failures the current streak adds to the long-term success rate. An outage adds
    /// none, because it is reported as an outage.
    pub(crate) fn failures_for_success_rate(&self, plan: &Plan) -> u32 {
        if self.is_faulty {
            0
        } else if self.is_tolerated_break(plan) {
            1
        } else {
            self.failures.length
        }
    }

    pub(crate) fn is_flaky(&self) -> bool {
        self.acute.is_flagged || self.chronic.is_flagged
    }

    pub(crate) fn failures_in_a_row(&self) -> u32 {
        self.failures.length
    }

    /// When the first of the failures in a row started, if the last probe failed.
    pub(crate) fn failing_since(&self) -> Option<Timestamp> {
        (self.failures.length > 0).then_some(self.failures.since)
    }

    pub(crate) fn passes_in_a_row(&self) -> u32 {
        self.passes.length
    }

    /// Whether the evidence points at a fault that the status does not show yet.
    pub(crate) fn may_be_failing(&self) -> bool {
        if self.is_faulty {
            false
        } else if self.acute.is_flagged {
            // Single failures are expected of a flaky skill.
            self.failures.length > 1
        } else {
            self.failures.length > 0 || self.acute.contradicts_flag(0.0)
        }
    }

    /// Whether the evidence points at a recovery that more probes could confirm.
    pub(crate) fn may_be_recovering(&self) -> bool {
        if self.is_faulty {
            // After a relapse it is time that must pass, and more probes would not hurry it.
            self.passes.length > 0 && (self.passes.length < MIN_STREAK || !self.has_relapsed)
        } else {
            self.acute.is_flagged
                && self.acute.contradicts_flag(0.0)
                && self.acute.level <= RECOVERING_LEVEL
        }
    }

    fn usual_rate(&self) -> f64 {
        self.learned_rate.clamp(MIN_USUAL_RATE, MAX_USUAL_RATE)
    }

    fn acute_failure_step(&self) -> f64 {
        (ACUTE_BAD_RATE / self.usual_rate()).ln()
    }

    fn acute_pass_step(&self) -> f64 {
        ((1.0 - ACUTE_BAD_RATE) / (1.0 - self.usual_rate())).ln()
    }

    /// Moves the learned rate towards `sample`, which is 1 for a failure and 0 for a pass. Nothing
    /// is learned from a skill that is known to be unhealthy.
    fn learn_rate(&mut self, sample: f64) {
        if !self.is_faulty && !self.is_flaky() {
            self.learned_probes = (self.learned_probes + 1.0).min(MAX_RATE_PROBES);
            self.learned_rate += (sample - self.learned_rate) / self.learned_probes;
        }
    }

    /// The chronic sum is frozen while a worse fault is known. It drains slowly, and would keep the
    /// skill degraded for hours after that fault had ended.
    fn step_chronic(&mut self, step: f64) {
        if !self.is_faulty && !self.acute.is_flagged {
            self.chronic.step(step, CHRONIC_LIMIT);
        }
    }
}
