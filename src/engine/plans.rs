//! Adds, changes and removes skills, and keeps the indexes of how they relate to each other.
//!
//! A reload passes in every plan, and only those that differ have any effect. A changed skill keeps
//! its status until probes say otherwise. Where a plan comes from is not known here.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::detectors::ProbeHealth;
use super::entry::{SkillEntry, is_published};
use super::publishing::StatusChange;
use super::schedule::StartPosition;
use super::{Engine, EngineEffect, SkillKey, SkillState};
use crate::model::{Cadence, Plan, PlanRole, Timestamp, next_epoch};
use crate::wire::{Reason, Record, Status};

/// When more skills than this are added or changed at once, each new one gets its first record with
/// its first probe. That halves the records of a large start, and routers take a skill without a
/// record to be unknown anyway.
const MAX_ANNOUNCED_UNPROBED: usize = 1000;

/// For the id of a skill, the skills that stand in some relation to it.
#[derive(Default)]
pub(crate) struct SkillIndex(HashMap<Arc<str>, Vec<SkillKey>>);

impl SkillIndex {
    fn insert(&mut self, id: &Arc<str>, member: SkillKey) {
        self.0.entry(id.clone()).or_default().push(member);
    }

    fn remove(&mut self, id: &Arc<str>, member: SkillKey) {
        if let Some(members) = self.0.get_mut(id) {
            members.retain(|key| *key != member);
            if members.is_empty() {
                self.0.remove(id);
            }
        }
    }

    /// Returns a copy, so that the engine can be changed while the caller goes through it.
    pub(crate) fn members_of(&self, id: &str) -> Vec<SkillKey> {
        self.0.get(id).cloned().unwrap_or_default()
    }

    pub(crate) fn has_members(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A skill that was just added, or given another plan.
struct PlanChange {
    key: SkillKey,
    /// `None` for a new skill.
    old_plan: Option<Arc<Plan>>,
}

impl Engine {
    /// Adds skills or replaces their plans. A plan that is unchanged has no effect. `stored_state`
    /// is asked for what is known of each new skill from before.
    pub fn handle_plans(
        &mut self,
        now: Timestamp,
        plans: impl IntoIterator<Item = Arc<Plan>>,
        stored_state: impl FnMut(&str) -> Option<SkillState>,
    ) {
        self.handle_some_plans(now, plans, 0..0, stored_state);
    }

    /// Whether the skill is here, with this very plan.
    pub fn has_plan(&self, plan: &Arc<Plan>) -> bool {
        self.entry(&plan.id)
            .is_some_and(|entry| entry.plan == *plan)
    }

    /// As [`Engine::handle_plans`], for a part of the plans that have changed together, whose first
    /// probes are spread out as one. `positions` runs from the first of these to the end of all.
    pub fn handle_some_plans(
        &mut self,
        now: Timestamp,
        plans: impl IntoIterator<Item = Arc<Plan>>,
        positions: Range<usize>,
        mut stored_state: impl FnMut(&str) -> Option<SkillState>,
    ) {
        let mut changes = Vec::new();
        for plan in plans {
            if let Some(&key) = self.keys.get(&plan.id) {
                if let Some(change) = self.replace_plan(now, key, plan) {
                    changes.push(change);
                }
            } else {
                let state = stored_state(&plan.id).unwrap_or_else(|| SkillState::new(now));
                changes.push(self.add_skill(now, plan, state));
            }
        }
        // A status can depend on other skills, so all are indexed before any is assessed.
        for change in &changes {
            self.add_to_indexes(change.key);
        }
        let count = positions.end.max(positions.start + changes.len());
        for (index, PlanChange { key, old_plan }) in (positions.start..).zip(&changes) {
            let old_plan = old_plan.as_deref();
            self.apply_plan(now, *key, old_plan, count);
            self.schedule_first(now, *key, StartPosition { index, count }, old_plan);
        }
    }

    fn add_skill(&mut self, now: Timestamp, plan: Arc<Plan>, mut state: SkillState) -> PlanChange {
        state.correct_future_times(now);
        state.epoch = next_epoch(state.epoch, self.epoch);
        self.last_key += 1;
        let key = self.last_key;
        self.keys.insert(plan.id.clone(), key);
        self.entries
            .insert(key, Box::new(SkillEntry::new(plan, state)));
        PlanChange {
            key,
            old_plan: None,
        }
    }

    /// Returns `None` if the skill has this plan already.
    fn replace_plan(
        &mut self,
        now: Timestamp,
        key: SkillKey,
        plan: Arc<Plan>,
    ) -> Option<PlanChange> {
        if !is_published(&plan) {
            self.withdraw_listing(now, key);
        }
        let entry = self.entries.get_mut(&key)?;
        if entry.plan == plan {
            // The caller keeps this copy, so the other can be freed.
            entry.plan = plan;
            return None;
        }
        let old_plan = std::mem::replace(&mut entry.plan, plan);
        entry.state.health.handle_edit();
        if entry.plan.definition_hash != old_plan.definition_hash
            && let Some(call_health) = &mut entry.state.call_health
        {
            call_health.handle_edit(now);
        }
        self.remove_from_indexes(key, &old_plan);
        Some(PlanChange {
            key,
            old_plan: Some(old_plan),
        })
    }

    /// Deletes the record of a listing that stood in for its server's tools until they were known.
    /// If it was faulty, its recovery is published first, as no later record could tell of it.
    fn withdraw_listing(&mut self, now: Timestamp, key: SkillKey) {
        if let Some(entry) = self.entries.get_mut(&key)
            && entry.is_published()
        {
            let id = entry.plan.id.clone();
            entry.state.health.end_outage_if_passing();
            self.update_status(now, key);
            self.effects.push_back(EngineEffect::Removed(id));
        }
    }

    /// Brings a skill's state in line with its new plan, and publishes it. `batch_size` is how many
    /// skills were added or changed together.
    fn apply_plan(
        &mut self,
        now: Timestamp,
        key: SkillKey,
        old_plan: Option<&Plan>,
        batch_size: usize,
    ) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        let is_workflow_step = self.calling_workflows.has_members(&entry.plan.id);
        entry.drop_outdated_evidence(is_workflow_step);
        entry.needs_review = true;
        let is_brand_new = old_plan.is_none()
            && entry.state.last_started.is_none()
            && entry.state.previous.is_none();
        let is_probed_soon =
            entry.plan.hold.is_none() && matches!(entry.plan.cadence, Cadence::Every(_));
        entry.is_unannounced =
            batch_size > MAX_ANNOUNCED_UNPROBED && is_brand_new && is_probed_soon;
        let can_wait_for_probe = entry.is_unannounced && entry.state.status == Status::Unknown;

        self.update_dependency_outage(now, key);
        if old_plan.is_some_and(is_published) {
            self.update_status_and_publish(now, key);
        } else {
            // Routers have had no record of it from this engine, so any status is news to them.
            let change = self.reassess(now, key);
            if change == StatusChange::Status || !can_wait_for_probe {
                self.publish(now, key, EngineEffect::Status);
            }
            self.update_calling_workflows(now, key);
        }
        self.ensure_trial(now, key);
        self.wake_calling_workflows(now, key);
        if let Some(old_plan) = old_plan {
            self.drop_orphaned_step_evidence(now, old_plan);
        }
    }

    /// Stops watching a skill that was deleted from the config, and tells routers so.
    pub fn handle_removal(&mut self, now: Timestamp, id: &str) {
        let Some(entry) = self.remove_entry(id) else {
            return;
        };
        if entry.is_published() {
            self.seq += 1;
            let record = self.stamp(unwatched(entry.record(now)));
            self.effects.push_back(EngineEffect::Unwatched(record));
            self.effects
                .push_back(EngineEffect::Removed(entry.plan.id.clone()));
        }
        self.drop_orphaned_step_evidence(now, &entry.plan);
    }

    /// Forgets a skill without publishing anything.
    pub(super) fn remove_entry(&mut self, id: &str) -> Option<Box<SkillEntry>> {
        let key = self.keys.remove(id)?;
        let entry = self.entries.remove(&key)?;
        self.remove_from_indexes(key, &entry.plan);
        Some(entry)
    }

    fn add_to_indexes(&mut self, key: SkillKey) {
        let plan = self.entries[&key].plan.clone();
        self.edit_indexes(&plan, |index, id| index.insert(id, key));
        self.sampler.join(key, &plan);
        self.join_siblings(key);
    }

    fn remove_from_indexes(&mut self, key: SkillKey, plan: &Plan) {
        self.edit_indexes(plan, |index, id| index.remove(id, key));
        self.sampler.leave(key);
        self.siblings.leave(key, plan);
    }

    /// Calls `edit` with each index and id under which a skill with this plan belongs.
    fn edit_indexes(&mut self, plan: &Plan, edit: impl Fn(&mut SkillIndex, &Arc<str>)) {
        match &plan.role {
            PlanRole::Tool(listing) => edit(&mut self.tools, listing),
            PlanRole::Workflow(steps) if plan.hold.is_none() => {
                for step in steps {
                    edit(&mut self.calling_workflows, &step.skill);
                }
            }
            _ => {}
        }
        if let Some(rollout) = &plan.rollout {
            edit(&mut self.gray_versions, &rollout.active_id);
        }
    }
}

impl SkillEntry {
    /// Drops what was learned under an earlier plan, and does not apply to the present one.
    fn drop_outdated_evidence(&mut self, is_workflow_step: bool) {
        if self.state.subject != self.plan.call_and_params_hash {
            self.state.subject = self.plan.call_and_params_hash;
            self.state.health.handle_new_call();
            self.state.seen = None;
        }
        // A skill that nothing calls has no way to recover, so its evidence goes. It is kept
        // through a hold that may soon end, such as one for a missing secret.
        let has_lasting_hold = self
            .hold_reason()
            .is_some_and(|reason| !matches!(reason, Reason::Inconclusive | Reason::Pending));
        let is_called_by_workflow = is_workflow_step && self.is_unprobed();
        if has_lasting_hold && !is_called_by_workflow {
            self.state.health = ProbeHealth::default();
            self.state.seen = None;
        }
        if self.plan.rollout.is_none() {
            self.state.trial = None;
        }
    }
}

/// Turns a skill's present record into the final one, which says that nothing is known any more.
pub(super) fn unwatched(last: Record) -> Record {
    Record {
        status: Status::Unknown,
        reason: Some(Reason::Unwatched),
        message: "it is no longer watched".into(),
        previous: Some(last.status),
        routable: true,
        trial: None,
        failed_call: None,
        score: None,
        gray: None,
        since: last.at,
        ..last
    }
}
