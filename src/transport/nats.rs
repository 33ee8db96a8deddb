//! Calls a skill that is a NATS service, by one request and its reply.
//!
//! It uses a connection that it is given, and takes care that a failure of that connection is not
//! blamed on the service.

use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, Message, Request, RequestErrorKind};
use serde_json::Value;
use tokio::time::timeout;

use super::ReplyLimits;
use super::http::status_fault;
use crate::check::{Fault, Reply};
use crate::wire::Reason;

const SERVER_CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends `params` as JSON to `subject`, and waits for the reply.
pub(crate) async fn call(
    client: &Client,
    subject: &str,
    params: &Value,
    limits: ReplyLimits,
) -> Result<Reply, Fault> {
    if client.connection_state() != State::Connected {
        return Err(not_connected());
    }
    let connects_before = connect_count(client);
    let request = Request::new()
        .payload(params.to_string().into())
        .timeout(None);
    let sending = client.send_request(subject.to_owned(), request);
    match timeout(limits.timeout, sending).await {
        Ok(Ok(message)) => reply_in(message, subject, limits.max_bytes),
        Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
            let summary = format!("no service is subscribed to {subject}");
            Err(Fault::new(Reason::Unreachable, summary).unsent())
        }
        Ok(Err(error)) => Err(Fault::inconclusive(format!(
            "cannot send the NATS request: {error}"
        ))),
        // The silence is the service's only if the server answers, and no reconnect lost the reply.
        Err(_) if is_server_answering(client).await && connect_count(client) == connects_before => {
            Err(Fault::timeout(limits.timeout))
        }
        Err(_) => Err(not_connected()),
    }
}

/// The NATS service API (ADR-32) reports an error in two headers, with a code like HTTP's.
fn reply_in(message: Message, subject: &str, max_bytes: usize) -> Result<Reply, Fault> {
    let header = |name: &str| Some(message.headers.as_ref()?.get(name)?.as_str());
    if let Some(error) = header("Nats-Service-Error") {
        let code = header("Nats-Service-Error-Code")
            .and_then(|code| code.parse().ok())
            .unwrap_or(500);
        let summary = format!("service error {code} from {subject}");
        return Err(status_fault(code, summary).with_evidence(error));
    }
    if message.payload.len() > max_bytes {
        return Err(Fault::too_large(max_bytes));
    }
    Ok(Vec::from(message.payload).into())
}

pub(super) fn not_connected() -> Fault {
    Fault::inconclusive("skillwatch has no connection to NATS, so it cannot ask")
}

pub(super) fn connect_count(client: &Client) -> u64 {
    client.statistics().connects.load(Ordering::Relaxed)
}

/// Sends a request to a subject that nobody serves, which the server itself answers.
async fn is_server_answering(client: &Client) -> bool {
    let request = Request::new().timeout(Some(SERVER_CHECK_TIMEOUT));
    match client.send_request(client.new_inbox(), request).await {
        Ok(_) => true,
        Err(error) => error.kind() == RequestErrorKind::NoResponders,
    }
}
