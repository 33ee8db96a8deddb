//! What both transports do with a message: answer what the protocol itself defines, and hand the
//! rest to the service.

use std::sync::Arc;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, join_all, ready};
use rmcp::model::{ErrorCode, ProtocolVersion};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::envelope::{ClientMessage, RpcOutcome, error_object, method_not_found, response_text};
use super::outbox::ClientOutbox;
use super::peer::{Peer, PeerKind};
use super::request::{ClientRequest, RequestMeta, is_older};
use crate::mcp::fields::RawFields;
use crate::mcp::message::{field, field_as, fields, to_raw, with_field};
use crate::sync::lock;

/// The requests that one client may have under way.
const MAX_RUNNING: usize = 1000;

/// The methods that the modern revision no longer has.
const REMOVED_METHODS: &[&str] = &[
    "initialize",
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
    "tasks/result",
    "tasks/list",
];
/// The methods whose results need caching hints in the modern revision.
const CACHEABLE_METHODS: &[&str] = &[
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
];

/// What is served.
pub(crate) trait Service: Send + Sync + 'static {
    /// Learns of a new client, before its first request.
    fn admit(&self, peer: &Arc<Peer>);

    fn describe(&self, is_modern: bool) -> impl Future<Output = ServerDescription> + Send;

    /// Dropping the future cancels the request.
    fn answer(self: Arc<Self>, request: ClientRequest) -> impl Future<Output = RpcOutcome> + Send;

    fn on_notification(&self, peer: &Arc<Peer>, method: &str, params: Option<&RawValue>);

    /// The text of `/metrics`.
    fn metrics(&self) -> String;
}

/// What a server says of itself.
pub(crate) struct ServerDescription {
    pub info: Value,
    pub capabilities: Value,
    pub instructions: Option<String>,
}

/// The response to a message or a batch.
pub(super) struct ResponseText {
    pub text: String,
    pub error_code: Option<ErrorCode>,
}

/// Gives `None` if no response is due, as for a request that was cancelled.
pub(super) type Responding = BoxFuture<'static, Option<ResponseText>>;

impl ResponseText {
    pub(super) fn of(id: &RawValue, outcome: &RpcOutcome) -> Self {
        let error = outcome.as_ref().err();
        Self {
            text: response_text(id, outcome),
            error_code: error.and_then(|error| field_as(error, "code")),
        }
    }

    pub(super) fn at_once(self) -> Responding {
        Box::pin(ready(Some(self)))
    }
}

/// Takes in any message of a known client.
pub(super) fn take_message<S: Service>(
    service: &Arc<S>,
    peer: &Arc<Peer>,
    message: ClientMessage,
    stream: &Arc<ClientOutbox>,
) -> Responding {
    match message {
        ClientMessage::Request(envelope) => {
            return match RequestMeta::parse(&envelope.params) {
                Ok(meta) => {
                    let request = ClientRequest::new(peer.clone(), envelope, meta, stream.clone());
                    start_request(service, request)
                }
                Err(error) => ResponseText::of(&envelope.id, &Err(error)).at_once(),
            };
        }
        ClientMessage::Invalid(text) => {
            let error_code = Some(ErrorCode::INVALID_REQUEST);
            return ResponseText { text, error_code }.at_once();
        }
        ClientMessage::Response { id, outcome } => peer.take_response(&id, outcome),
        ClientMessage::Notification { method, params } if method == "notifications/cancelled" => {
            if let Some(id) = params.as_deref().and_then(|it| field(it, "requestId"))
                && let Some(request) = lock(&peer.running).get(id.get())
            {
                request.abort();
            }
        }
        ClientMessage::Notification { method, params } => {
            service.on_notification(peer, &method, params.as_deref());
        }
    }
    Box::pin(ready(None))
}

/// Takes in a batch, whose responses go back together.
pub(super) fn take_batch<S: Service>(
    service: &Arc<S>,
    peer: &Arc<Peer>,
    messages: Vec<ClientMessage>,
    stream: &Arc<ClientOutbox>,
) -> Responding {
    let take = |message| take_message(service, peer, message, stream);
    let all = join_all(messages.into_iter().map(take));
    Box::pin(async {
        let texts: Vec<_> = all.await.into_iter().flatten().map(|it| it.text).collect();
        (!texts.is_empty()).then(|| ResponseText {
            text: format!("[{}]", texts.join(",")),
            error_code: None,
        })
    })
}

/// The request can be cancelled from this call on, and not only once the future has been polled.
pub(super) fn start_request<S: Service>(service: &Arc<S>, request: ClientRequest) -> Responding {
    let (handle, registration) = AbortHandle::new_pair();
    // Without a session, closing the connection is the only way to cancel, and ids may repeat.
    if request.peer.kind != PeerKind::ModernHttp {
        let mut running = lock(&request.peer.running);
        if running.len() >= MAX_RUNNING {
            let why = format!("{MAX_RUNNING} requests of this client are under way already");
            let error = error_object(ErrorCode::INTERNAL_ERROR, &why);
            return ResponseText::of(&request.id, &Err(error)).at_once();
        }
        running.insert(request.id.get().into(), handle);
    }
    let running = RunningRequest {
        peer: request.peer.clone(),
        id: request.id.clone(),
    };
    let service = service.clone();
    Box::pin(async move {
        let running = running;
        let outcome = Abortable::new(answer(service, request), registration).await;
        Some(ResponseText::of(&running.id, &outcome.ok()?))
    })
}

struct RunningRequest {
    peer: Arc<Peer>,
    id: Box<RawValue>,
}

impl Drop for RunningRequest {
    fn drop(&mut self) {
        lock(&self.peer.running).remove(self.id.get());
    }
}

async fn answer<S: Service>(service: Arc<S>, request: ClientRequest) -> RpcOutcome {
    let method = request.method.as_str();
    let is_modern = request.is_modern();
    if is_modern {
        request.meta.check_modern()?;
    }
    let is_cacheable = CACHEABLE_METHODS.contains(&method);
    let outcome = match method {
        _ if is_modern && REMOVED_METHODS.contains(&method) => Err(method_not_found()),
        "server/discover" | "subscriptions/listen" if !is_modern => Err(method_not_found()),
        "initialize" | "server/discover" => Ok(hello(service.describe(is_modern).await, &request)),
        "ping" => Ok(to_raw(&json!({}))),
        _ => service.answer(request).await,
    };
    match outcome {
        Ok(result) if is_modern => Ok(modern_result(result, is_cacheable)),
        Err(error)
            if is_modern && field_as(&error, "code") == Some(ErrorCode::RESOURCE_NOT_FOUND) =>
        {
            Err(with_field(
                &error,
                "code",
                Some(&to_raw(&ErrorCode::INVALID_PARAMS)),
            ))
        }
        outcome => outcome,
    }
}

/// The result of `initialize` or `server/discover`.
fn hello(description: ServerDescription, request: &ClientRequest) -> Box<RawValue> {
    let mut result = json!({"capabilities": description.capabilities});
    if let Some(instructions) = description.instructions {
        result["instructions"] = instructions.into();
    }
    if request.is_modern() {
        result["supportedVersions"] = json!(ProtocolVersion::KNOWN_VERSIONS);
        result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": description.info});
    } else {
        result["protocolVersion"] = match field_as::<String>(&request.params, "protocolVersion") {
            Some(version) if is_older(&version) => version.into(),
            _ => json!(ProtocolVersion::LATEST_WITH_INITIALIZE),
        };
        result["serverInfo"] = description.info;
    }
    to_raw(&result)
}

/// Adds the fields that the modern revision requires, where a result lacks them.
fn modern_result(result: Box<RawValue>, is_cacheable: bool) -> Box<RawValue> {
    let Some(present) = fields(&result) else {
        return result;
    };
    let result_type = present.get("resultType").map(|it| it.get());
    let mut defaults = vec![("resultType", to_raw(&"complete"))];
    if is_cacheable && result_type.is_none_or(|it| it == "\"complete\"") {
        defaults.extend([("ttlMs", to_raw(&0)), ("cacheScope", to_raw(&"private"))]);
    }
    defaults.retain(|(name, _)| !present.contains_key(name));
    if defaults.is_empty() {
        return result;
    }
    let added = defaults
        .iter()
        .map(|(name, value)| ((*name).into(), &**value));
    to_raw(&RawFields::from_iter(added.chain(present)))
}
