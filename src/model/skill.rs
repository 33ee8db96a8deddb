//! A skill that is ready to probe: how it is called, what it promises and how replies are checked.
//!
//! A skill is immutable, and holds nothing that probing has found out. `config` builds it.

use std::sync::Arc;

use serde_json::{Map, Value};
use thin_vec::ThinVec;

use super::workflow::Workflow;
use super::{
    Cadence, Call, ConfigHint, DAY, DriftRules, FileLine, FingerprintSpec, Plan, ProbeCase,
    RoutingHints, Rule, Schema, Timestamp, ToolAnnotations,
};
use crate::text::is_unprintable;
use crate::wire::Reason;

const MAX_NAME_BYTES: usize = 200;

/// One tool of an AI agent, with all that is needed to probe it.
///
/// There may be tens of thousands, so the parts that are usually equal are shared through `Arc`s,
/// and the lists that are usually empty take one word each.
#[derive(Clone, Debug)]
pub struct Skill {
    /// The part that the engine needs.
    pub plan: Arc<Plan>,
    /// Where the user defined it, or the source that lists it.
    pub place: FileLine,
    /// For a discovered skill, the keys that lead to its settings in skillwatch.yaml, like
    /// `servers`, `github`, `tools`, `search`. Empty for a skill from a probe file.
    pub config_path: ThinVec<String>,
    /// `None` for a workflow, and for a skill that is listed but has no way to be called.
    pub call: Option<Call>,
    pub workflow: Option<Arc<Workflow>>,
    pub contract: Contract,
    /// The calls that one probe makes. Never empty.
    pub cases: Arc<[ProbeCase]>,
    /// The user's `checks`, which must hold for every output.
    pub rules: ThinVec<Rule>,
    /// The user's own test of whether a reply is an error. It replaces the built-in one.
    pub error_when: Option<Box<Rule>>,
    pub fingerprint: Arc<FingerprintSpec>,
    pub drift: Arc<DriftRules>,
    /// A hash of the address that is called, without headers or `env`. It is stored, so it must be
    /// the same in every release.
    pub call_hash: u32,
    /// Whether a wrapper like `{"ok": true, "data": …}` is taken off a reply before it is checked.
    pub unwraps_envelope: bool,
    /// The time allowed for one call. The plan has the time for a whole probe.
    pub timeout: std::time::Duration,
    /// The size of the largest reply that is read, in bytes.
    pub max_reply_bytes: usize,
    /// Every daily limit that a call of this skill counts against.
    pub call_limits: ThinVec<CallLimit>,
    /// It is taken to be read-only, so a probe's request may be sent twice.
    pub is_repeatable: bool,
    /// Whether that is only a guess, which is not enough to send an agent's call twice.
    pub read_assumption: ReadAssumption,
    /// The skills that it needs. Alerts list its faults under theirs.
    pub depends_on: ThinVec<String>,
    /// The skills that the gateway may call in its place.
    pub fallbacks: ThinVec<String>,
    pub hints: Option<Arc<RoutingHints>>,
    /// Its listing suggests that it hands out secrets, or a stream or a download, and the user has
    /// not vouched for it. This is not worked out for an MCP tool.
    pub is_risky_to_read: bool,
    /// The user set `timeout` to more than a probe gets by default.
    pub has_long_timeout: bool,
    pub owner: Option<String>,
    pub runbook: Option<String>,
    pub tags: ThinVec<String>,
    /// The keys of its manifest that skillwatch gives no meaning to.
    pub metadata: Map<String, Value>,
}

/// What `assume_reads` has to do with a skill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadAssumption {
    /// Nothing. If it counts as read-only, its source or the user has said so.
    None,
    /// It is on hold, and would be called with `assume_reads`, which the user has not set.
    Offered,
    /// It counts as read-only because of how it is declared. This holds the
    /// [`wording_hash`](super::ListedSkill::wording_hash) of the declaration that was judged.
    Made(u64),
}

/// What a skill promises its callers. `drift` reports changes to it.
#[derive(Clone, Debug, Default)]
pub struct Contract {
    pub title: Option<String>,
    pub description: Option<String>,
    pub input: Option<Arc<Schema>>,
    pub output: Option<Arc<Schema>>,
    /// The user wrote the input schema, in place of any that its source declares.
    pub has_own_input: bool,
    /// See [`super::ApiOperation::extended_params`].
    pub extended_params: Option<Box<[String]>>,
    /// The output schema comes from the server, so it describes the whole reply, including any
    /// wrapper around the data.
    pub describes_envelope: bool,
    /// A schema that its source declares could not be read, so the contract is not known.
    pub is_incomplete: bool,
    /// The MCP tool annotations, such as `readOnlyHint`, as its server lists them.
    pub annotations: ToolAnnotations,
    /// For a SKILL.md, a hash of that file and the files beside it.
    pub fingerprint: Option<String>,
    /// A hash of the description and schemas that the user wrote. When it changes, the user has
    /// edited the contract on purpose, which is not drift.
    pub own_contract_hash: u32,
    /// A hash of the user's settings that say how an output is read. When it changes, the baselines
    /// that were learned from earlier outputs do not apply.
    pub output_settings_hash: u32,
}

/// One `max_calls_per_day` setting.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallLimit {
    /// What it was set for, like `source github`. Skills with the same scope share the calls.
    pub scope: String,
    pub per_day: u32,
}

impl Skill {
    /// Its name without the prefix of its source: `search` for `github/search`.
    pub fn short_name(&self) -> &str {
        self.config_path.last().map_or(&self.plan.id, |name| name)
    }

    /// The same skill, called once with other parameters.
    ///
    /// This lifts a hold that was only for want of parameters. A skill that is known to write stays
    /// on hold until the user allows side effects.
    #[must_use]
    pub fn with_params(&self, params: Value) -> Self {
        let mut plan = Plan::clone(&self.plan);
        let is_lifted = plan.hold.as_ref().is_some_and(|hold| {
            hold.reason == Reason::NeedsParams
                || (hold.reason == Reason::SideEffects && !plan.writes)
        });
        if is_lifted {
            plan.hold = None;
        }
        let fingerprint = FingerprintSpec {
            cases: vec![0],
            expected: None,
            ignore: self.fingerprint.ignore.clone(),
        };
        let workflow = self.workflow.as_deref().map(|workflow| {
            Arc::new(Workflow {
                params: params.clone(),
                ..workflow.clone()
            })
        });
        Self {
            plan: Arc::new(plan),
            workflow,
            cases: [ProbeCase::with(params)].into(),
            fingerprint: fingerprint.into(),
            ..self.clone()
        }
    }

    /// Whether its source or the user says that it changes nothing, which is more than a guess.
    pub fn only_reads_for_certain(&self) -> bool {
        self.is_repeatable && !matches!(self.read_assumption, ReadAssumption::Made(_))
    }

    /// The number of calls that one probe makes.
    pub fn calls_per_probe(&self) -> usize {
        match &self.workflow {
            Some(workflow) => workflow.all_steps().count(),
            None => self.cases.len(),
        }
    }

    /// Whether its input schema or its URL names any parameter.
    pub fn takes_params(&self) -> bool {
        self.contract
            .input
            .as_deref()
            .is_some_and(Schema::has_properties)
            || self
                .call
                .as_ref()
                .is_some_and(|call| !call.placeholders().is_empty())
    }

    /// The end of a message that tells the user where to write parameters for it.
    pub fn how_to_add_params(&self) -> String {
        let hint = ConfigHint {
            config_path: &self.config_path,
            call: self.call.as_ref(),
            input: self.contract.input.as_deref(),
        };
        format!("add {}", hint.snippet(&hint.params_template()))
    }

    /// The scheduled probes on the busiest day of the week after `now`. It is zero for a skill that
    /// is probed in random batches, as those are counted for all such skills together.
    pub fn probes_per_day(&self, now: Timestamp) -> f64 {
        match &self.plan.cadence {
            Cadence::Every(interval) => DAY.div_duration_f64(*interval),
            Cadence::Cron(calendar) => calendar.max_runs_per_day(now) as f64,
            Cadence::Sampled => 0.0,
        }
    }
}

/// Why `name` cannot name a skill, a source or a node, or `None` if it can.
pub fn name_error(name: &str) -> Option<String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(is_unprintable) {
        return Some(format!(
            "write a name of 1 to {MAX_NAME_BYTES} bytes, on one line"
        ));
    }
    None
}
