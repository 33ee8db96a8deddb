//! Loads or runs the examples in the manual, and checks its links. The two production pages are
//! left to scripts/package.

use std::path::Path;
use std::time::Instant;

use regex::Regex;
use skillwatch::config::parse_data;
use skillwatch::wire::CallOutcome;
use tokio::process::Command;

use crate::published::node_server;
use crate::schemas::assert_fits;
use crate::support::*;

fn pages() -> Vec<String> {
    let mut pages = vec!["README.md".to_owned(), "CHANGELOG.md".to_owned()];
    for folder in ["docs", "docs/guides"] {
        let files = std::fs::read_dir(repository(folder)).unwrap();
        let names = files.map(|file| format!("{folder}/{}", file.unwrap().file_name().display()));
        pages.extend(names.filter(|name| name.ends_with(".md")));
    }
    pages
}

/// The language and the text of each code block.
fn code_of(page: &str) -> Vec<(String, String)> {
    let text = std::fs::read_to_string(repository(page)).unwrap();
    let blocks = text.split("\n```").skip(1).step_by(2);
    blocks
        .map(|block| block.split_once('\n').unwrap())
        .map(|(language, code)| (language.to_owned(), format!("{code}\n")))
        .collect()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let blocks = code_of(page)
        .into_iter()
        .filter(|block| block.0 == language);
    blocks.map(|block| block.1).collect()
}

fn all_blocks(language: &str) -> Vec<String> {
    pages()
        .iter()
        .flat_map(|page| blocks(page, language))
        .collect()
}

/// A guide names the file that an example goes into, in a comment on its first line.
fn named_file(example: &str) -> Option<(&str, &str)> {
    example.strip_prefix("# ")?.split_once('\n')
}

/// A project that is also a user's home, with a client config and a skill folder.
fn home() -> Project {
    let project = Project::empty();
    let servers = json!({"mcpServers": {"time": {"command": "mcp-server-time"}}});
    project.write(".cursor/mcp.json", servers.to_string());
    project.write(
        ".claude/skills/notes/SKILL.md",
        "---\nname: notes\ndescription: Takes notes.\n---\n",
    );
    let folder = project.path("").display().to_string();
    project.with_env("HOME", &folder)
}

#[tokio::test]
async fn every_yaml_example_is_valid_and_fits_its_schema() {
    let examples = all_blocks("yaml");
    assert!(examples.len() >= 30);
    // Examples of CI workflows are YAML too, but are not skillwatch configs.
    for example in examples
        .iter()
        .filter(|example| !example.contains("\njobs:"))
    {
        let example = named_file(example).map_or(example.as_str(), |(_, text)| text);
        let mut project = home();
        for variable in example
            .split("${")
            .skip(1)
            .filter_map(|rest| rest.split_once('}'))
        {
            project = project.with_env(variable.0, "https://example.invalid");
        }
        let is_probe_file = ["name:", "skill:", "- ", "workflow:"]
            .iter()
            .any(|start| example.starts_with(start));
        project.write("skillwatch.yaml", if is_probe_file { "" } else { example });
        project.write(
            "probes/example.yaml",
            if is_probe_file { example } else { "" },
        );
        project.write("routing-tests.yaml", "- {query: a parcel, expect: track}");
        if example.starts_with("skill:") {
            project.write(
                "probes/invoice.yaml",
                "name: invoice\nversion: 1.4.0\ncall: {command: [cat]}",
            );
        }
        let ran = project.run(&["validate"]).await;
        assert_eq!(ran.code, 0, "{example}\n{}", ran.stdout);
        assert_fits(
            if is_probe_file { "probe" } else { "config" },
            &parse_data(example).unwrap(),
        );
    }
}

#[tokio::test]
async fn every_json_example_has_the_form_that_is_sent() {
    let [report, record, drift] = &blocks("docs/routers.md", "json")[..] else {
        panic!("a new example")
    };
    let [report, mut record, drift] =
        [report, record, drift].map(|text| serde_json::from_str::<Value>(text).unwrap());
    assert_fits("report", &report);
    assert_fits("record", &record);
    record["changes"] = drift["changes"].clone();
    assert_fits("drift", &record);

    let keys = |answer: Value| {
        answer["results"][0]
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<std::collections::BTreeSet<_>>()
    };
    let real = Project::new(json!({"name": "a", "call": {"command": "cat"}}))
        .run(&["probe", "--json"])
        .await
        .json();
    assert_eq!(
        keys(serde_json::from_str(&blocks("docs/commands.md", "json")[0]).unwrap()),
        keys(real)
    );
}

/// Local servers in place of example.com's.
struct StandIns {
    shop: Http,
    mail: Smtp,
    mcp_port: u16,
    _mcp: Running,
}

impl StandIns {
    async fn start(project: &Project) -> Self {
        let (shop, mail, mcp_port) = (
            Http::start().await,
            Smtp::start("starttls").await,
            free_port(),
        );
        let get = |name: &str, parameters: Value| {
            let responses = json!({"200": {"description": "Orders"}});
            json!({"get": {"operationId": name, "parameters": parameters, "responses": responses}})
        };
        let id =
            json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string"}});
        let paths = json!({"/orders": get("list_orders", json!([])), "/orders/{id}": get("get_order", json!([id]))});
        shop.answer(
            "openapi.json",
            200,
            json!({"openapi": "3.1.0", "paths": paths}),
        );
        shop.answer("orders", 200, json!({"id": "A1", "total": 102.98}));
        let _mcp = python_server(project, "python", "sdk_server.py", mcp_port, "streamable").await;
        Self {
            shop,
            mail,
            mcp_port,
            _mcp,
        }
    }

    /// Replaces the example addresses and paths in `text` with local ones.
    fn localize(&self, project: &Project, text: &str) -> String {
        let pairs = [
            (
                "npx -y @modelcontextprotocol/server-filesystem",
                node_server("filesystem"),
            ),
            (
                "https://mcp.example.com",
                format!("http://127.0.0.1:{}", self.mcp_port),
            ),
            ("https://shop.example.com", self.shop.url.clone()),
            ("nats://127.0.0.1:14222", project.nats_url()),
            (
                "examples/",
                format!("{}/", repository("examples").display()),
            ),
        ];
        let text = pairs
            .iter()
            .fold(text.to_owned(), |text, (example, local)| {
                text.replace(example, local)
            });
        assert!(!text.contains("https://"), "no stand-in for {text}");
        text
    }

    /// Writes the config with the project's own ports and our mail server.
    fn configure(&self, project: &Project, yaml: &str) {
        // A config of comments alone is null.
        let settings = parse_data(yaml).ok().filter(Value::is_object);
        let mut settings = settings.unwrap_or(json!({}));
        if let Some(smtp) = settings.pointer_mut("/alerts/smtp") {
            *smtp = self.mail.alerts()["smtp"].take();
        }
        project.configure(settings);
    }
}

/// What a page tells its reader to do.
enum Step {
    Write { file: String, text: String },
    Run { line: String, shown: String },
}

fn steps_of(page: &str) -> Vec<Step> {
    let run = |line: &str, shown: &str| Step::Run {
        line: line.into(),
        shown: shown.into(),
    };
    let mut steps = Vec::new();
    for (language, code) in code_of(page) {
        match language.as_str() {
            "yaml" => steps.extend(named_file(&code).map(|(file, text)| Step::Write {
                file: file.into(),
                text: text.into(),
            })),
            "sh" => steps.extend(code.lines().map(|line| run(line, ""))),
            "console" => {
                for part in format!("\n{code}").split("\n$ ").skip(1) {
                    let (line, shown) = part.split_once('\n').unwrap_or((part, ""));
                    steps.push(run(line, shown));
                }
            }
            _ => {}
        }
    }
    // These build skillwatch or measure it.
    let is_for_developers = |line: &str| {
        line.starts_with("cargo ") || line.starts_with("scripts/") || line.contains("benches/")
    };
    // A login waits for a person. The tests in `login` play that part.
    let is_left_out = |line: &str| is_for_developers(line) || line.starts_with("skillwatch login");
    steps.retain(|step| !matches!(step, Step::Run { line, .. } if is_left_out(line)));
    steps
}

fn shell(project: &Project, line: &str) -> Command {
    let template = project.command(&[]);
    let (_, path) = template
        .as_std()
        .get_envs()
        .find(|(name, _)| *name == "PATH")
        .unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_skillwatch"))
        .parent()
        .unwrap();
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("exec {line}")])
        .current_dir(project.path(""))
        .envs(project.env.iter().cloned())
        .env_remove("SKILLWATCH_CONFIG")
        .env(
            "PATH",
            format!("{}:{}", binaries.display(), path.unwrap().display()),
        );
    shell
}

fn needs_daemon(line: &str) -> bool {
    let words = [
        "run",
        "status",
        "history",
        "watch",
        "silence",
        "accept",
        "probe --daemon",
    ];
    line.contains("/router.")
        || words
            .iter()
            .any(|word| line.starts_with(&format!("skillwatch {word}")))
}

/// Carries out a page's steps as its reader would. Returns the number of commands that were run.
async fn follow(page: &str, steps: &[Step]) -> usize {
    let project = home()
        .with_env("TOKEN", "a-token")
        .with_env("SHOP_TOKEN", "a-shop-token");
    let stand_ins = StandIns::start(&project).await;
    let brings_its_own_skills = steps.iter().any(|step| match step {
        Step::Write { file, .. } => file.starts_with("probes/"),
        Step::Run { line, .. } => line.starts_with("skillwatch init"),
    });
    if !brings_its_own_skills {
        let skills = ["hello", "crm/a", "search", "orders"]
            .map(|name| stand_ins.shop.skill("a", json!({"name": name})));
        project.configure(json!({}));
        project.set_skills(&skills.into());
    }
    let (mut daemon, mut commands_run) = (None, 0);
    for step in steps {
        let (line, shown) = match step {
            Step::Run { line, shown } => (stand_ins.localize(&project, line), shown),
            Step::Write { file, text } => {
                let text = stand_ins.localize(&project, text);
                match file.as_str() {
                    "skillwatch.yaml" => stand_ins.configure(&project, &text),
                    _ => project.write(file, text),
                }
                continue;
            }
        };
        commands_run += 1;
        if daemon.is_none() && needs_daemon(&line) {
            stand_ins.configure(&project, &project.read("skillwatch.yaml"));
            let started = daemon.insert(project.start().await);
            until("a skill to be normal", async || {
                let skills = started.overview().await["skills"].take();
                skills
                    .as_array()
                    .unwrap()
                    .iter()
                    .any(|record| record["status"] == "normal")
            })
            .await;
        }
        if line.starts_with("skillwatch watch") || line.contains("/router.") {
            Running::start(&mut shell(&project, &line))
                .until_it_says("search")
                .await;
        } else if !line.starts_with("skillwatch run") {
            let output = shell(&project, &line).output().await.unwrap();
            // `probe` exits with 3 when there is nothing that it can call.
            let wanted = if line.contains(".claude/skills") {
                3
            } else {
                0
            };
            assert_eq!(
                output.status.code(),
                Some(wanted),
                "{page}: {line}\n{output:?}"
            );
            // Names and times vary, but each verdict that the page shows must be there.
            for verdict in shown.lines().filter(|line| line.starts_with('✓')) {
                let words: Vec<_> = verdict.split(' ').take(2).collect();
                assert_has(String::from_utf8_lossy(&output.stdout), &words.join(" "));
            }
        }
    }
    commands_run
}

#[tokio::test]
async fn every_command_runs_in_the_order_of_its_page() {
    let mut commands_run = 0;
    for page in pages()
        .iter()
        .filter(|page| !page.ends_with("/production.md"))
    {
        let steps = steps_of(page);
        if !steps.is_empty() {
            commands_run += follow(page, &steps).await;
        }
    }
    assert!(commands_run >= 40, "{commands_run}");
}

/// A page without its code blocks.
fn prose_of(page: &Path) -> String {
    let text = std::fs::read_to_string(page).unwrap();
    text.split("\n```").step_by(2).collect()
}

/// The anchors that GitHub makes from the page's headings.
fn anchors_of(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let title = heading
            .trim_start_matches('#')
            .trim()
            .to_lowercase()
            .replace(' ', "-");
        title.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose_of(page)
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(anchor)
        .collect()
}

#[test]
fn every_relative_link_and_anchor_leads_somewhere() {
    let link = Regex::new(r"\]\(([^)#]*)(?:#([^)]*))?\)").unwrap();
    let (mut links_seen, mut broken) = (0, Vec::new());
    for page in pages() {
        let path = repository(&page);
        for found in link
            .captures_iter(&prose_of(&path))
            .filter(|found| !found[1].contains("://"))
        {
            let target = match &found[1] {
                "" => path.clone(),
                file => path.parent().unwrap().join(file),
            };
            let has_anchor = |anchor: &str| anchors_of(&target).iter().any(|known| known == anchor);
            if !target.exists()
                || found
                    .get(2)
                    .is_some_and(|anchor| !has_anchor(anchor.as_str()))
            {
                broken.push(format!("{page}: {}", &found[0][1..]));
            }
            links_seen += 1;
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    assert!(links_seen >= 150, "{links_seen}");
}

/// Every line of Rust in the manual must appear in this file, which proves that it compiles and
/// runs.
#[tokio::test]
async fn the_rust_examples_are_this_test() -> Result<(), Box<dyn std::error::Error>> {
    let project = Project::new(json!([{"name": "search"}]));
    let daemon = project.start().await;
    let (url, candidates, started) = (&project.nats_url(), ["search"], Instant::now());
    until_listening(project.nats_port).await;

    let health = skillwatch::client::Client::connect(url).await?;
    let best_first = health.rank(["search", "search_backup"]);
    let reporter = health.reporter("chat-1");
    until("the report to count", async || {
        reporter.offered(candidates);
        reporter.report("search", CallOutcome::Ok, started.elapsed());
        daemon.overview().await["daemon"]["reports"]["calls"] != 0
    })
    .await;

    assert_eq!(best_first, ["search", "search_backup"]);
    for line in all_blocks("rust").concat().lines() {
        assert_has(
            include_str!("docs.rs"),
            &line.replace("\"nats://127.0.0.1:14222\"", "url"),
        );
    }
    Ok(())
}
