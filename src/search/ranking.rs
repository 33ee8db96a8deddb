//! Orders the skills for one request, by their words, their meaning, the user's hints and health.
//!
//! Relevance is worked out for all skills. Health is then asked only of those near the top.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::index::{SearchIndex, WordScores};
use super::terms::{Term, is_ideograph};
use super::vectors::Similarities;
use crate::wire::Status;

/// What one standard deviation of cosine is worth in BM25.
const MEANING_WEIGHT: f32 = 3.0;
/// The same for a request in Chinese or Japanese, for which the usual small models give noise.
const MEANING_WEIGHT_FOR_IDEOGRAPHS: f32 = 1.0;
/// With embeddings, a skill fits from this closeness on.
const MIN_CLOSENESS: f32 = 0.15;
/// Words that are enough by themselves then count for this share of that. So twice as many make a
/// skill fit whatever the model says, which may not know the language.
const WORD_FIT_SHARE: f32 = 0.55;
/// What a keyword adds, as a share of the best relevance of any skill.
const KEYWORD_LIFT: f32 = 0.75;
/// The same for a pattern. It is enough to pass any skill that has only a keyword.
const PATTERN_LIFT: f32 = 2.0;
/// What is left of a skill's relevance to a request that has all of something that it is not for.
const NOT_FOR_FACTOR: f32 = 0.15;
/// A trigger makes a skill fit, unless a limit leaves less than this of it.
const MIN_FACTOR_FOR_TRIGGERS: f32 = 0.5;
/// A skill with less than this share of the best relevance is not worth a model's attention.
const MIN_SHARE_OF_BEST: f32 = 0.15;

#[derive(Clone, Copy)]
pub struct SearchRequest<'a> {
    pub query: &'a str,
    /// The most matches to give.
    pub top: usize,
    /// Without these, only words count.
    pub similarities: Option<&'a Similarities>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RankedSkill {
    pub position: usize,
    /// From 0 to 1. A full match has 0.5 or more.
    pub score: f32,
    pub status: Status,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Ranking {
    /// The best first. It is empty if nothing fits, or if all that fits is faulty.
    pub matches: Vec<RankedSkill>,
    /// The faulty skills that would have been among the matches, the best first.
    pub faulty: Vec<RankedSkill>,
    /// Whether the first of those is a better match than any that works.
    pub is_best_faulty: bool,
}

/// How well each skill answers one request, by position.
struct Relevance {
    values: Vec<f32>,
    /// Whether the skill would be worth offering on its own.
    fits: Vec<bool>,
    full_match: f32,
}

/// Health orders skills that match about equally well. It never puts a poor match before a good one.
fn health_factor(status: Status) -> f32 {
    match status {
        Status::Normal => 1.0,
        Status::Unknown => 0.95,
        Status::Degraded => 0.7,
        Status::Faulty => 0.0,
    }
}

impl SearchIndex {
    pub(super) fn rank(
        &self,
        request: SearchRequest,
        status_of: impl Fn(usize) -> Status,
    ) -> Ranking {
        let Relevance {
            values,
            fits,
            full_match,
        } = self.relevance(request);
        let mut ranking = Ranking::default();
        if request.top == 0 || !fits.contains(&true) {
            return ranking;
        }
        let best = values.iter().copied().fold(0.0, f32::max);
        let worthwhile = values
            .iter()
            .enumerate()
            .filter(|(_, it)| **it > best * MIN_SHARE_OF_BEST);
        // The bits of positive floats are in the same order as their values.
        let mut queue: BinaryHeap<_> = worthwhile
            .map(|(position, value)| (value.to_bits(), Reverse(position)))
            .collect();

        let score_of = |value: f32| value / (value + full_match);
        let (matches, faulty) = (&mut ranking.matches, &mut ranking.faulty);
        let mut has_any_fit = false;
        while let Some((_, Reverse(position))) = queue.pop() {
            let value = values[position];
            // Health only lowers a skill, so no later one can enter a full list from here on.
            let is_full = matches.len() == request.top;
            if is_full
                && matches
                    .last()
                    .is_some_and(|last| last.score >= score_of(value))
            {
                break;
            }
            let status = status_of(position);
            if status == Status::Faulty {
                if fits[position] && matches.len() + faulty.len() < request.top {
                    ranking.is_best_faulty |= matches.is_empty();
                    faulty.push(RankedSkill {
                        position,
                        score: score_of(value),
                        status,
                    });
                }
                continue;
            }
            has_any_fit |= fits[position];
            let is_eligible = |rival: usize| fits[rival] && status_of(rival) != Status::Faulty;
            // A rival that is offered in a skill's stead takes its place in the order too.
            let position = self.strongest_rival(position, is_eligible);
            let rivals = self.rivals.get(&position).map_or(&[][..], Vec::as_slice);
            if matches
                .iter()
                .any(|it| it.position == position || rivals.contains(&it.position))
            {
                continue;
            }
            let status = status_of(position);
            let score = score_of(value * health_factor(status));
            let place = matches.partition_point(|other| other.score >= score);
            matches.insert(
                place,
                RankedSkill {
                    position,
                    score,
                    status,
                },
            );
            matches.truncate(request.top);
        }
        if !has_any_fit && !faulty.is_empty() {
            matches.clear();
            ranking.is_best_faulty = true;
        }
        ranking
    }

    /// The skill itself, or the eligible one of a higher priority that it has to give way to.
    fn strongest_rival(&self, mut position: usize, is_eligible: impl Fn(usize) -> bool) -> usize {
        let priority = |position: usize| self.documents()[position].hints().priority;
        loop {
            let rivals = self.rivals.get(&position).into_iter().flatten().copied();
            let stronger =
                rivals.filter(|it| priority(*it) > priority(position) && is_eligible(*it));
            match stronger.max_by(|a, b| priority(*a).total_cmp(&priority(*b))) {
                Some(rival) => position = rival,
                None => return position,
            }
        }
    }

    fn relevance(&self, request: SearchRequest) -> Relevance {
        let WordScores {
            terms,
            scores: mut values,
            fits: word_fits,
            full_match,
        } = self.score_words(request.query);
        let factor_of = |position: usize| not_for_factor(&self.not_for[position], &terms);
        let meaning_weight = if request.query.contains(is_ideograph) {
            MEANING_WEIGHT_FOR_IDEOGRAPHS
        } else {
            MEANING_WEIGHT
        };
        let mut fits = vec![false; values.len()];
        for (position, (value, fits)) in values.iter_mut().zip(&mut fits).enumerate() {
            let mut fit = word_fits[position];
            if let Some(similarities) = request.similarities {
                let meaning = similarities.scores[position];
                fit = similarities.closeness[position].max(0.0) / MIN_CLOSENESS
                    + WORD_FIT_SHARE * fit;
                *value = (*value + meaning_weight * meaning).max(0.0);
            }
            let factor = if *value > 0.0 {
                factor_of(position)
            } else {
                1.0
            };
            *value *= factor;
            *fits = fit * factor >= 1.0;
        }

        let best = values.iter().copied().fold(full_match, f32::max);
        let query = request.query;
        let by_keyword = self
            .triggers
            .by_keyword(query)
            .into_iter()
            .map(|it| (it, KEYWORD_LIFT));
        let by_name = self.position_of(query.trim());
        let by_pattern = self.triggers.by_pattern(query).into_iter().chain(by_name);
        for (position, lift) in by_keyword.chain(by_pattern.map(|it| (it, PATTERN_LIFT))) {
            let factor = factor_of(position);
            values[position] += lift * factor * best;
            fits[position] |= factor >= MIN_FACTOR_FOR_TRIGGERS;
        }
        Relevance {
            values,
            fits,
            full_match,
        }
    }
}

/// Falls with the square of the share of a limit that the request has, so that one word of a long
/// limit does little.
fn not_for_factor(limits: &[Vec<Term>], request: &[Term]) -> f32 {
    let mut largest_share = 0.0_f32;
    for limit in limits {
        let met = limit
            .iter()
            .filter(|term| request.binary_search(term).is_ok());
        let met: f32 = met.map(Term::weight).sum();
        if met > 0.0 {
            largest_share = largest_share.max(met / limit.iter().map(Term::weight).sum::<f32>());
        }
    }
    1.0 - (1.0 - NOT_FOR_FACTOR) * largest_share.powi(2)
}
