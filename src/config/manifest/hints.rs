//! Reads the manifest keys that steer a search.
//!
//! Teams have keys of these names for their own routers, with values of any shape. So they stay in
//! the metadata, and a value that a search cannot use gives a note and never an error.

use regex::RegexBuilder;
use serde_json::Value;

use crate::config::problem::KeyError;
use crate::model::{RoutingHints, near_miss};
use crate::text::one_line;

/// Each key, with its description in the published schema.
pub const HINT_KEYS: [(&str, &str); 6] = [
    (
        "examples",
        "Requests that the skill is for, which a search learns from.",
    ),
    (
        "trigger_keywords",
        "Words or phrases that lift the skill in a search.",
    ),
    (
        "trigger_pattern",
        "A regular expression. A request that matches it finds this skill first.",
    ),
    (
        "not_for",
        "Kinds of request that lower the skill in a search.",
    ),
    (
        "excludes",
        "Skills that a search never offers together with this one.",
    ),
    (
        "priority",
        "Of skills that exclude each other, the one with the higher number is offered.",
    ),
];

/// The most entries that are taken from one key.
const MAX_ENTRIES: usize = 100;
const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;
const MAX_QUOTED_CHARS: usize = 200;

/// Reads the keys that `value_of` gives, or returns `None` if there are none. What cannot be used
/// is left out, and is added to `mistakes`.
pub fn read_hints<'a>(
    value_of: impl Fn(&str) -> Option<&'a Value>,
    mistakes: &mut Vec<KeyError>,
) -> Option<RoutingHints> {
    let value_of = |key: &str| value_of(key).filter(|value| !value.is_null());
    if HINT_KEYS.iter().all(|(key, _)| value_of(key).is_none()) {
        return None;
    }
    let mut note = |key: &str, why: String| {
        mistakes.push(KeyError::at(key, format!("`{key}` {why}")));
    };
    for (key, _) in HINT_KEYS {
        if value_of(key).is_some_and(|value| entries(value).len() > MAX_ENTRIES) {
            note(key, format!("is cut to its first {MAX_ENTRIES} entries"));
        }
    }
    let texts = |key: &str| value_of(key).map(texts_in).unwrap_or_default();

    let mut patterns = Vec::new();
    for pattern in texts("trigger_pattern") {
        let compiled = RegexBuilder::new(&pattern)
            .case_insensitive(true)
            .size_limit(MAX_COMPILED_PATTERN_BYTES)
            .build();
        match compiled {
            Ok(regex) => patterns.push(regex),
            Err(error) => {
                // The lines before the last only draw the pattern again.
                let error = error.to_string();
                let cause = error.lines().last().unwrap_or_default();
                let cause = one_line(cause.trim_start_matches("error: "), MAX_QUOTED_CHARS);
                note("trigger_pattern", format!("has no effect: {cause}"));
            }
        }
    }
    let priority = value_of("priority").map_or(Some(0.0), number_in);
    if priority.is_none() && value_of("excludes").is_some() {
        note("priority", "has no effect; write a number".into());
    }
    let is_separator = |c: char| ",，、".contains(c);
    let keywords = texts("trigger_keywords");
    let keywords = keywords.iter().flat_map(|text| text.split(is_separator));
    Some(RoutingHints {
        examples: texts("examples"),
        keywords: keywords.map(|keyword| keyword.trim().to_owned()).collect(),
        patterns,
        not_for: texts("not_for"),
        excludes: texts("excludes"),
        priority: priority.unwrap_or_default(),
    })
}

/// The mistake, if the metadata key `key` is probably a misspelling of one of these keys.
pub fn misspelt_hint(key: &str) -> Option<KeyError> {
    let meant = near_miss(key, HINT_KEYS.map(|(key, _)| key)).filter(|meant| *meant != key)?;
    let quoted = one_line(key, MAX_QUOTED_CHARS);
    let message = format!("`{quoted}` has no effect on a search; did you mean `{meant}`?");
    Some(KeyError::at_root(message).under(key))
}

/// One value stands for a list of one.
fn entries(value: &Value) -> &[Value] {
    match value {
        Value::Array(entries) => entries,
        single => std::slice::from_ref(single),
    }
}

fn texts_in(value: &Value) -> Vec<String> {
    let texts = entries(value).iter().filter_map(|entry| match entry {
        Value::String(text) => Some(text.trim().to_owned()),
        // A keyword like 404 is a number to YAML.
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    });
    texts
        .filter(|text| !text.is_empty())
        .take(MAX_ENTRIES)
        .collect()
}

fn number_in(value: &Value) -> Option<f64> {
    let number = value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number| number.is_finite())
}
