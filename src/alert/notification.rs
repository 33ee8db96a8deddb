//! What a notification has to say and to whom, as `policy` makes it and `render` reads it. It is
//! plain data, with no wording.

use serde::{Deserialize, Serialize};

use super::profile::SkillProfile;
use super::skill_alert::Alert;
use crate::model::Duration;
use crate::search::MissingReport;
use crate::wire::Concern;

/// Why a notification is sent. The names are public: templates, webhooks and mail filters see them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NotificationKind {
    /// The first notification about an incident.
    #[default]
    Fault,
    /// An incident that the receiver knows of has grown, got worse or changed its reason.
    Update,
    /// An incident still lasts after `remind_every`.
    Reminder,
    /// Some or all of an incident's alerts are resolved.
    Recovery,
    /// There are notices: drifts, or concerns such as a place on the watch list.
    Change,
    /// The scheduled summary.
    Digest,
    /// `skillwatch alert-test` was run.
    Test,
}

impl NotificationKind {
    /// Every kind, for trying a template on each.
    pub(super) const ALL: [Self; 7] = [
        Self::Fault,
        Self::Update,
        Self::Reminder,
        Self::Recovery,
        Self::Change,
        Self::Digest,
        Self::Test,
    ];

    /// The public name, which is the same as in JSON.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Fault => "fault",
            Self::Update => "update",
            Self::Reminder => "reminder",
            Self::Recovery => "recovery",
            Self::Change => "change",
            Self::Digest => "digest",
            Self::Test => "test",
        }
    }
}

/// Something to tell one or more receivers, before it is put into words.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notification {
    /// It is unique across daemons and restarts.
    pub id: String,
    /// The `id` of the first notification about the same incident, if this is a later one.
    pub thread: Option<String>,
    pub kind: NotificationKind,
    /// The mail addresses and the names of the webhooks that get it.
    pub to: Vec<String>,
    /// The skills that it is about.
    pub items: Vec<NotificationItem>,
    /// With a recovery or an update: the incident's other skills, which are still broken.
    pub remaining: Vec<NotificationItem>,
    /// With a digest: the requests that gateways found no skill for, if there are new ones.
    pub missing: Option<MissingReport>,
}

/// What a notification says of one skill.
#[derive(Clone, Debug, Default)]
pub(crate) struct NotificationItem {
    pub skill: String,
    pub profile: SkillProfile,
    /// A copy of the skill's alert. A notice or a digest fills in only the fields that it shows.
    pub alert: Alert,
    /// Why the skill is on the watch list, or what else needs attention.
    pub concerns: Vec<Concern>,
    /// Only a digest has this.
    pub downtime: Option<Downtime>,
}

/// How a skill spent the time since the last digest.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Downtime {
    pub faulty: Duration,
    pub degraded: Duration,
    /// All the time in which its status was known.
    pub watched: Duration,
}

impl Downtime {
    /// The share of the watched time in which the skill was not faulty, from 0 to 1.
    pub(crate) fn availability(self) -> f64 {
        let watched = self.watched.max(Duration::MILLISECOND);
        1.0 - self.faulty.div_duration_f64(watched)
    }
}
