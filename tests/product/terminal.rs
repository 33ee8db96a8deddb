//! Tests what a person sees in a terminal during an outage: `status`, `probe` and the log.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::mcp::{also_configure, odd_server};
use crate::support::gateway::McpClient;
use crate::support::*;

/// Thirty tools, of which `t00` writes, and `t07` fails if `is_broken`.
fn thirty_tools(is_broken: bool) -> Value {
    let mut tools = json!({});
    for number in 0..30 {
        tools[format!("t{number:02}")] = json!({"answer": {"n": 1}});
    }
    tools["t00"]["annotations"] = json!({"readOnlyHint": false});
    if is_broken {
        let content = json!([{"type": "text", "text": "the database is down"}]);
        tools["t07"] = json!({"result": {"isError": true, "content": content}});
    }
    json!({"tools": tools})
}

/// The servers `crm`, `fs` and `git`, each in its own folder and with one broken tool.
fn three_servers() -> Project {
    let project = Project::new(json!([]));
    let mut servers = json!({});
    for name in ["crm", "fs", "git"] {
        project.write(
            &format!("{name}/server.json"),
            thirty_tools(true).to_string(),
        );
        let command = json!([python(), repository("tests/parts/odd_mcp.py")]);
        servers[name] = json!({"command": command, "cwd": name});
    }
    servers["fs"]["tools"] = json!({"t01": {"tags": ["Billing"]}});
    project.configure(json!({"servers": servers, "defaults": {"interval": "1s"}}));
    project
}

fn names(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item["skill"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_folded(text: &str) {
    let (attention, rest) = text.split_once('✓').unwrap();
    for server in ["crm", "fs", "git"] {
        assert_has(attention, &format!("server {server}: errors (1 skill)"));
        assert_has(attention, &format!("{server}/t07"));
    }
    assert_has(rest, "84 skills (28 in crm, 28 in fs, 28 in git)");
    assert_has(rest, "3 skills, not known to be safe to call");
    assert_has(rest, "allow_side_effects");
    assert!(text.lines().count() < 24 && !text.contains("t08"), "{text}");
}

#[tokio::test]
async fn probe_folds_and_filters_and_starts_only_the_servers_that_are_chosen() {
    let project = three_servers();
    for (option, value, hint) in [
        ("--server", "gti", "did you mean `git`?"),
        ("--tag", "biling", "did you mean `Billing`?"),
        ("--status", "pass,fial", "did you mean `fail`?"),
    ] {
        let ran = project.run(&["probe", option, value]).await;
        assert_has(&ran.stderr, hint);
        assert_eq!(ran.code, 2);
    }
    let ran = project.run(&["probe", "--tag", "billing", "--json"]).await;
    assert_eq!(
        (ran.code, names(&ran.json()["results"])),
        (0, vec!["fs/t01"])
    );
    let ran = project
        .run(&["probe", "--server", "FS", "--status", "faulty", "--json"])
        .await;
    assert_eq!(names(&ran.json()["results"]), ["fs/t07"]);
    assert_eq!(
        project.read("crm/calls.log") + &project.read("git/calls.log"),
        ""
    );

    assert_folded(&project.run(&["probe"]).await.stdout);
    assert_has(
        project.run(&["probe", "crm", "fs/t08"]).await.stdout,
        "✓ pass  fs/t08",
    );
    assert_has(
        project.run(&["probe", "crm", "--all"]).await.stdout,
        "crm/t08",
    );
    let ran = project
        .run(&["probe", "crm", "--status", "pass", "--junit", "out.xml"])
        .await;
    assert!(ran.code == 1 && !ran.stdout.contains("t07"));
    assert_has(project.read("out.xml"), "crm/t07");
    let ran = project.run(&["probe", "--quiet", "--tag", "billing"]).await;
    assert_eq!((ran.code, ran.stdout + &ran.stderr), (0, String::new()));
}

#[tokio::test]
async fn status_leads_with_each_cause_and_filters() {
    let project = three_servers();
    let _daemon = project.start().await;
    let status = async |options: &[&str]| project.run(&[&["status"], options].concat()).await;
    until("every status", async || {
        status(&[])
            .await
            .stdout
            .contains("3 faulty, 3 unknown, 84 normal")
    })
    .await;
    assert_folded(&status(&[]).await.stdout);
    assert_has(status(&["--all"]).await.stdout, "git/t29");

    let found = status(&["--json", "--server", "crm,GIT", "--status", "Faulty"])
        .await
        .json();
    assert_eq!(names(&found["skills"]), ["crm/t07", "git/t07"]);
    let found = status(&["--json", "--quiet", "--server", "fs"])
        .await
        .json();
    assert_eq!(names(&found["skills"]), ["fs/t07"]);
    assert_eq!(status(&["--quiet", "--tag", "billing"]).await.stdout, "");
    let ran = status(&["--server", "cmr"]).await;
    assert_has(&ran.stderr, "there is no server `cmr`; did you mean `crm`?");
    assert_eq!(ran.code, 2);
    let ran = project
        .run(&["probe", "--daemon", "--json", "--tag", "billing"])
        .await;
    assert_eq!(names(&ran.json()["results"]), ["fs/t01"]);
}

#[tokio::test]
async fn a_dependent_has_the_cause_of_what_it_depends_on() {
    let http = Http::start().await;
    let other = Http::start().await;
    let project = Project::new(json!([
        http.skill("db", json!({})),
        other.skill("shop", json!({"depends_on": ["db"]})),
        other.skill("alone", json!({})),
        other.skill("well", json!({})),
    ]));
    http.answer("db", 401, json!({}));
    other.answer("shop", 500, json!({}));
    other.answer("alone", 500, json!({}));
    let daemon = project.start().await;
    let db = daemon.until_is("db", "faulty").await;
    assert_has(&db["cause"]["label"], ": credentials rejected");
    assert_eq!(
        daemon.until_is("shop", "faulty").await["cause"],
        db["cause"]
    );
    let alone = daemon.until_is("alone", "faulty").await;
    assert_ne!(alone["cause"]["key"], db["cause"]["key"]);
    assert_eq!(daemon.until_is("well", "normal").await.get("cause"), None);

    http.mend("db");
    daemon.until_is("db", "normal").await;
    let shop = project.run(&["status", "--json", "shop"]).await.json();
    assert_eq!(shop["skills"][0]["cause"], alone["cause"]);
}

#[tokio::test]
async fn the_log_says_each_change_once() {
    let hooks = Http::start().await;
    let attempts = AtomicUsize::new(0);
    hooks.on("hook", move |_| {
        let attempt = attempts.fetch_add(1, Ordering::Relaxed);
        reply(503, &[], format!("busy, request {attempt}"))
    });
    let project = odd_server(&thirty_tools(false), json!({"interval": "500ms"}));
    let webhooks = json!({"hook": {"url": format!("{}/hook", hooks.url)}});
    also_configure(
        &project,
        json!({"alerts": {"webhooks": webhooks, "group_wait": "100ms"}}),
    );
    project.set_skills(&json!({"name": "unset", "call": {"command": ["echo", "${NOT_SET_HERE}"]}}));
    let daemon = project.start().await;
    daemon.until_is("odd/t29", "normal").await;
    daemon.reload().await;

    let mut broken = thirty_tools(false);
    for tool in broken["tools"].as_object_mut().unwrap().values_mut() {
        tool["error"] = json!(-32603);
    }
    project.write("server.json", broken.to_string());
    daemon
        .until_it_says("skills are faulty (server odd: ")
        .await;
    until("three attempts", async || hooks.seen("hook").len() >= 3).await;
    project.write("server.json", thirty_tools(false).to_string());
    daemon
        .until_it_says("skills are normal again (server odd)")
        .await;

    let log = daemon.output();
    assert_eq!(log.matches("was not delivered").count(), 1, "{log}");
    assert_eq!(log.matches("NOT_SET_HERE is not set").count(), 1, "{log}");
    assert!(log.matches(" faulty").count() < 15, "{log}");
}

#[tokio::test]
async fn status_says_what_agents_met() {
    let http = Http::start().await;
    let project = Project::new(json!([
        http.skill("weather", json!({"fallbacks": ["spare"]})),
        http.skill("spare", json!({})),
    ]));
    project.configure(json!({"gateway": {"tools": "search"}}));
    http.answer("weather", 500, json!({}));
    let daemon = project.start().await;
    daemon.until_is("weather", "faulty").await;
    let client = McpClient::stdio(&project).await;
    client.call_found("weather", json!({})).await;
    let text = until_some("the report", async || {
        let text = project.run(&["status"]).await.stdout;
        (text.matches("avoided, 1 failed over").count() == 2).then_some(text)
    })
    .await;
    assert_has(text, "1 router connected (");
    assert_has(
        project.run(&["status", "weather"]).await.stdout,
        "1 failed over, in the last",
    );
}
