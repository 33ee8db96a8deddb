//! Passes routers' reports of their real calls to the engine.
//!
//! A router's words end up in records, in the database and in mail, and it may not have redacted
//! them. So that is done here, before the engine sees them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Node;
use crate::check::Redactor;
use crate::client::redact::redact_error;
use crate::engine::{CallStats, ImpactCounts};
use crate::model::Timestamp;
use crate::text::one_line;
use crate::wire::{FailedCall, MAX_ERROR_CHARS};

/// What routers have reported about their own calls since the last batch.
#[derive(Default)]
pub(crate) struct ReportBatch {
    /// By skill.
    pub call_stats: HashMap<Arc<str>, Vec<RouterCallStats>>,
    /// Skills that someone without credentials says have failed.
    pub suspects: HashSet<Arc<str>>,
    /// What agents met, by skill.
    pub impact: HashMap<Arc<str>, ImpactCounts>,
    /// The calls that were avoided or failed over, each counted once.
    pub saved: ImpactCounts,
}

/// The calls that one router made to one skill.
#[derive(Clone)]
pub(crate) struct RouterCallStats {
    pub router: Arc<str>,
    pub stats: CallStats,
    /// Its latest failure that came with an error or a trace id. It may hold secrets.
    pub failed_call: Option<FailedCall>,
}

impl Node {
    /// Takes in a batch of reports.
    pub(crate) fn handle_reports(&mut self, now: Timestamp, reports: ReportBatch) {
        self.observe_time(now);
        self.add_impact(now, reports.impact);
        self.impact.add_saved(now, reports.saved);
        for skill in &reports.suspects {
            self.engine.handle_anonymous_failure(now, skill);
        }
        let redactor = self.catalog.redactor();
        for (skill, routers) in reports.call_stats {
            for calls in routers {
                if let Some(call) = calls.failed_call {
                    self.engine
                        .handle_failed_call(&skill, || redacted(call, redactor));
                }
                let router = redactor.text(&calls.router);
                self.engine
                    .handle_reported_calls(now, &skill, &router, &calls.stats);
            }
        }
    }
}

/// Removes the secrets that are known here, and then what looks like one.
fn redacted(call: FailedCall, redactor: &Redactor) -> FailedCall {
    let error = call
        .error
        .and_then(|error| redact_error(&redactor.text(&error)));
    FailedCall {
        error: error.map(|error| one_line(&error, MAX_ERROR_CHARS)),
        trace_id: call.trace_id.filter(|id| !redactor.finds_secret_in(id)),
    }
}
