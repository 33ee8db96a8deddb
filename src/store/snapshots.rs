//! Reads back the snapshots of other nodes' skills, which a running daemon does not keep in memory.
//!
//! They are needed only when NATS has lost them or is out of reach. A disk that fails or is stuck
//! costs those snapshots, and holds the skills up only briefly.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde_json::value::RawValue;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Store;
use crate::fleet::StoredSkillState;
use crate::node::RawSnapshot;

const MAX_READ_WAIT: Duration = Duration::from_secs(5);

impl Store {
    /// Gives an answer for each of `skills`, once all earlier writes have been attempted.
    pub(crate) fn read_snapshots(
        &self,
        skills: Vec<Arc<str>>,
    ) -> impl Future<Output = Vec<StoredSkillState<RawSnapshot>>> + use<> {
        let path = self.path.clone();
        let synced = self.synced();
        async move {
            synced.await;
            let names = skills.clone();
            let reading = spawn_blocking(move || read(&path, &names));
            let read = async { timeout(MAX_READ_WAIT, reading).await?? };
            let snapshots = read.await.unwrap_or_else(|error| {
                tracing::warn!("the stored states of other nodes' skills cannot be read: {error}");
                Vec::new()
            });
            let mut snapshots = snapshots.into_iter();
            let answer = |skill| StoredSkillState {
                skill,
                state: snapshots.next().flatten(),
            };
            skills.into_iter().map(answer).collect()
        }
    }
}

fn read(path: &Path, skills: &[Arc<str>]) -> anyhow::Result<Vec<Option<RawSnapshot>>> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut statement = db.prepare(
        "SELECT state, learned FROM skills WHERE name = ? AND state NOT NULL AND learned NOT NULL",
    )?;
    let mut snapshots = Vec::new();
    for skill in skills {
        let row: Option<(String, String)> = statement
            .query_row([&**skill], |row| row.try_into())
            .optional()?;
        snapshots.push(row.and_then(|(state, learned)| {
            Some(RawSnapshot {
                state: RawValue::from_string(state).ok()?,
                learned: RawValue::from_string(learned).ok()?,
            })
        }));
    }
    Ok(snapshots)
}
