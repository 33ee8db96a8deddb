//! Puts together the batches that the NATS session sends, in an order that readers can rely on.
//!
//! A peer that sees a heartbeat already has that node's inventory, and a router that sees an event
//! or a heartbeat finds the records in the bucket. This file does not decide what the values are.

use super::membership::{HEARTBEAT_INTERVAL, MemberHeartbeat, MemberPhase};
use super::messages::{KvBucket, RouterHeartbeat, WriteBatch};
use super::packing::unpack_record;
use super::shared_format::{KeyKind, to_json};
use super::{Fleet, MAX_BATCH_ITEMS, is_within};
use crate::model::Timestamp;
use crate::wire::{FORMAT_VERSION, HEARTBEAT_TTL, Heartbeat};

impl Fleet {
    /// What to send next. After a batch there is no other until the session reports it as done, or
    /// a new session begins.
    pub(crate) fn poll_batch(&mut self, now: Timestamp) -> Option<WriteBatch> {
        if self.pending_events.is_empty() {
            self.evict_states();
        }
        if self.is_batch_in_flight || !self.is_caught_up || self.membership.has_name_conflict(now) {
            return None;
        }
        self.handovers_since_batch = 0;
        let mut batch = WriteBatch {
            is_solo: self.is_solo(),
            ..WriteBatch::default()
        };
        if self.has_fleet_bucket() {
            self.write_heartbeat_if_due(now);
            // Only these two are written before the node is in sync, as that takes a heartbeat.
            self.add_writes(&mut batch, KvBucket::Fleet, KeyKind::Inventory.prefix());
            self.add_writes(&mut batch, KvBucket::Fleet, KeyKind::Member.prefix());
        }
        let is_ready = self.is_in_sync && self.is_ready();
        let are_records_stored = is_ready && self.status_bucket.is_reconciled();
        if self.is_in_sync {
            self.add_writes(&mut batch, KvBucket::Fleet, "");
            self.add_writes(&mut batch, KvBucket::Status, "");
            let keys = self.eviction.keys_to_read.iter();
            batch.reads = keys.take(MAX_BATCH_ITEMS).cloned().collect();
        }
        // Routers follow the records, so those of a large handover go before its events.
        let is_taking_over =
            self.incoming_groups.len() > MAX_BATCH_ITEMS && !self.has_its_share(now);
        if are_records_stored && !is_taking_over {
            batch.events = self
                .event_queue
                .next_batch(MAX_BATCH_ITEMS, &self.status_bucket);
            if batch.events.is_empty() {
                self.evict_records();
            }
        }
        if batch.is_solo {
            for write in &batch.writes {
                if write.bucket == KvBucket::Status {
                    self.evictable_records.insert(write.key.clone());
                }
            }
        }
        batch.heartbeat = self.poll_router_heartbeat(now, are_records_stored);

        let has_keys = !batch.writes.is_empty() || !batch.reads.is_empty();
        if has_keys || !batch.events.is_empty() || batch.heartbeat.is_some() {
            self.is_batch_in_flight = true;
            Some(batch)
        } else if is_ready && !are_records_stored {
            // The pending records turned out to be in the bucket already, so the events can go.
            self.poll_batch(now)
        } else {
            None
        }
    }

    /// Whether every write and event so far has reached NATS.
    pub(crate) fn is_flushed(&self) -> bool {
        !self.is_batch_in_flight
            && self.fleet_bucket.is_reconciled()
            && self.status_bucket.is_reconciled()
            && self.event_queue.queued() == 0
    }

    /// How many events wait to be published.
    pub(crate) fn queued_events(&self) -> usize {
        self.event_queue.queued()
    }

    fn add_writes(&mut self, batch: &mut WriteBatch, bucket: KvBucket, prefix: &str) {
        let mirror = match bucket {
            KvBucket::Status => &mut self.status_bucket,
            KvBucket::Fleet => &mut self.fleet_bucket,
        };
        for mut write in mirror.take_writes(bucket, prefix, MAX_BATCH_ITEMS) {
            if bucket == KvBucket::Status {
                write.body = write.body.as_deref().map(unpack_record);
            }
            batch.writes.push(write);
        }
    }

    fn evict_records(&mut self) {
        for key in std::mem::take(&mut self.evictable_records) {
            self.status_bucket.evict_value(&key);
        }
    }

    /// Updates the heartbeat for peers, and has it written if it is due.
    fn write_heartbeat_if_due(&mut self, now: Timestamp) {
        // A node that was solo says so until it has claimed all that it runs.
        let was_solo = self.membership.own.is_solo;
        let is_solo = !self.is_sharing() || (was_solo && !self.unconfirmed_skills.is_empty());
        if is_solo != was_solo {
            self.membership.own.is_solo = is_solo;
            self.is_heartbeat_due = true;
            self.membership.skip_heartbeat_interval();
        }
        self.membership.own.saw_bucket_loss = self.is_bucket_loss_recent(now);

        if self.is_heartbeat_due
            && let Some(heartbeat) = self.membership.poll_heartbeat(now)
        {
            let heartbeat = MemberHeartbeat {
                owned_skills: self.claims.len(),
                ..*heartbeat
            };
            self.put_enforced(&KeyKind::Member.key(&self.node), heartbeat);
        }
    }

    fn poll_router_heartbeat(
        &mut self,
        now: Timestamp,
        are_records_stored: bool,
    ) -> Option<RouterHeartbeat> {
        let is_due = std::mem::take(&mut self.is_heartbeat_due);
        if self.membership.own.phase == MemberPhase::Gone {
            return if is_due {
                Some(RouterHeartbeat::Delete)
            } else {
                None
            };
        }
        let should_send = match self.last_router_heartbeat {
            Some(last) if now - last < HEARTBEAT_TTL.into() => {
                is_due && self.is_in_sync && !is_within(now, last, HEARTBEAT_INTERVAL)
            }
            // Routers may have given up on this node. A heartbeat makes them trust its records
            // again, so those have to be up to date first.
            _ => are_records_stored,
        };
        if !should_send {
            return None;
        }
        self.last_router_heartbeat = Some(now);
        Some(RouterHeartbeat::Put(to_json(&Heartbeat {
            v: FORMAT_VERSION,
            node: self.node.clone(),
            epoch: self.epoch,
            at: now.to_datetime(),
        })))
    }
}
