//! Fetches the vectors with which a search compares by meaning, and falls back to words without.
//!
//! `endpoint` asks the user's model, and `cache` keeps the vectors of skills on disk. Those of
//! requests are never kept. A [`Searcher`] joins both to one index.

mod cache;
mod endpoint;
mod searcher;

pub(crate) use endpoint::Embedder;
pub(crate) use searcher::{RoutingTestRun, Searcher};
