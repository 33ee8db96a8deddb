//! The handler for the report of missing skills, which docs/missing-skills.md describes.

use axum::Json;
use axum::extract::State;

use super::error::ApiError;
use super::state::WebState;
use crate::control::{ControlRequest, ControlResponse};
use crate::search::MissingReport;

/// `GET /api/v1/missing`. A page that is open to anyone gives only the counts.
pub(crate) async fn report(State(state): State<WebState>) -> Result<Json<MissingReport>, ApiError> {
    let mut report = state.ask(ControlRequest::Missing, to_report).await?;
    let access = state.access.borrow();
    if access.public && access.token.is_none() {
        report.more_groups += report.groups.len();
        report.groups.clear();
    }
    Ok(Json(report))
}

fn to_report(answer: ControlResponse) -> Option<MissingReport> {
    let ControlResponse::Missing {
        heard,
        keep_requests,
    } = answer
    else {
        return None;
    };
    let now = chrono::Utc::now().into();
    Some(MissingReport::new(now, &heard.logs, keep_requests))
}
