//! Describes a skill to the alert policy: its labels for routing, and its latest probes.
//!
//! It only reads the catalog and the engine, and does not know who is notified.

use crate::alert::{NotificationItem, ProbeMark, SkillProfile};
use crate::check::Redactor;
use crate::engine::{Engine, MAX_RECENT_PROBES, RecentProbes};
use crate::model::{Duration, Timestamp};
use crate::node::catalog::{Catalog, CatalogEntry};
use crate::registry::{MAX_LABEL_CHARS, call_target, server_of};

/// How long a skill must stay well before a new fault counts as unrelated to its last. It is
/// shorter for a skill that is probed more often than once a minute.
const STEADY_PERIOD: Duration = Duration::from_mins(30);

/// Read-only access to the definitions and the statuses of skills.
#[derive(Clone, Copy)]
pub(in crate::node) struct SkillView<'a> {
    pub(super) catalog: &'a Catalog,
    pub(super) engine: &'a Engine,
}

impl<'a> SkillView<'a> {
    pub(crate) fn new(catalog: &'a Catalog, engine: &'a Engine) -> Self {
        Self { catalog, engine }
    }

    /// The whole profile. If another node runs the skill, the probes come from its last snapshot.
    pub(super) fn profile(self, now: Timestamp, id: &str) -> SkillProfile {
        let from_peer = || {
            let plan = self.catalog.plan(id)?.clone();
            Some(self.engine.recent_peer_probes(now, plan))
        };
        let mut profile = definition_profile(self.catalog, id);
        let recent = self.engine.recent_probes(now, id, MAX_RECENT_PROBES);
        if let Some(RecentProbes {
            scale,
            samples,
            is_unprobed,
        }) = recent.or_else(from_peer)
        {
            profile.is_unprobed = is_unprobed;
            profile.interval = scale.interval;
            profile.flap_window = scale.scaled(STEADY_PERIOD);
            profile.probes = samples
                .into_iter()
                .map(|sample| ProbeMark {
                    at: sample.started,
                    passed: sample.latency_ms.is_some(),
                })
                .collect();
        }
        profile
    }

    /// Readies an item of a notification for rendering, now that it has been routed.
    pub(super) fn finish_item(self, now: Timestamp, item: &mut NotificationItem) {
        redact_labels(&mut item.profile, &self.catalog.registry().redactor);
        // The policy's copy of the message dates from the last change of status or score.
        if let Some(record) = self.engine.record(now, &item.skill)
            && record.reason == item.alert.reason
            && !item.alert.message.is_empty()
        {
            item.alert.message = record.message;
        }
    }
}

/// The part of a profile that comes from the skill's definition. Routes are matched against the
/// owner and the tags as they were written, so those still need [`redact_labels`].
pub(in crate::node) fn definition_profile(catalog: &Catalog, id: &str) -> SkillProfile {
    let mut profile = match catalog.entry(id) {
        Some(CatalogEntry::Skill(skill, _)) => SkillProfile {
            place: call_target(skill),
            owner: skill.owner.clone(),
            tags: skill.tags.to_vec(),
            depends_on: skill.depends_on.to_vec(),
            runbook: skill.runbook.clone(),
            is_pinned: catalog.is_pinned(id),
            has_pinned_values: catalog.has_pinned_values(id),
            ..SkillProfile::default()
        },
        Some(CatalogEntry::Listing(source)) => {
            let owner = source.defaults.owner.as_ref();
            SkillProfile {
                place: format!("server {}", source.name),
                owner: owner.and_then(|owner| owner.as_str()).map(String::from),
                tags: source.defaults.tags.clone(),
                runbook: source.defaults.runbook.clone(),
                ..SkillProfile::default()
            }
        }
        None => SkillProfile::default(),
    };
    profile.place = catalog
        .registry()
        .redactor
        .line(&profile.place, MAX_LABEL_CHARS);
    profile
}

/// Removes secrets from the tags, the runbook and the owner.
pub(crate) fn redact_labels(profile: &mut SkillProfile, redactor: &Redactor) {
    let tags = profile.tags.iter_mut();
    for label in tags.chain(&mut profile.runbook).chain(&mut profile.owner) {
        *label = redactor.line(label, MAX_LABEL_CHARS);
    }
}

/// The server, source or host of a skill or a listing, without secrets.
pub(in crate::node) fn server_label(catalog: &Catalog, id: &str) -> Option<String> {
    let server = match catalog.entry(id)? {
        CatalogEntry::Skill(skill, _) => server_of(skill)?,
        CatalogEntry::Listing(source) => source.name.clone(),
    };
    Some(catalog.redactor().line(&server, MAX_LABEL_CHARS))
}
