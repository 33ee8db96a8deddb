//! Keeps the ledger of what agents met, and tells the feed when its figures move.

use std::collections::HashMap;
use std::sync::Arc;

use super::{FeedEvent, Node, NodeEffect};
use crate::engine::{Impact, ImpactCounts, SavedCalls};
use crate::model::Timestamp;

/// However many calls are reported, followers get at most this many events for them in a tick.
const MAX_EVENTS_PER_TICK: usize = 100;

impl Node {
    /// What agents met of a skill on any node.
    pub(crate) fn impact_of(&self, now: Timestamp, skill: &str) -> Option<Impact> {
        self.impact.of(now, skill)
    }

    pub(crate) fn saved_calls(&self, now: Timestamp) -> SavedCalls {
        self.impact.saved(now)
    }

    /// The skill's reports are no longer taken in.
    pub(crate) fn forget_impact(&mut self, skill: &str) {
        self.impact.forget(skill);
    }

    pub(super) fn add_impact(&mut self, now: Timestamp, skills: HashMap<Arc<str>, ImpactCounts>) {
        for (skill, counts) in skills {
            if self.impact.track(&skill)
                && let Some(record) = self.find_record(now, &skill)
            {
                self.impact
                    .note_status(&skill, record.status, record.since.into());
            }
            self.impact.add(now, &skill, counts);
        }
    }

    pub(super) fn tick_impact(&mut self, now: Timestamp) {
        self.impact.expire(now);
        for _ in 0..MAX_EVENTS_PER_TICK {
            let Some(skill) = self.impact.poll_changed() else {
                break;
            };
            if self.effects.is_feed_enabled()
                && let Some(listed) = self.listed_skill(now, &skill)
            {
                let event = FeedEvent::Record(Box::new(listed));
                self.effects.push(NodeEffect::Feed(event));
            }
        }
    }
}
