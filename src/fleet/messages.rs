//! What passes between the fleet logic and its two neighbours: the NATS session, which watches and
//! writes, and the daemon, which starts and stops skills. These are plain data with no logic.

use std::sync::Arc;

use bytes::Bytes;

use crate::model::Timestamp;
use crate::wire::Record;

/// One of the key-value buckets that a node mirrors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum KvBucket {
    /// Each skill's record, which routers read.
    Status,
    /// What nodes share with each other.
    Fleet,
}

/// The value of a key at one revision.
#[derive(Clone, Debug)]
pub(crate) struct BucketEntry {
    pub bucket: KvBucket,
    pub key: Arc<str>,
    /// The sequence number that JetStream gave the write.
    pub revision: u64,
    /// `None` if the key was deleted.
    pub body: Option<Bytes>,
    /// When it was stored, by the server's clock. Only entries from the watch have this.
    pub stored_at: Option<Timestamp>,
}

/// Something that happened in the session with NATS.
#[derive(Clone, Debug)]
pub(crate) enum SessionEvent {
    /// The server is part of a cluster, which may have yet to elect its leaders.
    OnCluster,
    /// A session begins. Every entry of both buckets follows, and then [`Self::CaughtUp`].
    Opened {
        /// No earlier session on this connection has caught up, so subscribers may have missed
        /// events.
        is_new_connection: bool,
    },
    /// An entry from a watch or a read, or the outcome of a write: the value that was written or,
    /// if the compare-and-swap failed, the value that the key holds.
    Entry(BucketEntry),
    /// All that the buckets held when the session began has been passed on.
    CaughtUp,
    /// The batch in flight is finished, and these events of it were published.
    BatchDone(Vec<StreamEvent>),
    /// The session has ended. A batch in flight may or may not arrive.
    Closed,
}

/// A compare-and-swap on one key.
#[derive(Clone, Debug)]
pub(crate) struct CasWrite {
    pub bucket: KvBucket,
    pub key: Arc<str>,
    /// The revision that the key must have for the write to succeed. 0 means that it is absent.
    pub expected_revision: u64,
    /// `None` deletes the key.
    pub body: Option<Bytes>,
}

/// Which family of subjects an event is published on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EventTopic {
    Status,
    Drift,
}

/// A message for the event stream, which tells subscribers of a change.
#[derive(Clone, Debug)]
pub(crate) struct StreamEvent {
    pub topic: EventTopic,
    /// The skill's key, with which the subject ends.
    pub key: Arc<str>,
    /// The message id, by which JetStream drops a duplicate.
    pub id: Option<String>,
    pub body: Bytes,
}

/// A change to the heartbeat from which routers know that this node's records can be trusted.
#[derive(Debug)]
pub(crate) enum RouterHeartbeat {
    Put(Bytes),
    /// The node is stopping, and routers need not wait for the heartbeat to expire.
    Delete,
}

/// What the session is to send next, in the order of the fields.
#[derive(Debug, Default)]
pub(crate) struct WriteBatch {
    pub writes: Vec<CasWrite>,
    /// Keys of the fleet bucket whose entries are to be reported again.
    pub reads: Vec<Arc<str>>,
    pub events: Vec<StreamEvent>,
    pub heartbeat: Option<RouterHeartbeat>,
    /// No other node is expected to write records, so the status bucket needs no watch.
    pub is_solo: bool,
}

/// A skill that runs on this node, and the epoch under which its records are published.
pub(crate) struct RunningSkill {
    pub skill: Arc<str>,
    pub epoch: u64,
}

/// Something that the daemon has to act on.
#[derive(Debug)]
pub(crate) enum FleetEvent {
    /// Run every skill, as there is no other node.
    RunAll,
    /// There is another node. Call `Fleet::begin_sharing`, and then `Fleet::handle_skills`.
    PeerFound {
        /// Until now, this node ran every skill.
        was_solo: bool,
    },
    /// Pass in the current record of every skill that runs here, as they have to be written again.
    RecordsNeeded,
    /// Share the state of this running skill again, as it has to be written.
    StateNeeded(Arc<str>),
    /// Read these skills' states from the database, and call `Fleet::handle_stored_states`.
    StoredStatesNeeded(Vec<Arc<str>>),
    /// Run this skill.
    Start {
        skill: Arc<str>,
        /// The fencing epoch that its records are to carry.
        epoch: u64,
        /// Another node owned it last, so go on from the shared state and not from the local one.
        is_inherited: bool,
    },
    /// The claim on a skill that already runs here was won, under this new epoch.
    ClaimConfirmed { skill: Arc<str>, epoch: u64 },
    /// Another node owns this skill. Stop it at once, and publish no more about it.
    OwnershipLost(Arc<str>),
    /// Another node has written the state of this skill. Store it, as it is about to be evicted.
    PeerState(Arc<str>),
    /// The status bucket has a new record of a skill that this node does not own.
    PeerRecord {
        record: Box<Record>,
        /// Its status differs from that of the record before.
        is_change: bool,
    },
    /// The record of a skill that this node does not own was deleted.
    RecordDeleted(Arc<str>),
    /// A value in the fleet bucket has changed that the protocol itself does not read, such as a
    /// listing, an alert or a silence.
    SharedValueChanged {
        key: Arc<str>,
        /// `None` if it was deleted.
        body: Option<Bytes>,
        /// This node wrote it.
        is_own: bool,
    },
    /// The members, their skills or this node's membership state have changed.
    MembershipChanged,
    /// A live daemon has this node's name, so this one has to exit.
    NameTaken,
}
