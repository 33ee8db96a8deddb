//! Follows the list of each source, and builds a new catalog whenever one changes.
//!
//! A source that fails keeps its last list, so a blip changes nothing that clients see. MCP servers
//! are listed by `upstream`, and the other sources here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until};

use super::cache::CacheFile;
use super::catalog::{Catalog, ServedConfig};
use super::declared::{DeclaredSkill, DeclaredTools, SourceReader};
use crate::config::{SkillBuilder, SkillSource};
use crate::gateway::upstream::ToolLists;
use crate::model::{FunctionPresence, Listing};
use crate::registry::{KnownTools, fetch_listing};

/// How long the first list waits for the slower sources, once it has some tools to show.
const FIRST_LIST_WAIT: Duration = Duration::from_secs(3);
/// How long it waits while it has none. Some clients give up after ten seconds.
const EMPTY_LIST_WAIT: Duration = Duration::from_secs(8);
/// A clash of names that shows this soon stops the gateway. A later one must not end its sessions.
const START_PERIOD: Duration = Duration::from_secs(15);
/// How long a source may fail, or list nothing, before its tools leave the list.
const BLIP_PERIOD: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// The catalog in force, and how far it can be relied on.
#[derive(Clone)]
pub(super) struct CatalogState {
    pub catalog: Arc<Catalog>,
    /// The first list need wait no longer.
    pub is_ready: bool,
    /// Every source has answered, or failed to.
    pub is_settled: bool,
    /// Some source has yet to answer, and has no tools from an earlier start.
    pub awaits_tools: bool,
    /// The sources that have never given their tools.
    pub unlisted: Arc<BTreeSet<String>>,
    /// The servers that have been failing for longer than a blip.
    pub down: Arc<BTreeSet<String>>,
}

/// A new config, and where to say that it is in force.
pub(super) struct ReloadRequest {
    pub config: ServedConfig,
    pub done: oneshot::Sender<()>,
}

/// One answer of a source. The error is safe to log.
struct SourceAnswer {
    source: String,
    result: Result<DeclaredTools, String>,
}

#[derive(Default)]
struct FollowedSource {
    cache: Option<CacheFile>,
    tools: Option<DeclaredTools>,
    /// `tools` came from the source itself, and not from the cache.
    is_live: bool,
    has_answered: bool,
    is_unsaved: bool,
    /// `None` if they have to be built again.
    skills: Option<Vec<Arc<DeclaredSkill>>>,
    failing_since: Option<Instant>,
    /// An empty list that has yet to outlast a blip, and when it first came.
    emptied: Option<(Instant, DeclaredTools)>,
}

impl FollowedSource {
    fn accept(&mut self, tools: DeclaredTools) {
        let is_same = self.tools.as_ref().is_some_and(|it| it.is_same_as(&tools));
        if !is_same || !self.is_live {
            self.skills = None;
            self.is_unsaved = true;
        }
        self.tools = Some(tools);
        self.is_live = true;
    }
}

/// Owns the lists of all sources.
pub(super) struct CatalogUpdater {
    config: ServedConfig,
    state: watch::Sender<CatalogState>,
    sources: BTreeMap<String, FollowedSource>,
    /// The skills of probe files. `None` if they have to be built again.
    own_skills: Option<Vec<Arc<DeclaredSkill>>>,
    /// Dropping it ends the tasks that list the sources other than servers.
    listers: JoinSet<()>,
    started: Instant,
    was_complete: bool,
}

impl CatalogUpdater {
    pub(super) fn new(config: ServedConfig, state: watch::Sender<CatalogState>) -> Self {
        Self {
            config,
            state,
            sources: BTreeMap::new(),
            own_skills: None,
            listers: JoinSet::new(),
            started: Instant::now(),
            was_complete: false,
        }
    }

    /// Runs until the gateway cannot go on, and says why.
    pub(super) async fn run(
        mut self,
        mut lists: watch::Receiver<ToolLists>,
        mut reloads: mpsc::Receiver<ReloadRequest>,
    ) -> anyhow::Error {
        let mut answers = self.follow_config().await;
        let mut reloaded = None;
        loop {
            let server_lists = lists.borrow_and_update().clone();
            self.take_server_lists(server_lists);
            while let Ok(answer) = answers.try_recv() {
                self.take_answer(answer);
            }
            let looked_at = Instant::now();
            if let Err(error) = self.publish(looked_at).await {
                return error;
            }
            drop(reloaded.take());

            let deadline = self.next_deadline(looked_at);
            tokio::select! {
                Ok(()) = lists.changed() => {}
                Some(answer) = answers.recv() => self.take_answer(answer),
                Some(request) = reloads.recv() => {
                    self.config = request.config;
                    reloaded = Some(request.done);
                    answers = self.follow_config().await;
                }
                () = sleep_until(deadline) => {}
            }
        }
    }

    /// Starts on the sources of `self.config`, and gives the answers of those that are not servers.
    async fn follow_config(&mut self) -> mpsc::Receiver<SourceAnswer> {
        let (sender, answers) = mpsc::channel(self.config.registry.sources.len().max(1));
        self.listers = JoinSet::new();
        self.own_skills = None;
        let mut earlier = std::mem::take(&mut self.sources);
        for source in &self.config.registry.sources {
            if source.origin.is_err() {
                continue;
            }
            let cache = CacheFile::of(source, &self.config.prober.redactor);
            let mut followed = earlier.remove(&source.name).unwrap_or_default();
            if followed.cache != cache {
                let file = cache.clone();
                let tools = spawn_blocking(move || file?.read()).await.ok().flatten();
                followed = FollowedSource {
                    cache,
                    tools,
                    ..FollowedSource::default()
                };
            }
            followed.skills = None;
            if !source.is_server() {
                let (config, tools) = (self.config.clone(), followed.tools.clone());
                self.listers
                    .spawn(keep_listing(source.clone(), config, tools, sender.clone()));
            }
            self.sources.insert(source.name.clone(), followed);
        }
        answers
    }

    fn take_server_lists(&mut self, lists: ToolLists) {
        for (source, list) in lists {
            let result = match list {
                Ok(tools) => Ok(DeclaredTools::Server(tools)),
                Err(fault) => Err(fault.message(&self.config.prober.redactor)),
            };
            self.take_answer(SourceAnswer { source, result });
        }
    }

    fn take_answer(&mut self, answer: SourceAnswer) {
        let name = &answer.source;
        let Some(source) = self.sources.get_mut(name) else {
            return;
        };
        // Functions may be waiting to hear which names this source has.
        if !std::mem::replace(&mut source.has_answered, true)
            && self.config.prober.functions.is_some()
        {
            source.skills = None;
        }
        let tools = match answer.result {
            Ok(tools) => tools.completed_from(source.tools.as_ref()),
            Err(why) => {
                if source.failing_since.is_none() {
                    tracing::warn!("cannot list the tools of `{name}`: {why}");
                    source.failing_since = Some(Instant::now());
                }
                return;
            }
        };
        if source.failing_since.take().is_some() {
            tracing::info!("`{name}` lists its tools again");
        }
        // A listing of functions has already waited out any blip.
        if tools.is_empty()
            && tools.functions().is_none()
            && source.tools.as_ref().is_some_and(|it| !it.is_empty())
        {
            source.emptied.get_or_insert((Instant::now(), tools));
        } else {
            source.emptied = None;
            source.accept(tools);
        }
    }

    /// Builds what is out of date, and puts it in force.
    async fn publish(&mut self, now: Instant) -> anyhow::Result<()> {
        for source in self.sources.values_mut() {
            if let Some((_, empty)) = source
                .emptied
                .take_if(|(since, _)| now >= *since + BLIP_PERIOD)
            {
                source.accept(empty);
            }
        }
        let mut state = self.state.borrow().clone();
        let is_complete = self.sources.values().all(|source| source.is_live);
        if self.own_skills.is_none() || self.sources.values().any(|it| it.skills.is_none()) {
            let catalog = self.build(state.catalog.clone(), is_complete).await?;
            let is_starting = !self.was_complete && now < self.started + START_PERIOD;
            if let Some(clash) = catalog.clash.as_ref().filter(|_| is_starting) {
                anyhow::bail!("{clash}");
            }
            for warning in catalog.warnings.difference(&state.catalog.warnings) {
                tracing::warn!("{warning}");
            }
            state.catalog = Arc::new(catalog);
        }
        self.was_complete |= is_complete;

        let is_awaited = |source: &FollowedSource| source.tools.is_none() && !source.has_answered;
        let max_wait = if state.catalog.listed.is_empty() {
            EMPTY_LIST_WAIT
        } else {
            FIRST_LIST_WAIT
        };
        let was_ready = state.is_ready;
        state.is_ready |= now >= self.started + max_wait || !self.sources.values().any(is_awaited);
        state.is_settled = self.sources.values().all(|source| source.has_answered);
        let mut down = BTreeSet::new();
        let mut unlisted = BTreeSet::new();
        state.awaits_tools = false;
        for (name, source) in &mut self.sources {
            if !source.is_live && source.tools.as_ref().is_none_or(DeclaredTools::is_empty) {
                state.awaits_tools |= !source.has_answered;
                unlisted.insert(name.clone());
            }
            // An API can be up while its document is not to be had.
            let is_server = matches!(source.tools, Some(DeclaredTools::Server(_)));
            if is_server
                && source
                    .failing_since
                    .is_some_and(|since| now >= since + BLIP_PERIOD)
            {
                down.insert(name.clone());
            }
            source.is_unsaved |= state.is_ready && !was_ready && is_awaited(source);
        }
        state.down = Arc::new(down);
        state.unlisted = Arc::new(unlisted);

        // A client may leave as soon as it has the list, so the cache is written first.
        self.save().await;
        self.state.send_replace(state);
        Ok(())
    }

    async fn build(
        &mut self,
        previous: Arc<Catalog>,
        is_complete: bool,
    ) -> anyhow::Result<Catalog> {
        let config = self.config.clone();
        let mut sources = std::mem::take(&mut self.sources);
        let mut own_skills = self.own_skills.take();
        let building = spawn_blocking(move || {
            let now = chrono::Utc::now().into();
            let (registry, redactor) = (&*config.registry, &*config.prober.redactor);
            let declare = |skill: &Arc<_>| {
                Arc::new(DeclaredSkill::new(
                    Arc::clone(skill),
                    registry,
                    redactor,
                    now,
                ))
            };
            let mut skills = own_skills
                .get_or_insert_with(|| registry.skills.iter().map(declare).collect())
                .clone();
            let awaits_names = registry.sources.iter().any(|source| {
                let is_awaited = |it: &FollowedSource| it.tools.is_none() && !it.has_answered;
                source.prefix.is_empty() && sources.get(&source.name).is_some_and(is_awaited)
            });
            for source in &registry.sources {
                let Some(followed) = sources.get_mut(&source.name) else {
                    continue;
                };
                let reader = SourceReader {
                    registry,
                    redactor,
                    source,
                    is_cached: !followed.is_live,
                    now,
                };
                let build = || {
                    followed
                        .tools
                        .as_ref()
                        .map(|it| reader.skills(it))
                        .unwrap_or_default()
                };
                let built = followed.skills.get_or_insert_with(build);
                if !(source.is_for_functions() && awaits_names) {
                    skills.extend_from_slice(built);
                }
            }
            let mut warnings = Vec::new();
            for listing in sources
                .values()
                .filter_map(|it| it.tools.as_ref()?.functions())
            {
                let others = skills.iter().filter(|it| !it.is_function());
                let taken: BTreeSet<_> = others.map(|it| &*it.skill.plan.id).collect();
                warnings = registry.function_warnings(listing, |name| taken.contains(name));
            }
            let mut catalog = Catalog::build(config, skills, &previous, is_complete);
            catalog.warnings.extend(warnings);
            (catalog, sources, own_skills)
        });
        let (catalog, sources, own_skills) = building.await?;
        self.sources = sources;
        self.own_skills = own_skills;
        Ok(catalog)
    }

    async fn save(&mut self) {
        for source in self.sources.values_mut() {
            if std::mem::take(&mut source.is_unsaved)
                && let Some(file) = source.cache.clone()
            {
                let (tools, redactor) = (source.tools.clone(), self.config.prober.redactor.clone());
                let writing = spawn_blocking(move || file.write(tools.as_ref(), &redactor));
                // A disk that hangs must not hold up the list.
                let _ = tokio::time::timeout(Duration::from_millis(200), writing).await;
            }
        }
    }

    /// The next time after `now` at which something changes by itself.
    fn next_deadline(&self, now: Instant) -> Instant {
        let mut deadlines = vec![
            self.started + FIRST_LIST_WAIT,
            self.started + EMPTY_LIST_WAIT,
        ];
        for source in self.sources.values() {
            deadlines.extend(source.failing_since.map(|since| since + BLIP_PERIOD));
            deadlines.extend(
                source
                    .emptied
                    .as_ref()
                    .map(|(since, _)| *since + BLIP_PERIOD),
            );
        }
        let next = deadlines.into_iter().filter(|at| *at > now).min();
        next.unwrap_or(now + Duration::from_secs(3600))
    }
}

/// Lists a source that is not an MCP server at its interval, for ever. `earlier` is its list
/// from before a reload.
async fn keep_listing(
    source: Arc<SkillSource>,
    config: ServedConfig,
    earlier: Option<DeclaredTools>,
    answers: mpsc::Sender<SourceAnswer>,
) {
    let interval = SkillBuilder::new(&config.registry.settings)
        .list_interval(&source)
        .0;
    let mut has_worked = false;
    let mut known = KnownTools::default();
    if let Some(listing) = earlier.as_ref().and_then(DeclaredTools::functions) {
        known = known.updated(listing, chrono::Utc::now().into());
    }
    loop {
        let started = Instant::now();
        let fetched = fetch_listing(&source, &config.prober, has_worked, Some(&known)).await;
        has_worked |= fetched.listing.is_some();
        let (result, pause) = match &fetched.listing {
            Some(listing) if let Some(presence) = &listing.functions => {
                known = known.updated(listing, chrono::Utc::now().into());
                let running = DeclaredTools::Document(running_functions(&known, presence).into());
                (Ok(running), interval.saturating_sub(started.elapsed()))
            }
            Some(listing) => (Ok(DeclaredTools::Document(listing.clone())), interval),
            None => {
                let why = fetched.observation.verdict.message().to_owned();
                (Err(why), interval.min(RETRY_INTERVAL))
            }
        };
        let source = source.name.clone();
        if answers.send(SourceAnswer { source, result }).await.is_err() {
            return;
        }
        sleep(pause).await;
    }
}

/// The functions that are not gone, with those that the last listing has only missed.
fn running_functions(known: &KnownTools, presence: &FunctionPresence) -> Listing {
    let running = known.present_tools().map(|name| known.tools[name].clone());
    Listing {
        tools: running.collect(),
        functions: Some(presence.clone()),
        ..Listing::default()
    }
}
