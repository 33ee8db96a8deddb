//! The monitors that are compared: the real engine, and models of other monitors' rules.
//!
//! Each probes one simulated skill once a minute, and gives the timeline of its status. A monitor
//! learns of a fault only through its calls.

use std::ops::Range;
use std::sync::Arc;

use skillwatch::engine::{CallStats, Engine, EngineEffect, ProbeJob};
use skillwatch::model::{Duration, Failure, Observation, Plan, Timestamp, Verdict};
use skillwatch::wire::{CallOutcome, Reason, Status};

use super::skill::{CallResult, MINUTE, SECOND, SimulatedSkill, TIMEOUT_MS};

/// The longest that a client's batch and the daemon's inbox hold a report.
pub const REPORT_DELAY_MS: i64 = 300;
/// The time of an event that is not scheduled.
pub const NEVER: i64 = i64::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum Monitor {
    /// Down after 3 failures in a row, and up after 2 passes.
    Gatus,
    /// The same, with probes 5 s apart while a change is under way.
    HaProxy,
    /// Down while under 95% of the last five minutes' probes passed.
    SuccessRate,
    /// As `Gatus`, but a probe that takes over this many milliseconds counts as failed.
    LatencyLimit(f64),
    /// The real engine. From `reports_from` on, a router also reports about one call a second.
    Skillwatch { reports_from: Option<i64> },
}

/// A status, and when it began.
#[derive(Clone, Copy)]
pub struct StatusChange {
    pub at: i64,
    pub status: Status,
}

/// What a monitor said of a skill over time. The skill starts out as normal.
#[derive(Default)]
pub struct Timeline {
    pub changes: Vec<StatusChange>,
    pub probes: u64,
}

impl Timeline {
    pub fn set(&mut self, at: i64, status: Status) {
        if self
            .changes
            .last()
            .map_or(Status::Normal, |last| last.status)
            != status
        {
            self.changes.push(StatusChange { at, status });
        }
    }

    /// The first moment, from `from` on, at which the status is one that `is_wanted`.
    pub fn first(&self, from: i64, is_wanted: impl Fn(Status) -> bool) -> Option<i64> {
        let split = self.changes.partition_point(|change| change.at <= from);
        let (before, after) = self.changes.split_at(split);
        if is_wanted(before.last().map_or(Status::Normal, |last| last.status)) {
            return Some(from);
        }
        let change = after.iter().find(|change| is_wanted(change.status))?;
        Some(change.at)
    }
}

impl Monitor {
    /// Watches `skill` from time 0 to `until`.
    pub fn watch(self, skill: SimulatedSkill, until: i64) -> Timeline {
        match self {
            Self::Skillwatch { reports_from } => run_engine(skill, until, reports_from),
            _ => self.run_rule(skill, 0..until, MINUTE),
        }
    }

    /// Applies the rule of another monitor, with its first probe at the start of `period`.
    pub fn run_rule(
        self,
        mut skill: SimulatedSkill,
        period: Range<i64>,
        interval: i64,
    ) -> Timeline {
        let mut timeline = Timeline::default();
        let mut now = period.start;
        let mut is_up = true;
        // How many probes in a row have disagreed with `is_up`.
        let mut disagreements = 0;
        let mut last_failure = None;
        while now < period.end {
            let call = skill.call(now);
            let is_too_slow = matches!(self, Self::LatencyLimit(limit) if call.latency_ms > limit);
            let has_passed = call.has_passed && !is_too_slow;
            let ended = now + call.latency_ms as i64;
            disagreements = if has_passed == is_up {
                0
            } else {
                disagreements + 1
            };
            if !has_passed {
                last_failure = Some(now);
            }

            let needed_to_change = if is_up { 3 } else { 2 };
            if self == Self::SuccessRate {
                // Of five probes, a single failure already takes the rate under 95%.
                is_up = last_failure.is_none_or(|at| now - at >= 5 * MINUTE);
            } else if disagreements == needed_to_change {
                is_up = !is_up;
                disagreements = 0;
            }
            let status = if is_up {
                Status::Normal
            } else {
                Status::Faulty
            };
            timeline.set(ended, status);
            timeline.probes += 1;
            now = if self == Self::HaProxy && disagreements > 0 {
                ended + 5 * SECOND
            } else {
                now + interval
            };
        }
        timeline
    }
}

/// What a prober would tell the engine of this call.
pub fn observation_of(call: CallResult) -> Observation {
    let verdict = if call.has_passed {
        Verdict::Pass
    } else if call.is_refused {
        Verdict::Fail(Failure {
            is_unsent: true,
            ..Failure::new(Reason::Unreachable, "")
        })
    } else if call.latency_ms < TIMEOUT_MS {
        Verdict::Fail(Failure::new(Reason::Error, ""))
    } else {
        Verdict::Fail(Failure::new(Reason::Timeout, ""))
    };
    Observation {
        latency_ms: Some(call.latency_ms),
        ..verdict.into()
    }
}

/// A probe whose result is decided, and reaches the engine at `ends`.
pub struct RunningProbe {
    pub ends: i64,
    pub job: ProbeJob,
    pub observation: Observation,
}

/// A router that calls the skill at random times, once a second on average, and reports in batches.
struct SimulatedRouter {
    next_call: i64,
    batch: CallStats,
    /// When the batch reaches the engine.
    batch_arrives: i64,
}

impl SimulatedRouter {
    /// Makes the call and delivers the batch that are due, if any.
    fn step(&mut self, now: i64, skill: &mut SimulatedSkill, engine: &mut Engine) {
        if now >= self.next_call {
            let call = skill.call(now);
            let outcome = if call.has_passed {
                CallOutcome::Ok
            } else {
                CallOutcome::Error
            };
            self.batch.record(outcome, Some(call.latency_ms), 1);
            let arrives = now + call.latency_ms as i64 + REPORT_DELAY_MS;
            self.batch_arrives = self.batch_arrives.min(arrives);
            self.next_call = now + (skill.random.exponential() * SECOND as f64) as i64;
        }
        if now >= self.batch_arrives {
            let batch = std::mem::take(&mut self.batch);
            engine.handle_reported_calls(Timestamp::from_millis(now), "skill", "router", &batch);
            self.batch_arrives = NEVER;
        }
    }
}

/// A discrete-event simulation: the clock jumps from each event to the next.
fn run_engine(mut skill: SimulatedSkill, until: i64, reports_from: Option<i64>) -> Timeline {
    let mut engine = Engine::new("simulation".into(), 1, 1);
    let plan = Arc::new(Plan::every("skill", Duration::from_mins(1)));
    engine.handle_plans(Timestamp::EPOCH, [plan], |_| None);
    let mut router = SimulatedRouter {
        next_call: reports_from.unwrap_or(NEVER),
        batch: CallStats::default(),
        batch_arrives: NEVER,
    };
    let mut timeline = Timeline::default();
    let mut running: Option<RunningProbe> = None;
    let mut has_been_normal = false;
    let mut now = 0;
    while now < until {
        let time = Timestamp::from_millis(now);
        router.step(now, &mut skill, &mut engine);
        if let Some(probe) = running.take_if(|probe| now >= probe.ends) {
            engine.handle_observation(time, probe.job, &probe.observation);
        }
        engine.handle_timeout(time);
        if let Some(job) = engine.poll_job(time) {
            let call = skill.call(now);
            timeline.probes += 1;
            running = Some(RunningProbe {
                ends: now + call.latency_ms as i64,
                job,
                observation: observation_of(call),
            });
        }
        while let Some(effect) = engine.poll_effect() {
            if let EngineEffect::Status(record) = effect {
                // The other monitors start out as normal, so the wait for a first pass is left out.
                has_been_normal |= record.status == Status::Normal;
                if has_been_normal {
                    timeline.set(now, record.status);
                }
            }
        }
        let timeout = engine.poll_timeout().map_or(NEVER, Timestamp::as_millis);
        let probe_ends = running.as_ref().map_or(NEVER, |probe| probe.ends);
        let router_event = router.next_call.min(router.batch_arrives);
        now = timeout.min(probe_ends).min(router_event).max(now);
    }
    timeline
}
