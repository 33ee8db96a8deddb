//! Page's CUSUM (cumulative sum) change detector, with a ceiling and hysteresis.
//!
//! Each sample adds a step: positive if it speaks for a fault, and negative if against. The sum is
//! kept between zero and a limit. A flag is raised at the limit and cleared only at zero, so it
//! does not flap. A higher limit gives fewer false alarms, and slower detection and recovery.
//!
//! This file does not know what the steps measure. Each detector computes its own.

use serde::{Deserialize, Serialize};

use crate::is_default;

/// The running sum of one CUSUM test, and its flag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Cusum {
    #[serde(skip_serializing_if = "is_default")]
    pub level: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub is_flagged: bool,
    /// Whether the last step was negative.
    #[serde(skip_serializing_if = "is_default")]
    is_falling: bool,
    /// Whether there has been a positive step since the sum was last at zero or reset.
    #[serde(skip_serializing_if = "is_default")]
    has_risen: bool,
}

impl Cusum {
    /// A sum with a head start, which reaches its limit on less evidence.
    pub(crate) fn starting_at(level: f64) -> Self {
        Self {
            level,
            ..Self::default()
        }
    }

    /// Adds a step, and clears the flag at zero. Raising the flag is left to the caller.
    pub(crate) fn step(&mut self, step: f64, limit: f64) {
        self.level = (self.level + step).clamp(0.0, limit);
        self.is_falling = step < 0.0;
        self.has_risen = (self.has_risen || step > 0.0) && self.level > 0.0;
        self.is_flagged &= self.level > 0.0;
    }

    /// Adds a step, clears the flag at zero, and raises it at the limit.
    pub(crate) fn step_and_flag(&mut self, step: f64, limit: f64) {
        self.step(step, limit);
        self.is_flagged |= self.level >= limit;
    }

    /// Whether more samples may change the flag: it is raised and the sum is falling, or it is
    /// clear and the sum has risen above `noise_level`.
    pub(crate) fn contradicts_flag(&self, noise_level: f64) -> bool {
        if self.is_flagged {
            self.is_falling
        } else {
            self.has_risen && self.level > noise_level
        }
    }
}
