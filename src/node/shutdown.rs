//! The steps of a graceful stop, in which a node hands its skills and alerts to the others.
//!
//! They are listed in the order in which the driver takes them. How long to wait after each is the
//! driver's decision, in `daemon/shutdown.rs`.

use super::Node;
use crate::alert::OutboxMessage;
use crate::model::Timestamp;

impl Node {
    /// Starts no more probes, and begins to hand the skills over. The alerts stay here for now.
    pub(crate) fn begin_shutdown(&mut self, now: Timestamp) {
        self.is_stopping = true;
        self.alerting.stop_reviewing();
        self.save_alerts(now);
        self.fleet.leave();
    }

    /// Takes the place of [`Node::handle_tick`] during the stop. It only renews the lease.
    pub(crate) fn handle_shutdown_tick(&mut self, now: Timestamp) {
        self.fleet.handle_tick(now);
    }

    /// Offers the undelivered notifications to the node that sends alerts next. Gives those that
    /// were offered, which is none if no other node would send them.
    pub(crate) fn offer_notifications(
        &mut self,
        undelivered: Vec<OutboxMessage>,
    ) -> Vec<OutboxMessage> {
        self.alerting
            .offer_undelivered(undelivered, &mut self.fleet)
    }

    /// Withdraws from the outbox those of `offered` that have reached NATS.
    pub(crate) fn withdraw_offered(&mut self, offered: Vec<OutboxMessage>) {
        self.alerting
            .withdraw_offered(offered, &self.fleet, &mut self.effects);
    }

    /// Lets the next node start sending alerts.
    pub(crate) fn hand_over_alerts(&mut self) {
        self.fleet.hand_over_alerts();
    }

    /// Whether a skill with side effects is being probed, which should not be cut off halfway.
    pub(crate) fn has_writes_in_flight(&self) -> bool {
        self.probes.has_writes_in_flight()
    }

    /// Whether the other nodes have yet to take over skills, and NATS is there for them to do so.
    pub(crate) fn is_handing_over_skills(&self) -> bool {
        self.fleet.is_in_sync() && !self.fleet.has_handed_over()
    }

    /// Whether writes have yet to reach NATS, and NATS is there to take them.
    pub(crate) fn is_publishing(&self) -> bool {
        self.fleet.is_in_sync() && !self.fleet.is_flushed()
    }

    /// Stores every skill that has changed, and the state of alerts.
    pub(crate) fn save_all(&mut self, now: Timestamp) {
        self.change_log.flush();
        self.save_changed_states(usize::MAX);
        self.save_alerts(now);
    }

    /// Tells the other nodes and the routers that this node is gone.
    pub(crate) fn leave_fleet(&mut self, now: Timestamp) {
        // That the others know of its last notifications has to be stored too.
        self.save_alerts(now);
        self.fleet.announce_gone();
    }
}
