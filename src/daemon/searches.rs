//! Answers searches, on the search thread. A request's text is never logged or stored.
//!
//! The index is built at the first search, and again at the first one after the wording has changed.
//! Health is not in it: the loop is asked about the few skills that are near the top.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use super::search_input::SearchInput;
use crate::control::{ControlRequest, ControlResponse, MAX_RECORDS_PER_QUERY, Query, send_query};
use crate::embeddings::Searcher;
use crate::search::{
    SearchAnswer, SearchDocument, SearchIndex, SearchRequest, awaits_wording, is_offered,
};
use crate::sync::compute;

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
            let old = old.filter(|old| Arc::ptr_eq(&old.input.redactor, &input.redactor));
            Searcher::reuse_or_start(old.map(|old| &old.searcher), index, || input.embedder())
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
    SearchIndex::reuse_or_build(old, documents)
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
    let records_of = |ids| async move {
        // What other nodes have published will do, so one that hangs delays no search.
        let asked = ControlRequest::Here(Box::new(ControlRequest::Records(ids)));
        match send_query(queries, asked).await? {
            ControlResponse::Records(skills) => {
                Some(skills.into_iter().map(|it| it.record).collect())
            }
            _ => None,
        }
    };
    let index = current.searcher.index();
    let mut answer = index
        .search_asking(request, MAX_RECORDS_PER_QUERY, records_of)
        .await?;
    answer.warnings.extend(compared.err());
    for id in &current.input.catalog.unlisted {
        answer.warnings.push(format!(
            "the skills of `{id}` could not all be searched: it has not given a whole list yet"
        ));
    }
    Some(answer)
}
