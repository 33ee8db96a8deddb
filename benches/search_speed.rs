//! Times the index and a search by words, at 1,000 and 10,000 skills.
//!
//! It takes a folder with `tools.json`, a list of `{name, description, input_schema}`, and
//! `cases.json`, a list of `{query}`. The tools are repeated under new names until there are enough.

use std::path::Path;
use std::time::Instant;

use anyhow::Context;
use serde_json::Value;
use skillwatch::search::{DEFAULT_TOP, SearchDocument, SearchIndex, SearchRequest, SkillHealth};

const ROUNDS: usize = 5;

fn read_list(path: &Path) -> anyhow::Result<Vec<Value>> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}

fn document((number, tool): (usize, &Value)) -> SearchDocument {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let properties = || {
        tool["input_schema"]["properties"]
            .as_object()
            .into_iter()
            .flatten()
    };
    let details: Vec<_> = properties()
        .map(|(_, it)| text(&it["description"]))
        .collect();
    SearchDocument {
        id: format!("s{}/{}", number / 100, text(&tool["name"])).into(),
        description: text(&tool["description"]),
        parameters: properties().map(|(name, _)| name.clone()).collect(),
        details: details.join("\n"),
        ..SearchDocument::default()
    }
}

fn main() -> anyhow::Result<()> {
    let folder = std::env::args()
        .skip(1)
        .find(|it| !it.starts_with("--"))
        .context("name a folder")?;
    let tools = read_list(&Path::new(&folder).join("tools.json"))?;
    let cases = read_list(&Path::new(&folder).join("cases.json"))?;
    println!("| skills | index, ms | median, µs | p99, µs |");
    for size in [1000, 10_000] {
        let documents = tools
            .iter()
            .cycle()
            .take(size)
            .enumerate()
            .map(document)
            .collect();
        let started = Instant::now();
        let index = SearchIndex::build(documents);
        let build_ms = started.elapsed().as_millis();
        let mut micros = Vec::new();
        for case in cases.iter().cycle().take(ROUNDS * cases.len()) {
            let query = case["query"].as_str().context("a case has no query")?;
            let request = SearchRequest {
                query,
                top: DEFAULT_TOP,
                similarities: None,
            };
            let started = Instant::now();
            std::hint::black_box(index.search(request, |_| SkillHealth::default()));
            micros.push(started.elapsed().as_micros());
        }
        micros.sort_unstable();
        let percentile = |percent: usize| micros[micros.len() * percent / 100];
        println!(
            "| {size} | {build_ms} | {} | {} |",
            percentile(50),
            percentile(99)
        );
    }
    Ok(())
}
