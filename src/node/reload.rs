//! Brings the engine and the fleet in line with the catalog: at the start, after a reload, and when
//! a source's list changes.
//!
//! The driver reads and validates the files. Only a whole, usable configuration arrives here.

use std::sync::Arc;

use super::catalog::CatalogChange;
use super::{Node, NodeEffect, StoreWrite};
use crate::alert::NotificationRenderer;
use crate::check::Redactor;
use crate::model::{PlanRole, Timestamp};
use crate::registry::Registry;
use crate::wire::{Reason, Record};

/// The user's files, with what the driver has worked out from them and from its environment.
pub(crate) struct NodeConfig {
    pub registry: Registry,
    /// The redactor that the probes use, which also learns the OAuth tokens that they are issued.
    pub redactor: Arc<Redactor>,
    /// Renders notifications, and knows the time zone for alerts.
    pub renderer: NotificationRenderer,
}

/// Whether skills that leave this node's catalog leave those of the other nodes too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum RemovalScope {
    /// Another node may still have them, and then takes them over.
    ThisNode,
    WholeFleet,
}

impl Node {
    /// Replaces the configuration. Skills that are unchanged keep their state and their schedule.
    pub(crate) fn handle_config(&mut self, now: Timestamp, config: NodeConfig) {
        self.catalog.set_config(config.registry, config.redactor);
        self.alerting.set_renderer(config.renderer);
        self.load_catalog(now);
    }

    /// Rebuilds the catalog from its registry, and drops all that belonged to what has left it.
    pub(super) fn load_catalog(&mut self, now: Timestamp) {
        let settings = self.catalog.settings();
        self.engine
            .handle_limits(settings.concurrency, settings.sampling);
        self.engine.handle_watch_limits(settings.watch_list);

        let change = self.catalog.rebuild();
        self.apply_catalog_change(now, change, RemovalScope::ThisNode);

        let sources = self.catalog.registry().sources.iter();
        let never_listed: Vec<_> = sources
            .map(|source| source.listing_id())
            .filter(|id| self.catalog.list(id).is_none())
            .collect();
        for id in &never_listed {
            self.adopt_peer_list(now, id);
        }
        self.announce_skills(now);

        self.catalog
            .prune_learned(|id| self.engine.state(id).is_some());
        for id in self.catalog.prune_lists() {
            self.effects.store(StoreWrite::Listing(id, None));
            self.set_function_warnings(Vec::new());
        }
        self.forget_deleted_skills(now);
    }

    /// Ends the alerts and the history of skills that were deleted while the daemon was down.
    fn forget_deleted_skills(&mut self, now: Timestamp) {
        let deleted = self
            .dormant_states
            .extract_if(|id, _| !self.catalog.contains(id));
        for (id, _) in deleted {
            self.alerting.handle_removal(now, &id);
            let at = now.to_datetime();
            let last = Record {
                skill: id.clone(),
                reason: Some(Reason::Unwatched),
                since: at,
                at,
                ..Record::default()
            };
            self.effects.store(StoreWrite::Status(Box::new(last)));
            self.effects.store(StoreWrite::ForgetSkill(id.into()));
        }
        self.dormant_states.shrink_to_fit();
    }

    /// Removes what has left the catalog, and gives the engine the plans that run on this node.
    pub(super) fn apply_catalog_change(
        &mut self,
        now: Timestamp,
        change: CatalogChange,
        scope: RemovalScope,
    ) {
        self.catalog_revision += 1;
        let has_removed = !change.removed.is_empty();
        for id in change.removed {
            self.remove_skill(now, id, scope);
        }

        let skills = change
            .plans
            .iter()
            .filter(|plan| !matches!(plan.role, PlanRole::Listing { .. }))
            .map(|plan| plan.id.clone());
        self.effects
            .push(NodeEffect::AcceptReports(skills.collect()));

        let (here, elsewhere): (Vec<_>, Vec<_>) = change.plans.into_iter().partition(|plan| {
            self.fleet.is_running(&plan.id) || self.catalog.runs_on_every_node(plan)
        });
        for plan in &elsewhere {
            self.stop_running(now, &plan.id);
        }
        self.engine.handle_plans(now, here.iter().cloned(), |id| {
            self.dormant_states.remove(id)
        });
        self.review_contracts(now, &here);

        self.ownership.note_catalog_change();
        if has_removed {
            self.announce_skills(now);
        }
    }

    fn remove_skill(&mut self, now: Timestamp, id: Arc<str>, scope: RemovalScope) {
        let is_claimed = self.fleet.is_sharing() && self.fleet.is_running(&id);
        // A skill that another node still has stays in the engine until it has been handed over.
        let awaits_handover =
            is_claimed && scope == RemovalScope::ThisNode && self.fleet.any_peer_has(&id);
        if !awaits_handover {
            if is_claimed {
                self.fleet.abandon(&id);
            }
            self.engine.handle_removal(now, &id);
            self.catalog.remove_learned(&id);
        }
        self.probes.forget(&id, &mut self.effects);
        self.effects.push(NodeEffect::RejectReports(id.clone()));
        self.engine.forget_peer_state(&id);
        self.problems.set(&id, None);
        self.effects.store(StoreWrite::ForgetSkill(id));
    }
}
