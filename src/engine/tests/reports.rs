//! Scenarios with routers' reports, the watch list, and stalls.

use super::*;
use crate::wire::{CallOutcome, ConcernKind, Metrics};

/// Calls of 200 ms, from the numbers of successes, errors and parameter errors.
pub(super) fn calls(counts: [u32; 3]) -> CallStats {
    let mut stats = CallStats::default();
    for (outcome, count) in [CallOutcome::Ok, CallOutcome::Error, CallOutcome::ParamError]
        .into_iter()
        .zip(counts)
    {
        stats.record(outcome, Some(200.0), count);
    }
    stats
}

impl Harness {
    /// Has each router report its calls of `a` every 10 s, while probes pass. Returns the changes
    /// of status and the notifications, and the number of probes.
    fn traffic(
        &mut self,
        duration: Duration,
        routers: &[(&str, CallStats)],
    ) -> (Vec<String>, usize) {
        let mut status_changes = Vec::new();
        let mut probes = 0;
        for _ in 0..duration / (10 * SECOND) {
            for (router, stats) in routers {
                self.engine
                    .handle_reported_calls(self.now, "a", router, stats);
            }
            self.run(10 * SECOND, |_, _| pass(300.0));
            status_changes.extend(self.status_changes());
            for (_, effect) in &self.effects {
                if let EngineEffect::Concern(_, concern) = effect {
                    status_changes.push(format!("mail {}", concern.kind));
                }
            }
            probes += self.probes.len();
        }
        (status_changes, probes)
    }

    /// What is on the watch list of `a`.
    fn listed(&self) -> Vec<ConcernKind> {
        self.record("a")
            .watch_list
            .iter()
            .map(|concern| concern.kind)
            .collect()
    }
}

pub(super) fn unprobed() -> Plan {
    Plan {
        hold: Some(Hold::new(Reason::SideEffects, "it writes")),
        writes: true,
        ..each_minute()
    }
}

#[test]
fn most_routers_degrade_a_skill_after_three_minutes_and_never_make_it_faulty() {
    let mut harness = Harness::warmed_up(each_minute());
    let bad = calls([0, 10, 0]);
    let good = calls([10, 0, 0]);
    let routers = [("x", bad), ("y", bad), ("z", good)];
    assert_eq!(harness.traffic(170 * SECOND, &routers).0, ["mail success"]);
    let (status_changes, probes) = harness.traffic(HOUR, &routers);
    assert_eq!(
        (status_changes, probes <= 2 * 60),
        (vec!["a degraded flaky".to_owned()], true)
    );
    assert_eq!(
        harness.record("a").message,
        "120 of the last 120 real calls from x, y failed"
    );
    assert_eq!(
        harness
            .traffic(4 * MINUTE, &[("x", good), ("y", good), ("z", good)])
            .0,
        ["a normal"]
    );
}

#[test]
fn failures_that_routers_report_are_not_hidden_behind_slow_probes() {
    let mut harness = Harness::warmed_up(Plan {
        max_latency_ms: Some(250.0),
        ..each_minute()
    });
    assert_eq!(harness.record("a").reason, Some(Reason::Slow));
    harness.traffic(10 * MINUTE, &[("x", calls([5, 5, 0]))]);
    let record = harness.record("a");
    assert_eq!(record.reason, Some(Reason::Flaky));
    assert!(
        record.message.ends_with("real calls from x failed"),
        "{}",
        record.message
    );
    harness.traffic(10 * MINUTE, &[("x", calls([10, 0, 0]))]);
    let record = harness.record("a");
    assert!(
        record.reason == Some(Reason::Slow) && record.message.starts_with("takes 300 ms"),
        "{record:?}"
    );
}

#[test]
fn failing_probes_are_not_hidden_behind_slow_ones() {
    let mut harness = Harness::warmed_up(each_minute());
    assert_eq!(
        harness.run(HOUR, |_, _| pass(3000.0)).status_changes(),
        ["a degraded slow"]
    );
    let mut probes = 0;
    harness.run(HOUR, |_, _| {
        probes += 1;
        if probes % 3 == 0 {
            fail(Reason::Error)
        } else {
            pass(3000.0)
        }
    });
    let is_flaky = |effect: &EngineEffect| match effect {
        EngineEffect::Refresh(record) => record.reason == Some(Reason::Flaky),
        _ => false,
    };
    assert!(harness.effects.iter().any(|(_, effect)| is_flaky(effect)));
    assert_eq!(harness.record("a").reason, Some(Reason::Flaky));
}

#[test]
fn one_loud_router_decides_neither_status_nor_score() {
    let mut harness = Harness::warmed_up(each_minute());
    let good = calls([10, 0, 0]);
    let (status_changes, _) = harness.traffic(
        HOUR,
        &[("loud", calls([0, 1_000_000, 0])), ("y", good), ("z", good)],
    );
    assert_eq!(status_changes, ["mail success"]);
    let record = harness.record("a");
    // Its failures weigh a quarter of the probes, in a total of seven quarters.
    assert!(
        (0.78..6.0 / 7.0).contains(&record.factors.unwrap().success),
        "{record:?}"
    );
}

#[test]
fn parameter_errors_cost_score_and_no_probe() {
    let mut harness = Harness::warmed_up(each_minute());
    harness.traffic(HOUR, &[("x", calls([10, 0, 0]))]);
    let before = harness.record("a");
    assert_eq!(before.metrics.calls_per_min.map(f64::round), Some(60.0));
    assert_eq!(
        harness.traffic(3 * HOUR, &[("x", calls([5, 0, 5]))]),
        (vec!["mail param_errors".to_owned()], 180)
    );
    let after = harness.record("a");
    assert!(
        after.score < before.score && (after.metrics.param_error_rate.unwrap() - 0.5).abs() < 0.01
    );
    harness.traffic(2 * HOUR, &[("x", calls([10, 0, 0]))]);
    assert_eq!(harness.listed(), []);
}

#[test]
fn an_unprobed_skill_is_normal_only_on_a_recent_success() {
    let mut harness = Harness::new([Plan {
        max_latency_ms: Some(500.0),
        ..unprobed()
    }]);
    harness.run(SECOND, |_, _| unreachable!());
    assert_eq!(
        harness.traffic(2 * MINUTE, &[("x", calls([0, 0, 1]))]).0,
        [""; 0]
    );
    assert_eq!(
        harness.traffic(MINUTE, &[("x", calls([1, 0, 0]))]).0,
        ["a normal"]
    );
    let mut slow = CallStats::default();
    slow.record(CallOutcome::Ok, Some(900.0), 1);
    assert_eq!(
        harness.traffic(5 * MINUTE, &[("x", slow)]).0,
        ["a degraded slow"]
    );
    assert_eq!(
        harness.traffic(12 * MINUTE, &[]),
        (vec!["a unknown side_effects".to_owned()], 0)
    );
    harness.traffic(HOUR, &[]);
    assert_eq!(harness.record("a").metrics, Metrics::default());
}

#[test]
fn max_latency_is_exceeded_exactly_when_the_message_says_so() {
    let check = |harness: &Harness, reason, is_exceeded| {
        let record = harness.record("a");
        assert_eq!(record.reason, reason, "{record:?}");
        assert_eq!(
            record.message.contains("max_latency"),
            is_exceeded,
            "{record:?}"
        );
        assert_eq!(
            harness.engine.exceeds_max_latency("a"),
            is_exceeded,
            "{record:?}"
        );
    };
    let limited = |plan| Plan {
        max_latency_ms: Some(2000.0),
        ..plan
    };

    let mut harness = Harness::warmed_up(limited(each_minute()));
    check(&harness, None, false);
    assert!(!harness.engine.exceeds_max_latency("no such skill"));
    // Slower than usual, but under the limit.
    harness.run(10 * MINUTE, |_, _| pass(1500.0));
    check(&harness, Some(Reason::Slow), false);
    harness.run(10 * MINUTE, |_, _| pass(3000.0));
    check(&harness, Some(Reason::Slow), true);
    // Its last passes are still over the limit, but the outage matters more.
    harness.run(10 * MINUTE, |_, _| fail(Reason::Error));
    check(&harness, Some(Reason::Error), false);

    // For a skill that is not probed, routers' reports are held against the limit.
    let mut harness = Harness::new([limited(unprobed())]);
    let mut slow = CallStats::default();
    slow.record(CallOutcome::Ok, Some(3000.0), 10);
    harness.traffic(5 * MINUTE, &[("x", slow)]);
    check(&harness, Some(Reason::Slow), true);
    slow.record(CallOutcome::Error, None, 10);
    harness.traffic(5 * MINUTE, &[("x", slow)]);
    check(&harness, Some(Reason::Flaky), false);
}

#[test]
fn a_low_success_rate_is_listed_and_an_outage_is_not() {
    let mut harness = Harness::warmed_up(each_minute());
    harness.run(3 * HOUR, |_, at| {
        if at < HOUR {
            fail(Reason::Error)
        } else {
            pass(300.0)
        }
    });
    assert!(
        !harness
            .effects
            .iter()
            .any(|(_, effect)| matches!(effect, EngineEffect::Concern(..)))
    );
    let mut probes = 0;
    harness.run(24 * HOUR, |_, _| {
        probes += 1;
        if probes % 14 == 0 {
            fail(Reason::Error)
        } else {
            pass(2500.0)
        }
    });
    assert_eq!(
        harness
            .effects
            .iter()
            .filter(|(_, effect)| matches!(effect, EngineEffect::Concern(..)))
            .count(),
        1
    );
    assert_eq!(
        harness.listed(),
        [ConcernKind::Success, ConcernKind::Latency]
    );
}

#[test]
fn usage_is_judged_by_the_day_and_only_while_routers_report() {
    let mut harness = Harness::new([unprobed()]);
    let mut live = |days: i64, offered: f64, ok: u32| {
        for minute in 0..days * 24 * 60 {
            harness.now += MINUTE;
            if minute % 60 == 0 && offered > 0.0 {
                let mut stats = calls([ok, 0, 0]);
                stats.offered = offered;
                harness
                    .engine
                    .handle_reported_calls(harness.now, "a", "x", &stats);
            }
            harness.engine.handle_tick(harness.now);
        }
        harness.listed()
    };
    assert_eq!(live(20, 10.0, 5), []);
    assert_eq!(live(3, 10.0, 1), [ConcernKind::Chosen]);
    assert_eq!(live(3, 1.0, 1), [ConcernKind::Offered]);
    assert!(!live(30, 0.0, 0).contains(&ConcernKind::Unused));
    assert!(!live(12, 1.0, 0).contains(&ConcernKind::Unused));
    assert!(live(2, 1.0, 0).contains(&ConcernKind::Unused));
}

#[test]
fn the_network_gets_a_minute_to_come_back_after_a_sleep() {
    let mut harness = Harness::warmed_up(each_minute());
    harness.now += 8 * HOUR;
    harness.engine.handle_clock_jump(harness.now, 8 * HOUR);
    harness.run(10 * MINUTE, |_, at| {
        if at < 50 * SECOND {
            fail(Reason::Unreachable)
        } else {
            pass(300.0)
        }
    });
    assert_eq!(harness.status_changes(), ["a unknown stale", "a normal"]);
    harness.run(10 * MINUTE, |_, _| fail(Reason::Unreachable));
    assert_eq!(harness.status_changes(), ["a faulty unreachable"]);
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn no_reports_make_a_probed_skill_faulty_or_any_record_unreadable(
        is_probed: bool,
        reports in prop::collection::vec(
            (0..40_u8, any::<[u16; 3]>(), any::<bool>(), -HOUR.as_millis()..HOUR.as_millis()),
            0..60,
        ),
    ) {
        let mut harness = Harness::new([if is_probed { each_minute() } else { unprobed() }]);
        for (router, mut counts, has_successes, wait_ms) in reports {
            counts[0] *= u16::from(has_successes);
            harness.now += Duration::from_millis(wait_ms);
            let calls = calls(counts.map(u32::from));
            harness.engine.handle_reported_calls(harness.now, "a", &router.to_string(), &calls);
            harness.engine.handle_tick(harness.now);
            let record = harness.record("a");
            let is_faulty = record.status == Status::Faulty;
            prop_assert!(!(is_faulty && (is_probed || counts[0] > 0)));
            prop_assert_eq!(record.routable, !is_faulty || record.trial.is_some());
            prop_assert!(record.metrics.calls_per_min >= Some(0.0));
            let stored = serde_json::to_string(harness.engine.state("a").unwrap()).unwrap();
            prop_assert!(serde_json::from_str::<SkillState>(&stored).is_ok());
        }
    }
}
