//! The handlers of the JSON API and of `/healthz`, which docs/http.md describes.
//!
//! Each turns a URL into a `control` request and serializes the answer. None computes anything.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::error::ApiError;
use super::state::WebState;
use crate::config::HumanDuration;
use crate::control::{self, ControlRequest, ControlResponse};
use crate::model::{Duration, query_error};
use crate::search::DEFAULT_TOP;
use crate::text::count;

const MAX_SKILLS_PER_SERIES_REQUEST: usize = 100;
const MAX_SEARCH_MATCHES: usize = 1000;
const DEFAULT_PERIOD_SECS: u64 = 86_400;
const HEALTH_CHECK_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(5);

/// A query string as a list of pairs, because `skill` may be repeated.
type QueryPairs = Query<Vec<(String, String)>>;

/// `GET /healthz`. It waits for an answer from the daemon's loop, so it fails if that is stuck.
pub(crate) async fn health(State(state): State<WebState>) -> (StatusCode, &'static str) {
    let answer = control::ask_in_process(&state.queries, ControlRequest::Daemon);
    match tokio::time::timeout(HEALTH_CHECK_TIMEOUT, answer).await {
        Ok(Some(_)) => (StatusCode::OK, "ok\n"),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the engine does not answer\n",
        ),
    }
}

/// `GET /api/v1/skills`: every skill's record, and the state of the daemon.
pub(crate) async fn skills(State(state): State<WebState>) -> Result<Response, ApiError> {
    state.ask(ControlRequest::Overview, to_json).await
}

/// `GET /api/v1/skills/{name}`: one skill in detail.
pub(crate) async fn skill(
    State(state): State<WebState>,
    Path(name): Path<String>,
) -> Result<Response, ApiError> {
    state.ask(ControlRequest::Skill(name), to_json).await
}

/// `GET /api/v1/history`: one skill's time series, incidents, drift and latest failures.
pub(crate) async fn history(
    State(state): State<WebState>,
    pairs: QueryPairs,
) -> Result<Response, ApiError> {
    let HistoryParams { mut skills, span } = HistoryParams::parse(pairs, 1)?;
    let request = ControlRequest::History {
        skill: skills.remove(0),
        span,
        with_probes: false,
    };
    state.ask(request, to_json).await
}

/// `GET /api/v1/series`: only the time series, for many skills at once.
pub(crate) async fn series(
    State(state): State<WebState>,
    pairs: QueryPairs,
) -> Result<Response, ApiError> {
    let HistoryParams { skills, span } =
        HistoryParams::parse(pairs, MAX_SKILLS_PER_SERIES_REQUEST)?;
    state
        .ask(ControlRequest::Series { skills, span }, to_json)
        .await
}

/// `GET /api/v1/search`: the best skills for a request.
pub(crate) async fn search(
    State(state): State<WebState>,
    Query(pairs): QueryPairs,
) -> Result<Response, ApiError> {
    let mut query = None;
    let mut top = DEFAULT_TOP;
    for (name, value) in pairs {
        match name.as_str() {
            "q" | "query" if query.is_none() => query = Some(value),
            "q" | "query" => return Err(bad_request("give `q` only once")),
            "top" => match value.parse() {
                Ok(number @ 1..=MAX_SEARCH_MATCHES) => top = number,
                _ => {
                    let message = format!("`top`: write a number from 1 to {MAX_SEARCH_MATCHES}");
                    return Err(bad_request(message));
                }
            },
            _ => {
                return Err(bad_request(format!(
                    "`{name}` is unknown; use `q` and `top`"
                )));
            }
        }
    }
    let query = query.unwrap_or_default();
    if let Some(why) = query_error(&query) {
        return Err(bad_request(format!("`q`: {why}")));
    }
    let request = ControlRequest::Search {
        query: query.clone(),
        top,
    };
    let render = move |answer| match answer {
        ControlResponse::Search(found) => Some(Json(found.to_json(&query)).into_response()),
        _ => None,
    };
    state.ask(request, render).await
}

fn bad_request(message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::BAD_REQUEST, message)
}

fn to_json(answer: ControlResponse) -> Option<Response> {
    match answer {
        ControlResponse::Overview(overview) => Some(Json(overview).into_response()),
        ControlResponse::Skill(report) => Some(Json(report).into_response()),
        ControlResponse::History(history) => Some(Json(history).into_response()),
        ControlResponse::Series(series) => Some(Json(json!({"series": series})).into_response()),
        _ => None,
    }
}

/// The query parameters of `/history` and `/series`.
struct HistoryParams {
    /// Never empty.
    skills: Vec<String>,
    /// How far back to look.
    span: Duration,
}

impl HistoryParams {
    fn parse(Query(pairs): QueryPairs, max_skills: usize) -> Result<Self, ApiError> {
        let mut skills = Vec::new();
        let mut span = HumanDuration::seconds(DEFAULT_PERIOD_SECS);
        for (name, value) in pairs {
            match name.as_str() {
                "skill" => skills.push(value),
                "since" => {
                    span = value
                        .parse()
                        .map_err(|why| bad_request(format!("`since`: {why}")))?;
                }
                _ => {
                    let message = format!("`{name}` is unknown; use `skill` and `since`");
                    return Err(bad_request(message));
                }
            }
        }
        if !(1..=max_skills).contains(&skills.len()) {
            let times = count(max_skills, "time");
            let message = format!("give `skill` at least once, and at most {times}");
            return Err(bad_request(message));
        }
        Ok(Self {
            skills,
            span: span.duration(),
        })
    }
}
