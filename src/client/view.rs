//! What a router knows: the latest records and heartbeats, and the answers that follow from them.
//!
//! A record counts only while a daemon is alive to correct it, so that a dead monitor leaves no
//! `normal` standing. This file does no I/O and reads no clock, so simulations can drive it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::trial::TrialProgress;
use crate::wire::{Advice, CallOutcome, HEARTBEAT_TTL, Lifecycle, Record, Status};

/// How long a heartbeat holds after a cluster has lost a NATS server. The other servers then elect
/// new leaders, and no heartbeat gets through until they are done.
const TTL_DURING_ELECTIONS: Duration = Duration::from_secs(60);

/// How many drops of one skill may wait for a call. It allows for that many requests at once.
const MAX_WAITING_DROPS: u32 = 1000;

/// A skill's health as a router should take it now, from [`Client::lookup`](super::Client::lookup).
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    /// The skill's status. It is `Unknown` for a skill that nobody watches, and for one whose
    /// daemon is gone.
    pub status: Status,
    /// Whether the skill may be used. It is false for a disabled one, and for a faulty one unless
    /// it is open for a trial that this client has not failed.
    pub routable: bool,
    /// The last record that was received, however old. Its own status may be out of date.
    pub record: Option<Arc<Record>>,
}

impl Standing {
    /// The status by which to sort it. A skill that was last seen faulty stays at the end, even
    /// once that is no longer certain.
    fn rank(&self) -> Status {
        match &self.record {
            Some(record) if record.status == Status::Faulty => Status::Faulty,
            _ => self.status,
        }
    }
}

/// A daemon's latest heartbeat. It is timed by the router's clock, so the two need not agree.
#[derive(Clone, Copy, Debug)]
struct LastHeartbeat {
    received: Instant,
    ttl: Duration,
}

impl LastHeartbeat {
    fn is_fresh(self, now: Instant) -> bool {
        now.saturating_duration_since(self.received) < self.ttl
    }
}

/// A router's copy of the bucket of records and the bucket of heartbeats.
#[derive(Debug, Default)]
pub(crate) struct View {
    /// By the skill's name. They are sorted, so that the versions of one skill are next to each
    /// other.
    records: BTreeMap<String, Arc<Record>>,
    /// By the daemon's name.
    heartbeats: HashMap<String, LastHeartbeat>,
    /// The skills that were known before the current watch began, and have not appeared in it.
    unconfirmed: HashSet<String>,
    /// For each skill whose record has a trial. Ranking and reporting change these, and they only
    /// borrow the view.
    trials: HashMap<String, Mutex<TrialProgress>>,
    /// How often `rank` has dropped each faulty skill, less the calls that were reported since.
    drops: Mutex<BTreeMap<String, u32>>,
}

impl View {
    /// Adds or replaces a skill's record.
    pub(crate) fn put(&mut self, record: Record) {
        self.unconfirmed.remove(&record.skill);
        let known_trial = self
            .records
            .get(&record.skill)
            .and_then(|known| known.trial);
        if record.trial.is_none() {
            self.trials.remove(&record.skill);
        } else if record.trial != known_trial {
            self.trials.insert(record.skill.clone(), Mutex::default());
        }
        if record.status != Status::Faulty {
            self.drops().remove(&record.skill);
        }
        self.records.insert(record.skill.clone(), Arc::new(record));
    }

    pub(crate) fn remove(&mut self, skill: &str) {
        self.records.remove(skill);
        self.trials.remove(skill);
        self.drops().remove(skill);
    }

    /// Notes how a call of this client went, which matters while the skill has a trial.
    pub(crate) fn note_call(&self, skill: &str, outcome: CallOutcome) {
        if let Some(mut trial) = self.trial(skill) {
            trial.record(outcome);
        }
    }

    /// The skills that a call of `called` has avoided, sorted. A drop counts only once a call
    /// follows it, so that a router which only polls `rank` saves nothing.
    pub(crate) fn take_avoided(&self, called: &str) -> Vec<String> {
        let mut avoided = Vec::new();
        self.drops().retain(|skill, waiting| {
            if skill != called {
                avoided.push(skill.clone());
            }
            *waiting -= 1;
            *waiting > 0
        });
        avoided
    }

    fn note_drop(&self, skill: &str) {
        let mut drops = self.drops();
        match drops.get_mut(skill) {
            Some(waiting) => *waiting = MAX_WAITING_DROPS.min(*waiting + 1),
            None => _ = drops.insert(skill.to_owned(), 1),
        }
    }

    fn drops(&self) -> MutexGuard<'_, BTreeMap<String, u32>> {
        self.drops.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn trial(&self, skill: &str) -> Option<MutexGuard<'_, TrialProgress>> {
        let trial = self.trials.get(skill)?;
        Some(trial.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Notes a heartbeat of the daemon `node`, and forgets the daemons that are gone.
    pub(crate) fn heartbeat(&mut self, node: String, now: Instant) {
        self.heartbeats.retain(|_, last| last.is_fresh(now));
        let heartbeat = LastHeartbeat {
            received: now,
            ttl: HEARTBEAT_TTL,
        };
        self.heartbeats.insert(node, heartbeat);
    }

    /// Extends the heartbeats that are still fresh, because the NATS cluster is short of a server.
    pub(crate) fn expect_elections(&mut self, now: Instant) {
        for heartbeat in self.heartbeats.values_mut() {
            if heartbeat.is_fresh(now) {
                heartbeat.ttl = TTL_DURING_ELECTIONS;
            }
        }
    }

    /// Notes that the heartbeat of the daemon `node` was deleted.
    pub(crate) fn node_left(&mut self, node: &str) {
        self.heartbeats.remove(node);
    }

    /// Marks all records as unconfirmed. They stay until [`View::drop_unconfirmed`], because the
    /// loss of a bucket must not make a faulty skill routable.
    pub(crate) fn begin_new_watch(&mut self) {
        self.unconfirmed = self.records.keys().cloned().collect();
    }

    /// Drops the records that the current watch has not delivered. Call it once the bucket is known
    /// to be complete.
    pub(crate) fn drop_unconfirmed(&mut self) {
        for skill in std::mem::take(&mut self.unconfirmed) {
            self.remove(&skill);
        }
    }

    pub(crate) fn has_live_node(&self, now: Instant) -> bool {
        self.heartbeats.values().any(|last| last.is_fresh(now))
    }

    /// The names of the skills that have a record, sorted.
    pub(crate) fn skills(&self) -> impl Iterator<Item = &str> {
        self.records.keys().map(String::as_str)
    }

    /// See [`Client::lookup`](super::Client::lookup).
    pub(crate) fn lookup(&self, skill: &str, now: Instant) -> Standing {
        let Some(record) = self.records.get(skill) else {
            return Standing {
                status: Status::Unknown,
                routable: true,
                record: None,
            };
        };
        if self.is_current(record, now) {
            let has_failed_trial = self.trial(skill).is_some_and(|trial| trial.has_failed());
            Standing {
                status: record.status,
                routable: record.routable && !has_failed_trial,
                record: Some(record.clone()),
            }
        } else {
            Standing {
                status: Status::Unknown,
                routable: record.lifecycle != Lifecycle::Disabled,
                record: Some(record.clone()),
            }
        }
    }

    /// A record holds while the daemon that wrote it lives. A `faulty` one holds while any daemon
    /// does, since another will take the skill over and it should not be used meanwhile.
    fn is_current(&self, record: &Record, now: Instant) -> bool {
        if record.status == Status::Faulty {
            return self.has_live_node(now);
        }
        let heartbeat = self.heartbeats.get(&record.node);
        heartbeat.is_some_and(|last| last.is_fresh(now))
    }

    /// See [`Client::pick`](super::Client::pick). Of several gray versions, the first by name wins.
    pub(crate) fn pick(&self, skill: &str, caller: &str, now: Instant) -> String {
        let prefix = format!("{skill}@");
        for (name, record) in self.records.range(prefix.clone()..) {
            if !name.starts_with(&prefix) {
                break;
            }
            if let Some(gray) = &record.gray
                && gray.of == skill
                && gray.verdict != Advice::RollBack
                && gray.includes(name, caller)
                && self.lookup(name, now).status == Status::Normal
            {
                return name.clone();
            }
        }
        skill.to_owned()
    }

    /// See [`Client::rank`](super::Client::rank).
    pub(crate) fn rank<T: AsRef<str>>(
        &self,
        candidates: impl IntoIterator<Item = T>,
        now: Instant,
    ) -> Vec<T> {
        let mut usable = Vec::new();
        for candidate in candidates {
            let standing = self.lookup(candidate.as_ref(), now);
            if !standing.routable {
                if standing.status == Status::Faulty {
                    self.note_drop(candidate.as_ref());
                }
                continue;
            }
            let is_granted = standing.status == Status::Faulty
                && self
                    .trial(candidate.as_ref())
                    .is_some_and(|mut trial| trial.try_grant(now));
            let rank = if is_granted {
                Status::Normal
            } else {
                standing.rank()
            };
            usable.push((rank, candidate));
        }
        // The sort is stable, which keeps the caller's order within each status.
        usable.sort_by_key(|(rank, _)| *rank);
        usable.into_iter().map(|(_, candidate)| candidate).collect()
    }
}
