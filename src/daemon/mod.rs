//! `skillwatch run`: starts the parts, feeds the [`Node`], and carries out its effects.
//!
//! One task owns the node and never waits for a disk, a skill or a server. Everything slow runs in
//! another task or thread, and its result comes back to the event loop as an input. Decisions about
//! skills, alerts and the fleet belong in `node`, where the simulation can test them, and not here.

mod alerts;
mod calendar;
mod clock;
mod effects;
mod event_loop;
mod feed_updates;
mod missing;
mod nats;
mod probes;
mod relay;
mod reload;
mod report_buffer;
mod report_reader;
mod report_routers;
mod requests;
mod rotation;
mod routing_tests;
mod search_input;
mod search_thread;
mod searches;
mod shutdown;
mod startup;
mod status;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alerts::AlertDelivery;
use anyhow::bail;
use bytes::Bytes;
use clock::Clock;
use missing::MissCollector;
use nats::NatsConnection;
use probes::ProbeRunner;
use report_buffer::ReportBuffer;
use sd_notify::NotifyState;
use search_thread::SearchThread;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{broadcast, mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::config::HttpSettings;
use crate::control::Query;
use crate::fleet::StoredSkillState;
use crate::model::Timestamp;
use crate::node::{Node, RawSnapshot};
use crate::registry::Registry;
use crate::store::Store;

/// A part of the daemon has ended that never should. The process exits, so that it is restarted.
#[derive(Debug, thiserror::Error)]
#[error("{0} stopped unexpectedly")]
pub(crate) struct Crashed(&'static str);

/// Runs a daemon with the config file at `config`, until `stop` is cancelled.
pub(crate) async fn run(config: &Path, stop: CancellationToken) -> anyhow::Result<()> {
    let hangups = signal(SignalKind::hangup())?;
    let registry = reload::load(config.to_owned(), Arc::default()).await?;
    registry.log_unset_variables(None);
    let state_dir = registry.settings.state_dir()?;
    let (store, stored, mut writer) = Store::open(&state_dir)?;
    let serve = async {
        let mut daemon = Daemon::start(config, state_dir, registry, store.clone(), stored).await?;
        tokio::spawn(crate::memory::release_periodically());
        let result = daemon.run(&stop, hangups).await;
        daemon.shut_down().await;
        result
    };
    let result = tokio::select! {
        result = serve => result,
        _ = &mut writer => bail!(Crashed("the database writer")),
    };
    store.close();
    writer.await?;
    result
}

/// A node, and the I/O around it.
struct Daemon {
    node: Node,
    clock: Clock,

    config_path: PathBuf,
    state_dir: PathBuf,
    /// The configuration that the node was last given.
    registry: Registry,
    awaited: reload::AwaitedChanges,

    store: Store,
    snapshot_reads: JoinSet<Vec<StoredSkillState<RawSnapshot>>>,
    probes: ProbeRunner,
    alerts: AlertDelivery,
    missing: MissCollector,
    nats: NatsConnection,
    /// `None` until someone searches, or there are routing tests.
    search: Option<SearchThread>,
    reports: Arc<ReportBuffer>,
    /// When the reports that are waiting go to the node.
    reports_due: Option<Timestamp>,

    /// Requests from the control socket, the HTTP server and other nodes.
    queries: mpsc::Receiver<Query>,
    query_sender: mpsc::Sender<Query>,
    /// Server-sent events, for the HTTP server to pass on.
    feed: broadcast::Sender<Bytes>,
    fed_messages: feed_updates::FedMessages,
    http_address: SocketAddr,
    /// Tells the HTTP server who may use it.
    http_access: watch::Sender<HttpSettings>,
    /// The tasks that run for as long as the daemon does. Each gives its name if it ends.
    services: JoinSet<&'static str>,
}

/// Reports to systemd. Outside systemd there is nobody to tell, which is no error.
fn notify_systemd(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}
