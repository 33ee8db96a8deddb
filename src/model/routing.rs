//! What the user says about which requests a skill is for, in manifests and in routing tests.

use regex::Regex;

/// The manifest keys that steer a search. Most skills have none.
#[derive(Clone, Debug, Default)]
pub struct RoutingHints {
    /// Requests that the skill is for.
    pub examples: Vec<String>,
    /// A request with one of these words or phrases lifts the skill.
    pub keywords: Vec<String>,
    /// A request that matches one of these puts the skill first.
    pub patterns: Vec<Regex>,
    /// Kinds of request that lower the skill.
    pub not_for: Vec<String>,
    /// The ids of the skills that are never offered together with it.
    pub excludes: Vec<String>,
    /// Of two skills that exclude each other, the one with the higher number is offered.
    pub priority: f64,
}

/// One request of a routing test.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RoutingCase {
    pub query: String,
    /// The ids of the skills that may come first. With none, nothing must fit.
    pub expect: Vec<String>,
    /// Where it is in its file, counted from 1.
    pub line: u32,
}

/// The longest request that is searched for.
const MAX_QUERY_BYTES: usize = 16 << 10;

/// Why `query` cannot be searched for, or `None` if it can.
pub fn query_error(query: &str) -> Option<String> {
    if query.trim().is_empty() {
        return Some("the request is empty; say what is to be done".into());
    }
    let limit = crate::text::size(MAX_QUERY_BYTES);
    (query.len() > MAX_QUERY_BYTES).then(|| format!("the request is over {limit}; shorten it"))
}
