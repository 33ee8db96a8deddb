//! One client's part in a trial, in which routers may call a faulty skill to see if it works again.
//!
//! The daemon opens and closes trials. This only keeps a client from sending the skill all its
//! calls before the daemon has heard how the first one went.

use std::time::{Duration, Instant};

use crate::wire::CallOutcome;

const FIRST_GAP: Duration = Duration::from_secs(1);
const MAX_GAP: Duration = Duration::from_secs(60);

/// What this client has done in one trial of one skill.
#[derive(Debug, Default)]
pub(super) struct TrialProgress {
    last_grant: Option<Instant>,
    /// The time from the last grant to the next. Grants repeat, as a router may not have made the
    /// call, and they thin out, as it may never report.
    gap: Duration,
    has_succeeded: bool,
    has_failed: bool,
}

impl TrialProgress {
    /// Whether the skill may rank as normal this time, which is noted if so.
    pub(super) fn try_grant(&mut self, now: Instant) -> bool {
        if self.has_succeeded {
            return true;
        }
        if self.last_grant.is_some_and(|last| now < last + self.gap) {
            return false;
        }
        self.last_grant = Some(now);
        self.gap = (self.gap * 2).clamp(FIRST_GAP, MAX_GAP);
        true
    }

    pub(super) fn record(&mut self, outcome: CallOutcome) {
        self.has_succeeded |= outcome == CallOutcome::Ok;
        self.has_failed |= outcome == CallOutcome::Error;
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed
    }
}
