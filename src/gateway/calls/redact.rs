//! Removes the gateway's credentials from what goes back to a client.
//!
//! Only values that the [`Redactor`] knows are removed. A field is never judged by its name, as a
//! tool may have been asked for just that token. JSON stays valid, even inside a string.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::escapes::{escaped_strings, unescape};
use super::raw;
use crate::check::Redactor;

/// How many times JSON inside a string is looked into.
const MAX_NESTING: usize = 4;
/// The fields of a result and of its blocks whose values the protocol lays down.
const PROTOCOL_FIELDS: &[&str] = &["type", "mimeType", "resultType", "isError"];

/// The redactor knows the usual ways to escape a secret, so only a text with other escapes has to
/// be decoded to be searched.
fn has_unusual_escape(json: &str) -> bool {
    [r"\u", r"\/", r"\\"].iter().any(|it| json.contains(*it))
}

/// Whether a JSON text is sure to hold no secret.
fn is_clean(json: &str, redactor: &Redactor) -> bool {
    if redactor.knows_no_secrets() {
        true
    } else if has_unusual_escape(json) {
        !may_hold_secret(&unescape(json), redactor, 0)
    } else {
        !redactor.finds_secret_in(json)
    }
}

/// The same for a tool result, whose binary data may have to be decoded too.
pub(super) fn is_clean_result(result: &str, redactor: &Redactor) -> bool {
    let may_be_binary = || result.contains("\"data\"") || result.contains("\"blob\"");
    redactor.knows_no_secrets()
        || (!(may_be_binary() && has_unusual_escape(result)) && is_clean(result, redactor))
}

/// Searches a decoded text, and then the strings of any JSON in it.
fn may_hold_secret(text: &str, redactor: &Redactor, depth: usize) -> bool {
    let is_in_string = |string| may_hold_secret(&unescape(string), redactor, depth + 1);
    redactor.finds_secret_in(text)
        || (depth < MAX_NESTING
            && has_unusual_escape(text)
            && escaped_strings(text).any(is_in_string))
}

/// Any valid JSON text, such as an error object, without secrets. It is borrowed if it had none.
pub(crate) fn redact_json<'a>(json: &'a str, redactor: &Redactor) -> Cow<'a, str> {
    redact_nested(json, redactor, 0)
}

fn redact_nested<'a>(json: &'a str, redactor: &Redactor, depth: usize) -> Cow<'a, str> {
    if is_clean(json, redactor) {
        return Cow::Borrowed(json);
    }
    let mut redacted = String::with_capacity(json.len());
    for token in raw::tokens(json) {
        let text = raw::text(token);
        let new = match &text {
            Some(text) if depth < MAX_NESTING && raw::is_container(text) => {
                // A secret may itself be JSON, and then spans several tokens.
                let inner = redact_nested(text, redactor, depth + 1);
                Cow::Owned(redactor.text(&inner).into_owned())
            }
            Some(text) => redactor.text(text),
            None if raw::is_number(token) => redactor.text(token),
            None => Cow::Borrowed(token),
        };
        if new == text.as_deref().unwrap_or(token) {
            redacted += token;
        } else {
            redacted += &raw::quote(&new);
        }
    }
    if redacted == json {
        Cow::Borrowed(json)
    } else {
        Cow::Owned(redacted)
    }
}

/// A tool result without secrets, or `None` if it had none. The protocol's own words stay, even if
/// a password happens to be one of them.
pub(super) fn redact_result(result: &str, redactor: &Redactor) -> Option<String> {
    let Some(fields) = raw::fields(result) else {
        return changed(redact_json(result, redactor));
    };
    redact_fields(&fields, |field| match raw::items(field.json) {
        Some(blocks) if field.name == "content" => redact_blocks(&blocks, redactor),
        _ => changed(redact_json(field.json, redactor)),
    })
}

fn changed(json: Cow<str>) -> Option<String> {
    match json {
        Cow::Owned(json) => Some(json),
        Cow::Borrowed(_) => None,
    }
}

/// The object with each value that `redact` gives, or `None` if it gives none.
fn redact_fields(
    fields: &[raw::RawField],
    redact: impl Fn(&raw::RawField) -> Option<String>,
) -> Option<String> {
    let mut values = Vec::new();
    for field in fields {
        let is_protocol = PROTOCOL_FIELDS.contains(&field.name.as_str());
        values.push(if is_protocol { None } else { redact(field) });
    }
    values.iter().any(Option::is_some).then(|| {
        let pairs = fields.iter().zip(&values);
        raw::object(pairs.map(|(field, new)| (&field.name, new.as_deref().unwrap_or(field.json))))
    })
}

fn redact_blocks(blocks: &[&str], redactor: &Redactor) -> Option<String> {
    let mut has_changed = false;
    let mut redacted = Vec::new();
    for block in blocks {
        let new = redact_block(block, redactor, false);
        has_changed |= new.is_some();
        redacted.push(new.unwrap_or_else(|| (*block).to_owned()));
    }
    has_changed.then(|| raw::list(&redacted))
}

fn redact_block(block: &str, redactor: &Redactor, is_resource: bool) -> Option<String> {
    let Some(fields) = raw::fields(block) else {
        return changed(redact_json(block, redactor));
    };
    redact_fields(&fields, |field| {
        if field.name == "resource" && !is_resource {
            return redact_block(field.json, redactor, true);
        }
        if matches!(field.name.as_str(), "data" | "blob")
            && let Some(Ok(bytes)) = raw::text(field.json).map(|text| STANDARD.decode(text))
        {
            return Some(raw::quote(
                &STANDARD.encode(redact_bytes(&bytes, redactor)?),
            ));
        }
        changed(redact_json(field.json, redactor))
    })
}

/// Binary data is searched once it is decoded. In its base64 a short secret turns up by chance,
/// and a label would make it invalid.
fn redact_bytes(bytes: &[u8], redactor: &Redactor) -> Option<Vec<u8>> {
    if !redactor.finds_secret_in(&String::from_utf8_lossy(bytes)) {
        return None;
    }
    let mut redacted = Vec::new();
    for chunk in bytes.utf8_chunks() {
        redacted.extend(redactor.text(chunk.valid()).as_bytes());
        redacted.extend(chunk.invalid());
    }
    Some(redacted)
}
