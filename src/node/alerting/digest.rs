//! Gathers the periodic digest: the watch list, drift that waits, downtime and missing skills.
//!
//! Downtime comes from the history, which a node cannot read. So a digest is made in three steps:
//! its items are gathered, the driver answers a [`DowntimeQuery`], and a later tick sends it.

use std::cmp::Reverse;
use std::ops::Range;

use bytes::Bytes;

use super::{Alerting, SkillView};
use crate::alert::{
    AlertRouting, DigestScope, Downtime, DueDigest, Notification, NotificationItem,
};
use crate::fleet::{AlertSender, Fleet, KeyKind, decode_shared_value};
use crate::model::{Duration, Timestamp};
use crate::node::effect::EffectQueue;
use crate::node::{Node, NodeEffect};
use crate::search::MissingReport;
use crate::wire::{Reason, Record, Status};

/// Asks how long each of these skills was faulty or degraded during a period.
pub(crate) struct DowntimeQuery {
    pub skills: Vec<String>,
    pub period: Range<Timestamp>,
}

/// A digest that has been gathered, and not yet sent.
pub(super) struct PendingDigest {
    due: DueDigest,
    items: Vec<NotificationItem>,
    missing: Option<MissingReport>,
    has_downtimes: bool,
}

impl PendingDigest {
    /// Completes the items, drops those with nothing to say, and puts the worst first.
    pub(crate) fn add_downtimes(&mut self, downtimes: Vec<Option<Downtime>>) {
        let mut downtimes = downtimes.into_iter();
        for item in &mut self.items {
            let recorded = downtimes.next().flatten();
            item.downtime = recorded.or_else(|| ongoing_downtime(item, &self.due.period));
        }
        self.items.retain(|item| {
            item.downtime.is_some() || !item.concerns.is_empty() || !item.alert.message.is_empty()
        });
        self.items
            .sort_by_key(|item| Reverse(item.downtime.map(|down| (down.faulty, down.degraded))));
        self.has_downtimes = true;
    }
}

impl Node {
    /// Adds a part to the digest that is being gathered. Call it before [`Node::handle_downtime`].
    pub(crate) fn handle_missing_skills(&mut self, report: MissingReport) {
        if let Some(digest) = &mut self.alerting.digest {
            digest.missing = Some(report).filter(|it| it.total > 0);
        }
    }
}

impl Alerting {
    /// Gathers the items of a digest that is due, and asks the driver for their downtime.
    pub(crate) fn start_digest_if_due(
        &mut self,
        now: Timestamp,
        skills: SkillView,
        fleet: &Fleet,
        effects: &mut EffectQueue,
    ) {
        if !fleet.may_alert(now) || self.digest.is_some() {
            return;
        }
        let scope = if fleet.is_primary_sender() {
            DigestScope::Fleet
        } else {
            DigestScope::Own
        };
        let routing = self.routing(skills);
        let Some(due) = self.policy.due_digest(now, scope, &routing) else {
            return;
        };
        let elsewhere = fleet.peer_skills().filter_map(|skill| fleet.record(&skill));
        let mut items = Vec::new();
        for record in skills.engine.records(now).into_iter().chain(elsewhere) {
            if is_noteworthy(&record, due.period.start)
                && fleet.alert_sender(&record.skill) == AlertSender::ThisNode
            {
                items.push(digest_item(now, record, skills));
            }
        }
        effects.push(NodeEffect::ReadDowntime(DowntimeQuery {
            skills: items.iter().map(|item| item.skill.clone()).collect(),
            period: due.period.clone(),
        }));
        self.digest = Some(PendingDigest {
            due,
            items,
            missing: None,
            has_downtimes: false,
        });
    }

    /// The notifications of the pending digest, once it is complete.
    pub(super) fn write_digest(
        &mut self,
        now: Timestamp,
        routing: &AlertRouting,
    ) -> Vec<Notification> {
        match self.digest.take_if(|digest| digest.has_downtimes) {
            Some(digest) => self.policy.write_digest(
                now,
                &digest.due,
                digest.items,
                digest.missing.as_ref(),
                routing,
            ),
            None => Vec::new(),
        }
    }

    /// Tells the other nodes up to when the digest has been delivered. If this node goes before it
    /// has said so, the next one sends that digest.
    pub(super) fn share_digest_time(&self, fleet: &mut Fleet) {
        let key = KeyKind::Digest.key("last");
        let last = self.policy.last_digest(DigestScope::Fleet);
        if fleet.is_primary_sender()
            && last > fleet.shared_value(&key).map(|shared| shared.data)
            && !self.outbox.has_waiting_digest
        {
            fleet.put_once(&key, last);
        }
    }

    /// Some node has published up to when the digest has been delivered.
    pub(crate) fn handle_shared_digest_time(&mut self, body: Option<&Bytes>) {
        if let Some(shared) = decode_shared_value(body) {
            self.policy.handle_digest_delivered(shared.data);
        }
    }
}

/// Whether the skill is unhealthy, is on the watch list, or has changed its status since `since`.
fn is_noteworthy(record: &Record, since: Timestamp) -> bool {
    record.status >= Status::Degraded
        || !record.watch_list.is_empty()
        || Timestamp::from(record.since) >= since
}

fn digest_item(now: Timestamp, record: Record, skills: SkillView) -> NotificationItem {
    let mut item = NotificationItem {
        profile: skills.profile(now, &record.skill),
        skill: record.skill,
        concerns: record.watch_list,
        ..NotificationItem::default()
    };
    item.alert.status = record.status;
    item.alert.reason = record.reason;
    item.alert.since = record.since.into();
    // Only these wait for a person to decide, so only their messages are repeated.
    if matches!(record.reason, Some(Reason::Drift | Reason::Removed)) {
        item.alert.message = record.message;
    }
    item
}

/// The downtime that follows from a skill's present status, for when the history has none.
fn ongoing_downtime(item: &NotificationItem, period: &Range<Timestamp>) -> Option<Downtime> {
    let lasted = period.end - period.start.max(item.alert.since);
    let watched = period.end - period.start;
    match item.alert.status {
        Status::Faulty => Some(Downtime {
            faulty: lasted,
            degraded: Duration::ZERO,
            watched,
        }),
        Status::Degraded => Some(Downtime {
            faulty: Duration::ZERO,
            degraded: lasted,
            watched,
        }),
        _ => None,
    }
}
