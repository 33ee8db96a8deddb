//! The labels by which skills are grouped and chosen: where they are called, and their tags.
//!
//! It is pure, and serves both the daemon and the commands that run without one.

use std::collections::BTreeSet;

use crate::check::Redactor;
use crate::model::{Call, Skill, suggest};
use crate::text::one_line;

pub(crate) const MAX_LABEL_CHARS: usize = 500;

/// What a command needs to know of a skill to choose it and to group it, without secrets.
#[derive(Clone, Debug, Default)]
pub(crate) struct SkillLabels {
    pub place: String,
    pub server: Option<String>,
    pub tags: Vec<String>,
    pub depends_on: Vec<String>,
}

impl SkillLabels {
    pub(super) fn of(skill: &Skill, redactor: &Redactor) -> Self {
        let redact = |label: &String| redactor.line(label, MAX_LABEL_CHARS);
        Self {
            place: redact(&call_target(skill)),
            server: server_of(skill).as_ref().map(redact),
            tags: skill.tags.iter().map(redact).collect(),
            depends_on: skill.depends_on.to_vec(),
        }
    }
}

/// The values that a user gave for one option. Each is a name in any case, or several with commas.
#[derive(Default)]
pub(crate) struct TypedValues {
    /// What the values name, for messages.
    noun: &'static str,
    values: Vec<String>,
}

impl TypedValues {
    pub(crate) fn new(noun: &'static str, values: &[String]) -> Self {
        Self {
            noun,
            values: values.to_vec(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Whether any of `names` was asked for. If no value was given, anything is.
    pub(crate) fn admits<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> bool {
        // A name may have a comma in it, so a value is also compared as a whole.
        let is_typed = |name: &str| {
            let mut typed = self
                .values
                .iter()
                .flat_map(|value| value.split(',').chain([&**value]));
            typed.any(|word| folded(word) == folded(name))
        };
        self.is_empty() || names.into_iter().any(is_typed)
    }

    /// Fails with a hint if a value names none of `known`.
    pub(crate) fn check<'a>(&self, known: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
        if self.is_empty() {
            return Ok(());
        }
        let known = BTreeSet::from_iter(known);
        let is_known = |word: &str| known.iter().any(|name| folded(name) == folded(word));
        for value in self.values.iter().filter(|value| !is_known(value)) {
            let mut words = value.trim_end_matches([',', ' ']).split(',');
            if let Some(word) = words.find(|word| !is_known(word)) {
                let hint = suggest(word, known.iter().copied());
                let word = one_line(word, MAX_LABEL_CHARS);
                return Err(format!("there is no {} `{word}`; {hint}", self.noun));
            }
        }
        Ok(())
    }
}

fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

/// Chooses the skills that are of any of some servers, and have any of some tags.
#[derive(Default)]
pub(crate) struct LabelFilter {
    pub servers: TypedValues,
    pub tags: TypedValues,
}

impl LabelFilter {
    /// The error for a command that is left with nothing to call.
    pub(crate) const NO_MATCH: &str = "no skill matches all of the names, servers and tags given";

    /// Whether it chooses every skill.
    pub(crate) fn is_empty(&self) -> bool {
        self.servers.is_empty() && self.tags.is_empty()
    }

    pub(crate) fn admits(&self, server: Option<&str>, tags: &[String]) -> bool {
        self.servers.admits(server) && self.tags.admits(tags.iter().map(String::as_str))
    }
}

/// The host, server or program that a skill calls. Alerts with the same one are grouped.
pub(crate) fn call_target(skill: &Skill) -> String {
    let Some(call) = &skill.call else {
        return String::new();
    };
    // The program alone says nothing of what `sh -c` or `python -m` runs.
    if let Call::Command(command) = call
        && command
            .argv
            .get(1)
            .is_some_and(|word| word.starts_with('-'))
    {
        return call.stable_address();
    }
    call.target()
        .trim_start_matches("https://")
        .trim_start_matches("http://")
        .to_owned()
}

/// The name of the server or source that a skill comes from, or else the host that it calls.
pub(crate) fn server_of(skill: &Skill) -> Option<String> {
    match (&skill.plan.source, &skill.call) {
        (Some(listing_id), _) => listing_id.strip_suffix("/*").map(String::from),
        (None, Some(Call::Http(_))) => Some(call_target(skill)),
        (None, _) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_repeated_or_listed_in_any_case_and_a_typo_gets_a_hint() {
        let known = ["CRM", "Ärzte", "a, b", "shop"];
        let typed = TypedValues::new("tag", &["crm, ärzte,".into(), "A, B".into()]);
        assert_eq!(typed.check(known), Ok(()));
        assert_eq!(
            known.map(|name| typed.admits([name])),
            [true, true, true, false]
        );
        let error = |value: &str| {
            TypedValues::new("tag", &[value.into()])
                .check(known)
                .unwrap_err()
        };
        assert_eq!(
            error("crm,shoq"),
            "there is no tag `shoq`; did you mean `shop`?"
        );
        assert!(error("").starts_with("there is no tag ``; use one of: CRM"));
    }
}
