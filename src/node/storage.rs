//! What a node wants kept across restarts, and what it gets back at the next start.
//!
//! These types say what is stored. Only `store` knows how, and nothing here may mention SQL.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use smol_str::SmolStr;

use crate::alert::{AlertState, OutboxMessage};
use crate::config::Retention;
use crate::engine::SkillState;
use crate::model::Timestamp;
use crate::probe::{CallCounts, LearnedState};
use crate::registry::KnownTools;
use crate::wire::{DriftEvent, Record};

/// One change to the database.
pub(crate) enum StoreWrite {
    /// The snapshot of a skill that runs here.
    Skill(Arc<str>, Box<SkillSnapshot>),
    /// The snapshot of a skill that another node runs, as the JSON that it published.
    PeerSkill(Arc<str>, Box<RawSnapshot>),
    /// Drops the snapshot of a skill that is gone. Its history stays.
    ForgetSkill(Arc<str>),
    /// A source's last good list, or `None` when the source is gone.
    Listing(String, Option<Arc<KnownTools>>),
    /// The calls counted against the `max_calls_per_day` of a scope.
    Calls(String, CallCounts),
    Probe(Arc<str>, ProbeRow),
    /// A change of status.
    Status(Box<Record>),
    /// A record that another node may have published before. It counts as a change only if its
    /// status is not the last one stored.
    StatusIfChanged(Box<Record>),
    Drift(Box<DriftEvent>),
    /// The skill's drift was accepted at this time.
    DriftAccepted(Arc<str>, Timestamp),
    /// The routing tests that the skill broke during this time were accepted at its end.
    ReroutesAccepted(Arc<str>, Range<Timestamp>),
    /// New notifications, with the alert log that counts them as sent. They are one write, so that
    /// a crash neither loses a notification nor has it written twice.
    Alerts {
        notifications: Vec<OutboxMessage>,
        /// `None` only where the store has dropped it in favour of a later one.
        log: Option<Box<AlertState>>,
    },
    /// The notification with this key needs no more delivering.
    NotificationDone(String),
    /// The daemon ran without a break throughout this time.
    Uptime(Range<Timestamp>),
    HasPeers(bool),
    /// The number of this start.
    Epoch(u64),
    /// Adds the latest probes to the hourly summaries.
    RollUp,
    /// Drops the history that is too old at this time.
    Prune(Timestamp, Retention),
}

/// All that is needed to resume a skill, after a restart or on another node. A reader that needs
/// only one part, or only the JSON, chooses other types for the parts.
#[derive(Serialize, Deserialize)]
pub(crate) struct SkillSnapshot<S = SkillState, L = LearnedState> {
    pub state: S,
    pub learned: L,
}

/// A snapshot as the JSON that some node has published.
pub(crate) type RawSnapshot = SkillSnapshot<Box<RawValue>, Box<RawValue>>;

/// One probe in the history.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ProbeRow {
    pub at: DateTime<Utc>,
    /// The name of a `model::Outcome`.
    pub outcome: SmolStr,
    pub latency_ms: Option<f64>,
    /// The skill's health score just after the probe.
    pub score: Option<u8>,
    pub message: Option<String>,
}

/// What the last run left for this node.
#[derive(Default)]
pub(crate) struct SavedState {
    /// Whether it knew of other nodes. If so, it must not assume that every skill is its own.
    pub had_peers: bool,
    /// When it was last known to run.
    pub last_alive: Option<Timestamp>,
    /// By skill.
    pub states: HashMap<String, SkillState>,
    /// By skill.
    pub learned: HashMap<String, LearnedState>,
    /// Each source's last good list, by listing id.
    pub listings: HashMap<String, KnownTools>,
    /// What each receiver has been notified of.
    pub alert_log: AlertState,
}
