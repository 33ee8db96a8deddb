//! Builds a [`Skill`] from its manifest, the defaults, and what its source declares.
//!
//! A key in the skill's own manifest wins over its source's `defaults`, and those win over the
//! global ones. A skill is always built, even from a manifest with mistakes, which are collected in
//! [`SkillBuilder::problems`]. One that must not be called gets a [`Hold`] that says why.
//!
//! The builder sees one skill at a time. `registry` fetches the listings, and checks skills against
//! each other.

mod cases;
mod contract;
mod discovered;
mod hints;
mod plan;
mod policy;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde_json::Value;

use super::manifest::{CaseList, LocatedManifest, Manifest};
use super::problem::Problems;
use super::scalars::HumanDuration;
use super::settings::Settings;
use super::source::SkillSource;
use crate::model::{
    Cadence, Call, CallLimit, ConfigHint, DriftRules, FingerprintSpec, Hold, ListedSkill, Plan,
    PlanRole, ProbeCase, SchemaCache, Skill, Timestamp,
};
use crate::text::one_line;
use crate::wire::{Lifecycle, Names, Reason};
use contract::BuiltContract;
pub use discovered::SourceEntry;
use policy::CallPolicy;

const DEFAULT_TIMEOUT: HumanDuration = HumanDuration::seconds(10);
const DEFAULT_MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_VERSION_CHARS: usize = 100;

/// What a source adds to a skill's manifest. It is empty for a probe file that needs no source.
#[derive(Default)]
struct Provenance<'a> {
    source: Option<&'a SkillSource>,
    /// What the source's listing says of the skill.
    listed: Option<&'a ListedSkill>,
    /// The listed name, if the skill exists because the source lists it, and not because the user
    /// wrote a probe file.
    discovered_as: Option<&'a str>,
    /// How the source says that it is called.
    call: Option<Call>,
    /// A reason not to call it that goes before those from its schemas and its permission.
    hold: Option<Hold>,
    /// A reason not to call it that is given only if there is no other.
    fallback_hold: Option<Hold>,
    /// How many skills share the source's `max_calls_per_day`.
    siblings: usize,
}

/// Remembers the last value that it saw, so that a run of equal values shares one allocation.
/// Skills are built in the order of their files, and most have the same parts as the one before.
struct Interner<T: ?Sized>(Option<Arc<T>>);

impl<T: PartialEq + ?Sized> Interner<T> {
    const EMPTY: Self = Self(None);

    fn intern(&mut self, value: impl Into<Arc<T>>) -> Arc<T> {
        let value = value.into();
        match &self.0 {
            Some(last) if *last == value => last.clone(),
            _ => self.0.insert(value).clone(),
        }
    }
}

/// Builds skills under one set of settings. Skills from the same builder share their equal parts.
pub struct SkillBuilder<'a> {
    settings: &'a Settings,
    names: Names,
    schemas: SchemaCache,
    listing_ids: Interner<str>,
    targets: Interner<str>,
    cases: Interner<[ProbeCase]>,
    fingerprints: Interner<FingerprintSpec>,
    drift_rules: Interner<DriftRules>,
    /// The mistakes in all the manifests that it has built skills from.
    pub problems: Problems,
}

impl<'a> SkillBuilder<'a> {
    /// A builder that takes the global defaults and limits from `settings`.
    pub fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            names: settings.nats.names(),
            schemas: SchemaCache::default(),
            listing_ids: Interner::EMPTY,
            targets: Interner::EMPTY,
            cases: Interner::EMPTY,
            fingerprints: Interner::EMPTY,
            drift_rules: Interner::EMPTY,
            problems: Problems::default(),
        }
    }

    /// Builds the skill of a probe file that needs no source.
    pub fn build(&mut self, id: &str, located: &LocatedManifest) -> Skill {
        self.build_from(id, located, Provenance::default())
    }

    /// How often a tool of `source` would be called in a day, if it were read-only and had no
    /// settings of its own.
    pub fn daily_calls_per_tool(&mut self, source: &SkillSource, now: Timestamp) -> f64 {
        let located = LocatedManifest::implied(Manifest::default(), source.place.clone());
        let provenance = Provenance {
            source: Some(source),
            discovered_as: Some(""),
            ..Provenance::default()
        };
        self.build_from("", &located, provenance)
            .probes_per_day(now)
    }

    fn build_from(
        &mut self,
        id: &str,
        located: &LocatedManifest,
        mut provenance: Provenance,
    ) -> Skill {
        located.check_timing(&mut self.problems);
        let source = provenance.source;

        // Fill in the defaults. Sampling replaces the global schedule, but no more specific one.
        let mut manifest = located.manifest.clone();
        if let Some(source) = source {
            manifest.fill_from(&source.defaults);
        }
        let is_sampled = self.settings.sampling.is_some()
            && manifest.interval.is_none()
            && manifest.cron.is_none();
        manifest.fill_from(&self.settings.defaults);

        // Work out what is called, with which parameters, and whether that is allowed.
        let call = provenance.call.take().or_else(|| self.own_call(located));
        let BuiltContract {
            mut contract,
            schema_hold,
        } = self.contract(located, provenance.listed, call.as_ref());
        let is_gone = (provenance.hold.as_ref()).is_some_and(|it| it.reason == Reason::Unreachable);
        contract.is_incomplete |= is_gone && provenance.listed.is_none();
        let config_path = match (source, provenance.discovered_as) {
            (Some(source), Some(tool)) => source.config_path_of(tool),
            _ => Vec::new(),
        };
        let hint = ConfigHint {
            config_path: &config_path,
            call: call.as_ref(),
            input: contract.input.as_deref(),
        };
        let policy = CallPolicy::new(&manifest, &provenance, hint);
        let CaseList { cases, fingerprint } = manifest.case_list(policy.implied_case());
        cases::check(
            located,
            &cases,
            call.as_ref(),
            &contract,
            &mut self.problems,
        );
        let workflow = located.workflow(&mut self.problems);
        let hold = first_hold(located, &policy, schema_hold);
        let is_repeatable = policy.only_reads();
        let is_risky_to_read = policy.is_risky_to_read();
        let read_assumption = policy.read_assumption(hold.as_ref());

        let hints = self.hints(located, &provenance);

        // Put together the engine's part, and then the whole.
        let call_limits = self.call_limits(id, &manifest, source);
        let timeout = manifest.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let mut file_values: Vec<_> = located.file_values.iter().collect();
        if source.is_some() {
            file_values.extend(&self.settings.file_values);
        }
        let mut digest = DefaultHasher::new();
        let source_digest = source.map(SkillSource::connection_hash);
        (
            &manifest,
            provenance.listed,
            source_digest,
            &call,
            &call_limits,
            &located.unset,
            // A function that comes back is probed at once, as any changed skill is.
            is_gone,
        )
            .hash(&mut digest);
        let mut plan = Plan {
            id: id.into(),
            rollout: plan::rollout(id, &manifest),
            version: manifest
                .version
                .as_ref()
                .map(|version| one_line(version, MAX_VERSION_CHARS)),
            lifecycle: manifest.lifecycle(),
            role: match source {
                Some(source) if source.is_server() => PlanRole::Tool(source.listing_id().into()),
                _ => PlanRole::Skill,
            },
            source: source.map(|source| self.listing_ids.intern(source.listing_id())),
            function: provenance
                .listed
                .and_then(|listed| listed.function.clone())
                .map(Box::new),
            cadence: if is_sampled {
                Cadence::Sampled
            } else {
                plan::cadence(&manifest, &provenance, cases.len())
            },
            timeout: timeout.duration() * cases.len() as i64,
            target: self
                .targets
                .intern(call.as_ref().map(Call::target).unwrap_or_default()),
            has_origin: matches!(call, Some(Call::Http(_))),
            writes: policy.writes(),
            max_latency_ms: manifest
                .max_latency
                .map(|limit| limit.0.as_secs_f64() * 1e3),
            faulty_after: manifest.faulty_after,
            min_outage: manifest.min_outage.map(HumanDuration::duration),
            hold,
            call_and_params_hash: plan::call_and_params_hash(call.as_ref(), &cases, &file_values),
            definition_hash: digest.finish(),
        };
        if let Some(workflow) = &workflow {
            plan::adapt_to_workflow(&mut plan, workflow, timeout);
            let called: BTreeSet<_> = workflow
                .all_steps()
                .map(|step| step.skill.clone())
                .collect();
            manifest.depends_on.extend(called);
        }
        Skill {
            plan: Arc::new(plan),
            place: located.place.clone(),
            config_path: config_path.into(),
            call_hash: call.as_ref().map_or(0, |call| {
                plan::hash_without(call.stable_address(), &file_values)
            }),
            call,
            workflow: workflow.map(Arc::new),
            contract,
            cases: self.cases.intern(cases),
            drift: self.drift_rules.intern(manifest.drift_rules()),
            rules: manifest.checks.into(),
            error_when: manifest.error_when.map(Box::new),
            fingerprint: self.fingerprints.intern(fingerprint),
            unwraps_envelope: manifest.envelope.unwrap_or(true),
            timeout: timeout.0,
            max_reply_bytes: manifest
                .max_reply
                .map_or(DEFAULT_MAX_REPLY_BYTES, |size| size.0),
            call_limits: call_limits.into(),
            is_repeatable,
            read_assumption,
            depends_on: manifest.depends_on.into(),
            fallbacks: manifest.fallbacks.into(),
            hints,
            is_risky_to_read,
            has_long_timeout: timeout.0 > DEFAULT_TIMEOUT.0,
            owner: manifest.owner.as_ref().map(as_text),
            runbook: manifest.runbook,
            tags: manifest.tags.into(),
            metadata: manifest.metadata,
        }
    }

    /// The call that the manifest itself gives, if it gives a valid one.
    fn own_call(&mut self, located: &LocatedManifest) -> Option<Call> {
        let name = located.manifest.name.as_deref().unwrap_or_default();
        let error = match located
            .manifest
            .call
            .as_ref()?
            .to_call(name, located.place.folder())
        {
            Ok(call) => return Some(call),
            Err(error) => error,
        };
        // A missing variable, or a key that could not be read, has been reported already.
        let is_follow_up =
            located.is_unset("call") || (located.is_partial && error.path.is_empty());
        if !is_follow_up {
            let error = error.under("call");
            self.problems
                .error(located.place_of(error.keys()), error.message);
        }
        None
    }

    /// The daily limits of the skill itself, of its source, and of all skills together.
    fn call_limits(
        &self,
        id: &str,
        manifest: &Manifest,
        source: Option<&SkillSource>,
    ) -> Vec<CallLimit> {
        let mut limits = Vec::new();
        if let Some(per_day) = manifest.max_calls_per_day {
            limits.push(CallLimit {
                scope: format!("skill {id}"),
                per_day,
            });
        }
        if let Some(source) = source
            && let Some(per_day) = source.max_calls_per_day
        {
            limits.push(CallLimit {
                scope: format!("source {}", source.name),
                per_day,
            });
        }
        if let Some(per_day) = self.settings.max_calls_per_day {
            limits.push(CallLimit {
                scope: "all skills".to_owned(),
                per_day,
            });
        }
        limits
    }
}

/// The most important of the reasons not to call a skill, if there are any.
fn first_hold(
    located: &LocatedManifest,
    policy: &CallPolicy,
    schema_hold: Option<Hold>,
) -> Option<Hold> {
    let lifecycle = policy.manifest.lifecycle();
    if lifecycle == Lifecycle::Disabled {
        return Some(Hold::new(Reason::Disabled, "disabled in its manifest"));
    }
    if let Some(unset) = &located.unset {
        return Some(Hold::new(Reason::Inconclusive, unset));
    }
    if let Some(hold) = policy.provenance.hold.clone().or(schema_hold) {
        return Some(hold);
    }
    // A workflow has no call of its own. Its steps are judged by their skills when it runs.
    if located.manifest.workflow.is_none()
        && let Some(hold) = policy.hold()
    {
        return Some(hold);
    }
    if let Some(hold) = &policy.provenance.fallback_hold {
        return Some(hold.clone());
    }
    if lifecycle == Lifecycle::Draft {
        let message = "a draft is probed only when asked for by name";
        return Some(Hold::new(Reason::Draft, message));
    }
    None
}

/// A description or an owner as text. Teams also write these as lists or maps, which become JSON.
fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        other => other.to_string(),
    }
}
