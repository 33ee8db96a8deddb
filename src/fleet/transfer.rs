//! Hands a skill straight to its next owner, in one write in place of a release and a claim.
//!
//! The owner stops the skill, and then writes the claim that its successor would have written. That
//! is a compare-and-swap like any other, so it fences as well. A successor that does not want the
//! skill releases it. This file does not decide when a skill moves: `rebalance` does.

use bytes::Bytes;

use super::Fleet;
use super::inventory::stable_hash;
use super::membership::{MemberPhase, MemberRef};
use super::ownership::{ClaimState, LocalClaim, OwnershipRecord};
use super::shared_format::{KeyKind, encode_shared_value};
use crate::model::{Timestamp, next_epoch};

impl Fleet {
    /// Writes the successor's claim on a skill that this node has held under `epoch`. Returns
    /// `false` if there is no successor that takes transfers.
    pub(super) fn transfer(&mut self, skill: &str, epoch: u64) -> bool {
        let Some(successor) = self.successor(skill) else {
            return false;
        };
        let Some(lowest_epoch) = successor.heartbeat.epoch else {
            return false;
        };
        let record = OwnershipRecord {
            run_id: Some(successor.heartbeat.run_id),
            epoch: next_epoch(epoch, lowest_epoch),
            is_transfer: true,
            state: self.state_to_carry(skill),
        };
        let body = encode_shared_value(successor.node, record);
        self.put_encoded_once(&KeyKind::Ownership.key(skill), Some(body));
        true
    }

    /// The active peer with the highest rendezvous weight for `skill`.
    fn successor(&self, skill: &str) -> Option<MemberRef<'_>> {
        let placement = self.groups.placements.get(skill)?;
        let candidates = self.membership.active().filter_map(|peer| {
            let candidate = self.inventories.find(peer.node, placement.item)?;
            let weight = candidate.item.weight(candidate.node_hash, placement.group);
            let agrees_on_group = candidate.item.is_in_same_group(placement.item);
            agrees_on_group.then_some((weight, peer))
        });
        let (_, peer) = candidates.max_by(|one, other| one.0.cmp(&other.0))?;
        Some(peer)
    }

    /// A peer has written `body`, a claim under `epoch` for this node, which has none of its own.
    pub(super) fn handle_transfer(
        &mut self,
        now: Timestamp,
        skill: &str,
        epoch: u64,
        body: Option<&Bytes>,
    ) {
        let Some((skill, &placement)) = self.groups.placements.get_key_value(skill) else {
            return self.write_ownership(skill, None, epoch);
        };
        let skill = skill.clone();
        self.inherited_skills.insert(skill.clone());

        // After a loss of the bucket, this may be an old transfer that some node has put back.
        let is_current = self.is_in_sync
            && !self.is_bucket_loss_recent(now)
            && self.stored_epochs.get(&skill) < Some(&epoch);
        let is_wanted = self.membership.own.phase == MemberPhase::Active
            && self.is_desired_owner(placement, stable_hash(&self.node))
            && !self.state_overrides.contains_key(&skill);
        if !is_current || !is_wanted {
            return self.write_ownership(&skill, None, epoch);
        }
        self.stored_epochs.remove(&skill);
        self.claims.insert(
            skill.clone(),
            LocalClaim {
                state: ClaimState::Pending,
                epoch,
                ..LocalClaim::default()
            },
        );
        self.handle_accepted_claim(&skill, epoch, body);
    }
}
