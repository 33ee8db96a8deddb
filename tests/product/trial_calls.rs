//! Tests a skill that is not probed: real calls make it faulty, and trial calls bring it back.

use std::time::Duration;

use skillwatch::client::{CallDetails, CallOutcome, Client};

use crate::support::gateway::*;
use crate::support::*;

const LATENCY: Duration = Duration::from_millis(20);

/// A project whose only skill, `pay`, writes. Its interval must play no part.
fn paying(http: &Http) -> Project {
    let keys = json!({"permission": "write", "interval": "1h"});
    Project::new(json!([http.skill("pay", keys)]))
}

#[tokio::test]
async fn failing_calls_make_a_skill_faulty_and_a_trial_after_a_restart_brings_it_back() {
    let (http, smtp) = tokio::join!(Http::start(), Smtp::start("none"));
    let project = paying(&http);
    project.configure(json!({"alerts": smtp.alerts()}));
    let daemon = project.start().await;
    let client = Client::connect(&project.nats_url()).await.unwrap();
    let reporter = client.reporter("chat-1");
    let details = CallDetails {
        error: Some("no <ledger> at\npostgres://app:hunter2@db"),
        trace_id: Some("4bf92f35"),
    };
    let fail = || reporter.report_with("pay", CallOutcome::Error, LATENCY, details);
    until("routers to leave it out", async || {
        fail();
        client.rank(["pay", "other"]) == ["other"]
    })
    .await;
    let cause = "from chat-1 failed: no <ledger> at postgres://[redacted]@db (trace 4bf92f35)";
    assert_has(&client.lookup("pay").record.unwrap().message, cause);
    assert_has(project.run(&["status", "pay"]).await.stdout, cause);
    let mail = smtp.until_mail(1).await;
    assert_has(mail["plain"].as_str().unwrap(), cause);
    assert_has(&mail["plain"], "skillwatch status pay");
    assert_has(&mail["html"], "no &lt;ledger&gt; at");

    let is_granted = async || client.rank(["pay", "other"]) == ["pay", "other"];
    until("a trial", is_granted).await;
    fail();
    assert!(!client.lookup("pay").routable);
    until("the trial to close", async || {
        daemon.record("pay").await["trial"].is_null()
    })
    .await;
    daemon.stop().await;
    let daemon = project.start().await;
    assert_has(
        &daemon.until_is("pay", "faulty error").await["message"],
        cause,
    );
    until("the next trial", is_granted).await;
    until("the recovery", async || {
        reporter.report("pay", CallOutcome::Ok, LATENCY);
        daemon.record("pay").await["status"] == "normal"
    })
    .await;
    assert_eq!(daemon.history("pay").await, ["faulty", "normal"]);
    assert_eq!(smtp.kinds()[0], "fault");
    assert!(smtp.kinds()[1..].iter().all(|kind| kind == "recovery"));
    assert!(http.seen("pay").is_empty());
}

#[tokio::test]
async fn the_daemon_redacts_what_a_router_did_not_and_drops_odd_details() {
    let http = Http::start().await;
    let mut skill = http.skill("pay", json!({"permission": "write"}));
    skill["call"]["http"]["headers"] = json!({"X-Api-Key": "open-sesame"});
    let project = Project::new(json!([skill]));
    let daemon = project.start().await;
    let nats = project.connect_as_router().await;
    let error = format!(
        "open-sesame\u{1b}[2J password=hunter2 {}",
        "long ".repeat(999)
    );
    let calls = json!([
        {"skill": "pay", "outcome": "error", "error": error, "trace_id": "not one"},
        {"skill": "pay", "outcome": "error", "error": {"code": 7}, "trace_id": 7},
    ]);
    let report = json!({"router": "r", "calls": calls}).to_string();
    until("the outage", async || {
        let sent = nats.publish("skillwatch.report", report.clone().into());
        sent.await.unwrap();
        daemon.record("pay").await["status"] == "faulty"
    })
    .await;
    let failed_call = &daemon.record("pay").await["failed_call"];
    let error = failed_call["error"].as_str().unwrap();
    assert_has(error, "[redacted] [2J password=[redacted] long");
    assert_eq!(error.chars().count(), 200);
    assert!(failed_call["trace_id"].is_null());
}

#[tokio::test]
async fn a_writing_tool_behind_the_gateway_turns_faulty_and_returns_by_a_trial() {
    let http = Http::start().await;
    let project = paying(&http);
    project.configure(json!({"gateway": {"expose": ["pay"]}}));
    let daemon = project.start().await;
    let client = McpClient::stdio(&project).await;
    let call_until = async |status: &str| {
        until(status, async || {
            client.call("pay", json!({})).await;
            daemon.record("pay").await["status"] == status
        })
        .await
    };
    call_until("normal").await;
    http.answer("pay", 503, json!({"error": "the ledger is down"}));
    let calls_before = http.seen("pay").len();
    call_until("faulty").await;
    // Three calls opened the breaker, and one was its trial. It takes a second trial if a busy
    // machine has delayed the first report.
    let failed_calls = http.seen("pay").len() - calls_before;
    assert!((4..=5).contains(&failed_calls), "{failed_calls}");
    let failed_call = &daemon.record("pay").await["failed_call"];
    assert_has(&failed_call["error"], "the ledger is down");
    assert_has(client.log(), failed_call["trace_id"].as_str().unwrap());

    http.mend("pay");
    client.until_listed("pay").await;
    call_until("normal").await;
    assert_eq!(daemon.history("pay").await, ["normal", "faulty", "normal"]);
}
