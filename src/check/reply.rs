//! The bytes of a successful call, and the value they stand for.

use serde_json::Value;
use serde_json::error::Category;

use super::Fault;
use crate::wire::Reason;

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub body: Vec<u8>,
    /// The transport says that it is JSON.
    pub claims_json: bool,
}

/// JSON if the reply is JSON, else its text.
#[derive(Clone, Debug)]
pub struct Output {
    pub(super) body: Vec<u8>,
    pub(super) is_json: bool,
    /// Set when the value is the payload of an envelope.
    pub(super) payload_key: Option<&'static str>,
    value: Value,
}

impl Output {
    pub(super) fn parse(reply: Reply) -> Result<Self, Fault> {
        let text = String::from_utf8_lossy(&reply.body);
        let text = text.trim_start_matches('\u{feff}');
        let (value, is_json) = match serde_json::from_str(text) {
            Ok(value) => (value, true),
            Err(error) if error.to_string().starts_with("recursion limit") => {
                return Err(Fault::new(Reason::TooLarge, "the reply is nested more than 128 levels deep"));
            }
            Err(error) if reply.claims_json && text.trim_start().starts_with(['{', '[', '<']) => {
                let what = if error.classify() == Category::Eof { "cut short" } else { "not valid" };
                return Err(Fault::new(Reason::Schema, format!("the reply should be JSON but is {what} ({error})"))
                    .with_head(text));
            }
            Err(_) => (Value::from(text.trim_end_matches(['\r', '\n'])), false),
        };
        Ok(Self { body: reply.body, is_json, payload_key: None, value })
    }

    pub(super) fn narrow_to(&mut self, key: &'static str) {
        self.value = self.value[key].take();
        self.payload_key = Some(key);
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn size(&self) -> usize {
        self.body.len()
    }
}
