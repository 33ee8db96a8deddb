//! What an answer sounds like. Many tools report errors as successes, and say "nothing found" in words.

use serde_json::Value;

use crate::wire::Reason;

/// A long text that merely opens like an error is more likely a document.
const LONGEST_ERROR: usize = 2000;
const OPENING_CHARS: usize = 200;
const LONGEST_REMARK: usize = 160;
/// Whole words at the start of a text.
const ERROR_OPENINGS: &[&str] = &[
    "error",
    "an error",
    "exception",
    "failed",
    "failure",
    "fatal",
    "invalid",
    "unable to",
    "could not",
    "couldn't",
    "cannot",
    "can't",
    "unknown",
    "unsupported",
    "unauthorized",
    "forbidden",
    "sorry",
];
/// After such an opening, these make errors the topic.
const TOPIC_WORDS: &[&str] = &[" handling", " rate", " count", " budget", " log", " report", " analysis", " modes"];
/// Anywhere in the first line.
const ERROR_MARKS: &[&str] =
    &["error:", "error -", "exception:", "error occurred", "failed with", "错误:", "错误：", "失败:", "失败："];
/// Data can hold these too, so they count only in a short remark.
const ERROR_PHRASES: &[&str] = &[
    "not found",
    "no such ",
    "does not exist",
    "doesn't exist",
    "access denied",
    "permission denied",
    "must be ",
    "is required",
    "not supported",
    "server error",
    "service unavailable",
    "bad gateway",
    "limit exceeded",
    "quota exceeded",
    "too many requests",
    "try again later",
    "please log in",
    "please sign in",
    "不存在",
];
const AUTH_PHRASES: &[&str] = &[
    "403 forbidden",
    "unauthorized",
    "unauthenticated",
    "authentication failed",
    "authentication error",
    "authentication required",
    "bad credentials",
    "invalid credentials",
    "invalid api key",
    "invalid_api_key",
    "incorrect api key",
    "invalid_auth",
    "invalid access token",
    "token expired",
    "token has expired",
    "expired token",
    "key expired",
    "key has expired",
    "http 401",
    "status 401",
    "status code 401",
];
const RATE_PHRASES: &[&str] = &["too many requests", "rate limit", "rate_limit", "ratelimit"];
const CONNECT_PHRASES: &[&str] = &[
    "econnrefused",
    "connection attempts failed",
    "connection refused",
    "could not connect",
    "failed to connect",
    "unable to connect",
    "enotfound",
    "name or service not known",
    "network is unreachable",
];

/// Ordered from least to most telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Error,
    Empty,
    Data,
}

impl Tone {
    pub fn of(output: &Value) -> Self {
        let is_blank = |value: &Value| Self::of(value) == Self::Empty || *value == false || *value == 0;
        match (prose_in(output), output) {
            (Some(text), _) => Self::of_text(text),
            (_, Value::Null) => Self::Empty,
            (_, Value::Array(items)) if items.is_empty() => Self::Empty,
            (_, Value::Object(fields)) => {
                let has_error = ["error", "errors"]
                    .iter()
                    .filter_map(|key| fields.get(*key))
                    .any(|error| !is_blank(error) && !error.is_number());
                let others = || fields.iter().filter(|(key, _)| !key.starts_with("error")).map(|(_, value)| value);
                let has_structure = others().any(|value| (value.is_array() || value.is_object()) && !is_blank(value));
                if has_error && !has_structure && fields.len() <= 4 && !fields.contains_key("id") {
                    Self::Error
                } else if fields.is_empty() || (!has_structure && others().any(Value::is_array)) {
                    Self::Empty
                } else {
                    Self::Data
                }
            }
            _ => Self::Data,
        }
    }

    fn of_text(text: &str) -> Self {
        let text = text.trim();
        let opening =
            text.lines().next().unwrap_or_default().chars().take(OPENING_CHARS).collect::<String>().to_lowercase();
        let opening = opening.trim_start_matches(|c: char| !c.is_alphanumeric());
        let says_none = opening.starts_with("no ") && !opening.starts_with("no such") && text.len() <= OPENING_CHARS;
        let after = |text: &'_ str, words: &str| {
            text.strip_prefix(words).filter(|rest| !rest.starts_with(char::is_alphanumeric)).map(str::len)
        };
        let opens_with = |start: &&str| {
            after(opening, start).is_some_and(|left| {
                TOPIC_WORDS.iter().all(|topic| after(&opening[opening.len() - left..], topic).is_none())
            })
        };
        // A line that starts with an id is a record, whatever it goes on to say.
        let is_record =
            opening.split(' ').next().is_some_and(|word| word.contains(char::is_numeric) && word.ends_with(':'));
        let is_remark = text.len() <= LONGEST_REMARK && !text.contains('\n') && !is_record;
        let says_error = ERROR_OPENINGS.iter().any(opens_with)
            || (!is_record && ERROR_MARKS.iter().any(|mark| opening.contains(mark)))
            || (is_remark && [ERROR_PHRASES, AUTH_PHRASES].concat().iter().any(|phrase| opening.contains(phrase)));
        if matches!(text, "" | "[]" | "{}" | "null" | "None") || says_none {
            Self::Empty
        } else if opening.starts_with("traceback (") || (says_error && text.len() <= LONGEST_ERROR) {
            Self::Error
        } else {
            Self::Data
        }
    }
}

/// The text of an output that is only text, bare or wrapped as MCP libraries wrap it.
pub fn prose_in(output: &Value) -> Option<&str> {
    let wrapped = output.as_object().filter(|fields| fields.len() == 1);
    wrapped.and_then(|fields| fields.get("content").or(fields.get("result"))).unwrap_or(output).as_str()
}

/// What a tool's error text says about the service behind it, where it says so plainly.
pub fn reason_in(error: &str) -> Option<Reason> {
    let error = error.chars().take(LONGEST_ERROR).collect::<String>().to_lowercase();
    let reasons =
        [(AUTH_PHRASES, Reason::Auth), (RATE_PHRASES, Reason::RateLimited), (CONNECT_PHRASES, Reason::Unreachable)];
    reasons
        .into_iter()
        .find(|(phrases, _)| phrases.iter().any(|phrase| error.contains(phrase)))
        .map(|(_, reason)| reason)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn errors_emptiness_and_data_are_told_apart() {
        let check = |tone, outputs: Value| {
            outputs.as_array().unwrap().iter().for_each(|output| assert_eq!(Tone::of(output), tone, "{output}"))
        };
        check(
            Tone::Error,
            json!(["Database error: no such table", {"content": "a: Error - EISDIR"}, {"error": "bad id"}]),
        );
        check(
            Tone::Error,
            json!([
                "Table 'test' doesn't exist.",
                "Query failed with OperationalError",
                "An error occurred: x",
                "Unsupported currency",
                "Rate limit exceeded, try again later",
                "Your API key has expired",
                "Error logging in"
            ]),
        );
        check(
            Tone::Data,
            json!(["Errors in the last 24h: 3", "Error handling in Rust: a guide", "Rate limit: 50 left", "INC-1: Checkout returns 404 Not Found", {"id": 1, "error": "out of memory"}]),
        );
        check(
            Tone::Empty,
            json!(["", "No matches found", "[]", [], {}, null, {"items": [], "total": 0}, {"result": ""}]),
        );
        check(
            Tone::Data,
            json!(["Echo: hi", 0, false, [1], {"total": 0}, {"error": null, "id": 1}, {"errors": 3, "ok": 9}]),
        );
    }
}
