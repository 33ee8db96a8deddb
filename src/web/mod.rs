//! The read-only HTTP side: `/healthz` and `/api/v1/skills`.

use std::net::IpAddr;

use axum::extract::{Request as HttpRequest, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::daemon::control::{self, Answer, Query, Request};

type Asker = mpsc::Sender<Query>;

pub async fn serve(listener: TcpListener, asker: Asker) -> std::io::Result<()> {
    let routes = Router::new().route("/healthz", get(health)).route("/api/v1/skills", get(skills));
    axum::serve(listener, routes.layer(middleware::from_fn(refuse_foreign_hosts)).with_state(asker)).await
}

/// A web page can point a name of its own at 127.0.0.1, and would then be let in by the browser.
async fn refuse_foreign_hosts(request: HttpRequest, next: Next) -> Response {
    let is_loopback = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    match request.headers().get(header::HOST).map(|host| Authority::try_from(host.as_bytes())) {
        Some(Ok(authority)) if is_loopback(authority.host()) => next.run(request).await,
        _ => (StatusCode::FORBIDDEN, "use localhost or 127.0.0.1 as the host\n").into_response(),
    }
}

/// Goes through the engine's loop, so it fails if that is stuck.
async fn health(State(asker): State<Asker>) -> (StatusCode, &'static str) {
    match tokio::time::timeout(std::time::Duration::from_secs(5), control::put(&asker, Request::Ping)).await {
        Ok(Some(_)) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the engine does not answer\n"),
    }
}

async fn skills(State(asker): State<Asker>) -> Response {
    match control::put(&asker, Request::Overview).await {
        Some(Answer::Overview(overview)) => Json(overview).into_response(),
        _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}
