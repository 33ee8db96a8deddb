//! Scenarios in which real calls make a skill faulty, and in which a faulty skill finds its way back.

use super::reports::{calls, unprobed};
use super::*;
use crate::wire::{ConcernKind, FailedCall};

const GOOD: [u32; 3] = [5, 0, 0];
const BAD: [u32; 3] = [0, 5, 0];

impl Harness {
    /// Has each router report these calls of `a` every second, and gives the changes of status.
    fn report(&mut self, seconds: u32, routers: &[(&str, [u32; 3])]) -> Vec<String> {
        let mut changes = Vec::new();
        for _ in 0..seconds {
            for (router, counts) in routers {
                self.engine
                    .handle_reported_calls(self.now, "a", router, &calls(*counts));
            }
            changes.extend(self.run(SECOND, |_, _| pass(300.0)).status_changes());
        }
        changes
    }

    /// The skill `a`, which the failures of the router `x` have just made faulty.
    fn condemned() -> Self {
        let mut harness = Self::new([unprobed()]);
        harness.report(5, &[("x", GOOD)]);
        assert_eq!(harness.report(6, &[("x", BAD)]), ["a faulty error"]);
        harness
    }

    /// The seconds until a trial opens, in which nothing but the record may change.
    fn wait_for_trial(&mut self) -> u32 {
        let mut seconds = 0;
        while self.record("a").trial.is_none() {
            assert!(!self.record("a").routable && seconds < 400);
            assert_eq!(self.report(1, &[]), [""; 0]);
            seconds += 1;
        }
        assert!(self.record("a").routable);
        seconds
    }

    fn fail_trial(&mut self) -> u32 {
        assert_eq!(self.report(1, &[("x", [0, 1, 0])]), [""; 0]);
        self.wait_for_trial()
    }

    fn restart(&mut self, saved: Option<SkillState>) {
        let record = self.record("a");
        let state = SkillState::resume(saved, self.now, 2, Some(&record), StateOrigin::Inherited);
        self.engine = Engine::new("other".into(), 2, 7);
        self.engine
            .handle_plans(self.now, [Arc::new(unprobed())], |_| Some(state.clone()));
        while self.engine.poll_effect().is_some() {}
    }
}

#[test]
fn steady_failure_is_an_outage_within_seconds_at_any_interval_and_sends_one_mail() {
    for interval in [MINUTE, 24 * HOUR] {
        let cadence = Cadence::Every(interval);
        let mut harness = Harness::new([Plan {
            cadence,
            ..unprobed()
        }]);
        harness.report(20, &[("x", GOOD)]);
        assert_eq!(harness.report(5, &[("x", BAD)]), [""; 0]);
        harness.engine.handle_failed_call("a", || FailedCall {
            error: Some("HTTP 503".into()),
            trace_id: Some("t1".into()),
        });
        assert_eq!(harness.report(1, &[("x", BAD)]), ["a faulty error"]);
        let record = harness.record("a");
        assert_eq!(
            record.message,
            "30 real calls in a row from x failed: HTTP 503 (trace t1)"
        );
        assert_eq!(record.watch_list, []);
    }
}

#[test]
fn a_few_failures_must_last_and_a_burst_is_judged_without_more_calls() {
    let mut harness = Harness::new([unprobed()]);
    // The gateway's breaker opens within one report, and its trial fails ten seconds later.
    harness.report(1, &[("x", [2, 3, 0])]);
    assert_eq!(harness.report(9, &[]), [""; 0]);
    harness.report(1, &[("x", [0, 1, 0])]);
    assert_eq!(harness.report(2, &[]), ["a faulty error"]);

    let mut harness = Harness::new([unprobed()]);
    harness.report(1, &[("x", [0, 5, 0])]);
    assert_eq!(harness.report(60, &[("x", [0, 0, 9])]), [""; 0]);
    harness.report(1, &[("x", GOOD)]);
    harness.report(1, &[("x", [0, 350, 0])]);
    assert_eq!(harness.report(5, &[]), ["a faulty error"]);
}

#[test]
fn failures_among_successes_are_no_outage_however_many_and_when_calls_stop() {
    let mut harness = Harness::new([unprobed()]);
    harness.report(1, &[("x", GOOD)]);
    assert_eq!(harness.report(30, &[("x", [800, 200, 0])]), [""; 0]);
    assert_eq!(harness.record("a").watch_list[0].kind, ConcernKind::Success);
    harness.report(10, &[]);
    harness.report(1, &[("x", BAD)]);
    assert_eq!(harness.report(30, &[]), [""; 0]);
}

#[test]
fn min_outage_holds_for_real_calls() {
    let min_outage = Some(MINUTE);
    let mut harness = Harness::new([Plan {
        min_outage,
        ..unprobed()
    }]);
    harness.report(1, &[("x", GOOD)]);
    assert_eq!(harness.report(60, &[("x", BAD)]), [""; 0]);
    assert_eq!(harness.report(1, &[("x", BAD)]), ["a faulty error"]);
}

#[test]
fn one_router_among_several_cannot_condemn_a_skill_even_when_another_fails_once() {
    let mut harness = Harness::new([unprobed()]);
    let loud = ("loud", [0, 1_000_000, 0]);
    harness.report(1, &[("x", GOOD)]);
    assert_eq!(harness.report(120, &[loud]), [""; 0]);
    harness.report(1, &[("x", [0, 1, 0])]);
    assert_eq!(harness.report(30, &[loud]), [""; 0]);
    assert_eq!(harness.report(1, &[loud, ("x", BAD)]), ["a faulty error"]);

    // Nor does it make another's brief glitch look long.
    let mut harness = Harness::new([unprobed()]);
    harness.report(1, &[("x", GOOD)]);
    harness.report(60, &[loud]);
    assert_eq!(harness.report(3, &[loud, ("x", [0, 50, 0])]), [""; 0]);
}

#[test]
fn waits_double_and_a_relapse_goes_on_with_them() {
    let mut harness = Harness::condemned();
    assert_eq!(harness.wait_for_trial(), 5);
    let waits = [(); 3].map(|()| harness.fail_trial());
    assert_eq!(waits, [10, 20, 40]);
    assert_eq!(harness.report(1, &[("x", [0, 0, 1])]), [""; 0]);
    assert_eq!(harness.report(1, &[("x", GOOD)]), ["a normal"]);
    assert_eq!(harness.record("a").failed_call, None);

    assert_eq!(harness.report(6, &[("x", BAD)]), ["a faulty error"]);
    assert_eq!(harness.wait_for_trial(), 80);
    assert_eq!([(); 3].map(|()| harness.fail_trial()), [160, 300, 300]);
    assert_eq!(harness.report(700, &[("x", GOOD)]), ["a normal"]);
    harness.report(6, &[("x", BAD)]);
    assert_eq!(harness.wait_for_trial(), 5);
}

#[test]
fn a_trial_of_which_nothing_is_heard_is_renewed_and_the_skill_stays_faulty() {
    let mut harness = Harness::condemned();
    harness.wait_for_trial();
    let first = harness.record("a").trial;
    assert_eq!(harness.report(7200, &[]), [""; 0]);
    assert!(harness.record("a").trial > first);
    assert_eq!(harness.fail_trial(), 10);
}

#[test]
fn a_trial_that_one_router_failed_stays_open_for_the_others() {
    let mut harness = Harness::condemned();
    harness.report(1, &[("y", [0, 0, 1])]);
    harness.wait_for_trial();
    let trial = harness.record("a").trial;
    harness.report(4, &[("x", BAD)]);
    assert_eq!(harness.record("a").trial, trial);
    harness.report(2, &[]);
    assert_eq!(harness.wait_for_trial(), 5);
    harness.report(1, &[("x", BAD)]);
    assert_eq!(harness.report(1, &[("y", GOOD)]), ["a normal"]);
    assert_eq!(harness.report(120, &[("x", BAD)]), [""; 0]);
}

#[test]
fn an_outage_and_its_waits_survive_a_handover_and_a_lost_state_keeps_the_outage() {
    let mut harness = Harness::condemned();
    harness.wait_for_trial();
    harness.fail_trial();
    harness.report(1, &[("x", BAD)]);
    let stored = serde_json::to_string(harness.engine.state("a").unwrap()).unwrap();
    harness.restart(serde_json::from_str(&stored).ok());
    assert_eq!(harness.wait_for_trial(), 20);

    harness.restart(None);
    assert_eq!(harness.record("a").status, Status::Faulty);
    harness.wait_for_trial();
    assert_eq!(harness.report(1, &[("x", GOOD)]), ["a normal"]);
}

#[test]
fn an_edit_opens_a_trial_and_a_passing_probe_ends_the_outage() {
    let mut harness = Harness::condemned();
    let definition_hash = 1;
    harness.load([Plan {
        definition_hash,
        ..unprobed()
    }]);
    assert_eq!(harness.wait_for_trial(), 1);
    harness.load([each_minute()]);
    assert_eq!(harness.report(5, &[]), ["a normal"]);
}

#[test]
fn a_tool_whose_server_is_down_has_no_trials_and_returns_with_the_server() {
    let listing = Plan {
        role: PlanRole::Listing {
            is_published: false,
        },
        ..Plan::every("s", MINUTE)
    };
    let role = PlanRole::Tool("s".into());
    let mut harness = Harness::new([listing, Plan { role, ..unprobed() }]);
    harness.report(5, &[("x", GOOD)]);
    assert_eq!(harness.report(6, &[("x", BAD)]), ["a faulty error"]);
    harness.run(3 * MINUTE, |_, _| fail(Reason::Error));
    let published = harness
        .effects
        .iter()
        .rev()
        .find_map(|(_, effect)| match effect {
            EngineEffect::Refresh(record) => Some(record),
            _ => None,
        });
    assert!(published.is_some_and(|record| !record.routable && record.trial.is_none()));
    assert_eq!(harness.report(120, &[]), ["a normal"]);
}

#[test]
fn a_probed_skill_with_a_long_interval_is_rechecked_unless_that_could_do_harm() {
    let after_outage = |reason| {
        let mut harness = Harness::warmed_up(Plan::every("a", 5 * MINUTE));
        while harness.record("a").status != Status::Faulty {
            harness.run(SECOND, |_, _| fail(reason));
        }
        harness.run(MINUTE, |_, _| fail(reason));
        harness
    };
    let mut harness = after_outage(Reason::Unreachable);
    assert_eq!(harness.report(45, &[]), ["a normal"]);

    let mut harness = after_outage(Reason::Auth);
    assert_eq!(harness.probes, []);
    assert_eq!(harness.report(45, &[("x", GOOD)]), [""; 0]);

    let mut harness = after_outage(Reason::Unreachable);
    harness.run(24 * HOUR, |_, _| fail(Reason::Unreachable));
    assert!(harness.probes.len() <= 290, "{}", harness.probes.len());
    assert_eq!(harness.report(12, &[("x", GOOD)]), ["a normal"]);
}
