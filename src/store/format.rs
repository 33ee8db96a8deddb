//! The state database's tables, and how a file is opened.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use rusqlite::Connection;

/// Step n takes a database from format n to n + 1. A released step is never edited.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE meta (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID;
    CREATE TABLE skills (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, state TEXT, learned TEXT);
    CREATE TABLE listings (source TEXT PRIMARY KEY, known TEXT NOT NULL);
    CREATE TABLE calls (scope TEXT PRIMARY KEY, slots TEXT NOT NULL);
    CREATE TABLE fresh (skill INTEGER NOT NULL, at INTEGER NOT NULL, outcome TEXT NOT NULL, latency_ms REAL, score INTEGER, message TEXT);
    CREATE TABLE probes (
        skill INTEGER NOT NULL, at INTEGER NOT NULL, outcome TEXT NOT NULL, latency_ms REAL, score INTEGER, message TEXT,
        PRIMARY KEY (skill, at)
    ) WITHOUT ROWID;
    CREATE TABLE hours (
        skill INTEGER NOT NULL, at INTEGER NOT NULL, probes INTEGER NOT NULL, failures INTEGER NOT NULL,
        score_sum INTEGER NOT NULL, scored INTEGER NOT NULL, latencies BLOB NOT NULL,
        PRIMARY KEY (skill, at)
    ) WITHOUT ROWID;
    CREATE TABLE events (
        skill INTEGER NOT NULL, at INTEGER NOT NULL, kind TEXT NOT NULL, status TEXT NOT NULL, body TEXT NOT NULL
    );
    CREATE TABLE runs (started INTEGER PRIMARY KEY, seen INTEGER NOT NULL);
    CREATE INDEX events_of_skill ON events (skill, at);
    CREATE TABLE outbox (id TEXT NOT NULL UNIQUE, mail TEXT NOT NULL);
"];

/// Opens the database, or creates it.
pub fn open(path: &Path) -> anyhow::Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(2))?;
    let steps = steps_due(&connection)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1000; PRAGMA journal_size_limit = 8000000;")?;
    if !steps.is_empty() {
        let transaction = connection.transaction()?;
        steps.iter().try_for_each(|step| transaction.execute_batch(step))?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        transaction.commit()?;
    }
    Ok(connection)
}

/// The migrations that it still needs. A newer format is an error.
pub fn steps_due(db: &Connection) -> anyhow::Result<&'static [&'static str]> {
    let format: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let newest = MIGRATIONS.len();
    MIGRATIONS.get(format as usize..).with_context(|| {
        format!("a newer skillwatch wrote it (format {format}, and this one reads up to {newest}); upgrade, or use another `state_dir`")
    })
}
