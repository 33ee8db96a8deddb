//! What a pin records and masks, and which differences from it are reported.

use serde_json::{Value, json};

use super::{NOW, lines};
use crate::drift::declared::ValidatedOutput;
use crate::drift::{CaseRecording, PinnedCase};
use crate::model::DriftRules;
use crate::wire::Severity;

#[test]
fn a_pin_masks_a_time_only_if_it_is_near_or_moves() {
    let differs = |rules: &DriftRules, before: Value, after: Value| {
        let pin = PinnedCase::record(
            CaseRecording {
                params: json!({}),
                is_generated: false,
                outputs: &[before.clone(), before],
                has_several_blocks: false,
            },
            rules,
            false,
            NOW,
        );
        !pin.changes_to(&after, ValidatedOutput::NO_SCHEMA, rules)
            .is_empty()
    };
    let usual = DriftRules::default();
    for (before, after) in [
        (
            json!({"deadline": "2025-01-31"}),
            json!({"deadline": "2025-01-04"}),
        ),
        (
            json!({"expires": "2027-06-01T09:00:00Z"}),
            json!({"expires": "2027-06-01T10:00:00Z"}),
        ),
        (
            json!({"opens": "09:00", "closed_on": "Monday"}),
            json!({"opens": "10:00", "closed_on": "Monday"}),
        ),
        (
            json!({"signed": 1_780_000_000}),
            json!({"signed": 1_780_003_600}),
        ),
        (
            json!("On 2026-12-31 it was due 3 March 2024"),
            json!("On 2027-02-01 it was due 4 March 2024"),
        ),
    ] {
        assert!(differs(&usual, before.clone(), after), "{before}");
    }
    let today = json!({"day": "31/12/2026", "forecast": ["2027-01-09"]});
    let later = json!({"day": "05/03/2027", "forecast": ["2027-03-14"]});
    assert!(!differs(&usual, today.clone(), later.clone()));
    assert!(!differs(
        &usual,
        json!("On 2026-12-31 it was due 3 March 2024"),
        json!("On 2027-02-01 it was due 3 March 2024")
    ));
    assert!(differs(
        &DriftRules {
            unmask: vec!["$.forecast".parse().unwrap()],
            ..usual
        },
        today,
        later
    ));
}

#[test]
fn a_pins_items_are_matched_by_identity_and_plain_values_in_any_order() {
    let changes = |rules: &DriftRules, before: Value, after: Value| {
        lines(&pinned(true, |_| before.clone()).changes_to(
            &after,
            ValidatedOutput::NO_SCHEMA,
            rules,
        ))
    };
    let usual = DriftRules::default();
    let item = |id: u32, price: u32| json!({"id": id, "price": price});
    assert_eq!(
        changes(
            &usual,
            json!([item(2, 20), item(1, 10)]),
            json!([item(3, 30), item(2, 20), item(1, 11)])
        ),
        [
            "changed /output: 2 items became 3 items: 1 new, 0 gone",
            "changed /output/1/price: 10 became 11"
        ]
    );
    assert_eq!(
        changes(
            &usual,
            json!([item(2, 20), item(1, 10)]),
            json!([item(3, 30), item(2, 20)])
        ),
        ["changed /output: 2 items became 2 items: 1 new, 1 gone"]
    );
    assert_eq!(
        changes(
            &usual,
            json!({"tags": ["a", "b"]}),
            json!({"tags": ["b", "a"]})
        ),
        [""; 0]
    );
    let ordered = DriftRules {
        ordered: vec!["$.tags".parse().unwrap()],
        ..DriftRules::default()
    };
    assert_eq!(
        changes(
            &ordered,
            json!({"tags": ["a", "b"]}),
            json!({"tags": ["b", "a"]})
        )
        .len(),
        1
    );
    assert_eq!(changes(&usual, json!("a\nb"), json!("b\na")).len(), 1);
}

/// A pin of five outputs, as it is read back from a lock file.
fn pinned(keeps_values: bool, output: impl Fn(usize) -> Value) -> PinnedCase {
    let case = PinnedCase::record(
        CaseRecording {
            params: json!({}),
            is_generated: false,
            outputs: &(0..5).map(output).collect::<Vec<_>>(),
            has_several_blocks: false,
        },
        &DriftRules::default(),
        keeps_values,
        NOW,
    );
    serde_json::from_str(&json!(case).to_string()).unwrap()
}

#[test]
fn a_pin_holds_no_data_and_masks_what_moves() {
    let output = |n: usize, total: u32| {
        json!({
            "customer": "Ada Lovelace", "by_mail": {"ada@example.com": 3}, "total": total, "calls": n, "request_id": "abc",
            "day": if n < 9 { "Thursday" } else { "Friday" }, "is_dst": n >= 9, "seen": NOW.as_millis() / 1000 + (n / 9) as i64,
            "text": format!("Total {total} for job{n}x at 2026-12-{} 10:00:00\nsecond line", 10 + n / 9),
            "set": if n.is_multiple_of(2) { "{'a', 'b'}" } else { "{'b', 'a'}" }, "list": if n.is_multiple_of(2) { [1, 2] } else { [2, 1] },
        })
    };
    let pin = pinned(false, |n| output(n, 42));
    assert!(!json!(pin).to_string().to_lowercase().contains("ada"));
    assert_eq!(pin.masked.len(), 8, "{:?}", pin.masked);
    assert_eq!(
        pin.changes_to(
            &output(99, 42),
            ValidatedOutput::NO_SCHEMA,
            &DriftRules::default()
        ),
        []
    );
    let changed = pin.changes_to(
        &output(99, 43),
        ValidatedOutput::NO_SCHEMA,
        &DriftRules::default(),
    );
    assert_eq!(
        changed
            .iter()
            .map(|change| &*change.path)
            .collect::<Vec<_>>(),
        ["/output/text/0", "/output/total"]
    );
}

#[test]
fn the_users_rules_loosen_a_pin() {
    let pin = pinned(
        true,
        |_| json!({"price": 100, "tags": [{"t": "a"}, {"t": "b"}], "debug": {"n": 1}}),
    );
    let changed = json!({"price": 100.5, "tags": [{"t": "b"}, {"t": "a"}]});
    let worst = |rules: &DriftRules| {
        lines(
            &pin.changes_to(&changed, ValidatedOutput::NO_SCHEMA, rules)
                .into_iter()
                .filter(|change| change.severity > Severity::Compatible)
                .collect::<Vec<_>>(),
        )
    };
    let mut rules = DriftRules::default();
    assert_eq!(worst(&rules).len(), 3);
    rules.ignore.push("$.debug".parse().unwrap());
    rules.unordered.push("$.tags".parse().unwrap());
    assert_eq!(worst(&rules), ["changed /output/price: 100 became 100.5"]);
    assert_eq!(
        worst(&DriftRules {
            may_differ: 0.3,
            ..rules.clone()
        })
        .len(),
        1
    );
    assert_eq!(
        worst(&DriftRules {
            may_differ: 0.34,
            ..rules.clone()
        }),
        [""; 0]
    );
    for (tolerance, left) in [("1%", 0), ("0.5", 0), ("0.4", 1)] {
        assert_eq!(
            worst(&DriftRules {
                tolerance: tolerance.to_owned().try_into().ok(),
                ..rules.clone()
            })
            .len(),
            left
        );
    }
}

#[test]
fn a_pin_sees_into_single_items_and_maps_keyed_by_data() {
    let differences = [
        (
            json!([{"sku": "A", "price": 2}, {"sku": "B", "price": 3}]),
            json!([{"sku": "A", "price": 2}, {"sku": "B"}]),
        ),
        (
            json!([{"a": {"b": 1}}, {"a": {"b": 2}}]),
            json!([{"a": {"b": 1}}, {"a": null}]),
        ),
        (
            json!({"2020-01-01": 1.1, "2020-01-02": 1.2}),
            json!({"2020-01-01": 110, "2020-01-02": 120}),
        ),
        (json!({"rates": {"2020-01-01": 1.1}}), json!({"rates": {}})),
        (
            json!({"u1001": "admin", "u1002": "viewer"}),
            json!({"u1001": "viewer", "u1002": "admin"}),
        ),
        (
            json!({"Ada Lovelace": {"age": 36}}),
            json!({"Ada Byron": {"age": 36}}),
        ),
    ];
    for (before, after) in differences {
        let pin = pinned(false, |_| before.clone());
        assert!(!json!(pin).to_string().contains("Ada"));
        assert_eq!(
            pin.changes_to(&before, ValidatedOutput::NO_SCHEMA, &DriftRules::default()),
            []
        );
        let changes = pin.changes_to(&after, ValidatedOutput::NO_SCHEMA, &DriftRules::default());
        assert!(
            changes
                .iter()
                .any(|change| change.severity >= Severity::Changed),
            "{before}"
        );
    }
    let today = NOW.to_datetime();
    let [day, minute] = ["%F", "%-M"].map(|form| today.format(form).to_string());
    let pin = pinned(
        false,
        |_| json!({"visits": {&day: 5}, "hour": 9, "minute": minute.parse::<u8>().unwrap()}),
    );
    assert_eq!(pin.masked.len(), 3);
    assert_eq!(
        pin.changes_to(
            &json!({"visits": {"2031-01-01": 9}, "hour": 1, "minute": 61}),
            ValidatedOutput::NO_SCHEMA,
            &DriftRules::default()
        ),
        []
    );
}
