//! Collects the gateways' logs of requests that nothing matched, for the report of missing skills.
//!
//! Logs wait in a short queue, and are parsed and saved on another thread. One that finds the queue
//! full is dropped, since its gateway sends it again. Each node of a fleet hears all of them.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::Daemon;
use crate::check::Redactor;
use crate::control::ControlResponse;
use crate::disk;
use crate::model::Timestamp;
use crate::registry::Registry;
use crate::search::{HeardLogs, MissLog, MissingReport};

const FILE_NAME: &str = "missing.json";
const MAX_WAITING_LOGS: usize = 64;
const MIN_WRITE_INTERVAL: Duration = Duration::from_millis(250);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

/// What the config says of the texts in a log.
#[derive(Clone)]
struct TextPolicy {
    keeps_requests: bool,
    redactor: Arc<Redactor>,
}

impl TextPolicy {
    fn of(registry: &Registry) -> Self {
        Self {
            keeps_requests: registry.settings.search.keep_requests,
            redactor: registry.redactor.clone(),
        }
    }
}

/// The event loop's end of the task that keeps the logs.
pub(super) struct MissCollector {
    heard: watch::Receiver<Arc<HeardLogs>>,
    policy: watch::Sender<TextPolicy>,
    arrivals: mpsc::Sender<Bytes>,
    /// The `last_news` that the last digest saw, or that the last run left.
    news_at_digest: Option<Timestamp>,
    /// At most one.
    digest_part: JoinSet<MissingReport>,
}

impl MissCollector {
    /// Reads what the last run kept, and starts the task, which ends when this is dropped.
    pub(super) fn start(state_dir: &Path, registry: &Registry) -> Self {
        let path = state_dir.join(FILE_NAME);
        let stored = std::fs::read(&path).ok();
        let stored = stored.and_then(|json| HeardLogs::parse(&json));
        let (heard_sender, heard) = watch::channel(Arc::new(stored.unwrap_or_default()));
        let news_at_digest = heard.borrow().last_news;
        let (policy, policies) = watch::channel(TextPolicy::of(registry));
        let (arrivals, waiting) = mpsc::channel(MAX_WAITING_LOGS);
        tokio::spawn(keep_logs(path, heard_sender, policies, waiting));
        Self {
            heard,
            policy,
            arrivals,
            news_at_digest,
            digest_part: JoinSet::new(),
        }
    }

    pub(super) fn configure(&self, registry: &Registry) {
        self.policy.send_replace(TextPolicy::of(registry));
    }

    /// Where the NATS connection puts the logs that arrive.
    pub(super) fn arrivals(&self) -> mpsc::Sender<Bytes> {
        self.arrivals.clone()
    }

    pub(super) fn response(&self) -> ControlResponse {
        ControlResponse::Missing {
            heard: self.heard.borrow().clone(),
            keep_requests: self.policy.borrow().keeps_requests,
        }
    }

    /// Starts to make the report on another thread, if there has been news in `period`.
    pub(super) fn start_digest_part(&mut self, period: &Range<Timestamp>) {
        let now = period.end;
        let heard = self.heard.borrow().clone();
        let keeps_requests = self.policy.borrow().keeps_requests;
        // A log that was still being merged as the last digest began has a time before `period`.
        let seen = std::mem::replace(&mut self.news_at_digest, heard.last_news);
        if heard.last_news != seen || heard.last_news >= Some(period.start) {
            self.digest_part
                .spawn_blocking(move || MissingReport::new(now, &heard.logs, keeps_requests));
        }
    }
}

impl Daemon {
    /// Gives the node the digest's part on missing skills. False while that is still being made.
    pub(super) fn pass_on_missing_skills(&mut self) -> bool {
        if let Some(Ok(report)) = self.missing.digest_part.try_join_next() {
            self.node.handle_missing_skills(report);
        }
        self.missing.digest_part.is_empty()
    }
}

async fn keep_logs(
    path: PathBuf,
    heard: watch::Sender<Arc<HeardLogs>>,
    mut policies: watch::Receiver<TextPolicy>,
    mut waiting: mpsc::Receiver<Bytes>,
) {
    let mut messages = Vec::new();
    let mut saved = heard.borrow().clone();
    let mut has_warned = false;
    loop {
        let policy = policies.borrow_and_update().clone();
        let (before, arrived) = (heard.borrow().clone(), std::mem::take(&mut messages));
        let merging = tokio::task::spawn_blocking(move || merged(&before, &arrived, &policy));
        let Ok(after) = merging.await else {
            return;
        };
        heard.send_replace(after.clone());

        let (file, last_saved) = (path.clone(), saved.clone());
        let saving = tokio::task::spawn_blocking(move || {
            if after != last_saved {
                disk::write_private(&file, &serde_json::to_vec(&after)?)?;
            }
            std::io::Result::Ok(after)
        });
        match saving.await {
            Ok(Ok(after)) => (saved, has_warned) = (after, false),
            Ok(Err(error)) if !has_warned => {
                tracing::warn!("cannot write {}: {error}", path.display());
                has_warned = true;
            }
            _ => {}
        }

        tokio::time::sleep(MIN_WRITE_INTERVAL).await;
        tokio::select! {
            1.. = waiting.recv_many(&mut messages, MAX_WAITING_LOGS) => {}
            changed = policies.changed() => {
                if changed.is_err() {
                    return;
                }
            }
            () = tokio::time::sleep(PRUNE_INTERVAL) => {}
        }
    }
}

fn merged(before: &HeardLogs, messages: &[Bytes], policy: &TextPolicy) -> Arc<HeardLogs> {
    let now = chrono::Utc::now().into();
    let mut heard = before.clone();
    for log in messages.iter().filter_map(|json| MissLog::parse(json)) {
        heard.merge(now, log, &policy.redactor);
    }
    heard.prune(now, policy.keeps_requests);
    Arc::new(heard)
}
