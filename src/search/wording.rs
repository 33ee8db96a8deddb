//! How the skills are worded, in a form that can be stored and compared with a later one.
//!
//! The daemon keeps the wording and not the results of routing tests. So it can run today's tests
//! with today's model on both the old and the new wording, and only the wording can make them differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex::RegexBuilder;
use serde::{Deserialize, Serialize};

use super::document::{SearchDocument, is_offered};
use super::index::SearchIndex;
use crate::check::Redactor;
use crate::model::{RoutingHints, Skill};
use crate::text::short_hash;
use crate::wire::Reason;

/// The wording of each skill, by its id.
pub(crate) type Wordings = BTreeMap<Arc<str>, Arc<SkillWording>>;

/// A [`SearchDocument`] without its id. Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SkillWording {
    /// The id of the listing that it comes from.
    source: Option<Arc<str>>,
    title: String,
    description: String,
    parameters: Vec<String>,
    details: String,
    examples: Vec<String>,
    keywords: Vec<String>,
    patterns: Vec<String>,
    not_for: Vec<String>,
    excludes: Vec<String>,
    /// Bits, because a float may not come back from JSON exactly.
    priority_bits: u64,
}

impl SkillWording {
    pub(crate) fn of(skill: &Skill, redactor: &Redactor) -> Self {
        let document = SearchDocument::of(skill, redactor);
        let hints = document.hints().clone();
        let redact = |text: &str| redactor.text(text).into_owned();
        let redact_all = |texts: &[String]| texts.iter().map(|it| redact(it)).collect();
        let patterns = hints.patterns.iter();
        Self {
            source: skill.plan.source.clone(),
            title: document.title,
            description: document.description,
            parameters: document.parameters,
            details: document.details,
            keywords: redact_all(&hints.keywords),
            patterns: patterns.map(|it| redact(it.as_str())).collect(),
            not_for: redact_all(&hints.not_for),
            excludes: redact_all(&hints.excludes),
            examples: hints.examples,
            priority_bits: hints.priority.to_bits(),
        }
    }

    /// Identifies the step from this wording to `next`. It is stored.
    pub(crate) fn hash_of_step_to(&self, next: &Self) -> u32 {
        short_hash(&serde_json::json!([self, next]).to_string())
    }

    fn to_document(&self, id: &Arc<str>) -> SearchDocument {
        let compile = |text: &String| RegexBuilder::new(text).case_insensitive(true).build().ok();
        let hints = RoutingHints {
            examples: self.examples.clone(),
            keywords: self.keywords.clone(),
            patterns: self.patterns.iter().filter_map(compile).collect(),
            not_for: self.not_for.clone(),
            excludes: self.excludes.clone(),
            priority: f64::from_bits(self.priority_bits),
        };
        SearchDocument {
            id: id.clone(),
            title: self.title.clone(),
            description: self.description.clone(),
            parameters: self.parameters.clone(),
            details: self.details.clone(),
            hints: Some(Arc::new(hints)),
        }
    }
}

impl SearchIndex {
    pub(crate) fn of_wordings(wordings: &Wordings) -> Self {
        let documents = wordings.iter().map(|(id, it)| it.to_document(id));
        Self::build(documents.collect())
    }
}

/// Whether the skill's source has yet to say how it is described.
pub(crate) fn awaits_wording(skill: &Skill) -> bool {
    match skill.plan.hold.as_ref().map(|hold| hold.reason) {
        Some(Reason::Pending) => true,
        Some(Reason::Inconclusive) => {
            skill.plan.source.is_some() && skill.contract.description.is_none()
        }
        _ => false,
    }
}

/// How all offered skills are worded. Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct CatalogWording {
    pub skills: Wordings,
    /// The ids of the listings and skills whose wording is not known yet. When it comes, it is not
    /// a change.
    awaited: BTreeSet<Arc<str>>,
}

/// Two wordings that differ only by what has really changed.
pub(crate) struct WordingChange {
    pub before: Wordings,
    /// It is the baseline for the next change.
    pub after: CatalogWording,
    /// The skills that were added, removed or reworded.
    pub changed: BTreeSet<Arc<str>>,
}

impl CatalogWording {
    /// `unlisted` has the listing ids of the sources that have never given a whole list.
    pub(crate) fn of(skills: &[Arc<Skill>], unlisted: &[Arc<str>], redactor: &Redactor) -> Self {
        let mut wording = Self {
            skills: Wordings::new(),
            awaited: unlisted.iter().cloned().collect(),
        };
        for skill in skills.iter().filter(|skill| is_offered(skill)) {
            let id = skill.plan.id.clone();
            if awaits_wording(skill) {
                wording.awaited.insert(id);
            } else {
                let own = SkillWording::of(skill, redactor);
                wording.skills.insert(id, Arc::new(own));
            }
        }
        wording
    }

    /// Compares this baseline with the `current` wording.
    pub(crate) fn change_to(&self, current: &Self) -> WordingChange {
        let mut before = self.skills.clone();
        self.fill_awaited(&mut before, &current.skills);
        let mut after = current.skills.clone();
        current.fill_awaited(&mut after, &self.skills);

        let ids = before.keys().chain(after.keys());
        let changed = ids.filter(|id| before.get(*id) != after.get(*id));
        // A source that joins after the first baseline is an addition, however late it lists.
        let awaited = self.awaited.intersection(&current.awaited);
        WordingChange {
            changed: changed.cloned().collect(),
            before,
            after: Self {
                skills: after,
                awaited: awaited.cloned().collect(),
            },
        }
    }

    /// Adds to `wordings` those of `other` that this one does not know.
    fn fill_awaited(&self, wordings: &mut Wordings, other: &Wordings) {
        for (id, wording) in other {
            let mut names = wording.source.iter().chain([id]);
            if names.any(|name| self.awaited.contains(name)) {
                wordings
                    .entry(id.clone())
                    .or_insert_with(|| wording.clone());
            }
        }
    }
}

impl WordingChange {
    /// The old wording, with only the change of this skill made.
    pub(crate) fn with_only(&self, id: &Arc<str>) -> Wordings {
        let mut wordings = self.before.clone();
        match self.after.skills.get(id) {
            Some(wording) => wordings.insert(id.clone(), wording.clone()),
            None => wordings.remove(id),
        };
        wordings
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Each skill is a source, a name and a description.
    fn catalog(skills: &[(&str, &str, &str)], unlisted: &[&str]) -> CatalogWording {
        let entry = |(source, name, description): &(&str, &str, &str)| {
            let wording = SkillWording {
                source: Some((*source).into()),
                description: (*description).into(),
                ..SkillWording::default()
            };
            (Arc::from(*name), Arc::new(wording))
        };
        CatalogWording {
            skills: skills.iter().map(entry).collect(),
            awaited: unlisted.iter().map(|id| Arc::from(*id)).collect(),
        }
    }

    #[test]
    fn sources_that_come_and_go_change_nothing_until_they_reword() {
        let all = [("a", "a/x", "1"), ("b", "b/x", "2"), ("c", "c/x", "3")];
        for seed in 0..200 {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
            let mut draw = || {
                let (up, down): (Vec<_>, Vec<_>) = all.into_iter().partition(|_| rng.random());
                catalog(&up, &Vec::from_iter(down.iter().map(|it| it.0)))
            };
            let mut baseline = draw();
            for current in [draw(), draw(), draw(), catalog(&all, &[]), draw()] {
                let change = baseline.change_to(&current);
                assert!(change.changed.is_empty(), "seed {seed}");
                let stored = serde_json::to_string(&change.after).unwrap();
                baseline = serde_json::from_str(&stored).unwrap();
            }
            let change = baseline.change_to(&catalog(&[all[0], ("b", "b/x", "new")], &[]));
            assert_eq!(change.changed, ["b/x".into(), "c/x".into()].into());
        }
    }

    #[test]
    fn a_source_that_is_added_later_is_a_change_once_it_lists() {
        let first = catalog(&[], &[]).change_to(&catalog(&[], &["a"]));
        assert!(first.changed.is_empty());
        let second = first.after.change_to(&catalog(&[("a", "a/x", "1")], &[]));
        assert_eq!(second.changed, ["a/x".into()].into());
    }
}
