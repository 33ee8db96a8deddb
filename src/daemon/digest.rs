//! Gathers the digest: the watch list, drift that waits for a decision, and availability.

use super::alerting::profile;
use super::core::Core;
use crate::alert::{Audience, Downtime, Item};
use crate::fleet::parts::Kind;
use crate::fleet::{Sender, Standing};
use crate::store::history::History;
use crate::store::timeline::{Timeline, total_ms};
use crate::wire::{Reason, Status};

const JUNIOR_WAIT_MS: i64 = 30_000;

impl Core {
    /// The history is read off the loop, and a later tick posts the result.
    pub fn start_digest_if_due(&mut self, now: i64) {
        if !self.fleet.may_alert(now) {
            return;
        }
        let audience = Audience { alerts: &self.catalog.registry.settings.alerts, zone: self.alerting.stationery.zone };
        // The others hold back, in case the sender has just died and one of them is about to take over.
        let wait_ms = if self.fleet.standing == Standing::Joined && self.fleet.has_peers && !self.fleet.is_senior() {
            JUNIOR_WAIT_MS
        } else {
            0
        };
        let Some(since) = self.alerting.policy.poll_digest(now, wait_ms, &audience) else { return };
        if self.fleet.has_peers && wait_ms == 0 {
            self.fleet.offer(&Kind::Digest.key("last"), Some(now));
        }
        let elsewhere = self.fleet.skills_elsewhere().filter_map(|skill| self.fleet.record(&skill));
        let records = self.engine.records(now).into_iter().chain(elsewhere);
        let is_calm = |record: &crate::wire::Record| {
            record.status < Status::Degraded && record.watch_list.is_empty() && record.since.timestamp_millis() < since
        };
        let mut items: Vec<_> = records
            .filter(|record| !is_calm(record) && self.fleet.sender(&record.skill) == Sender::ThisNode)
            .map(|record| {
                let mut item = Item {
                    profile: profile(&self.catalog, (&self.engine, &self.fleet), now, &record.skill),
                    ..Item::default()
                };
                (item.trouble.status, item.trouble.reason) = (record.status, record.reason);
                item.trouble.since = record.since.timestamp_millis();
                if matches!(record.reason, Some(Reason::Drift | Reason::Removed)) {
                    item.trouble.message = record.message;
                }
                Item { skill: record.skill, concerns: record.watch_list, ..item }
            })
            .collect();
        let (path, synced) = (self.store.path.clone(), self.store.synced());
        let add_downtime = move || {
            let read = History::open(&path).and_then(|history| {
                let timeline = history.timeline(since..now)?;
                items
                    .iter_mut()
                    .try_for_each(|item| downtime(&timeline, &item.skill).map(|downtime| item.downtime = downtime))
            });
            if let Err(error) = read {
                tracing::warn!("the digest lacks availability, as the history cannot be read: {error}");
            }
            items.retain(|item| {
                item.downtime.is_some() || !item.concerns.is_empty() || !item.trouble.message.is_empty()
            });
            items.sort_by_key(|item| std::cmp::Reverse(item.downtime.map(|down| (down.faulty_ms, down.degraded_ms))));
            items
        };
        self.alerting.digests.spawn(async {
            synced.await;
            tokio::task::spawn_blocking(add_downtime).await.unwrap_or_default()
        });
    }
}

fn downtime(timeline: &Timeline, skill: &str) -> rusqlite::Result<Option<Downtime>> {
    let stretches = timeline.of(skill)?;
    let [faulty_ms, degraded_ms, normal_ms] =
        [Status::Faulty, Status::Degraded, Status::Normal].map(|status| total_ms(&stretches, &[status]));
    Ok((faulty_ms + degraded_ms > 0).then_some(Downtime {
        faulty_ms,
        degraded_ms,
        watched_ms: faulty_ms + degraded_ms + normal_ms,
    }))
}
