//! Runs the real engine on the five tools of one MCP server, whose database goes down.
//!
//! The server itself stays up and keeps listing its tools, so the engine can find the outage only
//! from the tools' own probes. This measures what siblings gain from sharing their evidence.

use std::collections::HashMap;
use std::sync::Arc;

use skillwatch::engine::{Engine, EngineEffect};
use skillwatch::model::{Duration, Failure, Observation, Plan, PlanRole, Timestamp, Verdict};
use skillwatch::wire::{Reason, Record, Status};

use super::monitor::{RunningProbe, observation_of};
use super::skill::{DAY, HEALTHY, HOUR, Random, SECOND, SimulatedSkill, TIMEOUT_MS};

const TOOLS: usize = 5;
const LISTING: &str = "server/*";

/// How a call goes while the store is down.
#[derive(Clone, Copy)]
pub enum Symptom {
    /// It fails at once.
    QuickError,
    /// The driver retries for three seconds, during which the server does nothing else.
    BlockingError,
    /// It hangs until the probe gives up.
    Timeout,
}

impl Symptom {
    fn observation(self) -> Observation {
        let (reason, latency_ms) = match self {
            Self::QuickError => (Reason::Unreachable, 50.0),
            Self::BlockingError => (Reason::Unreachable, (3 * SECOND) as f64),
            Self::Timeout => (Reason::Timeout, TIMEOUT_MS),
        };
        Observation {
            latency_ms: Some(latency_ms),
            ..Verdict::Fail(Failure::new(reason, "")).into()
        }
    }
}

/// An outage of the store.
#[derive(Clone, Copy)]
pub struct StoreOutage {
    pub start: i64,
    /// When the store is back, if it ever is.
    pub end: Option<i64>,
    pub symptom: Symptom,
}

/// What the engine did in one simulation.
#[derive(Default)]
pub struct Outcome {
    /// When each tool turned faulty in the outage.
    pub faulty_at: HashMap<String, i64>,
    /// When each tool turned normal again after it.
    pub normal_at: HashMap<String, i64>,
    /// The probes of all tools together.
    pub calls: u64,
    /// Changes of status while the store was up, after each tool's first `normal`.
    pub false_changes: u64,
}

impl Outcome {
    /// The seconds from `start` until every tool was faulty, or infinity if one never was.
    pub fn delay_s(&self, start: i64) -> f64 {
        seconds_until_all(&self.faulty_at, start)
    }

    /// The seconds from `end` until every tool was normal again, or infinity if one never was.
    pub fn recovery_s(&self, end: i64) -> f64 {
        seconds_until_all(&self.normal_at, end)
    }

    fn count_change(&mut self, now: i64, record: Record, is_store_down: bool) {
        let was_known = record
            .previous
            .is_some_and(|previous| previous != Status::Unknown);
        if is_store_down && record.status == Status::Faulty {
            self.faulty_at.entry(record.skill).or_insert(now);
        } else if self.faulty_at.contains_key(&record.skill) && record.status == Status::Normal {
            self.normal_at.entry(record.skill).or_insert(now);
        } else if !is_store_down && was_known {
            self.false_changes += 1;
        }
    }

    pub fn daily_calls_per_tool(&self, duration: i64) -> f64 {
        self.calls as f64 / TOOLS as f64 / (duration as f64 / DAY as f64)
    }

    pub fn false_changes_per_tool(&self) -> f64 {
        self.false_changes as f64 / TOOLS as f64
    }
}

fn seconds_until_all(times: &HashMap<String, i64>, from: i64) -> f64 {
    match times.values().max() {
        Some(last) if times.len() == TOOLS => (last - from) as f64 / 1e3,
        _ => f64::INFINITY,
    }
}

/// The tools and their listing, with the intervals that discovered ones get by default.
fn plans() -> impl Iterator<Item = Arc<Plan>> {
    let tool = |number| Plan {
        role: PlanRole::Tool(LISTING.into()),
        source: Some(LISTING.into()),
        target: LISTING.into(),
        ..Plan::every(&format!("server/{number}"), Duration::from_mins(5))
    };
    let listing = Plan {
        role: PlanRole::Listing {
            is_published: false,
        },
        ..Plan::every(LISTING, Duration::from_mins(1))
    };
    (0..TOOLS).map(tool).chain([listing]).map(Arc::new)
}

/// Runs until `until`, or for an hour of the `outage` if there is one. It stops early once all
/// tools are faulty, unless the outage ends.
pub fn watch(random: Random, outage: Option<StoreOutage>, until: i64) -> Outcome {
    let until = outage.map_or(until, |outage| outage.start + HOUR);
    let mut engine = Engine::new("simulation".into(), 1, 1);
    engine.handle_plans(Timestamp::EPOCH, plans(), |_| None);
    let mut store = SimulatedSkill::new(random, vec![(0, HEALTHY)]);
    let mut outcome = Outcome::default();
    let mut running: Vec<RunningProbe> = Vec::new();
    // When the server will have answered the last call that it was sent.
    let mut busy_until = 0;
    let mut now = 0;
    let end = outage.and_then(|outage| outage.end);
    while now < until && (end.is_some() || outcome.faulty_at.len() < TOOLS) {
        let time = Timestamp::from_millis(now);
        for probe in running.extract_if(.., |probe| probe.ends <= now) {
            engine.handle_observation(time, probe.job, &probe.observation);
        }
        engine.handle_timeout(time);
        let symptom = match outage {
            Some(outage) if now >= outage.start && end.is_none_or(|end| now < end) => {
                Some(outage.symptom)
            }
            _ => None,
        };
        while let Some(job) = engine.poll_job(time) {
            if &*job.plan.id == LISTING {
                running.push(RunningProbe {
                    ends: now + 1,
                    job,
                    observation: Verdict::Pass.into(),
                });
                continue;
            }
            outcome.calls += 1;
            let observation = match symptom {
                Some(symptom) => symptom.observation(),
                None => observation_of(store.call(now)),
            };
            let starts = match symptom {
                Some(Symptom::BlockingError) => busy_until.max(now),
                _ => now,
            };
            busy_until = starts + observation.latency_ms.unwrap_or_default() as i64;
            running.push(RunningProbe {
                ends: busy_until,
                job,
                observation,
            });
        }
        while let Some(effect) = engine.poll_effect() {
            if let EngineEffect::Status(record) = effect {
                outcome.count_change(now, record, symptom.is_some());
            }
        }
        let timeout = engine.poll_timeout().map(Timestamp::as_millis);
        let next_event = running.iter().map(|probe| probe.ends).chain(timeout).min();
        now = next_event.unwrap_or(until).max(now + 1);
    }
    outcome
}
