//! Follows one skill's counts through good and bad times.

use proptest::prelude::*;

use super::*;

fn minute(n: i64) -> Timestamp {
    Timestamp::from_millis(0) + Duration::from_days(10) + Duration::from_mins(n)
}

fn report(ledger: &mut ImpactLedger, at: i64, calls: u64, failed: u64) {
    let counts = ImpactCounts {
        calls,
        failed,
        ..ImpactCounts::default()
    };
    ledger.track(&"a".into());
    ledger.add(minute(at), &"a".into(), counts);
}

fn assert_shows(ledger: &mut ImpactLedger, at: i64, since: i64, counts: [u64; 2]) {
    ledger.expire(minute(at));
    let impact = ledger.of(minute(at), "a").unwrap();
    assert_eq!(impact.since, minute(since).to_datetime());
    assert_eq!([impact.counts.calls, impact.counts.failed], counts);
}

#[test]
fn a_problem_counts_from_the_failures_that_showed_it_until_it_ends() {
    let mut ledger = ImpactLedger::new(minute(0));
    report(&mut ledger, 1, 1, 1);
    report(&mut ledger, 2, 100, 0);
    report(&mut ledger, 3, 5, 5);
    assert_shows(&mut ledger, 3, 0, [106, 6]);
    ledger.note_status("a", Status::Degraded, minute(4));
    report(&mut ledger, 5, 2, 0);
    ledger.note_status("a", Status::Faulty, minute(6));
    assert_shows(&mut ledger, 600, 3, [7, 5]);

    report(&mut ledger, 600, 1, 1);
    ledger.note_status("a", Status::Normal, minute(601));
    assert_shows(&mut ledger, 602, 540, [1, 1]);
    ledger.note_status("a", Status::Faulty, minute(603));
    assert_eq!(ledger.of(minute(603), "a"), None);
}

#[test]
fn a_quiet_skill_takes_no_room_and_each_change_is_told_once() {
    let mut ledger = ImpactLedger::new(minute(0));
    ledger.note_status("b", Status::Faulty, minute(0));
    report(&mut ledger, 1, 1, 0);
    report(&mut ledger, 2, 1, 0);
    for at in [2, 65] {
        ledger.expire(minute(at));
        assert_eq!(ledger.poll_changed().as_deref(), Some("a"));
        assert_eq!(ledger.poll_changed(), None);
    }
    assert!(ledger.skills.is_empty());
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn saved_is_all_that_was_reported_since_the_time_that_it_gives(
        gaps in prop::collection::vec(0..300_i64, 1..60),
    ) {
        let mut ledger = ImpactLedger::new(minute(0));
        let (mut now, mut times) = (0, Vec::new());
        for gap in gaps {
            now += gap;
            times.push(minute(now).to_datetime());
            ledger.add_saved(minute(now), ImpactCounts { avoided: 1, ..ImpactCounts::default() });
            let saved = ledger.saved(minute(now));
            let expected = times.iter().filter(|at| **at >= saved.since).count();
            prop_assert_eq!(saved.avoided, expected as u64);
            prop_assert!(saved.since > minute(now - 24 * 60 - 15).to_datetime());
        }
    }
}
