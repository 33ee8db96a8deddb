//! Runs clients/vectors.json, which holds the clients in all languages to the same rules.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::batch::PendingReport;
use super::redact::redact_error;
use super::{CallDetails, CallOutcome, View};
use crate::wire::{MAX_ERROR_CHARS, ReportedCall, decode_key, encode_key, is_trace_id};

fn vectors(section: &str) -> Value {
    let all: Value = serde_json::from_str(include_str!("../../clients/vectors.json")).unwrap();
    all[section].clone()
}

fn read<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Takes one step of a scenario, and gives what it found if it is a question.
fn take_step(view: &mut View, step: &Value, base: &Value, now: Instant) -> Option<Value> {
    let mut fields = step.as_object().unwrap().iter();
    let is_argument = |key: &str| ["expect", "caller", "outcome"].contains(&key);
    let (kind, value) = fields.find(|(key, _)| !is_argument(key)).unwrap();
    match kind.as_str() {
        "at_ms" => {}
        "put" => {
            let mut record = base.clone();
            for (key, field) in value.as_object().unwrap() {
                record[key] = field.clone();
            }
            view.put(read(&record));
        }
        "remove" => view.remove(text(value)),
        "heartbeat" => view.heartbeat(read(value), now),
        "node_left" => view.node_left(text(value)),
        "begin_new_watch" => view.begin_new_watch(),
        "drop_unconfirmed" => view.drop_unconfirmed(),
        "expect_elections" => view.expect_elections(now),
        "report" => view.note_call(text(value), read(&step["outcome"])),
        "rank" => return Some(json!(view.rank(read::<Vec<String>>(value), now))),
        "take_avoided" => return Some(json!(view.take_avoided(text(value)))),
        "pick" => return Some(json!(view.pick(text(value), text(&step["caller"]), now))),
        "is_live" => return Some(json!(view.has_live_node(now))),
        "skills" => return Some(view.skills().collect()),
        "lookup" => {
            let standing = view.lookup(text(value), now);
            return Some(json!({"status": standing.status, "routable": standing.routable}));
        }
        _ => panic!("{step} is no step"),
    }
    None
}

#[test]
fn views() {
    let views = vectors("views");
    for case in list(&views["cases"]) {
        let mut view = View::default();
        let start = Instant::now();
        let mut now = start;
        for (index, step) in list(&case["steps"]).iter().enumerate() {
            if let Some(ms) = step["at_ms"].as_u64() {
                now = start + Duration::from_millis(ms);
            }
            let found = take_step(&mut view, step, &views["record"], now);
            let mut expected = ["expect", "is_live", "skills"].into_iter();
            let expected = expected.find_map(|key| step.get(key));
            assert_eq!(found.as_ref(), expected, "{}, step {index}", case["name"]);
        }
    }
}

#[test]
fn keys() {
    let keys = vectors("keys");
    for case in list(&keys["cases"]) {
        assert_eq!(encode_key(text(&case["name"])), case["key"]);
        assert_eq!(decode_key(text(&case["key"])), read(&case["name"]));
    }
    for key in list(&keys["invalid"]) {
        assert_eq!(decode_key(text(key)), None);
    }
}

#[test]
fn errors_and_trace_ids() {
    for case in list(&vectors("errors")["cases"]) {
        assert_eq!(redact_error(text(&case["text"])), read(&case["expect"]));
    }
    let ids = vectors("trace_ids");
    assert!(list(&ids["valid"]).iter().map(text).all(is_trace_id));
    assert!(!list(&ids["invalid"]).iter().map(text).any(is_trace_id));
}

#[test]
fn batches() {
    for case in list(&vectors("batches")["cases"]) {
        let mut batch = PendingReport::default();
        for call in list(&case["calls"]) {
            let details = CallDetails {
                error: call["error"].as_str(),
                trace_id: call["trace_id"].as_str(),
            };
            let (skill, latency_ms) = (text(&call["skill"]), call["latency_ms"].as_f64());
            for _ in 0..call["times"].as_u64().unwrap_or(1) {
                batch.add_call(skill, read(&call["outcome"]), latency_ms, details);
            }
        }
        for skill in list(&case["offers"]).iter().flat_map(list) {
            batch.add_offer(text(skill));
        }
        let (mut calls, mut offered) = (Vec::new(), BTreeMap::new());
        for report in batch.into_reports("r") {
            calls.extend(report.calls);
            offered.extend(report.offered);
        }
        let expected: Vec<ReportedCall> = read(&case["expect_calls"]);
        assert_eq!(calls.len(), expected.len(), "{calls:?}");
        assert!(expected.iter().all(|it| calls.contains(it)), "{calls:?}");
        assert_eq!(json!(offered), case["expect_offered"]);
    }
}

#[test]
fn turns() {
    for case in list(&vectors("turns")["cases"]) {
        let mut batch = PendingReport::default();
        for skills in list(&case["avoided"]) {
            batch.add_avoided(list(skills).iter().map(text));
        }
        for skill in list(&case["failed_over"]) {
            batch.add_failed_over(text(skill), false);
        }
        assert_eq!(json!(batch.into_reports("router")), case["expect"]);
    }
}

#[test]
fn floods() {
    let floods = vectors("floods");
    for case in list(&floods["cases"]) {
        let error = text(&case["error_fill"]).repeat(read(&case["error_times"]));
        let fill = text(&case["name_fill"]).repeat(read(&case["name_times"]));
        let details = CallDetails {
            error: Some(&error),
            trace_id: None,
        };
        let mut batch = PendingReport::default();
        for number in 0..read::<usize>(&case["skills"]) {
            let skill = format!("{number}{fill}");
            batch.add_call(&skill, CallOutcome::Error, Some(5.0), details);
            batch.add_offer(&skill);
        }
        let (mut calls, mut offers) = (0, 0);
        for report in batch.into_reports("r") {
            let bytes = serde_json::to_vec(&report).unwrap().len();
            assert!(bytes <= read::<usize>(&floods["max_message_bytes"]));
            calls += report.calls.len();
            offers += report.offered.len();
        }
        assert_eq!([calls, offers], [read::<usize>(&case["expect_entries"]); 2]);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn an_error_becomes_one_short_line_without_its_token(before in "(?s).{0,250}") {
        let line = redact_error(&format!("{before} Zq7Zq7Zq7Zq7Zq7Zq7 end")).unwrap();
        prop_assert!(line.chars().count() <= MAX_ERROR_CHARS);
        prop_assert!(!line.contains(char::is_control) && !line.contains("Zq7"));
    }
}
