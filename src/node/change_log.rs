//! Logs changes of status, with one line for many skills that change for one cause.
//!
//! Changes are collected until the next tick, since the skills of a server are probed one by one.

use std::collections::{BTreeMap, HashSet};

use super::Node;
use super::alerting::definition_profile;
use crate::text::first_names;
use crate::wire::{Record, Status};

/// More changes than this with one cause share a line.
const MAX_SEPARATE_LINES: usize = 3;
const MAX_NAMES_LOGGED: usize = 50;

/// The changes that have yet to be logged. No skill has more than one.
#[derive(Default)]
pub(super) struct ChangeLog {
    /// By the new status and what they have in common.
    groups: BTreeMap<(Status, String), ChangeGroup>,
    skills: HashSet<String>,
}

struct ChangeGroup {
    label: String,
    /// Never empty.
    records: Vec<Record>,
}

impl Node {
    /// Has the change that `record` shows logged with the next tick.
    pub(super) fn log_change(&mut self, record: &Record) {
        let skill = &record.skill;
        if record.status == Status::Normal && record.previous == Some(Status::Unknown) {
            tracing::debug!(
                skill,
                status = "normal",
                previous = "unknown",
                "{skill} is normal"
            );
            return;
        }
        let (key, label) = match self.cause_of(record) {
            Some(cause) => (cause.key, cause.label),
            None => {
                let place = definition_profile(&self.catalog, skill).place;
                (place.clone(), place)
            }
        };
        let log = &mut self.change_log;
        // The changes of one skill must stay in order.
        if log.skills.contains(skill) {
            log.flush();
        }
        log.skills.insert(skill.clone());
        let records = Vec::new();
        let group = log.groups.entry((record.status, key));
        let group = group.or_insert(ChangeGroup { label, records });
        group.records.push(record.clone());
    }
}

impl ChangeLog {
    /// Logs all that was collected.
    pub(super) fn flush(&mut self) {
        for group in std::mem::take(self).groups.into_values() {
            if group.records.len() > MAX_SEPARATE_LINES && !group.label.is_empty() {
                log_together(&group);
            } else {
                group.records.iter().for_each(log_alone);
            }
        }
    }
}

fn log_alone(record: &Record) {
    let Record {
        skill,
        status,
        message,
        ..
    } = record;
    let previous = record.previous.map(tracing::field::display);
    let reason = record.reason.map(tracing::field::display);
    match status {
        Status::Normal => tracing::info!(skill, %status, previous, "{skill} is normal again"),
        _ => tracing::warn!(skill, %status, previous, reason, "{skill} is {status}: {message}"),
    }
}

fn log_together(ChangeGroup { label, records }: &ChangeGroup) {
    let mut names: Vec<_> = records.iter().map(|record| &*record.skill).collect();
    names.sort_unstable();
    let count = names.len();
    let skills = first_names(&names, MAX_NAMES_LOGGED);
    let Record {
        status, message, ..
    } = &records[0];
    let reason = records[0].reason.map(tracing::field::display);
    match status {
        Status::Normal => tracing::info!(
            count, skills, %status,
            "{count} skills are normal again ({label}): {skills}"
        ),
        _ => tracing::warn!(
            count, skills, %status, reason,
            "{count} skills are {status} ({label}): {skills}; the first with: {message}"
        ),
    }
    for Record { skill, message, .. } in records {
        tracing::debug!(skill, %status, "{skill} is {status} {message}");
    }
}
