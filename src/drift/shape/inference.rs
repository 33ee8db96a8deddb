//! Takes one output apart into its shape and the scalars at each path.
//!
//! It runs for every reply that differs from the last, so it allocates for each path, and never for
//! each item of a list.

use litemap::{Entry, LiteMap};
use serde_json::Value;
use smol_str::SmolStr;

use super::flags::ShapeFlags;
use super::maps::{has_only_data_keys, looks_like_data};
use super::prose::{self, SlotContent};
use super::{MAX_PATHS, Shape};
use crate::check::is_empty_payload;
use crate::drift::path::{OUTPUT_ROOT, escape_key};

/// The most field names that are told apart at one path, which is many times what a shape holds.
const MAX_FIELDS: usize = 10 * MAX_PATHS;
/// Room for most paths, so that the buffer seldom grows.
const USUAL_PATH_BYTES: usize = 128;

/// One output, taken apart.
pub(crate) struct ObservedOutput<'a> {
    pub value: &'a Value,
    pub shape: Shape,
    /// The scalars at each path that has any. A path inside a list has several.
    pub scalars: LiteMap<SmolStr, Vec<&'a Value>>,
}

impl<'a> ObservedOutput<'a> {
    /// `known`, the shape of earlier outputs, says which objects are maps.
    pub(crate) fn new(value: &'a Value, known: &Shape) -> Self {
        let mut inference = Inference {
            output: Self {
                value,
                shape: Shape {
                    paths: LiteMap::with_capacity(known.paths.len()),
                },
                scalars: LiteMap::with_capacity(known.paths.len()),
            },
            known,
            path: String::with_capacity(USUAL_PATH_BYTES),
        };
        inference.path.push_str(OUTPUT_ROOT);
        inference.add(vec![value], ShapeFlags::default());
        let mut output = inference.output;
        if value.is_string() {
            let content = if is_empty_payload(value) {
                ShapeFlags::EMPTY
            } else {
                ShapeFlags::FILLED
            };
            output.shape.add_flags(OUTPUT_ROOT, content);
        }
        output
    }

    pub(crate) fn scalars_at(&self, path: &str) -> &[&'a Value] {
        self.scalars.get(path).map_or(&[], Vec::as_slice)
    }
}

/// The depth-first walk over one output.
struct Inference<'a, 'k> {
    output: ObservedOutput<'a>,
    known: &'k Shape,
    /// The path being visited. One buffer serves the whole walk.
    path: String,
}

/// What the lists and objects at one path hold.
#[derive(Default)]
struct Contents<'a> {
    object_count: usize,
    /// The items of lists, and the entries of maps.
    items: Vec<&'a Value>,
    /// The values of each field, by its name. It is sorted.
    fields: Vec<(&'a str, Vec<&'a Value>)>,
}

impl<'a> Contents<'a> {
    /// Sorts what `values` hold into items and fields. With `is_map`, no key is a field.
    fn of(values: &[&'a Value], is_map: bool) -> Self {
        let mut contents = Self::default();
        for value in values {
            match value {
                Value::Array(list) => contents.items.extend(list),
                Value::Object(object) if is_map || has_only_data_keys(object) => {
                    contents.object_count += 1;
                    contents.items.extend(object.values());
                }
                Value::Object(object) => {
                    contents.object_count += 1;
                    contents
                        .fields
                        .reserve(object.len().saturating_sub(contents.fields.len()));
                    let mut next = 0;
                    for (key, value) in object {
                        next = contents.add_entry(key, value, next, values.len());
                    }
                }
                _ => {}
            }
        }
        contents
    }

    /// Adds one entry of an object, and gives the index at which the next is `expected`: the
    /// objects of a list mostly have the same fields.
    fn add_entry(
        &mut self,
        key: &'a str,
        value: &'a Value,
        expected: usize,
        siblings: usize,
    ) -> usize {
        let found = match self.fields.get(expected) {
            Some((name, _)) if *name == key => Ok(expected),
            _ => self.fields.binary_search_by_key(&key, |(name, _)| name),
        };
        let index = match found {
            Ok(index) => index,
            Err(_) if looks_like_data(key) => {
                self.items.push(value);
                return expected;
            }
            // Without a limit, ever new names would take quadratic time.
            Err(index) if index >= MAX_FIELDS => return expected,
            Err(index) => {
                // Only the first object's fields can be expected in all the others.
                let room = if self.object_count == 1 { siblings } else { 1 };
                self.fields.insert(index, (key, Vec::with_capacity(room)));
                self.fields.truncate(MAX_FIELDS);
                index
            }
        };
        self.fields[index].1.push(value);
        index + 1
    }
}

impl<'a> Inference<'a, '_> {
    /// Adds the current path and all below it. `values` are all the values at that path, of which
    /// there are several inside a list.
    fn add(&mut self, mut values: Vec<&'a Value>, mut flags: ShapeFlags) {
        if self.output.shape.paths.len() >= MAX_PATHS && !self.known.contains(&self.path) {
            return;
        }
        for value in &values {
            flags |= ShapeFlags::of_type(value);
            match value {
                Value::Array(list) if list.is_empty() => flags |= ShapeFlags::EMPTY,
                Value::Array(_) => flags |= ShapeFlags::FILLED,
                _ => {}
            }
        }
        let path = SmolStr::new(&self.path);
        self.output.shape.paths.insert(path.clone(), flags);
        // Text inside a list is data, and is not expected to keep its form.
        if let [Value::String(text)] = values[..]
            && !self.path.contains("/*")
        {
            self.add_slots(text);
        }
        if !flags.has(ShapeFlags::ARRAY | ShapeFlags::OBJECT) {
            return self.add_scalars(path, values);
        }

        let contents = Contents::of(&values, self.known.is_map(&self.path));
        values.retain(|value| !value.is_array() && !value.is_object());
        if !values.is_empty() {
            self.add_scalars(path, values);
        }
        for (key, values) in contents.fields {
            let mut flags = ShapeFlags::default();
            if values.len() < contents.object_count {
                flags |= ShapeFlags::OPTIONAL;
            }
            self.add_child(&escape_key(key), values, flags);
        }
        if !contents.items.is_empty() {
            self.add_child("*", contents.items, ShapeFlags::default());
        }
    }

    /// Two keys can have one path, if they differ only in white space or after the cut.
    fn add_scalars(&mut self, path: SmolStr, values: Vec<&'a Value>) {
        match self.output.scalars.entry(path) {
            Entry::Occupied(mut earlier) => earlier.get_mut().extend(values),
            Entry::Vacant(place) => _ = place.insert(values),
        }
    }

    fn add_child(&mut self, segment: &str, values: Vec<&'a Value>, flags: ShapeFlags) {
        let parent_length = self.path.len();
        self.path.push('/');
        self.path.push_str(segment);
        self.add(values, flags);
        self.path.truncate(parent_length);
    }

    /// Adds the slots of a text as if they were optional fields of it.
    fn add_slots(&mut self, text: &str) {
        for slot in prose::slots(text) {
            let types = match slot.content {
                SlotContent::Number => ShapeFlags::NUMBER,
                // Where any word may stand, so may a number.
                SlotContent::Word => ShapeFlags::NUMBER | ShapeFlags::STRING,
                SlotContent::Placeholder => ShapeFlags::NULL,
            };
            let path = format!("{}/{}", self.path, slot.segment());
            let flags = self.output.shape.paths.entry(path.into()).or_default();
            *flags |= types | ShapeFlags::OPTIONAL;
        }
    }
}
