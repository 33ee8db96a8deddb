//! Keeps the vectors of skills on disk, by a hash of the model and the text.
//!
//! It is SQLite, so that several gateways and commands can add to it at once. A search works the
//! same without it, so failures are only logged.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, params};
use sha2::{Digest, Sha256};

use crate::repeats::RepeatFilter;
use crate::search::Vector;
use crate::store::with_shared_file;

/// The number is the version of the format.
const FILE_NAME: &str = "embeddings-1.db";
/// Past this, the oldest vectors are deleted.
const MAX_VECTORS: u32 = 300_000;
const SCHEMA: &str =
    "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)";

#[derive(Clone)]
pub(super) struct VectorCache {
    path: Option<PathBuf>,
    /// Has hashed the model's id, and is continued with each text.
    hasher: Sha256,
    errors: Arc<RepeatFilter>,
}

impl VectorCache {
    pub(super) fn new(folder: Option<&Path>, model_id: &str) -> Self {
        Self {
            path: folder.map(|folder| folder.join(FILE_NAME)),
            errors: Arc::default(),
            hasher: Sha256::new_with_prefix(format!("{model_id}\n")),
        }
    }

    /// The vector of each text, where there is one.
    pub(super) async fn read(&self, texts: &[&str]) -> Vec<Option<Vector>> {
        let keys = self.keys(texts);
        let reading = self.with_database(move |database| {
            let transaction = database.transaction()?;
            let mut select = transaction.prepare("SELECT vector FROM vectors WHERE key = ?1")?;
            let read_one = |key| {
                select
                    .query_row([key], |row| Ok(decode(row.get_ref(0)?.as_blob()?)))
                    .optional()
            };
            keys.into_iter().map(read_one).collect()
        });
        reading.await.unwrap_or_else(|| vec![None; texts.len()])
    }

    pub(super) async fn write(&self, texts: &[&str], vectors: &[Vector]) {
        let rows: Vec<_> = self
            .keys(texts)
            .into_iter()
            .zip(vectors.iter().map(encode))
            .collect();
        let writing = self.with_database(move |database| {
            let transaction = database.transaction()?;
            for (key, vector) in rows {
                transaction
                    .execute("REPLACE INTO vectors VALUES (?1, ?2)", params![key, vector])?;
            }
            let prune = "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?1";
            transaction.execute(prune, [MAX_VECTORS])?;
            transaction.commit()
        });
        writing.await;
    }

    fn keys(&self, texts: &[&str]) -> Vec<[u8; 32]> {
        let key = |text| self.hasher.clone().chain_update(text).finalize().into();
        texts.iter().map(key).collect()
    }

    async fn with_database<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Option<T> {
        let path = self.path.clone()?;
        let errors = self.errors.clone();
        let task = tokio::task::spawn_blocking(move || {
            with_shared_file(&path, SCHEMA, work).inspect_err(|error| {
                if errors.is_new(&error.to_string()) {
                    tracing::warn!("cannot keep embeddings in {}: {error}", path.display());
                }
            })
        });
        task.await.ok()?.ok()
    }
}

fn encode(vector: &Vector) -> Vec<u8> {
    vector
        .values()
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}

fn decode(bytes: &[u8]) -> Vector {
    let values = bytes.as_chunks().0.iter();
    Vector::normalized(values.map(|bytes| f32::from_le_bytes(*bytes)).collect())
}
