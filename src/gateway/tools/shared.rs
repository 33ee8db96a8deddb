//! What all calls share, and the task that keeps the list in step with it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::time::sleep;

use super::index::CatalogIndexer;
use super::learning::PathLearner;
use super::list::{SteadyClock, ToolList};
use super::missing::MissRecorder;
use super::monitor::MonitorLink;
use super::records::CallLog;
use super::sources::CatalogState;
use crate::gateway::upstream::Upstreams;
use crate::sync::lock;

/// How often the list is compared with the breakers and a daemon's status. Calls do not wait for
/// that.
const MAX_REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// Changes that come closer together than this are announced as one.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct SharedTools {
    pub state: watch::Receiver<CatalogState>,
    pub upstreams: Upstreams,
    /// It is replaced when the NATS settings change.
    pub monitor: Mutex<Arc<MonitorLink>>,
    pub list: ToolList,
    pub indexer: CatalogIndexer,
    /// The last search went by words alone, and the log has said why.
    pub lacks_embeddings: AtomicBool,
    pub learner: PathLearner,
    pub log: CallLog,
    pub misses: MissRecorder,
    pub clock: SteadyClock,
}

impl SharedTools {
    pub(super) fn monitor(&self) -> Arc<MonitorLink> {
        lock(&self.monitor).clone()
    }

    /// Only at the start does it wait, and briefly.
    pub(super) async fn wait_until_ready(&self) {
        if !self.state.borrow().is_ready {
            let _ = self.state.clone().wait_for(|state| state.is_ready).await;
        }
    }

    /// The current list, which is made anew only if it may have changed.
    pub(super) async fn current_list(&self) -> Arc<RawValue> {
        let unchanged = self.list.unchanged(&self.state.borrow().catalog);
        match unchanged {
            Some(list) => list,
            None => Box::pin(self.refresh_list()).await,
        }
    }

    async fn refresh_list(&self) -> Arc<RawValue> {
        self.wait_until_ready().await;
        let monitor = self.monitor();
        monitor.ready().await;
        let state = self.state.borrow().clone();
        self.list.refresh(&state, &monitor, self.clock.now())
    }

    /// Notices each change of the list, so that clients are told, for ever.
    pub(super) async fn watch_list(&self) {
        let mut state = self.state.clone();
        loop {
            state.mark_unchanged();
            self.refresh_list().await;
            sleep(MIN_REFRESH_INTERVAL).await;
            tokio::select! {
                Ok(()) = state.changed() => {}
                () = self.list.outdated.notified() => {}
                () = sleep(MAX_REFRESH_INTERVAL) => {}
            }
        }
    }
}
