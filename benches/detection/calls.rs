//! Runs the real engine on a skill that is not probed, so that only routers' reports judge it.
//!
//! The routers keep to the rules of the clients: they leave a faulty skill out, call it while it
//! has a trial, and stop once they have failed in that trial.

use std::sync::Arc;

use skillwatch::engine::{CallStats, Engine, EngineEffect};
use skillwatch::model::{Duration, Hold, Plan, Timestamp};
use skillwatch::wire::{CallOutcome, Reason, Record, Status};

use super::monitor::{NEVER, REPORT_DELAY_MS, Timeline};
use super::skill::{MINUTE, SECOND, SimulatedSkill};

/// A router, by how it calls.
#[derive(Clone, Copy)]
pub struct RouterModel {
    /// The mean time between its requests, which come at random.
    pub gap_ms: i64,
    /// Whether all its calls fail, through a fault of its own.
    pub is_broken: bool,
}

impl RouterModel {
    pub const fn every(gap_ms: i64) -> Self {
        Self {
            gap_ms,
            is_broken: false,
        }
    }
}

struct TrialRouter {
    name: String,
    model: RouterModel,
    next_request: i64,
    batch: CallStats,
    batch_arrives: i64,
    failed_trial: Option<u64>,
}

impl TrialRouter {
    /// Makes the call and delivers the batch that are due, if any.
    fn step(&mut self, now: i64, record: &Record, skill: &mut SimulatedSkill, engine: &mut Engine) {
        if now >= self.next_request {
            let has_failed_trial = record.trial.is_some() && record.trial == self.failed_trial;
            if record.routable && !has_failed_trial {
                let call = skill.call(now);
                if call.has_passed && !self.model.is_broken {
                    self.batch.record(CallOutcome::Ok, Some(call.latency_ms), 1);
                } else {
                    self.batch.record(CallOutcome::Error, None, 1);
                    self.failed_trial = record.trial;
                }
                self.batch_arrives = self.batch_arrives.min(now + REPORT_DELAY_MS);
            }
            let gap_ms = skill.random.exponential() * self.model.gap_ms as f64;
            self.next_request = now + gap_ms as i64;
        }
        if now >= self.batch_arrives {
            let batch = std::mem::take(&mut self.batch);
            engine.handle_reported_calls(Timestamp::from_millis(now), "skill", &self.name, &batch);
            self.batch_arrives = NEVER;
        }
    }
}

/// Watches `skill` from `from` to `until`. The timeline tells only whether it is faulty.
pub fn watch(mut skill: SimulatedSkill, models: &[RouterModel], from: i64, until: i64) -> Timeline {
    let mut engine = Engine::new("simulation".into(), 1, 1);
    let plan = Plan {
        hold: Some(Hold::new(Reason::SideEffects, "it writes")),
        writes: true,
        ..Plan::every("skill", Duration::from_mins(5))
    };
    engine.handle_plans(Timestamp::from_millis(from), [Arc::new(plan)], |_| None);
    let mut routers = Vec::new();
    for (number, model) in models.iter().enumerate() {
        routers.push(TrialRouter {
            name: number.to_string(),
            model: *model,
            // A broken router that came first would be the only caller, and so be believed.
            next_request: from + if model.is_broken { MINUTE } else { 0 },
            batch: CallStats::default(),
            batch_arrives: NEVER,
            failed_trial: None,
        });
    }

    let mut timeline = Timeline::default();
    let mut record = Record::default();
    let (mut now, mut next_tick) = (from, from);
    while now < until {
        if now >= next_tick {
            engine.handle_tick(Timestamp::from_millis(now));
            next_tick += SECOND;
        }
        while let Some(effect) = engine.poll_effect() {
            if let EngineEffect::Status(latest) | EngineEffect::Refresh(latest) = effect {
                record = latest;
                match record.status {
                    Status::Faulty => timeline.set(now, Status::Faulty),
                    _ => timeline.set(now, Status::Normal),
                }
            }
        }
        let mut next_event = next_tick;
        for router in &mut routers {
            let has_reported = now >= router.batch_arrives;
            router.step(now, &record, &mut skill, &mut engine);
            // What a report has changed is read a moment later.
            let read_at = if has_reported { now + 1 } else { NEVER };
            next_event = next_event.min(read_at);
            next_event = next_event.min(router.next_request.min(router.batch_arrives));
        }
        now = next_event;
    }
    timeline
}
