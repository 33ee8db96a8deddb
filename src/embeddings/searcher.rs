//! One index, with the vectors of its skills once those have been fetched.
//!
//! A task fetches them, and tries again for as long as the model is down. Until it is done, a search
//! goes by words and says so.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::endpoint::{Embedder, MAX_BATCH_TEXTS, PAUSE_AFTER_FAILURE};
use crate::model::RoutingCase;
use crate::search::{
    CaseResult, SearchAnswer, SearchIndex, SearchRequest, Similarities, SkillHealth, SkillVectors,
    Vector, run_case, texts_to_embed,
};
use crate::sync::compute;

const MAX_RETRY_WAIT: Duration = Duration::from_secs(60);
/// How long a search waits for the vectors of skills, which is enough to read them from disk.
const VECTORS_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
enum VectorState {
    Fetching,
    Ready(Arc<SkillVectors>),
    /// The last attempt failed, for this reason.
    Failed(String),
}

/// Searches by words, and also by meaning if there is a model. Dropping it ends its task.
pub(crate) struct Searcher {
    index: Arc<SearchIndex>,
    model: Option<ModelLink>,
    wait: Duration,
}

struct ModelLink {
    embedder: Arc<Embedder>,
    state: watch::Receiver<VectorState>,
    /// Tells the task the size of the model's vectors, when that is not the size of those kept.
    resized: mpsc::Sender<usize>,
    _task: AbortOnDropHandle<()>,
}

/// The results of routing tests, in the order of their cases.
pub(crate) struct RoutingTestRun {
    pub results: Vec<CaseResult>,
    pub used_embeddings: bool,
    /// Why the model could not be used, if there is one.
    pub model_error: Option<String>,
}

impl RoutingTestRun {
    /// Says so if the tests fell back to words.
    pub(crate) fn warning(&self) -> Option<String> {
        self.model_error.clone().map(fallback_warning)
    }
}

impl Searcher {
    /// Call it within a Tokio runtime.
    pub(crate) fn start(index: Arc<SearchIndex>, embedder: Option<Arc<Embedder>>) -> Self {
        let model = embedder.map(|embedder| {
            let (state_sender, state) = watch::channel(VectorState::Fetching);
            let (resized, sizes) = mpsc::channel(1);
            let task = keep_vectors(index.clone(), embedder.clone(), state_sender, sizes);
            ModelLink {
                embedder,
                state,
                resized,
                _task: AbortOnDropHandle::new(tokio::spawn(task)),
            }
        });
        Self {
            index,
            model,
            wait: VECTORS_WAIT,
        }
    }

    /// Gives `old` back if it has this index, so that its vectors are kept. Pass one only if its
    /// embedder is still right.
    pub(crate) fn reuse_or_start(
        old: Option<&Arc<Self>>,
        index: Arc<SearchIndex>,
        embedder: impl FnOnce() -> Option<Arc<Embedder>>,
    ) -> Arc<Self> {
        match old.filter(|old| Arc::ptr_eq(&old.index, &index)) {
            Some(old) => old.clone(),
            None => Arc::new(Self::start(index, embedder())),
        }
    }

    pub(crate) fn index(&self) -> &Arc<SearchIndex> {
        &self.index
    }

    /// Makes each search wait for the vectors of the skills, however long those take to come.
    #[must_use]
    pub(crate) fn waiting_for_vectors(self) -> Self {
        Self {
            wait: Duration::MAX,
            ..self
        }
    }

    /// Check `query` with [`query_error`](crate::model::query_error) first. `health_of` gets
    /// positions in the index.
    pub(crate) async fn search(
        &self,
        query: &str,
        top: usize,
        health_of: impl Fn(usize) -> SkillHealth,
    ) -> SearchAnswer {
        let compared = self.compare(query).await;
        let similarities = compared.as_ref().ok().and_then(Option::as_ref);
        let mut answer = self.index.search(
            SearchRequest {
                query,
                top,
                similarities,
            },
            health_of,
        );
        answer.warnings.extend(compared.err());
        answer
    }

    /// How near `query` is to each skill, if there is a model. The error is a whole warning.
    pub(crate) async fn compare(&self, query: &str) -> Result<Option<Similarities>, String> {
        let Some(model) = &self.model else {
            return Ok(None);
        };
        let (skills, requests) = model
            .vectors(&[query], self.wait)
            .await
            .map_err(fallback_warning)?;
        Ok(requests.first().and_then(|request| skills.compare(request)))
    }

    /// Runs all cases with the model or, if it fails for any, all by words.
    pub(crate) async fn run_tests(&self, cases: &[RoutingCase], top: usize) -> RoutingTestRun {
        let queries: Vec<_> = cases.iter().map(|case| case.query.as_str()).collect();
        let (vectors, model_error) = match &self.model {
            None => (None, None),
            Some(model) => match model.vectors(&queries, Duration::MAX).await {
                Ok(vectors) => (Some(vectors), None),
                Err(why) => (None, Some(why)),
            },
        };
        let used_embeddings = vectors.is_some();
        let (index, cases) = (self.index.clone(), cases.to_vec());
        let running = compute(move || {
            let run = |(number, case)| {
                let similarities = vectors
                    .as_ref()
                    .and_then(|(skills, requests)| skills.compare(&requests[number]));
                run_case(&index, case, similarities.as_ref(), top)
            };
            cases.iter().enumerate().map(run).collect()
        });
        let results = running.await;
        RoutingTestRun {
            results,
            used_embeddings,
            model_error,
        }
    }
}

fn fallback_warning(why: String) -> String {
    format!("searched by words alone, as embeddings are not available: {why}")
}

impl ModelLink {
    async fn settled_state(&self) -> VectorState {
        let mut state = self.state.clone();
        let _ = state
            .wait_for(|it| !matches!(it, VectorState::Fetching))
            .await;
        state.borrow().clone()
    }

    /// The vectors of the skills, for which it waits up to `wait`, and those of `queries`.
    async fn vectors(
        &self,
        queries: &[&str],
        wait: Duration,
    ) -> Result<(Arc<SkillVectors>, Vec<Vector>), String> {
        let skills = match tokio::time::timeout(wait, self.settled_state()).await {
            Ok(VectorState::Ready(skills)) => skills,
            Ok(VectorState::Failed(why)) => return Err(why),
            Ok(VectorState::Fetching) | Err(_) => {
                return Err("those of the skills are still being fetched".into());
            }
        };
        let redacted: Vec<_> = queries
            .iter()
            .map(|it| self.embedder.redactor().text(it))
            .collect();
        let texts: Vec<_> = redacted.iter().map(|it| Vector::input_of(it)).collect();
        let mut requests = Vec::new();
        for batch in batches(&texts) {
            requests.extend(self.embedder.embed(batch).await?);
        }
        let mut sizes = requests.iter().map(|it| it.values().len());
        let Some(size) = sizes.find(|size| *size != skills.dimensions()) else {
            return Ok((skills, requests));
        };
        // Another model has been put behind the same name.
        let mut state = self.state.clone();
        state.mark_unchanged();
        let _ = self.resized.try_send(size);
        let _ = tokio::time::timeout(wait, state.changed()).await;
        match &*state.borrow() {
            VectorState::Ready(skills) if skills.dimensions() == size => {
                Ok((skills.clone(), requests))
            }
            _ => Err("the model has changed, so those of the skills are fetched again".into()),
        }
    }
}

/// The first batch is of one text, so that an endpoint that hangs is given up on soon.
fn batches<T>(texts: &[T]) -> Vec<&[T]> {
    let (first, rest) = texts.split_at(texts.len().min(1));
    first
        .chunks(1)
        .chain(rest.chunks(MAX_BATCH_TEXTS))
        .collect()
}

async fn keep_vectors(
    index: Arc<SearchIndex>,
    embedder: Arc<Embedder>,
    state: watch::Sender<VectorState>,
    mut sizes: mpsc::Receiver<usize>,
) {
    let Ok(groups) = tokio::task::spawn_blocking(move || texts_to_embed(index.documents())).await
    else {
        return;
    };
    let mut size = None;
    let mut wait = PAUSE_AFTER_FAILURE;
    loop {
        match fetch_vectors(&embedder, &groups, size).await {
            Ok(vectors) => {
                state.send_replace(VectorState::Ready(Arc::new(vectors)));
                size = sizes.recv().await;
                if size.is_none() {
                    return;
                }
            }
            Err(why) => {
                state.send_replace(VectorState::Failed(why));
                tokio::time::sleep(wait).await;
                wait = MAX_RETRY_WAIT.min(wait * 2);
            }
        }
    }
}

/// Asks only for the texts that the cache lacks, or has in another `size`.
async fn fetch_vectors(
    embedder: &Embedder,
    groups: &[Vec<String>],
    mut size: Option<usize>,
) -> Result<SkillVectors, String> {
    let texts = BTreeSet::from_iter(groups.iter().flatten().map(String::as_str));
    let texts = Vec::from_iter(texts);
    let cached = texts.iter().zip(embedder.cache.read(&texts).await);
    let mut vectors: HashMap<_, _> = cached
        .filter_map(|(text, vector)| Some((*text, vector?)))
        .collect();
    // The first answer can show that the kept vectors are of another model, hence a second round.
    for _ in 0..2 {
        size = size.or_else(|| Some(vectors.values().next()?.values().len()));
        vectors.retain(|_, vector| Some(vector.values().len()) == size);
        let missing: Vec<_> = texts
            .iter()
            .copied()
            .filter(|it| !vectors.contains_key(it))
            .collect();
        for batch in batches(&missing) {
            let fetched = embedder.embed(batch).await?;
            embedder.cache.write(batch, &fetched).await;
            size = fetched.first().map(|vector| vector.values().len());
            vectors.extend(batch.iter().copied().zip(fetched));
        }
    }
    SkillVectors::assemble(groups, &vectors).ok_or_else(|| "its vectors differ in size".into())
}
