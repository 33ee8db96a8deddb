//! Tells the daemon of a router's real calls, without ever making the router wait.
//!
//! Calls are added up in memory, and a background task sends the sums several times a second.
//! Reports are best effort: they are dropped when memory is full or NATS is down, and never
//! retried. The same task tells the daemon that the router is there, and that it has left.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_nats::connection::State;
use tokio::sync::watch;

use super::View;
use super::batch::{CallDetails, PendingReport};
use crate::wire::{CallOutcome, Presence, ReportMessage, RouterKind};

/// The time between two batches.
const BATCH_PERIOD: Duration = Duration::from_millis(200);
const PRESENCE_PERIOD: Duration = Duration::from_secs(3);
pub(super) const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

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
    kind: RouterKind,
    /// A random number, which tells this reporter from others with the same name.
    instance: u64,
    has_left: Arc<AtomicBool>,
    /// It is told how calls went, for the sake of trials, and knows what they have avoided.
    view: watch::Receiver<View>,
}

impl Reporter {
    /// Starts the task that sends the batches.
    pub(super) fn start(
        nats: async_nats::Client,
        subject: String,
        router: String,
        kind: RouterKind,
        view: watch::Receiver<View>,
    ) -> Self {
        let reporter = Self {
            batch: Arc::default(),
            nats,
            subject,
            router,
            kind,
            instance: RandomState::new().hash_one(()),
            has_left: Arc::default(),
            view,
        };
        tokio::spawn(reporter.clone().send_until_unused());
        reporter
    }

    /// Reports one real call of `skill`, which took `latency`. It only writes to memory.
    pub fn report(&self, skill: &str, outcome: CallOutcome, latency: Duration) {
        self.report_with(skill, outcome, latency, CallDetails::default());
    }

    /// As [`Reporter::report`], with the call's error or its trace id.
    pub fn report_with(
        &self,
        skill: &str,
        outcome: CallOutcome,
        latency: Duration,
        details: CallDetails,
    ) {
        let avoided = {
            let view = self.view.borrow();
            view.note_call(skill, outcome);
            view.take_avoided(skill)
        };
        let latency_ms = Some(latency.as_secs_f64() * 1e3);
        let mut batch = self.lock_batch();
        batch.add_call(skill, outcome, latency_ms, details);
        batch.add_avoided(avoided);
    }

    /// Reports one call or turn that was kept from these skills because they are broken. Those that
    /// [`Client::rank`](super::Client::rank) drops are counted without this.
    pub fn avoided<T: AsRef<str>>(&self, skills: impl IntoIterator<Item = T>) {
        self.lock_batch().add_avoided(skills);
    }

    /// Reports that a fallback answered a call which `skill` had failed. Report both calls too.
    pub fn failed_over(&self, skill: &str) {
        self.lock_batch().add_failed_over(skill, false);
    }

    /// Reports that a fallback answered a call which was kept from `skill`.
    #[cfg(feature = "daemon")]
    pub(crate) fn avoided_and_failed_over(&self, skill: &str) {
        self.lock_batch().add_failed_over(skill, true);
    }

    /// Reports the skills that were candidates for one request, so that the daemon can tell how
    /// often each is chosen. It only writes to memory.
    pub fn offered<T: AsRef<str>>(&self, skills: impl IntoIterator<Item = T>) {
        let mut batch = self.lock_batch();
        for skill in skills {
            batch.add_offer(skill.as_ref());
        }
    }

    /// Sends what has been reported so far, and waits up to a second for it to leave. A program
    /// that is about to exit should await this, or [`Reporter::close`].
    pub async fn flush(&self) {
        self.send_batch().await;
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, self.nats.flush()).await;
    }

    /// As [`Reporter::flush`], and tells the daemon that this router has left, clones and all.
    pub async fn close(&self) {
        self.leave().await;
        self.flush().await;
    }

    /// A panic in another thread leaves the sums usable, so a poisoned lock is taken all the same.
    fn lock_batch(&self) -> MutexGuard<'_, PendingReport> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends batches until this is the only clone left, and then one more.
    async fn send_until_unused(self) {
        let mut next_presence = Instant::now();
        while Arc::strong_count(&self.batch) > 1 {
            if Instant::now() >= next_presence
                && self.is_connected()
                && !self.has_left.load(Ordering::Relaxed)
            {
                next_presence = Instant::now() + PRESENCE_PERIOD;
                self.send_presence(false).await;
            }
            tokio::time::sleep(BATCH_PERIOD).await;
            self.send_batch().await;
        }
        self.leave().await;
    }

    /// The last batch goes first, since a report after the goodbye would list the router again.
    async fn leave(&self) {
        let had_left = self.has_left.swap(true, Ordering::Relaxed);
        self.send_batch().await;
        if !had_left && self.is_connected() {
            self.send_presence(true).await;
        }
    }

    async fn send_presence(&self, leaving: bool) {
        let presence = Presence {
            instance: format!("{:016x}", self.instance),
            kind: self.kind,
            leaving,
        };
        let report = ReportMessage {
            router: self.router.clone(),
            presence: Some(presence),
            ..ReportMessage::default()
        };
        self.send(&report).await;
    }

    async fn send_batch(&self) {
        let batch = std::mem::take(&mut *self.lock_batch());
        // The batch is dropped, because old failures that were sent later would pass for new ones.
        if !self.is_connected() {
            return;
        }
        for report in batch.into_reports(&self.router) {
            self.send(&report).await;
        }
    }

    async fn send(&self, report: &ReportMessage) {
        let message = serde_json::to_vec(report).unwrap_or_default();
        let sent = self.nats.publish(self.subject.clone(), message.into());
        if let Err(error) = sent.await {
            tracing::debug!(%error, "a report was not sent");
        }
    }

    fn is_connected(&self) -> bool {
        self.nats.connection_state() == State::Connected
    }
}
