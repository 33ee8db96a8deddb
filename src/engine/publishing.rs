//! Stores a skill's newly assessed status, and decides when a record is worth publishing.
//!
//! Whatever changes a skill's evidence ends by calling [`Engine::update_status`]. Most probes
//! change nothing that a router cares about, and publish nothing. This file only queues effects,
//! and must not know who consumes them.

use std::sync::Arc;

use super::{Engine, SkillKey, score};
use crate::model::Timestamp;
use crate::wire::{Change, Concern, DriftEvent, Record};

/// A record is published again once its score has moved by this much.
const MIN_SCORE_CHANGE: u8 = 4;
/// The queue of effects shrinks to this when it is empty, to give back the memory of a burst.
const IDLE_QUEUE_CAPACITY: usize = 16;

/// Something that the engine's caller should publish, store or notify people of.
#[derive(Clone, Debug, PartialEq)]
pub enum EngineEffect {
    /// A skill's status has changed, or this is its first record.
    Status(Record),
    /// A skill has the same status, but another reason, score, watch list or definition.
    Refresh(Record),
    /// A skill's declaration or output has changed in a way that was not announced before.
    Drift(DriftEvent),
    /// Something about the skill with this id is worth a notification, though its status stands.
    Concern(Arc<str>, Concern),
    /// The final record of a skill that was deleted from the config. It is for events and history,
    /// and does not go into the status bucket.
    Unwatched(Record),
    /// The record of the skill with this id should be deleted.
    Removed(Arc<str>),
}

/// What a reassessment changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum StatusChange {
    Nothing,
    ReasonOnly,
    Status,
}

impl Engine {
    /// Takes the oldest effect that has not been carried out.
    pub fn poll_effect(&mut self) -> Option<EngineEffect> {
        if self.effects.is_empty() {
            self.effects.shrink_to(IDLE_QUEUE_CAPACITY);
        }
        self.effects.pop_front()
    }

    /// Takes the id of the skill whose state has waited longest to be stored.
    pub fn poll_unsaved(&mut self) -> Option<Arc<str>> {
        while let Some(key) = self.unsaved.pop_front() {
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.is_unsaved = false;
                return Some(entry.plan.id.clone());
            }
        }
        None
    }

    /// Reassesses a skill, and publishes its record if the status, reason or score has changed.
    pub(super) fn update_status(&mut self, now: Timestamp, key: SkillKey) {
        let is_published = self.publish_status_change(now, key);
        if !is_published && self.has_score_moved(now, key) {
            self.publish(now, key, EngineEffect::Refresh);
        }
    }

    /// Reassesses a skill and publishes its record in any case, because something else in the
    /// record has changed.
    pub(super) fn update_status_and_publish(&mut self, now: Timestamp, key: SkillKey) {
        let is_published = self.publish_status_change(now, key);
        if !is_published {
            self.publish(now, key, EngineEffect::Refresh);
        }
    }

    /// Reassesses a skill, and publishes a new status or reason. Returns whether it did publish.
    fn publish_status_change(&mut self, now: Timestamp, key: SkillKey) -> bool {
        let change = self.reassess(now, key);
        let is_unannounced = self
            .entries
            .get(&key)
            .is_some_and(|entry| entry.is_unannounced);
        if change == StatusChange::Status || is_unannounced {
            self.publish(now, key, EngineEffect::Status);
            self.update_calling_workflows(now, key);
            true
        } else if change == StatusChange::ReasonOnly {
            self.publish(now, key, EngineEffect::Refresh);
            true
        } else {
            false
        }
    }

    /// Stores the status that the evidence calls for, and queues the state to be saved.
    pub(super) fn reassess(&mut self, now: Timestamp, key: SkillKey) -> StatusChange {
        let Some(entry) = self.entries.get_mut(&key) else {
            return StatusChange::Nothing;
        };
        if !entry.is_unsaved {
            entry.is_unsaved = true;
            self.unsaved.push_back(key);
        }
        let had_call_outage = entry.call_outage().is_some();
        entry.drop_overruled_calls(now);
        // Another cause may take over with the same reason, and the record must lose its trial.
        let has_new_cause = had_call_outage && entry.call_outage().is_none();
        let assessment = entry.assess(now);
        let state = &mut entry.state;
        let old_reason = std::mem::replace(&mut state.reason, assessment.reason);
        if assessment.status != state.status {
            state.previous = Some(state.status);
            state.status = assessment.status;
            state.since = now;
            StatusChange::Status
        } else if assessment.reason != old_reason || has_new_cause {
            StatusChange::ReasonOnly
        } else {
            StatusChange::Nothing
        }
    }

    /// Recomputes the score if that is due, and returns whether it is far from the published one.
    fn has_score_moved(&mut self, now: Timestamp, key: SkillKey) -> bool {
        let Some(entry) = self.entries.get_mut(&key) else {
            return false;
        };
        if !entry.is_score_due() {
            return false;
        }
        entry.reset_score_age();
        entry.score = score::score(&entry.measure(now).factors, entry.state.status);
        match (entry.score, entry.published_score) {
            (Some(score), Some(published)) => score.abs_diff(published) >= MIN_SCORE_CHANGE,
            _ => false,
        }
    }

    /// Queues the skill's record as the effect that `to_effect` makes of it, unless the skill is
    /// hidden from routers.
    pub(super) fn publish(
        &mut self,
        now: Timestamp,
        key: SkillKey,
        to_effect: impl FnOnce(Record) -> EngineEffect,
    ) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        entry.reset_score_age();
        entry.is_unannounced = false;
        if entry.is_published() {
            let record = entry.record(now);
            entry.score = record.score;
            entry.published_score = record.score;
            self.seq += 1;
            self.effects.push_back(to_effect(self.stamp(record)));
        }
    }

    /// Queues a drift event, if there are any `changes`.
    pub(super) fn publish_drift(&mut self, now: Timestamp, key: SkillKey, changes: Vec<Change>) {
        if !changes.is_empty() {
            self.publish(now, key, |record| {
                EngineEffect::Drift(DriftEvent { record, changes })
            });
        }
    }

    /// Puts this daemon's name and the current sequence number into a record.
    pub(super) fn stamp(&self, record: Record) -> Record {
        Record {
            node: self.node.clone(),
            seq: self.seq,
            ..record
        }
    }
}
