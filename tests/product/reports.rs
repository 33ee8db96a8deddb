//! Tests routers' reports of real calls, which arrive over NATS, and the watch list.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use skillwatch::client::{CallOutcome, Client};

use crate::support::*;

#[tokio::test]
async fn a_writing_skill_follows_its_real_calls_and_is_never_called() {
    let http = Http::start().await;
    let project = Project::new(json!([http.skill("pay", json!({"permission": "write"}))]));
    let daemon = project.start().await;
    daemon.until_is("pay", "unknown side_effects").await;
    let client = Client::connect(&project.nats_url()).await.unwrap();
    let (reporter, is_failing) = (client.reporter("chat-1"), Arc::new(AtomicBool::new(false)));
    let fails = is_failing.clone();
    let traffic = tokio::spawn(async move {
        let mut calls = tokio::time::interval(Duration::from_millis(10));
        // Only every other call fails, as steady failure would make it faulty.
        for is_odd in [true, false].into_iter().cycle() {
            calls.tick().await;
            let outcome = if is_odd && fails.load(Ordering::Relaxed) {
                CallOutcome::Error
            } else {
                CallOutcome::Ok
            };
            reporter.report("pay", outcome, Duration::from_millis(130));
        }
    });
    let record = daemon.until_is("pay", "normal").await;
    assert_eq!(
        [
            &record["metrics"]["latency_p50_ms"],
            &record["metrics"]["param_error_rate"]
        ],
        [130.0, 0.0]
    );
    assert!(record["metrics"]["calls_per_min"].as_f64() > Some(0.0));

    is_failing.store(true, Ordering::Relaxed);
    assert_has(
        &daemon.until_is("pay", "degraded flaky").await["message"],
        "real calls from chat-1 failed",
    );
    until("routers to use it last", async || {
        client.rank(["pay", "other"]) == ["other", "pay"]
    })
    .await;
    traffic.abort();
    daemon.until_is("pay", "unknown side_effects").await;
    assert_eq!(
        daemon.history("pay").await,
        ["normal", "degraded", "unknown"]
    );
    assert!(http.seen("pay").is_empty());
}

#[tokio::test]
async fn a_python_routers_bad_parameters_are_listed_and_mailed_once_and_degrade_nothing() {
    let (http, smtp) = (Http::start().await, Smtp::start("none").await);
    let project = Project::new(json!([
        http.skill("orders", json!({})),
        http.skill("later", json!({}))
    ]));
    project.configure(json!({"alerts": smtp.alerts()}));
    let daemon = project.start().await;
    let mut router = tokio::process::Command::new(python());
    router
        .args(["tests/parts/reporting_router.py", "examples"].map(repository))
        .args([&project.nats_url(), "orders"]);
    let _router = Running::start(&mut router);
    assert_has(
        smtp.until_mail(1).await,
        "25% of its real calls had bad parameters, from python-1 (25%)",
    );
    assert_has(project.run(&["status"]).await.stdout, "param_errors: 25%");
    assert_has(
        project.run(&["status", "orders"]).await.stdout,
        "valid parameters 0.",
    );

    daemon.stop().await;
    let daemon = project.start().await;
    until("more reports", async || {
        daemon.overview().await["daemon"]["reports"]["calls"].as_u64() > Some(200)
    })
    .await;
    http.answer("later", 500, json!({}));
    smtp.until_mail(2).await;
    assert_eq!(smtp.kinds(), ["change", "fault"]);
    assert_eq!(smtp.subjects()[0], "orders is on the watch list");
    let record = daemon.record("orders").await;
    assert_eq!(
        [&record["status"], &record["watch_list"][0]["kind"]],
        ["normal", "param_errors"]
    );
}

#[tokio::test]
async fn a_reported_failure_brings_the_probe_forward_and_bad_reports_are_counted() {
    let http = Http::start().await;
    let project = Project::new(json!([http.skill("orders", json!({"interval": "1h"}))]));
    let daemon = project.start().await;
    daemon.until_is("orders", "normal").await;
    let nats = project.connect_as_router().await;
    let send = async |report: String| {
        nats.publish("skillwatch.report", report.into())
            .await
            .unwrap()
    };
    let of = |call: Value| json!({"router": "r", "calls": [call], "later": 1}).to_string();
    let counts = async || daemon.overview().await["daemon"]["reports"].clone();
    until("the subscription", async || {
        send(of(json!({"skill": "orders", "outcome": "ok"}))).await;
        counts().await["calls"] != 0
    })
    .await;

    let wrong = [
        json!({"outcome": "maybe"}),
        json!({"count": -1}),
        json!({"count": 4e9}),
        json!({"latency_ms": -5}),
    ];
    for mut call in wrong {
        call["skill"] = "orders".into();
        call["outcome"] = call.get("outcome").cloned().unwrap_or("error".into());
        send(of(call)).await;
    }
    for report in [
        "{".into(),
        "[".repeat(100_000),
        " ".repeat(300_000),
        of(json!({"skill": "or\u{1b}ders", "outcome": "ok"})),
    ] {
        send(report).await;
    }
    until("the last report", async || {
        counts().await["unknown_skill"] == 1
    })
    .await;
    assert_eq!(
        [&counts().await["malformed"], &counts().await["oversized"]],
        [6, 1]
    );
    let shown = project.run(&["status"]).await.stdout;
    assert_has(
        &shown,
        "6 malformed; 1 oversized; 1 calls of unknown skills",
    );
    assert_eq!(
        (http.seen("orders").len(), shown.contains('\u{1b}')),
        (1, false)
    );

    send(of(
        json!({"skill": "orders", "outcome": "error", "count": 500}),
    ))
    .await;
    until("the probe", async || http.seen("orders").len() == 2).await;
    assert_eq!(daemon.history("orders").await, ["normal"]);
}

#[tokio::test]
async fn grown_replies_are_listed_until_they_are_accepted_and_so_is_an_unused_skill() {
    let http = Http::start().await;
    http.answer("search", 200, json!({"text": "x".repeat(500)}));
    let project = Project::new(json!([
        http.skill("search", json!({"interval": "100ms"})),
        http.skill("used", json!({}))
    ]));
    project
        .configure(json!({"watch_list": {"unused_for": "2s", "reply_growth": "4x", "score": 0}}));
    let daemon = project.start().await;
    http.until_called_again("search", 11).await;
    http.answer("search", 200, json!({"text": "x".repeat(5000)}));
    let kinds = async || {
        let record = daemon.record("search").await;
        record["watch_list"]
            .as_array()
            .unwrap()
            .iter()
            .map(|concern| concern["kind"].clone())
            .collect::<Vec<_>>()
    };
    until("the growth", async || kinds().await == ["reply_growth"]).await;
    assert_eq!(project.run(&["accept", "search"]).await.code, 0);
    let reporter = Client::connect(&project.nats_url())
        .await
        .unwrap()
        .reporter("r");
    reporter.report("used", CallOutcome::Ok, Duration::ZERO);
    until("the lack of use", async || kinds().await == ["unused"]).await;
}

#[tokio::test]
async fn a_report_with_no_credentials_only_brings_a_probe_forward() {
    let http = Http::start().await;
    let skills = [
        http.skill("orders", json!({"interval": "1h"})),
        http.skill("pay", json!({"permission": "write"})),
    ];
    let project = Project::new(json!(skills));
    let daemon = project.start().await;
    daemon.until_is("orders", "normal").await;
    let stranger = async_nats::connect(project.nats_url()).await.unwrap();
    let calls =
        ["orders", "pay"].map(|skill| json!({"skill": skill, "outcome": "error", "count": 500}));
    let report = json!({"router": "r", "calls": calls}).to_string();
    let counts = async || daemon.overview().await["daemon"]["reports"].clone();
    until("many reports, and the probe", async || {
        stranger
            .publish("skillwatch.report", report.clone().into())
            .await
            .unwrap();
        counts().await["anonymous"].as_u64() > Some(20_000) && http.seen("orders").len() > 1
    })
    .await;
    assert_has(
        project.run(&["status"]).await.stdout,
        "calls from routers that cannot read `router.url`",
    );
    assert_eq!(http.seen("orders").len(), 2);
    assert_eq!(
        [daemon.history("orders").await, daemon.history("pay").await],
        [vec!["normal"], vec![]]
    );

    let mode = std::fs::metadata(project.path("state/router.url"))
        .unwrap()
        .mode();
    assert_eq!(mode & 0o777, 0o640);
}
