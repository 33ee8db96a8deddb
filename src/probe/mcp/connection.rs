//! Keeps one connection to a server, and makes a new one when it is needed, with exponential
//! backoff after a failed start. It does not decide when a connection is to be closed.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::backoff::{INITIAL_BACKOFF, StartBackoff};
use super::faults::{blame_server, fault_of};
use super::handler::ProbeHandler;
use super::tools::list_tools;
use crate::check::Fault;
use crate::config::McpEndpoint;
use crate::mcp::{Connector, ProtocolEra, Session};
use crate::model::Listing;
use crate::transport::http::HttpRequest;

const MAX_BACKOFF: Duration = Duration::from_secs(60);

/// A session whose tools have been listed.
pub(crate) struct ServerConnection {
    pub session: Arc<Session>,
    pub handler: Arc<ProbeHandler>,
    /// What the server says of its tools on this very connection, which may be newer than the
    /// listing that the skills were built from.
    listing: RwLock<Arc<Listing>>,
}

impl ServerConnection {
    pub(crate) fn listing(&self) -> Arc<Listing> {
        let listing = self.listing.read();
        listing.unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn set_listing(&self, listing: Arc<Listing>) {
        let mut current = self.listing.write().unwrap_or_else(PoisonError::into_inner);
        let old = std::mem::replace(&mut *current, listing);
        // Freeing thousands of tools would hold up the probes.
        if !Arc::ptr_eq(&old, &current) {
            tokio::task::spawn_blocking(|| drop(old));
        }
    }
}

/// A connection that is ready for a request.
#[derive(Clone)]
pub(crate) struct AcquiredConnection {
    pub connection: Arc<ServerConnection>,
    /// It was made for this request, so its listing is fresh.
    pub is_new: bool,
}

/// Connects on demand, and shares the connection among all requests.
pub(crate) struct ConnectionManager {
    connector: Connector,
    /// It is built once, as it is needed before each request. If it cannot be, connecting fails too.
    empty_post: Option<Box<HttpRequest>>,
    max_backoff: Duration,
    /// It stays locked while connecting, so that concurrent requests wait for one start.
    state: Mutex<ManagerState>,
    /// Once it is cancelled, no connection is made any more.
    stopped: CancellationToken,
}

#[derive(Default)]
struct ManagerState {
    connection: Option<Arc<ServerConnection>>,
    last_era: Option<ProtocolEra>,
    backoff: StartBackoff,
}

impl ConnectionManager {
    /// The wait between failed starts doubles up to about `list_interval`.
    pub(crate) fn new(connector: Connector, list_interval: Duration) -> Self {
        Self {
            empty_post: connector.empty_post().unwrap_or_default().map(Box::new),
            connector,
            max_backoff: list_interval.clamp(2 * INITIAL_BACKOFF, MAX_BACKOFF),
            state: Mutex::default(),
            stopped: CancellationToken::new(),
        }
    }

    pub(crate) fn endpoint(&self) -> &McpEndpoint {
        &self.connector.endpoint
    }

    /// Gives the live connection, or makes one.
    pub(crate) async fn acquire(&self) -> Result<AcquiredConnection, Fault> {
        let mut state = self.state.lock().await;
        if let Some(connection) = &state.connection {
            if !connection.session.is_closed() {
                let connection = connection.clone();
                drop(state);
                if let Some(post) = &self.empty_post {
                    self.connector.http.prepare(post).await?;
                }
                return Ok(AcquiredConnection {
                    connection,
                    is_new: false,
                });
            }
            connection.session.close().await;
            state.connection = None;
        }
        state.backoff.check()?;
        // It is boxed so that every request does not pay for its size.
        let connecting = Box::pin(self.connect(state.last_era));
        let connected = self
            .stopped
            .run_until_cancelled(connecting)
            .await
            .unwrap_or_else(|| Err(Fault::inconclusive("the server is no longer watched")));
        match connected {
            Ok(connection) => {
                *state = ManagerState {
                    last_era: Some(connection.session.era()),
                    connection: Some(connection.clone()),
                    ..ManagerState::default()
                };
                Ok(AcquiredConnection {
                    connection,
                    is_new: true,
                })
            }
            Err(fault) => {
                state.backoff.record_failure(&fault, self.max_backoff);
                Err(fault)
            }
        }
    }

    /// A server counts as started only once it has listed its tools.
    async fn connect(&self, last_era: Option<ProtocolEra>) -> Result<Arc<ServerConnection>, Fault> {
        let handler = &Arc::new(ProbeHandler::default());
        let list = |session: Arc<Session>| async move {
            let listing = list_tools(&session, self.connector.start_timeout, None)
                .await
                .map_err(|error| fault_of(error, "tools/list"))?;
            Ok(Arc::new(ServerConnection {
                session,
                handler: handler.clone(),
                listing: RwLock::new(listing),
            }))
        };
        self.connector
            .connect_and(handler.clone(), last_era, list)
            .await
            .map_err(|error| blame_server(fault_of(error, "the handshake")))
    }

    /// It says no while a start is under way.
    pub(crate) fn is_connected(&self) -> bool {
        self.state
            .try_lock()
            .is_ok_and(|state| state.connection.is_some())
    }

    /// Closes the connection, if there is one. The next request makes a new one.
    pub(crate) async fn disconnect(&self) {
        let mut state = self.state.lock().await;
        if let Some(connection) = state.connection.take() {
            connection.session.close().await;
        }
    }

    /// Abandons any start that is under way, and allows no other.
    pub(crate) fn stop_connecting(&self) {
        self.stopped.cancel();
    }
}
