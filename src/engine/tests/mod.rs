//! Scenario tests of the whole engine, in simulated time.
//!
//! This file has the harness that plays the daemon's part. A test scripts how skills answer, runs
//! the clock, and looks at the probes that were made and the records that were published.

mod origins;
mod reports;
mod schedule;
mod siblings;
mod status;
mod trial_calls;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;

use proptest::prelude::*;

use super::*;
use crate::config::{HumanDuration, Sampling};
use crate::model::{
    Cadence, CronSchedule, Duration, Failure, Hold, Observation, PlanRole, Verdict,
};
use crate::wire::{Reason, Status};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);
const HOUR: Duration = Duration::from_hours(1);

fn pass(latency_ms: f64) -> Observation {
    Observation {
        latency_ms: Some(latency_ms),
        ..Verdict::Pass.into()
    }
}

/// A failure that takes 50 ms, or ten seconds if it is a timeout.
fn fail(reason: Reason) -> Observation {
    let latency_ms = Some(if reason == Reason::Timeout {
        10_000.0
    } else {
        50.0
    });
    Observation {
        latency_ms,
        ..Verdict::Fail(Failure::new(reason, "it broke")).into()
    }
}

fn refused() -> Observation {
    let failure = Failure {
        is_unsent: true,
        ..Failure::new(Reason::Unreachable, "connection refused")
    };
    Observation {
        latency_ms: Some(1.0),
        ..Verdict::Fail(failure).into()
    }
}

fn throttled(retry_after: Option<Duration>) -> Observation {
    Verdict::Fail(Failure {
        retry_after,
        ..Failure::new(Reason::RateLimited, "HTTP 429")
    })
    .into()
}

/// An engine with a simulated clock, and a log of what it did.
struct Harness {
    engine: Engine,
    now: Timestamp,
    /// The probes under way with their results, by when they end and then by when they started.
    running: BTreeMap<(Timestamp, usize), (ProbeJob, Observation)>,
    /// The skill of each probe in the last `run`, with the time from its start.
    probes: Vec<(Duration, Arc<str>)>,
    /// Each effect in the last `run`, with the time from its start.
    effects: Vec<(Duration, EngineEffect)>,
    /// The most probes that have run at once.
    max_running: usize,
}

impl Harness {
    fn new(plans: impl IntoIterator<Item = Plan>) -> Self {
        let engine = Engine::new("test".into(), 1, 7);
        let mut harness = Self {
            engine,
            now: Timestamp::EPOCH,
            running: BTreeMap::new(),
            probes: Vec::new(),
            effects: Vec::new(),
            max_running: 0,
        };
        harness.load(plans);
        harness
    }

    /// One skill that has passed in 300 ms for a day, so that its baselines are learned.
    fn warmed_up(plan: Plan) -> Self {
        let mut harness = Self::new([plan]);
        harness.run(24 * HOUR, |_, _| pass(300.0));
        harness
    }

    fn load(&mut self, plans: impl IntoIterator<Item = Plan>) {
        self.engine
            .handle_plans(self.now, plans.into_iter().map(Arc::new), |_| None);
    }

    /// Runs the clock for `duration`. `answer` gives the result of each probe, from the skill's id
    /// and the time since this call.
    fn run(
        &mut self,
        duration: Duration,
        mut answer: impl FnMut(&str, Duration) -> Observation,
    ) -> &mut Self {
        let start = self.now;
        self.probes.clear();
        self.effects.clear();
        while self.now < start + duration {
            let elapsed = self.now - start;
            self.finish_probes();
            if self.now == self.now.floor_to(SECOND) {
                self.engine.handle_tick(self.now);
                self.engine.handle_cron_tick(self.now);
            }
            self.engine.handle_timeout(self.now);
            while let Some(job) = self.engine.poll_job(self.now) {
                let observation = answer(&job.plan.id, elapsed);
                self.probes.push((elapsed, job.plan.id.clone()));
                let latency = Duration::from_millis_f64(observation.latency_ms.unwrap_or(1.0));
                self.running
                    .insert((self.now + latency, self.probes.len()), (job, observation));
            }
            self.max_running = self.max_running.max(self.running.len());
            while let Some(effect) = self.engine.poll_effect() {
                self.effects.push((elapsed, effect));
            }
            self.now = self.next_event().max(self.now + Duration::MILLISECOND);
        }
        self
    }

    /// Hands in the results of the probes that have ended, as the daemon would.
    fn finish_probes(&mut self) {
        while let Some(probe) = self.running.first_entry()
            && probe.key().0 <= self.now
        {
            let (job, mut observation) = probe.remove();
            self.engine
                .discount_stalls(self.now, &job, &mut observation);
            self.engine
                .reclassify_empty_reply(self.now, &job, &mut observation);
            self.engine.handle_observation(self.now, job, &observation);
        }
    }

    /// The time of the next tick, timeout or end of a probe.
    fn next_event(&self) -> Timestamp {
        let tick = self.now.floor_to(SECOND) + SECOND;
        let timeout = self.engine.poll_timeout().unwrap_or(tick);
        let probe_end = self.running.keys().next().map_or(tick, |(end, _)| *end);
        tick.min(timeout).min(probe_end)
    }

    /// The record of each change of status in the last `run`, with its time.
    fn status_records(&self) -> Vec<(Duration, &Record)> {
        let mut records = Vec::new();
        for (at, effect) in &self.effects {
            if let EngineEffect::Status(record) = effect {
                records.push((*at, record));
            }
        }
        records
    }

    /// Each change of status, as `skill status reason`.
    fn status_changes(&self) -> Vec<String> {
        let line = |record: &Record| match record.reason {
            Some(reason) => format!("{} {} {reason}", record.skill, record.status),
            None => format!("{} {}", record.skill, record.status),
        };
        let records = self.status_records();
        records
            .into_iter()
            .map(|(_, record)| line(record))
            .collect()
    }

    /// When `skill` was probed in the last `run`.
    fn probe_times(&self, skill: &str) -> Vec<Duration> {
        self.probes
            .iter()
            .filter(|(_, id)| **id == *skill)
            .map(|(at, _)| *at)
            .collect()
    }

    fn record(&self, skill: &str) -> Record {
        self.engine.record(self.now, skill).unwrap()
    }
}

/// The skill `a`, probed once a minute.
fn each_minute() -> Plan {
    Plan::every("a", MINUTE)
}

/// The skills `s0`, `s1` and so on, each probed once a minute unless `plan` changes that.
fn skills_each_minute(count: usize, plan: impl Fn(Plan) -> Plan) -> Vec<Plan> {
    (0..count)
        .map(|n| plan(Plan::every(&format!("s{n}"), MINUTE)))
        .collect()
}
