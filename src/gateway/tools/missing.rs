//! Notes the searches that found nothing, for the report of missing skills.
//!
//! A search only writes to memory. A task moves that to the user's [`MissFile`], and sends the whole
//! log to a daemon whenever it changes or a daemon appears.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::catalog::ServedConfig;
use super::shared::SharedTools;
use crate::gateway::miss_file::MissFile;
use crate::model::Timestamp;
use crate::search::{MissLog, SearchIndex, scrub_request};
use crate::sync::lock;

/// Between two writes, any more requests than this are only counted.
const MAX_PENDING_TEXTS: usize = 200;
const MIN_WRITE_INTERVAL: Duration = Duration::from_millis(500);
/// How often the task looks for a new config, catalog or daemon.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The log is pruned and sent again this often, as nothing confirms that it has arrived.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const LAST_WRITE_WAIT: Duration = Duration::from_secs(1);

pub(super) struct MissRecorder {
    /// The gateway's name in the report.
    gateway: Arc<str>,
    pending: Mutex<PendingMisses>,
    noted: Notify,
    /// What could not be written, as a log of its own, so that a daemon still hears of it.
    unsaved: Arc<Mutex<MissLog>>,
}

#[derive(Default)]
struct PendingMisses {
    count: u32,
    texts: Vec<String>,
}

/// All that one write needs, to be taken to another thread.
struct LogUpdate {
    gateway: Arc<str>,
    misses: PendingMisses,
    config: ServedConfig,
    index: Option<Arc<SearchIndex>>,
    /// Whether the skills have changed, so that some may now answer a kept request.
    has_new_skills: bool,
}

impl MissRecorder {
    pub(super) fn new(gateway: &str) -> Self {
        Self {
            gateway: gateway.into(),
            pending: Mutex::default(),
            noted: Notify::new(),
            unsaved: Arc::new(Mutex::new(MissLog::new(rand::random()))),
        }
    }

    /// Notes that nothing fits `query`, whose length has been checked.
    pub(super) fn note(&self, query: &str, config: &ServedConfig) {
        let mut pending = lock(&self.pending);
        pending.count = pending.count.saturating_add(1);
        if keeps_requests(config) && pending.texts.len() < MAX_PENDING_TEXTS {
            pending.texts.push(query.to_owned());
        }
        self.noted.notify_one();
    }

    /// Keeps the file and any daemon up to date, for ever.
    pub(super) async fn run(&self, shared: &SharedTools) {
        let mut state = shared.state.clone();
        state.mark_changed();
        let mut was_live = false;
        let mut written = Instant::now();
        loop {
            let has_new_catalog = state.borrow_and_update().has_changed();
            let is_live = shared.monitor().client().is_some_and(|it| it.is_live());
            if lock(&self.pending).count > 0
                || has_new_catalog
                || (is_live && !was_live)
                || written.elapsed() >= REFRESH_INTERVAL
            {
                let index = index_for_texts(shared).await;
                self.write(shared, index, has_new_catalog).await;
                written = Instant::now();
                sleep(MIN_WRITE_INTERVAL).await;
            }
            was_live = is_live;
            let _ = timeout(POLL_INTERVAL, self.noted.notified()).await;
        }
    }

    /// Writes and sends what is still in memory.
    pub(super) async fn close(&self, shared: &SharedTools) {
        // No index is built any more.
        let index = index_for_texts(shared).now_or_never().flatten();
        let _ = timeout(LAST_WRITE_WAIT, self.write(shared, index, false)).await;
    }

    async fn write(
        &self,
        shared: &SharedTools,
        index: Option<Arc<SearchIndex>>,
        has_new_skills: bool,
    ) {
        let catalog = shared.state.borrow().catalog.clone();
        let update = LogUpdate {
            gateway: self.gateway.clone(),
            misses: std::mem::take(&mut *lock(&self.pending)),
            config: catalog.config.clone(),
            index,
            has_new_skills,
        };
        let unsaved = self.unsaved.clone();
        let saving = tokio::task::spawn_blocking(move || update.save(&mut lock(&unsaved)));
        let logs = saving.await.unwrap_or_default();
        let monitor = shared.monitor();
        let Some(client) = monitor.client().filter(|it| it.is_live()) else {
            return;
        };
        for mut log in logs {
            if !client.has_logged_in() {
                log.prune(now(), false);
            }
            let message = serde_json::to_vec(&log).unwrap_or_default();
            client.send_miss_log(message).await;
        }
    }
}

impl LogUpdate {
    /// Gives the logs that a daemon should have.
    fn save(&self, unsaved: &mut MissLog) -> Vec<MissLog> {
        let has_misses = self.misses.count > 0;
        let mut logs = Vec::new();
        let saved = MissFile::of(self.config.registry.snapshot.config_path()).and_then(|file| {
            if has_misses || file.exists() {
                logs.push(file.update(|log| self.apply_to(log))?);
            }
            Ok(())
        });
        if let (Err(error), true) = (saved, has_misses) {
            if unsaved.revision == 0 {
                tracing::warn!("searches that found nothing cannot be saved: {error}");
            }
            self.apply_to(unsaved);
            unsaved.revision += 1;
        }
        if unsaved.revision > 0 {
            unsaved.prune(now(), keeps_requests(&self.config));
            logs.push(unsaved.clone());
        }
        logs
    }

    fn apply_to(&self, log: &mut MissLog) {
        let now = now();
        let best_match = |text: &str| self.index.as_ref()?.best_by_words(text);
        if self.has_new_skills {
            log.drop_answered(best_match);
        }
        if self.misses.count > 0 {
            log.add_count(now, &self.gateway, self.misses.count);
        }
        for request in &self.misses.texts {
            let text = scrub_request(request, &self.config.prober.redactor);
            log.add_text(now, &text, best_match(&text).as_deref());
        }
        log.prune(now, keeps_requests(&self.config));
    }
}

/// The index to try kept texts on. There is none if no text is kept, or if nobody can search.
async fn index_for_texts(shared: &SharedTools) -> Option<Arc<SearchIndex>> {
    let catalog = shared.state.borrow().catalog.clone();
    if !keeps_requests(&catalog.config) || catalog.outline.is_none() {
        return None;
    }
    let indexed = shared.indexer.index_of(&catalog).await?;
    Some(indexed.searcher.index().clone())
}

fn keeps_requests(config: &ServedConfig) -> bool {
    config.registry.settings.search.keep_requests
}

fn now() -> Timestamp {
    chrono::Utc::now().into()
}
