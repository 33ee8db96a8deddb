//! Opens a private SQLite file that several processes add to, and that can be done without.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;

use super::recovery::is_corruption;
use crate::disk;

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs `schema` and then `work` on the database in `file`, which is made if it is missing. A
/// damaged file gives an error and is deleted, so that the next use starts afresh. It blocks.
pub(crate) fn with_shared_file<T>(
    file: &Path,
    schema: &str,
    work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
) -> anyhow::Result<T> {
    let result = open(file, schema).and_then(|mut database| Ok(work(&mut database)?));
    if result.as_ref().is_err_and(is_corruption) {
        let _ = fs::remove_file(file);
    }
    result
}

fn open(file: &Path, schema: &str) -> anyhow::Result<Connection> {
    if !file.exists() {
        disk::create_private_parent(file)?;
        OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(file)?;
    }
    let database = Connection::open(file)?;
    database.busy_timeout(BUSY_TIMEOUT)?;
    database.execute_batch(schema)?;
    Ok(database)
}
