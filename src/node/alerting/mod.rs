//! Feeds the alert policy, and turns the notifications that it writes into effects.
//!
//! `alert` decides who is notified of what. This part of the node decides which skills the policy
//! is asked about, stores its log, and keeps the other nodes ready to take over. It delivers
//! nothing, and knows the outbox only through the [`OutboxStatus`] that the driver reports.

mod digest;
mod handover;
mod inputs;
mod profile;
mod replication;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use chrono_tz::Tz;
pub(crate) use digest::DowntimeQuery;
use digest::PendingDigest;
use handover::InheritedNotifications;
pub(super) use profile::{SkillView, definition_profile, redact_labels, server_label};
pub(super) use replication::AlertEvent;

use super::effect::EffectQueue;
use super::{NodeEffect, StoreWrite};
use crate::alert::{
    self, AlertPolicy, AlertRouting, AlertState, Notification, NotificationRenderer, OutboxMessage,
    Silence,
};
use crate::fleet::{AlertSender, Fleet};
use crate::model::{Duration, Timestamp};
use crate::wire::{Record, Status};

/// Each poll of the policy looks at every alert. Waiting a millisecond for every so many of them
/// means that, with thousands, it is polled less often than each second.
const ALERTS_POLLED_PER_MS: usize = 4;

/// What is on its way out. The other nodes are told that a receiver was notified only once that
/// notification has been delivered, so that none is lost if this node dies first.
#[derive(Default)]
pub(crate) struct OutboxStatus {
    /// The receivers with notifications waiting. One that was refused is not waiting.
    pub waiting_receivers: BTreeSet<String>,
    pub has_waiting_digest: bool,
}

impl OutboxStatus {
    /// Counts a notification that the driver is about to be given, ahead of its next report.
    fn add(&mut self, notification: &OutboxMessage) {
        self.waiting_receivers.insert(notification.receiver.clone());
        self.has_waiting_digest |= notification.kind == alert::NotificationKind::Digest;
    }
}

/// The alert policy, and all that a node keeps around it.
pub(super) struct Alerting {
    policy: AlertPolicy,
    renderer: NotificationRenderer,
    outbox: OutboxStatus,
    next_poll: Timestamp,
    /// A time in which this daemon did not run. It is kept until it is known whether another did.
    gap: Option<Range<Timestamp>>,
    digest: Option<PendingDigest>,
    /// The skill of each shared [`AlertEvent`] that the policy has been given, by its key in NATS.
    ingested_events: HashMap<String, String>,
    inherited: InheritedNotifications,
    /// While the node stops it takes on no alerts, and leaves what is unsent to the next node.
    is_stopping: bool,
}

impl Alerting {
    pub(crate) fn new(log: AlertState, seed: u64, renderer: NotificationRenderer) -> Self {
        Self {
            policy: AlertPolicy::new(log, seed),
            renderer,
            outbox: OutboxStatus::default(),
            next_poll: Timestamp::EPOCH,
            gap: None,
            digest: None,
            ingested_events: HashMap::new(),
            inherited: InheritedNotifications::default(),
            is_stopping: false,
        }
    }

    pub(crate) fn set_renderer(&mut self, renderer: NotificationRenderer) {
        self.renderer = renderer;
    }

    pub(crate) fn stop_reviewing(&mut self) {
        self.is_stopping = true;
    }

    pub(crate) fn time_zone(&self) -> Tz {
        self.renderer.zone
    }

    /// `skillwatch VERB SKILL`, as it has to be typed on the daemon's machine.
    pub(crate) fn command_line(&self, verb: &str, skill: Option<&str>) -> String {
        self.renderer.command(verb, skill)
    }

    pub(crate) fn has_system_config(&self) -> bool {
        self.renderer.has_system_config()
    }

    pub(crate) fn silences(&self, now: Timestamp) -> Vec<Silence> {
        self.policy.active_silences(now)
    }

    /// Notes a time in which this daemon did not run, unless an earlier one is still pending.
    pub(crate) fn note_gap(&mut self, gap: Range<Timestamp>) {
        self.gap.get_or_insert(gap);
    }

    /// Takes in the record of a skill that runs here, unless another node sends its alerts.
    pub(crate) fn handle_record(&mut self, now: Timestamp, record: &Record, fleet: &Fleet) {
        if fleet.alert_sender(&record.skill) != AlertSender::Another {
            self.policy.handle_record(now, record);
        }
    }

    /// Ends the alert of a skill that is no longer watched.
    pub(crate) fn handle_removal(&mut self, now: Timestamp, skill: &str) {
        self.policy.handle_removal(now, skill);
    }

    /// Ends the alert of a listing whose record has gone. A listing is published in place of its
    /// skills until those are known, so the end of its record is its recovery.
    pub(crate) fn resolve_listing(&mut self, now: Timestamp, listing: &str) {
        let record = Record {
            skill: listing.to_owned(),
            status: Status::Normal,
            ..Record::default()
        };
        self.policy.handle_record(now, &record);
    }

    /// Asks the policy what to send now, and sends it.
    pub(crate) fn tick(
        &mut self,
        now: Timestamp,
        skills: SkillView,
        fleet: &mut Fleet,
        effects: &mut EffectQueue,
    ) {
        if !fleet.may_alert(now) {
            return self.save_and_send(now, &[], fleet, effects);
        }
        // These go first, so that a recovery does not overtake the notification of its fault.
        self.inherit_notifications(fleet, effects);
        if let Some(gap) = self.gap.take() {
            let peers_ran_until = fleet.last_peer_heartbeat().unwrap_or(Timestamp::EPOCH);
            self.policy
                .handle_gap(gap.start.max(peers_ran_until)..gap.end);
        }
        let mut notifications = self.poll_policy(now, skills);
        for notification in &mut notifications {
            for item in notification
                .items
                .iter_mut()
                .chain(&mut notification.remaining)
            {
                skills.finish_item(now, item);
            }
        }
        if fleet.has_fleet_bucket() {
            self.policy.mark_unshared(&notifications);
        }
        self.save_and_send(now, &notifications, fleet, effects);
    }

    /// The notifications that are due, and the digest if its history has been read.
    fn poll_policy(&mut self, now: Timestamp, skills: SkillView) -> Vec<Notification> {
        let routing = self.routing(skills);
        let pause =
            Duration::from_millis((self.policy.tracked_count() / ALERTS_POLLED_PER_MS) as i64);
        let mut notifications = Vec::new();
        if !(self.next_poll - pause..self.next_poll).contains(&now) {
            let profile_of = |skill: &str| skills.profile(now, skill);
            notifications = self.policy.poll_notifications(now, &routing, &profile_of);
            self.next_poll = now + pause;
        }
        notifications.append(&mut self.write_digest(now, &routing));
        notifications
    }

    fn routing<'a>(&self, skills: SkillView<'a>) -> AlertRouting<'a> {
        AlertRouting {
            alerts: &skills.catalog.settings().alerts,
            zone: self.renderer.zone,
        }
    }

    /// Stores the policy's log, if it has changed, together with the notifications that it counts
    /// as sent. Only then do those go to the outbox.
    fn save_and_send(
        &mut self,
        now: Timestamp,
        notifications: &[Notification],
        fleet: &mut Fleet,
        effects: &mut EffectQueue,
    ) {
        let Some(log) = self.policy.poll_unsaved() else {
            return effects.release_writes(None);
        };
        let rendered: Vec<_> = notifications
            .iter()
            .flat_map(|notification| self.renderer.render(notification, now))
            .collect();
        effects.release_writes(Some(StoreWrite::Alerts {
            notifications: rendered.clone(),
            log: Some(Box::new(log)),
        }));
        for notification in rendered {
            self.outbox.add(&notification);
            effects.push(NodeEffect::Notify(Box::new(notification)));
        }
        self.share_changes(now, fleet);
    }
}
