//! The labels by which skills are grouped and chosen: where they are called, and their tags.
//!
//! It is pure, and serves both the daemon and the commands that run without one.

use crate::model::{Call, Skill};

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
