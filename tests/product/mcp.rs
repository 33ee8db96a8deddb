use crate::support::*;

/// A project whose server `odd` behaves as `setup` says.
pub fn odd_server(setup: &Value, defaults: Value) -> Project {
    let project = Project::new(json!([]));
    let command = [python(), repository("tests/parts/odd_mcp.py").to_str().unwrap().into()];
    project.configure(json!({"servers": {"odd": {"command": command}}, "defaults": defaults}));
    project.write("server.json", setup.to_string());
    project
}

pub fn calls(project: &Project, line: &str) -> usize {
    project.read("calls.log").lines().filter(|logged| logged.starts_with(line)).count()
}

#[tokio::test]
async fn log_lines_on_stdout_are_skipped_and_never_answered() {
    let project = odd_server(&json!({"chatty": true, "tools": {"a": {"answer": {"n": 1}}, "b": {}}}), json!({}));
    let ran = project.probe().await;
    assert_eq!((ran.code, &ran.result("odd/a")["output"]), (0, &json!({"n": 1})));
    assert_eq!((calls(&project, "answer"), calls(&project, "start")), (0, 1));
}

#[tokio::test]
async fn servers_that_ignore_or_die_of_the_new_greeting_get_the_old_one() {
    for (discover, starts) in [("silence", 1), ("exit", 2)] {
        let project = odd_server(&json!({"discover": discover, "tools": {"a": {}}}), json!({}));
        project.probe().await.expect("odd/a", "pass", "");
        assert_eq!(calls(&project, "start"), starts);
    }
}

#[tokio::test]
async fn one_bad_tool_does_not_take_down_its_siblings() {
    for (trouble, reason, is_blocking) in [
        ("hang", "timeout", false),
        ("hang", "timeout", true),
        ("crash", "unreachable", true),
        ("flood", "too_large", true),
    ] {
        let setup = json!({"blocking": is_blocking, "tools": {"a": {}, "bad": {"do": trouble}, "y": {}, "z": {}}});
        let ran = odd_server(&setup, json!({"timeout": "2s"})).probe().await;
        ran.expect("odd/bad", &format!("fail {reason}"), "");
        ["odd/a", "odd/y", "odd/z"].iter().for_each(|tool| ran.expect(tool, "pass", ""));
    }
}

#[tokio::test]
async fn a_hanging_tool_is_faulty_and_the_others_stay_normal() {
    let project = odd_server(
        &json!({"tools": {"good": {}, "bad": {"do": "hang"}}}),
        json!({"interval": "250ms", "timeout": "1s"}),
    );
    let daemon = project.start().await;
    daemon.until_is("odd/bad", "faulty timeout").await;
    assert_eq!(daemon.until_is("odd/good", "normal").await["metrics"]["success_rate"], 1.0);
    assert_eq!(calls(&project, "start"), 1);
    assert!(calls(&project, "notifications/cancelled") >= 2);
}

#[tokio::test]
async fn a_server_that_is_down_makes_all_its_tools_faulty_until_it_is_back() {
    let tools = json!({"read": {}, "write": {"annotations": {"readOnlyHint": false}}});
    let down = json!({"crash": "ImportError: no module named x", "tools": tools});
    let project = odd_server(&down, json!({"interval": "250ms"}));
    project.probe().await.expect("odd/*", "fail unreachable", "exited with code 1: ImportError: no module named x");
    let daemon = project.start().await;
    daemon.until_is("odd/*", "faulty unreachable").await;

    project.write("server.json", json!({"tools": tools}).to_string());
    daemon.until_is("odd/read", "normal").await;
    assert_eq!(daemon.record("odd/*").await, Value::Null);

    project.write("server.json", down.to_string());
    daemon.until_is("odd/read", "faulty unreachable").await;
    daemon.until_is("odd/write", "faulty unreachable").await;
    daemon.stop().await;
    let daemon = project.start().await;
    assert_eq!(daemon.record("odd/write").await["status"], "faulty");
    until("its last words", async || daemon.record("odd/write").await["message"].to_string().contains("ImportError"))
        .await;

    project.write("server.json", json!({"tools": tools}).to_string());
    daemon.until_is("odd/read", "normal").await;
    daemon.until_is("odd/write", "unknown side_effects").await;
    assert_eq!(calls(&project, "tools/call write"), 0);
}
