//! The engine's side of moving a skill between the daemons of a fleet.
//!
//! The `fleet` module decides which daemon owns a skill. The engine is only told to let one go or
//! to hold a probe back, and must not know who the other daemons are. A skill arrives through
//! [`Engine::handle_plans`], with the state that its last owner shared. Of a skill that is watched
//! elsewhere, the engine keeps only the few figures that an alert shows.

use std::sync::Arc;

use super::entry::SkillEntry;
use super::schedule::{ProbeJob, ProbePhase, ProbeTrigger};
use super::{Engine, EngineEffect, ProbeSample, RecentProbes, SkillState};
use crate::model::{Duration, Plan, Timestamp};

/// How long a postponed probe waits before it is offered again.
const POSTPONEMENT: Duration = Duration::from_secs(1);

/// How many of a skill's latest probes an alert shows.
pub const MAX_RECENT_PROBES: usize = 20;

/// What is kept of the state of a skill that another daemon watches.
pub(super) struct PeerProbes {
    /// When each of the latest probes began, in milliseconds, and negated if it failed.
    probes: Box<[i64]>,
    is_unprobed: bool,
}

impl Engine {
    /// Another daemon has shared the state of a skill that it watches, or is about to watch.
    pub fn handle_peer_state(&mut self, plan: Arc<Plan>, state: SkillState) {
        let entry = SkillEntry::new(plan, state);
        let mut probes = Vec::new();
        for sample in entry.state.health.window.latest(MAX_RECENT_PROBES) {
            let sign = if sample.latency_ms.is_some() { 1 } else { -1 };
            probes.push(sign * sample.started.as_millis());
        }
        let summary = PeerProbes {
            probes: probes.as_slice().into(),
            is_unprobed: entry.is_unprobed(),
        };
        self.peer_probes.insert(entry.plan.id.clone(), summary);
    }

    /// The skill is no longer watched by another daemon.
    pub fn forget_peer_state(&mut self, id: &str) {
        self.peer_probes.remove(id);
    }

    /// As [`Engine::recent_probes`], for a skill that another daemon watches. A probe that passed
    /// has a latency of zero.
    pub fn recent_peer_probes(&self, now: Timestamp, plan: Arc<Plan>) -> RecentProbes {
        let entry = SkillEntry::new(plan, SkillState::default());
        let mut recent = self.recent_probes_of(now, &entry, 0);
        if let Some(summary) = self.peer_probes.get(&entry.plan.id) {
            recent.is_unprobed = summary.is_unprobed;
            for &probe in &summary.probes {
                recent.samples.push(ProbeSample {
                    started: Timestamp::from_millis(probe.abs()),
                    latency_ms: (probe > 0).then_some(0.0),
                });
            }
        }
        recent
    }

    /// Stops watching a skill that another daemon takes over. Its record stays as it is.
    pub fn handle_release(&mut self, id: &str) {
        self.remove_entry(id);
    }

    /// This daemon has claimed the skill anew under `epoch`, so its record is published again.
    pub fn handle_epoch(&mut self, now: Timestamp, id: &str, epoch: u64) {
        if let Some((key, entry)) = self.entry_mut(id) {
            entry.state.epoch = epoch;
            self.publish(now, key, EngineEffect::Status);
        }
    }

    /// Sets how many sampled skills the other daemons probe. They take up places in this daemon's
    /// batches too, so that the fleet as a whole keeps to the configured rate.
    pub fn handle_sampled_elsewhere(&mut self, count: usize) {
        self.sampler.remote_members = count;
    }

    /// How many sampled skills this daemon probes.
    pub fn sampled_count(&self) -> usize {
        self.sampler.member_count()
    }

    /// Takes back a job that was not carried out. It is due again shortly, as if it had never
    /// started.
    pub fn handle_postponement(&mut self, now: Timestamp, job: ProbeJob) {
        self.limiter.release(&job.permit);
        if let Some(entry) = self.entries.get_mut(&job.key) {
            entry.phase = ProbePhase::Idle;
            entry.state.last_started = job.previous_start;
            self.set_due(job.key, now + POSTPONEMENT, job.trigger);
        }
    }

    /// Whether the skill must not be handed over yet, because a probe that writes is running or a
    /// user is waiting for a result.
    pub fn is_busy(&self, id: &str) -> bool {
        let Some(entry) = self.entry(id) else {
            return false;
        };
        let is_running = entry.phase == ProbePhase::Running;
        let is_awaited = entry.has_pending_request
            || entry.is_request_due()
            || (is_running && entry.trigger == ProbeTrigger::Requested);
        is_awaited || (is_running && entry.plan.writes)
    }
}
