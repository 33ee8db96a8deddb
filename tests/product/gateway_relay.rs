//! What passes through the gateway in each mix of eras, what keeps clients apart, and who is let in
//! over HTTP.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::support::gateway::{HttpGateway, MODERN, McpClient, OLDER, TOKEN, printed_by, text_of};
use crate::support::*;

const TASKS: &str = "io.modelcontextprotocol/tasks";

fn reference(eras: &str) -> Value {
    let script = repository("tests/parts/conformance_server.py");
    json!({"command": [python(), script, "stdio", eras]})
}

async fn reference_on_http(project: &Project, eras: &str) -> (Running, Value) {
    let port = free_port();
    let server = python_server(project, "python", "conformance_server.py", port, eras).await;
    (
        server,
        json!({"url": format!("http://127.0.0.1:{port}/mcp")}),
    )
}

fn configure(project: &Project, servers: Value, mut gateway: Value) {
    gateway["token"] = TOKEN.into();
    project.configure(json!({"state_dir": "state", "servers": servers, "gateway": gateway}));
}

fn project_with(servers: Value, gateway: Value) -> Project {
    let project = Project::empty();
    configure(&project, servers, gateway);
    project
}

fn can_answer() -> Value {
    json!({"elicitation": {}, "sampling": {}, "roots": {}})
}

fn accepted() -> Value {
    json!({"action": "accept", "content": {"name": "Ada", "color": "teal"}})
}

async fn count(client: &McpClient) -> Value {
    let result = client.call("ref__count", json!({})).await;
    text_of(&result)
        .parse()
        .unwrap_or_else(|_| panic!("{result}"))
}

/// The request again, with an answer to each question in `asked`.
fn retry_of(call: &Value, asked: &Value, answer: &Value) -> Value {
    let mut retry = call.clone();
    retry["requestState"] = asked["requestState"].clone();
    for key in asked["inputRequests"].as_object().unwrap().keys() {
        retry["inputResponses"][key] = answer.clone();
    }
    retry
}

async fn everything_passes(project: &Project, client: &McpClient, is_modern: bool) {
    client.until_listed("ref__mirror").await;
    let call = json!({"name": "ref__test_input_required_result_multi_round"});
    let result = if is_modern {
        let mut result = client.result("tools/call", call.clone()).await;
        for _ in 0..2 {
            let retry = retry_of(&call, &result, &accepted());
            result = client.result("tools/call", retry).await;
        }
        result
    } else {
        let id = client.begin("tools/call", call).await;
        for _ in 0..2 {
            let question = client.next("elicitation/create").await;
            client.respond(&question, accepted()).await;
        }
        client.response(id).await["result"].take()
    };
    assert_has(text_of(&result), "teal");

    let call =
        json!({"name": "ref__mirror", "arguments": {"a": 1}, "x-new": 2, "_meta": {"x/y": 3}});
    let result = client.result("tools/call", call).await;
    let seen: Value = text_of(&result).parse().unwrap();
    let kept = json!([
        result["x-unknown"]["a"],
        seen["x-new"],
        seen["_meta"]["x/y"]
    ]);
    assert_eq!(kept, json!([1, 2, 3]));
    let unknown = client.result("x-vendor/mirror", json!({"b": 4})).await;
    assert_eq!(unknown["got"]["b"], 4);

    let mut logging = json!({"name": "ref__test_logging_tool"});
    if !is_modern {
        client
            .result("logging/setLevel", json!({"level": "error"}))
            .await;
    }
    client.result("tools/call", logging.clone()).await;
    assert!(!client.has_received("notifications/message"));
    let watched = json!({"uri": "test://watched-resource"});
    if is_modern {
        logging["_meta"]["io.modelcontextprotocol/logLevel"] = "info".into();
        let filter = json!({"resourceSubscriptions": [watched["uri"]], "toolsListChanged": true});
        client
            .begin("subscriptions/listen", json!({"notifications": filter}))
            .await;
        let agreed = client
            .next("notifications/subscriptions/acknowledged")
            .await;
        assert_eq!(agreed["params"]["notifications"], filter);
    } else {
        client
            .result("logging/setLevel", json!({"level": "info"}))
            .await;
        client.result("resources/subscribe", watched.clone()).await;
    }
    client.result("tools/call", logging).await;
    client.next("notifications/message").await;
    client.call("ref__touch", watched.clone()).await;
    let update = client.next("notifications/resources/updated").await;
    assert_eq!(update["params"]["uri"], watched["uri"]);
    client
        .call("ref__test_trigger_tool_change", json!({}))
        .await;
    client.next("notifications/tools/list_changed").await;

    let call = json!({"name": "ref__wait", "_meta": {"progressToken": "mine"}});
    let id = client.begin("tools/call", call).await;
    let progress = client.next("notifications/progress").await;
    assert_eq!(progress["params"]["progressToken"], "mine");
    client
        .notify("notifications/cancelled", json!({"requestId": id}))
        .await;
    until("the cancellation", async || {
        !project.read("cancelled.log").is_empty()
    })
    .await;
}

#[tokio::test]
async fn everything_passes_on_stdio_in_each_mix_of_eras() {
    for revision in [OLDER, MODERN] {
        for eras in ["older", "modern"] {
            let project = project_with(json!({"ref": reference(eras)}), json!({}));
            let gateway = project.command(&["gateway"]);
            let client = McpClient::spawn(gateway, revision, can_answer()).await;
            everything_passes(&project, &client, revision == MODERN).await;
        }
    }
}

#[tokio::test]
async fn everything_passes_over_http_to_servers_of_either_era() {
    for eras in ["older", "modern"] {
        let project = Project::empty();
        let (_server, entry) = reference_on_http(&project, eras).await;
        configure(&project, json!({"ref": entry}), json!({}));
        let gateway = HttpGateway::start(&project).await;
        let client = gateway.client(OLDER, can_answer()).await;
        everything_passes(&project, &client, false).await;
    }
}

#[tokio::test]
async fn each_client_has_its_own_process_which_ends_with_it() {
    let project = project_with(json!({"ref": reference("older")}), json!({}));
    let mut gateway = HttpGateway::start(&project).await;
    let mut clients = Vec::new();
    let mut pids = Vec::new();
    for revision in [OLDER, OLDER, MODERN, MODERN] {
        let client = gateway.client(revision, json!({})).await;
        client.until_listed("ref__count").await;
        let first = count(&client).await;
        assert_eq!(first["count"], 1);
        pids.push(first["pid"].as_u64().unwrap() as u32);
        clients.push(client);
    }
    clients[0].call("ref__test_logging_tool", json!({})).await;
    assert!(clients[0].has_received("notifications/message"));
    assert!(!clients[1].has_received("notifications/message"));

    clients[0].end_session().await;
    until("its process to end", async || !is_running(pids[0])).await;
    assert_eq!(count(&clients[1]).await["count"], 2);
    gateway.running.end(rustix::process::Signal::KILL).await;
    until("all to end", async || {
        !pids.iter().any(|pid| is_running(*pid))
    })
    .await;
}

#[tokio::test]
async fn an_answer_counts_once_and_only_for_its_own_call() {
    let servers = json!({"ref": reference("older")});
    let project = project_with(servers, json!({"confirm": ["ref/mirror"]}));
    let gateway = HttpGateway::start(&project).await;
    let client = gateway.client(MODERN, can_answer()).await;
    client.until_listed("ref__mirror").await;
    let call = json!({"name": "ref__mirror", "arguments": {"amount": 1}});
    let asked = client.result("tools/call", call.clone()).await;
    let retry = retry_of(&call, &asked, &accepted());

    let mut unasked = retry.clone();
    unasked.as_object_mut().unwrap().remove("requestState");
    let result = client.result("tools/call", unasked).await;
    assert_eq!(result["resultType"], "input_required");
    let mut altered = retry.clone();
    altered["arguments"]["amount"] = 1000.into();
    assert_eq!(
        client.request("tools/call", altered).await["error"]["code"],
        -32602
    );
    assert_has(
        text_of(&client.result("tools/call", retry.clone()).await),
        "amount",
    );
    assert_eq!(
        client.request("tools/call", retry).await["error"]["code"],
        -32602
    );
}

#[tokio::test]
async fn several_servers_are_told_apart_and_one_that_hangs_delays_none() {
    let hangs = json!({"command": ["sleep", "600"], "start_timeout": "5m"});
    let servers = json!({"a": reference("older"), "b": reference("modern"), "hangs": hangs});
    let project = project_with(servers, json!({}));
    let client = McpClient::stdio(&project).await;
    client.until_listed("a__link").await;
    client.until_listed("b__link").await;
    let read = async |uri: &str| client.result("resources/read", json!({"uri": uri})).await;

    let second = "skillwatch://server/b/test://static-text";
    assert_has(client.result("resources/list", json!({})).await, second);
    assert_has(read("test://static-text").await, "older server");
    assert_has(read(second).await, "modern server");
    assert_has(read("test://template/5/data").await, "ID: 5");
    client.call("b__link", json!({})).await;
    assert_has(read("test://static-text").await, "modern server");

    let prompt = json!({"name": "b__test_simple_prompt"});
    assert_has(client.result("prompts/get", prompt).await, "simple prompt");
    let unknown = client.request("x-vendor/mirror", json!({})).await;
    assert_eq!(unknown["error"]["code"], -32601);
}

#[tokio::test]
async fn a_dead_server_is_restarted_and_an_expired_session_renewed() {
    let project = project_with(json!({"ref": reference("older")}), json!({}));
    let client = McpClient::stdio(&project).await;
    client.until_listed("ref__count").await;
    let before = count(&client).await;
    assert_eq!(client.call("ref__crash", json!({})).await["isError"], true);
    assert_ne!(count(&client).await["pid"], before["pid"]);

    let (_server, entry) = reference_on_http(&project, "older").await;
    configure(&project, json!({"ref": entry}), json!({}));
    let client = McpClient::stdio(&project).await;
    client.until_listed("ref__count").await;
    count(&client).await;
    client.call("ref__forget", json!({})).await;
    assert_eq!(count(&client).await["count"], 1);
}

#[tokio::test]
async fn a_modern_task_is_its_clients_alone_and_is_awaited_for_an_older_client() {
    let project = project_with(json!({"ref": reference("modern")}), json!({}));
    let gateway = HttpGateway::start(&project).await;
    let takes_tasks = json!({"extensions": {TASKS: {}}, "elicitation": {}});
    let client = gateway.client(MODERN, takes_tasks.clone()).await;
    client.until_listed("ref__task").await;
    let created = client.call("ref__task", json!({})).await;
    let id = created["taskId"].as_str().unwrap();
    let elsewhere = gateway.client(MODERN, takes_tasks).await;
    let guessed = json!({"taskId": id.rsplit('.').next()});
    assert_eq!(
        elsewhere.request("tasks/get", guessed).await["error"]["code"],
        -32602
    );
    let task = elsewhere.result("tasks/get", json!({"taskId": id})).await;
    assert_eq!([&task["taskId"], &task["status"]], [id, "input_required"]);

    let older = gateway.client(OLDER, can_answer()).await;
    let id = older
        .begin("tools/call", json!({"name": "ref__task"}))
        .await;
    let question = older.next("elicitation/create").await;
    older.respond(&question, accepted()).await;
    assert_has(text_of(&older.response(id).await["result"]), "Ada");
}

/// Sends a POST with these headers, each of which ends in CRLF, and gives the whole response.
async fn post(gateway: &HttpGateway, headers: &str, body: &str) -> String {
    let mut head = format!("POST /mcp HTTP/1.1\r\nConnection: close\r\n{headers}");
    for (name, value) in [
        ("Host", "localhost".into()),
        ("Content-Length", body.len().to_string()),
    ] {
        if !headers.contains(name) {
            head += &format!("{name}: {value}\r\n");
        }
    }
    let address = ("127.0.0.1", gateway.port);
    let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
    stream
        .write_all(format!("{head}\r\n{body}").as_bytes())
        .await
        .unwrap();
    let mut response = String::new();
    let reading = tokio::time::timeout(DEADLINE, stream.read_to_string(&mut response));
    reading.await.unwrap().unwrap();
    response
}

const INITIALIZE: &str =
    r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-03-26"}}"#;

/// The headers of a new session.
async fn open_session(gateway: &HttpGateway) -> String {
    let token = format!("Authorization: Bearer {TOKEN}\r\n");
    let response = post(gateway, &token, INITIALIZE).await;
    let session = response.lines().find(|it| it.starts_with("mcp-session-id"));
    format!("{token}{}\r\n", session.unwrap())
}

#[tokio::test]
async fn http_refuses_strangers_and_what_is_past_a_limit() {
    let origins = ["https://chat.example.com/"];
    let settings =
        json!({"origins": origins, "max_request": "8KiB", "max_clients": 2, "max_rate": 50});
    let project = project_with(json!({"ref": reference("older")}), settings);
    let gateway = HttpGateway::start(&project).await;
    let token = format!("Authorization: Bearer {TOKEN}\r\n");
    let session = open_session(&gateway).await;
    for (headers, status) in [
        (String::new(), 401),
        (format!("Authorization: Bearer {TOKEN}x\r\n"), 401),
        (format!("{token}Origin: https://other.example.com\r\n"), 403),
        (format!("{token}Origin: http://localhost:3000\r\n"), 403),
        (format!("{token}Host: other.example.com\r\n"), 403),
        (format!("{token}Content-Length: 9000\r\n"), 413),
        (format!("{token}Origin: https://chat.example.com\r\n"), 200),
        (token.clone(), 503),
    ] {
        assert_has(
            post(&gateway, &headers, INITIALIZE).await,
            &format!("HTTP/1.1 {status}"),
        );
    }
    let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    assert_has(post(&gateway, &token, ping).await, "HTTP/1.1 400");
    let unknown = format!("{token}Mcp-Session-Id: 1\r\n");
    assert_has(post(&gateway, &unknown, ping).await, "HTTP/1.1 404");
    let many = format!("[{}]", [ping; 51].join(","));
    assert_has(post(&gateway, &session, &many).await, "HTTP/1.1 429");

    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": MODERN,
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let list =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}});
    let headers = format!("{token}MCP-Protocol-Version: {MODERN}\r\nMcp-Method: prompts/list\r\n");
    assert_has(post(&gateway, &headers, &list.to_string()).await, "-32020");
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    assert_eq!(
        http.get(gateway.url("/metrics"))
            .send()
            .await
            .unwrap()
            .status(),
        401
    );
}

#[tokio::test]
async fn a_batch_is_answered_and_long_numbers_keep_their_digits() {
    let project = project_with(json!({"ref": reference("older")}), json!({}));
    let gateway = HttpGateway::start(&project).await;
    gateway
        .client(OLDER, json!({}))
        .await
        .until_listed("ref__mirror")
        .await;
    let number = "123456789012345678901234567890";
    let call = format!(r#"{{"name":"ref__mirror","arguments":{{"n":{number}}}}}"#);
    let batch = format!(
        r#"[{{"jsonrpc":"2.0","id":{number},"method":"tools/call","params":{call}}},
            {{"jsonrpc":"2.0","id":"p","method":"ping"}}]"#
    );
    let response = post(&gateway, &open_session(&gateway).await, &batch).await;
    assert_has(&response, &format!(r#"[{{"id":{number},"#));
    assert_has(&response, &format!(r#""n": {number}}}"#));
    assert_has(&response, r#"{"id":"p","jsonrpc":"2.0","result":{}}]"#);
}

#[tokio::test]
async fn a_line_past_the_limit_gets_an_error_and_the_next_is_served() {
    let servers = json!({"ref": reference("older")});
    let project = project_with(servers, json!({"max_request": "8KiB"}));
    let client = McpClient::stdio(&project).await;
    let refused = client
        .request("ping", json!({"pad": "x".repeat(200_000)}))
        .await;
    assert_has(&refused["error"]["message"], "larger than");
    assert_eq!(client.result("ping", json!({})).await, json!({}));
}

fn everything() -> Project {
    let server = part("node/node_modules/@modelcontextprotocol/server-everything/dist/index.js");
    project_with(json!({"all": {"command": ["node", server]}}), json!({}))
}

#[tokio::test]
async fn the_typescript_client_uses_server_everything() {
    let project = everything();
    let script = repository("tests/parts/gateway_client.mjs");
    let client = ["node", script.to_str().unwrap(), &part("node")];
    let gateway = HttpGateway::start(&project).await;
    let mut over_http = Command::new("node");
    over_http
        .args(&client[1..])
        .args([&gateway.url("/mcp"), TOKEN]);
    let on_stdio = project.command_within(&client, &["gateway"]);
    for got in <[Value; 2]>::from(tokio::join!(printed_by(on_stdio), printed_by(over_http))) {
        assert_has(&got["sampling"], "a sampled answer");
        assert_has(&got["roots"], "file:///a-root");
        assert!(got["progress"].as_u64() >= Some(2), "{got}");
        assert_has(&got["prompt"], "Oslo");
        assert_has(&got["completion"], "Engineering");
        assert_has(&got["resource"], "Resource 7");
        assert_has(&got["taskCreated"], "taskId");
        assert_has(&got["result"], "tides");
    }
}

#[tokio::test]
async fn the_modern_python_client_uses_server_everything() {
    let project = everything();
    let script = repository("tests/parts/gateway_client.py");
    let client = [&python(), script.to_str().unwrap()];
    let got = printed_by(project.command_within(&client, &["gateway"])).await;
    assert_eq!(got["revision"], MODERN);
    assert_has(&got["sampling"], "a sampled answer");
    assert_has(&got["elicitation"], "Ada");
    assert_has(&got["task"], "Research Report: tides");
    assert_has(&got["prompts"], "all__args-prompt");
    assert_has(&got["resource"], "Resource 7");
}
