//! A box that is allocated only once its value differs from the default.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Holds a part of a skill's state that most skills never use, in one word. It is stored as the
/// value itself.
#[derive(Clone, Debug, Default)]
pub struct LazyBox<T>(Option<Box<T>>);

impl<T: Clone + Default + PartialEq> LazyBox<T> {
    pub fn get(&self) -> Cow<'_, T> {
        self.0.as_deref().map(Cow::Borrowed).unwrap_or_default()
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_or_insert_default()
    }

    /// Frees the box if `value` is the default.
    pub fn set(&mut self, value: T) {
        if value == T::default() {
            self.0 = None;
        } else {
            *self.get_mut() = value;
        }
    }

    pub fn take(&mut self) -> T {
        self.0.take().map(|value| *value).unwrap_or_default()
    }
}

impl<T: Clone + Default + PartialEq> PartialEq for LazyBox<T> {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl<T: Clone + Default + PartialEq + Serialize> Serialize for LazyBox<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.get().serialize(serializer)
    }
}

impl<'de, T: Clone + Default + PartialEq + Deserialize<'de>> Deserialize<'de> for LazyBox<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut lazy = Self::default();
        lazy.set(T::deserialize(deserializer)?);
        Ok(lazy)
    }
}
