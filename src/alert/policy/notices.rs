//! Notifies of what is not a status: drifts, and concerns such as a place on the watch list.
//!
//! A notice is sent once, after the group wait. It belongs to no incident, and is never resolved or
//! repeated. This file does not judge a change itself, and goes by the severity that it is given.

use std::collections::{BTreeMap, BTreeSet};

use super::AlertPolicy;
use super::routing::AlertRouting;
use super::state::{PendingNotice, is_silenced};
use crate::alert::notification::{Notification, NotificationItem, NotificationKind};
use crate::alert::profile::SkillProfile;
use crate::alert::skill_alert::Alert;
use crate::config::AlertSeverity;
use crate::model::Timestamp;
use crate::model::change::sort_and_dedup;
use crate::search::MissingReport;
use crate::wire::{Concern, ConcernKind, DriftEvent, Reason, Severity};

impl AlertPolicy {
    /// Queues a notice of a drift, if that breaks callers, changes what the model is told, or
    /// leaves a result empty.
    pub(crate) fn handle_drift(&mut self, now: Timestamp, drift: &DriftEvent) {
        let is_worth_notifying = drift
            .changes
            .iter()
            .any(|change| change.severity == Severity::Breaking || change.kind.is_some());
        if is_worth_notifying {
            let changes = &mut self.pending_notice(now, &drift.record.skill).changes;
            changes.extend(drift.changes.iter().cloned());
            sort_and_dedup(changes);
        }
    }

    /// Queues a notice of a concern. It replaces a pending one of the same kind, and a verdict on a
    /// gray release replaces the opposite verdict.
    pub(crate) fn handle_concern(&mut self, now: Timestamp, skill: &str, concern: Concern) {
        let is_verdict = |kind| matches!(kind, ConcernKind::Promote | ConcernKind::RollBack);
        let concerns = &mut self.pending_notice(now, skill).concerns;
        concerns.retain(|earlier| {
            earlier.kind != concern.kind && !(is_verdict(earlier.kind) && is_verdict(concern.kind))
        });
        concerns.push(concern);
    }

    fn pending_notice(&mut self, now: Timestamp, skill: &str) -> &mut PendingNotice {
        self.is_unsaved = true;
        self.state
            .notices
            .entry(skill.to_owned())
            .or_insert(PendingNotice {
                at: now,
                ..PendingNotice::default()
            })
    }

    /// Keeps a skill's notice from repeating its alert. A drift that explains the fault moves into
    /// the alert's first notification, and a low success rate needs no mention.
    pub(super) fn merge_notices_into_alerts(&mut self) {
        for (skill, notice) in &mut self.state.notices {
            let Some(alert) = self.state.alerts.get_mut(skill) else {
                continue;
            };
            notice
                .concerns
                .retain(|concern| concern.kind != ConcernKind::Success);
            let is_caused_by_drift = matches!(
                alert.reason,
                Some(Reason::Drift | Reason::Schema | Reason::Removed)
            );
            if is_caused_by_drift && alert.is_firing() && !alert.is_notified() {
                alert.changes.append(&mut notice.changes);
                sort_and_dedup(&mut alert.changes);
            }
        }
        self.state
            .notices
            .retain(|_, notice| !notice.changes.is_empty() || !notice.concerns.is_empty());
    }

    /// Once any notice has had its group wait, notifies of all that are not muted.
    pub(super) fn poll_notices(
        &mut self,
        now: Timestamp,
        routing: &AlertRouting,
        profile_of: &dyn Fn(&str) -> SkillProfile,
    ) -> Vec<Notification> {
        let silences = &self.state.silences;
        let is_muted = |skill: &str| routing.is_muted(now, silences, skill, &profile_of(skill));
        let group_wait = routing.alerts.group_wait.duration();
        // A notice from the future, from before the clock was set back, does not wait.
        let is_waiting =
            |notice: &PendingNotice| (notice.at..notice.at + group_wait).contains(&now);
        let notices = &mut self.state.notices;
        if notices
            .iter()
            .all(|(skill, notice)| is_waiting(notice) || is_muted(skill))
        {
            return Vec::new();
        }

        let mut items = Vec::new();
        for (skill, notice) in notices.extract_if(.., |skill, _| !is_muted(skill)) {
            items.push(NotificationItem {
                profile: profile_of(&skill),
                alert: Alert {
                    since: notice.at,
                    changes: notice.changes,
                    ..Alert::default()
                },
                concerns: notice.concerns,
                downtime: None,
                skill,
            });
        }
        self.route_notices(now, NotificationKind::Change, &items, None, routing)
    }

    /// Makes notifications in which each receiver gets the items that are routed to it under the
    /// severity `notice`. Receivers who get the same items share a notification. `missing` is routed
    /// like a skill that has no name, tag or owner.
    pub(super) fn route_notices(
        &mut self,
        now: Timestamp,
        kind: NotificationKind,
        items: &[NotificationItem],
        missing: Option<&MissingReport>,
        routing: &AlertRouting,
    ) -> Vec<Notification> {
        self.is_unsaved = true;
        let mut indexes_by_receiver = BTreeMap::<String, Vec<usize>>::new();
        for (index, item) in items.iter().enumerate() {
            // Maintenance is not checked, as a daily window would keep a skill out of every digest.
            if is_silenced(now, &self.state.silences, &item.skill) {
                continue;
            }
            for receiver in routing.receivers(&item.skill, &item.profile, AlertSeverity::Notice) {
                indexes_by_receiver.entry(receiver).or_default().push(index);
            }
        }
        let mut told_of_missing = BTreeSet::new();
        if missing.is_some() {
            told_of_missing =
                routing.receivers("", &SkillProfile::default(), AlertSeverity::Notice);
        }
        for receiver in &told_of_missing {
            indexes_by_receiver.entry(receiver.clone()).or_default();
        }
        let mut receivers_by_content = BTreeMap::<_, Vec<String>>::new();
        for (receiver, indexes) in indexes_by_receiver {
            receivers_by_content
                .entry((indexes, told_of_missing.contains(&receiver)))
                .or_default()
                .push(receiver);
        }

        let mut notifications = Vec::new();
        for ((indexes, has_missing), receivers) in receivers_by_content {
            notifications.push(Notification {
                id: self.ids.next_id(),
                kind,
                to: receivers,
                items: indexes.iter().map(|index| items[*index].clone()).collect(),
                missing: missing.filter(|_| has_missing).cloned(),
                ..Notification::default()
            });
        }
        notifications
    }
}
