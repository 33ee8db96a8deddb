//! What a source says about the skills it offers. Stored as JSON: fields may be added, and none renamed.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The most skills taken from one source.
pub const MOST_LISTED: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub tools: Vec<Declared>,
    /// Only a complete listing can show that a tool is gone.
    pub is_complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Declared {
    pub name: String,
    pub description: Option<String>,
    pub input_schema: Option<Value>,
    pub output_schema: Option<Value>,
    pub annotations: Map<String, Value>,
}

impl Declared {
    /// Whether it says something else than `annotations` about being safe to call.
    pub fn has_other_hints_than(&self, annotations: &Map<String, Value>) -> bool {
        ["readOnlyHint", "destructiveHint"].iter().any(|hint| self.annotations.get(*hint) != annotations.get(*hint))
    }
}
