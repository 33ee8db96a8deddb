//! Tests the report of missing skills, from a gateway's search to the command, the API and the mail.

use rustix::process::Signal;

use crate::support::gateway::McpClient;
use crate::support::*;

fn skill(name: &str, description: &str) -> Value {
    let call = json!({"command": ["echo", "{\"ok\": true}"]});
    json!({"name": name, "description": description, "permission": "read_only", "call": call})
}

fn parcels() -> Value {
    skill("track", "Tracks a parcel by its number")
}

fn configure(project: &Project, keep_requests: bool, mut settings: Value) {
    settings["gateway"] = json!({"tools": "search"});
    settings["search"] = json!({"keep_requests": keep_requests});
    settings["defaults"] = json!({"interval": "1h"});
    project.configure(settings);
}

fn project(keep_requests: bool, settings: Value) -> Project {
    let project = Project::new(json!([parcels()]));
    configure(&project, keep_requests, settings);
    let home = project.path("home");
    std::fs::create_dir(&home).unwrap();
    project.with_env("HOME", home.to_str().unwrap())
}

async fn until_report(project: &Project, holds: impl Fn(&Value) -> bool) -> Value {
    until_some("the report", async || {
        let ran = project.run(&["search", "--missing", "--json"]).await;
        Some(ran.json()).filter(&holds)
    })
    .await
}

async fn until_api(project: &Project, holds: impl Fn(&Value) -> bool) -> Value {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    until_some("the API's report", async || {
        let response = http.get(project.web_url("/api/v1/missing")).send().await;
        Some(response.unwrap().json().await.unwrap()).filter(&holds)
    })
    .await
}

fn home_files(project: &Project) -> String {
    project.contents_of(&project.path("home"))
}

#[tokio::test]
async fn gateways_alone_keep_redacted_groups_until_a_skill_answers_or_the_setting_is_off() {
    let project = project(true, json!({}));
    let (one, other) = (
        McpClient::stdio(&project).await,
        McpClient::stdio(&project).await,
    );
    one.search("track my parcel").await;
    one.search("book a flight to Paris").await;
    one.search("翻译合同 password: hunter2 \u{1b}[2J").await;
    let answer = other.search("book flights for bob@example.com").await;
    assert!(!answer.to_string().contains("Paris"));

    let report = until_report(&project, |it| it["total"] == 3).await;
    assert_eq!(report["groups"][0]["count"], 2, "{report}");
    let printed = project.run(&["search", "--missing"]).await.stdout;
    assert_has(&printed, "book flights for [redacted]");
    assert_has(&printed, "翻译合同 password: [redacted] [2J");
    assert!(!home_files(&project).contains("hunter2"));
    drop(other);

    project.set_skills(&json!([parcels(), skill("fly", "Books a flight")]));
    send_signal(one.pid(), Signal::HUP);
    let report = until_report(&project, |it| it["groups"][1].is_null()).await;
    assert_has(&report["groups"][0]["request"], "翻译合同");
    assert_eq!(report["total"], 3);

    configure(&project, false, json!({}));
    send_signal(one.pid(), Signal::HUP);
    until("the text to go", async || {
        !home_files(&project).contains("翻译")
    })
    .await;
    let printed = project.run(&["search", "--missing"]).await.stdout;
    assert_has(&printed, "3 requests found no skill");
    assert_has(&printed, "keep_requests: true");
}

#[tokio::test]
async fn a_daemon_counts_each_request_once_and_shows_routers_none() {
    let smtp = Smtp::start("starttls").await;
    let mut alerts = smtp.alerts();
    alerts["digest"] = "* * * * * *".into();
    let here = project(true, json!({"alerts": alerts}));
    let elsewhere = project(true, json!({"nats": {"port": here.nats_port}}));
    // This one is made before any daemon runs.
    let near = McpClient::stdio(&here).await;
    near.search("book a <b>flight</b>").await;

    let daemon = here.start().await;
    let reporter = here.connect_as_router().await;
    let anonymous = async_nats::connect(here.nats_url()).await.unwrap();
    let overheard = [
        collect_subjects(&reporter, ">").await,
        collect_subjects(&reporter, "skillwatch.missing").await,
        collect_subjects(&anonymous, ">").await,
    ];
    let today = chrono::Utc::now().date_naive();
    let counts = json!([{"day": today, "gateway": "stranger", "count": 100}]);
    let forged = json!({"v": 1, "id": 1, "revision": 1, "counts": counts, "requests": []});
    let sending = anonymous.publish("skillwatch.missing", forged.to_string().into());
    sending.await.unwrap();
    anonymous.flush().await.unwrap();
    let sending = reporter.publish("skillwatch.missing", "{".into());
    sending.await.unwrap();
    let far = McpClient::stdio(&elsewhere).await;
    far.search("translate a contract").await;

    let report = until_api(&here, |it| it["total"] == 2).await;
    assert_eq!(until_report(&here, |_| true).await, report);
    let is_whole = |mail: &Value| mail["subject"].to_string().contains("Digest: 2 requests");
    let digest = until_some("a digest", async || {
        smtp.log("mail").into_iter().find(is_whole)
    })
    .await;
    assert_has(&digest["plain"], "translate a contract");
    assert_has(&digest["html"], "book a &lt;b&gt;flight");
    for subjects in overheard {
        assert!(!subjects().contains(&"skillwatch.missing".into()));
    }

    drop((near, far));
    daemon.stop().await;
    let daemon = here.start().await;
    assert_eq!(until_api(&here, |_| true).await, report);
    configure(&here, true, json!({"http": {"public": true}}));
    daemon.reload().await;
    until_api(&here, |it| it["groups"] == json!([])).await;
    configure(&here, false, json!({}));
    daemon.reload().await;
    until("the text to go", async || {
        !here.read("state/missing.json").contains("contract")
    })
    .await;
    assert_eq!(until_report(&here, |_| true).await["total"], 2);
    assert!(!home_files(&here).contains("flight"));
    daemon.stop().await;
}

#[tokio::test]
async fn only_counts_travel_without_the_setting_or_without_a_login() {
    let shipped = std::fs::read_to_string(repository("config/nats-server.conf")).unwrap();
    let as_router = json!({"user": "router", "password": "router-secret"});
    let as_daemon = json!({"user": "skillwatch", "password": "daemon-secret"});
    for (config, mut gateway_nats, mut daemon_nats, keep_requests) in [
        (&*shipped, as_router, as_daemon, false),
        ("jetstream { store_dir: nats }", json!({}), json!({}), true),
    ] {
        let mut nats = Nats::new(config);
        nats.start().await;
        gateway_nats["url"] = nats.url().into();
        daemon_nats["url"] = nats.url().into();
        let here = project(true, json!({"nats": daemon_nats}));
        let elsewhere = project(keep_requests, json!({"nats": gateway_nats}));
        let daemon = here.start().await;
        let client = McpClient::stdio(&elsewhere).await;
        client.search("translate a contract").await;

        let report = until_api(&here, |it| it["total"] == 1).await;
        assert_eq!(report["groups"], json!([]));
        let left_behind = home_files(&elsewhere) + &client.log();
        assert_eq!(left_behind.contains("translat"), keep_requests);
        daemon.stop().await;
    }
}

#[tokio::test]
async fn the_shipped_cluster_passes_texts_to_daemons_and_not_to_routers() {
    let cluster = Cluster::started().await;
    let mut as_router = cluster.settings();
    as_router["user"] = "router".into();
    as_router["password"] = "router-secret".into();
    let here = project(true, json!({"nats": cluster.settings()}));
    let elsewhere = project(true, json!({"nats": as_router}));
    let daemon = here.start().await;
    let router = cluster.as_router().await;
    let overheard = collect_subjects(&router, "skillwatch.*").await;
    let client = McpClient::stdio(&elsewhere).await;
    client.search("translate a contract").await;

    let report = until_api(&here, |it| it["total"] == 1).await;
    assert_eq!(report["groups"][0]["request"], "translate a contract");
    router.flush().await.unwrap();
    // The gateway's reports, which say that it is there, are open to other routers.
    let mut subjects = overheard();
    subjects.retain(|subject| subject != "skillwatch.report");
    assert_eq!(subjects, [""; 0]);
    daemon.stop().await;
}
