//! Copes with a database that is corrupt, or on a disk that takes no writes.
//!
//! Neither may keep the daemon from running. As much state as can be read is kept, history is given
//! up, and a corrupt file is never deleted.

use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{StoredState, schema};
use crate::disk;

/// The tables that a daemon resumes from, as opposed to those of the history.
const STATE_TABLES: [&str; 5] = ["meta", "skills", "listings", "calls", "outbox"];

/// Whether SQLite found the file to be corrupt, as opposed to failing to read or write it.
pub(crate) fn is_corruption(error: &anyhow::Error) -> bool {
    let code = error
        .downcast_ref::<rusqlite::Error>()
        .and_then(rusqlite::Error::sqlite_error_code);
    matches!(
        code,
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    )
}

/// Renames the corrupt file, and gives a new database with what could still be read of the state.
pub(super) fn replace_corrupt(path: &Path, damage: &anyhow::Error) -> anyhow::Result<Connection> {
    if let Some(why) = path.parent().and_then(disk::why_unwritable) {
        anyhow::bail!("it is damaged ({damage}), and no new one can be made ({why})");
    }
    let aside = format!(
        "{}.damaged-{}",
        path.display(),
        chrono::Utc::now().format("%Y%m%dT%H%M%S%.3f")
    );
    std::fs::rename(path, &aside)?;
    for ending in ["-wal", "-shm"] {
        let _ = std::fs::rename(
            format!("{}{ending}", path.display()),
            format!("{aside}{ending}"),
        );
    }
    tracing::error!(
        "the state database is damaged ({damage}); it is kept as {aside}, and a new one is \
         started"
    );
    let mut db = schema::open(path)?;
    if let Ok(damaged) = Connection::open_with_flags(&aside, OpenFlags::SQLITE_OPEN_READ_ONLY) {
        let transaction = db.transaction()?;
        for table in STATE_TABLES {
            // Reading stops at a bad page, so each table is read from both ends.
            for order in ["ASC", "DESC"] {
                let _ = copy_rows(&damaged, &transaction, table, order);
            }
        }
        transaction.commit()?;
    }
    Ok(db)
}

/// Copies rows in the given order, until one cannot be read.
fn copy_rows(from: &Connection, to: &Connection, table: &str, order: &str) -> rusqlite::Result<()> {
    let key = if table == "meta" { "key" } else { "rowid" };
    let mut select = from.prepare(&format!("SELECT * FROM {table} ORDER BY {key} {order}"))?;
    let columns = select.column_count();
    let mut insert = to.prepare(&format!(
        "INSERT OR IGNORE INTO {table} VALUES ({})",
        vec!["?"; columns].join(", ")
    ))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let values = (0..columns).map(|column| row.get::<_, rusqlite::types::Value>(column));
        insert.execute(rusqlite::params_from_iter(
            values.collect::<Result<Vec<_>, _>>()?,
        ))?;
    }
    Ok(())
}

/// Loads the state without writing a byte. Reading the write-ahead log can need a write, so the
/// second attempt ignores the log. If that fails too, the daemon starts from nothing.
pub(super) fn load_read_only(path: &Path) -> anyhow::Result<StoredState> {
    let read = |options| {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let db = Connection::open_with_flags(uri(path, options), flags)?;
        schema::checked_format(&db)?;
        anyhow::Ok(StoredState::load(&db)?)
    };
    match read("mode=ro").or_else(|_| read("immutable=1")) {
        Err(error) if error.is::<rusqlite::Error>() => Ok(StoredState {
            epoch: 1,
            ..StoredState::default()
        }),
        loaded => loaded,
    }
}

fn uri(path: &Path, options: &str) -> String {
    format!(
        "file:{}?{options}",
        percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC)
    )
}
