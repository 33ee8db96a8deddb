//! Applies changes in what a source lists, whether they were seen here or on another node.
//!
//! Only its owner starts an MCP server, and the other nodes learn its tools through NATS. Every
//! node reads the other kinds of source for itself, so of those only the acceptance of a removal is
//! shared. The lists themselves are the catalog's, and nothing here asks a source.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::catalog::CatalogChange;
use super::comparison::ChangedList;
use super::reload::RemovalScope;
use super::{ComparedListing, Node, StoreWrite};
use crate::config::SkillSource;
use crate::fleet::KeyKind;
use crate::model::Timestamp;
use crate::registry::KnownTools;
use crate::wire::{Reason, Record};

impl Node {
    /// Takes in what the probe of a listing found.
    pub(super) fn update_list(
        &mut self,
        now: Timestamp,
        listing_id: &str,
        compared: &mut ComparedListing,
    ) {
        let Some(source) = self.catalog.source(listing_id).cloned() else {
            return;
        };
        if source.is_for_functions() && self.awaits_unprefixed_names(now) {
            return;
        }
        if let Some(change) = compared.change.take() {
            let scope = if source.is_server() {
                RemovalScope::WholeFleet
            } else {
                RemovalScope::ThisNode
            };
            self.apply_list_change(&source, change, scope);
            self.follow_accepted_removals(now, &source);
        } else if source.is_for_functions() {
            self.follow_accepted_removals(now, &source);
        } else {
            self.note_unchanged(listing_id, compared);
        }
        if source.is_for_functions() {
            let catalog = &self.catalog;
            let is_listed_elsewhere = |id: &str| catalog.contains(id) && !catalog.is_function(id);
            let warnings = catalog
                .registry()
                .function_warnings(&compared.listing, is_listed_elsewhere);
            self.set_function_warnings(warnings);
        }
    }

    /// Whether a source that may have any name is being listed for the first time. Until then, a
    /// function could be called in place of one of its skills.
    fn awaits_unprefixed_names(&self, now: Timestamp) -> bool {
        self.catalog.registry().sources.iter().any(|source| {
            let id = source.listing_id();
            let is_pending = |record: Record| record.reason == Some(Reason::Pending);
            source.prefix.is_empty()
                && !source.is_for_functions()
                && self.catalog.list(&id).is_none()
                && self.engine.record(now, &id).is_some_and(is_pending)
        })
    }

    /// Shows these as the daemon's problems, in place of the last. Each is logged when it begins.
    pub(super) fn set_function_warnings(&mut self, warnings: Vec<String>) {
        for old in std::mem::take(&mut self.catalog.function_warnings) {
            if !warnings.contains(&old) {
                self.problems.set(&old, None);
            }
        }
        for warning in &warnings {
            self.problems.set(warning, Some(warning.clone()));
        }
        self.catalog.function_warnings = warnings;
    }

    /// Gives the catalog the source's new list and skills, and passes that on.
    fn apply_list_change(
        &mut self,
        source: &Arc<SkillSource>,
        changed: ChangedList,
        scope: RemovalScope,
    ) {
        let change = self
            .catalog
            .replace_list(source, changed.list, changed.skills);
        self.pass_on_list(source, changed.redacted, change, scope);
    }

    /// Shares and stores a list that the catalog has taken, and queues its change for the engine.
    fn pass_on_list(
        &mut self,
        source: &SkillSource,
        redacted: Arc<KnownTools>,
        change: CatalogChange,
        scope: RemovalScope,
    ) {
        let id = source.listing_id();
        if self.shares_list(&id) {
            self.fleet
                .put_enforced(&KeyKind::Listing.key(&id), &redacted);
        }
        self.effects.store(StoreWrite::Listing(id, Some(redacted)));
        self.apply_catalog_change(change, scope);
    }

    /// Stops watching those of the skills that their sources no longer list. One stays in the
    /// catalog if the config names it.
    pub(super) fn forget_removed(&mut self, now: Timestamp, ids: &[impl AsRef<str>]) {
        let mut by_source = BTreeMap::<_, Vec<&str>>::new();
        for id in ids.iter().map(AsRef::as_ref) {
            if let Some(listing_id) = self.catalog.listing_that_lost(id) {
                by_source.entry(listing_id.clone()).or_default().push(id);
            }
        }
        for (listing_id, ids) in by_source {
            let (Some(source), Some(list)) = (
                self.catalog.source(&listing_id).cloned(),
                self.catalog.list(&listing_id),
            ) else {
                continue;
            };
            let mut list = KnownTools::clone(list);
            for id in &ids {
                list.forget(&id[source.prefix.len()..]);
                if !source.is_server() && self.fleet.has_peers && !self.is_removal_accepted(id) {
                    self.fleet.put_once(&KeyKind::Forgotten.key(id), Some(true));
                }
            }
            if self.catalog.can_drop_alone(&source, &ids) {
                let list = Arc::new(list);
                let redacted = list.without_secrets(self.catalog.redactor());
                let change = self.catalog.drop_alone(&source, list, &ids);
                self.pass_on_list(&source, redacted, change, RemovalScope::WholeFleet);
            } else {
                self.replace_list(now, &source, list);
            }
        }
    }

    /// Takes a list for the source that did not come from this node's listing of it.
    fn replace_list(&mut self, now: Timestamp, source: &Arc<SkillSource>, list: KnownTools) {
        if let Some(changed) = self.listing_task(now, source).change_to(list) {
            self.apply_list_change(source, changed, RemovalScope::WholeFleet);
        }
    }

    /// Whether any node has marked the skill's removal as accepted.
    fn is_removal_accepted(&self, id: &str) -> bool {
        self.fleet
            .shared_value::<bool>(&KeyKind::Forgotten.key(id))
            .is_some()
    }

    /// Drops the removed skills whose removal was accepted on another node, and clears that mark
    /// from skills that have come back.
    fn follow_accepted_removals(&mut self, now: Timestamp, source: &SkillSource) {
        if !self.fleet.is_sharing() {
            return;
        }
        let Some(list) = self.catalog.list(&source.listing_id()) else {
            return;
        };
        // A tool that has only just gone missing here is in neither group. Another node may already
        // have accepted its removal, and it has not come back.
        let mut marked = Vec::new();
        for tool in list
            .present_tools()
            .chain(list.removed.keys())
            .chain(list.gone.keys())
        {
            let id = format!("{}{tool}", source.prefix);
            if self.is_removal_accepted(&id) {
                let is_removed = list.removed.contains_key(tool) || list.gone.contains_key(tool);
                marked.push((id, is_removed));
            }
        }
        let mut removed = Vec::new();
        for (id, is_removed) in marked {
            if is_removed {
                removed.push(id);
            } else {
                self.fleet
                    .put_once(&KeyKind::Forgotten.key(&id), None::<()>);
            }
        }
        self.forget_removed(now, &removed);
    }

    /// Publishes the tools of an MCP server that this node owns. It does nothing for any other id.
    pub(super) fn share_list(&mut self, id: &str) {
        if self.shares_list(id)
            && let Some(list) = self.redacted_list(id)
        {
            self.fleet.put_enforced(&KeyKind::Listing.key(id), list);
        }
    }

    /// Whether `id` is the listing of an MCP server whose tools other nodes take from this one.
    fn shares_list(&self, id: &str) -> bool {
        self.fleet.is_sharing() && self.fleet.owns(id) && self.catalog.server(id).is_some()
    }

    /// A copy of a source's list that is safe to store or publish.
    fn redacted_list(&self, id: &str) -> Option<Arc<KnownTools>> {
        let list = self.catalog.list(id)?;
        Some(list.without_secrets(self.catalog.redactor()))
    }

    /// Takes the tools of an MCP server that another node owns from what that node published.
    pub(super) fn adopt_peer_list(&mut self, now: Timestamp, id: &str) {
        if self.fleet.owns(id) {
            return;
        }
        let Some(source) = self.catalog.server(id).cloned() else {
            return;
        };
        let Some(shared) = self
            .fleet
            .shared_value::<KnownTools>(&KeyKind::Listing.key(id))
        else {
            return;
        };
        // The database has what this node listed last, which may be newer than what reached NATS.
        if shared.node == self.identity.node && self.catalog.list(id).is_some() {
            return;
        }
        self.replace_list(now, &source, shared.data);
    }
}
