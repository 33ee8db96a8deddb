//! The result of one probe, which `probe` hands to the engine.
//!
//! Secrets are removed before an observation is made. It describes one probe only: what that means
//! for the skill's status is for the engine to decide.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Duration, Hold, Timestamp, change};
use crate::wire::{Change, Reason, Seen};

/// Why a probe failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub message: String,
    /// How long the server asked callers to wait, as in a `Retry-After` header.
    #[serde(skip)]
    pub retry_after: Option<Duration>,
    /// Only part of a list could not be read, so the server is up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// No connection was made, as when it was refused. So the fault is not one endpoint's.
    #[serde(skip)]
    pub is_unsent: bool,
}

impl Failure {
    /// A complete failure, with no request to wait.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
            retry_after: None,
            is_partial: false,
            is_unsent: false,
        }
    }
}

/// What one probe found, with the explanation.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// The skill works, but its contract or its output has changed in the way described.
    Drift(String),
    Fail(Failure),
    /// It was deliberately not called, or no parameters were found that work.
    Skipped(Hold),
    /// The monitor itself failed, which counts neither for nor against the skill.
    Inconclusive(String),
}

/// The verdict on a skill that is on hold. One that no agent could use either fails without being
/// called.
impl From<Hold> for Verdict {
    fn from(hold: Hold) -> Self {
        match hold.reason {
            Reason::Inconclusive => Self::Inconclusive(hold.message),
            reason if Hold::is_fault(reason) => Self::Fail(Failure::new(reason, hold.message)),
            _ => Self::Skipped(hold),
        }
    }
}

impl Hold {
    /// Whether a skill that is held for this reason is faulty: it was removed, declares a broken
    /// schema, or is a function with no instance.
    pub fn is_fault(reason: Reason) -> bool {
        matches!(
            reason,
            Reason::Removed | Reason::Schema | Reason::Unreachable
        )
    }

    /// Whether a skill that is held for this reason is in service, and only cannot be probed.
    pub fn leaves_in_service(reason: Reason) -> bool {
        matches!(
            reason,
            Reason::SideEffects | Reason::NeedsParams | Reason::NoCall | Reason::Unsupported
        )
    }
}

impl Verdict {
    /// The published reason, which is `None` for a pass.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Pass => None,
            Self::Drift(_) => Some(Reason::Drift),
            Self::Fail(Failure { reason, .. }) | Self::Skipped(Hold { reason, .. }) => {
                Some(*reason)
            }
            Self::Inconclusive(_) => Some(Reason::Inconclusive),
        }
    }

    /// The explanation, which is empty for a pass.
    pub fn message(&self) -> &str {
        match self {
            Self::Pass => "",
            Self::Drift(message)
            | Self::Inconclusive(message)
            | Self::Fail(Failure { message, .. })
            | Self::Skipped(Hold { message, .. }) => message,
        }
    }

    /// The verdict without its explanation.
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Pass => Outcome::Pass,
            Self::Drift(_) => Outcome::Drift,
            Self::Fail(_) => Outcome::Fail,
            Self::Skipped(hold) if hold.reason == Reason::NeedsLogin => Outcome::Inconclusive,
            Self::Skipped(_) => Outcome::Skipped,
            Self::Inconclusive(_) => Outcome::Inconclusive,
        }
    }
}

/// The kind of a [`Verdict`], ordered from the worst to the least interesting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Fail,
    Drift,
    Inconclusive,
    Pass,
    Skipped,
}

impl Outcome {
    /// The word for it in JSON and in the history.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fail => "fail",
            Self::Drift => "drift",
            Self::Inconclusive => "inconclusive",
            Self::Pass => "pass",
            Self::Skipped => "skipped",
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The verdict of one probe, and what was measured on the way.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub verdict: Verdict,
    /// The mean over the calls that were made.
    pub latency_ms: Option<f64>,
    /// The size of all its outputs together.
    pub reply_bytes: Option<usize>,
    /// Whether every output was empty.
    pub is_empty: bool,
    /// How much this probe showed of the skill, if anything.
    pub seen: Option<Seen>,
    /// How the outputs depart from their schema in a way that is tolerated.
    pub schema_remark: Option<String>,
    /// When the TLS certificate of the target expires.
    pub certificate_expiry: Option<Timestamp>,
    /// Everything that differs from the baseline at present.
    pub changes: Vec<Change>,
    /// The changes to announce: all of them if any has not been announced yet, and otherwise none.
    pub changes_to_announce: Vec<Change>,
    /// Something differs, but another probe should confirm it before it is reported.
    pub wants_confirmation: bool,
    /// It is kept only for a probe that a user asked for and is waiting on.
    pub detail: Option<Box<ProbeDetail>>,
}

/// The parameters and outputs of a probe, for showing to the user or for pinning.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProbeDetail {
    pub params: Option<Value>,
    pub output: Option<Value>,
    pub fingerprint: Option<String>,
    /// One for each case that gave an output.
    pub samples: Vec<CaseSample>,
}

/// One call of a test case, and its output.
#[derive(Clone, Debug, PartialEq)]
pub struct CaseSample {
    /// The parameters that were sent.
    pub params: Value,
    /// Whether skillwatch made up the parameters, as opposed to reading them from the config.
    pub is_generated: bool,
    /// What the skill returned.
    pub output: Value,
    /// The output was joined from several content blocks of a tool's result.
    pub has_several_blocks: bool,
}

impl Observation {
    /// Adds the changes in the skill's declared contract, which are known whether or not it was
    /// called. A `drift` message replaces the verdict only if that was a pass or a skip.
    pub fn add_contract_changes(&mut self, changes: Vec<Change>, drift: Option<String>) {
        if let (Verdict::Pass | Verdict::Skipped(_), Some(drift)) = (&self.verdict, drift) {
            self.verdict = Verdict::Drift(drift);
        }
        self.changes.extend(changes);
        change::sort_and_dedup(&mut self.changes);
    }
}

impl From<Verdict> for Observation {
    fn from(verdict: Verdict) -> Self {
        let is_uncalled = verdict.reason().is_some_and(Hold::leaves_in_service);
        Self {
            seen: is_uncalled.then_some(Seen::Listing),
            verdict,
            latency_ms: None,
            reply_bytes: None,
            is_empty: false,
            schema_remark: None,
            certificate_expiry: None,
            changes: Vec::new(),
            changes_to_announce: Vec::new(),
            wants_confirmation: false,
            detail: None,
        }
    }
}
