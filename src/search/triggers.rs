//! Finds the skills whose `trigger_keywords` or `trigger_pattern` a request sets off.

use aho_corasick::AhoCorasick;
use regex::Regex;

use super::document::SearchDocument;
use super::terms::phrase_stems;

/// Each trigger is kept with the position of its skill.
pub(super) struct Triggers {
    keywords: Option<AhoCorasick>,
    keyword_owners: Vec<usize>,
    patterns: Vec<(Regex, usize)>,
}

impl Triggers {
    pub(super) fn of(documents: &[SearchDocument]) -> Self {
        let (mut keywords, mut keyword_owners, mut patterns) = (Vec::new(), Vec::new(), Vec::new());
        for (position, document) in documents.iter().enumerate() {
            let hints = document.hints();
            let stems = hints.keywords.iter().map(|keyword| phrase_stems(keyword));
            for stems in stems.filter(|stems| !stems.trim().is_empty()) {
                keywords.push(stems);
                keyword_owners.push(position);
            }
            // A pattern that matches the empty text would take every request.
            let usable = hints
                .patterns
                .iter()
                .filter(|pattern| !pattern.is_match(""));
            patterns.extend(usable.map(|pattern| (pattern.clone(), position)));
        }
        Self {
            keywords: AhoCorasick::new(keywords).ok(),
            keyword_owners,
            patterns,
        }
    }

    /// The skills with a keyword that is in `query` as whole words, each once.
    pub(super) fn by_keyword(&self, query: &str) -> Vec<usize> {
        let Some(keywords) = self.keywords.as_ref().filter(|it| it.patterns_len() > 0) else {
            return Vec::new();
        };
        let stems = phrase_stems(query);
        let found = keywords.find_overlapping_iter(&stems);
        let mut owners: Vec<_> = found.map(|it| self.keyword_owners[it.pattern()]).collect();
        owners.sort_unstable();
        owners.dedup();
        owners
    }

    /// The skills with a pattern that matches `query`, each once.
    pub(super) fn by_pattern(&self, query: &str) -> Vec<usize> {
        let matching = self
            .patterns
            .iter()
            .filter(|(pattern, _)| pattern.is_match(query));
        let mut owners: Vec<_> = matching.map(|(_, owner)| *owner).collect();
        owners.dedup();
        owners
    }
}
