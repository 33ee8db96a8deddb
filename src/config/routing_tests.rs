//! Reads a file of routing tests: a YAML or JSON list of `{query, expect}`.

use serde::Deserialize;

use super::problem::Problems;
use super::yaml::{self, NodeKind, YamlNode, deserialize};
use crate::model::{FileLine, RoutingCase, query_error};

const MAX_CASES: usize = 100_000;
const EXAMPLE: &str = "`- {query: where is my parcel, expect: track}`";

/// Other keys, such as a name or a note, are the team's own.
#[derive(Deserialize)]
#[serde(rename = "open")]
struct RoutingCaseKeys {
    query: String,
    #[serde(default)]
    expect: Vec<String>,
}

/// The cases that can be read. Each mistake is added to `problems`.
pub fn parse_routing_tests(
    text: &str,
    file: &FileLine,
    problems: &mut Problems,
) -> Vec<RoutingCase> {
    let root = match yaml::parse(text) {
        Ok(root) => root,
        Err(error) => {
            problems.error(file.at(error.line), error.message);
            return Vec::new();
        }
    };
    let items = root.items();
    // A file without cases would pass, whatever became of the skills.
    if items.is_empty() {
        problems.error(
            file.at(root.line),
            format!("write a list of cases like {EXAMPLE}"),
        );
    } else if items.len() > MAX_CASES {
        problems.error(
            file.clone(),
            format!("it has over {MAX_CASES} cases; split it"),
        );
        return Vec::new();
    }
    items
        .iter()
        .filter_map(|item| read_case(item, file, problems))
        .collect()
}

fn read_case(item: &YamlNode, file: &FileLine, problems: &mut Problems) -> Option<RoutingCase> {
    let place = file.at(item.line);
    if !matches!(item.kind, NodeKind::Map(_)) {
        problems.error(place, format!("write each case like {EXAMPLE}"));
        return None;
    }
    let problems_before = problems.count();
    let keys: RoutingCaseKeys = deserialize(item, file, problems)?;
    if problems.count() > problems_before {
        return None;
    }
    let mistake = match item.get("expect") {
        None => Some("`expect` is missing; name a skill, or write `[]` if none must fit".into()),
        Some(_) => query_error(&keys.query),
    };
    if let Some(mistake) = mistake {
        problems.error(place, mistake);
        return None;
    }
    let names = keys.expect.iter().map(|name| name.trim());
    Some(RoutingCase {
        query: keys.query,
        expect: names
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect(),
        line: item.line,
    })
}
