//! Takes in what the other nodes publish, apart from who owns what: the records of their skills,
//! their servers' lists, and the state of alerts.
//!
//! It only passes each to the part that it concerns. A peer's record never changes a status here.

use bytes::Bytes;

use super::alerting::SkillView;
use super::catalog::CatalogEntry;
use super::causes::cause_of;
use super::{FeedEvent, Node, NodeEffect, SkillListItem, StoreWrite};
use crate::fleet::{KeyKind, SharedKey};
use crate::model::Timestamp;
use crate::wire::{Record, Status};

impl Node {
    /// Another node has published a record. `is_change` if its status differs from the last one.
    pub(super) fn process_peer_record(&mut self, now: Timestamp, record: Record, is_change: bool) {
        self.review_alert(now, &record.skill);
        if self.fleet.is_running(&record.skill) {
            return;
        }
        self.impact
            .note_status(&record.skill, record.status, record.since.into());
        let skill = record.skill.as_str().into();
        self.effects.push(NodeEffect::AcceptReports(vec![skill]));
        self.follow_cause(&record);
        self.effects.feed(|| {
            let cause = cause_of(&record, &self.catalog, &self.engine, &self.fleet);
            let listed = Box::new(SkillListItem::new(record.clone(), cause, &self.catalog));
            if is_change {
                FeedEvent::Status(listed)
            } else {
                FeedEvent::Record(listed)
            }
        });
        if is_change && record.status >= Status::Degraded {
            self.probe_dependencies(now, &record.skill);
        }
        if self.catalog.contains(&record.skill) {
            self.effects
                .store(StoreWrite::StatusIfChanged(Box::new(record)));
        }
    }

    /// Another node has deleted the record of a skill or a listing.
    pub(super) fn process_deleted_record(&mut self, now: Timestamp, id: &str) {
        self.effects.feed(|| FeedEvent::Removed(id.to_owned()));
        match self.catalog.entry(id) {
            Some(CatalogEntry::Listing(_)) => self.alerting.resolve_listing(now, id),
            Some(CatalogEntry::Skill(..)) => {}
            None => self.effects.push(NodeEffect::RejectReports(id.into())),
        }
        self.review_alert(now, id);
    }

    /// An entry has changed in the bucket that the daemons share. `body` is `None` if it was
    /// deleted, and `is_own` says that this node wrote it.
    pub(super) fn process_shared_entry(
        &mut self,
        now: Timestamp,
        key: &str,
        body: Option<&Bytes>,
        is_own: bool,
    ) {
        let Some(SharedKey {
            kind,
            name,
            writer: author,
        }) = SharedKey::parse(key)
        else {
            return;
        };
        match kind {
            KeyKind::Listing if !is_own => self.adopt_peer_list(now, &name),
            KeyKind::Forgotten if body.is_some() && !is_own => self.forget_removed(now, &[name]),
            KeyKind::Calls => self.membership.note_call_counter(name, author),
            KeyKind::Alert => {
                let is_new = self.alerting.handle_shared_alert(&name, body, is_own);
                if is_new {
                    self.review_alert(now, &name);
                }
            }
            KeyKind::Notice if !is_own => {
                self.alerting
                    .handle_shared_event(now, key, body, &self.fleet, &mut self.effects);
            }
            KeyKind::Silence => self.alerting.handle_shared_silence(now, body),
            KeyKind::Undelivered => {
                self.alerting
                    .handle_shared_notification(key, body, &mut self.effects)
            }
            KeyKind::Digest => self.alerting.handle_shared_digest_time(body),
            _ => {}
        }
    }

    fn review_alert(&mut self, now: Timestamp, skill: &str) {
        let skills = SkillView::new(&self.catalog, &self.engine);
        self.alerting.review(now, skill, skills, &mut self.fleet);
    }

    /// Works out afresh whose alerts this node sends, after the members of the fleet have changed.
    pub(super) fn review_all_alerts(&mut self, now: Timestamp) {
        let skills = SkillView::new(&self.catalog, &self.engine);
        self.alerting.review_all(now, skills, &mut self.fleet);
    }
}
