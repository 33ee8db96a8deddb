//! Takes in what routers report about their real calls.
//!
//! Reports can bring a probe forward, degrade a skill, and give any status to one that is not
//! probed. Where there are probes, only those start or end an outage, because a router's failures
//! may be its own. Reports arrive here already parsed, checked, redacted and added up.

mod call_health;
mod call_stats;
mod traffic;
mod trial_calls;
mod usage;

pub(super) use call_health::CallHealth;
pub use call_stats::CallStats;
pub(super) use traffic::Traffic;
pub use traffic::{MAX_ROUTERS, OTHER_ROUTERS};
pub(super) use usage::{DAY, Usage, UsageClock};

use super::entry::SkillEntry;
use super::releases::CallOrigin;
use super::{Engine, SkillKey};
use crate::model::{Duration, Timestamp};
use crate::wire::{FailedCall, Reason, Status};

/// What an update of a skill's [`CallHealth`] means for its record.
#[derive(Clone, Copy, PartialEq)]
enum CallHealthChange {
    Nothing,
    /// An outage began, or a trial opened or closed.
    Outage,
    Recovered,
}

impl Engine {
    /// Takes the error and the trace id of a failure of the skill `id`, just before the calls that
    /// it is one of. `call` is run only if they may be shown.
    pub fn handle_failed_call(&mut self, id: &str, call: impl FnOnce() -> FailedCall) {
        if let Some((_, entry)) = self.entry_mut(id)
            && let Some(health) = entry.call_health_mut()
        {
            health.note_failed_call(call());
        }
    }

    /// Adds the calls that `router` has made to the skill `id` since its last report.
    pub fn handle_reported_calls(
        &mut self,
        now: Timestamp,
        id: &str,
        router: &str,
        calls: &CallStats,
    ) {
        self.usage_clock.note_report(now);
        let Some((key, entry)) = self.entry_mut(id) else {
            return;
        };
        let traffic = &entry.state.traffic;
        let is_new_minute = traffic.is_empty() || traffic.is_minute_over(now);
        if is_new_minute {
            self.advance_traffic(now, key);
        }

        let sampling_cycle = self.sampler.cycle();
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        let wants_probe = entry.state.traffic.record(router, calls);
        entry.state.usage.get_mut().record(calls);
        entry.needs_review = true;
        let rollout = entry.plan.rollout.as_ref();
        let active_version = rollout.map(|rollout| rollout.active_id.clone());
        let should_probe = if entry.state.status == Status::Faulty {
            calls.ok > 0.0 && entry.try_claim_recovery_probe(now, sampling_cycle)
        } else {
            wants_probe && entry.try_claim_report_probe(now, sampling_cycle)
        };
        let change = entry.update_call_health(now, |health| health.record(now, router, calls));
        if change != CallHealthChange::Nothing {
            self.update_status_and_publish(now, key);
        } else if is_new_minute || entry.assess(now).status != entry.state.status {
            self.update_status(now, key);
        }
        if should_probe {
            self.probe_early(now, key);
        }
        if change == CallHealthChange::Recovered {
            self.probe_faulty_siblings(now, key);
        }

        // Routers offer a skill by its plain name, and then call one of its versions. So the calls
        // of a gray version also count as use of the active one.
        if let Some(active_id) = active_version
            && let Some((_, active)) = self.entry_mut(&active_id)
        {
            active.state.usage.get_mut().record(calls);
        }
        self.add_to_trials(now, key, CallOrigin::Reports, calls);
    }

    /// Handles a failure that was reported without credentials. Anyone could have sent it, so it is
    /// not evidence, and only brings the next probe forward.
    pub fn handle_anonymous_failure(&mut self, now: Timestamp, id: &str) {
        let sampling_cycle = self.sampler.cycle();
        if let Some((key, entry)) = self.entry_mut(id)
            && entry.try_claim_report_probe(now, sampling_cycle)
        {
            self.probe_early(now, key);
        }
    }

    /// Begins the outages, and opens and closes the trials, whose time has come.
    pub(super) fn advance_call_health(&mut self, now: Timestamp) {
        let due = self.sorted_keys_where(|entry| {
            let health = entry.state.call_health.as_ref();
            health.is_some_and(|health| health.is_due(now, entry.plan.min_outage))
        });
        for key in due {
            if let Some(entry) = self.entries.get_mut(&key)
                && entry.update_call_health(now, |_| {}) != CallHealthChange::Nothing
            {
                self.update_status_and_publish(now, key);
            }
        }
    }

    /// Ends the skill's minutes of traffic that are over, which lets its routers vote. The caller
    /// must update the status afterwards.
    pub(super) fn advance_traffic(&mut self, now: Timestamp, key: SkillKey) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        // Where there are probes, they alone are held against `max_latency`.
        let max_latency_ms = if entry.is_unprobed() {
            entry.plan.max_latency_ms
        } else {
            None
        };
        let scale = entry.time_scale(now, self.sampler.cycle());
        entry.state.traffic.advance(now, scale, max_latency_ms);
        entry.needs_review = true;
        entry.invalidate_score();
    }
}

impl SkillEntry {
    /// The outage that routers' reports have shown, if one is under way.
    pub(super) fn call_outage(&self) -> Option<&CallHealth> {
        let health = self.state.call_health.as_deref();
        health.filter(|health| health.is_faulty())
    }

    /// The evidence from real calls, if they decide whether the skill is faulty. An outage outlasts
    /// a probe that shows nothing, or only fails.
    fn call_health_mut(&mut self) -> Option<&mut CallHealth> {
        if !self.is_unprobed() && self.call_outage().is_none() {
            return None;
        }
        Some(self.state.call_health.get_or_insert_default().as_mut())
    }

    /// Applies `update` to the evidence from real calls, if that counts, and acts on what is due.
    fn update_call_health(
        &mut self,
        now: Timestamp,
        update: impl FnOnce(&mut CallHealth),
    ) -> CallHealthChange {
        let min_outage = self.plan.min_outage;
        let Some(health) = self.call_health_mut() else {
            return CallHealthChange::Nothing;
        };
        let (was_faulty, trial) = (health.is_faulty(), health.trial());
        update(health);
        health.advance(now, min_outage);
        self.drop_overruled_calls(now);
        match self.call_outage() {
            Some(outage) if !was_faulty || outage.trial() != trial => CallHealthChange::Outage,
            None if was_faulty => {
                self.state.traffic.forget_failing_votes();
                CallHealthChange::Recovered
            }
            _ => CallHealthChange::Nothing,
        }
    }

    /// Drops the failures of real calls if there is better evidence: a probe has passed, or the
    /// skill is faulty in any case, as when its server is down. It then recovers with its server,
    /// and need not wait for a call. They are also dropped if it is taken out of service.
    pub(super) fn drop_overruled_calls(&mut self, now: Timestamp) {
        if self.state.call_health.is_none() {
            return;
        }
        let own = self.assess_without_reports(now);
        let is_passing = !self.is_unprobed() && self.state.health.is_passing();
        let is_out_of_service = matches!(own.reason, Some(Reason::Disabled | Reason::Draft));
        if (own.status == Status::Faulty || is_passing || is_out_of_service)
            && let Some(health) = &mut self.state.call_health
        {
            if health.is_faulty() {
                self.state.traffic.forget_failing_votes();
            }
            health.end_streak(now);
        }
    }

    /// Whether a reported success may bring the next probe of this faulty skill forward, which is
    /// noted if so. That is allowed once an interval too.
    fn try_claim_recovery_probe(&mut self, now: Timestamp, sampling_cycle: Duration) -> bool {
        if !self.state.health.is_worth_rechecking() {
            return false;
        }
        // A probe that a failure brought forward before this outage does not count.
        self.report_probe_at.take_if(|at| *at < self.state.since);
        self.try_claim_interval(now, sampling_cycle)
    }

    /// Whether a reported failure may bring the next probe forward, which is noted if so. That is
    /// allowed once an interval, so reports can at most double the probes of a skill.
    fn try_claim_report_probe(&mut self, now: Timestamp, sampling_cycle: Duration) -> bool {
        if self.state.status == Status::Faulty || self.state.health.is_throttled() {
            return false;
        }
        self.try_claim_interval(now, sampling_cycle)
    }

    fn try_claim_interval(&mut self, now: Timestamp, sampling_cycle: Duration) -> bool {
        if let Some(last) = self.report_probe_at {
            let interval = self.time_scale(now, sampling_cycle).interval;
            if (last..last + interval).contains(&now) {
                return false;
            }
        }
        self.report_probe_at = Some(now);
        true
    }
}
