//! Which skills are broken for the same reason.
//!
//! Alerts are grouped into incidents by these rules, and lists of skills are grouped by them too.
//! The caller says what each skill's status and dependencies are.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::text::one_line;
use crate::wire::Reason;

const MAX_PLACE_CHARS: usize = 50;

/// Why a skill is not normal, in a form that other skills can share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cause {
    /// The same for all skills with this cause. It is only for comparing.
    pub key: String,
    /// One short line, which is also the same for all of them.
    pub label: String,
}

impl Cause {
    /// The cause of a fault that lies with `skill` itself, which is called at `place`.
    pub(crate) fn of_fault(skill: &str, reason: Option<Reason>, place: &str) -> Self {
        // Skills that call nothing themselves, such as workflows, have no place in common.
        let (key, place) = if place.is_empty() {
            (format!("{reason:?} of {skill}"), skill)
        } else {
            (grouping_key(reason, place), place)
        };
        let label = format!("{}: {}", one_line(place, MAX_PLACE_CHARS), describe(reason));
        Self { key, label }
    }

    /// Why nothing is known of a skill. All that have the same reason share it.
    pub(crate) fn of_no_evidence(reason: Option<Reason>) -> Self {
        Self {
            key: format!("{reason:?}"),
            label: describe(reason).to_owned(),
        }
    }
}

/// What skills have in common that fail at one place for one reason.
pub(super) fn grouping_key(reason: Option<Reason>, place: &str) -> String {
    // Threads store this text, so it must not change, nor the names of the reasons.
    format!("{reason:?} at {place}")
}

/// Follows the faulty dependencies of `skill` to the deepest, which is `skill` itself if it has
/// none. Returns `None` if they form a cycle.
pub(crate) fn root_cause<'a>(
    skill: &'a str,
    faulty_dependency_of: impl Fn(&str) -> Option<&'a String>,
) -> Option<&'a str> {
    let mut visited = BTreeSet::from([skill]);
    let mut deepest = skill;
    while let Some(next) = faulty_dependency_of(deepest) {
        // Discovered skills can form a cycle that no check of the config has seen.
        if !visited.insert(next) {
            return None;
        }
        deepest = next;
    }
    Some(deepest)
}

fn describe(reason: Option<Reason>) -> &'static str {
    match reason.unwrap_or(Reason::Other) {
        Reason::Unreachable => "unreachable",
        Reason::Timeout => "no answer in time",
        Reason::Auth => "credentials rejected",
        Reason::RateLimited => "rate limited",
        Reason::Error => "errors",
        Reason::Schema => "schema broken",
        Reason::Check => "failed checks",
        Reason::TooLarge => "replies too large",
        Reason::Removed => "no longer listed",
        Reason::Drift => "changed",
        Reason::Flaky => "fails at times",
        Reason::Slow => "slow",
        Reason::Jitter => "unsteady latency",
        Reason::NeedsParams => "parameters needed",
        Reason::SideEffects => "not known to be safe to call",
        Reason::Stale => "no recent evidence",
        Reason::Pending => "no probe passed yet",
        Reason::NoCall => "no way to call",
        Reason::Draft => "draft",
        Reason::Disabled => "disabled",
        Reason::Inconclusive => "a problem on skillwatch's side",
        Reason::Unsupported => "more needed than a monitor offers",
        Reason::Unwatched => "no longer watched",
        Reason::NeedsLogin => "login needed",
        Reason::Other => "another reason",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_shared_by_place_and_reason_but_not_for_want_of_a_place() {
        let key = |skill, reason, place| Cause::of_fault(skill, Some(reason), place).key;
        assert_eq!(key("a", Reason::Auth, "crm"), key("b", Reason::Auth, "crm"));
        assert_ne!(key("a", Reason::Auth, "crm"), key("b", Reason::Slow, "crm"));
        assert_ne!(key("a", Reason::Auth, "crm"), key("b", Reason::Auth, "fs"));
        assert_ne!(key("a", Reason::Auth, ""), key("b", Reason::Auth, ""));
    }

    #[test]
    fn the_root_is_the_deepest_dependency_and_a_cycle_has_none() {
        let needs = [("a", "b"), ("b", "c"), ("x", "y"), ("y", "x")];
        let needs = needs.map(|(skill, needed)| (skill, needed.to_owned()));
        let next = |skill: &str| needs.iter().find(|it| it.0 == skill).map(|it| &it.1);
        let roots = ["a", "c", "x"].map(|skill| root_cause(skill, next));
        assert_eq!(roots, [Some("c"), Some("c"), None]);
    }
}
