//! A skill's manifest as the user writes it, in a probe file or inside skillwatch.yaml.
//!
//! [`Manifest`] has a field for each key. A type named `…Keys` is a nested part of it as written,
//! and converts into its counterpart in `model`. The doc comments on these types are shown to
//! users, as the descriptions in `schemas/`.
//!
//! A manifest knows nothing of the defaults or of sources. `build` joins it with those.

mod call;
mod cases;
mod drift;
mod hints;
mod located;
mod oauth;
mod probe_file;
mod workflow;

use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

use super::scalars::{ByteSize, HumanDuration, Parsed, Percentage};
use crate::model::{CronPattern, Rule, Secrets, fold_spelling, near_miss};
use crate::wire::Lifecycle;
pub(crate) use call::URL_HINT;
pub use call::{CallKeys, HttpKeys, command_call};
pub use cases::CaseList;
use cases::{CaseKeys, FingerprintKeys, Params};
use drift::DriftKeys;
pub use hints::{HINT_KEYS, misspelt_hint, read_hints};
pub use located::{LocatedManifest, MIN_INTERVAL, McpToolRef};
pub use oauth::OAuthKeys;
pub(crate) use oauth::server_credentials;
pub use probe_file::{IdentifiedManifest, ProbeFiles};
use workflow::StepKeys;

/// The names that `input_schema` goes by, starting with our own.
pub const INPUT_SCHEMA_KEYS: &[&str] = &[
    "input_schema",
    "parameters",
    "parameters_schema",
    "inputSchema",
];
/// The names that `output_schema` goes by, starting with our own.
pub const OUTPUT_SCHEMA_KEYS: &[&str] = &["output_schema", "returns", "outputSchema"];

/// How one skill is called, checked and scheduled. Any other key is kept as metadata.
#[derive(Clone, Debug, Default, Hash, Deserialize, schemars::JsonSchema)]
// The serde name "open" tells `yaml::deserialize` to let unknown keys pass.
#[serde(rename = "open", default)]
#[schemars(rename = "Manifest")]
pub struct Manifest {
    /// The name that routers know the skill by.
    pub name: Option<String>,
    /// The name of a chain of `steps`, in place of `name`.
    pub workflow: Option<String>,
    /// The calls of a workflow, in order.
    pub steps: Vec<StepKeys>,
    /// Steps that follow the others, whether or not those passed.
    pub cleanup: Vec<StepKeys>,
    /// In a fingerprint file, the skill that it belongs to.
    pub skill: Option<String>,
    /// Several manifests may have one name if their versions differ.
    pub version: Option<String>,
    /// A JSON Schema, from which parameters are made when there are no `params`.
    #[serde(
        alias = "parameters",
        alias = "parameters_schema",
        alias = "inputSchema"
    )]
    pub input_schema: Option<Value>,
    /// A JSON Schema that each reply must fit.
    #[serde(alias = "returns", alias = "outputSchema")]
    pub output_schema: Option<Value>,
    /// How it is called: by `http`, `command`, `mcp` or `nats`.
    pub call: Option<CallKeys>,
    /// The parameters that it is called with, or a list of them for several calls.
    pub params: Option<Vec<Params>>,
    /// Calls with an expectation of their own, such as an error.
    pub cases: Vec<CaseKeys>,
    /// CEL expressions over `output`, `data` and `params` that must be true.
    pub checks: Vec<Rule>,
    /// A CEL expression that says whether a reply is an error, in place of skillwatch's own
    /// reading. With `false`, no reply is one.
    pub error_when: Option<Rule>,
    /// A hash that its output must keep.
    pub fingerprint: Option<FingerprintKeys>,
    /// What counts as a change in its replies.
    pub drift: Option<DriftKeys>,
    /// Whether a wrapper around the reply is taken off before it is checked.
    pub envelope: Option<bool>,
    /// The time between probes.
    pub interval: Option<HumanDuration>,
    /// When it is probed, in place of `interval`.
    pub cron: Option<CronPattern>,
    /// The time zone for `cron`, like Europe/Berlin.
    pub timezone: Option<Parsed<chrono_tz::Tz>>,
    /// The time allowed for one call.
    pub timeout: Option<HumanDuration>,
    /// The largest reply that is read.
    pub max_reply: Option<ByteSize>,
    /// The most calls that probes may make to it in a day.
    pub max_calls_per_day: Option<u32>,
    /// It is degraded while it takes longer than this.
    pub max_latency: Option<HumanDuration>,
    /// Failures in a row that make it faulty, in place of the statistical rule.
    pub faulty_after: Option<u32>,
    /// It is not called faulty before it has failed for this long.
    pub min_outage: Option<HumanDuration>,
    /// Whether it only reads. Parameters are made up only for a skill that does.
    pub permission: Option<Permission>,
    /// Probe it even though it writes.
    pub allow_side_effects: bool,
    /// The stage of its life that it is in.
    pub status: Option<Lifecycle>,
    /// The share of callers that a gray version gets, like 10%.
    pub traffic: Option<Percentage>,
    /// With `false`, it is not probed.
    pub enabled: Option<bool>,
    /// With `true`, it is not probed.
    pub disabled: bool,
    /// The skills that it needs. Alerts list its faults under theirs.
    pub depends_on: Vec<String>,
    /// Skills that take the same parameters, which the gateway calls when this one is broken.
    pub fallbacks: Vec<String>,
    /// Who is responsible for it, for routing alerts.
    pub owner: Option<Value>,
    /// A link or a note for its alerts.
    pub runbook: Option<String>,
    /// Labels for routing alerts, and for the status page.
    pub tags: Vec<String>,
    /// What it is for, as an agent is told.
    pub description: Option<Value>,
    /// Prose that is not enforced. To enforce a rule, write it under `checks`.
    pub verification: Option<Value>,
    pub preconditions: Option<Value>,
    pub side_effects: Option<Value>,
    pub models: Option<Value>,
    pub trigger_keywords: Option<Value>,
    /// The keys that are none of the above.
    #[serde(skip)]
    pub metadata: Map<String, Value>,
}

impl Manifest {
    /// Takes from `base` each inheritable key that this manifest does not set itself. Those keys
    /// leave out `call`, `params` and `permission`, so `base` cannot get a skill called.
    pub fn fill_from(&mut self, base: &Self) {
        macro_rules! fill {
            ($($key:ident),*) => {$(
                if self.$key.is_none() {
                    self.$key = base.$key.clone();
                }
            )*};
        }
        if self.interval.is_none() && self.cron.is_none() {
            fill!(interval, cron);
        }
        fill!(
            timezone,
            timeout,
            max_reply,
            max_calls_per_day,
            max_latency,
            faulty_after,
            min_outage,
            envelope
        );
        fill!(error_when, drift, version, status, enabled, owner, runbook);
        let inherited_tags: Vec<_> = base
            .tags
            .iter()
            .filter(|tag| !self.tags.contains(tag))
            .cloned()
            .collect();
        self.tags.splice(0..0, inherited_tags);
    }

    /// Every set of parameters in it, from `params`, `cases` and `fingerprint`.
    pub fn all_params(&self) -> impl Iterator<Item = &Value> {
        let inputs = self
            .fingerprint
            .iter()
            .flat_map(|fingerprint| &fingerprint.input);
        let cases = self.cases.iter().map(|case| &case.params);
        self.params
            .iter()
            .flatten()
            .chain(cases)
            .chain(inputs)
            .map(|params| &params.0)
    }

    /// Whether the user has written any parameters for it.
    pub fn has_params(&self) -> bool {
        self.all_params().next().is_some()
    }

    /// Adds the credentials in its call and its parameters to `secrets`.
    fn collect_secrets(&self, secrets: &mut Secrets) {
        if let Some(call) = &self.call {
            call.collect_secrets(secrets);
        }
        for params in self.all_params() {
            secrets.add_from_params(params);
        }
        for step in self.steps.iter().chain(&self.cleanup) {
            if let Some(input) = &step.input {
                secrets.add_from_params(input);
            }
        }
    }

    /// Its `status`, unless `enabled` or `disabled` switches it off.
    pub fn lifecycle(&self) -> Lifecycle {
        if self.enabled == Some(false) || self.disabled {
            Lifecycle::Disabled
        } else {
            self.status.unwrap_or_default()
        }
    }
}

/// Whether a skill changes anything: `read_only`, `write`, or `{scope: read_only}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, schemars::JsonSchema)]
#[schemars(with = "Value")]
pub enum Permission {
    ReadOnly,
    Write,
}

impl<'de> Deserialize<'de> for Permission {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        let scope = written.get("scope").unwrap_or(&written).as_str();
        match scope.map(fold_spelling).as_deref() {
            Some("readonly" | "read") => Ok(Self::ReadOnly),
            Some(scope) if near_miss(scope, ["read_only"]).is_some() => {
                Err(de::Error::custom("did you mean `read_only`?"))
            }
            // Teams name scopes freely, and only one of them is known to be harmless.
            Some(_) => Ok(Self::Write),
            None => Err(de::Error::custom(
                "write read_only, write, or {scope: read_only}",
            )),
        }
    }
}
