//! The two forms of a successful call's answer: the [`Reply`] as a transport delivers it, and the
//! [`Output`] that it is parsed into.
//!
//! Whether the answer reports an error is not decided here, but in the `reading` module.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;

use super::Fault;
use super::json::{self, JsonError};
use super::payload::{into_payload, lacks_data, unwrap_payload};
use crate::wire::Reason;

/// A reply may have one JSON object for each this many bytes of its skill's `max_reply`.
const BYTES_PER_OBJECT: usize = 20;
/// This many objects are allowed however low `max_reply` is.
const MIN_OBJECT_LIMIT: usize = 200_000;

/// The unparsed answer to a call that its transport regards as a success.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reply {
    pub body: Vec<u8>,
    /// The transport says that the body is JSON, as with a `Content-Type` header.
    pub claims_json: bool,
    /// The encoding that the transport names for the body. Without one, it is UTF-8.
    pub charset: Option<&'static Encoding>,
    /// The HTTP status, if the transport has one.
    pub status: Option<u16>,
    /// The body was joined from several content blocks of a tool's result.
    pub has_several_blocks: bool,
    /// Why the clients that agents use would reject this reply. It is reported only if the reply
    /// holds no error of its own, which would be more informative.
    pub client_error: Option<Fault>,
}

impl From<Vec<u8>> for Reply {
    fn from(body: Vec<u8>) -> Self {
        Self {
            body,
            ..Self::default()
        }
    }
}

impl Reply {
    /// The body as text, without a byte order mark.
    pub(crate) fn text(&self) -> Cow<'_, str> {
        self.charset.unwrap_or(UTF_8).decode(&self.body).0
    }

    /// Rejects a body with so many JSON objects that parsing it would exhaust memory. The limit on
    /// its size is not enough, because a parsed object takes about 600 bytes, however short.
    pub(super) fn check_object_count(&self, max_reply_bytes: usize) -> Result<(), Fault> {
        let max_objects = (max_reply_bytes / BYTES_PER_OBJECT).max(MIN_OBJECT_LIMIT);
        if self.body.len() <= max_objects {
            return Ok(());
        }
        let looks_like_json = matches!(self.body.trim_ascii_start().first(), Some(b'[' | b'{'));
        if looks_like_json && estimate_object_count(&self.body) > max_objects {
            return Err(Fault::new(
                Reason::TooLarge,
                format!("the reply has over {max_objects} objects; raise `max_reply`"),
            ));
        }
        Ok(())
    }
}

/// Counts, without parsing, the braces that seem to open an object with fields.
fn estimate_object_count(body: &[u8]) -> usize {
    body.windows(2)
        .filter(|pair| pair[0] == b'{' && (pair[1] == b'"' || pair[1].is_ascii_whitespace()))
        .count()
}

/// A parsed reply. It is cheap to clone, and offers two views:
///
/// - [`value`](Self::value) is `output` in a rule, and what the schema and fingerprint apply to.
/// - [`data`](Self::data) is `data` in a rule: the same with all its wrappers removed.
#[derive(Clone, Debug)]
pub(crate) struct Output {
    /// The bytes as they arrived.
    pub(super) body: Bytes,
    pub(super) is_json: bool,
    has_several_blocks: bool,
    /// The field of a success envelope that `value` was taken from, if it is not the whole body.
    pub(super) payload_key: Option<&'static str>,
    value: Arc<Value>,
    payload: PayloadLocation,
}

/// Where an output's payload is, in relation to its value.
#[derive(Clone, Debug)]
enum PayloadLocation {
    /// The value has no wrappers.
    WholeValue,
    /// It is a part of the value, which is quicker to find again than to copy.
    InsideValue,
    /// It had to be parsed out of a string, so the result is kept.
    Parsed(Arc<Value>),
}

/// The result of [`Output::parse`].
pub(super) struct ParsedReply {
    pub output: Output,
    /// Set if the body was meant to be JSON and is not. Such a body would pass as plain text, and
    /// an error in it would go unseen.
    pub malformed_json: Option<Fault>,
}

impl Output {
    /// Parses the body as JSON, or else takes it as one string.
    pub(super) fn parse(reply: Reply) -> Result<ParsedReply, Fault> {
        let text = reply.text();
        let parsed = json::parse(&text);
        let is_json = parsed.is_ok();
        let plain_text = text.trim_end_matches(['\r', '\n']);
        let mut malformed_json = None;
        let value = match parsed {
            Ok(value) => value,
            Err(JsonError::TooDeep) => {
                return Err(Fault::new(
                    Reason::TooLarge,
                    "the reply is nested more than 128 levels deep",
                ));
            }
            // A sequence of JSON values is no mistake, and is read as text.
            Err(JsonError::TrailingText) => Value::from(plain_text),
            Err(JsonError::Syntax(error)) => {
                malformed_json = malformed_json_fault(plain_text, &error, reply.claims_json);
                Value::from(plain_text)
            }
        };
        let output = Self {
            body: reply.body.into(),
            is_json,
            has_several_blocks: reply.has_several_blocks,
            payload_key: None,
            value: Arc::new(value),
            payload: PayloadLocation::WholeValue,
        };
        Ok(ParsedReply {
            output,
            malformed_json,
        })
    }

    /// Replaces the value, a success envelope, with its field `key`.
    pub(super) fn narrow_to(&mut self, key: &'static str) {
        let envelope = Arc::make_mut(&mut self.value);
        *envelope = envelope[key].take();
        self.payload_key = Some(key);
    }

    /// Finds the payload inside the value's wrappers. Without this, `data` is the same as `value`.
    ///
    /// `parsed` is the value without its transport wrappers, if that has been parsed already.
    pub(super) fn locate_payload(&mut self, parsed: Option<Value>) {
        if let Some(parsed) = parsed {
            self.payload = PayloadLocation::Parsed(Arc::new(into_payload(parsed)));
            return;
        }
        self.payload = match unwrap_payload(&self.value) {
            Cow::Borrowed(data) if std::ptr::eq(data, &*self.value) => PayloadLocation::WholeValue,
            Cow::Borrowed(_) => PayloadLocation::InsideValue,
            Cow::Owned(data) => PayloadLocation::Parsed(Arc::new(data)),
        };
    }

    /// The reply's JSON, or its text as a string. For a success envelope, it is the content.
    pub(crate) fn value(&self) -> &Value {
        &self.value
    }

    /// The payload, with all its wrappers removed.
    pub(crate) fn data(&self) -> Cow<'_, Value> {
        match &self.payload {
            PayloadLocation::WholeValue => Cow::Borrowed(&self.value),
            PayloadLocation::InsideValue => unwrap_payload(&self.value),
            PayloadLocation::Parsed(data) => Cow::Borrowed(data),
        }
    }

    /// Whether the body has nothing but white space.
    pub(super) fn is_blank(&self) -> bool {
        self.body.trim_ascii().is_empty()
    }

    /// Whether the payload holds nothing, or says that nothing was found.
    pub(crate) fn is_empty(&self) -> bool {
        lacks_data(&self.data())
    }

    /// The bytes as they arrived.
    pub(crate) fn body(&self) -> &[u8] {
        &self.body
    }

    /// The field of a success envelope that the value was taken from, if it is not the whole body.
    pub(crate) fn payload_key(&self) -> Option<&'static str> {
        self.payload_key
    }

    /// Whether the body was joined from several content blocks of a tool's result.
    pub(crate) fn has_several_blocks(&self) -> bool {
        self.has_several_blocks
    }

    /// The length of the body in bytes.
    pub(crate) fn size(&self) -> usize {
        self.body.len()
    }

    /// A fast hash of the body. It may differ between builds, so it must not be stored.
    pub(crate) fn quick_hash(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(&self.body)
    }
}

/// The fault of a `text` that failed to parse with `error`, if it was meant to be JSON.
fn malformed_json_fault(text: &str, error: &serde_json::Error, claims_json: bool) -> Option<Fault> {
    let text = text.trim_start();
    let opens_an_object = text
        .strip_prefix('{')
        .is_some_and(|rest| rest.trim_start().starts_with('"'));
    // Servers label plain words such as `OK` as JSON too, so the label alone is not enough.
    let is_meant_as_json = opens_an_object || (claims_json && text.starts_with(['{', '[', '<']));
    if !is_meant_as_json {
        return None;
    }
    let what = if error.is_eof() {
        "cut short"
    } else {
        "not valid"
    };
    let summary = format!("the reply should be JSON but is {what} ({error})");
    Some(Fault::new(Reason::Schema, summary).with_evidence(text))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The value of `body`, or `None` if it is malformed JSON.
    fn read(body: &str, claims_json: bool) -> Option<Value> {
        let reply = Reply {
            claims_json,
            ..Reply::from(body.as_bytes().to_vec())
        };
        let parsed = Output::parse(reply).unwrap();
        match parsed.malformed_json {
            Some(_) => None,
            None => Some(parsed.output.value().clone()),
        }
    }

    #[test]
    fn broken_json_fails_and_plain_text_does_not() {
        assert_eq!(read(r#"{"success": false, "score": NaN}"#, false), None);
        assert_eq!(read("<html>Hello</html>", true), None);
        for text in ["OK", "{\"a\": 1}\n{\"a\": 2}", ""] {
            assert_eq!(read(text, true), Some(json!(text)));
        }
        assert_eq!(
            read(r#"["\ud83d", "\ud83d\ude00", "\\ud83d"]"#, true),
            Some(json!(["\u{fffd}", "😀", "\\ud83d"]))
        );
    }
}
