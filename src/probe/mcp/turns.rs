//! Who may talk to a server when. Requests overlap until the server shows that it cannot keep them apart.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tokio::sync::{Semaphore, SemaphorePermit};

/// Many servers work on one request at a time, where more would only queue and be measured as latency.
const AT_ONCE: u32 = 4;

pub struct Turns {
    places: Semaphore,
    is_serial: AtomicBool,
    taken: AtomicU64,
    running: AtomicU64,
    /// The latest turn that got its answer.
    answered: AtomicU64,
}

impl Default for Turns {
    fn default() -> Self {
        let places = Semaphore::new(AT_ONCE as usize);
        Self { places, is_serial: false.into(), taken: 0.into(), running: 0.into(), answered: 0.into() }
    }
}

pub struct Turn<'a> {
    turns: &'a Turns,
    number: u64,
    joined_others: bool,
    _places: Option<SemaphorePermit<'a>>,
}

impl Turns {
    pub async fn take(&self, alone: bool) -> Turn<'_> {
        let needed = if alone || self.is_serial.load(Relaxed) { AT_ONCE } else { 1 };
        let _places = self.places.acquire_many(needed).await.ok();
        let joined_others = self.running.fetch_add(1, Relaxed) > 0;
        Turn { turns: self, number: self.taken.fetch_add(1, Relaxed) + 1, joined_others, _places }
    }

    pub fn serve_one_at_a_time(&self) {
        self.is_serial.store(true, Relaxed);
    }
}

impl Turn<'_> {
    pub fn note_answer(&self) {
        self.turns.answered.fetch_max(self.number, Relaxed);
    }

    pub fn had_company(&self) -> bool {
        self.joined_others || self.turns.taken.load(Relaxed) > self.number
    }

    /// It started behind others, and nothing that started later has shown that the server works in parallel.
    pub fn may_have_queued(&self) -> bool {
        self.joined_others && self.turns.answered.load(Relaxed) < self.number
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.running.fetch_sub(1, Relaxed);
    }
}
