//! Keeps NATS in step with the backlog, and starts over from the current state after any failure.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::context::PublishAckFuture;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, kv};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::backlog::Topic;
use super::{Shared, lock, streams};
use crate::client::next_connect;
use crate::wire::{FORMAT_VERSION, HEARTBEAT_TTL, Heartbeat, Names, Record, encode_key};

const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);
const ANSWER_WAIT: Duration = Duration::from_secs(3);
const RETRY_WAIT: Duration = Duration::from_millis(250);
const BATCH: usize = 256;

type Result<T> = std::result::Result<T, async_nats::Error>;

pub struct Writer {
    pub shared: Arc<Shared>,
    pub client: async_nats::Client,
    pub names: Names,
    pub is_private: bool,
    pub twin: Mutex<Twin>,
}

/// Notices another daemon that has the same node name, by the heartbeats that it writes over ours.
#[derive(Default)]
pub struct Twin {
    last_beat: Option<Bytes>,
    seen_at: Option<Instant>,
}

/// What identifies the bucket's content: when it was created, and its last revision.
type Mark = (async_nats::datetime::DateTime, u64);

impl Writer {
    pub async fn run(self, stop: CancellationToken) {
        let jetstream =
            jetstream::ContextBuilder::new().timeout(ANSWER_WAIT).ack_timeout(ANSWER_WAIT).build(self.client.clone());
        stop.run_until_cancelled(self.serve(&jetstream)).await;
        if self.client.connection_state() == State::Connected {
            let leave = async {
                while self.write_batch(&jetstream, &mut 0).await? {}
                self.put(&jetstream, &self.names.node_bucket(), &encode_key(&self.shared.node), None).await?.await?;
                Result::Ok(())
            };
            let _ = timeout(Duration::from_secs(1), leave).await;
        }
    }

    async fn serve(&self, jetstream: &jetstream::Context) {
        loop {
            while self.client.connection_state() != State::Connected {
                sleep(RETRY_WAIT / 10).await;
            }
            self.shared.backlog().announce_all();
            let retry_until_it_works = async {
                loop {
                    let Err(error) = self.publish(jetstream).await;
                    if self.client.connection_state() == State::Connected {
                        self.shared.report(Some(format!(
                            "cannot write to JetStream: {error}; is it on (nats-server -js), and may this user use it?"
                        )));
                    }
                    sleep(RETRY_WAIT).await;
                }
            };
            tokio::select! {
                () = retry_until_it_works => {}
                () = next_connect(&self.client) => {}
            }
        }
    }

    async fn publish(&self, jetstream: &jetstream::Context) -> Result<Infallible> {
        streams::ensure(jetstream, &self.names, self.is_private).await?;
        let bucket = jetstream.get_key_value(self.names.status_bucket()).await?;
        let nodes = jetstream.get_key_value(self.names.node_bucket()).await?;
        lock(&self.twin).last_beat = None;
        let mut mark = self.reconcile(&bucket).await?;
        // A heartbeat vouches for the records, so the first waits for them.
        while !self.shared.backlog().is_bucket_current() {
            self.write_batch(jetstream, &mut mark.1).await?;
        }
        let mut next_beat = Instant::now();
        loop {
            if Instant::now() >= next_beat {
                next_beat = Instant::now() + HEARTBEAT_EVERY;
                self.look_for_twin(&nodes).await?;
                // The bucket was lost, emptied or written by someone else.
                if mark_of(&bucket).await? != (mark, false) && !self.shared.backlog().is_empty() {
                    mark = self.reconcile(&bucket).await?;
                    while self.write_batch(jetstream, &mut mark.1).await? {}
                }
                self.beat(jetstream).await?;
                self.shared.report(self.has_twin().then(|| {
                    format!("another daemon here is also named {}; give each its own `node`", self.shared.node)
                }));
            }
            if !self.write_batch(jetstream, &mut mark.1).await? {
                tokio::select! {
                    () = self.shared.has_work.notified() => {}
                    () = sleep_until(next_beat) => {}
                }
            }
        }
    }

    /// Reads the bucket, and leaves in the backlog what differs.
    async fn reconcile(&self, bucket: &kv::Store) -> Result<Mark> {
        self.shared.backlog().doubt_all();
        let (mark, is_empty) = mark_of(bucket).await?;
        if !is_empty {
            let mut entries = bucket.watch_with_history(">").await?;
            loop {
                let entry = timeout(ANSWER_WAIT, entries.next()).await?.ok_or("the watch ended")??;
                if entry.operation == kv::Operation::Put {
                    let is_anothers = serde_json::from_slice::<Record>(&entry.value)
                        .is_ok_and(|record| record.node != self.shared.node);
                    self.shared.backlog().compare(
                        &entry.key,
                        &entry.value,
                        self.is_private || !(is_anothers || self.has_twin()),
                    );
                }
                if entry.seen_current {
                    break;
                }
            }
        }
        Ok(mark)
    }

    /// Entries go first, so that whoever hears an event finds it in the bucket. False if there was nothing to do.
    async fn write_batch(&self, jetstream: &jetstream::Context, revision: &mut u64) -> Result<bool> {
        let (entries, events) = {
            let mut backlog = self.shared.backlog();
            let entries = backlog.take_entries(BATCH);
            (entries, if backlog.is_bucket_current() { backlog.next_events(BATCH) } else { Vec::new() })
        };
        let (bucket, mut acks) = (self.names.status_bucket(), Vec::new());
        for (key, body) in &entries {
            acks.push(self.put(jetstream, &bucket, key, body.clone()).await?);
        }
        for ack in acks.drain(..) {
            ack.await?;
            *revision += 1;
        }
        for event in &events {
            let subject = match event.topic {
                Topic::Status => self.names.status_subject(&event.key),
                Topic::Drift => self.names.drift_subject(&event.key),
            };
            let message =
                event.id.iter().fold(PublishMessage::build().payload(event.body.clone()), PublishMessage::message_id);
            acks.push(timeout(ANSWER_WAIT, jetstream.send_publish(subject, message)).await??);
        }
        for (ack, event) in acks.into_iter().zip(&events) {
            match ack.await {
                // The stream cannot store it, perhaps for lack of disk. Subscribers have it, and the bucket must not wait.
                Err(error) if error.kind() == jetstream::context::PublishErrorKind::Other => {
                    tracing::warn!("an event was not stored: {error}")
                }
                stored => drop(stored?),
            }
            self.shared.backlog().sent(event);
        }
        Ok(!entries.is_empty() || !events.is_empty())
    }

    async fn look_for_twin(&self, nodes: &kv::Store) -> Result<()> {
        let stored = nodes.get(encode_key(&self.shared.node)).await?;
        let mut twin = lock(&self.twin);
        if stored.as_ref().zip(twin.last_beat.as_ref()).is_some_and(|(stored, ours)| stored != ours) {
            twin.seen_at = Some(Instant::now());
        }
        Ok(())
    }

    /// Its records bear our name, and must not be taken for ones that we left behind.
    fn has_twin(&self) -> bool {
        lock(&self.twin).seen_at.is_some_and(|at| at.elapsed() < HEARTBEAT_TTL)
    }

    /// A stuck engine gets no heartbeat, so routers stop trusting its records.
    async fn beat(&self, jetstream: &jetstream::Context) -> Result<()> {
        if self.shared.since_pulse() < HEARTBEAT_TTL / 2 {
            let Shared { node, epoch, .. } = &*self.shared;
            let body = serde_json::to_vec(&Heartbeat {
                v: FORMAT_VERSION,
                node: node.clone(),
                epoch: *epoch,
                at: chrono::Utc::now(),
            })?;
            let body = lock(&self.twin).last_beat.insert(body.into()).clone();
            self.put(jetstream, &self.names.node_bucket(), &encode_key(node), Some(body)).await?.await?;
        }
        Ok(())
    }

    async fn put(
        &self,
        jetstream: &jetstream::Context,
        bucket: &str,
        key: &str,
        body: Option<Bytes>,
    ) -> Result<PublishAckFuture> {
        let message = match body {
            Some(body) => PublishMessage::build().payload(body),
            None => PublishMessage::build().header("KV-Operation", "DEL"),
        };
        Ok(timeout(ANSWER_WAIT, jetstream.send_publish(format!("$KV.{bucket}.{key}"), message)).await??)
    }
}

/// Also whether the bucket is empty.
async fn mark_of(bucket: &kv::Store) -> Result<(Mark, bool)> {
    // `Store::status` only repeats what it saw when it was opened.
    let info = bucket.stream.get_info().await?;
    Ok(((info.created, info.state.last_sequence), info.state.messages == 0))
}
