//! What agents met, from the routers to the API: calls that failed, were avoided or failed over.

use std::time::Duration;

use skillwatch::client::{CallOutcome, Client};

use crate::support::gateway::*;
use crate::support::*;

/// A skill's calls, and how many failed, were avoided and failed over.
fn counts(skill: &Value) -> Value {
    let keys = ["calls", "failed", "avoided", "failed_over"];
    keys.iter()
        .map(|key| skill["impact"][key].clone())
        .collect()
}

async fn until_counts(daemon: &Daemon<'_>, skill: &str, expected: [u64; 4]) {
    until(&format!("{skill} to count {expected:?}"), async || {
        counts(&daemon.record(skill).await) == json!(expected)
    })
    .await;
}

async fn saved(daemon: &Daemon<'_>) -> Value {
    let saved = &daemon.overview().await["daemon"]["saved"];
    json!([saved["avoided"], saved["failed_over"]])
}

async fn until_routers(daemon: &Daemon<'_>, count: usize) -> Value {
    until_some("the routers to be listed", async || {
        let routers = daemon.overview().await["daemon"]["routers"].take();
        (routers.as_array().unwrap().len() == count).then_some(routers)
    })
    .await
}

#[tokio::test]
async fn a_gateway_counts_each_call_once() {
    let http = Http::start().await;
    let project = Project::new(json!([
        http.skill("weather", json!({"fallbacks": ["spare"]})),
        http.skill("once", json!({"fallbacks": ["spare"], "interval": "1h"})),
        http.skill("spare", json!({})),
        http.skill("invoices", json!({})),
    ]));
    http.answer("weather", 500, json!({}));
    http.answer("invoices", 500, json!({}));
    project.configure(json!({"gateway": {"tools": "search"}}));
    let daemon = project.start().await;
    for skill in ["weather", "invoices"] {
        until("a fault", async || {
            daemon.record(skill).await["status"] == "faulty"
        })
        .await;
    }
    let client = McpClient::stdio(&project).await;
    assert_eq!(until_routers(&daemon, 1).await[0]["kind"], "gateway");

    for _ in 0..3 {
        assert_ne!(
            client.call_found("weather", json!({})).await["isError"],
            true
        );
    }
    assert_eq!(
        client.call_found("invoices", json!({})).await["isError"],
        true
    );
    client.search("my invoices").await;
    http.answer("once", 500, json!({}));
    assert_ne!(client.call_found("once", json!({})).await["isError"], true);

    until_counts(&daemon, "once", [1, 1, 0, 1]).await;
    until_counts(&daemon, "spare", [4, 0, 0, 0]).await;
    until_counts(&daemon, "weather", [0, 0, 3, 3]).await;
    until_counts(&daemon, "invoices", [0, 0, 2, 0]).await;
    assert_eq!(saved(&daemon).await, json!([2, 4]));
    let router = &until_routers(&daemon, 1).await[0];
    assert_eq!([&router["calls"], &router["failed"]], [5, 1]);
    let metrics = reqwest::get(project.web_url("/metrics")).await.unwrap();
    let metrics = metrics.text().await.unwrap();
    assert_has(&metrics, "skillwatch_avoided_calls_total 2\n");
    assert_has(&metrics, "skillwatch_failed_over_calls_total 4\n");
    assert_has(&metrics, "skillwatch_reported_failures_total 1\n");
}

#[tokio::test]
async fn polling_and_anonymous_reports_save_nothing_and_an_open_page_sees_real_calls() {
    let http = Http::start().await;
    let project = Project::new(
        ["a", "b", "c"]
            .map(|name| http.skill(name, json!({})))
            .into(),
    );
    http.answer("a", 500, json!({}));
    http.answer("b", 500, json!({}));
    let daemon = project.start().await;
    let stranger = async_nats::connect(project.nats_url()).await.unwrap();
    let claim = json!({"router": "stranger", "avoided": {"a": 9}, "presence": {},
        "calls": [{"skill": "c", "outcome": "ok"}]});
    let sent = stranger.publish("skillwatch.report", claim.to_string().into());
    sent.await.unwrap();
    until("the claim to be read", async || {
        daemon.overview().await["daemon"]["reports"]["anonymous"] == 1
    })
    .await;

    let client = Client::connect(&project.nats_url()).await.unwrap();
    let reporter = client.reporter("chat");
    until("the faults", async || client.rank(["a", "b", "c"]) == ["c"]).await;
    for _ in 0..5000 {
        client.rank(["a", "b", "c"]);
    }
    assert_eq!(until_routers(&daemon, 1).await[0]["name"], "chat");
    assert_eq!(daemon.record("a").await.get("impact"), None);

    let mut events = reqwest::get(project.web_url("/api/v1/events"))
        .await
        .unwrap();
    events.chunk().await.unwrap();
    for _ in 0..2 {
        reporter.report("c", CallOutcome::Ok, Duration::from_millis(5));
    }
    let mut text = String::new();
    until("an event with the figures", async || {
        text += &String::from_utf8_lossy(&events.chunk().await.unwrap().unwrap());
        text.contains(r#""calls":0,"failed":0,"avoided":2,"failed_over":0"#)
    })
    .await;
    until_counts(&daemon, "b", [0, 0, 2, 0]).await;
    assert_eq!(saved(&daemon).await, json!([2, 0]));
    let detail = project.run(&["status", "a", "--json"]).await.json();
    assert_eq!(counts(&detail["skills"][0]), json!([0, 0, 2, 0]));

    reporter.close().await;
    until_routers(&daemon, 0).await;
}

#[tokio::test]
async fn every_node_of_a_fleet_gives_the_same_figures() {
    let (http, nats) = (Http::start().await, Nats::started().await);
    let skills = ["a", "b"].map(|name| http.skill(name, json!({})));
    let settings = json!({"nats": {"url": nats.url()}});
    let projects = ["one", "two"].map(|name| fleet::node(name, &skills, settings.clone()));
    let daemons = fleet::start_all(&projects).await;
    let reporter = Client::connect(&nats.url()).await.unwrap().reporter("chat");
    for daemon in &daemons {
        until_routers(daemon, 1).await;
    }
    reporter.avoided(["a", "b"]);
    reporter.report("b", CallOutcome::Error, Duration::from_millis(5));
    reporter.failed_over("b");
    for daemon in &daemons {
        until_counts(daemon, "a", [0, 0, 1, 0]).await;
        until_counts(daemon, "b", [1, 1, 1, 1]).await;
        until("the totals", async || saved(daemon).await == json!([1, 1])).await;
    }
}
