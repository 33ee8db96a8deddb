//! Tests changes to more skills than the daemon takes in at one step. Their speed is measured by
//! benches/growth.py.

use rustix::process::Signal;

use crate::support::*;

const COUNT: usize = 300;

/// A registry's list, in which each skill asks for `required`.
fn list(verb: &str, required: &[&str]) -> Value {
    let skill = |n| {
        json!({
            "name": format!("{verb}_{n}"),
            "description": format!("Finds the orders of branch b{n} in town t{n}."),
            "input_schema": {"type": "object", "required": required},
        })
    };
    (0..COUNT).map(skill).collect()
}

async fn records_with(daemon: &Daemon<'_>, reason: &str) -> Vec<Value> {
    let mut records = daemon.overview().await["skills"]
        .as_array()
        .unwrap()
        .clone();
    records.retain(|record| record["reason"] == reason);
    records
}

async fn until_all_have(daemon: &Daemon<'_>, reason: &str) {
    until(&format!("every skill to have `{reason}`"), async || {
        records_with(daemon, reason).await.len() == COUNT
    })
    .await;
}

#[tokio::test]
async fn every_skill_of_a_long_list_follows_its_changes_through_reloads_and_a_crash() {
    let http = Http::start().await;
    http.answer("list", 503, json!({}));
    http.answer("hook", 200, json!({}));
    let project = Project::new(json!([]));
    project.configure(json!({
        "sources": {"team": {"registry": format!("{}/list", http.url)}},
        "alerts": {"group_wait": "1s", "webhooks": {"ops": {"url": format!("{}/hook", http.url)}}},
    }));
    let daemon = project.start().await;
    assert_has(
        daemon.output(),
        "watching 1 source, whose skills are yet to be listed",
    );
    http.answer("list", 200, list("get", &[]));
    daemon
        .until_it_says("every source is listed; watching 300 skills and 1 source")
        .await;
    assert_eq!(records_with(&daemon, "no_call").await.len(), COUNT);

    http.answer("list", 200, list("get", &["branch"]));
    for _ in 0..3 {
        daemon.reload().await;
    }
    until_all_have(&daemon, "drift").await;
    // Its answer shows that all before it is on disk.
    assert_has(
        project.run(&["accept", "get_0"]).await.stdout,
        "get_0: accepted",
    );
    daemon.signal(Signal::KILL);
    drop(daemon);
    until("the daemon's end", async || {
        project.run(&["status"]).await.code == 3
    })
    .await;
    let daemon = project.start().await;
    assert_eq!(records_with(&daemon, "drift").await.len(), COUNT - 1);

    http.answer("list", 200, list("find", &["branch"]));
    until_all_have(&daemon, "removed").await;
    assert_has(
        &daemon.record("get_7").await["message"],
        "it is probably `find_7` now",
    );
    let accepted = project.run(&["accept", "get_*"]).await.stdout;
    assert_eq!(accepted.matches("it is no longer watched").count(), COUNT);
    let overview = daemon.overview().await;
    assert_eq!(overview["skills"].as_array().unwrap().len(), COUNT);
}

#[tokio::test]
async fn a_reload_is_announced_only_once_every_skill_has_its_new_definition() {
    let skills = |keys: Value| -> Value {
        let skill = |n| {
            let mut skill = keys.clone();
            skill["name"] = format!("s{n}").into();
            skill
        };
        (0..COUNT).map(skill).collect()
    };
    let project = Project::new(skills(json!({})));
    let daemon = project.start().await;
    project.set_skills(&skills(json!({"enabled": false})));
    daemon.reload().await;
    assert_eq!(records_with(&daemon, "disabled").await.len(), COUNT);
    project.set_skills(&json!([]));
    daemon.reload().await;
    assert_eq!(daemon.overview().await["skills"], json!([]));
}

#[tokio::test]
async fn every_unknown_name_is_an_error_and_the_first_get_a_suggestion() {
    let skill = |n| json!({"name": format!("order{n}"), "fallbacks": format!("ordre{n}")});
    let project = Project::new((0..COUNT).map(skill).collect());
    let report = project.run(&["validate"]).await.stdout;
    assert_eq!(report.matches("there is no skill").count(), COUNT);
    assert_has(&report, "`ordre7`; did you mean `order7`?");
    assert_has(&report, "`ordre299`; check its spelling");
}
