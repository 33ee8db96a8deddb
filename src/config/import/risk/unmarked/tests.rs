//! Made-up tools that plainly read, and others that only look as if they did.

use proptest::prelude::*;
use serde_json::{Map, Value, json};

use super::{Doubt, judge_unmarked};
use crate::config::import::openapi;
use crate::model::ListedSkill;

/// A tool from `name(required, switch?) description`. A parameter with `?` is an optional boolean.
fn tool(line: &str) -> ListedSkill {
    let (name, rest) = line.split_once('(').unwrap();
    let (params, description) = rest.split_once(')').unwrap();
    let mut properties = Map::new();
    let mut required = Vec::new();
    for param in params.split(", ").filter(|param| !param.is_empty()) {
        if let Some(switch) = param.strip_suffix('?') {
            properties.insert(switch.into(), json!({"type": "boolean"}));
        } else {
            properties.insert(param.into(), json!({"type": "string"}));
            required.push(param);
        }
    }
    ListedSkill {
        name: name.into(),
        description: Some(description.trim().into()),
        input_schema: Some(json!({"properties": properties, "required": required}).into()),
        ..ListedSkill::default()
    }
}

const READERS: &[&str] = &[
    "list_crates()",
    "depot_get_parcel(id) Get a parcel, with the time that it was created or updated.",
    "parcelSearch(query) Full-text search of parcels. Use it before you delete or update one.",
    "get_commit(id) [Beta] This tool returns one commit. It does not modify or delete anything.",
    "list_deploy_targets() Lists the targets",
    "issue_list() List the issues",
    "list_bins() List bins. It automatically handles pagination, or call it with a page.",
    "get_rates() Call before you pay. Lists rates, for `pay_bill` and `update_bill`.",
    "shelfsize() Get the number of shelves",
    "depot_status() The load of each depot",
    "check_stock(item) Check whether an item is in stock. Requires an API key.",
    "convert_weight(value, unit) Convert a weight to another unit",
    "run_sql(sql) Run a read-only SQL query",
    "read_rows(query) Execute a SELECT query on the ledger",
    "instant(query) Evaluate a PromQL expression",
    "baoguo(id) 根据单号查询包裹的创建时间和状态",
    "查詢庫存(id)",
    "xinwen() 获取新闻，包含产品发布、系统更新等内容",
    "chaxun(sql) 执行只读SQL查询",
];

#[test]
fn plain_readers_are_taken_in() {
    for line in READERS {
        assert_eq!(judge_unmarked(&tool(line)), Ok(()), "{line}");
    }
}

#[test]
fn whatever_may_do_more_than_read_is_left_out() {
    let changes = [
        "get_or_create_shelf(name) Get a shelf",
        "list_append(name)",
        "search_replace(pattern) Search a file",
        "mark_read(id)",
        "check_form(url) Check a form for SQL injection",
        "back() Return to the last slide",
        "discover_printers() Discover new printers",
        "getdel(key) Get the value of a key",
        "get_shelf(name) Get a shelf, creating it if needed",
        "get_shelf(name) Get a shelf. If there is none, one is created.",
        "get_ticket() Returns a ticket and increments the counter",
        "get_report(id) Get a report. Also emails it to the owner.",
        "read_inbox() Read the letters. Each call deletes the oldest.",
        "get_log(clear?) Get the log",
        "get_chart(output_path) Get a chart",
        "shelves(action) List shelves",
        "fetch_page(url, method) Fetch a page",
        "show_notification(title) Show a notice",
        "list_lamp(id) List a lamp for sale",
        "return_book(id) Return a borrowed book",
        "get_order(id) 查询订单并删除记录",
        "get_user(id) 获取用户，不存在则自动创建",
    ];
    let free = [
        "query(query) Query the database",
        "execute_sql(sql) Execute a statement",
        "get_rows(query) Get rows with SQL",
        "find_nodes(query) Find nodes with GraphQL",
        "run_sql(sql) Runs SQL. It is read-only unless writes are on.",
        "run_sql(sql, read_only?) Run a read-only query",
        "get_output(command) Get what a command prints",
        "chaxun(query) 用SQL查询数据",
    ];
    let secrets = [
        "get_database(id) Get a database. Returns its host, user and password.",
        "get_connection_string()",
        "get_box(id) Get a box (ports, environment, disks)",
        "get_field(path) Get a field using its path (such as id/password)",
        "get_config() Get the configuration",
        "get_account() 获取账号和密码",
    ];
    let costs = [
        "find_person(name) Find a person. Costs 2 credits.",
        "lookup(name) Look up a firm ($0.05 per call)",
        "get_advice(topic) Get advice from several AI models",
        "get_firm(name) 查询企业，按次计费",
    ];
    let waits = [
        "get_result(id) Get the result. Blocks until it is ready.",
        "watch_depot()",
    ];
    let consumes = [
        "get_next_job() Get a job",
        "get_chore() Fetch a chore from the depot's work queue",
        "get_alarms() Get the buffered alarms",
        "read_letter(id) Read a letter from the queue",
    ];
    let unclear = [
        "frobnicate()",
        "scrub_logs()",
        "get_rows() Zaps stale rows",
        "get_badge() Forges a badge for the caller",
        "get_pedido(id) Obtiene el pedido y lo borra después",
        "get_order(id) 注文を取得して削除します",
        "convert_lead(lead_id) Convert a lead",
        "depot_status(status)",
    ];
    for (doubt, lines) in [
        (Doubt::Changes, &changes[..]),
        (Doubt::FreeCommand, &free),
        (Doubt::Secrets, &secrets),
        (Doubt::Costs, &costs),
        (Doubt::Waits, &waits),
        (Doubt::Consumes, &consumes),
        (Doubt::Unclear, &unclear),
    ] {
        for line in lines {
            assert_eq!(judge_unmarked(&tool(line)), Err(doubt), "{line}");
        }
    }
}

#[test]
fn a_choice_of_actions_must_all_read_however_it_is_declared() {
    let judge = |choices: Value| {
        let inner = json!({"properties": {"action": {"$ref": "#/$defs/Action"}}});
        let schema =
            json!({"properties": {"request": inner}, "$defs": {"Action": {"enum": choices}}});
        judge_unmarked(&ListedSkill {
            input_schema: Some(schema.into()),
            ..tool("shelves() List shelves")
        })
    };
    assert_eq!(judge(json!(["list", "get"])), Ok(()));
    assert_eq!(judge(json!(["list", "tidy"])), Err(Doubt::Changes));
}

#[test]
fn a_post_needs_two_signs_of_reading() {
    for (path, id, summary, is_taken) in [
        ("/parcels/search", "", "", true),
        ("/parcels:batchGet", "", "Gets several parcels", true),
        ("/parcels/filter", "listParcels", "List parcels", true),
        ("/parcels", "", "Returns the new parcel", false),
        ("/list", "", "", false),
        ("/search", "", "Save a search", false),
        ("/search/reindex", "search", "Search index", false),
        ("/parcels/{id}/read", "", "Mark as read", false),
    ] {
        let post = json!({"post": {"operationId": id, "summary": summary}});
        let document = json!({"openapi": "3.0.0", "paths": {path: post}});
        let listed = &openapi::listing(&document, &[]).unwrap().tools[0];
        assert_eq!(judge_unmarked(listed).is_ok(), is_taken, "{path} {summary}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn one_sentence_of_harm_outweighs_any_reader(
        reader in prop::sample::select(READERS),
        noise in "\\PC{0,40}",
        harm in prop::sample::select(&[
            "Deletes the original.",
            "It also sends a receipt.",
            "The entry is then removed.",
            "Waits for a reply.",
            "同时删除原件。",
        ][..]),
    ) {
        let line = format!("{reader}\n{noise}\n{harm}");
        prop_assert!(judge_unmarked(&tool(&line)).is_err(), "{line}");
    }
}
