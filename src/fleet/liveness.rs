//! This node's life as a member: joining, losing its lease, being cut off and leaving. It also
//! notices a lost fleet bucket, and cleans up after nodes that are gone for good.
//!
//! `membership` keeps the heartbeats, and this file acts on them. It does not choose owners.

use std::sync::Arc;

use super::membership::{FAILURE_TIMEOUT, LEASE_DURATION, MemberHeartbeat, MemberPhase};
use super::messages::{BucketEntry, FleetEvent};
use super::shared_format::{KeyKind, SharedKey, decode_shared_value};
use super::{Fleet, MembershipState, SharingMode, is_within};
use crate::model::{Duration, Timestamp};

/// A node that has just started waits this long for NATS before it counts as cut off.
const JOIN_TIMEOUT: Duration = Duration::from_secs(3);
/// The same for a node whose lease has ended, or that is on a cluster. Together with the lease,
/// this outlasts the elections that follow the loss of a NATS server.
const REJOIN_TIMEOUT: Duration = Duration::from_secs(13);
const CLEANUP_INTERVAL: Duration = Duration::from_hours(1);

impl Fleet {
    /// Brings the lease and the membership state up to `now`. Call it before anything else is
    /// decided, as the process may have been paused.
    pub(crate) fn handle_time(&mut self, now: Timestamp) {
        if !self.has_fleet_bucket() {
            return;
        }
        let was_paused = now - self.last_active_at >= LEASE_DURATION;
        self.last_active_at = now;
        if was_paused {
            self.is_resuming = self.has_peers;
            self.awaiting_lease_since = now;
            self.membership.lose_seniority();
        }

        let has_lease = self.membership.has_lease(now);
        let was_clock_set_back = self.awaiting_lease_since > now;
        if has_lease || self.membership.has_name_conflict(now) || was_clock_set_back {
            self.awaiting_lease_since = now;
        }
        // The wait after a lost bucket counts from when this node is back in sync, and starts over
        // if the clock was set back.
        if (self.is_bucket_loss_recent(now) && !self.is_in_sync)
            || self.bucket_loss_seen_at > Some(now)
        {
            self.bucket_loss_seen_at = Some(now);
        }
        self.is_in_sync &= has_lease;

        let timeout = if self.membership_state == MembershipState::Joining && !self.is_on_cluster {
            JOIN_TIMEOUT
        } else {
            REJOIN_TIMEOUT
        };
        if self.membership_state != MembershipState::CutOff
            && now - self.awaiting_lease_since >= timeout
        {
            self.become_cut_off();
        }
    }

    /// Does the periodic work. Call it once a second.
    pub(crate) fn handle_tick(&mut self, now: Timestamp) {
        self.handle_time(now);
        self.is_heartbeat_due = true;
        self.handovers_since_batch = 0;
        self.shrink_tables();
        if self.peer_with_other_definitions().is_some() {
            self.definitions_differ_since.get_or_insert(now);
        } else {
            self.definitions_differ_since = None;
        }
        if self.is_leader() && !is_within(now, self.last_cleanup_at, CLEANUP_INTERVAL) {
            self.last_cleanup_at = now;
            self.forget_nodes(&self.membership.expired_peers(now));
        }
    }

    /// Takes in an entry under the heartbeat key of `node`, which may be this node. `has_changed`
    /// says that it differs from what the key held.
    pub(super) fn handle_heartbeat(
        &mut self,
        now: Timestamp,
        node: &str,
        entry: &BucketEntry,
        has_changed: bool,
    ) {
        let heartbeat =
            decode_shared_value::<MemberHeartbeat>(entry.body.as_ref()).map(|value| value.data);
        let stored_at = entry.stored_at.unwrap_or(now);
        let members_before = self.membership.snapshot();
        let placement_before = self.membership.placement_snapshot();

        if node != self.node {
            if has_changed {
                self.handle_peer_heartbeat(node, heartbeat, stored_at);
            }
        } else if let Some(heartbeat) = heartbeat {
            if heartbeat.run_id != self.membership.own.run_id {
                if has_changed {
                    self.handle_duplicate_name(now, &heartbeat, stored_at);
                }
            } else if self.is_caught_up && entry.stored_at.is_some() {
                // Only the copy from the watch counts, and not the answer to the write, because the
                // watch delivers it after all that was written before it.
                self.handle_own_heartbeat(now, &heartbeat, stored_at);
            }
        }

        if self.membership.snapshot() != members_before {
            self.is_rebalance_due |= self.membership.placement_snapshot() != placement_before;
            self.have_members_changed = true;
            self.membership_changed_at = now;
        }
    }

    fn handle_peer_heartbeat(
        &mut self,
        node: &str,
        heartbeat: Option<MemberHeartbeat>,
        stored_at: Timestamp,
    ) {
        match heartbeat {
            Some(heartbeat) => self.membership.update_peer(node, heartbeat, stored_at),
            None => {
                self.membership.remove_peer(node);
                self.is_rebalance_due = true;
            }
        }
    }

    fn handle_duplicate_name(
        &mut self,
        now: Timestamp,
        other: &MemberHeartbeat,
        stored_at: Timestamp,
    ) {
        let is_preexisting = !self.is_caught_up;
        let must_give_way =
            self.membership
                .handle_name_conflict(now, other, stored_at, is_preexisting);
        if must_give_way {
            // This stops all further writes.
            self.is_caught_up = false;
            self.is_in_sync = false;
            self.pending_events.push_back(FleetEvent::NameTaken);
        }
    }

    /// Renews the lease, and joins the fleet if this node was out of sync.
    fn handle_own_heartbeat(
        &mut self,
        now: Timestamp,
        heartbeat: &MemberHeartbeat,
        stored_at: Timestamp,
    ) {
        self.membership.renew_lease(heartbeat, stored_at);
        // A heartbeat from before this node lost its seniority gives the peers the wrong rank.
        let has_current_seniority = heartbeat.joined_at == self.membership.own.joined_at;
        if !self.is_in_sync && self.membership.has_lease(now) && has_current_seniority {
            self.is_in_sync = true;
            self.is_resuming = false;
            self.is_rebalance_due = true;
            self.membership_state = MembershipState::Joined;
            self.membership_changed_at = now;
            self.go_solo_if_undecided();
        }
    }

    fn become_cut_off(&mut self) {
        self.membership_state = MembershipState::CutOff;
        self.is_resuming = false;
        self.membership.lose_seniority();
        self.go_solo_if_undecided();
        self.start_unowned_skills();
        self.pending_events.push_back(FleetEvent::MembershipChanged);
    }

    fn go_solo_if_undecided(&mut self) {
        if self.mode == SharingMode::Undecided {
            self.mode = SharingMode::Solo;
            self.pending_events.push_back(FleetEvent::RunAll);
        }
    }

    /// Whether the peers are sure to count this node as live. A node without peers needs no lease.
    pub(crate) fn holds_lease(&self, now: Timestamp) -> bool {
        !self.has_peers || self.membership.has_lease(now)
    }

    /// Whether some node may still rely on a claim in a fleet bucket that was lost. The new bucket
    /// does not say who owned what, so the leases from before the loss have to run out first.
    pub(super) fn is_bucket_loss_recent(&self, now: Timestamp) -> bool {
        self.bucket_loss_seen_at
            .is_some_and(|at| is_within(now, at, FAILURE_TIMEOUT))
    }

    /// Looks for signs that the fleet bucket was lost. Call it once all of it has been read.
    ///
    /// A node that had peers expects to find its own last heartbeat. A new node has none to miss,
    /// and so learns of the loss from the heartbeats of its peers.
    pub(super) fn detect_bucket_loss(&mut self, now: Timestamp) {
        let own_body = self
            .fleet_bucket
            .confirmed(&KeyKind::Member.key(&self.node));
        let has_seen_loss = match decode_shared_value::<MemberHeartbeat>(own_body) {
            Some(own) => own.data.saw_bucket_loss,
            None => self.has_peers,
        };
        let mut peers = self.membership.live();
        if has_seen_loss || peers.any(|peer| peer.heartbeat.saw_bucket_loss) {
            self.bucket_loss_seen_at = Some(now);
        }
    }

    /// Whether `node` is this daemon's name, or one that it had in an earlier run.
    pub(crate) fn is_own_name(&self, node: &str) -> bool {
        let state_dir_id = self.membership.own.state_dir_id;
        node == self.node
            || self
                .membership
                .known()
                .any(|peer| peer.node == node && peer.heartbeat.state_dir_id == state_dir_id)
    }

    /// When another daemon was last known to run, by its own clock.
    pub(crate) fn last_peer_heartbeat(&self) -> Option<Timestamp> {
        self.membership
            .known()
            .map(|peer| peer.heartbeat.sent_at)
            .max()
    }

    /// The first step of a clean stop: starts handing every skill over. This node goes on sending
    /// the alerts until [`Fleet::hand_over_alerts`].
    pub(crate) fn leave(&mut self) {
        self.membership.own.keeps_alerts = true;
        self.announce_phase(MemberPhase::Leaving);
    }

    /// The second step of a clean stop: lets another node become the sender of alerts.
    pub(crate) fn hand_over_alerts(&mut self) {
        self.membership.own.keeps_alerts = false;
        self.announce_phase(MemberPhase::Leaving);
    }

    /// The last step of a clean stop: tells peers and routers that this node is gone.
    pub(crate) fn announce_gone(&mut self) {
        self.announce_phase(MemberPhase::Gone);
    }

    fn announce_phase(&mut self, phase: MemberPhase) {
        let was_active = self.membership.own.phase == MemberPhase::Active;
        self.membership.own.phase = phase;
        self.is_heartbeat_due = true;
        self.is_rebalance_due = self.is_sharing() && (was_active || self.is_rebalance_due);
        self.membership.skip_heartbeat_interval();
    }

    /// Deletes what `nodes` left in the buckets: their heartbeats, inventories and call counts, and
    /// the records of skills that only they had.
    fn forget_nodes(&mut self, nodes: &[Arc<str>]) {
        if nodes.is_empty() {
            return;
        }
        self.delete_orphaned_records(nodes);
        let their_keys: Vec<_> = self
            .fleet_bucket
            .keys()
            .filter(|key| node_of_key(key).is_some_and(|node| nodes.contains(&node.into())))
            .cloned()
            .collect();
        for key in &their_keys {
            self.fleet_bucket.put_once(key, None);
        }
        for node in nodes {
            self.inventories.remove(node);
        }
    }
}

/// The node that a key of the fleet bucket describes, if it is of no use without that node.
fn node_of_key(key: &str) -> Option<String> {
    let key = SharedKey::parse(key)?;
    match key.kind {
        KeyKind::Member => Some(key.name),
        KeyKind::Inventory | KeyKind::Calls => Some(key.writer),
        _ => None,
    }
}
