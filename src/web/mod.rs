//! The daemon's read-only HTTP server: the status page, the JSON API, live events and metrics.
//!
//! This file has the routes and the loop that accepts connections. All data is fetched through the
//! requests of `control`. This module must not import `daemon`, and no route may change anything.

mod access;
mod api;
mod assets;
mod error;
mod events;
mod metrics;
mod missing;
mod state;

use std::collections::VecDeque;
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Router, middleware};
use bytes::Bytes;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{broadcast, mpsc, watch};
use tokio::task::JoinHandle;

use self::error::ApiError;
pub(crate) use self::events::{MAX_EVENTS_BEHIND, encode_event};
use self::state::WebState;
use crate::config::HttpSettings;
use crate::control::Query;

/// Connections are limited so that visitors cannot use up the file descriptors that probes need.
const MAX_CONNECTIONS: usize = 512;
/// A connection is closed if it sends no complete request head for this long.
const HEADER_READ_TIMEOUT: Duration = Duration::from_secs(20);
/// The pause after `accept` fails, which most likely means that no file descriptor is free.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Serves HTTP on `listener`, and never returns.
///
/// `queries` leads to the daemon's loop, `events` carries what the daemon made with
/// [`encode_event`], and `access` holds the current `http` settings.
pub(crate) async fn serve(
    listener: TcpListener,
    queries: mpsc::Sender<Query>,
    events: broadcast::Sender<Bytes>,
    access: watch::Receiver<HttpSettings>,
) {
    let routes = routes(WebState::new(queries, events, access));
    let mut connections = VecDeque::<JoinHandle<()>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // At the limit, the oldest connection is closed instead of refusing the new one, so that
        // idle connections can never lock out a health check.
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        connections.push_back(tokio::spawn(serve_connection(stream, routes.clone())));
    }
}

fn routes(state: WebState) -> Router {
    assets::routes()
        .route("/healthz", get(api::health))
        .route("/metrics", get(metrics::scrape))
        .route("/api/v1/skills", get(api::skills))
        .route("/api/v1/skills/{*name}", get(api::skill))
        .route("/api/v1/history", get(api::history))
        .route("/api/v1/series", get(api::series))
        .route("/api/v1/search", get(api::search))
        .route("/api/v1/missing", get(missing::report))
        .route("/api/v1/events", get(events::stream))
        .fallback(async || ApiError::new(StatusCode::NOT_FOUND, "there is nothing at this path"))
        .layer(middleware::from_fn_with_state(state.clone(), access::guard))
        .with_state(state)
}

async fn serve_connection(stream: TcpStream, routes: Router) {
    let _ = stream.set_nodelay(true);
    // An error concerns only this client, and ends only its connection.
    let _ = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_READ_TIMEOUT)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await;
}
