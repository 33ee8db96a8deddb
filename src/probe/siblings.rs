//! Gets parameter values from a skill's siblings, which are the other skills of its source.
//!
//! A skill that reads one record needs a real id. Its [suppliers](super::suppliers) are called for
//! one, and any sibling's reply to its own probe may hold one too. Only siblings that are read-only
//! and not on hold are ever called.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::attempt::Attempt;
use super::params::{KnownValues, SkillOutline};
use super::pool::{SearchBoard, SearchProgress, ValuePool};
use super::prober::Prober;
use super::search::{DataQuality, ParamSearch, candidates};
use super::suppliers::{Supplier, supply_steps};
use crate::check::ReplyHistory;
use crate::drift::RecordTypes;
use crate::model::{ResponseLink, Skill};

const MAX_TRIES_PER_SUPPLIER: usize = 6;
/// A skill that tells the type of a thing is asked about so many.
pub(super) const MAX_KINDS_ASKED: usize = 16;
/// How many siblings are called to find out whether the source works at all.
const MAX_SIBLINGS_TRIED: usize = 3;
const MAX_FOLDERS_OPENED: usize = 4;
/// The place in the pool of what an MCP server's resources and completions gave.
const RESOURCES: usize = usize::MAX;

/// The skills of one source that may be called on each other's behalf.
#[derive(Debug, Default)]
pub(crate) struct SiblingSkills {
    /// The simplest comes first. Elsewhere a supplier is named by its index here.
    callable: Vec<Arc<Skill>>,
    indexes: HashMap<Arc<str>, usize>,
    /// The same skills, outlined when a value is first needed.
    suppliers: OnceLock<Vec<Supplier>>,
    links: HashMap<String, Vec<ResponseLink>>,
    /// From the server's command line, and from the parameters that the user wrote.
    configured: KnownValues,
    /// What each supplier last gave. It stays locked while suppliers are called, so that concurrent
    /// probes share those calls.
    fetched: tokio::sync::Mutex<ValuePool>,
    board: Mutex<SearchBoard>,
    /// Whether the latest probe of any skill of the source passed.
    is_passing: AtomicBool,
    pub(super) record_types: RecordTypes,
}

impl SiblingSkills {
    /// Picks the suppliers among all the `skills` of a source.
    pub(crate) fn new<'a>(
        skills: impl IntoIterator<Item = &'a Arc<Skill>>,
        server_arguments: Vec<String>,
    ) -> Self {
        let skills = Vec::from_iter(skills);
        let schemas = skills.iter().filter_map(|it| it.contract.output.clone());
        let mut siblings = Self {
            record_types: RecordTypes::declared_by(schemas),
            configured: KnownValues::from_arguments(&server_arguments),
            ..Self::default()
        };
        let mut board = SearchBoard::default();
        for skill in skills {
            if let Some(params) = users_params(skill).filter(|_| skill.takes_params()) {
                let outline = SkillOutline::of(skill);
                siblings.configured.add_users_params(&outline, params);
            }
            if skill.is_repeatable && skill.plan.hold.is_none() {
                siblings.callable.push(skill.clone());
                if users_params(skill).is_none() && skill.takes_params() {
                    board.searches.entry(skill.plan.id.clone()).or_default();
                }
            }
        }
        siblings.callable.sort_by_cached_key(|skill| {
            let id = &skill.plan.id;
            (count_required(skill), id.len(), id.clone())
        });
        let ids = siblings.callable.iter().map(|it| it.plan.id.clone());
        siblings.indexes = ids.zip(0..).collect();
        siblings.board = Mutex::new(board);
        siblings
    }

    /// Takes in the OpenAPI links of each skill, by its listed name.
    #[must_use]
    pub(crate) fn with_links(self, links: HashMap<String, Vec<ResponseLink>>) -> Self {
        Self { links, ..self }
    }

    /// Outlines the suppliers now if a search will need them, so that no probe has to.
    pub(crate) fn outline_ahead(&self) {
        if !self.board().searches.is_empty() {
            self.suppliers();
        }
    }

    /// Fixes the values that searches see until the next round. A command calls this between its
    /// rounds of probes, so that their order within a round changes nothing.
    pub(crate) fn begin_round(&self) {
        let mut board = self.board();
        board.round = Some(board.overheard.clone());
    }

    pub(super) fn record_probe(&self, has_passed: bool) {
        self.is_passing.store(has_passed, Relaxed);
    }

    /// The guard must not be held across an `await`.
    pub(super) fn board(&self) -> MutexGuard<'_, SearchBoard> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn with_progress<T>(
        &self,
        skill: &Skill,
        work: impl FnOnce(&mut SearchProgress) -> T,
    ) -> T {
        work(
            self.board()
                .searches
                .entry(skill.plan.id.clone())
                .or_default(),
        )
    }

    /// The values in the replies that the siblings of `skill` gave to their own probes.
    pub(super) fn overheard_for(&self, skill: &Skill) -> KnownValues {
        let board = self.board();
        let mut values = KnownValues::default();
        for (index, entry) in &board.round.as_ref().unwrap_or(&board.overheard).0 {
            if self.indexes.get(&skill.plan.id) != Some(index) {
                values.extend(&entry.values);
            }
        }
        values
    }

    fn suppliers(&self) -> &[Supplier] {
        self.suppliers.get_or_init(|| {
            let outline = |skill: &Arc<Skill>| {
                let links = self.links.get(skill.short_name()).cloned();
                Supplier::new(SkillOutline::of(skill), links.unwrap_or_default())
            };
            self.callable.iter().map(outline).collect()
        })
    }
}

impl Prober {
    /// The known values that cost no call.
    pub(super) fn configured_values(&self, siblings: Option<&SiblingSkills>) -> KnownValues {
        let mut values = siblings.map(|it| it.configured.clone()).unwrap_or_default();
        self.remove_secrets(&mut values);
        values
    }

    /// Keeps the values in a reply that passed its probe, if a sibling needs any and they are new.
    pub(super) fn overhear(&self, skill: &Skill, siblings: &SiblingSkills, attempt: &Attempt) {
        let mut board = siblings.board();
        if board.searches.values().any(SearchProgress::is_looking)
            && let Some(&index) = siblings.indexes.get(&skill.plan.id)
            && let Some(output) = attempt.output().filter(|it| !it.is_empty())
            && board.overheard.wants(index, output.quick_hash())
        {
            let values = self.values_in(&siblings.suppliers()[index], attempt);
            board.overheard.insert(index, values, output.quick_hash());
        }
    }

    /// The values that a skill's suppliers give, along with the siblings named in `extra`. They are
    /// called unless their answers are within `max_age`.
    pub(super) async fn gather_known_values(
        &self,
        skill: &Skill,
        siblings: Option<&SiblingSkills>,
        extra: &[String],
        max_age: Duration,
    ) -> KnownValues {
        let mut configured = self.configured_values(siblings);
        configured.now = Some(chrono::Utc::now());
        let asked_at = Instant::now();
        let Some(siblings) = siblings else {
            return configured;
        };
        let all = siblings.suppliers();
        let position = |name: &String| all.iter().position(|it| it.outline.name == *name);
        let extra = extra.iter().filter_map(position).collect();
        let mut pool = siblings.fetched.lock().await;
        // Choosing among thousands takes milliseconds, so other probes get a turn between choices.
        tokio::task::yield_now().await;
        let steps = supply_steps(all, &SkillOutline::of(skill), extra);
        let is_stale = |pool: &ValuePool, index| {
            let entry = pool.0.get(&index);
            entry.is_none_or(|it| asked_at.saturating_duration_since(it.read_at) > max_age)
        };
        let merged = |pool: &ValuePool, indexes: &[usize]| {
            let mut values = configured.clone();
            for entry in indexes
                .iter()
                .chain(&[RESOURCES])
                .filter_map(|it| pool.0.get(it))
            {
                values.extend(&entry.values);
            }
            values
        };
        if is_stale(&pool, RESOURCES) {
            let is_wanted = |name: &str| all.iter().any(|it| it.outline.param(name).is_some());
            let mut values = self.resource_values(skill, is_wanted).await;
            self.remove_secrets(&mut values);
            pool.insert(RESOURCES, values, 0);
        }
        for step in &steps {
            if is_stale(&pool, step.supplier) {
                let known = merged(&pool, &step.needs);
                let values = self.call_supplier(siblings, step.supplier, &known).await;
                pool.insert(step.supplier, values, 0);
            }
        }
        merged(&pool, &Vec::from_iter(steps.iter().map(|it| it.supplier)))
    }

    /// Whether other skills of the source work. Unless one has just passed, the simplest few are
    /// called to find out.
    pub(super) async fn do_siblings_work(
        &self,
        skill: &Skill,
        siblings: Option<&SiblingSkills>,
    ) -> bool {
        let Some(siblings) = siblings else {
            return false;
        };
        let others = siblings
            .callable
            .iter()
            .filter(|other| other.plan.id != skill.plan.id);
        for other in others.take(MAX_SIBLINGS_TRIED) {
            if siblings.is_passing.load(Relaxed) {
                break;
            }
            let tries = params_to_try(other, &self.configured_values(Some(siblings))).await;
            if let Some(params) = tries.into_iter().next() {
                let attempt = self.attempt(other, params, ReplyHistory::default()).await;
                siblings.record_probe(attempt.is_ok());
            }
        }
        siblings.is_passing.load(Relaxed)
    }

    /// Collects the values that a supplier returns. One that takes known values is called with a
    /// few, as the first may lead nowhere. If it lists folders, a few of them are opened too.
    async fn call_supplier(
        &self,
        siblings: &SiblingSkills,
        index: usize,
        known: &KnownValues,
    ) -> KnownValues {
        let (skill, supplier) = (&siblings.callable[index], &siblings.suppliers()[index]);
        let (mut calls_left, replies_wanted) = if supplier.outline.tells_kinds() {
            (MAX_KINDS_ASKED, MAX_KINDS_ASKED)
        } else {
            (MAX_TRIES_PER_SUPPLIER, 1 + count_required(skill).min(1))
        };
        let mut tries = params_to_try(skill, known).await;
        let mut values = KnownValues::default();
        let mut sent_params = Vec::new();
        while sent_params.len() < replies_wanted {
            let mut search = ParamSearch::new(self, skill, ReplyHistory::default());
            search.limit(calls_left, 0);
            search.try_each(tries.clone()).await;
            calls_left -= search.tried().count();
            tries.retain(|it| {
                search.tried().all(|tried| tried != it) && !known.known_among(it).is_empty()
            });
            let has_data = |it: &Attempt| it.quality() > DataQuality::Empty;
            let Some(attempt) = search.into_best().filter(has_data) else {
                break;
            };
            values.extend(&self.values_in(supplier, &attempt));
            sent_params.push(attempt.params);
        }
        while sent_params.len() <= MAX_FOLDERS_OPENED
            && let Some(params) = values.params_for_next_folder(&sent_params)
        {
            let attempt = self.attempt(skill, params, ReplyHistory::default()).await;
            values.extend(&self.values_in(supplier, &attempt));
            sent_params.push(attempt.params);
        }
        values
    }

    fn values_in(&self, supplier: &Supplier, attempt: &Attempt) -> KnownValues {
        let mut values = KnownValues::default();
        if let Some(output) = attempt.output() {
            values.add_reply(&supplier.outline, &attempt.params, &output.data());
            for link in &supplier.links {
                values.add_link(&supplier.outline, link, &attempt.params, output.value());
            }
        }
        self.remove_secrets(&mut values);
        values
    }
}

fn users_params(skill: &Skill) -> Option<&Value> {
    let case = skill.cases.iter().find(|case| case.gives_output())?;
    case.params.as_ref()
}

/// The parameters that the user wrote for a skill, or else made-up ones.
async fn params_to_try(skill: &Skill, values: &KnownValues) -> Vec<Value> {
    match users_params(skill) {
        Some(params) => vec![params.clone()],
        None => candidates(skill, values).await,
    }
}

fn count_required(skill: &Skill) -> usize {
    let schema = skill.contract.input.as_ref();
    let required = schema.and_then(|schema| schema.json["required"].as_array());
    required.map_or(0, Vec::len)
}
