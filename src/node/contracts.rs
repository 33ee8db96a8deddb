//! Has the drift tracker review what skills declare, and tells the engine what it found.
//!
//! A skill's contract is its description and schemas. It can drift without the skill ever being
//! called, so it is reviewed whenever the catalog changes. The comparing itself is `drift`'s job.

use std::collections::HashSet;
use std::sync::Arc;

use super::Node;
use crate::check::Redactor;
use crate::engine::{DescriptionDigest, RoutingMetadata};
use crate::model::{Observation, Plan, Skill, Timestamp, Verdict};
use crate::text::short_hash;
use crate::wire::{Change, Reason, Severity};

const MAX_QUOTED_DESCRIPTION_CHARS: usize = 120;
const MAX_QUOTED_CHANGES: usize = 5;
const MAX_QUOTED_CHANGE_CHARS: usize = 200;

impl Node {
    /// Reviews the contracts of skills that were just added to the engine, or redefined.
    pub(super) fn review_contracts(&mut self, now: Timestamp, plans: &[Arc<Plan>]) {
        let mut interned = HashSet::new();
        for plan in plans {
            self.review_definition(now, &plan.id, &mut interned);
        }
        // These skills have just taken their states out of it.
        self.dormant_states.shrink_to_fit();
    }

    /// The same for one skill. Those that declare the same keep one copy of it, in `interned`.
    pub(super) fn review_definition(
        &mut self,
        now: Timestamp,
        id: &Arc<str>,
        interned: &mut HashSet<Arc<str>>,
    ) {
        self.review_contract(now, id);
        self.review_routing(now, id);
        if let Some(learned) = self.catalog.learned(id) {
            learned.lock().drift.intern_contract(interned);
        }
    }

    /// Compares a skill's contract with its pin, or else with its learned baseline.
    pub(super) fn review_contract(&mut self, now: Timestamp, id: &Arc<str>) {
        let Some(skill) = self.catalog.skill(id).cloned() else {
            return;
        };
        let learned = self.catalog.learned_or_new(id);
        let pin = self.catalog.registry().lock.skills.get(&**id);
        let redactor = self.catalog.redactor();
        let review = learned
            .lock()
            .drift
            .review_contract(&skill, pin, redactor, now);

        let hold_reason = skill.plan.hold.as_ref().map(|hold| hold.reason);
        if matches!(hold_reason, Some(Reason::Pending | Reason::Inconclusive)) {
            // Its contract is not known just now, so what the engine was last told stands.
            return;
        }
        self.engine.handle_contract(
            now,
            id,
            review.degraded_reason,
            review.changes,
            review.unannounced,
        );
        if hold_reason != Some(Reason::Removed) {
            self.engine
                .handle_routing_metadata(now, id, advertised(&skill, redactor));
        }
    }

    /// Tells the engine how the outputs of a gray (canary) version would break the callers of the
    /// active version that it is to replace.
    pub(super) fn compare_gray_outputs(
        &mut self,
        now: Timestamp,
        gray: &str,
        observation: &Observation,
    ) {
        let skill = self.catalog.skill(gray);
        let Some(rollout) = skill.and_then(|skill| skill.plan.rollout.as_ref()) else {
            return;
        };
        let active = &rollout.active_id;
        let mut breaking = match (self.catalog.learned(active), self.catalog.learned(gray)) {
            (Some(active), Some(gray)) => {
                active.lock().drift.breaking_changes_in(&gray.lock().drift)
            }
            _ => None,
        };
        // A drifting skill keeps its old baseline, so its drift is not in the comparison above.
        if matches!(observation.verdict, Verdict::Drift(_)) && !self.engine.is_drifting(active) {
            for change in &observation.changes {
                if change.severity == Severity::Breaking {
                    breaking.get_or_insert_default().push(change.clone());
                }
            }
        }
        let quote = |change: &Change| {
            let text = format!("{}: {}", change.path, change.message);
            self.catalog.redactor().line(&text, MAX_QUOTED_CHANGE_CHARS)
        };
        let quoted =
            breaking.map(|changes| changes.iter().take(MAX_QUOTED_CHANGES).map(quote).collect());
        self.engine.handle_shape_comparison(now, gray, quoted);
    }
}

/// What a model reads when it chooses a skill. A change in it can explain a shift in routing.
fn advertised(skill: &Skill, redactor: &Redactor) -> RoutingMetadata {
    let contract = &skill.contract;
    let description = contract.description.as_deref().unwrap_or_default();
    let schemas = [&contract.input, &contract.output]
        .map(|schema| schema.as_ref().map(|schema| &schema.json));
    RoutingMetadata {
        description: DescriptionDigest {
            excerpt: redactor.line(description, MAX_QUOTED_DESCRIPTION_CHARS),
            hash: short_hash(description),
        },
        schemas_hash: short_hash(&serde_json::to_string(&schemas).unwrap_or_default()),
        version: skill.plan.version.clone(),
    }
}
