//! Reads a skill's history, for `skillwatch status`, `skillwatch history` and the status page.
//!
//! Every call blocks, so none may run on the daemon's event loop. Nothing here writes. The types
//! are sent as JSON, so fields may be added, and none renamed.

mod incidents;
mod onset;
mod series;
#[cfg(test)]
mod tests;
mod timeline;

use std::ops::Range;
use std::path::Path;

use chrono::{DateTime, Utc};
pub(crate) use incidents::StatusIncident;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde::{Deserialize, Serialize};
use series::MIN_PERIOD;
pub(crate) use series::{Series, SeriesPoint};
pub(crate) use timeline::Timeline;

use super::read::{json_values, probe_row};
use crate::model::Timestamp;
use crate::node::ProbeRow;
use crate::wire::{Change, Record};

const MAX_RECENT_EVENTS: i32 = 20;
const MAX_RECENT_PROBES: i32 = 60;
const MAX_FAILURES_SHOWN: usize = 20;
/// SQLite takes a negative `LIMIT` as none.
const NO_LIMIT: i32 = -1;

/// The number of a skill in the database. `None` is for an unknown name, and matches no row.
type SkillId = Option<i64>;

/// A change of status, or a drift.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct EventRow {
    /// The skill's record just after the event.
    #[serde(flatten)]
    pub record: Record,
    /// What drifted. Empty for a change of status.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// When the user accepted the drift, if they have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_at: Option<DateTime<Utc>>,
}

/// A skill's latest events and probes, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RecentHistory {
    pub events: Vec<EventRow>,
    pub probes: Vec<ProbeRow>,
    /// Where its present fault began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub onset: Option<onset::Onset>,
}

/// All that is known of a skill during a period. The lists are newest first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SkillHistory {
    #[serde(flatten)]
    pub series: Series,
    pub incidents: Vec<StatusIncident>,
    pub drift: Vec<EventRow>,
    /// The latest few probes that failed.
    pub failures: Vec<ProbeRow>,
    /// Empty unless they were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub probes: Vec<ProbeRow>,
}

/// A consistent snapshot of the database. It has a connection of its own, and holds up no write.
pub(crate) struct History {
    db: Connection,
}

impl History {
    /// Opens the database file at `path` for reading.
    pub(crate) fn open(path: &Path) -> rusqlite::Result<Self> {
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        db.execute_batch("BEGIN")?;
        Ok(Self { db })
    }

    /// Which status each skill had when, during a period that ends now.
    pub(crate) fn timeline(&self, period: Range<Timestamp>) -> rusqlite::Result<Timeline<'_>> {
        Timeline::new(&self.db, period)
    }

    /// Whether anything is stored under this name, even if the skill is no longer watched.
    pub(crate) fn has_skill(&self, skill: &str) -> rusqlite::Result<bool> {
        Ok(self.skill_id(skill)?.is_some())
    }

    /// The skill's latest events and probes, however old they are.
    pub(crate) fn recent(&self, skill: &str) -> rusqlite::Result<RecentHistory> {
        let id = self.skill_id(skill)?;
        Ok(RecentHistory {
            events: self.events(id, MAX_RECENT_EVENTS)?,
            probes: self.probes(id, Timestamp::EPOCH, MAX_RECENT_PROBES)?,
            onset: None,
        })
    }

    /// The skill's history during a period that ends now. `with_probes` adds every single probe.
    pub(crate) fn of_skill(
        &self,
        skill: &str,
        period: Range<Timestamp>,
        with_probes: bool,
    ) -> rusqlite::Result<SkillHistory> {
        let id = self.skill_id(skill)?;
        // The figures must not claim to cover a longer time than is still known.
        let start = period
            .start
            .max(self.known_since(id)?.min(period.end - MIN_PERIOD));
        let series = self
            .series(&[skill.to_owned()], start..period.end)?
            .remove(0);
        let (mut drift, status_changes): (Vec<_>, Vec<_>) = self
            .events(id, NO_LIMIT)?
            .into_iter()
            .partition(|event| !event.changes.is_empty());

        let mut from = series.total.at;
        let oldest_first = status_changes.into_iter().rev().map(|event| event.record);
        let mut incidents = incidents::from_status_changes(oldest_first);
        incidents.retain(|incident| incident.until.is_none_or(|until| until >= from));
        incidents.reverse();
        // An incident that reaches into the period is shown whole, with the drift that began it.
        if let Some(oldest) = incidents.last() {
            from = from.min(oldest.since);
        }
        drift.retain(|event| event.record.at >= from);
        let spans = self.timeline(from.into()..period.end)?.spans(skill)?;
        for incident in &mut incidents {
            incident.measure(&spans, period.end);
        }

        let probes = self.probes(id, period.start, NO_LIMIT)?;
        let failed = probes.iter().filter(|probe| probe.outcome == "fail");
        Ok(SkillHistory {
            series,
            incidents,
            drift,
            failures: failed.take(MAX_FAILURES_SHOWN).cloned().collect(),
            probes: if with_probes { probes } else { Vec::new() },
        })
    }

    fn skill_id(&self, skill: &str) -> rusqlite::Result<SkillId> {
        self.db
            .prepare_cached("SELECT id FROM skills WHERE name = ?")?
            .query_row([skill], |row| row.get(0))
            .optional()
    }

    /// The time from which both the skill's events and its hourly summaries are still kept.
    fn known_since(&self, id: SkillId) -> rusqlite::Result<Timestamp> {
        let sql = "SELECT max(coalesce((SELECT min(at) FROM events WHERE skill = ?1), 0),
                              coalesce((SELECT min(at) FROM hours WHERE skill = ?1), 0))";
        self.db.query_row(sql, [id], |row| row.get(0))
    }

    /// Newest first.
    fn events(&self, id: SkillId, limit: i32) -> rusqlite::Result<Vec<EventRow>> {
        let sql =
            "SELECT kind, body FROM events WHERE skill = ? ORDER BY at DESC, rowid DESC LIMIT ?";
        json_values(&self.db, sql, (id, limit))
    }

    /// Newest first, whether or not they have been rolled up.
    fn probes(&self, id: SkillId, since: Timestamp, limit: i32) -> rusqlite::Result<Vec<ProbeRow>> {
        let sql = "SELECT * FROM fresh WHERE skill = ?1 AND at >= ?2
                   UNION ALL SELECT * FROM probes WHERE skill = ?1 AND at >= ?2
                   ORDER BY at DESC LIMIT ?3";
        self.db
            .prepare(sql)?
            .query_map((id, since, limit), probe_row)?
            .collect()
    }
}
