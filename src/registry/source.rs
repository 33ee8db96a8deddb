//! Something that lists skills, and the skills that follow from its list.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::known::Known;
use crate::probe::Family;
use crate::spec::{Builder, Endpoint, Hold, Manifest, Plan, Server, Settings, Skill, Written, near_miss};
use crate::wire::Reason;

#[derive(Debug)]
pub struct Source {
    pub server: Server,
    /// Probe files that call one of its tools, with their ids.
    pub(super) callers: Vec<(String, Written)>,
}

pub struct Group {
    pub listing: Arc<Plan>,
    pub skills: Vec<Arc<Skill>>,
    pub family: Arc<Family>,
}

impl Source {
    pub fn listing_id(&self) -> String {
        Server::listing_id(&self.server.name)
    }

    /// How many probe files call it.
    pub fn callers(&self) -> usize {
        self.callers.len()
    }

    /// Whether the skill `id` could come from here.
    pub fn may_offer(&self, id: &str) -> bool {
        id.strip_prefix(&self.server.name).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            || self.callers.iter().any(|(caller, _)| caller == id)
    }

    /// `taken` holds the ids of the user's own manifests, which win over a discovered tool.
    pub(super) fn group(&self, builder: &mut Builder, known: Option<&Known>, taken: &HashSet<String>) -> Group {
        let listed = known.iter().flat_map(|known| known.tools.keys().chain(known.removed.keys()));
        let mut skills = Vec::new();
        for tool in listed.chain(self.server.tools.keys()).collect::<BTreeSet<_>>() {
            let id = format!("{}/{tool}", self.server.name);
            if !taken.contains(&id) && id != self.listing_id() {
                let implied = || Written::implied(Manifest::default(), self.server.place.clone());
                let written =
                    self.server.tools.get(tool).cloned().unwrap_or_else(implied).calling(&self.server.name, tool);
                skills.push(self.skill(builder, &id, &written, known, true));
            }
        }
        let listing = Arc::new(builder.listing_plan(&self.server, skills.is_empty()));
        skills.extend(self.callers.iter().map(|(id, written)| self.skill(builder, id, written, known, false)));
        let arguments = match &self.server.endpoint {
            Ok(Endpoint::Stdio(command)) => command.argv[1..].to_vec(),
            Err(_) => Vec::new(),
        };
        Group { listing, family: Arc::new(Family::new(&skills, arguments)), skills }
    }

    fn skill(
        &self,
        builder: &mut Builder,
        id: &str,
        written: &Written,
        known: Option<&Known>,
        is_discovered: bool,
    ) -> Arc<Skill> {
        let tool = written.mcp_tool().map_or("", |(_, tool)| tool);
        let declared = known.and_then(|known| known.tools.get(tool));
        let mut skill = builder.build(id, written, declared, is_discovered);
        let hold = match (&self.server.endpoint, declared, known) {
            (Err(unset), ..) => Some(Hold::new(Reason::Inconclusive, unset)),
            (_, Some(_), _) => None,
            (_, None, Some(known)) if known.is_complete => {
                let hint = near_miss(tool, known.tools.keys().map(String::as_str))
                    .map(|name| format!("; did you mean `{name}`?"));
                Some(Hold::new(
                    Reason::Removed,
                    format!("its server does not list `{tool}`{}", hint.unwrap_or_default()),
                ))
            }
            _ => Some(Hold::new(Reason::Pending, "its server has not listed it yet")),
        };
        if hold.is_some() && skill.plan.hold.as_ref().is_none_or(|own| own.reason != Reason::Disabled) {
            Arc::make_mut(&mut skill.plan).hold = hold;
        }
        Arc::new(skill)
    }
}

impl super::Registry {
    pub fn group(&self, source: &Source, known: Option<&Known>) -> Group {
        source.group(&mut Builder::new(&self.settings), known, &self.taken)
    }
}

pub(super) fn sources_of(settings: &Settings) -> Vec<Source> {
    settings.servers.iter().map(|server| Source { server: server.clone(), callers: Vec::new() }).collect()
}
