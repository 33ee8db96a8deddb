//! Reads and writes values in the fleet bucket, for the daemon and for the protocol itself.
//!
//! A write only sets the desired state, and a later batch carries it out. Nothing here knows what
//! the values mean.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Fleet;
use super::shared_format::{KeyKind, SharedValue, decode_shared_value, encode_shared_value};

/// A NATS message holds 1 MiB by default, headers included.
const MAX_VALUE_BYTES: usize = 1_000_000;
/// How many unsent notices one node can have of one skill. Any more replace the last of them.
const MAX_PENDING_NOTICES: u32 = 16;

impl Fleet {
    /// Writes a value once, unless another node writes the key first. `None` deletes it.
    pub(crate) fn put_once(&mut self, key: &str, data: Option<impl Serialize>) {
        let body = data.map(|data| encode_shared_value(&self.node, data));
        self.put_encoded_once(key, body);
    }

    /// The same, for a value that has its wrapper.
    pub(super) fn put_encoded_once(&mut self, key: &str, body: Option<Bytes>) {
        if !self.has_fleet_bucket() {
            return;
        }
        if let Some(body) = &body
            && !self.check_size(key, body)
        {
            return;
        }
        self.fleet_bucket.put_once(key, body);
    }

    /// Writes a value that only this node decides, and restores it if it is overwritten or lost.
    pub(crate) fn put_enforced(&mut self, key: &str, data: impl Serialize) {
        let body = encode_shared_value(&self.node, data);
        if self.has_fleet_bucket() && self.check_size(key, &body) {
            self.fleet_bucket.enforce(key, body);
        }
    }

    /// Returns whether `body` fits into a message, and notes the key for a warning if it does not.
    fn check_size(&mut self, key: &str, body: &Bytes) -> bool {
        let fits = body.len() <= MAX_VALUE_BYTES;
        if fits {
            self.oversized_keys.remove(key);
        } else {
            self.oversized_keys.insert(key.to_owned());
        }
        fits
    }

    /// The value of `key`, with this node's pending write counted as made.
    pub(crate) fn shared_value<'a, T: Deserialize<'a>>(
        &'a self,
        key: &str,
    ) -> Option<SharedValue<T>> {
        decode_shared_value(self.fleet_bucket.desired_or_observed(key))
    }

    /// Whether the server has confirmed that `key` holds a value.
    pub(crate) fn is_stored(&self, key: &str) -> bool {
        self.fleet_bucket.confirmed(key).is_some()
    }

    /// Whether `key` was deleted, as opposed to never written or lost with the bucket.
    pub(crate) fn is_deleted(&self, key: &str) -> bool {
        self.fleet_bucket.is_deleted(key)
    }

    /// The keys of this kind that have a value or are about to get one, in no particular order.
    pub(crate) fn keys_of(&self, kind: KeyKind) -> Vec<Arc<str>> {
        self.fleet_bucket
            .keys()
            .filter(|key| key.starts_with(kind.prefix()))
            .cloned()
            .collect()
    }

    /// Writes a drift or a concern for the node that sends the skill's alerts, and returns its key.
    pub(crate) fn put_notice(&mut self, skill: &str, notice: impl Serialize) -> String {
        let key = self.free_notice_key(skill);
        self.put_once(&key, Some(notice));
        key
    }

    /// The first of this node's keys for the skill's notices that is free, or else the last. A
    /// deleted key leaves a marker in the bucket, so new keys each time would pile up.
    fn free_notice_key(&self, skill: &str) -> String {
        let mut key = String::new();
        for slot in 0..MAX_PENDING_NOTICES {
            key = KeyKind::Notice.key_for_writer(skill, &format!("{slot} {}", self.node));
            let is_free = self.fleet_bucket.observed(&key).is_none()
                && self.fleet_bucket.desired_or_observed(&key).is_none();
            if is_free {
                break;
            }
        }
        key
    }
}
