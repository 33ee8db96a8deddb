//! The report in which a router tells the daemon how its real calls went.
//!
//! This is only the format. The daemon decides whose reports count, and for how much.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// The size limit for a serialized [`Report`], in bytes. The daemon drops a larger one.
pub const LARGEST_REPORT: usize = 256 << 10;
/// The length limit for the `error` of a [`ReportedCall`]. The daemon cuts a longer one.
pub const MAX_ERROR_CHARS: usize = 200;
const MAX_TRACE_ID_CHARS: usize = 64;

/// A batch of the real calls that a router has made since its last report.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct Report {
    /// The router's name, which is shown in mail and in the status of a skill.
    pub router: String,
    /// The calls that it made.
    #[serde(default)]
    pub calls: Vec<ReportedCall>,
    /// For each skill's name, how often it was a candidate, whether or not it was then called.
    #[serde(default)]
    pub offered: BTreeMap<String, u32>,
}

/// All that a router may send on the subject for reports: a [`Report`], with what became of the
/// calls that a skill did not answer, and the router's sign of life.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(
    feature = "daemon",
    derive(schemars::JsonSchema),
    schemars(rename = "Report")
)]
#[non_exhaustive]
pub struct ReportMessage {
    /// The router's name, which is shown in mail and in the status of a skill.
    pub router: String,
    /// The calls that it made.
    #[serde(default)]
    pub calls: Vec<ReportedCall>,
    /// For each skill's name, how often it was a candidate, whether or not it was then called.
    #[serde(default)]
    pub offered: BTreeMap<String, u32>,
    /// For each skill's name, the calls or turns that were kept from it because it was broken.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub avoided: BTreeMap<String, u32>,
    /// For each skill's name, the calls for it that a fallback answered.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_over: BTreeMap<String, u32>,
    /// As `avoided`, for calls or turns that are counted already: in `failed_over`, or in `avoided`
    /// for another skill. They add to the skill's figures, and not to the total of saved calls.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub also_avoided: BTreeMap<String, u32>,
    /// Says that the router is there, or is leaving.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub presence: Option<Presence>,
}

/// A router's sign of life, which it sends every three seconds even if it makes no calls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Presence {
    /// Up to 32 characters that tell this process from others with the same name.
    pub instance: String,
    /// What the router is.
    pub kind: RouterKind,
    /// Whether this is its last message.
    pub leaving: bool,
}

/// What sends reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum RouterKind {
    /// `skillwatch gateway`.
    Gateway,
    /// Any other program.
    #[default]
    #[serde(other)]
    Router,
}

/// One call of a skill, or several that had the same outcome.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct ReportedCall {
    /// The skill's name. For a gray version that is `skill@version`.
    pub skill: String,
    /// How the call ended.
    pub outcome: CallOutcome,
    /// How long it took in milliseconds, or the mean if there were several.
    pub latency_ms: Option<f64>,
    /// How many calls this entry stands for.
    #[serde(default = "default_count")]
    pub count: u32,
    /// What went wrong in the latest of them, in one line of at most 200 characters.
    #[serde(default, deserialize_with = "text_or_none")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The trace id of the latest of them: 1 to 64 characters of `A-Za-z0-9_-`.
    #[serde(default, deserialize_with = "text_or_none")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace_id: Option<String>,
}

/// Whether `id` may be the `trace_id` of a [`ReportedCall`]. The daemon drops any other.
pub fn is_trace_id(id: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    (1..=MAX_TRACE_ID_CHARS).contains(&id.len()) && id.bytes().all(is_allowed)
}

/// A detail that is not text is dropped, as it must not cost the calls of a whole report.
fn text_or_none<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => Ok(Some(text)),
        _ => Ok(None),
    }
}

fn default_count() -> u32 {
    1
}

/// How a real call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CallOutcome {
    /// It succeeded.
    Ok,
    /// The skill failed, or did not answer.
    Error,
    /// The caller sent bad parameters. That never counts against the skill's status.
    ParamError,
}
