//! Keeps the uses of learned paths on disk, in one private file for each config.
//!
//! It is SQLite, so that several gateways can add to it at once. The file is opened each time, so
//! deleting it forgets everything, even while they run.

use std::path::{Path, PathBuf};

use anyhow::Context;
use rusqlite::{Connection, params};
use serde_json::json;

use super::config_key::config_key;
use crate::disk;
use crate::model::{Duration, Timestamp};
use crate::search::PathUse;
use crate::store::with_shared_file;

/// The version of the format, which is in the file's name.
const FORMAT: u32 = 1;
const SCHEMA: &str = "
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS uses (
        id INTEGER NOT NULL UNIQUE,
        best_match TEXT NOT NULL,
        steps TEXT NOT NULL,
        at INTEGER NOT NULL
    );
    CREATE INDEX IF NOT EXISTS by_best_match ON uses (best_match);";
/// Past this, the oldest uses are deleted.
const MAX_USES: u32 = 5000;
/// A search goes by so many of the latest uses, which bounds its time and lets habits change.
const MAX_USES_FOR_A_SEARCH: u32 = 200;
const RETENTION: Duration = Duration::from_days(90);

/// The paths of one config. Its methods block.
#[derive(Clone)]
pub(crate) struct PathStore {
    /// `None` if the user has no state folder.
    file: Option<PathBuf>,
}

impl PathStore {
    /// `config` is the file that the gateway is started with, or else what `--from` names.
    pub(crate) fn of(config: &Path) -> Self {
        let name = format!("{}-{FORMAT}.db", config_key(config));
        Self {
            file: disk::user_state_folder().map(|folder| folder.join("paths").join(name)),
        }
    }

    pub(crate) fn all_uses(&self, now: Timestamp) -> anyhow::Result<Vec<PathUse>> {
        self.read(None, MAX_USES, now)
    }

    /// The latest uses for requests that one of `skills` matched best.
    pub(super) fn uses_for(
        &self,
        skills: &[String],
        now: Timestamp,
    ) -> anyhow::Result<Vec<PathUse>> {
        self.read(Some(skills), MAX_USES_FOR_A_SEARCH, now)
    }

    /// Replaces or deletes the use that has this `id`.
    pub(super) fn write(&self, id: i64, used: Option<&PathUse>) -> anyhow::Result<()> {
        self.with_database(|database| {
            let Some(used) = used else {
                return database
                    .execute("DELETE FROM uses WHERE id = ?1", [id])
                    .map(drop);
            };
            let transaction = database.transaction()?;
            let steps = json!(used.steps).to_string();
            transaction.execute(
                "REPLACE INTO uses VALUES (?1, ?2, ?3, ?4)",
                params![id, used.best_match, steps, used.at.as_millis()],
            )?;
            transaction.execute(
                "DELETE FROM uses WHERE rowid <= (SELECT max(rowid) FROM uses) - ?1",
                [MAX_USES],
            )?;
            transaction.commit()
        })
    }

    fn read(
        &self,
        skills: Option<&[String]>,
        limit: u32,
        now: Timestamp,
    ) -> anyhow::Result<Vec<PathUse>> {
        if !self.file.as_deref().is_some_and(Path::exists) {
            return Ok(Vec::new());
        }
        let condition = match skills {
            Some(_) => "best_match IN (SELECT value FROM json_each(?1))",
            None => "?1 IS NULL",
        };
        let query = format!(
            "SELECT best_match, steps, at FROM uses WHERE {condition} AND at > ?2
             ORDER BY rowid DESC LIMIT ?3"
        );
        let skills = skills.map(|it| json!(it).to_string());
        let oldest = (now - RETENTION).as_millis();
        self.with_database(|database| {
            let mut select = database.prepare(&query)?;
            let mut rows = select.query(params![skills, oldest, limit])?;
            let mut uses = Vec::new();
            while let Some(row) = rows.next()? {
                if let Ok(steps) = serde_json::from_str(row.get_ref(1)?.as_str()?) {
                    uses.push(PathUse {
                        best_match: row.get(0)?,
                        steps,
                        at: Timestamp::from_millis(row.get(2)?),
                    });
                }
            }
            Ok(uses)
        })
    }

    /// Nothing waits for the disk to sync, so a power cut can damage the file. It is then deleted.
    fn with_database<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> anyhow::Result<T> {
        let file = self.file.as_deref().context("there is no home folder")?;
        with_shared_file(file, SCHEMA, work)
            .with_context(|| format!("cannot use {}", file.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_uses_go_and_a_damaged_file_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("paths.db");
        std::fs::write(&file, "not a database, though it is long enough").unwrap();
        let store = PathStore { file: Some(file) };
        let now = Timestamp::default();
        let used = PathUse {
            best_match: "a".into(),
            steps: Vec::new(),
            at: now,
        };
        assert!(store.write(0, Some(&used)).is_err());
        for id in [1, 2, 2] {
            store.write(id, Some(&used)).unwrap();
        }
        assert_eq!(store.uses_for(&["a".into()], now).unwrap().len(), 2);
        assert!(store.uses_for(&["b".into()], now).unwrap().is_empty());
        assert!(store.all_uses(now + RETENTION).unwrap().is_empty());

        let age = "UPDATE uses SET rowid = rowid + ?1 WHERE id = 2";
        let aged = store.with_database(|database| database.execute(age, [MAX_USES]));
        aged.unwrap();
        store.write(3, Some(&used)).unwrap();
        assert_eq!(store.all_uses(now).unwrap().len(), 2);
    }
}
