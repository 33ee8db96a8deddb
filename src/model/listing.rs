//! What a source says about the skills that it offers, in one form for every kind of source.
//!
//! A listing is somebody else's text, and holds none of the user's settings. It is stored as JSON,
//! so fields may be added but their serialized names must not change.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use internment::ArcIntern;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{HttpMethod, ParamLayout, SentName, serde_as_array};

/// The most skills that are taken from one source.
pub const MAX_LISTED_SKILLS: usize = 10_000;
/// The most announced functions that are taken, and the most that are remembered as gone.
pub const MAX_FUNCTIONS: usize = 1000;

/// The skills that one source offers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub tools: Vec<ListedSkill>,
    /// Whether the whole list was read. Only then does a missing tool mean that it was removed.
    pub is_complete: bool,
    /// Why the later pages of the list could not be read. It may hold secrets, so it is not stored.
    #[serde(skip)]
    pub failure: Option<String>,
    /// Set for a listing of announced functions. One that is absent from it is never removed.
    #[serde(skip)]
    pub functions: Option<FunctionPresence>,
    /// For a document, or a complete list of an MCP server, a hash of its text that holds within
    /// this process.
    #[serde(skip)]
    pub text_hash: Option<u64>,
}

/// What a listing of announced functions says beside those that have answered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FunctionPresence {
    /// The names whose last instance has gone. Any other that is absent may only be slow.
    pub gone: BTreeSet<String>,
    /// A sentence, without secrets, for each announcement that was refused.
    pub refusals: Vec<String>,
}

/// Which of the functions that announce one name is meant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FunctionRevision {
    /// The last token of its subject, which replicas share.
    pub revision: String,
    /// The router name of a program that runs it.
    pub owner: String,
}

/// A schema as its source wrote it. It takes kilobytes, so equal ones share one copy.
pub type ListedSchema = ArcIntern<Value>;

/// MCP's tool annotations, such as `readOnlyHint`. Most tools have the same, and share one copy.
pub type ToolAnnotations = ArcIntern<Map<String, Value>>;

/// One skill as its source declares it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ListedSkill {
    pub name: String,
    /// The title of an MCP tool, which is empty if it has none. `None` for other kinds of skill.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    pub description: Option<String>,
    pub input_schema: Option<ListedSchema>,
    pub output_schema: Option<ListedSchema>,
    /// Sources other than MCP servers are translated into them.
    pub annotations: ToolAnnotations,
    /// For a skill from a registry or a SKILL.md, the other manifest keys that came with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifest: Option<Value>,
    /// Set for a skill from an OpenAPI document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operation: Option<ApiOperation>,
    /// Set for a skill from a SKILL.md.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub document: Option<SkillDocument>,
    /// Set for an announced function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<FunctionRevision>,
    /// Why no caller can use it as it is declared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defect: Option<String>,
    /// It can only be called as an MCP task, which skillwatch does not do.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_task: bool,
    /// Only its name was stored, so it cannot be probed until the source is listed again.
    pub is_withheld: bool,
    /// Its skill is built without the input schema, which the gateway compiles at the first call.
    #[serde(skip)]
    pub is_input_deferred: bool,
}

/// How an OpenAPI operation is called, and what its document shows about the risk in calling it.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ApiOperation {
    pub method: HttpMethod,
    /// A method such as COPY, which is sent in place of `method`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_method: Option<String>,
    /// The base URL as the document gives it, which may be relative to the document's own URL.
    pub server: String,
    pub path: String,
    pub layout: ParamLayout,
    /// The properties of its input schema that older stored contracts and pins lack or read in
    /// another way: cookies, a whole query, what is not JSON, and names that are used twice. It is
    /// `None` in a listing that is as old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_params: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<ResponseLink>,
    pub needs_login: bool,
    /// If every way to log in takes API keys, the keys of each way.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_keys: Vec<Vec<SentName>>,
    /// Its answer never ends.
    pub is_stream: bool,
    /// Its answer is a file, or a redirect to one.
    pub is_download: bool,
    /// Every OAuth scope that it names is for writing.
    pub needs_write_scope: bool,
    /// A field of its answer that holds a credential.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_field: Option<String>,
}

/// Says that an operation's answer holds parameters for another operation.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct ResponseLink {
    /// The listed name of the other operation.
    pub operation: String,
    /// Constants, or expressions like `$response.body#/id`, by the names that the document gives
    /// them. Those may start with a location, as in `path.id`.
    pub params: Map<String, Value>,
}

/// A flaw in a SKILL.md file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DocumentRemark {
    /// The line that it is on, counted from 1.
    pub line: u32,
    /// What is wrong.
    pub message: String,
}

serde_as_array!(DocumentRemark { line, message });

/// A SKILL.md file.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct SkillDocument {
    pub path: PathBuf,
    /// A hash of the file and the files beside it.
    pub fingerprint: String,
    /// The flaws that do not keep an agent from loading it.
    pub remarks: Vec<DocumentRemark>,
}

/// Descriptions are left out: they have no bearing on a probe, and some change at every listing.
impl Hash for ListedSkill {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
        Map::hash(&self.annotations, state);
        self.manifest.hash(state);
        self.operation.hash(state);
        self.document.hash(state);
        self.defect.hash(state);
        self.needs_task.hash(state);
        self.is_withheld.hash(state);
        for schema in [&self.input_schema, &self.output_schema] {
            hash_without_descriptions(schema.as_deref().unwrap_or(&Value::Null), state);
        }
    }
}

fn hash_without_descriptions(schema: &Value, state: &mut impl Hasher) {
    let Value::Object(fields) = schema else {
        return schema.hash(state);
    };
    for (key, value) in fields {
        // A property may itself be named `description`, and then its value is a schema.
        let is_description = key == "description" && value.is_string();
        if !is_description {
            key.hash(state);
            hash_without_descriptions(value, state);
        }
    }
}

impl ListedSkill {
    /// Whether its source marks it as read-only.
    pub fn is_marked_read_only(&self) -> bool {
        self.annotations.get("readOnlyHint") == Some(&Value::Bool(true))
    }

    /// A hash of all that it says of itself, with the descriptions. It is not stored.
    pub fn wording_hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.title, &self.description).hash(&mut hasher);
        (self.input_schema.as_deref(), self.output_schema.as_deref()).hash(&mut hasher);
        hasher.finish()
    }

    /// Whether its hints on being safe to call differ from those in `annotations`.
    pub fn has_other_hints_than(&self, annotations: &Map<String, Value>) -> bool {
        ["readOnlyHint", "destructiveHint"]
            .iter()
            .any(|hint| self.annotations.get(*hint) != annotations.get(*hint))
    }
}
