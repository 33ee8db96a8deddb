//! Feeds a view from the two buckets, and starts over whenever a watch may have missed something.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use async_nats::jetstream::{self, kv};
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::View;
use crate::wire::{Names, Record, decode_key};

const RETRY_WAIT: Duration = Duration::from_millis(250);
const AUDIT_PERIOD: Duration = Duration::from_secs(2);

pub(super) struct Feed {
    pub nats: async_nats::Client,
    pub names: Names,
    pub view: watch::Sender<View>,
    pub loaded: watch::Sender<bool>,
}

impl Feed {
    pub async fn run(self) {
        loop {
            tokio::select! {
                Err(error) = self.follow() => tracing::debug!(%error, "starting the status watch afresh"),
                // After a server restart an old watch can replay or skip entries.
                () = next_connect(&self.nats) => {}
            }
            sleep(RETRY_WAIT).await;
        }
    }

    async fn follow(&self) -> Result<Infallible, async_nats::Error> {
        let mut jetstream = jetstream::new(self.nats.clone());
        jetstream.set_timeout(AUDIT_PERIOD);
        let mut nodes = Bucket::watch(&jetstream, self.names.node_bucket()).await?;
        let mut statuses = Bucket::watch(&jetstream, self.names.status_bucket()).await?;
        self.view.send_modify(View::begin_new_watch);

        let mut audits = interval(AUDIT_PERIOD);
        audits.set_missed_tick_behavior(MissedTickBehavior::Delay);
        audits.reset();
        // Heartbeats wait for the records, or they would vouch for outdated ones.
        while !statuses.caught_up {
            let entry = tokio::time::timeout(AUDIT_PERIOD, statuses.next()).await??;
            self.apply_status(&entry);
        }
        let mut heartbeats = 0;
        loop {
            if nodes.caught_up {
                self.loaded.send_replace(true);
            }
            tokio::select! {
                biased;
                entry = statuses.next() => self.apply_status(&entry?),
                entry = nodes.next() => {
                    self.apply_heartbeat(&entry?);
                    // A daemon beats only once its records are written, so by now the bucket is complete.
                    heartbeats += 1;
                    if heartbeats == 2 {
                        self.view.send_modify(View::drop_unconfirmed);
                    }
                }
                _ = audits.tick() => {
                    statuses.audit().await?;
                    nodes.audit().await?;
                }
            }
        }
    }

    fn apply_status(&self, entry: &kv::Entry) {
        let Some(skill) = decode_key(&entry.key) else { return };
        if entry.operation != kv::Operation::Put {
            return self.view.send_modify(|view| view.remove(&skill));
        }
        match serde_json::from_slice::<Record>(&entry.value) {
            Ok(record) if record.skill == skill => self.view.send_modify(|view| view.put(record)),
            _ => tracing::warn!(key = entry.key, "ignored an entry that is not that skill's record"),
        }
    }

    fn apply_heartbeat(&self, entry: &kv::Entry) {
        let Some(node) = decode_key(&entry.key) else { return };
        self.view.send_modify(|view| match entry.operation {
            kv::Operation::Put => view.heartbeat(node, Instant::now()),
            _ => view.node_left(&node),
        });
    }
}

/// Ends when the client next connects or reconnects.
pub(crate) async fn next_connect(nats: &async_nats::Client) {
    let connects = || nats.statistics().connects.load(Ordering::Relaxed);
    let before = connects();
    while connects() == before {
        sleep(RETRY_WAIT).await;
    }
}

/// A watch that can tell when it no longer follows its bucket.
struct Bucket {
    store: kv::Store,
    watch: kv::Watch,
    /// As it was when the watch began.
    opened: jetstream::stream::Info,
    seen: u64,
    /// What the bucket held at the last audit.
    expected: u64,
    caught_up: bool,
}

impl Bucket {
    async fn watch(jetstream: &jetstream::Context, name: String) -> Result<Self, async_nats::Error> {
        let store = jetstream.get_key_value(name).await?;
        let opened = store.status().await?.info;
        let watch = store.watch_with_history(">").await?;
        let caught_up = opened.state.messages == 0;
        Ok(Self { store, watch, opened, seen: 0, expected: 0, caught_up })
    }

    async fn next(&mut self) -> Result<kv::Entry, async_nats::Error> {
        let entry = self.watch.next().await.ok_or("the watch ended")??;
        self.seen = entry.revision;
        self.caught_up |= entry.seen_current;
        Ok(entry)
    }

    async fn audit(&mut self) -> Result<(), async_nats::Error> {
        // `Store::status` only repeats what it saw when it was opened.
        let now = self.store.stream.get_info().await?;
        if now.created != self.opened.created || self.seen < self.expected {
            return Err("the bucket was replaced, or the watch fell behind".into());
        }
        self.expected = if now.state.messages == 0 { 0 } else { now.state.last_sequence };
        Ok(())
    }
}
