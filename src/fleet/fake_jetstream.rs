//! A fake JetStream for simulations: the two buckets, and the sessions that nodes have on them.
//!
//! It stands in for `publish`. A test decides when writes and watches make progress, so a write can
//! be late, refused or lost, but is never made up. It knows nothing of the fleet's protocol.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::messages::{BucketEntry, CasWrite, KvBucket, SessionEvent, WriteBatch};
use crate::model::Timestamp;

/// The server, with both buckets.
#[derive(Default)]
pub(crate) struct FakeJetStream {
    entries: BTreeMap<(KvBucket, Arc<str>), BucketEntry>,
    /// Every write that was accepted since the store was last lost, in order.
    pub log: Vec<BucketEntry>,
    /// How many times the store was lost.
    pub generation: u32,
    /// The node that made each write or deletion of a heartbeat for routers, in order.
    pub heartbeats: Vec<String>,
}

impl FakeJetStream {
    /// Empties both buckets, as when a server comes back without its disk.
    pub(crate) fn lose_store(&mut self) {
        self.entries.clear();
        self.log.clear();
        self.generation += 1;
    }

    /// The value that `key` holds now.
    pub(crate) fn get(&self, bucket: KvBucket, key: &str) -> Option<&Bytes> {
        self.entries.get(&(bucket, key.into()))?.body.as_ref()
    }

    /// Returns what the key holds afterwards, whether or not the write was accepted.
    fn compare_and_swap(&mut self, now: Timestamp, write: CasWrite) -> Option<BucketEntry> {
        let location = (write.bucket, write.key.clone());
        let current = self.entries.get(&location);
        if current.map_or(0, |entry| entry.revision) != write.expected_revision {
            return current.cloned();
        }
        let entry = BucketEntry {
            bucket: write.bucket,
            key: write.key,
            revision: self.log.len() as u64 + 1,
            body: write.body,
            stored_at: Some(now),
        };
        self.log.push(entry.clone());
        self.entries.insert(location, entry.clone());
        Some(entry)
    }
}

/// How far an open session's watch has come.
#[derive(Clone, Copy)]
struct WatchPosition {
    /// The generation of the store that the session was opened on.
    generation: u32,
    /// How many entries of the log it has delivered.
    delivered: usize,
}

struct BatchInFlight {
    batch: WriteBatch,
    /// The session that sent it has not ended, and so gets the answers.
    is_awaited: bool,
}

/// One node's connection to the server.
#[derive(Default)]
pub(crate) struct FakeSession {
    /// `None` while the session is closed.
    watch: Option<WatchPosition>,
    outgoing: VecDeque<BatchInFlight>,
    /// What the node has yet to take in.
    pub incoming: VecDeque<SessionEvent>,
}

impl FakeSession {
    /// Queues a batch, which reaches the server at the next [`Self::deliver_writes`].
    pub(crate) fn send(&mut self, batch: WriteBatch) {
        self.outgoing.push_back(BatchInFlight {
            batch,
            is_awaited: true,
        });
    }

    /// Ends the session. What it had sent still reaches the server, unless `loses_writes`.
    pub(crate) fn close(&mut self, loses_writes: bool) {
        if self.watch.take().is_some() {
            self.incoming.push_back(SessionEvent::Closed);
        }
        if loses_writes {
            self.outgoing.clear();
        }
        for in_flight in &mut self.outgoing {
            in_flight.is_awaited = false;
        }
    }

    /// Lets the batches of `node` reach the server, and queues the answers.
    pub(crate) fn deliver_writes(
        &mut self,
        now: Timestamp,
        node: &str,
        server: &mut FakeJetStream,
    ) {
        match self.watch {
            Some(watch) if watch.generation != server.generation => self.close(true),
            Some(_) => {}
            None => self.close(false),
        }
        for BatchInFlight { batch, is_awaited } in std::mem::take(&mut self.outgoing) {
            let is_answered = is_awaited && self.watch.is_some();
            for write in batch.writes {
                let outcome = server.compare_and_swap(now, write);
                if is_answered && let Some(entry) = outcome {
                    self.incoming.push_back(SessionEvent::Entry(BucketEntry {
                        stored_at: None,
                        ..entry
                    }));
                }
            }
            if is_answered {
                for key in batch.reads {
                    let entry = server.entries[&(KvBucket::Fleet, key)].clone();
                    self.incoming.push_back(SessionEvent::Entry(BucketEntry {
                        stored_at: None,
                        ..entry
                    }));
                }
                self.incoming
                    .push_back(SessionEvent::BatchDone(batch.events));
                if batch.heartbeat.is_some() {
                    server.heartbeats.push(node.to_owned());
                }
            }
        }
    }

    /// Queues what the watch has not delivered yet. A session that is closed is opened.
    pub(crate) fn deliver_watch(&mut self, server: &FakeJetStream) {
        match self.watch {
            Some(watch) if watch.generation != server.generation => {
                self.close(true);
                return;
            }
            Some(watch) => {
                for entry in &server.log[watch.delivered..] {
                    // A bucket keeps one value for each key, so a watch that lags misses the rest.
                    if server.entries[&(entry.bucket, entry.key.clone())].revision == entry.revision
                    {
                        self.incoming.push_back(SessionEvent::Entry(entry.clone()));
                    }
                }
            }
            None => self.open(server),
        }
        self.watch = Some(WatchPosition {
            generation: server.generation,
            delivered: server.log.len(),
        });
    }

    fn open(&mut self, server: &FakeJetStream) {
        self.incoming.push_back(SessionEvent::Opened {
            is_new_connection: true,
        });
        let mut entries: Vec<_> = server.entries.values().cloned().collect();
        entries.sort_by_key(|entry| (entry.bucket, entry.revision));
        for entry in entries {
            self.incoming.push_back(SessionEvent::Entry(entry));
        }
        self.incoming.push_back(SessionEvent::CaughtUp);
    }
}
