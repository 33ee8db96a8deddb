//! Limits how many requests a server gets at once, and records which of them overlapped.
//!
//! Requests may overlap until the server shows that it cannot keep them apart. It is then in serial
//! mode for a while, and gets one at a time. Nothing here knows what a request is.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard, Semaphore, SemaphorePermit};

/// A request that takes longer gives its slot to another, so that hanging tools keep no others out.
const MAX_SLOT_TIME: Duration = Duration::from_millis(500);
/// Serial mode ends after this many requests during which no tool is hanging.
const SERIAL_MODE_REQUESTS: u32 = 200;

/// Whether a request may overlap with others.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Isolation {
    /// It may, unless the server is in serial mode.
    Shared,
    Exclusive,
}

/// Admits the requests to one server.
pub(crate) struct ConcurrencyLimiter {
    slots: Semaphore,
    /// Held for reading by requests that may overlap, and for writing by one that runs alone.
    exclusion: RwLock<()>,
    /// Tools that are known to hang queue here before they ask to run alone, so that other requests
    /// wait for one of them at most.
    hanging_queue: Semaphore,
    state: Mutex<LimiterState>,
}

#[derive(Default)]
struct LimiterState {
    /// Requests are numbered from 1 in the order in which they are admitted.
    last_admitted: u64,
    /// The highest number of a request that got its answer.
    last_answered: u64,
    running: u64,
    /// The tools whose last call timed out.
    hanging_tools: HashSet<String>,
    /// The server is in serial mode while this is above zero.
    serial_requests_left: u32,
}

/// The right to send one request, which lasts until it is dropped.
pub(crate) struct RequestPermit<'a> {
    limiter: &'a ConcurrencyLimiter,
    number: u64,
    /// Other requests were running when this one was admitted.
    joined_others: bool,
    is_known_to_hang: bool,
    locks: HeldLocks<'a>,
}

#[derive(Default)]
struct HeldLocks<'a> {
    slot: Option<SemaphorePermit<'a>>,
    _shared: Option<RwLockReadGuard<'a, ()>>,
    _exclusive: Option<RwLockWriteGuard<'a, ()>>,
    _hanging_queue: Option<SemaphorePermit<'a>>,
}

impl ConcurrencyLimiter {
    /// Up to `max_concurrent` quick requests may overlap. Slow ones do not count.
    pub(crate) fn new(max_concurrent: usize) -> Self {
        Self {
            slots: Semaphore::new(max_concurrent),
            exclusion: RwLock::default(),
            hanging_queue: Semaphore::new(1),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, LimiterState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until a request for `tool` may be sent.
    pub(crate) async fn acquire(&self, tool: &str, isolation: Isolation) -> RequestPermit<'_> {
        let is_known_to_hang = self.state().hanging_tools.contains(tool);
        let is_serial = self.state().serial_requests_left > 0;
        let mut locks = HeldLocks::default();
        if isolation == Isolation::Exclusive || is_serial {
            if is_known_to_hang {
                locks._hanging_queue = self.hanging_queue.acquire().await.ok();
            }
            locks._exclusive = Some(self.exclusion.write().await);
        } else {
            locks.slot = self.slots.acquire().await.ok();
            locks._shared = Some(self.exclusion.read().await);
        }
        let mut state = self.state();
        state.last_admitted += 1;
        state.running += 1;
        RequestPermit {
            limiter: self,
            number: state.last_admitted,
            joined_others: state.running > 1,
            is_known_to_hang,
            locks,
        }
    }

    /// Makes the coming requests run one at a time.
    pub(crate) fn start_serial_mode(&self) {
        self.state().serial_requests_left = SERIAL_MODE_REQUESTS;
    }

    /// Records how a request for `tool` ended, after any retry.
    pub(crate) fn record_outcome(&self, tool: &str, timed_out: bool) {
        let mut state = self.state();
        if timed_out {
            state.hanging_tools.insert(tool.to_owned());
        } else {
            state.hanging_tools.remove(tool);
        }
        if state.hanging_tools.is_empty() {
            state.serial_requests_left = state.serial_requests_left.saturating_sub(1);
        }
    }
}

impl RequestPermit<'_> {
    /// Runs the request, and frees its slot after [`MAX_SLOT_TIME`].
    pub(crate) async fn run<T>(&mut self, mut request: impl Future<Output = T> + Unpin) -> T {
        if let Ok(answer) = tokio::time::timeout(MAX_SLOT_TIME, &mut request).await {
            return answer;
        }
        self.locks.slot = None;
        request.await
    }

    /// Records that the server answered, and so was not blocked by any earlier request.
    pub(crate) fn record_answer(&self) {
        let mut state = self.limiter.state();
        state.last_answered = state.last_answered.max(self.number);
    }

    /// Whether any other request has been under way at the same time as this one.
    pub(crate) fn has_overlapped(&self) -> bool {
        self.joined_others || self.limiter.state().last_admitted > self.number
    }

    /// Whether it may have spent its time in the server's queue: it started behind others, and no
    /// later request has shown by its answer that the server works in parallel.
    pub(crate) fn may_have_queued(&self) -> bool {
        self.joined_others
            && !self.is_known_to_hang
            && self.limiter.state().last_answered < self.number
    }
}

impl Drop for RequestPermit<'_> {
    fn drop(&mut self) {
        self.limiter.state().running -= 1;
    }
}
