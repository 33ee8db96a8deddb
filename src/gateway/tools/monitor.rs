//! The gateway's link to a daemon, which may come and go. No call ever waits for it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpStream;
use tokio::sync::{OnceCell, watch};
use tokio::time::timeout;

use super::breaker::ToolOutage;
use crate::check::Redactor;
use crate::client::{CallDetails, Client, Reporter};
use crate::config::Settings;
use crate::publish::connection;
use crate::wire::{CallOutcome, RouterKind, Status};

/// How long the first list waits for the status of a daemon that seems to be there.
const FIRST_STATUS_WAIT: Duration = Duration::from_millis(750);

struct ConnectedClient {
    client: Client,
    reporter: Reporter,
}

/// Status in, and reports out, for one set of NATS settings.
pub(super) struct MonitorLink {
    pub settings: Arc<Settings>,
    connected: OnceLock<ConnectedClient>,
    is_ready: watch::Sender<bool>,
    /// The connection for calling NATS skills. On a private server, a router's login cannot.
    requests: OnceCell<async_nats::Client>,
}

impl MonitorLink {
    /// Connects in the background, and keeps trying. `router` is our name in the daemon's status.
    pub(super) fn start(
        settings: Arc<Settings>,
        redactor: Arc<Redactor>,
        router: String,
    ) -> Arc<Self> {
        let link = Arc::new(Self {
            settings,
            connected: OnceLock::new(),
            is_ready: watch::Sender::new(false),
            requests: OnceCell::new(),
        });
        let connecting = link.clone();
        tokio::spawn(async move {
            let link = connecting;
            let connect = async {
                match link.connect().await {
                    Ok(client) => {
                        let reporter = client.reporter_of_kind(router, RouterKind::Gateway);
                        let _ = link.connected.set(ConnectedClient { client, reporter });
                    }
                    Err(error) => {
                        let why = redactor.diagnostic(&format!("{error:#}"));
                        tracing::warn!("no daemon's status is followed: {why}");
                    }
                }
                link.is_ready.send_replace(true);
            };
            let stop_waiting = async {
                let _ = timeout(FIRST_STATUS_WAIT, async {
                    if link.is_server_listening().await {
                        std::future::pending::<()>().await;
                    }
                })
                .await;
                link.is_ready.send_replace(true);
            };
            tokio::join!(connect, stop_waiting);
        });
        link
    }

    async fn connect(&self) -> anyhow::Result<Client> {
        let nats = &self.settings.nats;
        self.settings.require("nats")?;
        if nats.is_private() {
            return Ok(Client::connect_with(&connection::address(nats), nats.names()).await?);
        }
        let options = connection::options(&self.settings).await?;
        let connecting = options
            .retry_on_initial_connect()
            .connect(connection::servers(nats));
        Ok(Client::over(connecting.await?, nats.names()).await)
    }

    /// The client hides a refused connection, which is the quick way to know that no daemon runs.
    async fn is_server_listening(&self) -> bool {
        let servers = connection::servers(&self.settings.nats);
        let attempts = servers
            .iter()
            .map(|it| TcpStream::connect((it.host(), it.port())));
        join_all(attempts).await.iter().any(Result::is_ok)
    }

    /// Waits, only at the start and briefly, until a running daemon's status is known.
    pub(super) async fn ready(&self) {
        if !*self.is_ready.borrow() {
            let _ = self.is_ready.subscribe().wait_for(|it| *it).await;
        }
    }

    pub(super) fn client(&self) -> Option<&Client> {
        Some(&self.connected.get()?.client)
    }

    /// The skill's status, or the outage for which a daemon says not to use it. It is `Faulty` for
    /// a skill that is open for a trial.
    pub(super) fn status(&self, skill: &str) -> Result<Status, ToolOutage> {
        let Some(client) = self.client() else {
            return Ok(Status::Unknown);
        };
        let standing = client.lookup(skill);
        match standing.record {
            Some(record) if !standing.routable && client.is_live() => Err(ToolOutage {
                reason: record.reason,
                since: record.since.into(),
                retry_at: None,
            }),
            _ => Ok(standing.status),
        }
    }

    /// The number of the trial for which a daemon has opened the skill, if it has.
    pub(super) fn trial(&self, skill: &str) -> Option<u64> {
        self.client()?.lookup(skill).record?.trial
    }

    pub(super) fn report(
        &self,
        skill: &str,
        outcome: CallOutcome,
        latency: Duration,
        details: CallDetails,
    ) {
        if let Some(reporter) = self.live_reporter() {
            reporter.report_with(skill, outcome, latency, details);
        }
    }

    /// Tells the daemon which skills were the candidates for one request.
    pub(super) fn report_offered(&self, skills: &[&str]) {
        if let Some(reporter) = self.live_reporter() {
            reporter.offered(skills);
        }
    }

    /// Tells the daemon of a call or a search that was kept from `skill`, with no fallback.
    pub(super) fn report_avoided(&self, skill: &str) {
        if let Some(reporter) = self.live_reporter() {
            reporter.avoided([skill]);
        }
    }

    /// Tells the daemon of a call for `skill` that a fallback answered.
    pub(super) fn report_failed_over(&self, skill: &str, was_avoided: bool) {
        match self.live_reporter() {
            Some(reporter) if was_avoided => reporter.avoided_and_failed_over(skill),
            Some(reporter) => reporter.failed_over(skill),
            None => {}
        }
    }

    fn live_reporter(&self) -> Option<&Reporter> {
        let connected = self.connected.get()?;
        connected.client.is_live().then_some(&connected.reporter)
    }

    /// The connection for calling a NATS skill, or why there is none.
    pub(super) async fn nats(&self) -> Result<async_nats::Client, String> {
        let connecting = self
            .requests
            .get_or_try_init(|| connection::connect(&self.settings));
        connecting
            .await
            .cloned()
            .map_err(|error| format!("{error:#}"))
    }

    /// Sends the reports that are still waiting, and says that the gateway has left.
    pub(super) async fn close(&self) {
        if let Some(reporter) = self.live_reporter() {
            reporter.close().await;
        }
    }
}
