//! The schedule of the digest. The caller gathers what goes into it, as that takes the history.
//!
//! The schedule moves on only when the notifications are made, so a digest that a stop or a crash
//! interrupts is still due.

use std::ops::Range;

use super::AlertPolicy;
use super::routing::AlertRouting;
use crate::alert::notification::{Notification, NotificationItem, NotificationKind};
use crate::model::{CronSchedule, Timestamp};
use crate::search::MissingReport;

/// Which skills a digest is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DigestScope {
    /// This node sends the fleet's alerts, or is alone.
    Fleet,
    /// Only the skills that no other node reports on. The digest for the fleet stays due, in case
    /// this node takes over.
    Own,
}

/// A digest whose time has come, and whose items have yet to be gathered.
#[derive(Clone, Debug)]
pub(crate) struct DueDigest {
    pub scope: DigestScope,
    /// The time that it covers, from the end of the last one.
    pub period: Range<Timestamp>,
}

impl AlertPolicy {
    /// The digest that is due, if any. It stays due until it is passed to [`Self::write_digest`].
    /// One digest makes up for all that were missed.
    pub(crate) fn due_digest(
        &mut self,
        now: Timestamp,
        scope: DigestScope,
        routing: &AlertRouting,
    ) -> Option<DueDigest> {
        let calendar = CronSchedule {
            pattern: routing.alerts.digest.0.clone()?,
            zone: routing.zone,
        };
        let state = &mut self.state;
        state.last_own_digest = state.last_own_digest.or(state.last_fleet_digest);
        for last in [&mut state.last_fleet_digest, &mut state.last_own_digest] {
            // The schedule starts now if there was no digest yet, or if the clock was set back.
            if last.is_none_or(|last| last > now) {
                *last = Some(now);
                self.is_unsaved = true;
            }
        }
        let last = self.last_digest(scope)?;
        if calendar.next_after(last)? > now {
            return None;
        }
        Some(DueDigest {
            scope,
            period: last..now,
        })
    }

    /// Makes the notifications for a digest of `items`, and moves the schedule on. There are none
    /// if another node has sent the digest meanwhile.
    pub(crate) fn write_digest(
        &mut self,
        now: Timestamp,
        due: &DueDigest,
        items: Vec<NotificationItem>,
        missing: Option<&MissingReport>,
        routing: &AlertRouting,
    ) -> Vec<Notification> {
        if self.last_digest(due.scope) != Some(due.period.start) {
            return Vec::new();
        }
        self.state.last_own_digest = Some(due.period.end);
        if due.scope == DigestScope::Fleet {
            self.state.last_fleet_digest = Some(due.period.end);
        }
        // Every node hears from every gateway, so one of them tells of it.
        let missing = missing.filter(|_| due.scope == DigestScope::Fleet);
        self.route_notices(now, NotificationKind::Digest, &items, missing, routing)
    }

    /// The end of the time that the last digest of this scope covers.
    pub(crate) fn last_digest(&self, scope: DigestScope) -> Option<Timestamp> {
        match scope {
            DigestScope::Fleet => self.state.last_fleet_digest,
            DigestScope::Own => self.state.last_own_digest,
        }
    }

    /// Takes in that some node has delivered the fleet's digest for the time up to `period_end`.
    pub(crate) fn handle_digest_delivered(&mut self, period_end: Timestamp) {
        if self.state.last_fleet_digest < Some(period_end) {
            self.state.last_fleet_digest = Some(period_end);
            self.is_unsaved = true;
        }
    }
}
