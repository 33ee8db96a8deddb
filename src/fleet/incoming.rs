//! Takes in what the NATS session reports, and passes each changed key to the part of the protocol
//! that reads it. It also hands the resulting events to the daemon. It does not read the values.

use super::messages::{BucketEntry, FleetEvent, KvBucket, SessionEvent};
use super::packing::pack_record;
use super::shared_format::{KeyKind, SharedKey};
use super::{Fleet, SharingMode};
use crate::model::Timestamp;

/// The room that the queue of events keeps once it is empty. A rebalance can fill it with an event
/// for every skill.
const IDLE_CAPACITY: usize = 16;

impl Fleet {
    /// Takes in something that happened in the session with NATS.
    pub(crate) fn handle_session_event(&mut self, now: Timestamp, event: SessionEvent) {
        match event {
            SessionEvent::OnCluster => self.is_on_cluster = true,
            SessionEvent::Opened { is_new_connection } => {
                if is_new_connection {
                    self.event_queue.republish_all(&self.status_bucket);
                }
                self.begin_session();
            }
            SessionEvent::Entry(entry) => self.handle_entry(now, &entry),
            SessionEvent::CaughtUp => self.handle_caught_up(now),
            SessionEvent::BatchDone(events) => {
                self.is_batch_in_flight = false;
                for event in &events {
                    self.event_queue.acknowledge(event);
                }
            }
            SessionEvent::Closed => {
                self.is_caught_up = false;
                self.is_in_sync = false;
            }
        }
    }

    /// The next thing for the daemon to act on. Call it until it returns `None`.
    pub(crate) fn poll_event(&mut self) -> Option<FleetEvent> {
        // The daemon's reaction to an event can change the skills, so those events go first.
        if self.pending_events.is_empty() && self.is_in_sync {
            self.rebalance();
        }
        if self.pending_events.is_empty() {
            self.load_next_states();
        }
        let event = self.pending_events.pop_front();
        if event.is_none() {
            self.pending_events.shrink_to(IDLE_CAPACITY);
        }
        event
    }

    fn begin_session(&mut self) {
        self.is_batch_in_flight = false;
        self.last_router_heartbeat = None;
        let has_evicted_records = self.status_bucket.begin_session();
        if has_evicted_records {
            self.pending_events.push_back(FleetEvent::RecordsNeeded);
        }
        self.fleet_bucket.begin_session();
        self.eviction.keys_to_read.clear();
        self.membership.begin_session();
    }

    fn handle_caught_up(&mut self, now: Timestamp) {
        self.is_caught_up = true;
        // With a fleet bucket, the node is in sync only once its heartbeat has come back.
        self.is_in_sync = !self.has_fleet_bucket();
        self.is_heartbeat_due = true;
        self.detect_bucket_loss(now);

        let is_sharing = self.is_sharing();
        self.status_bucket.handle_caught_up(|_| is_sharing);
        // Restoring a lost heartbeat would make a dead node look alive.
        self.fleet_bucket
            .handle_caught_up(|key| !key.starts_with(KeyKind::Member.prefix()));
        self.request_lost_states();
        self.write_inventory();
        self.delete_orphaned_records(&[]);
    }

    fn handle_entry(&mut self, now: Timestamp, entry: &BucketEntry) {
        // A large bucket takes a while to read, which must not count as being cut off.
        if !self.is_caught_up {
            self.awaiting_lease_since = now;
        }
        match entry.bucket {
            KvBucket::Status => {
                let packed = entry.body.as_deref().map(pack_record);
                let body = packed.as_ref();
                if let Some(change) = self.status_bucket.observe(&entry.key, entry.revision, body) {
                    self.handle_record_change(&entry.key, change);
                }
            }
            KvBucket::Fleet => self.handle_fleet_entry(now, entry),
        }
    }

    fn handle_fleet_entry(&mut self, now: Timestamp, entry: &BucketEntry) {
        let body = entry.body.as_ref();
        let change = self.fleet_bucket.observe(&entry.key, entry.revision, body);
        let Some(key) = SharedKey::parse(&entry.key) else {
            return;
        };
        if !self.is_sharing() && body.is_some() && self.is_sign_of_peer(&key) {
            self.pending_events.push_back(FleetEvent::PeerFound {
                was_solo: self.is_solo(),
            });
            self.mode = SharingMode::Sharing;
        }

        if key.kind == KeyKind::Ownership {
            self.handle_read_state(&key.name, entry);
        }
        match (key.kind, change) {
            // This node's own heartbeat counts when it comes through the watch, by which time the
            // answer to its write has usually made it known.
            (KeyKind::Member, change) => {
                self.handle_heartbeat(now, &key.name, entry, change.is_some());
            }
            (_, None) => {}
            (KeyKind::Inventory, Some(_)) => {
                self.handle_inventory_shard(&key.writer, &key.name, body);
            }
            (KeyKind::Ownership, Some(change)) => {
                self.handle_ownership_record(now, &key.name, body, change.is_own);
            }
            (_, Some(change)) => self
                .pending_events
                .push_back(FleetEvent::SharedValueChanged {
                    key: entry.key.clone(),
                    body: self.fleet_bucket.observed(&entry.key).cloned(),
                    is_own: change.is_own,
                }),
        }
    }

    /// Whether a value under `key` shows that there is or was another node. A solo node claims
    /// nothing, so any ownership record does.
    fn is_sign_of_peer(&self, key: &SharedKey) -> bool {
        key.kind == KeyKind::Ownership || (key.kind == KeyKind::Member && key.name != self.node)
    }
}
