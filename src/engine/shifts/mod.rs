//! Routing shifts: whether routers choose a skill more or less often since it changed.
//!
//! A model picks a skill by its description and schema, so an edit to those can move traffic while
//! every probe passes. This file starts a comparison at each such edit and keeps it up to date, and
//! `comparison.rs` has the statistics. A shift goes on the watch list, and never affects a status.

mod comparison;

pub(super) use comparison::RoutingShift;
use comparison::{Competitor, UsageSnapshot};
pub use comparison::{DescriptionDigest, RoutingMetadata};

use super::{Engine, SkillKey};
use crate::model::Timestamp;

impl Engine {
    /// Takes what routers now read about the skill `id`. If that has changed, and the skill is
    /// offered often enough to tell, the effect on routing is watched from here on.
    pub fn handle_routing_metadata(&mut self, now: Timestamp, id: &str, metadata: RoutingMetadata) {
        let Some((key, entry)) = self.entry_mut(id) else {
            return;
        };
        let state = &mut entry.state;
        let change = match state.routing_metadata.as_deref() {
            Some(old) if *old != metadata => Some(old.describe_change_to(&metadata)),
            _ => None,
        };
        state.routing_metadata = Some(Box::new(metadata));
        let Some(change) = change else {
            return;
        };

        let mut own = UsageSnapshot::of(&state.usage.get());
        if let Some(earlier) = state.shift.take() {
            own.exclude_usage_before(&earlier);
        }
        entry.needs_review = true;
        if own.has_enough_offers() {
            let shift = RoutingShift::new(now, change, own, self.competitors_of(key));
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.state.shift = Some(Box::new(shift));
            }
        }
        self.update_status(now, key);
    }

    /// Every other skill that is offered often enough for a change in its rate to show.
    fn competitors_of(&self, key: SkillKey) -> Vec<Competitor> {
        let mut competitors = Vec::new();
        for (other_key, other) in &self.entries {
            let usage = UsageSnapshot::of(&other.state.usage.get());
            if *other_key != key && usage.has_enough_offers() {
                let id = other.plan.id.to_string();
                competitors.push(Competitor { id, usage });
            }
        }
        competitors
    }

    /// Looks for a shift since the skill's last change, and stops once that is too long ago. A
    /// finding is kept as it was first worded.
    pub(super) fn review_shift(&mut self, now: Timestamp, key: SkillKey) {
        let Some(entry) = self.entries.get(&key) else {
            return;
        };
        let Some(shift) = &entry.state.shift else {
            return;
        };
        let has_expired = shift.has_expired(now);
        if !has_expired && shift.finding.is_some() {
            return;
        }
        let lifetime_of = |id: &str| Some(self.state(id)?.usage.get().lifetime);
        let finding = shift.detect(entry.state.usage.get().lifetime, lifetime_of);

        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        if has_expired {
            entry.state.shift = None;
        } else if let Some(shift) = &mut entry.state.shift {
            shift.finding = finding;
        }
    }
}
