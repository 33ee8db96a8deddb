//! A sliding window of a skill's latest probes, and the metrics that are computed from it.
//!
//! The window is much of what a skill costs in memory, so each sample is packed into eight bytes.
//! It only holds and summarizes results, and draws no conclusion from them.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use statrs::statistics::{Data, OrderStatistics, Statistics};

use super::latency::LATENCY_FLOOR_MS;
use crate::engine::stats::{Mean, rounded};
use crate::model::{Duration, Timestamp, serde_as_array};
use crate::wire::Metrics;

/// How long a sample is kept, before scaling to the skill's interval.
pub(crate) const WINDOW_LENGTH: Duration = Duration::from_hours(1);
pub(crate) const MAX_WINDOW_SAMPLES: usize = 128;
/// This many are kept however old they are, so that a seldom probed skill still has a score.
const MIN_WINDOW_SAMPLES: usize = 10;
/// How many of the latest latencies stand for the present one.
const RECENT_SAMPLES: usize = 9;

/// The bits of a packed sample that hold the latency.
const LATENCY_BITS: u32 = 22;
const LATENCY_MASK: u64 = (1 << LATENCY_BITS) - 1;
/// The latency bits of a probe that failed. As a float they would be a NaN.
const FAILED: u64 = LATENCY_MASK;
/// The low bits of an `f32` that do not fit. Its sign bit is always zero, and is dropped too.
const DROPPED_BITS: u32 = 9;

/// When one probe started, and how long it took.
#[derive(Clone, Copy, Debug)]
pub struct ProbeSample {
    /// When the probe began.
    pub started: Timestamp,
    /// `None` if it failed.
    pub latency_ms: Option<f32>,
}

serde_as_array!(ProbeSample {
    started,
    latency_ms
});

/// A [`ProbeSample`] in half the room: 42 bits of time, and then the top 22 bits of the latency,
/// which keep four significant digits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(from = "ProbeSample", into = "ProbeSample")]
struct PackedSample(u64);

impl From<ProbeSample> for PackedSample {
    fn from(
        ProbeSample {
            started,
            latency_ms,
        }: ProbeSample,
    ) -> Self {
        let latency = match latency_ms {
            Some(ms) => {
                // `abs` clears the sign of a negative zero. Adding half a step rounds to nearest.
                let bits = ms.max(0.0).abs().to_bits();
                u64::from((bits + (1 << (DROPPED_BITS - 1))) >> DROPPED_BITS)
            }
            None => FAILED,
        };
        Self(started.as_millis().max(0).cast_unsigned() << LATENCY_BITS | latency)
    }
}

impl From<PackedSample> for ProbeSample {
    fn from(packed: PackedSample) -> Self {
        Self {
            started: packed.started(),
            latency_ms: packed.latency_ms(),
        }
    }
}

impl PackedSample {
    fn started(self) -> Timestamp {
        Timestamp::from_millis((self.0 >> LATENCY_BITS).cast_signed())
    }

    fn latency_ms(self) -> Option<f32> {
        match self.0 & LATENCY_MASK {
            FAILED => None,
            bits => Some(f32::from_bits((bits as u32) << DROPPED_BITS)),
        }
    }
}

/// A skill's latest probes, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ProbeWindow(VecDeque<PackedSample>);

impl ProbeWindow {
    /// Adds a probe, with no latency if it failed, and drops those older than `max_age`.
    pub(crate) fn push(&mut self, now: Timestamp, latency_ms: Option<f64>, max_age: Duration) {
        while let Some(oldest) = self.0.front() {
            let is_full = self.0.len() >= MAX_WINDOW_SAMPLES;
            let has_expired =
                self.0.len() >= MIN_WINDOW_SAMPLES && now - oldest.started() >= max_age;
            if !is_full && !has_expired {
                break;
            }
            self.0.pop_front();
        }
        let sample = ProbeSample {
            started: now,
            latency_ms: latency_ms.map(|ms| ms as f32),
        };
        self.0.push_back(sample.into());
    }

    fn latencies(&self) -> impl DoubleEndedIterator<Item = f64> {
        self.0
            .iter()
            .filter_map(|sample| sample.latency_ms().map(f64::from))
    }

    /// The last `limit` probes, oldest first.
    pub(crate) fn latest(&self, limit: usize) -> Vec<ProbeSample> {
        let skipped = self.0.len().saturating_sub(limit);
        let latest = self.0.iter().skip(skipped);
        latest.copied().map(ProbeSample::from).collect()
    }

    /// The latency of the last probe that passed.
    pub(crate) fn last_latency_ms(&self) -> Option<f64> {
        self.latencies().next_back()
    }

    /// The latencies of the last few probes that passed.
    pub(crate) fn recent_latencies_ms(&self) -> Data<Vec<f64>> {
        Data::new(self.latencies().rev().take(RECENT_SAMPLES).collect())
    }

    pub(crate) fn mean_latency_ms(&self) -> Mean {
        let samples = self.latencies().count() as f64;
        Mean {
            value: self.latencies().sum::<f64>() / samples,
            samples,
        }
    }

    pub(crate) fn probe_count(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn failure_count(&self) -> usize {
        self.0.len() - self.latencies().count()
    }

    /// The published figures that come from probes.
    pub(crate) fn metrics(&self) -> Metrics {
        let failure_rate = self.failure_count() as f64 / self.probe_count() as f64;
        let mut latencies = Data::new(self.latencies().collect::<Vec<_>>());
        // Swings below the floor do not make a skill unsteady.
        let floored = || self.latencies().map(|ms| ms.max(LATENCY_FLOOR_MS));
        Metrics {
            samples: self.probe_count() as u32,
            success_rate: rounded(1.0 - failure_rate, 4),
            latency_p50_ms: rounded(latencies.median(), 2),
            latency_p95_ms: rounded(latencies.percentile(95), 2),
            latency_cv: rounded(floored().std_dev() / floored().mean(), 3),
            ..Metrics::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_packed_sample_keeps_its_time_and_four_digits(
            at in 0..4_000_000_000_000_i64,
            ms in prop::option::of(0.0..1e7_f32),
        ) {
            let at = Timestamp::from_millis(at);
            let sample = ProbeSample { started: at, latency_ms: ms };
            let same = ProbeSample::from(PackedSample::from(sample));
            let (same_at, same_ms) = (same.started, same.latency_ms);
            prop_assert_eq!((same_at, same_ms.is_some()), (at, ms.is_some()));
            prop_assert!(ms.zip(same_ms).is_none_or(|(ms, same)| (ms - same).abs() <= ms * 5e-5));
        }
    }
}
