//! Receives the gateways' logs of requests that nothing matched. It does not read them.

use async_nats::Client;
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::mpsc;

use crate::search::MAX_LOG_BYTES;

/// Never ends. `nats` needs the daemon's own login, since no other may subscribe.
pub(super) async fn listen(nats: Client, subject: String, logs: mpsc::Sender<Bytes>) {
    if let Ok(mut messages) = nats.subscribe(subject).await {
        while let Some(message) = messages.next().await {
            if message.payload.len() <= MAX_LOG_BYTES {
                let _ = logs.try_send(message.payload);
            }
        }
    }
    std::future::pending().await
}
