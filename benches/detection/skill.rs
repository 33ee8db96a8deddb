//! A simulated skill, with random failures, lognormal latency and a short blip about once an hour.
//!
//! All times in this benchmark are milliseconds since the start of a simulation. The skill does not
//! know which monitor calls it, and calls must come in order of time.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const TIMEOUT_MS: f64 = 10_000.0;
/// How long a call takes to fail.
const FAILURE_MS: f64 = 50.0;

/// Which of a skill's failures are refused connections.
#[derive(Clone, Copy, PartialEq)]
pub enum Refusals {
    Never,
    /// Its blips are restarts.
    InBlips,
    Always,
}

/// How a skill answers during one phase of a scenario.
#[derive(Clone, Copy)]
pub struct Behaviour {
    pub failure_rate: f64,
    pub median_ms: f64,
    /// The scale of the noise in ln(latency).
    pub sigma: f64,
    /// Whether the noise follows Student's t with three degrees of freedom, and not the normal.
    pub has_heavy_tails: bool,
    pub refusals: Refusals,
}

pub const HEALTHY: Behaviour = Behaviour {
    failure_rate: 0.01,
    median_ms: 300.0,
    sigma: 0.35,
    has_heavy_tails: false,
    refusals: Refusals::Never,
};
/// Healthy, and its blips refuse connections.
pub const RESTARTING: Behaviour = Behaviour {
    refusals: Refusals::InBlips,
    ..HEALTHY
};
/// It refuses every connection.
pub const REFUSING: Behaviour = Behaviour {
    failure_rate: 1.0,
    refusals: Refusals::Always,
    ..HEALTHY
};
/// Every call times out.
pub const HANGING: Behaviour = Behaviour {
    failure_rate: 0.0,
    median_ms: 1e9,
    ..HEALTHY
};

/// Healthy, but for the failure rate.
pub fn failing(failure_rate: f64) -> Behaviour {
    Behaviour {
        failure_rate,
        ..HEALTHY
    }
}

/// A seeded source of the distributions that the simulation draws from.
pub struct Random(Xoshiro256PlusPlus);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// A source of its own, for another part of the simulation.
    pub fn split(&mut self) -> Self {
        Self::new(self.0.random())
    }

    /// Uniform, with both ends included.
    pub fn between(&mut self, min: i64, max: i64) -> i64 {
        self.0.random_range(min..=max)
    }

    /// Exponential with a mean of 1, which gives the gaps of a Poisson process.
    pub fn exponential(&mut self) -> f64 {
        -(1.0 - self.0.random::<f64>()).ln()
    }

    /// Standard normal, by the Box-Muller transform.
    fn normal(&mut self) -> f64 {
        (2.0 * self.exponential()).sqrt() * (std::f64::consts::TAU * self.0.random::<f64>()).cos()
    }

    /// Student's t(3): a normal over the root of a scaled chi-squared with three degrees of
    /// freedom.
    fn student_3(&mut self) -> f64 {
        self.normal() / ((2.0 * self.exponential() + self.normal().powi(2)) / 3.0).sqrt()
    }
}

/// How one call went.
pub struct CallResult {
    pub has_passed: bool,
    pub is_refused: bool,
    pub latency_ms: f64,
}

/// A skill whose behaviour changes at set times.
pub struct SimulatedSkill {
    pub random: Random,
    /// The phases still to come, each with its start. The earliest is last.
    phases: Vec<(i64, Behaviour)>,
    current: Behaviour,
    /// The next stretch in which every call fails.
    blip: std::ops::Range<i64>,
}

impl SimulatedSkill {
    /// `phases` gives the behaviour from each time on, the earliest first.
    pub fn new(random: Random, mut phases: Vec<(i64, Behaviour)>) -> Self {
        phases.reverse();
        Self {
            random,
            phases,
            current: HEALTHY,
            blip: 0..0,
        }
    }

    pub fn without_blips(self) -> Self {
        Self {
            blip: i64::MAX..i64::MAX,
            ..self
        }
    }

    pub fn call(&mut self, at: i64) -> CallResult {
        while let Some((_, behaviour)) = self.phases.pop_if(|phase| phase.0 <= at) {
            self.current = behaviour;
        }
        while self.blip.end <= at {
            let start = self.blip.start + (self.random.exponential() * HOUR as f64) as i64;
            self.blip = start..start + self.random.between(SECOND, 10 * SECOND);
        }
        if self.blip.contains(&at) || self.random.0.random_bool(self.current.failure_rate) {
            return CallResult {
                has_passed: false,
                is_refused: match self.current.refusals {
                    Refusals::Never => false,
                    Refusals::InBlips => self.blip.contains(&at),
                    Refusals::Always => true,
                },
                latency_ms: FAILURE_MS,
            };
        }
        let noise = if self.current.has_heavy_tails {
            self.random.student_3()
        } else {
            self.random.normal()
        };
        let latency_ms = self.current.median_ms * (self.current.sigma * noise).exp();
        CallResult {
            has_passed: latency_ms < TIMEOUT_MS,
            is_refused: false,
            latency_ms: latency_ms.min(TIMEOUT_MS),
        }
    }
}
