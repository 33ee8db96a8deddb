//! Makes the notifications about incidents, and enters them in the notification log.
//!
//! It asks `due` about each receiver of each incident, and gives receivers who are to be told the
//! same thing one notification together. The rules for what is due are not here.

use std::collections::{BTreeMap, BTreeSet};

use super::due::{DueNotification, GatheringCauses, ReceiverView, cause_key};
use super::evaluation::AlertEvaluation;
use super::state::{AlertState, NotificationThread};
use crate::alert::notification::{Notification, NotificationItem, NotificationKind};
use crate::alert::skill_alert::Alert;

/// Gives out the ids of the notifications of one run.
pub(crate) struct NotificationIds {
    run_id: u64,
    last: u64,
}

impl NotificationIds {
    pub(crate) fn new(run_id: u64) -> Self {
        Self { run_id, last: 0 }
    }

    pub(crate) fn next_id(&mut self) -> String {
        self.last += 1;
        format!("skillwatch.{:016x}.{}", self.run_id, self.last)
    }
}

/// What [`dispatch`] did.
#[derive(Default)]
pub(crate) struct Dispatched {
    pub notifications: Vec<Notification>,
    /// The notification log has changed, which it can also do without a notification.
    pub has_changed_state: bool,
}

/// For each receiver of one incident, the skills of it that concern that receiver.
type SkillsByReceiver<'a> = BTreeMap<String, Vec<&'a String>>;

/// Makes every notification about an incident that is due, and logs it as sent.
pub(crate) fn dispatch(
    evaluation: &AlertEvaluation,
    state: &mut AlertState,
    ids: &mut NotificationIds,
) -> Dispatched {
    let gathering = GatheringCauses::new(evaluation, &state.alerts);
    let mut dispatched = Dispatched::default();
    for (id, skills_by_receiver) in receivers_by_incident(evaluation, &state.alerts) {
        let threads = &mut state.incidents.entry(id).or_default().threads;

        let mut receivers_by_content = BTreeMap::<DueNotification, Vec<String>>::new();
        for (receiver, skills) in skills_by_receiver {
            let view = ReceiverView {
                evaluation,
                receiver: &receiver,
                thread: threads.get(&receiver),
                gathering: &gathering,
            };
            dispatched.has_changed_state |= log_implied(&view, &skills, &mut state.alerts);
            if let Some(due) = view.due_notification(&skills, &state.alerts) {
                receivers_by_content.entry(due).or_default().push(receiver);
            }
        }

        for (due, receivers) in receivers_by_content {
            let notification = Notification {
                id: ids.next_id(),
                thread: due.thread.clone(),
                kind: due.kind,
                to: receivers,
                items: items(evaluation, &state.alerts, &due.skills),
                remaining: items(evaluation, &state.alerts, &due.remaining),
                missing: None,
            };
            for receiver in &notification.to {
                let thread =
                    threads
                        .entry(receiver.clone())
                        .or_insert_with(|| NotificationThread {
                            first_id: notification.id.clone(),
                            ..NotificationThread::default()
                        });
                log_notification(evaluation, &due, receiver, thread, &mut state.alerts);
                if due.kind == NotificationKind::Recovery && due.remaining.is_empty() {
                    threads.remove(receiver);
                }
            }
            dispatched.notifications.push(notification);
            dispatched.has_changed_state = true;
        }
    }
    dispatched
}

/// Who is concerned by which alerts of each incident. An alert concerns the receivers that it is
/// routed to while it is active, and any that have been notified of it, as they are owed its end.
fn receivers_by_incident<'a>(
    evaluation: &'a AlertEvaluation,
    alerts: &BTreeMap<String, Alert>,
) -> BTreeMap<u64, SkillsByReceiver<'a>> {
    let mut incidents = BTreeMap::<u64, SkillsByReceiver>::new();
    for (skill, evaluated) in &evaluation.skills {
        let alert = &alerts[skill];
        let Some(id) = alert.incident else {
            continue;
        };
        let mut receivers: BTreeSet<_> = alert.notified.keys().collect();
        if evaluated.is_active {
            receivers.extend(&evaluated.receivers);
        }
        for receiver in receivers {
            let skills_by_receiver = incidents.entry(id).or_default();
            let skills = skills_by_receiver.entry(receiver.clone()).or_default();
            skills.push(skill);
        }
    }
    incidents
}

/// Logs the alerts that the receiver can infer from an earlier notification, so that they cause no
/// new one. Returns whether there were any.
fn log_implied(
    view: &ReceiverView,
    skills: &[&String],
    alerts: &mut BTreeMap<String, Alert>,
) -> bool {
    let mut has_logged = false;
    for skill in skills {
        if let Some(alert) = alerts.get_mut(*skill)
            && view.is_implied(skill, alert)
        {
            alert.log_implied(view.receiver);
            has_logged = true;
        }
    }
    has_logged
}

fn items(
    evaluation: &AlertEvaluation,
    alerts: &BTreeMap<String, Alert>,
    skills: &[&String],
) -> Vec<NotificationItem> {
    skills
        .iter()
        .map(|&skill| NotificationItem {
            skill: skill.clone(),
            profile: evaluation.skills[skill].profile.clone(),
            alert: alerts[skill].clone(),
            ..NotificationItem::default()
        })
        .collect()
}

/// Enters in the receiver's thread and in the alerts that `sent` has gone to `receiver`.
fn log_notification(
    evaluation: &AlertEvaluation,
    sent: &DueNotification,
    receiver: &str,
    thread: &mut NotificationThread,
    alerts: &mut BTreeMap<String, Alert>,
) {
    thread.last_notified_at = evaluation.now;
    if sent.kind == NotificationKind::Recovery {
        let remaining_causes: BTreeSet<_> = sent
            .remaining
            .iter()
            .map(|skill| cause_key(evaluation, skill, &alerts[*skill]))
            .collect();
        thread
            .causes
            .retain(|cause, _| remaining_causes.contains(cause));
    }
    for skill in &sent.skills {
        let Some(alert) = alerts.get_mut(*skill) else {
            continue;
        };
        match sent.kind {
            NotificationKind::Recovery => {
                alert.forget_receiver(receiver);
                alert.was_recovery_notified = true;
            }
            NotificationKind::Reminder => alert.log_notified(receiver),
            _ => {
                let cause = cause_key(evaluation, skill, alert);
                thread.causes.insert(cause, evaluation.now);
                alert.log_notified(receiver);
            }
        }
    }
}
