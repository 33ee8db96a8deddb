//! Builds the skills of one source from what is known of its tools.
//!
//! A skill exists for each tool that is listed, recently removed, named in the config or pinned.
//! One whose tool has no declaration is put on hold, with a message that says why. This file does
//! no I/O.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::known::comparable;
use super::{KnownTools, Registry};
use crate::config::{McpEndpoint, SkillBuilder, SkillSource, SourceEntry, SourceOrigin};
use crate::drift::{SuccessorFinder, ToolSignature};
use crate::model::{Hold, ListedSkill, Plan, Skill, Suggester};
use crate::probe::SiblingSkills;
use crate::wire::Reason;

/// All that is scheduled for one source.
pub(crate) struct SourceSkills {
    /// The plan for listing the source again.
    pub listing: Arc<Plan>,
    pub skills: Vec<Arc<Skill>>,
    /// What the skills share when parameters are generated for one of them.
    pub siblings: Arc<SiblingSkills>,
}

/// What is kept from one absent tool to the next while their new names are looked for.
#[derive(Default)]
struct NameSearch<'a> {
    unpinned_tools: OnceCell<SuccessorFinder<'a>>,
    suggester: Suggester,
}

impl Registry {
    /// The same, with `assume_reads` on for each source that does not set it.
    #[must_use]
    pub(crate) fn assuming_reads(mut self) -> Self {
        for source in &mut self.sources {
            Arc::make_mut(source).assume_reads.get_or_insert(true);
        }
        self
    }

    /// Builds the skills of `source`. `known` is `None` if it has never been listed.
    pub(crate) fn source_skills(
        &self,
        source: &SkillSource,
        known: Option<&KnownTools>,
    ) -> SourceSkills {
        self.build_source_skills(&mut SkillBuilder::new(&self.settings), source, known)
    }

    /// Does the same with the caller's `builder`, which collects the mistakes in their settings.
    pub(super) fn build_source_skills(
        &self,
        builder: &mut SkillBuilder,
        source: &SkillSource,
        known: Option<&KnownTools>,
    ) -> SourceSkills {
        let tools = self.tool_names(source, known);
        let mut skills = self.build_skills(builder, source, known, &tools, 1);
        // The source's daily calls are shared among the skills that are probed, and only building
        // the skills shows how many those are.
        if source.max_calls_per_day.is_some() {
            let probed_count = skills
                .iter()
                .filter(|skill| skill.plan.hold.is_none())
                .count();
            skills = self.build_skills(builder, source, known, &tools, probed_count);
        }
        // The reason for a hold can quote the source's listing.
        for skill in &mut skills {
            if let Some(hold) = &mut Arc::make_mut(&mut skill.plan).hold {
                hold.message = self.redactor.diagnostic(&hold.message);
            }
        }
        let skills: Vec<_> = skills.into_iter().map(Arc::new).collect();

        let server_arguments = match &source.origin {
            Ok(SourceOrigin::Server(McpEndpoint::Stdio(command))) => command.argv[1..].to_vec(),
            _ => Vec::new(),
        };
        let links = (known.iter().flat_map(|known| &known.tools))
            .filter_map(|(name, tool)| Some((name.clone(), tool.operation.as_ref()?.links.clone())))
            .collect();
        // The listing gets a status of its own when no skill would show that it is failing.
        // It is usual for no function to have been announced yet.
        let lacks_tools = tools.is_empty() && !(source.is_for_functions() && known.is_some());
        let is_listing_published = lacks_tools || known.is_some_and(|known| known.is_failing);
        SourceSkills {
            listing: Arc::new(builder.listing_plan(source, is_listing_published)),
            siblings: Arc::new(SiblingSkills::new(&skills, server_arguments).with_links(links)),
            skills,
        }
    }

    /// The names of the tools of `source` that each become a skill.
    fn tool_names<'a>(
        &'a self,
        source: &'a SkillSource,
        known: Option<&'a KnownTools>,
    ) -> BTreeSet<&'a str> {
        let mut tools = BTreeSet::new();
        if let Some(known) = known {
            tools.extend(known.tools.keys().map(String::as_str));
            tools.extend(known.removed.keys().map(String::as_str));
            tools.extend(known.gone.keys().map(String::as_str));
        }
        tools.extend(source.tools.keys().map(String::as_str));
        for id in self.pinned_ids_of(source) {
            if let Some(tool) = id.strip_prefix(&source.prefix) {
                tools.insert(tool);
            }
        }
        // A probe file wins over a tool with the same id, and the listing's own id is reserved.
        tools.retain(|tool| {
            let id = format!("{}{tool}", source.prefix);
            !self.probe_file_ids.contains(&*id) && id != source.listing_id()
        });
        if source.is_for_functions() {
            tools.retain(|name| !self.is_taken_from_functions(name));
        }
        tools
    }

    /// Builds a skill for each of `tools`, and for each probe file that calls a tool of `source`.
    /// `probed_count` is how many skills share the source's daily calls.
    fn build_skills(
        &self,
        builder: &mut SkillBuilder,
        source: &SkillSource,
        known: Option<&KnownTools>,
        tools: &BTreeSet<&str>,
        probed_count: usize,
    ) -> Vec<Skill> {
        let search = NameSearch::default();
        let entry_of = |tool: &str| SourceEntry {
            source,
            listed: self.declaration_of(source, tool, known, &search),
            outage: known.and_then(|known| function_outage(source, tool, known)),
            siblings: probed_count,
        };
        let mut skills = Vec::with_capacity(tools.len());
        for tool in tools {
            skills.push(builder.build_discovered(tool, entry_of(tool)));
        }
        for probe in self.mcp_probes_of(source) {
            skills.push(builder.build_for_mcp_tool(
                &probe.id,
                &probe.definition,
                entry_of(&probe.tool),
            ));
        }
        skills
    }

    /// What `source` declares about `tool`, or else why its skill cannot be probed.
    fn declaration_of<'a>(
        &self,
        source: &SkillSource,
        tool: &str,
        known: Option<&'a KnownTools>,
        search: &NameSearch<'a>,
    ) -> Result<&'a ListedSkill, Hold> {
        let pending = || Hold::new(Reason::Pending, "its source has not listed it yet");
        let known = known.ok_or_else(pending)?;
        match known.tools.get(tool) {
            Some(declared) if !declared.is_withheld => Ok(declared),
            None if known.is_complete => {
                let hint = match self.likely_new_name(source, tool, known, search) {
                    Some(name) => format!("; it is probably `{name}` now"),
                    None => String::new(),
                };
                let message = format!("its source does not list `{tool}`{hint}");
                Err(Hold::new(Reason::Removed, message))
            }
            _ => Err(pending()),
        }
    }

    /// The listed tool that the absent `tool` was probably renamed to, or is a misspelling of.
    fn likely_new_name<'a>(
        &self,
        source: &SkillSource,
        tool: &str,
        known: &'a KnownTools,
        search: &NameSearch<'a>,
    ) -> Option<&'a str> {
        let removed = known.removed.get(tool);
        if let Some(name) = removed.and_then(|removed| removed.successor.as_deref()) {
            return Some(name);
        }
        let pin_of = |tool: &str| self.lock.skills.get(&format!("{}{tool}", source.prefix));
        if let Some(pin) = pin_of(tool) {
            let pinned = ToolSignature {
                name: tool,
                description: &pin.contract.description,
                input_schema: pin.contract.input_schema.as_ref(),
            };
            let unpinned_tools = known
                .tools
                .values()
                .filter(|other| pin_of(&other.name).is_none());
            let gather = || SuccessorFinder::among(unpinned_tools.map(comparable));
            return search.unpinned_tools.get_or_init(gather).find(&pinned);
        }
        // A tool that once existed under this name is not misspelt.
        if removed.is_some() {
            return None;
        }
        search
            .suggester
            .near_miss(tool, known.tools.keys().map(String::as_str))
    }
}

/// The hold of a function that has no instance, though it had one, or is pinned or configured.
fn function_outage(source: &SkillSource, name: &str, known: &KnownTools) -> Option<Hold> {
    let function = known.tools.get(name).and_then(|it| it.function.as_ref());
    let is_unannounced = source.is_for_functions() && known.is_complete && function.is_none();
    if !known.gone.contains_key(name) && !is_unannounced {
        return None;
    }
    let message = match function {
        Some(function) => format!(
            "no instance of it is running; it was announced by `{}`. If it is gone for good, \
             `skillwatch accept` forgets it",
            function.owner
        ),
        None => "no instance of it is running".to_owned(),
    };
    Some(Hold::new(Reason::Unreachable, message))
}
