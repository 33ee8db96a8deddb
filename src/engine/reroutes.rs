//! The routing tests that a skill's change has broken, until they pass again or are accepted.
//!
//! The engine is only given the results of the tests. It announces each broken one once, as drift,
//! and keeps it on the watch list. That never affects a status.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::plans::unwatched;
use super::{Engine, EngineEffect, SkillState};
use crate::drift::Reroute;
use crate::model::change::sort_and_dedup;
use crate::model::{Duration, Timestamp};
use crate::text::{count, shell_quote};
use crate::wire::{Change, DriftEvent, FORMAT_VERSION, Record};

/// Where the request of each routing test that misses goes, by [`Reroute::case`].
pub type RoutingMisses = HashMap<u32, Option<Arc<str>>>;

/// An accepted one is kept too, so that the skill's next owner does not announce it again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct AnnouncedReroute {
    reroute: Reroute,
    at: Timestamp,
    is_accepted: bool,
}

impl SkillState {
    fn open_reroutes(&self) -> impl Iterator<Item = &AnnouncedReroute> {
        self.reroutes.iter().filter(|it| !it.is_accepted)
    }

    /// The entry of the watch list for the skill `id`, which has this state.
    pub(super) fn describe_reroutes(&self, id: &str) -> Option<String> {
        let mut open = self.open_reroutes();
        let mut message = open.next()?.reroute.describe("now goes");
        let others = open.count();
        if others > 0 {
            message += &format!(", and it broke {}", count(others, "more routing test"));
        }
        let id = shell_quote(id);
        Some(format!(
            "{message}; if that is intended, run `skillwatch accept {id}`"
        ))
    }
}

impl Engine {
    /// Takes the tests that the skill's changes have `broken`, and announces those that are new.
    /// An earlier one is dropped unless it is among the `misses`.
    pub(crate) fn handle_reroutes(
        &mut self,
        now: Timestamp,
        id: &str,
        broken: &[Reroute],
        misses: &RoutingMisses,
    ) {
        let Some((key, entry)) = self.entry_mut(id) else {
            return;
        };
        let mut reroutes = entry.state.reroutes.to_vec();
        reroutes.retain(|it| misses.contains_key(&it.reroute.case));
        for announced in &mut reroutes {
            announced.reroute.to = misses[&announced.reroute.case].clone();
        }
        let mut news = Vec::new();
        for reroute in broken {
            if reroutes.iter().all(|it| it.reroute.case != reroute.case) {
                news.push(reroute.clone());
                reroutes.push(AnnouncedReroute {
                    reroute: reroute.clone(),
                    at: now,
                    is_accepted: false,
                });
            }
        }
        if *reroutes == *entry.state.reroutes {
            return;
        }
        entry.state.reroutes = reroutes.into();
        self.review_watch_list(now, key, Duration::ZERO);
        self.update_status_and_publish(now, key);
        self.publish_drift(now, key, changes_of(&news));
    }

    /// Announces the tests that were `broken` by deleting a skill, which has no record any more.
    pub(crate) fn handle_reroutes_of_deleted(
        &mut self,
        now: Timestamp,
        id: &str,
        broken: &[Reroute],
    ) {
        self.seq += 1;
        let last = Record {
            v: FORMAT_VERSION,
            skill: id.to_owned(),
            at: now.to_datetime(),
            epoch: self.epoch,
            ..Record::default()
        };
        self.effects.push_back(EngineEffect::Drift(DriftEvent {
            record: self.stamp(unwatched(last)),
            changes: changes_of(broken),
        }));
    }

    /// The user has said that the skill's broken tests are intended.
    pub fn handle_reroutes_accepted(&mut self, now: Timestamp, id: &str) {
        let Some((key, entry)) = self.entry_mut(id) else {
            return;
        };
        for announced in &mut entry.state.reroutes {
            announced.is_accepted = true;
        }
        self.review_watch_list(now, key, Duration::ZERO);
        self.update_status(now, key);
    }

    /// When the oldest of the skill's broken tests that wait to be accepted was announced.
    pub fn rerouted_since(&self, id: &str) -> Option<Timestamp> {
        self.state(id)?.open_reroutes().map(|it| it.at).min()
    }
}

fn changes_of(reroutes: &[Reroute]) -> Vec<Change> {
    let mut changes = reroutes.iter().map(Reroute::to_change).collect();
    sort_and_dedup(&mut changes);
    changes
}
