//! How often routers offer a skill as a candidate, and how often they call it, from day to day.
//!
//! Days are not calendar days: time counts only while the daemon runs and routers report. Usage
//! feeds the watch list and the detection of routing shifts, and must never affect the status.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use statrs::statistics::{Data, OrderStatistics};

use super::CallStats;
use crate::engine::stats::Proportion;
use crate::model::{Duration, Timestamp, serde_as_array};

pub(crate) const DAY: Duration = Duration::from_days(1);
const MAX_EARLIER_DAYS: usize = 28;
/// With fewer days before yesterday, there is no telling what a usual day is.
const MIN_EARLIER_DAYS: usize = 3;
/// Time is handed to the skills in steps of this length, because each step visits all of them.
const MAX_CLOCK_STEP: Duration = Duration::from_mins(10);
/// A longer gap between ticks is time in which the daemon did not run, and is not counted.
const MAX_TICK: Duration = Duration::from_mins(1);

/// Measures the time in which routers are reporting. While all of them are silent, that says
/// nothing about the use of any one skill.
#[derive(Default)]
pub(crate) struct UsageClock {
    last_report: Option<Timestamp>,
    /// Time that has been measured, and not yet handed to the skills.
    pending: Duration,
}

impl UsageClock {
    pub(crate) fn note_report(&mut self, now: Timestamp) {
        self.last_report = Some(now);
    }

    /// Counts the time since the last tick, if some router has reported within a day.
    ///
    /// Returns the time to add to each skill's [`Usage`], which is zero until a whole step has
    /// built up. A short `unused_limit` shortens the step, so that it is noticed in time.
    pub(crate) fn tick(
        &mut self,
        now: Timestamp,
        since_last_tick: Duration,
        unused_limit: Duration,
    ) -> Duration {
        let are_routers_reporting = self
            .last_report
            .is_some_and(|at| now - at < DAY && now > at);
        if are_routers_reporting {
            self.pending += since_last_tick.clamp(Duration::ZERO, MAX_TICK);
        }
        let step = MAX_CLOCK_STEP
            .min(unused_limit / 10)
            .max(Duration::MILLISECOND);
        if self.pending >= step {
            std::mem::take(&mut self.pending)
        } else {
            Duration::ZERO
        }
    }
}

/// One skill's use in one day.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct DayCounts {
    offered: f64,
    called: f64,
}

serde_as_array!(DayCounts { offered, called });

/// One skill's use over time. It is stored as JSON, so the serialized names are fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Usage {
    today: DayCounts,
    yesterday: DayCounts,
    /// How much of today has passed.
    #[serde(rename = "today_ms")]
    today_length: Duration,
    /// The offers on each day before yesterday, latest first.
    #[serde(rename = "earlier")]
    earlier_offers: VecDeque<f64>,
    /// False during the first day.
    has_yesterday: bool,
    /// The time since the last call.
    #[serde(rename = "unused_ms")]
    pub unused_for: Duration,
    /// All calls ever, out of all offers.
    pub lifetime: Proportion,
}

impl Usage {
    /// Counts reported offers and calls towards today.
    pub(crate) fn record(&mut self, stats: &CallStats) {
        self.today.offered += stats.offered;
        self.today.called += stats.calls();
        self.lifetime.count += stats.calls();
        self.lifetime.total += stats.offered;
        if stats.calls() > 0.0 {
            self.unused_for = Duration::ZERO;
        }
    }

    /// Adds time from the [`UsageClock`], and starts a new day when this one is full.
    pub(crate) fn advance(&mut self, elapsed: Duration) {
        self.today_length += elapsed;
        self.unused_for += elapsed;
        if self.today_length < DAY {
            return;
        }
        if self.has_yesterday {
            self.earlier_offers.push_front(self.yesterday.offered);
            self.earlier_offers.truncate(MAX_EARLIER_DAYS);
        }
        self.has_yesterday = true;
        self.yesterday = std::mem::take(&mut self.today);
        self.today_length = Duration::ZERO;
    }

    /// The calls of today and yesterday, out of their offers.
    pub(crate) fn recently_chosen(&self) -> Proportion {
        Proportion {
            count: self.today.called + self.yesterday.called,
            total: self.today.offered + self.yesterday.offered,
        }
    }

    /// Yesterday's offers, or today's if those are more already.
    pub(crate) fn latest_daily_offers(&self) -> f64 {
        self.yesterday.offered.max(self.today.offered)
    }

    /// The median of the offers on the days before yesterday, once there are enough of them.
    pub(crate) fn usual_daily_offers(&self) -> Option<f64> {
        if self.earlier_offers.len() < MIN_EARLIER_DAYS {
            return None;
        }
        Some(Data::new(Vec::from(self.earlier_offers.clone())).median())
    }
}
