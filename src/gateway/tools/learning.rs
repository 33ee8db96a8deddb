//! Notes the calls that follow a client's search, and gives a later search the paths so learned.
//!
//! Each call is stored as it ends, since many clients kill their gateway. One task does all that
//! touches the disk, in order. No call waits for it, and a search waits only briefly.

use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::entry::CatalogEntry;
use super::results::is_interim;
use crate::check::Redactor;
use crate::gateway::caller::Caller;
use crate::gateway::path_store::PathStore;
use crate::gateway::upstream::{ClientState, TrackedRequest};
use crate::mcp::RawFields;
use crate::model::Timestamp;
use crate::search::{PathStep, PathTracker, PathUse, SearchAnswer};
use crate::sync::lock;

const MAX_QUEUED_JOBS: usize = 1024;
/// How long a search, or the gateway's end, waits for the disk.
const DISK_WAIT: Duration = Duration::from_millis(500);
const MAX_PARAMETERS: usize = 20;
const MAX_PARAMETER_BYTES: usize = 64;

enum StoreJob {
    Write {
        id: i64,
        used: Option<PathUse>,
    },
    Read {
        skills: Vec<String>,
        now: Timestamp,
        reply: oneshot::Sender<Vec<PathUse>>,
    },
    Flush(oneshot::Sender<()>),
}

/// Dropping it ends its task.
pub(super) struct PathLearner(mpsc::Sender<StoreJob>);

impl PathLearner {
    pub(super) fn start(store: PathStore) -> Self {
        let (jobs, queue) = mpsc::channel(MAX_QUEUED_JOBS);
        tokio::spawn(run_jobs(store, queue));
        Self(jobs)
    }

    /// Ends the client's last request, and starts on the one that got `answer`.
    pub(super) fn note_search(caller: &Caller, answer: &SearchAnswer, now: Timestamp) {
        let request = PathTracker::after(answer, now).map(|tracker| TrackedRequest {
            id: rand::random(),
            tracker,
        });
        *lock(&ClientState::of(caller.peer()).request) = request;
    }

    /// Whether the client's last request may go on with `skill`.
    pub(super) fn may_lead_to(caller: &Caller, skill: &str, now: Timestamp) -> bool {
        let request = lock(&ClientState::of(caller.peer()).request);
        request
            .as_ref()
            .is_some_and(|it| it.tracker.may_lead_to(skill, now))
    }

    /// Adds a call that worked to the client's last request, if it has searched lately.
    pub(super) fn note_call(&self, caller: &Caller, call: &ServedCall, now: Timestamp) {
        let mut request = lock(&ClientState::of(caller.peer()).request);
        request.take_if(|it| !it.tracker.is_open(now));
        let Some(request) = request.as_mut().filter(|_| !is_interim(call.result)) else {
            return;
        };
        request.tracker.add(call.as_step(), now);
        let _ = self.0.try_send(StoreJob::Write {
            id: request.id,
            used: request.tracker.path_use(),
        });
    }

    /// The uses that may have served a request like the one that got `answer`.
    pub(super) async fn uses_for(&self, answer: &SearchAnswer, now: Timestamp) -> Vec<PathUse> {
        let skills = answer.matches.iter().map(|it| (*it.skill).into()).collect();
        let (reply, uses) = oneshot::channel();
        let _ = self.0.try_send(StoreJob::Read { skills, now, reply });
        let uses = timeout(DISK_WAIT, uses).await;
        uses.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub(super) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let _ = self.0.try_send(StoreJob::Flush(done));
        let _ = timeout(DISK_WAIT, flushed).await;
    }
}

/// A call that has worked.
pub(super) struct ServedCall<'a> {
    pub entry: &'a CatalogEntry,
    pub arguments: Option<&'a RawValue>,
    pub result: &'a RawValue,
    pub redactor: &'a Redactor,
}

impl ServedCall<'_> {
    /// The names are taken from the schema, since any other key could be a person's words.
    fn as_step(&self) -> PathStep {
        let given = self.arguments.map(RawFields::of).unwrap_or_default();
        let mut parameters = Vec::new();
        if let Some(schema) = self.entry.input_schema() {
            let declared = schema.json["properties"].as_object().into_iter().flatten();
            let required = schema.json["required"].as_array();
            for (name, _) in declared {
                let is_required = required.is_some_and(|all| all.iter().any(|it| it == name));
                if (is_required || given.get(name).is_some())
                    && name.len() <= MAX_PARAMETER_BYTES
                    && !self.redactor.finds_secret_in(name)
                {
                    parameters.push(name.clone());
                }
            }
        }
        parameters.truncate(MAX_PARAMETERS);
        PathStep {
            skill: self.entry.id().to_owned(),
            declaration: self.entry.declaration_hash(self.redactor),
            parameters,
        }
    }
}

async fn run_jobs(store: PathStore, mut queue: mpsc::Receiver<StoreJob>) {
    let mut has_warned = false;
    while let Some(job) = queue.recv().await {
        let store = store.clone();
        let running = tokio::task::spawn_blocking(move || {
            match job {
                StoreJob::Write { id, used } => store.write(id, used.as_ref())?,
                StoreJob::Read { reply, .. } if reply.is_closed() => {}
                StoreJob::Read { skills, now, reply } => {
                    let _ = reply.send(store.uses_for(&skills, now)?);
                }
                StoreJob::Flush(done) => _ = done.send(()),
            }
            anyhow::Ok(())
        });
        if let Ok(Err(error)) = running.await
            && !std::mem::replace(&mut has_warned, true)
        {
            tracing::warn!("learned paths may be lost: {error:#}");
        }
    }
}
