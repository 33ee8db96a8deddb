//! Turns text into valid settings and skills, and gives every mistake a file and a line.
//!
//! Each part uses only those above it in this list:
//!
//! - `problem`, `context` and `scalars`: what is reported, and values like `30s` or `4MiB`.
//! - `yaml`: text to a tree with line numbers, `${VAR}` expansion, and the tree to serde types.
//! - `edit`: changes a value in a YAML or JSON text, and keeps its comments.
//! - `manifest`: the keys that describe one skill, and the probe files that hold them.
//! - `source` and `tool_filter`: something that lists skills, such as an MCP server.
//! - `settings`: skillwatch.yaml. `routing_tests`: the file that `search.tests` names.
//! - `import`: other tools' formats: MCP client configs, OpenAPI, registries and SKILL.md.
//! - `build`: joins all of these into a [`Skill`](crate::model::Skill).
//!
//! This module opens no file and calls no skill: files and variables come in through
//! [`Environment`]. It imports only `model`, `wire`, `text` and `limits`.

mod build;
mod context;
mod edit;
pub mod import;
pub mod manifest;
mod problem;
mod routing_tests;
mod scalars;
mod settings;
mod source;
mod tool_filter;
mod yaml;

pub use build::{SkillBuilder, SourceEntry};
pub use context::ParseContext;
pub use edit::{EditableDocument, EditableToml};
pub use import::clients::CLAUDE_STATE;
pub use import::risk::{Doubt, is_destination, judge_unmarked};
pub use manifest::{IdentifiedManifest, LocatedManifest, Manifest, McpToolRef, ProbeFiles};
pub use problem::{Problem, ProblemLevel, Problems};
pub use routing_tests::parse_routing_tests;
pub use scalars::HumanDuration;
pub use settings::{
    AlertSettings, AlertSeverity, ClientConfigRef, Concurrency, ConnectivityTarget,
    GatewaySettings, HeartbeatSettings, HeloName, HttpSettings, NatsSettings, Receiver, Retention,
    SYSTEM_CONFIG, Sampling, SearchSettings, Settings, SmtpOAuth, SmtpSettings, SmtpTls,
    ToolListing, ToolNaming, WatchLimits, Webhook, WebhookFormat,
};
pub use source::{DocumentLocation, McpEndpoint, ServerOverride, SkillSource, SourceOrigin};
pub use yaml::{Environment, parse_data};
