//! The state database's tables, and how a file is opened.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use rusqlite::{Connection, ErrorCode};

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

/// Opens the database, or creates it. A damaged one is set aside, never overwritten.
pub fn open(path: &Path) -> anyhow::Result<Connection> {
    let is_damaged = |error: &anyhow::Error| {
        let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
        matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
    };
    let opened = match open_and_migrate(path) {
        Err(error) if is_damaged(&error) => {
            let aside = format!("{}.damaged-{}", path.display(), chrono::Utc::now().format("%Y%m%dT%H%M%S%.3f"));
            std::fs::rename(path, &aside)?;
            for ending in ["-wal", "-shm"] {
                let _ = std::fs::rename(format!("{}{ending}", path.display()), format!("{aside}{ending}"));
            }
            tracing::error!("the state database is damaged ({error}); it is kept as {aside}, and a new one is started");
            open_and_migrate(path)
        }
        other => other,
    };
    opened.with_context(|| format!("cannot open {}", path.display()))
}

fn open_and_migrate(path: &Path) -> anyhow::Result<Connection> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(2))?;
    let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let Some(steps) = MIGRATIONS.get(format as usize..) else {
        bail!(
            "a newer skillwatch wrote it (format {format}, and this one reads up to {}); upgrade, or use another `state_dir`",
            MIGRATIONS.len()
        );
    };
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")?;
    if !steps.is_empty() {
        let transaction = connection.transaction()?;
        steps.iter().try_for_each(|step| transaction.execute_batch(step))?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        transaction.commit()?;
    }
    Ok(connection)
}
