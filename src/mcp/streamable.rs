//! The streamable HTTP transport: each message is a POST, which the server answers with JSON or
//! with a stream of events. It keeps the session's headers, and never opens a second session.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use reqwest::header::HeaderMap;
use reqwest::{Method, Response};
use rmcp::model::ErrorCode;
use rmcp::transport::common::http_header::{
    HEADER_LAST_EVENT_ID, HEADER_MCP_PROTOCOL_VERSION, HEADER_SESSION_ID,
};
use tokio_util::sync::CancellationToken;

use super::handler::{Handler, ResponseSink, receive};
use super::message::{IncomingMessage, RequestId, RpcError, RpcRequest, RpcResult, split_batch};
use super::post::{one_way, send, without_body};
use super::{headers, sse};
use crate::check::Fault;
use crate::model::HttpCall;
use crate::transport::http::{
    ErrorResponse, HttpClient, HttpRequest, error_for_status, read_body, status_fault,
};
use crate::wire::Reason;

/// The wait before a stream is resumed, unless the server asks for a longer one.
const MIN_RESUME_DELAY: Duration = Duration::from_millis(250);
/// A server ends a stream right after its response, if it ends it at all.
const STREAM_END_TIMEOUT: Duration = Duration::from_millis(250);
/// Room for the JSON-RPC envelope around a result, on top of the request's limit.
const ENVELOPE_BYTES: usize = 4096;

pub(crate) struct StreamableTransport {
    http: HttpClient,
    call: HttpCall,
    /// What all POSTs have in common, so that the URL is not parsed for each.
    empty_post: OnceLock<Result<HttpRequest, Fault>>,
    handler: Arc<dyn Handler>,
    max_unsolicited_bytes: usize,
    /// The session's id and protocol version, which go with every message after `initialize`.
    session_headers: Mutex<HeaderMap>,
    is_closed: AtomicBool,
    /// Cancelled once the server has been told.
    closed: CancellationToken,
}

/// How far a stream of events has been read, so that it can be resumed.
struct StreamPosition {
    last_event_id: Option<String>,
    resume_delay: Duration,
}

impl StreamableTransport {
    /// Sends nothing yet.
    pub(crate) fn new(
        http: HttpClient,
        call: HttpCall,
        handler: Arc<dyn Handler>,
        max_unsolicited_bytes: usize,
    ) -> Self {
        Self {
            http,
            call,
            empty_post: OnceLock::new(),
            handler,
            max_unsolicited_bytes,
            session_headers: Mutex::default(),
            is_closed: AtomicBool::new(false),
            closed: CancellationToken::new(),
        }
    }

    fn session_headers(&self) -> MutexGuard<'_, HeaderMap> {
        self.session_headers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Records the revision that `initialize` agreed on.
    pub(crate) fn set_protocol_version(&self, version: &str) {
        let mut session_headers = self.session_headers();
        headers::insert(&mut session_headers, HEADER_MCP_PROTOCOL_VERSION, version);
    }

    fn in_session(&self, mut request: HttpRequest) -> HttpRequest {
        for (name, value) in &*self.session_headers() {
            request.headers.insert(name, value.clone());
        }
        request
    }

    fn post(&self, message: String, is_repeatable: bool) -> Result<HttpRequest, Fault> {
        let build = || without_body(&self.call, Method::POST);
        let mut request = self.empty_post.get_or_init(build).clone()?;
        request.body = Some(message);
        request.is_repeatable = is_repeatable;
        Ok(self.in_session(request))
    }

    /// Posts `message`, which is the text of `request`, and reads on until its response comes.
    pub(crate) async fn request(
        self: &Arc<Self>,
        id: RequestId,
        message: String,
        extra_headers: HeaderMap,
        request: &RpcRequest<'_>,
    ) -> RpcResult {
        let mut post = self.post(message, request.is_repeatable)?;
        post.headers.extend(extra_headers);
        let had_session = post.headers.contains_key(HEADER_SESSION_ID);
        let response = send(&self.http, &self.call, post).await?;
        // Some servers open a session even for a request that they refuse, and it has to be ended.
        if let Some(session_id) = response.headers().get(HEADER_SESSION_ID)
            && let Ok(session_id) = session_id.to_str()
        {
            headers::insert(&mut self.session_headers(), HEADER_SESSION_ID, session_id);
        }
        if !response.status().is_success() {
            let response = ErrorResponse::read(response).await;
            return Err(classify_error(response, had_session));
        }
        let max_bytes = request.max_response_bytes.saturating_add(ENVELOPE_BYTES);
        if sse::is_event_stream(&response) {
            let result = self.read_stream(response, Some(id), max_bytes).await?;
            return result.unwrap_or_else(|| {
                let summary = "the server ended its stream without an answer";
                Err(Fault::new(Reason::Unreachable, summary).into())
            });
        }
        let body = read_body(response, max_bytes).await?;
        // The only response in the body can only be to this request, whatever id it has.
        let mut responses = Vec::new();
        for message in split_batch(&body) {
            match receive(message, Some(id), &*self.handler, self).await {
                Some(response) if response.id == Some(id) => return response.result,
                other => responses.extend(other),
            }
        }
        if let (Some(only), true) = (responses.pop(), responses.is_empty()) {
            return only.result;
        }
        let fault = Fault::new(Reason::Error, "the answer is not MCP");
        Err(RpcError::Rejected(
            fault.with_evidence(String::from_utf8_lossy(&body)),
        ))
    }

    /// Opens the stream for messages that belong to no request, and reads it until it ends.
    pub(crate) async fn listen(self: &Arc<Self>) -> Result<(), RpcError> {
        let request = self.in_session(without_body(&self.call, Method::GET)?);
        let had_session = request.headers.contains_key(HEADER_SESSION_ID);
        let response = send(&self.http, &self.call, request).await?;
        if !response.status().is_success() {
            let response = ErrorResponse::read(response).await;
            return Err(classify_error(response, had_session));
        }
        self.read_stream(response, None, self.max_unsolicited_bytes)
            .await?;
        Ok(())
    }

    /// Passes a stream's messages to the handler until the response to `awaited` comes. Gives
    /// `None` if the stream ends for good before that.
    ///
    /// A server that gives its events ids may end a stream early, and expects to be asked for the
    /// rest with `Last-Event-ID`.
    async fn read_stream(
        self: &Arc<Self>,
        mut response: Response,
        awaited: Option<RequestId>,
        max_bytes: usize,
    ) -> Result<Option<RpcResult>, Fault> {
        let mut position = StreamPosition {
            last_event_id: None,
            resume_delay: MIN_RESUME_DELAY,
        };
        loop {
            let mut events = sse::events(response, move || max_bytes);
            while let Some(event) = events.next().await.transpose()? {
                position.advance(event.id, event.retry);
                let Some(data) = event.data else { continue };
                let mut result = None;
                for message in split_batch(data.as_bytes()) {
                    let received = receive(message, awaited, &*self.handler, self).await;
                    // A server that could not read the request cannot give its id.
                    if let Some(received) = received
                        && awaited.is_some()
                        && (received.id == awaited || (received.id.is_none() && result.is_none()))
                    {
                        result = Some(received.result);
                    }
                }
                if result.is_some() {
                    read_to_end(events);
                    return Ok(result);
                }
            }
            let Some(last_event_id) = &position.last_event_id else {
                return Ok(None);
            };
            tokio::time::sleep(position.resume_delay).await;
            let mut resume = self.in_session(without_body(&self.call, Method::GET)?);
            headers::insert(&mut resume.headers, HEADER_LAST_EVENT_ID, last_event_id);
            response = error_for_status(send(&self.http, &self.call, resume).await?).await?;
        }
    }

    /// Posts a notification or a response, which the server only acknowledges.
    pub(crate) async fn notify(
        &self,
        message: String,
        extra_headers: HeaderMap,
    ) -> Result<(), Fault> {
        let mut request = self.post(message, true)?;
        request.headers.extend(extra_headers);
        one_way(self.send_for_status(request)).await
    }

    /// Tells the server to forget the session, if it has opened one. A new one may follow.
    pub(crate) async fn end_session(&self) {
        if !self.has_session() {
            return;
        }
        if let Ok(request) = without_body(&self.call, Method::DELETE) {
            // A server need not allow this.
            let _ = one_way(self.send_for_status(self.in_session(request))).await;
        }
        self.session_headers().clear();
    }

    /// Sends a request without reading the body of its response.
    async fn send_for_status(&self, request: HttpRequest) -> Result<(), Fault> {
        let status = send(&self.http, &self.call, request).await?.status();
        if status.is_success() {
            return Ok(());
        }
        let summary = format!("the server refused a message with HTTP {}", status.as_u16());
        Err(status_fault(status.as_u16(), summary))
    }

    pub(crate) fn has_session(&self) -> bool {
        self.session_headers().contains_key(HEADER_SESSION_ID)
    }

    pub(crate) async fn closed(&self) {
        self.closed.cancelled().await;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub(crate) async fn close(&self) {
        let was_closed = self.is_closed.swap(true, Relaxed);
        if !was_closed {
            let _closed = self.closed.drop_guard_ref();
            self.end_session().await;
        }
    }
}

impl ResponseSink for StreamableTransport {
    fn send_response(&self, response: String) -> BoxFuture<'_, Result<(), Fault>> {
        Box::pin(self.notify(response, HeaderMap::new()))
    }
}

impl StreamPosition {
    fn advance(&mut self, event_id: Option<String>, retry_millis: Option<u64>) {
        if event_id.is_some() {
            self.last_event_id = event_id;
        }
        if let Some(millis) = retry_millis {
            self.resume_delay = Duration::from_millis(millis).max(MIN_RESUME_DELAY);
        }
    }
}

/// Lets a stream end by itself, without waiting for that. If it were dropped a moment too soon, its
/// connection would be closed, and the next request would have to open another.
fn read_to_end(mut events: sse::EventStream) {
    if !matches!(events.next().now_or_never(), Some(None)) {
        let reading = async move { while let Some(Ok(_)) = events.next().await {} };
        tokio::spawn(tokio::time::timeout(STREAM_END_TIMEOUT, reading));
    }
}

/// Says what an HTTP error status means for the request. `had_session` is whether the request
/// carried a session id.
fn classify_error(response: ErrorResponse, had_session: bool) -> RpcError {
    let error = split_batch(&response.body).find_map(|message| {
        match IncomingMessage::parse(message, None)? {
            IncomingMessage::Response(response) => response.result.err(),
            _ => None,
        }
    });
    let fault = response.into_fault();
    let is_header_mismatch =
        matches!(&error, Some(RpcError::Server(error)) if error.code == ErrorCode::HEADER_MISMATCH);
    // The specification asks for a 404 when a session is gone. Some servers send a 400, which only
    // its text tells from any other.
    let has_expired = match fault.status {
        Some(404) => had_session,
        Some(400) => {
            (mentions_session(fault.evidence()) && !is_header_mismatch)
                || (had_session && error.is_none())
        }
        _ => false,
    };
    if has_expired {
        return RpcError::SessionExpired(fault);
    }
    match (fault.status, error) {
        (Some(400 | 404 | 500), Some(error)) => error,
        (Some(400 | 404..=406 | 415 | 422 | 500 | 501), _) => RpcError::Rejected(fault),
        _ => RpcError::Failed(fault),
    }
}

fn mentions_session(body: &str) -> bool {
    let body = body.to_lowercase();
    body.contains("session") || body.contains("not initialized")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stream_outlives_its_answer_but_not_for_ever() {
        let (server, mut events) = tokio::sync::mpsc::unbounded_channel();
        read_to_end(
            futures_util::stream::poll_fn(move |context| events.poll_recv(context)).boxed(),
        );
        assert!(!server.is_closed());
        let closing = tokio::time::timeout(Duration::from_secs(60), server.closed());
        closing.await.unwrap();
    }
}
