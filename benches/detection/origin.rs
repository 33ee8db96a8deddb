//! Runs the real engine, or HAProxy's rule, on skills that share an origin or a server.
//!
//! Each call fails by chance on its own, but a blip is a restart of the server, in which all the
//! skills refuse connections.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use skillwatch::config::Concurrency;
use skillwatch::engine::{Engine, EngineEffect};
use skillwatch::model::{Duration, Plan, PlanRole, Timestamp};
use skillwatch::wire::Status;

use super::monitor::{Monitor, NEVER, Timeline, observation_of};
use super::skill::{Behaviour, MINUTE, RESTARTING, Random, SECOND, SimulatedSkill};

const LISTING: &str = "server/*";
/// More skills than this need a higher `concurrency.per_target` to be probed once a minute at all.
const MAX_WITH_DEFAULT_LIMITS: usize = 5000;
const RAISED_LIMIT: NonZeroU32 = NonZeroU32::new(256).unwrap();
/// The stretch of time over which a burst of probes is counted.
pub const BURST_WINDOW: i64 = 5 * SECOND;

#[derive(Clone, Copy)]
pub enum Watcher {
    HaProxy,
    Skillwatch,
}

/// Some skills on one server, with the default interval for their kind.
#[derive(Clone, Copy)]
pub enum Siblings {
    ProbeFiles(usize),
    OpenApi(usize),
    McpTools(usize),
}

/// A fault of the first `skills` of the siblings.
#[derive(Clone)]
pub struct SharedFault {
    pub behaviour: Behaviour,
    pub skills: usize,
    pub period: Range<i64>,
}

/// What a monitor did in one simulation.
pub struct Watched {
    /// One for each skill.
    pub timelines: Vec<Timeline>,
    /// The probes that started in each [`BURST_WINDOW`] since the fault began.
    pub probes_by_window: BTreeMap<i64, u64>,
}

impl Siblings {
    pub fn count(self) -> usize {
        let (Self::ProbeFiles(count) | Self::OpenApi(count) | Self::McpTools(count)) = self;
        count
    }

    pub fn interval(self) -> i64 {
        match self {
            Self::ProbeFiles(_) => MINUTE,
            _ => 5 * MINUTE,
        }
    }

    /// The skills are named by their numbers. An OpenAPI document is read from a file, so it has no
    /// part in an outage and is left out.
    fn plans(self) -> Vec<Arc<Plan>> {
        let is_server = matches!(self, Self::McpTools(_));
        let mut plans = Vec::new();
        for number in 0..self.count() {
            let mut plan = Plan::every(&number.to_string(), Duration::from_millis(self.interval()));
            plan.target = "https://api.example.com".into();
            plan.has_origin = !is_server;
            if !matches!(self, Self::ProbeFiles(_)) {
                plan.source = Some(LISTING.into());
            }
            if is_server {
                plan.role = PlanRole::Tool(LISTING.into());
            }
            plans.push(Arc::new(plan));
        }
        if is_server {
            let is_published = false;
            plans.push(Arc::new(Plan {
                role: PlanRole::Listing { is_published },
                ..Plan::every(LISTING, Duration::from_mins(1))
            }));
        }
        plans
    }

    /// Watches the skills from time 0 to `until`.
    pub fn watch(
        self,
        watcher: Watcher,
        random: Random,
        fault: Option<&SharedFault>,
        until: i64,
    ) -> Watched {
        match watcher {
            Watcher::HaProxy => self.run_rule(random, fault, until),
            Watcher::Skillwatch => self.run_engine(random, fault, until),
        }
    }

    /// The rule judges each skill alone, so each is simulated alone. HAProxy spreads the first
    /// checks evenly over the interval.
    fn run_rule(self, mut random: Random, fault: Option<&SharedFault>, until: i64) -> Watched {
        let mut timelines = Vec::new();
        for number in 0..self.count() {
            let mut phases = vec![(0, RESTARTING)];
            if let Some(fault) = fault.filter(|fault| number < fault.skills) {
                let Range { start, end } = fault.period;
                phases.extend([(start, fault.behaviour), (end, RESTARTING)]);
            }
            let skill = SimulatedSkill::new(random.split(), phases);
            let first = self.interval() * number as i64 / self.count() as i64;
            timelines.push(Monitor::HaProxy.run_rule(skill, first..until, self.interval()));
        }
        Watched {
            timelines,
            probes_by_window: BTreeMap::new(),
        }
    }

    fn run_engine(self, mut random: Random, fault: Option<&SharedFault>, until: i64) -> Watched {
        let mut engine = Engine::new("simulation".into(), 1, random.between(0, i64::MAX) as u64);
        if self.count() > MAX_WITH_DEFAULT_LIMITS {
            let limits = Concurrency {
                per_target: RAISED_LIMIT,
                ..Concurrency::default()
            };
            engine.handle_limits(limits, None);
        }
        engine.handle_plans(Timestamp::EPOCH, self.plans(), |_| None);
        let behaviour = fault.map_or(RESTARTING, |fault| fault.behaviour);
        let mut broken = SimulatedSkill::new(random.split(), vec![(0, behaviour)]).without_blips();
        let mut server = SimulatedSkill::new(random, vec![(0, RESTARTING)]);

        let mut timelines: Vec<_> = (0..self.count()).map(|_| Timeline::default()).collect();
        let mut probes_by_window = BTreeMap::new();
        // The probes under way, by when they end and then by the order in which they started.
        let mut running = BTreeMap::new();
        let mut started = 0_u64;
        let mut now = 0;
        while now < until {
            let time = Timestamp::from_millis(now);
            while running.keys().next().is_some_and(|(ends, _)| *ends <= now)
                && let Some((_, (job, observation))) = running.pop_first()
            {
                engine.handle_observation(time, job, &observation);
            }
            engine.handle_timeout(time);
            while let Some(job) = engine.poll_job(time) {
                // The listing has no number. It fails when all the tools do.
                let number = job.plan.id.parse::<usize>().ok();
                let is_broken = fault.is_some_and(|fault| {
                    fault.period.contains(&now) && number.unwrap_or(self.count() - 1) < fault.skills
                });
                let call = if is_broken {
                    broken.call(now)
                } else {
                    server.call(now)
                };
                if let Some(number) = number {
                    timelines[number].probes += 1;
                }
                if let Some(fault) = fault.filter(|fault| now >= fault.period.start) {
                    let window = (now - fault.period.start) / BURST_WINDOW;
                    *probes_by_window.entry(window).or_default() += 1;
                }
                started += 1;
                let ends = now + call.latency_ms as i64;
                running.insert((ends, started), (job, observation_of(call)));
            }
            while let Some(effect) = engine.poll_effect() {
                // HAProxy's skills start out as normal, so the wait for a first pass is left out.
                if let EngineEffect::Status(record) = effect
                    && record.status != Status::Unknown
                    && let Ok(number) = record.skill.parse::<usize>()
                {
                    timelines[number].set(now, record.status);
                }
            }
            let timeout = engine.poll_timeout().map_or(NEVER, Timestamp::as_millis);
            let probe_ends = running.keys().next().map_or(NEVER, |(ends, _)| *ends);
            now = timeout.min(probe_ends).max(now);
        }
        Watched {
            timelines,
            probes_by_window,
        }
    }
}
