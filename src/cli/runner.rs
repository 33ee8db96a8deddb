//! Runs probes inside a command's own process, for `probe` and `pin`.
//!
//! It calls the same `Prober` as the daemon does, so both judge a reply alike. It has no schedule,
//! stores nothing, and never contacts a daemon.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use super::style::{self, paint};
use crate::check::Redactor;
use crate::drift::LockFile;
use crate::model::workflow::Workflow;
use crate::model::{Call, Observation, Skill, Verdict};
use crate::probe::{
    CallBudget, MAX_FURTHER_ROUNDS, ProbeRequest, Prober, SharedLearnedState, SiblingSkills,
};
use crate::publish::connection;
use crate::registry::{LabelFilter, ProbeTarget, Registry, SkillLabels};

/// Probes skills on demand. Call [`Self::discover`] first, and [`Self::close`] at the end.
pub(crate) struct OnDemandRunner<'a> {
    registry: &'a Registry,
    /// Narrows what [`Self::discover`] finds.
    pub filter: LabelFilter,
    /// The labels of what it found, by name.
    pub labels: HashMap<Arc<str>, SkillLabels>,
    prober: Prober,
    /// What the probes so far have taught about each skill, such as parameters that work.
    learned: HashMap<String, SharedLearnedState>,
    /// The skills that the selected workflows call, by name.
    step_skills: HashMap<String, Arc<Skill>>,
    /// Workflows run as tasks of their own, so that Ctrl-C does not cut off their cleanup.
    workflows: TaskTracker,
    /// Later probes keep the parameters of the first, so that their outputs can be compared.
    has_probed: Cell<bool>,
    /// Those that have been printed.
    warnings: BTreeSet<String>,
    /// It is drawn only on a terminal, and erased when it is dropped.
    progress: ProgressBar,
}

impl<'a> OnDemandRunner<'a> {
    /// Starts the progress spinner. No server is started until it is needed.
    pub(crate) fn new(registry: &'a Registry) -> anyhow::Result<Self> {
        let style = ProgressStyle::with_template("{spinner} starting servers {elapsed}")?;
        let progress = ProgressBar::new_spinner().with_style(style);
        progress.enable_steady_tick(Duration::from_millis(100));
        Ok(Self {
            registry,
            filter: LabelFilter::default(),
            labels: HashMap::new(),
            prober: registry.prober(&Prober::new(CallBudget::default())),
            learned: HashMap::new(),
            step_skills: HashMap::new(),
            workflows: TaskTracker::new(),
            has_probed: Cell::new(false),
            warnings: BTreeSet::new(),
            progress: progress.with_finish(ProgressFinish::AndClear),
        })
    }

    /// Finds the skills that match `patterns` (all, if there are none), and prepares to probe them.
    /// This asks the sources for their lists. It fails if a pattern matches nothing.
    pub(crate) async fn discover(
        &mut self,
        patterns: &[String],
    ) -> Result<Vec<ProbeTarget>, String> {
        let found = self
            .registry
            .discover_filtered(&self.prober, patterns, &self.filter)
            .await?;
        self.labels = found.labels;
        for warning in found.warnings {
            if self.warnings.insert(warning.clone()) {
                let label = paint(style::WARNING, "warning:");
                self.progress
                    .suspend(|| anstream::eprintln!("{label} {warning}"));
            }
        }
        let targets = found.targets;
        let skills: Vec<_> = targets.iter().filter_map(ProbeTarget::skill).collect();
        let step_names: BTreeSet<_> = skills
            .iter()
            .flat_map(|skill| &skill.workflow)
            .flat_map(|workflow| workflow.all_steps())
            .map(|step| &step.skill)
            .collect();
        let step_names = Vec::from_iter(step_names.into_iter().cloned());
        for skill in self.find_skills(&step_names).await {
            self.step_skills.insert(skill.plan.id.to_string(), skill);
        }
        let needs_nats = skills
            .into_iter()
            .chain(self.step_skills.values())
            .any(|skill| matches!(skill.call, Some(Call::Nats { .. })));
        if needs_nats {
            self.prober.nats = connection::connect(&self.registry.settings)
                .await
                .map_err(|error| format!("{error:#}"));
        }
        self.learned = targets
            .iter()
            .map(|target| (target.plan().id.to_string(), SharedLearnedState::default()))
            .collect();
        Ok(targets)
    }

    /// The skills that have one of these names. Each source is listed once at most.
    pub(crate) async fn find_skills(&self, names: &[String]) -> Vec<Arc<Skill>> {
        self.registry.discover_named(&self.prober, names).await
    }

    /// The skills that match `patterns`, as their sources list them at this moment. The list is
    /// empty if a pattern matches nothing.
    pub(crate) async fn list_skills(&self, patterns: &[String]) -> Vec<Arc<Skill>> {
        let targets = self
            .registry
            .discover_targets(&self.prober, patterns)
            .await
            .unwrap_or_default()
            .targets;
        targets
            .iter()
            .filter_map(ProbeTarget::skill)
            .cloned()
            .collect()
    }

    /// Tries the generated parameters in `lock` first, so that pinning again changes little.
    pub(crate) fn prefer_pinned_params(&self, lock: &LockFile) {
        for (id, learned) in &self.learned {
            let pinned = lock.skills.get(id).and_then(|pin| pin.generated_params());
            learned.lock().generated.get_mut().preferred = pinned.cloned();
        }
    }

    /// Probes the targets within the configured concurrency limits, and returns one observation for
    /// each, in the same order. A skill that gave no data is probed again if its siblings' replies
    /// suggest other parameters.
    pub(crate) async fn probe(&self, targets: &[&ProbeTarget]) -> Vec<Observation> {
        begin_round(targets);
        let mut observations = self.probe_round(targets).await;
        if self.has_probed.replace(true) {
            return observations;
        }
        for _ in 0..MAX_FURTHER_ROUNDS {
            begin_round(targets);
            let mut again = Vec::new();
            for (index, target) in targets.iter().enumerate() {
                if let ProbeTarget::Skill(skill, Some(siblings)) = target
                    && let Some(learned) = self.learned.get(&*skill.plan.id)
                {
                    let generated = learned.lock().generated.get().into_owned();
                    if generated.join_round(&self.prober, skill, siblings).await {
                        again.push(index);
                    }
                }
            }
            if again.is_empty() {
                break;
            }
            let round = Vec::from_iter(again.iter().map(|index| targets[*index]));
            for (index, observation) in again.into_iter().zip(self.probe_round(&round).await) {
                // A limit that has run out since takes nothing from the earlier result.
                if !matches!(observation.verdict, Verdict::Inconclusive(_)) {
                    observations[index] = observation;
                }
            }
        }
        observations
    }

    async fn probe_round(&self, targets: &[&ProbeTarget]) -> Vec<Observation> {
        let limits = self.registry.settings.concurrency;
        // Skills on the same host or server share one semaphore.
        let mut semaphores = HashMap::new();
        for target in targets {
            let semaphore = Semaphore::new(limits.per_target.get() as usize);
            semaphores.insert(target.plan().target.clone(), semaphore);
        }
        self.show_progress_bar(targets.len());
        let probe_one = async |(index, target): (usize, &&ProbeTarget)| {
            let observation = match target {
                ProbeTarget::KnownResult(_, observation) => observation.clone(),
                ProbeTarget::Skill(skill, _) if let Some(workflow) = skill.workflow.clone() => {
                    self.run_workflow(skill.clone(), workflow).await
                }
                ProbeTarget::Skill(skill, siblings) => {
                    let _permit = semaphores[&skill.plan.target].acquire().await;
                    self.probe_skill(skill, siblings.as_ref()).await
                }
            };
            self.progress.inc(1);
            (index, observation)
        };
        let mut results: Vec<_> = stream::iter(targets.iter().enumerate())
            .map(probe_one)
            .buffer_unordered(limits.total.get() as usize)
            .collect()
            .await;
        results.sort_by_key(|(index, _)| *index);
        results
            .into_iter()
            .map(|(_, observation)| observation)
            .collect()
    }

    /// Calls `skill` with no regard to its pin or to earlier calls. `redactor` knows the secrets in
    /// its parameters.
    pub(crate) async fn try_skill(&self, skill: &Skill, redactor: &Redactor) -> Observation {
        let request = ProbeRequest {
            skill,
            siblings: None,
            pin: None,
            is_on_demand: true,
        };
        let prober = self.prober.with_redactor(redactor);
        prober.probe(request, &SharedLearnedState::default()).await
    }

    /// Erases the progress bar for good, so that questions can be asked.
    pub(crate) fn hide_progress(&mut self) {
        self.progress.finish_and_clear();
        self.progress = ProgressBar::hidden();
    }

    fn show_progress_bar(&self, total: usize) {
        self.progress.set_length(total as u64);
        self.progress.set_position(0);
        let template = "{spinner} probing {bar:30} {pos}/{len} {elapsed}";
        if let Ok(style) = ProgressStyle::with_template(template) {
            self.progress.set_style(style);
        }
    }

    async fn run_workflow(&self, skill: Arc<Skill>, workflow: Arc<Workflow>) -> Observation {
        let steps: Vec<_> = workflow
            .all_steps()
            .map(|step| self.step_skills.get(&step.skill).cloned())
            .collect();
        let prober = self.prober.clone();
        let learned = self.learned[&*skill.plan.id].clone();
        let task = self.workflows.spawn(async move {
            let result = prober
                .run_workflow(&skill, &workflow, &steps, true, &learned)
                .await;
            // No results are printed after Ctrl-C, but the user must learn of a failed cleanup.
            if let Some(failure) = result.trace.failed_cleanup
                && prober.stop.is_cancelled()
            {
                anstream::eprintln!("{}: {failure}", skill.plan.id);
            }
            result.observation
        });
        task.await
            .unwrap_or_else(|error| Verdict::Inconclusive(error.to_string()).into())
    }

    /// Calls one skill. If it is pinned, its contract is also compared with the pinned one.
    async fn probe_skill(
        &self,
        skill: &Arc<Skill>,
        siblings: Option<&Arc<SiblingSkills>>,
    ) -> Observation {
        let pin = self.registry.lock.skills.get(&*skill.plan.id);
        let learned = &self.learned[&*skill.plan.id];
        let request = ProbeRequest {
            skill,
            siblings,
            pin,
            is_on_demand: true,
        };
        let mut observation = self.prober.probe(request, learned).await;
        if pin.is_some() {
            let review = learned.lock().drift.review_contract(
                skill,
                pin,
                &self.prober.redactor,
                chrono::Utc::now().into(),
            );
            observation.add_contract_changes(review.changes, review.degraded_reason);
        }
        observation
    }

    /// Closes every MCP session, so that the next probe starts or connects to its server again.
    pub(crate) async fn restart_servers(&mut self) {
        self.prober.close().await;
        self.prober.servers.clear();
        self.prober = self.registry.prober(&self.prober);
    }

    /// Waits for the cleanup of workflows, and stops the servers. Returns the redactor, which by
    /// then also knows the OAuth tokens that were issued during the probes.
    pub(crate) async fn close(self) -> Arc<Redactor> {
        self.prober.stop.cancel();
        self.workflows.close();
        self.workflows.wait().await;
        self.prober.close().await;
        self.prober.redactor
    }
}

fn begin_round(targets: &[&ProbeTarget]) {
    let mut begun = HashSet::new();
    for target in targets {
        if let ProbeTarget::Skill(_, Some(siblings)) = target
            && begun.insert(Arc::as_ptr(siblings))
        {
            siblings.begin_round();
        }
    }
}
