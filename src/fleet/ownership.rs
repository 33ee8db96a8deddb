//! Claims and releases skills, by compare-and-swap on their ownership records in the fleet bucket.
//!
//! An ownership record names the owner, has the fencing epoch and holds the skill's state, so one
//! write hands over all three. This file does not decide which skills to claim: `rebalance` does.

use std::sync::Arc;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::membership::FAILURE_TIMEOUT;
use super::messages::FleetEvent;
use super::shared_format::{KeyKind, decode_shared_value, encode_shared_value};
use super::{Fleet, RunningSkill, is_within};
use crate::model::{Timestamp, next_epoch};
use crate::wire::encode_key;

/// Says who owns a skill. The owner's name is in the wrapper that every shared value has. Stored as
/// JSON: fields may be added, and none renamed.
#[derive(Serialize, Deserialize)]
pub(super) struct OwnershipRecord<S> {
    /// The owner's run, so that a claim ends when its daemon restarts. `None` after a release.
    #[serde(rename = "run")]
    pub run_id: Option<u64>,
    /// The fencing epoch, which is higher with each claim.
    pub epoch: u64,
    /// The last owner wrote this claim for the node that it names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_transfer: bool,
    /// What the next owner needs to carry on.
    #[serde(rename = "saved")]
    pub state: Option<S>,
}

/// A skill's ownership record as it was last observed, without the state.
#[derive(PartialEq)]
pub(crate) struct ObservedOwner {
    node: Arc<str>,
    /// `None` if the node has released the skill.
    run_id: Option<u64>,
    epoch: u64,
    is_transfer: bool,
}

impl ObservedOwner {
    fn decode(body: Option<&Bytes>) -> Option<Self> {
        let value = decode_shared_value::<OwnershipRecord<IgnoredAny>>(body)?;
        Some(Self {
            node: value.node.into(),
            run_id: value.data.run_id,
            epoch: value.data.epoch,
            is_transfer: value.data.is_transfer,
        })
    }

    /// The ownership record that this was read from, with `state` in it.
    pub(super) fn encode(&self, state: Option<impl Serialize>) -> Bytes {
        let record = OwnershipRecord {
            run_id: self.run_id,
            epoch: self.epoch,
            is_transfer: self.is_transfer,
            state,
        };
        encode_shared_value(&self.node, record)
    }
}

/// How far this node has come in claiming a skill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ClaimState {
    /// No claim stands. The skill may run all the same, if it was started while there was no peer
    /// or no NATS.
    #[default]
    Unclaimed,
    /// The claim has yet to be written, or to come back from the server.
    Pending,
    /// The server has accepted the claim.
    Won,
}

/// This node's side of a skill that it runs, or is about to run.
#[derive(Clone, Copy, Default)]
pub(crate) struct LocalClaim {
    pub state: ClaimState,
    /// The highest epoch that the skill is known to have had.
    pub epoch: u64,
    pub is_running: bool,
    /// When this claim last met that of a peer which had not released the skill.
    pub contested_at: Option<Timestamp>,
}

impl Fleet {
    /// Whether this node probes `skill`, with or without a claim.
    pub(crate) fn is_running(&self, skill: &str) -> bool {
        self.is_solo() || self.claims.get(skill).is_some_and(|claim| claim.is_running)
    }

    /// Whether this node may write the record and the state of `skill`, because it has won the
    /// claim or is solo.
    pub(crate) fn owns(&self, skill: &str) -> bool {
        self.is_solo()
            || self
                .claims
                .get(skill)
                .is_some_and(|claim| claim.state == ClaimState::Won)
    }

    /// Whether this node owns `skill` and no other node can believe the same. Only then may a skill
    /// that changes data be called.
    pub(crate) fn is_exclusive_owner(&self, now: Timestamp, skill: &str) -> bool {
        let is_undisputed = !self.is_bucket_loss_recent(now) && !self.is_contested(now, skill);
        is_undisputed && self.holds_lease(now) && (!self.has_peers || self.owns(skill))
    }

    /// Whether the skill was taken a moment ago from a peer that had not released it. That peer may
    /// have come back just before, and relies on its own claim until it sees ours or its lease
    /// ends.
    fn is_contested(&self, now: Timestamp, skill: &str) -> bool {
        let contested_at = self.claims.get(skill).and_then(|claim| claim.contested_at);
        contested_at.is_some_and(|at| is_within(now, at, FAILURE_TIMEOUT))
    }

    /// The live peer that owns `skill`, if there is one.
    pub(super) fn owning_peer(&self, skill: &str) -> Option<&Arc<str>> {
        let owner = self.owners.get(skill)?;
        let heartbeat = self.membership.live_heartbeat(&owner.node)?;
        if owner.run_id == Some(heartbeat.run_id) {
            Some(&owner.node)
        } else {
            None
        }
    }

    /// The peer to which a request about `skill` is to be relayed. It is `None` if no peer owns the
    /// skill, or if the owner is unlikely to answer.
    pub(crate) fn reachable_owner(&self, skill: &str) -> Option<&Arc<str>> {
        self.owning_peer(skill)
            .filter(|node| self.is_in_sync && !self.membership.is_suspect(node))
    }

    /// Whether a peer wrote the skill's ownership record last, even if it has since died or
    /// released the skill.
    pub(super) fn was_last_owned_by_peer(&self, skill: &str) -> bool {
        self.owners
            .get(skill)
            .is_some_and(|owner| *owner.node != *self.node)
    }

    /// Ends solo operation. `running` gives the skills that ran here unclaimed, with their epochs.
    /// This node claims them first, and then hands over those that belong to a peer.
    pub(crate) fn begin_sharing(&mut self, running: impl Iterator<Item = RunningSkill>) {
        for RunningSkill { skill, epoch } in running {
            self.status_bucket.clear_desired(&encode_key(&skill));
            self.unconfirmed_skills.insert(skill.clone());
            let claim = LocalClaim {
                state: ClaimState::Unclaimed,
                epoch,
                is_running: true,
                contested_at: None,
            };
            self.claims.insert(skill.clone(), claim);
            if self.was_last_owned_by_peer(&skill) {
                self.lose_ownership(&skill);
                self.pending_events.push_back(FleetEvent::PeerState(skill));
            }
        }
        self.evictable_records.clear();
        // A solo node does not watch the status bucket, so it has to read that again.
        self.is_in_sync = false;
        self.membership.skip_heartbeat_interval();
    }

    /// The state of `skill` that its present or last owner has shared. It is in memory only from
    /// [`FleetEvent::PeerState`] or [`FleetEvent::Start`] until the next batch is polled.
    pub(crate) fn shared_state<'a, S: Deserialize<'a>>(&'a self, skill: &str) -> Option<S> {
        let value = self.shared_value::<OwnershipRecord<S>>(&KeyKind::Ownership.key(skill))?;
        value.data.state
    }

    /// Shares the state of a running skill for its next owner. It does nothing without a claim.
    pub(crate) fn share_state(&mut self, skill: &str, state: impl Serialize) {
        let Some(claim) = self.claims.get(skill) else {
            return;
        };
        let key = KeyKind::Ownership.key(skill);
        let record = OwnershipRecord {
            run_id: Some(self.membership.own.run_id),
            epoch: claim.epoch,
            is_transfer: false,
            state: Some(state),
        };
        match claim.state {
            ClaimState::Won => self.put_enforced(&key, record),
            ClaimState::Pending if claim.is_running => self.put_once(&key, Some(record)),
            ClaimState::Pending | ClaimState::Unclaimed => {}
        }
    }

    /// Replaces the shared state of a skill of which this node knows more than the owner does. Only
    /// an owner may write the state, so this node claims the skill, and then hands it back.
    pub(crate) fn override_state(&mut self, skill: Arc<str>, state: impl Serialize) {
        self.mark_group_dirty(&skill);
        if let Ok(state) = to_raw_value(&state) {
            self.state_overrides.insert(skill, state);
        }
    }

    /// Claims `skill` under an epoch above all that it is known to have had.
    pub(super) fn claim(&mut self, skill: &Arc<str>) {
        let stored_epoch = self.stored_epochs.remove(skill);
        let known_epochs = [
            self.owners.get(skill).map(|owner| owner.epoch),
            self.record(skill).map(|record| record.epoch),
            self.claims.get(skill).map(|claim| claim.epoch),
            stored_epoch,
        ];
        let highest = known_epochs.into_iter().flatten().max().unwrap_or(0);
        let epoch = next_epoch(highest, self.epoch);

        let claim = self.claims.entry(skill.clone()).or_default();
        claim.state = ClaimState::Pending;
        claim.epoch = epoch;
        // An earlier run of this node may have ended before it started a skill that it was given.
        let is_untaken =
            |owner: &ObservedOwner| owner.is_transfer && stored_epoch < Some(owner.epoch);
        if self.was_last_owned_by_peer(skill) || self.owners.get(skill).is_some_and(is_untaken) {
            self.inherited_skills.insert(skill.clone());
        }
        self.unconfirmed_skills.insert(skill.clone());
        self.status_bucket.clear_desired(&encode_key(skill));
        if self.is_running(skill) && self.is_state_evicted(skill) {
            self.request_own_state(skill);
        } else {
            self.write_ownership(skill, Some(self.membership.own.run_id), epoch);
        }
    }

    /// Gives up a skill that has been stopped, and leaves its shared state for the next owner.
    pub(crate) fn release(&mut self, skill: &str) {
        let Some(claim) = self.drop_claim(skill) else {
            return;
        };
        self.note_unreplaced_record(skill, self.record(skill).as_ref());
        let is_transferred = claim.state == ClaimState::Won && self.transfer(skill, claim.epoch);
        if !is_transferred && claim.state != ClaimState::Unclaimed {
            self.write_ownership(skill, None, claim.epoch);
        }
    }

    /// Gives up a skill that no node has any more, and deletes its state and its listing.
    pub(crate) fn abandon(&mut self, skill: &str) {
        self.drop_claim(skill);
        for kind in [KeyKind::Ownership, KeyKind::Listing] {
            self.fleet_bucket.put_once(&kind.key(skill), None);
        }
    }

    /// Gives up a skill that a peer has taken, without writing anything more about it.
    pub(super) fn lose_ownership(&mut self, skill: &str) {
        self.fleet_bucket
            .clear_desired(&KeyKind::Ownership.key(skill));
        if let Some(claim) = self.drop_claim(skill)
            && claim.is_running
        {
            self.event_queue.withdraw(encode_key(skill));
            self.pending_events
                .push_back(FleetEvent::OwnershipLost(skill.into()));
        }
    }

    /// Forgets the claim, and stops writing the skill's record and listing. The desired ownership
    /// record is left to the caller, who may need the state that it holds.
    fn drop_claim(&mut self, skill: &str) -> Option<LocalClaim> {
        self.status_bucket.clear_desired(&encode_key(skill));
        self.fleet_bucket
            .clear_desired(&KeyKind::Listing.key(skill));
        self.mark_group_dirty(skill);
        self.unconfirmed_skills.remove(skill);
        self.claims.remove(skill)
    }

    /// Writes a claim or, with no `run_id`, a release. Either carries the skill's state along.
    pub(super) fn write_ownership(&mut self, skill: &str, run_id: Option<u64>, epoch: u64) {
        let record = OwnershipRecord {
            run_id,
            epoch,
            is_transfer: false,
            state: self.state_to_carry(skill),
        };
        let body = encode_shared_value(&self.node, record);
        self.put_encoded_once(&KeyKind::Ownership.key(skill), Some(body));
    }

    /// The state that goes into the next ownership record of `skill`.
    pub(super) fn state_to_carry(&self, skill: &str) -> Option<&RawValue> {
        match self.state_overrides.get(skill) {
            Some(state) => Some(state),
            None => self.shared_state(skill),
        }
    }

    /// Takes in a change of a skill's ownership record, which is how a claim is won or lost.
    /// `is_own_write` says that this node wrote it.
    pub(super) fn handle_ownership_record(
        &mut self,
        now: Timestamp,
        skill: &str,
        body: Option<&Bytes>,
        is_own_write: bool,
    ) {
        let own_run = Some(self.membership.own.run_id);
        let owner = ObservedOwner::decode(body);
        // A record that was deleted, or that this node released or wrote in an earlier run, is
        // neither this run's nor a peer's.
        let is_ours = owner.as_ref().is_some_and(|owner| owner.run_id == own_run);
        let epoch = owner.as_ref().map_or(0, |owner| owner.epoch);
        let is_transfer = owner.as_ref().is_some_and(|owner| owner.is_transfer);
        let has_moved = self.owners.get(skill) != owner.as_ref();
        let has_epoch_risen = self.owners.get(skill).map(|owner| owner.epoch) < Some(epoch);
        self.set_observed_owner(now, skill, owner);
        if is_ours && is_transfer && has_epoch_risen && self.is_running(skill) {
            // A peer has had the skill meanwhile, so the state here is outdated. A watch that lags
            // skips that peer's claim, because the transfer has overwritten it.
            self.lose_ownership(skill);
        }
        let is_peers = self.was_last_owned_by_peer(skill);

        match self.claims.get_mut(skill) {
            Some(claim) if claim.state == ClaimState::Pending && is_ours => {
                let claimed_epoch = claim.epoch;
                if is_transfer {
                    // It crossed the pending claim, which may carry a better state.
                    self.claim(&skill.into());
                } else if epoch == claimed_epoch {
                    self.handle_accepted_claim(skill, epoch, body);
                } else {
                    // An earlier claim of ours was restored to a lost bucket, and took the place of
                    // the one that is pending.
                    self.write_ownership(skill, own_run, claimed_epoch);
                }
            }
            // Only a peer's claim under an epoch as high as ours deposes this node. An older one
            // was restored to a lost bucket, and the mirror writes over it.
            Some(claim) if claim.state == ClaimState::Won && (!is_peers || epoch < claim.epoch) => {
                if self
                    .fleet_bucket
                    .enforced(&KeyKind::Ownership.key(skill))
                    .is_none()
                {
                    self.request_own_state(skill);
                }
                return;
            }
            Some(_) if is_peers => self.lose_ownership(skill),
            Some(claim) if !is_ours => claim.state = ClaimState::Unclaimed,
            None if is_ours && is_transfer => self.handle_transfer(now, skill, epoch, body),
            // A claim of ours came through after this node had given up on it, so it is released.
            None if is_ours => self.write_ownership(skill, None, epoch),
            _ => {}
        }
        // Most changes are only of a peer's state, and a large group takes long to reconcile.
        if has_moved || self.owning_peer(skill).is_none() {
            self.mark_group_dirty(skill);
        }
        if is_peers && !is_own_write && !self.owns(skill) {
            self.pending_events
                .push_back(FleetEvent::PeerState(skill.into()));
        }
    }

    /// Stores who owns `skill`, and notes if a claim of this node has met that of a peer.
    fn set_observed_owner(&mut self, now: Timestamp, skill: &str, owner: Option<ObservedOwner>) {
        let is_held_by_peer =
            |owner: &ObservedOwner| *owner.node != *self.node && owner.run_id.is_some();
        let is_contested = self.owners.get(skill).is_some_and(is_held_by_peer)
            || owner.as_ref().is_some_and(is_held_by_peer);
        if is_contested && let Some(claim) = self.claims.get_mut(skill) {
            claim.contested_at = Some(now);
        }
        let Some(owner) = owner else {
            self.owners.remove(skill);
            return;
        };
        if *owner.node != *self.node && self.stored_epochs.get(skill) <= Some(&owner.epoch) {
            self.stored_epochs.remove(skill);
        }
        let key = match self.groups.placements.get_key_value(skill) {
            Some((known, _)) => known.clone(),
            None => skill.into(),
        };
        self.owners.insert(key, owner);
    }

    /// The pending claim on `skill` has come back from the server as `body`.
    pub(super) fn handle_accepted_claim(&mut self, skill: &str, epoch: u64, body: Option<&Bytes>) {
        // A node that refilled a lost bucket may have restored a status record that the claim did
        // not know of. The epoch has to be above that record's.
        if !self.owns(skill)
            && let Some(record) = self.record(skill)
            && self.is_fenced_by(&record, epoch)
        {
            self.claim(&skill.into());
            return;
        }
        let Some(claim) = self.claims.get_mut(skill) else {
            return;
        };
        claim.state = ClaimState::Won;
        self.state_overrides.remove(skill);
        if claim.is_running {
            self.unconfirmed_skills.remove(skill);
            self.pending_events.push_back(FleetEvent::ClaimConfirmed {
                skill: skill.into(),
                epoch,
            });
        }
        if let Some(body) = body {
            self.fleet_bucket
                .enforce(&KeyKind::Ownership.key(skill), Bytes::copy_from_slice(body));
        }
    }
}
