//! Runs searches and routing tests on a thread of their own, so that neither delays a probe.
//!
//! The thread starts with the first search, or once there are tests. The loop only hands it the
//! catalog when that has changed, and takes the results of the tests.

use std::sync::{Arc, OnceLock};

use tokio::sync::{mpsc, watch};

use super::routing_tests::{self, ReviewOutcome};
use super::search_input::SearchInput;
use super::searches::{self, SearchJob};
use super::{Crashed, Daemon};
use crate::control::{ControlResponse, Query};
use crate::limits;

const MAX_WAITING_SEARCHES: usize = 64;
const PROBLEM_TOPIC: &str = "routing tests";

/// The loop's ends of the channels to the thread. Dropping it ends the thread.
pub(super) struct SearchThread {
    input: watch::Sender<Arc<SearchInput>>,
    jobs: mpsc::Sender<SearchJob>,
    reviews: mpsc::Receiver<ReviewOutcome>,
}

impl SearchThread {
    fn start(first: Arc<SearchInput>, queries: mpsc::Sender<Query>) -> std::io::Result<Self> {
        let (input, inputs) = watch::channel(first);
        let (jobs, waiting) = mpsc::channel(MAX_WAITING_SEARCHES);
        let (outcomes, reviews) = mpsc::channel(1);
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .thread_stack_size(limits::THREAD_STACK_BYTES)
                .enable_all()
                .build()?;
            runtime.block_on(async {
                tokio::select! {
                    () = searches::serve(waiting, inputs.clone(), queries) => {}
                    () = routing_tests::review_changes(inputs, outcomes) => {}
                }
            });
            std::io::Result::Ok(())
        };
        std::thread::Builder::new()
            .name("search".into())
            .stack_size(limits::THREAD_STACK_BYTES)
            .spawn(run)?;
        Ok(Self {
            input,
            jobs,
            reviews,
        })
    }
}

/// Waits for the next results of the routing tests, which is for ever without a thread.
pub(super) async fn next_review(
    thread: &mut Option<SearchThread>,
) -> Result<ReviewOutcome, Crashed> {
    match thread {
        Some(thread) => thread.reviews.recv().await.ok_or(Crashed("the search")),
        None => std::future::pending().await,
    }
}

impl Daemon {
    /// Has the routing tests follow the catalog. Call it at each tick.
    pub(super) fn tick_search(&mut self) {
        let has_tests = !self.registry.routing_tests.is_empty();
        if !has_tests {
            self.node.set_problem(PROBLEM_TOPIC, None);
        }
        if (has_tests || self.search.is_some())
            && let Err(why) = self.updated_search_thread()
        {
            self.node.set_problem(PROBLEM_TOPIC, Some(why));
        }
    }

    pub(super) fn finish_review(&mut self, outcome: ReviewOutcome) {
        let now = self.sync_clock();
        self.node.set_problem(PROBLEM_TOPIC, outcome.problem);
        if let Some(review) = outcome.review {
            self.node.handle_routing_review(now, review);
        }
    }

    pub(super) fn start_search(&mut self, job: SearchJob) {
        let (job, why) = match self.updated_search_thread() {
            Ok(thread) => match thread.jobs.try_send(job) {
                Ok(()) => return,
                Err(refused) => (refused.into_inner(), "too many searches are waiting".into()),
            },
            Err(why) => (job, why),
        };
        let _ = job.reply.send(ControlResponse::Failed(why));
    }

    /// Starts the thread if need be, and gives it the catalog unless it has this one.
    fn updated_search_thread(&mut self) -> Result<&SearchThread, String> {
        let thread = match self.search.take() {
            Some(thread) => thread,
            None => SearchThread::start(self.search_input(), self.query_sender.clone())
                .map_err(|error| format!("cannot start a thread to search on: {error}"))?,
        };
        if thread.input.borrow().catalog.revision != self.node.catalog_revision() {
            thread.input.send_replace(self.search_input());
        }
        Ok(self.search.insert(thread))
    }

    fn search_input(&self) -> Arc<SearchInput> {
        Arc::new(SearchInput {
            catalog: self.node.search_catalog(),
            settings: self.registry.settings.clone(),
            cases: self.registry.routing_tests.clone(),
            redactor: self.probes.prober().redactor.clone(),
            state_dir: self.state_dir.clone(),
            embedder: OnceLock::new(),
        })
    }
}
