//! Decides what this daemon writes to NATS, and which skills it runs when there are other daemons.
//!
//! The module is pure: it does no I/O and reads no clock. `publish` makes the writes that it asks
//! for. It does not know how a status is decided, and it treats the state and the alerts that it
//! shares as opaque JSON. docs/fleet.md describes the behaviour that users see.
//!
//! # The protocol
//!
//! Daemons, called nodes here, coordinate through two JetStream key-value buckets. The *status
//! bucket* holds each skill's record, for routers. The *fleet bucket* is for nodes alone
//! (`shared_format`). Nodes never vote. Every write is a compare-and-swap (CAS) that names the
//! revision which it replaces, so JetStream orders the writes and refuses any that rests on an
//! outdated view.
//!
//! 1. **Desired and observed state** (`mirror`). A node watches both buckets, and keeps for each
//!    key the value that it has observed and the value that it wants. It writes wherever the two
//!    differ. The same rule retries failed writes and refills a bucket that was lost.
//! 2. **Membership and leases** (`membership`, `liveness`). Each node writes a heartbeat to the
//!    fleet bucket. When its own heartbeat comes back through the watch, the node has seen all that
//!    was written before, and holds a lease for 7 s from the time of sending. Its peers count it as
//!    dead after 7.5 s without a heartbeat, so its lease ends before anyone takes its skills.
//! 3. **Placement** (`groups`, `inventory`, `rebalance`). Each node publishes an inventory of the
//!    skills that it has. Skills that must run together form a group. From the live members and
//!    their inventories, every node works out the same owner for a group by rendezvous hashing.
//! 4. **Ownership and fencing** (`ownership`). The chosen node claims a skill with a CAS on the
//!    skill's ownership record, once the last owner has released it or died. A claim raises the
//!    skill's epoch. That is a fencing token: status records carry it, so that readers can ignore a
//!    deposed owner. The ownership record also holds the skill's state for the next owner. An
//!    owner that knows its successor writes that node's claim in place of a release (`transfer`).
//! 5. **Alerts** (`alert_sender`). The longest-serving node that can deliver alerts sends them,
//!    whichever node probes the skill.
//!
//! A skill that changes data is called only by a node that has both the claim and a lease. Other
//! skills do no harm when two nodes probe them, so a node that is cut off goes on with those.
//!
//! Of a skill that runs elsewhere, a node holds only the owner and the record (`packing`). It
//! reads the state back when it takes the skill over (`eviction`).
//!
//! A node that has never had a peer is *solo*: it runs every skill and claims none. On its private
//! NATS server there can be no peer, and there is no fleet bucket either.
//!
//! # Driving it
//!
//! Give [`Fleet`] its input through the `handle_*` methods. Then drain [`Fleet::poll_event`] and
//! [`Fleet::poll_handovers`], and only after that call [`Fleet::poll_batch`].

mod alert_sender;
mod event_queue;
mod eviction;
#[cfg(test)]
mod fake_jetstream;
mod groups;
mod incoming;
mod inventory;
mod liveness;
mod membership;
mod messages;
mod mirror;
mod outgoing;
mod ownership;
mod packing;
mod rebalance;
mod records;
mod report;
mod shared_format;
mod shared_values;
#[cfg(test)]
mod tests;
mod transfer;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use serde_json::value::RawValue;

pub(crate) use self::alert_sender::AlertSender;
use self::event_queue::EventQueue;
use self::eviction::StateEviction;
pub(crate) use self::eviction::StoredSkillState;
#[cfg(test)]
pub(crate) use self::fake_jetstream::{FakeJetStream, FakeSession};
use self::groups::PlacementGroups;
use self::inventory::PeerInventories;
pub(crate) use self::inventory::stable_hash;
use self::membership::{MemberHeartbeat, Membership};
pub(crate) use self::messages::{
    BucketEntry, CasWrite, EventTopic, FleetEvent, KvBucket, RouterHeartbeat, RunningSkill,
    SessionEvent, StreamEvent, WriteBatch,
};
use self::mirror::BucketMirror;
use self::ownership::{LocalClaim, ObservedOwner};
pub(crate) use self::report::FleetMember;
pub(crate) use self::shared_format::{KeyKind, SharedKey, decode_shared_value};
use crate::model::{Duration, Timestamp};

/// The most that a batch takes from each source of writes, reads or events.
const MAX_BATCH_ITEMS: usize = 256;

/// Whether this node takes part in the fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MembershipState {
    /// It has just started, and does not know yet which skills are its own.
    Joining,
    /// Its heartbeats come back through NATS, or did until a moment ago.
    Joined,
    /// It has given up waiting for NATS, and goes on with the skills that no peer is known to own.
    CutOff,
}

/// Whether this node shares its skills. Claims and the watch on other nodes' records cost memory
/// and traffic, so they begin only when there is a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SharingMode {
    /// It is on its private NATS server, where there can be no peer.
    Private,
    /// It has not read the fleet bucket yet.
    Undecided,
    /// It runs every skill, and its heartbeat tells a newcomer to wait until it has claimed them.
    Solo,
    /// There is or was a peer, so every skill is claimed.
    Sharing,
}

/// What tells this daemon from the others, and from its own earlier runs.
#[derive(Clone)]
pub(crate) struct NodeIdentity {
    /// The node's name, which must be unique in the fleet.
    pub node: String,
    /// A counter that is higher at each start.
    pub epoch: u64,
    /// A random number that is drawn at each start.
    pub run_id: u64,
    /// A hash of the machine and the `state_dir`, which only one daemon at a time can hold.
    pub state_dir_id: u64,
}

/// One node's side of the protocol that the module's documentation describes.
pub(crate) struct Fleet {
    node: String,
    /// The node's own epoch, which is the lowest that it gives a skill.
    epoch: u64,
    mode: SharingMode,
    /// Whether this node takes part in the fleet.
    pub membership_state: MembershipState,
    /// The node knew of other nodes, live or not, when it was last in sync.
    pub has_peers: bool,
    /// The process was paused, and its skills may have gone to other nodes. Nothing is to be probed
    /// until that is known.
    pub is_resuming: bool,
    /// What [`Fleet::poll_event`] has yet to return.
    pending_events: VecDeque<FleetEvent>,

    // The session with NATS.
    /// Its values are packed.
    status_bucket: BucketMirror,
    fleet_bucket: BucketMirror,
    eviction: StateEviction,
    event_queue: EventQueue,
    is_on_cluster: bool,
    /// This session has read all that the buckets held when it began.
    is_caught_up: bool,
    /// The session has caught up and, where there is a fleet bucket, has given this node a lease
    /// that still holds.
    is_in_sync: bool,
    is_batch_in_flight: bool,
    is_heartbeat_due: bool,
    /// When routers last got a heartbeat in this session.
    last_router_heartbeat: Option<Timestamp>,
    /// The keys of records that a solo daemon has written. It need not keep them in memory, as the
    /// engine can make them again.
    evictable_records: HashSet<Arc<str>>,
    /// The keys of shared values that were too large to write.
    oversized_keys: BTreeSet<String>,
    /// The skills whose record in the status bucket is degraded or faulty.
    unhealthy_skills: HashSet<Arc<str>>,

    // Membership.
    membership: Membership,
    inventories: PeerInventories,
    /// The last time that was passed in. A long gap after it means that the process was paused.
    last_active_at: Timestamp,
    /// Since when the node has waited for a lease. If that takes too long, it is cut off.
    awaiting_lease_since: Timestamp,
    /// When it last saw a sign that the fleet bucket was lost, and with it who owns what.
    bucket_loss_seen_at: Option<Timestamp>,
    /// The members or their skills have changed, so every group has to be reconciled.
    is_rebalance_due: bool,
    /// The daemon has yet to be told of a change of the members, which may move only the alerts.
    have_members_changed: bool,
    membership_changed_at: Timestamp,
    /// Since when some peer has had other skills than this node, or other definitions of them.
    definitions_differ_since: Option<Timestamp>,
    /// When it last looked for nodes that have been gone for long enough to forget.
    last_cleanup_at: Timestamp,

    // Ownership.
    groups: PlacementGroups,
    /// What the fleet bucket says of each skill's owner.
    owners: HashMap<Arc<str>, ObservedOwner>,
    /// The skills that this node runs or is claiming.
    claims: HashMap<Arc<str>, LocalClaim>,
    /// The epochs in the state database, of skills that have not been claimed or started yet.
    pub stored_epochs: HashMap<Arc<str>, u64>,
    /// The skills that were claimed from another node and have not been started yet.
    inherited_skills: HashSet<Arc<str>>,
    /// States that are to replace the shared ones, until the claims that carry them are won.
    state_overrides: HashMap<Arc<str>, Box<RawValue>>,
    /// The skills whose records cannot be written until a claim is confirmed.
    unconfirmed_skills: HashSet<Arc<str>>,
    /// The groups in which something has changed since they were last reconciled.
    dirty_groups: BTreeSet<u64>,
    /// The groups that are moving to this node.
    incoming_groups: BTreeSet<u64>,
    /// The skills that are to move to another node, by group.
    outgoing_groups: BTreeMap<u64, Vec<Arc<str>>>,
    /// How many skills were given up since the last batch or tick.
    handovers_since_batch: usize,
    /// The skills that this node has no claim on, and whose records are still its own.
    unreplaced_records: HashSet<Arc<str>>,
}

/// What a node knows about other nodes before it connects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FleetStart {
    /// It uses its own NATS server, so there can be no other node.
    Private,
    /// It has not run before, or was alone when it did.
    NoKnownPeers,
    /// Its last run knew of other nodes, so it must not assume that every skill is its own.
    HadPeers,
}

impl FleetStart {
    /// The start of a node whose NATS server other nodes may use too.
    pub(crate) fn on_shared_server(had_peers: bool) -> Self {
        if had_peers {
            Self::HadPeers
        } else {
            Self::NoKnownPeers
        }
    }
}

impl Fleet {
    /// A fleet of which this node has yet to learn the other members.
    pub(crate) fn new(now: Timestamp, identity: NodeIdentity, start: FleetStart) -> Self {
        let mode = match start {
            FleetStart::Private => SharingMode::Private,
            FleetStart::HadPeers => SharingMode::Sharing,
            FleetStart::NoKnownPeers => SharingMode::Undecided,
        };
        let membership_state = if start == FleetStart::Private {
            MembershipState::Joined
        } else {
            MembershipState::Joining
        };
        Self {
            node: identity.node,
            epoch: identity.epoch,
            mode,
            membership_state,
            has_peers: mode == SharingMode::Sharing,
            is_resuming: false,
            pending_events: VecDeque::new(),

            status_bucket: BucketMirror::default(),
            fleet_bucket: BucketMirror::default(),
            eviction: StateEviction::default(),
            event_queue: EventQueue::default(),
            is_on_cluster: false,
            is_caught_up: false,
            is_in_sync: false,
            is_batch_in_flight: false,
            is_heartbeat_due: false,
            last_router_heartbeat: None,
            evictable_records: HashSet::new(),
            oversized_keys: BTreeSet::new(),
            unhealthy_skills: HashSet::new(),

            membership: Membership::new(MemberHeartbeat {
                run_id: identity.run_id,
                state_dir_id: identity.state_dir_id,
                epoch: Some(identity.epoch),
                joined_at: Timestamp::MAX,
                ..MemberHeartbeat::default()
            }),
            inventories: PeerInventories::default(),
            last_active_at: now,
            awaiting_lease_since: now,
            bucket_loss_seen_at: None,
            is_rebalance_due: false,
            have_members_changed: false,
            membership_changed_at: Timestamp::EPOCH,
            definitions_differ_since: None,
            last_cleanup_at: Timestamp::EPOCH,

            groups: PlacementGroups::default(),
            owners: HashMap::new(),
            claims: HashMap::new(),
            stored_epochs: HashMap::new(),
            inherited_skills: HashSet::new(),
            state_overrides: HashMap::new(),
            unconfirmed_skills: HashSet::new(),
            dirty_groups: BTreeSet::new(),
            incoming_groups: BTreeSet::new(),
            outgoing_groups: BTreeMap::new(),
            handovers_since_batch: 0,
            unreplaced_records: HashSet::new(),
        }
    }

    /// Whether there is a fleet bucket. If so, a peer could join at any time, so even a solo node
    /// writes the alerts and call counts that the peer would need.
    pub(crate) fn has_fleet_bucket(&self) -> bool {
        self.mode != SharingMode::Private
    }

    /// Whether this node runs every skill, without claiming any.
    pub(crate) fn is_solo(&self) -> bool {
        matches!(self.mode, SharingMode::Private | SharingMode::Solo)
    }

    /// Makes a new `Fleet` solo from the start. It is for a daemon that already runs every skill,
    /// and moves to another NATS server.
    pub(crate) fn stay_solo(&mut self) {
        self.mode = SharingMode::Solo;
    }

    /// Whether skills are claimed, because there is or was a peer.
    pub(crate) fn is_sharing(&self) -> bool {
        self.mode == SharingMode::Sharing
    }

    /// Whether this node has seen all that was written to the buckets, up to a moment ago.
    pub(crate) fn is_in_sync(&self) -> bool {
        self.is_in_sync
    }

    /// Whether this node knows which skills are its own, and has started them.
    fn is_ready(&self) -> bool {
        match self.membership_state {
            MembershipState::Joining => false,
            MembershipState::Joined => {
                !self.is_rebalance_due
                    && self.unconfirmed_skills.is_empty()
                    && self.eviction.keys_to_read.is_empty()
            }
            MembershipState::CutOff => true,
        }
    }
}

/// Whether `now` falls in the `length` of time that begins at `start`. A `now` before `start` does
/// not, so that neither a wait nor a lease is drawn out when the clock is set back.
fn is_within(now: Timestamp, start: Timestamp, length: Duration) -> bool {
    (start..start + length).contains(&now)
}
