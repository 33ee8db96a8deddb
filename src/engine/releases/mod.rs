//! Gray (canary) releases: a new version of a skill runs beside the active one, and is judged
//! against it.
//!
//! This file gives each gray version's [`Trial`] the calls of both versions, and publishes the
//! verdict. The verdict is advice to routers and people, and must not change either version's
//! status. The statistics are in `trial.rs`.

mod routing_check;
mod trial;

pub use routing_check::RoutingCheck;
pub(super) use trial::{CallOrigin, Trial};
use trial::{MAX_BLOCK_AGE, TrialArm};

use super::entry::SkillEntry;
use super::reports::CallStats;
use super::{Engine, EngineEffect, SkillKey};
use crate::model::Timestamp;
use crate::text::short_hash;
use crate::wire::{Advice, Concern, ConcernKind, Finding, Gray, Status};

impl SkillEntry {
    /// The `gray` part of the skill's record, if it is a gray version.
    pub(super) fn gray_summary(&self) -> Option<Box<Gray>> {
        let rollout = self.plan.rollout.as_ref()?;
        let trial = self.state.trial.as_deref();
        let verdict = match trial.map_or(Advice::Hold, Trial::verdict) {
            // Being no worse is not enough while both versions are unhealthy.
            Advice::Promote if self.state.status != Status::Normal => Advice::Hold,
            verdict => verdict,
        };
        Some(Box::new(Gray {
            of: rollout.active_id.to_string(),
            traffic: rollout.traffic,
            verdict,
            evidence: trial.map_or_else(Vec::new, |trial| trial.evidence.clone()),
        }))
    }
}

impl Engine {
    /// Takes the result of comparing the outputs of the gray version `gray_id` with the active
    /// version's. `breaks` lists how they would break callers, and is `None` while that is unknown.
    pub fn handle_shape_comparison(
        &mut self,
        now: Timestamp,
        gray_id: &str,
        breaks: Option<Vec<String>>,
    ) {
        let Some(&key) = self.keys.get(gray_id) else {
            return;
        };
        self.update_trial(now, key, |trial| {
            let has_changed = trial.shape_breaks != breaks;
            trial.shape_breaks = breaks;
            has_changed
        });
    }

    /// Takes what the routing tests say of the gray version `gray_id`, or `None` if there are none.
    /// A pending check does not replace a finished one of the same wordings, as after a restart.
    pub fn handle_routing_check(
        &mut self,
        now: Timestamp,
        gray_id: &str,
        check: Option<RoutingCheck>,
    ) {
        let Some(&key) = self.keys.get(gray_id) else {
            return;
        };
        self.update_trial(now, key, |trial| {
            if let (Some(old), Some(new)) = (&trial.routing, &check)
                && old.wording_hash == new.wording_hash
                && new.evidence.finding == Finding::Undecided
            {
                return false;
            }
            let has_changed = trial.routing != check;
            trial.routing = check;
            has_changed
        });
    }

    /// Adds calls of the skill at `key` to each trial that it is part of: those of its gray
    /// versions, and its own if it is one.
    pub(super) fn add_to_trials(
        &mut self,
        now: Timestamp,
        key: SkillKey,
        origin: CallOrigin,
        calls: &CallStats,
    ) {
        if self.gray_versions.is_empty() {
            return;
        }
        let Some(entry) = self.entries.get(&key) else {
            return;
        };
        let mut gray_keys = self.gray_versions.members_of(&entry.plan.id);
        if entry.plan.rollout.is_some() {
            gray_keys.push(key);
        }
        for gray_key in gray_keys {
            let arm = if gray_key == key {
                TrialArm::Gray
            } else {
                TrialArm::Active
            };
            let scale = self.entries[&gray_key].time_scale(now, self.sampler.cycle());
            self.update_trial(now, gray_key, |trial| {
                trial.record(now, origin, arm, calls, scale.scaled(MAX_BLOCK_AGE))
            });
        }
    }

    /// The user has accepted the skill. If it was rolled back, its trial starts over, and the shape
    /// of its outputs is taken to be intended.
    pub(super) fn overrule_roll_back(&mut self, now: Timestamp, key: SkillKey) {
        self.update_trial(now, key, |trial| {
            if trial.verdict() == Advice::RollBack {
                trial.restart(trial.versions_hash);
                trial.is_shape_accepted = true;
            }
            true
        });
    }

    /// Starts the trial of a gray version that has none, or whose two versions have changed.
    pub(super) fn ensure_trial(&mut self, now: Timestamp, key: SkillKey) {
        self.update_trial(now, key, |_| false);
    }

    /// Applies `update` to the trial of the skill at `key`, and publishes what follows. `update`
    /// returns whether the findings may have changed. Nothing happens unless the skill is a gray
    /// version whose active version is watched here too.
    fn update_trial(
        &mut self,
        now: Timestamp,
        key: SkillKey,
        update: impl FnOnce(&mut Trial) -> bool,
    ) {
        let Some(plan) = self.entries.get(&key).map(|entry| &entry.plan) else {
            return;
        };
        let Some(rollout) = &plan.rollout else {
            return;
        };
        let Some(active) = self.entry(&rollout.active_id) else {
            return;
        };
        // This hash is stored, so a change in its input would restart every trial on an upgrade.
        let versions_hash = short_hash(&format!(
            "{} {:?} {}",
            plan.call_and_params_hash, active.plan.version, active.plan.call_and_params_hash
        ));
        let expects_reports = rollout.traffic > 0.0 && !active.state.traffic.is_empty();

        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        let trial: &mut Trial = entry.state.trial.get_or_insert_default();
        let verdict_before = trial.verdict();
        let findings_before: Vec<_> = trial.findings().collect();
        let is_restarted = trial.versions_hash != versions_hash;
        if is_restarted {
            trial.restart(versions_hash);
        }
        let is_updated = update(trial);
        if !is_updated && !is_restarted {
            return;
        }

        trial.update_evidence(expects_reports);
        if let Some(concern) = take_announcement(trial, verdict_before) {
            let effect = EngineEffect::Concern(entry.plan.id.clone(), concern);
            self.effects.push_back(effect);
        }
        if trial.findings().eq(findings_before) {
            self.update_status(now, key);
        } else {
            self.update_status_and_publish(now, key);
        }
    }
}

/// The notification for a trial that has just reached a verdict. Each verdict is announced once.
fn take_announcement(trial: &mut Trial, verdict_before: Advice) -> Option<Concern> {
    match trial.verdict() {
        Advice::RollBack if verdict_before != Advice::RollBack => {
            let reasons = messages_with(trial, Finding::Worse);
            Some(Concern {
                kind: ConcernKind::RollBack,
                message: format!("routers have stopped using it: {reasons}"),
            })
        }
        Advice::Promote if !trial.is_promotion_announced => {
            trial.is_promotion_announced = true;
            let reasons = messages_with(trial, Finding::NotWorse);
            Some(Concern {
                kind: ConcernKind::Promote,
                message: format!("it is no worse than the active version: {reasons}"),
            })
        }
        _ => None,
    }
}

/// Joins the messages of the measures that came to `finding`.
fn messages_with(trial: &Trial, finding: Finding) -> String {
    let messages: Vec<_> = trial
        .evidence
        .iter()
        .filter(|evidence| evidence.finding == finding)
        .map(|evidence| evidence.message.as_str())
        .collect();
    messages.join("; ")
}
