//! Everything that is read from the database.

use std::collections::HashMap;
use std::path::Path;

use rusqlite::{Connection, OpenFlags, OptionalExtension, Params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::alert::{Mail, Told};
use crate::engine::State;
use crate::probe::{Calls, Learned};
use crate::registry::Known;
use crate::wire::{Change, Record};

/// What the last run left.
#[derive(Default)]
pub struct Saved {
    /// Higher at each start.
    pub epoch: u64,
    pub states: HashMap<String, State>,
    pub learned: HashMap<String, Learned>,
    pub listings: HashMap<String, Known>,
    pub calls: HashMap<String, Calls>,
    pub told: Told,
    pub outbox: Vec<Mail>,
}

impl Saved {
    pub(super) fn load(db: &Connection) -> rusqlite::Result<Self> {
        let last_epoch: Option<u32> =
            db.query_row("SELECT value FROM meta WHERE key = 'epoch'", [], |row| row.get(0)).optional()?;
        let epoch = last_epoch.unwrap_or(0) + 1;
        db.execute("REPLACE INTO meta VALUES ('epoch', ?)", [epoch])?;
        Ok(Self {
            epoch: epoch.into(),
            states: named(db, "SELECT name, state FROM skills WHERE state NOT NULL", [])?.collect(),
            learned: named(db, "SELECT name, learned FROM skills WHERE learned NOT NULL", [])?.collect(),
            listings: named(db, "SELECT source, known FROM listings", [])?.collect(),
            calls: named(db, "SELECT scope, slots FROM calls", [])?.collect(),
            told: named(db, "SELECT key, value FROM meta WHERE key = 'told'", [])?
                .next()
                .map(|(_, told)| told)
                .unwrap_or_default(),
            outbox: named(db, "SELECT id, mail FROM outbox ORDER BY rowid", [])?.map(|(_, mail)| mail).collect(),
        })
    }
}

/// Rows of a name and a JSON value.
fn named<T: DeserializeOwned>(
    db: &Connection,
    sql: &str,
    params: impl Params,
) -> rusqlite::Result<std::vec::IntoIter<(String, T)>> {
    let mut statement = db.prepare(sql)?;
    let mut rows = statement.query(params)?;
    let mut found = Vec::new();
    while let Some(row) = rows.next()? {
        let (name, text): (String, String) = (row.get(0)?, row.get(1)?);
        match serde_json::from_str(&text) {
            Ok(value) => found.push((name, value)),
            Err(error) => tracing::warn!("what was stored for {name} cannot be read, and is left out: {error}"),
        }
    }
    Ok(found.into_iter())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbeRow {
    pub at: i64,
    pub outcome: String,
    pub latency_ms: Option<f64>,
    pub message: Option<String>,
}

/// A change of status, or a drift.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventRow {
    #[serde(flatten)]
    pub record: Record,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted_at: Option<chrono::DateTime<chrono::Utc>>,
}

/// The latest of a skill's past, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub events: Vec<EventRow>,
    pub probes: Vec<ProbeRow>,
}

impl History {
    /// Blocks. It has a connection of its own, so it holds up no write.
    pub fn read(path: &Path, skill: &str) -> rusqlite::Result<Self> {
        let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let of_skill = "WHERE skill = (SELECT id FROM skills WHERE name = ?) ORDER BY at DESC";
        let events = named(&db, &format!("SELECT kind, body FROM events {of_skill}, rowid DESC LIMIT 20"), [skill])?;
        let mut probes =
            db.prepare(&format!("SELECT at, outcome, latency_ms, message FROM probes {of_skill} LIMIT 60"))?;
        let probe = |row: &rusqlite::Row| {
            Ok(ProbeRow { at: row.get(0)?, outcome: row.get(1)?, latency_ms: row.get(2)?, message: row.get(3)? })
        };
        let probes = probes.query_map([skill], probe)?.collect::<Result<_, _>>()?;
        Ok(Self { events: events.map(|(_, event)| event).collect(), probes })
    }
}
