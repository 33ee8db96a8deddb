//! The skills and listings that the daemon watches, and what probing has taught about each.
//!
//! A listing is the probe that asks a source, such as an MCP server, for its list of skills. The
//! catalog follows the config files and those lists, and says what changed. It does not know
//! statuses, schedules or which node runs a skill.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::check::Redactor;
use crate::config::{Settings, SkillSource};
use crate::model::{Plan, PlanRole, Skill};
use crate::probe::{LearnedState, SharedLearnedState, SiblingSkills};
use crate::registry::{KnownTools, Registry, SourceSkills};

/// What an id in the catalog stands for.
pub(super) enum CatalogEntry {
    /// A skill and, if a source listed it, the other skills of that source.
    Skill(Arc<Skill>, Option<Arc<SiblingSkills>>),
    Listing(Arc<SkillSource>),
}

/// What the engine has to be told after the catalog changed.
pub(super) struct CatalogChange {
    /// The plans that may be new or different.
    pub plans: Vec<Arc<Plan>>,
    pub removed: Vec<Arc<str>>,
    /// What the catalog no longer needs, which is slow to free.
    pub replaced: Vec<Box<dyn Send>>,
}

/// Everything that this node could probe, whether or not it does.
pub(super) struct Catalog {
    registry: Arc<Registry>,
    redactor: Arc<Redactor>,
    entries: foldhash::HashMap<Arc<str>, CatalogEntry>,
    learned: foldhash::HashMap<Arc<str>, SharedLearnedState>,
    /// Each source's last good list, by listing id.
    lists: HashMap<String, Arc<KnownTools>>,
    /// The ids that come from each source, its listing's among them, by listing id.
    members: HashMap<String, Vec<Arc<str>>>,
    listing_plans: HashMap<Arc<str>, Arc<Plan>>,
    /// What the user was last told of announced functions that are refused.
    pub function_warnings: Vec<String>,
}

impl Catalog {
    /// It has no entries until [`Catalog::rebuild`].
    pub(crate) fn new(
        registry: Registry,
        redactor: Arc<Redactor>,
        learned: HashMap<String, LearnedState>,
        lists: HashMap<String, KnownTools>,
    ) -> Self {
        let learned = learned
            .into_iter()
            .map(|(id, learned)| (id.into(), SharedLearnedState::new(learned)))
            .collect();
        let lists = lists
            .into_iter()
            .map(|(id, list)| (id, Arc::new(list)))
            .collect();
        Self {
            registry: Arc::new(registry),
            redactor,
            entries: HashMap::default(),
            learned,
            lists,
            members: HashMap::new(),
            listing_plans: HashMap::new(),
            function_warnings: Vec::new(),
        }
    }

    /// Gives the registry that it had. The entries stay as they were until [`Catalog::rebuild`].
    pub(crate) fn set_config(
        &mut self,
        registry: Registry,
        redactor: Arc<Redactor>,
    ) -> Arc<Registry> {
        self.redactor = redactor;
        std::mem::replace(&mut self.registry, Arc::new(registry))
    }

    pub(crate) fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.registry.settings
    }

    /// Unlike the registry's own, it also knows the OAuth tokens that probes have been issued.
    pub(crate) fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub(crate) fn entry(&self, id: &str) -> Option<&CatalogEntry> {
        self.entries.get(id)
    }

    pub(crate) fn contains(&self, id: &str) -> bool {
        self.entries.contains_key(id)
    }

    /// Of skills and listings together.
    pub(crate) fn entry_count(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn skill(&self, id: &str) -> Option<&Arc<Skill>> {
        match self.entries.get(id)? {
            CatalogEntry::Skill(skill, _) => Some(skill),
            CatalogEntry::Listing(_) => None,
        }
    }

    /// In no particular order.
    pub(crate) fn skills(&self) -> impl Iterator<Item = &Arc<Skill>> {
        self.entries.values().filter_map(|entry| match entry {
            CatalogEntry::Skill(skill, _) => Some(skill),
            CatalogEntry::Listing(_) => None,
        })
    }

    /// The source whose listing has this id.
    pub(crate) fn source(&self, id: &str) -> Option<&Arc<SkillSource>> {
        match self.entries.get(id)? {
            CatalogEntry::Listing(source) => Some(source),
            CatalogEntry::Skill(..) => None,
        }
    }

    /// The source whose listing has this id, if it is an MCP server.
    pub(crate) fn server(&self, id: &str) -> Option<&Arc<SkillSource>> {
        self.source(id).filter(|source| source.is_server())
    }

    /// The plan of a skill or of a listing.
    pub(crate) fn plan(&self, id: &str) -> Option<&Arc<Plan>> {
        self.skill(id)
            .map(|skill| &skill.plan)
            .or_else(|| self.listing_plans.get(id))
    }

    /// Whether the lock file has a pin for the skill.
    pub(crate) fn is_pinned(&self, id: &str) -> bool {
        self.registry.lock.skills.contains_key(id)
    }

    /// Whether the skill's pin holds values, and not only their types.
    pub(crate) fn has_pinned_values(&self, id: &str) -> bool {
        let pin = self.registry.lock.skills.get(id);
        pin.is_some_and(|pin| pin.cases.iter().any(|case| case.has_values()))
    }

    /// Whether every node runs this plan for itself. Each reads a source's list as it does its
    /// files, except that only one reads an MCP server's.
    pub(crate) fn runs_on_every_node(&self, plan: &Plan) -> bool {
        matches!(
            plan.role,
            PlanRole::Listing {
                is_published: false
            }
        ) && self.server(&plan.id).is_none()
    }

    /// The plans that have one owner in a fleet.
    pub(crate) fn shared_plans(&self) -> impl Iterator<Item = &Arc<Plan>> + Clone {
        self.entries
            .keys()
            .filter_map(|id| self.plan(id))
            .filter(|plan| !self.runs_on_every_node(plan))
    }

    /// What probing has taught about the skill. A running probe shares it.
    pub(crate) fn learned(&self, id: &str) -> Option<&SharedLearnedState> {
        self.learned.get(id)
    }

    /// The same, starting from nothing for a new skill.
    pub(crate) fn learned_or_new(&mut self, id: &Arc<str>) -> SharedLearnedState {
        self.learned.entry(id.clone()).or_default().clone()
    }

    pub(crate) fn set_learned(&mut self, id: Arc<str>, learned: LearnedState) {
        self.learned.insert(id, SharedLearnedState::new(learned));
    }

    pub(crate) fn remove_learned(&mut self, id: &str) -> Option<SharedLearnedState> {
        self.learned.remove(id)
    }

    /// Drops what was learned of skills that have left the catalog, unless they still run here.
    pub(crate) fn prune_learned(&mut self, is_running: impl Fn(&str) -> bool) {
        self.learned
            .retain(|id, _| self.entries.contains_key(id) || is_running(id));
    }

    /// The last good list of the source whose listing has this id.
    pub(crate) fn list(&self, listing_id: &str) -> Option<&Arc<KnownTools>> {
        self.lists.get(listing_id)
    }

    /// Every such list, by listing id.
    pub(crate) fn lists(&self) -> &HashMap<String, Arc<KnownTools>> {
        &self.lists
    }

    /// Drops the lists of sources that have left the config, and gives their listing ids.
    pub(crate) fn prune_lists(&mut self) -> Vec<String> {
        self.lists
            .extract_if(|id, _| !self.entries.contains_key(id.as_str()))
            .map(|(id, _)| id)
            .collect()
    }

    /// Builds all entries afresh, from the registry and the sources' last lists. `built` has the
    /// skills of some of the sources already, by listing id.
    pub(crate) fn rebuild(&mut self, mut built: HashMap<String, SourceSkills>) -> CatalogChange {
        let before = std::mem::take(&mut self.entries);
        self.members.clear();
        self.listing_plans.clear();
        let mut plans = Vec::new();
        for skill in self.registry.skills.iter() {
            plans.push(skill.plan.clone());
            let entry = CatalogEntry::Skill(skill.clone(), None);
            self.entries.insert(skill.plan.id.clone(), entry);
        }
        let mut sources = self.registry.sources.clone();
        sources.sort_by_key(|source| source.is_for_functions());
        for source in sources {
            let skills = built.remove(&source.listing_id());
            plans.extend(self.rebuild_source(&source, skills).plans);
        }
        let removed = before
            .keys()
            .filter(|id| !self.contains(id))
            .cloned()
            .collect();
        CatalogChange {
            plans,
            removed,
            replaced: vec![Box::new(before)],
        }
    }

    /// Replaces a source's last list, and its skills with those that were built from the new one.
    pub(crate) fn replace_list(
        &mut self,
        source: &Arc<SkillSource>,
        list: Arc<KnownTools>,
        skills: SourceSkills,
    ) -> CatalogChange {
        let old_list = self.lists.insert(source.listing_id(), list);
        let mut change = self.rebuild_before_functions(source, skills);
        change.replaced.push(Box::new(old_list));
        change
    }

    /// Whether a rebuild of the source without these removed tools would only drop their skills.
    pub(crate) fn can_drop_alone(&self, source: &SkillSource, ids: &[&str]) -> bool {
        let is_only_listed = |id: &&str| {
            let is_discovered = self.skill(id).is_some_and(|it| !it.config_path.is_empty());
            is_discovered
                && !self.is_pinned(id)
                && !source.tools.contains_key(&id[source.prefix.len()..])
        };
        // A function may take a name that is set free, and an empty list has a status of its own.
        let has_functions = self.registry.sources.iter().any(|it| it.is_for_functions());
        let list = self.list(&source.listing_id());
        !has_functions
            && list.is_some_and(|it| !it.tools.is_empty())
            && ids.iter().all(is_only_listed)
    }

    /// Replaces a source's last list with one that lacks only these skills, and drops them.
    pub(crate) fn drop_alone(
        &mut self,
        source: &SkillSource,
        list: Arc<KnownTools>,
        ids: &[&str],
    ) -> CatalogChange {
        let (removed, entries): (Vec<_>, Vec<_>) = ids
            .iter()
            .filter_map(|id| self.entries.remove_entry(*id))
            .unzip();
        if let Some(members) = self.members.get_mut(&source.listing_id()) {
            members.retain(|id| self.entries.contains_key(id));
        }
        let old_list = self.lists.insert(source.listing_id(), list);
        CatalogChange {
            plans: Vec::new(),
            removed,
            replaced: vec![Box::new((entries, old_list))],
        }
    }

    /// The listing id of the skill's source, if that used to list it and no longer does.
    pub(crate) fn listing_that_lost(&self, id: &str) -> Option<&Arc<str>> {
        let listing_id = self.skill(id)?.plan.source.as_ref()?;
        let tool = id.strip_prefix(&self.source(listing_id)?.prefix)?;
        let list = self.list(listing_id)?;
        (list.removed.contains_key(tool) || list.gone.contains_key(tool)).then_some(listing_id)
    }

    /// Whether the skill is an announced function, whether or not it is running.
    pub(crate) fn is_function(&self, id: &str) -> bool {
        let listing_id = self.skill(id).and_then(|it| it.plan.source.as_ref());
        let source = listing_id.and_then(|id| self.source(id));
        source.is_some_and(|source| source.is_for_functions())
    }

    /// Builds the entries of one source afresh. Functions get the names that it then leaves, and
    /// lose those that it takes, whichever was listed first.
    fn rebuild_before_functions(
        &mut self,
        source: &Arc<SkillSource>,
        skills: SourceSkills,
    ) -> CatalogChange {
        let functions = (self.registry.sources.iter()).find(|it| it.is_for_functions());
        let may_clash = source.prefix.is_empty() && !source.is_for_functions();
        let Some(functions) = functions.filter(|_| may_clash).cloned() else {
            return self.rebuild_source(source, Some(skills));
        };
        let before = self
            .members
            .remove(&functions.listing_id())
            .unwrap_or_default();
        for id in &before {
            self.entries.remove(id);
        }
        let mut change = self.rebuild_source(source, Some(skills));
        // The other skill starts afresh, and is not compared with what the function declared.
        let taken = before.into_iter().filter(|id| self.contains(id));
        change.removed.extend(taken);
        change
            .plans
            .extend(self.rebuild_source(&functions, None).plans);
        change
    }

    /// Builds the entries of one source afresh, from its last list unless it comes `built`.
    fn rebuild_source(
        &mut self,
        source: &Arc<SkillSource>,
        built: Option<SourceSkills>,
    ) -> CatalogChange {
        let listing_id = source.listing_id();
        let list = self.lists.get(&listing_id).map(Arc::as_ref);
        let group = built.unwrap_or_else(|| self.registry.source_skills(source, list));
        let listing = group.listing;
        self.entries
            .insert(listing.id.clone(), CatalogEntry::Listing(source.clone()));
        self.listing_plans
            .insert(listing.id.clone(), listing.clone());

        let before = HashSet::from_iter(self.members.remove(&listing_id).unwrap_or_default());
        let mut plans = vec![listing];
        let mut replaced = Vec::new();
        for skill in group.skills {
            let id = skill.plan.id.clone();
            // Another source lists the same name, and had it first.
            if self.contains(&id) && !before.contains(&id) {
                continue;
            }
            plans.push(skill.plan.clone());
            let entry = CatalogEntry::Skill(skill, Some(group.siblings.clone()));
            replaced.extend(self.entries.insert(id, entry));
        }

        let members: HashSet<_> = plans.iter().map(|plan| plan.id.clone()).collect();
        let removed: Vec<_> = before.difference(&members).cloned().collect();
        self.members
            .insert(listing_id, members.into_iter().collect());
        for id in &removed {
            replaced.extend(self.entries.remove(id));
        }
        CatalogChange {
            plans,
            removed,
            replaced: vec![Box::new(replaced)],
        }
    }
}
