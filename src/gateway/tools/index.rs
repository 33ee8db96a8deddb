//! Keeps the search index in step with the catalog, off the serving thread.
//!
//! It is built ahead only in search mode, and again only if some tool's wording has changed.

use std::sync::Arc;

use tokio::sync::{Notify, watch};
use tokio::task::{JoinError, spawn_blocking};

use super::catalog::Catalog;
use super::sources::CatalogState;
use crate::disk;
use crate::embeddings::{Embedder, Searcher};
use crate::search::SearchIndex;

/// A catalog with its index, in which a position is one in the catalog's `listed`.
#[derive(Clone)]
pub(super) struct IndexedCatalog {
    pub catalog: Arc<Catalog>,
    pub searcher: Arc<Searcher>,
    embedder: Option<Arc<Embedder>>,
}

#[derive(Default)]
pub(super) struct CatalogIndexer {
    latest: watch::Sender<Option<IndexedCatalog>>,
    wanted: Notify,
}

impl CatalogIndexer {
    /// The index of `catalog` or of a later one. An earlier one could have a tool that is hidden.
    pub(super) async fn index_of(&self, catalog: &Catalog) -> Option<IndexedCatalog> {
        let is_current = |latest: &Option<IndexedCatalog>| {
            latest
                .as_ref()
                .is_some_and(|it| it.catalog.generation >= catalog.generation)
        };
        let mut latest = self.latest.subscribe();
        if !is_current(&latest.borrow()) {
            self.wanted.notify_one();
        }
        let current = latest.wait_for(is_current).await;
        current.ok()?.clone()
    }

    /// Follows the catalog, and ends only if building an index panics.
    pub(super) async fn run(&self, mut state: watch::Receiver<CatalogState>) -> JoinError {
        let _ = state.wait_for(|state| state.is_ready).await;
        let mut is_wanted = false;
        loop {
            let catalog = state.borrow_and_update().catalog.clone();
            let previous = self.latest.borrow().clone();
            let is_current = previous
                .as_ref()
                .is_some_and(|it| Arc::ptr_eq(&it.catalog, &catalog));
            if !is_current && (catalog.outline.is_some() || is_wanted) {
                match spawn_blocking(move || build(catalog, previous)).await {
                    Ok(indexed) => _ = self.latest.send_replace(Some(indexed)),
                    Err(error) => return error,
                }
            }
            is_wanted = tokio::select! {
                Ok(()) = state.changed() => false,
                () = self.wanted.notified() => true,
            };
        }
    }
}

fn build(catalog: Arc<Catalog>, previous: Option<IndexedCatalog>) -> IndexedCatalog {
    let config = &catalog.config;
    let mut documents = Vec::new();
    for entry in &catalog.listed {
        documents.push(entry.declared.search_document(&config.prober.redactor));
    }
    let old_index = previous.as_ref().map(|it| it.searcher.index().clone());
    let index = SearchIndex::reuse_or_build(old_index, documents);

    let with_same_config = previous
        .as_ref()
        .filter(|it| Arc::ptr_eq(&it.catalog.config.prober, &config.prober));
    let embedder = match with_same_config {
        Some(previous) => previous.embedder.clone(),
        None => Embedder::new(
            &config.registry.settings,
            config.prober.http.clone(),
            disk::user_cache_folder().as_deref(),
        ),
    };
    let old_searcher = with_same_config.map(|it| &it.searcher);
    let searcher = Searcher::reuse_or_start(old_searcher, index, || embedder.clone());
    IndexedCatalog {
        catalog,
        searcher,
        embedder,
    }
}
