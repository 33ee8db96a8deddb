//! Drops skills' shared states from memory, and gets them back when they are needed.
//!
//! A state is by far the largest thing in the buckets. That of a skill which runs here can be made
//! again by the engine. That of a peer's skill is read from the bucket before the skill is claimed,
//! or from this node's database if the bucket is lost or out of reach. Who owns a skill is never
//! dropped, so nothing here bears on fencing.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use super::messages::{BucketEntry, FleetEvent};
use super::ownership::ClaimState;
use super::shared_format::{KeyKind, SharedKey};
use super::{Fleet, MembershipState};

/// The most states that are loaded from the database at a time. No more are until about as few
/// writes are waiting, so that refilling a bucket does not bring all of it into memory.
const MAX_LOADED_STATES: usize = 1024;

/// The states that are on their way out of memory, or back into it.
#[derive(Default)]
pub(crate) struct StateEviction {
    /// The skills whose states may no longer be needed.
    candidates: Vec<Arc<str>>,
    /// The keys to read from the bucket. Each stays here until its value has come.
    pub keys_to_read: BTreeSet<Arc<str>>,
    /// The skills whose states are to be loaded from the database.
    skills_to_load: BTreeSet<Arc<str>>,
    is_loading: bool,
}

impl Fleet {
    /// Has the state of `skill` dropped once the daemon has acted on the events, if it can be.
    pub(super) fn consider_eviction(&mut self, skill: &str) {
        // The daemon stores the states only of skills that it has.
        if let Some((skill, _)) = self.groups.placements.get_key_value(skill) {
            self.eviction.candidates.push(skill.clone());
        }
    }

    /// Drops the states that can be had again. The daemon must have seen every event about them.
    pub(super) fn evict_states(&mut self) {
        for skill in std::mem::take(&mut self.eviction.candidates) {
            let is_replaceable = match self.claims.get(&skill) {
                Some(claim) => claim.state == ClaimState::Won && claim.is_running,
                None => self.was_last_owned_by_peer(&skill),
            };
            if is_replaceable {
                self.fleet_bucket.evict(&KeyKind::Ownership.key(&skill));
            }
        }
    }

    /// Whether the state of `skill` has to come back before the skill can be claimed or started.
    pub(super) fn is_state_evicted(&self, skill: &str) -> bool {
        self.fleet_bucket.is_evicted(&KeyKind::Ownership.key(skill))
    }

    /// Asks for an evicted state. The skill's group is reconciled when that has come.
    pub(super) fn request_state(&mut self, skill: Arc<str>) {
        let key = KeyKind::Ownership.key(&skill);
        if self.is_in_sync && self.fleet_bucket.is_seen(&key) {
            self.eviction.keys_to_read.insert(key.into());
        } else {
            self.eviction.skills_to_load.insert(skill);
        }
    }

    /// Has the daemon share the state of a running skill again. Until it does, the ownership record
    /// is desired without one, so that it is written even if the state has grown too large.
    pub(super) fn request_own_state(&mut self, skill: &str) {
        self.share_state(skill, None::<()>);
        self.pending_events
            .push_back(FleetEvent::StateNeeded(skill.into()));
    }

    /// Takes in an ownership record that the mirror has just observed, changed or not.
    pub(super) fn handle_read_state(&mut self, skill: &str, entry: &BucketEntry) {
        if self.eviction.keys_to_read.remove(&entry.key) {
            self.fleet_bucket
                .refill(&entry.key, entry.revision, entry.body.as_ref());
            self.mark_group_dirty(skill);
        }
        self.consider_eviction(skill);
    }

    /// Asks for the evicted states that the bucket has lost, in order to put them back. Call it
    /// once all of the bucket has been read.
    pub(super) fn request_lost_states(&mut self) {
        for key in self.fleet_bucket.lost_evicted_keys() {
            let Some(SharedKey { name: skill, .. }) = SharedKey::parse(&key) else {
                continue;
            };
            if self.owns(&skill) {
                self.request_own_state(&skill);
            } else {
                self.eviction.skills_to_load.insert(skill.into());
            }
        }
    }

    /// Asks the daemon for the next states from its database, unless it is still loading some.
    pub(super) fn load_next_states(&mut self) {
        let is_backed_up = self.is_in_sync && self.fleet_bucket.backlog() > MAX_LOADED_STATES;
        if self.eviction.is_loading || is_backed_up {
            return;
        }
        let mut skills = Vec::new();
        while skills.len() < MAX_LOADED_STATES
            && let Some(skill) = self.eviction.skills_to_load.pop_first()
        {
            if self.should_load(&skill) {
                skills.push(skill);
            }
        }
        if !skills.is_empty() {
            self.eviction.is_loading = true;
            self.pending_events
                .push_back(FleetEvent::StoredStatesNeeded(skills));
        }
    }

    /// Whether the state is evicted, and the bucket cannot give it back.
    fn should_load(&self, skill: &str) -> bool {
        let key = KeyKind::Ownership.key(skill);
        let is_cut_off = self.membership_state == MembershipState::CutOff;
        self.fleet_bucket.is_evicted(&key) && (is_cut_off || !self.fleet_bucket.is_seen(&key))
    }

    /// Takes in the answer to [`FleetEvent::StoredStatesNeeded`], with `None` for a skill whose
    /// state the database does not have.
    pub(crate) fn handle_stored_states<S: Serialize>(
        &mut self,
        states: impl IntoIterator<Item = StoredSkillState<S>>,
    ) {
        self.eviction.is_loading = false;
        for StoredSkillState { skill, state } in states {
            if self.should_load(&skill) {
                let body = self.owners.get(&skill).map(|owner| owner.encode(state));
                self.fleet_bucket
                    .restore(&KeyKind::Ownership.key(&skill), body, self.is_caught_up);
                self.mark_group_dirty(&skill);
            }
        }
        let mut waiting = self.eviction.skills_to_load.iter();
        if self.membership_state == MembershipState::CutOff
            && !waiting.any(|skill| self.should_load(skill))
        {
            self.start_unowned_skills();
        }
    }
}

/// What this node's database has of a skill.
pub(crate) struct StoredSkillState<S> {
    pub skill: Arc<str>,
    pub state: Option<S>,
}
