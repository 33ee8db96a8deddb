//! Answers searches, on the search thread. A request's text is never logged or stored.
//!
//! The index is built at the first search, and again at the first one after the wording has changed.
//! Health is not in it: the loop is asked about the few skills that are near the top.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::search_input::SearchInput;
use crate::control::{ControlRequest, ControlResponse, MAX_RECORDS_PER_QUERY, Query, send_query};
use crate::embeddings::Searcher;
use crate::search::{
    SearchAnswer, SearchDocument, SearchIndex, SearchRequest, SkillHealth, awaits_wording,
    is_offered,
};
use crate::sync::compute;
use crate::wire::Status;

const MAX_CONCURRENT_SEARCHES: usize = 16;

/// A search that someone waits for.
pub(super) struct SearchJob {
    pub query: String,
    pub top: usize,
    pub reply: oneshot::Sender<ControlResponse>,
}

/// A searcher, and the input that it was last found to fit.
#[derive(Clone)]
struct CurrentSearcher {
    searcher: Arc<Searcher>,
    input: Arc<SearchInput>,
}

/// Ends when the daemon does.
pub(super) async fn serve(
    mut jobs: mpsc::Receiver<SearchJob>,
    inputs: watch::Receiver<Arc<SearchInput>>,
    queries: mpsc::Sender<Query>,
) {
    let current = Mutex::new(None);
    let answer = async |job: SearchJob| {
        if job.reply.is_closed() {
            return;
        }
        let searching = async {
            let current = updated(&mut *current.lock().await, &inputs).await;
            search(&current, &job, &queries).await
        };
        let response = match AssertUnwindSafe(searching).catch_unwind().await {
            Ok(Some(answer)) => ControlResponse::Search(Box::new(answer)),
            Ok(None) => return,
            Err(_) => ControlResponse::Failed("the search crashed; please report that".into()),
        };
        let _ = job.reply.send(response);
    };
    stream::poll_fn(|context| jobs.poll_recv(context))
        .for_each_concurrent(MAX_CONCURRENT_SEARCHES, &answer)
        .await;
}

/// Brings `current` in line with the latest input, and keeps all of it that still applies.
async fn updated(
    current: &mut Option<CurrentSearcher>,
    inputs: &watch::Receiver<Arc<SearchInput>>,
) -> CurrentSearcher {
    let input = inputs.borrow().clone();
    let searcher = match current.as_ref() {
        Some(old) if Arc::ptr_eq(&old.input, &input) => old.searcher.clone(),
        old => {
            let old_index = old.map(|old| old.searcher.index().clone());
            let source = input.clone();
            let index = compute(move || index_of(&source, old_index)).await;
            // Each reload brings a new redactor, which the embedder must have.
            let fits = |old: &&CurrentSearcher| {
                Arc::ptr_eq(old.searcher.index(), &index)
                    && Arc::ptr_eq(&old.input.redactor, &input.redactor)
            };
            match old.filter(fits) {
                Some(old) => old.searcher.clone(),
                None => Arc::new(Searcher::start(index, input.embedder())),
            }
        }
    };
    current.insert(CurrentSearcher { searcher, input }).clone()
}

/// Gives `old` back if no wording has changed.
fn index_of(input: &SearchInput, old: Option<Arc<SearchIndex>>) -> Arc<SearchIndex> {
    let skills = input.catalog.skills.iter();
    let mut documents: Vec<_> = skills
        .filter(|skill| is_offered(skill) && !awaits_wording(skill))
        .map(|skill| SearchDocument::of(skill, &input.redactor))
        .collect();
    documents.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    let hashes = |documents: &[SearchDocument]| -> Vec<_> {
        documents.iter().map(SearchDocument::wording_hash).collect()
    };
    old.filter(|old| hashes(old.documents()) == hashes(&documents))
        .unwrap_or_else(|| {
            tracing::debug!("indexing {} skills for search", documents.len());
            Arc::new(SearchIndex::build(documents))
        })
}

/// `None` means that the daemon is stopping.
async fn search(
    current: &CurrentSearcher,
    job: &SearchJob,
    queries: &mpsc::Sender<Query>,
) -> Option<SearchAnswer> {
    let compared = current.searcher.compare(&job.query).await;
    let request = SearchRequest {
        query: &job.query,
        top: job.top,
        similarities: compared.as_ref().ok().and_then(Option::as_ref),
    };
    let mut answer = search_with_health(current.searcher.index(), request, queries).await?;
    answer.warnings.extend(compared.err());
    for id in &current.input.catalog.unlisted {
        answer.warnings.push(format!(
            "the skills of `{id}` could not all be searched: it has not given a whole list yet"
        ));
    }
    Some(answer)
}

/// Searches again and again, until the search asks about no skill whose health is not known.
async fn search_with_health(
    index: &SearchIndex,
    request: SearchRequest<'_>,
    queries: &mpsc::Sender<Query>,
) -> Option<SearchAnswer> {
    let mut known = HashMap::<usize, SkillHealth>::new();
    loop {
        // Taking the first unknown ones to be faulty makes the search look further down. So what
        // is known doubles each time, and thousands of faulty skills take only a few rounds.
        let lookahead = known.len().max(request.top);
        let unknown = RefCell::new(BTreeSet::new());
        let answer = index.search(request, |position| {
            known.get(&position).copied().unwrap_or_else(|| {
                let mut unknown = unknown.borrow_mut();
                unknown.insert(position);
                let status = if unknown.len() <= lookahead {
                    Status::Faulty
                } else {
                    Status::Normal
                };
                SkillHealth {
                    status,
                    reason: None,
                }
            })
        });
        let unknown = Vec::from_iter(unknown.into_inner());
        if unknown.is_empty() {
            return Some(answer);
        }
        for positions in unknown.chunks(MAX_RECORDS_PER_QUERY) {
            let documents = index.documents();
            let names = positions.iter().map(|it| documents[*it].id.clone());
            // What other nodes have published will do, so one that hangs delays no search.
            let asked = ControlRequest::Here(Box::new(ControlRequest::Records(names.collect())));
            let ControlResponse::Records(skills) = send_query(queries, asked).await? else {
                return None;
            };
            known.extend(positions.iter().map(|it| (*it, SkillHealth::default())));
            for record in skills.into_iter().map(|it| it.record) {
                let health = SkillHealth::from(&record);
                known.extend(index.position_of(&record.skill).map(|it| (it, health)));
            }
        }
    }
}
