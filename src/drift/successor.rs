//! Guesses which tool took the place of a removed one, from the similarity of their names,
//! descriptions and parameters. The guess is only shown to the user, and decides nothing.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::Value;

use crate::text::words;

/// Out of 1. Below it, naming a tool would mislead more often than help.
const MIN_SIMILARITY: f64 = 0.45;

const NAME_WEIGHT: f64 = 0.35;
const DESCRIPTION_WEIGHT: f64 = 0.4;
const PARAMETERS_WEIGHT: f64 = 0.25;
/// The least that the weighted sum is divided by, so that a name alone counts for less.
const MIN_TOTAL_WEIGHT: f64 = 0.5;
/// The pairs of tools that one finder compares, which is about a second's work.
const MAX_COMPARISONS: usize = 2_000_000;

/// The parts of a tool's declaration by which it can be recognised under another name.
pub(crate) struct ToolSignature<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub input_schema: Option<&'a Value>,
}

/// Tools that may have taken the place of removed ones.
pub(crate) struct SuccessorFinder<'a> {
    candidates: Vec<ToolWords<'a>>,
    comparisons_left: Cell<usize>,
}

/// A signature as sets of words, each of which is a sorted list of their hashes.
struct ToolWords<'a> {
    name: &'a str,
    /// The same for a name in another style, such as `read-query` and `readQuery`.
    joined_name: String,
    name_words: Vec<u64>,
    description: Vec<u64>,
    parameters: Vec<u64>,
}

impl<'a> SuccessorFinder<'a> {
    pub(crate) fn among(candidates: impl IntoIterator<Item = ToolSignature<'a>>) -> Self {
        Self {
            candidates: candidates
                .into_iter()
                .map(|it| ToolWords::of(&it))
                .collect(),
            comparisons_left: Cell::new(MAX_COMPARISONS),
        }
    }

    /// The name of the candidate that is most like `removed`, if any is similar enough.
    pub(crate) fn find(&self, removed: &ToolSignature) -> Option<&'a str> {
        let left = self
            .comparisons_left
            .get()
            .checked_sub(self.candidates.len())?;
        self.comparisons_left.set(left);
        let removed = ToolWords::of(removed);
        let mut best = None;
        let mut best_similarity = MIN_SIMILARITY;
        for candidate in &self.candidates {
            if let Some(similarity) = removed.similarity_from(best_similarity, candidate) {
                best = Some(candidate.name);
                best_similarity = similarity;
            }
        }
        best
    }
}

impl<'a> ToolWords<'a> {
    fn of(tool: &ToolSignature<'a>) -> Self {
        let name_words = words(tool.name);
        Self {
            name: tool.name,
            joined_name: name_words.concat(),
            name_words: word_set(name_words),
            description: word_set(words(tool.description)),
            parameters: word_set(parameter_names(tool)),
        }
    }

    /// A weighted mean from 0 to 1, if it is at least `least`. A part that neither tool has is left
    /// out of it.
    fn similarity_from(&self, least: f64, new: &ToolWords) -> Option<f64> {
        if self.joined_name == new.joined_name {
            return Some(1.0);
        }
        let description = jaccard_index(&self.description, &new.description);
        let parameters = jaccard_index(&self.parameters, &new.parameters);
        let mean_with = |name: f64| {
            let mut sum = 0.0;
            let mut total_weight = 0.0;
            for (weight, similarity) in [
                (NAME_WEIGHT, Some(name)),
                (DESCRIPTION_WEIGHT, description),
                (PARAMETERS_WEIGHT, parameters),
            ] {
                if let Some(similarity) = similarity {
                    sum += weight * similarity;
                    total_weight += weight;
                }
            }
            Some(sum / f64::max(total_weight, MIN_TOTAL_WEIGHT)).filter(|mean| *mean >= least)
        };
        // Comparing the spelling is the slow part, and useless if even the same name would not do.
        mean_with(1.0)?;
        let spelling = strsim::normalized_damerau_levenshtein(self.name, new.name);
        let shared_words = jaccard_index(&self.name_words, &new.name_words);
        mean_with(shared_words.unwrap_or(0.0).max(spelling))
    }
}

fn word_set(words: Vec<String>) -> Vec<u64> {
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    let mut hashes = Vec::from_iter(words.iter().map(|word| hasher.hash_one(word)));
    hashes.sort_unstable();
    hashes.dedup();
    hashes
}

/// The names of the tool's parameters, in lower case and without separators.
fn parameter_names(tool: &ToolSignature) -> Vec<String> {
    match tool
        .input_schema
        .and_then(|schema| schema["properties"].as_object())
    {
        Some(properties) => properties.keys().map(|name| words(name).concat()).collect(),
        None => Vec::new(),
    }
}

/// The share of all the words that both lists have, or `None` if both are empty.
fn jaccard_index(a: &[u64], b: &[u64]) -> Option<f64> {
    let (mut in_a, mut in_b, mut shared) = (0, 0, 0);
    while let (Some(of_a), Some(of_b)) = (a.get(in_a), b.get(in_b)) {
        shared += usize::from(of_a == of_b);
        in_a += usize::from(of_a <= of_b);
        in_b += usize::from(of_a >= of_b);
    }
    let all = a.len() + b.len() - shared;
    (all > 0).then(|| shared as f64 / all as f64)
}
