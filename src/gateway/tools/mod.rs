//! Which tools are offered, and where a call goes.
//!
//! The catalog is built off the serving thread. `sources` follows each source's list, which `cache`
//! keeps on disk. `declared` makes skills of it, `pins` and `access` say which may be used, and
//! `catalog` gives each of those an `entry` and its `names`. `list` then leaves out the ones that
//! `health` finds broken now.
//!
//! A `call` takes its `route` through one `attempt` for each skill that it is sent to. `results`
//! reads each answer, `decisions` says what follows from it, and the `breaker` keeps count. `monitor`
//! is the link to a daemon, and `records` and `metrics` tell the user what happened.
//!
//! In search mode the list is an `outline`. A `search` asks the `index`, `health` and `learning`, and
//! `found` words its result. `wrapped` turns a `call_tool` into the direct call that it stands for.

mod access;
mod attempt;
mod breaker;
mod cache;
mod call;
mod catalog;
mod decisions;
mod declared;
mod entry;
mod found;
mod health;
mod index;
mod learning;
mod list;
mod metrics;
mod missing;
mod monitor;
mod names;
mod outline;
mod pins;
mod records;
mod results;
mod route;
mod search;
mod shared;
mod sources;
mod state;
mod wrapped;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::{mpsc, oneshot, watch};

use self::catalog::Catalog;
pub(crate) use self::catalog::ServedConfig;
use self::index::CatalogIndexer;
use self::learning::PathLearner;
use self::list::{SteadyClock, ToolList};
use self::missing::MissRecorder;
use self::monitor::MonitorLink;
use self::records::CallLog;
use self::shared::SharedTools;
use self::sources::{CatalogState, CatalogUpdater, ReloadRequest};
use super::caller::Caller;
use super::path_store::PathStore;
use super::upstream::Upstreams;
use crate::sync::lock;

/// How long the last records may take to write, since nobody may be reading them.
const LAST_RECORDS_WAIT: Duration = Duration::from_millis(500);

/// The tools of all sources. Clones share them.
#[derive(Clone)]
pub(crate) struct Tools {
    shared: Arc<SharedTools>,
    reloads: mpsc::Sender<ReloadRequest>,
    router: Arc<str>,
}

impl Tools {
    /// `router` is the gateway's name in a daemon's status. The future keeps the tools current, and
    /// ends only with an error that the gateway cannot go on from.
    pub(crate) fn start(
        config: ServedConfig,
        upstreams: Upstreams,
        paths: PathStore,
        router: String,
    ) -> anyhow::Result<(Self, impl Future<Output = anyhow::Error> + Send + use<>)> {
        let records = config.settings().records.as_deref();
        if let Some(path) = records {
            records::open(records)
                .with_context(|| format!("`gateway.records`: cannot write {}", path.display()))?;
        }
        let log = CallLog::default();
        log.write_to(records);

        let (state_sender, state) = watch::channel(CatalogState {
            catalog: Arc::new(Catalog::empty(config.clone())),
            is_ready: false,
            is_settled: false,
            awaits_tools: true,
            unlisted: Arc::default(),
            down: Arc::default(),
        });
        let (reloads, reload_requests) = mpsc::channel(1);
        let lists = upstreams.tool_lists();
        let shared = Arc::new(SharedTools {
            state,
            upstreams,
            monitor: Mutex::new(start_monitor(&config, &router)),
            list: ToolList::default(),
            indexer: CatalogIndexer::default(),
            lacks_embeddings: AtomicBool::new(false),
            learner: PathLearner::start(paths),
            log,
            misses: MissRecorder::new(&router),
            clock: SteadyClock::start(),
        });
        let tools = Self {
            shared: shared.clone(),
            reloads,
            router: router.into(),
        };
        let updater = CatalogUpdater::new(config, state_sender);
        let upkeep = async move {
            tokio::select! {
                error = updater.run(lists, reload_requests) => error,
                error = shared.indexer.run(shared.state.clone()) => error.into(),
                _ = async { tokio::join!(shared.watch_list(), shared.log.run(), shared.misses.run(&shared)) } => {
                    anyhow!("the gateway's list is no longer kept current")
                }
            }
        };
        Ok((tools, upkeep))
    }

    /// Follows a changed config, and returns once it is in force.
    pub(crate) async fn reload(&self, config: ServedConfig) {
        self.shared
            .log
            .write_to(config.settings().records.as_deref());
        if self.shared.monitor().settings.nats != config.registry.settings.nats {
            *lock(&self.shared.monitor) = start_monitor(&config, &self.router);
        }
        let (done, in_force) = oneshot::channel();
        let _ = self.reloads.send(ReloadRequest { config, done }).await;
        let _ = in_force.await;
    }

    /// The JSON array for `tools/list`, all on one page.
    pub(crate) async fn list(&self) -> Arc<RawValue> {
        self.shared.current_list().await
    }

    /// The input schemas that ask for arguments in headers, by their tools' names.
    pub(crate) async fn header_schemas(&self) -> Arc<HashMap<String, Value>> {
        self.shared.wait_until_ready().await;
        self.shared.state.borrow().catalog.header_schemas.clone()
    }

    /// Marked whenever [`Self::list`] would give other bytes.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.shared.list.changes.subscribe()
    }

    /// Answers a `tools/call` with a result, or with a JSON-RPC error object. Dropping the future
    /// cancels the call.
    pub(crate) async fn call(
        &self,
        caller: &Caller,
        params: &RawValue,
    ) -> Result<Box<RawValue>, Box<RawValue>> {
        call::call_tool(&self.shared, caller, params, false).await
    }

    /// The counters of calls, in Prometheus's text format.
    pub(crate) fn metrics(&self) -> String {
        let shared = &self.shared;
        let catalog = shared.state.borrow().catalog.clone();
        let is_daemon_live = shared.monitor().client().is_some_and(|it| it.is_live());
        metrics::render(
            &catalog,
            shared.log.totals(),
            shared.list.count(),
            is_daemon_live,
        )
    }

    /// Sends the last reports and records, and lets any renewal of a login finish.
    pub(crate) async fn close(&self) {
        let prober = self.shared.state.borrow().catalog.config.prober.clone();
        let monitor = self.shared.monitor();
        let writing = tokio::time::timeout(LAST_RECORDS_WAIT, self.shared.log.flush());
        let noting = self.shared.misses.close(&self.shared);
        let _ = tokio::join!(
            writing,
            noting,
            self.shared.learner.flush(),
            monitor.close(),
            prober.close()
        );
    }
}

fn start_monitor(config: &ServedConfig, router: &str) -> Arc<MonitorLink> {
    let settings = config.registry.settings.clone();
    MonitorLink::start(settings, config.prober.redactor.clone(), router.to_owned())
}
