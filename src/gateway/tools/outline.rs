//! The list of search mode: two tools, with an outline of all the others. This file is pure.
//!
//! The outline depends only on names, so its bytes change only when a tool is added or removed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde_json::json;
use serde_json::value::RawValue;

use crate::check::Redactor;
use crate::config::ToolListing;
use crate::mcp::to_raw;
use crate::text::{count, one_line, words};

pub(super) const SEARCH_TOOL: &str = "search_tools";
pub(super) const CALL_TOOL: &str = "call_tool";

/// The most tools that `tools: auto` lists.
const MAX_LISTED_TOOLS: usize = 100;
/// Some clients cut a description at 2 KiB.
const MAX_OUTLINE_BYTES: usize = 1500;
/// The groups share this many words.
const TOTAL_WORDS: usize = 72;
const MAX_NAME_CHARS: usize = 32;
/// These say nothing of what a group of tools is about.
const PLAIN_WORDS: &[&str] = &[
    "add", "all", "an", "and", "by", "create", "delete", "for", "from", "get", "in", "info",
    "list", "of", "on", "set", "the", "to", "update", "with",
];

pub(super) struct OutlinedTool<'a> {
    /// Its source, or else its first tag.
    pub group: Option<&'a str>,
    /// Its name without the prefix of its source.
    pub name: &'a str,
}

/// Whether so many tools are searched rather than listed. `may_be_more` says that they were
/// searched until now, and that some source's list is missing.
pub(super) fn is_search_mode(listing: ToolListing, tools: usize, may_be_more: bool) -> bool {
    match listing {
        ToolListing::All => false,
        ToolListing::Search => true,
        ToolListing::Auto => tools > MAX_LISTED_TOOLS || may_be_more,
    }
}

/// The JSON array for `tools/list`.
pub(super) fn search_mode_list(tools: &[OutlinedTool], redactor: &Redactor) -> Box<RawValue> {
    let description = format!(
        "Finds the tools that fit a task and work now, with their full definitions. Search before \
         you conclude that something cannot be done, then use {CALL_TOOL}. {}",
        redactor.text(&outline(tools))
    );
    let query = "The task in a few plain words, or the name of a tool.";
    to_raw(&json!([
        {
            "name": SEARCH_TOOL,
            "description": description,
            "inputSchema": {
                "type": "object",
                "properties": {"query": {"type": "string", "description": query}},
                "required": ["query"],
            },
            "annotations": {"readOnlyHint": true},
        },
        {
            "name": CALL_TOOL,
            "description": format!("Calls a tool that {SEARCH_TOOL} has found."),
            "inputSchema": {
                "type": "object",
                "properties": {
                    "name": {"type": "string", "description": "The tool's name."},
                    "arguments": {
                        "type": "object",
                        "description": "Its arguments, as its inputSchema describes them.",
                        "additionalProperties": true,
                    },
                },
                "required": ["name"],
            },
        },
    ]))
}

/// A line for each of the largest groups, with the words that most of its tools have in their names.
fn outline(tools: &[OutlinedTool]) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for tool in tools {
        groups
            .entry(tool.group.unwrap_or("other"))
            .or_default()
            .push(tool.name);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, names)| Reverse(names.len()));

    let mut text = format!("It searches {}.", count(tools.len(), "tool"));
    let words_each = (TOTAL_WORDS / groups.len().max(1)).max(2);
    for (index, (group, names)) in groups.iter().enumerate() {
        let mut line = format!("\n{} ({})", one_line(group, MAX_NAME_CHARS), names.len());
        let mut separator = ": ";
        for word in commonest_words(names).iter().take(words_each) {
            if line.len() + separator.len() + word.len() < MAX_OUTLINE_BYTES / 2 {
                line.extend([separator, word]);
                separator = ", ";
            }
        }
        if text.len() + line.len() > MAX_OUTLINE_BYTES {
            let _ = write!(
                text,
                "\nand {}",
                count(groups.len() - index, "smaller group")
            );
            break;
        }
        text += &line;
    }
    text
}

fn commonest_words(names: &[&str]) -> Vec<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for name in names {
        for word in BTreeSet::from_iter(words(name)) {
            let is_telling = (2..=MAX_NAME_CHARS).contains(&word.chars().count())
                && word.starts_with(char::is_alphabetic)
                && !PLAIN_WORDS.contains(&word.as_str());
            if is_telling {
                *counts.entry(word).or_default() += 1;
            }
        }
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts.into_iter().map(|(word, _)| word).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_outline_is_short_and_does_not_depend_on_the_order(
            names in prop::collection::vec(("\\PC{0,40}", "\\PC{0,60}"), 0..40),
        ) {
            let mut tools = Vec::new();
            for (group, name) in &names {
                tools.push(OutlinedTool { group: Some(group), name });
            }
            let text = outline(&tools);
            prop_assert!(text.len() < MAX_OUTLINE_BYTES + 30);
            tools.reverse();
            prop_assert_eq!(outline(&tools), text);
        }
    }
}
