//! Tells the daemon of a router's real calls, without ever making the router wait.
//!
//! Calls are added up in memory, and a background task sends the sums several times a second.
//! Reports are best effort: they are dropped when memory is full or NATS is down, and never
//! retried.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_nats::connection::State;

use crate::wire::{CallOutcome, Report, ReportedCall};

/// The time between two batches.
const BATCH_PERIOD: Duration = Duration::from_millis(200);
pub(super) const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// A batch holds at most this many entries for calls, and as many for offers.
const MAX_BATCH_ENTRIES: usize = 20_000;
/// A message holds at most this many of each. With the longest names, that stays under
/// [`LARGEST_REPORT`](crate::wire::LARGEST_REPORT).
const MAX_MESSAGE_ENTRIES: usize = 400;
/// A skill with a longer name is not reported.
const MAX_NAME_BYTES: usize = 256;
/// Latencies are grouped in a logarithmic histogram with this many bins per unit of ln(ms), so that
/// calls within about a tenth of each other share an entry.
const BINS_PER_LN: f64 = 10.0;

/// A handle for telling the daemon how real calls went. Get one from
/// [`Client::reporter`](super::Client::reporter).
///
/// Reports are sent in the background every 200 ms, and are dropped while NATS is down. The handle
/// is cheap to clone, and what is left is sent when the last clone is dropped.
#[derive(Clone)]
pub struct Reporter {
    batch: Arc<Mutex<PendingReport>>,
    nats: async_nats::Client,
    subject: String,
    router: String,
}

/// What has been reported since the last batch was sent.
#[derive(Default)]
struct PendingReport {
    calls: HashMap<CallGroup, CallTotals>,
    offered: BTreeMap<String, u32>,
}

/// What calls must have in common to share an entry.
#[derive(PartialEq, Eq, Hash)]
struct CallGroup {
    skill: String,
    outcome: CallOutcome,
    latency_bin: i16,
}

#[derive(Default)]
struct CallTotals {
    count: u32,
    latency_ms: f64,
}

impl Reporter {
    /// Starts the task that sends the batches.
    pub(super) fn start(nats: async_nats::Client, subject: String, router: String) -> Self {
        let reporter = Self {
            batch: Arc::default(),
            nats,
            subject,
            router,
        };
        tokio::spawn(reporter.clone().send_until_unused());
        reporter
    }

    /// Reports one real call of `skill`, which took `latency`. It only writes to memory.
    pub fn report(&self, skill: &str, outcome: CallOutcome, latency: Duration) {
        if skill.len() > MAX_NAME_BYTES {
            return;
        }
        let latency_ms = latency.as_secs_f64() * 1e3;
        let group = CallGroup {
            skill: skill.to_owned(),
            outcome,
            latency_bin: (latency_ms.max(1.0).ln() * BINS_PER_LN) as i16,
        };
        let calls = &mut self.lock_batch().calls;
        if calls.len() < MAX_BATCH_ENTRIES || calls.contains_key(&group) {
            let totals = calls.entry(group).or_default();
            totals.count = totals.count.saturating_add(1);
            totals.latency_ms += latency_ms;
        }
    }

    /// Reports the skills that were candidates for one request, so that the daemon can tell how
    /// often each is chosen. It only writes to memory.
    pub fn offered<T: AsRef<str>>(&self, skills: impl IntoIterator<Item = T>) {
        let offered = &mut self.lock_batch().offered;
        for skill in skills {
            let skill = skill.as_ref();
            let has_room = offered.len() < MAX_BATCH_ENTRIES || offered.contains_key(skill);
            if skill.len() <= MAX_NAME_BYTES && has_room {
                let times = offered.entry(skill.to_owned()).or_default();
                *times = times.saturating_add(1);
            }
        }
    }

    /// Sends what has been reported so far, and waits up to a second for it to leave. A program
    /// that is about to exit should await this.
    pub async fn flush(&self) {
        self.send_batch().await;
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.nats.flush()).await;
    }

    /// A panic in another thread leaves the sums usable, so a poisoned lock is taken all the same.
    fn lock_batch(&self) -> MutexGuard<'_, PendingReport> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends batches until this is the only clone left, and then one more.
    async fn send_until_unused(self) {
        let mut is_in_use = true;
        while is_in_use {
            tokio::time::sleep(BATCH_PERIOD).await;
            is_in_use = Arc::strong_count(&self.batch) > 1;
            self.send_batch().await;
        }
    }

    async fn send_batch(&self) {
        let PendingReport { calls, offered } = std::mem::take(&mut *self.lock_batch());
        // The batch is dropped, because old failures that were sent later would pass for new ones.
        if self.nats.connection_state() != State::Connected {
            return;
        }
        let mut calls = calls
            .into_iter()
            .map(|(group, totals)| reported_call(group, &totals));
        let mut offered = offered.into_iter();
        while calls.len() + offered.len() > 0 {
            let report = Report {
                router: self.router.clone(),
                calls: calls.by_ref().take(MAX_MESSAGE_ENTRIES).collect(),
                offered: offered.by_ref().take(MAX_MESSAGE_ENTRIES).collect(),
            };
            let message = serde_json::to_vec(&report).unwrap_or_default();
            let sent = self.nats.publish(self.subject.clone(), message.into());
            if let Err(error) = sent.await {
                tracing::debug!(%error, "a report was not sent");
            }
        }
    }
}

fn reported_call(group: CallGroup, totals: &CallTotals) -> ReportedCall {
    let mean_ms = totals.latency_ms / f64::from(totals.count);
    ReportedCall {
        skill: group.skill,
        outcome: group.outcome,
        // Two decimals keep the message short.
        latency_ms: Some((mean_ms * 100.0).round() / 100.0),
        count: totals.count,
    }
}
