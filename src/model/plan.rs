//! What the engine needs to know about a skill: when to probe it and how to judge the results.
//!
//! A plan says nothing of how the skill is called, so the engine can run without any transport.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CronSchedule, Duration, FunctionRevision};
use crate::wire::{Lifecycle, Reason};

/// The schedule and the limits of one thing that is probed: a skill, a workflow or a listing.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// The name that routers know it by.
    pub id: Arc<str>,
    pub version: Option<String>,
    pub lifecycle: Lifecycle,
    /// Set for a gray (canary) version that runs beside the active one.
    pub rollout: Option<Box<Rollout>>,
    pub role: PlanRole,
    /// The id of the listing that it comes from. Skills from one listing tend to fail together.
    pub source: Option<Arc<str>>,
    /// For an announced function, the one that holds its name.
    pub function: Option<Box<FunctionRevision>>,
    pub cadence: Cadence,
    /// The time allowed for a whole probe, with all its cases.
    pub timeout: Duration,
    /// What a probe keeps busy, such as a host or a program. Skills with the same target share a
    /// limit on concurrent probes.
    pub target: Arc<str>,
    /// Whether `target` is the origin of an HTTP call. Skills on one origin go down together.
    pub has_origin: bool,
    /// Calling it may change something.
    pub writes: bool,
    /// It is degraded while it takes longer than this.
    pub max_latency_ms: Option<f64>,
    /// The failures in a row that make it faulty, in place of the statistical rule.
    pub faulty_after: Option<u32>,
    /// It is not called faulty before it has failed for this long.
    pub min_outage: Option<Duration>,
    /// Why it is not probed, if it is not.
    pub hold: Option<Hold>,
    /// A hash of the call and its parameters. When it changes, what was learned about the skill
    /// does not apply any more. It is stored, so it must be the same in every release.
    pub call_and_params_hash: u32,
    /// A hash of the whole definition, by which a reload sees that something changed. Secrets go
    /// into it, so it is never stored.
    pub definition_hash: u64,
}

impl Plan {
    /// The id of the skill that this is another version of, if it is not the one in service.
    pub fn version_in_service(&self) -> Option<&str> {
        if let Some(rollout) = &self.rollout {
            return Some(&rollout.active_id);
        }
        self.id
            .strip_suffix(self.version.as_deref()?)?
            .strip_suffix('@')
    }

    /// The plan of a read-only skill with default limits, probed at this interval.
    pub fn every(id: &str, interval: Duration) -> Self {
        Self {
            id: id.into(),
            version: None,
            lifecycle: Lifecycle::Active,
            rollout: None,
            role: PlanRole::Skill,
            source: None,
            function: None,
            cadence: Cadence::Every(interval),
            timeout: Duration::from_secs(10),
            target: id.into(),
            has_origin: false,
            writes: false,
            max_latency_ms: None,
            faulty_after: None,
            min_outage: None,
            hold: None,
            call_and_params_hash: 0,
            definition_hash: 0,
        }
    }
}

/// The skill that one step of a workflow calls.
#[derive(Clone, Debug, PartialEq)]
pub struct StepDependency {
    /// The skill's id.
    pub skill: Arc<str>,
    /// Whether the step has no condition. If so, the workflow is faulty whenever the skill is.
    pub always_runs: bool,
}

/// What kind of thing a plan probes, and which other plans its status depends on.
#[derive(Clone, Debug, PartialEq)]
pub enum PlanRole {
    /// A skill that stands alone.
    Skill,
    /// A tool of the MCP server whose listing has this id. It is faulty whenever its server is.
    Tool(Arc<str>),
    /// A workflow, with the skill of each step.
    Workflow(Vec<StepDependency>),
    /// A source's list of skills, which is fetched on a schedule like any other probe.
    Listing {
        /// Whether routers get a record for the listing itself. They do only while none of its
        /// tools is known, or while part of it cannot be read.
        is_published: bool,
    },
}

/// When a skill is probed.
#[derive(Clone, Debug, PartialEq)]
pub enum Cadence {
    Every(Duration),
    Cron(CronSchedule),
    /// Whenever it is drawn for one of the random batches that the `sampling` setting asks for.
    Sampled,
}

/// Why a skill is on hold, which means that it is deliberately not called.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub reason: Reason,
    /// The explanation for the user, which usually says how to lift the hold.
    pub message: String,
}

impl Hold {
    /// A hold for this reason, with its explanation.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }
}

/// How a gray (canary) version shares callers with the active version.
#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    /// The id of the active version.
    pub active_id: Arc<str>,
    /// The fraction of callers that the gray version gets, from 0 to 1.
    pub traffic: f64,
}
