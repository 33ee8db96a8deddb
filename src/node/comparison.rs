//! The slow part of taking in a listing or a new configuration, which needs no access to the node.
//!
//! The node hands out what it knows, and the driver has it compared on another thread, where the
//! skills are built too. Each result keeps what it was made from, by which the node tells whether
//! it is still current.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use super::Node;
use crate::check::Redactor;
use crate::config::SkillSource;
use crate::drift::LockFile;
use crate::model::{Listing, Timestamp};
use crate::registry::{KnownTools, Registry, SourceSkills};

/// Asks a source for its list, and has all that the answer is compared with.
pub(crate) struct ListingTask {
    pub source: Arc<SkillSource>,
    /// The source's last good list, if it has ever given one.
    pub previous: Option<Arc<KnownTools>>,
    pub started: Timestamp,
    registry: Arc<Registry>,
    redactor: Redactor,
    /// See [`SettledList`].
    settled_text: Option<u64>,
}

/// Says that a listing with this text has left this list as it was, and will do so again.
pub(super) struct SettledList {
    text_hash: u64,
    list: Weak<KnownTools>,
}

/// A listing, and what follows from it.
pub(crate) struct ComparedListing {
    pub listing: Arc<Listing>,
    /// It is the first to lack some tool.
    pub(super) wants_confirmation: bool,
    /// `None` if the source's list stays as it is.
    pub(super) change: Option<ChangedList>,
    task: ListingTask,
}

/// A source's new list, and the skills that it gives.
pub(super) struct ChangedList {
    pub list: Arc<KnownTools>,
    /// The same, made safe to store or publish.
    pub redacted: Arc<KnownTools>,
    pub skills: SourceSkills,
}

impl ListingTask {
    /// Merges `listing`, which was received at `now`, into the source's last list.
    pub(crate) fn compare(self, listing: Arc<Listing>, now: Timestamp) -> ComparedListing {
        if self.settled_text.is_some() && self.settled_text == listing.text_hash {
            return ComparedListing {
                listing,
                wants_confirmation: false,
                change: None,
                task: self,
            };
        }
        let previous = self.previous.as_deref();
        let updated = previous
            .unwrap_or(&KnownTools::default())
            .updated(&listing, now);
        ComparedListing {
            wants_confirmation: previous
                .is_some_and(|previous| previous.needs_confirming_listing(&listing, now)),
            change: self.change_to(updated),
            listing,
            task: self,
        }
    }

    /// What it takes to replace the source's last list. `None` if that would change nothing.
    pub(super) fn change_to(&self, list: KnownTools) -> Option<ChangedList> {
        if self.previous.as_deref() == Some(&list) {
            return None;
        }
        let list = Arc::new(list);
        Some(ChangedList {
            redacted: list.without_secrets(&self.redactor),
            skills: build_skills(&self.registry, &self.source, Some(&list)),
            list,
        })
    }
}

/// What a new configuration is compared with, and its sources' skills are built from.
pub(crate) struct ConfigBase {
    /// By listing id.
    lists: HashMap<String, Arc<KnownTools>>,
    lock: Arc<LockFile>,
}

/// What follows from a new configuration.
pub(crate) struct ComparedConfig {
    /// By listing id.
    pub(super) skills: HashMap<String, SourceSkills>,
    /// The skills whose pins have been added, changed or removed.
    pub(super) repinned: Vec<String>,
    pub(super) lists: HashMap<String, Arc<KnownTools>>,
}

impl ConfigBase {
    pub(crate) fn compare(self, registry: &Registry) -> ComparedConfig {
        let mut skills = HashMap::new();
        for source in &registry.sources {
            let id = source.listing_id();
            let list = self.lists.get(&id).map(Arc::as_ref);
            skills.insert(id, build_skills(registry, source, list));
        }
        let (old, new) = (&self.lock.skills, &registry.lock.skills);
        let mut pinned = BTreeSet::from_iter(old.keys().chain(new.keys()));
        pinned.retain(|id| old.get(*id) != new.get(*id));
        ComparedConfig {
            skills,
            repinned: pinned.into_iter().cloned().collect(),
            lists: self.lists,
        }
    }
}

fn build_skills(
    registry: &Registry,
    source: &SkillSource,
    list: Option<&KnownTools>,
) -> SourceSkills {
    let skills = registry.source_skills(source, list);
    skills.siblings.outline_ahead();
    skills
}

impl Node {
    pub(super) fn listing_task(&self, now: Timestamp, source: &Arc<SkillSource>) -> ListingTask {
        let id = source.listing_id();
        let previous = self.catalog.list(&id);
        let is_current = |it: &&SettledList| previous.map(Arc::as_ptr) == Some(it.list.as_ptr());
        let settled = self.settled_lists.get(&id).filter(is_current);
        ListingTask {
            source: source.clone(),
            settled_text: settled.map(|settled| settled.text_hash),
            previous: previous.cloned(),
            started: now,
            registry: self.catalog.registry().clone(),
            redactor: self.catalog.redactor().clone(),
        }
    }

    /// Notes a listing that has changed nothing, so that the next of the same text is not compared.
    pub(super) fn note_unchanged(&mut self, id: &str, compared: &ComparedListing) {
        if let Some(text_hash) = compared.listing.text_hash
            && compared.task.settled_text != Some(text_hash)
            && let Some(list) = compared.task.previous.as_ref().filter(|it| it.is_settled())
        {
            let list = Arc::downgrade(list);
            self.settled_lists
                .retain(|_, it| it.list.strong_count() > 0);
            self.settled_lists
                .insert(id.to_owned(), SettledList { text_hash, list });
        }
    }

    /// The task with which to compare a listing again, if the configuration or the source's list
    /// has changed since. Given such a listing as it is, the node does that work itself.
    pub(crate) fn renewed_task(
        &self,
        now: Timestamp,
        compared: &ComparedListing,
    ) -> Option<ListingTask> {
        let task = &compared.task;
        let id = task.source.listing_id();
        let source = self.catalog.source(&id)?;
        let is_current = Arc::ptr_eq(&task.registry, self.catalog.registry())
            && self.is_current_list(&id, task.previous.as_ref());
        (!is_current).then(|| self.listing_task(now, source))
    }

    pub(crate) fn config_base(&self) -> ConfigBase {
        ConfigBase {
            lists: self.catalog.lists().clone(),
            lock: self.catalog.registry().lock.clone(),
        }
    }

    /// Whether no source's list has changed since `compared` was made. The node itself builds the
    /// skills of one that has.
    pub(crate) fn is_current_config(&self, compared: &ComparedConfig) -> bool {
        let mut ids = compared.skills.keys();
        ids.all(|id| self.is_current_list(id, compared.lists.get(id)))
    }

    pub(super) fn is_current_list(&self, id: &str, list: Option<&Arc<KnownTools>>) -> bool {
        self.catalog.list(id).map(Arc::as_ptr) == list.map(Arc::as_ptr)
    }
}
