//! An inverted index of skills, scored with Okapi BM25.
//!
//! A skill's fields are weighted and counted as one text. Each posting holds its finished score, so
//! a search only adds. A term of a request may also be met by a synonym or by a word with the same
//! start, for less.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use smol_str::SmolStr;

use super::document::SearchDocument;
use super::limits::{list_items, split_description};
use super::terms::{Term, TermKind, Tokenizer, plain_words, split_compound};
use super::triggers::Triggers;
use super::vocabulary::{is_stop_character, synonyms_of};

/// BM25's usual parameters: how soon repeats stop counting, and how much a long text is held back.
const K1: f32 = 1.2;
const B: f32 = 0.75;
const NAME_WEIGHT: f32 = 2.0;
const DESCRIPTION_WEIGHT: f32 = 1.0;
const DETAIL_WEIGHT: f32 = 0.5;
/// Rarity is reckoned as if there were this many more skills, all about other things. Among three
/// skills, a word that two of them have is otherwise worth nothing.
const ASSUMED_OTHER_SKILLS: usize = 20;

const SYNONYM_WEIGHT: f32 = 0.5;
/// For words that the stemmer leaves apart, such as "photo" and "photograph".
const SHARED_START_WEIGHT: f32 = 0.6;
/// Two words are akin if the shorter, of at least this length, starts the longer.
const MIN_WHOLE_START_BYTES: usize = 4;
/// They are also akin if this much of their starts is the same.
const MIN_SHARED_START_BYTES: usize = 6;
const MAX_AKIN_WORDS: usize = 16;
/// What a skill needs to fit, in matches of the request's rarest term. It needs the first for each
/// term of the request up to the second, so that a stray word in a parameter is not enough.
const MIN_FIT_PER_TERM: f32 = 0.3;
const MIN_FIT: f32 = 0.65;
/// For a long request it needs this share of a full match.
const MIN_SHARE_OF_FULL_MATCH: f32 = 0.22;
/// A shorter name is taken to be one word.
const MIN_COMPOUND_BYTES: usize = 6;

/// A term's place in [`SearchIndex::postings`].
pub(super) type TermId = u32;

#[derive(Clone, Copy)]
struct Posting {
    position: u32,
    score: f32,
}

/// The skills that a search chooses among. A skill is known by its position in the documents.
pub struct SearchIndex {
    documents: Vec<SearchDocument>,
    positions: HashMap<Arc<str>, usize>,
    term_ids: HashMap<SmolStr, TermId>,
    postings: Vec<Vec<Posting>>,
    /// The terms that are words, sorted.
    words: Vec<(SmolStr, TermId)>,
    /// For each skill, the terms of what its description says that it is for, sorted.
    pub(super) purposes: Vec<Box<[TermId]>>,
    /// For each skill, each thing that it is not for, as the terms that set that apart from it.
    pub(super) not_for: Vec<Vec<Vec<Term>>>,
    /// For some skills, those that are not offered together with them.
    pub(super) rivals: HashMap<usize, Vec<usize>>,
    pub(super) triggers: Triggers,
}

/// What the words of one request say for each skill.
pub(super) struct WordScores {
    /// The request's terms, sorted.
    pub terms: Vec<Term>,
    /// BM25, by position.
    pub scores: Vec<f32>,
    /// How much of the request's subject each skill has, as a multiple of what it needs to fit.
    pub fits: Vec<f32>,
    /// What counts as a full match for this request. It is the score of its rarest term, and grows
    /// with the square root of its length, since a long request says much beside the task.
    pub full_match: f32,
}

/// Counts the terms of one skill after another.
#[derive(Default)]
struct IndexBuilder {
    tokenizer: Tokenizer,
    term_ids: HashMap<SmolStr, TermId>,
    /// Until all skills are counted, each `score` is a weighted count.
    postings: Vec<Vec<Posting>>,
    words: Vec<(SmolStr, TermId)>,
    /// The weighted number of terms of each skill so far.
    lengths: Vec<f32>,
}

impl IndexBuilder {
    /// Adds a field to the newest skill, and returns the ids of its terms other than pairs of words.
    fn add(&mut self, text: &str, weight: f32) -> Vec<TermId> {
        let position = self.lengths.len() - 1;
        let mut ids = Vec::new();
        for term in self.tokenizer.terms(text) {
            let id = *self.term_ids.entry(term.text).or_insert_with_key(|text| {
                let id = self.postings.len() as TermId;
                self.postings.push(Vec::with_capacity(1));
                if term.kind == TermKind::Word {
                    self.words.push((text.clone(), id));
                }
                id
            });
            let postings = &mut self.postings[id as usize];
            match postings.last_mut() {
                Some(last) if last.position as usize == position => last.score += weight,
                _ => postings.push(Posting {
                    position: position as u32,
                    score: weight,
                }),
            }
            self.lengths[position] += weight;
            if term.kind != TermKind::WordPair {
                ids.push(id);
            }
        }
        ids
    }

    /// The terms of `limit` that the newest skill lacks. "Sums invoices. Not for a single invoice"
    /// must not lower the skill for every request about invoices.
    fn terms_apart(&mut self, limit: &str) -> Vec<Term> {
        let position = self.lengths.len() - 1;
        let all = self.tokenizer.distinct_terms(limit);
        let is_lacking = |term: &&Term| {
            let last = self
                .term_ids
                .get(&term.text)
                .and_then(|id| self.postings[*id as usize].last());
            last.is_none_or(|last| last.position as usize != position)
        };
        let apart: Vec<_> = all.iter().filter(is_lacking).cloned().collect();
        if apart.is_empty() { all } else { apart }
    }

    fn turn_counts_into_scores(&mut self) {
        let skill_count = self.lengths.len();
        let mean_length = self.lengths.iter().sum::<f32>() / skill_count as f32;
        for postings in &mut self.postings {
            let rarity = inverse_document_frequency(postings.len(), skill_count);
            for posting in postings.iter_mut() {
                let relative_length = self.lengths[posting.position as usize] / mean_length;
                let count = posting.score / (1.0 - B + B * relative_length);
                posting.score = rarity * count * (K1 + 1.0) / (count + K1);
            }
            postings.shrink_to_fit();
        }
    }
}

/// How rare a term is that `holders` of all skills have.
fn inverse_document_frequency(holders: usize, skill_count: usize) -> f32 {
    let others = skill_count + ASSUMED_OTHER_SKILLS - holders;
    ((others as f32 + 0.5) / (holders as f32 + 0.5)).ln_1p()
}

impl SearchIndex {
    /// Skills that match a request equally well come out in the order of `documents`.
    pub fn build(documents: Vec<SearchDocument>) -> Self {
        let descriptions: Vec<_> = documents
            .iter()
            .map(|it| split_description(&it.description))
            .collect();
        let known_words: HashSet<_> = descriptions
            .iter()
            .flat_map(|it| plain_words(&it.purpose))
            .collect();
        let mut builder = IndexBuilder::default();
        let mut purposes = Vec::new();
        let mut not_for = Vec::new();
        for (document, description) in documents.iter().zip(descriptions) {
            let hints = document.hints();
            builder.lengths.push(0.0);
            builder.add(&document.id, NAME_WEIGHT);
            for word in plain_words(&document.id) {
                if word.len() >= MIN_COMPOUND_BYTES && !known_words.contains(&word) {
                    let parts = split_compound(&word, |part| known_words.contains(part));
                    builder.add(&parts.join(" "), NAME_WEIGHT);
                }
            }
            builder.add(&document.title, DESCRIPTION_WEIGHT);
            builder.add(&hints.keywords.join("\n"), DESCRIPTION_WEIGHT);
            let mut purpose = builder.add(&description.purpose, DESCRIPTION_WEIGHT);
            purpose.sort_unstable();
            purpose.dedup();
            purposes.push(purpose.into());

            // A parameter may well name what the skill is not for, so those come after this.
            let written = hints.not_for.iter().flat_map(|text| list_items(text));
            let limits = written.chain(description.not_for.iter().map(String::as_str));
            let mut limits: Vec<_> = limits.map(|limit| builder.terms_apart(limit)).collect();
            limits.retain(|terms| !terms.is_empty());
            not_for.push(limits);
            builder.add(&document.parameters.join("\n"), DETAIL_WEIGHT);
            builder.add(&document.details, DETAIL_WEIGHT);
            builder.add(&hints.examples.join("\n"), DETAIL_WEIGHT);
        }
        builder.turn_counts_into_scores();
        builder.words.sort_unstable();

        let ids = documents.iter().map(|document| document.id.clone());
        let positions = ids.zip(0..).collect();
        Self {
            rivals: rivals_among(&documents, &positions),
            triggers: Triggers::of(&documents),
            documents,
            positions,
            term_ids: builder.term_ids,
            postings: builder.postings,
            words: builder.words,
            purposes,
            not_for,
        }
    }

    /// The index of `documents`, which is `old` if no wording has changed.
    pub(crate) fn reuse_or_build(
        old: Option<Arc<Self>>,
        documents: Vec<SearchDocument>,
    ) -> Arc<Self> {
        let has_same_wording = |old: &Arc<Self>| {
            let old_hashes = old.documents.iter().map(SearchDocument::wording_hash);
            old_hashes.eq(documents.iter().map(SearchDocument::wording_hash))
        };
        old.filter(has_same_wording).unwrap_or_else(|| {
            tracing::debug!("indexing {} skills for search", documents.len());
            Arc::new(Self::build(documents))
        })
    }

    pub(crate) fn documents(&self) -> &[SearchDocument] {
        &self.documents
    }

    pub(crate) fn position_of(&self, id: &str) -> Option<usize> {
        self.positions.get(id).copied()
    }

    /// How many skills have the term.
    pub(super) fn holders_of(&self, term: TermId) -> usize {
        self.postings[term as usize].len()
    }

    /// A term that no skill has is as rare as any.
    fn rarity(&self, term: Option<TermId>) -> f32 {
        let holders = term.map_or(1, |term| self.holders_of(term));
        inverse_document_frequency(holders, self.documents.len())
    }

    pub(super) fn score_words(&self, query: &str) -> WordScores {
        let terms = Tokenizer::default().distinct_terms(query);
        let mut scores = vec![0.0; self.documents.len()];
        // For each skill, the number of the term that it met last and what it got for that.
        let mut latest = vec![(usize::MAX, 0.0_f32); self.documents.len()];
        let mut fits = scores.clone();
        let has_specific = terms.iter().any(Term::is_specific);
        let (mut length, mut max_rarity) = (0.0_f32, None);
        for (number, term) in terms.iter().enumerate() {
            let exact = self.term_ids.get(&term.text).copied();
            let rarity = self.rarity(exact);
            let variants = self.variants_of(term);
            let is_known = exact.is_some() || !variants.is_empty();
            // Most unknown pairs with such a character only straddle two words.
            let is_filler = !is_known && term.text.contains(is_stop_character);
            let is_specific = (term.is_specific() || !has_specific) && !is_filler;
            if is_specific {
                length += term.weight();
                max_rarity = Some(rarity.max(max_rarity.unwrap_or_default()));
            }
            let variants = variants.into_iter().map(|(variant, weight)| {
                // A rare variant of a common word says no more than that word.
                (
                    variant,
                    weight * (rarity / self.rarity(Some(variant))).min(1.0),
                )
            });
            // Rarity counts for less here: a subject that many skills have is still a subject.
            let fit_weight = if is_specific {
                rarity.sqrt().recip()
            } else {
                0.0
            };
            for (id, weight) in exact.map(|id| (id, 1.0)).into_iter().chain(variants) {
                let weight = weight * term.weight();
                // A skill gets the best of its variants of a term, and not their sum.
                for posting in &self.postings[id as usize] {
                    let position = posting.position as usize;
                    let (met_last, given) = latest[position];
                    let given = if met_last == number { given } else { 0.0 };
                    let score = (weight * posting.score).max(given);
                    scores[position] += score - given;
                    fits[position] += fit_weight * (score - given);
                    latest[position] = (number, score);
                }
            }
        }
        let (max_rarity, length) = (max_rarity.unwrap_or(1.0), length.max(1.0));
        let needed = MIN_FIT
            .min(MIN_FIT_PER_TERM * length)
            .max(MIN_SHARE_OF_FULL_MATCH * length.sqrt());
        let needed = needed * max_rarity.sqrt();
        for fit in &mut fits {
            *fit /= needed;
        }
        WordScores {
            terms,
            scores,
            fits,
            full_match: max_rarity * length.sqrt(),
        }
    }

    /// The other terms of the index that can stand for `term`, each with its weight.
    fn variants_of(&self, term: &Term) -> Vec<(TermId, f32)> {
        let text = term.text.as_str();
        let synonyms = synonyms_of(text)
            .iter()
            .filter_map(|it| self.term_ids.get(it));
        let mut variants: Vec<_> = synonyms.map(|id| (*id, SYNONYM_WEIGHT)).collect();
        if term.kind == TermKind::Word
            && let Some(start) = text.get(..MIN_WHOLE_START_BYTES)
        {
            let first = self
                .words
                .partition_point(|(word, _)| word.as_str() < start);
            let near = self.words[first..]
                .iter()
                .take_while(|(word, _)| word.starts_with(start));
            let akin = near.filter(|(word, _)| {
                let shared = word
                    .bytes()
                    .zip(text.bytes())
                    .take_while(|(a, b)| a == b)
                    .count();
                word != text && shared >= word.len().min(text.len()).min(MIN_SHARED_START_BYTES)
            });
            variants.extend(
                akin.take(MAX_AKIN_WORDS)
                    .map(|(_, id)| (*id, SHARED_START_WEIGHT)),
            );
        }
        variants
    }
}

/// One skill's `excludes` is enough to make a pair. A name is an id, or that of a skill from the
/// same source without the prefix.
fn rivals_among(
    documents: &[SearchDocument],
    positions: &HashMap<Arc<str>, usize>,
) -> HashMap<usize, Vec<usize>> {
    let mut rivals = HashMap::<_, Vec<_>>::new();
    for (position, document) in documents.iter().enumerate() {
        for name in &document.hints().excludes {
            let sibling = || {
                let (source, _) = document.id.split_once('/')?;
                positions.get(format!("{source}/{name}").as_str())
            };
            let other = positions.get(name.as_str()).or_else(sibling);
            if let Some(&other) = other.filter(|other| **other != position) {
                rivals.entry(position).or_default().push(other);
                rivals.entry(other).or_default().push(position);
            }
        }
    }
    rivals
}
