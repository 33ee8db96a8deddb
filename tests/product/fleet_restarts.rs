//! Tests daemons of a fleet that stop and come back, in any order and with or without NATS.

use rustix::process::Signal;

use crate::fleet::{numbered, router_on};
use crate::support::fleet::*;
use crate::support::*;

/// Stops the sender while the mail server holds back its answer. The answer is released after 40
/// more probes of `skill`, which is longer than the next node waits before it sends alerts.
async fn stop_during_mail(sender: Daemon<'_>, smtp: &Smtp, http: &Http, skill: &str) {
    let answer_late = async {
        http.until_called_again(skill, 40).await;
        smtp.set_flag("slow", false);
    };
    tokio::join!(sender.stop(), answer_late);
}

fn ids_of(mails: &[Value]) -> Vec<&Value> {
    mails.iter().map(|mail| &mail["message-id"]).collect()
}

#[tokio::test]
async fn mail_that_waits_behind_a_slow_one_goes_to_the_next_node_and_is_sent_once() {
    let (http, nats, smtp) = tokio::join!(Http::start(), Nats::started(), Smtp::start("starttls"));
    let settings = json!({"nats": {"url": nats.url()}, "alerts": smtp.alerts()});
    let projects =
        ["a", "b"].map(|name| node(name, &numbered(&http, "s", 2, &json!({})), settings.clone()));
    let mut daemons = start_all(&projects).await;
    smtp.set_flag("slow", true);
    http.answer("s0", 500, json!({}));
    smtp.until_mail(1).await;
    http.answer("s1", 401, json!({}));
    until("a second mail", async || {
        daemons[0].overview().await["daemon"]["undelivered_mail"] == 2
    })
    .await;
    stop_during_mail(daemons.remove(0), &smtp, &http, "s0").await;
    assert_has(&smtp.until_mail(2).await["plain"], "skillwatch on a.");

    let back = projects[0].start().await;
    assert_eq!(back.overview().await["daemon"]["undelivered_mail"], 0);
    daemons.remove(0).stop().await;
    for (skill, number) in [("s0", 3), ("s1", 4)] {
        http.mend(skill);
        smtp.until_mail(number).await;
    }
    let mails = smtp.log("mail");
    assert_eq!(smtp.kinds(), ["fault", "fault", "recovery", "recovery"]);
    assert_eq!(
        [&mails[2]["in-reply-to"], &mails[3]["in-reply-to"]],
        ids_of(&mails)[..2]
    );
}

#[tokio::test]
async fn a_digest_is_sent_exactly_once_when_its_sender_stops_or_dies() {
    let hand_over = async |signal: Signal, is_delivered: bool| {
        let (http, nats, smtp) =
            tokio::join!(Http::start(), Nats::started(), Smtp::start("starttls"));
        let (due, mut alerts) = (
            chrono::Utc::now() + chrono::TimeDelta::seconds(20),
            smtp.alerts(),
        );
        alerts["digest"] = due.format("%-S %-M %-H * * *").to_string().into();
        alerts["timezone"] = "UTC".into();
        alerts["routes"] = json!([{"name": "s0", "severity": "faulty", "to": []}]);
        let settings = json!({"nats": {"url": nats.url()}, "alerts": alerts});
        let projects = ["a", "b"]
            .map(|name| node(name, &numbered(&http, "s", 2, &json!({})), settings.clone()));
        http.answer("s0", 500, json!({}));
        smtp.set_flag("busy", true);
        let mut daemons = start_all(&projects).await;
        until("an attempt at the digest", async || {
            !smtp.log("deferred").is_empty()
        })
        .await;
        if is_delivered {
            smtp.set_flag("busy", false);
            smtp.until_mail(1).await;
        }
        daemons[0].end(signal).await;
        if !is_delivered {
            smtp.set_flag("busy", false);
        }
        assert_has(
            &smtp.until_mail(1).await["subject"],
            "Digest: 1 skill had trouble",
        );
        assert_eq!(daemons[1].history("s0").await, ["faulty"]);
        // If a second digest were sent, it would arrive no later than these two mails.
        http.answer("s1", 401, json!({}));
        smtp.until_mail(2).await;
        http.mend("s1");
        smtp.until_mail(3).await;
        assert_eq!(smtp.kinds(), ["digest", "fault", "recovery"], "{signal:?}");
    };
    tokio::join!(
        hand_over(Signal::TERM, false),
        hand_over(Signal::TERM, true),
        hand_over(Signal::KILL, false)
    );
}

#[tokio::test]
async fn a_newcomer_that_starts_first_does_not_wipe_out_baselines_or_threads() {
    let (http, nats, smtp) = tokio::join!(Http::start(), Nats::started(), Smtp::start("starttls"));
    let skills = numbered(&http, "s", 6, &json!({}));
    let projects = ["a", "b"].map(|name| {
        node(
            name,
            &skills,
            json!({"nats": {"url": nats.url()}, "alerts": smtp.alerts()}),
        )
    });
    let old = projects[0].start().await;
    http.until_called_again("s5", 12).await;
    for n in 0..6 {
        http.answer(&format!("s{n}"), 200, json!({"ok": "yes"}));
    }
    let fault = smtp.until_mail(1).await;
    old.stop().await;

    let newcomer = projects[1].start().await;
    newcomer.until_is("s5", "normal").await;
    let _old = projects[0].start().await;
    for n in 0..6 {
        newcomer.until_is(&format!("s{n}"), "degraded drift").await;
    }
    assert_eq!(projects[1].run(&["accept", "s*"]).await.code, 0);
    let is_recovery = |mail: &Value| {
        mail["x-skillwatch-kind"] == "recovery" && mail["in-reply-to"] == fault["message-id"]
    };
    until("the recovery", async || {
        smtp.log("mail").iter().any(is_recovery)
    })
    .await;
}

#[tokio::test]
async fn a_sender_that_returns_does_not_repeat_a_recovery_and_one_that_cannot_mail_sends_none() {
    let (http, nats, smtp) = tokio::join!(Http::start(), Nats::started(), Smtp::start("starttls"));
    let skills = numbered(&http, "s", 2, &json!({}));
    let projects = [
        ("a", smtp.alerts()),
        ("b", smtp.alerts()),
        ("mute", json!({})),
    ]
    .map(|(name, alerts)| {
        node(
            name,
            &skills,
            json!({"nats": {"url": nats.url()}, "alerts": alerts}),
        )
    });
    let mut daemons = start_all(&projects).await;
    smtp.set_flag("slow", true);
    http.answer("s0", 500, json!({}));
    smtp.until_mail(1).await;
    stop_during_mail(daemons.remove(0), &smtp, &http, "s0").await;
    http.mend("s0");
    smtp.until_mail(2).await;
    let bucket = async_nats::jetstream::new(async_nats::connect(nats.url()).await.unwrap());
    let bucket = bucket.get_key_value("skillwatch_fleet").await.unwrap();
    until("the case to be closed", async || {
        bucket.get("case.s0").await.unwrap().is_none()
    })
    .await;
    http.answer("s1", 500, json!({}));
    smtp.until_mail(3).await;

    daemons.remove(0).stop().await;
    http.mend("s1");
    daemons[0].until_is("s1", "normal").await;
    http.until_called_again("s1", 20).await;
    let _back = projects[0].start().await;
    assert_has(&smtp.until_mail(4).await["subject"], "s1 recovered");
    http.until_called_again("s1", 12).await;
    assert_eq!(smtp.kinds(), ["fault", "recovery", "fault", "recovery"]);
}

#[tokio::test]
async fn a_node_that_restarts_without_nats_postpones_a_writing_probe_until_it_reconnects() {
    let (http, mut nats) = (Http::start().await, Nats::started().await);
    let settings = json!({"nats": {"url": nats.url()}});
    let projects =
        ["a", "b"].map(|name| node(name, &[http.skill("s", json!({}))], settings.clone()));
    let daemons = start_all(&projects).await;
    until_shared(&router_on(&nats).await, 1, &Vec::from_iter(&daemons)).await;
    for daemon in daemons {
        daemon.stop().await;
    }
    nats.stop().await;

    let writes =
        json!({"permission": "write", "allow_side_effects": true, "params": {}, "interval": "1h"});
    projects[1].set_skills(&json!([
        http.skill("s", json!({})),
        http.skill("w", writes)
    ]));
    let last = projects[1].start().await;
    last.until_it_says("cut off from the others").await;
    http.until_called_again("s", 8).await;
    assert!(http.seen("w").is_empty());
    nats.start().await;
    last.until_is("w", "normal").await;
    assert_eq!(http.seen("w").len(), 1);
}

#[tokio::test]
async fn calls_are_counted_once_when_a_node_is_renamed() {
    let (http, nats) = (Http::start().await, Nats::started().await);
    let settings =
        |name| json!({"nats": {"url": nats.url()}, "node": name, "max_calls_per_day": 40});
    let project = node(
        "a",
        &[http.skill("s", json!({"interval": "250ms"}))],
        settings("a"),
    );
    let mut daemon = project.start().await;
    http.until_called_again("s", 15).await;
    daemon.end(Signal::TERM).await;
    project.configure(settings("b"));
    project.start().await.until_it_says("is used up").await;
    assert_eq!(http.seen("s").len(), 40);
}

#[tokio::test]
async fn baselines_outlive_their_node_and_the_buckets_together() {
    let (http, mut nats) = (Http::start().await, Nats::started().await);
    let skills = numbered(&http, "s", 8, &json!({}));
    let projects = ["a", "b"].map(|name| node(name, &skills, json!({"nats": {"url": nats.url()}})));
    let (mut daemons, router) = (start_all(&projects).await, router_on(&nats).await);
    let first = until_shared(&router, 8, &Vec::from_iter(&daemons)).await;
    let skill = one_of(&first, "b", "");
    http.until_called_again(&skill, 12).await;

    // The survivor has the baseline only in its database.
    daemons[1].end(Signal::KILL).await;
    nats.stop().await;
    nats.lose_store();
    http.answer(&skill, 200, json!({"ok": "yes"}));
    nats.start().await;
    let drifted = daemons[0].until_is(&skill, "degraded drift").await;
    assert_eq!(drifted["node"], "a");
}
