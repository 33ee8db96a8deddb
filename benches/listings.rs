//! Measures how many reading tools `assume_reads` takes in, and how many others.
//!
//! It takes a folder with one JSON file for each server: a list of tools as `tools/list` gives
//! them, each with a `label` that is `read` or `write`. Annotations are ignored, so that every tool
//! counts as unmarked. With `--verbose` it also names the readers that are left out. It exits with
//! 1 if any tool that is not a reader is taken in.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail};
use serde::Deserialize;
use serde_json::Value;
use skillwatch::config::judge_unmarked;
use skillwatch::model::ListedSkill;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LabelledTool {
    label: Label,
    name: String,
    title: Option<String>,
    description: Option<String>,
    input_schema: Option<Value>,
    output_schema: Option<Value>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Label {
    Read,
    Write,
}

#[derive(Default)]
struct Tally {
    all: usize,
    taken: usize,
}

fn main() -> anyhow::Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let is_verbose = arguments.iter().any(|argument| argument == "--verbose");
    let Some(folder) = arguments.iter().find(|it| !it.starts_with("--")) else {
        println!("usage: cargo bench --bench listings -- FOLDER [--verbose]");
        return Ok(ExitCode::SUCCESS);
    };
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).with_context(|| format!("cannot read {folder}"))? {
        files.push(entry?.path());
    }
    files.retain(|path| path.extension().is_some_and(|it| it == "json"));
    files.sort();

    let (mut readers, mut others) = (Tally::default(), Tally::default());
    for path in &files {
        let server = path.file_stem().unwrap_or_default().display();
        for tool in read(path).with_context(|| format!("cannot read {}", path.display()))? {
            let listed = ListedSkill {
                name: tool.name,
                title: tool.title,
                description: tool.description,
                input_schema: tool.input_schema.map(Into::into),
                output_schema: tool.output_schema.map(Into::into),
                ..ListedSkill::default()
            };
            let (name, verdict) = (&listed.name, judge_unmarked(&listed));
            match (tool.label, verdict) {
                (Label::Write, Ok(())) => println!("wrongly taken in: {server}/{name}"),
                (Label::Read, Err(doubt)) if is_verbose => {
                    println!("left out: {server}/{name}: it {doubt}");
                }
                _ => {}
            }
            let tally = match tool.label {
                Label::Read => &mut readers,
                Label::Write => &mut others,
            };
            tally.all += 1;
            tally.taken += usize::from(verdict.is_ok());
        }
    }
    if readers.all == 0 {
        bail!("{folder} has no tool with the label `read`");
    }
    let share = 100.0 * readers.taken as f64 / readers.all as f64;
    println!("| servers | readers taken in | others taken in |\n|---|---|---|");
    println!(
        "| {} | {} of {} ({share:.0}%) | {} of {} |",
        files.len(),
        readers.taken,
        readers.all,
        others.taken,
        others.all
    );
    Ok(ExitCode::from(u8::from(others.taken > 0)))
}

fn read(path: &Path) -> anyhow::Result<Vec<LabelledTool>> {
    Ok(serde_json::from_slice(&std::fs::read(path)?)?)
}
