//! Reads and changes the fields of a JSON object, and leaves their order and their text alone.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

/// The fields of a JSON object in their order, with their values left as text.
#[derive(Clone, Default)]
pub(crate) struct RawFields<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> RawFields<'a> {
    /// `None` if `json` is not an object.
    pub(crate) fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// There are none if `json` is not an object.
    pub(crate) fn of(json: &'a RawValue) -> Self {
        Self::parse(json.get()).unwrap_or_default()
    }

    /// Of two fields with one name, parsers take the last.
    pub(crate) fn get(&self, name: &str) -> Option<&'a RawValue> {
        Some(self.0.iter().rfind(|(own, _)| own == name)?.1)
    }

    pub(crate) fn contains_key(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Replaces a field in its place, or adds it at the end.
    pub(crate) fn insert(&mut self, name: &'a str, value: &'a RawValue) {
        let position = self.0.iter().position(|(own, _)| own == name);
        self.remove(name);
        let position = position.unwrap_or(self.0.len());
        self.0.insert(position, (name.into(), value));
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<&'a RawValue> {
        let value = self.get(name)?;
        self.0.retain(|(own, _)| own != name);
        Some(value)
    }

    /// Replaces or adds a field, or with `None` removes it.
    pub(crate) fn set(&mut self, name: &'a str, value: Option<&'a RawValue>) {
        match value {
            Some(value) => self.insert(name, value),
            None => _ = self.remove(name),
        }
    }
}

impl<'a, Name: Into<Cow<'a, str>>> FromIterator<(Name, &'a RawValue)> for RawFields<'a> {
    fn from_iter<I: IntoIterator<Item = (Name, &'a RawValue)>>(fields: I) -> Self {
        let fields = fields.into_iter();
        Self(fields.map(|(name, value)| (name.into(), value)).collect())
    }
}

impl<'a> IntoIterator for RawFields<'a> {
    type Item = (Cow<'a, str>, &'a RawValue);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Serialize for RawFields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for RawFields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for RawFields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        /// A bare `Cow` would be copied even if it has no escapes.
        #[derive(Deserialize)]
        struct FieldName<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some((FieldName(name), value)) = map.next_entry()? {
            self.0.push((name, value));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp::to_raw;

    #[test]
    fn a_change_keeps_the_order_and_leaves_no_second_field_of_that_name() {
        let mut fields = RawFields::parse(r#"{"z":1.50,"uri":1,"a":[ 2 ],"\u0075ri":2}"#).unwrap();
        assert_eq!(fields.get("uri").unwrap().get(), "2");
        fields.insert("uri", RawValue::TRUE);
        fields.insert("new", RawValue::NULL);
        let json = r#"{"z":1.50,"uri":true,"a":[ 2 ],"new":null}"#;
        assert_eq!(to_raw(&fields).get(), json);
    }
}
