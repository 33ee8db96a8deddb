//! Keeps each skill's watch list: things that deserve a look, though they are no outage.
//!
//! This file decides when a skill is reviewed and which findings are worth a notification, and
//! `rules.rs` holds the conditions. Being on the list must never affect a skill's status.

mod certificates;
mod rules;

use super::{Engine, EngineEffect, SkillKey};
use crate::config::WatchLimits;
use crate::model::{Duration, Timestamp};
use crate::wire::{ConcernKind, Lifecycle};

impl Engine {
    /// Replaces the limits of the watch list. They apply from the next tick.
    pub fn handle_watch_limits(&mut self, limits: WatchLimits) {
        self.watch_limits = limits;
        for entry in self.entries.values_mut() {
            entry.needs_review = true;
        }
    }

    /// Reviews each skill that has new evidence, or for which time has moved on. `usage_time` is
    /// what the usage clock has counted, and is mostly zero.
    pub(super) fn review_watch_lists(&mut self, now: Timestamp, usage_time: Duration) {
        let due = self.sorted_keys_where(|entry| {
            usage_time > Duration::ZERO
                || entry.needs_review
                || entry.state.traffic.is_minute_over(now)
        });
        for key in due {
            if self.entries[&key].state.traffic.is_minute_over(now) {
                self.advance_traffic(now, key);
                self.update_status(now, key);
            }
            self.review_shift(now, key);
            self.review_watch_list(now, key, usage_time);
        }
    }

    pub(super) fn review_watch_list(
        &mut self,
        now: Timestamp,
        key: SkillKey,
        usage_time: Duration,
    ) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        entry.needs_review = false;
        if usage_time > Duration::ZERO {
            entry.state.usage.get_mut().advance(usage_time);
        }
        let is_in_service = !entry.is_listing()
            && !matches!(entry.plan.lifecycle, Lifecycle::Disabled | Lifecycle::Draft);
        let concerns = if is_in_service {
            rules::concerns(entry, &self.watch_limits, now)
        } else {
            Vec::new()
        };

        let before = std::mem::replace(&mut entry.state.watch_list, concerns.as_slice().into());
        let mut has_changed = concerns.len() != before.len();
        for concern in concerns {
            let is_new = before.iter().all(|old| old.kind != concern.kind);
            has_changed |= is_new;
            if is_new && self.is_worth_a_notification(key, concern.kind) {
                let id = self.entries[&key].plan.id.clone();
                self.effects.push_back(EngineEffect::Concern(id, concern));
            }
        }

        if has_changed {
            self.update_status_and_publish(now, key);
        } else if usage_time > Duration::ZERO {
            // This also queues the new usage to be stored.
            self.update_status(now, key);
        }
    }

    fn is_worth_a_notification(&self, key: SkillKey, kind: ConcernKind) -> bool {
        match kind {
            ConcernKind::Success | ConcernKind::ParamErrors | ConcernKind::Shift => true,
            ConcernKind::Certificate => !self.is_certificate_reported(key),
            _ => false,
        }
    }
}
