//! The bounded queue of events that have yet to be published to the event stream.
//!
//! When an event has to be dropped, its skill's current record is published later in its place, so
//! subscribers still end up with the right status. The queue does not decide when to publish.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::messages::{EventTopic, StreamEvent};
use super::mirror::BucketMirror;
use super::packing::unpack_record;
use crate::wire::{Record, encode_key};

const MAX_QUEUED_EVENTS: usize = 20_000;
/// The room that the queue keeps once it is empty, so that a burst does not hold memory for good.
const IDLE_CAPACITY: usize = 16;

/// The events that wait for NATS, oldest first.
#[derive(Default)]
pub(crate) struct EventQueue {
    queue: VecDeque<StreamEvent>,
    /// The keys of skills whose current record is to be published, as subscribers may have missed
    /// an event.
    to_republish: BTreeSet<Arc<str>>,
    /// The keys of skills whose queued events are to be dropped. They are collected, so that losing
    /// many skills at once costs one pass over the queue.
    withdrawn: HashSet<String>,
}

impl EventQueue {
    /// Queues `body` as an event about `record`. If the queue is full, the oldest is dropped.
    pub(crate) fn push(&mut self, topic: EventTopic, record: &Record, body: Bytes) {
        self.drop_withdrawn();
        let id = format!(
            "{}-{}-{}",
            encode_key(&record.node),
            record.at.timestamp_millis(),
            record.seq
        );
        self.queue.push_back(StreamEvent {
            topic,
            key: encode_key(&record.skill).into(),
            id: Some(id),
            body,
        });
        if self.queue.len() > MAX_QUEUED_EVENTS
            && let Some(dropped) = self.queue.pop_front()
        {
            self.to_republish.insert(dropped.key);
        }
    }

    /// Drops the queued events of a skill that another node has taken over.
    pub(crate) fn withdraw(&mut self, key: String) {
        self.withdrawn.insert(key);
    }

    fn drop_withdrawn(&mut self) {
        if !self.withdrawn.is_empty() {
            let withdrawn = std::mem::take(&mut self.withdrawn);
            self.queue.retain(|event| !withdrawn.contains(&*event.key));
        }
    }

    /// Has each of this node's records published again, unless its skill has a status event in the
    /// queue. It is for a new connection, before which subscribers may have missed anything.
    pub(crate) fn republish_all(&mut self, records: &BucketMirror) {
        self.to_republish = records
            .keys()
            .filter(|key| records.enforced(key).is_some())
            .cloned()
            .collect();
        for event in &self.queue {
            if event.topic == EventTopic::Status {
                self.to_republish.remove(&event.key);
            }
        }
    }

    /// How many events are queued.
    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    /// Up to `limit` events to publish, in order. They stay queued until [`Self::acknowledge`].
    pub(crate) fn next_batch(&mut self, limit: usize, records: &BucketMirror) -> Vec<StreamEvent> {
        self.drop_withdrawn();
        while self.queue.len() < limit
            && let Some(key) = self.to_republish.pop_first()
        {
            // An empty record is one that was evicted from memory.
            if let Some(body) = records.enforced(&key)
                && !body.is_empty()
            {
                self.queue.push_back(StreamEvent {
                    topic: EventTopic::Status,
                    key,
                    id: None,
                    body: unpack_record(body),
                });
            }
        }
        self.queue.iter().take(limit).cloned().collect()
    }

    /// Removes an event that was published, unless it has been dropped meanwhile.
    pub(crate) fn acknowledge(&mut self, event: &StreamEvent) {
        self.queue
            .pop_front_if(|front| front.id == event.id && front.key == event.key);
        if self.queue.is_empty() {
            self.queue.shrink_to(IDLE_CAPACITY);
        }
    }
}
