//! Tests the status page in Chromium. The assertions are in tests/parts/page.mjs, which prints a
//! line whenever it is ready for the next change.

use rustix::process::Signal;
use tokio::process::Command;

use crate::support::*;

fn visit(url: &str, scenario: &str) -> Running {
    Running::start(
        Command::new("node")
            .arg(repository("tests/parts/page.mjs"))
            .args([url, scenario]),
    )
}

#[tokio::test]
async fn the_page_shows_what_is_broken_follows_changes_and_says_when_it_loses_the_daemon() {
    let (crm, shop) = (Http::start().await, Http::start().await);
    let project = Project::new(json!([
        crm.skill("a", json!({"name": "crm/accounts", "tags": ["sales"]})),
        crm.skill(
            "b",
            json!({"name": "crm/<img src=x>&?#", "tags": ["sales"]})
        ),
        shop.skill("orders", json!({"owner": "team-shop"})),
        shop.skill("stock", json!({})),
    ]));
    project.configure(json!({"http": {"token": "0123456789abcdef"}}));
    let mut daemon = project.start().await;
    crm.until_called_again("b", 25).await;
    let browser = visit(&project.web_url("/"), "life");
    browser.until_it_says("ready for faults").await;
    shop.answer(
        "stock",
        401,
        json!({"error": "<script>alert(1)</script> expired"}),
    );
    crm.answer("b", 200, json!({"ok": "yes"}));
    browser.until_it_says("ready for a freeze").await;
    daemon.signal(Signal::STOP);
    browser.until_it_says("ready for a restart").await;
    daemon.end(Signal::KILL).await;
    shop.mend("stock");
    let _daemon = project.start().await;
    browser.until_it_says("done").await;
}

#[tokio::test]
async fn of_ten_thousand_skills_the_broken_one_comes_first_and_few_are_drawn() {
    let http = Http::start().await;
    http.answer("bad", 503, json!({}));
    let idle = (0..9999)
        .map(|number| json!({"name": format!("s{number}"), "tags": [format!("t{}", number % 50)]}));
    let project = Project::new(
        idle.chain([http.skill("bad", json!({"name": "zebra"}))])
            .collect(),
    );
    let _daemon = project.start().await;
    visit(&project.web_url("/"), "fleet")
        .until_it_says("done")
        .await;
}

#[tokio::test]
async fn in_an_outage_the_page_leads_with_each_cause_and_keeps_up_with_errors_and_tokens() {
    let (crm, shop, wiki) = (
        Http::start().await,
        Http::start().await,
        Http::start().await,
    );
    let mut skills = Vec::new();
    for (name, server) in [("crm", &crm), ("shop", &shop), ("wiki", &wiki)] {
        for number in 0..30 {
            let name = format!("{name}-{number:02}");
            let about = if name == "shop-03" {
                "Tracks a parcel."
            } else {
                "Reads a record."
            };
            skills.push(server.skill(&name, json!({"description": about, "interval": "1s"})));
        }
    }
    let project = Project::new(skills.into());
    // A busy machine lowers scores, which would move rows to the watch list.
    project.configure(json!({"http": {"token": "0123456789abcdef"}, "watch_list": {"score": 1}}));
    let daemon = project.start().await;
    let browser = visit(&project.web_url("/"), "outage");
    browser.until_it_says("ready for faults").await;
    for number in 20..30 {
        crm.answer(
            &format!("crm-{number}"),
            401,
            json!({"error": "key expired"}),
        );
    }
    shop.answer("shop-29", 500, json!({"error": "the database is locked"}));
    wiki.answer("wiki-29", 503, json!({"error": "down for maintenance"}));

    browser.until_it_says("ready for reports").await;
    let router = project.connect_as_router().await;
    let report = json!({
        "router": "chat-<b>1",
        "calls": [{"skill": "shop-29", "outcome": "error", "count": 5}],
        "avoided": {"shop-29": 7},
        "failed_over": {"shop-29": 2},
    });
    router
        .publish("skillwatch.report", report.to_string().into())
        .await
        .unwrap();

    browser.until_it_says("ready for another error").await;
    crm.answer("crm-20", 401, json!({"error": "key revoked"}));
    browser.until_it_says("ready for another token").await;
    project.configure(json!({"http": {"token": "fedcba9876543210"}}));
    daemon.reload().await;
    browser.until_it_says("done").await;
}

#[tokio::test]
async fn the_command_for_a_drift_settles_it_as_pasted_in_any_folder() {
    let http = Http::start().await;
    let names = ["-it's $HOME *", "pinned `one`", "-with values"];
    let paths = ["a", "b", "c"];
    let skills = paths.iter().zip(names);
    let project = Project::new(
        skills
            .map(|(path, name)| http.skill(path, json!({"name": name})))
            .collect(),
    );
    let (hashes, values) = (["pin", names[1]], ["pin", "--values", "--", names[2]]);
    project.run(&hashes).await;
    project.run(&values).await;
    let daemon = project.start().await;
    http.until_called_again("a", 25).await;
    for path in paths {
        http.answer(path, 200, json!({"ok": "yes"}));
    }

    let elsewhere = tempfile::tempdir().unwrap();
    let programs = std::path::Path::new(env!("CARGO_BIN_EXE_skillwatch")).with_file_name("");
    for name in names {
        daemon.until_is(name, "degraded drift").await;
        let report = project.run(&["status", "--json", "--", name]).await.json();
        let command = report["skills"][0]["accept_command"].as_str().unwrap();
        let ran = Command::new("/bin/sh")
            .args(["-c", command])
            .current_dir(&elsewhere)
            .env("PATH", &programs)
            .output()
            .await
            .unwrap();
        assert!(ran.status.success(), "{command}: {ran:?}");
        daemon.until_is(name, "normal").await;
    }
    assert_eq!(
        project
            .read("skillwatch.lock")
            .matches(r#"= \"yes\""#)
            .count(),
        1
    );
}
