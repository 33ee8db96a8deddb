//! What every HTTP handler shares: its channels to the daemon, and the way it asks a question.
//!
//! Handlers reach the daemon only through these channels, and hold none of its state.

use std::sync::Arc;

use axum::http::StatusCode;
use bytes::Bytes;
use tokio::sync::{Semaphore, broadcast, mpsc, watch};

use super::error::ApiError;
use crate::config::HttpSettings;
use crate::control::{self, ControlRequest, ControlResponse, Query};

/// How many responses may be built at once. Each may hold the records of every skill, so this
/// bounds the memory that visitors can use.
const MAX_CONCURRENT_QUERIES: usize = 4;
/// Searches have their own limit, so that a slow model does not hold up the page or the metrics.
const MAX_CONCURRENT_SEARCHES: usize = 16;

/// The state that axum hands to each handler.
#[derive(Clone)]
pub(crate) struct WebState {
    /// Questions for the daemon's loop.
    pub queries: mpsc::Sender<Query>,
    /// Encoded server-sent events from the daemon. An empty one means "send a new snapshot".
    pub events: broadcast::Sender<Bytes>,
    /// The `http` section of the config, which a reload may change.
    pub access: watch::Receiver<HttpSettings>,
    query_permits: Arc<Semaphore>,
    search_permits: Arc<Semaphore>,
}

impl WebState {
    pub(crate) fn new(
        queries: mpsc::Sender<Query>,
        events: broadcast::Sender<Bytes>,
        access: watch::Receiver<HttpSettings>,
    ) -> Self {
        Self {
            queries,
            events,
            access,
            query_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_QUERIES)),
            search_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_SEARCHES)),
        }
    }

    /// Sends `request` to the daemon, and passes its answer to `render`, which returns `None` for
    /// an answer of the wrong kind.
    ///
    /// `render` runs on another thread, since a large answer would hold up the probes on this one.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        request: ControlRequest,
        render: impl FnOnce(ControlResponse) -> Option<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let stopping = || ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "the daemon is stopping");
        let permits = match request {
            ControlRequest::Search { .. } => &self.search_permits,
            _ => &self.query_permits,
        };
        let _permit = permits.acquire().await;
        match control::ask_in_process(&self.queries, request).await {
            None => Err(stopping()),
            Some(ControlResponse::Refused(why)) => Err(ApiError::new(StatusCode::NOT_FOUND, why)),
            Some(ControlResponse::Failed(why)) => {
                Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, why))
            }
            Some(answer) => match tokio::task::spawn_blocking(move || render(answer)).await {
                Ok(Some(rendered)) => Ok(rendered),
                Ok(None) | Err(_) => Err(stopping()),
            },
        }
    }
}
