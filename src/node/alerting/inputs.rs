//! The inputs of a node that concern only alerts: silences, and the driver's reports on delivery.
//!
//! They are here, and not with the node's other inputs, so that the alert policy stays private to
//! this module. None of them changes a status: routers still see a skill that is silenced.

use super::OutboxStatus;
use crate::alert::{Downtime, OutboxMessage};
use crate::model::{Duration, Timestamp};
use crate::node::{CommandOutcome, Node};
use crate::text;

const MAX_COMMENT_CHARS: usize = 300;
const MAX_AUTHOR_CHARS: usize = 60;
/// The log is stored whole. With more alerts than this, that is too slow to do for each event.
const MAX_ALERTS_SAVED_AT_ONCE: usize = 100;

impl Node {
    /// Mutes the alerts of the skills that match `patterns`. Fails if they do not select any.
    pub(crate) fn handle_silence(
        &mut self,
        now: Timestamp,
        patterns: Vec<String>,
        duration: Duration,
        comment: &str,
        author: &str,
    ) -> Result<CommandOutcome, String> {
        let skills = text::count(self.select(&patterns)?.len(), "skill");
        let comment = self.catalog.redactor().line(comment, MAX_COMMENT_CHARS);
        let author = text::one_line(author, MAX_AUTHOR_CHARS);
        let policy = &mut self.alerting.policy;
        let id = policy
            .add_silence(now, patterns, duration, comment, author)?
            .id;
        self.save_alerts(now);
        let duration = text::millis(duration.as_millis_f64());
        Ok(CommandOutcome {
            is_done: true,
            message: format!(
                "silence {id} mutes the alerts of {skills} for {duration}; routers still see their \
                 status"
            ),
        })
    }

    /// Ends the silences with these ids early.
    pub(crate) fn handle_expire(&mut self, now: Timestamp, ids: &[u32]) -> Vec<CommandOutcome> {
        let mut outcomes = Vec::new();
        for &id in ids {
            let result = match self.alerting.policy.expire_silence(now, id) {
                Some(silence) => {
                    let patterns = silence.patterns.join(" ");
                    Ok(format!("silence {id} of {patterns} has ended"))
                }
                None => Err(format!(
                    "there is no silence {id}; `skillwatch silence --list` shows them"
                )),
            };
            outcomes.push(result.into());
        }
        self.save_alerts(now);
        outcomes
    }

    /// Takes in the state of the outbox. `is_undelivered` says whether the outbox still holds a
    /// notification, even as refused. Call it whenever that may have changed, but only once all
    /// effects have been carried out.
    pub(crate) fn handle_outbox(
        &mut self,
        status: OutboxStatus,
        is_undelivered: impl Fn(&OutboxMessage) -> bool,
    ) {
        self.alerting.outbox = status;
        self.alerting.inherited.note_deliveries(is_undelivered);
    }

    /// Tells the other nodes what has been delivered, as of the last [`Node::handle_outbox`].
    pub(crate) fn share_alerts(&mut self, now: Timestamp) {
        self.alerting.share_changes(now, &mut self.fleet);
    }

    /// Takes in the answer to a [`super::DowntimeQuery`], in the order of its skills. It may be cut
    /// short if the history could not be read. The next tick sends the digest.
    pub(crate) fn handle_downtime(&mut self, downtimes: Vec<Option<Downtime>>) {
        if let Some(digest) = &mut self.alerting.digest {
            digest.add_downtimes(downtimes);
        }
    }

    /// Has the log stored before any later write. A large one waits for the next tick, and so do
    /// those writes.
    pub(in crate::node) fn save_alerts_first(&mut self, now: Timestamp) {
        if self.alerting.policy.tracked_count() > MAX_ALERTS_SAVED_AT_ONCE && !self.is_stopping {
            self.effects.hold_writes();
        } else {
            self.save_alerts(now);
        }
    }

    /// Stores the alert policy's log, if it has changed.
    pub(in crate::node) fn save_alerts(&mut self, now: Timestamp) {
        self.alerting
            .save_and_send(now, &[], &mut self.fleet, &mut self.effects);
    }
}
