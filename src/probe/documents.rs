//! Remembers what each source's document was last parsed into.
//!
//! A list is read every minute and rarely changes, and parsing a large OpenAPI document takes more
//! CPU than probing all of its operations.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use crate::config::SourceOrigin;
use crate::model::Listing;
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct DocumentCache {
    hasher: RandomState,
    /// By a hash of the source's origin, whose settings bear on how the document is read.
    listings: Mutex<HashMap<u64, Arc<Listing>>>,
}

impl DocumentCache {
    /// The last listing of `origin` if that came from the same `text`, or else what `parse` gives.
    pub(crate) fn get_or_parse(
        &self,
        origin: &SourceOrigin,
        text: &str,
        parse: impl FnOnce(&str) -> Result<Listing, String>,
    ) -> Result<Arc<Listing>, String> {
        let key = self.hasher.hash_one(origin);
        let text_hash = Some(self.hasher.hash_one((key, text)));
        let last = lock(&self.listings).get(&key).cloned();
        if let Some(last) = last.as_ref().filter(|last| last.text_hash == text_hash) {
            return Ok(last.clone());
        }
        let listing = Arc::new(Listing {
            text_hash,
            ..parse(text)?
        });
        lock(&self.listings).insert(key, listing.clone());
        Ok(listing)
    }

    /// Forgets the listings of all other origins.
    pub(crate) fn keep_only<'a>(&self, origins: impl Iterator<Item = &'a SourceOrigin>) {
        let kept: HashSet<_> = origins.map(|it| self.hasher.hash_one(it)).collect();
        lock(&self.listings).retain(|key, _| kept.contains(key));
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_document_is_parsed_again_only_if_its_text_or_origin_differs() {
        let [a, b] = ["a", "b"].map(|folder| SourceOrigin::SkillFolder {
            folder: folder.into(),
            call: None,
        });
        let (cache, parses) = (DocumentCache::default(), Cell::new(0));
        let parse = |text: &str| {
            parses.set(parses.get() + 1);
            let is_complete = text.parse().map_err(|_| "it is broken")?;
            Ok(Listing {
                is_complete,
                ..Listing::default()
            })
        };
        let read = |origin, text| {
            let listing = cache.get_or_parse(origin, text, parse);
            (listing.ok().map(|it| it.is_complete), parses.get())
        };
        assert_eq!(read(&a, "true"), (Some(true), 1));
        assert_eq!(read(&a, "true"), (Some(true), 1));
        assert_eq!(read(&b, "true"), (Some(true), 2));
        assert_eq!(read(&a, "false"), (Some(false), 3));
        assert_eq!(read(&a, "broken"), (None, 4));
        assert_eq!(read(&a, "broken"), (None, 5));

        cache.keep_only([&a].into_iter());
        assert_eq!(read(&a, "false"), (Some(false), 5));
        assert_eq!(read(&b, "true"), (Some(true), 6));
    }
}
