//! One `tools/call` from start to end: finds its tool, routes it, and finishes and records it.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use rmcp::model::ErrorCode;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::attempt::OutgoingCall;
use super::breaker::CallOrigin;
use super::catalog::{Catalog, ServedConfig, WithheldTool};
use super::decisions;
use super::entry::CatalogEntry;
use super::learning::ServedCall;
use super::metrics::CallEnding;
use super::monitor::MonitorLink;
use super::outline::SEARCH_TOOL;
use super::records::{CallLog, CallRecord};
use super::results::{self, ToolResponse};
use super::route::CallRoute;
use super::search::search_tools;
use super::shared::SharedTools;
use super::wrapped::{self, MAX_QUOTED_NAME_CHARS};
use crate::gateway::caller::Caller;
use crate::gateway::calls::{error_result, finish_result, redact_json};
use crate::mcp::server::error_object;
use crate::mcp::to_raw;
use crate::sync::lock;
use crate::text::one_line;

/// How long a call for a tool that is not known waits for the sources that are still starting.
const STARTING_SOURCE_WAIT: Duration = Duration::from_secs(10);
/// A larger result is redacted and cut on another thread.
const MAX_INLINE_BYTES: usize = 128 << 10;

/// The parts of a request's `params` that decide where it goes.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolCallParams<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(borrow)]
    task: Option<&'a RawValue>,
    #[serde(borrow)]
    request_state: Option<&'a RawValue>,
}

/// Records a call when it is dropped, so also if the call is cancelled.
struct RecordedCall<'a> {
    log: &'a CallLog,
    trace_id: &'a str,
    skill: &'a str,
    called: Option<&'a CatalogEntry>,
    started: Instant,
    ending: CallEnding,
    stand_in: Option<&'a CatalogEntry>,
    arguments: Option<Value>,
    result: Option<Value>,
}

impl Drop for RecordedCall<'_> {
    fn drop(&mut self) {
        let time = self.started.elapsed();
        if let Some(called) = self.called {
            let has_failed_over = self
                .stand_in
                .is_some_and(|it| it.skill().plan.rollout.is_none());
            lock(&called.state)
                .counters
                .add(self.ending, time, has_failed_over);
        }
        let record = CallRecord {
            at: chrono::Utc::now(),
            skill: self.skill,
            outcome: self.ending.label(),
            ms: time.as_micros() as f64 / 1e3,
            trace_id: self.trace_id,
            answered_by: self.stand_in.map(CatalogEntry::id),
            arguments: self.arguments.take(),
            result: self.result.take(),
        };
        self.log.add(&record, time);
    }
}

/// What a name stands for.
enum NamedTool<'a> {
    Served(&'a Arc<CatalogEntry>),
    Withheld(&'a WithheldTool),
    /// The gateway's own `search_tools` or `call_tool`.
    Own,
    Unknown,
}

impl<'a> NamedTool<'a> {
    /// Inside a `call_tool`, a real tool comes before our own, and a skill's id will do too.
    fn find(catalog: &'a Catalog, name: &str, is_wrapped: bool) -> Self {
        if !is_wrapped && catalog.is_own_tool(name) {
            return Self::Own;
        }
        let mut served = catalog.by_name.get(name);
        if is_wrapped && served.is_none() {
            served = catalog.by_id.get(name).filter(|it| it.name.is_some());
        }
        if let Some(entry) = served {
            return Self::Served(entry);
        }
        let mut withheld = catalog.withheld.get(name);
        if is_wrapped && withheld.is_none() {
            withheld = catalog.withheld.values().find(|it| *it.id == *name);
        }
        match withheld {
            Some(tool) => Self::Withheld(tool),
            None if is_wrapped && name == SEARCH_TOOL => Self::Own,
            None => Self::Unknown,
        }
    }

    /// Whether no source that is still starting could change it.
    fn is_final(&self) -> bool {
        match self {
            Self::Served(_) | Self::Own => true,
            // A workflow is withheld until the servers of its steps have started.
            Self::Withheld(tool) => !tool.why.may_pass(),
            Self::Unknown => false,
        }
    }
}

/// Answers a `tools/call`. With `is_wrapped`, `params` were taken out of a `call_tool`.
pub(super) async fn call_tool(
    shared: &SharedTools,
    caller: &Caller,
    params: &RawValue,
    is_wrapped: bool,
) -> ToolResponse {
    let started = Instant::now();
    let Ok(request) = serde_json::from_str::<ToolCallParams>(params.get()) else {
        return Err(invalid_params(
            "`params` must be an object with the tool's `name`, once",
        ));
    };
    let name = &*request.name;
    let mut catalog = shared.state.borrow().catalog.clone();
    if !NamedTool::find(&catalog, name, is_wrapped).is_final() {
        catalog = Box::pin(wait_for_tool(shared, name, is_wrapped)).await;
    }
    let monitor = shared.monitor();
    monitor.ready().await;

    let (skill, called, withheld) = match NamedTool::find(&catalog, name, is_wrapped) {
        NamedTool::Served(called) => (called.id(), Some(called), None),
        NamedTool::Withheld(withheld) => (&*withheld.id, None, Some(withheld)),
        NamedTool::Own => return call_own_tool(shared, caller, params, &request).await,
        NamedTool::Unknown if is_wrapped => {
            let (name, catalog) = (name.to_owned(), catalog.clone());
            let explain = move || wrapped::unknown_tool_message(&name, &catalog);
            let message = tokio::task::spawn_blocking(explain).await;
            return Ok(error_result(&message.unwrap_or_default()));
        }
        NamedTool::Unknown => {
            let name = one_line(name, MAX_QUOTED_NAME_CHARS);
            return Err(invalid_params(&format!("Unknown tool: {name}")));
        }
    };
    let config = &catalog.config;
    let redacted = |json: &RawValue| {
        let value = serde_json::from_str(json.get()).unwrap_or_default();
        config.prober.redactor.value(&value)
    };
    let keeps_values = config.settings().record_values;
    let mut new_id = [0; 32];
    let trace_id = caller.trace_id().unwrap_or_else(|| {
        let _ = hex::encode_to_slice(rand::random::<[u8; 16]>(), &mut new_id);
        str::from_utf8(&new_id).unwrap_or_default()
    });
    let mut record = RecordedCall {
        log: &shared.log,
        trace_id,
        skill,
        called: called.map(|it| &**it),
        started,
        ending: CallEnding::Cancelled,
        stand_in: None,
        arguments: request.arguments.filter(|_| keeps_values).map(redacted),
        result: None,
    };
    let Some(called) = called else {
        record.ending = CallEnding::Denied;
        let message = withheld.map(|it| withheld_message(name, it, &catalog, &monitor));
        return Ok(error_result(&message.unwrap_or_default()));
    };

    let origin = CallOrigin::of(caller.key(), request.arguments.map_or("{}", RawValue::get));
    let route = CallRoute {
        call: OutgoingCall {
            config,
            upstreams: &shared.upstreams,
            monitor: &monitor,
            list: &shared.list,
            clock: shared.clock,
            caller,
            params,
            origin,
            trace_id,
            may_be_task: request.task.is_some(),
            is_wrapped,
        },
        catalog: &catalog,
        called,
        name,
        arguments: request.arguments,
        is_continuation: request.request_state.is_some(),
    };
    let routed = route.run().await;
    record.ending = routed.ending;
    record.stand_in = routed
        .answered_by
        .filter(|it| !Arc::ptr_eq(it, called))
        .map(|it| &**it);

    let response = match routed.response {
        Ok(mut result) => {
            if matches!(routed.ending, CallEnding::Ok) {
                let served = ServedCall {
                    entry: called,
                    arguments: request.arguments,
                    result: &result,
                    redactor: &config.prober.redactor,
                };
                shared
                    .learner
                    .note_call(caller, &served, shared.clock.now());
            }
            let answerer = routed.answered_by.and_then(|it| it.declared.mcp.as_ref());
            if answerer.is_some_and(|it| it.is_modern) && !caller.allows_any_structure() {
                result = results::for_older_client(result);
            }
            Ok(finish(result, called, config).await)
        }
        Err(error) => match redact_json(error.get(), &config.prober.redactor) {
            Cow::Borrowed(_) => Err(error),
            Cow::Owned(text) => {
                Err(RawValue::from_string(text).unwrap_or_else(|_| to_raw(&redacted(&error))))
            }
        },
    };
    if keeps_values {
        let (Ok(json) | Err(json)) = &response;
        record.result = Some(redacted(json));
    }
    response
}

/// The future is boxed because it recurses, and to keep that of a plain call small.
fn call_own_tool<'a>(
    shared: &'a SharedTools,
    caller: &'a Caller,
    params: &'a RawValue,
    request: &'a ToolCallParams<'a>,
) -> BoxFuture<'a, ToolResponse> {
    Box::pin(async move {
        if request.name == SEARCH_TOOL {
            return Ok(search_tools(shared, caller, request.arguments).await);
        }
        match wrapped::direct_params(params, request.arguments).await {
            Ok(direct) => call_tool(shared, caller, &direct, true).await,
            Err(message) => Ok(error_result(&message)),
        }
    })
}

/// The catalog, once it knows `name` or no source is left that could bring it.
async fn wait_for_tool(shared: &SharedTools, name: &str, is_wrapped: bool) -> Arc<Catalog> {
    let mut state = shared.state.clone();
    let waiting = state.wait_for(|state| {
        state.is_settled || NamedTool::find(&state.catalog, name, is_wrapped).is_final()
    });
    let _ = tokio::time::timeout(STARTING_SOURCE_WAIT, async { waiting.await.is_ok() }).await;
    shared.state.borrow().catalog.clone()
}

async fn finish(
    result: Box<RawValue>,
    called: &CatalogEntry,
    config: &ServedConfig,
) -> Box<RawValue> {
    let max_bytes = config.settings().max_result.0;
    if result.get().len() <= MAX_INLINE_BYTES.min(max_bytes) {
        let schema = called.output_schema.as_deref();
        return finish_result(result, schema, max_bytes, &config.prober.redactor);
    }
    let (schema, redactor) = (called.output_schema.clone(), config.prober.redactor.clone());
    let finishing = move || finish_result(result, schema.as_deref(), max_bytes, &redactor);
    let finished = tokio::task::spawn_blocking(finishing).await;
    finished.unwrap_or_else(|_| error_result("The call was carried out, but its result was lost."))
}

fn withheld_message(
    name: &str,
    tool: &WithheldTool,
    catalog: &Catalog,
    monitor: &MonitorLink,
) -> String {
    let mut alternatives = Vec::new();
    for entry in catalog.served(&tool.fallbacks) {
        if monitor.status(entry.id()).is_ok() && !lock(&entry.state).breaker.is_open() {
            alternatives.extend(entry.name.as_deref());
        }
    }
    format!(
        "`{name}` is unavailable, and was not called: it {}. {}",
        tool.why.describe(),
        decisions::advice(&alternatives)
    )
}

fn invalid_params(message: &str) -> Box<RawValue> {
    error_object(ErrorCode::INVALID_PARAMS, message)
}
