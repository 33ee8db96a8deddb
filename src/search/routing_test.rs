//! Runs a team's own requests against the skills that they expect.
//!
//! Health is left out, so that a result depends only on how the skills are described.

use std::sync::Arc;

use serde::Serialize;

use super::answer::{SearchMatch, SkillHealth};
use super::index::SearchIndex;
use super::ranking::SearchRequest;
use super::vectors::Similarities;
use crate::model::{RoutingCase, near_miss};
use crate::text::one_line;
use crate::wire::Status;

const MAX_NAME_CHARS: usize = 200;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct CaseResult {
    pub query: String,
    pub expect: Vec<String>,
    /// The first match is an expected one or, if none is expected, there is no match.
    pub passed: bool,
    pub matches: Vec<SearchMatch>,
    /// What went wrong, if it did not pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub miss: Option<String>,
    pub line: u32,
}

impl CaseResult {
    /// The skill that the request goes to, if any fits.
    pub(crate) fn winner(&self) -> Option<&Arc<str>> {
        Some(&self.matches.first()?.skill)
    }

    /// The share of the expected skills that are among the matches. `None` if none is expected.
    pub(crate) fn recall(&self) -> Option<f64> {
        let is_found = |name: &&String| self.matches.iter().any(|it| *it.skill == ***name);
        let found = self.expect.iter().filter(is_found).count();
        (!self.expect.is_empty()).then(|| found as f64 / self.expect.len() as f64)
    }

    fn describe_miss(&self, index: &SearchIndex) -> String {
        let quote = |name: &str| format!("`{}`", one_line(name, MAX_NAME_CHARS));
        let got = self
            .winner()
            .map_or("nothing fits".into(), |it| format!("{} won", quote(it)));
        if self.expect.is_empty() {
            return format!("expected nothing to fit, but {got}");
        }
        let names: Vec<_> = self.expect.iter().map(|name| quote(name)).collect();
        let mut miss = format!("expected {}, but {got}", names.join(" or "));
        let is_expected = |it: &SearchMatch| self.expect.iter().any(|name| **name == *it.skill);
        if let Some(place) = self.matches.iter().position(is_expected) {
            miss += &format!(
                "; {} is number {}",
                quote(&self.matches[place].skill),
                place + 1
            );
        }
        if let Some(unknown) = self
            .expect
            .iter()
            .find(|it| index.position_of(it).is_none())
        {
            miss += &format!("; no skill {} is offered", quote(unknown));
            let ids = index.documents().iter().map(|it| &*it.id);
            let prefixed = ids
                .clone()
                .find(|id| id.rsplit('/').next() == Some(unknown));
            if let Some(meant) = prefixed.or_else(|| near_miss(unknown, ids)) {
                miss += &format!(", so did you mean {}?", quote(meant));
            }
        }
        miss
    }
}

pub(crate) fn run_case(
    index: &SearchIndex,
    case: &RoutingCase,
    similarities: Option<&Similarities>,
    top: usize,
) -> CaseResult {
    let request = SearchRequest {
        query: &case.query,
        top,
        similarities,
    };
    let normal = SkillHealth {
        status: Status::Normal,
        reason: None,
    };
    let matches = index.search(request, |_| normal).matches;
    let passed = match matches.first() {
        Some(first) => case.expect.iter().any(|name| **name == *first.skill),
        None => case.expect.is_empty(),
    };
    let mut result = CaseResult {
        query: case.query.clone(),
        expect: case.expect.clone(),
        passed,
        matches,
        miss: None,
        line: case.line,
    };
    result.miss = (!passed).then(|| result.describe_miss(index));
    result
}
