//! Tests that parameters are found in what a source returns and in what its errors say.

use crate::support::*;

/// An operation with these required parameters in its query.
fn get(name: &str, params: &[&str]) -> Value {
    let param = |name: &&str| json!({"name": name, "in": "query", "required": true, "schema": {"type": "string"}});
    json!({"get": {"operationId": name, "parameters": Vec::from_iter(params.iter().map(param))}})
}

/// Answers with data only if the query holds all of `needed`.
fn answer_if(http: &Http, name: &str, needed: &'static [&'static str], error: &'static str) {
    http.on(name, move |seen| {
        if needed.iter().all(|part| seen.uri.contains(part)) {
            reply(200, &[], json!({"total": 7}))
        } else {
            reply(400, &[], error)
        }
    });
}

#[tokio::test]
async fn values_come_from_records_errors_links_any_reply_and_the_user() {
    let (http, project) = (Http::start().await, Project::empty());
    let repos = json!([{"name": "bare", "owner": {"login": "ada"}}, {"name": "cogs", "owner": {"login": "bob"}}]);
    http.answer("repos", 200, repos);
    http.answer(
        "me",
        200,
        json!({"tenant": "north", "badge": {"x": "b-77"}}),
    );
    http.answer("given", 200, json!({"total": 1}));
    answer_if(&http, "stats", &["owner=bob", "repo=cogs"], "no");
    answer_if(&http, "quota", &["tenant=north"], "no");
    answer_if(&http, "usage", &["realm=r-9"], "no");
    answer_if(
        &http,
        "weight",
        &["unit=stone"],
        "unit must be one of: purge, stone",
    );
    let mut paths = json!({
        "/repos": get("repos", &[]), "/me": get("me", &[]), "/given": get("given", &["realm"]),
        "/stats": get("stats", &["owner", "repo"]), "/quota": get("quota", &["tenant"]),
        "/door": get("door", &["latch"]), "/usage": get("usage", &["realm"]), "/weight": get("weight", &["unit"]),
    });
    let link =
        json!({"operationId": "door", "parameters": {"query.latch": "$response.body#/badge/x"}});
    paths["/me"]["get"]["responses"] = json!({"200": {"description": "", "links": {"door": link}}});
    let document = json!({"openapi": "3.1.0", "servers": [{"url": http.url}], "paths": paths});
    project.write("api.json", document.to_string());
    answer_if(&http, "door", &["latch=b-77"], "no");
    let source = json!({"openapi": "api.json", "tools": {"given": {"params": {"realm": "r-9"}}}});
    project.write(
        "skillwatch.yaml",
        json!({"sources": {"api": source}}).to_string(),
    );

    let ran = project.probe().await;
    for name in ["stats", "quota", "door", "usage", "weight"] {
        ran.expect(&format!("api/{name}"), "pass", "");
    }
    assert_eq!(http.seen("usage").len(), 1);
    assert!(
        http.seen("weight")
            .iter()
            .all(|it| !it.uri.contains("purge"))
    );
}

#[tokio::test]
async fn a_listed_record_that_is_emptied_is_no_failure_and_one_that_is_lost_is() {
    let (http, project) = (Http::start().await, Project::empty());
    http.answer("streams", 200, json!([{"stream": "orders-4"}]));
    let mut paths = json!({"/streams": get("list_streams", &[])});
    for name in ["emptied", "drained", "lost", "leaderless"] {
        answer_if(&http, name, &["stream=orders-4"], "no such stream");
        paths[format!("/{name}")] = get(name, &["stream"]);
    }
    let document = json!({"openapi": "3.1.0", "servers": [{"url": http.url}], "paths": paths});
    project.write("api.json", document.to_string());
    project.configure(json!({"sources": {"api": {"openapi": "api.json"}}}));
    let daemon = project.start().await;
    for name in ["emptied", "drained", "lost", "leaderless"] {
        daemon.until_is(&format!("api/{name}"), "normal").await;
    }

    http.on("emptied", |_| {
        reply(404, &[], "The stream is empty or does not exist")
    });
    http.on("lost", |_| reply(404, &[], "The stream does not exist"));
    http.on("drained", |_| reply(400, &[], "orders-4 holds no entries"));
    http.on("leaderless", |_| reply(400, &[], "orders-4 has no leader"));
    daemon.until_is("api/lost", "faulty").await;
    daemon.until_is("api/leaderless", "faulty").await;
    for skill in ["api/emptied", "api/drained"] {
        daemon.until_is(skill, "unknown").await;
        assert!(!daemon.history(skill).await.contains(&"faulty".into()));
    }
}
