//! What has been seen at one path of a shape: its JSON types and a few properties, packed into
//! bits because a daemon holds many thousands of them. They are stored as words, so the bit
//! positions are free to change and the words are not.

use std::ops::{BitOr, BitOrAssign};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::schema::alternatives::JSON_TYPES;

/// A set of types and properties. Stored as text, such as `null or number, optional`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct ShapeFlags(u16);

const PROPERTY_NAMES: [(ShapeFlags, &str); 4] = [
    (ShapeFlags::OPTIONAL, "optional"),
    (ShapeFlags::EMPTY, "empty"),
    (ShapeFlags::FILLED, "filled"),
    (ShapeFlags::MAP, "keyed"),
];

impl ShapeFlags {
    // The bits of the types are in the order of `JSON_TYPES`.
    pub const ARRAY: Self = Self(1 << 0);
    pub const BOOLEAN: Self = Self(1 << 1);
    pub const NULL: Self = Self(1 << 2);
    pub const NUMBER: Self = Self(1 << 3);
    pub const OBJECT: Self = Self(1 << 4);
    pub const STRING: Self = Self(1 << 5);
    const ALL_TYPES: Self = Self(0b11_1111);

    /// The field has been missing from its object.
    pub const OPTIONAL: Self = Self(1 << 6);
    /// The list has been empty, or the whole output has been a text such as "No results".
    pub const EMPTY: Self = Self(1 << 7);
    /// The list, or the text that is the whole output, has held something.
    pub const FILLED: Self = Self(1 << 8);
    /// The object's keys are data, though a single output does not show that.
    pub const MAP: Self = Self(1 << 9);

    pub fn of_type(value: &Value) -> Self {
        match value {
            Value::Array(_) => Self::ARRAY,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Null => Self::NULL,
            Value::Number(_) => Self::NUMBER,
            Value::Object(_) => Self::OBJECT,
            Value::String(_) => Self::STRING,
        }
    }

    /// Whether it has any of `flags`.
    pub fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[must_use]
    pub fn without(self, flags: Self) -> Self {
        Self(self.0 & !flags.0)
    }

    /// Its types, without its properties.
    pub fn types(self) -> Self {
        Self(self.0 & Self::ALL_TYPES.0)
    }

    pub fn non_null_types(self) -> Self {
        self.types().without(Self::NULL)
    }

    pub fn is_always_empty(self) -> bool {
        self.has(Self::EMPTY) && !self.has(Self::FILLED)
    }

    pub fn is_always_filled(self) -> bool {
        self.has(Self::FILLED) && !self.has(Self::EMPTY)
    }

    /// Its types in words, such as `null or number`.
    pub fn type_names(self) -> String {
        let names: Vec<_> = named_types()
            .filter(|(flag, _)| self.has(*flag))
            .map(|(_, name)| name)
            .collect();
        names.join(" or ")
    }
}

fn named_types() -> impl Iterator<Item = (ShapeFlags, &'static str)> {
    JSON_TYPES
        .into_iter()
        .enumerate()
        .map(|(bit, name)| (ShapeFlags(1 << bit), name))
}

impl BitOr for ShapeFlags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for ShapeFlags {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl From<ShapeFlags> for String {
    fn from(flags: ShapeFlags) -> Self {
        let mut text = flags.type_names();
        for (flag, name) in PROPERTY_NAMES {
            if flags.has(flag) {
                text.push_str(", ");
                text.push_str(name);
            }
        }
        text
    }
}

impl From<String> for ShapeFlags {
    fn from(text: String) -> Self {
        let mut flags = Self::default();
        for (flag, name) in named_types().chain(PROPERTY_NAMES) {
            if text.split([' ', ',']).any(|word| word == name) {
                flags |= flag;
            }
        }
        flags
    }
}
