//! Makes the result of `search_tools`. This file is pure.
//!
//! Some clients show a model only the text, and others only `structuredContent`, so both are the
//! same JSON. It opens with a note of all that the model must know, in our own words alone.

use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::catalog::Catalog;
use super::decisions::describe_reason;
use super::entry::CatalogEntry;
use super::outline::{CALL_TOOL, SEARCH_TOOL};
use crate::mcp::{field_as, to_raw, with_field};
use crate::search::{LearnedPath, SearchAnswer, SearchMatch};
use crate::text::{count, one_line};
use crate::wire::{Reason, Status};

/// Past this, the definitions after the first are shortened.
const MAX_DEFINITIONS_BYTES: usize = 16 << 10;
const MAX_SHORT_DESCRIPTION_CHARS: usize = 200;
const MAX_SHORT_PARAMETERS: usize = 20;
const MAX_NAME_CHARS: usize = 64;
const MAX_NAMED_SOURCES: usize = 5;

/// All that one search has found.
pub(super) struct FoundTools<'a> {
    pub catalog: &'a Catalog,
    pub answer: &'a SearchAnswer,
    pub path: Option<LearnedPath<'a>>,
    /// The sources whose tools are not known.
    pub unlisted: &'a [&'a str],
}

/// Programs read it, so fields may be added and none renamed.
#[derive(Serialize)]
struct ToolSearchResult<'a> {
    note: String,
    tools: Vec<Box<RawValue>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    left_out: Vec<LeftOutTool<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    best_left_out: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    nothing_fits: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    path: Vec<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    used_embeddings: bool,
}

#[derive(Serialize)]
struct LeftOutTool<'a> {
    name: &'a str,
    reason: Reason,
}

impl<'a> FoundTools<'a> {
    /// The ids of the skills whose definitions are given: the matches, and then the path's others.
    pub(super) fn offered(&self) -> Vec<&'a str> {
        let mut ids: Vec<_> = self.answer.matches.iter().map(|it| &*it.skill).collect();
        for step in self.path.iter().flat_map(|path| path.steps) {
            if !ids.contains(&&*step.skill) {
                ids.push(&step.skill);
            }
        }
        ids
    }

    pub(super) fn to_result(&self) -> Box<RawValue> {
        let answer = self.answer;
        let mut notes = vec![self.verdict()];
        let steps = self.path.iter().flat_map(|path| path.steps);
        let path: Vec<_> = steps.map(|step| self.name_of(&step.skill)).collect();
        if let Some(learned) = &self.path {
            notes.push(format!(
                "For {} like this, what worked was `{}`. Take only the steps that this one needs.",
                count(learned.uses, "earlier request"),
                path.join("`, then `")
            ));
        }
        let tools = self.definitions(&mut notes);
        notes.extend(self.limitations());

        let left_out = answer.left_out.iter().map(|it| LeftOutTool {
            name: self.name_of(&it.skill),
            reason: it.reason.unwrap_or(Reason::Error),
        });
        let structured = to_raw(&ToolSearchResult {
            note: notes.join(" "),
            tools,
            left_out: left_out.collect(),
            best_left_out: answer.best_left_out,
            nothing_fits: answer.nothing_fits,
            path,
            used_embeddings: answer.used_embeddings,
        });
        let result = json!({"content": [{"type": "text", "text": structured.get()}]});
        with_field(&to_raw(&result), "structuredContent", Some(&structured))
    }

    fn name_of(&self, id: &'a str) -> &'a str {
        let entry = self.catalog.by_id.get(id);
        entry.and_then(|it| it.name.as_deref()).unwrap_or(id)
    }

    fn verdict(&self) -> String {
        let answer = self.answer;
        if answer.nothing_fits {
            return "Nothing fits this request. Try other words, or tell the user that there is \
                    no tool for it."
                .into();
        }
        let Some(best) = answer.left_out.first().filter(|_| answer.best_left_out) else {
            return format!("The best match is first. Call a tool with {CALL_TOOL}.");
        };
        let advice = if answer.matches.is_empty() {
            "Nothing else fits, so tell the user.".to_owned()
        } else {
            format!(
                "The next best follow. Call one with {CALL_TOOL} only if it does the same job, \
                 and otherwise tell the user."
            )
        };
        format!(
            "The best match, `{}`, is unavailable and was left out: it {}. {advice}",
            self.name_of(&best.skill),
            describe_reason(best.reason)
        )
    }

    /// What could have kept the search from finding the right tool, or that tool from working.
    fn limitations(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let is_degraded = |it: &&SearchMatch| it.status == Status::Degraded;
        for degraded in self.answer.matches.iter().filter(is_degraded) {
            let name = self.name_of(&degraded.skill);
            notes.push(format!("`{name}` is degraded, and may be slow or fail."));
        }
        if !self.answer.warnings.is_empty() {
            notes.push("This search went by words alone, as embeddings are not available.".into());
        }
        if !self.unlisted.is_empty() {
            let names = self.unlisted.iter().take(MAX_NAMED_SOURCES);
            let names: Vec<_> = names.map(|it| one_line(it, MAX_NAME_CHARS)).collect();
            notes.push(format!(
                "The tools of `{}` were not searched, as they cannot be listed yet.",
                names.join("`, `")
            ));
        }
        notes
    }

    /// Adds to `notes` if any had to be shortened.
    fn definitions(&self, notes: &mut Vec<String>) -> Vec<Box<RawValue>> {
        // The result has each definition twice, and one of them with escapes.
        let max_bytes = self.catalog.config.settings().max_result.0 * 2 / 5;
        let mut definitions = Vec::new();
        let mut bytes = 0;
        let mut has_shortened = false;
        for id in self.offered() {
            let Some(entry) = self.catalog.by_id.get(id) else {
                continue;
            };
            let room = if definitions.is_empty() {
                max_bytes
            } else {
                max_bytes.min(MAX_DEFINITIONS_BYTES)
            };
            let definition = if bytes + entry.definition().get().len() <= room {
                entry.definition().to_owned()
            } else {
                has_shortened = true;
                shortened(entry)
            };
            bytes += definition.get().len();
            definitions.push(definition);
        }
        if has_shortened {
            notes.push(format!(
                "Tools marked `shortened` did not fit. Give {SEARCH_TOOL} the name of one to put \
                 it first, where there is more room."
            ));
        }
        definitions
    }
}

/// Enough of a definition to tell whether the rest is worth asking for.
fn shortened(entry: &CatalogEntry) -> Box<RawValue> {
    let definition = entry.definition();
    let description: String = field_as(definition, "description").unwrap_or_default();
    let schema: serde_json::Value = field_as(definition, "inputSchema").unwrap_or_default();
    let properties = schema["properties"].as_object().into_iter().flatten();
    let parameters = properties.map(|(name, _)| one_line(name, MAX_NAME_CHARS));
    to_raw(&json!({
        "name": entry.name,
        "description": one_line(&description, MAX_SHORT_DESCRIPTION_CHARS),
        "parameters": Vec::from_iter(parameters.take(MAX_SHORT_PARAMETERS)),
        "shortened": true,
    }))
}
