//! The shape that a baseline has learned, together with the history of each of its paths.
//!
//! This is most of what a baseline costs in memory. So the text of each path is held once, in the
//! shape, and skills with equal shapes share one.

use std::collections::BTreeMap;

use internment::ArcIntern;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::history::PathHistory;
use crate::drift::shape::Shape;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredPaths", into = "StoredPaths")]
pub(super) struct LearnedPaths {
    shape: ArcIntern<Shape>,
    /// In the order of the shape's paths.
    histories: Box<[Option<PathHistory>]>,
}

/// Fields may be added, and none renamed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredPaths {
    shape: ArcIntern<Shape>,
    #[serde(rename = "places")]
    histories: BTreeMap<SmolStr, PathHistory>,
}

impl From<StoredPaths> for LearnedPaths {
    fn from(mut stored: StoredPaths) -> Self {
        let paths = stored.shape.paths();
        Self {
            histories: paths.map(|path| stored.histories.remove(path)).collect(),
            shape: stored.shape,
        }
    }
}

impl From<LearnedPaths> for StoredPaths {
    fn from(learned: LearnedPaths) -> Self {
        let pairs = learned.shape.paths().zip(learned.histories);
        Self {
            histories: pairs
                .filter_map(|(path, history)| Some((path.clone(), history?)))
                .collect(),
            shape: learned.shape,
        }
    }
}

impl LearnedPaths {
    pub(super) fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Applies `change` to the shape, and returns whether that made it another. A path that it
    /// removes loses its history.
    pub(super) fn change_shape(&mut self, change: impl FnOnce(&mut Shape)) -> bool {
        let mut shape = Shape::clone(&self.shape);
        change(&mut shape);
        if shape == *self.shape {
            return false;
        }
        let carried_over = |path: &SmolStr| self.histories[self.shape.position(path)?].take();
        self.histories = shape.paths().map(carried_over).collect();
        // A clone has no spare capacity.
        self.shape = ArcIntern::new(shape.clone());
        true
    }

    pub(super) fn history(&self, path: &str) -> Option<&PathHistory> {
        self.histories[self.shape.position(path)?].as_ref()
    }

    pub(super) fn history_mut(&mut self, path: &str) -> Option<&mut PathHistory> {
        self.histories[self.shape.position(path)?].as_mut()
    }

    pub(super) fn histories(&self) -> impl Iterator<Item = &PathHistory> {
        self.histories.iter().flatten()
    }

    pub(super) fn histories_mut(&mut self) -> impl Iterator<Item = &mut PathHistory> {
        self.histories.iter_mut().flatten()
    }

    /// The paths that `other` has too, each with the place for its history.
    pub(super) fn shared_with<'a>(
        &'a mut self,
        other: &'a Shape,
    ) -> impl Iterator<Item = (&'a str, &'a mut Option<PathHistory>)> {
        let is_same = *self.shape == *other;
        let pairs = self.shape.paths().zip(&mut self.histories);
        pairs
            .filter(move |(path, _)| is_same || other.contains(path))
            .map(|(path, history)| (path.as_str(), history))
    }

    pub(super) fn forget_histories(&mut self) {
        self.histories.fill(None);
    }
}
