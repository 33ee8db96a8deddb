//! Joins the search hints in a skill's manifest with those that its source lists.

use std::sync::Arc;

use serde_json::Value;

use super::{Provenance, SkillBuilder};
use crate::config::manifest::{LocatedManifest, misspelt_hint, read_hints};
use crate::model::RoutingHints;

impl SkillBuilder<'_> {
    /// A key of the user's replaces the listed one of that name.
    pub(super) fn hints(
        &mut self,
        located: &LocatedManifest,
        provenance: &Provenance,
    ) -> Option<Arc<RoutingHints>> {
        let manifest = &located.manifest;
        let own = |key: &str| -> Option<&Value> {
            match key {
                "trigger_keywords" => manifest.trigger_keywords.as_ref(),
                _ => manifest.metadata.get(key),
            }
        };
        let listed = provenance
            .listed
            .and_then(|listed| listed.manifest.as_ref());
        let mut mistakes = Vec::new();
        let hints = read_hints(|key| own(key).or_else(|| listed?.get(key)), &mut mistakes);
        // The user cannot fix a listing.
        mistakes.retain(|mistake| mistake.keys().any(|key| own(key).is_some()));
        mistakes.extend(
            manifest
                .metadata
                .keys()
                .filter_map(|key| misspelt_hint(key)),
        );
        for mistake in mistakes {
            self.problems
                .note(located.place_of(mistake.keys()), mistake.message);
        }

        let mut hints = hints?;
        // A listing may push aside only skills of its own.
        if let (None, Some(source)) = (own("excludes"), provenance.source) {
            for name in &mut hints.excludes {
                name.insert_str(0, &source.prefix);
            }
        }
        Some(Arc::new(hints))
    }
}
