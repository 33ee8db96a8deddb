//! When routers may try a skill that their reports have made faulty.
//!
//! Routers avoid such a skill, and nothing probes it, so it could never recover. After a wait it
//! therefore gets a trial, which stays open until a call is reported. Each failed trial doubles the
//! wait. Whether the skill is faulty is not decided here.

use serde::{Deserialize, Serialize};

use crate::model::{Duration, Timestamp};

const FIRST_WAIT: Duration = Duration::from_secs(5);
const MAX_WAIT: Duration = Duration::from_mins(5);
/// An outage that starts this soon after the last one ended goes on with that one's waits.
const RELAPSE_WINDOW: Duration = Duration::from_mins(10);

/// How far the latest trial has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TrialStage {
    #[default]
    Closed,
    Open,
    /// A router has failed it, and the others have the first half of the next wait for their own
    /// calls. Otherwise a broken router that is quick to call would use up every trial.
    OpenForOthers,
}

/// The trials of one skill. It is stored as JSON, so the names are fixed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TrialSchedule {
    stage: TrialStage,
    /// The number of the latest trial. It comes from the clock, so that it is new to routers even
    /// if this state was lost.
    number: u64,
    wait: Duration,
    /// When the next trial opens. `None` outside of an outage.
    next_at: Option<Timestamp>,
    /// When the last outage ended.
    ended_at: Option<Timestamp>,
}

impl TrialSchedule {
    /// Starts the first wait of an outage.
    pub(super) fn begin(&mut self, now: Timestamp) {
        if !self.has_ended_since(now - RELAPSE_WINDOW) {
            self.wait = Duration::ZERO;
        }
        self.wait_longer(now);
    }

    pub(super) fn end(&mut self, now: Timestamp) {
        self.stage = TrialStage::Closed;
        self.next_at = None;
        self.ended_at = Some(now);
    }

    /// Forgets the failed trials. In an outage, the next trial is then due.
    pub(super) fn start_over(&mut self, now: Timestamp) {
        self.wait = Duration::ZERO;
        self.next_at = self.next_at.and(Some(now));
    }

    /// Counts a failure in the open trial. `awaits_others` says that some router has yet to try.
    pub(super) fn record_failure(&mut self, now: Timestamp, awaits_others: bool) {
        if self.stage == TrialStage::Open {
            self.wait_longer(now);
        }
        self.stage = if awaits_others {
            TrialStage::OpenForOthers
        } else {
            TrialStage::Closed
        };
    }

    fn wait_longer(&mut self, now: Timestamp) {
        self.wait = (self.wait * 2).clamp(FIRST_WAIT, MAX_WAIT);
        self.next_at = Some(now + self.wait);
    }

    /// Whether [`TrialSchedule::advance`] has anything to do.
    pub(super) fn is_due(&self, now: Timestamp) -> bool {
        self.is_time_to_open(now) || self.is_time_to_close(now)
    }

    pub(super) fn advance(&mut self, now: Timestamp) {
        if self.is_time_to_open(now) {
            self.stage = TrialStage::Open;
            self.number = (self.number + 1).max(now.as_millis().unsigned_abs());
            // A router tries no more once it has failed, and its report may be lost. So a trial of
            // which nothing is heard gives way to a new one.
            self.next_at = Some(now + MAX_WAIT);
        } else if self.is_time_to_close(now) {
            self.stage = TrialStage::Closed;
        }
    }

    /// A time that is further off than any wait shows that the clock was set back.
    fn is_time_to_open(&self, now: Timestamp) -> bool {
        self.next_at
            .is_some_and(|at| at <= now || at - now > 2 * MAX_WAIT)
    }

    fn is_time_to_close(&self, now: Timestamp) -> bool {
        self.stage == TrialStage::OpenForOthers
            && self.next_at.is_some_and(|at| at - now <= self.wait / 2)
    }

    pub(super) fn open_trial(&self) -> Option<u64> {
        (self.stage != TrialStage::Closed).then_some(self.number)
    }

    pub(super) fn has_ended_since(&self, time: Timestamp) -> bool {
        self.ended_at > Some(time)
    }
}
