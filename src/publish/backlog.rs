//! What NATS has yet to be told. State is reconciled, so it keeps only the latest; events are queued, up to a bound.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use crate::engine::Effect;
use crate::wire::{Record, encode_key};

const MOST_QUEUED_EVENTS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Status,
    Drift,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub topic: Topic,
    pub key: Arc<str>,
    /// Lets the stream drop it if it is sent twice.
    pub id: Option<String>,
    pub body: Bytes,
}

#[derive(Default)]
pub struct Backlog {
    current: BTreeMap<Arc<str>, Bytes>,
    /// Keys whose bucket entry is out of date.
    unwritten: BTreeSet<Arc<str>>,
    events: VecDeque<Event>,
    /// Keys whose current record is owed to subscribers.
    unannounced: BTreeSet<Arc<str>>,
}

impl Backlog {
    pub fn add(&mut self, effect: &Effect) {
        match effect {
            Effect::Status(record) => {
                let (key, body) = self.set(record);
                self.enqueue(Topic::Status, key, record, body);
            }
            Effect::Refresh(record) => drop(self.set(record)),
            Effect::Drift(drift) => {
                self.enqueue(Topic::Drift, encode_key(&drift.record.skill).into(), &drift.record, json(drift))
            }
            Effect::Unwatched(record) => {
                self.enqueue(Topic::Status, encode_key(&record.skill).into(), record, json(record))
            }
            Effect::Concern(..) => {}
            Effect::Removed(skill) => {
                let key: Arc<str> = encode_key(skill).into();
                self.current.remove(&key);
                self.unwritten.insert(key);
            }
        }
    }

    fn set(&mut self, record: &Record) -> (Arc<str>, Bytes) {
        let (key, body): (Arc<str>, _) = (encode_key(&record.skill).into(), json(record));
        self.current.insert(key.clone(), body.clone());
        self.unwritten.insert(key.clone());
        (key, body)
    }

    fn enqueue(&mut self, topic: Topic, key: Arc<str>, record: &Record, body: Bytes) {
        let id = format!("{}-{}-{}", encode_key(&record.node), record.at.timestamp_millis(), record.seq);
        self.events.push_back(Event { topic, key, id: Some(id), body });
        if self.events.len() > MOST_QUEUED_EVENTS {
            self.unannounced.extend(self.events.pop_front().map(|dropped| dropped.key));
        }
    }

    /// Subscribers may have missed anything, so each skill with no event on its way is announced again.
    pub fn announce_all(&mut self) {
        self.unannounced = self.current.keys().cloned().collect();
        for event in self.events.iter().filter(|event| event.topic == Topic::Status) {
            self.unannounced.remove(&event.key);
        }
    }

    /// Starts a reconciliation: all is unwritten until [`Backlog::compare`] finds it in the bucket.
    pub fn doubt_all(&mut self) {
        self.unwritten.extend(self.current.keys().cloned());
    }

    /// `is_ours` says that the entry is to be deleted if there is no such skill.
    pub fn compare(&mut self, key: &str, stored: &[u8], is_ours: bool) {
        match self.current.get(key) {
            Some(current) if current == stored => drop(self.unwritten.remove(key)),
            None if is_ours => drop(self.unwritten.insert(key.into())),
            _ => {}
        }
    }

    pub fn queued_events(&self) -> usize {
        self.events.len()
    }

    pub fn is_empty(&self) -> bool {
        self.current.is_empty()
    }

    pub fn is_bucket_current(&self) -> bool {
        self.unwritten.is_empty()
    }

    /// Entries to write; `None` deletes. If that fails, reconcile.
    pub fn take_entries(&mut self, most: usize) -> Vec<(Arc<str>, Option<Bytes>)> {
        let keys: Vec<_> = std::iter::from_fn(|| self.unwritten.pop_first()).take(most).collect();
        keys.into_iter().map(|key| (key.clone(), self.current.get(&key).cloned())).collect()
    }

    /// Events to send, in order. They stay queued until [`Backlog::sent`].
    pub fn next_events(&mut self, most: usize) -> Vec<Event> {
        while self.events.len() < most
            && let Some(key) = self.unannounced.pop_first()
        {
            let body = self.current.get(&key).cloned();
            self.events.extend(body.map(|body| Event { topic: Topic::Status, key, id: None, body }));
        }
        self.events.iter().take(most).cloned().collect()
    }

    pub fn sent(&mut self, event: &Event) {
        self.events.pop_front_if(|front| front.id == event.id && front.key == event.key);
    }
}

fn json(value: &impl serde::Serialize) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into_boxed_slice().into()
}
