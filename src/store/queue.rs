//! The queue between those who write and the thread that makes the writes.
//!
//! Adding to it never waits for the disk. It stays bounded while the disk is stuck, by dropping
//! history and whatever a later write replaces, but never state or a notification. It knows no SQL.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::node::StoreWrite;

/// How long writes are left to gather, unless someone flushes them.
const MAX_BATCH_WAIT: Duration = Duration::from_secs(1);
/// With this many more writes waiting, the disk is taken to be stuck, and the queue is compacted.
const MAX_QUEUED_WRITES: usize = 250_000;
/// How many of the latest changes of status and drifts a compaction keeps.
const MAX_KEPT_EVENTS: usize = 10_000;

/// Writes that wait for the writer's thread.
#[derive(Default)]
pub(super) struct WriteQueue {
    state: Mutex<QueueState>,
    wake_writer: Condvar,
}

#[derive(Default)]
struct QueueState {
    writes: Vec<StoreWrite>,
    /// How many writes the last compaction left.
    compacted_len: usize,
    waiters: Vec<oneshot::Sender<()>>,
    is_flush_requested: bool,
    is_closed: bool,
    /// Why the last batch could not be written.
    error: Option<String>,
}

/// What comes with a batch of writes.
pub(super) struct BatchInfo {
    /// To be dropped once the writes have been attempted, which releases those who wait for that.
    pub waiters: Vec<oneshot::Sender<()>>,
    /// The queue has been closed.
    pub is_last: bool,
}

impl WriteQueue {
    /// Writes that are pushed together go into the same batch.
    pub(crate) fn push(&self, writes: impl IntoIterator<Item = StoreWrite>) {
        let mut state = self.lock();
        state.writes.extend(writes);
        if state.writes.len() > state.compacted_len + MAX_QUEUED_WRITES {
            compact(&mut state.writes);
            state.compacted_len = state.writes.len();
        }
    }

    pub(crate) fn flush(&self) {
        self.lock().is_flush_requested = true;
        self.wake_writer.notify_one();
    }

    pub(crate) fn close(&self) {
        self.lock().is_closed = true;
        self.wake_writer.notify_one();
    }

    /// Gives a future that ends once the writes queued so far have been attempted.
    pub(crate) fn add_waiter(&self) -> oneshot::Receiver<()> {
        let (waiter, attempted) = oneshot::channel();
        self.lock().waiters.push(waiter);
        attempted
    }

    pub(crate) fn error(&self) -> Option<String> {
        self.lock().error.clone()
    }

    /// Records how the last batch went, and gives the error of the one before.
    pub(crate) fn replace_error(&self, error: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.lock().error, error)
    }

    /// Blocks until a batch is due, and moves its writes to the end of `writes`. While the disk is
    /// failing a flush is ignored, so that it is tried only once a second.
    pub(crate) fn take_batch(&self, writes: &mut Vec<StoreWrite>) -> BatchInfo {
        let should_wait = |state: &mut QueueState| {
            !state.is_closed && (!state.is_flush_requested || state.error.is_some())
        };
        let (mut state, _) = self
            .wake_writer
            .wait_timeout_while(self.lock(), MAX_BATCH_WAIT, should_wait)
            .unwrap_or_else(PoisonError::into_inner);
        writes.append(&mut state.writes);
        state.is_flush_requested = false;
        state.compacted_len = 0;
        BatchInfo {
            waiters: std::mem::take(&mut state.waiters),
            is_last: state.is_closed,
        }
    }

    fn lock(&self) -> MutexGuard<'_, QueueState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a write overwrites. Of several writes with the same key, only the last one matters.
#[derive(PartialEq, Eq, Hash)]
enum OverwriteKey {
    Skill(Arc<str>),
    DriftAccepted(Arc<str>),
    ForgetSkill(Arc<str>),
    Listing(String),
    Calls(String),
    HasPeers,
    Uptime,
    AlertLog,
}

/// Cuts writes that could not be made down to a bounded set, which loses no state or notification.
pub(super) fn compact(writes: &mut Vec<StoreWrite>) {
    let mut seen = HashSet::new();
    let mut is_latest = |key| seen.insert(key);
    let mut event_count = 0;
    // They are gone through newest first.
    writes.reverse();
    writes.retain_mut(|write| match write {
        StoreWrite::Probe(..) | StoreWrite::RollUp | StoreWrite::Prune(..) => false,
        StoreWrite::Status(_)
        | StoreWrite::StatusIfChanged(_)
        | StoreWrite::Drift(_)
        | StoreWrite::ReroutesAccepted(..) => {
            event_count += 1;
            event_count <= MAX_KEPT_EVENTS
        }
        StoreWrite::Skill(name, _) | StoreWrite::PeerSkill(name, _) => {
            is_latest(OverwriteKey::Skill(name.clone()))
        }
        StoreWrite::DriftAccepted(name, _) => is_latest(OverwriteKey::DriftAccepted(name.clone())),
        StoreWrite::ForgetSkill(name) => is_latest(OverwriteKey::ForgetSkill(name.clone())),
        StoreWrite::Listing(source, _) => is_latest(OverwriteKey::Listing(source.clone())),
        StoreWrite::Calls(scope, _) => is_latest(OverwriteKey::Calls(scope.clone())),
        StoreWrite::HasPeers(_) => is_latest(OverwriteKey::HasPeers),
        StoreWrite::Uptime(_) => is_latest(OverwriteKey::Uptime),
        StoreWrite::Alerts { notifications, log } => {
            if log.is_some() && !is_latest(OverwriteKey::AlertLog) {
                *log = None;
            }
            log.is_some() || !notifications.is_empty()
        }
        StoreWrite::NotificationDone(_) | StoreWrite::Epoch(_) => true,
    });
    writes.reverse();
}
