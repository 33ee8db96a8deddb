//! The SQL for each kind of [`StoreWrite`].
//!
//! It runs on the writer's thread, inside a transaction that the caller begins and commits.

use std::ops::Range;

use chrono::DateTime;
use rusqlite::{Connection, OptionalExtension, Params, params};
use serde::Serialize;

use super::retention;
use crate::model::Timestamp;
use crate::node::{ProbeRow, StoreWrite};
use crate::wire::{Record, Status};

/// Makes one write.
pub(super) fn apply(db: &Connection, write: &StoreWrite) -> rusqlite::Result<()> {
    match write {
        StoreWrite::Skill(name, snapshot) => {
            save_skill(db, name, &json(&snapshot.state), &json(&snapshot.learned))
        }
        StoreWrite::PeerSkill(name, snapshot) => {
            save_skill(db, name, snapshot.state.get(), snapshot.learned.get())
        }
        StoreWrite::ForgetSkill(name) => {
            let sql = "UPDATE skills SET state = NULL, learned = NULL WHERE name = ?";
            execute(db, sql, params![name])
        }
        StoreWrite::Listing(source, Some(list)) => execute(
            db,
            "REPLACE INTO listings VALUES (?, ?)",
            params![source, json(list)],
        ),
        StoreWrite::Listing(source, None) => {
            execute(db, "DELETE FROM listings WHERE source = ?", params![source])
        }
        StoreWrite::Calls(scope, calls) => execute(
            db,
            "REPLACE INTO calls VALUES (?, ?)",
            params![scope, json(calls)],
        ),
        StoreWrite::Probe(name, probe) => add_probe(db, name, probe),
        StoreWrite::Status(record) => add_event(db, record, "status", &json(record)),
        StoreWrite::StatusIfChanged(record) => add_status_if_changed(db, record),
        StoreWrite::Drift(drift) => add_event(db, &drift.record, "drift", &json(drift)),
        StoreWrite::DriftAccepted(name, at) => mark_drift_accepted(db, name, *at),
        StoreWrite::ReroutesAccepted(name, open) => mark_reroutes_accepted(db, name, open),
        StoreWrite::Alerts { notifications, log } => {
            for notification in notifications {
                let sql = "INSERT OR IGNORE INTO outbox VALUES (?, ?)";
                execute(db, sql, params![notification.key(), json(notification)])?;
            }
            match log {
                Some(log) => execute(
                    db,
                    "REPLACE INTO meta VALUES ('told', ?)",
                    params![json(log)],
                ),
                None => Ok(()),
            }
        }
        StoreWrite::NotificationDone(key) => {
            execute(db, "DELETE FROM outbox WHERE id = ?", params![key])
        }
        StoreWrite::Uptime(run) => execute(
            db,
            "REPLACE INTO runs VALUES (?, ?)",
            params![run.start, run.end],
        ),
        StoreWrite::HasPeers(has_peers) => execute(
            db,
            "REPLACE INTO meta VALUES ('has_peers', ?)",
            params![has_peers],
        ),
        StoreWrite::Epoch(epoch) => execute(
            db,
            "REPLACE INTO meta VALUES ('epoch', ?)",
            params![epoch.cast_signed()],
        ),
        StoreWrite::RollUp => retention::roll_up(db),
        StoreWrite::Prune(now, limits) => retention::prune(db, *now, limits),
    }
}

fn save_skill(db: &Connection, name: &str, state: &str, learned: &str) -> rusqlite::Result<()> {
    let sql = "UPDATE skills SET state = ?, learned = ? WHERE id = ?";
    execute(db, sql, params![state, learned, skill_id(db, name)?])
}

fn add_probe(db: &Connection, name: &str, probe: &ProbeRow) -> rusqlite::Result<()> {
    let skill = skill_id(db, name)?;
    let at = Timestamp::from(probe.at);
    let values = params![
        skill,
        at,
        probe.outcome.as_str(),
        probe.latency_ms,
        probe.score,
        probe.message
    ];
    execute(db, "INSERT INTO fresh VALUES (?, ?, ?, ?, ?, ?)", values)
}

fn add_event(db: &Connection, record: &Record, kind: &str, body: &str) -> rusqlite::Result<()> {
    let skill = skill_id(db, &record.skill)?;
    let values = params![
        skill,
        Timestamp::from(record.at),
        kind,
        record.status.to_string(),
        body
    ];
    execute(db, "INSERT INTO events VALUES (?, ?, ?, ?, ?)", values)
}

/// The event is dated to when the status began, but not before the last event, since the clocks of
/// two nodes can differ.
fn add_status_if_changed(db: &Connection, record: &Record) -> rusqlite::Result<()> {
    let sql = "SELECT at, status FROM events WHERE skill = ? AND kind = 'status'
               ORDER BY at DESC, rowid DESC";
    let (last_at, last_status): (Timestamp, String) = db
        .prepare_cached(sql)?
        .query_row([skill_id(db, &record.skill)?], |row| row.try_into())
        .optional()?
        .unwrap_or((Timestamp::EPOCH, Status::Unknown.to_string()));
    if last_status == record.status.to_string() {
        return Ok(());
    }
    let record = Record {
        at: record.since.max(last_at.to_datetime()),
        ..record.clone()
    };
    add_event(db, &record, "status", &json(&record))
}

/// Marks every breaking drift since the skill was last normal.
fn mark_drift_accepted(db: &Connection, name: &str, at: Timestamp) -> rusqlite::Result<()> {
    let sql = "
        UPDATE events SET body = json_set(body, '$.accepted_at', ?2)
        WHERE skill = ?1 AND kind = 'drift' AND status IN ('degraded', 'faulty')
          AND body ->> 'accepted_at' IS NULL
          AND at >= (SELECT coalesce(max(at), 0) FROM events
                     WHERE skill = ?1 AND kind = 'status' AND status = 'normal')";
    execute(db, sql, params![skill_id(db, name)?, json_time(at)])
}

fn mark_reroutes_accepted(
    db: &Connection,
    name: &str,
    open: &Range<Timestamp>,
) -> rusqlite::Result<()> {
    let sql = "
        UPDATE events SET body = json_set(body, '$.accepted_at', ?2)
        WHERE skill = ?1 AND kind = 'drift' AND at >= ?3
          AND body ->> '$.changes[0].kind' = 'routing' AND body ->> 'accepted_at' IS NULL";
    let values = params![skill_id(db, name)?, json_time(open.end), open.start];
    execute(db, sql, values)
}

/// A time as it is written in JSON, without the quotes.
fn json_time(at: Timestamp) -> String {
    let quoted = json(&DateTime::from_timestamp_millis(at.as_millis()));
    quoted.trim_matches('"').to_owned()
}

/// The number that stands for a skill in the other tables. A new name is given one.
fn skill_id(db: &Connection, name: &str) -> rusqlite::Result<i64> {
    let found = db
        .prepare_cached("SELECT id FROM skills WHERE name = ?")?
        .query_row([name], |row| row.get(0))
        .optional()?;
    match found {
        Some(id) => Ok(id),
        None => db
            .prepare_cached("INSERT INTO skills (name) VALUES (?)")?
            .insert([name]),
    }
}

fn execute(db: &Connection, sql: &str, values: impl Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(values)?;
    Ok(())
}

/// The stored types have only string keys, so serializing them cannot fail.
fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
