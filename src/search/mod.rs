//! Finds the skills that fit a request. It is pure, and serves the command, the gateway and the API.
//!
//! - `terms` and `vocabulary` turn text into the terms that are compared, in English and Chinese.
//! - `limits` finds what a description says that its skill is not for.
//! - `document` is what is read of one skill, and `index` is BM25 over those.
//! - `vectors` compares by meaning. The `embeddings` module fetches what it needs.
//! - `ranking` joins these with the user's hints and with health, and `answer` words the result.
//! - `health_rounds` does the same for a caller that has to ask a daemon for the health.
//! - `routing_test` runs a team's own cases, and `advice` finds descriptions that would mislead.
//! - `wording` is what the daemon stores of the skills, to tell what a change does to those cases.
//! - `paths` learns which sequence of skills served a request.
//! - `missing` keeps and groups the requests that nothing matched.
//!
//! Health is not in the index, but is asked for at each search. So a change of status rebuilds
//! nothing.

mod advice;
mod answer;
mod document;
mod health_rounds;
mod index;
mod limits;
mod missing;
mod paths;
mod ranking;
mod routing_test;
mod terms;
#[cfg(test)]
mod tests;
mod triggers;
mod vectors;
mod vocabulary;
mod wording;

pub(crate) use advice::advise;
pub use answer::{SearchAnswer, SearchMatch, SkillHealth};
pub use document::SearchDocument;
pub(crate) use document::is_offered;
pub use index::SearchIndex;
pub(crate) use missing::{HeardLogs, MAX_LOG_BYTES, MissLog, MissingReport, scrub_request};
pub(crate) use paths::{
    LearnedPath, PathStep, PathTracker, PathUse, declaration_hash, learned_paths, path_to_offer,
};
pub use ranking::SearchRequest;
pub(crate) use routing_test::{CaseResult, run_case};
pub use vectors::Similarities;
pub(crate) use vectors::{SkillVectors, Vector, texts_to_embed};
pub(crate) use wording::{CatalogWording, SkillWording, WordingChange, Wordings, awaits_wording};

/// How many matches are given unless more or fewer are asked for.
pub const DEFAULT_TOP: usize = 5;
