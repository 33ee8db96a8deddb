//! Reads routers' reports on a thread and a connection of their own, so that no amount of them delays a probe.

use std::sync::Arc;

use async_nats::Event;
use futures_util::StreamExt;
use tokio_util::sync::CancellationToken;

use super::inbox::SharedInbox;
use crate::publish::link;
use crate::spec::Settings;

/// Small, so that one turn of the connection reads little more than the subscription can hold.
const READ_BUFFER: u16 = 8192;
const MOST_QUEUED: usize = 16_384;

/// Starts reading. The future ends after `stop`, or if the reader crashes.
pub async fn start(
    settings: &Settings,
    inbox: Arc<SharedInbox>,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let overflowing = inbox.clone();
    let on_event = move |event| {
        match event {
            Event::SlowConsumer(_) => overflowing.lock().counts.flooding += 1,
            Event::ServerError(error) => tracing::warn!("routers' reports may not arrive: {error}"),
            _ => {}
        }
        std::future::ready(())
    };
    let options = link::options(settings).await?.name("skillwatch reports").event_callback(on_event);
    let options =
        options.read_buffer_capacity(READ_BUFFER).subscription_capacity(MOST_QUEUED).retry_on_initial_connect();
    let (servers, subject) = (link::servers(&settings.nats), settings.nats.names().report_subject());
    let read = async move {
        let client = options.connect(servers).await?;
        let mut messages = client.subscribe(subject).await?;
        // Unconstrained, the queue is emptied before the connection reads on.
        while let Some(message) = tokio::task::unconstrained(messages.next()).await {
            inbox.receive(&message.payload, std::time::Instant::now());
        }
        anyhow::Ok(())
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (is_running, ended) = tokio::sync::oneshot::channel::<()>();
    std::thread::Builder::new().name("reports".into()).spawn(move || {
        runtime.block_on(async {
            if let Some(Err(error)) = stop.run_until_cancelled(read).await {
                tracing::error!("routers' reports cannot be read: {error}");
            }
            stop.cancelled().await;
        });
        runtime.shutdown_background();
        drop(is_running);
    })?;
    Ok(async { _ = ended.await })
}
