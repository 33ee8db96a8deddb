//! Sends a client's request to a server, and translates between their eras on the way.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use super::client::ClientState;
use super::inbox::ActiveCall;
use super::link::{CancelOnDrop, ServerLink};
use super::server::{AcquiredLink, MAX_MESSAGE_BYTES, UpstreamServer};
use crate::check::Fault;
use crate::gateway::caller::Caller;
use crate::mcp::server::LogLevel;
use crate::mcp::{
    META_CLIENT_CAPABILITIES, META_CLIENT_INFO, META_PROTOCOL_VERSION, RawFields, RequestId,
    RpcError, RpcRequest, RpcResult, field, field_as, fields, to_raw, with_field,
};
use crate::sync::lock;

pub(crate) const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";
const META_LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_INPUT_ROUNDS: usize = 32;
/// The wait before a server is asked again that wanted no input, but only more time.
const EMPTY_ROUND_DELAY: Duration = Duration::from_millis(250);
const MIN_POLL_MILLIS: u64 = 100;
const MAX_POLL_MILLIS: u64 = 5000;

/// A request of a client, on its way to a server.
#[derive(Clone)]
pub(crate) struct RelayedRequest<'a> {
    pub caller: &'a Caller,
    pub method: &'a str,
    pub params: RawFields<'a>,
    pub input_schema: Option<&'a Value>,
    pub is_repeatable: bool,
    pub timeout: Duration,
    pub max_bytes: usize,
    /// An older server runs it only as a task, and the client cannot ask for one.
    pub needs_task: bool,
}

/// The fields by which a modern result says that it is not the last word.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct InterimResult<'a> {
    result_type: Option<String>,
    #[serde(borrow)]
    input_requests: Option<&'a RawValue>,
    #[serde(borrow)]
    request_state: Option<&'a RawValue>,
    task_id: Option<String>,
}

impl<'a> InterimResult<'a> {
    /// Most results are complete, and are not parsed to find that out.
    fn of(result: &'a RawValue) -> Self {
        let text = result.get();
        if !text.contains("\"input_required\"") && !text.contains("\"taskId\"") {
            return Self::default();
        }
        serde_json::from_str(text).unwrap_or_default()
    }
}

impl UpstreamServer {
    /// Gets a result that the caller's revision can take. Dropping the future cancels the request.
    pub(crate) async fn forward(self: &Arc<Self>, request: &RelayedRequest<'_>) -> RpcResult {
        let caller = request.caller;
        if request.needs_task {
            return Box::pin(self.run_as_older_task(request)).await;
        }
        let result = match self.send(request, false).await {
            Err(RpcError::Server(error)) if !caller.is_modern() && asks_for_tasks(error.data()) => {
                return Box::pin(self.run_as_modern_task(request)).await;
            }
            result => result?,
        };
        let result = match InterimResult::of(&result).result_type.as_deref() {
            Some("input_required") if !caller.takes_input_required() => {
                Box::pin(self.give_input(request, result.clone(), false)).await?
            }
            _ => result,
        };
        let task_id = if request.params.contains_key("task") {
            field(&result, "task").and_then(|task| field_as(task, "taskId"))
        } else if caller.is_modern() {
            InterimResult::of(&result).task_id
        } else {
            None
        };
        if let Some(id) = task_id {
            ClientState::of(caller.peer()).tasks.insert(id, self.name());
        }
        Ok(result)
    }

    /// Answers a modern server's `input_required` from the client, until it wants no more.
    async fn give_input(
        self: &Arc<Self>,
        request: &RelayedRequest<'_>,
        mut result: Box<RawValue>,
        takes_tasks: bool,
    ) -> RpcResult {
        for _ in 0..MAX_INPUT_ROUNDS {
            let interim = InterimResult::of(&result);
            if interim.result_type.as_deref() != Some("input_required") {
                return Ok(result);
            }
            let mut retry = request.clone();
            retry.params.remove("requestState");
            retry.params.remove("inputResponses");
            if let Some(state) = interim.request_state {
                retry.params.insert("requestState", state);
            }
            let answers = collect_answers(request.caller, interim.input_requests).await?;
            match &answers {
                Some(answers) => retry.params.insert("inputResponses", answers),
                None => sleep(EMPTY_ROUND_DELAY).await,
            }
            result = self.send(&retry, takes_tasks).await.map_err(after_start)?;
        }
        Err(Fault::unclear("the server keeps asking for input").into())
    }

    /// Runs a task in the way of revision 2025-11-25, and waits for its result.
    async fn run_as_older_task(self: &Arc<Self>, request: &RelayedRequest<'_>) -> RpcResult {
        let no_options = to_raw(&json!({}));
        let mut start = request.clone();
        start.params.insert("task", &no_options);
        let created = self.send(&start, false).await?;
        let Some(id) = field(&created, "task").and_then(|task| field(task, "taskId")) else {
            return Ok(created);
        };
        let mut unfinished = UnfinishedTask::new(self, request.caller, id);
        let waiting = request.about_task("tasks/result", id);
        let result = self.send(&waiting, false).await.map_err(after_start)?;
        unfinished.id = None;
        Ok(result)
    }

    /// Runs a task in the way of the extension, and polls for its result.
    async fn run_as_modern_task(self: &Arc<Self>, request: &RelayedRequest<'_>) -> RpcResult {
        let first = self.send(request, true).await?;
        let created = self.give_input(request, first, true).await?;
        let Some(id) = field(&created, "taskId") else {
            return Ok(created);
        };
        let mut unfinished = UnfinishedTask::new(self, request.caller, id);
        let started = Instant::now();
        while Instant::now() < deadline(request, started) {
            let poll = request.about_task("tasks/get", id);
            let task = self.send(&poll, true).await.map_err(after_start)?;
            let status: Option<&str> = field_as(&task, "status");
            if matches!(status, Some("completed" | "failed" | "cancelled")) {
                unfinished.id = None;
                return match (field(&task, "result"), field(&task, "error")) {
                    (Some(result), _) => Ok(result.to_owned()),
                    (_, Some(error)) => Err(RpcError::from_object(error.to_owned())),
                    _ => Err(Fault::inconclusive("its task was cancelled").into()),
                };
            }
            let questions = field(&task, "inputRequests");
            if let Some(answers) = collect_answers(request.caller, questions).await? {
                let mut update = request.about_task("tasks/update", id);
                update.params.insert("inputResponses", &answers);
                self.send(&update, true).await.map_err(after_start)?;
            }
            let millis: u64 = field_as(&task, "pollIntervalMs").unwrap_or_default();
            let millis = millis.clamp(MIN_POLL_MILLIS, MAX_POLL_MILLIS);
            sleep(Duration::from_millis(millis)).await;
        }
        Err(Fault::timeout(request.timeout).into())
    }

    /// Sends one request, and again in a new session if the server has forgotten the old one.
    async fn send(self: &Arc<Self>, request: &RelayedRequest<'_>, takes_tasks: bool) -> RpcResult {
        let mut may_renew = true;
        loop {
            let acquired = self.acquire(request.caller.peer()).await?;
            match send_in(&acquired, request, takes_tasks).await {
                Err(RpcError::SessionExpired(_)) if may_renew => may_renew = false,
                Err(RpcError::SessionExpired(fault)) => {
                    return Err(RpcError::SessionExpired(fault.unsent()));
                }
                // A listing shows whether the server has been replaced by one of another era.
                Err(RpcError::Rejected(fault)) => {
                    self.main.recipients.tools_changed.notify_one();
                    return Err(RpcError::Rejected(fault));
                }
                result => return result,
            }
        }
    }
}

impl<'r> RelayedRequest<'r> {
    /// The caller's own request, as one that may write.
    pub(crate) fn of(caller: &'r Caller) -> Self {
        let request = caller.request();
        Self {
            caller,
            method: &request.method,
            params: fields(&request.params).unwrap_or_default(),
            input_schema: None,
            is_repeatable: false,
            timeout: DEFAULT_TIMEOUT,
            max_bytes: MAX_MESSAGE_BYTES,
            needs_task: false,
        }
    }

    fn about_task<'a>(&'a self, method: &'a str, id: &'a RawValue) -> RelayedRequest<'a> {
        let mut params = RawFields::from_iter([("taskId", id)]);
        params.set("_meta", self.params.get("_meta"));
        RelayedRequest {
            method,
            params,
            input_schema: None,
            is_repeatable: method != "tasks/update",
            ..*self
        }
    }
}

/// Cancels a task that the gateway has started, if it is dropped before that ends.
struct UnfinishedTask<'a> {
    server: &'a Arc<UpstreamServer>,
    caller: &'a Caller,
    id: Option<&'a RawValue>,
}

impl<'a> UnfinishedTask<'a> {
    fn new(server: &'a Arc<UpstreamServer>, caller: &'a Caller, id: &'a RawValue) -> Self {
        let id = Some(id);
        Self { server, caller, id }
    }
}

impl Drop for UnfinishedTask<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id.map(RawValue::to_owned) else {
            return;
        };
        let (server, caller) = (self.server.clone(), self.caller.clone());
        tokio::spawn(async move {
            let call = RelayedRequest::of(&caller);
            let _ = server
                .send(&call.about_task("tasks/cancel", &id), true)
                .await;
        });
    }
}

/// An earlier step has reached the tool, so the call as a whole must not count as unsent.
fn after_start(mut error: RpcError) -> RpcError {
    if let RpcError::Failed(fault) | RpcError::SessionExpired(fault) = &mut error {
        fault.is_unsent = false;
    }
    error
}

/// Whether the `data` of an error says that the client has to take tasks.
fn asks_for_tasks(data: Option<&RawValue>) -> bool {
    let path = ["requiredCapabilities", "extensions", TASKS_EXTENSION];
    data.is_some_and(|data| path.into_iter().try_fold(data, field).is_some())
}

/// Puts all of `inputRequests` to the client. `None` if there are none.
async fn collect_answers(
    caller: &Caller,
    requests: Option<&RawValue>,
) -> Result<Option<Box<RawValue>>, Fault> {
    let mut asking = Vec::new();
    for (key, request) in requests.and_then(fields).unwrap_or_default() {
        asking.push(async move {
            let method: String = field_as(request, "method").unwrap_or_default();
            match caller.ask(&method, field(request, "params")).await {
                Ok(answer) => Ok((key, answer)),
                Err(error) => Err(Fault::inconclusive(
                    "it needs input that the client did not give",
                )
                .with_evidence(field_as::<String>(&error, "message").unwrap_or_default())),
            }
        });
    }
    let answers = BTreeMap::from_iter(try_join_all(asking).await?);
    Ok((!answers.is_empty()).then(|| to_raw(&answers)))
}

fn deadline(request: &RelayedRequest<'_>, started: Instant) -> Instant {
    let last_progress = request.caller.last_progress();
    last_progress.map_or(started, |at| at.max(started)) + request.timeout
}

/// Takes a call off its session's list, however it ends.
struct ListedCall<'a> {
    acquired: &'a AcquiredLink,
    id: RequestId,
}

impl Drop for ListedCall<'_> {
    fn drop(&mut self) {
        lock(&self.acquired.link.inbox.calls).remove(&self.id);
        self.acquired.slot.touch();
    }
}

async fn send_in(
    acquired: &AcquiredLink,
    request: &RelayedRequest<'_>,
    takes_tasks: bool,
) -> RpcResult {
    let (link, caller) = (&acquired.link, request.caller);
    let is_clients_alone = !link.is_shared() && !caller.is_modern();
    if let Some(level) = caller.log_level() {
        Box::pin(link.set_log_level(level, is_clients_alone)).await;
    }
    let id = link.session.next_id();
    // A token has to be unique in the server's session, which the client's own may not be.
    let token = request.params.get("_meta");
    let token = token.and_then(|meta| field_as::<Value>(meta, "progressToken"));
    let own_token = (token.is_some() && !is_clients_alone).then(|| json!(id));
    let params = translate(link, request, own_token.as_ref(), takes_tasks);
    let call = ActiveCall {
        caller: caller.clone(),
        progress_token: own_token.or(token),
    };
    lock(&link.inbox.calls).insert(id, call);
    link.inbox.call_began.notify_waiters();
    let _listed = ListedCall { acquired, id };
    let mut unanswered = CancelOnDrop {
        session: &link.session,
        id: Some(id),
    };
    let sent = RpcRequest {
        method: request.method,
        params: Some(&params),
        max_response_bytes: request.max_bytes,
        is_repeatable: request.is_repeatable,
        input_schema: request.input_schema,
    };
    let mut response = pin!(link.session.request(id, sent));
    let started = Instant::now();
    while Instant::now() < deadline(request, started) {
        if let Ok(result) = timeout_at(deadline(request, started), &mut response).await {
            unanswered.id = None;
            return result;
        }
    }
    // A server that is still busy with a write is left to finish it.
    if request.is_repeatable && !link.session.is_stateless() {
        tokio::spawn(link.clone().close_if_hung());
    }
    Err(Fault::timeout(request.timeout).into())
}

/// The parameters as the server's era has them.
fn translate(
    link: &ServerLink,
    request: &RelayedRequest<'_>,
    progress_token: Option<&Value>,
    takes_tasks: bool,
) -> Box<RawValue> {
    let caller = request.caller;
    if link.is_modern() == caller.is_modern() && progress_token.is_none() {
        return to_raw(&request.params);
    }
    let (capabilities, level);
    let progress_token = progress_token.map(to_raw);
    let mut params = request.params.clone();
    let mut meta = params.remove("_meta").and_then(fields).unwrap_or_default();
    if let Some(token) = &progress_token {
        meta.insert("progressToken", token);
    }
    if !link.is_modern() {
        for name in [
            META_PROTOCOL_VERSION,
            META_CLIENT_INFO,
            META_CLIENT_CAPABILITIES,
            META_LOG_LEVEL,
        ] {
            meta.remove(name);
        }
    } else if !caller.is_modern() {
        params.remove("task");
        capabilities = modern_capabilities(caller.capabilities(), takes_tasks);
        // An older client that has set no level expects what a server sends by default: all.
        level = to_raw(&caller.log_level().unwrap_or(LogLevel::Debug));
        meta.insert(META_CLIENT_INFO, &caller.peer().identity.info);
        meta.insert(META_CLIENT_CAPABILITIES, &capabilities);
        meta.insert(META_LOG_LEVEL, &level);
    }
    let meta = (!meta.is_empty()).then(|| to_raw(&meta));
    params.set("_meta", meta.as_deref());
    to_raw(&params)
}

fn modern_capabilities(older: &RawValue, takes_tasks: bool) -> Box<RawValue> {
    let no_settings = to_raw(&json!({}));
    let extensions = field(older, "extensions");
    if extensions.is_none() && !takes_tasks {
        return older.to_owned();
    }
    let tasks = takes_tasks.then_some(&*no_settings);
    let extensions = with_field(extensions.unwrap_or(&no_settings), TASKS_EXTENSION, tasks);
    with_field(older, "extensions", Some(&extensions))
}
