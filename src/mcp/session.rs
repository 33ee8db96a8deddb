//! One connection to an MCP server: the handshake, and then any requests and notifications.
//!
//! A session adds to each message only what the negotiated revision requires. It does not retry a
//! request, and stays closed once it is closed.

use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::handler::Handler;
use super::headers;
use super::message::{RequestId, RpcError, RpcRequest, RpcResult, encode_call, field_as, to_raw};
use super::transport::McpTransport;
use super::version::{ClientIdentity, Handshake, ProtocolEra, offers_modern, supports_modern};
use crate::check::Fault;
use crate::wire::Reason;

/// Some older stdio servers never answer `server/discover`. After this long, `initialize` is sent
/// as well.
const DISCOVER_TIMEOUT: Duration = Duration::from_millis(1500);

/// A connection to a server, made by a [`Connector`](super::Connector). Any number of requests may
/// be under way at once.
pub struct Session {
    transport: McpTransport,
    identity: ClientIdentity,
    handler: Arc<dyn Handler>,
    /// Set by [`Self::negotiate`], before the session is given to its user.
    handshake: OnceLock<Handshake>,
    last_id: AtomicU64,
}

impl Session {
    /// What the server said about itself, such as its capabilities and instructions.
    pub fn handshake(&self) -> &Handshake {
        self.handshake
            .get()
            .expect("a session is given out only after its handshake")
    }

    /// The era that was negotiated.
    pub fn era(&self) -> ProtocolEra {
        self.handshake().era
    }

    /// A new id for [`Self::request`]. The caller holds it, so that it can cancel the request and
    /// recognize the messages that relate to it.
    pub fn next_id(&self) -> RequestId {
        RequestId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1)
    }

    /// Sends a request, and waits for its response with no deadline. To give up, drop the future
    /// and call [`Self::cancel`].
    pub async fn request(&self, id: RequestId, request: RpcRequest<'_>) -> RpcResult {
        let result = self.send(self.era(), id, request).await;
        self.close_if_expired(result).await
    }

    /// Sends a request, and cancels it if no response has come within `limit`.
    pub async fn request_within(&self, request: RpcRequest<'_>, limit: Duration) -> RpcResult {
        let id = self.next_id();
        match timeout(limit, self.send(self.era(), id, request)).await {
            Ok(result) => self.close_if_expired(result).await,
            Err(_) => {
                let _ = self.cancel(id, "timed out").await;
                Err(Fault::timeout(limit).into())
            }
        }
    }

    /// Tells the server that it can stop working on a request whose future has been dropped.
    pub async fn cancel(&self, id: RequestId, reason: &str) -> Result<(), Fault> {
        // In the modern era over HTTP, closing the request's connection was the cancellation.
        if self.era() == ProtocolEra::Modern && !self.transport.is_stdio() {
            return Ok(());
        }
        let params = to_raw(&json!({"requestId": id, "reason": reason}));
        self.notify("notifications/cancelled", Some(&params)).await
    }

    /// Sends a notification with `params` as they are. Fails if the server does not take it.
    pub async fn notify(&self, method: &str, params: Option<&RawValue>) -> Result<(), Fault> {
        let headers = self.headers_for(self.era(), method, params, None);
        let message = encode_call(None, method, params);
        Box::pin(self.transport.notify(message, headers)).await
    }

    /// Sends the era's request that does nothing, and waits with no deadline.
    pub async fn ping(&self) -> RpcResult {
        let method = match self.era() {
            ProtocolEra::Modern => "server/discover",
            ProtocolEra::Initialize | ProtocolEra::LegacySse => "ping",
        };
        self.ask(self.era(), method, &to_raw(&json!({}))).await
    }

    /// Passes to the handler the messages that belong to no request, such as a changed list of
    /// tools.
    ///
    /// Streamable HTTP with `initialize` has a separate stream for those, which is open only while
    /// this future runs. A server that offers none gives [`RpcError::Rejected`]. In all other cases
    /// this returns at once: the other transports have one stream for everything, and the modern
    /// era has the ordinary request `subscriptions/listen`.
    pub async fn listen(&self) -> Result<(), RpcError> {
        match &self.transport {
            McpTransport::Streamable(http) if self.era() != ProtocolEra::Modern => {
                match http.listen().await {
                    // A server with no route for GET answers 404 too, so a ping has to tell.
                    Err(RpcError::SessionExpired(fault)) => {
                        match self.close_if_expired(self.ping().await).await {
                            Ok(_) | Err(RpcError::Server(_)) => Err(RpcError::Rejected(fault)),
                            Err(error) => Err(error),
                        }
                    }
                    listened => listened,
                }
            }
            _ => Ok(()),
        }
    }

    /// Why a tool with this schema must not be called here, if an `x-mcp-header` is invalid.
    pub(crate) fn header_defect(&self, input_schema: &Value) -> Option<String> {
        if self.era() != ProtocolEra::Modern || self.transport.is_stdio() {
            return None;
        }
        headers::check_annotations(input_schema, &mut Vec::new()).err()
    }

    /// Whether it has been closed, or the server has ended it.
    pub fn is_closed(&self) -> bool {
        self.transport.is_closed()
    }

    /// Whether all that the server sends comes on one stream, so that there is none to listen to.
    pub(crate) fn has_one_stream(&self) -> bool {
        !matches!(self.transport, McpTransport::Streamable(_))
    }

    /// Waits until it is closed.
    pub(crate) async fn closed(&self) {
        self.transport.closed().await;
    }

    /// Whether the server cannot tell this client from another: it is reached over HTTP, and has
    /// opened no session.
    pub(crate) fn is_stateless(&self) -> bool {
        matches!(&self.transport, McpTransport::Streamable(http) if !http.has_session())
    }

    /// Ends the server's process, or its session. For a process, it gives how that ended, with the
    /// end of its stderr as evidence.
    pub async fn close(&self) -> Option<Fault> {
        // Rare work is boxed, so that the future of every request does not pay for its size.
        Box::pin(self.transport.close()).await
    }

    async fn close_if_expired<T>(&self, result: Result<T, RpcError>) -> Result<T, RpcError> {
        if matches!(result, Err(RpcError::SessionExpired(_))) {
            self.close().await;
        }
        result
    }

    async fn ask(&self, era: ProtocolEra, method: &str, params: &RawValue) -> RpcResult {
        self.send(era, self.next_id(), RpcRequest::read_only(method, params))
            .await
    }

    async fn send(&self, era: ProtocolEra, id: RequestId, request: RpcRequest<'_>) -> RpcResult {
        let headers = self.headers_for(era, request.method, request.params, request.input_schema);
        let message = if era == ProtocolEra::Modern {
            let params = self.identity.add_meta(request.params)?;
            encode_call(Some(id), request.method, Some(&params))
        } else {
            encode_call(Some(id), request.method, request.params)
        };
        self.transport.request(id, message, headers, &request).await
    }

    fn headers_for(
        &self,
        era: ProtocolEra,
        method: &str,
        params: Option<&RawValue>,
        input_schema: Option<&Value>,
    ) -> HeaderMap {
        if era == ProtocolEra::Modern && !self.transport.is_stdio() {
            headers::mirror(method, params, input_schema)
        } else {
            HeaderMap::new()
        }
    }
}

/// Version negotiation on one connection.
impl Session {
    pub(super) fn new(
        transport: McpTransport,
        identity: ClientIdentity,
        handler: Arc<dyn Handler>,
    ) -> Self {
        Self {
            transport,
            identity,
            handler,
            handshake: OnceLock::new(),
            last_id: AtomicU64::new(0),
        }
    }

    /// Makes the handshake of the `assumed` era, or else finds out which era the server speaks.
    pub(super) async fn negotiate(&self, assumed: Option<ProtocolEra>) -> Result<(), RpcError> {
        let handshake = match assumed {
            Some(ProtocolEra::Initialize | ProtocolEra::LegacySse) => self.initialize().await?,
            Some(ProtocolEra::Modern) | None => self.detect_era().await?,
        };
        self.handshake.get_or_init(|| handshake);
        Ok(())
    }

    /// Tries `server/discover`, and falls back on `initialize`.
    async fn detect_era(&self) -> Result<Handshake, RpcError> {
        let limit = if self.transport.is_stdio() {
            DISCOVER_TIMEOUT
        } else {
            Duration::MAX
        };
        let mut discovery = pin!(self.discover());
        match timeout(limit, &mut discovery).await {
            Ok(Ok(Some(handshake))) => Ok(handshake),
            Ok(Err(RpcError::Failed(fault))) if !is_forbidden(&fault) => Err(fault.into()),
            Ok(_) => {
                if let McpTransport::Streamable(http) = &self.transport {
                    http.end_session().await;
                }
                self.initialize().await
            }
            // The server ignores the request, or is only slow to start. If it accepts `initialize`,
            // it has chosen that era. If it refuses, the first answer may yet come.
            Err(_) => {
                let initialized = self.initialize().await;
                if matches!(initialized, Err(RpcError::Server(_)))
                    && let Ok(Ok(Some(handshake))) = timeout(DISCOVER_TIMEOUT, discovery).await
                {
                    return Ok(handshake);
                }
                initialized
            }
        }
    }

    /// `None` if the server answers, but does not list the modern revision.
    async fn discover(&self) -> Result<Option<Handshake>, RpcError> {
        let era = ProtocolEra::Modern;
        let params = to_raw(&json!({}));
        let ask = || self.ask(era, "server/discover", &params);
        let result = match ask().await {
            Err(RpcError::Server(error)) if offers_modern(&error) => ask().await?,
            result => result?,
        };
        if !supports_modern(&result) {
            return Ok(None);
        }
        Ok(Some(Handshake { era, result }))
    }

    async fn initialize(&self) -> Result<Handshake, RpcError> {
        let era = match self.transport {
            McpTransport::LegacySse(_) => ProtocolEra::LegacySse,
            _ => ProtocolEra::Initialize,
        };
        let params = self.identity.initialize_params();
        let result = self.ask(era, "initialize", &params).await?;
        self.handler.check_initialize_result(&result)?;
        if let McpTransport::Streamable(http) = &self.transport
            && let Some(version) = field_as::<String>(&result, "protocolVersion")
        {
            http.set_protocol_version(&version);
        }
        // Some servers refuse this notification and work all the same. If it mattered, the next
        // request will fail.
        let initialized = encode_call(None, "notifications/initialized", None);
        let _ = self.transport.notify(initialized, HeaderMap::new()).await;
        Ok(Handshake { era, result })
    }
}

/// Gateways answer 403 to a method that they do not know. If it is the credentials that are
/// refused, `initialize` gets the same answer.
fn is_forbidden(fault: &Fault) -> bool {
    fault.status == Some(403) && fault.reason != Reason::RateLimited
}
