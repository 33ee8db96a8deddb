//! Takes each request of a client to the tools, or to the server that it is for.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use rmcp::model::ErrorCode;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::{interval, timeout};

use super::hello;
use super::lists::ClientView;
use super::rounds::{AskingCall, ParkedCalls};
use super::tickets::Tickets;
use crate::config::GatewaySettings;
use crate::gateway::caller::Caller;
use crate::gateway::calls::finish_result;
use crate::gateway::tools::Tools;
use crate::gateway::upstream::listeners::{LIST_CHANGES, Listener, SUBSCRIPTION_ID, TOOLS_CHANGED};
use crate::gateway::upstream::{
    Audience, ClientState, ListKind, RelayedRequest, TASKS_EXTENSION, Upstreams,
};
use crate::mcp::server::{
    ClientRequest, Peer, PeerKind, RpcOutcome, ServerDescription, Service, error_object,
    method_not_found,
};
use crate::mcp::{
    RpcError, RpcResult, check_argument_headers, field, field_as, to_raw, with_field,
};
use crate::sync::lock;

const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// How long a server may hold up a request that concerns all of them.
const BROADCAST_TIMEOUT: Duration = Duration::from_secs(3);
/// `tasks/result` waits until the task has ended.
const TASK_RESULT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const MAX_SUBSCRIPTIONS: usize = 1000;

pub(super) struct RelayService {
    tools: Tools,
    upstreams: Upstreams,
    settings: GatewaySettings,
    has_one_client: bool,
    parked: ParkedCalls,
    tickets: Tickets,
}

impl Service for RelayService {
    fn admit(&self, peer: &Arc<Peer>) {
        if self.has_one_client {
            self.upstreams.serve(Audience::One(peer.clone()));
        }
    }

    async fn describe(&self, is_modern: bool) -> ServerDescription {
        let redactor = self.upstreams.redactor();
        hello::describe(&self.upstreams.servers(), is_modern, &redactor).await
    }

    async fn answer(self: Arc<Self>, mut request: ClientRequest) -> RpcOutcome {
        if !request.is_modern() {
            self.listener_of(&request.peer);
            return self.route(&Caller::new(request)).await;
        }
        if !self.tickets.redeem(&mut request) {
            return Err(error_object(
                ErrorCode::INVALID_PARAMS,
                "this `taskId` or `requestState` is not known",
            ));
        }
        if let Some(state) = ParkedCalls::state_in(&request) {
            return self.parked.resume(&state, request).await;
        }
        let caller = Caller::new(request);
        let work = Box::pin(self.clone().answer_modern(caller.clone()));
        self.parked.run(AskingCall { caller, work }).await
    }

    fn on_notification(&self, peer: &Arc<Peer>, method: &str, params: Option<&RawValue>) {
        if method == "notifications/initialized" {
            self.listener_of(peer);
            return;
        }
        let servers = self.upstreams.servers();
        // Any other method could be a call in disguise, which no rule for tools would have seen.
        let is_unambiguous = servers.len() == 1 && method.starts_with("notifications/");
        if is_unambiguous || method == "notifications/roots/list_changed" {
            for server in servers.iter() {
                server.notify(peer, method, params);
            }
        }
    }

    fn metrics(&self) -> String {
        self.tools.metrics()
    }
}

impl RelayService {
    pub(super) fn new(
        tools: Tools,
        upstreams: Upstreams,
        settings: GatewaySettings,
        has_one_client: bool,
    ) -> Self {
        Self {
            tools,
            upstreams,
            settings,
            has_one_client,
            parked: ParkedCalls::default(),
            tickets: Tickets::default(),
        }
    }

    /// Tells clients when the tools change, and ends what has waited too long for a client.
    pub(super) async fn keep_up(&self) -> Infallible {
        let mut changes = self.tools.changes();
        let mut sweeps = interval(SWEEP_INTERVAL);
        loop {
            tokio::select! {
                Ok(()) = changes.changed() => self.upstreams.listeners().announce(TOOLS_CHANGED, None),
                _ = sweeps.tick() => {
                    self.parked.end_expired();
                    self.tickets.end_expired(self.settings.idle_timeout.0);
                }
            }
        }
    }

    /// The listener of an older client, which hears of every change once its handshake is over.
    fn listener_of<'a>(&self, peer: &'a Peer) -> &'a Arc<Listener> {
        let client = ClientState::of(peer);
        client.listener.get_or_init(|| {
            let listener = Arc::new(Listener {
                client_key: peer.key.clone(),
                outbox: peer.outbox.clone(),
                subscription_id: None,
                changes: LIST_CHANGES.map(|(_, method)| method).into(),
                held: Mutex::default(),
            });
            self.upstreams.listeners().add(&listener);
            client.ready.cancel();
            listener
        })
    }

    async fn answer_modern(self: Arc<Self>, caller: Caller) -> RpcOutcome {
        if caller.peer().kind != PeerKind::ModernHttp {
            return self.route(&caller).await;
        }
        if caller.request().method == "tools/call" {
            self.check_headers(caller.request()).await?;
        }
        let result = self.route(&caller).await?;
        Ok(self.tickets.issue(caller.peer(), result))
    }

    async fn check_headers(&self, call: &ClientRequest) -> Result<(), Box<RawValue>> {
        let schemas = self.tools.header_schemas().await;
        if !schemas.is_empty()
            && let Some(headers) = &call.headers
            && let Some(name) = field_as::<String>(&call.params, "name")
            && let Some(schema) = schemas.get(&name)
        {
            return check_argument_headers(headers, &call.params, schema);
        }
        Ok(())
    }

    async fn route(&self, caller: &Caller) -> RpcOutcome {
        let request = caller.request();
        match request.method.as_str() {
            "tools/call" => self.tools.call(caller, &request.params).await,
            "tools/list" => Ok(to_raw(&HashMap::from([("tools", self.tools.list().await)]))),
            // It is boxed so that the future of a tool call does not pay for its size.
            _ => Box::pin(self.relay(caller)).await,
        }
    }

    /// Answers all that is not about tools, and keeps the gateway's credentials out of the answer.
    async fn relay(&self, caller: &Caller) -> RpcOutcome {
        let servers = self.upstreams.servers();
        let view = ClientView {
            servers: &servers,
            peer: caller.peer(),
            naming: self.settings.names,
        };
        let method = caller.request().method.as_str();
        let result = match method {
            "prompts/list" => Ok(view.joined(ListKind::Prompts).await),
            "resources/list" => Ok(view.joined(ListKind::Resources).await),
            "resources/templates/list" => Ok(view.joined(ListKind::Templates).await),
            "tasks/list" => Ok(view.joined(ListKind::Tasks).await),
            "prompts/get" => get_prompt(view, caller).await,
            "resources/read" => read_resource(view, caller).await,
            "resources/subscribe" | "resources/unsubscribe" => self.subscribe(view, caller).await,
            "subscriptions/listen" => self.listen(view, caller).await,
            "completion/complete" => complete(view, caller).await,
            "logging/setLevel" => set_log_level(view, caller).await,
            "tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" => {
                ask_about_task(view, caller).await
            }
            _ => match view.only_server() {
                Some(server) => server.forward(&RelayedRequest::of(caller)).await,
                None => return Err(method_not_found()),
            },
        };
        let redactor = self.upstreams.redactor();
        let clean = |json, max_bytes| finish_result(json, None, max_bytes, &redactor);
        match result {
            Ok(result) if method == "tasks/result" => Ok(clean(result, self.settings.max_result.0)),
            Ok(result) => Ok(clean(result, usize::MAX)),
            Err(RpcError::Server(error)) => Err(clean(error.raw, usize::MAX)),
            Err(
                RpcError::Failed(fault)
                | RpcError::Rejected(fault)
                | RpcError::SessionExpired(fault),
            ) => Err(error_object(
                ErrorCode::INTERNAL_ERROR,
                &fault.message(&redactor),
            )),
        }
    }

    /// Begins or ends a subscription of an older client.
    async fn subscribe(&self, view: ClientView<'_>, caller: &Caller) -> RpcResult {
        let uri = text_param(&caller.request().params, "uri")?;
        let subscriptions = &ClientState::of(view.peer).subscriptions;
        if caller.request().method == "resources/unsubscribe" {
            lock(subscriptions).remove(&uri);
        } else if lock(subscriptions).len() >= MAX_SUBSCRIPTIONS {
            return Err(too_many_subscriptions());
        } else {
            let subscription = view.subscribe(&uri, self.listener_of(view.peer)).await?;
            lock(subscriptions).insert(uri, subscription);
        }
        Ok(to_raw(&json!({})))
    }

    /// Serves a `subscriptions/listen` until its client ends it.
    async fn listen(&self, view: ClientView<'_>, caller: &Caller) -> RpcResult {
        let request = caller.request();
        let filter: Value = field_as(&request.params, "notifications").unwrap_or_default();
        let mut agreed = json!({});
        let mut changes = Vec::new();
        for (name, method) in LIST_CHANGES
            .into_iter()
            .filter(|(it, _)| filter[it] == true)
        {
            agreed[name] = true.into();
            changes.push(method);
        }
        let listener = Arc::new(Listener {
            client_key: view.peer.key.clone(),
            outbox: request.stream.clone(),
            subscription_id: Some(request.id.clone()),
            changes,
            held: Mutex::new(Some(Vec::new())),
        });
        self.upstreams.listeners().add(&listener);
        let wanted = filter["resourceSubscriptions"].as_array();
        if wanted.is_some_and(|uris| uris.len() > MAX_SUBSCRIPTIONS) {
            return Err(too_many_subscriptions());
        }
        let (mut uris, mut subscriptions) = (Vec::new(), Vec::new());
        for uri in wanted.map_or(&[][..], Vec::as_slice) {
            if let Some(uri) = uri.as_str()
                && let Ok(subscription) = view.subscribe(uri, &listener).await
            {
                uris.push(uri);
                subscriptions.push(subscription);
            }
        }
        if wanted.is_some() {
            agreed["resourceSubscriptions"] = uris.into();
        }
        listener.acknowledge(&agreed);
        view.peer.ended.cancelled().await;
        Ok(to_raw(&json!({"_meta": {SUBSCRIPTION_ID: request.id}})))
    }
}

fn invalid_params(why: &str) -> RpcError {
    RpcError::from_object(error_object(ErrorCode::INVALID_PARAMS, why))
}

fn too_many_subscriptions() -> RpcError {
    invalid_params(&format!(
        "a client may subscribe to {MAX_SUBSCRIPTIONS} resources"
    ))
}

fn text_param(params: &RawValue, name: &str) -> Result<String, RpcError> {
    field_as(params, name).ok_or_else(|| invalid_params(&format!("`{name}` must be a string")))
}

async fn read_resource(view: ClientView<'_>, caller: &Caller) -> RpcResult {
    let uri = text_param(&caller.request().params, "uri")?;
    view.read_resource(caller, &uri).await
}

async fn get_prompt(view: ClientView<'_>, caller: &Caller) -> RpcResult {
    let name = text_param(&caller.request().params, "name")?;
    let located = view.locate_prompt(&name).await;
    let located = located.ok_or_else(|| invalid_params("there is no such prompt"))?;
    let own_name = to_raw(&located.key);
    let mut request = RelayedRequest::of(caller);
    request.params.insert("name", &own_name);
    request.is_repeatable = true;
    let result = located.server.forward(&request).await?;
    ClientState::of(view.peer).note_links(&result, located.server.name());
    Ok(result)
}

async fn complete(view: ClientView<'_>, caller: &Caller) -> RpcResult {
    let reference = field(&caller.request().params, "ref").unwrap_or(RawValue::NULL);
    let (key_field, located) = if field_as(reference, "type") == Some("ref/prompt".to_owned()) {
        let name = text_param(reference, "name")?;
        ("name", view.locate_prompt(&name).await)
    } else {
        let uri = text_param(reference, "uri")?;
        ("uri", view.locate_resource(&uri).await.into_iter().next())
    };
    let located = located.ok_or_else(|| invalid_params("no server has what `ref` names"))?;
    let reference = with_field(reference, key_field, Some(&to_raw(&located.key)));
    let mut request = RelayedRequest::of(caller);
    request.params.insert("ref", &reference);
    request.is_repeatable = true;
    match located.server.forward(&request).await {
        // The gateway has announced completions, which this server has not.
        Err(RpcError::Server(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {
            Ok(to_raw(&json!({"completion": {"values": []}})))
        }
        result => result,
    }
}

async fn set_log_level(view: ClientView<'_>, caller: &Caller) -> RpcResult {
    let level = field_as(&caller.request().params, "level");
    let level = level.ok_or_else(|| invalid_params("`level` is no log level"))?;
    *lock(&view.peer.log_level) = Some(level);
    let mut setting = Vec::new();
    for server in view.servers {
        setting.push(server.set_log_level(view.peer, level));
    }
    let _ = timeout(BROADCAST_TIMEOUT, join_all(setting)).await;
    Ok(to_raw(&json!({})))
}

/// A client can ask only about the tasks that its own calls have made.
async fn ask_about_task(view: ClientView<'_>, caller: &Caller) -> RpcResult {
    let extensions = field(caller.capabilities(), "extensions");
    if caller.is_modern()
        && extensions
            .and_then(|it| field(it, TASKS_EXTENSION))
            .is_none()
    {
        return Err(RpcError::from_object(to_raw(&json!({
            "code": ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY,
            "message": "the client has not declared the tasks extension",
            "data": {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}},
        }))));
    }
    let id = text_param(&caller.request().params, "taskId")?;
    let server = ClientState::of(view.peer).tasks.get(&id);
    let server = server.and_then(|name| view.server(&name));
    let server = server.ok_or_else(|| invalid_params("there is no such task"))?;
    let mut request = RelayedRequest::of(caller);
    request.is_repeatable = request.method != "tasks/update";
    if request.method == "tasks/result" {
        request.timeout = TASK_RESULT_TIMEOUT;
    }
    let result = server.forward(&request).await?;
    let of_tool = field(&result, "result").unwrap_or(&result);
    ClientState::of(view.peer).note_links(of_tool, server.name());
    Ok(result)
}
