//! Carries a request to the daemon's event loop over a channel, and its response back.
//!
//! The control socket, the HTTP server and the relay between nodes all come through here. It knows
//! the loop only as the other end of that channel.

use tokio::sync::{mpsc, oneshot};

use super::{ControlRequest, ControlResponse, Overview};

/// The loop makes this many records at a time, so that a look at a large fleet delays no probe.
pub(crate) const MAX_RECORDS_PER_QUERY: usize = 200;

/// A request on its way to the loop.
pub(crate) struct Query {
    pub request: ControlRequest,
    pub reply: oneshot::Sender<ControlResponse>,
}

/// Sends the loop one request as it is. `None` means that the daemon is stopping.
pub(crate) async fn send_query(
    queries: &mpsc::Sender<Query>,
    request: ControlRequest,
) -> Option<ControlResponse> {
    let (reply, response) = oneshot::channel();
    queries.send(Query { request, reply }).await.ok()?;
    response.await.ok()
}

/// Gets the response to any request, from inside the daemon's process. An overview is put together
/// from several small queries. `None` means that the daemon is stopping.
pub(crate) async fn ask_in_process(
    queries: &mpsc::Sender<Query>,
    request: ControlRequest,
) -> Option<ControlResponse> {
    let own_only = match request {
        ControlRequest::Overview => false,
        ControlRequest::OwnOverview => true,
        _ => return send_query(queries, request).await,
    };
    let ControlResponse::Names(mut names) =
        send_query(queries, ControlRequest::Names { own_only }).await?
    else {
        return None;
    };
    names.sort();
    let mut skills = Vec::new();
    for names in names.chunks(MAX_RECORDS_PER_QUERY) {
        let request = ControlRequest::Records(names.to_vec());
        let ControlResponse::Records(records) = send_query(queries, request).await? else {
            return None;
        };
        skills.extend(records);
    }
    let ControlResponse::Daemon(daemon) = send_query(queries, ControlRequest::Daemon).await? else {
        return None;
    };
    Some(ControlResponse::Overview(Box::new(Overview {
        skills,
        daemon: *daemon,
    })))
}
