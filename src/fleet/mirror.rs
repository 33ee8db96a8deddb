//! The observed and the desired state of one key-value bucket, and the writes that reconcile them.
//!
//! Each write is a compare-and-swap on the revision last observed, so the server refuses one that
//! was decided on an outdated view. The mirror does not know what the keys or values mean.

use std::collections::{BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU64;
use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;

use super::messages::{CasWrite, KvBucket};

/// Says that a key was observed with another value than before.
pub(crate) struct ValueChange {
    pub before: Option<Bytes>,
    /// The new value is the one that this node last wrote.
    pub is_own: bool,
}

/// What this node wants a key to hold.
#[derive(Default)]
enum DesiredState {
    /// Any value will do.
    #[default]
    Any,
    /// This value, which is written again whenever it is overwritten or lost.
    Enforced(Bytes),
    /// This value or, with `None`, a deletion. It is written once, unless another node writes
    /// first.
    Once(Option<Bytes>),
}

#[derive(Default)]
struct MirroredKey {
    /// 0 while the key has not been seen in this session. `observed` is then what an earlier
    /// session saw.
    revision: u64,
    observed: Option<Bytes>,
    desired: DesiredState,
    /// The hash of this node's last write, by which that is recognised when it comes back.
    last_write_hash: u64,
    /// The hash of the observed value, if that was dropped from memory. `observed` is then `None`.
    evicted_hash: Option<NonZeroU64>,
}

impl MirroredKey {
    /// `None` if any value will do, and `Some(None)` if the key is to be deleted.
    fn desired_value(&self) -> Option<Option<&Bytes>> {
        match &self.desired {
            DesiredState::Any => None,
            DesiredState::Enforced(body) => Some(Some(body)),
            DesiredState::Once(body) => Some(body.as_ref()),
        }
    }

    /// The value that the key is known to hold in this session.
    fn confirmed_value(&self) -> Option<&Bytes> {
        if self.revision > 0 {
            self.observed.as_ref()
        } else {
            None
        }
    }

    fn is_evicted(&self) -> bool {
        self.evicted_hash.is_some() && self.desired_value().is_none()
    }

    fn needs_write(&self) -> bool {
        let holds_evicted_value = self.revision > 0 && self.evicted_hash.is_some();
        self.desired_value()
            .is_some_and(|desired| holds_evicted_value || desired != self.confirmed_value())
    }

    /// Takes in the value of a new revision, and returns the change if it is one.
    fn update_observed(&mut self, body: Option<&Bytes>) -> Option<ValueChange> {
        let Some(evicted_hash) = self.evicted_hash else {
            return (self.observed.as_ref() != body).then(|| self.replace_observed(body));
        };
        let is_same = evicted_hash.get() == hash_of(body);
        if is_same && self.desired_value().is_none() {
            return None;
        }
        let change = self.replace_observed(body);
        (!is_same).then_some(change)
    }

    /// Replaces the observed value with `body`, which differs from it.
    fn replace_observed(&mut self, body: Option<&Bytes>) -> ValueChange {
        let value = match self.desired_value() {
            Some(desired) if desired == body => desired.cloned(),
            // A message is a slice of the connection's buffer, all of which it would keep alive.
            _ => body.map(|body| Bytes::copy_from_slice(body)),
        };
        self.evicted_hash = None;
        ValueChange {
            is_own: self.last_write_hash != 0 && hash_of(value.as_ref()) == self.last_write_hash,
            before: std::mem::replace(&mut self.observed, value),
        }
    }
}

fn hash_of(body: Option<&Bytes>) -> u64 {
    let mut hasher = DefaultHasher::new();
    body.hash(&mut hasher);
    hasher.finish()
}

/// One bucket, as this node has observed it and as it wants it to be.
#[derive(Default)]
pub(crate) struct BucketMirror {
    keys: HashMap<Arc<str>, MirroredKey>,
    /// The keys that may need a write.
    dirty: BTreeSet<Arc<str>>,
}

impl BucketMirror {
    /// Wants `key` to hold `body` from now on, whatever other nodes write.
    pub(crate) fn enforce(&mut self, key: &str, body: Bytes) {
        self.set_desired(key, DesiredState::Enforced(body));
    }

    /// Wants `body` written once, unless another node writes `key` first. `None` deletes the key.
    pub(crate) fn put_once(&mut self, key: &str, body: Option<Bytes>) {
        if body.is_some() || self.keys.contains_key(key) {
            self.set_desired(key, DesiredState::Once(body));
        }
    }

    /// Stops writing `key`, and leaves its value as it is.
    pub(crate) fn clear_desired(&mut self, key: &str) {
        if let Some(state) = self.keys.get_mut(key) {
            state.desired = DesiredState::Any;
        }
    }

    fn set_desired(&mut self, key: &str, desired: DesiredState) {
        let key = self.intern(key);
        self.keys.entry(key.clone()).or_default().desired = desired;
        self.dirty.insert(key);
    }

    /// Reuses the allocation of a key that is already known.
    fn intern(&self, key: &str) -> Arc<str> {
        match self.keys.get_key_value(key) {
            Some((known, _)) => known.clone(),
            None => key.into(),
        }
    }

    /// The value that was last observed, in this session or an earlier one.
    pub(crate) fn observed(&self, key: &str) -> Option<&Bytes> {
        self.keys.get(key)?.observed.as_ref()
    }

    /// The value that the key will hold if this node's pending write succeeds.
    pub(crate) fn desired_or_observed(&self, key: &str) -> Option<&Bytes> {
        let state = self.keys.get(key)?;
        state.desired_value().unwrap_or(state.observed.as_ref())
    }

    /// The value that the bucket is known to hold in this session.
    pub(crate) fn confirmed(&self, key: &str) -> Option<&Bytes> {
        self.keys.get(key)?.confirmed_value()
    }

    /// Whether this session has seen the key's deletion, as opposed to never having seen the key.
    pub(crate) fn is_deleted(&self, key: &str) -> bool {
        self.keys
            .get(key)
            .is_some_and(|state| state.revision > 0 && state.observed.is_none())
            && !self.is_evicted(key)
    }

    /// Whether this session has seen the key, with a value or deleted.
    pub(crate) fn is_seen(&self, key: &str) -> bool {
        self.keys.get(key).is_some_and(|state| state.revision > 0)
    }

    /// The value that was given to [`Self::enforce`], if that is still in effect.
    pub(crate) fn enforced(&self, key: &str) -> Option<&Bytes> {
        match &self.keys.get(key)?.desired {
            DesiredState::Enforced(body) => Some(body),
            _ => None,
        }
    }

    /// The keys that have a value, or are about to get one.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Arc<str>> {
        self.keys
            .iter()
            .filter(|(_, state)| {
                state.observed.is_some() || state.desired_value().flatten().is_some()
            })
            .map(|(key, _)| key)
    }

    /// Whether nothing waits to be written.
    pub(crate) fn is_reconciled(&self) -> bool {
        self.dirty.is_empty()
    }

    /// About how many writes are waiting.
    pub(crate) fn backlog(&self) -> usize {
        self.dirty.len()
    }

    /// Drops a value that needs no write from memory, and stops enforcing it. It then reads as
    /// missing, but is recognised if it is observed again.
    pub(crate) fn evict(&mut self, key: &str) {
        if let Some(state) = self.keys.get_mut(key)
            && !state.needs_write()
            && let Some(body) = state.confirmed_value()
            && let Some(hash) = NonZeroU64::new(hash_of(Some(body)))
        {
            state.evicted_hash = Some(hash);
            state.observed = None;
            state.desired = DesiredState::Any;
        }
    }

    /// Whether the key has a value that was evicted, and none is desired in its place.
    pub(crate) fn is_evicted(&self, key: &str) -> bool {
        self.keys.get(key).is_some_and(MirroredKey::is_evicted)
    }

    /// The keys with evicted values that this session has not seen, in order.
    pub(crate) fn lost_evicted_keys(&self) -> BTreeSet<Arc<str>> {
        self.keys
            .iter()
            .filter(|(_, state)| state.revision == 0 && state.is_evicted())
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Takes an evicted value back into memory, if `revision` is still the key's.
    pub(crate) fn refill(&mut self, key: &str, revision: u64, body: Option<&Bytes>) {
        if let Some(state) = self.keys.get_mut(key)
            && state.evicted_hash.is_some()
            && state.revision == revision
        {
            state.replace_observed(body);
        }
    }

    /// Puts a copy from elsewhere in the place of an evicted value. If the session `is_caught_up`
    /// and has not seen the key, the copy is written to the bucket.
    pub(crate) fn restore(&mut self, key: &str, body: Option<Bytes>, is_caught_up: bool) {
        let Some(state) = self.keys.get_mut(key) else {
            return;
        };
        state.evicted_hash = None;
        state.observed.clone_from(&body);
        if is_caught_up && state.revision == 0 {
            self.put_once(key, body);
        }
    }

    /// Frees the memory of an enforced value that has been written. Unlike with [`Self::evict`], it
    /// still counts as enforced, and reads as empty.
    pub(crate) fn evict_value(&mut self, key: &str) {
        if let Some(state) = self.keys.get_mut(key)
            && matches!(state.desired, DesiredState::Enforced(_))
            && !state.needs_write()
        {
            state.observed = Some(Bytes::new());
            state.desired = DesiredState::Enforced(Bytes::new());
        }
    }

    /// Prepares for reading the bucket again, which may be a new and empty one. Returns whether
    /// values were evicted, which the caller then has to supply again.
    pub(crate) fn begin_session(&mut self) -> bool {
        let mut has_evicted = false;
        for state in self.keys.values_mut() {
            state.revision = 0;
            if state.observed.as_ref().is_some_and(Bytes::is_empty) {
                state.observed = None;
            }
            if state.desired_value().flatten().is_some_and(Bytes::is_empty) {
                state.desired = DesiredState::Any;
                has_evicted = true;
            }
        }
        has_evicted
    }

    /// Call it once the session has read the whole bucket. A key that an earlier session saw and
    /// this one did not was lost, and is put back if `should_restore` says so.
    pub(crate) fn handle_caught_up(&mut self, should_restore: impl Fn(&str) -> bool) {
        for (key, state) in &mut self.keys {
            let is_lost = state.revision == 0 && state.observed.is_some();
            if is_lost && state.desired_value().is_none() && should_restore(key) {
                state.desired = DesiredState::Once(state.observed.clone());
            }
            if state.needs_write() {
                self.dirty.insert(key.clone());
            }
        }
    }

    /// Takes in an entry from the server. Returns the change, if the entry is newer than what is
    /// known and has another value.
    pub(crate) fn observe(
        &mut self,
        key: &str,
        revision: u64,
        body: Option<&Bytes>,
    ) -> Option<ValueChange> {
        let key = self.intern(key);
        let state = self.keys.entry(key.clone()).or_default();
        if revision <= state.revision {
            return None;
        }
        state.revision = revision;
        let change = state.update_observed(body);
        let is_peer_write = change.as_ref().is_some_and(|change| !change.is_own);
        if matches!(state.desired, DesiredState::Once(_)) && (is_peer_write || !state.needs_write())
        {
            state.desired = DesiredState::Any;
        }
        if is_peer_write {
            state.last_write_hash = 0;
        }
        if state.needs_write() {
            self.dirty.insert(key);
        }
        change
    }

    /// Takes up to `limit` of the pending writes to keys that start with `prefix`, and addresses
    /// them to `bucket`. The outcome of each must be observed before more are taken.
    pub(crate) fn take_writes(
        &mut self,
        bucket: KvBucket,
        prefix: &str,
        limit: usize,
    ) -> Vec<CasWrite> {
        let mut writes = Vec::new();
        while writes.len() < limit
            && let Some(key) = self.pop_dirty(prefix)
        {
            let Some(state) = self.keys.get_mut(&key) else {
                continue;
            };
            if state.needs_write() {
                let body = state.desired_value().flatten().cloned();
                state.last_write_hash = hash_of(body.as_ref());
                writes.push(CasWrite {
                    bucket,
                    key,
                    expected_revision: state.revision,
                    body,
                });
            } else if let DesiredState::Once(body) = &mut state.desired {
                // The bucket is already as desired, so this counts as written.
                state.observed = body.take();
                state.evicted_hash = None;
                state.desired = DesiredState::Any;
            }
        }
        writes
    }

    fn pop_dirty(&mut self, prefix: &str) -> Option<Arc<str>> {
        let from_prefix = (Bound::Included(prefix), Bound::Unbounded);
        let key = self.dirty.range::<str, _>(from_prefix).next()?.clone();
        if !key.starts_with(prefix) {
            return None;
        }
        self.dirty.remove(&key);
        Some(key)
    }
}
