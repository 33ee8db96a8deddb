//! Applies `hide`, `expose` and `confirm`, and the lifecycle and the pins, to each skill. This file
//! is pure.
//!
//! A skill can be reached under other names: as a version, through a probe file that calls its MCP
//! tool, or as a step of a workflow. What holds for the skill holds for all of those.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::declared::{DeclaredSkill, unusable_reason};
use crate::config::GatewaySettings;
use crate::text::glob_selects_skill;
use crate::wire::Lifecycle;

/// Why a skill is neither listed nor called, whatever its health.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Withheld {
    /// By `hide`, its lifecycle or its client's config.
    SwitchedOff,
    NotExposed,
    ChangedSincePin,
    /// With the reason, which is for the log.
    Unusable(String),
    /// Its source has stopped listing it.
    Removed,
}

impl Withheld {
    /// Whether a source that is still starting could put an end to it.
    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::Unusable(_) | Self::Removed)
    }

    /// The reason for a model, in words that follow "it".
    pub(super) fn describe(&self) -> &'static str {
        match self {
            Self::SwitchedOff => "is switched off in the gateway's config",
            Self::NotExposed => "is not named under `expose` in the gateway's config",
            Self::ChangedSincePin => {
                "has changed since it was pinned, and is held back until a person reviews it and \
                 runs `skillwatch pin`"
            }
            Self::Unusable(_) => "cannot be used as it is set up, and the gateway's log says why",
            Self::Removed => "is no longer offered",
        }
    }
}

/// What the config allows for one skill.
pub(super) struct ToolAccess {
    pub withheld: Option<Withheld>,
    pub needs_confirmation: bool,
    /// For a workflow, this is about all its steps.
    pub only_reads: bool,
}

/// The settings, and all the skills that they apply to.
pub(super) struct AccessRules<'a> {
    settings: &'a GatewaySettings,
    by_id: HashMap<&'a str, &'a DeclaredSkill>,
    /// The MCP tools that have changed since they were pinned under any name.
    changed_tools: HashSet<&'a str>,
}

impl<'a> AccessRules<'a> {
    pub(super) fn new(settings: &'a GatewaySettings, skills: &'a [Arc<DeclaredSkill>]) -> Self {
        let mut by_id = HashMap::new();
        let mut changed_tools = HashSet::new();
        for declared in skills {
            by_id.insert(&*declared.skill.plan.id, &**declared);
            if let Some(mcp) = declared
                .mcp
                .as_ref()
                .filter(|_| declared.has_changed_since_pin)
            {
                changed_tools.insert(mcp.tool_id.as_str());
            }
        }
        Self {
            settings,
            by_id,
            changed_tools,
        }
    }

    pub(super) fn skill(&self, id: &str) -> Option<&'a DeclaredSkill> {
        self.by_id.get(id).copied()
    }

    pub(super) fn access_to(&self, declared: &DeclaredSkill) -> ToolAccess {
        let skill = &declared.skill;
        let mut access = ToolAccess {
            withheld: self.withheld(declared),
            needs_confirmation: is_named(&self.settings.confirm, declared),
            only_reads: declared.only_reads,
        };
        let mut is_risky = skill.is_risky_to_read;
        if let Some(workflow) = &skill.workflow {
            access.only_reads = !skill.plan.writes;
            for step in workflow.all_steps() {
                let Some(called) = self.skill(&step.skill) else {
                    let why = format!("its step `{}` calls a skill that is not listed", step.id);
                    access.withheld.get_or_insert(Withheld::Unusable(why));
                    continue;
                };
                access.withheld = access.withheld.or_else(|| self.withheld(called));
                access.needs_confirmation |= is_named(&self.settings.confirm, called);
                access.only_reads &= called.only_reads;
                is_risky |= called.skill.is_risky_to_read;
            }
        }
        let needs_exposing = declared.mcp.is_none() && (is_risky || !access.only_reads);
        if needs_exposing && !is_named(&self.settings.expose, declared) {
            access.withheld.get_or_insert(Withheld::NotExposed);
        }
        access
    }

    fn withheld(&self, declared: &DeclaredSkill) -> Option<Withheld> {
        let skill = &declared.skill;
        if declared.is_filtered_out
            || matches!(skill.plan.lifecycle, Lifecycle::Disabled | Lifecycle::Draft)
            || is_named(&self.settings.hide, declared)
        {
            return Some(Withheld::SwitchedOff);
        }
        match &declared.mcp {
            Some(mcp) if self.changed_tools.contains(mcp.tool_id.as_str()) => {
                Some(Withheld::ChangedSincePin)
            }
            Some(mcp) if mcp.is_defective => {
                let hold = skill.plan.hold.as_ref();
                let why = hold.map_or("its definition is not valid", |hold| &hold.message);
                Some(Withheld::Unusable(why.to_owned()))
            }
            Some(_) => None,
            None if declared.has_changed_since_pin => Some(Withheld::ChangedSincePin),
            None => unusable_reason(skill).map(|why| Withheld::Unusable(why.to_owned())),
        }
    }
}

/// Whether any of `patterns` selects the skill, under any of its names.
pub(super) fn is_named(patterns: &[String], declared: &DeclaredSkill) -> bool {
    let names = [
        Some(&*declared.skill.plan.id),
        declared.skill.plan.version_in_service(),
        declared.mcp.as_ref().map(|mcp| mcp.tool_id.as_str()),
    ];
    let mut names = names.into_iter().flatten();
    // Users copy the names that their client shows.
    names.any(|name| {
        patterns.iter().any(|pattern| {
            glob_selects_skill(pattern, name)
                || (pattern.contains("__") && glob_selects_skill(pattern, &name.replace('/', "__")))
        })
    })
}
