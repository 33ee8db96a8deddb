//! Turns text into the terms that a search compares.
//!
//! Words are split at case, digits and punctuation, and are reduced to their Snowball stems. Chinese
//! and Japanese have no spaces, so their terms are each character and each pair of neighbours.

use std::collections::HashMap;

use frostem::{Algorithm, Stemmer};
use smol_str::{SmolStr, StrExt, format_smolstr};

use super::vocabulary::{is_general, is_stop_character, is_stop_word, is_subjectless};

/// A longer word is a key or encoded data.
const MAX_WORD_BYTES: usize = 64;
/// A word of up to this many parts, like `GitHub` or `k8s`, is also a term as a whole.
const MAX_PARTS_OF_A_NAME: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TermKind {
    Word,
    Number,
    /// Two words that follow each other, but for stop words.
    WordPair,
    Character,
    CharacterPair,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Term {
    pub text: SmolStr,
    pub kind: TermKind,
}

impl Term {
    /// How much it tells of what a request is about, before its rarity is counted.
    pub(super) fn weight(&self) -> f32 {
        match self.kind {
            TermKind::Word if is_general(&self.text) => 0.5,
            TermKind::Word | TermKind::CharacterPair => 1.0,
            TermKind::Character => 0.5,
            TermKind::Number | TermKind::WordPair => 0.3,
        }
    }

    /// Whether it names a subject. The others help to order skills, but do not show that one fits.
    pub(super) fn is_specific(&self) -> bool {
        self.weight() == 1.0 && !is_subjectless(&self.text)
    }
}

pub(super) fn stem(word: &str) -> SmolStr {
    Stemmer::new(Algorithm::English).stem(word).into()
}

pub(super) fn is_ideograph(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}')
}

fn is_letter_or_digit(c: char) -> bool {
    c.is_alphanumeric() && !is_ideograph(c)
}

/// The words of `text` and its single ideographs, each with the punctuation and spaces before it.
fn pieces(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let (gap, rest) = text.split_at(text.find(char::is_alphanumeric)?);
        let first = rest.chars().next()?;
        let length = if is_ideograph(first) {
            first.len_utf8()
        } else {
            rest.find(|c| !is_letter_or_digit(c)).unwrap_or(rest.len())
        };
        let (piece, after) = rest.split_at(length);
        text = after;
        Some((gap, piece))
    })
}

/// The parts of one word: `parseHTMLPage2` has parse, HTML, Page and 2, and `URLs` has one.
fn parts(word: &str) -> Vec<&str> {
    let chars: Vec<_> = word.char_indices().collect();
    let is_lower = |index: usize| chars.get(index).is_some_and(|(_, c)| c.is_lowercase());
    let mut parts = Vec::new();
    let mut start = 0;
    for (index, pair) in chars.windows(2).enumerate() {
        let (previous, (offset, c)) = (pair[0].1, pair[1]);
        let follows_acronym = previous.is_uppercase() && is_lower(index + 2) && is_lower(index + 3);
        let starts_part = previous.is_numeric() != c.is_numeric()
            || (c.is_uppercase() && (previous.is_lowercase() || follows_acronym));
        if starts_part {
            parts.push(&word[start..offset]);
            start = offset;
        }
    }
    parts.push(&word[start..]);
    parts
}

/// The words of `text` in lower case, with stop words and without stemming.
pub(super) fn plain_words(text: &str) -> impl Iterator<Item = SmolStr> {
    let parts = pieces(text).flat_map(|(_, piece)| parts(piece));
    parts.map(StrExt::to_lowercase_smolstr)
}

/// The stems of all words of `text`, with a space on both sides of each. One phrase is in another
/// if its stems are.
pub(super) fn phrase_stems(text: &str) -> String {
    let mut stems = String::from(" ");
    for (_, piece) in pieces(text) {
        stems += &stem(&piece.to_lowercase());
        stems.push(' ');
    }
    stems
}

/// The terms of one word as it is written.
struct WordTerms {
    parts: Vec<Term>,
    whole: Option<Term>,
}

impl WordTerms {
    fn of(word: &str) -> Self {
        let term = |part: &str| {
            let part = part.to_lowercase_smolstr();
            let is_number = part.chars().all(char::is_numeric);
            (!is_stop_word(&part)).then(|| Term {
                text: stem(&part),
                kind: if is_number {
                    TermKind::Number
                } else {
                    TermKind::Word
                },
            })
        };
        let parts = parts(word);
        let is_name = (2..=MAX_PARTS_OF_A_NAME).contains(&parts.len());
        Self {
            whole: if is_name { term(word) } else { None },
            parts: parts.into_iter().filter_map(term).collect(),
        }
    }
}

/// Makes terms, and remembers those of each word, since stemming is most of the work.
#[derive(Default)]
pub(super) struct Tokenizer {
    words: HashMap<SmolStr, WordTerms>,
}

impl Tokenizer {
    /// The terms of `text` in order, with repeats.
    pub(super) fn terms(&mut self, text: &str) -> Vec<Term> {
        let mut terms = Vec::new();
        let mut last_word: Option<SmolStr> = None;
        let mut last_character = None;
        for (gap, piece) in pieces(text) {
            if gap.contains(['\n', ',', ';', ':', '?', '!']) || gap.contains(". ") {
                last_word = None;
            }
            if piece.starts_with(is_ideograph) {
                if !piece.starts_with(is_stop_character) {
                    terms.push(Term {
                        text: piece.into(),
                        kind: TermKind::Character,
                    });
                }
                if let (Some(last), "") = (last_character, gap) {
                    let text = SmolStr::from_iter([last, piece]);
                    terms.push(Term {
                        text,
                        kind: TermKind::CharacterPair,
                    });
                }
                (last_word, last_character) = (None, Some(piece));
                continue;
            }
            last_character = None;
            if piece.len() > MAX_WORD_BYTES {
                continue;
            }
            let word = self
                .words
                .entry(piece.into())
                .or_insert_with(|| WordTerms::of(piece));
            terms.extend(word.whole.clone());
            for part in &word.parts {
                if let Some(last) = last_word.replace(part.text.clone()) {
                    let text = format_smolstr!("{last} {}", part.text);
                    terms.push(Term {
                        text,
                        kind: TermKind::WordPair,
                    });
                }
                terms.push(part.clone());
            }
        }
        terms
    }

    /// The terms of `text`, sorted and each once.
    pub(super) fn distinct_terms(&mut self, text: &str) -> Vec<Term> {
        let mut terms = self.terms(text);
        terms.sort_unstable();
        terms.dedup();
        terms
    }
}

/// The known words that a name like `airqualityforecast` is made of, if those make up most of it.
pub(super) fn split_compound(name: &str, is_known: impl Fn(&str) -> bool) -> Vec<&str> {
    const PART_BYTES: std::ops::RangeInclusive<usize> = 3..=20;
    if !name.is_ascii() || name.len() > MAX_WORD_BYTES {
        return Vec::new();
    }
    // For each length of prefix, its best parts. Each part costs a letter, so that long ones win.
    let value = |parts: &[&str]| parts.iter().map(|part| part.len() - 1).sum::<usize>();
    let mut best: Vec<Vec<&str>> = vec![Vec::new()];
    for end in 1..=name.len() {
        let mut chosen = best[end - 1].clone();
        for (start, before) in best.iter().enumerate() {
            let part = &name[start..end];
            let is_better = value(before) + part.len() - 1 > value(&chosen);
            if PART_BYTES.contains(&part.len()) && is_better && is_known(part) {
                chosen = [before.as_slice(), &[part]].concat();
            }
        }
        best.push(chosen);
    }
    let parts = best.pop().unwrap_or_default();
    let covered: usize = parts.iter().map(|part| part.len()).sum();
    // Short words are found in any name by chance.
    let has_long_part = parts.iter().any(|part| part.len() > *PART_BYTES.start());
    if has_long_part && covered * 2 >= name.len() {
        parts
    } else {
        Vec::new()
    }
}
