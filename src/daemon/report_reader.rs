//! Reads routers' reports from NATS into the [`ReportBuffer`].
//!
//! It has a thread and connections of its own, so that no amount of reports delays a probe or a
//! status. It never touches the node, and does not know what a report says.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::{ConnectOptions, Event};
use futures_util::StreamExt;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::report_buffer::{ReportBuffer, Trust};
use crate::config::Settings;
use crate::publish::{PrivateServer, connection};
use crate::repeats::RepeatFilter;

/// Small, so that one turn of the connection reads little more than the subscription can hold.
const READ_BUFFER_BYTES: u16 = 8192;
const MAX_QUEUED_MESSAGES: usize = 16_384;
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Starts the thread. The future that it gives ends after `stop`, or if the thread crashes.
pub(super) async fn start(
    settings: &Settings,
    private: Option<&PrivateServer>,
    buffer: Arc<ReportBuffer>,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let mut trusted = connect_options(settings, buffer.clone()).await?;
    let mut anonymous = None;
    // The private server keeps routers that log in and those that do not in separate accounts, so
    // each kind is read over a connection of its own.
    if let Some(server) = private {
        let login = server.reporter_login();
        trusted = trusted.user_and_password(login.user, login.password);
        anonymous = Some(connect_options(settings, buffer.clone()).await?);
    }
    let (subscribing, mut subscribed) = mpsc::channel(1);
    let reader = |options, trust| {
        read(
            settings,
            options,
            trust,
            buffer.clone(),
            subscribing.clone(),
        )
    };
    let mut readers = vec![reader(trusted, Trust::Authenticated)];
    if let Some(options) = anonymous {
        readers.push(reader(options, Trust::Anonymous));
    }
    drop(subscribing);
    let read_all = futures_util::future::try_join_all(readers);

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (running, ended) = oneshot::channel::<()>();
    std::thread::Builder::new()
        .name("reports".into())
        .spawn(move || {
            runtime.block_on(async {
                if let Some(Err(error)) = stop.run_until_cancelled(read_all).await {
                    tracing::error!("routers' reports cannot be read: {error}");
                }
                stop.cancelled().await;
            });
            runtime.shutdown_background();
            drop(running);
        })?;
    // Nothing keeps a report that comes before the subscription. A private server is known to be
    // up, so the daemon can wait for that before it says that it is ready.
    if private.is_some() {
        let _ = tokio::time::timeout(SUBSCRIBE_TIMEOUT, subscribed.recv()).await;
    }
    Ok(async { _ = ended.await })
}

/// Connects, and reads reports for as long as the connection lasts. It drops `subscribing` once it
/// has subscribed.
fn read(
    settings: &Settings,
    options: ConnectOptions,
    trust: Trust,
    buffer: Arc<ReportBuffer>,
    subscribing: mpsc::Sender<()>,
) -> impl Future<Output = anyhow::Result<()>> + use<> {
    let servers = connection::servers(&settings.nats);
    let subject = settings.nats.names().report_subject();
    async move {
        let client = options.connect(servers).await?;
        let mut messages = client.subscribe(subject).await?;
        client.flush().await?;
        drop(subscribing);
        // Without tokio's cooperative yielding, the queue is emptied before the connection reads
        // on.
        while let Some(message) = tokio::task::unconstrained(messages.next()).await {
            buffer.receive(&message.payload, trust, Instant::now());
        }
        Ok(())
    }
}

async fn connect_options(
    settings: &Settings,
    buffer: Arc<ReportBuffer>,
) -> anyhow::Result<ConnectOptions> {
    let errors = RepeatFilter::default();
    let on_event = move |event| {
        match event {
            Event::SlowConsumer(_) => buffer.count_dropped(),
            Event::ServerError(error) if errors.is_new(&error.to_string()) => {
                tracing::warn!("routers' reports may not arrive: {error}")
            }
            _ => {}
        }
        std::future::ready(())
    };
    Ok(connection::options(settings)
        .await?
        .name("skillwatch reports")
        .event_callback(on_event)
        .read_buffer_capacity(READ_BUFFER_BYTES)
        .subscription_capacity(MAX_QUEUED_MESSAGES)
        .retry_on_initial_connect())
}
