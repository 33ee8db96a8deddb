//! The skills that follow from a source's list.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Known, Registry};
use crate::probe::Family;
use crate::spec::{Builder, Declared, Endpoint, Entry, Hold, Origin, Plan, Skill, Source, near_miss};
use crate::wire::Reason;

pub struct Group {
    pub listing: Arc<Plan>,
    pub skills: Vec<Arc<Skill>>,
    pub family: Arc<Family>,
}

impl Registry {
    pub fn group(&self, source: &Source, known: Option<&Known>) -> Group {
        self.group_with(&mut Builder::new(&self.settings), source, known)
    }

    pub(super) fn group_with(&self, builder: &mut Builder, source: &Source, known: Option<&Known>) -> Group {
        let listed = known.iter().flat_map(|known| known.tools.keys().chain(known.removed.keys()));
        let mut tools: BTreeSet<_> = listed.chain(source.tools.keys()).collect();
        // The user's own manifest wins over a discovered skill of the same name.
        tools.retain(|tool| {
            let id = format!("{}{tool}", source.prefix);
            !self.taken.contains(&id) && id != source.listing_id()
        });
        let mut build = |siblings| {
            let entry = |tool: &str| Entry { source, declared: look_up(tool, known), siblings };
            let mut skills: Vec<_> = tools.iter().map(|tool| builder.build_discovered(tool, entry(tool))).collect();
            for (id, written, tool) in self.callers_of(source) {
                skills.push(builder.build_caller(id, written, entry(tool)));
            }
            skills
        };
        let mut skills = build(1);
        if source.max_calls_per_day.is_some() {
            skills = build(skills.iter().filter(|skill| skill.plan.hold.is_none()).count());
        }
        // These messages can quote what the source wrote.
        for hold in skills.iter_mut().filter_map(|skill| Arc::make_mut(&mut skill.plan).hold.as_mut()) {
            hold.message = self.redactor.line(&hold.message, 1000);
        }
        let skills: Vec<_> = skills.into_iter().map(Arc::new).collect();
        let arguments = match &source.origin {
            Ok(Origin::Server(Endpoint::Stdio(command))) => command.argv[1..].to_vec(),
            _ => Vec::new(),
        };
        let listing = Arc::new(builder.listing_plan(source, tools.is_empty()));
        Group { listing, family: Arc::new(Family::new(&skills, arguments)), skills }
    }
}

fn look_up<'a>(tool: &str, known: Option<&'a Known>) -> Result<&'a Declared, Hold> {
    let not_yet = || Hold::new(Reason::Pending, "its source has not listed it yet");
    let known = known.ok_or_else(not_yet)?;
    known.tools.get(tool).filter(|declared| !declared.is_withheld).ok_or_else(|| {
        if !known.is_complete || known.tools.contains_key(tool) {
            return not_yet();
        }
        let hint =
            near_miss(tool, known.tools.keys().map(String::as_str)).map(|name| format!("; did you mean `{name}`?"));
        Hold::new(Reason::Removed, format!("its source does not list `{tool}`{}", hint.unwrap_or_default()))
    })
}
