//! Learns a skill's usual latency, and detects when it has become slower or more erratic.
//!
//! Latency is roughly lognormal, so everything here works on ln(latency). The baseline is the
//! median and the median absolute deviation (MAD) of past samples, which outliers hardly move. Two
//! CUSUM tests run against it: one on the excess over the median, and one on the jump from each
//! sample to the next. Steps are in standard deviations, and are clipped so that no single spike
//! raises a flag.
//!
//! This file compares a skill only with its own past. `health.rs` applies the user's `max_latency`.

use serde::{Deserialize, Serialize};

use super::cusum::Cusum;
use crate::is_default;

/// Latencies below this count as this, because smaller differences do not matter to a caller.
pub(crate) const LATENCY_FLOOR_MS: f64 = 50.0;
/// A skill that is over its `max_latency` stays slow until it is down to this share of it, so that
/// one near the limit does not flap.
pub(crate) const MAX_LATENCY_CLEAR_RATIO: f64 = 0.9;

/// Each sample is stored in one byte, with this many steps per unit of ln(latency). That covers
/// the floor up to about eight minutes, in steps of under 4%.
const STEPS_PER_LN: f64 = 28.0;
/// Fewer samples save memory, but the rougher spread raises false flags on heavy-tailed latency.
const MAX_SAMPLES: usize = 1024;
/// A full baseline keeps only one sample in this many, which makes its memory about six days at one
/// probe a minute. A shorter memory would accept a slowdown as normal sooner.
const KEEP_ONE_IN: u32 = 8;
/// With fewer samples there is no baseline, and the tests do not run.
const MIN_SAMPLES: usize = 5;
/// With fewer samples the spread is a poor estimate, and gets a higher floor.
const MATURE_SAMPLES: usize = 32;
/// Floors on the spread. Without them, any small wobble of a very steady skill would be an alarm.
const MIN_SPREAD: f64 = 0.25;
const MIN_SPREAD_WHILE_YOUNG: f64 = 0.5;
/// Converts a MAD into the standard deviation of a normal distribution.
const MAD_TO_STD_DEV: f64 = 1.4826;

/// The sum at which a skill is slow. It takes at least five slow probes to reach, and ten quick
/// ones to clear.
const SLOW_LIMIT: f64 = 10.0;
const MIN_SLOW_STEP: f64 = -1.0;
const MAX_SLOW_STEP: f64 = 2.0;

/// The sum at which a skill is erratic. It takes at least twelve large jumps to reach.
const JITTER_LIMIT: f64 = 24.0;
/// A jump of this many standard deviations adds nothing. Smaller ones drain the sum.
const JITTER_ALLOWANCE: f64 = 2.0;
/// A larger jump counts as this many standard deviations.
const MAX_JUMP: f64 = 4.0;
/// Ordinary noise lifts the jitter sum about this far all the time, which is not worth extra
/// probes.
const JITTER_NOISE_LEVEL: f64 = 3.0;

/// One skill's latency baseline, and the two tests against it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LatencyDetector {
    /// The baseline, oldest first, in steps of [`STEPS_PER_LN`] above the floor.
    #[serde(with = "hex")]
    samples: Vec<u8>,
    /// Counts the samples that were subject to [`KEEP_ONE_IN`].
    #[serde(rename = "offered", skip_serializing_if = "is_default")]
    thinning_count: u32,
    /// The median of ln(latency).
    #[serde(rename = "centre")]
    median: f64,
    /// The standard deviation of ln(latency), estimated from the MAD.
    spread: f64,
    /// ln(latency) of the last probe.
    previous: Option<f64>,
    #[serde(skip_serializing_if = "is_default")]
    slow: Cusum,
    #[serde(skip_serializing_if = "is_default")]
    jitter: Cusum,
}

impl LatencyDetector {
    /// Runs both tests on the latency of a probe that passed. Only routine probes are added to the
    /// baseline, because extra ones cluster around bad moments.
    pub(crate) fn observe(&mut self, latency_ms: f64, is_routine: bool) {
        let ln_latency = latency_ms.max(LATENCY_FLOOR_MS).ln();
        if self.samples.len() >= MIN_SAMPLES {
            self.test_for_slowness(ln_latency);
            self.test_for_jitter(ln_latency);
        }
        self.previous = Some(ln_latency);
        if is_routine {
            self.learn(ln_latency);
        }
    }

    /// A probe counts as slow once it is over twice the median, and two standard deviations above.
    fn test_for_slowness(&mut self, ln_latency: f64) {
        let allowance = (2.0 * self.spread).max(std::f64::consts::LN_2);
        let excess = ln_latency - self.median - allowance;
        let step = (excess / self.spread).clamp(MIN_SLOW_STEP, MAX_SLOW_STEP);
        self.slow.step_and_flag(step, SLOW_LIMIT);
    }

    fn test_for_jitter(&mut self, ln_latency: f64) {
        if let Some(previous) = self.previous {
            let jump = (ln_latency - previous).abs() / self.spread;
            let step = jump.min(MAX_JUMP) - JITTER_ALLOWANCE;
            self.jitter.step_and_flag(step, JITTER_LIMIT);
        }
    }

    fn learn(&mut self, ln_latency: f64) {
        let is_full = self.samples.len() >= MAX_SAMPLES;
        // While a flag is raised, even a young baseline learns slowly. Otherwise it would soon take
        // the fault for normal.
        if is_full || self.is_slow() || self.is_erratic() {
            self.thinning_count = self.thinning_count.wrapping_add(1);
            if !self.thinning_count.is_multiple_of(KEEP_ONE_IN) {
                return;
            }
        }
        if is_full {
            self.samples.remove(0);
        }
        let sample = ((ln_latency - LATENCY_FLOOR_MS.ln()) * STEPS_PER_LN).round() as u8;
        self.samples.push(sample);

        let median = median_of(self.samples.iter().copied());
        let mad = median_of(self.samples.iter().map(|sample| sample.abs_diff(median)));
        let min_spread = if self.samples.len() < MATURE_SAMPLES {
            MIN_SPREAD_WHILE_YOUNG
        } else {
            MIN_SPREAD
        };
        self.median = LATENCY_FLOOR_MS.ln() + f64::from(median) / STEPS_PER_LN;
        self.spread = (MAD_TO_STD_DEV * f64::from(mad) / STEPS_PER_LN).max(min_spread);
    }

    /// The median latency of the baseline, once there is one. It is never below the floor.
    pub(crate) fn usual_ms(&self) -> Option<f64> {
        (self.samples.len() >= MIN_SAMPLES).then(|| self.median.exp())
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.slow.is_flagged
    }

    pub(crate) fn is_erratic(&self) -> bool {
        self.jitter.is_flagged
    }

    /// Whether a few more probes may raise or clear one of the two flags.
    pub(crate) fn may_change_soon(&self) -> bool {
        self.slow.contradicts_flag(0.0) || self.jitter.contradicts_flag(JITTER_NOISE_LEVEL)
    }
}

/// The upper median, found from a histogram so that nothing is sorted or allocated.
fn median_of(samples: impl ExactSizeIterator<Item = u8>) -> u8 {
    let middle = samples.len() / 2;
    let mut histogram = [0_u16; 256];
    for sample in samples {
        histogram[usize::from(sample)] += 1;
    }
    let mut seen = 0;
    for (value, count) in histogram.iter().enumerate() {
        seen += usize::from(*count);
        if seen > middle {
            return value as u8;
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn probe(detector: &mut LatencyDetector, latency_ms: f64, count: u32) {
        for _ in 0..count {
            detector.observe(latency_ms, true);
        }
    }

    #[test]
    fn a_lasting_slowdown_is_usual_after_half_of_six_days() {
        let mut detector = LatencyDetector::default();
        probe(&mut detector, 100.0, 2000);
        assert_eq!(detector.samples.capacity(), MAX_SAMPLES);
        probe(&mut detector, 400.0, 4000);
        assert!(detector.is_slow());
        probe(&mut detector, 400.0, 200);
        assert!(!detector.is_slow());
    }
}
