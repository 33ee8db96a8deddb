//! A skill's own sense of time: below one probe a minute, the detector's waits shrink with the interval.

const REFERENCE_INTERVAL_MS: i64 = 60_000;
const REPROBE_MS: i64 = 5000;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub interval_ms: i64,
}

impl Pace {
    /// `wait_ms` is the wait at one probe a minute.
    pub fn scaled(self, wait_ms: i64) -> i64 {
        wait_ms * self.interval_ms.min(REFERENCE_INTERVAL_MS) / REFERENCE_INTERVAL_MS
    }

    /// Rounded up, so that three of them always span the shortest outage.
    pub fn reprobe_ms(self) -> i64 {
        self.scaled(REPROBE_MS - 1) + 1
    }
}
