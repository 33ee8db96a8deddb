//! Decides when probes happen: by interval, by cron schedule, in random batches, or on request.
//!
//! Every probe takes the same path. [`Engine::set_due`] sets a timer, [`Engine::handle_timeout`]
//! moves the skill into the concurrency limiter when that fires, and [`Engine::poll_job`] hands it
//! out once there is a free slot. The scheduler reads a skill's status, and must never change it.

mod first_probe;
mod job;
mod limiter;
mod next_probe;
mod rotation;
mod sampler;
mod timers;

pub(super) use first_probe::StartPosition;
pub use job::ProbeJob;
pub(super) use job::{ProbePhase, ProbeTrigger};
pub(super) use limiter::{Lane, ProbeLimiter};
pub(super) use rotation::Rotations;
pub(super) use sampler::Sampler;
pub(super) use timers::TimerQueue;

use super::detectors::ExtraProbeReason;
use super::{Engine, SkillKey};
use crate::config::{Concurrency, Sampling};
use crate::model::{Cadence, Duration, Timestamp};

impl Engine {
    /// Applies the settings for concurrency and for sampling, which is off if it has none.
    pub fn handle_limits(&mut self, concurrency: Concurrency, sampling: Option<Sampling>) {
        self.limiter.limits = concurrency;
        self.sampler.configure(sampling);
    }

    /// When [`Engine::handle_timeout`] should be called next. Cron schedules are left out, as they
    /// have a tick of their own.
    pub fn poll_timeout(&self) -> Option<Timestamp> {
        match (self.timers.next_due(), self.sampler.next_due()) {
            (Some(timer), Some(batch)) => Some(timer.min(batch)),
            (timer, batch) => timer.or(batch),
        }
    }

    /// Queues the probes that have come due. Take them with [`Engine::poll_job`].
    pub fn handle_timeout(&mut self, now: Timestamp) {
        self.start_sampling_batch(now);
        while let Some(timer) = self.timers.pop_due(now) {
            if let Some(entry) = self.entries.get_mut(&timer.key)
                && entry.due == Some(timer.due)
                && entry.phase == ProbePhase::Idle
            {
                entry.phase = ProbePhase::Queued;
                self.limiter
                    .enqueue(timer.key, &entry.plan.target, entry.lane);
            }
        }
    }

    /// Takes the next queued probe that the concurrency limits allow. Call it until it returns
    /// `None`, after each timeout and each finished probe.
    pub fn poll_job(&mut self, now: Timestamp) -> Option<ProbeJob> {
        while let Some((key, permit)) = self.limiter.admit() {
            let Some(entry) = self.entries.get_mut(&key) else {
                // The skill was removed while it waited.
                self.limiter.release(&permit);
                continue;
            };
            entry.phase = ProbePhase::Running;
            let previous_start = entry.state.last_started.replace(now);
            let due = entry.due.take().unwrap_or(now);
            return Some(ProbeJob {
                plan: entry.plan.clone(),
                key,
                permit,
                trigger: entry.trigger,
                due,
                started: now,
                previous_start,
                stall_total_at_start: self.stalls.total,
            });
        }
        None
    }

    /// Starts the cron runs that have come due. Runs that were missed meanwhile are not made up.
    pub fn handle_cron_tick(&mut self, now: Timestamp) {
        while let Some(run) = self.cron_runs.pop_due(now) {
            if let Some(entry) = self.entries.get(&run.key)
                && entry.next_cron_run == Some(run.due)
            {
                self.schedule_cron(now, run.key);
                self.start_routine_probe(now, run.key);
            }
        }
    }

    /// Probes a skill for a user as soon as it is free, whatever its schedule and budget. Returns
    /// false if there is no such skill.
    pub fn handle_probe_request(&mut self, now: Timestamp, id: &str) -> bool {
        let Some((key, entry)) = self.entry_mut(id) else {
            return false;
        };
        match entry.phase {
            ProbePhase::Idle => self.set_due(key, now, ProbeTrigger::Requested),
            ProbePhase::Queued => entry.trigger = ProbeTrigger::Requested,
            ProbePhase::Running => entry.has_pending_request = true,
        }
        true
    }

    /// Schedules everything anew, because the wall clock was set or the machine slept. `jump` is
    /// negative if the clock went back.
    pub fn handle_clock_jump(&mut self, now: Timestamp, jump: Duration) {
        self.handle_stall(now, jump.max(Duration::ZERO));
        self.siblings.forget_times();
        self.sampler.restart_at(now);
        let keys = self.sorted_keys_where(|_| true);
        let count = keys.len();
        for (index, key) in keys.into_iter().enumerate() {
            // A jump ahead may be time that really passed, so it is left to age the evidence.
            if jump < Duration::ZERO
                && let Some(entry) = self.entries.get_mut(&key)
            {
                let state = &mut entry.state;
                state.not_before += jump;
                state.health.fresh_until += jump;
                state.last_started = state.last_started.map(|at| at + jump);
            }
            self.schedule_first(now, key, StartPosition { index, count }, None);
        }
    }

    /// Sets when a skill is probed next, in place of any time that was set before.
    pub(super) fn set_due(&mut self, key: SkillKey, due: Timestamp, trigger: ProbeTrigger) {
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.due = Some(due);
            entry.trigger = trigger;
            self.timers.push(due, key);
        }
    }

    /// Makes an extra probe due now, because something related to the skill has happened. It does
    /// nothing if that is not safe, not needed or over the skill's budget.
    pub(super) fn probe_early(&mut self, now: Timestamp, key: SkillKey) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        let is_allowed =
            entry.plan.hold.is_none() && !entry.plan.writes && entry.state.not_before <= now;
        let is_needed = entry.phase == ProbePhase::Idle && entry.due.is_none_or(|due| due > now);
        if is_allowed && is_needed && entry.try_borrow_probe(ExtraProbeReason::Other) {
            self.set_due(key, now, ProbeTrigger::Extra);
        }
    }

    /// Sets the timer for a skill's next cron run, or clears it if the skill has none.
    fn schedule_cron(&mut self, now: Timestamp, key: SkillKey) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        let next_run = match &entry.plan.cadence {
            Cadence::Cron(calendar) if entry.plan.hold.is_none() => calendar.next_after(now),
            _ => None,
        };
        if let Some(run) = next_run
            && entry.next_cron_run != next_run
        {
            self.cron_runs.push(run, key);
        }
        entry.next_cron_run = next_run;
    }

    /// Makes a probe due now for a cron run or a sampling batch, if the skill is free for it.
    fn start_routine_probe(&mut self, now: Timestamp, key: SkillKey) {
        let Some(entry) = self.entries.get(&key) else {
            return;
        };
        if entry.phase != ProbePhase::Idle {
            self.missed_probes += 1;
        } else if !entry.is_request_due() && entry.state.not_before <= now {
            self.set_due(key, now, ProbeTrigger::Routine);
        }
    }

    fn start_sampling_batch(&mut self, now: Timestamp) {
        let Some(batch) = self.sampler.take_batch(now, &mut self.rng) else {
            return;
        };
        // A restart deals a batch at once, which must not make a skill write more often. The tenth
        // of slack allows for a probe that started late.
        let too_recent = now - self.sampler.period() * 9 / 10;
        for key in batch {
            let Some(entry) = self.entries.get(&key) else {
                continue;
            };
            let has_just_written =
                entry.plan.writes && entry.state.last_started >= Some(too_recent);
            if !has_just_written {
                self.start_routine_probe(now, key);
            }
        }
    }
}
