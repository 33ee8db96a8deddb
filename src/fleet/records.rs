//! The status bucket: writes this node's records, reads those of its peers, and deletes those that
//! no node stands behind. The engine decides what a record says, and this file only carries it.

use std::sync::Arc;

use bytes::Bytes;

use super::messages::{EventTopic, FleetEvent};
use super::mirror::ValueChange;
use super::packing::{pack_record, unpack_record};
use super::shared_format::to_json;
use super::{Fleet, MembershipState};
use crate::engine::EngineEffect;
use crate::wire::{Lifecycle, Reason, Record, Status, decode_key, encode_key};

impl Fleet {
    /// Publishes what the engine has decided, as a record, an event or both.
    pub(crate) fn handle_effect(&mut self, effect: &EngineEffect) {
        match effect {
            EngineEffect::Status(record) => {
                let body = to_json(record);
                self.write_record(&record.skill, &body);
                self.event_queue.push(EventTopic::Status, record, body);
            }
            EngineEffect::Refresh(record) => self.write_record(&record.skill, &to_json(record)),
            EngineEffect::Drift(drift) => {
                self.event_queue
                    .push(EventTopic::Drift, &drift.record, to_json(drift));
            }
            EngineEffect::Unwatched(record) => {
                self.event_queue
                    .push(EventTopic::Status, record, to_json(record));
            }
            EngineEffect::Concern(..) => {}
            EngineEffect::Removed(skill) => {
                let key = encode_key(skill);
                self.status_bucket.clear_desired(&key);
                self.delete_record_if_orphaned(&key, &[]);
            }
        }
    }

    fn write_record(&mut self, skill: &str, body: &Bytes) {
        if self.owns(skill) {
            self.status_bucket
                .enforce(&encode_key(skill), pack_record(body));
        }
    }

    /// The record of `skill` as it was last observed in the status bucket.
    pub(crate) fn record(&self, skill: &str) -> Option<Record> {
        decode_record(self.status_bucket.observed(&encode_key(skill)))
            .filter(|record| record.skill == skill)
    }

    /// The record of a skill that does not run here, as a router would take it: `unknown` if its
    /// node is not known to be alive, unless the skill is faulty or disabled.
    pub(crate) fn peer_record(&self, skill: &str) -> Option<Record> {
        if !self.is_sharing() {
            return None;
        }
        let record = self.record(skill)?;
        if record.status == Status::Faulty || record.lifecycle == Lifecycle::Disabled {
            return Some(record);
        }
        let why = if self.membership_state == MembershipState::CutOff {
            "this node is cut off from NATS"
        } else if record.node != self.node && self.membership.live_heartbeat(&record.node).is_none()
        {
            "its node is gone"
        } else {
            return Some(record);
        };
        Some(Record {
            status: Status::Unknown,
            reason: Some(Reason::Stale),
            message: format!("no recent evidence: {why}"),
            score: None,
            factors: None,
            ..record
        })
    }

    /// The skills that have a record and do not run here.
    pub(crate) fn peer_skills(&self) -> impl Iterator<Item = Arc<str>> {
        let bucket = &self.status_bucket;
        bucket
            .keys()
            .filter(|key| self.is_sharing() && bucket.enforced(key).is_none())
            .filter(|key| bucket.desired_or_observed(key).is_some())
            .filter_map(|key| decode_key(key))
            .filter(|skill| !self.is_running(skill))
            .map(Arc::from)
    }

    /// The skills whose record in the bucket is degraded or faulty. A solo node does not track its
    /// own.
    pub(crate) fn unhealthy_skills(&self) -> impl Iterator<Item = &Arc<str>> {
        self.unhealthy_skills.iter()
    }

    /// Whether readers would not take a record of this node under `epoch` as newer than `record`.
    /// After a lost bucket, a record with the same epoch may be from this node's own last run.
    pub(super) fn is_fenced_by(&self, record: &Record, epoch: u64) -> bool {
        record.epoch > epoch || (record.epoch == epoch && record.node != self.node)
    }

    /// Takes in a change of the record under `key`, whichever node wrote it.
    pub(super) fn handle_record_change(&mut self, key: &str, change: ValueChange) {
        self.delete_record_if_orphaned(key, &[]);
        if self.is_solo() {
            return;
        }
        let Some(skill) = decode_key(key).map(Arc::<str>::from) else {
            return;
        };
        let record = self.record(&skill);
        self.note_unreplaced_record(&skill, record.as_ref());
        // A newcomer reads the records before it knows that it has peers, so it must not skip
        // theirs.
        let is_from_peer = record
            .as_ref()
            .is_some_and(|record| record.node != self.node);
        if !self.is_sharing() && !is_from_peer {
            return;
        }
        match &record {
            Some(record) if record.status >= Status::Degraded => {
                self.unhealthy_skills.insert(skill.clone())
            }
            _ => self.unhealthy_skills.remove(&skill),
        };

        if self.owns(&skill) {
            // The ownership record decides who is right. If the skill is no longer this node's, the
            // new claim is refused.
            if let Some(record) = &record
                && let Some(claim) = self.claims.get(&skill)
                && self.is_fenced_by(record, claim.epoch)
            {
                self.claim(&skill);
            }
            return;
        }
        match record {
            Some(_) if change.is_own => {}
            Some(record) => {
                let before = decode_record(change.before.as_ref());
                let is_change = before.is_none_or(|before| before.status != record.status);
                self.pending_events.push_back(FleetEvent::PeerRecord {
                    record: Box::new(record),
                    is_change,
                });
            }
            None => self
                .pending_events
                .push_back(FleetEvent::RecordDeleted(skill)),
        }
    }

    /// Notes whether routers still have `record` from this node, though it has no claim on `skill`.
    pub(super) fn note_unreplaced_record(&mut self, skill: &str, record: Option<&Record>) {
        let is_own = record.is_some_and(|record| record.node == self.node);
        if is_own && self.is_sharing() && !self.claims.contains_key(skill) {
            self.unreplaced_records.insert(skill.into());
        } else {
            self.unreplaced_records.remove(skill);
        }
    }

    /// Deletes the record under `key` if no node is going to update it, and if it is this node's to
    /// delete: it owns the skill, or the record is its own or from one of `expired_nodes`.
    pub(super) fn delete_record_if_orphaned(&mut self, key: &str, expired_nodes: &[Arc<str>]) {
        if !self.is_in_sync || self.status_bucket.enforced(key).is_some() {
            return;
        }
        let Some(body) = self.status_bucket.observed(key) else {
            return;
        };
        let skill = decode_key(key).unwrap_or_default();
        // A skill that runs here and has no record to enforce is a server whose tools stand for it.
        let is_unpublished = self.is_sharing() && self.owns(&skill) && self.is_running(&skill);
        if is_unpublished || !self.has_fleet_bucket() {
            self.status_bucket.put_once(key, None);
            return;
        }
        if self.groups.placements.contains_key(&*skill) || self.any_peer_has(&skill) {
            return;
        }
        // An empty body is a record of this node that was evicted from memory.
        let may_delete = body.is_empty()
            || self.record(&skill).is_some_and(|record| {
                record.node == self.node || expired_nodes.iter().any(|node| **node == record.node)
            });
        if may_delete {
            self.abandon(&skill);
            self.status_bucket.put_once(key, None);
        }
    }

    /// Applies [`Self::delete_record_if_orphaned`] to every record.
    pub(super) fn delete_orphaned_records(&mut self, expired_nodes: &[Arc<str>]) {
        let candidates: Vec<_> = self
            .status_bucket
            .keys()
            .filter(|key| self.status_bucket.enforced(key).is_none())
            .cloned()
            .collect();
        for key in &candidates {
            self.delete_record_if_orphaned(key, expired_nodes);
        }
    }
}

fn decode_record(body: Option<&Bytes>) -> Option<Record> {
    serde_json::from_slice(&unpack_record(body?)).ok()
}
