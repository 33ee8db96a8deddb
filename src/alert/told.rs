//! What is wrong, and who knows. Stored as JSON: fields may be added, and none renamed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Silence;
use super::handover::Shared;
use crate::wire::{Change, Concern, Reason, Status};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Told {
    pub(super) troubles: BTreeMap<String, Trouble>,
    pub(super) incidents: BTreeMap<u64, Incident>,
    /// Unlike a status, these would not come up again after a restart.
    pub(super) findings: BTreeMap<String, Finding>,
    pub(super) silences: Vec<Silence>,
    pub(super) last_incident: u64,
    pub(super) last_silence: u32,
    pub(super) last_digest: Option<i64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) shared: BTreeMap<String, Shared>,
}

/// A skill that is faulty or degraded, or lately was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trouble {
    /// The latest that was bad.
    pub status: Status,
    pub reason: Option<Reason>,
    pub message: String,
    pub since: i64,
    /// When it last became news: it began, got worse, or began to flap.
    pub worsened: i64,
    pub last_onset: i64,
    /// As far as is known, it has not worked since. Taken soon after it worsened, while its probes still tell.
    pub last_well: Option<i64>,
    /// When it stopped being faulty, if it was.
    pub eased: Option<i64>,
    pub ending: Option<Ending>,
    /// How often it began, with no steady time between.
    pub onsets: u32,
    pub is_flapping: bool,
    /// Somebody has heard of a recovery.
    pub was_called_off: bool,
    pub changes: Vec<Change>,
    /// The faulty skill that it depends on, and is listed under.
    pub root: Option<String>,
    pub incident: Option<u64>,
    /// The worst status that each receiver knows of, and whether they know that it flaps.
    pub heard: BTreeMap<String, (Status, bool)>,
}

impl Trouble {
    pub fn is_faulty_now(&self) -> bool {
        self.status == Status::Faulty && self.ending.is_none()
    }

    /// What came before no longer counts towards flapping.
    pub fn forget_onsets(&mut self) {
        (self.onsets, self.is_flapping, self.was_called_off) = (self.ending.is_none().into(), false, false);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub at: i64,
    /// If not, it is no longer probed.
    pub has_recovered: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Incident {
    pub opened: i64,
    pub threads: BTreeMap<String, Thread>,
}

/// What one receiver got about an incident.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub first_mail: String,
    pub last_mail_at: i64,
    /// When each cause was last named in a mail with news.
    pub causes: BTreeMap<String, i64>,
}

impl Thread {
    pub fn with_first_causes(&self, most: usize) -> Self {
        let causes = self.causes.iter().take(most).map(|(cause, at)| (cause.clone(), *at)).collect();
        Self { first_mail: self.first_mail.clone(), last_mail_at: self.last_mail_at, causes }
    }
}

/// News that is not a status.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub at: i64,
    pub changes: Vec<Change>,
    pub concerns: Vec<Concern>,
}
