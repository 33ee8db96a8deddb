//! Keeps the list of the routers and gateways that are connected, from what they report.
//!
//! Several processes may share a name, as the workers of one program do. They are listed as one,
//! until the last has left. Names come from outside, so their number is bounded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::control::ConnectedRouter;
use crate::engine::ImpactCounts;
use crate::model::Timestamp;
use crate::text::one_line;
use crate::wire::{Presence, RouterKind};

/// A process that has not said for this long that it is there has gone.
const PRESENCE_TTL: Duration = Duration::from_secs(15);
/// A router that never says so is listed for this long after each report.
const REPORT_TTL: Duration = Duration::from_secs(60);
const MAX_TRACKED_NAMES: usize = 2000;
const MAX_TRACKED_INSTANCES: usize = 64;
const MAX_INSTANCE_CHARS: usize = 32;
const MAX_LISTED: usize = 50;

/// The routers that have been heard lately, by name.
#[derive(Default)]
pub(super) struct RouterTable(BTreeMap<Arc<str>, HeardRouter>);

/// The first routers by name, and how many others there are.
pub(super) struct RouterList {
    pub listed: Vec<ConnectedRouter>,
    pub more: usize,
}

struct HeardRouter {
    kind: RouterKind,
    last_seen: Instant,
    calls: u64,
    failed: u64,
    /// When each of its processes last said that it is there.
    instances: BTreeMap<String, Instant>,
}

impl RouterTable {
    /// Notes one report, with the sum of its calls.
    pub(super) fn note(
        &mut self,
        name: &Arc<str>,
        presence: Option<&Presence>,
        calls: ImpactCounts,
        now: Instant,
    ) {
        if self.0.len() >= MAX_TRACKED_NAMES && !self.0.contains_key(name) {
            return;
        }
        let router = self.0.entry(name.clone()).or_insert_with(|| HeardRouter {
            kind: RouterKind::Router,
            last_seen: now,
            calls: 0,
            failed: 0,
            instances: BTreeMap::new(),
        });
        router.last_seen = now;
        router.calls += calls.calls;
        router.failed += calls.failed;
        let Some(presence) = presence else {
            return;
        };
        router.kind = presence.kind;
        let instance = one_line(&presence.instance, MAX_INSTANCE_CHARS);
        router.instances.remove(&instance);
        if !presence.leaving && router.instances.len() < MAX_TRACKED_INSTANCES {
            router.instances.insert(instance, now);
        }
        if router.instances.is_empty() {
            self.0.remove(name);
        }
    }

    /// Forgets those that have gone without a word.
    pub(super) fn expire(&mut self, now: Instant) {
        self.0.retain(|_, router| {
            if router.instances.is_empty() {
                return now - router.last_seen < REPORT_TTL;
            }
            router.instances.retain(|_, at| now - *at < PRESENCE_TTL);
            !router.instances.is_empty()
        });
    }

    /// `time` is `now` by the daemon's clock.
    pub(super) fn list(&self, now: Instant, time: Timestamp) -> RouterList {
        let mut listed = Vec::new();
        for (name, router) in self.0.iter().take(MAX_LISTED) {
            let age = crate::model::Duration::from(now - router.last_seen);
            listed.push(ConnectedRouter {
                name: name.to_string(),
                kind: router.kind,
                last_seen: (time - age).to_datetime(),
                calls: router.calls,
                failed: router.failed,
            });
        }
        let more = self.0.len() - listed.len();
        RouterList { listed, more }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_router_is_listed_until_its_last_process_leaves_or_falls_silent() {
        let (mut table, start) = (RouterTable::default(), Instant::now());
        let none = ImpactCounts::default();
        let said = [
            ("shared", "1", false),
            ("shared", "2", false),
            ("shared", "1", true),
            ("left", "3", false),
            ("left", "3", true),
            ("unheard", "4", true),
        ];
        for (name, instance, leaving) in said {
            let presence = Presence {
                instance: instance.into(),
                kind: RouterKind::Gateway,
                leaving,
            };
            table.note(&name.into(), Some(&presence), none, start);
        }
        table.note(&"plain".into(), None, none, start);
        for (second, expected) in [(14, "plain shared"), (15, "plain"), (60, "")] {
            table.expire(start + Duration::from_secs(second));
            let names: Vec<_> = table.0.keys().cloned().collect();
            assert_eq!(names.join(" "), expected);
        }

        for n in 0..3000 {
            table.note(&n.to_string().into(), None, none, start);
        }
        let list = table.list(start, Timestamp::from_millis(0));
        assert_eq!([list.listed.len(), list.more], [50, 1950]);
    }
}
