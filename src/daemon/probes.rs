//! Makes the probes that the node asks for, each in a task of its own.
//!
//! It owns the prober, with its connections and MCP servers, and those who wait for the result of a
//! probe. It does not know why a probe is made, or what its result means.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::task::{JoinError, JoinSet};

use crate::config::SkillSource;
use crate::model::{Listing, Observation, ProbeResult, Timestamp, Verdict};
use crate::node::{
    ComparedListing, FinishedProbe, ListingTask, ProbeAction, ProbeTask, StoreWrite,
};
use crate::probe::{CallBudget, CallCounts, ProbeRequest, Prober, WorkflowTrace};
use crate::registry::{self, Registry};
use crate::store::Store;

/// What the task of a probe ends with.
pub(super) struct CompletedProbe {
    pub result: FinishedProbe,
    /// How often its listing has been compared again, as the node had moved on meanwhile.
    pub renewals: u32,
}

/// The probes in flight, and what they are made with.
pub(super) struct ProbeRunner {
    /// Replaced at a reload. A probe keeps the one that it started with.
    prober: Arc<Prober>,
    tasks: JoinSet<CompletedProbe>,
    /// Those who wait for each skill's next demanded probe.
    waiters: HashMap<Arc<str>, Vec<oneshot::Sender<ProbeResult>>>,
}

impl ProbeRunner {
    /// `calls_spent` is what earlier runs counted against each `max_calls_per_day`.
    pub(crate) fn new(store: &Store, calls_spent: HashMap<String, CallCounts>) -> Self {
        let hash_key = store.hash_key();
        let store = store.clone();
        let record_calls = move |scope: &str, calls: &CallCounts| {
            store.write(StoreWrite::Calls(scope.to_owned(), calls.clone()));
            store.flush();
        };
        let prober = Prober::new(CallBudget::new(calls_spent, record_calls));
        Self {
            prober: Arc::new(Prober { hash_key, ..prober }),
            tasks: JoinSet::new(),
            waiters: HashMap::new(),
        }
    }

    pub(crate) fn prober(&self) -> &Prober {
        &self.prober
    }

    /// Sets the client with which NATS skills are called, or the reason why there is none.
    pub(crate) fn set_nats(&mut self, client: Result<async_nats::Client, String>) {
        self.prober = Arc::new(self.prober.with_nats(client));
    }

    /// Moves to a new configuration. MCP servers that it leaves unchanged keep running, and the
    /// others are closed once no workflow is using them.
    pub(crate) fn configure(&mut self, registry: &Registry) {
        let prober = Arc::new(registry.prober(&self.prober));
        let previous = std::mem::replace(&mut self.prober, prober);
        for (name, server) in previous.servers.iter() {
            let kept = self.prober.servers.get(name);
            if kept.is_some_and(|kept| Arc::ptr_eq(kept, server)) {
                continue;
            }
            let server = server.clone();
            let in_use = previous.servers_in_use.clone();
            tokio::spawn(async move {
                drop(in_use.write().await);
                server.close().await;
            });
        }
    }

    /// Disconnects from an MCP server, unless a workflow is running, which may be calling it.
    pub(crate) fn disconnect_if_unused(&self, source: &SkillSource) {
        if let Some(server) = self.prober.servers.get(&source.name)
            && server.is_connected()
            && self.prober.servers_in_use.try_write().is_ok()
        {
            let server = server.clone();
            tokio::spawn(async move { server.disconnect().await });
        }
    }

    /// Starts the probe in a task. A panic in it makes the result inconclusive.
    pub(crate) fn start(&mut self, task: ProbeTask) {
        let prober = self.prober.clone();
        self.tasks.spawn(async move {
            let started = matches!(task.action, ProbeAction::ListSource(_)).then(Instant::now);
            let mut listing = None;
            let mut trace = WorkflowTrace::default();
            let probe = make_probe(&prober, &task, &mut listing, &mut trace);
            let observation = AssertUnwindSafe(probe)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| {
                    inconclusive("skillwatch crashed while probing it; please report that")
                });
            let mut compared = None;
            if let (ProbeAction::ListSource(asked), Some(listing), Some(started)) =
                (task.action, listing, started)
            {
                let now = asked.started + started.elapsed().into();
                compared = compare_elsewhere(asked, listing, now).await;
            }
            let result = FinishedProbe {
                job: task.job,
                observation,
                listing: compared,
                trace,
            };
            CompletedProbe {
                result,
                renewals: 0,
            }
        });
    }

    /// Has the probe complete once more, with its listing compared by `task`.
    pub(crate) fn compare_again(&mut self, mut probe: CompletedProbe, task: ListingTask) {
        self.tasks.spawn(async move {
            if let Some(outdated) = probe.result.listing.take() {
                let (listing, now) = (outdated.listing.clone(), task.started);
                tokio::task::spawn_blocking(|| drop(outdated));
                probe.result.listing = compare_elsewhere(Box::new(task), listing, now).await;
            }
            probe.renewals += 1;
            probe
        });
    }

    /// Waits for a probe to end. `None` if there is none in flight.
    pub(crate) async fn next_completed(&mut self) -> Option<Result<CompletedProbe, JoinError>> {
        self.tasks.join_next().await
    }

    /// A probe that has already ended, if there is one.
    pub(crate) fn try_next_completed(&mut self) -> Option<Result<CompletedProbe, JoinError>> {
        self.tasks.try_join_next()
    }

    /// Cuts off the probes in flight.
    pub(crate) async fn abort_all(&mut self) {
        self.tasks.shutdown().await;
    }

    /// `waiter` gets the result of the skill's next demanded probe, or is dropped if none comes.
    pub(crate) fn add_waiter(&mut self, skill: Arc<str>, waiter: oneshot::Sender<ProbeResult>) {
        self.waiters.entry(skill).or_default().push(waiter);
    }

    pub(crate) fn answer_waiters(&mut self, result: &ProbeResult) {
        for waiter in self.waiters.remove(&*result.skill).unwrap_or_default() {
            let _ = waiter.send(result.clone());
        }
    }

    pub(crate) fn drop_waiters(&mut self, skill: &str) {
        self.waiters.remove(skill);
    }
}

/// Makes one probe. A listing also fills in `listing`, and a workflow `trace`. Those two kinds are
/// boxed, so that they do not add to the size of every ordinary probe's task.
async fn make_probe(
    prober: &Prober,
    task: &ProbeTask,
    listing: &mut Option<Arc<Listing>>,
    trace: &mut WorkflowTrace,
) -> Observation {
    let is_demanded = task.job.is_requested();
    match &task.action {
        ProbeAction::Skip(why) => inconclusive(why),
        ProbeAction::CallSkill {
            skill,
            siblings,
            lock,
            learned,
        } => {
            let request = ProbeRequest {
                skill,
                siblings: siblings.as_ref(),
                pin: lock.skills.get(&*task.job.plan.id),
                is_on_demand: is_demanded,
            };
            prober.probe(request, learned).await
        }
        ProbeAction::RunWorkflow {
            skill,
            workflow,
            steps,
            learned,
        } => {
            let run = Box::pin(prober.run_workflow(skill, workflow, steps, is_demanded, learned));
            let result = run.await;
            *trace = result.trace;
            result.observation
        }
        ProbeAction::ListSource(asked) => {
            let known = asked.previous.as_deref();
            let list = registry::fetch_listing(&asked.source, prober, known.is_some(), known);
            let result = Box::pin(list).await;
            *listing = result.listing;
            result.observation
        }
    }
}

fn inconclusive(why: &str) -> Observation {
    Verdict::Inconclusive(why.into()).into()
}

/// Compares a listing on another thread. After a panic there, the source keeps its last list.
async fn compare_elsewhere(
    task: Box<ListingTask>,
    listing: Arc<Listing>,
    now: Timestamp,
) -> Option<Box<ComparedListing>> {
    let compare = move || Box::new(task.compare(listing, now));
    tokio::task::spawn_blocking(compare).await.ok()
}
