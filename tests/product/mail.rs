use rustix::process::Signal;

use crate::support::*;

async fn alert_test(alerts: Value) -> Ran {
    let project = Project::new(json!([]));
    project.configure(json!({"alerts": alerts}));
    project.run(&["alert-test"]).await
}

#[tokio::test]
async fn each_kind_of_tls_works_on_any_port() {
    for tls in ["starttls", "implicit", "none"] {
        let smtp = Smtp::start(tls).await;
        let ran = alert_test(smtp.alerts()).await;
        assert_has(&ran.stdout, "250 queued as 42");
        assert_eq!((ran.code, smtp.subjects(), smtp.log("login").len()), (0, vec!["[skillwatch] test mail".into()], 1));
    }
}

#[tokio::test]
async fn no_password_is_sent_without_starttls_or_to_an_unknown_certificate() {
    let (plain, untrusted) = (Smtp::start("none").await, Smtp::start("starttls").await);
    for (smtp, key, cause) in [(plain, "tls", "STARTTLS"), (untrusted, "ca_file", "certificate")] {
        let mut alerts = smtp.alerts();
        alerts["smtp"].as_object_mut().unwrap().remove(key);
        let ran = alert_test(alerts).await;
        assert_has(&ran.stdout, cause);
        assert_eq!((ran.code, smtp.log("login").len()), (1, 0));
    }
}

#[tokio::test]
async fn changes_are_grouped_and_a_refused_address_stops_no_other() {
    let (http, smtp) = (Http::start().await, Smtp::start("starttls").await);
    http.answer("a", 500, json!({}));
    let mut chinese = http.skill("a", json!({}));
    chinese["name"] = "查询".into();
    let project = Project::new(json!([
        http.skill("a", json!({})),
        chinese,
        http.skill("b", json!({"fingerprint": {"expected_output_hash": "0".repeat(64)}}))
    ]));
    let mut alerts = smtp.alerts();
    (alerts["to"], alerts["group_wait"]) =
        (json!(["nobody@example.com", "full@example.com", "oncall@example.com"]), json!("4s"));
    project.configure(json!({"alerts": alerts}));
    let _daemon = project.start().await;
    let mail = smtp.until_mail(1).await;
    assert_eq!(mail["subject"], "[skillwatch] 2 faulty, 1 degraded: a, 查询, b");
    assert_eq!(mail["recipients"], json!(["oncall@example.com"]));
    http.mend("a");
    assert_eq!(smtp.until_mail(2).await["subject"], "[skillwatch] 2 recovered: a, 查询");
}

#[tokio::test]
async fn a_fault_from_before_mail_was_set_up_is_mailed_once_it_is() {
    let (http, smtp) = (Http::start().await, Smtp::start("none").await);
    http.answer("a", 401, json!({}));
    let project = Project::new(http.skill("a", json!({})));
    project.configure(json!({"alerts": {"group_wait": "0s"}}));
    let daemon = project.start().await;
    daemon.until_is("a", "faulty").await;
    project.configure(json!({"alerts": smtp.alerts()}));
    daemon.reload().await;
    assert_has(&smtp.until_mail(1).await["subject"], "faulty");
}

#[tokio::test]
async fn a_restart_repeats_no_mail_and_a_recovery_meanwhile_is_mailed_once() {
    let (http, smtp) = (Http::start().await, Smtp::start("starttls").await);
    http.answer("a", 401, json!({}));
    let project = Project::new(http.skill("a", json!({})));
    project.configure(json!({"alerts": smtp.alerts()}));
    let daemon = project.start().await;
    smtp.until_mail(1).await;
    daemon.stop().await;

    let daemon = project.start().await;
    http.until_called_again("a", 8).await;
    daemon.stop().await;
    http.mend("a");
    let daemon = project.start().await;
    smtp.until_mail(2).await;
    assert_eq!(smtp.subjects(), ["[skillwatch] a is faulty: auth", "[skillwatch] a has recovered and is normal"]);
    assert_eq!(daemon.history("a").await, ["faulty", "normal"]);
}

#[tokio::test]
async fn deferred_mail_arrives_later_in_order_even_after_a_kill() {
    let (http, smtp) = (Http::start().await, Smtp::start("starttls").await);
    smtp.set_busy(true);
    http.answer("a", 401, json!({}));
    let project = Project::new(http.skill("a", json!({})));
    project.configure(json!({"alerts": smtp.alerts()}));
    let mut daemon = project.start().await;
    until("a deferral", async || !smtp.log("deferred").is_empty()).await;
    http.mend("a");
    until("two waiting mails", async || daemon.overview().await["daemon"]["undelivered_mail"] == 2).await;
    assert_has(project.run(&["status"]).await.stdout, "451");
    http.until_called_again("a", 2).await;
    daemon.end(Signal::KILL).await;

    let _daemon = project.start().await;
    smtp.set_busy(false);
    smtp.until_mail(2).await;
    assert_eq!(smtp.subjects(), ["[skillwatch] a is faulty: auth", "[skillwatch] a has recovered and is normal"]);
}
