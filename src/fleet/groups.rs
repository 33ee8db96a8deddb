//! Sorts this node's skills into placement groups, each of which must have a single owner: a server
//! and its tools, a workflow and its steps, and the versions of a skill.
//!
//! The groups depend only on the skills, so nodes with the same skills find the same groups. This
//! file knows nothing of other nodes.

use std::collections::HashMap;
use std::sync::Arc;

use super::inventory::{InventoryItem, stable_hash};
use crate::model::{Plan, PlanRole};
use crate::wire::Reason;

/// What is needed to choose the owner of one skill.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Placement {
    /// The id of its group, which is the hash of the name of the group's representative.
    pub group: u64,
    /// The skill as this node's inventory lists it.
    pub item: InventoryItem,
}

/// All the skills that this node could run, in their groups.
#[derive(Default)]
pub(crate) struct PlacementGroups {
    /// By the name of the skill.
    pub placements: HashMap<Arc<str>, Placement>,
    /// The sorted names of the skills in each group.
    pub members: HashMap<u64, Vec<Arc<str>>>,
    /// A hash of the skills' definitions that does not depend on their order. Nodes compare it to
    /// warn of configs that differ.
    pub definitions_hash: u64,
}

impl PlacementGroups {
    pub(crate) fn new<'a>(plans: impl Iterator<Item = &'a Plan> + Clone) -> Self {
        let mut sets = UnionFind::default();
        for plan in plans.clone() {
            match &plan.role {
                PlanRole::Tool(listing) => sets.union(&plan.id, listing),
                PlanRole::Workflow(steps) => {
                    for step in steps {
                        sets.union(&plan.id, &step.skill);
                    }
                }
                _ => {}
            }
            if let Some(rollout) = &plan.rollout {
                sets.union(&plan.id, &rollout.active_id);
            }
        }

        let mut groups = Self::default();
        for plan in plans {
            groups.add(plan, stable_hash(sets.find(&plan.id)));
        }
        for members in groups.members.values_mut() {
            members.sort_unstable();
            members.shrink_to_fit();
        }
        groups
    }

    fn add(&mut self, plan: &Plan, group: u64) {
        let hold_reason = plan.hold.as_ref().map(|hold| hold.reason);
        // A skill is held as inconclusive when, say, a variable of it is unset on this machine.
        let can_probe = hold_reason != Some(Reason::Inconclusive);
        let item = InventoryItem::new(&plan.id, group, can_probe);
        self.placements
            .insert(plan.id.clone(), Placement { group, item });
        self.members.entry(group).or_default().push(plan.id.clone());

        // A node that joined after a skill was removed never knew it, which is no disagreement.
        if !matches!(hold_reason, Some(Reason::Removed | Reason::Unreachable)) {
            // Other daemons compute the same text, so it must not change.
            let definition = format!(
                "{} {:?} {} {}",
                plan.id, plan.version, plan.call_and_params_hash, plan.lifecycle
            );
            self.definitions_hash = self.definitions_hash.wrapping_add(stable_hash(&definition));
        }
    }
}

/// A union-find (disjoint-set forest) over the names of skills.
#[derive(Default)]
struct UnionFind<'a> {
    /// A name that has no parent is the representative of its set.
    parents: HashMap<&'a str, &'a str>,
}

impl<'a> UnionFind<'a> {
    /// The representative of the set that has `name`.
    fn find(&mut self, name: &'a str) -> &'a str {
        let mut root = name;
        while let Some(parent) = self.parents.get(root) {
            root = parent;
        }
        if root != name {
            self.parents.insert(name, root);
        }
        root
    }

    /// Merges two sets. A server's listing becomes the representative, or else the first by name.
    /// So the order of merging does not matter, and a new tool or version does not move its group.
    fn union(&mut self, one: &'a str, other: &'a str) {
        let mut roots = [self.find(one), self.find(other)];
        roots.sort_by_key(|name| (!name.ends_with("/*"), *name));
        let [representative, merged] = roots;
        if representative != merged {
            self.parents.insert(merged, representative);
        }
    }
}
