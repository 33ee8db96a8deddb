//! `skillwatch probe --daemon`: chooses among the daemon's skills, and has it probe them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{anyhow, ensure};

use super::config_file::ConfigFile;
use super::remote;
use crate::control::{ControlRequest, ControlResponse, SkillListItem};
use crate::model::{Duration, Plan, ProbeResult, Verbosity};
use crate::registry::{LabelFilter, SkillLabels, select_skills};

/// So many of the longest names fit into one request.
const MAX_NAMES_PER_REQUEST: usize = 5000;

/// Every skill that the daemon watches.
pub(crate) async fn list_skills(config: &ConfigFile) -> anyhow::Result<Vec<SkillListItem>> {
    match remote::ask(config, &ControlRequest::Overview).await? {
        ControlResponse::Overview(overview) => Ok(overview.skills),
        _ => Err(remote::unexpected_answer()),
    }
}

/// The labels of `skills`, by name.
pub(crate) fn labels_of(skills: Vec<SkillListItem>) -> HashMap<Arc<str>, SkillLabels> {
    let mut labels = HashMap::new();
    for listed in skills {
        let its_labels = SkillLabels {
            place: listed.place,
            server: listed.server,
            tags: listed.tags,
            depends_on: listed.depends_on,
        };
        labels.insert(listed.record.skill.into(), its_labels);
    }
    labels
}

/// The names of those of `skills` that both `patterns` and `filter` choose. Fails if there is none.
pub(crate) fn choose(
    skills: &[SkillListItem],
    patterns: &[String],
    filter: &LabelFilter,
) -> anyhow::Result<Vec<String>> {
    let mut plans = Vec::new();
    for SkillListItem { record, .. } in skills {
        plans.push(Arc::new(Plan {
            lifecycle: record.lifecycle,
            ..Plan::every(&record.skill, Duration::ZERO)
        }));
    }
    remote::check_filter(filter, skills.iter())?;
    let named = select_skills(plans.iter().collect(), patterns).map_err(|why| anyhow!(why))?;
    let mut chosen = Vec::new();
    for listed in skills {
        let name = &listed.record.skill;
        let is_named = named.binary_search_by(|plan| (*plan.id).cmp(name)).is_ok();
        if is_named && filter.admits(listed.server.as_deref(), &listed.tags) {
            chosen.push(name.clone());
        }
    }
    ensure!(!chosen.is_empty(), LabelFilter::NO_MATCH);
    Ok(chosen)
}

/// Has the skills that match `patterns` probed, or all if there are none.
pub(crate) async fn probe(
    config: &ConfigFile,
    patterns: &[String],
    detail: Verbosity,
) -> anyhow::Result<Vec<ProbeResult>> {
    let mut parts: Vec<_> = patterns.chunks(MAX_NAMES_PER_REQUEST).collect();
    if parts.is_empty() {
        parts.push(patterns);
    }
    let mut results = Vec::new();
    for part in parts {
        match remote::ask(config, &ControlRequest::Probe(part.to_vec(), detail)).await? {
            ControlResponse::Probe(more) => results.extend(more),
            _ => return Err(remote::unexpected_answer()),
        }
    }
    Ok(results)
}
