//! Tests how configs and probe files are loaded, and how `validate` reports mistakes in them.

use crate::support::*;

#[tokio::test]
async fn validate_reports_every_problem_with_its_line_and_a_fix() {
    let project = Project::empty();
    project.write(
        "skillwatch.yaml",
        "lisen: 127.0.0.1:1
defaults:
  interval: soon
  permission: read_only
nats: {port: 99999}
alerts:
  smtp: {host: h, tls: startls, from: nobody}
",
    );
    project.write(
        "probes/a.yaml",
        "name: a
intervall: 5s
call:
  http:
    url: ftp://x
    metod: GET
checks:
  - output.total >
  - total > 0
output_schema:
  properties:
    total: {type: numbr}
---
name: b
call: {mcp: {server: nope}}
cron: every day
timezone: Mars/Base
---
name: c
call: {command: python3 skill.py}
params: {key: '${NOT_SET}'}
---
name: b
team_notes: kept as metadata
call: {command: [cat], nats: {subject: x}}
---
skill: aa
fingerprint: {expected_output_hash: abc}
",
    );
    project.write("probes/b.json", "{\n\"name\": \"x\",\n\"call\": [}\n");
    let ran = project.run(&["validate"]).await;
    let expected = [
        ("probes/a.yaml:2", "did you mean `interval`?"),
        ("probes/a.yaml:5", "starts with http://"),
        ("probes/a.yaml:6", "did you mean `method`?"),
        ("probes/a.yaml:8", "not valid CEL"),
        ("probes/a.yaml:9", "did you mean `output.total`?"),
        ("probes/a.yaml:12", "is not a type"),
        ("probes/a.yaml:15", "not under `servers`"),
        ("probes/a.yaml:16", "write minute, hour"),
        ("probes/a.yaml:17", "like Europe/Berlin"),
        ("probes/a.yaml:20", "there is no shell"),
        ("probes/a.yaml:21", "NOT_SET is not set"),
        ("probes/a.yaml:23", "already defined at probes/a.yaml:14"),
        ("probes/a.yaml:27", "did you mean `a`?"),
        ("probes/a.yaml:28", "64 hex digits"),
        ("probes/b.json:3", "not valid YAML or JSON"),
        ("skillwatch.yaml:1", "did you mean `listen`?"),
        ("skillwatch.yaml:3", "like 500ms"),
        ("skillwatch.yaml:4", "cannot be set here"),
        ("skillwatch.yaml:5", "up to 65535"),
        ("skillwatch.yaml:7", "write one mail address"),
        ("skillwatch.yaml:7", "did you mean `starttls`?"),
    ];
    let errors: Vec<_> = ran
        .stdout
        .lines()
        .filter_map(|line| line.split_once(": error: "))
        .collect();
    assert_eq!(errors.len(), expected.len(), "{}", ran.stdout);
    for ((place, message), (expected_place, fix)) in errors.into_iter().zip(expected) {
        assert!(
            place == expected_place && message.contains(fix),
            "expected {expected_place} `{fix}` in:\n{}",
            ran.stdout
        );
    }
    assert_eq!(
        (
            ran.code,
            project.run(&["probe"]).await.code,
            project.run(&["run"]).await.code
        ),
        (2, 2, 2)
    );
}

#[tokio::test]
async fn manifests_that_teams_already_keep_load_as_they_are() {
    let project = Project::empty();
    let manifest = "name: 查询订单
version: 1.10
description: >
  Costs ${amount}. 不适用于退款。
parameters:
  order: {type: string, pattern: '^\\d{6}$', required: true}
verification: [the total is never negative]
side_effects: [只读]
timeout: 5.0
permission: {scope: read_only, allow_audit: true}
team: billing
";
    project.write("skillwatch.yaml", "# nothing yet\n");
    project.write("probes/order.YML", manifest);
    let ran = project.run(&["validate"]).await;
    assert_eq!(ran.code, 0);
    assert_has(
        &ran.stdout,
        "order.YML:7: note: `verification` is prose and is not enforced; to enforce a rule, write it under `checks`",
    );
    project
        .probe()
        .await
        .expect("查询订单", "skipped no_call", "`call`");

    let clean = format!("{manifest}call: {{command: [cat]}}\n");
    project.write("probes/order.YML", &clean);
    let result = project.probe().await.result("查询订单");
    assert_eq!(
        (
            &result["outcome"],
            result["params"]["order"].as_str().unwrap().len()
        ),
        (&json!("pass"), 6)
    );
    project.write(
        "probes/order.YML",
        format!("\u{feff}# saved on Windows\n\n---\n{clean}\n\n").replace('\n', "\r\n"),
    );
    assert_eq!(
        project.probe().await.result("查询订单")["fingerprint"],
        result["fingerprint"]
    );
}

#[tokio::test]
async fn dollars_and_quotes_arrive_unchanged_and_an_unset_variable_affects_only_its_skill() {
    let echo = |name, params| json!({"name": name, "call": {"command": ["cat"]}, "params": params});
    let mut literal = echo(
        "literal",
        json!({"a": "pa$word $ref $.a", "b": "${QUOTES}", "c": "${UNSET:-x}"}),
    );
    literal["checks"] = json!([r#"output.b == 'a"\': #'"#]);
    let project = Project::new(json!([literal, echo("unset", json!({"a": "${UNSET}"}))]))
        .with_env("QUOTES", "a\"': #");
    project.configure(json!({
        "alerts": {
            "smtp": {"host": "127.0.0.1", "port": "${UNSET}", "from": "a@example.com"},
            "to": "${UNSET}",
        },
    }));
    let ran = project.probe().await;
    ran.expect("literal", "pass", "");
    // The check ran on the variable's value, but the output shows only its name.
    assert_eq!(
        ran.result("literal")["output"],
        json!({"a": "pa$word $ref $.a", "b": "${QUOTES}", "c": "x"})
    );
    ran.expect("unset", "inconclusive inconclusive", "UNSET is not set");
    assert_eq!((ran.code, project.run(&["validate"]).await.code), (3, 2));

    let daemon = project.start().await;
    daemon.until_is("literal", "normal").await;
    assert_has(
        &daemon.until_is("unset", "unknown inconclusive").await["message"],
        "UNSET",
    );
}

#[tokio::test]
async fn a_second_version_of_a_skill_is_named_with_its_version() {
    let version = |version, status| {
        json!({
            "name": "a",
            "version": version,
            "status": status,
            "call": {"command": ["echo", version]},
        })
    };
    let ran = Project::new(json!([version("2.0", "gray"), version("1.0", "active")]))
        .probe()
        .await;
    assert_eq!(
        (&ran.result("a")["output"], &ran.result("a@2.0")["output"]),
        (&json!(1.0), &json!(2.0))
    );
}

#[tokio::test]
async fn the_shipped_examples_work() {
    let http = Http::start().await;
    http.answer("accounts", 200, json!({"total": 0, "count": 0}));
    let project = Project::empty()
        .with_env("BILLING_URL", &http.url)
        .with_env("BILLING_TOKEN", "token-1");
    let project = project
        .with_env("SEARCH_URL", &http.url)
        .with_env("TICKETS_URL", &http.url);
    http.answer("tickets", 200, json!({"id": 7, "title": "a"}));
    project.write(
        "skillwatch.yaml",
        json!({"probes": [repository("probes")]}).to_string(),
    );
    let (plain, strict) = (
        project.run(&["validate"]).await,
        project.run(&["validate", "--strict", "--json"]).await,
    );
    assert_has(
        &plain.stdout,
        "advice: `summarize` does not say what it is not for",
    );
    assert_eq!(
        (
            plain.code,
            strict.code,
            strict.json()["advice"].as_array().unwrap().len()
        ),
        (0, 2, 1),
        "{}",
        plain.stdout
    );
    let ran = project.probe().await;
    for skill in [
        "hello",
        "invoice_total",
        "word_count",
        "ticket_lifecycle",
        "search",
        "search@2.0.0",
        "wiki_lookup",
    ] {
        ran.expect(skill, "pass", "");
    }

    // The starter config is all comments, and each example in it must hold once it is switched on.
    let starter = std::fs::read_to_string(repository("config/skillwatch.yaml")).unwrap();
    let is_setting = |line: &&str| line.starts_with(|c: char| c == ' ' || c.is_lowercase());
    project.write(
        "skillwatch.yaml",
        starter
            .lines()
            .filter_map(|line| line.strip_prefix("# "))
            .filter(is_setting)
            .collect::<Vec<_>>()
            .join("\n"),
    );
    project.write("probes/none.yaml", "");
    let ran = project
        .with_env("NATS_TOKEN", "t")
        .with_env("SMTP_PASSWORD", "p")
        .run(&["validate"])
        .await;
    assert_has(ran.stdout, "valid: 1 skill and 2 sources");
}

#[tokio::test]
async fn function_tools_load_and_a_data_file_among_the_probes_is_ignored() {
    let tool = json!({
        "name": "quote",
        "parameters": {
            "type": "object",
            "required": ["grams"],
            "properties": {"grams": {"type": "integer", "minimum": 3}},
        },
    });
    let project = Project::new(
        json!([{"type": "function", "function": tool, "call": {"command": ["cat"]}, "permission": "read_only"}]),
    );
    project.write("probes/cache.json", r#"{"hits": 3}"#);
    assert_eq!(
        project.probe().await.result("quote")["output"],
        json!({"grams": 3})
    );
    project.write("probes/a.yaml", "name: a\nexpected_output_hash: abc");
    assert_has(
        project.run(&["validate"]).await.stdout,
        "a.yaml:2: error: `expected_output_hash` has no effect here",
    );
}

#[tokio::test]
async fn a_source_with_no_path_is_an_error() {
    for key in ["mcp_config", "skill_md"] {
        let project = Project::empty();
        project.write("skillwatch.yaml", format!("sources:\n  a:\n    {key}:\n"));
        let ran = project.run(&["validate"]).await;
        assert_eq!(ran.code, 2);
        assert_has(&ran.stdout, &format!("`{key}`: write the path"));
    }
}

#[tokio::test]
async fn a_whole_number_may_be_written_with_a_point() {
    let project = Project::empty();
    let config = "defaults: {faulty_after: 3.0}\nwatch_list: {score: 60.0}\nnats: {port: '14222.0'}\n\
                  concurrency: {total: 1e2}\n";
    project.write("skillwatch.yaml", config);
    assert_eq!(project.run(&["validate"]).await.code, 0);
    for (number, message) in [
        (
            "3.5",
            "`faulty_after`: write a whole number, not a fraction",
        ),
        ("0.0", "`faulty_after`: write 1 or more"),
        ("-3.0", "a whole number up to"),
        ("1e30", "a whole number up to"),
        ("nan", "a whole number up to"),
    ] {
        project.write("skillwatch.yaml", config.replace("3.0", number));
        let ran = project.run(&["validate"]).await;
        assert_has(ran.stdout + &ran.stderr, message);
    }
}

#[tokio::test]
async fn a_server_and_a_source_cannot_share_a_name() {
    let project = Project::empty();
    // The second entry only adds a setting to a server of a client config.
    for server in ["{url: 'http://127.0.0.1:1/mcp'}", "{assume_reads: true}"] {
        for (source, is_refused) in [("shop", true), ("shop2", false)] {
            let config =
                format!("servers:\n  shop: {server}\nsources:\n  {source}: {{skill_md: .}}\n");
            project.write("skillwatch.yaml", config);
            let ran = project.run(&["validate"]).await;
            let has_message = ran.stdout.contains("names both a server and a source");
            assert_eq!(has_message, is_refused, "{}", ran.stdout);
        }
    }
}
