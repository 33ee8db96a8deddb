//! Counts what agents met: real calls, and those that failed, were avoided or failed over.
//!
//! The figures are only shown, and no status depends on them. Every node of a fleet hears every
//! report, so each counts for all skills, and nothing is added up between nodes. None is stored.

mod buckets;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use self::buckets::{BucketLayout, CountBuckets};
use crate::model::{Duration, Timestamp};
use crate::wire::Status;

const LAST_HOUR: BucketLayout = BucketLayout {
    span: Duration::from_hours(1),
    step: Duration::from_mins(5),
};
const LAST_DAY: BucketLayout = BucketLayout {
    span: Duration::from_days(1),
    step: Duration::from_mins(15),
};

/// What became of the real calls for one skill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ImpactCounts {
    /// Calls that were made to it.
    pub calls: u64,
    /// Of those, the ones that failed through no mistake of the caller's.
    pub failed: u64,
    /// Calls or turns that a router kept from it, because it was broken.
    pub avoided: u64,
    /// Calls for it that a fallback answered, after it had failed or was avoided.
    pub failed_over: u64,
}

impl ImpactCounts {
    pub fn add(&mut self, more: Self) {
        self.calls += more.calls;
        self.failed += more.failed;
        self.avoided += more.avoided;
        self.failed_over += more.failed_over;
    }
}

/// A skill's counts during its present problem, or else in about the last hour.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Impact {
    pub since: DateTime<Utc>,
    #[serde(flatten)]
    pub counts: ImpactCounts,
}

/// The calls that were kept from a failure in about the last day. None is counted twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedCalls {
    pub since: DateTime<Utc>,
    pub avoided: u64,
    pub failed_over: u64,
}

/// The counts of the skills that routers report on. Any other skill has no entry.
pub struct ImpactLedger {
    started: Timestamp,
    skills: HashMap<Arc<str>, SkillImpact>,
    saved: CountBuckets,
    /// The skills whose figures have moved, the one that has waited longest first.
    changed: VecDeque<Arc<str>>,
    /// Where the last hour began when old buckets were last dropped.
    swept_to: Timestamp,
}

#[derive(Default)]
struct SkillImpact {
    recent: CountBuckets,
    has_problem: bool,
    /// The counts of the problem. Before one, they are those since calls began to fail, because
    /// the failures that show a problem come before its status does.
    trouble: Option<Impact>,
    is_in_changed: bool,
}

fn is_problem(status: Status) -> bool {
    matches!(status, Status::Degraded | Status::Faulty)
}

impl ImpactLedger {
    pub fn new(now: Timestamp) -> Self {
        Self {
            started: now,
            skills: HashMap::new(),
            saved: CountBuckets::default(),
            changed: VecDeque::new(),
            swept_to: LAST_HOUR.start(now),
        }
    }

    /// Makes room for a skill's counts, and gives true if it had none. The caller must then tell
    /// [`Self::note_status`] its status.
    pub fn track(&mut self, skill: &Arc<str>) -> bool {
        let is_new = !self.skills.contains_key(skill);
        if is_new {
            self.skills.insert(skill.clone(), SkillImpact::default());
        }
        is_new
    }

    pub fn forget(&mut self, skill: &str) {
        self.skills.remove(skill);
    }

    /// Notes the status that a skill has had from `since`. A problem goes on from degraded to
    /// faulty and back.
    pub fn note_status(&mut self, skill: &str, status: Status, since: Timestamp) {
        let Some(entry) = self.skills.get_mut(skill) else {
            return;
        };
        if is_problem(status) {
            entry.trouble.get_or_insert(Impact {
                since: since.max(self.started).to_datetime(),
                counts: ImpactCounts::default(),
            });
        } else if entry.has_problem {
            entry.trouble = None;
        }
        entry.has_problem = is_problem(status);
    }

    /// Adds to the counts of a skill that is tracked.
    pub fn add(&mut self, now: Timestamp, skill: &Arc<str>, counts: ImpactCounts) {
        let Some(entry) = self.skills.get_mut(skill) else {
            return;
        };
        entry.recent.add(now, LAST_HOUR, counts);
        if !entry.has_problem && counts.failed == 0 && counts.calls > 0 {
            entry.trouble = None;
        } else if counts.failed > 0 {
            entry.trouble.get_or_insert(Impact {
                since: now.to_datetime(),
                counts: ImpactCounts::default(),
            });
        }
        if let Some(trouble) = &mut entry.trouble {
            trouble.counts.add(counts);
        }
        if !std::mem::replace(&mut entry.is_in_changed, true) {
            self.changed.push_back(skill.clone());
        }
    }

    /// Adds to the totals over all skills, of which only `avoided` and `failed_over` are shown.
    pub fn add_saved(&mut self, now: Timestamp, counts: ImpactCounts) {
        self.saved.add(now, LAST_DAY, counts);
    }

    /// Drops what is over an hour old, unless it is part of a problem. It seldom has work to do.
    pub fn expire(&mut self, now: Timestamp) {
        let start = LAST_HOUR.start(now);
        if std::mem::replace(&mut self.swept_to, start) == start {
            return;
        }
        for (skill, entry) in &mut self.skills {
            if entry.recent.drop_before(start)
                && !entry.has_problem
                && !std::mem::replace(&mut entry.is_in_changed, true)
            {
                self.changed.push_back(skill.clone());
            }
        }
        self.skills
            .retain(|_, entry| entry.has_problem || !entry.recent.is_empty());
    }

    /// The next skill whose figures have moved since this last gave it.
    pub fn poll_changed(&mut self) -> Option<Arc<str>> {
        let skill = self.changed.pop_front()?;
        if let Some(entry) = self.skills.get_mut(&skill) {
            entry.is_in_changed = false;
        }
        Some(skill)
    }

    /// `None` if nothing was reported in the time that counts.
    pub fn of(&self, now: Timestamp, skill: &str) -> Option<Impact> {
        let entry = self.skills.get(skill)?;
        let impact = if entry.has_problem {
            entry.trouble?
        } else {
            let start = LAST_HOUR.start(now);
            Impact {
                since: start.max(self.started).to_datetime(),
                counts: entry.recent.sum_from(start),
            }
        };
        (impact.counts != ImpactCounts::default()).then_some(impact)
    }

    pub fn saved(&self, now: Timestamp) -> SavedCalls {
        let start = LAST_DAY.start(now);
        let counts = self.saved.sum_from(start);
        SavedCalls {
            since: start.max(self.started).to_datetime(),
            avoided: counts.avoided,
            failed_over: counts.failed_over,
        }
    }
}
