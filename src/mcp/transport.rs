//! One interface to MCP's three transports. It carries messages that are already encoded, and does
//! not know the order in which the protocol wants them.

use std::sync::Arc;

use reqwest::header::HeaderMap;

use super::legacy_sse::LegacySseTransport;
use super::message::{RequestId, RpcRequest, RpcResult};
use super::stdio::StdioTransport;
use super::streamable::StreamableTransport;
use crate::check::Fault;

pub(crate) enum McpTransport {
    Stdio(StdioTransport),
    Streamable(Arc<StreamableTransport>),
    LegacySse(LegacySseTransport),
}

impl McpTransport {
    pub(crate) fn is_stdio(&self) -> bool {
        matches!(self, Self::Stdio(_))
    }

    /// Sends `message`, which is the text of `request`, and waits for the response. Only streamable
    /// HTTP has a use for `headers`.
    pub(crate) async fn request(
        &self,
        id: RequestId,
        message: String,
        headers: HeaderMap,
        request: &RpcRequest<'_>,
    ) -> RpcResult {
        match self {
            Self::Stdio(stdio) => stdio.request(id, message, request.max_response_bytes).await,
            Self::Streamable(http) => Box::pin(http.request(id, message, headers, request)).await,
            Self::LegacySse(sse) => Box::pin(sse.request(id, message, request)).await,
        }
    }

    pub(crate) async fn notify(&self, message: String, headers: HeaderMap) -> Result<(), Fault> {
        match self {
            Self::Stdio(stdio) => stdio.notify(message),
            Self::Streamable(http) => http.notify(message, headers).await,
            Self::LegacySse(sse) => sse.notify(message).await,
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        match self {
            Self::Stdio(stdio) => stdio.is_closed(),
            Self::Streamable(http) => http.is_closed(),
            Self::LegacySse(sse) => sse.is_closed(),
        }
    }

    pub(crate) async fn closed(&self) {
        match self {
            Self::Stdio(stdio) => stdio.closed().await,
            Self::Streamable(http) => http.closed().await,
            Self::LegacySse(sse) => sse.closed().await,
        }
    }

    /// For stdio, it gives how the process ended.
    pub(crate) async fn close(&self) -> Option<Fault> {
        match self {
            Self::Stdio(stdio) => return stdio.close().await,
            Self::Streamable(http) => http.close().await,
            Self::LegacySse(sse) => sse.close(),
        }
        None
    }
}
