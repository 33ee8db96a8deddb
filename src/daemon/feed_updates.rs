//! Tells followers of the event stream when a troubled skill's message changes.
//!
//! The engine publishes no record for that, as a message may differ at each probe and routers do
//! not read it. Nothing is done here while nobody follows.

use std::collections::HashMap;
use std::sync::Arc;

use super::Daemon;
use crate::model::Timestamp;

/// Bounds the time that one tick takes in a large outage. The other skills wait for the next ones.
const MAX_CHECKED_PER_TICK: usize = 500;

/// What followers were last told.
#[derive(Default)]
pub(super) struct FedMessages {
    by_skill: HashMap<String, String>,
    /// The troubled skills that this round has yet to check.
    unchecked: Vec<Arc<str>>,
}

impl FedMessages {
    pub(super) fn note(&mut self, skill: &str, message: &str) {
        if message.is_empty() {
            self.by_skill.remove(skill);
        } else {
            self.by_skill.insert(skill.to_owned(), message.to_owned());
        }
    }
}

impl Daemon {
    /// Sends a `record` event for each skill whose message is not the one that was last sent.
    pub(super) fn feed_changed_messages(&mut self, now: Timestamp) {
        if self.feed.receiver_count() == 0 {
            self.fed_messages = FedMessages::default();
            return;
        }
        let unchecked = &mut self.fed_messages.unchecked;
        if unchecked.is_empty() {
            unchecked.extend(self.node.troubled_skills());
        }
        let due = unchecked.split_off(unchecked.len().saturating_sub(MAX_CHECKED_PER_TICK));
        for id in due {
            let Some(listed) = self.node.listed_skill(now, &id) else {
                continue;
            };
            let message = &listed.record.message;
            let last = self.fed_messages.by_skill.get(&*id);
            if last.map_or("", String::as_str) != message {
                self.fed_messages.note(&id, message);
                self.send_to_feed("record", &listed);
            }
        }
    }
}
