//! Where the gateway sends a call, how long and how many it lets run, and what it follows meanwhile.

use futures_util::StreamExt;
use futures_util::future::join_all;

use crate::support::gateway::*;
use crate::support::*;

async fn serve(skills: Value, settings: Value) -> (Project, McpClient) {
    let project = Project::new(skills);
    project.configure(settings);
    let client = McpClient::stdio(&project).await;
    (project, client)
}

/// The text of a call without arguments that has to work.
async fn answer_of(client: &McpClient, tool: &str) -> String {
    let result = client.call(tool, json!({})).await;
    assert_ne!(result["isError"], true, "{result}");
    text_of(&result)
}

/// The text of a call without arguments that has to fail.
async fn error_of(client: &McpClient, tool: &str) -> String {
    let result = client.call(tool, json!({})).await;
    assert_eq!(result["isError"], true, "{result}");
    text_of(&result)
}

#[tokio::test]
async fn a_gray_version_keeps_its_share_of_callers_while_a_daemon_runs() {
    let http = Http::start().await;
    http.answer("old", 200, json!({"from": "old"}));
    http.answer("new", 200, json!({"from": "new"}));
    let gray = json!({"name": "search", "version": "2.0.0", "status": "gray", "traffic": "50%"});
    let project = Project::new(json!([
        http.skill("old", json!({"name": "search", "version": "1.0.0"})),
        http.skill("new", gray),
    ]));
    project.configure(json!({"gateway": {"token": TOKEN}}));
    let daemon = project.start().await;
    daemon.until_is("search@2.0.0", "normal").await;
    let gateway = HttpGateway::start(&project).await;
    // Thirty callers all fall on one side twice in a thousand million runs.
    let clients = join_all((0..30).map(|_| gateway.client(OLDER, json!({})))).await;
    assert_eq!(clients[0].tool_names().await, ["search"]);
    let on_gray = async || {
        let answers = join_all(clients.iter().map(|client| answer_of(client, "search"))).await;
        answers
            .iter()
            .map(|text| text.contains("new"))
            .collect::<Vec<_>>()
    };
    until("a gray answer", async || on_gray().await.contains(&true)).await;
    let shares = on_gray().await;
    assert!(shares.contains(&true) && shares.contains(&false));
    assert_eq!(on_gray().await, shares);

    daemon.stop().await;
    until("no gray answer", async || !on_gray().await.contains(&true)).await;
}

#[tokio::test]
async fn real_calls_give_a_writing_skill_its_status_in_the_daemon() {
    let http = Http::start().await;
    let skills = json!([http.skill("pay", json!({"permission": "write"}))]);
    let (project, client) = serve(skills, json!({"gateway": {"expose": ["pay"]}})).await;
    let daemon = project.start().await;
    daemon.until_is("pay", "unknown side_effects").await;
    let mut calls = 0;
    until("the reports to count", async || {
        for _ in 0..5 {
            answer_of(&client, "pay").await;
            calls += 1;
        }
        daemon.record("pay").await["status"] == "normal"
    })
    .await;
    assert_eq!(http.seen("pay").len(), calls);
}

#[tokio::test]
async fn a_rotated_secret_is_sent_and_never_comes_back() {
    let (first, second) = ("first-8f14e45fceea167a", "second-c9f0f895fb98ab91");
    let http = Http::start().await;
    http.on("echo", |seen| {
        reply(
            200,
            &[],
            json!({"got": seen.headers["x-api-key"].to_str().unwrap()}),
        )
    });
    let mut skill = http.skill("echo", json!({}));
    let project = Project::new(json!([]));
    let reference = format!("${{file:{}}}", project.path("key").display());
    skill["call"]["http"]["headers"] = json!({"X-Api-Key": reference});
    project.set_skills(&skill);
    project.write("key", first);
    let client = McpClient::stdio(&project).await;
    for key in [first, second] {
        project.write("key", key);
        until("the key to be sent", async || {
            let text = answer_of(&client, "echo").await;
            assert!(!text.contains(first) && !text.contains(second), "{text}");
            http.seen("echo").pop().unwrap().headers["x-api-key"] == key
        })
        .await;
    }
}

#[tokio::test]
async fn an_openapi_source_is_read_again_and_its_writes_are_not_served() {
    let http = Http::start().await;
    let operation = |id: &str| json!({"operationId": id, "responses": {}});
    let publish = |paths| http.answer("spec", 200, json!({"openapi": "3.0.0", "paths": paths}));
    publish(json!({"/pets": {"get": operation("listPets"), "post": operation("addPet")}}));
    let source = json!({"openapi": format!("{}/spec", http.url), "base_url": http.url});
    let (_project, client) = serve(json!([]), json!({"sources": {"shop": source}})).await;
    client.until_listed("shop__listPets").await;
    assert_has(error_of(&client, "shop__addPet").await, "`expose`");

    publish(json!({"/toys": {"get": operation("listToys")}}));
    client.next("notifications/tools/list_changed").await;
    client.until_listed("shop__listToys").await;
    assert_eq!(client.tool_names().await, ["shop__listToys"]);
    answer_of(&client, "shop__listToys").await;
    assert_has(
        error_of(&client, "shop__listPets").await,
        "no longer offered",
    );
    assert_eq!((http.seen("pets").len(), http.seen("toys").len()), (0, 1));
}

#[tokio::test]
async fn a_write_to_a_nats_subject_falls_back_only_while_nobody_listens() {
    let (http, nats) = (Http::start().await, Nats::started().await);
    let skills = json!([
        {"name": "pay", "permission": "write", "call": {"nats": {"subject": "pay"}},
         "fallbacks": ["spare"]},
        http.skill("spare", json!({"permission": "write"})),
    ]);
    let settings = json!({"nats": {"url": nats.url()}, "gateway": {"expose": ["*"]}});
    let (_project, client) = serve(skills, settings).await;
    assert_eq!(answer_of(&client, "pay").await, r#"{"ok":true}"#);

    let service = async_nats::connect(nats.url()).await.unwrap();
    let mut requests = service.subscribe("pay").await.unwrap();
    // The server has the subscription once it has answered a later request on this connection.
    service.request("nobody", "".into()).await.unwrap_err();
    tokio::spawn(async move {
        for answer in [
            "paid",
            r#"{"error": "connect ECONNREFUSED 127.0.0.1:5432"}"#,
        ] {
            let inbox = requests.next().await.unwrap().reply.unwrap();
            service.publish(inbox, answer.into()).await.unwrap();
            service.flush().await.unwrap();
        }
    });
    assert_eq!(answer_of(&client, "pay").await, "paid");
    assert_has(
        text_of(&client.call("pay", json!({})).await),
        "ECONNREFUSED",
    );
    assert_eq!(http.seen("spare").len(), 1);
}

#[tokio::test]
async fn hide_and_confirm_hold_for_a_workflows_step_and_for_a_fallback() {
    let http = Http::start().await;
    http.answer("find", 503, json!({}));
    let workflow = |name, skill| json!({"workflow": name, "steps": [{"id": "a", "skill": skill}]});
    let project = Project::new(json!([
        http.skill("find", json!({"fallbacks": ["hidden", "guarded"]})),
        http.skill("hidden", json!({})),
        http.skill("guarded", json!({})),
        workflow("via_hidden", "hidden"),
        workflow("via_guarded", "guarded"),
    ]));
    project.configure(json!({"gateway": {"hide": ["hidden"], "confirm": ["guarded"]}}));
    let capabilities = json!({"elicitation": {}});
    let client = McpClient::spawn(project.command(&["gateway"]), OLDER, capabilities).await;
    assert_eq!(
        client.tool_names().await,
        ["find", "guarded", "via_guarded"]
    );
    assert_has(error_of(&client, "via_hidden").await, "switched off");

    for tool in ["via_guarded", "find"] {
        for (action, calls) in [("decline", 0), ("accept", 1)] {
            let before = http.seen("guarded").len();
            let id = client.begin("tools/call", json!({"name": tool})).await;
            let question = client.next("elicitation/create").await;
            assert_has(&question["params"]["message"], "guarded`");
            assert_eq!(http.seen("guarded").len(), before);
            client
                .respond(&question, json!({"action": action, "content": {}}))
                .await;
            let response = client.response(id).await;
            assert_eq!(
                response["result"]["isError"] == true,
                calls == 0,
                "{response}"
            );
            assert_eq!(http.seen("guarded").len(), before + calls);
        }
    }
    assert!(http.seen("hidden").is_empty());
}

#[tokio::test]
async fn the_gateways_timeout_ends_a_call_and_a_probes_does_not() {
    let http = Http::start().await;
    let project = Project::new(json!([
        http.skill("hang", json!({})),
        {"name": "slow", "permission": "read", "timeout": "100ms",
         "call": {"command": ["sh", "-c", "sleep 0.5; echo done"]}},
    ]));
    let tools = json!({"slow": {"do": "write_slowly"}, "hang": {"do": "hang"}});
    let mut odd = odd_server(&project, "odd", tools);
    odd["tools"] = json!({"slow": {"timeout": "100ms"}});
    project.configure(json!({"servers": {"odd": odd}}));
    let patient = McpClient::stdio(&project).await;
    patient.until_listed("odd__slow").await;
    let answers = tokio::join!(
        answer_of(&patient, "slow"),
        answer_of(&patient, "odd__slow")
    );
    assert_eq!((answers.0.trim(), answers.1.trim()), ("done", "fine"));

    project.configure(json!({"servers": {"odd": odd}, "gateway": {"timeout": "1s"}}));
    let hasty = McpClient::stdio(&project).await;
    for tool in ["hang", "odd__hang"] {
        assert_has(error_of(&hasty, tool).await, "1 s");
    }
}

#[tokio::test]
async fn a_call_past_the_limit_waits_and_one_past_the_queue_is_refused() {
    let (http, other) = (Http::start().await, Http::start().await);
    let skills = json!([
        http.skill("hang", json!({})),
        other.skill("free", json!({}))
    ]);
    let limits = json!({"gateway": {"max_concurrent": 1, "max_queued": 1}});
    let (_project, client) = serve(skills, limits).await;
    let running = client.begin("tools/call", json!({"name": "hang"})).await;
    until("the first call", async || http.seen("hang").len() == 1).await;
    client.begin("tools/call", json!({"name": "hang"})).await;
    answer_of(&client, "free").await;
    // Refusals are the gateway's own, and so do not open the breaker.
    for _ in 0..4 {
        assert_has(error_of(&client, "hang").await, "too many calls");
    }
    assert_eq!(http.seen("hang").len(), 1);
    client
        .notify("notifications/cancelled", json!({"requestId": running}))
        .await;
    until("the waiting call", async || http.seen("hang").len() == 2).await;
}

#[tokio::test]
async fn a_fallbacks_result_has_to_fit_the_called_tools_schema() {
    let http = Http::start().await;
    http.answer("total", 503, json!({}));
    http.answer("spare", 200, json!({"total": 7}));
    let schema = json!({"type": "object", "required": ["total"]});
    let skills = json!([
        http.skill(
            "total",
            json!({"output_schema": schema, "fallbacks": ["spare"]})
        ),
        http.skill("spare", json!({})),
    ]);
    let (_project, client) = serve(skills, json!({})).await;
    for _ in 0..3 {
        let result = client.call("total", json!({})).await;
        assert_eq!(result["structuredContent"], json!({"total": 7}));
        assert_eq!(result["_meta"]["skillwatch/answeredBy"], "spare");
    }
    http.answer("spare", 200, json!({"amount": 7}));
    let result = client.call("total", json!({})).await;
    assert_eq!(result["isError"], true, "{result}");
    assert!(result["structuredContent"].is_null());
    assert_eq!(answer_of(&client, "spare").await, r#"{"amount":7}"#);
}

#[tokio::test]
async fn a_legacy_sse_server_is_served_in_both_eras_and_after_a_restart() {
    let (project, port) = (Project::empty(), free_port());
    let url = format!("http://127.0.0.1:{port}/sse");
    project.configure(json!({"servers": {"lib": {"url": url}}}));
    let start = async || python_server(&project, "mcp-1.30", "sdk_server.py", port, "sse").await;
    let mut server = start().await;
    let older = McpClient::stdio(&project).await;
    let modern = McpClient::spawn(project.command(&["gateway"]), MODERN, json!({})).await;
    for client in [&older, &modern] {
        client.until_listed("lib__list_books").await;
        assert_has(answer_of(client, "lib__list_books").await, "Emma");
    }
    server.end(rustix::process::Signal::KILL).await;
    error_of(&older, "lib__list_books").await;
    let _server = start().await;
    until("an answer", async || {
        text_of(&older.call("lib__list_books", json!({})).await).contains("Emma")
    })
    .await;
}

#[tokio::test]
async fn a_write_whose_server_dies_is_not_sent_again_and_a_read_is() {
    let project = Project::empty();
    let tools = |action| json!({"find": {"do": action}, "save": {"do": action, "annotations": {}}, "look": {}});
    let mut main = odd_server(&project, "main", tools("crash"));
    main["tools"] = json!({
        "find": {"fallbacks": ["spare/find"]},
        "save": {"fallbacks": ["spare/save"]},
    });
    let spare = odd_server(&project, "spare", tools("answer"));
    project.configure(json!({"servers": {"main": main, "spare": spare}}));
    let client = McpClient::stdio(&project).await;
    client.until_listed("main__save").await;
    client.until_listed("spare__save").await;
    assert_has(error_of(&client, "main__save").await, "may have");
    until("the restart", async || {
        client.call("main__look", json!({})).await["isError"] != true
    })
    .await;
    assert_eq!(answer_of(&client, "main__find").await, "fine");
    let saves = |name| {
        project
            .read(&format!("{name}/calls.log"))
            .matches("tools/call save")
            .count()
    };
    assert_eq!((saves("main"), saves("spare")), (1, 0));
}
