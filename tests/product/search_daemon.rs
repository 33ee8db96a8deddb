//! Tests search in the HTTP API, and the routing tests that a daemon runs when wording changes.

use rustix::process::Signal;

use crate::fleet::{numbered, router_on};
use crate::mcp::{also_configure, odd_server};
use crate::support::fleet::*;
use crate::support::*;

const REQUEST: &str = "where is my parcel";
const TRACK: &str = "Tracks a parcel or shipment, and says when it arrives.";
const ORDERS: &str = "Lists the orders of a customer.";
/// With this description, any skill wins [`REQUEST`].
const GREEDY: &str = "Where is my parcel? Finds my parcel.";

/// The skills `track`, `orders` and `weather`.
fn shop(http: &Http, orders: &str, weather: &str) -> Vec<Value> {
    let skill = |(name, about)| http.skill(name, json!({"description": about}));
    [("track", TRACK), ("orders", orders), ("weather", weather)]
        .map(skill)
        .into()
}

fn set_orders(project: &Project, http: &Http, orders: &str) {
    project.set_skills(&shop(http, orders, "Forecasts the weather.").into());
}

/// Makes [`REQUEST`] a routing test that expects this skill.
fn expect(project: &Project, skill: &str) {
    let cases = json!([{"query": REQUEST, "expect": skill}]);
    project.write("routing.json", cases.to_string());
    let config: Value = serde_json::from_str(&project.read("skillwatch.yaml")).unwrap();
    let mut search = config["search"].clone();
    search["tests"] = "routing.json".into();
    also_configure(project, json!({"search": search}));
}

async fn get(project: &Project, path: &str) -> (u16, Value) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let response = client.get(project.web_url(path)).send().await.unwrap();
    let status = response.status().as_u16();
    let body = response.text().await.unwrap();
    (status, serde_json::from_str(&body).unwrap())
}

async fn search(project: &Project, parameters: &str) -> Value {
    let (status, body) = get(project, &format!("/api/v1/search?{parameters}")).await;
    assert_eq!(status, 200, "{body}");
    body
}

fn runs(daemon: &Daemon<'_>) -> usize {
    daemon.output().matches(", of which ").count()
}

async fn until_runs(daemon: &Daemon<'_>, number: usize) {
    until("the routing tests", async || runs(daemon) >= number).await;
}

/// Reloads, and waits until the routing tests have been run again.
async fn reload_and_test(daemon: &Daemon<'_>) {
    let before = runs(daemon);
    daemon.reload().await;
    until_runs(daemon, before + 1).await;
}

/// The skill's stored drift events that are about routing.
async fn reroutes(project: &Project, skill: &str) -> Vec<Value> {
    let (_, history) = get(project, &format!("/api/v1/history?skill={skill}")).await;
    let mut events = history["drift"].as_array().unwrap().clone();
    events.retain(|event| event["changes"][0]["kind"] == "routing");
    events
}

/// Waits until the skill is on the watch list for routing, or until it is not.
async fn until_listed(daemon: &Daemon<'_>, skill: &str, is_listed: bool) {
    until("the watch list", async || {
        let concerns = daemon.record(skill).await["watch_list"].to_string();
        concerns.contains("\"routing\"") == is_listed
    })
    .await;
}

#[tokio::test]
async fn the_api_searches_as_the_command_does_and_indexes_only_new_wording() {
    let http = Http::start().await;
    let project = Project::new(json!([]));
    set_orders(&project, &http, "Lists orders, each with its parcel.");
    let mut command = project.command(&["run"]);
    let running = Running::start(command.env("SKILLWATCH_LOG", "debug"));
    let builds = || running.output().matches("skills for search").count();
    running.until_it_says("watching").await;
    let until_first = async |skill: &str, status: &str| {
        until_some("the first match", async || {
            let found = search(&project, "q=track+parcel+zanzibar").await;
            let first = &found["matches"][0];
            (first["skill"] == skill && first["status"] == status).then_some(found)
        })
        .await
    };
    http.until_called_again("orders", 3).await;
    assert_eq!(builds(), 0);
    let found = until_first("track", "normal").await;
    let printed = project.run(&["search", "track parcel zanzibar", "--json"]);
    assert_eq!(found, printed.await.json());
    let one = search(&project, "query=parcel&top=1").await;
    assert_eq!(one["matches"].as_array().unwrap().len(), 1);

    http.answer("track", 401, json!({}));
    let found = until_some("the fault", async || {
        Some(search(&project, "q=parcel+shipment").await).filter(|it| it["best_left_out"] == true)
    })
    .await;
    assert_has(&found["note"], "`track`, is faulty (auth)");
    running.signal(Signal::HUP);
    running.until_it_says("reloaded").await;
    search(&project, "q=parcel").await;
    assert_eq!(builds(), 1);
    set_orders(&project, &http, "Tracks a parcel to Zanzibar.");
    running.signal(Signal::HUP);
    until_first("orders", "normal").await;
    until("the log", async || builds() == 2).await;
    assert!(!running.output().contains("zanzibar"));
    assert!(!project.contents_of("state".as_ref()).contains("zanzibar"));

    let long = format!("q={}", "a".repeat(17_000));
    for (parameters, words) in [
        ("", "the request is empty"),
        ("q=a&top=0", "from 1 to 1000"),
        ("q=a&query=b", "only once"),
        ("q=a&limit=1", "`limit` is unknown"),
        (&long, "shorten it"),
    ] {
        let (status, body) = get(&project, &format!("/api/v1/search?{parameters}")).await;
        assert_eq!(status, 400);
        assert_has(&body["error"], words);
    }
}

#[tokio::test]
async fn a_rewording_that_takes_a_request_is_drift_until_it_is_undone_or_accepted() {
    let (http, smtp) = tokio::join!(Http::start(), Smtp::start("none"));
    let project = Project::new(json!([]));
    set_orders(&project, &http, ORDERS);
    project.configure(json!({"alerts": smtp.alerts()}));
    expect(&project, "weather");
    let daemon = project.start().await;
    until_runs(&daemon, 1).await;
    for skill in ["track", "orders", "track"] {
        expect(&project, skill);
        reload_and_test(&daemon).await;
    }
    daemon.stop().await;

    // Three skills change while the daemon is stopped, and only one of them is to blame.
    let mut skills = shop(&http, GREEDY, "Forecasts rain.");
    skills[0]["description"] = format!("{TRACK} It is fast.").into();
    project.set_skills(&skills.into());
    let daemon = project.start().await;
    until_listed(&daemon, "orders", true).await;
    let sentence = "\"where is my parcel\" went to `track`, and now goes to `orders`";
    assert_has(project.run(&["status"]).await.stdout, sentence);
    until("the mail", async || {
        let is_it = |mail: &Value| mail["plain"].as_str().unwrap().contains(sentence);
        smtp.log("mail").iter().any(is_it)
    })
    .await;
    daemon.until_is("orders", "normal").await;
    daemon.stop().await;

    let daemon = project.start().await;
    until_runs(&daemon, 1).await;
    until_listed(&daemon, "orders", true).await;
    set_orders(&project, &http, ORDERS);
    daemon.reload().await;
    until_listed(&daemon, "orders", false).await;
    assert_eq!(reroutes(&project, "orders").await.len(), 1);

    let nats = project.connect_as_router().await;
    let events = collect(&nats, "skillwatch.drift.>").await;
    let until_event = async |skill: &str| {
        let is_it = |it: &Value| it["skill"] == skill && it["changes"][0]["path"] == "/routing";
        until_some("the event", async || events().into_iter().find(is_it)).await["changes"][0]
            .clone()
    };
    set_orders(&project, &http, GREEDY);
    daemon.reload().await;
    let change = until_event("orders").await;
    assert_eq!(
        [&change["severity"], &change["before"], &change["after"]],
        ["changed", "track", "orders"]
    );
    assert_has(project.run(&["accept", "orders"]).await.stdout, "accepted");
    until_listed(&daemon, "orders", false).await;
    let stored = reroutes(&project, "orders").await;
    let accepted = stored.iter().filter(|it| it["accepted_at"].is_string());
    assert_eq!((stored.len(), accepted.count()), (2, 1));

    expect(&project, "orders");
    project.set_skills(&shop(&http, GREEDY, "Forecasts the weather.")[1]);
    reload_and_test(&daemon).await;
    project.set_skills(&json!([]));
    daemon.reload().await;
    let is_deletion = |it: &Value| it["reason"] == "unwatched" && it["skill"] == "orders";
    let last = until_some("the deletion", async || {
        events().into_iter().find(is_deletion)
    })
    .await;
    assert_has(&last["changes"][0]["message"], "now goes to no skill");
    for skill in ["track", "weather"] {
        assert!(reroutes(&project, skill).await.is_empty());
    }
}

#[tokio::test]
async fn a_server_that_lists_late_is_no_drift_and_a_tool_that_it_adds_is() {
    let http = Http::start().await;
    let project = odd_server(&json!({"crash": "not yet"}), json!({"interval": "250ms"}));
    let sums = "Sums the invoices of a month.";
    project.set_skills(&json!([
        http.skill("track", json!({"description": TRACK})),
        http.skill("billing", json!({"description": sums})),
    ]));
    expect(&project, "track");
    let cases = json!([
        {"query": REQUEST, "expect": "track"},
        {"query": "overdue invoices", "expect": "billing"},
    ]);
    project.write("routing.json", cases.to_string());
    let daemon = project.start().await;
    daemon.until_it_says("of which 0 missed").await;
    assert_has(&search(&project, "q=parcel").await["warnings"], "odd/*");

    let mut setup = json!({"tools": {"early": {"description": GREEDY}}});
    project.write("server.json", setup.to_string());
    daemon.until_it_says("of which 1 missed").await;
    setup["tools"]["late"] = json!({"description": "Finds overdue invoices."});
    project.write("server.json", setup.to_string());
    until_listed(&daemon, "odd/late", true).await;
    assert!(reroutes(&project, "odd/early").await.is_empty());
    assert_eq!(reroutes(&project, "odd/late").await.len(), 1);
}

#[tokio::test]
async fn with_a_model_that_is_down_nothing_is_compared_until_it_is_back() {
    let (http, port) = (Http::start().await, free_port());
    let project = Project::new(json!([]));
    set_orders(&project, &http, ORDERS);
    let url = format!("http://127.0.0.1:{port}/v1/embeddings");
    let embeddings = json!({"url": url, "timeout": "30s"});
    project.configure(json!({"search": {"embeddings": embeddings, "tests": "routing.json"}}));
    // Only a model finds the second, so by words it would look like drift.
    let cases = json!([
        {"query": REQUEST, "expect": "track"},
        {"query": "will it be sunny or cloudy", "expect": "weather"},
    ]);
    project.write("routing.json", cases.to_string());
    let folder = part("minilm");
    let serve = || {
        python_server(
            &project,
            "embeddings",
            "embeddings_server.py",
            port,
            &folder,
        )
    };
    let mut model = serve().await;
    let daemon = project.start().await;
    daemon.until_it_says("of which 0 missed").await;
    until("a search by meaning", async || {
        search(&project, "q=is+it+sunny").await["used_embeddings"] == true
    })
    .await;
    assert!(project.path("state/embeddings-1.db").exists());

    model.end(Signal::KILL).await;
    set_orders(&project, &http, GREEDY);
    daemon.reload().await;
    let troubles = async || daemon.overview().await["daemon"]["troubles"].to_string();
    until("the problem", async || {
        troubles().await.contains("run later")
    })
    .await;
    assert_has(&search(&project, "q=parcel").await["warnings"], "by words");
    assert_eq!(runs(&daemon), 1);

    let _model = serve().await;
    until_listed(&daemon, "orders", true).await;
    let events = reroutes(&project, "orders").await;
    assert_eq!(events[0]["changes"].as_array().unwrap().len(), 1);
    assert!(!troubles().await.contains("run later"));
}

#[tokio::test]
async fn a_fleet_reports_it_once_and_any_node_searches_with_all_health() {
    let (http, nats) = tokio::join!(Http::start(), Nats::started());
    let mut skills = shop(&http, ORDERS, "Forecasts the weather.");
    skills.extend(numbered(&http, "s", 9, &json!({})));
    let settings = json!({"nats": {"url": nats.url()}});
    let projects = ["a", "b"].map(|name| node(name, &[], settings.clone()));
    for project in &projects {
        project.set_skills(&json!(skills));
        expect(project, "track");
    }
    let (mut daemons, router) = (start_all(&projects).await, router_on(&nats).await);
    let owners = until_shared(&router, 12, &Vec::from_iter(&daemons)).await;
    let client = async_nats::connect(nats.url()).await.unwrap();
    let events = collect(&client, "skillwatch.drift.>").await;
    let reported = || {
        let about_routing = |it: &&Value| it["changes"][0]["kind"] == "routing";
        events().iter().filter(about_routing).count()
    };
    skills[1]["description"] = GREEDY.into();
    for (project, daemon) in projects.iter().zip(&daemons) {
        until_runs(daemon, 1).await;
        until("its health", async || {
            search(project, "q=parcel").await["matches"][0]["status"] == "normal"
        })
        .await;
        project.set_skills(&json!(skills));
        reload_and_test(daemon).await;
    }
    until("the event", async || reported() > 0).await;

    let owner = usize::from(owners["orders"] == "b");
    daemons.remove(owner).stop().await;
    until_shared(&router, 12, &[&daemons[0]]).await;
    until_listed(&daemons[0], "orders", true).await;
    let accepted = projects[1 - owner].run(&["accept", "orders"]).await;
    assert_has(accepted.stdout, "accepted");
    let back = projects[owner].start().await;
    until_runs(&back, 1).await;
    until_shared(&router, 12, &[&daemons[0], &back]).await;
    http.until_called_again("orders", 4).await;
    assert_eq!(back.record("orders").await["watch_list"], json!([]));
    assert_eq!(reported(), 1);
}

#[tokio::test]
async fn a_gray_version_whose_wording_loses_a_request_is_held() {
    let http = Http::start().await;
    let versions = |about: &str| {
        let gray = json!({
            "name": "track", "version": "2", "status": "gray", "traffic": "10%", "description": about,
        });
        json!([
            http.skill("track", json!({"version": "1", "description": TRACK})),
            http.skill("v2", gray),
        ])
    };
    let project = Project::new(versions("Does logistics."));
    expect(&project, "track");
    let daemon = project.start().await;
    let nats = project.connect_as_router().await;
    let gray_after_calls = async || {
        let call = |skill| json!({"skill": skill, "outcome": "ok", "count": 90, "latency_ms": 50});
        let report = json!({"router": "r", "calls": [call("track"), call("track@2")]});
        let sent = nats.publish("skillwatch.report", report.to_string().into());
        sent.await.unwrap();
        daemon.record("track@2").await["gray"].clone()
    };
    let held = until_some("all else to be decided", async || {
        let gray = gray_after_calls().await;
        assert_eq!(gray["verdict"], "hold");
        (!gray.to_string().contains("undecided") && gray["evidence"] != json!([])).then_some(gray)
    })
    .await;
    let routing = held["evidence"].as_array().unwrap().last().unwrap();
    assert_eq!(
        [&routing["measure"], &routing["finding"]],
        ["routing", "worse"]
    );
    assert_has(
        &routing["message"],
        "went to `track`, and would go to no skill",
    );

    project.set_skills(&versions("Follows a parcel on its way."));
    daemon.reload().await;
    until("promotion", async || {
        gray_after_calls().await["verdict"] == "promote"
    })
    .await;
    assert!(reroutes(&project, "track").await.is_empty());
}
