//! Discovers the skills to probe, for commands that need no daemon, such as `probe` and `pin`.
//!
//! Each source is listed once, on the spot, and nothing is remembered from earlier runs. No skill
//! is probed here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::join_all;

use super::{KnownTools, LabelFilter, Registry, SkillLabels, fetch_listing, select_skills};
use crate::config::{SkillSource, SourceOrigin};
use crate::model::{
    Duration, Failure, Listing, Observation, Plan, PlanRole, Skill, Timestamp, Verdict,
};
use crate::probe::{Prober, SiblingSkills};
use crate::wire::Reason;

/// One thing that a command reports on.
pub(crate) enum ProbeTarget {
    /// A skill to probe. One that comes from a source has the other skills of that source with it.
    Skill(Arc<Skill>, Option<Arc<SiblingSkills>>),
    /// Something whose result is known without a probe: a source that could not be listed, a skill
    /// of such a source, or a pinned skill that is not configured any more.
    KnownResult(Arc<Plan>, Observation),
}

/// What the sources had at one moment.
#[derive(Default)]
pub(crate) struct DiscoveredTargets {
    pub targets: Vec<ProbeTarget>,
    /// The labels of the targets, by id.
    pub labels: HashMap<Arc<str>, SkillLabels>,
    /// A sentence for each announced function that is refused.
    pub warnings: Vec<String>,
}

/// All that the probe files and the listed sources have, before any is chosen.
#[derive(Default)]
struct Candidates<'a> {
    targets: HashMap<Arc<str>, ProbeTarget>,
    labels: HashMap<Arc<str>, SkillLabels>,
    warnings: Vec<String>,
    /// The sources that could not be listed.
    unlisted: Vec<&'a SkillSource>,
    /// The listing id of the one among them that lists functions.
    unlisted_functions: Option<Arc<str>>,
}

/// The targets of one source, and the listing that they come from.
struct SourceTargets<'a> {
    source: &'a SkillSource,
    targets: Vec<(ProbeTarget, SkillLabels)>,
    listing: Option<Arc<Listing>>,
}

impl ProbeTarget {
    /// The skill, if there is one to probe.
    pub(crate) fn skill(&self) -> Option<&Arc<Skill>> {
        match self {
            Self::Skill(skill, _) => Some(skill),
            Self::KnownResult(..) => None,
        }
    }

    /// The plan, which holds the target's id.
    pub(crate) fn plan(&self) -> &Arc<Plan> {
        match self {
            Self::Skill(skill, _) => &skill.plan,
            Self::KnownResult(plan, _) => plan,
        }
    }
}

impl Registry {
    /// Discovers the targets that `patterns` select, sorted by name. Only the sources that could
    /// offer one of them are listed, because listing a source may start its server.
    pub(crate) async fn discover_targets(
        &self,
        prober: &Prober,
        patterns: &[String],
    ) -> Result<DiscoveredTargets, String> {
        self.discover_filtered(prober, patterns, &LabelFilter::default())
            .await
    }

    /// The skills that have one of these names. A name that none has is passed over.
    pub(crate) async fn discover_named(
        &self,
        prober: &Prober,
        names: &[String],
    ) -> Vec<Arc<Skill>> {
        if names.is_empty() {
            return Vec::new();
        }
        let filter = LabelFilter::default();
        let mut found = self
            .find_candidates(prober, names, &filter)
            .await
            .unwrap_or_default();
        let named = names
            .iter()
            .filter_map(|name| found.targets.remove(name.as_str()));
        named.filter_map(|target| target.skill().cloned()).collect()
    }

    /// As [`Registry::discover_targets`], for only the targets that `filter` chooses. Fails if it
    /// names a server or a tag that does not exist, or chooses nothing.
    pub(crate) async fn discover_filtered(
        &self,
        prober: &Prober,
        patterns: &[String],
        filter: &LabelFilter,
    ) -> Result<DiscoveredTargets, String> {
        let Candidates {
            mut targets,
            labels,
            warnings,
            unlisted,
            unlisted_functions,
        } = self.find_candidates(prober, patterns, filter).await?;
        if !unlisted.iter().any(|source| can_list_tags(source)) {
            let configured = self
                .sources
                .iter()
                .flat_map(|source| self.configured_tags(source));
            let listed = labels.values().flat_map(|it| &it.tags);
            filter
                .tags
                .check(configured.chain(listed).map(String::as_str))?;
        }
        let unlisted_ids: HashSet<_> = unlisted.iter().map(|it| it.listing_id()).collect();
        let is_chosen = |id: &Arc<str>| match labels.get(id) {
            Some(its) => {
                filter.admits(its.server.as_deref(), &its.tags) || unlisted_ids.contains(&**id)
            }
            None => filter.is_empty(),
        };

        let plans = targets.values().map(ProbeTarget::plan).collect();
        let selected_ids: Vec<_> = match select_skills(plans, patterns) {
            Ok(plans) => plans.into_iter().map(|plan| plan.id.clone()).collect(),
            Err(why) if !filter.is_empty() && unlisted_functions.is_none() => {
                return Err(format!("of the servers and tags given, {why}"));
            }
            // The name may be a function's, and the user needs to know why those were not listed.
            Err(why) => vec![unlisted_functions.ok_or(why)?],
        };
        let mut selected = Vec::new();
        for id in selected_ids.iter().filter(|id| is_chosen(id)) {
            if let Some(target) = targets.remove(id) {
                selected.push(target);
            }
        }
        if selected.is_empty() && !filter.is_empty() {
            return Err(LabelFilter::NO_MATCH.into());
        }
        Ok(DiscoveredTargets {
            targets: selected,
            labels,
            warnings,
        })
    }

    /// Lists the sources that `patterns` and `filter` could choose a skill of.
    async fn find_candidates(
        &self,
        prober: &Prober,
        patterns: &[String],
        filter: &LabelFilter,
    ) -> Result<Candidates<'_>, String> {
        let mut targets = HashMap::new();
        let mut labels = HashMap::new();
        for skill in self.skills.iter() {
            let id = &skill.plan.id;
            targets.insert(id.clone(), ProbeTarget::Skill(skill.clone(), None));
            labels.insert(id.clone(), SkillLabels::of(skill, &self.redactor));
        }
        let hosts = labels.values().filter_map(|it| it.server.as_deref());
        let source_names = self.sources.iter().map(|source| &*source.name);
        filter.servers.check(source_names.chain(hosts))?;

        let listings = self
            .sources
            .iter()
            .filter(|source| self.may_pass_filter(source, filter))
            .filter(|source| self.is_source_needed(source, patterns))
            .map(|source| self.targets_of(source, prober));
        let (functions, others): (Vec<_>, Vec<_>) =
            (join_all(listings).await.into_iter()).partition(|it| it.source.is_for_functions());

        // A source that could not be listed may have chosen skills, so its failure is not left out.
        let mut unlisted = Vec::new();
        for found in others
            .iter()
            .chain(&functions)
            .filter(|it| it.listing.is_none())
        {
            unlisted.push(found.source);
        }
        // If two sources list one name, the first source wins, so it is inserted last.
        for (target, its_labels) in others.into_iter().rev().flat_map(|it| it.targets) {
            labels.insert(target.plan().id.clone(), its_labels);
            targets.insert(target.plan().id.clone(), target);
        }
        // A function gets only a name that no other source has.
        let mut warnings = Vec::new();
        let mut unlisted_functions = None;
        for found in functions {
            if let Some(listing) = &found.listing {
                warnings = self.function_warnings(listing, |name| targets.contains_key(name));
            } else {
                unlisted_functions = Some(found.source.listing_id().into());
            }
            for (target, its_labels) in found.targets {
                labels.entry(target.plan().id.clone()).or_insert(its_labels);
                targets.entry(target.plan().id.clone()).or_insert(target);
            }
        }
        self.add_orphaned_pins(&mut targets);
        Ok(Candidates {
            targets,
            labels,
            warnings,
            unlisted,
            unlisted_functions,
        })
    }

    /// Whether `filter` could choose a skill of `source`.
    fn may_pass_filter(&self, source: &SkillSource, filter: &LabelFilter) -> bool {
        let tags = self.configured_tags(source).map(String::as_str);
        filter.servers.admits([&*source.name])
            && (can_list_tags(source) || filter.tags.admits(tags))
    }

    /// Every tag that the user's files give to a skill of `source`.
    fn configured_tags<'a>(&'a self, source: &'a SkillSource) -> impl Iterator<Item = &'a String> {
        let probes = self.mcp_probes_of(source).map(|probe| &probe.definition);
        let own = source.tools.values().chain(probes).map(|it| &it.manifest);
        own.chain([&source.defaults, &self.settings.defaults])
            .flat_map(|manifest| &manifest.tags)
    }

    /// Whether `patterns` could select a skill that needs the listing of `source`.
    fn is_source_needed(&self, source: &SkillSource, patterns: &[String]) -> bool {
        let may_concern_source = |pattern: &String| {
            pattern.contains('*')
                || self.mcp_probes_of(source).any(|probe| probe.id == *pattern)
                || (source.may_offer(pattern) && !self.probe_file_ids.contains(pattern.as_str()))
        };
        patterns.is_empty() || patterns.iter().any(may_concern_source)
    }

    /// Adds a failure for each pinned skill that is not in the config any more. If its source is
    /// still configured, the listing of that source reports it instead.
    fn add_orphaned_pins(&self, targets: &mut HashMap<Arc<str>, ProbeTarget>) {
        for (id, pin) in &self.lock.skills {
            let is_configured = targets.contains_key(id.as_str())
                || self.probe_file_ids.contains(id.as_str())
                || self
                    .sources
                    .iter()
                    .any(|source| Some(&source.name) == pin.source.as_ref());
            if is_configured {
                continue;
            }
            let verdict = Verdict::Fail(Failure::new(
                Reason::Removed,
                "it is pinned, but no longer configured; if that is intended, run `skillwatch pin`",
            ));
            let plan = Arc::new(Plan::every(id, Duration::ZERO));
            targets.insert(
                id.as_str().into(),
                ProbeTarget::KnownResult(plan, verdict.into()),
            );
        }
    }

    /// Lists `source`, and returns a target for each of its skills.
    async fn targets_of<'a>(&self, source: &'a SkillSource, prober: &Prober) -> SourceTargets<'a> {
        // A pin shows that the source has been listed successfully before.
        let has_worked = self.pinned_ids_of(source).next().is_some();
        let fetched = fetch_listing(source, prober, has_worked, None).await;
        let known = fetched.listing.as_ref().map(|listing| {
            let mut known = KnownTools::default().updated(listing, Timestamp::EPOCH);
            // A command cannot wait for functions that have yet to connect.
            known.is_complete |= source.is_for_functions();
            known
        });
        let built = self.source_skills(source, known.as_ref());

        let mut targets = Vec::new();
        // Without its own result, a source of functions could fail or be empty without a word.
        let has_no_functions =
            source.is_for_functions() && (known.is_none() || built.skills.is_empty());
        if has_no_functions || built.listing.role == (PlanRole::Listing { is_published: true }) {
            let labels = SkillLabels {
                place: format!("server {}", source.name),
                server: Some(source.name.clone()),
                tags: source.defaults.tags.clone(),
                depends_on: Vec::new(),
            };
            let target = ProbeTarget::KnownResult(built.listing, fetched.observation.clone());
            targets.push((target, labels));
        }
        for skill in built.skills {
            let labels = SkillLabels::of(&skill, &self.redactor);
            let hold = skill.plan.hold.as_ref();
            let awaits_listing = hold.is_some_and(|hold| hold.reason == Reason::Pending);
            if !awaits_listing {
                targets.push((
                    ProbeTarget::Skill(skill, Some(built.siblings.clone())),
                    labels,
                ));
                continue;
            }
            let observation = match fetched.observation.verdict {
                Verdict::Pass => {
                    let why = "its source gave only part of its list, without it";
                    Verdict::Inconclusive(why.into()).into()
                }
                _ => fetched.observation.clone(),
            };
            targets.push((
                ProbeTarget::KnownResult(skill.plan.clone(), observation),
                labels,
            ));
        }
        SourceTargets {
            source,
            targets,
            listing: fetched.listing,
        }
    }
}

/// Whether the list of `source` can give its skills tags. Reading such a list starts no server.
fn can_list_tags(source: &SkillSource) -> bool {
    matches!(
        source.origin,
        Ok(SourceOrigin::Registry { .. } | SourceOrigin::Functions)
    )
}
