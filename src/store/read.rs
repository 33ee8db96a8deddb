//! Reads the state that a daemon resumes from, and the kinds of row that several modules need.
//!
//! A value that cannot be parsed is left out with a warning, so that it does not stop the start.

use std::collections::HashMap;

use rusqlite::{Connection, OptionalExtension, Params, Row};
use serde::de::DeserializeOwned;

use crate::alert::OutboxMessage;
use crate::model::Timestamp;
use crate::node::{ProbeRow, SavedState};
use crate::probe::CallCounts;

/// What the last run left.
#[derive(Default)]
pub(crate) struct StoredState {
    /// The number of this start, which is higher than that of any before.
    pub epoch: u64,
    pub node: SavedState,
    /// The calls counted against each `max_calls_per_day`, by scope.
    pub calls: HashMap<String, CallCounts>,
    /// The notifications that were not delivered, oldest first.
    pub outbox: Vec<OutboxMessage>,
}

impl StoredState {
    pub(super) fn load(db: &Connection) -> rusqlite::Result<Self> {
        let epoch = meta_number(db, "epoch")?.unwrap_or(0) + 1;
        let node = SavedState {
            had_peers: meta_number(db, "has_peers")? == Some(1),
            // A history that cannot be read is no reason not to start.
            last_alive: db
                .query_row("SELECT max(seen) FROM runs", [], |row| row.get(0))
                .unwrap_or_default(),
            states: json_map(db, "SELECT name, state FROM skills WHERE state NOT NULL")?,
            learned: json_map(
                db,
                "SELECT name, learned FROM skills WHERE learned NOT NULL",
            )?,
            listings: json_map(db, "SELECT source, known FROM listings")?,
            alert_log: json_values(db, "SELECT key, value FROM meta WHERE key = 'told'", [])?
                .pop()
                .unwrap_or_default(),
        };
        Ok(Self {
            epoch: epoch.into(),
            node,
            calls: json_map(db, "SELECT scope, slots FROM calls")?,
            outbox: json_values(db, "SELECT id, mail FROM outbox ORDER BY rowid", [])?,
        })
    }
}

fn meta_number(db: &Connection, key: &str) -> rusqlite::Result<Option<u32>> {
    db.query_row("SELECT value FROM meta WHERE key = ?", [key], |row| {
        row.get(0)
    })
    .optional()
}

/// Runs a query whose columns are a name and a JSON value, and gives the values by name.
pub(super) fn json_map<T: DeserializeOwned>(
    db: &Connection,
    sql: &str,
) -> rusqlite::Result<HashMap<String, T>> {
    Ok(json_rows(db, sql, [])?.into_iter().collect())
}

/// Runs a query whose columns are a name and a JSON value, and gives the values in order.
pub(super) fn json_values<T: DeserializeOwned>(
    db: &Connection,
    sql: &str,
    params: impl Params,
) -> rusqlite::Result<Vec<T>> {
    let rows = json_rows(db, sql, params)?;
    Ok(rows.into_iter().map(|(_, value)| value).collect())
}

fn json_rows<T: DeserializeOwned>(
    db: &Connection,
    sql: &str,
    params: impl Params,
) -> rusqlite::Result<Vec<(String, T)>> {
    let mut statement = db.prepare(sql)?;
    let mut rows = statement.query(params)?;
    let mut found = Vec::new();
    while let Some(row) = rows.next()? {
        let name: String = row.get(0)?;
        let text: String = row.get(1)?;
        match serde_json::from_str(&text) {
            Ok(value) => found.push((name, value)),
            Err(error) => {
                tracing::warn!(
                    "what was stored for {name} cannot be read, and is left out: {error}"
                );
            }
        }
    }
    Ok(found)
}

/// Reads a row of the table `fresh` or `probes`, which have the same columns.
pub(super) fn probe_row(row: &Row) -> rusqlite::Result<ProbeRow> {
    Ok(ProbeRow {
        at: row.get::<_, Timestamp>(1)?.to_datetime(),
        outcome: row.get_ref(2)?.as_str()?.into(),
        latency_ms: row.get(3)?,
        score: row.get(4)?,
        message: row.get(5)?,
    })
}
