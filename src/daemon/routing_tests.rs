//! Runs `search.tests` whenever the wording of the skills changes, on the search thread.
//!
//! The tests are run on the stored wording and on the present one, with the same cases and the same
//! model. While that model is down nothing is compared, and the stored wording stays.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::ErrorKind;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use super::search_input::SearchInput;
use crate::disk;
use crate::drift::Reroute;
use crate::embeddings::Searcher;
use crate::engine::{RoutingCheck, RoutingMisses};
use crate::model::RoutingCase;
use crate::model::change::MAX_CHANGES;
use crate::node::{ReroutesBySkill, RoutingReview};
use crate::search::{
    CaseResult, CatalogWording, DEFAULT_TOP, SearchIndex, SkillWording, WordingChange, Wordings,
};
use crate::sync::compute;
use crate::text::{count, short_hash};

/// The number is the version of the format.
const BASELINE_FILE: &str = "routing-baseline-1.json";
const FIRST_RETRY_WAIT: Duration = Duration::from_secs(5);
const MAX_RETRY_WAIT: Duration = Duration::from_secs(60);
const MAX_QUOTED_REQUEST_CHARS: usize = 120;
/// Of several skills that changed at once, this many are tried alone. Each try builds an index.
const MAX_SUSPECTS_TRIED: usize = 8;

/// What the loop is told after each change of the catalog.
pub(super) struct ReviewOutcome {
    /// `None` if the tests could not be run.
    pub review: Option<RoutingReview>,
    pub problem: Option<String>,
}

/// Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct RoutingBaseline {
    wording: CatalogWording,
    /// They are stored with the wording that broke them, so that a crash loses none.
    broken: ReroutesBySkill,
}

/// A gray version's wording, and that of the active version which it would replace.
#[derive(PartialEq)]
struct GrayWording {
    active_id: Arc<str>,
    wording: Arc<SkillWording>,
}

/// The last review that was finished, and what it rested on beside the baseline.
struct LastReview {
    input: Arc<SearchInput>,
    gray: BTreeMap<Arc<str>, GrayWording>,
    review: RoutingReview,
}

#[derive(Default)]
struct RoutingTester {
    baseline: Option<Arc<RoutingBaseline>>,
    /// Why the baseline is not on disk, if it is not.
    save_error: Option<String>,
    last: Option<LastReview>,
}

/// Without tests the stored wording would grow stale, so tests that come later start afresh.
pub(super) fn forget_baseline(state_dir: &Path) {
    let _ = std::fs::remove_file(state_dir.join(BASELINE_FILE));
}

/// Sends an outcome for each input that has tests. Ends when the daemon does.
pub(super) async fn review_changes(
    mut inputs: watch::Receiver<Arc<SearchInput>>,
    outcomes: mpsc::Sender<ReviewOutcome>,
) {
    let mut tester = RoutingTester::default();
    let mut retry_wait = FIRST_RETRY_WAIT;
    loop {
        let input = inputs.borrow_and_update().clone();
        let mut has_failed = false;
        if input.cases.is_empty() {
            tester = RoutingTester::default();
            compute(move || forget_baseline(&input.state_dir)).await;
        } else {
            let result = AssertUnwindSafe(tester.review(&input)).catch_unwind().await;
            let result = result.unwrap_or_else(|_| Err("they crashed; please report that".into()));
            let problem = match &result {
                Ok(_) => tester.save_error.clone(),
                Err(why) => Some(format!("the routing tests will be run later: {why}")),
            };
            has_failed = problem.is_some();
            let review = result.ok();
            let _ = outcomes.send(ReviewOutcome { review, problem }).await;
        }
        if !has_failed {
            retry_wait = FIRST_RETRY_WAIT;
        }
        tokio::select! {
            changed = inputs.changed() => if changed.is_err() { return },
            () = tokio::time::sleep(retry_wait), if has_failed => {
                retry_wait = MAX_RETRY_WAIT.min(retry_wait * 2);
            }
        }
    }
}

impl RoutingTester {
    /// Fails if there is a model, and it cannot be used.
    async fn review(&mut self, input: &Arc<SearchInput>) -> Result<RoutingReview, String> {
        let (source, known) = (input.clone(), self.baseline.clone());
        let (baseline, change, gray) = compute(move || {
            let catalog = &source.catalog;
            let current = CatalogWording::of(&catalog.skills, &catalog.unlisted, &source.redactor);
            let baseline = known.or_else(|| load_baseline(&source.state_dir));
            let wording = baseline.as_ref().map_or(&current, |it| &it.wording);
            let change = wording.change_to(&current);
            (baseline, change, gray_wordings(&source))
        })
        .await;
        self.baseline = baseline;
        let broken = self.baseline.as_ref().map(|it| it.broken.clone());
        let mut broken = broken.unwrap_or_default();
        // This needs no model, and a change that is made while that is down must be noticed.
        if change.changed.is_empty() && self.keep(input, &change.after, &broken).await {
            self.last = None;
        }
        if let Some(last) = &self.last
            && change.changed.is_empty()
            && last.gray == gray
            && last.input.cases == input.cases
            && last.input.settings.search.embeddings == input.settings.search.embeddings
        {
            return Ok(RoutingReview {
                revision: input.catalog.revision,
                newly_broken: ReroutesBySkill::new(),
                ..last.review.clone()
            });
        }

        let results = run(input, change.after.skills.clone(), &input.cases).await?;
        let newly_broken = find_broken(input, &change, &results).await?;
        let checks = check_gray(input, &change.after.skills, &gray, &results).await?;
        let mut misses = RoutingMisses::new();
        for result in results.iter().filter(|result| !result.passed) {
            misses.insert(case_id(result), result.winner().cloned());
        }
        let tests = count(results.len(), "routing test");
        tracing::info!("ran {tests}, of which {} missed", misses.len());

        broken.retain(|_, reroutes| {
            reroutes.retain(|reroute| misses.contains_key(&reroute.case));
            !reroutes.is_empty()
        });
        for (skill, reroutes) in &newly_broken {
            let all = broken.entry(skill.clone()).or_default();
            all.retain(|old| reroutes.iter().all(|new| new.case != old.case));
            all.extend(reroutes.iter().cloned());
        }
        self.keep(input, &change.after, &broken).await;
        let review = RoutingReview {
            revision: input.catalog.revision,
            misses,
            broken,
            newly_broken,
            gray: checks,
        };
        self.last = Some(LastReview {
            input: input.clone(),
            gray,
            review: review.clone(),
        });
        Ok(review)
    }

    /// Makes this the baseline, and stores it. Returns whether it differs from the last one.
    async fn keep(
        &mut self,
        input: &SearchInput,
        wording: &CatalogWording,
        broken: &ReroutesBySkill,
    ) -> bool {
        let baseline = Arc::new(RoutingBaseline {
            wording: wording.clone(),
            broken: broken.clone(),
        });
        let is_new = self.baseline.as_ref() != Some(&baseline);
        if is_new || self.save_error.is_some() {
            self.baseline = Some(baseline.clone());
            let path = input.state_dir.join(BASELINE_FILE);
            self.save_error = compute(move || {
                let json = serde_json::to_vec(&baseline).unwrap_or_default();
                let error = disk::write_private(&path, &json).err()?;
                Some(format!("cannot write to {}: {error}", path.display()))
            })
            .await;
        }
        is_new
    }
}

fn load_baseline(state_dir: &Path) -> Option<Arc<RoutingBaseline>> {
    let path = state_dir.join(BASELINE_FILE);
    match std::fs::read(&path).and_then(|json| Ok(serde_json::from_slice(&json)?)) {
        Ok(baseline) => return Some(baseline),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => tracing::warn!(
            "{} cannot be read, so routing is compared from now on: {error}",
            path.display()
        ),
    }
    None
}

fn gray_wordings(input: &SearchInput) -> BTreeMap<Arc<str>, GrayWording> {
    let mut gray = BTreeMap::new();
    for skill in &input.catalog.skills {
        if let Some(rollout) = &skill.plan.rollout {
            let wording = GrayWording {
                active_id: rollout.active_id.clone(),
                wording: Arc::new(SkillWording::of(skill, &input.redactor)),
            };
            gray.insert(skill.plan.id.clone(), wording);
        }
    }
    gray
}

async fn run(
    input: &SearchInput,
    wordings: Wordings,
    cases: &[RoutingCase],
) -> Result<Vec<CaseResult>, String> {
    let index = compute(move || SearchIndex::of_wordings(&wordings)).await;
    let searcher = Searcher::start(Arc::new(index), input.embedder());
    let run = searcher.run_tests(cases, DEFAULT_TOP).await;
    match run.model_error {
        Some(why) => Err(format!("embeddings are not available: {why}")),
        None => Ok(run.results),
    }
}

/// Runs only the cases that have these results.
async fn rerun(
    input: &SearchInput,
    wordings: Wordings,
    results: &[&CaseResult],
) -> Result<Vec<CaseResult>, String> {
    if results.is_empty() {
        return Ok(Vec::new());
    }
    let case_of = |result: &&CaseResult| RoutingCase {
        query: result.query.clone(),
        expect: result.expect.clone(),
        line: result.line,
    };
    run(
        input,
        wordings,
        &Vec::from_iter(results.iter().map(case_of)),
    )
    .await
}

/// It is stored, so it must be the same in every release.
fn case_id(result: &CaseResult) -> u32 {
    short_hash(&format!("{}\n{}", result.query, result.expect.join("\n")))
}

fn reroute(input: &SearchInput, before: &CaseResult, after: &CaseResult) -> Reroute {
    Reroute {
        case: case_id(after),
        request: input.redactor.line(&after.query, MAX_QUOTED_REQUEST_CHARS),
        from: before.winner().cloned(),
        to: after.winner().cloned(),
    }
}

/// The tests that miss in `results`, and passed before `change`.
async fn find_broken(
    input: &SearchInput,
    change: &WordingChange,
    results: &[CaseResult],
) -> Result<ReroutesBySkill, String> {
    let mut broken = ReroutesBySkill::new();
    if change.changed.is_empty() {
        return Ok(broken);
    }
    let mut seen = HashSet::new();
    let missing = results.iter().filter(|it| !it.passed);
    let missing: Vec<_> = missing.filter(|it| seen.insert(case_id(it))).collect();
    let earlier = rerun(input, change.before.clone(), &missing).await?;
    let (earlier, missing): (Vec<_>, Vec<_>) = (earlier.iter().zip(missing))
        .filter(|(before, _)| before.passed)
        .unzip();

    // For each skill that was tried, the results of `missing` with only its change made.
    let mut tried = HashMap::new();
    for (number, (before, after)) in earlier.iter().zip(&missing).enumerate() {
        let suspects = suspects(change, before, after);
        let mut culprit = suspects[0];
        for &suspect in suspects.iter().filter(|_| change.changed.len() > 1) {
            if !tried.contains_key(suspect) && tried.len() < MAX_SUSPECTS_TRIED {
                let alone = rerun(input, change.with_only(suspect), &missing).await?;
                tried.insert(suspect, alone);
            }
            if tried.get(suspect).is_some_and(|it| !it[number].passed) {
                culprit = suspect;
                break;
            }
        }
        let reroutes = broken.entry(culprit.clone()).or_default();
        if reroutes.len() < MAX_CHANGES {
            reroutes.push(reroute(input, before, after));
        }
    }
    Ok(broken)
}

/// The changed skills that may have broken a test, the likeliest first. It may name one twice.
fn suspects<'a>(
    change: &'a WordingChange,
    before: &'a CaseResult,
    after: &'a CaseResult,
) -> Vec<&'a Arc<str>> {
    // A skill that is gone cannot win, whatever else has changed.
    let gone = (before.winner()).filter(|id| !change.after.skills.contains_key(*id));
    let winners = [gone, after.winner(), before.winner()]
        .into_iter()
        .flatten();
    let others = after.matches.iter().chain(&before.matches);
    let involved = winners.chain(others.map(|found| &found.skill));
    let involved = involved.filter(|id| change.changed.contains(*id));
    let rest = change.changed.iter().take(MAX_SUSPECTS_TRIED);
    involved.chain(rest).collect()
}

/// Runs the tests that pass with each gray version's wording in place of the active version's.
async fn check_gray(
    input: &SearchInput,
    wordings: &Wordings,
    gray: &BTreeMap<Arc<str>, GrayWording>,
    results: &[CaseResult],
) -> Result<HashMap<Arc<str>, RoutingCheck>, String> {
    let passing: Vec<_> = results.iter().filter(|result| result.passed).collect();
    let mut checks = HashMap::new();
    for (id, GrayWording { active_id, wording }) in gray {
        let Some(active) = wordings.get(active_id).filter(|active| *active != wording) else {
            continue;
        };
        let mut promoted = wordings.clone();
        promoted.insert(active_id.clone(), wording.clone());
        let after = rerun(input, promoted, &passing).await?;
        let broken: Vec<_> = (passing.iter().zip(&after))
            .filter(|(_, after)| !after.passed)
            .map(|(before, after)| reroute(input, before, after))
            .collect();
        let check = RoutingCheck::finished(active.hash_of_step_to(wording), &broken);
        checks.insert(id.clone(), check);
    }
    Ok(checks)
}
