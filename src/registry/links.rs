//! The other skills that a definition names, which can be checked only once all files are read.
//!
//! They are kept in place of the whole definition, which takes ten times the memory of its skill.

use crate::config::LocatedManifest;
use crate::model::FileLine;

/// The `depends_on` and the `fallbacks` of one skill.
pub(super) struct SkillLinks {
    pub id: String,
    pub depends_on: LinkedNames,
    pub fallbacks: LinkedNames,
}

/// The names under one key.
pub(super) struct LinkedNames {
    pub names: Vec<String>,
    pub place: FileLine,
    /// Some of them use a variable that has no value here.
    pub has_unset: bool,
}

impl SkillLinks {
    /// `None` if the definition names no other skill.
    pub(super) fn of(id: &str, definition: &LocatedManifest) -> Option<Self> {
        let manifest = &definition.manifest;
        if manifest.depends_on.is_empty() && manifest.fallbacks.is_empty() {
            return None;
        }
        let under = |key: &str, names: &[String]| LinkedNames {
            names: names.to_vec(),
            place: definition.place_of([key]),
            has_unset: definition.is_unset(key),
        };
        Some(Self {
            id: id.to_owned(),
            depends_on: under("depends_on", &manifest.depends_on),
            fallbacks: under("fallbacks", &manifest.fallbacks),
        })
    }
}
