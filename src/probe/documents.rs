//! Remembers what each source's document was last parsed into.
//!
//! A list is read every minute and rarely changes, and parsing a large OpenAPI document takes more
//! CPU than probing all of its operations.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use crate::model::Listing;
use crate::sync::lock;

/// It holds for one configuration, since a source's settings bear on how its document is read.
#[derive(Default)]
pub(crate) struct DocumentCache {
    hasher: RandomState,
    by_source: Mutex<HashMap<String, Arc<Listing>>>,
}

impl DocumentCache {
    /// The source's last listing if that came from the same `text`, or else what `parse` gives.
    pub(crate) fn get_or_parse(
        &self,
        source: &str,
        text: &str,
        parse: impl FnOnce(&str) -> Result<Listing, String>,
    ) -> Result<Arc<Listing>, String> {
        let text_hash = Some(self.hasher.hash_one(text));
        let last = lock(&self.by_source).get(source).cloned();
        if let Some(last) = last.as_ref().filter(|last| last.text_hash == text_hash) {
            return Ok(last.clone());
        }
        let listing = Arc::new(Listing {
            text_hash,
            ..parse(text)?
        });
        lock(&self.by_source).insert(source.to_owned(), listing.clone());
        Ok(listing)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_document_is_parsed_again_only_if_its_text_or_source_differs() {
        let (cache, parses) = (DocumentCache::default(), Cell::new(0));
        let parse = |text: &str| {
            parses.set(parses.get() + 1);
            let is_complete = text.parse().map_err(|_| "it is broken")?;
            Ok(Listing {
                is_complete,
                ..Listing::default()
            })
        };
        for (source, text, expected, parses_so_far) in [
            ("a", "true", Some(true), 1),
            ("a", "true", Some(true), 1),
            ("b", "true", Some(true), 2),
            ("a", "false", Some(false), 3),
            ("a", "broken", None, 4),
            ("a", "broken", None, 5),
            ("a", "false", Some(false), 5),
        ] {
            let listing = cache.get_or_parse(source, text, parse);
            assert_eq!(listing.ok().map(|it| it.is_complete), expected);
            assert_eq!(parses.get(), parses_so_far, "{source}: {text}");
        }
    }
}
