//! All the tools at one moment: their names and definitions, and where their calls may go.
//!
//! A catalog never changes. A new one is built off the serving thread whenever a list or the config
//! does, so that a call only looks things up. Health is not a part of it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use serde_json::value::RawValue;
use thin_vec::ThinVec;

use super::access::{AccessRules, ToolAccess, Withheld, is_named};
use super::declared::DeclaredSkill;
use super::entry::{CatalogEntry, ToolKind};
use super::names::{self, NameRequest};
use super::outline::{self, CALL_TOOL, OutlinedTool, SEARCH_TOOL};
use super::state::{CallQueue, QueueLimits};
use crate::config::{GatewaySettings, ToolListing};
use crate::gateway::calls::LocalTool;
use crate::mcp::{field_as, to_raw, with_field};
use crate::model::{Call, Skill, near_miss};
use crate::probe::Prober;
use crate::registry::Registry;
use crate::sync::lock;

/// Each call of a command is a process, so fewer of them run at once.
const MAX_CONCURRENT_COMMANDS: usize = 32;
/// How many tools that have gone are remembered, since some clients go on offering them.
const MAX_REMOVED_NAMES: usize = 10_000;

/// The config in force, and the connections that go with it.
#[derive(Clone)]
pub(crate) struct ServedConfig {
    pub registry: Arc<Registry>,
    pub prober: Arc<Prober>,
}

impl ServedConfig {
    pub(super) fn settings(&self) -> &GatewaySettings {
        &self.registry.settings.gateway
    }
}

/// A name that a client may know, and that is not served.
#[derive(Clone)]
pub(super) struct WithheldTool {
    pub id: Arc<str>,
    pub why: Withheld,
    pub fallbacks: ThinVec<String>,
}

pub(super) struct Catalog {
    pub config: ServedConfig,
    /// The entries that have names, sorted by them.
    pub listed: Vec<Arc<CatalogEntry>>,
    pub by_name: HashMap<String, Arc<CatalogEntry>>,
    pub by_id: HashMap<Arc<str>, Arc<CatalogEntry>>,
    pub withheld: HashMap<String, WithheldTool>,
    /// What the user should know, in whole sentences.
    pub warnings: BTreeSet<String>,
    /// The first clash under `names: plain` that no cached list has a part in.
    pub clash: Option<String>,
    /// One more than that of the catalog before it.
    pub generation: u64,
    /// What is listed in place of the tools, in search mode.
    pub outline: Option<Arc<RawValue>>,
    /// The input schemas that ask for arguments in headers, by their tools' names.
    pub header_schemas: Arc<HashMap<String, Value>>,
    /// This or an earlier catalog was in search mode, so a client may still show that list.
    has_been_searched: bool,
    queues: HashMap<Arc<str>, Arc<CallQueue>>,
}

impl Catalog {
    pub(super) fn empty(config: ServedConfig) -> Self {
        Self {
            config,
            listed: Vec::new(),
            by_name: HashMap::new(),
            by_id: HashMap::new(),
            withheld: HashMap::new(),
            warnings: BTreeSet::new(),
            clash: None,
            generation: 0,
            outline: None,
            header_schemas: Arc::default(),
            has_been_searched: false,
            queues: HashMap::new(),
        }
    }

    /// The catalog that follows `previous`. With `is_complete`, every source has given its list.
    pub(super) fn build(
        config: ServedConfig,
        mut skills: Vec<Arc<DeclaredSkill>>,
        previous: &Self,
        is_complete: bool,
    ) -> Self {
        let mut catalog = Self::empty(config.clone());
        // Sources without a prefix can list the same id. The first keeps it, unless it is a function.
        skills.sort_by_key(|it| (it.skill.plan.id.clone(), it.is_function()));
        skills.dedup_by(|a, b| a.skill.plan.id == b.skill.plan.id);
        let rules = AccessRules::new(config.settings(), &skills);

        let mut named = Vec::new();
        let mut other_versions = Vec::new();
        for declared in &skills {
            let access = rules.access_to(declared);
            let is_other_version = declared
                .skill
                .plan
                .version_in_service()
                .is_some_and(|id| rules.skill(id).is_some());
            match access.withheld {
                Some(why) => catalog.withhold(declared, why, previous, is_complete),
                None if is_other_version => other_versions.push((declared, access)),
                None => named.push((declared, access)),
            }
        }
        let in_service: Vec<_> = named.iter().map(|(declared, _)| &***declared).collect();
        let names = catalog.assign_names(&in_service, previous);

        let mut with_gray = BTreeSet::new();
        for (declared, access) in other_versions {
            with_gray.extend(
                declared
                    .skill
                    .plan
                    .rollout
                    .as_ref()
                    .map(|it| &*it.active_id),
            );
            let entry = catalog.entry(declared, None, &access, &rules, previous);
            catalog.add(declared, entry, previous);
        }
        for ((declared, access), name) in named.into_iter().zip(names) {
            if name.is_some() {
                let mut entry = catalog.entry(declared, name, &access, &rules, previous);
                if let Ok(entry) = &mut entry {
                    entry.has_gray_version = with_gray.contains(entry.id());
                }
                catalog.add(declared, entry, previous);
            }
        }
        catalog.listed.sort_by(|a, b| a.name.cmp(&b.name));
        catalog.generation = previous.generation + 1;
        catalog.choose_mode(previous, is_complete);
        catalog.header_schemas = Arc::new(catalog.find_header_schemas());
        catalog.remember_removed(previous);
        if is_complete {
            catalog.warn_of_unused_names(&skills, &rules);
        }
        catalog
    }

    fn choose_mode(&mut self, previous: &Self, is_complete: bool) {
        let had_too_many =
            previous.outline.is_some() && previous.config.settings().tools == ToolListing::Auto;
        let may_be_more = had_too_many && !is_complete;
        if outline::is_search_mode(self.config.settings().tools, self.listed.len(), may_be_more) {
            let mut tools = Vec::new();
            for entry in &self.listed {
                let first_tag = entry.skill().tags.first().map(String::as_str);
                tools.push(OutlinedTool {
                    group: entry.declared.source.as_deref().or(first_tag),
                    name: entry.skill().short_name(),
                });
            }
            self.outline =
                Some(outline::search_mode_list(&tools, &self.config.prober.redactor).into());
        }
        self.has_been_searched = previous.has_been_searched || self.outline.is_some();
    }

    /// Whether a direct call of `name` is for the gateway's own `search_tools` or `call_tool`. If a
    /// real tool has that name too, it is for the one that is listed.
    pub(super) fn is_own_tool(&self, name: &str) -> bool {
        self.has_been_searched
            && [SEARCH_TOOL, CALL_TOOL].contains(&name)
            && (self.outline.is_some() || !self.by_name.contains_key(name))
    }

    fn find_header_schemas(&self) -> HashMap<String, Value> {
        let mut schemas = HashMap::new();
        for (name, entry) in &self.by_name {
            if entry.definition().get().contains("x-mcp-header") && !self.is_own_tool(name) {
                let schema = field_as(entry.definition(), "inputSchema");
                schemas.insert(name.clone(), schema.unwrap_or_default());
            }
        }
        schemas
    }

    fn assign_names(&mut self, skills: &[&DeclaredSkill], previous: &Self) -> Vec<Option<String>> {
        let requests: Vec<_> = skills.iter().map(|it| name_request(it, previous)).collect();
        let assigned = names::assign(&requests, self.config.settings().names);
        for clash in assigned.clashes {
            let (holder, left_out) = (skills[clash.holder], skills[clash.left_out]);
            // Which of them holds the name depends on which server answered first.
            let mut ids = [&holder.skill.plan.id, &left_out.skill.plan.id];
            ids.sort();
            let message = format!(
                "the names of `{}` and `{}` clash, as `names: plain` calls both `{}`; add one to \
                 `gateway.hide`, or use `names: prefixed`",
                ids[0], ids[1], clash.name
            );
            if left_out.is_function() {
                // Whoever announces a function must not be able to stop the gateway with it.
                self.warnings.insert(message);
            } else if !holder.is_cached && !left_out.is_cached {
                self.clash.get_or_insert(message.clone());
                self.warnings.insert(message);
            }
        }
        assigned.names
    }

    /// The error says why the skill cannot be served.
    fn entry(
        &mut self,
        declared: &Arc<DeclaredSkill>,
        name: Option<String>,
        access: &ToolAccess,
        rules: &AccessRules,
        previous: &Self,
    ) -> Result<CatalogEntry, String> {
        let skill = &declared.skill;
        let shown_name = name.as_deref().unwrap_or(&skill.plan.id);
        let (input_schema, output_schema);
        let kind = if let Some(mcp) = &declared.mcp {
            input_schema = mcp.input_schema.clone();
            output_schema = mcp.output_schema.clone();
            let definition = with_field(&mcp.definition, "name", Some(&to_raw(&shown_name)));
            ToolKind::Mcp { definition }
        } else {
            let tool = LocalTool::describe(skill, shown_name, &self.config.prober.redactor)?;
            input_schema = Some(tool.input_schema.clone());
            output_schema = tool.output_schema.clone();
            let steps = skill
                .workflow
                .iter()
                .flat_map(|workflow| workflow.all_steps());
            let steps = steps.map(|step| Some(rules.skill(&step.skill)?.skill.clone()));
            ToolKind::Local {
                tool,
                steps: steps.collect(),
            }
        };

        let earlier = previous.by_id.get(&skill.plan.id);
        let state = earlier.map(|it| it.state.clone()).unwrap_or_default();
        lock(&state).follow_definition(skill.plan.definition_hash);
        Ok(CatalogEntry {
            declared: declared.clone(),
            name,
            kind,
            input_schema,
            output_schema,
            needs_confirmation: access.needs_confirmation,
            only_reads: access.only_reads && !declared.is_cached,
            has_gray_version: false,
            state,
            queue: self.queue_for(skill, previous),
            declaration_hash: OnceLock::new(),
        })
    }

    fn add(
        &mut self,
        declared: &DeclaredSkill,
        entry: Result<CatalogEntry, String>,
        previous: &Self,
    ) {
        let entry = match entry {
            Ok(entry) => Arc::new(entry),
            Err(why) => return self.withhold(declared, Withheld::Unusable(why), previous, true),
        };
        if let Some(name) = &entry.name {
            self.by_name.insert(name.clone(), entry.clone());
            self.listed.push(entry.clone());
        }
        self.by_id.insert(declared.skill.plan.id.clone(), entry);
    }

    fn withhold(
        &mut self,
        declared: &DeclaredSkill,
        why: Withheld,
        previous: &Self,
        is_complete: bool,
    ) {
        let skill = &declared.skill;
        let id = &skill.plan.id;
        // Until every source has answered, a workflow may lack a step for no fault of its own.
        let is_certain = !declared.is_cached && (is_complete || skill.workflow.is_none());
        let is_callable =
            skill.call.is_some() || skill.workflow.is_some() || declared.source.is_none();
        match &why {
            Withheld::Unusable(reason) if is_certain && is_callable => {
                let reason = self.config.prober.redactor.diagnostic(reason);
                self.warnings
                    .insert(format!("`{id}` is not served: {reason}"));
            }
            Withheld::ChangedSincePin if is_certain => {
                self.warnings.insert(format!(
                    "`{id}` has changed since it was pinned, and is held back; see how with \
                     `skillwatch probe`, and accept that with `skillwatch pin`"
                ));
            }
            Withheld::NotExposed if is_certain => {
                let group = declared.source.as_deref().map_or_else(
                    || format!("`{id}` is not served, as it"),
                    |source| format!("some skills of `{source}` are not served, as each"),
                );
                self.warnings.insert(format!(
                    "{group} may write or hand out secrets; to serve it, name it under \
                     `gateway.expose`"
                ));
            }
            _ => {}
        }
        let name = names::preferred(
            &name_request(declared, previous),
            self.config.settings().names,
        );
        let tool = WithheldTool {
            id: id.clone(),
            why,
            fallbacks: skill.fallbacks.clone(),
        };
        self.withheld.insert(name, tool);
    }

    fn remember_removed(&mut self, previous: &Self) {
        let just_removed = previous.by_name.iter().map(|(name, entry)| {
            let skill = entry.skill();
            (name, &skill.plan.id, &skill.fallbacks)
        });
        let earlier = previous
            .withheld
            .iter()
            .filter(|(_, it)| it.why == Withheld::Removed);
        let earlier = earlier.map(|(name, it)| (name, &it.id, &it.fallbacks));
        let gone = just_removed
            .chain(earlier)
            .filter(|(name, ..)| !self.by_name.contains_key(*name));
        for (name, id, fallbacks) in gone.take(MAX_REMOVED_NAMES) {
            self.withheld
                .entry(name.clone())
                .or_insert_with(|| WithheldTool {
                    id: id.clone(),
                    why: Withheld::Removed,
                    fallbacks: fallbacks.clone(),
                });
        }
    }

    /// A misspelt name would silently leave a tool unguarded, or without its fallback.
    fn warn_of_unused_names(&mut self, skills: &[Arc<DeclaredSkill>], rules: &AccessRules) {
        let hint = |name: &str| match near_miss(name, skills.iter().map(|it| &*it.skill.plan.id)) {
            Some(meant) => format!("; did you mean `{meant}`?"),
            None => String::new(),
        };
        let settings = self.config.settings();
        for (key, patterns) in [
            ("expose", &settings.expose),
            ("hide", &settings.hide),
            ("confirm", &settings.confirm),
        ] {
            for pattern in patterns {
                if !skills
                    .iter()
                    .any(|it| is_named(std::slice::from_ref(pattern), it))
                {
                    let hint = hint(pattern);
                    self.warnings.insert(format!(
                        "`gateway.{key}`: `{pattern}` matches no skill{hint}"
                    ));
                }
            }
        }
        for entry in &self.listed {
            for name in &entry.skill().fallbacks {
                let why = match rules.skill(name) {
                    None => format!("is not listed{}", hint(name)),
                    Some(_) if !self.by_id.contains_key(name.as_str()) => "is not served".into(),
                    Some(_) => continue,
                };
                self.warnings
                    .insert(format!("the fallback `{name}` of `{}` {why}", entry.id()));
            }
        }
    }

    fn queue_for(&mut self, skill: &Skill, previous: &Self) -> Arc<CallQueue> {
        let settings = self.config.settings();
        let mut limits = QueueLimits {
            running: settings.max_concurrent.get() as usize,
            waiting: settings.max_queued as usize,
        };
        if matches!(skill.call, Some(Call::Command(_))) {
            limits.running = limits.running.min(MAX_CONCURRENT_COMMANDS);
        }
        let target = &skill.plan.target;
        let queue = self.queues.entry(target.clone()).or_insert_with(|| {
            let earlier = previous.queues.get(target).filter(|it| it.limits == limits);
            earlier
                .cloned()
                .unwrap_or_else(|| Arc::new(CallQueue::new(limits)))
        });
        queue.clone()
    }

    /// Those of `fallbacks` that may be called, in the user's order.
    pub(super) fn served<'a>(
        &'a self,
        fallbacks: &'a [String],
    ) -> impl Iterator<Item = &'a Arc<CatalogEntry>> {
        fallbacks
            .iter()
            .filter_map(|id| self.by_id.get(id.as_str()))
    }
}

fn name_request<'a>(declared: &'a DeclaredSkill, previous: &'a Catalog) -> NameRequest<'a> {
    let skill = &declared.skill;
    let earlier = previous.by_id.get(&skill.plan.id);
    NameRequest {
        id: &skill.plan.id,
        short_name: skill.short_name(),
        is_mcp_tool: declared.mcp.is_some() && !skill.config_path.is_empty(),
        is_function: declared.is_function(),
        current: earlier.and_then(|entry| entry.name.as_deref()),
    }
}
