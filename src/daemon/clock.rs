//! Wall time that runs evenly between ticks, and says when the real one jumped.

use std::time::Duration;

use tokio::time::Instant;

/// A smaller difference is ordinary clock steering.
const JUMP_MS: i64 = 2000;

pub struct Clock {
    anchor: Instant,
    anchor_ms: i64,
}

impl Clock {
    pub fn start() -> Self {
        Self { anchor: Instant::now(), anchor_ms: chrono::Utc::now().timestamp_millis() }
    }

    /// Milliseconds since the Unix epoch.
    pub fn now(&self) -> i64 {
        self.anchor_ms + self.anchor.elapsed().as_millis() as i64
    }

    pub fn instant_of(&self, ms: i64) -> Instant {
        self.anchor + Duration::from_millis(ms.saturating_sub(self.anchor_ms).max(0).cast_unsigned())
    }

    /// If the system clock was set, or the machine slept, follows it and gives by how much.
    pub fn take_jump(&mut self) -> Option<i64> {
        let fresh = Self::start();
        let jump_ms = fresh.now() - self.now();
        (jump_ms.abs() >= JUMP_MS).then(|| {
            *self = fresh;
            jump_ms
        })
    }
}
