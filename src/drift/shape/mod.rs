//! Schema inference: the shape of a skill's outputs, which is the paths they have, the types at
//! each, and whether each may be missing, null or empty.
//!
//! `inference` finds the shape of one output, this file merges shapes, and `deviation` compares
//! two. A shape holds no values, and does not know how often anything was seen: that is the
//! baseline's job.

mod deviation;
mod flags;
mod inference;
mod maps;
mod prose;

use std::collections::{BTreeMap, BTreeSet};

use litemap::LiteMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use smol_str::SmolStr;

use super::path::{OUTPUT_ROOT, is_below, last_segment, names_items, parent_of, segments};
use super::record_types::FieldNames;
pub(crate) use deviation::{Deviation, DeviationKind};
use flags::ShapeFlags;
pub(crate) use inference::ObservedOutput;
use maps::{ObservedField, is_map};
pub(crate) use maps::{data_keys, is_file_name};
use prose::is_slot_path;

const MAX_PATHS: usize = 500;
/// The words of live data come and go, and their slots must leave room for fields.
const MAX_SLOT_PATHS: usize = 64;

/// What has been seen at each path of one or more outputs. Stored in baselines and lock files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Shape {
    paths: LiteMap<SmolStr, ShapeFlags>,
}

impl Shape {
    /// The shape of one output. `known`, the shape of earlier outputs, says which objects are maps.
    pub(crate) fn of(output: &Value, known: &Self) -> Self {
        ObservedOutput::new(output, known).shape
    }

    /// In the order of their text.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &SmolStr> {
        self.paths.keys()
    }

    pub(crate) fn contains(&self, path: &str) -> bool {
        self.paths.contains_key(path)
    }

    /// Where `path` is among [`Self::paths`].
    pub(crate) fn position(&self, path: &str) -> Option<usize> {
        self.paths.find_index(path).ok()
    }

    pub(crate) fn is_list(&self, path: &str) -> bool {
        self.flags(path).has(ShapeFlags::ARRAY)
    }

    /// Whether [`Self::detect_maps`] has found the keys of the object at `path` to be data.
    pub(crate) fn is_map(&self, path: &str) -> bool {
        self.flags(path).has(ShapeFlags::MAP)
    }

    /// The flags at `path`, which are empty if the shape lacks it.
    fn flags(&self, path: &str) -> ShapeFlags {
        self.paths.get(path).copied().unwrap_or_default()
    }

    fn add_flags(&mut self, path: &str, added: ShapeFlags) {
        if let Some(flags) = self.paths.get_mut(path) {
            *flags |= added;
        }
    }

    /// Whether `path` names a field of an object that this shape has, but not that field itself.
    fn lacks_field(&self, path: &str) -> bool {
        !self.contains(path)
            && !names_items(path)
            && self.flags(parent_of(path)).has(ShapeFlags::OBJECT)
    }

    /// The names of the fields of the object at `path`.
    pub(crate) fn fields_of(&self, path: &str) -> FieldNames {
        self.paths()
            .filter(|field| parent_of(field) == path && names_field(field))
            .map(|field| last_segment(field).into())
            .collect()
    }

    /// The fields that have been seen both with and without a value, by the path of their object.
    pub(crate) fn optional_fields(&self) -> BTreeMap<&str, FieldNames> {
        let mut objects = BTreeMap::<_, FieldNames>::new();
        for (path, flags) in &self.paths {
            if flags.has(ShapeFlags::OPTIONAL | ShapeFlags::NULL)
                && !flags.non_null_types().is_empty()
                && names_field(path)
            {
                let fields = objects.entry(parent_of(path)).or_default();
                fields.insert(last_segment(path).into());
            }
        }
        objects
    }

    /// Whether `new` has nothing that this shape does not allow, so that a merge would change
    /// nothing.
    pub(crate) fn covers(&self, new: &Self) -> bool {
        // Both are sorted, so one pass over each finds every path.
        let mut unmatched = new.paths.iter().peekable();
        for (path, known) in &self.paths {
            let is_allowed = match unmatched.next_if(|(other, _)| *other == path) {
                Some((_, seen)) => seen.without(*known).is_empty(),
                None => known.has(ShapeFlags::OPTIONAL) || !new.lacks_field(path),
            };
            if !is_allowed {
                return false;
            }
        }
        unmatched.next().is_none()
    }

    /// Widens this shape so that it allows `new` too, except at and below the `excluded` paths.
    pub(crate) fn merge(&mut self, new: &Self, excluded: &BTreeSet<&str>) {
        for (path, flags) in self.paths.iter_mut() {
            if !is_excluded(path, excluded) && new.lacks_field(path) {
                *flags |= ShapeFlags::OPTIONAL;
            }
        }
        for (path, flags) in &new.paths {
            if !is_excluded(path, excluded) && (self.contains(path) || self.has_room_for(path)) {
                *self.paths.entry(path.clone()).or_default() |= *flags;
            }
        }
    }

    fn has_room_for(&self, path: &str) -> bool {
        let slot_count = || self.paths().filter(|path| is_slot_path(path)).count();
        self.paths.len() < MAX_PATHS && (!is_slot_path(path) || slot_count() < MAX_SLOT_PATHS)
    }

    /// Lets the field at `path` be missing or null from now on. Other kinds of deviation are only
    /// allowed by [`Self::merge`].
    pub(crate) fn allow(&mut self, path: &str, kind: DeviationKind) {
        match kind {
            DeviationKind::Missing => self.add_flags(path, ShapeFlags::OPTIONAL),
            DeviationKind::Null => self.add_flags(path, ShapeFlags::NULL),
            _ => {}
        }
    }

    /// Marks the objects whose keys have turned out to be data, and forgets what was below them.
    /// Later outputs have their entries read as items, under `*`.
    pub(crate) fn detect_maps(&mut self) {
        let mut children = BTreeMap::<&str, Vec<&str>>::new();
        for path in self.paths() {
            if !is_slot_path(path) {
                children.entry(parent_of(path)).or_default().push(path);
            }
        }
        let observed_field = |path: &str| {
            let flags = self.flags(path);
            let inner = children.get(path).into_iter().flatten();
            ObservedField {
                key: last_segment(path).to_owned(),
                types: flags.types(),
                is_optional: flags.has(ShapeFlags::OPTIONAL),
                inner_keys: inner.map(|path| last_segment(path).to_owned()).collect(),
            }
        };
        let mut maps = Vec::new();
        for (parent, paths) in &children {
            let fields: Vec<_> = paths
                .iter()
                .filter(|path| !names_items(path))
                .map(|path| observed_field(path))
                .collect();
            if !parent.is_empty() && is_map(last_segment(parent), &fields) {
                maps.push((*parent).to_owned());
            }
        }
        for map in maps {
            self.paths.retain(|path, _| !is_below(path, &map));
            self.add_flags(&map, ShapeFlags::MAP);
        }
    }

    /// The shape without the paths that `remove` takes out of an output. A JSONPath can only be run
    /// on a value, so `remove` is given an example that has every path of the shape.
    #[must_use]
    pub(crate) fn without(&self, remove: impl FnOnce(&mut Value)) -> Self {
        let mut example = self.example(OUTPUT_ROOT);
        remove(&mut example);
        let paths = self
            .paths
            .iter()
            .filter(|(path, _)| example_has(&example, path))
            .map(|(path, flags)| (path.clone(), *flags))
            .collect();
        Self { paths }
    }

    /// A value with everything that the shape has below `path`. Lists have one item.
    fn example(&self, path: &str) -> Value {
        let fields: Map<_, _> = self
            .paths()
            .filter(|child| parent_of(child) == path)
            .map(|child| (last_segment(child).to_owned(), self.example(child)))
            .collect();
        match fields.get("*") {
            Some(item) if fields.len() == 1 => Value::Array(vec![item.clone()]),
            _ => fields.into(),
        }
    }
}

fn names_field(path: &str) -> bool {
    path != OUTPUT_ROOT && !names_items(path) && !is_slot_path(path)
}

/// Whether `path` or one of its ancestors is in `excluded`.
fn is_excluded(mut path: &str, excluded: &BTreeSet<&str>) -> bool {
    while !path.is_empty() {
        if excluded.contains(path) {
            return true;
        }
        path = parent_of(path);
    }
    false
}

/// Whether a value made by [`Shape::example`] still has `path`.
fn example_has(mut example: &Value, path: &str) -> bool {
    for segment in segments(path) {
        match example.get(segment).or_else(|| example.get(0)) {
            Some(inner) => example = inner,
            None => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_shape_covers_just_what_would_not_widen_it(
            outputs in prop::collection::vec(crate::json_of(&["a", "a-b", "u1001", "n: 1"]), 1..12),
        ) {
            let mut known = Shape::default();
            for output in outputs.iter().chain(&outputs) {
                let (before, new) = (known.clone(), Shape::of(output, &known));
                known.merge(&new, &BTreeSet::new());
                prop_assert_eq!(before.covers(&new), known == before);
            }
        }
    }
}
