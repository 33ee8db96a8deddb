//! "Did you mean …?" suggestions for misspelt keys, names and variables.
//!
//! Words are compared by their optimal string alignment distance, which is the Levenshtein distance
//! with a swap of two neighbouring letters counted as one edit. Callers supply the known words.

use std::cell::Cell;

/// The most choices that a suggestion lists.
const MAX_CHOICES: usize = 20;
/// Words up to this long may differ by one edit, and longer ones by two.
const SHORT_WORD_CHARS: usize = 6;
/// With one of these in front, a known word is its own opposite and not a typo, as in `inactive`.
const NEGATING_PREFIXES: [&str; 3] = ["in", "un", "de"];

/// The most unknown names of one kind that are looked for among all skills.
const MAX_SEARCHES: usize = 100;

/// Suggests names of skills or servers. There may be thousands of those and of the mistakes too,
/// so only the first mistakes get a suggestion.
#[derive(Default)]
pub struct Suggester {
    searches: Cell<usize>,
}

impl Suggester {
    /// As [`near_miss`].
    pub fn near_miss<'a>(
        &self,
        word: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> Option<&'a str> {
        self.may_search().then(|| near_miss(word, known))?
    }

    /// As [`suggest`].
    pub fn suggest<'a>(
        &self,
        word: &str,
        known: impl IntoIterator<Item = &'a str> + Clone,
    ) -> String {
        if self.may_search() {
            suggest(word, known)
        } else {
            "check its spelling".into()
        }
    }

    fn may_search(&self) -> bool {
        self.searches.replace(self.searches.get() + 1) < MAX_SEARCHES
    }
}

/// The known word that `word` is probably a misspelling of. An exact match also counts.
pub fn near_miss<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = fold_spelling(word);
    let length = word.chars().count();
    let max_distance = if length > SHORT_WORD_CHARS { 2 } else { 1 };
    let is_opposite_of = |candidate: &str| {
        NEGATING_PREFIXES
            .iter()
            .any(|prefix| word.strip_prefix(prefix) == Some(candidate))
    };
    known
        .into_iter()
        // Each letter that the word lacks takes an edit, which rules out most at little cost.
        .filter(|candidate| {
            let lacking = folded_chars(candidate).filter(|c| !word.contains(*c));
            lacking.take(max_distance + 1).count() <= max_distance
                && folded_chars(candidate).count().abs_diff(length) <= max_distance
        })
        .map(|candidate| {
            (
                strsim::osa_distance(&word, &fold_spelling(candidate)),
                candidate,
            )
        })
        .filter(|(distance, candidate)| *distance <= max_distance && !is_opposite_of(candidate))
        // On a tie, `input_schema` is suggested and not its alias `inputSchema`.
        .min_by_key(|(distance, candidate)| (*distance, candidate.contains(char::is_uppercase)))
        .map(|(_, candidate)| candidate)
}

/// The end of a message about an unknown `word`: "did you mean …?", or else a list of the choices.
pub fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> String {
    if let Some(meant) = near_miss(word, known.clone()) {
        return format!("did you mean `{meant}`?");
    }
    let choices: Vec<_> = known.into_iter().take(MAX_CHOICES + 1).collect();
    match choices.len() {
        0 => "there are none to choose from".into(),
        1..=MAX_CHOICES => format!("use one of: {}", choices.join(", ")),
        _ => format!("use one of: {}, …", choices[..MAX_CHOICES].join(", ")),
    }
}

/// Lowers the case and drops separators, so that `readOnly` and `read-only` compare as equal.
pub fn fold_spelling(word: &str) -> String {
    folded_chars(word).collect()
}

fn folded_chars(word: &str) -> impl Iterator<Item = char> {
    word.chars()
        .filter(|c| !matches!(c, '_' | '-' | ' '))
        .flat_map(char::to_lowercase)
}
