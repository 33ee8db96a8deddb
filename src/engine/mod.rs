//! Decides when each skill is probed, and what its status is.
//!
//! The engine is a pure state machine. It does no I/O, reads no clock, and draws random numbers
//! only from its seed, so a simulated day runs in a moment. It knows a skill only by its
//! [`Plan`], and must not know how a probe is sent or where a record goes.
//!
//! The caller feeds it through the `handle_*` methods, and then drains it:
//!
//! - [`Engine::poll_job`] gives probes to run, whose results go to [`Engine::handle_observation`].
//! - [`Engine::poll_effect`] gives records and events to publish.
//! - [`Engine::poll_unsaved`] gives the skills whose [`SkillState`] should be stored.
//! - [`Engine::poll_timeout`] says when to call [`Engine::handle_timeout`] next.
//!
//! The methods of [`Engine`] are spread over the files by topic. To follow one probe, read
//! `schedule/`, `observations.rs`, `detectors/`, `status.rs` and `publishing.rs` in that order.
//! docs/health.md describes the same rules for users.

mod contracts;
mod dependencies;
mod detectors;
mod entry;
mod handover;
mod impact;
mod logins;
mod observations;
mod plans;
mod publishing;
mod releases;
mod reports;
mod reroutes;
mod schedule;
mod score;
mod shifts;
mod siblings;
mod stalls;
mod state;
mod stats;
mod status;
#[cfg(test)]
mod tests;
mod time_scale;
mod watch_list;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

pub use self::contracts::ContractDrift;
pub use self::detectors::ProbeSample;
use self::entry::SkillEntry;
pub use self::handover::MAX_RECENT_PROBES;
use self::handover::PeerProbes;
use self::plans::SkillIndex;
pub use self::publishing::EngineEffect;
pub use self::releases::RoutingCheck;
use self::reports::UsageClock;
pub use self::reports::{CallStats, MAX_ROUTERS, OTHER_ROUTERS};
pub use self::reroutes::RoutingMisses;
pub use self::schedule::ProbeJob;
use self::schedule::{ProbeLimiter, Sampler, TimerQueue};
pub use self::shifts::{DescriptionDigest, RoutingMetadata};
use self::siblings::SiblingGroups;
use self::stalls::Stalls;
pub use self::state::{SkillState, StateOrigin};
pub use self::time_scale::TimeScale;
use crate::config::{Concurrency, WatchLimits};
use crate::model::{Plan, Timestamp};
use crate::wire::Record;
pub use impact::{Impact, ImpactCounts, ImpactLedger, SavedCalls};

/// The engine's handle for a skill, counted from 1. A key is never reused, so a timer or a job that
/// outlives its skill finds nothing.
type SkillKey = u64;

/// A skill's latest probes, and how often it is probed.
pub struct RecentProbes {
    /// The skill's interval, by which periods of time are scaled.
    pub scale: TimeScale,
    /// Oldest first.
    pub samples: Vec<ProbeSample>,
    /// Whether it is in service, but cannot be probed.
    pub is_unprobed: bool,
}

/// The schedule and the health of all the skills that one daemon watches.
pub struct Engine {
    /// This daemon's name, which goes into each record.
    node: String,
    /// The lowest epoch that a skill gets when it is added.
    epoch: u64,
    /// The sequence number of the last record that was published.
    seq: u64,
    rng: Xoshiro256PlusPlus,
    /// Boxed, so that the spare capacity of the map costs little memory.
    entries: foldhash::HashMap<SkillKey, Box<SkillEntry>>,
    /// The key of each skill, by its id.
    keys: foldhash::HashMap<Arc<str>, SkillKey>,
    last_key: SkillKey,
    /// The tools of each MCP server, by the id of its listing.
    tools: SkillIndex,
    /// The workflows that call each skill.
    calling_workflows: SkillIndex,
    /// The gray versions of each active skill.
    gray_versions: SkillIndex,
    /// The skills of each source and each shared origin.
    siblings: SiblingGroups,
    /// When each skill's next probe is due.
    timers: TimerQueue,
    /// When each skill with a cron schedule runs next.
    cron_runs: TimerQueue,
    sampler: Sampler,
    limiter: ProbeLimiter<SkillKey>,
    effects: VecDeque<EngineEffect>,
    /// The skills whose state has changed since it was stored, in the order in which they changed.
    unsaved: VecDeque<SkillKey>,
    missed_probes: u64,
    watch_limits: WatchLimits,
    /// The time of the last call of [`Engine::handle_tick`].
    last_tick: Timestamp,
    usage_clock: UsageClock,
    stalls: Stalls,
    /// What alerts show of the skills that other daemons watch.
    peer_probes: HashMap<Arc<str>, PeerProbes>,
}

impl Engine {
    /// Creates an engine with no skills for the daemon called `node`. `epoch` must be higher than
    /// at its last start, so that routers can tell new records from old ones.
    pub fn new(node: String, epoch: u64, seed: u64) -> Self {
        Self {
            node,
            epoch,
            seq: 0,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            entries: HashMap::default(),
            keys: HashMap::default(),
            last_key: 0,
            tools: SkillIndex::default(),
            calling_workflows: SkillIndex::default(),
            gray_versions: SkillIndex::default(),
            siblings: SiblingGroups::default(),
            timers: TimerQueue::default(),
            cron_runs: TimerQueue::default(),
            sampler: Sampler::default(),
            limiter: ProbeLimiter::new(Concurrency::default()),
            effects: VecDeque::new(),
            unsaved: VecDeque::new(),
            missed_probes: 0,
            watch_limits: WatchLimits::default(),
            last_tick: Timestamp::EPOCH,
            usage_clock: UsageClock::default(),
            stalls: Stalls::default(),
            peer_probes: HashMap::new(),
        }
    }

    /// Does the work that only the passing of time calls for: it ages stale evidence into
    /// `unknown`, opens trials, and keeps the watch lists. Call it about once a second.
    pub fn handle_tick(&mut self, now: Timestamp) {
        self.advance_call_health(now);
        let gone_stale = self.sorted_keys_where(|entry| {
            now > entry.state.health.fresh_until && entry.assess(now).status != entry.state.status
        });
        for key in gone_stale {
            self.update_status(now, key);
        }

        let since_last_tick = now - self.last_tick;
        self.last_tick = now;
        let unused_limit = self.watch_limits.unused_for.duration();
        let usage_time = self.usage_clock.tick(now, since_last_tick, unused_limit);
        self.review_watch_lists(now, usage_time);
        self.limiter.forget_idle_targets();
    }

    /// What should be stored for a skill, or handed to the daemon that takes it over.
    pub fn state(&self, id: &str) -> Option<&SkillState> {
        Some(&self.entry(id)?.state)
    }

    /// A skill's record with up-to-date metrics, unless it is unknown here or hidden from routers.
    pub fn record(&self, now: Timestamp, id: &str) -> Option<Record> {
        let entry = self.entry(id).filter(|entry| entry.is_published())?;
        Some(self.stamp(entry.record(now)))
    }

    /// The records of all published skills, sorted by name.
    pub fn records(&self, now: Timestamp) -> Vec<Record> {
        let published = self.entries.values().filter(|entry| entry.is_published());
        let mut records: Vec<_> = published
            .map(|entry| self.stamp(entry.record(now)))
            .collect();
        records.sort_by(|a, b| a.skill.cmp(&b.skill));
        records
    }

    /// The plans of the skills that routers see, in no particular order.
    pub fn published_plans(&self) -> impl Iterator<Item = &Arc<Plan>> {
        self.entries
            .values()
            .filter(|entry| entry.is_published())
            .map(|entry| &entry.plan)
    }

    /// The ids of the skills that are degraded or faulty, in no particular order.
    pub fn unhealthy_skills(&self) -> impl Iterator<Item = &Arc<str>> {
        self.entries
            .values()
            .filter(|entry| entry.is_unhealthy())
            .map(|entry| &entry.plan.id)
    }

    /// A skill's cached score, which is cheaper than its record. It is recomputed at each probe
    /// that does not pass, and every few probes otherwise.
    pub fn score(&self, id: &str) -> Option<u8> {
        self.entry(id)?.score
    }

    /// Whether the skill is `slow` because its probes, or the calls that routers report, take
    /// longer than its `max_latency`. That is the case exactly when its message says so. It is
    /// false for a skill that is only slower than usual.
    ///
    /// Whether the evidence from probes has gone stale is judged as of the last tick.
    pub fn exceeds_max_latency(&self, id: &str) -> bool {
        self.entry(id)
            .is_some_and(|entry| entry.exceeds_max_latency(self.last_tick))
    }

    /// A skill's time scale, and up to `limit` of its latest probes, oldest first.
    pub fn recent_probes(&self, now: Timestamp, id: &str, limit: usize) -> Option<RecentProbes> {
        Some(self.recent_probes_of(now, self.entry(id)?, limit))
    }

    fn recent_probes_of(&self, now: Timestamp, entry: &SkillEntry, limit: usize) -> RecentProbes {
        let scale = entry.time_scale(now, self.sampler.cycle());
        RecentProbes {
            scale,
            samples: entry.state.health.window.latest(limit),
            is_unprobed: entry.is_unprobed(),
        }
    }

    /// How many routine probes were skipped because the one before was still waiting or running.
    pub fn missed_probes(&self) -> u64 {
        self.missed_probes
    }

    fn entry(&self, id: &str) -> Option<&SkillEntry> {
        self.entries.get(self.keys.get(id)?).map(Box::as_ref)
    }

    fn entry_mut(&mut self, id: &str) -> Option<(SkillKey, &mut SkillEntry)> {
        let key = *self.keys.get(id)?;
        Some((key, self.entries.get_mut(&key)?))
    }

    /// The keys of the matching skills. They are sorted so that the order of effects does not
    /// depend on the hash map, and a simulation can be repeated.
    fn sorted_keys_where(&self, matches: impl Fn(&SkillEntry) -> bool) -> Vec<SkillKey> {
        let matching = self.entries.iter().filter(|(_, entry)| matches(entry));
        let mut keys: Vec<_> = matching.map(|(key, _)| *key).collect();
        keys.sort_unstable();
        keys
    }
}
