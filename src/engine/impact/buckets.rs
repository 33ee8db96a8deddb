//! Counts over a sliding window, in buckets of time.
//!
//! Buckets begin at round times, so that all nodes of a fleet drop the same calls at once.

use std::collections::VecDeque;

use super::ImpactCounts;
use crate::model::{Duration, Timestamp};

/// How far back a window reaches at least, and how long each of its buckets is.
#[derive(Clone, Copy)]
pub(super) struct BucketLayout {
    pub span: Duration,
    pub step: Duration,
}

impl BucketLayout {
    /// Where the window begins.
    pub(super) fn start(self, now: Timestamp) -> Timestamp {
        now.floor_to(self.step) - self.span
    }
}

/// The buckets that hold anything, with their starts, oldest first.
#[derive(Default)]
pub(super) struct CountBuckets(VecDeque<(Timestamp, ImpactCounts)>);

impl CountBuckets {
    pub(super) fn add(&mut self, now: Timestamp, layout: BucketLayout, counts: ImpactCounts) {
        self.drop_before(layout.start(now));
        let start = now.floor_to(layout.step);
        match self.0.back_mut() {
            // The last bucket begins later than this one if the clock was set back.
            Some((last, sum)) if *last >= start => sum.add(counts),
            _ => self.0.push_back((start, counts)),
        }
    }

    /// Gives true if there was anything to drop.
    pub(super) fn drop_before(&mut self, start: Timestamp) -> bool {
        let old = self.0.partition_point(|(at, _)| *at < start);
        self.0.drain(..old);
        old > 0
    }

    pub(super) fn sum_from(&self, start: Timestamp) -> ImpactCounts {
        let mut sum = ImpactCounts::default();
        for (at, counts) in &self.0 {
            if *at >= start {
                sum.add(*counts);
            }
        }
        sum
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
