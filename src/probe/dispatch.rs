//! The one place where a [`Call`] is sent over its transport. Probes, workflow steps and searches
//! for parameters all come through here.
//!
//! It knows nothing of the skill that a call belongs to, and does not read the reply.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::call::{CallOptions, Timed};
use super::mcp::SupervisedMcpServer;
use crate::check::{Fault, Reply};
use crate::model::Call;
use crate::transport::functions::{FunctionLink, RESTART_TIME};
use crate::transport::http::{self, HttpClient, HttpRequest};
use crate::transport::{ReplyLimits, command, nats};

/// How often a function that may be restarting is tried again.
const RESTART_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The clients and servers through which calls go out.
#[derive(Clone, Copy)]
pub(crate) struct Dispatcher<'a> {
    pub http: &'a HttpClient,
    /// `Err` says why there is no connection.
    pub nats: &'a Result<async_nats::Client, String>,
    pub functions: Option<&'a FunctionLink>,
    /// By the name of their source.
    pub mcp_servers: &'a HashMap<String, Arc<SupervisedMcpServer>>,
}

impl<'a> Dispatcher<'a> {
    /// Sends one call with `params`, and gives its reply and latency.
    pub(crate) async fn send(
        self,
        call: &Call,
        params: &Value,
        options: &CallOptions<'_>,
    ) -> Timed<Reply> {
        self.try_send(call, params, options)
            .await
            .unwrap_or_else(Timed::not_sent)
    }

    /// Gives `Err` if the call could not even be made.
    async fn try_send(
        self,
        call: &Call,
        params: &Value,
        options: &CallOptions<'_>,
    ) -> Result<Timed<Reply>, Fault> {
        // Every probe's future is as large as the largest branch, so all but HTTP are boxed.
        match call {
            Call::Http(call) => {
                let mut request = HttpRequest::from_call(call, params, options.is_repeatable)?;
                request.follows_redirects = options.follows_redirects;
                if let Some(max_age) = options.max_connection_age {
                    request.max_connection_age = max_age;
                }
                self.http.prepare(&request).await?;
                (options.before_send)()?;
                let calling = pin!(http::call(self.http, request, options.limits));
                Ok(Timed::measure(calling).await)
            }
            Call::Command(call) => {
                let filled = call.with_params(params).map_err(Fault::inconclusive)?;
                let call = filled.as_deref().unwrap_or(call);
                (options.before_send)()?;
                let calling = Box::pin(command::call(call, params, options.limits));
                Ok(Timed::measure(calling).await)
            }
            Call::Nats { subject } => {
                (options.before_send)()?;
                let calling = Box::pin(async {
                    let client = self.nats.as_ref().map_err(Fault::inconclusive)?;
                    nats::call(client, subject, params, options.limits).await
                });
                Ok(Timed::measure(calling).await)
            }
            Call::Function { subject, .. } => {
                let link = self.function_link()?;
                (options.before_send)()?;
                Box::pin(call_function(link, subject, params, options.limits)).await
            }
            Call::Mcp { server, tool } => {
                let server = self.mcp_server(server)?;
                Ok(Box::pin(server.call(tool, params, options)).await)
            }
        }
    }

    /// The connection to announced functions, which a reload may have removed.
    pub(crate) fn function_link(self) -> Result<&'a FunctionLink, Fault> {
        self.functions
            .ok_or_else(|| Fault::inconclusive("no source lists announced functions any more"))
    }

    /// The server of the source `name`, which a reload may have removed.
    pub(crate) fn mcp_server(self, name: &str) -> Result<&'a SupervisedMcpServer, Fault> {
        match self.mcp_servers.get(name) {
            Some(server) => Ok(server),
            None => Err(Fault::inconclusive(format!(
                "the server `{name}` is no longer configured"
            ))),
        }
    }
}

/// A call that finds no instance was not delivered, so it is safe to send again even for a function
/// that writes. It waits out a restart in that way, which is not counted as latency.
async fn call_function(
    link: &FunctionLink,
    subject: &str,
    params: &Value,
    limits: ReplyLimits,
) -> Result<Timed<Reply>, Fault> {
    let started = Instant::now();
    loop {
        let client = link.client().await?;
        let timed = Timed::measure(nats::call(client, subject, params, limits)).await;
        if !timed.result.as_ref().is_err_and(|fault| fault.is_unsent) {
            return Ok(timed);
        }
        if !link.has_heard(subject) {
            let why = "it is being replaced, or has yet to reconnect to NATS";
            return Err(Fault::inconclusive(why).unsent());
        }
        if started.elapsed() >= RESTART_TIME {
            return Ok(timed);
        }
        tokio::time::sleep(RESTART_POLL_INTERVAL).await;
    }
}
