//! Finds the end of an outage of many siblings.
//!
//! A skill has to pass several times before it is trusted again. If thousands did that at once, a
//! server that has only just come back would get several times its usual probes. So the first few
//! prove the recovery for all, and each of the others then needs one pass.

use std::collections::BTreeSet;

use super::streak::WIDE_STREAK;
use super::{MIN_FAILURES, SiblingGroup, SiblingProbe};
use crate::engine::detectors::RECOVERY;
use crate::engine::{Engine, SkillKey};
use crate::model::Timestamp;

/// The passes of siblings that were in one outage.
pub(super) struct SharedRecovery {
    /// Those that are still in it.
    members: BTreeSet<SkillKey>,
    /// Those of them that have passed, and make no extra probes until the recovery is proved.
    waiting: BTreeSet<SkillKey>,
    /// When the first of the `passes` started.
    since: Timestamp,
    passes: usize,
    failures_in_a_row: u32,
    is_proved: bool,
}

impl SharedRecovery {
    pub(super) fn new(members: BTreeSet<SkillKey>) -> Self {
        Self {
            members,
            waiting: BTreeSet::new(),
            since: Timestamp::EPOCH,
            passes: 0,
            failures_in_a_row: 0,
            is_proved: false,
        }
    }

    pub(super) fn is_waiting(&self, key: SkillKey) -> bool {
        self.waiting.contains(&key)
    }

    pub(super) fn forget(&mut self, key: SkillKey) {
        self.members.remove(&key);
        self.waiting.remove(&key);
    }
}

impl SiblingGroup {
    pub(super) fn count_failure_in_recovery(&mut self, key: SkillKey) {
        let Some(recovery) = &mut self.recovery else {
            return;
        };
        if recovery.is_proved {
            // It has a fault of its own, and must show by itself that this has ended.
            recovery.forget(key);
        } else if recovery.members.contains(&key) {
            recovery.waiting.remove(&key);
            recovery.failures_in_a_row = recovery.failures_in_a_row.saturating_add(1);
            if recovery.failures_in_a_row >= MIN_FAILURES {
                recovery.passes = 0;
                recovery.waiting.clear();
            }
        }
        self.recovery.take_if(|it| it.members.is_empty());
    }
}

impl Engine {
    /// Counts the pass of a sibling that was in an outage.
    pub(super) fn count_pass_in_recovery(&mut self, now: Timestamp, probe: SiblingProbe) {
        let SiblingProbe { key, started, .. } = probe;
        let group = &mut self.siblings[probe.group];
        let Some(recovery) = &mut group.recovery else {
            return;
        };
        if !recovery.members.contains(&key) {
            return;
        }
        if recovery.passes == 0 {
            recovery.since = started;
        }
        recovery.passes += 1;
        recovery.failures_in_a_row = 0;
        recovery.is_proved |= recovery.passes >= MIN_FAILURES as usize
            && started - recovery.since >= group.scale.scaled(RECOVERY);

        let mut recovered = BTreeSet::new();
        if recovery.is_proved {
            recovered = std::mem::take(&mut recovery.waiting);
            recovered.insert(key);
        } else if self.entries[&key].state.health.outage().is_none() {
            recovered.insert(key);
        } else if recovery.passes > WIDE_STREAK
            && self.entries[&key].state.health.passes_in_a_row() == 1
        {
            recovery.waiting.insert(key);
        }
        for key in &recovered {
            recovery.forget(*key);
        }
        group.recovery.take_if(|it| it.members.is_empty());

        for key in recovered {
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.state.health.confirm_recovery(now);
                self.update_status(now, key);
            }
        }
    }
}
