//! Brings the engine in line with a changed catalog in small steps, between which probes go on.
//!
//! The catalog changes at once, as that only swaps pointers. Telling the engine of thousands of
//! skills and reviewing their contracts takes up to seconds, so that work is queued here. The
//! driver has the clock, and decides how many steps to take at a time.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::catalog::CatalogChange;
use super::reload::RemovalScope;
use super::{Node, NodeEffect};
use crate::model::{Plan, PlanRole, Timestamp};

/// A plan takes the engine some microseconds. A contract can be of any size, so each review is a
/// step of its own.
const PLANS_PER_STEP: usize = 64;

/// What the engine has yet to be told of the catalog, in order.
#[derive(Default)]
pub(super) struct Backlog {
    steps: VecDeque<BacklogStep>,
    /// The skills of the last [`BacklogStep::Plans`] whose contracts are yet to be reviewed.
    unreviewed: VecDeque<Arc<str>>,
    /// Skills that declare the same keep one copy of it.
    contracts: HashSet<Arc<str>>,
}

pub(super) enum BacklogStep {
    Remove(Arc<str>, RemovalScope),
    /// `positions` runs from the first of these to the end of all that changed together.
    Plans {
        ids: Vec<Arc<str>>,
        positions: Range<usize>,
    },
    /// These skills have lost their pins.
    Unpinned(Vec<String>),
    /// This skill has been given another pin, or has lost its own.
    Repinned(Arc<str>),
    Announce,
    /// It comes late, so that the probes that shared it have ended, and it is freed elsewhere.
    Discard(Box<dyn Send>),
}

impl Backlog {
    pub(super) fn push(&mut self, step: BacklogStep) {
        self.steps.push_back(step);
    }
}

impl Node {
    /// Whether the engine lags behind the catalog, so that a list of the skills would be a mix.
    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.steps.is_empty() || !self.backlog.unreviewed.is_empty()
    }

    /// Takes one short step towards the end of the backlog.
    pub(crate) fn reduce_backlog(&mut self, now: Timestamp) {
        if let Some(id) = self.backlog.unreviewed.pop_front() {
            self.review_queued(now, &id);
        } else if let Some(step) = self.backlog.steps.pop_front() {
            self.take_step(now, step);
        }
        self.process_engine_effects(now);
        if !self.has_backlog() {
            self.backlog = Backlog::default();
            self.dormant_states.shrink_to_fit();
        }
    }

    /// Takes every step at once.
    pub(super) fn clear_backlog(&mut self, now: Timestamp) {
        while self.has_backlog() {
            self.reduce_backlog(now);
        }
    }

    /// Queues the removal of what has left the catalog, and the plans that may have changed.
    pub(super) fn apply_catalog_change(&mut self, change: CatalogChange, scope: RemovalScope) {
        self.catalog_revision += 1;
        let has_removed = !change.removed.is_empty();
        for id in change.removed {
            self.backlog.push(BacklogStep::Remove(id, scope));
        }
        let is_new_here = |plan: &Arc<Plan>| self.runs_here(plan) && !self.engine.has_plan(plan);
        let (mut changed, others): (Vec<_>, Vec<_>) =
            change.plans.into_iter().partition(is_new_here);
        // The status of these depends on other skills, which the engine should have first.
        if changed.len() > PLANS_PER_STEP {
            changed.sort_by_key(|plan| {
                plan.rollout.is_some() || matches!(plan.role, PlanRole::Workflow(_))
            });
        }
        for plans in [changed, others] {
            for (step, chunk) in plans.chunks(PLANS_PER_STEP).enumerate() {
                self.backlog.push(BacklogStep::Plans {
                    ids: chunk.iter().map(|plan| plan.id.clone()).collect(),
                    positions: step * PLANS_PER_STEP..plans.len(),
                });
            }
        }
        self.ownership.note_catalog_change();
        if has_removed {
            self.backlog.push(BacklogStep::Announce);
        }
        self.backlog
            .push(BacklogStep::Discard(Box::new(change.replaced)));
    }

    /// Readies a skill for a probe under `plan`. Returns false if the catalog has moved on from
    /// that plan, which the engine has yet to be told.
    pub(super) fn prepare_for_probe(&mut self, now: Timestamp, plan: &Arc<Plan>) -> bool {
        if !self.has_backlog() {
            return true;
        }
        // A review may drop baselines that the new definition cannot be compared with.
        let unreviewed = &mut self.backlog.unreviewed;
        if let Some(index) = unreviewed.iter().position(|id| *id == plan.id) {
            unreviewed.remove(index);
            self.review_queued(now, &plan.id);
        }
        self.catalog.plan(&plan.id) == Some(plan)
    }

    /// Gives the engine a skill's new plan ahead of its turn, so that it drops the result of a
    /// probe that began under the old one.
    pub(super) fn catch_up(&mut self, now: Timestamp, id: &Arc<str>) {
        let is_behind = |plan: &Arc<Plan>| self.runs_here(plan) && !self.engine.has_plan(plan);
        if self.has_backlog() && self.catalog.plan(id).is_some_and(is_behind) {
            self.apply_plans(now, std::slice::from_ref(id), 0..1);
        }
    }

    fn runs_here(&self, plan: &Plan) -> bool {
        self.fleet.is_running(&plan.id) || self.catalog.runs_on_every_node(plan)
    }

    fn take_step(&mut self, now: Timestamp, step: BacklogStep) {
        match step {
            BacklogStep::Remove(id, scope) => self.remove_skill(now, id, scope),
            BacklogStep::Plans { ids, positions } => self.apply_plans(now, &ids, positions),
            BacklogStep::Unpinned(ids) => self.forget_removed(now, &ids),
            BacklogStep::Repinned(id) => self.accept_repinned(now, &id),
            BacklogStep::Announce => self.announce_skills(now),
            BacklogStep::Discard(unused) => self.effects.push(NodeEffect::Discard(unused)),
        }
    }

    /// The plans are taken from the catalog only now, as it may have changed again.
    fn apply_plans(&mut self, now: Timestamp, ids: &[Arc<str>], positions: Range<usize>) {
        let plans = Vec::from_iter(ids.iter().filter_map(|id| self.catalog.plan(id).cloned()));
        let skills = plans
            .iter()
            .filter(|plan| !matches!(plan.role, PlanRole::Listing { .. }))
            .map(|plan| plan.id.clone());
        self.effects
            .push(NodeEffect::AcceptReports(skills.collect()));

        let (here, elsewhere): (Vec<_>, Vec<_>) =
            plans.into_iter().partition(|plan| self.runs_here(plan));
        for plan in &elsewhere {
            self.stop_running(now, &plan.id);
        }
        self.backlog
            .unreviewed
            .extend(here.iter().map(|plan| plan.id.clone()));
        self.engine
            .handle_some_plans(now, here, positions, |id| self.dormant_states.remove(id));
    }

    fn review_queued(&mut self, now: Timestamp, id: &Arc<str>) {
        // It may have gone to another node since it was queued.
        if self.engine.state(id).is_some() {
            let mut contracts = std::mem::take(&mut self.backlog.contracts);
            self.review_definition(now, id, &mut contracts);
            self.backlog.contracts = contracts;
        }
    }
}
