//! The transactional outbox: sends each receiver's messages in order, and retries with exponential
//! backoff.
//!
//! A message is sent only once it is stored, and the next only once that delivery is recorded. So a
//! crash loses none, and repeats at most the one that was being sent. The outbox reaches the
//! database only through [`OutboxStore`], and does not know how a message travels.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Notify, watch};

use super::channels::DeliveryChannels;
use super::error::DeliveryError;
use crate::alert::message::{OutboxMessage, is_mail_address};
use crate::model::{self, Timestamp};
use crate::repeats::RepeatFilter;

const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(60);
/// How often the queues are looked at while any has a message, to see whether a backoff is over.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A refusal often comes from a mistake in a config, here or there, so a refused message is tried
/// again at this interval until it reaches [`MAX_REFUSED_AGE`].
const REFUSED_RETRY_INTERVAL: Duration = Duration::from_secs(3600);
const MAX_REFUSED_AGE: model::Duration = model::Duration::from_days(1);
const MAX_WAITING_PER_RECEIVER: usize = 1000;

/// Keeps undelivered messages across a restart.
pub(crate) trait OutboxStore: Send + Sync {
    /// Forgets the message with this key, as it needs no more delivering.
    fn remove(&self, key: String);

    /// Resolves once all that was written before is on disk, or cannot be.
    fn synced(&self) -> BoxFuture<'_, ()>;
}

/// The wait after a transient failure.
#[derive(Clone, Copy)]
struct RetryBackoff {
    until: Instant,
    /// The next wait is twice this.
    delay: Duration,
}

impl RetryBackoff {
    fn after(previous: Option<Self>) -> Self {
        let delay = match previous {
            Some(previous) => (previous.delay * 2).min(MAX_BACKOFF),
            None => MIN_BACKOFF,
        };
        Self {
            until: Instant::now() + delay,
            delay,
        }
    }
}

/// The messages for one receiver.
#[derive(Default)]
struct ReceiverQueue {
    waiting: VecDeque<OutboxMessage>,
    /// These are set aside, so that they do not hold up the others.
    refused: Vec<OutboxMessage>,
    refused_at: Option<Instant>,
    backoff: Option<RetryBackoff>,
    /// Why the last attempt failed, until one succeeds. Meanwhile the receiver's mail is sent apart
    /// from that of others, so that it cannot make theirs fail.
    error: Option<String>,
    logged_errors: RepeatFilter,
}

impl ReceiverQueue {
    /// The message to send next, unless the queue is backing off.
    fn ready_message(&self) -> Option<&OutboxMessage> {
        match self.backoff {
            Some(backoff) if backoff.until > Instant::now() => None,
            _ => self.waiting.front(),
        }
    }

    /// Puts the refused messages back at the front, in their order.
    fn retry_refused(&mut self) {
        self.refused_at = None;
        for message in self.refused.drain(..).rev() {
            self.waiting.push_front(message);
        }
    }

    /// All messages that have yet to be delivered, including the refused ones.
    fn undelivered(&self) -> impl Iterator<Item = &OutboxMessage> {
        self.waiting.iter().chain(&self.refused)
    }
}

/// One attempt to send a message, to one webhook or to one or more mail addresses.
struct DeliveryAttempt {
    channels: DeliveryChannels,
    message: OutboxMessage,
    receivers: Vec<String>,
}

#[derive(Default)]
struct OutboxState {
    /// `None` while the daemon starts or stops, and nothing is to be sent.
    channels: Option<DeliveryChannels>,
    queues: BTreeMap<String, ReceiverQueue>,
    /// The destinations to which an attempt is under way.
    busy_destinations: BTreeSet<String>,
    delivered_count: u64,
}

/// The server that a receiver's messages go to, which gets one connection at a time. Each webhook
/// is its own, and all mail addresses share one, under a name that no webhook can have.
fn destination(receiver: &str) -> &str {
    if is_mail_address(receiver) {
        "@"
    } else {
        receiver
    }
}

impl OutboxState {
    /// Retries the refused messages whose time has come, and drops the queues that are empty.
    fn tidy_queues(&mut self) {
        for queue in self.queues.values_mut() {
            if queue
                .refused_at
                .is_some_and(|at| at.elapsed() > REFUSED_RETRY_INTERVAL)
            {
                queue.retry_refused();
            }
        }
        self.queues
            .retain(|_, queue| queue.undelivered().next().is_some());
    }

    /// Starts an attempt for the oldest message that can go now. Receivers whose last attempt
    /// failed come last. A mail goes at once to all the addresses for which it is next.
    fn start_next_attempt(&mut self) -> Option<DeliveryAttempt> {
        let ready = self
            .queues
            .iter()
            .filter(|(receiver, _)| !self.busy_destinations.contains(destination(receiver)))
            .filter_map(|(_, queue)| Some((queue.ready_message()?, queue.error.is_some())));
        let (message, has_failed) = ready
            .clone()
            .min_by_key(|(message, has_failed)| (*has_failed, message.at))?;
        let target = destination(&message.receiver);

        let mut receivers = Vec::new();
        for (other, other_has_failed) in ready {
            let can_share =
                !has_failed && !other_has_failed && destination(&other.receiver) == target;
            if other.id == message.id && (can_share || other.receiver == message.receiver) {
                receivers.push(other.receiver.clone());
            }
        }
        let attempt = DeliveryAttempt {
            channels: self.channels.clone()?,
            message: message.clone(),
            receivers,
        };
        self.busy_destinations.insert(target.to_owned());
        Some(attempt)
    }
}

/// How delivery is going, for `status` and the metrics.
#[derive(Clone, Debug, Default)]
pub(crate) struct OutboxBacklog {
    pub undelivered: usize,
    /// How many messages were delivered since the daemon started.
    pub delivered: u64,
    /// The error of each receiver whose last attempt failed.
    pub errors: Vec<String>,
}

/// A handle on the queues of undelivered messages. Its clones share them, and one of the clones has
/// to [`run`](Self::run).
#[derive(Clone)]
pub(crate) struct Outbox {
    /// The channel serves as a lock whose changes can be awaited.
    state: watch::Sender<OutboxState>,
    store: Arc<dyn OutboxStore>,
    /// It is notified at the end of each attempt, whether or not the message got through.
    pub attempt_finished: Arc<Notify>,
}

impl Outbox {
    /// An outbox with the messages that the last run left in `store`. It sends nothing before
    /// [`Self::set_channels`].
    pub(crate) fn new(store: Arc<dyn OutboxStore>, undelivered: Vec<OutboxMessage>) -> Self {
        let outbox = Self {
            state: watch::Sender::default(),
            store,
            attempt_finished: Arc::default(),
        };
        for message in undelivered {
            outbox.push(message);
        }
        outbox
    }

    /// Sends through `channels` from now on. What failed may work with those, so it is tried at
    /// once.
    pub(crate) fn set_channels(&self, channels: DeliveryChannels) {
        self.state.send_modify(|state| {
            state.channels = Some(channels);
            for queue in state.queues.values_mut() {
                queue.backoff = None;
                queue.retry_refused();
            }
        });
    }

    /// Queues a message. To have it survive a crash, the caller writes it to the store first.
    pub(crate) fn push(&self, message: OutboxMessage) {
        self.state.send_modify(|state| {
            let queue = state.queues.entry(message.receiver.clone()).or_default();
            // Earlier messages of its thread go first, in case their refusal has been lifted.
            let earlier = queue
                .refused
                .extract_if(.., |refused| refused.is_in_same_thread(&message));
            queue.waiting.extend(earlier);
            queue.waiting.push_back(message);
            if queue.waiting.len() > MAX_WAITING_PER_RECEIVER
                && let Some(oldest) = queue.waiting.pop_front()
            {
                self.give_up(&oldest, "too many are waiting");
            }
        });
    }

    fn give_up(&self, message: &OutboxMessage, why: &str) {
        tracing::error!(
            "an alert to {} was dropped, as {why}: {}",
            message.receiver,
            message.subject
        );
        self.store.remove(message.key());
    }

    /// What is undelivered, and why.
    pub(crate) fn backlog(&self) -> OutboxBacklog {
        let state = self.state.borrow();
        let mut backlog = OutboxBacklog {
            delivered: state.delivered_count,
            ..OutboxBacklog::default()
        };
        for (receiver, queue) in &state.queues {
            backlog.undelivered += queue.waiting.len() + queue.refused.len();
            if let Some(error) = &queue.error {
                backlog.errors.push(format!("to {receiver}: {error}"));
            }
        }
        backlog
    }

    /// The receivers for which a message is waiting. Refused messages do not count.
    pub(crate) fn pending_receivers(&self) -> BTreeSet<String> {
        let state = self.state.borrow();
        state
            .queues
            .iter()
            .filter(|(_, queue)| !queue.waiting.is_empty())
            .map(|(receiver, _)| receiver.clone())
            .collect()
    }

    /// Whether a waiting message satisfies `predicate`. Refused messages do not count.
    pub(crate) fn has_waiting(&self, predicate: impl Fn(&OutboxMessage) -> bool) -> bool {
        let state = self.state.borrow();
        let mut waiting = state.queues.values().flat_map(|queue| &queue.waiting);
        waiting.any(predicate)
    }

    /// Whether `message` has yet to be delivered, even if it was refused.
    pub(crate) fn contains(&self, message: &OutboxMessage) -> bool {
        let state = self.state.borrow();
        let queue = state.queues.get(&message.receiver);
        queue.is_some_and(|queue| queue.undelivered().any(|held| held.id == message.id))
    }

    /// Copies of the waiting messages. Refused messages do not count.
    pub(crate) fn waiting(&self) -> Vec<OutboxMessage> {
        let state = self.state.borrow();
        let waiting = state.queues.values().flat_map(|queue| &queue.waiting);
        waiting.cloned().collect()
    }

    /// Forgets a message that another node is going to deliver, or has delivered.
    pub(crate) fn withdraw(&self, message: &OutboxMessage) {
        self.state.send_modify(|state| {
            if let Some(queue) = state.queues.get_mut(&message.receiver) {
                queue.waiting.retain(|waiting| waiting.id != message.id);
            }
        });
        self.store.remove(message.key());
    }

    /// Starts no more attempts. Those under way go on.
    pub(crate) fn pause(&self) {
        self.state.send_modify(|state| state.channels = None);
    }

    /// Whether an attempt is under way.
    pub(crate) fn is_sending(&self) -> bool {
        !self.state.borrow().busy_destinations.is_empty()
    }

    /// Resolves once no attempt is under way.
    pub(crate) async fn idle(&self) {
        let mut changes = self.state.subscribe();
        let _ = changes
            .wait_for(|state| state.busy_destinations.is_empty())
            .await;
    }

    /// Delivers messages as they come. It never returns.
    pub(crate) async fn run(self) {
        let mut changes = self.state.subscribe();
        let mut attempts = FuturesUnordered::new();
        loop {
            self.state.send_modify(|state| {
                state.tidy_queues();
                while let Some(attempt) = state.start_next_attempt() {
                    attempts.push(self.deliver(attempt));
                }
            });
            let has_messages = !changes.borrow_and_update().queues.is_empty();
            tokio::select! {
                _ = changes.changed() => {}
                Some(()) = attempts.next() => {}
                () = tokio::time::sleep(POLL_INTERVAL), if has_messages => {}
            }
        }
    }

    async fn deliver(&self, attempt: DeliveryAttempt) {
        let DeliveryAttempt {
            channels,
            message,
            receivers,
        } = &attempt;
        // The message has to be on disk before it is sent.
        self.store.synced().await;
        let outcome = channels.send(message, receivers).await;
        self.log_outcome(&attempt, &outcome);
        self.state.send_modify(|state| {
            for receiver in receivers {
                if let Some(queue) = state.queues.get_mut(receiver) {
                    self.record_outcome(queue, &attempt, &outcome);
                }
            }
            if outcome.is_ok() {
                state.delivered_count += receivers.len() as u64;
            }
        });
        self.attempt_finished.notify_one();

        // Its removal has to be on disk before the next message goes to the same destination.
        self.store.synced().await;
        self.state.send_modify(|state| {
            state
                .busy_destinations
                .remove(destination(&message.receiver));
        });
    }

    /// Logs each delivery, and a failure unless it is one more of the same for these receivers.
    fn log_outcome(&self, attempt: &DeliveryAttempt, outcome: &Result<String, DeliveryError>) {
        let to = attempt.receivers.join(", ");
        let state = self.state.borrow();
        let mut is_new = false;
        for queue in attempt
            .receivers
            .iter()
            .filter_map(|to| state.queues.get(to))
        {
            match outcome {
                Ok(_) => _ = queue.logged_errors.clear(),
                Err(error) => is_new |= queue.logged_errors.is_new(&error.message),
            }
        }
        match outcome {
            Ok(_) => tracing::info!("alerted {to}: {}", attempt.message.subject),
            Err(error) if is_new => tracing::warn!(
                "an alert to {to} was not delivered, and will be tried again: {error}"
            ),
            Err(error) => tracing::debug!("an alert to {to} is still not delivered: {error}"),
        }
    }

    /// Updates the queue of one of the attempt's receivers.
    fn record_outcome(
        &self,
        queue: &mut ReceiverQueue,
        attempt: &DeliveryAttempt,
        outcome: &Result<String, DeliveryError>,
    ) {
        let is_attempted = |message: &OutboxMessage| message.id == attempt.message.id;
        // The message may have been withdrawn or dropped meanwhile.
        let Some(index) = queue.waiting.iter().position(is_attempted) else {
            return;
        };
        queue.error = outcome.as_ref().err().map(ToString::to_string);
        let previous_backoff = queue.backoff.take();
        match outcome {
            Ok(_) => {
                if let Some(sent) = queue.waiting.remove(index) {
                    self.record_delivery(queue, &sent);
                }
            }
            // Any one of the addresses may be the cause, so each is tried alone at once.
            Err(_) if attempt.receivers.len() > 1 => {}
            Err(error) if error.is_refusal => {
                if let Some(refused) = queue.waiting.remove(index) {
                    self.record_refusal(queue, refused);
                }
            }
            Err(_) => queue.backoff = Some(RetryBackoff::after(previous_backoff)),
        }
    }

    fn record_delivery(&self, queue: &mut ReceiverQueue, sent: &OutboxMessage) {
        self.store.remove(sent.key());
        // A fault that arrived after its recovery would mislead.
        let is_overtaken = |message: &mut OutboxMessage| message.is_in_same_thread(sent);
        for message in queue.refused.extract_if(.., is_overtaken) {
            self.give_up(&message, "it was refused and a later one was not");
        }
        queue.retry_refused();
    }

    fn record_refusal(&self, queue: &mut ReceiverQueue, refused: OutboxMessage) {
        queue.refused.push(refused);
        queue.refused_at = Some(Instant::now());
        let cutoff = Timestamp::from(Utc::now()) - MAX_REFUSED_AGE;
        for message in queue.refused.extract_if(.., |message| message.at < cutoff) {
            self.give_up(&message, "it has been refused for a day");
        }
    }
}
