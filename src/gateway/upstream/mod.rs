//! The MCP servers behind the gateway, and each client's sessions with them.
//!
//! A `server` has a `slot` for each session, and a slot has one `link` after another. A link's
//! `inbox` takes what the server sends to the right client. `supervisor` keeps the lists of tools,
//! `forward` carries a request there and back, and `features` has all that is not a tool.

mod client;
mod features;
mod forward;
mod inbox;
mod link;
mod list_kind;
pub(super) mod listeners;
mod server;
mod slot;
mod subscribers;
mod supervisor;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

pub(super) use self::client::{ClientState, TrackedRequest};
pub(super) use self::forward::{RelayedRequest, TASKS_EXTENSION};
pub(super) use self::list_kind::{ListItem, ListKind};
use self::listeners::Listeners;
use self::server::ServerDefinition;
pub(super) use self::server::UpstreamServer;
pub(super) use self::subscribers::{ResourceSubscriber, ResourceSubscription};
use self::supervisor::ServerSupervisor;
pub(crate) use self::supervisor::{ServerTools, ToolLists};
use super::caller::Caller;
use crate::check::{Fault, Redactor};
use crate::config::{SkillBuilder, SourceOrigin};
use crate::mcp::server::Peer;
use crate::mcp::{RpcResult, fields, to_raw};
use crate::registry::Registry;
use crate::sync::lock;
use crate::transport::http::HttpClient;

/// One `tools/call` for a server.
pub(crate) struct UpstreamCall<'a> {
    pub server: &'a str,
    /// The server's own name for the tool.
    pub tool: &'a str,
    /// The request's `params` as the client wrote them. All but `name` is passed on.
    pub params: &'a RawValue,
    /// Repaired arguments, in place of those in `params`.
    pub arguments: Option<&'a RawValue>,
    pub input_schema: Option<&'a Value>,
    /// Sending it twice does no harm.
    pub is_repeatable: bool,
    /// It came through `call_tool`, so the client may not know that the tool runs only as a task.
    pub is_wrapped: bool,
    /// Progress starts it again, and it stands still while the client is being asked something.
    pub timeout: Duration,
    pub max_bytes: usize,
}

/// Whom the servers are run for.
pub(super) enum Audience {
    /// The client on stdio, whose own capabilities the servers are told.
    One(Arc<Peer>),
    Many,
}

/// All the servers. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Upstreams(Arc<SharedUpstreams>);

#[derive(Default)]
struct SharedUpstreams {
    state: Mutex<UpstreamsState>,
    lists: watch::Sender<ToolLists>,
    listeners: Arc<Listeners>,
    tasks: TaskTracker,
}

#[derive(Default)]
struct UpstreamsState {
    definitions: Vec<ServerDefinition>,
    /// Nothing runs without one.
    audience: Option<Audience>,
    /// In the order of the config.
    servers: Arc<[Arc<UpstreamServer>]>,
    http: HttpClient,
}

impl Upstreams {
    /// Starts the servers in the background as soon as the relay says whom they are for, and keeps
    /// their lists current.
    pub(crate) fn start(registry: &Registry, http: HttpClient) -> Self {
        let upstreams = Self::default();
        upstreams.reload(registry, http);
        upstreams
    }

    /// Follows a changed config, and keeps each server whose settings are the same.
    pub(crate) fn reload(&self, registry: &Registry, http: HttpClient) {
        let settings = &registry.settings;
        let http = http.with_logins(registry.login_store()).with_warm_writes();
        let mut definitions = Vec::new();
        for source in registry.sources.iter().filter(|source| source.is_enabled) {
            if let Ok(SourceOrigin::Server(endpoint)) = &source.origin {
                definitions.push(ServerDefinition {
                    name: source.name.clone(),
                    digest: source.connection_hash(),
                    endpoint: endpoint.clone(),
                    http: http.with_login_command(registry.login_command(source)),
                    start_timeout: source.start_timeout().0,
                    list_interval: SkillBuilder::new(settings).list_interval(source).0,
                    idle_timeout: settings.gateway.idle_timeout.0,
                    max_sessions: settings.gateway.max_clients as usize,
                });
            }
        }
        let mut state = lock(&self.0.state);
        state.definitions = definitions;
        state.http = http;
        self.reconcile(&mut state, true);
    }

    /// Starts the servers for `audience`, in place of any that ran for another.
    pub(super) fn serve(&self, audience: Audience) {
        let mut state = lock(&self.0.state);
        state.audience = Some(audience);
        self.reconcile(&mut state, false);
    }

    fn reconcile(&self, state: &mut UpstreamsState, may_keep: bool) {
        let only_client = match &state.audience {
            Some(Audience::One(peer)) => Some(peer),
            Some(Audience::Many) => None,
            None => return,
        };
        let mut old = state.servers.to_vec();
        let mut servers = Vec::new();
        for definition in &state.definitions {
            let is_same = |server: &Arc<UpstreamServer>| {
                server.name() == definition.name && server.definition.digest == definition.digest
            };
            if may_keep && let Some(index) = old.iter().position(is_same) {
                servers.push(old.swap_remove(index));
                continue;
            }
            let (listeners, tasks) = (self.0.listeners.clone(), self.0.tasks.clone());
            let server = UpstreamServer::new(definition.clone(), only_client, listeners, tasks);
            servers.push(server.clone());
            let lists = self.0.lists.clone();
            self.0.tasks.spawn(ServerSupervisor { server, lists }.run());
        }
        for server in old {
            server.main.stopped.cancel();
            let lists = &self.0.lists;
            lists.send_if_modified(|lists| lists.remove(server.name()).is_some());
            for method in [listeners::PROMPTS_CHANGED, listeners::RESOURCES_CHANGED] {
                self.0.listeners.announce(method, None);
            }
        }
        state.servers = servers.into();
    }

    pub(crate) fn tool_lists(&self) -> watch::Receiver<ToolLists> {
        self.0.lists.subscribe()
    }

    pub(super) fn servers(&self) -> Arc<[Arc<UpstreamServer>]> {
        lock(&self.0.state).servers.clone()
    }

    pub(super) fn listeners(&self) -> &Listeners {
        &self.0.listeners
    }

    pub(super) fn redactor(&self) -> Arc<Redactor> {
        lock(&self.0.state).http.redactor.clone()
    }

    /// Calls a tool in the caller's own session, and relays all that the server sends meanwhile.
    /// The fault of a call that surely did not reach the tool has `is_unsent` set. Dropping the
    /// future cancels the call. A result may be a task, or a request for input.
    pub(crate) async fn call_tool(&self, caller: &Caller, call: UpstreamCall<'_>) -> RpcResult {
        let servers = self.servers();
        let Some(server) = servers.iter().find(|server| server.name() == call.server) else {
            let fault = Fault::inconclusive("its server is no longer in the config");
            return Err(fault.unsent().into());
        };
        let name = to_raw(&call.tool);
        let mut params = fields(call.params).unwrap_or_default();
        params.insert("name", &name);
        if let Some(arguments) = call.arguments {
            params.insert("arguments", arguments);
        }
        let leaves_task_to_us =
            caller.is_modern() || (call.is_wrapped && !params.contains_key("task"));
        let needs_task = leaves_task_to_us && lock(&server.task_tools).contains(call.tool);
        let request = RelayedRequest {
            caller,
            method: "tools/call",
            params,
            input_schema: call.input_schema,
            is_repeatable: call.is_repeatable,
            timeout: call.timeout,
            max_bytes: call.max_bytes,
            needs_task,
        };
        let result = server.forward(&request).await?;
        if servers.len() > 1 {
            ClientState::of(caller.peer()).note_links(&result, call.server);
        }
        Ok(result)
    }

    /// Ends every session and process in good order.
    pub(crate) async fn close(&self) {
        let http = {
            let mut state = lock(&self.0.state);
            state.audience = None;
            for server in state.servers.iter() {
                server.main.stopped.cancel();
            }
            state.http.clone()
        };
        self.0.tasks.close();
        self.0.tasks.wait().await;
        http.finish_renewals().await;
    }
}
