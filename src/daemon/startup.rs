//! Builds the node from the config and the database, and starts the parts around it.
//!
//! This is where a node's randomness and identity come from. Nothing here probes or publishes.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::sync::{broadcast, mpsc, watch};
use tokio::task::JoinSet;

use super::Daemon;
use super::alerts::AlertDelivery;
use super::clock::Clock;
use super::missing::MissCollector;
use super::nats::NatsConnection;
use super::probes::ProbeRunner;
use super::reload::configure_parts;
use super::routing_tests::forget_baseline;
use crate::fleet::{self, NodeIdentity};
use crate::node::{Node, Seeds};
use crate::registry::Registry;
use crate::store::{Store, StoredState};
use crate::{control, disk, web};

const MAX_WAITING_QUERIES: usize = 64;

impl Daemon {
    /// Fails if the config cannot be used, or a port or the private NATS server cannot be had.
    pub(super) async fn start(
        config_path: &Path,
        state_dir: PathBuf,
        registry: Registry,
        store: Store,
        stored: StoredState,
    ) -> anyhow::Result<Self> {
        let name = registry.settings.node()?;
        let http_address = registry.settings.listen()?;
        registry.settings.require("http")?;
        let identity = NodeIdentity {
            node: name.clone(),
            epoch: stored.epoch,
            run_id: rand::random(),
            state_dir_id: state_dir_id(&state_dir)?,
        };
        let seeds = Seeds {
            engine: rand::random(),
            notifications: rand::random(),
        };
        let mut probes = ProbeRunner::new(&store, stored.calls);
        let mut alerts = AlertDelivery::new(&store, stored.outbox, name, config_path);
        let config = configure_parts(&registry, &mut probes, &mut alerts);
        if registry.routing_tests.is_empty() {
            forget_baseline(&state_dir);
        }
        let clock = Clock::start();
        let (query_sender, queries) = mpsc::channel(MAX_WAITING_QUERIES);
        let mut daemon = Self {
            node: Node::new(clock.now(), identity, seeds, config, stored.node),
            clock,
            config_path: config_path.to_owned(),
            missing: MissCollector::start(&state_dir, &registry),
            state_dir,
            store,
            snapshot_reads: JoinSet::new(),
            probes,
            alerts,
            nats: NatsConnection::new(),
            search: None,
            reports: Arc::default(),
            reports_due: None,
            queries,
            query_sender,
            feed: broadcast::Sender::new(web::MAX_EVENTS_BEHIND),
            fed_messages: Default::default(),
            http_address,
            http_access: watch::Sender::new(registry.settings.http.clone()),
            services: JoinSet::new(),
            registry,
            awaited: Default::default(),
        };
        daemon.report_outbox();
        daemon.connect().await?;
        daemon.start_services().await?;
        Ok(daemon)
    }

    /// Starts the HTTP server, the control socket and the delivery of notifications.
    async fn start_services(&mut self) -> anyhow::Result<()> {
        let address = self.http_address;
        let http_listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; set `listen` to a free port"))?;
        let control_listener = match control::listen(&self.state_dir) {
            Ok(listener) => Some(listener),
            Err(error) if disk::why_unwritable(&self.state_dir).is_some() => {
                tracing::error!(
                    "{error:#}; until it can be, commands do not reach this daemon, though its \
                     page works"
                );
                None
            }
            Err(error) => return Err(error),
        };
        tracing::info!(
            "the status page is at http://{}/",
            http_listener.local_addr()?
        );

        let queries = self.query_sender.clone();
        let access = self.http_access.subscribe();
        let http = web::serve(http_listener, queries.clone(), self.feed.clone(), access);
        let control = control::serve(control_listener, self.state_dir.clone(), queries);
        let delivery = self.alerts.outbox().clone().run();
        self.services.spawn(named("the HTTP server", http));
        self.services.spawn(named("the control socket", control));
        self.services.spawn(named("the mail sender", delivery));
        Ok(())
    }
}

/// Identifies the state folder on this boot of this machine. A daemon holds the folder's lock, so
/// if two have had the same id, the first has surely ended.
fn state_dir_id(state_dir: &Path) -> std::io::Result<u64> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let folder = state_dir.metadata()?;
    Ok(fleet::stable_hash(&format!(
        "{boot} {} {}",
        folder.dev(),
        folder.ino()
    )))
}

/// Runs a service, and gives its name if it ends.
async fn named(name: &'static str, service: impl Future) -> &'static str {
    service.await;
    name
}
