//! Tells the daemon of a router's real calls, without ever making the router wait.
//!
//! Calls are added up in memory, and a background task sends the sums several times a second.
//! Reports are best effort: they are dropped when memory is full or NATS is down, and never
//! retried.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_nats::connection::State;
use tokio::sync::watch;

use super::View;
use super::batch::{CallDetails, PendingReport};
use crate::wire::CallOutcome;

/// The time between two batches.
const BATCH_PERIOD: Duration = Duration::from_millis(200);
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
    /// It is told how calls went, for the sake of trials.
    view: watch::Receiver<View>,
}

impl Reporter {
    /// Starts the task that sends the batches.
    pub(super) fn start(
        nats: async_nats::Client,
        subject: String,
        router: String,
        view: watch::Receiver<View>,
    ) -> Self {
        let reporter = Self {
            batch: Arc::default(),
            nats,
            subject,
            router,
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
        self.view.borrow().note_call(skill, outcome);
        let latency_ms = Some(latency.as_secs_f64() * 1e3);
        self.lock_batch()
            .add_call(skill, outcome, latency_ms, details);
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
        let batch = std::mem::take(&mut *self.lock_batch());
        // The batch is dropped, because old failures that were sent later would pass for new ones.
        if self.nats.connection_state() != State::Connected {
            return;
        }
        for report in batch.into_reports(&self.router) {
            let message = serde_json::to_vec(&report).unwrap_or_default();
            let sent = self.nats.publish(self.subject.clone(), message.into());
            if let Err(error) = sent.await {
                tracing::debug!(%error, "a report was not sent");
            }
        }
    }
}
