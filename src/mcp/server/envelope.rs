//! Reads the JSON-RPC messages of a client, and writes errors for it. It does no I/O.

use rmcp::model::ErrorCode;
use serde::{Deserialize, Deserializer};
use serde_json::json;
use serde_json::value::RawValue;

use crate::mcp::message::{encode_response, to_raw};

/// It leaves a margin below the 128 levels that serde_json reads.
const MAX_NESTING: usize = 100;
const MAX_BATCH: usize = 100;

/// The `result` or the `error` of a response.
pub(crate) type RpcOutcome = Result<Box<RawValue>, Box<RawValue>>;

pub(crate) fn error_object(code: ErrorCode, message: &str) -> Box<RawValue> {
    to_raw(&json!({"code": code, "message": message}))
}

pub(crate) fn method_not_found() -> Box<RawValue> {
    error_object(ErrorCode::METHOD_NOT_FOUND, "there is no such method")
}

/// The text of a response.
pub(super) fn response_text(id: &RawValue, outcome: &RpcOutcome) -> String {
    encode_response(id, outcome.as_deref().map_err(|error| &**error))
}

pub(super) enum ClientMessage {
    Request(RequestEnvelope),
    Notification {
        method: String,
        params: Option<Box<RawValue>>,
    },
    Response {
        id: Box<RawValue>,
        outcome: RpcOutcome,
    },
    /// It holds the text of the response that says what is wrong.
    Invalid(String),
}

pub(super) struct RequestEnvelope {
    pub id: Box<RawValue>,
    pub method: String,
    /// Always an object.
    pub params: Box<RawValue>,
}

/// One line, or the body of one POST.
pub(super) enum ClientPayload {
    Single(ClientMessage),
    Batch(Vec<ClientMessage>),
}

impl ClientPayload {
    pub(super) fn parse(bytes: &[u8]) -> Self {
        let refuse = |code, why: &str| Self::Single(ClientMessage::invalid(None, code, why));
        let Ok(text) = str::from_utf8(bytes) else {
            return refuse(ErrorCode::PARSE_ERROR, "the message is not UTF-8");
        };
        let text = text.trim_start_matches('\u{feff}').trim_ascii_start();
        if !text.starts_with('[') {
            return Self::Single(ClientMessage::parse(text));
        }
        match serde_json::from_str::<Vec<&RawValue>>(text) {
            Ok(members) if (1..=MAX_BATCH).contains(&members.len()) => {
                let parse = |member: &RawValue| ClientMessage::parse(member.get());
                Self::Batch(members.into_iter().map(parse).collect())
            }
            Ok(_) => {
                let why = format!("a batch holds 1 to {MAX_BATCH} messages");
                refuse(ErrorCode::INVALID_REQUEST, &why)
            }
            Err(_) => refuse(ErrorCode::PARSE_ERROR, "the message is not JSON"),
        }
    }
}

impl ClientMessage {
    pub(super) fn invalid(id: Option<&RawValue>, code: ErrorCode, why: &str) -> Self {
        let error = Err(error_object(code, why));
        Self::Invalid(response_text(id.unwrap_or(RawValue::NULL), &error))
    }

    fn parse(text: &str) -> Self {
        #[derive(Deserialize)]
        struct ClientEnvelope<'a> {
            #[serde(borrow)]
            jsonrpc: Option<&'a RawValue>,
            #[serde(borrow, default, deserialize_with = "even_if_null")]
            id: Option<&'a RawValue>,
            #[serde(borrow)]
            method: Option<&'a RawValue>,
            params: Option<Box<RawValue>>,
            result: Option<Box<RawValue>>,
            error: Option<Box<RawValue>>,
        }
        let envelope: ClientEnvelope = match serde_json::from_str(text) {
            Ok(envelope) if text.starts_with('{') => envelope,
            Err(error) if !error.is_data() => {
                return Self::invalid(None, ErrorCode::PARSE_ERROR, "the message is not JSON");
            }
            _ => return Self::invalid(None, ErrorCode::INVALID_REQUEST, "this is not JSON-RPC"),
        };
        let is_id = |id: &&RawValue| matches!(id.get().as_bytes()[0], b'"' | b'-' | b'0'..=b'9');
        let id = envelope.id.filter(is_id);
        let refuse = |why: &str| Self::invalid(id, ErrorCode::INVALID_REQUEST, why);
        if envelope.jsonrpc.map(RawValue::get) != Some("\"2.0\"") {
            return refuse("`jsonrpc` must be \"2.0\"");
        }
        if is_nested_too_deeply(text) {
            return refuse(&format!("it is nested more than {MAX_NESTING} levels deep"));
        }
        let Some(method) = envelope.method else {
            let Some(outcome) = envelope.error.map(Err).or(envelope.result.map(Ok)) else {
                return refuse("it has no `method`, `result` or `error`");
            };
            let id = id.unwrap_or(RawValue::NULL).to_owned();
            return Self::Response { id, outcome };
        };
        let Ok(method) = serde_json::from_str(method.get()) else {
            return refuse("`method` must be a string");
        };
        let params = envelope.params;
        if params.as_ref().is_some_and(|it| !it.get().starts_with('{')) {
            return Self::invalid(id, ErrorCode::INVALID_PARAMS, "`params` must be an object");
        }
        match id {
            Some(id) => Self::Request(RequestEnvelope {
                id: id.to_owned(),
                method,
                params: params.unwrap_or_else(|| to_raw(&json!({}))),
            }),
            None if envelope.id.is_some() => refuse("`id` must be a string or a number"),
            None => Self::Notification { method, params },
        }
    }
}

fn even_if_null<'de, D: Deserializer<'de>>(field: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

/// `json` has to be valid.
fn is_nested_too_deeply(json: &str) -> bool {
    // Counting is much quicker than following strings, and a long text has few brackets.
    let mut openings = memchr::memchr2_iter(b'[', b'{', json.as_bytes());
    if openings.nth(MAX_NESTING).is_none() {
        return false;
    }
    let mut depth = 0;
    let mut is_in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'[' | b'{' if depth == MAX_NESTING => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> Option<serde_json::Value> {
        match ClientPayload::parse(text.as_bytes()) {
            ClientPayload::Single(ClientMessage::Invalid(response)) => response.parse().ok(),
            _ => None,
        }
    }

    #[test]
    fn a_bad_message_gets_the_code_for_its_kind() {
        for (text, code) in [
            ("{", -32700),
            ("[1,", -32700),
            ("[]", -32600),
            ("7", -32600),
            (r#"{"id":1,"method":"ping"}"#, -32600),
            (r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, -32600),
            (r#"{"jsonrpc":"2.0","id":1,"method":4}"#, -32600),
            (
                r#"{"jsonrpc":"2.0","id":1,"method":"a","params":[]}"#,
                -32602,
            ),
        ] {
            assert_eq!(refusal(text).unwrap()["error"]["code"], code, "{text}");
        }
    }

    #[test]
    fn only_brackets_outside_strings_count_as_nesting() {
        for depth in 90..110 {
            let (open, close) = ("[".repeat(depth), "]".repeat(depth));
            let text = format!(
                r#"{{"jsonrpc":"2.0","id":1,"method":"a","params":{{"a":{open}"\"[[\\"{close}}}}}"#
            );
            assert_eq!(refusal(&text).is_some(), depth + 2 > MAX_NESTING, "{depth}");
        }
    }
}
