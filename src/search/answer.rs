//! The result of a search, as the command, the API and the gateway give it.
//!
//! It is published as JSON, so fields may be added and none renamed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::index::SearchIndex;
use super::ranking::{RankedSkill, SearchRequest};
use crate::text::one_line;
use crate::wire::{Reason, Record, Status};

const MAX_DESCRIPTION_CHARS: usize = 200;

/// What a search needs to know of a skill's health.
#[derive(Clone, Copy, Debug, Default)]
pub struct SkillHealth {
    pub status: Status,
    pub reason: Option<Reason>,
}

impl From<&Record> for SkillHealth {
    fn from(record: &Record) -> Self {
        Self {
            status: record.status,
            reason: record.reason,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SearchMatch {
    /// The skill's id.
    pub skill: Arc<str>,
    /// From 0 to 1. A full match has 0.5 or more.
    pub score: f64,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The start of its description, on one line.
    pub description: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SearchAnswer {
    /// The best first.
    pub matches: Vec<SearchMatch>,
    /// The faulty skills that would have been among the matches, the best first.
    pub left_out: Vec<SearchMatch>,
    /// Whether the first of those is a better match than any that works.
    pub best_left_out: bool,
    /// No skill is for this request, whether it works or not.
    pub nothing_fits: bool,
    pub used_embeddings: bool,
    /// What limited the search, in sentences, such as that the model was down.
    pub warnings: Vec<String>,
}

impl SearchIndex {
    /// `health_of` gets the positions of only those skills that are near the top.
    pub fn search(
        &self,
        request: SearchRequest,
        health_of: impl Fn(usize) -> SkillHealth,
    ) -> SearchAnswer {
        let ranking = self.rank(request, |position| health_of(position).status);
        let describe = |ranked: &RankedSkill| {
            let document = &self.documents()[ranked.position];
            SearchMatch {
                skill: document.id.clone(),
                score: (f64::from(ranked.score) * 1e4).round() / 1e4,
                status: ranked.status,
                reason: health_of(ranked.position).reason,
                description: one_line(&document.description, MAX_DESCRIPTION_CHARS),
            }
        };
        SearchAnswer {
            matches: ranking.matches.iter().map(describe).collect(),
            left_out: ranking.faulty.iter().map(describe).collect(),
            best_left_out: ranking.is_best_faulty,
            nothing_fits: ranking.matches.is_empty() && ranking.faulty.is_empty(),
            used_embeddings: request.similarities.is_some(),
            warnings: Vec::new(),
        }
    }
}

impl SearchAnswer {
    /// What `search --json` prints, and the HTTP API returns.
    pub(crate) fn to_json(&self, query: &str) -> Value {
        let mut answer = json!(self);
        answer["query"] = json!(query);
        answer["note"] = json!(self.caution());
        answer
    }

    /// What a person must know before taking the first match, if anything.
    pub(crate) fn caution(&self) -> Option<String> {
        if self.nothing_fits {
            return Some("Nothing fits this request.".into());
        }
        let best = self.left_out.first().filter(|_| self.best_left_out)?;
        let why = best.reason.map(|it| format!(" ({it})")).unwrap_or_default();
        let rest = if self.matches.is_empty() {
            "Nothing else fits."
        } else {
            "The other matches may not do the same job."
        };
        Some(format!(
            "The best match, `{}`, is faulty{why} and was left out. {rest}",
            best.skill
        ))
    }
}
