//! Shares evidence between siblings: the skills of one source, such as the tools of an MCP server,
//! or else the HTTP skills of one origin.
//!
//! Siblings fail together when their server does. So the failures of several prove an outage sooner
//! than those of one could, and the others are then probed early. Only a sibling that has failed
//! itself is ever made faulty, because sharing a server proves nothing alone.
//!
//! - `groups.rs` knows who is whose sibling.
//! - `streak.rs` finds outages in which no sibling passes, and `recovery.rs` the end of large ones.
//! - `backend.rs` finds outages of a backend that only some skills of a source use.
//!
//! Siblings also take turns to be probed; see `schedule/rotation.rs`. Nothing here is stored.

mod backend;
mod groups;
mod recovery;
mod streak;

use std::cmp::Reverse;

pub(super) use self::groups::{GroupId, SiblingGroups};
use self::groups::{GroupKind, SiblingGroup};
use super::entry::SkillEntry;
use super::schedule::ProbeTrigger;
use super::time_scale::TimeScale;
use super::{Engine, SkillKey};
use crate::model::{Cadence, Duration, Observation, Timestamp, Verdict};
use crate::wire::Reason;

/// The failures among siblings that prove an outage. It is as many as one reliable skill needs.
const MIN_FAILURES: u32 = 4;
/// How many siblings are probed at once, to see if they have failed too.
const PROBED_AT_ONCE: usize = 16;
/// Further ones follow this far apart, before scaling.
const EARLY_PROBE_GAP: Duration = Duration::from_millis(100);
/// In a large group they may follow faster, at up to this share of its routine rate.
const EARLY_PROBE_SHARE: f64 = 0.5;
/// Failures that nothing was added to for this long are forgotten. It is before scaling, and the
/// time that two probes may take is added.
const FAILURE_EXPIRY: Duration = Duration::from_mins(1);

/// Whether shared failures, the latest of which ended at `last`, are too old to add to.
fn has_expired(now: Timestamp, last: Timestamp, scale: TimeScale, timeout: Duration) -> bool {
    now - last > scale.scaled(FAILURE_EXPIRY) + 2 * timeout
}

impl SkillEntry {
    /// Whether a probe of it could show a failure that is not known yet.
    fn may_reveal_failure(&self) -> bool {
        let health = &self.state.health;
        health.failures_in_a_row() == 0
            && health.no_evidence_reason().is_none()
            && !health.is_throttled()
            && self.plan.hold.is_none()
            && !self.plan.writes
    }
}

impl Engine {
    /// Counts a probe towards the evidence that siblings share. The skill's own detectors must have
    /// seen it already, and `was_in_outage` is what they said before.
    pub(super) fn share_with_siblings(
        &mut self,
        now: Timestamp,
        key: SkillKey,
        started: Timestamp,
        observation: &Observation,
        was_in_outage: bool,
    ) {
        let Some(entry) = self.entries.get(&key) else {
            return;
        };
        let Some(id) = entry.group else {
            return;
        };
        let group = &mut self.siblings[id];
        let health = &entry.state.health;
        if health.outage().is_some() && health.failures_in_a_row() > 0 {
            group.faulty.insert(key);
        }
        let probe = SiblingProbe {
            group: id,
            key,
            started,
            was_in_outage,
        };
        match &observation.verdict {
            Verdict::Pass | Verdict::Drift(_) => {
                self.end_streak(now, probe);
                self.siblings[id].count_pass_in_run(key);
                if was_in_outage {
                    self.count_pass_in_recovery(now, probe);
                    self.probe_others_for_recovery(now, probe);
                }
            }
            Verdict::Fail(failure) => {
                match failure.reason {
                    Reason::Unreachable | Reason::Timeout | Reason::Error => {
                        self.extend_streak(now, probe, failure);
                    }
                    // The server is up, though its answer was not the right one.
                    _ => self.end_streak(now, probe),
                }
                if failure.reason != Reason::RateLimited {
                    self.siblings[id].count_failure_in_recovery(key);
                    // A call that never reached the server says nothing about its backend.
                    if !failure.is_unsent {
                        self.count_failure_in_run(now, probe, observation);
                    }
                }
            }
            Verdict::Skipped(_) | Verdict::Inconclusive(_) => {}
        }
    }

    /// When a sibling that was in an outage passes, the others have probably recovered too.
    fn probe_others_for_recovery(&mut self, now: Timestamp, probe: SiblingProbe) {
        let group = &mut self.siblings[probe.group];
        if !group.faulty.remove(&probe.key) {
            return;
        }
        group.failing_by_empty_reply.clear();
        group.last_recheck = None;
        let mut others = std::mem::take(&mut group.faulty);
        // The skills of an origin each have their own key, which may still be rejected.
        if group.kind == GroupKind::Origin {
            others.retain(|other| self.entries[other].state.health.is_worth_rechecking());
        }
        self.probe_siblings(now, others);
    }

    /// Probes the faulty siblings of a skill whose real calls have begun to work again.
    pub(super) fn probe_faulty_siblings(&mut self, now: Timestamp, key: SkillKey) {
        let Some(id) = self.entries[&key].group else {
            return;
        };
        let mut faulty = self.siblings[id].faulty.clone();
        faulty.retain(|other| self.entries[other].state.health.is_worth_rechecking());
        self.probe_siblings(now, faulty);
    }

    /// Probes members of a group early, at a pace that its server can bear. Those that would wait
    /// longest go first, and one whose turn comes sooner than that gets no extra probe.
    pub(super) fn probe_siblings(
        &mut self,
        now: Timestamp,
        keys: impl IntoIterator<Item = SkillKey>,
    ) {
        let mut by_wait = Vec::new();
        for key in keys {
            if let Some(entry) = self.entries.get(&key)
                && !entry.state.health.is_throttled()
            {
                by_wait.push((Reverse(entry.due.unwrap_or(Timestamp::MAX)), key));
            }
        }
        by_wait.sort_unstable();
        for (_, key) in by_wait {
            self.probe_sibling(now, key);
        }
    }

    fn probe_sibling(&mut self, now: Timestamp, key: SkillKey) {
        let entry = &self.entries[&key];
        let Some(id) = entry.group else {
            return self.probe_early(now, key);
        };
        let (old_due, old_trigger) = (entry.due, entry.trigger);
        let group = &self.siblings[id];
        let gap_ms = group.early_probe_gap_ms();
        // Slots that went unused just before now may be used at once.
        let earliest_ms = now.as_millis() as f64 - PROBED_AT_ONCE as f64 * gap_ms;
        let slot_ms = group.last_early_probe_ms.max(earliest_ms) + gap_ms;
        self.probe_early(Timestamp::from_millis(slot_ms as i64).max(now), key);

        let Some(entry) = self.entries.get_mut(&key).filter(|it| it.due != old_due) else {
            return;
        };
        let group = &mut self.siblings[id];
        group.last_early_probe_ms = slot_ms;
        if let (Some(turn), ProbeTrigger::Routine) = (old_due, old_trigger) {
            // It keeps its place in the interval, or the group's probes would stay bunched.
            entry.turn = Some(turn);
            // Repaying the probe bit by bit would slide it onto the places of those that were not
            // probed early. Where that would be felt, it skips one turn instead.
            if let Cadence::Every(interval) = entry.plan.cadence
                && group.is_origin()
                && group.is_large()
                && turn <= now + interval
            {
                entry.turn = Some(turn + interval);
                entry.state.probe_debt -= 1.0;
            }
        }
    }

    /// Makes a failing sibling faulty, unless its own `min_outage` is longer than the `span` for
    /// which the group has failed.
    fn confirm_outage(&mut self, now: Timestamp, key: SkillKey, span: Duration) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        if entry.plan.min_outage.is_some_and(|min| span < min) {
            return;
        }
        let scale = entry.time_scale(now, self.sampler.cycle());
        entry.state.health.confirm_outage(now, scale);
        if let Some(id) = entry.group {
            self.siblings[id].faulty.insert(key);
        }
        self.update_status(now, key);
    }
}

/// A finished probe of a skill that has siblings.
#[derive(Clone, Copy)]
struct SiblingProbe {
    group: GroupId,
    key: SkillKey,
    started: Timestamp,
    /// Whether the skill was in an outage before this probe.
    was_in_outage: bool,
}

impl SiblingGroup {
    /// Whether this member makes no extra probes for now, as those of its siblings will settle it.
    pub(crate) fn is_waiting(&self, key: SkillKey) -> bool {
        self.streak.as_ref().is_some_and(|it| it.is_waiting(key))
            || self.recovery.as_ref().is_some_and(|it| it.is_waiting(key))
    }

    /// Whether its routine probes come so fast that they set the pace of early ones.
    fn is_large(&self) -> bool {
        self.early_probe_gap_ms() < self.scale.scaled(EARLY_PROBE_GAP).as_millis_f64()
    }

    fn early_probe_gap_ms(&self) -> f64 {
        let routine_gap_ms = self.scale.interval.as_millis_f64() / self.members.len() as f64;
        let gap_ms = self.scale.scaled(EARLY_PROBE_GAP).as_millis_f64();
        gap_ms.min(routine_gap_ms / EARLY_PROBE_SHARE)
    }
}
