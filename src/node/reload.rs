//! Moves the catalog to a configuration, at the start and at a reload, and drops what has left it.
//! The engine follows through the backlog.
//!
//! The driver reads and validates the files. Only a whole, usable configuration arrives here.

use std::collections::HashMap;
use std::sync::Arc;

use super::backlog::BacklogStep;
use super::{ComparedConfig, Node, NodeEffect, StoreWrite};
use crate::alert::NotificationRenderer;
use crate::check::Redactor;
use crate::model::Timestamp;
use crate::registry::{Registry, SourceSkills};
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
    pub(crate) fn handle_config(
        &mut self,
        now: Timestamp,
        config: NodeConfig,
        compared: ComparedConfig,
    ) {
        let ComparedConfig {
            mut skills,
            repinned,
            lists,
        } = compared;
        skills.retain(|id, _| self.is_current_list(id, lists.get(id)));
        let replaced = self.catalog.set_config(config.registry, config.redactor);
        self.alerting.set_renderer(config.renderer);
        self.load_catalog(now, skills);

        let mut unpinned = repinned.clone();
        unpinned.retain(|id| !self.catalog.is_pinned(id));
        self.backlog.push(BacklogStep::Unpinned(unpinned));
        for id in repinned {
            self.backlog.push(BacklogStep::Repinned(id.into()));
        }
        self.backlog
            .push(BacklogStep::Discard(Box::new((replaced, lists))));
    }

    /// Rebuilds the catalog from its registry, and drops all that belonged to what has left it.
    /// `built` has the skills of those sources that need not be built here, by listing id.
    pub(super) fn load_catalog(&mut self, now: Timestamp, built: HashMap<String, SourceSkills>) {
        let settings = self.catalog.settings();
        self.engine
            .handle_limits(settings.concurrency, settings.sampling);
        self.engine.handle_watch_limits(settings.watch_list);

        let change = self.catalog.rebuild(built);
        self.apply_catalog_change(change, RemovalScope::ThisNode);

        let sources = self.catalog.registry().sources.iter();
        let never_listed: Vec<_> = sources
            .map(|source| source.listing_id())
            .filter(|id| self.catalog.list(id).is_none())
            .collect();
        for id in &never_listed {
            self.adopt_peer_list(now, id);
        }
        self.backlog.push(BacklogStep::Announce);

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

    pub(super) fn remove_skill(&mut self, now: Timestamp, id: Arc<str>, scope: RemovalScope) {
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
