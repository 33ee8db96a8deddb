//! Read-only views of a node, from which the driver answers commands and HTTP requests.
//!
//! All text in them is redacted. They hold nothing from the history, and do not know how a request
//! or its response is encoded.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::alerting::{definition_profile, redact_labels, server_label};
use super::catalog::Catalog;
use super::{Node, ProbeCounts};
use crate::alert::{Cause, Silence};
use crate::engine::Impact;
use crate::fleet::FleetMember;
use crate::model::{Cadence, Duration, Plan, Skill, Timestamp, serde_as_array};
use crate::wire::Record;
use crate::{registry, text};

/// Why a command could not be carried out on a skill that another node runs.
pub(super) const OWNER_UNREACHABLE: &str =
    "the node that watches it does not answer; try again in a few seconds";
const MAX_FACT_CHARS: usize = 300;

/// A skill's record, with the labels that lists are grouped and searched by.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SkillListItem {
    #[serde(flatten)]
    pub record: Record,
    /// What agents met of it, if routers have reported anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub impact: Option<Impact>,
    /// Where it is called: a host, a server or a program.
    pub place: String,
    /// The server or source that it comes from, or else the host that it calls.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<String>,
    /// Why it is not normal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
    pub owner: Option<String>,
    pub tags: Vec<String>,
}

impl SkillListItem {
    pub(super) fn new(record: Record, cause: Option<Cause>, catalog: &Catalog) -> Self {
        let mut profile = definition_profile(catalog, &record.skill);
        redact_labels(&mut profile, catalog.redactor());
        Self {
            server: server_label(catalog, &record.skill),
            depends_on: profile.depends_on,
            cause,
            record,
            impact: None,
            place: profile.place,
            owner: profile.owner,
            tags: profile.tags,
        }
    }
}

/// One labelled line about a skill's definition, such as what it calls.
#[derive(Clone, Debug)]
pub(crate) struct SkillFact {
    pub label: String,
    pub text: String,
}

serde_as_array!(SkillFact { label, text });

/// A skill's record, with what its definition says.
pub(crate) struct SkillDetails {
    pub record: Record,
    pub cause: Option<Cause>,
    pub impact: Option<Impact>,
    /// In the order in which they are shown.
    pub facts: Vec<SkillFact>,
    pub metadata: Map<String, Value>,
    /// The command that would settle its drift, if it has drifted.
    pub accept_command: Option<String>,
}

/// The part of the daemon's own status that does not come from I/O.
pub(crate) struct NodeStatus {
    pub started: Timestamp,
    /// Empty for a daemon on its own.
    pub members: Vec<FleetMember>,
    /// How many events have yet to reach NATS.
    pub queued_events: usize,
    pub probes: ProbeCounts,
    pub missed_probes: u64,
    pub silences: Vec<Silence>,
    pub open_maintenance_windows: usize,
    pub problems: Vec<String>,
    pub params_command: String,
}

impl Node {
    /// The name by which routers and other nodes know this one.
    pub(crate) fn name(&self) -> &str {
        &self.identity.node
    }

    /// Whether it knew of other nodes, live or not, when it was last in touch with NATS.
    pub(crate) fn has_peers(&self) -> bool {
        self.fleet.has_peers
    }

    /// The other node that runs this skill, if that is likely to answer a request.
    pub(crate) fn reachable_owner(&self, skill: &str) -> Option<&Arc<str>> {
        self.fleet.reachable_owner(skill)
    }

    /// How many skills this node has in its catalog, whichever node runs them.
    pub(crate) fn skill_count(&self) -> usize {
        self.catalog.entry_count() - self.catalog.registry().sources.len()
    }

    /// How many sources have yet to give their first list.
    pub(crate) fn unlisted_source_count(&self) -> usize {
        let sources = self.catalog.registry().sources.iter();
        sources
            .filter(|source| self.catalog.list(&source.listing_id()).is_none())
            .count()
    }

    /// The names of the skills that this node probes.
    pub(crate) fn own_skills(&self) -> impl Iterator<Item = Arc<str>> {
        self.engine.published_plans().map(|plan| plan.id.clone())
    }

    /// Those of its own skills whose message follows the latest evidence.
    pub(crate) fn troubled_skills(&self) -> impl Iterator<Item = Arc<str>> {
        self.own_skills().filter(|id| {
            self.engine
                .state(id)
                .is_some_and(|state| state.is_troubled())
        })
    }

    /// The names of the skills that other nodes probe.
    pub(crate) fn peer_skills(&self) -> impl Iterator<Item = Arc<str>> {
        self.fleet.peer_skills()
    }

    /// The skills of the whole fleet that match these names or patterns. None selects them all.
    pub(crate) fn select(&self, patterns: &[String]) -> Result<Vec<Arc<str>>, String> {
        let mut elsewhere = Vec::new();
        for id in self.fleet.peer_skills() {
            elsewhere.push(match self.catalog.plan(&id) {
                Some(plan) => plan.clone(),
                // Only other nodes have its definition, and its name is enough to select it by.
                None => Arc::new(Plan::every(&id, Duration::ZERO)),
            });
        }
        let all = self.engine.published_plans().chain(&elsewhere).collect();
        let selected = registry::select_skills(all, patterns)?;
        Ok(selected.into_iter().map(|plan| plan.id.clone()).collect())
    }

    /// The current record of a skill on any node. Fails with a hint if there is no such skill.
    pub(crate) fn record(&self, now: Timestamp, name: &str) -> Result<Record, String> {
        if let Some(record) = self.find_record(now, name) {
            return Ok(record);
        }
        let matches = self.select(&[name.to_owned()])?;
        let example = matches.first().map_or("", |id| id);
        Err(format!("name one skill, such as {example}"))
    }

    /// The current record of a skill on any node, with its labels.
    pub(crate) fn listed_skill(&self, now: Timestamp, name: &str) -> Option<SkillListItem> {
        let record = self.find_record(now, name)?;
        let cause = self.cause_of(&record);
        let mut listed = SkillListItem::new(record, cause, &self.catalog);
        listed.impact = self.impact_of(now, name);
        Some(listed)
    }

    pub(super) fn find_record(&self, now: Timestamp, name: &str) -> Option<Record> {
        self.engine
            .record(now, name)
            .or_else(|| self.fleet.peer_record(name))
    }

    /// What `skillwatch status NAME` shows, apart from the history.
    pub(crate) fn skill_details(&self, now: Timestamp, name: &str) -> Result<SkillDetails, String> {
        let record = self.record(now, name)?;
        let accept_command = self.accept_command(&record);

        let redactor = self.catalog.redactor();
        let mut facts = Vec::new();
        let mut metadata = Map::new();
        if let Some(skill) = self.catalog.skill(name) {
            facts = facts_of(skill);
            metadata = redactor.attributes(&skill.metadata);
        }
        if self.fleet.has_peers {
            facts.push(("watched by", record.node.clone()));
        }
        let facts = facts
            .into_iter()
            .map(|(label, fact)| SkillFact {
                label: label.to_owned(),
                text: redactor.line(&fact, MAX_FACT_CHARS),
            })
            .collect();
        Ok(SkillDetails {
            cause: self.cause_of(&record),
            record,
            impact: self.impact_of(now, name),
            facts,
            metadata,
            accept_command,
        })
    }

    /// How the node itself is doing.
    pub(crate) fn status(&self, now: Timestamp) -> NodeStatus {
        let zone = self.alerting.time_zone();
        let windows = self.catalog.settings().alerts.maintenance.iter();
        NodeStatus {
            started: self.started,
            members: self.fleet.members(),
            queued_events: self.fleet.queued_events(),
            probes: self.probes.counts().clone(),
            missed_probes: self.engine.missed_probes(),
            silences: self.alerting.silences(now),
            open_maintenance_windows: windows.filter(|window| window.is_open(now, zone)).count(),
            problems: self.problems.messages().cloned().collect(),
            params_command: self.command("params", None),
        }
    }
}

/// Pairs of a label and a fact from the skill's definition, without those that are empty.
fn facts_of(skill: &Skill) -> Vec<(&'static str, String)> {
    let schedule = match &skill.plan.cadence {
        _ if skill.plan.hold.is_some() => "not probed".to_owned(),
        Cadence::Every(interval) => format!("every {}", text::millis(interval.as_millis_f64())),
        Cadence::Cron(calendar) => calendar.to_string(),
        Cadence::Sampled => "in random batches".to_owned(),
    };
    let call = skill.call.as_ref().map(ToString::to_string);
    let steps: Vec<_> = match &skill.workflow {
        Some(workflow) => workflow.all_steps().map(|step| step.id.as_str()).collect(),
        None => Vec::new(),
    };
    let mut facts = vec![
        (
            "about",
            skill.contract.description.clone().unwrap_or_default(),
        ),
        ("call", call.unwrap_or_default()),
        ("steps", steps.join(" → ")),
        ("schedule", schedule),
        ("owner", skill.owner.clone().unwrap_or_default()),
        ("runbook", skill.runbook.clone().unwrap_or_default()),
        ("tags", skill.tags.join(", ")),
        ("depends on", skill.depends_on.join(", ")),
        ("defined in", skill.place.to_string()),
    ];
    facts.retain(|(_, fact)| !fact.is_empty());
    facts
}
