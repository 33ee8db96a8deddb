//! The daemon's report on itself, for `skillwatch status`, the status page and the metrics.
//!
//! It joins the node's status with what only the I/O side knows, and changes nothing.

use std::time::Duration;

use super::Daemon;
use crate::control::DaemonReport;

const MAX_DELIVERY_ERRORS_SHOWN: usize = 5;
/// A failed check of our own network is reported for this long, if no later one is made.
const NETWORK_OUTAGE_SHOWN_FOR: Duration = Duration::from_secs(90);

impl Daemon {
    pub(super) fn daemon_report(&self) -> DaemonReport {
        let now = self.clock.now();
        let mut status = self.node.status(now);
        let link = self.nats.link().describe();
        let backlog = self.alerts.outbox().backlog();
        let mut problems = self.io_problems();
        problems.append(&mut status.problems);
        let mut routers = self.reports.routers(now);
        for router in &mut routers.listed {
            router.name = self.registry.redactor.text(&router.name).to_string();
        }
        DaemonReport {
            node: self.node.name().to_owned(),
            started: status.started.to_datetime(),
            at: now.to_datetime(),
            params_command: status.params_command,
            nats: link.address,
            fleet: status.members,
            is_publishing: link.problem.is_none(),
            queued_events: status.queued_events,
            is_storing: self.store.write_error().is_none(),
            probes: status.probes,
            missed_probes: status.missed_probes,
            undelivered_mail: backlog.undelivered,
            delivered_mail: backlog.delivered,
            silences: status.silences,
            open_maintenance: status.open_maintenance_windows,
            reports: self.reports.counts(),
            routers: routers.listed,
            more_routers: routers.more,
            saved: self.node.saved_calls(now),
            problems,
        }
    }

    /// What is wrong with NATS, the disk, the network and the delivery of alerts, in sentences.
    pub(super) fn io_problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        if let Some(problem) = self.nats.link().describe().problem {
            problems.push(format!("status may not be reaching routers: {problem}"));
        }
        if let Some(error) = self.store.write_error() {
            problems.push(error);
        }
        let connectivity = &self.probes.prober().connectivity;
        if let Some(outage) = connectivity.recent_outage(NETWORK_OUTAGE_SHOWN_FOR) {
            problems.push(outage);
        }
        for unusable in self.registry.settings.unset_in("alerts") {
            problems.push(unusable.to_string());
        }
        let backlog = self.alerts.outbox().backlog();
        for error in backlog.errors.iter().take(MAX_DELIVERY_ERRORS_SHOWN) {
            problems.push(format!("alerts are not getting out {error}"));
        }
        problems
    }
}
