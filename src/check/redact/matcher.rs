//! Searches a text for many secrets in one pass, with the Aho-Corasick algorithm.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, packed};

use super::encodings::encoded_forms;

/// From this length on, a text is first searched with SIMD instructions.
const MIN_PREFILTERED_BYTES: usize = 256;

/// Finds a fixed set of secrets, in all their encodings and in any ASCII letter case.
#[derive(Debug, Default)]
pub(crate) struct SecretMatcher {
    /// `None` if there are no secrets. It knows them in lower case, because one that ignores case by
    /// itself takes far longer to build.
    automaton: Option<AhoCorasick>,
    /// The replacement for each pattern of the automaton.
    labels: Vec<String>,
    /// Finds the same patterns much sooner. `None` if there are too many.
    prefilter: Option<packed::Searcher>,
}

impl SecretMatcher {
    /// Takes pairs of a secret and its label. If a secret comes twice, the later label is used.
    pub(crate) fn new<'a>(secrets: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        let mut label_by_pattern = BTreeMap::new();
        for (secret, label) in secrets {
            for pattern in encoded_forms(secret) {
                label_by_pattern.insert(pattern, label.clone());
            }
        }
        if label_by_pattern.is_empty() {
            return Self::default();
        }
        let patterns = label_by_pattern.keys().map(|it| it.to_ascii_lowercase());
        // Carrying on without the automaton would leak secrets, and building it fails only beyond
        // two billion states.
        let automaton =
            AhoCorasick::new(patterns.clone()).expect("the secrets fit in an automaton");
        Self {
            automaton: Some(automaton),
            prefilter: packed::Searcher::new(patterns),
            labels: label_by_pattern.into_values().collect(),
        }
    }

    /// Whether it has no secrets.
    pub(crate) fn is_empty(&self) -> bool {
        self.automaton.is_none()
    }

    pub(crate) fn is_match(&self, text: &str) -> bool {
        self.search_for(text)
            .is_some_and(|(automaton, lowercase)| automaton.is_match(&*lowercase))
    }

    /// The automaton, and `text` as it is to be searched, with every byte in its place. `None` if
    /// `text` is sure to hold no secret.
    fn search_for<'a>(&self, text: &'a str) -> Option<(&AhoCorasick, Cow<'a, str>)> {
        let automaton = self.automaton.as_ref()?;
        let is_long = text.len() >= MIN_PREFILTERED_BYTES;
        let mut lowercase = Cow::Borrowed(text);
        if is_long || text.bytes().any(|byte| byte.is_ascii_uppercase()) {
            lowercase.to_mut().make_ascii_lowercase();
        }
        if let Some(prefilter) = self.prefilter.as_ref().filter(|_| is_long) {
            prefilter.find(&*lowercase)?;
        }
        Some((automaton, lowercase))
    }

    /// Replaces each secret in `text` with its label. Secrets that overlap are replaced together by
    /// the label of the first, so that no part of either is left.
    pub(crate) fn replace_all<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let Some((automaton, lowercase)) = self.search_for(text) else {
            return Cow::Borrowed(text);
        };
        let mut matches: Vec<_> = automaton.find_overlapping_iter(&*lowercase).collect();
        if matches.is_empty() {
            return Cow::Borrowed(text);
        }
        matches.sort_by_key(|found| (found.start(), Reverse(found.end())));
        let mut redacted = String::new();
        let mut done_up_to = 0;
        for found in matches {
            if found.start() >= done_up_to {
                redacted.push_str(&text[done_up_to..found.start()]);
                redacted.push_str(&self.labels[found.pattern()]);
            }
            done_up_to = done_up_to.max(found.end());
        }
        Cow::Owned(redacted + &text[done_up_to..])
    }
}
