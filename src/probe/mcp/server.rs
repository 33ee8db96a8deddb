//! One MCP server, whose single process or session is shared by the probes of all its tools.
//!
//! Sharing means that one tool can block or crash the server while another is being called. This
//! file keeps such a failure from being blamed on the other tool, and restarts a server that hangs.
//! It never sends a call twice if that call may have written something.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::sync::RwLock;
use tokio::time::timeout;

use super::concurrency::{ConcurrencyLimiter, Isolation, RequestPermit};
use super::connection::{AcquiredConnection, ConnectionManager, ServerConnection};
use super::faults::{blame_server, fault_of};
use super::handler::probe_identity;
use super::tools::{call_tool, check_assumption, check_callable, list_tools};
use crate::check::{Fault, Reply};
use crate::config::{McpEndpoint, SkillSource};
use crate::mcp::{Connector, RpcError, RpcRequest, Session, to_raw};
use crate::model::{Listing, ReadAssumption};
use crate::probe::call::{CallOptions, Timed, max_connection_age_for};
use crate::transport::http::{HttpClient, with_connect_time};
use crate::wire::Reason;

/// A local server mostly works on one request at a time, so a second would wait in its queue, and
/// that wait would be measured as latency.
const MAX_CONCURRENT_STDIO_REQUESTS: usize = 1;
const MAX_CONCURRENT_HTTP_REQUESTS: usize = 4;
const LIST_TIMEOUT: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// Probes have no use for a message that nobody asked for, so it gets little memory.
const MAX_UNSOLICITED_BYTES: usize = 64 << 10;

/// An MCP server that is started when it is first needed, and again when it has ended.
pub(crate) struct SupervisedMcpServer {
    /// A hash of the source's settings, by which a reload tells whether it can keep the server.
    pub digest: u64,
    connections: ConnectionManager,
    limiter: ConcurrencyLimiter,
    /// Each call that may write holds this for reading. It is taken for writing to end the server,
    /// which could otherwise leave such a call half done.
    shutdown_lock: RwLock<()>,
}

/// What the supervision needs to know about a request.
#[derive(Clone, Copy)]
struct RequestInfo<'a> {
    /// Its name in an error message.
    label: &'a str,
    /// The tool that it calls, which is empty for a listing.
    tool: &'a str,
    is_repeatable: bool,
}

/// What came of sending a request once.
struct SendOutcome<T> {
    timed: Timed<T>,
    other_cause: Option<OtherCause>,
}

/// Why a failure may not be the request's own.
enum OtherCause {
    /// The server had forgotten the session, and so did not act on the request.
    SessionExpired,
    /// Another request may have blocked or crashed the server.
    Interference,
}

impl SupervisedMcpServer {
    /// Starts nothing yet. `list_interval` is how often the server's tools are listed.
    pub(crate) fn new(
        source: &SkillSource,
        endpoint: McpEndpoint,
        list_interval: Duration,
        http: HttpClient,
    ) -> Self {
        let max_concurrent = match endpoint {
            McpEndpoint::Stdio(_) => MAX_CONCURRENT_STDIO_REQUESTS,
            McpEndpoint::Http(_) => MAX_CONCURRENT_HTTP_REQUESTS,
        };
        let connector = Connector {
            endpoint,
            http: http.with_max_connection_age(max_connection_age_for(list_interval)),
            identity: probe_identity(),
            start_timeout: source.start_timeout().0,
            max_unsolicited_bytes: MAX_UNSOLICITED_BYTES,
        };
        Self {
            digest: source.connection_hash(),
            connections: ConnectionManager::new(connector, list_interval),
            limiter: ConcurrencyLimiter::new(max_concurrent),
            shutdown_lock: RwLock::default(),
        }
    }

    /// Asks the server for its tools.
    pub(crate) async fn list(&self) -> Result<Arc<Listing>, Fault> {
        let info = RequestInfo {
            label: "tools/list",
            tool: "",
            is_repeatable: true,
        };
        let list = |acquired: AcquiredConnection| async move {
            if !acquired.is_new {
                self.refresh_listing(&acquired.connection).await?;
            }
            Ok(acquired.connection.listing())
        };
        let timed = self.supervise(info, list).await;
        timed.result.map_err(blame_server)
    }

    async fn refresh_listing(&self, connection: &ServerConnection) -> Result<(), RpcError> {
        let changes = connection.handler.announced_changes.load(Relaxed);
        let listed = list_tools(
            &connection.session,
            LIST_TIMEOUT,
            Some(connection.listing()),
        )
        .await;
        // The server may have been replaced by one of another era, which a new handshake will find.
        if matches!(listed, Err(RpcError::Server(_) | RpcError::Rejected(_))) {
            let _no_writes = self.shutdown_lock.write().await;
            connection.session.close().await;
        }
        connection.set_listing(listed?);
        connection.handler.listed_changes.store(changes, Relaxed);
        Ok(())
    }

    /// Calls a tool, unless the server's current listing shows that it should not be called.
    pub(crate) async fn call(
        &self,
        tool: &str,
        params: &Value,
        options: &CallOptions<'_>,
    ) -> Timed<Reply> {
        let info = RequestInfo {
            label: "the call",
            tool,
            is_repeatable: options.is_repeatable,
        };
        let call = |acquired: AcquiredConnection| async move {
            let ServerConnection {
                session, handler, ..
            } = &*acquired.connection;
            if matches!(options.read_assumption, ReadAssumption::Made(_))
                && handler.announced_changes.load(Relaxed) != handler.listed_changes.load(Relaxed)
            {
                Box::pin(self.refresh_listing(&acquired.connection)).await?;
            }
            let listing = acquired.connection.listing();
            let declared = check_callable(&listing, tool, options.annotations)?;
            if let ReadAssumption::Made(judged) = options.read_assumption {
                check_assumption(declared, judged)?;
            }
            (options.before_send)()?;
            call_tool(session, handler, tool, params, declared, options).await
        };
        self.supervise(info, call).await
    }

    /// Sends a request that only reads, if the server has the `capability` for it. The result is
    /// null if it has not, or if the request fails.
    pub(crate) async fn ask(
        &self,
        capability: &str,
        method: &str,
        params: Value,
        before_send: &(dyn Fn() -> Result<(), Fault> + Sync),
    ) -> Value {
        let info = RequestInfo {
            label: method,
            tool: method,
            is_repeatable: true,
        };
        let params = &to_raw(&params);
        let ask = |acquired: AcquiredConnection| async move {
            let session = &acquired.connection.session;
            let parse = |json: &str| serde_json::from_str::<Value>(json).unwrap_or_default();
            if parse(session.handshake().result.get())["capabilities"][capability].is_null() {
                return Ok(Value::Null);
            }
            before_send()?;
            let request = RpcRequest::read_only(method, params);
            Ok(parse(
                session.request_within(request, PING_TIMEOUT).await?.get(),
            ))
        };
        self.supervise(info, ask).await.result.unwrap_or_default()
    }

    /// Ends the server for good, so that no later call starts it again.
    pub(crate) async fn close(&self) {
        self.connections.stop_connecting();
        self.disconnect().await;
    }

    /// Ends the server once no call that may write is under way. The next call starts it again.
    pub(crate) async fn disconnect(&self) {
        let _no_writes = self.shutdown_lock.write().await;
        self.connections.disconnect().await;
    }

    /// Whether there is a process or a session to end.
    pub(crate) fn is_connected(&self) -> bool {
        self.connections.is_connected()
    }

    /// Whether it is reached over HTTP with nothing that could be a login.
    pub(crate) fn lacks_credentials(&self) -> bool {
        matches!(self.connections.endpoint(), McpEndpoint::Http(call) if !call.has_credentials())
    }

    /// Sends a request. If it fails for what may be another's fault, it is sent once more where
    /// that is safe.
    async fn supervise<T, F>(
        &self,
        info: RequestInfo<'_>,
        request: impl Fn(AcquiredConnection) -> F,
    ) -> Timed<T>
    where
        F: Future<Output = Result<T, RpcError>>,
    {
        let first = self.send_once(info, Isolation::Shared, &request).await;
        let timed = match first.other_cause {
            None => first.timed,
            Some(OtherCause::SessionExpired) => {
                let second = self.send_once(info, Isolation::Shared, &request).await;
                second.timed
            }
            Some(OtherCause::Interference) if info.is_repeatable => {
                let second = self.send_once(info, Isolation::Exclusive, &request).await;
                // Working alone shows that the server cannot keep requests apart.
                if second.timed.result.is_ok() {
                    self.limiter.start_serial_mode();
                }
                second.timed
            }
            Some(OtherCause::Interference) => {
                self.limiter.start_serial_mode();
                let summary =
                    "another tool may have blocked or crashed its server; it is next called alone";
                Timed {
                    result: Err(Fault::inconclusive(summary)),
                    latency: first.timed.latency,
                }
            }
        };
        let timed_out = matches!(&timed.result, Err(fault) if fault.reason == Reason::Timeout);
        self.limiter.record_outcome(info.tool, timed_out);
        timed
    }

    async fn send_once<T, F>(
        &self,
        info: RequestInfo<'_>,
        isolation: Isolation,
        request: &impl Fn(AcquiredConnection) -> F,
    ) -> SendOutcome<T>
    where
        F: Future<Output = Result<T, RpcError>>,
    {
        let mut permit = self.limiter.acquire(info.tool, isolation).await;
        let no_shutdown = if info.is_repeatable {
            None
        } else {
            Some(self.shutdown_lock.read().await)
        };
        let acquired = match self.connections.acquire().await {
            Ok(acquired) => acquired,
            Err(fault) => {
                return SendOutcome {
                    timed: Timed::not_sent(fault.unsent()),
                    other_cause: None,
                };
            }
        };
        let started = Instant::now();
        let (result, connect_time) = {
            // Each wrapper would otherwise hold a copy of it.
            let sending = pin!(request(acquired.clone()));
            with_connect_time(permit.run(sending)).await
        };
        drop(no_shutdown);

        let has_expired = matches!(result, Err(RpcError::SessionExpired(_)));
        let timed = Timed {
            result: result.map_err(|error| fault_of(error, info.label)),
            latency: started.elapsed().saturating_sub(connect_time),
        };
        let failure = timed.result.as_ref().err().map(|fault| fault.reason);
        let session = &acquired.connection.session;
        let other_cause = if has_expired {
            Some(OtherCause::SessionExpired)
        } else if self.may_be_interference(failure, session, &permit).await {
            Some(OtherCause::Interference)
        } else {
            None
        };
        SendOutcome { timed, other_cause }
    }

    /// Whether another request may have caused the `failure`, if there was one. A server that turns
    /// out to hang as a whole is ended here.
    async fn may_be_interference(
        &self,
        failure: Option<Reason>,
        session: &Session,
        permit: &RequestPermit<'_>,
    ) -> bool {
        match failure {
            Some(Reason::Timeout) if is_responsive(session).await => permit.may_have_queued(),
            Some(Reason::Timeout) => {
                self.end_hung_server(session).await;
                permit.has_overlapped()
            }
            // On a shared stream, the reply that was too large may have been another request's.
            Some(Reason::TooLarge) => permit.has_overlapped(),
            Some(_) if session.is_closed() => permit.has_overlapped(),
            _ => {
                permit.record_answer();
                false
            }
        }
    }

    /// Waits for the calls that may write. If there were any, they may have been all that kept the
    /// server busy, so it gets another chance to answer.
    async fn end_hung_server(&self, session: &Session) {
        let was_writing = self.shutdown_lock.try_write().is_err();
        let _no_writes = self.shutdown_lock.write().await;
        if !was_writing || !is_responsive(session).await {
            session.close().await;
        }
    }
}

/// Any answer to a ping will do, even an error.
async fn is_responsive(session: &Session) -> bool {
    match timeout(PING_TIMEOUT, session.ping()).await {
        Ok(Err(RpcError::Failed(_))) | Err(_) => false,
        Ok(_) => true,
    }
}
