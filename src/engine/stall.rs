//! Time in which the monitor itself stood still, and the results that it spoiled.

use super::{Engine, Job};
use crate::check::{Observation, Verdict};
use crate::wire::Reason;

/// A stall spoils a probe if it took up one part in so many of it.
const SPOILING_SHARE: i64 = 10;
/// After a stall this long, connections have been dropped and the network may still be coming up.
const BLACKOUT_MS: i64 = 5000;
const WAKING_MS: i64 = 60_000;

#[derive(Default)]
pub struct Stalls {
    pub total_ms: i64,
    woke_at: Option<i64>,
}

impl Engine {
    /// The monitor did not run for `lost_ms`: the machine was overloaded, paused or asleep.
    pub fn handle_stall(&mut self, now: i64, lost_ms: i64) {
        self.stalls.total_ms += lost_ms;
        if lost_ms >= BLACKOUT_MS {
            self.stalls.woke_at = Some(now);
        }
    }

    /// Takes out of an observation whatever a stall could have caused.
    pub fn discount_stalls(&self, now: i64, job: &Job, observation: &mut Observation) {
        let lost_ms = self.stalls.total_ms - job.stalled_before;
        let is_spoiled = lost_ms > 0 && lost_ms * SPOILING_SHARE >= now - job.started;
        let is_waking = self.stalls.woke_at.zip(self.entries.get(&job.key)).is_some_and(|(at, entry)| {
            (0..entry.pace(now, self.sampler.cycle_ms()).scaled(WAKING_MS)).contains(&(job.started - at))
        });
        if !is_spoiled && !is_waking {
            return;
        }
        observation.latency_ms = None;
        if let Verdict::Fail(failure) = &observation.verdict
            && matches!(failure.reason, Reason::Timeout | Reason::Unreachable)
        {
            observation.verdict =
                Verdict::Inconclusive(format!("this machine was overloaded or asleep: {}", failure.message));
        }
    }
}
