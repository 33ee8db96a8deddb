//! The list that clients see: the catalog without the tools that cannot be used now, or in
//! search mode its outline.
//!
//! Its bytes are in models' prompt caches, so they are kept until a tool really comes or goes.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::value::RawValue;
use tokio::sync::{Notify, watch};

use super::catalog::Catalog;
use super::health::ToolHealth;
use super::monitor::MonitorLink;
use super::sources::CatalogState;
use crate::mcp::to_raw;
use crate::model::Timestamp;
use crate::sync::lock;
use crate::wire::Status;

/// The time of day, as it goes on from the start. A clock that is set back would otherwise keep a
/// breaker open.
#[derive(Clone, Copy)]
pub(super) struct SteadyClock {
    started: Instant,
    started_at: Timestamp,
}

impl SteadyClock {
    pub(super) fn start() -> Self {
        Self {
            started: Instant::now(),
            started_at: chrono::Utc::now().into(),
        }
    }

    pub(super) fn now(self) -> Timestamp {
        self.started_at + self.started.elapsed().into()
    }
}

struct PublishedList {
    catalog: Arc<Catalog>,
    /// For each of the catalog's `listed`.
    is_shown: Vec<bool>,
    json: Arc<RawValue>,
    /// A breaker has changed since.
    is_outdated: bool,
}

#[derive(Default)]
pub(super) struct ToolList {
    published: Mutex<Option<PublishedList>>,
    pub changes: watch::Sender<()>,
    pub outdated: Notify,
}

impl ToolList {
    /// Has the list looked at again soon, outside the call that asks for that.
    pub(super) fn mark_outdated(&self) {
        if let Some(list) = &mut *lock(&self.published) {
            list.is_outdated = true;
        }
        self.outdated.notify_one();
    }

    /// The list as it was last made, if it is of `catalog` and no breaker has changed since.
    pub(super) fn unchanged(&self, catalog: &Arc<Catalog>) -> Option<Arc<RawValue>> {
        let published = lock(&self.published);
        let list = published.as_ref()?;
        (!list.is_outdated && Arc::ptr_eq(&list.catalog, catalog)).then(|| list.json.clone())
    }

    /// How many tools it has, or in search mode how many can be found.
    pub(super) fn count(&self) -> usize {
        let published = lock(&self.published);
        let flags = published.iter().flat_map(|list| &list.is_shown);
        flags.filter(|is_shown| **is_shown).count()
    }

    /// Brings the list up to date, and gives it.
    pub(super) fn refresh(
        &self,
        state: &CatalogState,
        monitor: &MonitorLink,
        now: Timestamp,
    ) -> Arc<RawValue> {
        let catalog = &state.catalog;
        let health = ToolHealth {
            state,
            monitor,
            now,
            origin: None,
        };
        let is_shown: Vec<bool> = catalog
            .listed
            .iter()
            .map(|entry| health.of(entry, catalog).status != Status::Faulty)
            .collect();

        let mut published = lock(&self.published);
        if let Some(list) = &mut *published
            && Arc::ptr_eq(&list.catalog, catalog)
            && list.is_shown == is_shown
        {
            list.is_outdated = false;
            return list.json.clone();
        }
        let mut definitions = Vec::new();
        for (entry, is_shown) in catalog.listed.iter().zip(&is_shown) {
            if *is_shown {
                definitions.push(entry.definition());
            }
        }
        let json = catalog
            .outline
            .clone()
            .unwrap_or_else(|| to_raw(&definitions).into());
        if published
            .as_ref()
            .is_some_and(|list| list.json.get() != json.get())
        {
            self.changes.send_replace(());
        }
        *published = Some(PublishedList {
            catalog: catalog.clone(),
            is_shown,
            json: json.clone(),
            is_outdated: false,
        });
        json
    }
}
