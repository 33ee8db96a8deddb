//! Turns the probe results of one skill into a status.
//!
//! [`ProbeHealth`] is the way in. It feeds each result to change detectors for failures and for
//! latency, which are CUSUM tests, and keeps the recent results for the metrics. docs/health.md
//! gives the formulas. The constants were tuned on the scenarios in benches/detection, so run that
//! benchmark after changing one.
//!
//! The detectors see one skill's probes and nothing else. They must not know of other skills, of
//! routers' reports, or of when the next probe is due.

mod cusum;
mod failures;
mod health;
mod latency;
mod messages;
mod trend;
mod window;

pub(super) use failures::{MIN_OUTAGE, RECOVERY};
pub(super) use health::{ExtraProbeReason, ProbeHealth};
pub(super) use latency::{LATENCY_FLOOR_MS, MAX_LATENCY_CLEAR_RATIO};
pub use window::ProbeSample;
#[cfg(test)]
pub(super) use window::ProbeWindow;
pub(super) use window::{MAX_WINDOW_SAMPLES, WINDOW_LENGTH};

use super::time_scale::TimeScale;
use crate::model::{Plan, Timestamp};
use crate::wire::{Reason, Status};

/// What the detectors need to know about a probe besides its result.
#[derive(Clone, Copy)]
pub(crate) struct ProbeContext<'a> {
    pub started: Timestamp,
    /// False for an extra probe. Those cluster around bad moments, so baselines are not learned
    /// from them.
    pub is_routine: bool,
    pub plan: &'a Plan,
    pub scale: TimeScale,
}

/// The status that some evidence calls for, and the reason if that is not `normal`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Assessment {
    pub status: Status,
    pub reason: Option<Reason>,
}

impl Assessment {
    pub(crate) const NORMAL: Self = Self {
        status: Status::Normal,
        reason: None,
    };

    pub(crate) fn unknown(reason: Reason) -> Self {
        Self::new(Status::Unknown, reason)
    }

    pub(crate) fn degraded(reason: Reason) -> Self {
        Self::new(Status::Degraded, reason)
    }

    pub(crate) fn faulty(reason: Reason) -> Self {
        Self::new(Status::Faulty, reason)
    }

    fn new(status: Status, reason: Reason) -> Self {
        Self {
            status,
            reason: Some(reason),
        }
    }

    /// Whether the worst that can be said of the skill is that it is slow or erratic.
    pub(crate) fn is_about_latency(self) -> bool {
        matches!(self.reason, Some(Reason::Slow | Reason::Jitter))
    }
}
