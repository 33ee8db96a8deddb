//! Guesses whether a listed skill is an action, which changes something, like `GET /user/logout`.
//!
//! It looks for verbs in the name, the path and the description. It does not look at the HTTP
//! method or at annotations, since its job is to doubt those.

use super::phrases::{
    as_imperative, ends_with_any, first_opening, has_any, is_in, openings, path_segments,
    starts_with_any, starts_with_verb,
};
use super::side_effects::side_effect_of;
use super::verbs::{
    ACTIONS, ALSO_NOUNS, ALSO_QUALIFIERS, CONJUNCTIONS, RARELY_VERBS, READING_VERBS,
    REVEALING_VERBS, SOMETIMES_WRITES,
};
use crate::model::ListedSkill;
use crate::text::words;

/// As the last word, these ask how an action stands, as in /sync/status.
const STATUS_WORDS: &[&str] = &[
    "history",
    "info",
    "inventory",
    "progress",
    "state",
    "stats",
    "status",
];
/// A name that starts with one of these changes a status, as in `update_status`.
const ALTERING_VERBS: &[&str] = &[
    "clear", "create", "delete", "remove", "reset", "set", "update",
];
const ARTICLES: &[&str] = &["a", "an", "that", "the", "this", "your"];
/// A required parameter with one of these names chooses what the skill does.
const COMMAND_PARAMS: &[&str] = &["action", "cmd", "command", "do", "op", "operation"];

/// Whether there are clear signs that the skill is an action. They are enough to overrule a GET.
pub(crate) fn looks_like_an_action(listed: &ListedSkill) -> bool {
    let asks_for_status = asks_for_status(listed);
    let is_named_as_action =
        !asks_for_status && (has_action_in_path(listed) || has_action_in_name(listed));
    let needs_write_scope = listed
        .operation
        .as_ref()
        .is_some_and(|operation| operation.needs_write_scope);
    is_named_as_action
        || openings(listed).any(|opening| describes_an_action(&opening, asks_for_status))
        || takes_a_command(listed)
        || needs_write_scope
}

/// Whether any part of its name or summary suggests a change. It is meant to err on that side, as
/// it only chooses which hint the user gets.
pub(crate) fn may_write(listed: &ListedSkill) -> bool {
    let opening = first_opening(listed);
    let says_it_reads = starts_with_verb(&opening, READING_VERBS);
    let may_act = |word: &String| {
        let is_doubtful = is_in(word, RARELY_VERBS) || is_in(word, SOMETIMES_WRITES);
        is_in(word, ACTIONS) || (is_doubtful && !says_it_reads)
    };
    // What follows a reading verb is its object, up to the next clause, as in get_or_create_user.
    let name_may_act = words(&listed.name)
        .split(|word| is_in(word, CONJUNCTIONS))
        .any(|clause| {
            clause
                .iter()
                .take_while(|word| !is_in(word, READING_VERBS))
                .any(may_act)
        });
    name_may_act
        || as_imperative(&opening).first().is_some_and(may_act)
        || looks_like_an_action(listed)
        || side_effect_of(listed).is_some()
}

/// Whether it asks how an action stands, as /sync/status does, and so does not start one.
fn asks_for_status(listed: &ListedSkill) -> bool {
    let name = words(&listed.name);
    let ends_in_status = match path_segments(listed).last() {
        Some(segment) => ends_with_any(&words(segment), STATUS_WORDS),
        None => ends_with_any(&name, STATUS_WORDS),
    };
    ends_in_status && !starts_with_any(&name, ALTERING_VERBS)
}

fn has_action_in_name(listed: &ListedSkill) -> bool {
    let name = words(&listed.name);
    if listed.operation.is_some() {
        return starts_with_sure_action(&name) && !starts_with_group(listed, &name);
    }
    // A tool's name may start with its product's, as in jira_create_issue, so its verb is the first
    // word that is one.
    let is_verb = |word: &String| is_in(word, REVEALING_VERBS) || is_action_verb(word);
    name.iter()
        .position(is_verb)
        .is_some_and(|verb| starts_with_action(&name[verb..]))
}

/// Whether the first word of an operation's `name` is only that of its group of operations, as in
/// `notifyGetList`. The summary must say that it reads, and the name or the path must agree.
fn starts_with_group(listed: &ListedSkill, name: &[String]) -> bool {
    let opening = first_opening(listed);
    let [group, verb, ..] = name else {
        return false;
    };
    // As /notifications is to "notify".
    let stem = group.trim_end_matches(['e', 'y']);
    let is_its_noun = |word: &String| word.starts_with(stem) && word.ends_with("ions");
    let is_in_path = words(&path_segments(listed).join(" "))
        .iter()
        .any(is_its_noun);
    let names_a_read = is_in(verb, READING_VERBS) && starts_with_verb(&opening, READING_VERBS);
    (names_a_read || (is_in_path && starts_with_verb(&opening, &["check", "list"])))
        && !has_any(name, CONJUNCTIONS)
        && !has_any(&opening, CONJUNCTIONS)
}

/// Whether the `opening` of a summary makes `action` the thing that is read, as "List cron tasks"
/// and "Check if it has been merged" do.
fn is_asked_about(action: &str, opening: &[String]) -> bool {
    let participle = format!("{}ed", action.trim_end_matches('e'));
    let is_listed =
        starts_with_verb(opening, &["list"]) && opening[1..].starts_with(&[action.to_owned()]);
    let is_checked = starts_with_verb(opening, &["check"])
        && has_any(opening, &["if", "whether"])
        && opening.contains(&participle);
    (is_listed || is_checked) && !has_any(opening, CONJUNCTIONS)
}

fn has_action_in_path(listed: &ListedSkill) -> bool {
    let segments = path_segments(listed);
    let opening = first_opening(listed);
    let says_it_reads = starts_with_verb(&opening, READING_VERBS);
    for (index, segment) in segments.iter().enumerate() {
        if segment.starts_with('{') || is_asked_about(segment, &opening) {
            continue;
        }
        // In the style of /files.remote.share, the last part is always the verb.
        if segment
            .rsplit_once('.')
            .is_some_and(|(_, method)| is_in(method, RARELY_VERBS))
        {
            return true;
        }
        let words = words(segment);
        let is_last = index + 1 == segments.len();
        if is_last && let [word] = &words[..] {
            // After a thing's id, as in /notes/{id}/share, a word is likely to be a verb.
            let follows_an_id = index > 0 && segments[index - 1].starts_with('{');
            if is_action_verb(word)
                || (follows_an_id && !says_it_reads && is_in(word, RARELY_VERBS))
            {
                return true;
            }
        }
        for (start, word) in words.iter().enumerate() {
            let ends_the_path = is_last && start + 1 == words.len();
            let is_qualifier = says_it_reads && is_in(word, ALSO_QUALIFIERS) && !ends_the_path;
            if starts_with_sure_action(&words[start..]) && !is_qualifier {
                return true;
            }
        }
    }
    false
}

/// Whether the opening words of a description say that something is done.
fn describes_an_action(opening: &[String], asks_for_status: bool) -> bool {
    // "Enables an app to find its users" only tells who may call it.
    if starts_with_any(opening, &["enables"]) && opening.iter().any(|word| word == "to") {
        return false;
    }
    let imperative = as_imperative(opening);
    // As in "Delete old rows".
    let is_command = starts_with_sure_action(opening) && !asks_for_status;
    // As in "Logs out". One word alone, like "Updates", may be a plural.
    let is_third_person =
        imperative != opening && opening.len() > 1 && starts_with_sure_action(&imperative);
    // Before an article, even a word that is usually a noun is a verb, as in "Open a dialog".
    let has_object = opening.get(1).is_some_and(|next| is_in(next, ARTICLES));
    let is_verb_with_object = has_object
        && (starts_with_action(&imperative) || starts_with_any(&imperative, RARELY_VERBS));
    is_command || is_third_person || is_verb_with_object
}

fn takes_a_command(listed: &ListedSkill) -> bool {
    let Some(schema) = listed.input_schema.as_deref() else {
        return false;
    };
    let required = schema["required"].as_array().into_iter().flatten();
    required
        .filter_map(|name| name.as_str())
        .any(|name| is_in(name, COMMAND_PARAMS))
}

/// Whether `words` start with an action that cannot also be the name of a thing.
fn starts_with_sure_action(words: &[String]) -> bool {
    starts_with_action(words) && !starts_with_any(words, ALSO_NOUNS)
}

/// Whether `words` start with an action, which may be written as two words, like "sign out".
fn starts_with_action(words: &[String]) -> bool {
    words.first().is_some_and(|first| is_action_verb(first))
        || words
            .get(..2)
            .is_some_and(|pair| is_action_verb(&pair.concat()))
}

/// Whether `word` is an action, or a longer one with "all" joined to it, like "clearall".
fn is_action_verb(word: &str) -> bool {
    is_in(word, ACTIONS)
        || word
            .strip_suffix("all")
            .is_some_and(|stem| stem.len() > 4 && is_in(stem, ACTIONS))
}
