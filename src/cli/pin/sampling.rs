//! Calls each skill several times, to collect the replies that `pin` records.
//!
//! Several rounds are needed to tell stable values from those that change with every call, with the
//! time, or with each start of a server. Nothing here writes the lock file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;

use crate::cli::runner::OnDemandRunner;
use crate::drift::LockFile;
use crate::model::{CaseSample, Observation, PlanRole, Skill, Verdict};
use crate::registry::ProbeTarget;

const ROUNDS: usize = 5;
/// Servers are restarted before this round (counted from 0), to expose values that last only as
/// long as a server's process.
const ROUND_AFTER_RESTART: usize = 2;
/// The restart takes at least this long, so that even a timestamp in whole seconds changes.
const MIN_RESTART_PAUSE: Duration = Duration::from_millis(1100);

/// The result of all rounds.
#[derive(Default)]
pub(crate) struct Samples {
    pub skills: Vec<SampledSkill>,
    /// The pinned skills that the user named, and that no longer exist.
    pub removed: Vec<String>,
}

/// What the rounds showed of one skill.
pub(crate) struct SampledSkill {
    pub target: ProbeTarget,
    /// For each round that passed, one sample for each of the skill's test cases.
    pub rounds: Vec<Vec<CaseSample>>,
    /// `Pass`, or else the first other verdict, after which the skill was not called again.
    pub verdict: Verdict,
    /// The skill as its source listed it after the last round.
    pub relisted: Option<Arc<Skill>>,
}

impl SampledSkill {
    fn new(target: ProbeTarget) -> Self {
        Self {
            target,
            rounds: Vec::new(),
            verdict: Verdict::Pass,
            relisted: None,
        }
    }

    /// A skill with side effects is called only twice: once before the restart and once after it.
    fn is_due(&self, round: usize) -> bool {
        let may_call = !self.target.plan().writes || round == 0 || round == ROUND_AFTER_RESTART;
        may_call && matches!(self.verdict, Verdict::Pass)
    }

    fn record(&mut self, observation: Observation) {
        if !matches!(observation.verdict, Verdict::Pass) {
            self.verdict = observation.verdict;
            return;
        }
        let Some(detail) = observation.detail else {
            return;
        };
        self.rounds.push(detail.samples);
    }
}

/// Samples the skills that match `names`, or all if there are none. Workflows are left out.
///
/// The runner's registry must have no pins, or a changed skill would be judged against its old one.
pub(crate) async fn collect(
    runner: &mut OnDemandRunner<'_>,
    old_lock: &LockFile,
    names: &[String],
) -> anyhow::Result<Samples> {
    // Naming a removed skill is the way to drop its pin, so it must not fail as an unknown name.
    let mut samples = Samples::default();
    let mut patterns = Vec::new();
    let mut pinned = names.to_vec();
    pinned.retain(|name| old_lock.skills.contains_key(name));
    let existing = runner.find_skills(&pinned).await;
    let existing: HashSet<_> = existing.iter().map(|skill| &*skill.plan.id).collect();
    for name in names {
        let is_removed = old_lock.skills.contains_key(name)
            && !existing.contains(name.as_str())
            && runner.discover(std::slice::from_ref(name)).await.is_err();
        if is_removed {
            samples.removed.push(name.clone());
        } else {
            patterns.push(name.clone());
        }
    }
    if patterns.is_empty() && !samples.removed.is_empty() {
        return Ok(samples);
    }

    let targets = runner
        .discover(&patterns)
        .await
        .map_err(|why| anyhow!(why))?;
    samples.skills = targets
        .into_iter()
        .filter(|target| !matches!(target.plan().role, PlanRole::Workflow(_)))
        .map(SampledSkill::new)
        .collect();
    runner.prefer_pinned_params(old_lock);
    for round in 0..ROUNDS {
        run_round(runner, &mut samples.skills, round).await;
    }

    // Listing again exposes descriptions that change by themselves.
    let mut relisted = HashMap::new();
    for skill in runner.list_skills(&patterns).await {
        relisted.insert(skill.plan.id.clone(), skill);
    }
    for sampled in &mut samples.skills {
        sampled.relisted = relisted.get(&sampled.target.plan().id).cloned();
    }
    Ok(samples)
}

async fn run_round(runner: &mut OnDemandRunner<'_>, skills: &mut [SampledSkill], round: usize) {
    let due: Vec<_> = skills
        .iter_mut()
        .filter(|skill| skill.is_due(round))
        .collect();
    if round == ROUND_AFTER_RESTART && !due.is_empty() {
        tokio::join!(
            runner.restart_servers(),
            tokio::time::sleep(MIN_RESTART_PAUSE)
        );
    }
    let targets: Vec<_> = due.iter().map(|skill| &skill.target).collect();
    let observations = runner.probe(&targets).await;
    for (skill, observation) in due.into_iter().zip(observations) {
        skill.record(observation);
    }
}
