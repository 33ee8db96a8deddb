//! Turns the engine's jobs into probes for the driver to make, and takes in their results.
//!
//! It decides whether a skill may be called right now, and what a result means for the history, the
//! catalog and those who wait for it. It does not know how a skill is called. This code runs for
//! every probe, so it must not gain allocations.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::alerting::AlertEvent;
use super::catalog::CatalogEntry;
use super::effect::EffectQueue;
use super::queries::OWNER_UNREACHABLE;
use super::{ComparedListing, ListingTask, Node, NodeEffect, ProbeRow, StoreWrite};
use crate::drift::LockFile;
use crate::engine::ProbeJob;
use crate::model::workflow::Workflow;
use crate::model::{Duration, Observation, PlanRole, ProbeResult, Skill, Timestamp, Verdict};
use crate::probe::{SharedLearnedState, SiblingSkills, WorkflowTrace};
use crate::text::one_line;
use crate::wire::{Concern, ConcernKind};

const MAX_STORED_MESSAGE_CHARS: usize = 200;

/// A probe for the driver to make. It holds all that is needed, so a reload cannot change it.
pub(crate) struct ProbeTask {
    /// To be handed back in the [`FinishedProbe`].
    pub job: ProbeJob,
    pub action: ProbeAction,
}

/// What making a probe consists of.
pub(crate) enum ProbeAction {
    /// Call nothing. The result is inconclusive, for this reason.
    Skip(&'static str),
    CallSkill {
        skill: Arc<Skill>,
        /// The other skills of its source, whose replies can supply parameters.
        siblings: Option<Arc<SiblingSkills>>,
        /// Has the skill's pin, if it is pinned.
        lock: Arc<LockFile>,
        learned: SharedLearnedState,
    },
    RunWorkflow {
        skill: Arc<Skill>,
        workflow: Arc<Workflow>,
        /// The skill of each step, or `None` where the catalog lacks it.
        steps: Vec<Option<Arc<Skill>>>,
        learned: SharedLearnedState,
    },
    ListSource(Box<ListingTask>),
}

/// The result of a [`ProbeTask`].
pub(crate) struct FinishedProbe {
    pub job: ProbeJob,
    pub observation: Observation,
    /// What a source listed.
    pub listing: Option<Box<ComparedListing>>,
    /// What the steps of a workflow showed.
    pub trace: WorkflowTrace,
}

/// Counters of the probes since the daemon started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ProbeCounts {
    pub by_outcome: BTreeMap<String, u64>,
    pub started: u64,
    /// A cumulative histogram: how many started within each of [`ProbeCounts::LAG_LIMITS`] of when
    /// they were due.
    pub started_within: [u64; 6],
    #[serde(rename = "lag_sum_ms")]
    pub lag_sum: Duration,
}

impl ProbeCounts {
    /// The upper bounds of the buckets of `started_within`.
    pub(crate) const LAG_LIMITS: [Duration; 6] = [
        Duration::from_millis(5),
        Duration::from_millis(25),
        Duration::from_millis(100),
        Duration::from_secs(1),
        Duration::from_secs(5),
        Duration::from_secs(30),
    ];

    fn count_start(&mut self, lag: Duration) {
        self.started += 1;
        self.lag_sum += lag;
        for (count, limit) in self.started_within.iter_mut().zip(Self::LAG_LIMITS) {
            *count += u64::from(lag <= limit);
        }
    }
}

/// The probes that are in flight or waited for, and what the engine does not keep of past ones.
#[derive(Default)]
pub(super) struct ProbeTracker {
    counts: ProbeCounts,
    in_flight: usize,
    /// Of `in_flight`, those whose skills have side effects.
    writes_in_flight: usize,
    /// Skills whose next demanded probe someone is waiting for.
    demanded: HashSet<Arc<str>>,
    /// Skills whose latest drift was seen here, and was no mismatch with `expected_output_hash`.
    drifted_without_mismatch: HashSet<Arc<str>>,
}

impl ProbeTracker {
    pub(crate) fn counts(&self) -> &ProbeCounts {
        &self.counts
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight == 0
    }

    pub(crate) fn has_writes_in_flight(&self) -> bool {
        self.writes_in_flight > 0
    }

    /// Whether the output is known to have had its expected hash when the skill last drifted. It is
    /// not known between a restart or a handover and the next probe.
    pub(crate) fn drifted_without_mismatch(&self, id: &str) -> bool {
        self.drifted_without_mismatch.contains(id)
    }

    /// Forgets a skill that no longer runs here, and releases those who wait for its probe.
    pub(crate) fn forget(&mut self, id: &str, effects: &mut EffectQueue) {
        self.drifted_without_mismatch.remove(id);
        if let Some(id) = self.demanded.take(id) {
            effects.push(NodeEffect::CancelDemand(id));
        }
    }

    fn note_drift(&mut self, skill: &Skill, observation: &Observation) {
        // A mismatch is the change that starts from the expected hash.
        let expected = &skill.fingerprint.expected;
        let is_mismatch = expected.is_some()
            && observation
                .changes
                .iter()
                .any(|change| change.before == *expected);
        if is_mismatch {
            self.drifted_without_mismatch.remove(&skill.plan.id);
        } else {
            self.drifted_without_mismatch.insert(skill.plan.id.clone());
        }
    }
}

impl Node {
    /// Has the skill probed as soon as possible, for someone who waits for the result. That comes
    /// as [`NodeEffect::AnswerDemand`]. Gives the result at once if the skill does not run here.
    pub(crate) fn handle_demand(&mut self, now: Timestamp, id: &Arc<str>) -> Option<ProbeResult> {
        if self.engine.handle_probe_request(now, id) {
            self.probes.demanded.insert(id.clone());
            return None;
        }
        let verdict = Verdict::Inconclusive(OWNER_UNREACHABLE.into());
        Some(ProbeResult::new(id, &verdict.into()))
    }

    /// Asks the driver to make the probe, or postpones it if calling the skill is not safe now.
    pub(super) fn start_probe(&mut self, now: Timestamp, job: ProbeJob) {
        let may_call = !job.plan.writes || self.fleet.is_exclusive_owner(now, &job.plan.id);
        if (!may_call && !job.is_requested()) || !self.prepare_for_probe(now, &job.plan) {
            return self.engine.handle_postponement(now, job);
        }
        let action = if may_call {
            self.probe_action(now, &job)
        } else {
            ProbeAction::Skip(
                "it writes, and is not called while this node is cut off or another may own it",
            )
        };
        self.probes.counts.count_start(job.lag());
        self.probes.in_flight += 1;
        if job.plan.writes {
            self.probes.writes_in_flight += 1;
            // If the daemon dies now, the next one must know that this call was made.
            self.save_skill_now(&job.plan.id);
            if self.effects.is_holding_writes() {
                self.save_alerts(now);
            }
        }
        self.effects
            .push(NodeEffect::StartProbe(ProbeTask { job, action }));
    }

    fn probe_action(&self, now: Timestamp, job: &ProbeJob) -> ProbeAction {
        let id = &job.plan.id;
        let (skill, siblings) = match self.catalog.entry(id) {
            Some(CatalogEntry::Skill(skill, siblings)) => (skill, siblings),
            Some(CatalogEntry::Listing(source)) => {
                return ProbeAction::ListSource(Box::new(self.listing_task(now, source)));
            }
            None => return ProbeAction::Skip("it is no longer configured"),
        };
        let learned = self.catalog.learned(id).cloned().unwrap_or_default();
        let Some(workflow) = &skill.workflow else {
            return ProbeAction::CallSkill {
                skill: skill.clone(),
                siblings: siblings.clone(),
                lock: self.catalog.registry().lock.clone(),
                learned,
            };
        };
        if !job.is_requested() && self.engine.is_blocked(id) {
            return ProbeAction::Skip("it was not run, as a skill that it needs was faulty");
        }
        let steps = workflow
            .all_steps()
            .map(|step| self.catalog.skill(&step.skill).cloned());
        ProbeAction::RunWorkflow {
            skill: skill.clone(),
            workflow: workflow.clone(),
            steps: steps.collect(),
            learned,
        }
    }

    /// Takes in the result of a probe. It is dropped if the skill changed while the probe ran.
    pub(crate) fn handle_probe(&mut self, now: Timestamp, probe: FinishedProbe) {
        let FinishedProbe {
            job,
            mut observation,
            mut listing,
            trace,
        } = probe;
        let id = job.plan.id.clone();
        self.probes.in_flight -= 1;
        self.probes.writes_in_flight -= usize::from(job.plan.writes);

        self.observe_time(now);
        self.catch_up(now, &id);
        self.engine.discount_stalls(now, &job, &mut observation);
        self.engine
            .reclassify_empty_reply(now, &job, &mut observation);
        if let Some(failure) = &trace.failed_cleanup {
            self.report_failed_cleanup(now, &id, failure);
        }
        if let Some(compared) = &mut listing {
            if let Some(task) = self.renewed_task(now, compared) {
                **compared = task.compare(compared.listing.clone(), now);
            }
            observation.wants_confirmation = compared.wants_confirmation;
        }

        let is_demanded = job.is_requested();
        let is_gray = job.plan.rollout.is_some();
        let is_listing = matches!(job.plan.role, PlanRole::Listing { .. });
        let is_first_of_run = job.is_first_since(self.started);
        if !self.engine.handle_observation(now, job, &observation) {
            if let Some(compared) = listing {
                self.effects.push(NodeEffect::Discard(compared));
            }
            return;
        }
        // Otherwise a daemon that keeps crashing early would start each time from older evidence,
        // until that was stale.
        if is_first_of_run {
            self.process_engine_effects(now);
            self.save_skill_now(&id);
        }
        self.log_and_count(&id, &observation);
        if is_listing {
            self.note_source_failure(&id, &observation);
        }
        self.record_probe(now, &id, &observation);
        if !matches!(observation.verdict, Verdict::Inconclusive(_)) {
            for step in &trace.evidence {
                if self
                    .engine
                    .handle_workflow_step(now, &id, &step.skill, &step.observation)
                {
                    self.record_probe(now, &step.skill, &step.observation);
                }
            }
        }
        if is_gray {
            self.compare_gray_outputs(now, &id, &observation);
        }
        if let Some(mut compared) = listing {
            self.update_list(now, &id, &mut compared);
            self.effects.push(NodeEffect::Discard(compared));
        }
        if is_demanded {
            self.answer_demand(now, &id, observation);
        }
    }

    fn log_and_count(&mut self, id: &str, observation: &Observation) {
        let outcome = observation.verdict.outcome();
        let message = observation.verdict.message();
        let latency_ms = observation.latency_ms;
        tracing::debug!(skill = id, %outcome, latency_ms, "probed {id}: {outcome} {message}");
        let by_outcome = &mut self.probes.counts.by_outcome;
        match by_outcome.get_mut(outcome.name()) {
            Some(count) => *count += 1,
            None => _ = by_outcome.insert(outcome.to_string(), 1),
        }
    }

    /// A server's tools show its failure. The skills of any other source go on as they were, so its
    /// failure is shown as a problem of the daemon's.
    fn note_source_failure(&mut self, id: &str, observation: &Observation) {
        if let Some(source) = self.catalog.source(id)
            && self.catalog.list(id).is_some()
        {
            let message = observation.verdict.message();
            let has_failed = observation.verdict != Verdict::Pass && !source.is_server();
            let problem = has_failed
                .then(|| format!("the source {} keeps its last list: {message}", source.name));
            if !has_failed && self.problems.has(id) {
                tracing::info!("the source {} can be listed again", source.name);
            }
            self.problems.set(id, problem);
        }
    }

    /// Adds a probe, or one step of a workflow, to its skill's history.
    fn record_probe(&mut self, now: Timestamp, id: &Arc<str>, observation: &Observation) {
        if matches!(observation.verdict, Verdict::Drift(_))
            && let Some(skill) = self.catalog.skill(id)
        {
            self.probes.note_drift(skill, observation);
        }
        let message = observation.verdict.message();
        let row = ProbeRow {
            at: now.to_datetime(),
            outcome: SmolStr::new_static(observation.verdict.outcome().name()),
            latency_ms: observation
                .latency_ms
                .map(|ms| (ms * 100.0).round() / 100.0),
            score: self.engine.score(id),
            message: (!message.is_empty()).then(|| one_line(message, MAX_STORED_MESSAGE_CHARS)),
        };
        self.effects.store(StoreWrite::Probe(id.clone(), row));
    }

    fn answer_demand(&mut self, now: Timestamp, id: &str, mut observation: Observation) {
        let drift = self.engine.contract_drift(id);
        observation.add_contract_changes(drift.changes, drift.message);
        // Whoever asked may look at the status next.
        self.process_engine_effects(now);
        if self.probes.demanded.remove(id) {
            let result = Box::new(ProbeResult::new(id, &observation));
            self.effects.push(NodeEffect::AnswerDemand(result));
        }
    }

    /// A workflow has left something behind. That is stored at once, so that no restart runs the
    /// workflow again before it has been cleaned up.
    fn report_failed_cleanup(&mut self, now: Timestamp, id: &Arc<str>, failure: &str) {
        self.ownership.note_failed_cleanup(id.clone());
        tracing::error!(skill = &**id, "{id} could not clean up: {failure}");
        let event = AlertEvent::Concern(Concern {
            kind: ConcernKind::Cleanup,
            message: format!(
                "{failure}. It is not run again until that works, or you remove what is left and \
                 `accept` it"
            ),
        });
        self.alerting.raise(now, id, event, &mut self.fleet);
        self.save_alerts(now);
        self.save_skill_now(id);
    }
}
