//! Helpers for JSON text and values, which know nothing of skills or replies.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;
use serde_json_path::JsonPath;

/// The length of an escape such as `\ud83d`.
const UNICODE_ESCAPE_BYTES: usize = 6;

/// Why a text is not one JSON value.
#[derive(Debug)]
pub(crate) enum JsonError {
    /// It is nested beyond serde_json's limit of 128 levels.
    TooDeep,
    /// It starts with a whole value and goes on, as JSON Lines does.
    TrailingText,
    Syntax(serde_json::Error),
}

/// Parses `text` as one JSON value. Lone surrogates are accepted.
pub(crate) fn parse(text: &str) -> Result<Value, JsonError> {
    let text = without_lone_surrogates(text);
    let mut parser = serde_json::Deserializer::from_str(&text);
    let value = match Value::deserialize(&mut parser) {
        Ok(value) => value,
        // serde_json reveals this error only through its message. A test below pins the wording.
        Err(error) if error.to_string().starts_with("recursion limit") => {
            return Err(JsonError::TooDeep);
        }
        Err(error) => return Err(JsonError::Syntax(error)),
    };
    parser.end().map_err(|_| JsonError::TrailingText)?;
    Ok(value)
}

/// Replaces each unpaired UTF-16 surrogate escape in a JSON text with U+FFFD.
///
/// JavaScript produces these when it cuts a string in the middle of an emoji. JSON allows them, but
/// a Rust string cannot hold one, so serde_json would reject the whole text.
pub(crate) fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    let mut repaired = Cow::Borrowed(json);
    // This search is much quicker than a stop at each backslash, of which JSON in a string is full.
    if !json.contains("\\ud") && !json.contains("\\uD") {
        return repaired;
    }
    let mut position = 0;
    while let Some(start) = next_backslash(json, position) {
        let end = start + UNICODE_ESCAPE_BYTES;
        // The escaped character is skipped too, because it may be another backslash.
        position = start + 2;
        match (escaped_unit_at(json, start), escaped_unit_at(json, end)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => position = end + UNICODE_ESCAPE_BYTES,
            (Some(0xd800..=0xdfff), _) => repaired.to_mut().replace_range(start..end, "\\ufffd"),
            _ => {}
        }
    }
    repaired
}

fn next_backslash(json: &str, from: usize) -> Option<usize> {
    let rest = json.as_bytes().get(from..)?;
    Some(from + memchr::memchr(b'\\', rest)?)
}

/// The UTF-16 code unit of the `\uXXXX` escape at `index`, if there is one.
fn escaped_unit_at(json: &str, index: usize) -> Option<u16> {
    let escape = json.get(index..index + UNICODE_ESCAPE_BYTES)?;
    u16::from_str_radix(escape.strip_prefix("\\u")?, 16).ok()
}

/// A string as it is, and any other value as JSON text.
pub(crate) fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Decodes one segment of a JSON Pointer (RFC 6901).
pub(crate) fn unescape_pointer_segment(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

/// A field or an item to remove. The order of the fields makes these sort parents before their
/// descendants, and the items of one array by index.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Removal {
    parent_length: usize,
    /// A JSON Pointer to the object or array that holds it.
    parent: String,
    index: Option<usize>,
    key: String,
}

/// Removes from `value` everything that one of `paths` matches, except the root itself.
pub(crate) fn remove_matches(value: &mut Value, paths: &[JsonPath]) {
    let mut removals = BTreeSet::new();
    for path in paths {
        for node in path.query_located(value).all() {
            let pointer = node.location().to_json_pointer();
            if let Some((parent, last)) = pointer.rsplit_once('/') {
                removals.insert(Removal {
                    parent_length: parent.len(),
                    parent: parent.to_owned(),
                    index: last.parse().ok(),
                    key: unescape_pointer_segment(last),
                });
            }
        }
    }
    // The deepest go first, and an array is worked through from its end, so that no removal shifts
    // the target of a later one.
    for removal in removals.into_iter().rev() {
        match (value.pointer_mut(&removal.parent), removal.index) {
            (Some(Value::Array(items)), Some(index)) => {
                items.remove(index);
            }
            (Some(Value::Object(fields)), _) => {
                fields.remove(&removal.key);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kinds_of_error_are_told_apart() {
        assert!(matches!(parse(&"[".repeat(200)), Err(JsonError::TooDeep)));
        assert!(matches!(parse("{}\n{}"), Err(JsonError::TrailingText)));
        assert!(matches!(parse("[1 2]"), Err(JsonError::Syntax(_))));
    }
}
