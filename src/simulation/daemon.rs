//! The simulation's driver of a real [`Node`], in place of `crate::daemon`.
//!
//! It carries out the node's effects on a simulated disk, outbox and NATS session. Like the real
//! driver, it must hold none of the node's logic.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::alert::{self, NotificationRenderer, OutboxMessage};
use crate::fleet::{FakeSession, NodeIdentity};
use crate::model::Timestamp;
use crate::node::{
    FinishedProbe, Node, NodeConfig, NodeEffect, OutboxStatus, ProbeTask, SavedState, Seeds,
    StoreWrite,
};
use crate::registry::Registry;

pub(crate) const NODE_NAME: &str = "n";

/// What survives a crash. States are kept as JSON, so that they lose what they do in the real
/// store.
#[derive(Default)]
pub(crate) struct SimulatedDisk {
    epoch: u64,
    last_alive: Option<Timestamp>,
    states: BTreeMap<Arc<str>, String>,
    alert_log: String,
    pub outbox: Vec<OutboxMessage>,
}

impl SimulatedDisk {
    pub(crate) fn apply(&mut self, write: StoreWrite) {
        match write {
            StoreWrite::Skill(skill, snapshot) => {
                self.states
                    .insert(skill, serde_json::to_string(&snapshot.state).unwrap());
            }
            StoreWrite::Alerts { notifications, log } => {
                self.outbox.extend(notifications);
                self.alert_log = serde_json::to_string(&log.unwrap()).unwrap();
            }
            StoreWrite::NotificationDone(key) => self.outbox.retain(|stored| stored.key() != key),
            StoreWrite::Uptime(run) => self.last_alive = Some(run.end),
            // The rest is history, or concerns sources and peers, of which there are none.
            _ => {}
        }
    }

    fn load(&self) -> SavedState {
        let mut saved = SavedState {
            last_alive: self.last_alive,
            alert_log: serde_json::from_str(&self.alert_log).unwrap_or_default(),
            ..SavedState::default()
        };
        for (skill, state) in &self.states {
            saved
                .states
                .insert(skill.to_string(), serde_json::from_str(state).unwrap());
        }
        saved
    }
}

/// A probe whose result is decided, and arrives at a later true time.
pub(crate) struct ProbeInFlight {
    pub ends_at: Timestamp,
    pub result: FinishedProbe,
}

/// A node, and what a crash takes with it.
pub(crate) struct SimulatedDaemon {
    pub node: Node,
    pub session: FakeSession,
    /// Writes that have not reached the disk yet.
    pub unwritten: Vec<StoreWrite>,
    pub outbox: VecDeque<OutboxMessage>,
    /// Probes that the node has asked for, and that have not reached their skills yet.
    pub requested: Vec<ProbeTask>,
    pub in_flight: Vec<ProbeInFlight>,
}

impl SimulatedDaemon {
    /// Starts a node from what is on the disk.
    pub(crate) fn start(
        now: Timestamp,
        disk: &mut SimulatedDisk,
        registry: &Registry,
        seed: u64,
    ) -> Self {
        disk.epoch += 1;
        let identity = NodeIdentity {
            node: NODE_NAME.into(),
            epoch: disk.epoch,
            run_id: seed,
            state_dir_id: 0,
        };
        let seeds = Seeds {
            engine: seed,
            notifications: seed,
        };
        let config = NodeConfig {
            registry: registry.clone(),
            redactor: registry.redactor.clone(),
            renderer: NotificationRenderer::default(),
        };
        let mut daemon = Self {
            node: Node::new(now, identity, seeds, config, disk.load()),
            session: FakeSession::default(),
            unwritten: Vec::new(),
            outbox: disk.outbox.iter().cloned().collect(),
            requested: Vec::new(),
            in_flight: Vec::new(),
        };
        daemon.advance(now);
        daemon.report_outbox();
        daemon
    }

    /// Has the node do all that is due, and carries out its effects. It follows every input.
    pub(crate) fn advance(&mut self, now: Timestamp) {
        self.node.handle_timeout(now);
        while let Some(effect) = self.node.poll_effect() {
            match effect {
                NodeEffect::StartProbe(task) => self.requested.push(task),
                NodeEffect::Store(write) => self.unwritten.push(write),
                NodeEffect::StoreAtomically(writes) => self.unwritten.extend(writes),
                NodeEffect::Publish(batch) => self.session.send(batch),
                NodeEffect::Notify(notification) => self.outbox.push_back(*notification),
                // The disk is written at every step, and there are no routers' reports.
                NodeEffect::FlushStore | NodeEffect::AcceptReports(_) | NodeEffect::Discard(_) => {}
                _ => panic!("this effect needs a command, a peer, a reload or the calendar"),
            }
        }
    }

    /// Tells the node what is in the outbox.
    pub(crate) fn report_outbox(&mut self) {
        let waiting = || self.outbox.iter();
        let status = OutboxStatus {
            waiting_receivers: waiting().map(|waiting| waiting.receiver.clone()).collect(),
            has_waiting_digest: waiting()
                .any(|waiting| waiting.kind == alert::NotificationKind::Digest),
        };
        self.node
            .handle_outbox(status, |notification| self.outbox.contains(notification));
    }
}
