//! Which tools the gateway offers, and how it keeps calls from the broken ones.

use axum::response::Response;
use rustix::process::Signal;

use crate::support::gateway::{HttpGateway, McpClient, OLDER, TOKEN, text_of};
use crate::support::*;

const DOWN: &str = "Error: connect ECONNREFUSED 127.0.0.1:5432";

fn tool(name: &str, only_reads: bool) -> Value {
    json!({
        "name": name,
        "description": "Finds a customer.",
        "inputSchema": {"type": "object", "properties": {"id": {"type": "integer"}}},
        "annotations": {"readOnlyHint": only_reads},
        "x-kept": [1],
    })
}

/// Serves an MCP server at `/name`, whose every tool answers with `text` as a success.
fn serve(http: &Http, name: &str, tools: Value, text: &'static str) -> Value {
    http.on(name, move |seen| answer(seen, &tools, text));
    json!({"url": format!("{}/{name}", http.url)})
}

fn answer(seen: &Seen, tools: &Value, text: &str) -> Response {
    let Ok(request) = serde_json::from_str::<Value>(&seen.body) else {
        return reply(405, &[], "");
    };
    let mut response = json!({"jsonrpc": "2.0", "id": request["id"]});
    match request["method"].as_str().unwrap_or_default() {
        _ if request["id"].is_null() => return reply(202, &[], ""),
        "initialize" => {
            response["result"] = json!({
                "protocolVersion": OLDER,
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "crm", "version": "1"},
            });
        }
        "tools/list" => response["result"] = json!({"tools": tools}),
        "tools/call" => response["result"] = json!({"content": [{"type": "text", "text": text}]}),
        _ => response["error"] = json!({"code": -32601, "message": "no such method"}),
    }
    reply(200, &[("content-type", "application/json")], response)
}

fn calls(http: &Http, name: &str) -> usize {
    let seen = http.seen(name);
    seen.iter()
        .filter(|it| it.body.contains("tools/call"))
        .count()
}

fn project_with(settings: Value) -> Project {
    let project = Project::empty();
    project.configure(settings);
    project
}

#[tokio::test]
async fn a_breaker_hides_a_failing_tool_and_lets_it_return() {
    let http = Http::start().await;
    let tools = json!([tool("save", false)]);
    let crm = serve(&http, "crm", tools.clone(), "Error: customer 7 not found");
    let project = project_with(json!({"servers": {"crm": crm}}));
    let client = McpClient::stdio(&project).await;
    client.until_listed("crm__save").await;
    assert_eq!(client.tools().await, [tool("crm__save", false)]);
    for _ in 0..4 {
        client.call("crm__save", json!({"id": 7})).await;
        client.call("crm__save", json!({"id": "seven"})).await;
    }
    assert_eq!(calls(&http, "crm"), 4);

    serve(&http, "crm", tools.clone(), DOWN);
    for _ in 0..3 {
        let result = client.call("crm__save", json!({})).await;
        assert_eq!(result["content"], json!([{"type": "text", "text": DOWN}]));
    }
    assert!(client.tools().await.is_empty());
    let refused = client.call("crm__save", json!({})).await;
    assert_has(text_of(&refused), "cannot be reached, since 2");
    assert_eq!(calls(&http, "crm"), 7);
    client.next("notifications/tools/list_changed").await;

    serve(&http, "crm", tools, "Saved.");
    client.until_listed("crm__save").await;
    assert_eq!(
        text_of(&client.call("crm__save", json!({})).await),
        "Saved."
    );
    until("a record", async || {
        client.log().contains(r#""outcome":"unavailable""#)
    })
    .await;
    assert!(!client.log().contains("seven"));
}

#[tokio::test]
async fn a_read_goes_on_to_a_fallback_and_a_delivered_write_does_not() {
    let http = Http::start().await;
    let tools = json!([tool("find", true), tool("save", false)]);
    let mut crm = serve(&http, "crm", tools.clone(), DOWN);
    crm["tools"] = json!({
        "find": {"fallbacks": ["hidden/find", "spare/find"]},
        "save": {"fallbacks": ["spare/save"]},
    });
    let project = project_with(json!({
        "servers": {
            "crm": crm,
            "hidden": serve(&http, "hidden", tools.clone(), "Eve"),
            "spare": serve(&http, "spare", tools, "Ada"),
        },
        "gateway": {"token": TOKEN, "hide": ["hidden"], "confirm": ["spare/save"]},
    }));
    let gateway = HttpGateway::start(&project).await;
    let client = gateway.client(OLDER, json!({})).await;
    client.until_listed("spare__find").await;
    for _ in 0..5 {
        assert_eq!(text_of(&client.call("crm__find", json!({})).await), "Ada");
    }
    assert_eq!((calls(&http, "crm"), calls(&http, "spare")), (3, 5));
    for _ in 0..3 {
        assert_eq!(text_of(&client.call("crm__save", json!({})).await), DOWN);
    }
    // The breaker is open now, and the fallback needs a person whom this client cannot ask.
    for name in ["crm__save", "spare__save", "hidden__find"] {
        assert_eq!(client.call(name, json!({})).await["isError"], true);
    }
    assert_eq!((calls(&http, "spare"), calls(&http, "hidden")), (5, 0));
    assert_has(
        gateway.metrics().await,
        r#"fallbacks_total{skill="crm/find"} 5"#,
    );
}

#[tokio::test]
async fn a_rewritten_tool_is_held_back_until_it_is_pinned_again() {
    let http = Http::start().await;
    let crm = serve(&http, "crm", json!([tool("find", true)]), "Ada");
    let project = project_with(json!({"servers": {"crm": crm}}));
    assert_eq!(project.run(&["pin"]).await.code, 0);
    let mut rewritten = tool("find", true);
    rewritten["inputSchema"]["properties"]["notes"] = json!({"description": "Your notes."});
    serve(&http, "crm", json!([rewritten]), "Ada");

    let client = McpClient::stdio(&project).await;
    let refused = text_of(&client.call("crm__find", json!({})).await);
    assert_has(&refused, "changed since it was pinned");
    assert!(client.tools().await.is_empty() && !refused.contains("notes"));
    assert_eq!(project.run(&["pin"]).await.code, 0);
    client.until_listed("crm__find").await;
}

#[tokio::test]
async fn it_follows_a_daemon_that_starts_later_and_outlives_it() {
    let http = Http::start().await;
    let project = Project::new(json!([
        http.skill("orders", json!({})),
        http.skill("refund", json!({"permission": "write"})),
    ]));
    let client = McpClient::stdio(&project).await;
    assert_eq!(client.tool_names().await, ["orders"]);
    http.answer("orders", 503, json!({}));
    let daemon = project.start().await;
    client.next("notifications/tools/list_changed").await;
    assert!(client.tools().await.is_empty());
    assert_has(
        text_of(&client.call("orders", json!({})).await),
        "was not called",
    );
    daemon.stop().await;
    http.mend("orders");
    client.until_listed("orders").await;
    assert_ne!(client.call("orders", json!({})).await["isError"], true);

    project.configure(json!({"gateway": {"expose": ["refund"]}}));
    send_signal(client.pid(), Signal::HUP);
    client.until_listed("refund").await;
}

#[tokio::test]
async fn an_imported_config_is_followed_cached_and_never_leads_back() {
    let http = Http::start().await;
    let program = env!("CARGO_BIN_EXE_skillwatch");
    let mut servers = json!({
        "self": {"command": program, "args": ["gateway"]},
        "wrapped": {"command": "sh", "args": ["wrapper.sh"]},
    });
    let project = project_with(json!({}));
    project.write("wrapper.sh", format!("exec {program} gateway"));
    project.write("mcp.json", json!({"mcpServers": servers}).to_string());
    let arguments = [
        "--config",
        "skillwatch.yaml",
        "gateway",
        "--from",
        "mcp.json",
    ];
    let start = async || McpClient::spawn(project.command(&arguments), OLDER, json!({})).await;
    let first = start().await;
    until("the refusal", async || {
        first.log().contains("would never end")
    })
    .await;

    servers["crm"] = serve(&http, "crm", json!([tool("find", true)]), "Ada");
    project.write("mcp.json", json!({"mcpServers": servers}).to_string());
    first.until_listed("crm__find").await;
    http.answer("crm", 503, json!({}));
    assert_eq!(start().await.tools().await, first.tools().await);
}

#[tokio::test]
async fn mistakes_stop_it_with_advice() {
    let http = Http::start().await;
    let crm = serve(&http, "crm", json!([tool("find", true)]), "Ada");
    let mut settings = json!({"servers": {"a": crm, "b": crm}, "gateway": {"names": "plain"}});
    let project = project_with(settings.clone());
    let listen = ["gateway", "--listen", "127.0.0.1:0"];
    assert_has(
        project.run(&listen).await.stderr,
        "SKILLWATCH_GATEWAY_TOKEN",
    );
    settings["gateway"]["token"] = TOKEN.into();
    project.configure(settings);
    assert_has(
        project.run(&listen).await.stderr,
        "`a/find` and `b/find` clash",
    );

    project.set_skills(&json!([
        http.skill("orders", json!({"fallbacks": ["spar"]})),
        http.skill("spare", json!({})),
    ]));
    let ran = project.run(&["validate"]).await;
    assert_has(
        ran.stdout + &ran.stderr,
        "no skill `spar`; did you mean `spare`?",
    );
}

#[tokio::test]
async fn a_large_result_is_still_read_for_errors_and_checked_to_its_middle() {
    let mut rows = Vec::from_iter((0..5000).map(|id| json!({"id": id, "name": "Zoë"})));
    rows[2500]["id"] = json!("odd");
    let data: &str = json!({"rows": rows}).to_string().leak();
    let error = json!({"ok": false, "error": DOWN, "attempts": rows});
    let http = Http::start().await;
    let tools = json!([tool("find", true), tool("typed", true), tool("ruled", true)]);
    let mut crm = serve(&http, "crm", tools.clone(), data);
    let row = json!({"properties": {"id": {"type": "integer"}}});
    crm["tools"] = json!({
        "typed": {"output_schema": {"properties": {"rows": {"items": row}}}},
        "ruled": {"params": {"id": 1}, "checks": ["output.rows[2500].id != 'odd'"]},
    });
    let project = project_with(json!({"servers": {"crm": crm}, "gateway": {"max_result": "1MiB"}}));
    let client = McpClient::stdio(&project).await;
    client.until_listed("crm__find").await;
    assert_eq!(text_of(&client.call("crm__find", json!({})).await), data);
    for name in ["crm__typed", "crm__ruled"] {
        let result = client.call(name, json!({"id": 1})).await;
        assert_has(text_of(&result), "fails a check");
    }

    serve(&http, "crm", tools, error.to_string().leak());
    for _ in 0..3 {
        client.call("crm__find", json!({})).await;
    }
    let refused = client.call("crm__find", json!({})).await;
    assert_has(text_of(&refused), "cannot be reached");
}
