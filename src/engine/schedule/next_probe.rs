//! Plans a skill's next probe when one has finished, and keeps the budget for extra probes.
//!
//! While the evidence disagrees with the status, extra probes follow a few seconds apart. They are
//! limited by a leaky bucket: each adds one to the skill's debt, and none is made when the debt is
//! at its cap. The debt is repaid by stretching the routine interval, so that in the long run the
//! skill is probed no more often than configured. Whether a probe is wanted is for the detectors to
//! say; this file only decides if it can be afforded, and when.
//!
//! A faulty skill with a long interval is also rechecked at growing waits. Routers do not call it,
//! so it would otherwise stay out of use for up to an interval after it has healed.

use super::rotation::Rotation;
use super::{ProbeJob, ProbeTrigger};
use crate::engine::Engine;
use crate::engine::detectors::ExtraProbeReason;
use crate::engine::entry::SkillEntry;
use crate::engine::time_scale::TimeScale;
use crate::model::{Cadence, Duration, Timestamp, Verdict};

/// The cap on the debt for extra probes that confirm failures or a recovery.
const MAX_DEBT_FOR_FAILURES: f64 = 60.0;
/// The cap for all other extra probes. It is lower, so that some are always left for an outage.
const MAX_DEBT_FOR_OTHER: f64 = 52.0;
/// The debt at which the routine interval is doubled, which is the most that it is stretched. A
/// lower value repays sooner, and leaves longer gaps in which a new fault goes unseen.
const DOUBLING_DEBT: f64 = 36.0;
/// A cron schedule or a sampling cycle cannot be stretched. There, one probe of debt is forgiven
/// for each such period of the interval, and at least one at each routine probe.
const DEBT_EXPIRY_PERIOD: Duration = Duration::from_mins(10);

/// The cap on the debt for rechecks. It is low, as the debt slows the probes after the outage.
const MAX_DEBT_FOR_RECHECKS: f64 = 24.0;
/// The shortest wait for a recheck. Beyond that it is the outage's length so far, divided by
/// [`OUTAGE_PER_RECHECK_WAIT`].
const MIN_RECHECK_WAIT: Duration = Duration::from_secs(15);
const OUTAGE_PER_RECHECK_WAIT: i64 = 3;
/// A skill that is probed at least this often needs no rechecks. One that passes, and has to prove
/// itself after a relapse, is rechecked this often.
const PROMPT_INTERVAL: Duration = Duration::from_mins(1);

/// When a skill is to be probed next, and why.
pub(crate) struct NextProbe {
    pub due: Timestamp,
    pub trigger: ProbeTrigger,
}

/// The next routine probe of a skill with a fixed interval.
struct RoutineSlot {
    due: Timestamp,
    /// How many earlier slots have gone by while the last probe waited or ran.
    missed: i64,
}

impl Engine {
    /// Works out when to probe the skill of the finished `job` again, and updates its debt. Returns
    /// `None` if that is left to a cron schedule or the sampler, or if the skill is on hold.
    pub(in crate::engine) fn plan_next_probe(
        &mut self,
        now: Timestamp,
        job: &ProbeJob,
        verdict: &Verdict,
        scale: TimeScale,
    ) -> Option<NextProbe> {
        let entry = self.entries.get_mut(&job.key)?;
        let group = entry.group.map(|id| &mut self.siblings[id]);
        let is_waiting = group.as_ref().is_some_and(|it| it.is_waiting(job.key));
        let has_siblings = group.as_ref().is_some_and(|it| it.has_several());
        let is_on_origin = group.as_ref().is_some_and(|it| it.is_origin());
        let rotation = match group {
            Some(group) if matches!(verdict, Verdict::Skipped(_)) => {
                group.rotations.sit_out(job.key, &job.plan);
                None
            }
            Some(group) if group.gives_turn(now - job.started, scale.interval) => {
                group.rotations.join(job.key, &job.plan)
            }
            _ => None,
        };

        if !is_waiting && entry.try_borrow_for_detectors(now) {
            let started = job.started.min(now);
            let due = now.max(started + scale.extra_probe_gap());
            if rotation.is_none() && entry.turn.is_none() {
                entry.credit_wait(due - started, scale);
            }
            let trigger = ProbeTrigger::Extra;
            return Some(NextProbe { due, trigger });
        }

        let Cadence::Every(interval) = entry.plan.cadence else {
            entry.expire_debt(scale);
            return None;
        };
        // Counting from when the probe was due keeps the schedule from creeping. But a probe that
        // was held up for long starts a new rhythm, so that the next does not follow on its heels.
        let was_on_time = job.started - job.due < scale.interval / 2;
        let last_slot = if was_on_time { job.due } else { job.started }.min(now);
        let recheck_wait = entry.recheck_wait(now, interval);
        if let Some(wait) = recheck_wait
            && !has_siblings
        {
            entry.state.probe_debt += 1.0;
            entry.credit_wait(wait, scale);
            let trigger = ProbeTrigger::Extra;
            return Some(NextProbe {
                due: now + wait,
                trigger,
            });
        }
        let slot = match rotation {
            Some(rotation) => {
                // An interval that the user chose is cut by half at most, as for a skill alone.
                let first_turn = if is_on_origin {
                    last_slot + interval / 2
                } else {
                    now
                };
                entry.next_slot_in_rotation(now, last_slot, first_turn, interval, rotation)
            }
            None => entry.next_slot_alone(now, last_slot, interval),
        };
        self.missed_probes += slot.missed as u64;
        if entry.plan.hold.is_some() {
            return None;
        }
        if let Some(wait) = recheck_wait
            && let Some(id) = entry.group
        {
            let group = &mut self.siblings[id];
            // One that passes has only itself to prove, and does not take turns.
            let takes_turns = !entry.state.health.is_passing();
            let last_recheck = group.last_recheck.filter(|_| takes_turns);
            let due = last_recheck.map_or(now, |last| last.max(now)) + wait;
            if due < slot.due {
                group.last_recheck = group.last_recheck.max(takes_turns.then_some(due));
                entry.state.probe_debt += 1.0;
                entry.turn = Some(slot.due);
                let trigger = ProbeTrigger::Extra;
                return Some(NextProbe { due, trigger });
            }
        }
        Some(NextProbe {
            due: slot.due.max(entry.state.not_before),
            trigger: ProbeTrigger::Routine,
        })
    }
}

impl SkillEntry {
    /// Takes on the debt for an extra probe, if the detectors want one and it is allowed.
    fn try_borrow_for_detectors(&mut self, now: Timestamp) -> bool {
        if self.state.not_before > now || self.plan.hold.is_some() {
            return false;
        }
        match self.state.health.extra_probe_reason(&self.plan) {
            Some(reason) => self.try_borrow_probe(reason),
            None => false,
        }
    }

    /// The wait until a faulty skill is rechecked, if that is safe, affordable and sooner than its
    /// `interval`.
    fn recheck_wait(&self, now: Timestamp, interval: Duration) -> Option<Duration> {
        let state = &self.state;
        let is_allowed = state.health.is_worth_rechecking()
            && !self.plan.writes
            && self.plan.hold.is_none()
            && state.not_before <= now
            && state.probe_debt + 1.0 <= MAX_DEBT_FOR_RECHECKS;
        if !is_allowed || interval <= PROMPT_INTERVAL {
            return None;
        }
        let wait = match state.health.failing_since() {
            Some(since) => ((now - since) / OUTAGE_PER_RECHECK_WAIT).max(MIN_RECHECK_WAIT),
            None => PROMPT_INTERVAL,
        };
        (wait < interval).then_some(wait)
    }

    /// Takes on the debt for one extra probe, and returns false if there is no room for it.
    pub(super) fn try_borrow_probe(&mut self, reason: ExtraProbeReason) -> bool {
        let max_debt = match reason {
            ExtraProbeReason::Failures => MAX_DEBT_FOR_FAILURES,
            ExtraProbeReason::Other => MAX_DEBT_FOR_OTHER,
        };
        let has_room = self.state.probe_debt + 1.0 <= max_debt;
        if has_room {
            self.state.probe_debt += 1.0;
        }
        has_room
    }

    /// The interval starts over after an extra probe, so the `wait` before that probe delays all
    /// routine ones, and repays its share of the debt.
    fn credit_wait(&mut self, wait: Duration, scale: TimeScale) {
        let interval = scale.interval.max(Duration::MILLISECOND);
        self.state.probe_debt -= wait.div_duration_f64(interval).min(1.0);
    }

    fn expire_debt(&mut self, scale: TimeScale) {
        let forgiven = scale.interval.div_duration_f64(DEBT_EXPIRY_PERIOD).max(1.0);
        self.state.probe_debt = (self.state.probe_debt - forgiven).max(0.0);
    }

    /// Repays some debt, and returns the share by which the next interval must be stretched for it.
    fn repay_debt(&mut self) -> f64 {
        let stretch = (self.state.probe_debt / DOUBLING_DEBT).min(1.0);
        self.state.probe_debt -= stretch;
        stretch
    }

    fn next_slot_alone(
        &mut self,
        now: Timestamp,
        last_slot: Timestamp,
        interval: Duration,
    ) -> RoutineSlot {
        // The probe that has just finished came early, and the routine one still stands.
        if let Some(due) = self.turn.take()
            && due > now
        {
            return RoutineSlot { due, missed: 0 };
        }
        let stretch = self.repay_debt();
        let jitter = std::mem::take(&mut self.start_jitter);
        let due = last_slot + interval.mul_f64(1.0 + stretch) + jitter;
        let missed = slots_missed(now, due, interval);
        RoutineSlot {
            due: due + missed * interval,
            missed,
        }
    }

    fn next_slot_in_rotation(
        &mut self,
        now: Timestamp,
        last_slot: Timestamp,
        first_turn: Timestamp,
        interval: Duration,
        rotation: &mut Rotation,
    ) -> RoutineSlot {
        // The probe that has just finished came before the skill's turn, which still stands.
        if let Some(due) = self.turn
            && due > now
        {
            return RoutineSlot { due, missed: 0 };
        }
        let stretch = self.repay_debt();
        // Skills that started together were all just probed. Their first turns may come early, or
        // their server would go unwatched for a whole interval.
        let is_first_turn = std::mem::take(&mut self.start_jitter) != Duration::ZERO;
        let earliest = if is_first_turn {
            first_turn.max(now)
        } else {
            self.turn.unwrap_or(last_slot) + interval
        };
        let due = rotation.take_turn(now, earliest, stretch);
        self.turn = Some(due);
        RoutineSlot {
            due,
            missed: slots_missed(now, earliest, interval),
        }
    }
}

/// How many slots have gone by, if the first was at `due` and the rest follow `interval` apart.
fn slots_missed(now: Timestamp, due: Timestamp, interval: Duration) -> i64 {
    if due < now {
        (now - due) / interval + 1
    } else {
        0
    }
}
