//! The last good list of a source, and the tools that have left it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::check::Redactor;
use crate::drift::{Likeness, successor};
use crate::spec::{Declared, Listing, name_mistake};

/// Long enough for someone to notice, and to move the callers.
const REMOVED_KEPT_MS: i64 = 7 * 86_400_000;

/// Bounds the work when a large source renames everything.
const MOST_COMPARED: usize = 200;

/// Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Known {
    pub tools: BTreeMap<String, Declared>,
    pub removed: BTreeMap<String, Removed>,
    /// Some listing was complete, so a tool that is not here does not exist.
    pub is_complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Removed {
    pub at: i64,
    /// The tool that seems to have taken its place.
    pub successor: Option<String>,
}

impl Known {
    #[must_use]
    pub fn updated(&self, listing: &Listing, now: i64) -> Self {
        let has_usable_name = |tool: &&Declared| name_mistake(&tool.name).is_none();
        let listed = listing.tools.iter().rev().filter(has_usable_name).map(|tool| (tool.name.clone(), tool.clone()));
        let mut next = Self {
            tools: listed.collect(),
            removed: self.removed.clone(),
            is_complete: self.is_complete || listing.is_complete,
        };
        for (name, tool) in &self.tools {
            if !listing.is_complete {
                next.tools.entry(name.clone()).or_insert_with(|| tool.clone());
            } else if !next.tools.contains_key(name) && next.removed.len() < crate::spec::MOST_LISTED {
                let newcomers =
                    next.tools.values().filter(|other| !self.tools.contains_key(&other.name)).take(MOST_COMPARED);
                let successor = successor(&likeness(tool), newcomers.map(likeness)).map(String::from);
                next.removed.insert(name.clone(), Removed { at: now, successor });
            }
        }
        next.removed.retain(|name, removed| !next.tools.contains_key(name) && now - removed.at < REMOVED_KEPT_MS);
        next
    }

    /// For storing. A server may put its own key in a description or a default, and such a tool keeps only its name.
    pub fn without_secrets(&self, redactor: &Redactor) -> Self {
        let mut stored = self.clone();
        for tool in stored.tools.values_mut() {
            if redactor.finds_secret_in(&serde_json::json!(tool).to_string()) {
                *tool = Declared { name: std::mem::take(&mut tool.name), is_withheld: true, ..Declared::default() };
            }
        }
        stored
    }
}

pub fn likeness(tool: &Declared) -> Likeness<'_> {
    Likeness {
        name: &tool.name,
        description: tool.description.as_deref().unwrap_or_default(),
        input_schema: tool.input_schema.as_ref(),
    }
}
