//! The whole logic of one daemon, as a state machine without I/O.
//!
//! [`Node`] joins the catalog of skills, the engine, the drift tracker, the fleet and the alert
//! policy. It is written in the sans-I/O style of quinn-proto, and has two drivers: `daemon` in
//! production, and `simulation` in tests. A driver repeats these steps:
//!
//! 1. Pass in what happened, with a `handle_*` method and the current time.
//! 2. Call [`Node::reduce_backlog`] a few times if there is a backlog, and then
//!    [`Node::handle_timeout`], which does all that has become due.
//! 3. Carry out every effect from [`Node::poll_effect`], in order.
//! 4. Wait for the next input, until [`Node::poll_timeout`] at most, unless a backlog is left.
//!
//! Nothing here may use tokio, a channel, a socket, SQLite, a file, a clock or unseeded randomness,
//! or import `store`, `publish`, `control`, `web` or `daemon`. It does log, and it shares the
//! redactor and what each skill has learned with the probes that are running.

mod accept;
mod alerting;
mod backlog;
mod catalog;
mod causes;
mod change_log;
mod comparison;
mod contracts;
mod effect;
mod impact;
mod listings;
mod membership;
mod ownership;
mod peers;
mod probing;
mod problems;
mod queries;
mod reload;
mod reports;
mod routing;
mod shutdown;
mod status_changes;
mod storage;
mod timing;

use std::collections::HashMap;

pub(crate) use accept::CommandOutcome;
use alerting::{Alerting, SkillView};
pub(crate) use alerting::{DowntimeQuery, OutboxStatus};
use backlog::Backlog;
use catalog::Catalog;
use change_log::ChangeLog;
pub(crate) use comparison::{ComparedConfig, ComparedListing, ListingTask};
use effect::EffectQueue;
pub(crate) use effect::{FeedEvent, NodeEffect};
use membership::MembershipTracker;
use ownership::Ownership;
use probing::ProbeTracker;
pub(crate) use probing::{FinishedProbe, ProbeAction, ProbeCounts, ProbeTask};
use problems::OwnProblems;
pub(crate) use queries::{SkillDetails, SkillFact, SkillListItem};
pub(crate) use reload::NodeConfig;
pub(crate) use reports::{ReportBatch, RouterCallStats};
pub(crate) use routing::{ReroutesBySkill, RoutingReview, SearchCatalog};
pub(crate) use storage::{ProbeRow, RawSnapshot, SavedState, SkillSnapshot, StoreWrite};
pub(crate) use timing::TICK_INTERVAL;
use timing::{StallDetector, Uptime};

use crate::alert::Cause;
use crate::engine::{Engine, ImpactLedger, SkillState};
use crate::fleet::{Fleet, FleetStart, NodeIdentity};
use crate::model::{Duration, Timestamp};
use crate::probe::CallCounts;

/// A small catalog is stored every second, and a large one in turns. A change of status does not
/// wait for its turn.
const MAX_STATES_SAVED_PER_TICK: usize = 100;
/// Waking up costs more than a probe does, so probes that fall due within this are started
/// together.
const TIMER_GRANULARITY: Duration = Duration::from_millis(50);

/// One daemon's state and decisions. See the module's documentation for how to drive it.
pub(crate) struct Node {
    identity: NodeIdentity,
    started: Timestamp,
    /// Once set, no probe is started and no skill's alerts are taken over.
    is_stopping: bool,

    catalog: Catalog,
    catalog_revision: u64,
    /// By listing id.
    settled_lists: HashMap<String, comparison::SettledList>,
    backlog: Backlog,
    routing_review: Option<RoutingReview>,
    engine: Engine,
    fleet: Fleet,
    alerting: Alerting,
    ownership: Ownership,
    membership: MembershipTracker,
    probes: ProbeTracker,
    problems: OwnProblems,
    /// The broken skills that depend on others, each with the cause that the feed last got.
    dependent_causes: HashMap<String, Option<Cause>>,
    change_log: ChangeLog,
    stalls: StallDetector,
    uptime: Uptime,
    impact: ImpactLedger,

    /// The engine states of skills that are not running here, but may be resumed: those from the
    /// last run, and those of skills that were just lost to another node.
    dormant_states: HashMap<String, SkillState>,
    effects: EffectQueue,
}

/// The random numbers that a node needs. Its driver draws them, so that a run can be repeated.
pub(crate) struct Seeds {
    /// Seeds the jitter and the sampling of the schedule.
    pub engine: u64,
    /// Keeps the ids of this run's notifications apart from those of any other run.
    pub notifications: u64,
}

/// What the driver knows from I/O, and the node needs at each tick.
#[derive(Default)]
pub(crate) struct TickInput {
    /// How many problems the daemon has that the node cannot see, such as a full disk. The other
    /// nodes are told the total.
    pub io_problem_count: usize,
    /// A stream on a NATS cluster that has too few replicas.
    pub unreplicated_stream: Option<String>,
    /// The calls that this daemon has counted against each `max_calls_per_day`, by scope.
    pub calls_spent: HashMap<String, CallCounts>,
}

impl Node {
    /// Resumes from `saved`, and loads the skills of `config`. Create it before connecting to NATS,
    /// so that the status bucket is never reconciled against an empty set of skills.
    pub(crate) fn new(
        now: Timestamp,
        identity: NodeIdentity,
        seeds: Seeds,
        config: NodeConfig,
        saved: SavedState,
    ) -> Self {
        let start = if config.registry.settings.nats.is_private() {
            FleetStart::Private
        } else {
            FleetStart::on_shared_server(saved.had_peers)
        };
        let mut fleet = Fleet::new(now, identity.clone(), start);
        if fleet.has_fleet_bucket() {
            for (id, state) in &saved.states {
                fleet
                    .stored_epochs
                    .insert(id.as_str().into(), state.epoch());
            }
        }
        let mut alerting = Alerting::new(saved.alert_log, seeds.notifications, config.renderer);
        if let Some(last_alive) = saved.last_alive {
            alerting.note_gap(last_alive..now);
        }
        let mut node = Self {
            started: now,
            is_stopping: false,
            catalog: Catalog::new(
                config.registry,
                config.redactor,
                saved.learned,
                saved.listings,
            ),
            catalog_revision: 0,
            settled_lists: HashMap::new(),
            backlog: Backlog::default(),
            routing_review: None,
            engine: Engine::new(identity.node.clone(), identity.epoch, seeds.engine),
            fleet,
            alerting,
            ownership: Ownership::default(),
            membership: MembershipTracker::new(saved.had_peers),
            probes: ProbeTracker::default(),
            problems: OwnProblems::default(),
            dependent_causes: HashMap::new(),
            change_log: ChangeLog::default(),
            stalls: StallDetector::default(),
            uptime: Uptime::new(now),
            impact: ImpactLedger::new(now),
            dormant_states: saved.states,
            effects: EffectQueue::default(),
            identity,
        };
        node.load_catalog(now, HashMap::new());
        node.clear_backlog(now);
        node.prune_history(now);
        node.process_engine_effects(now);
        node
    }

    /// The next thing for the driver to do. Effects must be carried out in this order: a
    /// notification is stored before it is sent, for example.
    pub(crate) fn poll_effect(&mut self) -> Option<NodeEffect> {
        self.effects.pop()
    }

    /// When [`Node::handle_timeout`] next has something to do, apart from ticks and other inputs.
    pub(crate) fn poll_timeout(&self) -> Option<Timestamp> {
        let next_probe = match self.engine.poll_timeout() {
            Some(due) if !self.fleet.is_resuming => {
                let just_short = TIMER_GRANULARITY - Duration::MILLISECOND;
                Some(due.saturating_add(just_short).floor_to(TIMER_GRANULARITY))
            }
            _ => None,
        };
        let stall_check = if self.probes.is_idle() {
            None
        } else {
            self.stalls.expected_by()
        };
        [next_probe, stall_check].into_iter().flatten().min()
    }

    /// Does all that is due: follows the fleet, starts probes and publishes. Call it after every
    /// input, and at [`Node::poll_timeout`].
    pub(crate) fn handle_timeout(&mut self, now: Timestamp) {
        self.observe_time(now);
        self.follow_fleet(now);
        if !self.fleet.is_resuming && !self.is_stopping {
            self.engine.handle_timeout(now);
            while let Some(job) = self.engine.poll_job(now) {
                self.start_probe(now, job);
            }
        }
        self.process_engine_effects(now);
        self.publish_batch(now);
        if self.probes.is_idle() {
            self.stalls.expect_tick(now);
        } else {
            self.stalls.expect_check(now);
        }
    }

    /// Ages evidence, renews this node's lease, stores states and writes alerts. Call it every
    /// [`TICK_INTERVAL`].
    pub(crate) fn handle_tick(&mut self, now: Timestamp, input: TickInput) {
        self.observe_time(now);
        self.follow_fleet(now);
        if !self.fleet.is_resuming {
            self.engine.handle_tick(now);
        }
        self.tick_fleet(now, input);
        self.save_changed_states(MAX_STATES_SAVED_PER_TICK);
        self.record_uptime(now);
        self.process_engine_effects(now);
        self.feed_changed_causes(now);
        self.change_log.flush();
        self.tick_impact(now);
        let skills = SkillView::new(&self.catalog, &self.engine);
        self.alerting
            .tick(now, skills, &mut self.fleet, &mut self.effects);
    }

    /// Starts what follows a cron pattern: probes and the digest. Call it as each second begins.
    pub(crate) fn handle_calendar_tick(&mut self, now: Timestamp) {
        self.engine.handle_cron_tick(now);
        let skills = SkillView::new(&self.catalog, &self.engine);
        self.alerting
            .start_digest_if_due(now, skills, &self.fleet, &mut self.effects);
    }

    /// Prunes the history, and restores any alert state that NATS has lost. Call it hourly.
    pub(crate) fn handle_hourly_tick(&mut self, now: Timestamp) {
        self.prune_history(now);
        self.alerting.share_all(now, &mut self.fleet);
    }

    /// Says whether anyone follows the event feed. If nobody does, no [`FeedEvent`] is built.
    pub(crate) fn set_feed_enabled(&mut self, is_enabled: bool) {
        self.effects.set_feed_enabled(is_enabled);
    }
}
