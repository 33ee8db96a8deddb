//! Learns which sequence of skills served a request, and chooses one for a like request.
//!
//! A request is known here only by the skill that matched it best. Its text, its words and the
//! values of arguments never come here, so all of this may be stored and shown to any client.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::answer::SearchAnswer;
use crate::check::Redactor;
use crate::drift::ContractSnapshot;
use crate::model::{Duration, Skill, Timestamp};
use crate::text::short_hash;

/// More calls than this are a session, and not the answer to one request.
const MAX_STEPS: usize = 10;
/// A call that comes longer than this after the last belongs to something else.
const MAX_PAUSE: Duration = Duration::from_mins(5);
const MIN_RECURRING_USES: usize = 3;

/// One call of a path. It is stored, so fields may be added and none renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PathStep {
    /// The skill's id.
    pub skill: String,
    /// Its [`declaration_hash`] at the time.
    pub declaration: u32,
    /// The names, out of its schema, of the parameters that it was given.
    pub parameters: Vec<String>,
}

/// The calls that served one request.
#[derive(Clone, Debug)]
pub(crate) struct PathUse {
    /// The id of the skill that matched the request best.
    pub best_match: String,
    pub steps: Vec<PathStep>,
    pub at: Timestamp,
}

/// The uses that have the same steps.
#[derive(Debug)]
pub(crate) struct LearnedPath<'a> {
    /// As they were in the last use.
    pub steps: &'a [PathStep],
    pub uses: usize,
    pub last_used: Timestamp,
}

/// Follows the calls of one client after its search.
pub(crate) struct PathTracker {
    /// The ids of the matches, the best first.
    matches: Vec<String>,
    steps: Vec<PathStep>,
    last_active: Timestamp,
}

/// Differs once a skill says something else of itself, or has another address. It is stored, so it
/// must be the same in every release.
pub(crate) fn declaration_hash(skill: &Skill, redactor: &Redactor) -> u32 {
    let contract = ContractSnapshot::of(&skill.contract, redactor);
    let parts = json!([
        skill.call_hash,
        contract.description,
        contract.annotations,
        contract.input_schema,
        contract.output_schema,
    ]);
    short_hash(&serde_json_canonicalizer::to_string(&parts).unwrap_or_default())
}

impl PathTracker {
    /// `None` if the calls that follow would teach nothing. A way round a faulty skill must not be
    /// offered once that has healed.
    pub(crate) fn after(answer: &SearchAnswer, now: Timestamp) -> Option<Self> {
        (!answer.matches.is_empty() && !answer.best_left_out).then(|| Self {
            matches: answer.matches.iter().map(|it| (*it.skill).into()).collect(),
            steps: Vec::new(),
            last_active: now,
        })
    }

    /// Whether a call at this time still belongs to the request.
    pub(crate) fn is_open(&self, now: Timestamp) -> bool {
        self.steps.len() <= MAX_STEPS && now - self.last_active <= MAX_PAUSE
    }

    /// Whether `skill` could yet be called for the first time.
    pub(crate) fn may_lead_to(&self, skill: &str, now: Timestamp) -> bool {
        self.is_open(now) && self.steps.iter().all(|it| it.skill != skill)
    }

    /// Adds a call that worked. Calls of one skill in a row, as for pages, are one step.
    pub(crate) fn add(&mut self, step: PathStep, now: Timestamp) {
        self.last_active = now;
        if self.steps.last().is_none_or(|it| it.skill != step.skill) {
            self.steps.push(step);
        }
    }

    /// The calls so far, if they are a path. Those that include no match served another request.
    pub(crate) fn path_use(&self) -> Option<PathUse> {
        let has_match = self.steps.iter().any(|it| self.matches.contains(&it.skill));
        (has_match && self.steps.len() <= MAX_STEPS).then(|| PathUse {
            best_match: self.matches[0].clone(),
            steps: self.steps.clone(),
            at: self.last_active,
        })
    }
}

impl PathUse {
    /// Two requests are alike if they have the same best match. A request for several skills may
    /// put any of them first, so it is enough that both best matches are steps and matches.
    fn served_the_like_of(&self, answer: &SearchAnswer) -> bool {
        let Some(best) = answer.matches.first() else {
            return false;
        };
        let is_step = |id: &str| self.steps.iter().any(|step| step.skill == id);
        let is_match = |id: &str| answer.matches.iter().any(|it| &*it.skill == id);
        *best.skill == self.best_match
            || (is_step(&best.skill) && is_step(&self.best_match) && is_match(&self.best_match))
    }
}

impl LearnedPath<'_> {
    /// Whether it is worth a workflow.
    pub(crate) fn keeps_recurring(&self) -> bool {
        self.steps.len() > 1 && self.uses >= MIN_RECURRING_USES
    }
}

/// The paths of `uses`, with the most used first, and of those the latest.
pub(crate) fn learned_paths<'a>(
    uses: impl IntoIterator<Item = &'a PathUse>,
) -> Vec<LearnedPath<'a>> {
    let mut by_steps = BTreeMap::new();
    for used in uses {
        let key = used.steps.iter().map(|it| (&it.skill, it.declaration));
        let path = by_steps.entry(Vec::from_iter(key)).or_insert(LearnedPath {
            steps: &used.steps,
            uses: 0,
            last_used: used.at,
        });
        path.uses += 1;
        if used.at >= path.last_used {
            path.steps = &used.steps;
            path.last_used = used.at;
        }
    }
    let mut paths: Vec<_> = by_steps.into_values().collect();
    paths.sort_by_key(|path| Reverse((path.uses, path.last_used)));
    paths
}

/// The path to offer with `answer`. `is_sound` says whether a step's skill is healthy and unchanged.
pub(crate) fn path_to_offer<'a>(
    uses: &'a [PathUse],
    answer: &SearchAnswer,
    is_sound: impl Fn(&PathStep) -> bool,
) -> Option<LearnedPath<'a>> {
    let best = answer.matches.first().filter(|_| !answer.best_left_out)?;
    let paths = learned_paths(uses.iter().filter(|it| it.served_the_like_of(answer)));
    let path = paths
        .into_iter()
        .find(|it| it.steps.iter().all(&is_sound))?;
    // The answer says as much without it.
    let is_only_the_best = matches!(path.steps, [step] if step.skill == *best.skill);
    (!is_only_the_best).then_some(path)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::search::answer::SearchMatch;
    use crate::wire::Status;

    /// Each letter is a skill.
    fn answer(matches: &str) -> SearchAnswer {
        let found = |skill: char| SearchMatch {
            skill: skill.to_string().into(),
            score: 0.5,
            status: Status::Normal,
            reason: None,
            description: String::new(),
        };
        SearchAnswer {
            matches: matches.chars().map(found).collect(),
            ..SearchAnswer::default()
        }
    }

    fn served(matches: &str, calls: &str) -> Option<PathUse> {
        let now = Timestamp::default();
        let mut tracker = PathTracker::after(&answer(matches), now)?;
        for skill in calls.chars() {
            let step = PathStep {
                skill: skill.into(),
                declaration: 0,
                parameters: Vec::new(),
            };
            if tracker.is_open(now) {
                tracker.add(step, now);
            }
        }
        tracker.path_use()
    }

    fn offered(uses: &[PathUse], matches: &str, unsound: &str) -> Option<String> {
        let path = path_to_offer(uses, &answer(matches), |it| !unsound.contains(&it.skill))?;
        Some(path.steps.iter().map(|step| &*step.skill).collect())
    }

    #[test]
    fn the_most_used_sound_path_of_like_requests_is_offered() {
        let uses = [("ab", "aabx"), ("ac", "abx"), ("a", "ay"), ("d", "d")];
        let uses = uses.map(|(matches, calls)| served(matches, calls).unwrap());
        assert_eq!(offered(&uses, "az", "").unwrap(), "abx");
        assert_eq!(offered(&uses, "ba", "").unwrap(), "abx");
        assert_eq!(offered(&uses, "a", "x").unwrap(), "ay");
        for unlike in ["b", "za", "d", ""] {
            assert_eq!(offered(&uses, unlike, ""), None, "{unlike}");
        }
    }

    #[test]
    fn calls_that_are_unrelated_late_or_a_detour_teach_nothing() {
        assert!(served("ab", "xy").is_none());
        assert!(served("ab", "abababababab").is_none());
        let now = Timestamp::default();
        let tracker = PathTracker::after(&answer("a"), now).unwrap();
        assert!(!tracker.is_open(now + Duration::from_mins(6)));
        let mut detour = answer("a");
        detour.best_left_out = true;
        assert!(PathTracker::after(&detour, now).is_none());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_offered_path_is_short_and_sound_and_has_been_taken(
            requests in prop::collection::vec(("[a-d]{0,3}", "[a-e]{0,14}"), 0..12),
            matches in "[a-d]{0,3}",
            unsound in "[a-e]?",
        ) {
            let uses: Vec<_> = requests.iter().filter_map(|it| served(&it.0, &it.1)).collect();
            if let Some(path) = offered(&uses, &matches, &unsound) {
                prop_assert!(path.len() <= MAX_STEPS);
                prop_assert!(unsound.is_empty() || !path.contains(&unsound));
                let was_taken = requests.iter().any(|(_, calls)| {
                    let mut calls: Vec<_> = calls.chars().collect();
                    calls.dedup();
                    String::from_iter(calls) == path
                });
                prop_assert!(was_taken);
            }
        }
    }
}
