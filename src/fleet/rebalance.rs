//! Decides which skills this node should own, and claims, starts and hands over skills until it
//! does.
//!
//! Rendezvous hashing over the live members and their inventories gives the desired owner, and the
//! ownership records give the observed one. How a claim is written and won is left to `ownership`.

use std::sync::Arc;

use bytes::Bytes;

use super::groups::{Placement, PlacementGroups};
use super::inventory::{InventoryItem, SHARD_COUNT, encode_shards, stable_hash};
use super::membership::{MemberPhase, MemberRef};
use super::messages::FleetEvent;
use super::ownership::ClaimState;
use super::shared_format::{KeyKind, decode_shared_value};
use super::{Fleet, MAX_BATCH_ITEMS, MembershipState, is_within};
use crate::model::{Duration, Plan, Timestamp, next_epoch};
use crate::wire::encode_key;

/// How long a node that has joined waits for its share before it reports that it is ready.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);

/// What this node has to do next about one skill.
enum RebalanceStep {
    /// It owns and runs the skill, as it should.
    Keep,
    /// It owns the skill, and a peer should.
    HandOver,
    /// It has won the claim, and has yet to start the skill.
    Start,
    Claim,
    /// Its claim is on the way.
    AwaitClaim,
    /// It cannot claim the skill now, or should not.
    StandBy {
        /// The peer that owns the skill is going to hand it over to this node.
        expects_handover: bool,
    },
}

impl Fleet {
    /// Sets all the skills that this node could run. `can_alert` says that it has a mail server or
    /// a webhook.
    pub(crate) fn handle_skills<'a>(
        &mut self,
        plans: impl Iterator<Item = &'a Plan> + Clone,
        can_alert: bool,
    ) {
        self.membership.own.can_alert = can_alert;
        let before = std::mem::replace(&mut self.groups, PlacementGroups::new(plans));
        self.membership.own.definitions_hash = self.groups.definitions_hash;
        if before.placements == self.groups.placements {
            return;
        }
        self.give_up_dropped_skills();
        self.state_overrides
            .retain(|skill, _| self.groups.placements.contains_key(skill));
        self.write_inventory();
        self.is_rebalance_due = true;
        if self.membership_state == MembershipState::CutOff {
            self.start_unowned_skills();
        }
    }

    /// Hands over each claimed skill that this node no longer has, or abandons it if no peer has it
    /// either. The next rebalance finds any other handover that was planned again.
    fn give_up_dropped_skills(&mut self) {
        let dropped: Vec<_> = self
            .claims
            .keys()
            .filter(|skill| !self.groups.placements.contains_key(*skill))
            .cloned()
            .collect();
        self.outgoing_groups.clear();
        for skill in dropped {
            if self.any_peer_has(&skill) {
                // The skill is in no group any more, so it gets one of its own.
                let group = stable_hash(&format!("dropped {skill}"));
                self.outgoing_groups.insert(group, vec![skill]);
            } else {
                self.abandon(&skill);
            }
        }
    }

    /// Publishes which skills this node has.
    pub(super) fn write_inventory(&mut self) {
        let placements = self.groups.placements.values();
        let mut shards = encode_shards(placements.map(|placement| placement.item));
        for shard in 0..SHARD_COUNT {
            let key = KeyKind::Inventory.key_for_writer(&shard.to_string(), &self.node);
            match shards.remove(&shard) {
                Some(items) => self.put_enforced(&key, items),
                None => self.fleet_bucket.put_once(&key, None),
            }
        }
    }

    /// Takes in a change of one shard of the inventory of `node`.
    pub(super) fn handle_inventory_shard(&mut self, node: &str, shard: &str, body: Option<&Bytes>) {
        if node != self.node
            && let Ok(shard) = shard.parse()
        {
            let items = decode_shared_value(body).map_or("", |value| value.data);
            self.inventories.set_shard(node, shard, items);
            self.is_rebalance_due |= self.membership.live_heartbeat(node).is_some();
        }
    }

    /// Whether `peer` has the skill of `item`. A solo peer has not published its inventory, and is
    /// taken to have every skill.
    pub(super) fn peer_has_skill(&self, peer: MemberRef, item: InventoryItem) -> bool {
        peer.heartbeat.is_solo || self.inventories.find(peer.node, item).is_some()
    }

    /// Whether a live peer has `skill`, whoever owns it.
    pub(crate) fn any_peer_has(&self, skill: &str) -> bool {
        // Only the name counts in a look-up.
        let item = InventoryItem::new(skill, 0, true);
        self.membership
            .live()
            .any(|peer| self.peer_has_skill(peer, item))
    }

    /// Has the group of `skill` reconciled at the next poll.
    pub(super) fn mark_group_dirty(&mut self, skill: &str) {
        if let Some(placement) = self.groups.placements.get(skill) {
            self.dirty_groups.insert(placement.group);
        }
    }

    /// Claims, starts and gives up skills in the groups where something has changed, which is all
    /// of them after a change of members. The node must be in sync.
    pub(super) fn rebalance(&mut self) {
        if std::mem::take(&mut self.is_rebalance_due) {
            // A heartbeat with this daemon's `state_dir` is its own, from under an earlier name.
            let state_dir_id = self.membership.own.state_dir_id;
            self.has_peers = self
                .membership
                .known()
                .any(|peer| peer.heartbeat.state_dir_id != state_dir_id);
            self.dirty_groups.extend(self.groups.members.keys());
            self.delete_orphaned_records(&[]);
            self.have_members_changed = true;
        }
        if std::mem::take(&mut self.have_members_changed) {
            self.pending_events.push_back(FleetEvent::MembershipChanged);
        }
        let own_hash = stable_hash(&self.node);
        while let Some(group) = self.dirty_groups.pop_first() {
            self.reconcile_group(group, own_hash);
        }
    }

    fn reconcile_group(&mut self, group: u64, own_hash: u64) {
        let mut is_incoming = false;
        let mut to_hand_over = Vec::new();
        let mut to_start = Vec::new();
        for skill in self.groups.members.get(&group).cloned().unwrap_or_default() {
            match self.next_step(&skill, own_hash) {
                RebalanceStep::Keep => {}
                RebalanceStep::HandOver => to_hand_over.push(skill),
                RebalanceStep::Start => to_start.push(skill),
                RebalanceStep::Claim => {
                    is_incoming = true;
                    let has_state =
                        self.is_running(&skill) || self.state_overrides.contains_key(&skill);
                    if has_state || !self.is_state_evicted(&skill) {
                        self.claim(&skill);
                    } else {
                        self.request_state(skill);
                    }
                }
                RebalanceStep::AwaitClaim => is_incoming = true,
                RebalanceStep::StandBy { expects_handover } => {
                    is_incoming |= expects_handover;
                    if self.claims.contains_key(&skill) {
                        self.lose_ownership(&skill);
                    }
                }
            }
        }

        if to_hand_over.is_empty() {
            self.outgoing_groups.remove(&group);
        } else {
            self.outgoing_groups.insert(group, to_hand_over);
        }
        if is_incoming {
            // A group starts only once all of it is here. A tool that started without its server
            // would not know that the server is down.
            self.incoming_groups.insert(group);
            for skill in &to_start {
                self.unconfirmed_skills.remove(skill);
            }
        } else {
            self.incoming_groups.remove(&group);
            self.start_skills(to_start);
        }
    }

    fn next_step(&self, skill: &str, own_hash: u64) -> RebalanceStep {
        let placement = self.groups.placements[skill];
        let is_desired_owner = self.is_desired_owner(placement, own_hash);
        let claim = self.claims.get(skill).copied().unwrap_or_default();
        match claim.state {
            ClaimState::Won if !is_desired_owner => return RebalanceStep::HandOver,
            ClaimState::Won if claim.is_running => return RebalanceStep::Keep,
            ClaimState::Won => return RebalanceStep::Start,
            ClaimState::Pending => return RebalanceStep::AwaitClaim,
            ClaimState::Unclaimed => {}
        }
        if self.state_overrides.contains_key(skill) {
            return RebalanceStep::Claim;
        }

        let is_wanted = is_desired_owner && self.membership.own.phase == MemberPhase::Active;
        if let Some(owner) = self.owning_peer(skill) {
            // An owner that has the skill in another group will not hand it over.
            let agrees_on_group = self
                .inventories
                .find(owner, placement.item)
                .is_some_and(|owner| owner.item.is_in_same_group(placement.item));
            return RebalanceStep::StandBy {
                expects_handover: is_wanted && agrees_on_group,
            };
        }
        // The node that runs an unclaimed skill has its freshest state. So that node claims it
        // first, even if only to pass the state on with the release.
        if claim.is_running || (is_wanted && !self.membership.has_solo_peer()) {
            RebalanceStep::Claim
        } else {
            RebalanceStep::StandBy {
                expects_handover: false,
            }
        }
    }

    /// Whether this node has the highest rendezvous weight among the active nodes that have the
    /// skill in the same group. A node that is leaving keeps only what no active peer has.
    pub(super) fn is_desired_owner(
        &self,
        Placement { group, item }: Placement,
        own_hash: u64,
    ) -> bool {
        let mut candidates = self
            .membership
            .active()
            .filter_map(|peer| self.inventories.find(peer.node, item));
        if self.membership.own.phase != MemberPhase::Active {
            return candidates.next().is_none();
        }
        let own_weight = item.weight(own_hash, group);
        candidates
            .filter(|peer| peer.item.is_in_same_group(item))
            .all(|peer| peer.item.weight(peer.node_hash, group) < own_weight)
    }

    /// Starts, without a claim, each skill that no peer is known to own. It is for a node that is
    /// cut off from NATS.
    pub(super) fn start_unowned_skills(&mut self) {
        let mut unowned: Vec<_> = self
            .groups
            .placements
            .keys()
            .filter(|skill| !self.is_running(skill) && self.owning_peer(skill).is_none())
            .cloned()
            .collect();
        unowned.sort_unstable();
        let (evicted, at_hand): (Vec<_>, Vec<_>) = unowned
            .into_iter()
            .partition(|skill| self.is_state_evicted(skill));
        // They start together, so that no tool starts without its server.
        if evicted.is_empty() {
            self.start_skills(at_hand);
        }
        for skill in evicted {
            self.request_state(skill);
        }
    }

    fn start_skills(&mut self, skills: Vec<Arc<str>>) {
        for skill in skills {
            let claim = self.claims.entry(skill.clone()).or_default();
            claim.is_running = true;
            if claim.state == ClaimState::Unclaimed {
                let stored_epoch = self.stored_epochs.remove(&skill).unwrap_or(0);
                claim.epoch = next_epoch(stored_epoch, self.epoch);
                self.unconfirmed_skills.insert(skill.clone());
            } else {
                self.unconfirmed_skills.remove(&skill);
            }
            let epoch = claim.epoch;
            let is_inherited = self.inherited_skills.remove(&skill);
            self.consider_eviction(&skill);
            self.delete_record_if_orphaned(&encode_key(&skill), &[]);
            self.pending_events.push_back(FleetEvent::Start {
                skill,
                epoch,
                is_inherited,
            });
        }
    }

    /// The skills that are to move to a peer now. The caller shares the state of each, stops it,
    /// and calls [`Fleet::release`]. A group stays here for as long as any of its skills `is_busy`.
    ///
    /// It gives about as many as one batch can write, so that the new owners start on those while
    /// the next are prepared, and the rest are probed here until their turn.
    pub(crate) fn poll_handovers(&mut self, is_busy: impl Fn(&str) -> bool) -> Vec<Arc<str>> {
        let mut idle_groups = self
            .outgoing_groups
            .extract_if(.., |_, skills| !skills.iter().any(|skill| is_busy(skill)));
        let mut departures = Vec::new();
        while self.handovers_since_batch < MAX_BATCH_ITEMS
            && let Some((_, skills)) = idle_groups.next()
        {
            self.handovers_since_batch += skills.len();
            departures.extend(skills);
        }
        // A skill that has waited for its turn may have been lost meanwhile.
        departures.retain(|skill| self.claims.contains_key(skill));
        departures
    }

    /// Whether this node has started its skills, and its peers have handed it its share or have had
    /// the time to.
    pub(crate) fn has_its_share(&self, now: Timestamp) -> bool {
        let expects_more = !self.incoming_groups.is_empty() || self.membership.has_solo_peer();
        let is_waiting =
            expects_more && is_within(now, self.membership_changed_at, HANDOVER_TIMEOUT);
        self.is_ready() && !is_waiting
    }

    /// Whether a node that is leaving has released all that a peer can take, and the new owners
    /// have replaced its records.
    pub(crate) fn has_handed_over(&self) -> bool {
        if self.is_rebalance_due || !self.outgoing_groups.is_empty() {
            return false;
        }
        if self.membership.active().next().is_none() {
            return true;
        }
        self.unreplaced_records.iter().all(|skill| {
            self.claims.contains_key(skill) || !self.groups.placements.contains_key(skill)
        })
    }

    /// Gives back the room that a rebalance took in the tables of skills.
    pub(super) fn shrink_tables(&mut self) {
        self.claims.shrink_to(2 * self.claims.len());
        self.stored_epochs.shrink_to_fit();
        self.inherited_skills.shrink_to_fit();
        self.unconfirmed_skills.shrink_to_fit();
        self.unreplaced_records.shrink_to_fit();
    }
}
