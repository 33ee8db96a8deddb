//! Finds the payload of a reply, inside what libraries and APIs put around it.
//!
//! There are two kinds of wrapper, and they can be nested in any order:
//!
//! - A transport wrapper only carries the payload: MCP content blocks, `{"result": ...}`, or JSON
//!   or a Python literal inside a string.
//! - An envelope also says how the call went, as in `{"code": 0, "msg": "ok", "data": ...}`.
//!
//! This module looks only at values, and never decides whether a reply is an error. The `reading`
//! module builds on it, so a change here can change the error rates measured there.

mod absence;
pub(crate) mod envelope;
pub(crate) mod fields;
mod python;

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

pub(crate) use absence::lacks_data;

/// The most wrappers that are removed. Each may mean parsing the whole text again.
const MAX_WRAPPERS: usize = 6;
/// A longer text is data, even if it starts like "No results".
const MAX_NOTHING_FOUND_BYTES: usize = 200;
/// How a text that says that nothing was found starts, in lower case.
const NOTHING_FOUND_OPENINGS: &[&str] = &[
    "no ",
    "no_",
    "nothing ",
    "found 0 ",
    "0 results",
    "没有",
    "未找到",
    "未查询到",
    "暂无",
];
/// The fields that an MCP text block may have.
const TEXT_BLOCK_KEYS: &[&str] = &["type", "text", "annotations", "_meta", "meta"];

/// Removes all wrappers from `value`. The result is `data` in a rule, and what drift detection
/// compares.
pub(crate) fn unwrap_payload(value: &Value) -> Cow<'_, Value> {
    unwrap_repeatedly(value, |value| {
        open_transport_wrapper(value).or_else(|| open_envelope(value))
    })
}

/// Like [`unwrap_payload`], but copies nothing if `value` has no wrappers.
pub(super) fn into_payload(value: Value) -> Value {
    match unwrap_payload(&value) {
        Cow::Borrowed(payload) if std::ptr::eq(payload, &value) => value,
        payload => payload.into_owned(),
    }
}

/// Removes only the transport wrappers. An envelope stays, because it may report an error.
pub(crate) fn without_transport_wrappers(value: &Value) -> Cow<'_, Value> {
    unwrap_repeatedly(value, open_transport_wrapper)
}

/// Applies `open` to `value`, then to the result, and so on until it finds no wrapper.
fn unwrap_repeatedly(value: &Value, open: fn(&Value) -> Option<Cow<'_, Value>>) -> Cow<'_, Value> {
    let mut value = Cow::Borrowed(value);
    for _ in 0..MAX_WRAPPERS {
        let inner = match &value {
            Cow::Borrowed(value) => open(value),
            Cow::Owned(value) => open(value).map(|inner| Cow::Owned(inner.into_owned())),
        };
        let Some(inner) = inner else { break };
        value = inner;
    }
    value
}

fn open_envelope(value: &Value) -> Option<Cow<'_, Value>> {
    envelope::payload_of_any(value.as_object()?).map(Cow::Borrowed)
}

/// What is inside `value`, if it is a transport wrapper.
fn open_transport_wrapper(value: &Value) -> Option<Cow<'_, Value>> {
    match value {
        Value::Object(fields) if fields.len() == 1 => {
            let content = fields.get("content").filter(|content| !content.is_object());
            fields.get("result").or(content).map(Cow::Borrowed)
        }
        // A proxy, or a server that wraps twice, sends a whole MCP tool result.
        Value::Object(fields)
            if fields.len() == 2 && fields.get("isError") == Some(&Value::Bool(false)) =>
        {
            fields.get("content").map(Cow::Borrowed)
        }
        Value::Array(blocks) if !blocks.is_empty() && blocks.iter().all(is_text_block) => {
            Some(Cow::Owned(text_of_blocks(blocks)?.into()))
        }
        Value::String(text) => open_string(text).map(Cow::Owned),
        _ => None,
    }
}

/// The JSON or Python value that is written in `text`. Failing that, a line break at its end counts
/// as a wrapper.
fn open_string(text: &str) -> Option<Value> {
    let literal = without_code_fence(text.trim());
    if let Ok(value) = serde_json::from_str(literal) {
        return Some(value);
    }
    if let Some(value) = python::parse(literal) {
        return Some(value);
    }
    let trimmed = text.trim_end_matches(['\r', '\n']);
    if trimmed.len() < text.len() {
        Some(trimmed.into())
    } else {
        None
    }
}

fn without_code_fence(text: &str) -> &str {
    text.strip_prefix("```json")
        .and_then(|text| text.strip_suffix("```"))
        .unwrap_or(text)
}

fn is_text_block(block: &Value) -> bool {
    let Value::Object(fields) = block else {
        return false;
    };
    block["type"] == "text"
        && block["text"].is_string()
        && fields
            .keys()
            .all(|key| TEXT_BLOCK_KEYS.contains(&key.as_str()))
}

/// Joins MCP text blocks into one text, which is a JSON array if there are several and each is
/// JSON. Returns `None` if a block has no text.
pub(crate) fn text_of_blocks(blocks: &[Value]) -> Option<String> {
    let texts: Vec<&str> = blocks
        .iter()
        .map(|block| block["text"].as_str())
        .collect::<Option<_>>()?;
    let is_json = |text: &&str| serde_json::from_str::<IgnoredAny>(text).is_ok();
    if texts.len() > 1 && texts.iter().all(is_json) {
        Some(format!("[{}]", texts.join(",")))
    } else {
        Some(texts.join("\n"))
    }
}

/// Whether a payload holds nothing, or says in words that nothing was found.
pub(crate) fn is_empty_payload(data: &Value) -> bool {
    match data {
        Value::Null => true,
        Value::String(text) => says_nothing_found(text),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty() || is_empty_page(fields),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// Whether `text` is blank, Python's `None`, or a short sentence such as "No matches found".
pub(crate) fn says_nothing_found(text: &str) -> bool {
    let text = text.trim();
    if matches!(text, "" | "None") {
        return true;
    }
    if text.len() > MAX_NOTHING_FOUND_BYTES {
        return false;
    }
    let sentence = text
        .trim_start_matches(|c: char| !c.is_alphanumeric())
        .to_lowercase();
    NOTHING_FOUND_OPENINGS
        .iter()
        .any(|opening| sentence.starts_with(opening))
}

/// Whether an object is a page of results with none on it, as in `{"items": [], "total": 0}`.
/// Cursors and other plain fields beside the empty list are not data, but an id or a count above
/// zero is.
fn is_empty_page(fields: &Map<String, Value>) -> bool {
    let has_results_field = fields.values().any(Value::is_array)
        || (fields.len() == 1 && fields.values().all(Value::is_object));
    let is_filled = |key: &str| {
        fields
            .get(key)
            .is_some_and(|value| *value != 0 && !value.is_null())
    };
    has_results_field
        && fields
            .values()
            .filter(|value| fields::is_collection(value))
            .all(is_empty_payload)
        && !["id", "total", "count"].into_iter().any(is_filled)
}
