//! Functions that announce themselves on NATS: how they are found, when they are gone, and who may
//! have a name.

use rustix::process::Signal;
use tokio::process::Command;

use crate::support::gateway::{McpClient, text_of};
use crate::support::*;

/// A function that is probed, and always gives `result`.
fn reader(name: &str, result: Value) -> Value {
    json!({
        "name": name,
        "description": "Adds two numbers.",
        "input_schema": {
            "type": "object",
            "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}},
            "required": ["a", "b"],
        },
        "permission": "read_only",
        "result": result,
    })
}

fn writer(name: &str) -> Value {
    json!({"name": name, "description": "Refunds an order.", "result": "done"})
}

async fn announce_with(arguments: &[&str]) -> Running {
    let mut command = Command::new(python());
    command.arg(repository("tests/parts/announcer.py"));
    let running = Running::start(command.args(arguments));
    running.until_it_says("announced").await;
    running
}

async fn announce(url: &str, owner: &str, functions: &[Value]) -> Running {
    announce_with(&[url, owner, &json!(functions).to_string()]).await
}

/// The URL with which routers log in to the project's private server.
fn login_url(project: &Project) -> String {
    project.read("state/router.url").trim().to_owned()
}

fn project_with(mut settings: Value) -> Project {
    let project = Project::empty();
    settings["sources"]["app"] = json!({"nats_services": true});
    project.configure(settings);
    project
}

async fn until_warned(daemon: &Daemon<'_>, text: &str) {
    daemon.until_it_says(text).await;
    assert_has(&daemon.overview().await["daemon"]["warnings"], text);
}

#[tokio::test]
async fn functions_are_probed_pinned_searched_and_served() {
    let project = project_with(json!({}));
    assert_eq!(project.run(&["validate"]).await.code, 0);
    let without_daemon = project.run(&["probe", "--json", "add"]).await;
    without_daemon.expect("app/*", "inconclusive inconclusive", "skillwatch run");

    let gateway = McpClient::stdio(&project).await;
    let daemon = project.start().await;
    let mut misdirected = reader("misdirected", json!(1));
    misdirected["subject"] = "skillwatch.report".into();
    let functions = [
        reader("add", json!(3)),
        reader("zero", json!(0)),
        reader("say hello", json!("hello")),
        reader("delete_rows", json!(1)),
        writer("refund"),
        misdirected,
    ];
    let anonymous = [reader("anonymous", json!(1))];
    let anonymous = announce(&project.nats_url(), "guest@a", &anonymous).await;
    let app = announce(&login_url(&project), "app@a", &functions).await;

    assert_eq!(daemon.until_is("add", "normal").await["seen"], "data");
    daemon.until_is("zero", "normal").await;
    daemon.until_is("say hello", "normal").await;
    daemon.until_is("refund", "unknown side_effects").await;
    daemon.until_is("delete_rows", "unknown side_effects").await;
    until_warned(&daemon, "`misdirected` by `app@a` is refused").await;

    let probed = project.probe().await;
    probed.expect("add", "pass", "");
    assert_eq!(probed.results().len(), 5, "{}", probed.stdout);
    assert_has(probed.stderr, "`misdirected` by `app@a` is refused");
    assert_has(project.run(&["search", "refund"]).await.stdout, "refund");
    assert_eq!(project.run(&["pin", "add"]).await.code, 0);
    assert_has(project.read("skillwatch.lock"), "Adds two numbers.");

    gateway.until_listed("add").await;
    let sum = gateway.call("add", json!({"a": 1, "b": 2})).await;
    assert_eq!(text_of(&sum), "3");
    let served = gateway.tool_names().await;
    assert!(!served.iter().any(|it| it == "refund" || it == "anonymous"));
    assert!(daemon.record("anonymous").await.is_null());
    assert_eq!(anonymous.output(), "announced");
    for uncalled in ["refund", "delete_rows", "misdirected"] {
        assert!(!app.output().contains(uncalled), "{uncalled}");
    }

    // A function that is down keeps its pin, until that is dropped by name.
    drop(app);
    daemon.until_is("add", "faulty unreachable").await;
    let probed = project.probe().await;
    probed.expect("add", "fail unreachable", "no instance");
    project.run(&["pin"]).await;
    assert_has(project.read("skillwatch.lock"), "Adds two numbers.");
    project.run(&["pin", "add"]).await;
    assert!(daemon.record("add").await.is_null());
}

#[tokio::test]
async fn only_the_loss_of_the_last_instance_is_a_fault() {
    let mut nats = Nats::started().await;
    let project = project_with(json!({"nats": {"url": nats.url()}}));
    let daemon = project.start().await;
    let functions = [reader("add", json!(3)), writer("refund")];
    let first = announce(&nats.url(), "app@a", &functions).await;
    let second = announce(&nats.url(), "app@b", &functions).await;
    daemon.until_is("add", "normal").await;

    // A function that is announced afterwards shows that the daemon has listed them again.
    let mut markers = Vec::new();
    let url = nats.url();
    let mut until_listed_again = async || {
        let name = format!("marker{}", markers.len());
        markers.push(announce(&url, "test@a", &[reader(&name, json!(1))]).await);
        daemon.until_is(&name, "normal").await;
    };
    drop(first);
    second.signal(Signal::STOP);
    until_listed_again().await;
    second.signal(Signal::CONT);
    nats.stop().await;
    daemon.until_it_says("keeps its last list").await;
    nats.start().await;
    until_listed_again().await;
    drop(second);
    let third = announce(&url, "app@b", &functions).await;
    third.until_it_says("called add").await;
    for skill in ["add", "refund"] {
        assert!(!daemon.history(skill).await.contains(&"faulty".into()));
    }

    drop(third);
    daemon.until_is("add", "faulty unreachable").await;
    daemon.until_is("refund", "faulty unreachable").await;
    assert_eq!(project.run(&["accept", "add"]).await.code, 0);
    let _back = announce(&url, "app@c", &[writer("refund")]).await;
    daemon.until_is("refund", "unknown side_effects").await;
    assert!(daemon.record("add").await.is_null());
}

#[tokio::test]
async fn a_name_stays_with_its_holder_until_its_own_program_replaces_it() {
    let project = project_with(json!({}));
    let daemon = project.start().await;
    let url = login_url(&project);
    let old = [reader("add", json!(3))];
    let first = announce(&url, "app@a", &old).await;
    daemon.until_is("add", "normal").await;
    let rival = announce(&url, "other@a", &[reader("add", json!(666))]).await;
    until_warned(&daemon, "`add` by `other@a`").await;

    // The rival is now the oldest instance, and only the daemon knows better.
    let second = announce(&url, "app@b", &old).await;
    drop(first);
    daemon.stop().await;
    let daemon = project.start().await;
    until_warned(&daemon, "`add` by `other@a`").await;
    let gateway = McpClient::stdio(&project).await;
    gateway.until_listed("add").await;
    let sum = async || text_of(&gateway.call("add", json!({"a": 1, "b": 2})).await);
    assert_eq!(sum().await, "3");
    assert_eq!(project.probe().await.result("add")["output"], 3);

    let mut new = reader("add", json!(4));
    new["input_schema"]["required"] = json!(["a", "b", "c"]);
    new["input_schema"]["properties"]["c"] = json!({"type": "integer"});
    let deployed = announce(&url, "app@c", &[new]).await;
    until_warned(&daemon, "`add` by `app@c`").await;
    assert_eq!(deployed.output(), "announced");
    drop(second);
    daemon.until_is("add", "degraded drift").await;
    deployed.until_it_says("called add").await;
    until("the gateway to call the new revision", async || {
        let result = gateway.call("add", json!({"a": 1, "b": 2, "c": 1})).await;
        text_of(&result) == "4"
    })
    .await;
    assert!(!daemon.history("add").await.contains(&"faulty".into()));

    drop(deployed);
    daemon.until_is("add", "faulty unreachable").await;
    assert!(!rival.output().contains("called"));
    project.run(&["accept", "add"]).await;
    rival.until_it_says("called add").await;
}

#[tokio::test]
async fn a_function_cannot_have_the_name_of_a_configured_skill() {
    let nats = Nats::started().await;
    let echo = json!({"command": ["echo", "configured"]});
    let project = project_with(json!({
        "nats": {"url": nats.url()},
        // It is slower than the functions, and comes after them in the config.
        "sources": {"team": {"registry": ["sh", "-c", "sleep 1.5; cat list.json"], "call": echo}},
    }));
    let configured = |name: &str| json!({"name": name, "permission": "read_only"});
    project.write("list.json", json!([configured("listed")]).to_string());
    let mut own = configured("own");
    own["call"] = echo;
    project.set_skills(&own);
    let functions = ["own", "listed", "later"].map(|name| reader(name, json!("announced")));
    let app = announce(&nats.url(), "app@a", &functions).await;
    let daemon = project.start().await;
    daemon.until_is("later", "normal").await;

    let list = json!([configured("listed"), configured("later")]);
    project.write("list.json", list.to_string());
    let probed = project.probe().await;
    let gateway = McpClient::stdio(&project).await;
    for name in ["own", "listed", "later"] {
        let warning = format!("`{name}` by `app@a` is refused");
        until_warned(&daemon, &warning).await;
        assert!(daemon.until_is(name, "normal").await["revision"].is_null());
        assert_eq!(probed.result(name)["output"], "configured");
        assert_has(&probed.stderr, &warning);
        assert_has(text_of(&gateway.call(name, json!({})).await), "configured");
    }
    assert!(!app.output().contains("called own") && !app.output().contains("called listed"));
}

/// A router announces a function to a fleet of two, and a gateway with a router's login calls it.
async fn check_routers_account(daemons: Value, router: async_nats::Client) {
    let projects = ["a", "b"].map(|name| {
        let sources = json!({"app": {"nats_services": true}});
        fleet::node(name, &[], json!({"nats": daemons, "sources": sources}))
    });
    let running = fleet::start_all(&projects).await;
    let url = daemons["url"][0].as_str().unwrap();
    let url = url.replace("://", "://router:router-secret@");
    let functions = json!([reader("add", json!(3))]).to_string();
    let mut arguments = vec![&*url, "app@a", &functions];
    arguments.extend(daemons["ca_file"].as_str());
    let app = announce_with(&arguments).await;
    let record = running[0].until_is("add", "normal").await;

    let mut as_router = daemons.clone();
    as_router["user"] = "router".into();
    as_router["password"] = "router-secret".into();
    let gateway_project = project_with(json!({"nats": as_router}));
    let gateway = McpClient::stdio(&gateway_project).await;
    gateway.until_listed("add").await;

    // The function would write its answer over a status, if its login let it.
    let subject = format!(
        "skillwatch.skill.add.{}",
        record["revision"].as_str().unwrap()
    );
    let status_key = "$KV.skillwatch_status.forged";
    let sending = router.publish_with_reply(subject, status_key, "{}".into());
    sending.await.unwrap();
    router.flush().await.unwrap();
    let sum = gateway.call("add", json!({"a": 1, "b": 2})).await;
    assert_eq!(text_of(&sum), "3");
    app.until_it_says("ermissions").await;
    assert_eq!(bucket_record(&router, "forged").await, None);
    assert!(bucket_record(&router, "add").await.is_some());

    drop(app);
    for daemon in &running {
        daemon.until_is("add", "faulty unreachable").await;
    }
    assert_eq!(projects[0].run(&["accept", "add"]).await.code, 0);
    for daemon in &running {
        until("the fleet to forget it", async || {
            daemon.record("add").await.is_null()
        })
        .await;
    }
}

#[tokio::test]
async fn routers_can_announce_with_the_shipped_server_config() {
    let shipped = std::fs::read_to_string(repository("config/nats-server.conf")).unwrap();
    let mut nats = Nats::new(&shipped);
    nats.start().await;
    let login =
        async_nats::ConnectOptions::with_user_and_password("router".into(), "router-secret".into());
    let router = login.connect(nats.url()).await.unwrap();
    let daemons = json!({"url": [nats.url()], "user": "skillwatch", "password": "daemon-secret"});
    check_routers_account(daemons, router).await;
}

#[tokio::test]
async fn routers_can_announce_with_the_shipped_cluster_config() {
    let cluster = Cluster::started().await;
    check_routers_account(cluster.settings(), cluster.as_router().await).await;
}
