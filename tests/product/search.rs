//! `skillwatch search`: by words, with a real model, with a daemon's health, and routing tests.

use crate::support::*;

fn shop() -> Value {
    json!([
        {"name": "track", "description": "Shows where a parcel is. Not for complaints."},
        {"name": "complain", "description": "Files a complaint about a parcel."},
        {"name": "forecast", "description": "Gives the weather of the coming days."},
        {"name": "发票", "description": "汇总某个账户的发票金额"},
        {"name": "old", "description": "Shows where a parcel is.", "status": "disabled"},
    ])
}

fn found(answer: &Value) -> Vec<&str> {
    let matches = answer["matches"].as_array().unwrap().iter();
    matches.map(|it| it["skill"].as_str().unwrap()).collect()
}

async fn search(project: &Project, query: &str) -> Value {
    let ran = project.run(&["search", "--json", query]).await;
    assert_eq!(ran.code, 0, "{}", ran.stderr);
    ran.json()
}

fn use_embeddings(project: &Project, url: String) {
    let embeddings = json!({"url": url, "model": "m", "timeout": "30s"});
    project.configure(json!({"search": {"embeddings": embeddings}}));
}

#[tokio::test]
async fn skills_of_files_and_of_a_real_server_are_found_with_no_daemon() {
    let project = Project::new(shop());
    project.configure(json!({"servers": {
        "time": {"command": ["mcp-server-time"]},
        "gone": {"command": ["false"]},
    }}));
    let answer = search(&project, "where is my package").await;
    assert_eq!(found(&answer), ["track", "complain"]);
    assert_has(&answer["warnings"][0], "`gone/*` could not all be searched");

    let ran = project
        .run(&[
            "search", "--top", "1", "convert", "9am", "to", "Tokyo", "time",
        ])
        .await;
    assert_eq!(ran.stdout.lines().count(), 2, "{}", ran.stdout);
    assert_has(&ran.stdout, "time/convert_time");
    assert_eq!(
        project.run(&["search", "bake a cake"]).await.stdout,
        "Nothing fits this request.\n"
    );
    for (query, error) in [
        (" ".to_owned(), "empty"),
        ("x ".repeat(9000), "over 16 KiB"),
    ] {
        let ran = project.run(&["search", &query]).await;
        assert_eq!(ran.code, 2);
        assert_has(ran.stderr, error);
    }
}

#[tokio::test]
async fn a_daemon_s_faulty_skill_is_left_out_and_named() {
    let http = Http::start().await;
    http.answer("track", 401, json!({}));
    let project = Project::new(json!([
        http.skill(
            "track",
            json!({"description": "Tracks a parcel.", "faulty_after": 1})
        ),
        http.skill("quote", json!({"description": "The price of a parcel."})),
    ]));
    let daemon = project.start().await;
    daemon.until_is("track", "faulty").await;
    let answer = search(&project, "track my parcel").await;
    assert_eq!(found(&answer), ["quote"]);
    assert_has(&answer["note"], "The best match, `track`, is faulty (auth)");
}

#[tokio::test]
async fn routing_tests_show_each_miss_and_what_won() {
    let project = Project::new(shop());
    let good = "\u{feff}# ours\r\n- {query: 发票总额是多少, expect: 发票, note: kept}\r\n\r\n\
                - {query: will it rain, expect: [forecast, track]}\r\n\
                - query: bake a cake\r\n  expect:\r\n";
    project.write("cases.yaml", good);
    let ran = project.run(&["search", "--test", "cases.yaml"]).await;
    assert_eq!(ran.code, 0, "{}{}", ran.stdout, ran.stderr);
    assert_has(ran.stdout, "rightly in 1 of 1, and wrongly in 0 of 2");

    let misses =
        "- {query: \"complaint <parcel>\\e[2J\", expect: track}\n- {query: parcel, expect: trak}\n";
    project.write("cases.yaml", format!("{good}{misses}"));
    project.configure(json!({"search": {"tests": "cases.yaml"}}));
    let ran = project
        .run(&["search", "--test", "--junit", "out/junit.xml"])
        .await;
    assert_eq!(ran.code, 1);
    assert_has(
        &ran.stdout,
        "line 7: complaint <parcel>\\u{1b}[2J\n    expected `track`, but `complain` won",
    );
    assert_has(&ran.stdout, "did you mean `track`?");
    assert_has(project.read("out/junit.xml"), r#"tests="5" failures="2""#);
    assert_has(project.read("out/junit.xml"), "complaint &lt;parcel&gt;");
    let results = project
        .run(&["search", "--test", "--json", "--top", "1"])
        .await
        .results();
    let firsts: Vec<_> = results[..4].iter().map(|it| found(it).join(" ")).collect();
    assert_eq!(firsts, ["发票", "forecast", "", "complain"]);

    for (text, error) in [
        ("# none\n", "cases.yaml:1: error: write a list of cases"),
        (
            "- {query: a, expect: b}\n- {query: a}",
            "cases.yaml:2: error: `expect` is missing",
        ),
        ("- {query: a, expects: b}", "did you mean `expect`?"),
        ("- where is it", "write each case like"),
    ] {
        project.write("cases.yaml", text);
        let ran = project.run(&["validate"]).await;
        assert_eq!(ran.code, 2);
        assert_has(ran.stdout, error);
    }
}

#[tokio::test]
async fn keys_that_a_search_cannot_use_are_noted_and_are_no_error() {
    let project = Project::new(json!([
        {"name": "a", "priority": "high", "excludes": {"x": 1}, "examples": [{"params": {}}]},
        {"name": "b", "trigger_pattern": "(?<=x)y", "trigger_patern": "z"},
    ]));
    let ran = project.run(&["validate"]).await;
    assert_eq!(ran.code, 0, "{}", ran.stdout);
    for note in [
        "`priority` has no effect",
        "has no effect: look-around",
        "mean `trigger_pattern`?",
    ] {
        assert_has(&ran.stdout, note);
    }
}

#[tokio::test]
async fn a_real_model_finds_by_meaning_and_its_vectors_are_kept() {
    let project = Project::new(shop());
    let query = "should I take an umbrella tomorrow";
    assert_eq!(search(&project, query).await["nothing_fits"], true);

    let port = free_port();
    let mut server = python_server(
        &project,
        "embeddings",
        "embeddings_server.py",
        port,
        &part("minilm"),
    )
    .await;
    use_embeddings(&project, format!("http://127.0.0.1:{port}/v1/embeddings"));
    assert_eq!(found(&search(&project, query).await)[0], "forecast");
    let answer = search(&project, "solve this differential equation").await;
    assert_eq!(
        (&answer["nothing_fits"], &answer["used_embeddings"]),
        (&json!(true), &json!(true))
    );

    server.end(rustix::process::Signal::KILL).await;
    let texts: usize = server
        .output()
        .lines()
        .filter_map(|it| it.strip_prefix("embedded ")?.parse::<usize>().ok())
        .sum();
    assert_eq!(
        texts,
        4 + 24 + 2,
        "the skills and the reference texts once, and each request"
    );
    let answer = search(&project, "where is my parcel").await;
    assert_eq!(found(&answer)[0], "track");
    assert_has(&answer["warnings"][0], "searched by words alone");
}

#[tokio::test]
async fn a_model_that_hangs_errs_or_changes_gives_no_wrong_answer() {
    let http = Http::start().await;
    let project = Project::new(shop()).with_env("KEY", "sk-0123456789abcdef");
    http.on("echo", |seen| {
        reply(401, &[], format!("{:?} {}", seen.headers, seen.body))
    });
    for (route, why) in [
        ("hang", "100 ms"),
        ("other", "OpenAI's format"),
        ("echo", "HTTP 401"),
    ] {
        let timeout = if route == "hang" { "100ms" } else { "30s" };
        let headers = json!({"Authorization": "Bearer ${KEY}"});
        let embeddings =
            json!({"url": format!("{}/{route}", http.url), "timeout": timeout, "headers": headers});
        project.configure(json!({"search": {"embeddings": embeddings}}));
        let answer = search(&project, "where is my parcel").await;
        assert_eq!(found(&answer)[0], "track");
        assert_has(&answer["warnings"][0], why);
        assert!(!answer.to_string().contains("sk-0123"));
    }

    use_embeddings(&project, format!("{}/model", http.url));
    for dimensions in [2, 3] {
        http.on("model", move |seen| {
            let body: Value = serde_json::from_str(&seen.body).unwrap();
            let embed = |(index, text): (usize, &Value)| {
                let is_weather = ["weather", "xyz"]
                    .iter()
                    .any(|it| text.to_string().contains(it));
                let mut vector = vec![0; dimensions];
                vector[usize::from(is_weather)] = 1;
                json!({"index": index, "embedding": vector})
            };
            let data = body["input"]
                .as_array()
                .unwrap()
                .iter()
                .enumerate()
                .rev()
                .map(embed);
            reply(200, &[], json!({"data": Vec::from_iter(data)}))
        });
        assert_eq!(found(&search(&project, "xyz").await), ["forecast"]);
    }
}
