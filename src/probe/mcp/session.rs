//! A connection to an MCP server, in whichever era of the protocol the server speaks.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rmcp::model::{
    CancelledNotificationParam, ClientCapabilities, Implementation, InitializeRequestParams, ProtocolVersion,
    RequestId, RequestMetaObject,
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::mailbox::{Answer, RpcError};
use super::stdio::Stdio;
use crate::check::Fault;
use crate::spec::Endpoint;

/// Some older servers say nothing to `server/discover`. After this long, `initialize` is sent as well.
const DISCOVER_WAIT: Duration = Duration::from_millis(1500);
const LIVENESS_WAIT: Duration = Duration::from_secs(2);
const HANDSHAKE_BYTES: usize = 1 << 20;
const MODERN: ProtocolVersion = ProtocolVersion::V_2026_07_28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// 2026-07-28: no handshake and no sessions; each request says who is asking.
    Modern,
    /// `initialize` first.
    Handshake,
}

pub struct Session {
    link: Stdio,
    era: OnceLock<Era>,
    last_id: AtomicU64,
}

fn client_info() -> Implementation {
    Implementation::new("skillwatch", env!("CARGO_PKG_VERSION"))
}

impl Session {
    pub fn open(endpoint: &Endpoint) -> Result<Self, Fault> {
        let Endpoint::Stdio(command) = endpoint;
        Ok(Self { link: Stdio::start(command)?, era: OnceLock::new(), last_id: AtomicU64::new(0) })
    }

    /// Finds out which era the server speaks, unless it is `known` to want the handshake.
    pub async fn greet(&self, known: Option<Era>) -> Result<Era, RpcError> {
        let era = if known == Some(Era::Handshake) {
            self.initialize().await?
        } else {
            let mut discover = std::pin::pin!(self.discover());
            match timeout(DISCOVER_WAIT, &mut discover).await {
                Ok(Ok(true)) => Era::Modern,
                Ok(Ok(false) | Err(RpcError::Refused { .. })) => self.initialize().await?,
                Ok(Err(failed)) => return Err(failed),
                // Silent, or only slow to start. A server that takes the handshake has chosen that era.
                Err(_) => match self.initialize().await {
                    Err(RpcError::Refused { .. }) if matches!(timeout(DISCOVER_WAIT, discover).await, Ok(Ok(true))) => {
                        Era::Modern
                    }
                    other => other?,
                },
            }
        };
        Ok(*self.era.get_or_init(|| era))
    }

    async fn discover(&self) -> Result<bool, RpcError> {
        let result = self.send(Era::Modern, self.next_id(), "server/discover", json!({}), HANDSHAKE_BYTES).await?;
        let result: Value = serde_json::from_str(result.get()).unwrap_or_default();
        Ok(result["supportedVersions"].as_array().is_some_and(|versions| versions.contains(&json!(MODERN))))
    }

    async fn initialize(&self) -> Result<Era, RpcError> {
        let params = InitializeRequestParams::new(ClientCapabilities::default(), client_info())
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        self.send(Era::Handshake, self.next_id(), "initialize", json!(params), HANDSHAKE_BYTES).await?;
        self.link.notify(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        Ok(Era::Handshake)
    }

    /// A request that runs out of time is cancelled, so that the server can stop working on it.
    pub async fn request(&self, method: &str, params: Value, limit: usize, deadline: Duration) -> Answer {
        let (id, era) = (self.next_id(), self.era());
        let Ok(answer) = timeout(deadline, self.send(era, id, method, params, limit)).await else {
            let params =
                CancelledNotificationParam::new(Some(RequestId::Number(id.cast_signed())), Some("timed out".into()));
            self.link.notify(&json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}));
            return Err(Fault::timeout(deadline).into());
        };
        answer
    }

    /// Any answer will do, even an error.
    pub async fn is_responsive(&self) -> bool {
        let method = if self.era() == Era::Modern { "server/discover" } else { "ping" };
        !matches!(self.request(method, json!({}), HANDSHAKE_BYTES, LIVENESS_WAIT).await, Err(RpcError::Failed(_)))
    }

    pub fn is_closed(&self) -> bool {
        self.link.is_closed()
    }

    /// Leaves nothing behind on the server. Gives its last words, if it has any.
    pub async fn close(&self) -> Option<Fault> {
        self.link.close().await
    }

    async fn send(&self, era: Era, id: u64, method: &str, mut params: Value, limit: usize) -> Answer {
        if era == Era::Modern {
            params["_meta"] =
                json!(RequestMetaObject::with_client_context(MODERN, client_info(), ClientCapabilities::default()));
        }
        self.link.request(id, &json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}), limit).await
    }

    fn era(&self) -> Era {
        self.era.get().copied().unwrap_or(Era::Handshake)
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Ordering::Relaxed) + 1
    }
}
