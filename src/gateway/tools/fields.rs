//! Changes one field of a JSON object, and leaves the order and the text of the others alone.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::mcp::to_raw;

/// The fields of a JSON object in their order, with their values left as text.
#[derive(Default)]
pub(super) struct OrderedFields<'a>(Vec<(String, &'a RawValue)>);

impl<'a> OrderedFields<'a> {
    /// There are none if `json` is not an object.
    pub(super) fn of(json: &'a RawValue) -> Self {
        serde_json::from_str(json.get()).unwrap_or_default()
    }

    pub(super) fn get(&self, key: &str) -> Option<&'a RawValue> {
        Some(self.0.iter().rfind(|(name, _)| name == key)?.1)
    }

    pub(super) fn count(&self) -> usize {
        self.0.len()
    }

    /// The value of `key`, if there is no other field.
    pub(super) fn only_value(&self, key: &str) -> Option<&'a RawValue> {
        self.get(key).filter(|_| self.0.len() == 1)
    }

    /// Replaces, adds or removes a field.
    pub(super) fn set(&mut self, key: &str, value: Option<&'a RawValue>) {
        let position = self.0.iter().position(|(name, _)| name == key);
        self.0.retain(|(name, _)| name != key);
        if let Some(value) = value {
            let position = position.unwrap_or(self.0.len());
            self.0.insert(position, (key.to_owned(), value));
        }
    }
}

/// `object` with one field replaced, added or removed. The others keep their order and their text.
pub(super) fn with_field(object: &RawValue, key: &str, value: Option<&RawValue>) -> Box<RawValue> {
    let mut fields = OrderedFields::of(object);
    fields.set(key, value);
    to_raw(&fields)
}

impl Serialize for OrderedFields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de> Deserialize<'de> for OrderedFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for OrderedFields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
