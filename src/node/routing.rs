//! Gives the driver the skills to search, and tells the engine what the routing tests found.
//!
//! Every node runs the tests on its whole catalog, and acts only on the skills that it owns. What
//! has been announced is part of a skill's state, so a new owner does not announce it again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::Node;
use crate::drift::Reroute;
use crate::engine::{RoutingCheck, RoutingMisses};
use crate::model::{Skill, Timestamp};
use crate::search::{SkillWording, is_offered};

/// The skills of the catalog at one moment, whichever node runs them.
pub(crate) struct SearchCatalog {
    /// The [`Node::catalog_revision`] that it was taken at.
    pub revision: u64,
    /// In no particular order.
    pub skills: Vec<Arc<Skill>>,
    /// The listing ids of the sources that have never given a whole list.
    pub unlisted: Vec<Arc<str>>,
}

/// Broken routing tests, by the skill whose change broke them.
pub(crate) type ReroutesBySkill = BTreeMap<Arc<str>, Vec<Reroute>>;

/// What the routing tests say of one [`SearchCatalog`].
#[derive(Clone, Default)]
pub(crate) struct RoutingReview {
    pub revision: u64,
    pub misses: RoutingMisses,
    /// Those of the misses that passed before a change, however long ago that was.
    pub broken: ReroutesBySkill,
    /// Those of `broken` that no earlier review had.
    pub newly_broken: ReroutesBySkill,
    /// By the id of the gray version.
    pub gray: HashMap<Arc<str>, RoutingCheck>,
}

impl Node {
    /// Rises whenever the skills or the configuration may have changed.
    pub(crate) fn catalog_revision(&self) -> u64 {
        self.catalog_revision
    }

    pub(crate) fn search_catalog(&self) -> SearchCatalog {
        let sources = self.catalog.registry().sources.iter();
        let unlisted = sources
            .map(|source| source.listing_id())
            .filter(|id| !self.catalog.list(id).is_some_and(|list| list.is_complete));
        SearchCatalog {
            revision: self.catalog_revision,
            skills: self.catalog.skills().cloned().collect(),
            unlisted: unlisted.map(Arc::from).collect(),
        }
    }

    /// Takes the results of the routing tests. Call it only once the node is ready.
    pub(crate) fn handle_routing_review(&mut self, now: Timestamp, review: RoutingReview) {
        if !self.has_routing_tests() {
            return;
        }
        // A deleted skill has no owner.
        if !self.fleet.has_peers || self.fleet.is_leader() {
            for (id, broken) in &review.newly_broken {
                if !self.catalog.contains(id) {
                    self.engine.handle_reroutes_of_deleted(now, id, broken);
                }
            }
        }
        self.routing_review = Some(review);
        let mut own: Vec<_> = self.own_skills().collect();
        own.sort_unstable();
        for id in &own {
            self.apply_reroutes(now, id);
            self.apply_routing_check(now, id);
        }
    }

    /// Applies the last review to a skill that was just added to the engine, redefined or claimed.
    pub(super) fn review_routing(&mut self, now: Timestamp, id: &str) {
        if !self.has_routing_tests() {
            self.routing_review = None;
            self.engine
                .handle_reroutes(now, id, &[], &RoutingMisses::new());
        } else if (self.routing_review.as_ref())
            .is_some_and(|review| review.revision == self.catalog_revision)
        {
            self.apply_reroutes(now, id);
        }
        self.apply_routing_check(now, id);
    }

    fn has_routing_tests(&self) -> bool {
        !self.catalog.registry().routing_tests.is_empty()
    }

    fn apply_reroutes(&mut self, now: Timestamp, id: &str) {
        if let Some(review) = &self.routing_review
            && self.fleet.owns(id)
        {
            let broken = review.broken.get(id).map_or(&[][..], Vec::as_slice);
            self.engine.handle_reroutes(now, id, broken, &review.misses);
        }
    }

    fn apply_routing_check(&mut self, now: Timestamp, id: &str) {
        let Some(gray) = self.catalog.skill(id) else {
            return;
        };
        let Some(rollout) = &gray.plan.rollout else {
            return;
        };
        let active = self.catalog.skill(&rollout.active_id);
        let check = active
            .filter(|active| self.has_routing_tests() && is_offered(active))
            .map(|active| self.routing_check(active, gray));
        self.engine.handle_routing_check(now, id, check);
    }

    fn routing_check(&self, active: &Skill, gray: &Skill) -> RoutingCheck {
        let wording_of = |skill| SkillWording::of(skill, self.catalog.redactor());
        let (active_wording, gray_wording) = (wording_of(active), wording_of(gray));
        let hash = active_wording.hash_of_step_to(&gray_wording);
        if active_wording == gray_wording {
            return RoutingCheck::finished(hash, &[]);
        }
        let review = self.routing_review.as_ref();
        match review.and_then(|review| review.gray.get(&gray.plan.id)) {
            Some(check) if check.wording_hash == hash => check.clone(),
            _ => RoutingCheck::pending(hash),
        }
    }
}
