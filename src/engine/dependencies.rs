//! How the status of one skill bears on others that depend on it.
//!
//! An MCP tool is faulty while its server is, and a workflow is faulty while a skill that it needs
//! is. In the other direction, a workflow's steps are evidence for skills that cannot be probed on
//! their own. How a workflow is run is not known here.

use super::detectors::{ProbeContext, ProbeHealth};
use super::entry::SkillEntry;
use super::schedule::{ProbePhase, ProbeTrigger};
use super::{Engine, SkillKey};
use crate::model::{Failure, Observation, Plan, PlanRole, StepDependency, Timestamp};
use crate::wire::{Reason, Status};

impl SkillEntry {
    /// Whether the only probes that it gets are the steps of workflows.
    fn relies_on_workflows(&self) -> bool {
        self.plan.hold.is_some() && self.is_unprobed()
    }
}

impl Engine {
    /// Takes the result of a step of `workflow` that called `skill`. Returns whether it was
    /// counted, which it is only for a skill that has no probe of its own.
    pub fn handle_workflow_step(
        &mut self,
        now: Timestamp,
        workflow: &str,
        skill: &str,
        observation: &Observation,
    ) -> bool {
        let Some(workflow) = self.entry(workflow) else {
            return false;
        };
        // The skill is called as often as the workflow runs, so it takes on the workflow's timing.
        let scale = workflow.time_scale(now, self.sampler.cycle());
        let fresh_until = workflow.state.health.fresh_until;
        let Some((key, entry)) = self.entry_mut(skill) else {
            return false;
        };
        if !entry.relies_on_workflows() {
            return false;
        }
        let probe = ProbeContext {
            started: now,
            is_routine: true,
            plan: &entry.plan,
            scale,
        };
        let health = &mut entry.state.health;
        health.observe(probe, observation);
        if health.is_renewed_by(now, &observation.verdict) {
            health.fresh_until = health.fresh_until.max(fresh_until);
        }
        entry.needs_review = true;
        entry.invalidate_score();
        self.update_status(now, key);
        true
    }

    /// Probes the skill `id` soon, if its budget allows, because one that depends on it has failed.
    pub fn handle_dependent_failure(&mut self, now: Timestamp, id: &str) {
        if let Some(&key) = self.keys.get(id) {
            self.probe_early(now, key);
        }
    }

    /// Whether `id` is a workflow that needs a faulty skill, and so should not be run.
    pub fn is_blocked(&self, id: &str) -> bool {
        self.entry(id).is_some_and(|entry| {
            matches!(entry.plan.role, PlanRole::Workflow(_))
                && entry.state.dependency_outage.is_some()
        })
    }

    /// Looks up whether something that the skill depends on is down, and notes that in its state.
    /// The caller must update the status afterwards.
    pub(super) fn update_dependency_outage(&mut self, now: Timestamp, key: SkillKey) {
        let outage = match self.entries.get(&key).map(|entry| &entry.plan.role) {
            Some(PlanRole::Tool(listing)) => self.server_outage(listing),
            Some(PlanRole::Workflow(steps)) => self.step_outage(now, steps),
            _ => None,
        };
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.state.dependency_outage = outage.map(Box::new);
        }
    }

    /// Why the server behind `listing` is down. One whose list is only partly unreadable is up.
    fn server_outage(&self, listing: &str) -> Option<Failure> {
        let failure = self.state(listing)?.health.outage()?;
        if failure.is_partial {
            return None;
        }
        Some(failure.clone())
    }

    /// The fault of the first skill that a workflow with these `steps` cannot do without.
    fn step_outage(&self, now: Timestamp, steps: &[StepDependency]) -> Option<Failure> {
        for StepDependency { skill, always_runs } in steps {
            let Some(entry) = self.entry(skill) else {
                continue;
            };
            // A skill that only workflows call must not block them, or it could never recover.
            let can_recover_alone = !entry.is_unprobed() || entry.state.dependency_outage.is_some();
            if *always_runs && entry.state.status == Status::Faulty && can_recover_alone {
                let reason = entry.state.reason.unwrap_or(Reason::Error);
                let cause = entry.message(now);
                let message = format!("it needs `{skill}`, which is faulty: {cause}");
                return Some(Failure::new(reason, message));
            }
        }
        None
    }

    /// Passes the start, the course or the end of a server's outage on to its tools. At the end
    /// they are probed, since the server may have come back changed.
    pub(super) fn update_tools_of(
        &mut self,
        now: Timestamp,
        listing_key: SkillKey,
        was_in_outage: bool,
    ) {
        let Some(listing) = self.entries.get(&listing_key) else {
            return;
        };
        let is_in_outage = listing.state.health.outage().is_some();
        if !is_in_outage && !was_in_outage {
            return;
        }
        let tools = self.tools.members_of(&listing.plan.id);
        for &tool in &tools {
            self.update_dependency_outage(now, tool);
            self.update_status(now, tool);
        }
        if !is_in_outage {
            self.probe_siblings(now, tools);
        }
    }

    /// Passes a change in the skill's status on to the workflows that call it.
    pub(super) fn update_calling_workflows(&mut self, now: Timestamp, key: SkillKey) {
        for workflow in self.workflows_calling(key) {
            self.update_dependency_outage(now, workflow);
            self.update_status(now, workflow);
        }
    }

    /// Runs the workflows at once that may have been waiting for this skill to be discovered, so
    /// that they do not wait out their interval.
    pub(super) fn wake_calling_workflows(&mut self, now: Timestamp, key: SkillKey) {
        for workflow in self.workflows_calling(key) {
            let entry = &self.entries[&workflow];
            let was_waiting = matches!(
                entry.state.health.no_evidence_reason(),
                Some(Reason::Inconclusive | Reason::Pending)
            );
            if was_waiting && entry.phase == ProbePhase::Idle {
                self.set_due(workflow, now, ProbeTrigger::Routine);
            }
        }
    }

    fn workflows_calling(&self, key: SkillKey) -> Vec<SkillKey> {
        match self.entries.get(&key) {
            Some(entry) => self.calling_workflows.members_of(&entry.plan.id),
            None => Vec::new(),
        }
    }

    /// If `old_plan` was a workflow, drops the evidence of those of its steps that no workflow
    /// calls any more. Nothing could ever correct it.
    pub(super) fn drop_orphaned_step_evidence(&mut self, now: Timestamp, old_plan: &Plan) {
        let PlanRole::Workflow(steps) = &old_plan.role else {
            return;
        };
        for StepDependency { skill, .. } in steps {
            if !self.calling_workflows.has_members(skill)
                && let Some((key, entry)) = self.entry_mut(skill)
                && entry.relies_on_workflows()
            {
                entry.state.health = ProbeHealth::default();
                self.update_status(now, key);
            }
        }
    }
}
