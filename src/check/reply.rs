//! The bytes of a successful call, and the value they stand for.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use bytes::Bytes;
use serde_json::Value;
use serde_json::error::Category;

use super::{Fault, Tone};
use crate::wire::Reason;

const BYTES_PER_OBJECT: usize = 20;
const FEWEST_OBJECTS_REFUSED: usize = 200_000;

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub body: Vec<u8>,
    /// The transport says that it is JSON.
    pub claims_json: bool,
    /// Its HTTP status.
    pub status: Option<u16>,
}

impl From<Vec<u8>> for Reply {
    fn from(body: Vec<u8>) -> Self {
        Self { body, ..Self::default() }
    }
}

impl Reply {
    /// An object takes about 600 bytes of memory, however small it is written.
    pub(super) fn refuse_past(&self, max_reply: usize) -> Result<(), Fault> {
        let most = (max_reply / BYTES_PER_OBJECT).max(FEWEST_OBJECTS_REFUSED);
        let objects = || {
            self.body
                .windows(2)
                .filter(|pair| pair[0] == b'{' && (pair[1] == b'"' || pair[1].is_ascii_whitespace()))
                .count()
        };
        match self.body.len() > most
            && self.body.trim_ascii_start().first().is_some_and(|first| b"[{".contains(first))
            && objects() > most
        {
            true => Err(Fault::new(Reason::TooLarge, format!("the reply has over {most} objects; raise `max_reply`"))),
            false => Ok(()),
        }
    }
}

/// JSON if the reply is JSON, else its text. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Output {
    pub(super) body: Bytes,
    pub(super) is_json: bool,
    /// Set when the value is the payload of an envelope.
    pub(super) payload_key: Option<&'static str>,
    value: Arc<Value>,
}

impl Output {
    pub(super) fn parse(reply: Reply) -> Result<Self, Fault> {
        let text = String::from_utf8_lossy(&reply.body);
        let text = text.trim_start_matches('\u{feff}');
        let (value, is_json) = match serde_json::from_str(&without_lone_surrogates(text)) {
            Ok(value) => (value, true),
            Err(error) if error.to_string().starts_with("recursion limit") => {
                return Err(Fault::new(Reason::TooLarge, "the reply is nested more than 128 levels deep"));
            }
            Err(error) if is_broken_json(text, reply.claims_json, &error) => {
                let what = if error.classify() == Category::Eof { "cut short" } else { "not valid" };
                return Err(Fault::new(Reason::Schema, format!("the reply should be JSON but is {what} ({error})"))
                    .with_head(text));
            }
            Err(_) => (Value::from(text.trim_end_matches(['\r', '\n'])), false),
        };
        Ok(Self { body: reply.body.into(), is_json, payload_key: None, value: Arc::new(value) })
    }

    pub(super) fn narrow_to(&mut self, key: &'static str) {
        let whole = Arc::make_mut(&mut self.value);
        *whole = whole[key].take();
        self.payload_key = Some(key);
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn size(&self) -> usize {
        self.body.len()
    }

    /// Of the reply's bytes. Only for comparing within this process.
    pub fn quick_hash(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::new().hash_one(&self.body)
    }
}

/// Read as text, such a reply would pass, and an error envelope in it would go unseen.
fn is_broken_json(text: &str, claims_json: bool, error: &serde_json::Error) -> bool {
    let start = text.trim_start();
    let opens_an_object = start.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'));
    let is_a_sequence = error.to_string().starts_with("trailing characters");
    let looks_wrong = start.starts_with(['{', '[', '<']) || Tone::of(&Value::from(text)) == Tone::Error;
    (opens_an_object || (claims_json && looks_wrong)) && !is_a_sequence
}

/// JavaScript cuts emoji in half, and JSON allows that, but a Rust string cannot hold the half.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    let unit_at = |index: usize| u16::from_str_radix(json.get(index..index + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut mended, mut from) = (Cow::Borrowed(json), 0);
    while let Some(offset) = json.as_bytes().get(from..).and_then(|rest| rest.iter().position(|byte| *byte == b'\\')) {
        let index = from + offset;
        from = index + 2;
        match (unit_at(index), unit_at(index + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => from = index + 12,
            (Some(0xd800..=0xdfff), _) => mended.to_mut().replace_range(index..index + 6, "\\ufffd"),
            _ => {}
        }
    }
    mended
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read(body: &str, claims_json: bool) -> Option<Value> {
        Output::parse(Reply { body: body.into(), claims_json, status: None }).ok().map(|output| output.value().clone())
    }

    #[test]
    fn broken_json_fails_and_plain_text_does_not() {
        assert_eq!(read(r#"{"success": false, "score": NaN}"#, false), None);
        assert_eq!(read("Internal Server Error", true), None);
        for text in ["OK", "{\"a\": 1}\n{\"a\": 2}", ""] {
            assert_eq!(read(text, true), Some(json!(text)));
        }
        assert_eq!(read(r#"["\ud83d", "\ud83d\ude00", "\\ud83d"]"#, true), Some(json!(["\u{fffd}", "😀", "\\ud83d"])));
    }
}
