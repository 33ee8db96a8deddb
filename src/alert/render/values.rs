//! Turns a notification into the values that templates get, and the JSON that webhooks get.
//!
//! The names are public, and docs/alerts.md lists them: some may be added, and none changed. This
//! file does not know how a template lays them out.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use chrono_tz::Tz;
use serde_json::{Value, json};

use super::wording::{AlertLevel, command_line, duration_text, reason_text, summary};
use crate::alert::advice::OperatorAdvice;
use crate::alert::notification::{Downtime, Notification, NotificationItem, NotificationKind};
use crate::model::{Duration, Timestamp, is_web_url};
use crate::text::one_line;
use crate::wire::{Reason, Status};

// These keep a mail short. Gmail cuts off what is past 100 kB.
const MAX_GROUPS: usize = 20;
const MAX_SKILLS_PER_LIST: usize = 50;
const MAX_SKILLS_IN_ALL_GROUPS: usize = 100;
const MAX_CHANGES_PER_SKILL: usize = 20;
const MAX_RUNBOOKS_PER_GROUP: usize = 5;
const MAX_RUNBOOK_CHARS: usize = 500;
const MAX_MISSING_ROWS: usize = 10;
const MAX_MISSING_DAYS: usize = 3;

const MAX_WEBHOOK_SKILLS: usize = 1000;

/// A notification, with what else is needed to describe it.
pub(crate) struct NotificationValues<'a> {
    pub notification: &'a Notification,
    pub now: Timestamp,
    pub node: &'a str,
    pub zone: Tz,
    /// The path that suggested commands have to pass as `-c`, if any.
    pub config_path: Option<&'a str>,
}

impl NotificationValues<'_> {
    /// The context for the templates.
    pub(crate) fn for_templates(&self) -> Value {
        let Notification {
            kind,
            items,
            remaining,
            ..
        } = self.notification;
        let is_about_faults = matches!(
            kind,
            NotificationKind::Fault | NotificationKind::Update | NotificationKind::Reminder
        );
        // The groups always show broken skills. The other kinds put their own items into lists.
        let none: &[NotificationItem] = &[];
        let grouped = if is_about_faults { items } else { remaining };
        let still_broken = if is_about_faults { remaining } else { none };
        let listed = if is_about_faults { none } else { items };
        let list_of = |belongs: fn(&NotificationItem) -> bool| {
            let items: Vec<_> = listed.iter().filter(|item| belongs(item)).collect();
            self.list(&items, MAX_SKILLS_PER_LIST)
        };

        let groups = group_by_cause(grouped);
        let skills_per_group =
            (MAX_SKILLS_IN_ALL_GROUPS / groups.len().clamp(1, MAX_GROUPS)).min(MAX_SKILLS_PER_LIST);
        let shown_groups: Vec<_> = groups
            .iter()
            .take(MAX_GROUPS)
            .map(|group| self.group(group, skills_per_group))
            .collect();
        json!({
            "kind": kind,
            "summary": summary(self.notification, self.now),
            "node": self.node,
            "at": self.local_time(self.now),
            "groups": shown_groups,
            "more_groups": groups.len().saturating_sub(MAX_GROUPS),
            "still_broken": self.list(&Vec::from_iter(still_broken), MAX_SKILLS_PER_LIST),
            "ended": list_of(|item| !item.alert.is_firing()),
            "changed": list_of(has_drift),
            "watch_list": list_of(|item| !item.concerns.is_empty()),
            "downtime": list_of(|item| item.downtime.is_some()),
            "missing": self.missing(),
            "status_command": self.command("status", None),
        })
    }

    /// The body for a webhook in the default format.
    pub(crate) fn for_webhooks(&self, subject: &str, text: &str) -> Value {
        let notification = self.notification;
        let skills: Vec<_> = notification
            .items
            .iter()
            .take(MAX_WEBHOOK_SKILLS)
            .map(|item| self.webhook_skill(item))
            .collect();
        let remaining: Vec<_> = notification
            .remaining
            .iter()
            .take(MAX_WEBHOOK_SKILLS)
            .map(|item| &item.skill)
            .collect();
        json!({
            "v": 1,
            "id": notification.id,
            "thread": notification.thread.as_ref().unwrap_or(&notification.id),
            "kind": notification.kind,
            "node": self.node,
            "at": utc_time(self.now),
            "subject": subject,
            "text": text,
            "skills": skills,
            "left_out": notification.items.len().saturating_sub(MAX_WEBHOOK_SKILLS),
            "remaining": remaining,
            "missing": notification.missing,
        })
    }

    /// The top of the report of missing skills, if the notification has one.
    fn missing(&self) -> Option<Value> {
        let report = self.notification.missing.as_ref()?;
        let groups: Vec<_> = report.groups.iter().take(MAX_MISSING_ROWS).collect();
        let gateways: Vec<_> = report.by_gateway.iter().take(MAX_MISSING_ROWS).collect();
        let days: Vec<_> = report.by_day.iter().rev().take(MAX_MISSING_DAYS).collect();
        Some(json!({
            "headline": report.headline(),
            "total": report.total,
            "keep_requests": report.keep_requests,
            "groups": groups,
            "more_groups": report.more_groups + report.groups.len() - groups.len(),
            "by_gateway": gateways,
            "by_day": days,
            "command": self.command("search --missing", None),
        }))
    }

    fn webhook_skill(&self, item: &NotificationItem) -> Value {
        let alert = &item.alert;
        // An alert that flaps may be resolved for the moment, which only a recovery reports.
        let resolution = match self.notification.kind {
            NotificationKind::Recovery => alert.resolution,
            _ => None,
        };
        let status = match resolution {
            Some(resolution) if resolution.has_recovered => Status::Normal,
            Some(_) => Status::Unknown,
            None => alert.status,
        };
        json!({
            "skill": item.skill,
            "status": status,
            "reason": alert.reason,
            "message": alert.message,
            "place": item.profile.place,
            "since": utc_time(alert.since),
            "ended": resolution.map(|resolution| utc_time(resolution.at)),
            "flapping": alert.is_flapping,
            "caused_by": alert.inhibited_by,
            "owner": item.profile.owner,
            "tags": item.profile.tags,
            "runbook": item.profile.runbook,
            "changes": alert.changes,
            "watch_list": item.concerns,
            "availability": item.downtime.map(Downtime::availability),
        })
    }

    /// The values of one group from [`group_by_cause`], whose first item speaks for all.
    fn group(&self, items: &[&NotificationItem], max_listed: usize) -> Value {
        let first = items[0];
        // If the root cause is not in this notification, its dependents are the group's own skills.
        let has_root = !is_inhibited(first);
        let (dependents, own): (Vec<_>, Vec<_>) = items
            .iter()
            .copied()
            .partition(|item| has_root && is_inhibited(item));

        let since = own.iter().map(|item| item.alert.since).min();
        let lasted = own.iter().map(|item| item.alert.lasted(self.now)).max();
        let accept_command = match first.alert.reason {
            Some(Reason::Drift | Reason::Removed) => Some(self.accept_command(first)),
            _ => None,
        };
        // A probe would show nothing of what real calls have met.
        let is_from_calls = first.profile.is_unprobed && first.profile.probes.is_empty();
        let subcommand = if is_from_calls {
            "status"
        } else {
            "probe --daemon"
        };
        json!({
            "state": AlertLevel::of(first).word(),
            "status": first.alert.status,
            "reason": reason_text(first),
            "place": first.profile.place,
            "message": first.alert.message,
            "since": self.local_time(since.unwrap_or(self.now)),
            "lasted": duration_text(lasted.unwrap_or_default()),
            "onsets": own.iter().map(|item| item.alert.onsets).max(),
            "steady_for": duration_text(first.profile.flap_window),
            "advice": OperatorAdvice::for_reason(first.alert.reason).text(),
            "runbooks": runbooks(&own),
            "command": self.command(subcommand, Some(&first.skill)),
            "is_unprobed": is_from_calls && own.iter().all(|item| item.profile.probes.is_empty()),
            "accept_command": accept_command,
            "skills": self.list(&own, max_listed),
            "dependents": self.list(&dependents, max_listed),
        })
    }

    /// The values of a list, which shows the first `max_listed` of `items` and counts the rest.
    fn list(&self, items: &[&NotificationItem], max_listed: usize) -> Value {
        let shown = &items[..items.len().min(max_listed)];
        let listed: Vec<_> = shown
            .iter()
            .map(|item| self.skill(item, items[0]))
            .collect();
        json!({
            "count": items.len(),
            "more": items.len() - shown.len(),
            "listed": listed,
            "name_width": shown.iter().map(|item| item.skill.chars().count()).max(),
        })
    }

    /// The values of one skill in a list that begins with `first`.
    fn skill(&self, item: &NotificationItem, first: &NotificationItem) -> Value {
        let alert = &item.alert;
        let resolved_at = alert.resolution.map(|resolution| resolution.at);
        let probes: Vec<_> = item
            .profile
            .probes
            .iter()
            .map(|probe| probe.passed)
            .collect();
        let changes: Vec<_> = alert.changes.iter().take(MAX_CHANGES_PER_SKILL).collect();
        json!({
            "name": item.skill,
            "state": AlertLevel::of(item).word(),
            "reason": reason_text(item),
            "message": alert.message,
            "is_like_first": differ_only_in_digits(&alert.message, &first.alert.message),
            "owner": item.profile.owner,
            "tags": item.profile.tags,
            "root": alert.inhibited_by,
            "probes": probes,
            "changes": changes,
            "more_changes": alert.changes.len().saturating_sub(MAX_CHANGES_PER_SKILL),
            "concerns": item.concerns,
            "has_recovered": alert.resolution.map(|resolution| resolution.has_recovered),
            "ended": resolved_at.map(|at| self.local_time(at)),
            "lasted": resolved_at.map(|at| duration_text(alert.lasted(at))),
            "unwatched_for": nonzero_duration_text(alert.unwatched),
            "availability": item.downtime.map(availability_text),
            "faulty_for": item.downtime.and_then(|time| nonzero_duration_text(time.faulty)),
            "degraded_for": item.downtime.and_then(|time| nonzero_duration_text(time.degraded)),
            "status_command": self.command("status", Some(&item.skill)),
            "accept_command": self.accept_command(item),
        })
    }

    fn accept_command(&self, item: &NotificationItem) -> String {
        let subcommand = if item.profile.has_pinned_values {
            "pin --values"
        } else if item.profile.is_pinned {
            "pin"
        } else {
            "accept"
        };
        self.command(subcommand, Some(&item.skill))
    }

    fn command(&self, subcommand: &str, skill: Option<&str>) -> String {
        command_line(subcommand, skill, self.config_path)
    }

    fn local_time(&self, at: Timestamp) -> String {
        let time = at.to_datetime().with_timezone(&self.zone);
        time.format("%a %-d %b %H:%M:%S %Z").to_string()
    }
}

/// Groups items by their root cause, with the worst and largest group first. In each group, the
/// inhibited items come last.
fn group_by_cause(items: &[NotificationItem]) -> Vec<Vec<&NotificationItem>> {
    let by_name: BTreeMap<_, _> = items.iter().map(|item| (&item.skill, item)).collect();
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        let root_name = item.alert.inhibited_by.as_ref();
        let root = root_name
            .and_then(|name| by_name.get(name))
            .unwrap_or(&item);
        let cause = (root.alert.reason, &root.profile.place, AlertLevel::of(root));
        by_cause.entry(cause).or_default().push(item);
    }
    let mut groups: Vec<_> = by_cause.into_values().collect();
    for group in &mut groups {
        group.sort_by_key(|item| is_inhibited(item));
    }
    groups.sort_by_key(|group| Reverse((group[0].alert.status, group.len())));
    groups
}

fn is_inhibited(item: &NotificationItem) -> bool {
    item.alert.inhibited_by.is_some()
}

/// A notice has the changes themselves. A digest has only a message, and only for a drift.
fn has_drift(item: &NotificationItem) -> bool {
    let alert = &item.alert;
    alert.is_firing() && (!alert.changes.is_empty() || !alert.message.is_empty())
}

fn runbooks(items: &[&NotificationItem]) -> Vec<Value> {
    let distinct: BTreeSet<_> = items
        .iter()
        .filter_map(|item| item.profile.runbook.as_deref())
        .collect();
    distinct
        .into_iter()
        .take(MAX_RUNBOOKS_PER_GROUP)
        .map(|text| json!({"text": one_line(text, MAX_RUNBOOK_CHARS), "is_link": is_web_url(text)}))
        .collect()
}

/// Lets a template leave out a message that repeats another but for its timings or ports.
fn differ_only_in_digits(one: &str, other: &str) -> bool {
    one.replace(char::is_numeric, "") == other.replace(char::is_numeric, "")
}

fn nonzero_duration_text(length: Duration) -> Option<String> {
    (length > Duration::ZERO).then(|| duration_text(length))
}

/// It is rounded down, so that a skill with any downtime does not show 100%.
fn availability_text(downtime: Downtime) -> String {
    format!("{:.2}%", (1e4 * downtime.availability()).floor() / 100.0)
}

fn utc_time(at: Timestamp) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_millis(at.as_millis())
}
