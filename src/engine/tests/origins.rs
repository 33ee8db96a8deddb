//! Scenarios with HTTP skills that share an origin, which may be a gateway to unrelated services.

use super::*;

fn on_origin(plan: Plan) -> Plan {
    Plan {
        target: "https://api.example.com".into(),
        has_origin: true,
        ..plan
    }
}

/// These skills on one origin, which have passed for five minutes.
fn warmed_up(plans: Vec<Plan>) -> Harness {
    let mut harness = Harness::new(plans.into_iter().map(on_origin));
    harness.run(5 * MINUTE, |_, _| pass(100.0));
    harness
}

fn origin_of(count: usize) -> Harness {
    warmed_up(skills_each_minute(count, |plan| plan))
}

fn number(skill: &str) -> usize {
    skill[1..].parse().unwrap()
}

/// The most probes that started within any five seconds of the last run.
fn busiest(harness: &Harness) -> usize {
    let mut counts = BTreeMap::<i64, usize>::new();
    for (at, _) in &harness.probes {
        *counts.entry(*at / (5 * SECOND)).or_default() += 1;
    }
    counts.into_values().max().unwrap()
}

#[test]
fn a_few_take_turns_even_if_only_some_name_the_default_port() {
    let mut plans = skills_each_minute(4, on_origin);
    plans[0].target = "https://api.example.com:443".into();
    let mut harness = Harness::new(plans);
    harness.run(5 * MINUTE, |_, _| pass(100.0));
    let probes = &harness.run(HOUR, |_, _| pass(100.0)).probes;
    assert_eq!(probes.len(), 4 * 60);
    assert!(probes.windows(2).all(|it| it[1].0 - it[0].0 == 15 * SECOND));
}

#[test]
fn one_that_outlasts_its_turn_keeps_its_interval() {
    let mut harness = warmed_up(skills_each_minute(5, |plan| Plan {
        cadence: Cadence::Every(SECOND),
        ..plan
    }));
    let answer = |skill: &str, _| pass(if skill == "s0" { 900.0 } else { 10.0 });
    harness.run(20 * MINUTE, answer).run(MINUTE, answer);
    for skill in ["s0", "s1"] {
        assert!((59..=61).contains(&harness.probe_times(skill).len()));
    }
}

#[test]
fn an_outage_reaches_all_soon_after_the_first_failure_and_so_does_its_end() {
    for count in [2, 5, 100] {
        for (failure, most) in [
            (refused(), 30 * SECOND),
            (fail(Reason::Error), 30 * SECOND),
            (fail(Reason::Timeout), 70 * SECOND),
        ] {
            let mut harness = origin_of(count);
            harness.run(3 * MINUTE, |_, _| failure.clone());
            let changes = harness.status_records();
            assert_eq!(changes.len(), count);
            assert!(changes.iter().all(|(_, it)| it.status == Status::Faulty));
            let took = changes[count - 1].0 - harness.probes[0].0;
            assert!(took <= most, "{count} took {took:?} for {failure:?}");

            harness.run(3 * MINUTE, |_, _| pass(100.0));
            let changes = harness.status_records();
            assert_eq!(changes.len(), count);
            // A probe that hung as the server came back still fails, and the next is a turn away.
            let most = if most > MINUTE { 90 * SECOND } else { most };
            let took = changes[count - 1].0 - harness.probes[0].0;
            assert!(took <= most, "{count} took {took:?} after {failure:?}");
        }
    }
}

#[test]
fn restarts_of_up_to_ten_seconds_stay_quiet() {
    for count in [2, 20, 200] {
        let mut harness = origin_of(count);
        for seconds in [1, 6, 10, 10] {
            let answer = |_: &str, at| {
                if at < seconds * SECOND {
                    refused()
                } else {
                    pass(100.0)
                }
            };
            let changes = harness.run(607 * SECOND, answer).status_changes();
            assert_eq!(changes, [""; 0], "{count} skills, {seconds} s");
        }
    }
}

#[test]
fn a_broken_service_takes_no_sibling_with_it_even_one_that_fails_by_chance() {
    for (count, broken) in [(2, 1), (3, 2), (10, 9), (100, 40)] {
        for reason in [Reason::Error, Reason::Timeout, Reason::Unreachable] {
            let mut has_failed = BTreeSet::new();
            let mut harness = origin_of(count);
            // The first probe of a few sound skills fails too.
            harness.run(10 * MINUTE, |skill, _| {
                let is_unlucky = number(skill) < broken + 2 && has_failed.insert(number(skill));
                if number(skill) < broken || is_unlucky {
                    fail(reason)
                } else {
                    pass(100.0)
                }
            });
            let records = harness.status_records();
            let blamed: BTreeSet<_> = records.iter().map(|(_, it)| number(&it.skill)).collect();
            assert_eq!(blamed, (0..broken).collect(), "{reason}");
        }
    }
}

#[test]
fn one_that_writes_or_is_rate_limited_gets_no_extra_probe_and_no_blame_without_one() {
    let mut plans = skills_each_minute(6, |plan| plan);
    plans[0].writes = true;
    for plan in &mut plans[..2] {
        plan.cadence = Cadence::Every(HOUR);
    }
    let mut harness = Harness::new(plans.into_iter().map(on_origin));
    harness.run(MINUTE, |skill, _| match skill {
        "s1" => throttled(None),
        _ => pass(100.0),
    });
    harness.run(15 * MINUTE, |_, at| {
        if at < 10 * MINUTE {
            refused()
        } else {
            pass(100.0)
        }
    });
    assert_eq!(harness.status_records().len(), 2 * 4);
    assert_eq!(harness.probe_times("s0"), []);
    assert_eq!(harness.probe_times("s1"), []);
}

#[test]
fn each_keeps_its_own_idea_of_a_blip() {
    let mut plans = skills_each_minute(6, |plan| plan);
    for plan in &mut plans[..2] {
        plan.cadence = Cadence::Every(SECOND);
    }
    plans[2].min_outage = Some(5 * MINUTE);
    let mut harness = warmed_up(plans);
    let mut blamed_after = |length: Duration| {
        harness.run(
            HOUR,
            |_, at| if at < length { refused() } else { pass(100.0) },
        );
        let records = harness.status_records();
        let blamed: BTreeSet<_> = records.iter().map(|(_, it)| number(&it.skill)).collect();
        Vec::from_iter(blamed)
    };
    assert_eq!(blamed_after(10 * SECOND), [0, 1]);
    assert_eq!(blamed_after(2 * MINUTE), [0, 1, 3, 4, 5]);
}

#[test]
fn thousands_go_down_and_come_back_without_a_burst_and_stay_spread_out() {
    const COUNT: usize = 2400;
    const USUAL: usize = COUNT / 12;
    let mut harness = origin_of(COUNT);
    for (answer, status) in [(refused(), Status::Faulty), (pass(100.0), Status::Normal)] {
        harness.run(3 * MINUTE, |_, _| answer.clone());
        let changes = harness.status_records();
        assert_eq!(changes.len(), COUNT);
        assert!(changes[COUNT - 1].0 < MINUTE);
        assert!(changes.iter().all(|(_, it)| it.status == status));
        assert!(busiest(&harness) <= 2 * USUAL, "{}", busiest(&harness));
    }
    harness.run(2 * MINUTE, |_, _| pass(100.0));
    assert!(busiest(&harness) <= USUAL * 3 / 2, "{}", busiest(&harness));
}

#[test]
fn those_that_waited_for_a_blip_to_end_are_followed_up() {
    let mut harness = origin_of(1200);
    // This one fails late in the blip, and stays broken.
    let mut broken = None;
    harness.run(50 * SECOND, |skill, at| {
        if at >= 5 * SECOND && broken.is_none() {
            broken = Some(skill.to_owned());
        }
        if at < 8 * SECOND || broken.as_deref() == Some(skill) {
            refused()
        } else {
            pass(100.0)
        }
    });
    let expected = format!("{} faulty unreachable", broken.unwrap());
    assert_eq!(harness.status_changes(), [expected]);
}

#[test]
fn skills_can_leave_or_move_in_the_middle_of_an_outage() {
    let mut harness = origin_of(300);
    harness.run(12 * SECOND, |_, _| refused());
    for number in (0..300).step_by(2) {
        let id = format!("s{number}");
        harness.engine.handle_removal(harness.now, &id);
    }
    harness.load([Plan::every("s1", MINUTE)]);
    let answer = |skill: &str, _| {
        if skill == "s1" {
            pass(100.0)
        } else {
            refused()
        }
    };
    harness.run(2 * MINUTE, answer);
    assert_eq!(harness.engine.unhealthy_skills().count(), 149);
    harness.run(3 * MINUTE, |_, _| pass(100.0));
    assert_eq!(harness.engine.unhealthy_skills().count(), 0);
}
