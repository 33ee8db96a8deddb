//! Gives each skill that is not normal its cause, by the rules that group alerts.
//!
//! A cause is worked out when a skill is listed, so probes pay nothing for it. No status depends on
//! one.

use super::alerting::definition_profile;
use super::catalog::Catalog;
use super::{FeedEvent, Node, SkillListItem};
use crate::alert::{Cause, root_cause};
use crate::engine::Engine;
use crate::fleet::Fleet;
use crate::model::Timestamp;
use crate::wire::{Record, Status};

/// The cause of the status in `record`, or `None` if that is normal.
pub(super) fn cause_of(
    record: &Record,
    catalog: &Catalog,
    engine: &Engine,
    fleet: &Fleet,
) -> Option<Cause> {
    match record.status {
        Status::Normal => return None,
        Status::Unknown => return Some(Cause::of_no_evidence(record.reason)),
        Status::Degraded | Status::Faulty => {}
    }
    let now = Timestamp::from(record.at);
    let record_of = |id: &str| engine.record(now, id).or_else(|| fleet.peer_record(id));
    let is_faulty = |id: &&String| record_of(id).is_some_and(|it| it.status == Status::Faulty);
    let root = root_cause(&record.skill, |id| {
        catalog.skill(id)?.depends_on.iter().find(is_faulty)
    });
    let root = root.filter(|id| *id != record.skill).and_then(record_of);
    let root = root.as_ref().unwrap_or(record);
    let place = definition_profile(catalog, &root.skill).place;
    Some(Cause::of_fault(&root.skill, root.reason, &place))
}

impl Node {
    /// The cause of the status in `record`, or `None` if that is normal.
    pub(super) fn cause_of(&self, record: &Record) -> Option<Cause> {
        cause_of(record, &self.catalog, &self.engine, &self.fleet)
    }

    /// Starts to follow the cause of a broken skill that depends on others, as that can change
    /// while its own record does not.
    pub(super) fn follow_cause(&mut self, record: &Record) {
        let skill = self.catalog.skill(&record.skill);
        if record.status >= Status::Degraded && skill.is_some_and(|it| !it.depends_on.is_empty()) {
            let cause = self.cause_of(record);
            self.dependent_causes.insert(record.skill.clone(), cause);
        }
    }

    /// Tells the feed of each followed skill whose cause has changed.
    pub(super) fn feed_changed_causes(&mut self, now: Timestamp) {
        for (id, last_cause) in std::mem::take(&mut self.dependent_causes) {
            let listed = self.listed_skill(now, &id);
            let is_broken = |listed: &SkillListItem| listed.record.status >= Status::Degraded;
            if let Some(listed) = listed.filter(is_broken) {
                self.dependent_causes.insert(id, listed.cause.clone());
                if listed.cause != last_cause {
                    self.effects.feed(|| FeedEvent::Record(Box::new(listed)));
                }
            }
        }
    }
}
