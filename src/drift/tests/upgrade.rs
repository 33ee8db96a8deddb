//! What is reported when a skill gets a new major version.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{NOW, lines};
use crate::check::{CallContext, HashKey, Redactor, ReplyHistory, classify_reply};
use crate::config::{LocatedManifest, Manifest, Settings, SkillBuilder};
use crate::drift::{CaseOutput, DriftReport, DriftTracker, RecordTypes, ReviewContext};
use crate::model::{FileLine, Skill};

fn skill_at(version: &str) -> Skill {
    let manifest = json!({"name": "a", "version": version, "call": {"command": ["a"]}});
    let place = FileLine {
        file: Path::new("").into(),
        line: 1,
    };
    let located = LocatedManifest::implied(Manifest::deserialize(manifest).unwrap(), place);
    SkillBuilder::new(&Settings::default()).build("a", &located)
}

fn review(tracker: &mut DriftTracker, skill: &Skill, reply: &Value) -> DriftReport {
    let params = &json!({});
    let call = CallContext {
        skill,
        params,
        history: ReplyHistory::default(),
    };
    let case = CaseOutput {
        params,
        is_generated: false,
        output: &classify_reply(Ok(reply.to_string().into_bytes().into()), &call).unwrap(),
    };
    let context = ReviewContext {
        redactor: &Redactor::default(),
        hash_key: HashKey::default(),
        record_types: &RecordTypes::declared_by(None),
        now: NOW,
    };
    tracker.review_outputs(skill, &[case], Vec::new(), context)
}

#[test]
fn a_late_probe_of_the_old_version_does_not_hide_what_the_new_one_changed() {
    let (old, new) = (skill_at("1.0.0"), skill_at("2.0.0"));
    let mut tracker = DriftTracker::default();
    tracker.review_contract(&old, None, &Redactor::default(), NOW);
    for _ in 0..20 {
        review(&mut tracker, &old, &json!({"total": 5}));
    }
    tracker.review_contract(&new, None, &Redactor::default(), NOW);
    review(&mut tracker, &old, &json!({"total": 5}));

    let report = review(&mut tracker, &new, &json!({"total": "5"}));
    let announced = lines(&report.unannounced);
    let expected = "breaking /output/total: number became string".to_owned();
    assert!(announced.contains(&expected), "{announced:?}");
    assert_eq!(report.degraded_reason, None);
}
