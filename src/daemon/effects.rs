//! Carries out the node's effects, in the order in which it gives them.
//!
//! Each is handed to the part that does that kind of I/O, which queues it or starts a task. Nothing
//! here waits, and nothing here decides.

use bytes::Bytes;
use serde::Serialize;
use serde_json::json;

use super::Daemon;
use crate::node::{FeedEvent, NodeEffect};
use crate::web;

impl Daemon {
    /// Carries out every effect that the node has queued.
    pub(super) fn carry_out_effects(&mut self) {
        while let Some(effect) = self.node.poll_effect() {
            self.carry_out(effect);
        }
    }

    fn carry_out(&mut self, effect: NodeEffect) {
        let outbox = self.alerts.outbox();
        match effect {
            NodeEffect::StartProbe(task) => self.probes.start(task),
            NodeEffect::AnswerDemand(result) => self.probes.answer_waiters(&result),
            NodeEffect::CancelDemand(skill) => self.probes.drop_waiters(&skill),
            NodeEffect::DisconnectServer(source) => self.probes.disconnect_if_unused(&source),
            NodeEffect::CountPeerCalls { scope, node, calls } => {
                self.probes
                    .prober()
                    .budget
                    .set_spent_elsewhere(scope, node, calls);
            }

            NodeEffect::Discard(unused) => _ = tokio::task::spawn_blocking(|| drop(unused)),

            NodeEffect::Store(write) => self.store.write(write),
            NodeEffect::StoreAtomically(writes) => self.store.write_atomically(writes),
            NodeEffect::FlushStore => self.store.flush(),
            NodeEffect::ReadDowntime(query) => {
                self.missing.start_digest_part(&query.period);
                self.alerts.read_downtime(&self.store, query);
            }
            NodeEffect::ReadSnapshots(skills) => {
                self.snapshot_reads.spawn(self.store.read_snapshots(skills));
            }

            NodeEffect::Publish(batch) => self.nats.publish(batch),
            NodeEffect::AcceptReports(skills) => self.reports.accept_skills(skills),
            NodeEffect::RejectReports(skill) => {
                self.reports.reject_skill(&skill);
                self.node.forget_impact(&skill);
            }
            NodeEffect::Feed(event) => self.feed_event(event),

            NodeEffect::Notify(notification) => outbox.push(*notification),
            NodeEffect::NotifyInherited(notification) => {
                if !outbox.contains(&notification) {
                    outbox.push(*notification);
                }
            }
            NodeEffect::WithdrawNotification(notification) => {
                outbox.withdraw(&notification);
            }
        }
    }

    fn feed_event(&mut self, mut event: FeedEvent) {
        if let FeedEvent::Status(skill) | FeedEvent::Record(skill) = &mut event {
            skill.impact = self.node.impact_of(self.clock.now(), &skill.record.skill);
            self.fed_messages
                .note(&skill.record.skill, &skill.record.message);
        }
        match event {
            FeedEvent::Status(skill) => self.send_to_feed("status", &skill),
            FeedEvent::Record(skill) => self.send_to_feed("record", &skill),
            FeedEvent::Drift(drift) => self.send_to_feed("drift", &drift),
            FeedEvent::Removed(skill) => self.send_to_feed("removed", &json!({"skill": skill})),
            // The HTTP server takes an empty message as the sign to send a new snapshot.
            FeedEvent::Resync => _ = self.feed.send(Bytes::new()),
        }
    }

    /// Sends a server-sent event. That the last follower has just left is no error.
    pub(super) fn send_to_feed(&self, name: &str, data: &impl Serialize) {
        let _ = self.feed.send(web::encode_event(name, data));
    }
}
