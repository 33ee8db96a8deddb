//! The parts of a [`Plan`] that take some working out: its schedule, its rollout, and the plans of
//! workflows and listings.
//!
//! It chooses how often to probe, but not when the next probe is. That is up to the engine.

use super::{Provenance, SkillBuilder};
use crate::config::manifest::Manifest;
use crate::config::scalars::HumanDuration;
use crate::config::source::SkillSource;
use crate::model::workflow::Workflow;
use crate::model::{
    Cadence, Call, CronSchedule, DAY, Duration, Hold, Plan, PlanRole, ProbeCase, Rollout,
    StepDependency,
};
use crate::text::short_hash;
use crate::wire::{Lifecycle, Reason};

const DEFAULT_INTERVAL: HumanDuration = HumanDuration::seconds(60);
/// The default for discovered skills. Calls can cost money, and nobody asked for these one by one.
const DISCOVERED_INTERVAL: HumanDuration = HumanDuration::seconds(300);
/// A program that has just started should find its functions watched at once.
const FUNCTION_LIST_INTERVAL: HumanDuration = HumanDuration::seconds(2);
/// The longest that a default interval is stretched to, to fit a daily limit.
const MAX_STRETCHED_INTERVAL: Duration = Duration::from_days(30);
/// The part of a `max_calls_per_day` that a default schedule may use. The rest is left for the
/// extra probes that confirm a failure or a recovery.
const SCHEDULED_SHARE: f64 = 0.8;

impl SkillBuilder<'_> {
    /// How often a source is asked for its list.
    ///
    /// It follows the default `interval` only if that is shorter than usual. A longer one is meant
    /// to save on calls, and a listing costs nothing.
    pub fn list_interval(&self, source: &SkillSource) -> HumanDuration {
        if let Some(interval) = source.list_interval {
            return interval;
        }
        if source.is_for_functions() {
            return FUNCTION_LIST_INTERVAL;
        }
        match source.defaults.interval.or(self.settings.defaults.interval) {
            Some(interval) if interval.0 < DEFAULT_INTERVAL.0 => interval,
            _ => DEFAULT_INTERVAL,
        }
    }

    /// The plan for fetching the list of `source`. See [`PlanRole::Listing`] for `is_published`.
    pub fn listing_plan(&self, source: &SkillSource, is_published: bool) -> Plan {
        let mut defaults = source.defaults.clone();
        defaults.fill_from(&self.settings.defaults);
        Plan {
            role: PlanRole::Listing { is_published },
            timeout: source.start_timeout().duration(),
            faulty_after: defaults.faulty_after,
            min_outage: defaults.min_outage.map(HumanDuration::duration),
            hold: source
                .origin
                .as_ref()
                .err()
                .map(|unset| Hold::new(Reason::Inconclusive, unset)),
            definition_hash: source.connection_hash(),
            ..Plan::every(&source.listing_id(), self.list_interval(source).duration())
        }
    }
}

/// The schedule of a skill whose probes make `calls_per_probe` calls. One that the user did not
/// choose is slowed down to fit `max_calls_per_day`.
pub(super) fn cadence(
    manifest: &Manifest,
    provenance: &Provenance,
    calls_per_probe: usize,
) -> Cadence {
    if let Some(pattern) = &manifest.cron {
        let zone = manifest
            .timezone
            .as_ref()
            .map_or(chrono_tz::UTC, |zone| zone.0);
        return Cadence::Cron(CronSchedule {
            pattern: pattern.clone(),
            zone,
        });
    }
    if let Some(interval) = manifest.interval {
        return Cadence::Every(interval.duration());
    }
    let mut calls_per_day = manifest.max_calls_per_day.map_or(f64::INFINITY, f64::from);
    if let Some(limit) = provenance
        .source
        .and_then(|source| source.max_calls_per_day)
    {
        let equal_share = f64::from(limit) / provenance.siblings.max(1) as f64;
        calls_per_day = calls_per_day.min(equal_share);
    }
    let affordable_ms =
        DAY.as_millis_f64() * calls_per_probe as f64 / (SCHEDULED_SHARE * calls_per_day);
    let affordable =
        Duration::from_millis_f64(affordable_ms.min(MAX_STRETCHED_INTERVAL.as_millis_f64()));
    let default = if provenance.discovered_as.is_some() {
        DISCOVERED_INTERVAL
    } else {
        DEFAULT_INTERVAL
    };
    Cadence::Every(default.duration().max(affordable))
}

/// The rollout of a gray version that runs beside another. Only a version that is not the one in
/// service has an id of the form `name@version`.
pub(crate) fn rollout(id: &str, manifest: &Manifest) -> Option<Box<Rollout>> {
    let name = manifest.name.as_deref()?;
    if manifest.lifecycle() != Lifecycle::Gray || !id.starts_with(&format!("{name}@")) {
        return None;
    }
    Some(Box::new(Rollout {
        active_id: name.into(),
        traffic: manifest.traffic.map_or(0.0, |share| share.fraction()),
    }))
}

/// Replaces the parts of `plan` that were worked out for a single call.
pub(crate) fn adapt_to_workflow(
    plan: &mut Plan,
    workflow: &Workflow,
    default_timeout: HumanDuration,
) {
    let mut steps = Vec::new();
    let mut skill_names = String::new();
    plan.timeout = Duration::ZERO;
    for step in workflow.all_steps() {
        steps.push(StepDependency {
            skill: step.skill.as_str().into(),
            always_runs: step.skip_if.is_none(),
        });
        skill_names += &step.skill;
        plan.timeout += Duration::from(step.timeout.unwrap_or(default_timeout.0));
    }
    plan.role = PlanRole::Workflow(steps);
    plan.writes = workflow.may_write || !workflow.cleanup.is_empty();
    plan.target = plan.id.clone();
    plan.call_and_params_hash = short_hash(&skill_names);
}

/// A hash of what is called and with which parameters. Headers and `env` are left out, so that a
/// rotated key does not discard what was learned.
pub(crate) fn call_and_params_hash(
    call: Option<&Call>,
    cases: &[ProbeCase],
    file_values: &[&String],
) -> u32 {
    let mut text = call.map(Call::to_string).unwrap_or_default();
    for params in cases.iter().filter_map(|case| case.params.as_ref()) {
        text += &params.to_string();
    }
    hash_without(text, file_values)
}

/// A hash of `text` that stays the same when a `${file:…}` in it is rotated. A very short value
/// could be any part of the text, and is left in.
pub(super) fn hash_without(mut text: String, file_values: &[&String]) -> u32 {
    for value in file_values.iter().filter(|value| value.len() >= 4) {
        let json = serde_json::Value::from(value.as_str()).to_string();
        text = text
            .replace(*value, "")
            .replace(&json[1..json.len() - 1], "");
    }
    short_hash(&text)
}
