//! One request of a client, and what its `_meta` says.

use std::sync::Arc;

use reqwest::header::HeaderMap;
use rmcp::model::{ErrorCode, ProtocolVersion};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::envelope::{RequestEnvelope, error_object};
use super::outbox::ClientOutbox;
use super::peer::{LogLevel, Peer};
use crate::mcp::message::{field, to_raw};
use crate::mcp::version::{ClientIdentity, MODERN_VERSION};

/// A modern client that sends this is the same client on every connection.
pub(super) const CLIENT_HEADER: &str = "skillwatch-client";

/// A request whose envelope and headers have been checked.
pub(crate) struct ClientRequest {
    pub peer: Arc<Peer>,
    pub id: Box<RawValue>,
    pub method: String,
    /// Always an object.
    pub params: Box<RawValue>,
    pub meta: RequestMeta,
    /// For the messages that go before its response.
    pub stream: Arc<ClientOutbox>,
    /// Those of its POST, if it came over HTTP.
    pub headers: Option<HeaderMap>,
}

/// The entries of `_meta` that the protocol defines.
#[derive(Default, Deserialize)]
pub(crate) struct RequestMeta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    pub version: Option<String>,
    #[serde(rename = "io.modelcontextprotocol/clientInfo")]
    pub info: Option<Box<RawValue>>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    pub capabilities: Option<Box<RawValue>>,
    #[serde(rename = "io.modelcontextprotocol/logLevel")]
    pub log_level: Option<LogLevel>,
    #[serde(rename = "progressToken")]
    pub progress_token: Option<Box<RawValue>>,
    pub traceparent: Option<Box<RawValue>>,
}

impl ClientRequest {
    pub(super) fn new(
        peer: Arc<Peer>,
        envelope: RequestEnvelope,
        meta: RequestMeta,
        stream: Arc<ClientOutbox>,
    ) -> Self {
        Self {
            peer,
            id: envelope.id,
            method: envelope.method,
            params: envelope.params,
            meta,
            stream,
            headers: None,
        }
    }

    /// The name by which it asks to be known on every connection.
    pub(crate) fn client_name(&self) -> Option<&str> {
        self.headers.as_ref()?.get(CLIENT_HEADER)?.to_str().ok()
    }

    pub(crate) fn is_modern(&self) -> bool {
        self.meta.is_modern()
    }
}

impl RequestMeta {
    pub(super) fn parse(params: &RawValue) -> Result<Self, Box<RawValue>> {
        #[derive(Deserialize)]
        struct ParamsWithMeta {
            #[serde(rename = "_meta")]
            meta: Option<RequestMeta>,
        }
        // Large arguments are not read through only to find that there is none.
        if !params.get().contains("\"_meta\"") && !params.get().contains("\\u00") {
            return Ok(Self::default());
        }
        match serde_json::from_str::<ParamsWithMeta>(params.get()) {
            Ok(params) => Ok(params.meta.unwrap_or_default()),
            Err(error) => {
                let message = format!("`_meta` is not valid: {error}");
                Err(error_object(ErrorCode::INVALID_PARAMS, &message))
            }
        }
    }

    /// Whether it names a revision other than those that have `initialize`.
    pub(super) fn is_modern(&self) -> bool {
        self.version.as_deref().is_some_and(|it| !is_older(it))
    }

    /// Checks that it has all that the modern revision requires.
    pub(super) fn check_modern(&self) -> Result<(), Box<RawValue>> {
        let has_capabilities = self.capabilities.as_deref().is_some_and(is_object);
        match self.version.as_deref() {
            Some(version) if version != MODERN_VERSION.as_str() => Err(unsupported(version)),
            Some(_) if has_capabilities => Ok(()),
            _ => Err(error_object(
                ErrorCode::INVALID_PARAMS,
                "`_meta` needs io.modelcontextprotocol/protocolVersion and \
                 io.modelcontextprotocol/clientCapabilities",
            )),
        }
    }

    pub(super) fn identity(&self) -> ClientIdentity {
        identity(self.info.as_deref(), self.capabilities.as_deref())
    }
}

/// Who sent these parameters of `initialize`.
pub(super) fn identity_in_initialize(params: &RawValue) -> ClientIdentity {
    identity(field(params, "clientInfo"), field(params, "capabilities"))
}

fn identity(info: Option<&RawValue>, capabilities: Option<&RawValue>) -> ClientIdentity {
    let object_or = |given: Option<&RawValue>, default| match given {
        Some(given) if is_object(given) => given.to_owned(),
        _ => to_raw(&default),
    };
    ClientIdentity {
        info: object_or(info, json!({"name": "unnamed", "version": "0"})),
        capabilities: object_or(capabilities, json!({})),
    }
}

fn is_object(json: &RawValue) -> bool {
    json.get().starts_with('{')
}

/// Whether it is a known revision that has `initialize`.
pub(super) fn is_older(version: &str) -> bool {
    let mut known = ProtocolVersion::KNOWN_VERSIONS.iter();
    version != MODERN_VERSION.as_str() && known.any(|known| known.as_str() == version)
}

/// The error for a revision that is not spoken here.
pub(super) fn unsupported(version: &str) -> Box<RawValue> {
    to_raw(&json!({
        "code": ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
        "message": "this protocol version is not supported",
        "data": {"supported": ProtocolVersion::KNOWN_VERSIONS, "requested": version},
    }))
}
