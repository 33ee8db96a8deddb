//! JSON-RPC 2.0 messages: writing them, and telling apart those that arrive.
//!
//! Only the envelope is parsed. What is inside stays the text that its sender wrote. Nothing here
//! knows any method, or does any I/O.

use rmcp::model::ErrorCode;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::fields::RawFields;
use crate::check::Fault;

const JSONRPC_VERSION: &str = "2.0";
const DEFAULT_MAX_RESPONSE_BYTES: usize = 1 << 20;

/// The id of a request that we send. It is unique within its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct RequestId(pub(super) u64);

/// A request to a server, and how it may be sent.
#[derive(Clone, Copy)]
pub struct RpcRequest<'a> {
    pub method: &'a str,
    /// A JSON object, which may have a `_meta` of its own.
    pub params: Option<&'a RawValue>,
    /// The largest message to accept while waiting for the response.
    pub max_response_bytes: usize,
    /// Sending it twice does no harm, so over HTTP it may use a connection that is kept alive.
    pub is_repeatable: bool,
    /// For `tools/call`, the tool's input schema, which may ask for arguments to be sent as HTTP
    /// headers too.
    pub input_schema: Option<&'a Value>,
}

impl<'a> RpcRequest<'a> {
    /// A request that changes nothing on the server, and whose response is at most 1 MiB.
    pub fn read_only(method: &'a str, params: &'a RawValue) -> Self {
        Self {
            method,
            params: Some(params),
            max_response_bytes: DEFAULT_MAX_RESPONSE_BYTES,
            is_repeatable: true,
            input_schema: None,
        }
    }
}

/// The `result` of a response exactly as the server wrote it, or why there is none.
pub type RpcResult = Result<Box<RawValue>, RpcError>;

/// Why a request has no result.
#[derive(Clone, Debug)]
pub enum RpcError {
    /// The server answered with a JSON-RPC error.
    Server(ErrorObject),
    /// The server turned the request away without speaking MCP, as one of another era does.
    Rejected(Fault),
    /// The server does not know the session, and so has not acted on the request.
    SessionExpired(Fault),
    /// No answer came, or none that can be used.
    Failed(Fault),
}

impl RpcError {
    /// The error that a JSON-RPC error object stands for.
    pub(crate) fn from_object(raw: Box<RawValue>) -> Self {
        Self::Server(ErrorObject::parse(raw))
    }
}

impl From<Fault> for RpcError {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

/// The `error` of a response.
#[derive(Clone, Debug)]
pub struct ErrorObject {
    /// "Internal error" if the server gave no valid code.
    pub code: ErrorCode,
    /// The whole error as JSON if the server gave no valid message.
    pub message: String,
    /// The whole error exactly as the server wrote it.
    pub raw: Box<RawValue>,
}

impl ErrorObject {
    fn parse(raw: Box<RawValue>) -> Self {
        let code = field_as(&raw, "code").unwrap_or(ErrorCode::INTERNAL_ERROR);
        let message = field_as(&raw, "message").unwrap_or_else(|| {
            serde_json::from_str::<Value>(raw.get())
                .map_or_else(|_| raw.to_string(), |error| error.to_string())
        });
        Self { code, message, raw }
    }

    /// The error's `data`, if it has any.
    pub fn data(&self) -> Option<&RawValue> {
        field(&self.raw, "data")
    }
}

/// A notification or a request from the server.
#[derive(Clone, Debug)]
pub struct ServerMessage {
    pub method: String,
    /// The whole message exactly as the server wrote it.
    pub raw: Box<RawValue>,
    /// The request on whose response stream it came. Only streamable HTTP can tell.
    pub related_request: Option<RequestId>,
}

impl ServerMessage {
    /// The message's `params`, if it has any.
    pub fn params(&self) -> Option<&RawValue> {
        field(&self.raw, "params")
    }
}

/// The server's response to one of our requests.
pub(super) struct RpcResponse {
    /// `None` if the server gave no id, or one that we cannot have sent.
    pub id: Option<RequestId>,
    pub result: RpcResult,
}

/// Any message that a server sends.
pub(super) enum IncomingMessage {
    Response(RpcResponse),
    Notification(ServerMessage),
    Request {
        /// Kept as text, so that the response carries the very same id.
        id: Box<RawValue>,
        message: ServerMessage,
    },
}

impl IncomingMessage {
    /// `None` for text that is not JSON-RPC, such as a log line that a server prints.
    pub(crate) fn parse(text: &[u8], related_request: Option<RequestId>) -> Option<Self> {
        #[derive(Deserialize)]
        struct IncomingEnvelope<'a> {
            jsonrpc: String,
            #[serde(borrow)]
            id: Option<&'a RawValue>,
            method: Option<String>,
            result: Option<Box<RawValue>>,
            error: Option<Box<RawValue>>,
        }
        let envelope: IncomingEnvelope = serde_json::from_slice(text).ok()?;
        if envelope.jsonrpc != JSONRPC_VERSION {
            return None;
        }
        let Some(method) = envelope.method else {
            let result = match envelope.error {
                Some(error) => Err(RpcError::Server(ErrorObject::parse(error))),
                None => Ok(envelope.result?),
            };
            let id = envelope.id.and_then(parse_request_id);
            return Some(Self::Response(RpcResponse { id, result }));
        };
        let message = ServerMessage {
            method,
            raw: RawValue::from_string(String::from_utf8_lossy(text).into_owned()).ok()?,
            related_request,
        };
        Some(match envelope.id {
            Some(id) => Self::Request {
                id: id.to_owned(),
                message,
            },
            None => Self::Notification(message),
        })
    }
}

/// The messages in `text`: itself, or the members of a batch, which revision 2025-03-26 allows.
pub(super) fn split_batch(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_batch = text.trim_ascii_start().starts_with(b"[");
    let mut members: Vec<&RawValue> = Vec::new();
    if is_batch {
        members = serde_json::from_slice(text).unwrap_or_default();
    }
    let mut members = members.into_iter();
    let mut single = (!is_batch).then_some(text);
    std::iter::from_fn(move || {
        single
            .take()
            .or_else(|| Some(members.next()?.get().as_bytes()))
    })
}

/// Some servers send our number back as a string.
fn parse_request_id(id: &RawValue) -> Option<RequestId> {
    let number = match serde_json::from_str(id.get()).ok()? {
        Value::String(text) => text.parse().ok()?,
        other => other.as_u64()?,
    };
    Some(RequestId(number))
}

/// The text of a request, or of a notification if there is no `id`.
pub(super) fn encode_call(
    id: Option<RequestId>,
    method: &str,
    params: Option<&RawValue>,
) -> String {
    #[derive(Serialize)]
    struct OutgoingEnvelope<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        id: Option<RequestId>,
        jsonrpc: &'a str,
        method: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        params: Option<&'a RawValue>,
    }
    let envelope = OutgoingEnvelope {
        id,
        jsonrpc: JSONRPC_VERSION,
        method,
        params,
    };
    serde_json::to_string(&envelope).expect("strings and raw JSON always serialize")
}

/// The text of our response to the server's request `id`, with a result or an error object.
pub(super) fn encode_response(id: &RawValue, outcome: Result<&RawValue, &RawValue>) -> String {
    match outcome {
        Ok(result) => format!(r#"{{"id":{id},"jsonrpc":"2.0","result":{result}}}"#),
        Err(error) => format!(r#"{{"error":{error},"id":{id},"jsonrpc":"2.0"}}"#),
    }
}

/// Serializes a value as raw JSON.
///
/// # Panics
///
/// If JSON cannot represent the type, as with a map whose keys are not strings.
pub fn to_raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("the type has a JSON form")
}

/// `None` if `json` is not an object.
pub(crate) fn fields(json: &RawValue) -> Option<RawFields<'_>> {
    RawFields::parse(json.get())
}

pub(crate) fn field<'a>(json: &'a RawValue, name: &str) -> Option<&'a RawValue> {
    fields(json)?.get(name)
}

/// A copy of an object in which one field is set, or with `None` is removed.
pub(crate) fn with_field(json: &RawValue, name: &str, value: Option<&RawValue>) -> Box<RawValue> {
    let mut fields = RawFields::of(json);
    fields.set(name, value);
    to_raw(&fields)
}

/// `None` if the field is missing, or is not a `T`.
pub(crate) fn field_as<'a, T: Deserialize<'a>>(json: &'a RawValue, name: &str) -> Option<T> {
    serde_json::from_str(field(json, name)?.get()).ok()
}
