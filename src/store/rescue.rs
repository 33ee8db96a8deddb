//! A database that is damaged, or on a disk that takes no writes. Neither keeps the daemon from running.

use std::io::{ErrorKind, Write};
use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{Saved, format};

/// What a daemon goes on from, as opposed to history.
const STATE_TABLES: [&str; 5] = ["meta", "skills", "listings", "calls", "outbox"];
/// SQLite needs about this much to open a database.
const ROOM_BYTES: usize = 256 << 10;

pub fn is_damage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<rusqlite::Error>().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// Why the folder takes no writes, if it is full or read-only. Other causes are for the user to mend before a start.
pub fn blockage(folder: &Path) -> Option<ErrorKind> {
    let kind = tempfile::tempfile_in(folder).and_then(|mut file| file.write_all(&vec![0; ROOM_BYTES])).err()?.kind();
    matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::ReadOnlyFilesystem).then_some(kind)
}

/// Renames it, and gives a new one with what could still be read of the state.
pub fn set_aside(path: &Path, damage: &anyhow::Error) -> anyhow::Result<Connection> {
    let aside = format!("{}.damaged-{}", path.display(), chrono::Utc::now().format("%Y%m%dT%H%M%S%.3f"));
    std::fs::rename(path, &aside)?;
    for ending in ["-wal", "-shm"] {
        let _ = std::fs::rename(format!("{}{ending}", path.display()), format!("{aside}{ending}"));
    }
    tracing::error!("the state database is damaged ({damage}); it is kept as {aside}, and a new one is started");
    let db = format::open(path)?;
    if db.execute("ATTACH ? AS damaged", [uri(aside.as_ref(), "mode=ro")]).is_ok() {
        for table in STATE_TABLES {
            let _ = db.execute(&format!("INSERT INTO main.{table} SELECT * FROM damaged.{table}"), []);
        }
        db.execute("DETACH damaged", [])?;
    }
    Ok(db)
}

/// Without writing a byte. The second way leaves out the write-ahead log, which cannot always be read like that.
pub fn read_only(path: &Path) -> anyhow::Result<Saved> {
    let read = |options| {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let db = Connection::open_with_flags(uri(path, options), flags)?;
        format::steps_due(&db)?;
        anyhow::Ok(Saved::load(&db)?)
    };
    match read("mode=ro").or_else(|_| read("immutable=1")) {
        Err(error) if error.is::<rusqlite::Error>() => Ok(Saved { epoch: 1, ..Saved::default() }),
        saved => saved,
    }
}

fn uri(path: &Path, options: &str) -> String {
    format!("file:{}?{options}", percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC))
}
