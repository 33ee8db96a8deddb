//! Knows which skills are siblings, and holds what each group of them shares.
//!
//! Every probe of a sibling looks up its group, so a skill keeps the group's index. A skill that is
//! alone on its origin, as many are, has no group.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::backend::FailureRun;
use super::recovery::SharedRecovery;
use super::streak::SharedStreak;
use crate::engine::schedule::Rotations;
use crate::engine::time_scale::TimeScale;
use crate::engine::{Engine, SkillKey};
use crate::model::{Cadence, Duration, Plan, Timestamp};

/// More skills than this on one origin need not take turns. Chance spreads them well enough.
const MAX_TAKING_TURNS: usize = 12;
/// Stands in for the interval of a member that has a cron schedule, or is sampled.
const IRREGULAR_INTERVAL: Duration = Duration::from_hours(1);

/// What the members of a group have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GroupKind {
    /// They come from one listing, and often use the same backend.
    Source,
    /// They share a scheme, host and port, which may be a gateway to unrelated services.
    Origin,
}

/// The skills of one source or origin.
pub(crate) struct SiblingGroup {
    pub(super) kind: GroupKind,
    pub(super) members: BTreeSet<SkillKey>,
    /// That of the longest interval that a member has had. A break that is an outage for a skill
    /// probed every second is only a blip for its sibling that is probed once a minute.
    pub(super) scale: TimeScale,
    pub rotations: Rotations,
    /// When the latest probe started that the server answered.
    pub(super) last_answer: Timestamp,
    pub(super) streak: Option<Box<SharedStreak>>,
    pub(super) recovery: Option<Box<SharedRecovery>>,
    pub(super) run: Option<Box<FailureRun>>,
    /// The members that are in an outage. When one of them passes, the rest are probed early.
    pub(super) faulty: BTreeSet<SkillKey>,
    /// The members whose empty replies count as failures, as those began with the others' outage.
    pub(super) failing_by_empty_reply: BTreeSet<SkillKey>,
    /// The latest time for which a recheck of a faulty member was planned. The members take turns,
    /// since the first to pass has the others probed.
    pub last_recheck: Option<Timestamp>,
    /// The latest time for which an early probe was planned. They can be under a millisecond apart.
    pub(super) last_early_probe_ms: f64,
}

impl SiblingGroup {
    fn new(kind: GroupKind) -> Self {
        Self {
            kind,
            members: BTreeSet::new(),
            scale: TimeScale {
                interval: Duration::ZERO,
            },
            rotations: Rotations::default(),
            last_answer: Timestamp::EPOCH,
            streak: None,
            recovery: None,
            run: None,
            faulty: BTreeSet::new(),
            failing_by_empty_reply: BTreeSet::new(),
            last_recheck: None,
            last_early_probe_ms: 0.0,
        }
    }

    fn join(&mut self, key: SkillKey, plan: &Plan) {
        self.members.insert(key);
        if plan.hold.is_none() {
            let interval = match plan.cadence {
                Cadence::Every(interval) => interval,
                _ => IRREGULAR_INTERVAL,
            };
            self.scale.interval = self.scale.interval.max(interval);
        }
        if self.has_rotations() {
            self.rotations.join(key, plan);
        }
    }

    fn leave(&mut self, key: SkillKey) {
        self.members.remove(&key);
        self.faulty.remove(&key);
        self.failing_by_empty_reply.remove(&key);
        self.rotations.leave(key);
        if let Some(streak) = &mut self.streak {
            streak.forget(key);
        }
        if let Some(recovery) = &mut self.recovery {
            recovery.forget(key);
        }
    }

    fn has_rotations(&self) -> bool {
        self.kind == GroupKind::Source || self.members.len() <= MAX_TAKING_TURNS
    }

    pub(crate) fn is_origin(&self) -> bool {
        self.kind == GroupKind::Origin
    }

    pub(crate) fn has_several(&self) -> bool {
        self.members.len() > 1
    }

    /// Whether a member whose probe took this long takes a turn for its next one. On an origin, one
    /// that outlasts its turn does not, as it would then be probed less often than the user asked.
    pub(crate) fn gives_turn(&self, took: Duration, interval: Duration) -> bool {
        self.kind == GroupKind::Source
            || (self.has_rotations() && took * (self.members.len() as i64) < interval)
    }
}

/// The index of a group, which is used again once the group is empty.
#[derive(Clone, Copy)]
pub(crate) struct GroupId(u32);

/// Who is on a source or an origin.
#[derive(Clone, Copy)]
enum GroupOccupancy {
    Alone(SkillKey),
    Shared(GroupId),
}

/// All groups of siblings.
#[derive(Default)]
pub(crate) struct SiblingGroups {
    by_name: HashMap<Arc<str>, GroupOccupancy>,
    groups: Vec<SiblingGroup>,
    unused: Vec<GroupId>,
}

impl SiblingGroups {
    fn create(&mut self, name: Arc<str>, kind: GroupKind) -> GroupId {
        let group = SiblingGroup::new(kind);
        let id = if let Some(id) = self.unused.pop() {
            self[id] = group;
            id
        } else {
            self.groups.push(group);
            GroupId(self.groups.len() as u32 - 1)
        };
        self.by_name.insert(name, GroupOccupancy::Shared(id));
        id
    }

    /// Takes a skill out of the group that it joined with this plan.
    pub(crate) fn leave(&mut self, key: SkillKey, plan: &Plan) {
        let Some((name, _)) = group_name(plan) else {
            return;
        };
        match self.by_name.get(&name).copied() {
            Some(GroupOccupancy::Alone(only)) if only == key => {
                self.by_name.remove(&name);
            }
            Some(GroupOccupancy::Shared(id)) => {
                self[id].leave(key);
                if self[id].members.is_empty() {
                    self.by_name.remove(&name);
                    self.unused.push(id);
                }
            }
            _ => {}
        }
    }

    /// Forgets every point in time, because the clock has jumped.
    pub(crate) fn forget_times(&mut self) {
        for group in &mut self.groups {
            group.last_answer = Timestamp::EPOCH;
            group.streak = None;
            group.recovery = None;
            group.run = None;
            group.last_recheck = None;
            group.last_early_probe_ms = 0.0;
            group.rotations.forget_times();
        }
    }
}

impl Index<GroupId> for SiblingGroups {
    type Output = SiblingGroup;

    fn index(&self, id: GroupId) -> &SiblingGroup {
        &self.groups[id.0 as usize]
    }
}

impl IndexMut<GroupId> for SiblingGroups {
    fn index_mut(&mut self, id: GroupId) -> &mut SiblingGroup {
        &mut self.groups[id.0 as usize]
    }
}

/// The source of the skill with this plan, or else its origin without a default port.
fn group_name(plan: &Plan) -> Option<(Arc<str>, GroupKind)> {
    if let Some(source) = &plan.source {
        return Some((source.clone(), GroupKind::Source));
    }
    if !plan.has_origin || plan.hold.is_some() {
        return None;
    }
    let is_secure = plan.target.starts_with("https:");
    let default_port = if is_secure { ":443" } else { ":80" };
    let origin = match plan.target.strip_suffix(default_port) {
        Some(origin) => origin.into(),
        None => plan.target.clone(),
    };
    Some((origin, GroupKind::Origin))
}

impl Engine {
    /// Puts a new or changed skill among its siblings, if it has any.
    pub(in crate::engine) fn join_siblings(&mut self, key: SkillKey) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        entry.group = None;
        let Some((name, kind)) = group_name(&entry.plan) else {
            return;
        };
        let id = match self.siblings.by_name.get(&name).copied() {
            Some(GroupOccupancy::Shared(id)) => id,
            Some(GroupOccupancy::Alone(first)) => {
                let id = self.siblings.create(name, kind);
                self.join_group(first, id);
                id
            }
            // Even one tool shares its server with the listing.
            None if kind == GroupKind::Source => self.siblings.create(name, kind),
            None => {
                let alone = GroupOccupancy::Alone(key);
                self.siblings.by_name.insert(name, alone);
                return;
            }
        };
        self.join_group(key, id);
    }

    fn join_group(&mut self, key: SkillKey, id: GroupId) {
        if let Some(entry) = self.entries.get_mut(&key) {
            entry.group = Some(id);
            self.siblings[id].join(key, &entry.plan);
        }
    }
}
