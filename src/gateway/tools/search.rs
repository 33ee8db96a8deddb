//! One `search_tools` from start to end.
//!
//! The request is a person's words. It goes to the index and to the user's embedding model, and into
//! no log or record. If nothing fits, `missing` keeps it when the user has asked for that.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::value::RawValue;

use super::breaker::CallOrigin;
use super::found::FoundTools;
use super::health::ToolHealth;
use super::learning::PathLearner;
use super::shared::SharedTools;
use super::wrapped;
use crate::gateway::caller::Caller;
use crate::gateway::calls::error_result;
use crate::search::{DEFAULT_TOP, PathStep, path_to_offer};
use crate::text::glob_selects_skill;
use crate::wire::Reason;

/// How long a search waits for a source that is starting, and of which no list is known.
const STARTING_SOURCE_WAIT: Duration = Duration::from_secs(5);

/// Answers a call of `search_tools`.
pub(super) async fn search_tools(
    shared: &SharedTools,
    caller: &Caller,
    arguments: Option<&RawValue>,
) -> Box<RawValue> {
    let query = match wrapped::query_in(arguments).await {
        Ok(query) => query,
        Err(message) => return error_result(&message),
    };
    let mut states = shared.state.clone();
    let starting = states.wait_for(|state| state.is_ready && !state.awaits_tools);
    let _ = tokio::time::timeout(STARTING_SOURCE_WAIT, async { starting.await.is_ok() }).await;
    let monitor = shared.monitor();
    monitor.ready().await;
    let state = shared.state.borrow().clone();
    let Some(indexed) = shared.indexer.index_of(&state.catalog).await else {
        return error_result("The gateway is stopping.");
    };
    let catalog = &*indexed.catalog;

    let now = shared.clock.now();
    let health = ToolHealth {
        state: &state,
        monitor: &monitor,
        now,
        // No arguments are known yet, so they are taken to differ from any that have failed.
        origin: Some(CallOrigin::of(caller.key(), "")),
    };
    // The index knows a tool by its skill's id.
    let named = catalog.by_name.get(query.trim());
    let text = named.map_or(query.as_str(), |entry| entry.id());
    let health_of = |position: usize| health.of(&catalog.listed[position], catalog);
    let answer = indexed.searcher.search(text, DEFAULT_TOP, health_of).await;
    if answer.nothing_fits {
        shared.misses.note(&query, &catalog.config);
    }
    let was_by_words = shared
        .lacks_embeddings
        .swap(!answer.warnings.is_empty(), Relaxed);
    if let Some(warning) = answer.warnings.first().filter(|_| !was_by_words) {
        tracing::warn!("{warning}");
    }

    let hidden = &catalog.config.settings().hide;
    let unlisted = state.unlisted.iter().map(String::as_str);
    let unlisted: Vec<_> = unlisted
        .filter(|source| !hidden.iter().any(|it| glob_selects_skill(it, source)))
        .collect();

    // A tool's name asks for its definition, and the request before it goes on.
    let is_lookup = named.is_some_and(|it| PathLearner::may_lead_to(caller, it.id(), now));
    let mut uses = Vec::new();
    if !is_lookup {
        PathLearner::note_search(caller, &answer, now);
        uses = shared.learner.uses_for(&answer, now).await;
    }
    // Whether a step is unchanged depends on its input schema too.
    for step in uses.iter().flat_map(|used| &used.steps) {
        if let Some(entry) = catalog.by_id.get(step.skill.as_str()) {
            entry.declared.compile_input().await;
        }
    }
    let is_sound = |step: &PathStep| {
        catalog.by_id.get(step.skill.as_str()).is_some_and(|entry| {
            entry.name.is_some()
                && entry.declaration_hash(&catalog.config.prober.redactor) == step.declaration
                && health.is_healthy(entry)
        })
    };
    let found = FoundTools {
        catalog,
        answer: &answer,
        path: path_to_offer(&uses, &answer, is_sound),
        unlisted: &unlisted,
    };
    if !is_lookup {
        monitor.report_offered(&found.offered());
        let best = answer.left_out.first().filter(|_| answer.best_left_out);
        if let Some(best) = best.filter(|it| it.reason != Some(Reason::Disabled)) {
            monitor.report_avoided(&best.skill);
        }
    }
    found.to_result()
}
