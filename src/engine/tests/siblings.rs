//! Scenarios with several skills from one source, which take turns and share evidence.

use super::*;

/// `count` siblings with an interval of five minutes, which have passed for an hour.
fn warmed_up(count: usize) -> Harness {
    let tool = |plan| Plan {
        source: Some("s/*".into()),
        cadence: Cadence::Every(5 * MINUTE),
        ..plan
    };
    let mut harness = Harness::new(skills_each_minute(count, tool));
    harness.run(HOUR, |_, _| pass(100.0));
    harness
}

fn longest_gap(times: &[Duration]) -> Duration {
    times
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .max()
        .unwrap()
}

#[test]
fn they_take_turns_and_none_is_probed_more_often_than_its_interval() {
    let mut harness = warmed_up(5);
    let times: Vec<_> = harness.probes.iter().map(|(at, _)| *at).collect();
    assert!(longest_gap(&times) <= 62 * SECOND, "{times:?}");
    assert_eq!(
        harness.run(10 * HOUR, |_, _| pass(100.0)).probes.len(),
        5 * 120
    );
}

#[test]
fn one_that_gives_no_evidence_takes_up_no_turn() {
    let answer = |skill: &str, _| match skill {
        "s0" | "s1" => pass(100.0),
        _ => Verdict::Skipped(Hold::new(Reason::NeedsParams, "")).into(),
    };
    let mut harness = warmed_up(10);
    harness.run(HOUR, answer).run(HOUR, answer);
    let mut times = [harness.probe_times("s0"), harness.probe_times("s1")].concat();
    times.sort_unstable();
    assert!(longest_gap(&times) <= 151 * SECOND, "{times:?}");
}

#[test]
fn an_outage_of_a_large_source_reaches_all_at_once_and_so_does_its_end() {
    let mut harness = warmed_up(100);
    assert_eq!(
        harness
            .run(MINUTE, |_, _| fail(Reason::Unreachable))
            .status_records()
            .len(),
        100
    );
    harness.run(HOUR, |_, _| fail(Reason::Unreachable));
    assert_eq!(
        harness
            .run(MINUTE, |_, _| pass(100.0))
            .status_records()
            .len(),
        100
    );
}

#[test]
fn one_broken_skill_takes_no_other_with_it() {
    let answer = |skill: &str, _| {
        if skill == "s3" {
            fail(Reason::Timeout)
        } else {
            pass(100.0)
        }
    };
    assert_eq!(
        warmed_up(5).run(5 * HOUR, answer).status_changes(),
        ["s3 faulty timeout"]
    );
}

#[test]
fn one_timeout_beside_a_broken_skill_is_chance_while_others_pass() {
    let mut harness = warmed_up(5);
    let mut probed = Vec::new();
    harness.run(HOUR, |skill, _| {
        probed.push(skill.to_owned());
        if skill == probed[0] || probed.len() == 4 {
            fail(Reason::Timeout)
        } else {
            pass(100.0)
        }
    });
    assert_ne!(probed[3], probed[0]);
    assert_eq!(
        harness.status_changes(),
        [format!("{} faulty timeout", probed[0])]
    );
}

#[test]
fn a_restart_beside_a_broken_skill_takes_no_other_with_it() {
    for restart_at in 0..60 {
        let mut harness = warmed_up(50);
        let restart = restart_at * SECOND..(restart_at + 10) * SECOND;
        let mut broken = None;
        harness.run(3 * MINUTE, |skill, at| {
            if skill == broken.get_or_insert_with(|| skill.to_owned()) {
                fail(Reason::Timeout)
            } else if restart.contains(&at) {
                refused()
            } else {
                pass(100.0)
            }
        });
        assert_eq!(
            harness.status_changes(),
            [format!("{} faulty timeout", broken.unwrap())],
            "with a restart after {restart_at} s"
        );
    }
}

#[test]
fn one_refusal_has_the_server_checked_for_all_its_tools() {
    let mut plans = skills_each_minute(3, |plan| Plan {
        role: PlanRole::Tool("s/*".into()),
        source: Some("s/*".into()),
        ..plan
    });
    plans[0].hold = Some(Hold::new(Reason::SideEffects, ""));
    plans.push(Plan {
        role: PlanRole::Listing {
            is_published: false,
        },
        ..Plan::every("s/*", HOUR)
    });
    let mut harness = Harness::new(plans);
    harness.run(5 * MINUTE, |_, _| pass(100.0));
    harness.run(MINUTE, |_, _| refused());
    let changes = harness.status_records();
    assert_eq!(changes.len(), 3);
    assert!(changes[2].0 - harness.probes[0].0 < 16 * SECOND);
}

#[test]
fn an_earlier_chance_failure_does_not_make_a_blip_an_outage() {
    const BLIP: Duration = Duration::from_millis(9500);
    for pause in [15 * SECOND, 30 * SECOND, 45 * SECOND] {
        // So many take turns three seconds apart, and several fail twice within the blip. Only its
        // length then tells it from an outage.
        let mut harness = warmed_up(100);
        let mut unlucky = None;
        harness.run(pause, |skill, _| {
            if unlucky.is_some() {
                return pass(100.0);
            }
            unlucky = Some(skill.to_owned());
            fail(Reason::Error)
        });
        assert!(
            harness.probe_times(&unlucky.unwrap()).len() > 1,
            "it has passed since"
        );
        assert_eq!(harness.status_changes(), [""; 0]);

        let mut failures = BTreeMap::<String, u32>::new();
        harness.run(5 * MINUTE, |skill, at| {
            if at >= BLIP {
                return pass(100.0);
            }
            *failures.entry(skill.to_owned()).or_default() += 1;
            fail(Reason::Error)
        });
        assert!(
            failures.values().filter(|count| **count > 1).count() > 1,
            "{failures:?}"
        );
        assert_eq!(
            harness.status_changes(),
            [""; 0],
            "after a pause of {pause:?}"
        );
    }
}

#[test]
fn coming_up_empty_is_a_failure_only_together_with_an_outage() {
    let empty = || Observation {
        is_empty: true,
        ..pass(100.0)
    };
    let outage = |skill: &str, _| {
        if skill == "s0" {
            empty()
        } else {
            fail(Reason::Error)
        }
    };
    let mut harness = warmed_up(5);
    assert_eq!(harness.run(HOUR, outage).status_records().len(), 5);
    assert_eq!(harness.record("s0").status, Status::Faulty);
    // The store is back, and really is empty.
    harness.run(
        HOUR,
        |skill, _| if skill == "s0" { empty() } else { pass(100.0) },
    );
    assert_eq!(harness.record("s0").status, Status::Normal);
    assert_eq!(harness.run(HOUR, outage).status_records().len(), 4);
}
