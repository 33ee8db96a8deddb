//! What can be asked of a daemon, and what it responds.
//!
//! These types are sent as JSON over the control socket, between nodes, and in the HTTP API. The
//! two ends can be different releases, so fields may be added, and none renamed. Nothing here does
//! I/O.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::alert::{Cause, Silence};
use crate::engine::{Impact, SavedCalls};
use crate::fleet::FleetMember;
use crate::model::{Duration, ProbeResult, Verbosity};
use crate::node::{CommandOutcome, ProbeCounts, SkillFact, SkillListItem};
use crate::search::HeardLogs;
use crate::search::SearchAnswer;
use crate::store::history::{RecentHistory, Series, SkillHistory};
use crate::wire::{Record, RouterKind};

/// A question or a command. Where it takes patterns, they are names or globs, and none means all.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ControlRequest {
    /// How the daemon itself is doing.
    Daemon,
    /// The names of the fleet's skills, or only of those that this node probes.
    Names { own_only: bool },
    /// The records of these skills.
    Records(Vec<Arc<str>>),
    /// All records and the daemon's report. [`super::ask_in_process`] makes it of the three above.
    Overview,
    /// The same, for only the skills that this node probes.
    OwnOverview,
    /// One skill's record, definition and recent history.
    Skill(String),
    /// One skill's history during the last `span`.
    History {
        skill: String,
        #[serde(rename = "span_ms")]
        span: Duration,
        with_probes: bool,
    },
    /// The time series of these skills during the last `span`.
    Series {
        skills: Vec<String>,
        #[serde(rename = "span_ms")]
        span: Duration,
    },
    /// The best skills for a request, which must not be logged or stored.
    Search { query: String, top: usize },
    /// Probe the matching skills now, and return this much of each result.
    Probe(Vec<String>, Verbosity),
    /// Take what the matching skills do now as intended.
    Accept(Vec<String>),
    /// Read the lock file again, as it has changed.
    ReloadLock,
    /// Mute the alerts of the matching skills.
    Silence {
        patterns: Vec<String>,
        #[serde(rename = "for_ms")]
        duration: Duration,
        comment: String,
        /// Who asked for it.
        by: String,
    },
    /// End the silences with these ids.
    Expire(Vec<u32>),
    /// What gateways have told of the requests that nothing matched.
    Missing,
    /// Answer this without asking another node.
    Here(Box<ControlRequest>),
    /// The same, for a request that came from another node.
    Relayed(Box<ControlRequest>),
}

/// The response to a [`ControlRequest`], which is the variant of the same name if there is one.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ControlResponse {
    Daemon(Box<DaemonReport>),
    Names(Vec<Arc<str>>),
    Records(Vec<SkillListItem>),
    Overview(Box<Overview>),
    Skill(Box<SkillReport>),
    History(Box<SkillHistory>),
    Series(Vec<Series>),
    Search(Box<SearchAnswer>),
    Probe(Vec<ProbeResult>),
    Missing {
        heard: Arc<HeardLogs>,
        keep_requests: bool,
    },
    /// The outcome of each thing that a command asked for.
    Done(Vec<CommandOutcome>),
    /// Something is wrong with the request, such as an unknown name.
    Refused(String),
    /// The request was in order, but the daemon could not carry it out.
    Failed(String),
}

/// What `skillwatch status` and the status page show first.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Overview {
    /// Sorted by name.
    pub skills: Vec<SkillListItem>,
    pub daemon: DaemonReport,
}

/// How the daemon itself is doing.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct DaemonReport {
    /// `skillwatch params`, for this daemon's config.
    #[serde(default)]
    pub params_command: String,
    pub node: String,
    pub started: DateTime<Utc>,
    /// When this report was made.
    pub at: DateTime<Utc>,
    /// The address at which status is published.
    pub nats: String,
    /// Empty for a daemon on its own.
    pub fleet: Vec<FleetMember>,
    /// Whether status is reaching NATS.
    pub is_publishing: bool,
    /// How many events have yet to reach NATS.
    pub queued_events: usize,
    /// Whether the last write to the database succeeded.
    pub is_storing: bool,
    pub probes: ProbeCounts,
    /// Routine probes that were skipped, because the one before was still waiting or running.
    pub missed_probes: u64,
    /// Notifications in the outbox, counted once for each receiver.
    pub undelivered_mail: usize,
    /// Notifications delivered since the start, counted in the same way.
    pub delivered_mail: u64,
    pub silences: Vec<Silence>,
    /// How many maintenance windows are open now.
    pub open_maintenance: usize,
    pub reports: ReportCounts,
    /// The first of the routers and gateways that are connected, by name.
    #[serde(default)]
    pub routers: Vec<ConnectedRouter>,
    /// How many others are connected.
    #[serde(default)]
    pub more_routers: usize,
    #[serde(default)]
    pub saved: SavedCalls,
    /// What is wrong with the daemon itself, in sentences.
    #[serde(rename = "troubles")]
    pub problems: Vec<String>,
}

/// A router or a gateway, or several processes that share a name.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ConnectedRouter {
    pub name: String,
    pub kind: RouterKind,
    pub last_seen: DateTime<Utc>,
    /// Its calls of watched skills, for as long as it has been listed.
    pub calls: u64,
    /// Of those, the ones that failed.
    pub failed: u64,
}

/// What has become of routers' reports since the daemon started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReportCounts {
    /// Reported calls of skills that are watched.
    pub calls: u64,
    /// Of `calls`, those that were reported without credentials.
    #[serde(default)]
    pub anonymous: u64,
    /// Of `calls`, those that failed, by reports that count.
    #[serde(default)]
    pub failed: u64,
    /// Calls or turns that were kept from a broken skill, apart from those in `failed_over`.
    #[serde(default)]
    pub avoided: u64,
    /// Calls that a fallback answered.
    #[serde(default)]
    pub failed_over: u64,
    /// Reported calls of skills that are not watched.
    pub unknown_skill: u64,
    /// Messages that were no valid report.
    pub malformed: u64,
    /// Messages that were too large.
    pub oversized: u64,
    /// Messages that came too fast.
    pub flooding: u64,
    /// The first few names that are not watched, as a hint at a typo.
    pub unknown_names: Vec<String>,
}

impl ReportCounts {
    /// A sentence on the reports that were dropped, if any were.
    pub(crate) fn problem(&self) -> Option<String> {
        let unknown = format!(
            "calls of unknown skills, such as {}",
            self.unknown_names.join(", ")
        );
        let causes = [
            (self.malformed, "malformed"),
            (self.oversized, "oversized"),
            (self.flooding, "in a flood"),
            (
                self.anonymous,
                "calls from routers that cannot read `router.url` in `state_dir`",
            ),
            (self.unknown_skill, unknown.as_str()),
        ];
        let mut dropped = Vec::new();
        for (count, cause) in causes {
            if count > 0 {
                dropped.push(format!("{count} {cause}"));
            }
        }
        if dropped.is_empty() {
            return None;
        }
        Some(format!(
            "reports were dropped since the start: {}",
            dropped.join("; ")
        ))
    }
}

/// What `skillwatch status NAME` and a skill's page show.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SkillReport {
    #[serde(flatten)]
    pub record: Record,
    /// Why it is not normal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    /// Facts from its definition.
    pub about: Vec<SkillFact>,
    pub metadata: Map<String, Value>,
    /// The command that would settle its drift, if it has drifted.
    pub accept_command: Option<String>,
    pub history: RecentHistory,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub impact: Option<Impact>,
    /// Why `history` is empty, if it could not be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history_error: Option<String>,
}
