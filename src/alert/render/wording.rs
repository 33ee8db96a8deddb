//! The one-line summary of a notification, which is its usual subject, and the phrases that it
//! shares with the body. The policy never reads this text.

use std::collections::{BTreeMap, BTreeSet};

use crate::alert::notification::{Notification, NotificationItem, NotificationKind};
use crate::model::{Duration, Timestamp};
use crate::search::MissingReport;
use crate::text::{self, count, shell_quote};
use crate::wire::{ChangeKind, ConcernKind, Severity, Status};

/// A longer place is left out of a summary, as it would push the rest off a phone's lock screen.
const MAX_PLACE_BYTES: usize = 40;

/// What a notification calls a broken skill. Groups that tie otherwise are shown in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AlertLevel {
    Degraded,
    Faulty,
    Flapping,
}

impl AlertLevel {
    pub(crate) fn of(item: &NotificationItem) -> Self {
        if item.alert.is_flapping {
            Self::Flapping
        } else if item.alert.status == Status::Faulty {
            Self::Faulty
        } else {
            Self::Degraded
        }
    }

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Degraded => "degraded",
            Self::Faulty => "faulty",
            Self::Flapping => "flapping",
        }
    }
}

/// How the broken skills of a notification stand to what the receiver was told before.
#[derive(Clone, Copy, PartialEq)]
enum Qualifier {
    /// "3 skills faulty"
    Plain,
    /// "3 more skills faulty"
    More,
    /// "3 skills still faulty"
    Still,
}

/// Says what happened and to which skills, and then why: "20 skills faulty: auth at crm".
pub(crate) fn summary(notification: &Notification, now: Timestamp) -> String {
    let items = &notification.items;
    match notification.kind {
        NotificationKind::Fault | NotificationKind::Update => {
            let are_all_new = items.iter().all(|item| !item.alert.is_notified());
            let qualifier = if notification.kind == NotificationKind::Update && are_all_new {
                Qualifier::More
            } else {
                Qualifier::Plain
            };
            format!("{}: {}", broken_skills(items, qualifier), cause(items))
        }
        NotificationKind::Reminder => {
            let lasted = items.iter().map(|item| item.alert.lasted(now)).max();
            format!(
                "{} after {}: {}",
                broken_skills(items, Qualifier::Still),
                duration_text(lasted.unwrap_or_default()),
                cause(items)
            )
        }
        NotificationKind::Recovery => recovery_summary(items, &notification.remaining),
        NotificationKind::Change => notice_summary(items),
        NotificationKind::Digest => digest_summary(notification),
        NotificationKind::Test => "Test alert from skillwatch".into(),
    }
}

/// A length of time, rounded to whole seconds and at least one.
pub(crate) fn duration_text(length: Duration) -> String {
    let seconds = length.max(Duration::from_secs(1)).as_secs_f64().round();
    text::millis(seconds * 1000.0)
}

/// The item's reason in words, such as "rate limited". It is empty if there is none.
pub(crate) fn reason_text(item: &NotificationItem) -> String {
    match item.alert.reason {
        Some(reason) => reason.to_string().replace('_', " "),
        None => String::new(),
    }
}

/// A command for the reader to paste into a shell.
pub(crate) fn command_line(
    subcommand: &str,
    skill: Option<&str>,
    config_path: Option<&str>,
) -> String {
    let mut command = format!("skillwatch {subcommand}");
    // A name that starts with a dash would be read as an option, unless it follows `--`.
    let dashed = skill.filter(|name| name.starts_with('-'));
    if let Some(skill) = skill.filter(|_| dashed.is_none()) {
        command.push(' ');
        command.push_str(&shell_quote(skill));
    }
    if let Some(path) = config_path {
        command.push_str(" -c ");
        command.push_str(&shell_quote(path));
    }
    if let Some(skill) = dashed {
        command.push_str(" -- ");
        command.push_str(&shell_quote(skill));
    }
    command
}

/// The items that are not inhibited or, if all are, all of them.
fn root_causes(items: &[NotificationItem]) -> Vec<&NotificationItem> {
    let roots: Vec<_> = items
        .iter()
        .filter(|item| item.alert.inhibited_by.is_none())
        .collect();
    if roots.is_empty() {
        items.iter().collect()
    } else {
        roots
    }
}

/// "db is faulty, with 2 dependents", "3 skills degraded" or "2 faulty, 1 degraded".
fn broken_skills(items: &[NotificationItem], qualifier: Qualifier) -> String {
    let more = if qualifier == Qualifier::More {
        "more "
    } else {
        ""
    };
    let still = if qualifier == Qualifier::Still {
        "still "
    } else {
        ""
    };
    let roots = root_causes(items);
    let mut counts = Vec::new();
    for level in [
        AlertLevel::Faulty,
        AlertLevel::Flapping,
        AlertLevel::Degraded,
    ] {
        let number = roots
            .iter()
            .filter(|item| AlertLevel::of(item) == level)
            .count();
        if number > 0 {
            counts.push((number, level.word()));
        }
    }

    let phrase = if let [item] = roots.as_slice() {
        format!("{} is {still}{}", item.skill, AlertLevel::of(item).word())
    } else if let [(number, level)] = counts.as_slice() {
        format!("{number} {more}skills {still}{level}")
    } else {
        let parts: Vec<_> = counts
            .iter()
            .map(|(number, level)| format!("{number} {still}{level}"))
            .collect();
        parts.join(", ")
    };
    match items.len() - roots.len() {
        0 => phrase,
        dependents => format!("{phrase}, with {}", count(dependents, "dependent")),
    }
}

/// "auth at crm", or "auth, timeout at 3 places".
fn cause(items: &[NotificationItem]) -> String {
    let roots = root_causes(items);
    let reasons: BTreeSet<_> = roots.iter().map(|item| reason_text(item)).collect();
    let reasons = Vec::from_iter(reasons).join(", ");
    let places: BTreeSet<_> = roots.iter().map(|item| &item.profile.place).collect();
    match Vec::from_iter(places).as_slice() {
        [place] if (1..=MAX_PLACE_BYTES).contains(&place.len()) => format!("{reasons} at {place}"),
        [_] => reasons,
        places => format!("{reasons} at {} places", places.len()),
    }
}

/// The name of a single skill, or else "3 skills".
fn name_or_count(items: &[&NotificationItem]) -> String {
    match items {
        [item] => item.skill.clone(),
        _ => count(items.len(), "skill"),
    }
}

/// "2 skills recovered after 5 min; crm/c is still faulty".
fn recovery_summary(items: &[NotificationItem], remaining: &[NotificationItem]) -> String {
    let (recovered, removed): (Vec<_>, Vec<_>) = items
        .iter()
        .partition(|item| item.alert.recovered_at().is_some());
    let longest = recovered
        .iter()
        .filter_map(|item| Some(item.alert.lasted(item.alert.recovered_at()?)))
        .max();

    let mut parts = Vec::new();
    if let Some(lasted) = longest {
        let skills = name_or_count(&recovered);
        parts.push(format!(
            "{skills} recovered after {}",
            duration_text(lasted)
        ));
    }
    if !removed.is_empty() {
        parts.push(format!("{} no longer probed", name_or_count(&removed)));
    }
    if !remaining.is_empty() {
        parts.push(broken_skills(remaining, Qualifier::Still));
    }
    parts.join("; ")
}

/// "search changed: it breaks callers; 2 skills are on the watch list".
fn notice_summary(items: &[NotificationItem]) -> String {
    let mut parts = Vec::new();
    let drifted: Vec<_> = items
        .iter()
        .filter(|item| !item.alert.changes.is_empty())
        .collect();
    if !drifted.is_empty() {
        let skills = name_or_count(&drifted);
        parts.push(format!("{skills} changed: {}", worst_effect(&drifted)));
    }

    let mut by_headline = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        if let Some(latest) = item.concerns.last() {
            let headline = ConcernHeadline::of(latest.kind);
            by_headline.entry(headline).or_default().push(item);
        }
    }
    for (headline, items) in by_headline {
        let skills = name_or_count(&items);
        parts.push(format!("{skills} {}", headline.text(items.len())));
    }
    parts.join("; ")
}

/// The worst that the drifts of `items` do.
fn worst_effect(items: &[&NotificationItem]) -> &'static str {
    let changes = || items.iter().flat_map(|item| &item.alert.changes);
    if changes().any(|change| change.severity == Severity::Breaking) {
        "it breaks callers"
    } else if changes().any(|change| change.kind == Some(ChangeKind::Empty)) {
        "it no longer finds anything"
    } else if changes().any(|change| change.kind == Some(ChangeKind::Routing)) {
        "requests go to another skill"
    } else {
        "what the model is told"
    }
}

/// The phrases that a summary has for concerns, in the order in which it gives them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ConcernHeadline {
    WatchList,
    Certificate,
    Promote,
    Cleanup,
    Login,
    Shift,
    RollBack,
}

impl ConcernHeadline {
    fn of(kind: ConcernKind) -> Self {
        match kind {
            ConcernKind::Promote => Self::Promote,
            ConcernKind::Cleanup => Self::Cleanup,
            ConcernKind::Certificate => Self::Certificate,
            ConcernKind::Login => Self::Login,
            ConcernKind::Shift => Self::Shift,
            ConcernKind::RollBack => Self::RollBack,
            _ => Self::WatchList,
        }
    }

    fn text(self, skill_count: usize) -> &'static str {
        match self {
            Self::WatchList if skill_count == 1 => "is on the watch list",
            Self::WatchList => "are on the watch list",
            Self::Certificate => "will soon need a new certificate",
            Self::Promote => "can be promoted",
            Self::Cleanup => "could not clean up",
            Self::Login if skill_count == 1 => "needs a new login",
            Self::Login => "need a new login",
            Self::Shift => "had a shift in routing",
            Self::RollBack => "should be rolled back",
        }
    }
}

/// The words that follow the name of one skill to state a concern, such as "should be rolled back".
pub(crate) fn concern_headline(kind: ConcernKind) -> &'static str {
    ConcernHeadline::of(kind).text(1)
}

/// "Digest: 3 skills had trouble, 1 with drift to accept".
fn digest_summary(notification: &Notification) -> String {
    let items = &notification.items;
    let number_of = |belongs: fn(&&NotificationItem) -> bool| items.iter().filter(belongs).count();
    let with_downtime = number_of(|item| item.downtime.is_some());
    // In a digest, only a skill with a drift has a message.
    let with_drift = number_of(|item| !item.alert.message.is_empty());
    let with_concerns = number_of(|item| !item.concerns.is_empty());

    let mut parts = Vec::new();
    for (number, what) in [
        (with_downtime, "had trouble"),
        (with_drift, "with drift to accept"),
        (with_concerns, "on the watch list"),
    ] {
        if number == 0 {
            continue;
        }
        if parts.is_empty() {
            parts.push(format!("{} {what}", count(number, "skill")));
        } else {
            parts.push(format!("{number} {what}"));
        }
    }
    parts.extend(notification.missing.as_ref().map(MissingReport::headline));
    format!("Digest: {}", parts.join(", "))
}
