//! The paths that the gateway learns in search mode, and the workflows that are printed of them.

use std::os::unix::fs::PermissionsExt;

use crate::support::gateway::*;
use crate::support::*;

/// The word "Zbigniew" and the order's number are a person's, and must be kept nowhere.
const REQUEST: &str = "refund the order of Zbigniew";
const LIKE_REQUEST: &str = "please give a refund for this order";
const PATH: [&str; 3] = ["find_customer", "shop__refund", "send_mail"];

fn set_skills(project: &Project, http: &Http, mail_description: &str) {
    let schema = json!({"type": "object", "properties": {"to": {"type": "string"}, "cc": {}}});
    let mail =
        json!({"description": mail_description, "permission": "write", "input_schema": schema});
    project.set_skills(&json!([
        http.skill("find_customer", json!({"description": "Looks up a buyer."})),
        http.skill("send_mail", mail),
        http.skill("flaky", json!({})),
    ]));
}

async fn shop() -> (Project, Http) {
    let (project, http) = (Project::empty(), Http::start().await);
    http.answer("flaky", 503, json!({}));
    set_skills(&project, &http, "Writes a letter.");
    let schema = json!({"type": "object", "required": ["order id"], "properties": {"order id": {"type": "string"}}});
    let refund =
        json!({"description": "Refunds an order.", "annotations": {}, "inputSchema": schema});
    project.configure(json!({
        "servers": {"shop": odd_server(&project, "shop", json!({"refund": refund}))},
        "gateway": {"tools": "search", "expose": ["send_mail"], "token": TOKEN},
    }));
    (project, http)
}

async fn serve_request(client: &McpClient) {
    until("the server's tools", async || {
        client.search(REQUEST).await["tools"][0]["name"] == PATH[1]
    })
    .await;
    client.call_found("find_customer", json!({})).await;
    client.call_found("flaky", json!({})).await;
    client.search("shop__refund").await;
    let arguments = json!({"order id": "Zbigniew-77", "Zbigniew": true});
    assert_eq!(
        text_of(&client.call_found("shop/refund", arguments).await),
        "fine"
    );
    client.call("send_mail", json!({"to": "Zbigniew"})).await;
}

async fn until_offered(client: &McpClient) -> Value {
    until_some("the path", async || {
        Some(client.search(LIKE_REQUEST).await).filter(|found| found["path"] == json!(PATH))
    })
    .await
}

#[tokio::test]
async fn a_path_is_offered_to_others_while_its_skills_are_healthy_and_unchanged() {
    let (project, http) = shop().await;
    let gateway = HttpGateway::start(&project).await;
    let (first, second) = tokio::join!(
        gateway.client(OLDER, json!({})),
        gateway.client(OLDER, json!({}))
    );
    serve_request(&first).await;
    // Another client's call is no part of the path.
    second.call("find_customer", json!({})).await;
    let found = until_offered(&second).await;
    assert_has(
        &found["note"],
        "`find_customer`, then `shop__refund`, then `send_mail`",
    );
    assert_eq!(found["tools"].as_array().unwrap().len(), 3);
    assert!(!found.to_string().contains("Zbigniew"));
    assert!(second.search("write a letter").await["path"].is_null());

    let other = McpClient::stdio(&project).await;
    until_offered(&other).await;
    http.answer("find_customer", 503, json!({}));
    for _ in 0..3 {
        other.call_found("find_customer", json!({})).await;
    }
    assert!(other.search(LIKE_REQUEST).await["path"].is_null());

    set_skills(&project, &http, "Writes a postcard.");
    let found = McpClient::stdio(&project).await.search(LIKE_REQUEST).await;
    assert!(
        found["tools"][0]["name"] == PATH[1] && found["path"].is_null(),
        "{found}"
    );
    assert!(!gateway.running.output().contains("Zbigniew"));
}

#[tokio::test]
async fn a_recurring_path_is_printed_as_a_workflow_that_is_safe_to_save() {
    let (mut project, http) = shop().await;
    let state = project.path("user-state");
    project = project.with_env("XDG_STATE_HOME", state.to_str().unwrap());
    for _ in 0..3 {
        assert_eq!(project.run(&["search", "--paths"]).await.stdout, "[]\n");
        // Each gateway is killed, as many clients do.
        let client = McpClient::stdio(&project).await;
        serve_request(&client).await;
        until_offered(&client).await;
    }
    let listed = project.run(&["search", "--paths", "--json"]).await.json();
    assert_eq!(
        listed["paths"][0]["skills"],
        json!(["find_customer", "shop/refund", "send_mail"])
    );
    assert_eq!(listed["paths"][0]["uses"], 3);
    for file in std::fs::read_dir(state.join("skillwatch/paths")).unwrap() {
        let file = file.unwrap().path();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        let bytes = std::fs::read(file).unwrap();
        assert!(
            !String::from_utf8_lossy(&bytes)
                .to_lowercase()
                .contains("zbigniew")
        );
    }

    let printed = project.run(&["search", "--paths"]).await.stdout;
    assert_has(&printed, "\"order id\": workflow.refund_order_id");
    assert!(!printed.contains("cc:"), "{printed}");
    let writes = || {
        http.seen("send_mail").len()
            + project
                .read("shop/calls.log")
                .matches("tools/call refund")
                .count()
    };
    let filled_in = printed
        .replace(": null", ": x")
        .replace("  status: draft\n", "");
    for text in [&printed, &filled_in] {
        project.write("probes/learned.yaml", text);
        let validated = project.run(&["validate"]).await;
        assert_eq!(
            validated.code, 0,
            "{}{}",
            validated.stdout, validated.stderr
        );
        project.probe().await;
        assert_eq!(writes(), 6);
    }
    project.write(
        "probes/learned.yaml",
        filled_in.replace("# allow_side", "allow_side"),
    );
    project.probe().await;
    assert_eq!(writes(), 8);

    set_skills(&project, &http, "Writes a postcard.");
    assert_has(
        project.run(&["search", "--paths"]).await.stderr,
        "Left out 1 path",
    );
}
