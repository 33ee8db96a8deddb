//! Starts or reaches a server, and tries the protocol's eras in turn until one works.
//!
//! Each try has a connection of its own, as a failed one may have ended the process, or used the
//! wrong transport. When to connect again after a failure is the caller's decision.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use tokio::time::{Instant, timeout_at};

use super::handler::Handler;
use super::legacy_sse::LegacySseTransport;
use super::message::RpcError;
use super::pending::PendingRequests;
use super::post::without_body;
use super::session::Session;
use super::stdio::StdioTransport;
use super::streamable::StreamableTransport;
use super::transport::McpTransport;
use super::version::{ClientIdentity, ProtocolEra};
use crate::check::Fault;
use crate::config::McpEndpoint;
use crate::text;
use crate::transport::http::{HttpClient, HttpRequest};
use crate::wire::Reason;

/// All that is needed to open sessions with one server.
pub struct Connector {
    pub endpoint: McpEndpoint,
    pub http: HttpClient,
    pub identity: ClientIdentity,
    /// The limit on one whole call to connect, with all its tries.
    pub start_timeout: Duration,
    /// The largest message to accept outside any request. While a request waits on the same stream,
    /// its own limit counts too.
    pub max_unsolicited_bytes: usize,
}

/// A try at one era that gave no session.
struct FailedTry {
    error: RpcError,
    /// The server ended the connection by itself.
    server_ended: bool,
}

impl Connector {
    /// Opens a session. `last_era` is the era of an earlier session with this server, which is
    /// tried first.
    pub async fn connect(
        &self,
        handler: Arc<dyn Handler>,
        last_era: Option<ProtocolEra>,
    ) -> Result<Arc<Session>, RpcError> {
        self.connect_and(handler, last_era, |session| async { Ok(session) })
            .await
    }

    /// Like [`Self::connect`], but `set_up` is a part of each try: it runs within the same
    /// deadline, and the session is closed if it fails.
    pub async fn connect_and<T, F>(
        &self,
        handler: Arc<dyn Handler>,
        last_era: Option<ProtocolEra>,
        set_up: impl Fn(Arc<Session>) -> F,
    ) -> Result<T, RpcError>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        if let Some(post) = self.empty_post()? {
            self.http.prepare(&post).await?;
        }
        let deadline = Instant::now() + self.start_timeout;
        // `None` stands for detection, which starts with the modern era anyway.
        let mut era = last_era.filter(|era| *era != ProtocolEra::Modern);
        let mut tried = Vec::new();
        let mut earlier_error = None;
        loop {
            let failed = match self.try_era(era, &handler, deadline, &set_up).await {
                Ok(ready) => return Ok(ready),
                Err(failed) => failed,
            };
            tried.push(era);
            let fallbacks = self.fallbacks(era, &failed);
            // The first error is the one to report, except that a rejected key or a crash says more
            // than "not this era" did.
            let error = match earlier_error {
                Some(earlier) if !matches!(failed.error, RpcError::Failed(_)) => earlier,
                _ => failed.error,
            };
            let Some(next) = fallbacks.iter().find(|era| !tried.contains(era)) else {
                return Err(error);
            };
            era = *next;
            earlier_error = Some(error);
        }
    }

    /// For a server over HTTP, the request with which [`HttpClient::prepare`] gets or renews its
    /// credentials ahead of time.
    pub(crate) fn empty_post(&self) -> Result<Option<HttpRequest>, Fault> {
        match &self.endpoint {
            McpEndpoint::Http(call) => without_body(call, Method::POST).map(Some),
            McpEndpoint::Stdio(_) => Ok(None),
        }
    }

    /// The eras that are worth trying after `era` has failed, in order. `None` is detection.
    fn fallbacks(
        &self,
        era: Option<ProtocolEra>,
        failed: &FailedTry,
    ) -> &'static [Option<ProtocolEra>] {
        match self.endpoint {
            // Some older servers exit at the first method that they do not know.
            McpEndpoint::Stdio(_) if failed.server_ended && era.is_none() => {
                &[Some(ProtocolEra::Initialize)]
            }
            _ if matches!(failed.error, RpcError::Failed(_)) => &[],
            McpEndpoint::Stdio(_) => &[None],
            McpEndpoint::Http(_) => &[None, Some(ProtocolEra::LegacySse)],
        }
    }

    async fn try_era<T, F>(
        &self,
        era: Option<ProtocolEra>,
        handler: &Arc<dyn Handler>,
        deadline: Instant,
        set_up: &impl Fn(Arc<Session>) -> F,
    ) -> Result<T, FailedTry>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let transport = timeout_at(deadline, self.open_transport(era, handler.clone()))
            .await
            .unwrap_or_else(|_| Err(self.timeout_fault().into()))
            .map_err(|error| FailedTry {
                error,
                server_ended: false,
            })?;
        let session = Session::new(transport, self.identity.clone(), handler.clone());
        let session = Arc::new(session);
        let start = async {
            session.negotiate(era).await?;
            Ok::<T, RpcError>(set_up(session.clone()).await?)
        };
        let error = match timeout_at(deadline, start).await {
            Ok(Ok(ready)) => return Ok(ready),
            Ok(Err(error)) => Some(error),
            Err(_) => None,
        };
        let server_ended = session.is_closed();
        let exit = session.close().await;
        // The stderr of a server that was too slow may say what it was waiting for.
        let error = error.unwrap_or_else(|| self.timeout_fault().with_evidence_of(exit).into());
        Err(FailedTry {
            error,
            server_ended,
        })
    }

    async fn open_transport(
        &self,
        era: Option<ProtocolEra>,
        handler: Arc<dyn Handler>,
    ) -> Result<McpTransport, RpcError> {
        let http = self.http.clone();
        let max_bytes = self.max_unsolicited_bytes;
        Ok(match &self.endpoint {
            McpEndpoint::Stdio(command) => {
                let pending = PendingRequests::new(max_bytes);
                McpTransport::Stdio(StdioTransport::start(command, handler, pending)?)
            }
            McpEndpoint::Http(call) if era == Some(ProtocolEra::LegacySse) => {
                let pending = PendingRequests::new(max_bytes);
                let opening = LegacySseTransport::open(http, call.clone(), handler, pending);
                McpTransport::LegacySse(opening.await?)
            }
            McpEndpoint::Http(call) => {
                let transport = StreamableTransport::new(http, call.clone(), handler, max_bytes);
                McpTransport::Streamable(Arc::new(transport))
            }
        })
    }

    fn timeout_fault(&self) -> Fault {
        let limit = text::duration(self.start_timeout);
        let summary = format!("the server was not ready within {limit}");
        Fault::new(Reason::Timeout, summary)
    }
}
