//! Scenarios about the status that follows from probes, also across restarts.

use super::*;

#[test]
fn a_hard_outage_is_one_change_and_so_is_its_end() {
    let mut harness = Harness::warmed_up(each_minute());
    assert_eq!(
        harness
            .run(HOUR, |_, _| fail(Reason::Error))
            .status_changes(),
        ["a faulty error"]
    );
    assert!(
        (15 * SECOND..=16 * SECOND)
            .contains(&(harness.status_records()[0].0 - harness.probe_times("a")[0]))
    );
    assert_eq!(
        harness.status_records()[0].1.message,
        "it broke, 4 times in a row"
    );
    assert!(harness.probes.len() <= 64);
    assert_eq!(
        harness.run(HOUR, |_, _| pass(300.0)).status_changes(),
        ["a normal"]
    );
    assert!(harness.status_records()[0].0 <= 72 * SECOND);
}

#[test]
fn four_refusals_are_an_outage_unless_the_skill_often_refuses() {
    let failures_needed = |usual: Observation, fault: Observation| {
        let mut harness = Harness::new([each_minute()]);
        let mut calls = 0;
        harness.run(12 * HOUR, |_, _| {
            calls += 1;
            if calls % 15 == 0 {
                usual.clone()
            } else {
                pass(300.0)
            }
        });
        harness.run(5 * MINUTE, |_, _| pass(300.0));
        harness.run(5 * MINUTE, |_, _| fault.clone());
        let (faulty_at, _) = harness.status_records()[0];
        harness
            .probes
            .iter()
            .filter(|(at, _)| *at < faulty_at)
            .count()
    };
    assert_eq!(failures_needed(fail(Reason::Error), refused()), 4);
    assert!(failures_needed(fail(Reason::Error), fail(Reason::Error)) > 4);
    assert!(failures_needed(refused(), refused()) > 4);
}

#[test]
fn one_failure_in_ten_is_flaky_within_half_an_hour_and_not_for_long_after() {
    let mut harness = Harness::warmed_up(each_minute());
    let mut calls = 0;
    harness.run(30 * MINUTE, |_, _| {
        calls += 1;
        if calls % 10 == 1 {
            fail(Reason::Error)
        } else {
            pass(300.0)
        }
    });
    assert_eq!(harness.status_changes(), ["a degraded flaky"]);
    harness.run(HOUR, |_, _| pass(300.0));
    assert_eq!(harness.status_changes(), ["a normal"]);
}

#[test]
fn failing_every_other_call_is_degraded() {
    let mut harness = Harness::warmed_up(each_minute());
    let mut calls = 0;
    let alternate = |_: &str, _| {
        calls += 1;
        if calls % 2 == 0 {
            fail(Reason::Error)
        } else {
            pass(300.0)
        }
    };
    assert_eq!(
        harness.run(HOUR, alternate).status_changes(),
        ["a degraded flaky"]
    );
    assert!(harness.status_records()[0].0 < 3 * MINUTE);
    assert_eq!(
        harness.run(HOUR, |_, _| pass(300.0)).status_changes(),
        ["a normal"]
    );
}

#[test]
fn a_skill_that_never_passed_goes_from_unknown_to_faulty() {
    let mut harness = Harness::new([Plan::every("a", SECOND)]);
    assert_eq!(
        harness
            .run(MINUTE, |_, _| fail(Reason::Unreachable))
            .status_changes(),
        ["a unknown pending", "a faulty unreachable"]
    );
    assert!(harness.status_records()[1].0 < SECOND);
}

#[test]
fn a_slowdown_degrades_but_always_being_slow_or_always_being_quick_does_not() {
    let mut harness = Harness::warmed_up(each_minute());
    assert_eq!(
        harness.run(2 * HOUR, |_, _| pass(1200.0)).status_changes(),
        ["a degraded slow"]
    );
    assert_eq!(
        harness.run(HOUR, |_, _| pass(300.0)).status_changes(),
        ["a normal"]
    );
    assert_eq!(
        Harness::new([each_minute()])
            .run(HOUR, |_, _| pass(8000.0))
            .status_changes()
            .last()
            .unwrap(),
        "a normal"
    );
    let status_changes = Harness::new([each_minute()])
        .run(2 * HOUR, |_, at| pass(if at < HOUR { 1.0 } else { 40.0 }))
        .status_changes();
    assert_eq!(status_changes.last().unwrap(), "a normal");
}

#[test]
fn max_latency_degrades_until_the_median_is_well_under_it() {
    let mut harness = Harness::warmed_up(Plan {
        max_latency_ms: Some(400.0),
        ..each_minute()
    });
    assert_eq!(
        harness.run(HOUR, |_, _| pass(420.0)).status_changes(),
        ["a degraded slow"]
    );
    assert_eq!(
        harness.run(HOUR, |_, _| pass(380.0)).status_changes(),
        [""; 0]
    );
    assert_eq!(
        harness.run(HOUR, |_, _| pass(350.0)).status_changes(),
        ["a normal"]
    );
}

#[test]
fn a_break_shorter_than_min_outage_changes_nothing() {
    for (interval, reason) in [
        (SECOND, Reason::Unreachable),
        (SECOND / 4, Reason::Auth),
        (10 * SECOND, Reason::Error),
    ] {
        let mut harness = Harness::new([Plan {
            min_outage: Some(MINUTE),
            ..Plan::every("a", interval)
        }]);
        harness.run(30 * MINUTE, |_, _| pass(10.0));
        let restarts = |_: &str, at: Duration| {
            if at % (10 * MINUTE) < 5 * SECOND {
                fail(reason)
            } else {
                pass(10.0)
            }
        };
        assert_eq!(harness.run(HOUR, restarts).status_changes(), [""; 0]);
        assert!(
            !harness
                .effects
                .iter()
                .any(|(_, effect)| matches!(effect, EngineEffect::Concern(..)))
        );
        assert_eq!(
            harness
                .run(3 * MINUTE, |_, _| fail(reason))
                .status_changes(),
            [format!("a faulty {reason}")]
        );
        assert!(harness.status_records()[0].0 >= MINUTE);
    }
}

#[test]
fn faulty_after_overrules_the_detector() {
    let mut harness = Harness::warmed_up(Plan {
        faulty_after: Some(1),
        ..each_minute()
    });
    assert_eq!(
        harness
            .run(SECOND, |_, _| fail(Reason::Error))
            .status_changes(),
        ["a faulty error"]
    );
}

#[test]
fn one_429_is_waited_out_and_endless_ones_degrade() {
    let mut harness = Harness::warmed_up(each_minute());
    assert_eq!(
        harness
            .run(HOUR, |_, at| if at == Duration::ZERO {
                throttled(Some(4 * MINUTE))
            } else {
                pass(300.0)
            })
            .status_changes(),
        [""; 0]
    );
    assert!(harness.probe_times("a")[1] >= 4 * MINUTE);
    assert_eq!(
        harness.run(HOUR, |_, _| throttled(None)).status_changes(),
        ["a degraded rate_limited"]
    );
    assert_eq!(harness.probes.len(), 60);
}

#[test]
fn a_long_retry_after_does_not_leave_normal_standing() {
    let down = Verdict::Fail(Failure {
        retry_after: Some(HOUR),
        ..Failure::new(Reason::Error, "HTTP 503")
    });
    let mut harness = Harness::warmed_up(each_minute());
    assert_eq!(
        harness
            .run(30 * MINUTE, |_, _| down.clone().into())
            .status_changes(),
        ["a faulty error"]
    );
    assert_eq!(harness.probes.len(), 1);
    assert_eq!(
        Harness::warmed_up(each_minute())
            .run(HOUR, |_, _| throttled(Some(HOUR)))
            .status_changes(),
        ["a degraded rate_limited"]
    );
}

#[test]
fn a_relapse_needs_a_longer_recovery() {
    let mut harness = Harness::warmed_up(each_minute());
    let flapping = |_: &str, at: Duration| {
        if at / (3 * MINUTE) % 2 == 0 {
            fail(Reason::Error)
        } else {
            pass(300.0)
        }
    };
    assert_eq!(
        harness.run(2 * HOUR, flapping).status_changes(),
        ["a faulty error", "a normal", "a faulty error"]
    );
}

#[test]
fn our_own_failures_age_normal_into_unknown_and_leave_faulty_standing() {
    let ours = |_: &str, _| Verdict::Inconclusive("no descriptors".into()).into();
    let mut harness = Harness::warmed_up(each_minute());
    assert_eq!(
        harness.run(HOUR, ours).status_changes(),
        ["a unknown stale"]
    );
    assert_eq!(
        harness.record("a").message,
        "no recent evidence: no descriptors"
    );
    harness.run(HOUR, |_, _| fail(Reason::Error));
    assert_eq!(harness.run(HOUR, ours).status_changes(), [""; 0]);
    assert!(!harness.record("a").routable);
}

#[test]
fn drift_degrades_until_it_reverts_or_is_accepted() {
    let drift = |_: &str, _| Verdict::Drift("the output changed".into()).into();
    let mut harness = Harness::warmed_up(each_minute());
    assert_eq!(
        harness.run(HOUR, drift).status_changes(),
        ["a degraded drift"]
    );
    assert_eq!(
        harness.run(HOUR, |_, _| pass(300.0)).status_changes(),
        ["a normal"]
    );
    let now = harness.run(HOUR, drift).now;
    harness.engine.handle_acceptance(now, "a");
    assert_eq!(harness.record("a").status, Status::Normal);
}

#[test]
fn a_restart_keeps_faulty_and_does_not_trust_old_evidence() {
    let restart = |harness: &Harness, downtime| {
        let stored = serde_json::to_string(harness.engine.state("a").unwrap()).unwrap();
        let mut next = Harness::new([]);
        next.now = harness.now + downtime;
        next.engine
            .handle_plans(next.now, [Arc::new(each_minute())], |_| {
                serde_json::from_str(&stored).ok()
            });
        next
    };
    let mut harness = Harness::warmed_up(each_minute());
    assert_eq!(
        restart(&harness, SECOND)
            .run(MINUTE, |_, _| pass(300.0))
            .status_changes(),
        ["a normal"]
    );
    assert_eq!(
        restart(&harness, HOUR)
            .run(MINUTE, |_, _| pass(300.0))
            .status_changes(),
        ["a unknown stale", "a normal"]
    );
    harness.run(HOUR, |_, _| fail(Reason::Error));
    assert_eq!(
        restart(&harness, HOUR)
            .run(HOUR, |_, _| fail(Reason::Error))
            .status_changes(),
        ["a faulty error"]
    );
}

#[test]
fn a_server_that_is_down_takes_its_tools_with_it_and_brings_them_back() {
    let tool = |id, hold| Plan {
        role: PlanRole::Tool("s/*".into()),
        hold,
        ..Plan::every(id, HOUR)
    };
    let listing = Plan {
        role: PlanRole::Listing {
            is_published: false,
        },
        ..Plan::every("s/*", MINUTE)
    };
    let mut harness = Harness::new([
        listing,
        tool("s/read", None),
        tool("s/write", Some(Hold::new(Reason::SideEffects, "writes"))),
    ]);
    harness.run(10 * MINUTE, |_, _| pass(10.0));
    assert_eq!(
        harness
            .run(10 * MINUTE, |_, _| fail(Reason::Unreachable))
            .status_changes(),
        ["s/read faulty unreachable", "s/write faulty unreachable"]
    );
    assert_eq!(
        harness.run(10 * MINUTE, |_, _| pass(10.0)).status_changes(),
        ["s/read normal", "s/write unknown side_effects"]
    );
    assert!(harness.probe_times("s/write").is_empty());
}

#[test]
fn a_failure_does_not_make_a_stale_skill_normal() {
    let mut harness = Harness::warmed_up(Plan::every("a", MINUTE));
    harness.run(10 * MINUTE, |_, _| {
        Verdict::Inconclusive("no descriptors".into()).into()
    });
    assert_eq!(
        harness
            .run(10 * MINUTE, |_, _| fail(Reason::Error))
            .status_changes(),
        ["a faulty error"]
    );
}

#[test]
fn evidence_stored_before_the_clock_was_set_back_is_stale() {
    let harness = Harness::warmed_up(Plan::every("a", MINUTE));
    let mut engine = Engine::new("test".into(), 2, 7);
    let now = Timestamp::EPOCH + HOUR;
    engine.handle_plans(now, [Arc::new(Plan::every("a", MINUTE))], |id| {
        harness.engine.state(id).cloned()
    });
    assert_eq!(engine.record(now, "a").unwrap().reason, Some(Reason::Stale));
}
