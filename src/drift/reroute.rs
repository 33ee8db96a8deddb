//! A routing test that stopped passing because a skill changed, and how that is reported.
//!
//! `search` finds these. They are drift of the skill whose change caused them, and never degrade it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::wire::{Change, ChangeKind, Severity};

const ROUTING_PATH: &str = "/routing";

/// Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Reroute {
    /// Identifies the test, by its request and what it expects.
    pub case: u32,
    /// The start of the test's request, redacted.
    pub request: String,
    /// The skill that it went to while the test passed, or `None` if nothing fitted.
    pub from: Option<Arc<str>>,
    /// The skill that it goes to now.
    pub to: Option<Arc<str>>,
}

impl Reroute {
    /// A sentence on where the request went, and where it goes after `verb`, such as "now goes".
    pub(crate) fn describe(&self, verb: &str) -> String {
        let name = |skill: &Option<Arc<str>>| match skill {
            Some(skill) => format!("`{skill}`"),
            None => "no skill".into(),
        };
        let (request, from, to) = (&self.request, name(&self.from), name(&self.to));
        format!("\"{request}\" went to {from}, and {verb} to {to}")
    }

    pub(crate) fn to_change(&self) -> Change {
        Change {
            before: self.from.as_deref().map(String::from),
            after: self.to.as_deref().map(String::from),
            ..Change::new(Severity::Changed, ROUTING_PATH, self.describe("now goes"))
        }
        .of_kind(ChangeKind::Routing)
    }
}
