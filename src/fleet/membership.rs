//! Heartbeats, the failure detector for peers, and this node's lease.
//!
//! A node writes heartbeats, and sees its own come back through the watch among those of its peers.
//! It counts a peer's silence only while its own come back, so neither a pause here nor an outage
//! of NATS makes the peers look dead, and no two nodes' clocks are compared to tell. This file
//! knows nothing of skills or buckets.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::is_within;
use crate::model::{Duration, Timestamp};

/// The least time between heartbeats. With a tick of one second, one goes out on every other tick.
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(1500);
/// A heartbeat that has come back gives a lease for this long, counted from when it was sent.
pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(7);
/// A peer that is silent for this long is dead. It is longer than a lease, so that an owner stops
/// before another starts.
pub(crate) const FAILURE_TIMEOUT: Duration = Duration::from_millis(7500);
/// The longest normal gap between two heartbeats. Of a longer gap between this node's own, the rest
/// does not count towards a peer's silence, as this node may not have been listening.
const MAX_HEARTBEAT_GAP: Duration = Duration::from_secs(3);
/// What a node left in the buckets is deleted once it has been gone for this long.
const FORGET_AFTER: Duration = Duration::from_days(1);

/// How far a node has come in shutting down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MemberPhase {
    #[default]
    Active,
    /// It is handing its skills over.
    Leaving,
    /// It has stopped, so peers need not wait for the failure timeout.
    Gone,
}

/// What a node tells its peers about itself. Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MemberHeartbeat {
    /// A random number that is drawn at each start.
    #[serde(rename = "run")]
    pub run_id: u64,
    /// A hash of its machine and `state_dir`, which only one daemon at a time can hold.
    #[serde(rename = "home")]
    pub state_dir_id: u64,
    /// The lowest epoch that it gives a skill. Only a node that takes transfers says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<u64>,
    /// By the sender's clock.
    #[serde(rename = "at")]
    pub sent_at: Timestamp,
    /// When it sent its first heartbeat since it started, was paused or was cut off. This decides
    /// its seniority.
    #[serde(rename = "joined")]
    pub joined_at: Timestamp,
    #[serde(rename = "presence")]
    pub phase: MemberPhase,
    /// It runs skills that it has not claimed, so peers must not claim them yet.
    pub is_solo: bool,
    /// It has a mail server or a webhook to send alerts to.
    pub can_alert: bool,
    /// It is leaving, but stays the sender of alerts until its peers can know what it delivered.
    pub keeps_alerts: bool,
    /// It found the fleet bucket lost a moment ago, so some node may still rely on a claim in the
    /// old one.
    #[serde(rename = "is_refilling")]
    pub saw_bucket_loss: bool,
    /// A hash of its skills' names, versions and calls.
    #[serde(rename = "definitions")]
    pub definitions_hash: u64,
    #[serde(rename = "owned")]
    pub owned_skills: usize,
    /// How many warnings its `status` shows.
    #[serde(rename = "troubles")]
    pub warning_count: usize,
}

/// A node's name with its latest heartbeat.
#[derive(Clone, Copy)]
pub(crate) struct MemberRef<'a> {
    pub node: &'a str,
    pub heartbeat: &'a MemberHeartbeat,
}

impl<'a> MemberRef<'a> {
    /// A sort key by which the leader is the lowest: nodes that can alert come first, and then the
    /// longest-serving. So a node that joins does not take the alerts from another.
    pub(crate) fn seniority(self) -> (bool, Timestamp, &'a str) {
        (
            !self.heartbeat.can_alert,
            self.heartbeat.joined_at,
            self.node,
        )
    }
}

struct PeerState {
    heartbeat: MemberHeartbeat,
    /// When the server stored the heartbeat, by the server's clock.
    stored_at: Timestamp,
    /// How long this node has listened without hearing from the peer. It is `None` until this
    /// node's next heartbeat comes back.
    silent_for: Option<Duration>,
}

impl PeerState {
    fn is_live(&self) -> bool {
        self.heartbeat.phase != MemberPhase::Gone && self.silent_for < Some(FAILURE_TIMEOUT)
    }
}

/// The members of the fleet, as this node sees them.
pub(crate) struct Membership {
    /// What this node's next heartbeat will say.
    pub own: MemberHeartbeat,
    peers: BTreeMap<Arc<str>, PeerState>,
    last_sent_at: Option<Timestamp>,
    /// When the last heartbeat that came back was sent.
    lease_start: Option<Timestamp>,
    /// A heartbeat was found under this node's name that is not its own. Until this time, its
    /// writer may be alive.
    name_conflict_until: Option<Timestamp>,
}

impl Membership {
    pub(crate) fn new(own: MemberHeartbeat) -> Self {
        Self {
            own,
            peers: BTreeMap::new(),
            last_sent_at: None,
            lease_start: None,
            name_conflict_until: None,
        }
    }

    /// All peers, also those that have stopped or died, and may be back at any moment.
    pub(crate) fn known(&self) -> impl Iterator<Item = MemberRef<'_>> {
        self.peers.iter().map(member_ref)
    }

    /// The peers that have neither stopped nor timed out.
    pub(crate) fn live(&self) -> impl Iterator<Item = MemberRef<'_>> {
        self.peers
            .iter()
            .filter(|(_, peer)| peer.is_live())
            .map(member_ref)
    }

    /// The live peers that are not leaving.
    pub(crate) fn active(&self) -> impl Iterator<Item = MemberRef<'_>> {
        self.live()
            .filter(|peer| peer.heartbeat.phase == MemberPhase::Active)
    }

    /// Whether a live peer runs skills that it has yet to claim.
    pub(crate) fn has_solo_peer(&self) -> bool {
        self.live().any(|peer| peer.heartbeat.is_solo)
    }

    /// The latest heartbeat of `node`, if that is a live peer.
    pub(crate) fn live_heartbeat(&self, node: &str) -> Option<&MemberHeartbeat> {
        self.peers
            .get(node)
            .filter(|peer| peer.is_live())
            .map(|peer| &peer.heartbeat)
    }

    /// Whether `node` is unknown or has missed a heartbeat, so that its answer to a request is not
    /// worth waiting for.
    pub(crate) fn is_suspect(&self, node: &str) -> bool {
        self.peers
            .get(node)
            .is_none_or(|peer| peer.silent_for > Some(MAX_HEARTBEAT_GAP))
    }

    /// The peers that have been gone for long enough to be forgotten.
    pub(crate) fn expired_peers(&self, now: Timestamp) -> Vec<Arc<str>> {
        self.peers
            .iter()
            .filter(|(_, peer)| !peer.is_live() && now - peer.heartbeat.sent_at > FORGET_AFTER)
            .map(|(node, _)| node.clone())
            .collect()
    }

    /// The live peers, with only those parts of their heartbeats that bear on who owns a skill.
    /// Compare two of these to tell whether a rebalance is needed.
    pub(crate) fn placement_snapshot(&self) -> impl PartialEq + use<> {
        let mut snapshot = Vec::new();
        for MemberRef { node, heartbeat } in self.live() {
            let relevant = (heartbeat.run_id, heartbeat.phase, heartbeat.is_solo);
            snapshot.push((node.to_owned(), relevant));
        }
        snapshot
    }

    /// The same, with the parts that bear on who sends alerts too.
    pub(crate) fn snapshot(&self) -> impl PartialEq + use<> {
        let mut snapshot = Vec::new();
        for (node, peer) in &self.peers {
            if peer.is_live() {
                let relevant = MemberHeartbeat {
                    sent_at: Timestamp::EPOCH,
                    owned_skills: 0,
                    warning_count: 0,
                    definitions_hash: 0,
                    saw_bucket_loss: false,
                    ..peer.heartbeat
                };
                snapshot.push((node.clone(), relevant));
            }
        }
        snapshot
    }

    /// Whether every peer is sure to count this node as live.
    pub(crate) fn has_lease(&self, now: Timestamp) -> bool {
        self.lease_start
            .is_some_and(|start| is_within(now, start, LEASE_DURATION))
    }

    /// Whether this node is waiting to see if another daemon with its name is alive. It writes
    /// nothing meanwhile.
    pub(crate) fn has_name_conflict(&self, now: Timestamp) -> bool {
        // The lower bound ends the wait if the clock is set far back.
        self.name_conflict_until
            .is_some_and(|until| (until - 2 * FAILURE_TIMEOUT..until).contains(&now))
    }

    /// Counts the silence of live peers afresh, as they may have been cut off along with this node.
    pub(crate) fn begin_session(&mut self) {
        for peer in self.peers.values_mut() {
            if peer.is_live() {
                peer.silent_for = None;
            }
        }
        self.skip_heartbeat_interval();
    }

    /// Lets the next heartbeat go out without waiting for [`HEARTBEAT_INTERVAL`].
    pub(crate) fn skip_heartbeat_interval(&mut self) {
        self.last_sent_at = None;
    }

    /// The heartbeat to send now, unless the last one is too recent.
    pub(crate) fn poll_heartbeat(&mut self, now: Timestamp) -> Option<&MemberHeartbeat> {
        if let Some(last) = self.last_sent_at
            && is_within(now, last, HEARTBEAT_INTERVAL)
        {
            return None;
        }
        self.last_sent_at = Some(now);
        self.own.sent_at = now;
        self.own.joined_at = self.own.joined_at.min(now);
        Some(&self.own)
    }

    /// Makes this node the newest member, from its next heartbeat on.
    pub(crate) fn lose_seniority(&mut self) {
        self.own.joined_at = Timestamp::MAX;
    }

    /// Takes in a new heartbeat of a peer, which the server stored at `stored_at`.
    pub(crate) fn update_peer(
        &mut self,
        node: &str,
        heartbeat: MemberHeartbeat,
        stored_at: Timestamp,
    ) {
        let peer = PeerState {
            heartbeat,
            stored_at,
            silent_for: None,
        };
        self.peers.insert(node.into(), peer);
    }

    /// Forgets a peer whose heartbeat was deleted.
    pub(crate) fn remove_peer(&mut self, node: &str) {
        self.peers.remove(node);
    }

    /// Takes in one of this node's own heartbeats that came back through the watch. That renews the
    /// lease, and proves that any heartbeat which a peer wrote before it has been seen.
    pub(crate) fn renew_lease(&mut self, heartbeat: &MemberHeartbeat, stored_at: Timestamp) {
        let previous_start = self.lease_start.replace(heartbeat.sent_at);
        let listened = previous_start
            .map(|start| (heartbeat.sent_at - start).clamp(Duration::ZERO, MAX_HEARTBEAT_GAP));
        for peer in self.peers.values_mut() {
            let silent_for = match (listened, peer.silent_for) {
                (Some(listened), Some(silent_for)) => silent_for + listened,
                (Some(_), None) => Duration::ZERO,
                // This node has only just started, so it goes by the server's clock.
                (None, _) => stored_at - peer.stored_at,
            };
            peer.silent_for = Some(silent_for);
        }
    }

    /// Takes in a heartbeat that another run wrote under this node's name. `is_preexisting` says
    /// that it was in the bucket before this session. Returns whether this daemon has to give way.
    pub(crate) fn handle_name_conflict(
        &mut self,
        now: Timestamp,
        other: &MemberHeartbeat,
        stored_at: Timestamp,
        is_preexisting: bool,
    ) -> bool {
        // A run that had this daemon's `state_dir` must have ended.
        if other.state_dir_id == self.own.state_dir_id || other.phase == MemberPhase::Gone {
            self.name_conflict_until = None;
            return false;
        }
        // The other may be dead or about to stop, which shows when no further heartbeat comes.
        if is_preexisting || other.phase == MemberPhase::Leaving {
            let age = (now - stored_at).clamp(Duration::ZERO, FAILURE_TIMEOUT);
            self.name_conflict_until = Some(now + FAILURE_TIMEOUT - age);
            return false;
        }
        // Both are alive, and the one that came later gives way.
        self.lease_start.is_none()
            || self.has_name_conflict(now)
            || (other.joined_at, other.run_id) < (self.own.joined_at, self.own.run_id)
    }
}

fn member_ref<'a>((node, peer): (&'a Arc<str>, &'a PeerState)) -> MemberRef<'a> {
    MemberRef {
        node,
        heartbeat: &peer.heartbeat,
    }
}
