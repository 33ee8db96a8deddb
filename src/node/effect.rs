//! What a node asks its driver to do, and the queue in which those requests wait.
//!
//! An effect is plain data. It must not hold a channel, a callback or a handle to anything that
//! does I/O, so that a simulation can carry it out as well as the daemon can.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{DowntimeQuery, ProbeTask, SkillListItem, StoreWrite};
use crate::alert::OutboxMessage;
use crate::config::SkillSource;
use crate::fleet::WriteBatch;
use crate::model::ProbeResult;
use crate::probe::CallCounts;
use crate::wire::DriftEvent;

/// An empty queue keeps room for this many effects, so that routine work allocates nothing, and a
/// burst such as the start holds no memory afterwards.
const RETAINED_CAPACITY: usize = 256;

/// Something that only the driver can do.
pub(crate) enum NodeEffect {
    /// Make this probe, and pass its result to `Node::handle_probe`, whatever happens.
    StartProbe(ProbeTask),
    /// Give this result to those who demanded a probe of its skill.
    AnswerDemand(Box<ProbeResult>),
    /// Tell those who demanded a probe of this skill that none will come, as it has left this node.
    CancelDemand(Arc<str>),
    /// Disconnect from this MCP server if nothing is using it, since another node watches it.
    DisconnectServer(Arc<SkillSource>),
    /// Count another node's calls against the `max_calls_per_day` of `scope`.
    CountPeerCalls {
        scope: String,
        node: String,
        calls: CallCounts,
    },

    /// Drop this on another thread. Freeing thousands of skills would hold up the probes.
    Discard(Box<dyn Send>),

    /// Queue this for the database.
    Store(StoreWrite),
    /// Queue these for one transaction, so that a crash keeps all of them or none.
    StoreAtomically(Vec<StoreWrite>),
    /// Start writing what is queued, without waiting for more.
    FlushStore,
    /// Read the history once all earlier writes are in it, and call `Node::handle_downtime`.
    ReadDowntime(DowntimeQuery),
    /// Read these skills' snapshots, and call `Node::handle_stored_snapshots` whatever happens.
    ReadSnapshots(Vec<Arc<str>>),

    /// Write this to NATS, and pass the outcome to `Node::handle_nats`.
    Publish(WriteBatch),
    /// Take in routers' reports on these skills.
    AcceptReports(Vec<Arc<str>>),
    /// Count further reports on this skill as being about an unknown one.
    RejectReports(Arc<str>),
    /// Send this to those who follow the event feed.
    Feed(FeedEvent),

    /// Put this notification in the outbox. An earlier effect has stored it.
    Notify(Box<OutboxMessage>),
    /// Put a notification that another node left undelivered in the outbox, unless it is there.
    NotifyInherited(Box<OutboxMessage>),
    /// Take this notification out of the outbox, since another node delivers it.
    WithdrawNotification(Box<OutboxMessage>),
}

/// An event for the status page, and for routers that follow HTTP in place of NATS.
pub(crate) enum FeedEvent {
    /// A skill's status changed.
    Status(Box<SkillListItem>),
    /// A skill's record changed, but not its status.
    Record(Box<SkillListItem>),
    Drift(Box<DriftEvent>),
    /// The skill with this name is no longer watched.
    Removed(String),
    /// Followers need a new snapshot, after a change that touches many records and is in none.
    Resync,
}

/// The effects that the driver has yet to take, oldest first.
#[derive(Default)]
pub(super) struct EffectQueue {
    effects: VecDeque<NodeEffect>,
    /// While it is set, writes to the store wait here, in order.
    held_writes: Option<Vec<NodeEffect>>,
    is_feed_enabled: bool,
}

impl EffectQueue {
    pub(crate) fn push(&mut self, effect: NodeEffect) {
        use NodeEffect::{FlushStore, Store, StoreAtomically};
        match (&mut self.held_writes, &effect) {
            (Some(held), Store(_) | StoreAtomically(_) | FlushStore) => held.push(effect),
            _ => self.effects.push_back(effect),
        }
    }

    /// Holds back all further writes to the store, until one that must precede them is released.
    pub(crate) fn hold_writes(&mut self) {
        self.held_writes.get_or_insert_default();
    }

    pub(crate) fn is_holding_writes(&self) -> bool {
        self.held_writes.is_some()
    }

    /// Queues `first`, and then the writes that were held back for it.
    pub(crate) fn release_writes(&mut self, first: Option<StoreWrite>) {
        self.effects.extend(first.map(NodeEffect::Store));
        self.effects
            .extend(self.held_writes.take().into_iter().flatten());
    }

    pub(crate) fn store(&mut self, write: StoreWrite) {
        self.push(NodeEffect::Store(write));
    }

    /// Builds the event only if someone follows the feed.
    pub(crate) fn feed(&mut self, event: impl FnOnce() -> FeedEvent) {
        if self.is_feed_enabled {
            self.push(NodeEffect::Feed(event()));
        }
    }

    pub(crate) fn is_feed_enabled(&self) -> bool {
        self.is_feed_enabled
    }

    pub(crate) fn set_feed_enabled(&mut self, is_enabled: bool) {
        self.is_feed_enabled = is_enabled;
    }

    pub(crate) fn pop(&mut self) -> Option<NodeEffect> {
        if self.effects.is_empty() {
            self.effects.shrink_to(RETAINED_CAPACITY);
        }
        self.effects.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn held_writes_follow_the_one_that_releases_them_and_nothing_else_waits() {
        let mut queue = EffectQueue::default();
        queue.store(StoreWrite::Epoch(1));
        queue.hold_writes();
        queue.store(StoreWrite::Epoch(3));
        queue.push(NodeEffect::CancelDemand("a".into()));
        queue.hold_writes();
        queue.store(StoreWrite::Epoch(4));
        queue.release_writes(Some(StoreWrite::Epoch(2)));
        queue.store(StoreWrite::Epoch(5));
        let order = std::iter::from_fn(|| queue.pop()).map(|effect| match effect {
            NodeEffect::Store(StoreWrite::Epoch(number)) => number,
            _ => 0,
        });
        assert_eq!(Vec::from_iter(order), [1, 0, 2, 3, 4, 5]);
    }
}
