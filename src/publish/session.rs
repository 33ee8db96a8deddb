//! Watches the buckets for `fleet`, and sends its batches of writes to JetStream.
//!
//! A session reads the buckets in full, and then follows them and writes until anything fails. No
//! single request is retried: a new session begins, and `fleet` works out what is still unwritten.
//! This file does not look into the values.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::{PublishAckFuture, PublishErrorKind};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, kv};
use bytes::Bytes;
use futures_util::future::try_join_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{Interval, MissedTickBehavior, interval, sleep, timeout};

use super::health::NatsLink;
use super::reads::{KV_OPERATION_HEADER, read_conflicting_entry, read_entry};
use super::storage::limit_advice;
use super::streams::RequiredStreams;
use crate::client::bucket::{AUDIT_PERIOD, BucketWatch, RETRY_WAIT, next_connect, was_replaced};
use crate::fleet::{
    BucketEntry, CasWrite, EventTopic, KvBucket, RouterHeartbeat, SessionEvent, StreamEvent,
    WriteBatch,
};
use crate::model::Timestamp;
use crate::wire::Names;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

type Result<T> = std::result::Result<T, async_nats::Error>;

/// What the session's task sends to the daemon.
pub(crate) enum SessionReport {
    /// A session begins, and takes its batches from this channel.
    Opened(mpsc::Sender<WriteBatch>),
    /// Something to pass on to the fleet.
    Event(SessionEvent),
}

/// The task that runs one session after another on a client.
pub(crate) struct JetStreamSession {
    pub link: NatsLink,
    pub client: async_nats::Client,
    pub names: Names,
    /// The key of this node's heartbeat for routers.
    pub node_key: String,
    /// The server is the daemon's own, and has no fleet bucket.
    pub is_private: bool,
    pub reports: mpsc::Sender<SessionReport>,
}

/// What the writer of a session tells its watcher, so that a solo daemon can do without the watch
/// on the status bucket. That watch costs the server as much memory again as storing the records.
struct SoloTracker {
    is_solo: watch::Sender<bool>,
    /// How many writes this session has made to the status bucket.
    status_writes: AtomicU64,
}

/// Ends a session that has not failed, so that the next reads the buckets again at once.
#[derive(Debug, thiserror::Error)]
#[error("the records have to be read again")]
struct ResyncNeeded;

impl JetStreamSession {
    /// Runs sessions for as long as the task lives.
    pub(crate) async fn run(self) {
        let jetstream = jetstream::ContextBuilder::new()
            .api_prefix(self.names.api_prefix())
            .timeout(REQUEST_TIMEOUT)
            .ack_timeout(REQUEST_TIMEOUT)
            .build(self.client.clone());
        loop {
            while !self.is_connected() {
                sleep(RETRY_WAIT / 10).await;
            }
            if self.is_on_cluster() {
                self.report(SessionEvent::OnCluster).await;
            }
            // After a reconnect, an old watch can replay or skip entries, so it must not go on.
            tokio::select! {
                () = self.run_sessions(&jetstream) => {}
                () = next_connect(&self.client) => self.report(SessionEvent::Closed).await,
            }
        }
    }

    fn is_connected(&self) -> bool {
        self.client.connection_state() == State::Connected
    }

    fn is_on_cluster(&self) -> bool {
        self.client.server_info().cluster.is_some()
    }

    async fn report(&self, event: SessionEvent) {
        // This fails only when the daemon is stopping, or has replaced this task.
        let _ = self.reports.send(SessionReport::Event(event)).await;
    }

    /// Begins a new session on the present connection whenever one ends. It never returns.
    async fn run_sessions(&self, jetstream: &jetstream::Context) {
        let mut is_new_connection = true;
        loop {
            let Err(error) = self.run_session(jetstream, &mut is_new_connection).await;
            self.report(SessionEvent::Closed).await;
            if error.is::<ResyncNeeded>() {
                continue;
            }
            // The client reports a lost connection by itself.
            if self.is_connected() {
                let hint = self.advice_on(&error);
                self.link
                    .report_error(&format!("cannot use JetStream: {error}; {hint}"));
            }
            sleep(RETRY_WAIT).await;
        }
    }

    /// The likely cause of an error that ended a session, and what to change.
    fn advice_on(&self, error: &async_nats::Error) -> String {
        if let Some(advice) = limit_advice(&**error) {
            return advice.to_owned();
        }
        let advice = match self.names.domain() {
            Some(domain) => &format!(
                "check that `nats.domain` ({domain}) is the `domain` in the server's `jetstream` \
                 block, and that the leaf node is connected"
            ),
            None if self.is_on_cluster() && self.client.server_info().jetstream => {
                "its servers may be electing a leader, or too few may be up"
            }
            None => {
                "is it on (nats-server -js), and may this user use it? On a leaf node, set \
                 `nats.domain` to the hub's JetStream domain"
            }
        };
        advice.to_owned()
    }

    /// The subject to which a key is written. A leaf node connection does not carry `$KV` subjects,
    /// except under the prefix of a domain.
    fn write_subject(&self, key_subject: String) -> String {
        match self.names.domain() {
            Some(_) => format!("{}.{key_subject}", self.names.api_prefix()),
            None => key_subject,
        }
    }

    /// Runs one session until it fails. It clears `is_new_connection` once it has caught up.
    async fn run_session(
        &self,
        jetstream: &jetstream::Context,
        is_new_connection: &mut bool,
    ) -> Result<Infallible> {
        // The server that is connected to says nothing of the servers of another domain.
        let is_remote = self
            .names
            .domain()
            .is_some_and(|domain| self.client.server_info().domain.as_deref() != Some(domain));
        let may_be_clustered = is_remote || self.is_on_cluster();
        let streams = RequiredStreams::new(&self.names, self.is_private, may_be_clustered);
        let is_clustered = streams.create_missing(jetstream).await?;
        if is_clustered && !self.is_on_cluster() {
            self.report(SessionEvent::OnCluster).await;
        }
        let (batch_sender, batches) = mpsc::channel(1);
        let _ = self.reports.send(SessionReport::Opened(batch_sender)).await;
        self.report(SessionEvent::Opened {
            is_new_connection: *is_new_connection,
        })
        .await;

        // Both lists are in the order of `KvBucket`, by which `stores` is indexed.
        let buckets: &[KvBucket] = if self.is_private {
            &[KvBucket::Status]
        } else {
            &[KvBucket::Status, KvBucket::Fleet]
        };
        let mut stores = Vec::new();
        let mut watches = Vec::new();
        for &bucket in buckets {
            let watch = self.read_bucket(jetstream, bucket).await?;
            stores.push(watch.store.clone());
            watches.push((bucket, watch));
        }
        *is_new_connection = false;
        self.report(SessionEvent::CaughtUp).await;

        let solo = SoloTracker {
            is_solo: watch::Sender::new(false),
            status_writes: AtomicU64::new(0),
        };
        let watchers = watches
            .into_iter()
            .map(|(bucket, watch)| self.follow_bucket(bucket, watch, &solo));
        tokio::select! {
            Err(error) = try_join_all(watchers) => Err(error),
            ended = self.write_batches(jetstream, &stores, batches, &solo) => ended,
            never = streams.maintain_replicas(jetstream, is_clustered, &self.link) => Ok(never),
        }
    }

    /// Opens a watch, and reports all that the bucket holds now.
    async fn read_bucket(
        &self,
        jetstream: &jetstream::Context,
        bucket: KvBucket,
    ) -> Result<BucketWatch> {
        let name = match bucket {
            KvBucket::Status => self.names.status_bucket(),
            KvBucket::Fleet => self.names.fleet_bucket(),
        };
        let mut watch = BucketWatch::watch(jetstream, name).await?;
        // The server's count of what is left may never come down to zero while keys are being
        // overwritten. Such a key follows in the watch, before this node's first heartbeat does.
        while !watch.caught_up && !watch.has_reached_last_audit() {
            let entry = timeout(REQUEST_TIMEOUT, watch.next()).await??;
            self.report_watched(bucket, entry).await;
        }
        Ok(watch)
    }

    async fn report_watched(&self, bucket: KvBucket, entry: kv::Entry) {
        let body = match entry.operation {
            kv::Operation::Put => Some(entry.value),
            kv::Operation::Delete | kv::Operation::Purge => None,
        };
        let stored_at_millis = (entry.created.unix_timestamp_nanos() / 1_000_000) as i64;
        self.report(SessionEvent::Entry(BucketEntry {
            bucket,
            key: entry.key.into(),
            revision: entry.revision,
            body,
            stored_at: Some(Timestamp::from_millis(stored_at_millis)),
        }))
        .await;
    }

    /// Reports each change of the bucket, and checks now and then that the watch still works. The
    /// watch on the status bucket is dropped when the daemon turns out to be solo.
    async fn follow_bucket(
        &self,
        bucket: KvBucket,
        mut watch: BucketWatch,
        solo: &SoloTracker,
    ) -> Result<Infallible> {
        let mut is_solo = solo.is_solo.subscribe();
        let mut audits = interval(AUDIT_PERIOD);
        audits.set_missed_tick_behavior(MissedTickBehavior::Delay);
        audits.reset();
        loop {
            tokio::select! {
                entry = watch.next() => self.report_watched(bucket, entry?).await,
                _ = audits.tick() => watch.audit().await?,
                _ = is_solo.changed(), if bucket == KvBucket::Status => break,
            }
        }
        audit_without_watch(watch, audits, solo).await
    }

    /// Sends each batch that the daemon hands over, and reports how it went.
    async fn write_batches(
        &self,
        jetstream: &jetstream::Context,
        stores: &[kv::Store],
        mut batches: mpsc::Receiver<WriteBatch>,
        solo: &SoloTracker,
    ) -> Result<Infallible> {
        loop {
            let batch = batches.recv().await.ok_or("the daemon is stopping")?;
            let was_solo = *solo.is_solo.borrow();
            if batch.is_solo != was_solo {
                solo.is_solo.send_replace(batch.is_solo);
                // A peer has come, whose records this session has not been watching.
                if was_solo {
                    return Err(ResyncNeeded.into());
                }
            }
            self.write_keys(jetstream, stores, batch.writes, solo)
                .await?;
            let mut reads = Vec::new();
            for key in batch.reads {
                reads.push(read_entry(stores, KvBucket::Fleet, key));
            }
            self.report_reads(reads).await?;
            self.publish_events(jetstream, &batch.events).await?;
            if let Some(heartbeat) = batch.heartbeat {
                self.write_router_heartbeat(jetstream, heartbeat).await?;
                self.link.report_publishing();
            }
            self.report(SessionEvent::BatchDone(batch.events)).await;
        }
    }

    /// Makes the compare-and-swaps, and reports what each key holds afterwards. All are sent before
    /// the first answer is awaited, so that a batch takes one round trip.
    async fn write_keys(
        &self,
        jetstream: &jetstream::Context,
        stores: &[kv::Store],
        writes: Vec<CasWrite>,
        solo: &SoloTracker,
    ) -> Result<()> {
        let mut acks = Vec::new();
        for write in &writes {
            let subject = format!("{}{}", stores[write.bucket as usize].prefix, write.key);
            let message = kv_message(write.body.clone())
                .expected_last_subject_sequence(write.expected_revision);
            acks.push(send(jetstream, self.write_subject(subject), message).await?);
        }
        let mut refused = Vec::new();
        for (ack, write) in acks.into_iter().zip(writes) {
            match ack.await {
                Ok(ack) => {
                    if write.bucket == KvBucket::Status {
                        solo.status_writes.fetch_add(1, Ordering::Relaxed);
                    }
                    self.report(SessionEvent::Entry(BucketEntry {
                        bucket: write.bucket,
                        key: write.key,
                        revision: ack.sequence,
                        body: write.body,
                        stored_at: None,
                    }))
                    .await;
                }
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => {
                    refused.push(read_conflicting_entry(stores, write));
                }
                Err(error) => return Err(error.into()),
            }
        }
        self.report_reads(refused).await
    }

    /// Makes the reads side by side, and reports the entries.
    async fn report_reads(
        &self,
        reads: Vec<impl Future<Output = Result<BucketEntry>>>,
    ) -> Result<()> {
        for entry in try_join_all(reads).await? {
            self.report(SessionEvent::Entry(entry)).await;
        }
        Ok(())
    }

    async fn publish_events(
        &self,
        jetstream: &jetstream::Context,
        events: &[StreamEvent],
    ) -> Result<()> {
        let mut acks = Vec::new();
        for event in events {
            let subject = match event.topic {
                EventTopic::Status => self.names.status_subject(&event.key),
                EventTopic::Drift => self.names.drift_subject(&event.key),
            };
            let mut message = PublishMessage::build().payload(event.body.clone());
            if let Some(id) = &event.id {
                message = message.message_id(id);
            }
            acks.push(send(jetstream, subject, message).await?);
        }
        for ack in acks {
            match ack.await {
                Ok(_) => self.link.report_event_stored(Ok(())),
                // The stream cannot store it, perhaps for lack of disk. Live subscribers have it
                // all the same, and the buckets must not wait for the stream.
                Err(error) if error.kind() == PublishErrorKind::Other => {
                    self.link.report_event_stored(Err(error.to_string()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn write_router_heartbeat(
        &self,
        jetstream: &jetstream::Context,
        heartbeat: RouterHeartbeat,
    ) -> Result<()> {
        let subject = format!("$KV.{}.{}", self.names.node_bucket(), self.node_key);
        let body = match heartbeat {
            RouterHeartbeat::Put(body) => Some(body),
            RouterHeartbeat::Delete => None,
        };
        let ack = send(jetstream, self.write_subject(subject), kv_message(body)).await?;
        ack.await?;
        Ok(())
    }
}

/// Drops the watch on the status bucket, and from then on compares the bucket's sequence number
/// with the count of this session's writes. It fails if someone else has written or replaced the
/// bucket.
async fn audit_without_watch(
    watch: BucketWatch,
    mut audits: Interval,
    solo: &SoloTracker,
) -> Result<Infallible> {
    let (store, mut last_info) = watch.into_store();
    let first_sequence = last_info.state.last_sequence;
    let mut audited_sequence = 0;
    loop {
        audits.tick().await;
        // The comparison is with the audit before, because by now each write of ours that it saw
        // has been acknowledged and counted.
        let own_sequence = first_sequence + solo.status_writes.load(Ordering::Relaxed);
        let info = store.stream.get_info().await?;
        if own_sequence < audited_sequence || was_replaced(&last_info, &info) {
            return Err(ResyncNeeded.into());
        }
        audited_sequence = info.state.last_sequence;
        last_info = info;
    }
}

/// The message that sets a key to `body` or, with `None`, deletes it.
fn kv_message(body: Option<Bytes>) -> PublishMessage {
    match body {
        Some(body) => PublishMessage::build().payload(body),
        None => PublishMessage::build().header(KV_OPERATION_HEADER, "DEL"),
    }
}

/// Sends a message, and returns the future of its acknowledgement.
async fn send(
    jetstream: &jetstream::Context,
    subject: String,
    message: PublishMessage,
) -> Result<PublishAckFuture> {
    Ok(timeout(REQUEST_TIMEOUT, jetstream.send_publish(subject, message)).await??)
}
