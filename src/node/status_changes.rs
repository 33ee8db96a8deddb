//! Passes what the engine decides to the fleet, the event feed, the alert policy and the store.
//!
//! This is the only place where the engine's effects are drained. It decides no status itself. Its
//! job is the order of the writes, which must leave a consistent database after a crash.

use super::alerting::AlertEvent;
use super::catalog::Catalog;
use super::causes::cause_of;
use super::effect::EffectQueue;
use super::{FeedEvent, Node, NodeEffect, SkillListItem, SkillSnapshot, StoreWrite};
use crate::alert::Cause;
use crate::engine::EngineEffect;
use crate::model::Timestamp;
use crate::wire::{Record, Severity, Status};
use crate::{alert, drift};

/// The writes that follow from one round of the engine's effects.
#[derive(Default)]
struct PendingWrites {
    events: Vec<StoreWrite>,
    /// The skills whose snapshots go into the same transaction as `events`.
    changed_skills: Vec<String>,
    /// The alert policy was given a drift or a concern, which the engine reports only once.
    has_alert_events: bool,
}

impl Node {
    /// Drains the engine's effects, and stores what they changed.
    pub(super) fn process_engine_effects(&mut self, now: Timestamp) {
        let mut pending = PendingWrites::default();
        while let Some(effect) = self.engine.poll_effect() {
            self.fleet.handle_effect(&effect);
            if let EngineEffect::Status(record) | EngineEffect::Refresh(record) = &effect {
                self.impact
                    .note_status(&record.skill, record.status, record.since.into());
            }
            let cause =
                |record: &Record| cause_of(record, &self.catalog, &self.engine, &self.fleet);
            feed(&effect, cause, &self.catalog, &mut self.effects);
            self.process_engine_effect(now, effect, &mut pending);
        }
        // Once the skill's snapshot is stored these do not come up again, so they are stored first.
        if pending.has_alert_events {
            self.save_alerts_first(now);
        }
        // An event that was stored without its snapshot would happen a second time after a crash.
        let mut writes = pending.events;
        for skill in &pending.changed_skills {
            if let Some(write) = self.share_snapshot(skill) {
                writes.push(write);
            }
        }
        if !writes.is_empty() {
            self.effects.push(NodeEffect::StoreAtomically(writes));
            self.effects.push(NodeEffect::FlushStore);
        }
    }

    fn process_engine_effect(
        &mut self,
        now: Timestamp,
        effect: EngineEffect,
        pending: &mut PendingWrites,
    ) {
        match effect {
            EngineEffect::Status(record) => self.process_status(now, record, pending),
            EngineEffect::Refresh(record) => self.alerting.handle_record(now, &record, &self.fleet),
            EngineEffect::Drift(drift) => {
                let skill = drift.record.skill.clone();
                let what = drift::summary(&drift.changes, Severity::Compatible).unwrap_or_default();
                tracing::info!(skill, "{skill} changed: {what}");
                let event = AlertEvent::Drift(Box::new(drift.clone()));
                self.alerting.raise(now, &skill, event, &mut self.fleet);
                pending.events.push(StoreWrite::Drift(Box::new(drift)));
                pending.changed_skills.push(skill);
                pending.has_alert_events = true;
            }
            EngineEffect::Concern(id, concern) => {
                let headline = alert::concern_headline(concern.kind);
                tracing::warn!(skill = &*id, "{id} {headline}: {}", concern.message);
                let event = AlertEvent::Concern(concern);
                self.alerting.raise(now, &id, event, &mut self.fleet);
                pending.changed_skills.push(id.to_string());
                pending.has_alert_events = true;
            }
            EngineEffect::Unwatched(record) => {
                pending.events.push(StoreWrite::Status(Box::new(record)))
            }
            EngineEffect::Removed(id) => self.alerting.handle_removal(now, &id),
        }
    }

    fn process_status(&mut self, now: Timestamp, record: Record, pending: &mut PendingWrites) {
        self.alerting.handle_record(now, &record, &self.fleet);
        self.follow_cause(&record);
        // The first record after a start is no change: it repeats what was stored.
        let is_change = record.since == record.at && record.previous.is_some();
        if is_change {
            self.log_change(&record);
            if record.status >= Status::Degraded {
                self.probe_dependencies(now, &record.skill);
            }
            pending.changed_skills.push(record.skill.clone());
            pending.events.push(StoreWrite::Status(Box::new(record)));
        } else if self.fleet.is_sharing() {
            // The last owner may have handed the skill over before its latest change was published.
            let write = StoreWrite::StatusIfChanged(Box::new(record));
            pending.events.push(write);
        }
    }

    /// Probes a failing skill's dependencies soon, as the fault may come from one of them.
    pub(super) fn probe_dependencies(&mut self, now: Timestamp, id: &str) {
        if let Some(skill) = self.catalog.skill(id) {
            for dependency in &skill.depends_on {
                self.engine.handle_dependent_failure(now, dependency);
            }
        }
    }

    /// Saves the skills whose changes have waited longest, up to `limit` of them.
    pub(super) fn save_changed_states(&mut self, limit: usize) {
        for _ in 0..limit {
            let Some(id) = self.engine.poll_unsaved() else {
                break;
            };
            self.save_skill(&id);
        }
    }

    /// Shares the skill's snapshot with the other nodes, and stores it with the next batch of
    /// writes.
    pub(super) fn save_skill(&mut self, id: &str) {
        if let Some(write) = self.share_snapshot(id) {
            self.effects.store(write);
        }
    }

    /// Like [`Node::save_skill`], but the store writes it at once. This is for state that a crash
    /// must not lose, such as an accepted drift or the start of a probe that writes.
    pub(super) fn save_skill_now(&mut self, id: &str) {
        self.save_skill(id);
        self.effects.push(NodeEffect::FlushStore);
    }

    /// Passes the skill's snapshot to the other nodes, and gives the write that stores it here.
    /// `None` if the skill does not run here.
    fn share_snapshot(&mut self, id: &str) -> Option<StoreWrite> {
        let state = self.engine.state(id)?.clone();
        let learned = self
            .catalog
            .learned(id)
            .map(|learned| learned.lock().without_secrets(self.catalog.redactor()))
            .unwrap_or_default();
        let snapshot = Box::new(SkillSnapshot { state, learned });
        self.fleet.share_state(id, &snapshot);
        Some(StoreWrite::Skill(id.into(), snapshot))
    }
}

/// Queues the event, if any, that followers of the feed get for this effect.
fn feed(
    effect: &EngineEffect,
    cause: impl Fn(&Record) -> Option<Cause>,
    catalog: &Catalog,
    effects: &mut EffectQueue,
) {
    let listed =
        |record: &Record| Box::new(SkillListItem::new(record.clone(), cause(record), catalog));
    match effect {
        EngineEffect::Status(record) => effects.feed(|| FeedEvent::Status(listed(record))),
        EngineEffect::Refresh(record) => effects.feed(|| FeedEvent::Record(listed(record))),
        EngineEffect::Drift(drift) => effects.feed(|| FeedEvent::Drift(Box::new(drift.clone()))),
        EngineEffect::Removed(skill) => effects.feed(|| FeedEvent::Removed(skill.to_string())),
        EngineEffect::Concern(..) | EngineEffect::Unwatched(_) => {}
    }
}
