//! The part of a skill that survives a restart, and moves with it between daemons.
//!
//! It is stored as JSON, which later releases read too. So a field may be added, but the serialized
//! name of one must never change, here or in any type inside it. Where and when it is stored is the
//! caller's business.

use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::detectors::ProbeHealth;
use super::releases::Trial;
use super::reports::{CallHealth, Traffic, Usage};
use super::reroutes::AnnouncedReroute;
use super::shifts::{RoutingMetadata, RoutingShift};
use crate::is_default;
use crate::model::{Duration, Failure, LazyBox, Timestamp};
use crate::wire::{Concern, FailedCall, Reason, Record, Seen, Status};

/// The clocks of two machines may differ by this much without either having been set back.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(5);
/// For so long, a state that was started from nothing gives way to an older one that turns up.
const YOUNG_STATE_AGE: Duration = Duration::from_days(1);

/// Everything that the engine has learned and decided about one skill.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SkillState {
    pub(super) health: ProbeHealth,
    /// The failure of something that it depends on: a tool's server, or a workflow's step.
    #[serde(rename = "server_outage", skip_serializing_if = "Option::is_none")]
    pub(super) dependency_outage: Option<Box<Failure>>,
    pub(super) status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reason: Option<Reason>,
    /// The status before the present one.
    pub(super) previous: Option<Status>,
    /// When the present status began.
    pub(super) since: Timestamp,
    /// The plan's `subject` when the baselines were learned, which shows if the call has changed.
    pub(super) subject: u32,
    /// The extra probes that have not been made up for yet; see `schedule/next_probe.rs`.
    #[serde(rename = "debt", skip_serializing_if = "is_default")]
    pub(super) probe_debt: f64,
    /// The end of the skill's last `Retry-After`. No probe is scheduled before then.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) not_before: Timestamp,
    /// When its last probe started.
    pub(super) last_started: Option<Timestamp>,
    /// How its declaration has drifted from its pin or baseline, in a sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) contract_drift: Option<String>,
    /// When the TLS certificate of its target expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) certificate_expiry: Option<Timestamp>,
    /// For a listing, that the end of its login has been reported, and it has not passed since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_reported_login: bool,
    /// The most that any probe of its present call has shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) seen: Option<Seen>,
    pub(super) traffic: Traffic,
    /// Only for a skill that routers have reported on while it was not probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) call_health: Option<Box<CallHealth>>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) usage: LazyBox<Usage>,
    #[serde(skip_serializing_if = "ThinVec::is_empty")]
    pub(super) watch_list: ThinVec<Concern>,
    #[serde(rename = "pitch")]
    pub(super) routing_metadata: Option<Box<RoutingMetadata>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) shift: Option<Box<RoutingShift>>,
    /// The routing tests that its changes have broken.
    #[serde(skip_serializing_if = "ThinVec::is_empty")]
    pub(super) reroutes: ThinVec<AnnouncedReroute>,
    /// Only for a gray version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) trial: Option<Box<Trial>>,
    /// Rises each time that a daemon starts to watch the skill.
    pub(super) epoch: u64,
    /// When a daemon started this state from nothing.
    #[serde(rename = "begun")]
    pub(super) created_at: Timestamp,
    /// Whether it has just come from another daemon, whose schedule should be continued.
    #[serde(skip)]
    pub(super) is_inherited: bool,
}

/// Who watched a skill before its state is resumed here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateOrigin {
    /// This daemon, or none.
    Local,
    /// Another daemon, whose schedule is kept.
    Inherited,
}

impl SkillState {
    /// Whether it is broken, or its probes give no evidence.
    pub fn is_troubled(&self) -> bool {
        self.status >= Status::Degraded
            || matches!(self.reason, Some(Reason::Stale | Reason::Inconclusive))
    }

    /// The state of a skill about which nothing is known.
    pub fn new(now: Timestamp) -> Self {
        Self {
            since: now,
            created_at: now,
            ..Self::default()
        }
    }

    /// The state with which to start watching a skill under `epoch`.
    ///
    /// `published` is the skill's last record, which may be newer than the `saved` state. If it
    /// shows an outage that the state lacks, the skill stays faulty until it has recovered here.
    pub fn resume(
        saved: Option<Self>,
        now: Timestamp,
        epoch: u64,
        published: Option<&Record>,
        origin: StateOrigin,
    ) -> Self {
        let missed_outage = published.filter(|record| {
            record.status == Status::Faulty
                && saved.as_ref().is_none_or(|saved| {
                    saved.status != Status::Faulty && saved.since < Timestamp::from(record.since)
                })
        });
        let mut state = saved.unwrap_or_else(|| Self::new(now));
        // The engine raises the epoch by one when the skill is added.
        state.epoch = epoch.saturating_sub(1);
        state.is_inherited = origin == StateOrigin::Inherited;
        if let Some(record) = missed_outage {
            if let Some(call) = &record.failed_call {
                let health = state.call_health.get_or_insert_default();
                health.note_failed_call(FailedCall::clone(call));
                health.begin_outage(now);
            } else {
                let reason = record.reason.unwrap_or(Reason::Error);
                let failure = Failure::new(reason, record.message.clone());
                state.health.adopt_outage(failure);
            }
            state.status = record.status;
            state.reason = record.reason;
            state.previous = record.previous;
            state.since = Timestamp::from(record.since);
        }
        state
    }

    /// Whether this state should replace `other`, because that was started from nothing a short
    /// while ago, by a daemon that did not know of this one.
    pub fn predates(&self, other: &Self, now: Timestamp) -> bool {
        self.created_at < other.created_at && now - other.created_at < YOUNG_STATE_AGE
    }

    /// Prepares this state to replace `other`. It keeps the later of their last probes, so that a
    /// skill that writes is not called again too soon.
    #[must_use]
    pub fn replacing(self, other: &Self) -> Self {
        Self {
            last_started: self.last_started.max(other.last_started),
            ..self
        }
    }

    /// The epoch under which the skill's records are published.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Repairs a state whose last probe lies in the future. The clock was set back since it was
    /// stored, so nothing says how old its evidence is, and it is treated as stale.
    pub(super) fn correct_future_times(&mut self, now: Timestamp) {
        let Some(last_started) = self.last_started else {
            return;
        };
        let ahead = last_started - now;
        if ahead > MAX_CLOCK_SKEW {
            self.last_started = Some(now);
            self.not_before -= ahead;
            self.health.fresh_until = Timestamp::EPOCH;
        }
    }
}
