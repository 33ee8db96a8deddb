//! Keeps a daemon's state and history in SQLite.
//!
//! `node` says what is to be stored, as [`StoreWrite`]s. They are queued, and written in batches on
//! one thread, so that nothing else waits for the disk. A disk that is full or damaged costs
//! history, but must never stop the daemon. This module decides nothing about skills or alerts.

mod hash_key;
pub(crate) mod history;
mod queue;
mod read;
mod recovery;
mod retention;
mod schema;
mod scrub;
mod shared_file;
mod snapshots;
mod summary;
mod time;
mod write;

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::future::BoxFuture;
pub(crate) use history::EventRow;
use queue::WriteQueue;
pub(crate) use read::StoredState;
use rusqlite::Connection;
pub(crate) use shared_file::with_shared_file;
use tokio::task::JoinHandle;

use crate::alert::OutboxStore;
use crate::check::HashKey;
use crate::disk;
pub(crate) use crate::node::ProbeRow;
use crate::node::StoreWrite;

const MAX_SYNC_WAIT: Duration = Duration::from_secs(5);

/// A handle to the database, for queueing writes. Its clones share one queue.
#[derive(Clone)]
pub(crate) struct Store {
    path: PathBuf,
    queue: Arc<WriteQueue>,
}

impl Store {
    /// Locks `state_dir`, opens or creates the database in it, and starts the writer's thread.
    ///
    /// Gives the handle, what the last run left, and the writer. That ends after [`Store::close`],
    /// once all is written, and holds the folder's lock until then.
    pub(crate) fn open(state_dir: &Path) -> anyhow::Result<(Self, StoredState, JoinHandle<()>)> {
        let cannot_use = || format!("cannot use {} as `state_dir`", state_dir.display());
        DirBuilder::new()
            .recursive(true)
            .mode(0o750)
            .create(state_dir)
            .with_context(cannot_use)?;
        let is_unwritable = disk::why_unwritable(state_dir).is_some();
        let lock_path = state_dir.join("lock");
        let lock = match File::create(&lock_path) {
            // A file that is open for reading can be locked too, and so can the folder.
            Err(_) if is_unwritable => File::open(&lock_path).or_else(|_| File::open(state_dir)),
            created => created,
        };
        let lock = lock.with_context(cannot_use)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "another skillwatch is running on {}; stop it, or use another `state_dir`",
                state_dir.display()
            ),
            locked => locked.with_context(cannot_use)?,
        }

        let path = state_dir.join("skillwatch.db");
        let load = |db: Connection| anyhow::Ok((StoredState::load(&db)?, Some(db)));
        let loaded = match schema::open(&path).and_then(load) {
            Err(error) if is_unwritable && error.is::<rusqlite::Error>() => {
                recovery::load_read_only(&path).map(|stored| (stored, None))
            }
            Err(error) if recovery::is_corruption(&error) => {
                recovery::replace_corrupt(&path, &error).and_then(load)
            }
            loaded => loaded,
        };
        let (stored, db) = loaded.with_context(|| format!("cannot open {}", path.display()))?;

        let store = Self {
            path,
            queue: Arc::default(),
        };
        store.write(StoreWrite::Epoch(stored.epoch));
        store.flush();
        let handle = store.clone();
        let writer = tokio::task::spawn_blocking(move || {
            handle.run_writer(db);
            drop(lock);
        });
        Ok((store, stored, writer))
    }

    /// The database file, for [`history::History::open`].
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The key with which values of replies are hashed before they are stored.
    pub(crate) fn hash_key(&self) -> HashKey {
        hash_key::load_or_create(&self.path)
    }

    /// Queues a write, which is made within a second.
    pub(crate) fn write(&self, write: StoreWrite) {
        self.queue.push([write]);
    }

    /// Queues writes for one transaction, so that a crash keeps all of them or none.
    pub(crate) fn write_atomically(&self, writes: Vec<StoreWrite>) {
        self.queue.push(writes);
    }

    /// Starts writing what is queued, without waiting for more.
    pub(crate) fn flush(&self) {
        self.queue.flush();
    }

    /// Ends once all that is queued now is on disk. A disk that is full or stuck holds it up only
    /// briefly, so that it delays no alert for long.
    pub(crate) fn synced(&self) -> impl Future<Output = ()> + use<> {
        let attempted = self.queue.add_waiter();
        self.flush();
        async { _ = tokio::time::timeout(MAX_SYNC_WAIT, attempted).await }
    }

    /// Why the last batch could not be written, if it could not.
    pub(crate) fn write_error(&self) -> Option<String> {
        self.queue.error()
    }

    /// Has the writer make one last batch, and end.
    pub(crate) fn close(&self) {
        self.queue.close();
    }

    /// The writer's loop. Writes that fail are compacted, and tried again with the next batch.
    fn run_writer(&self, mut db: Option<Connection>) {
        let mut unwritten = Vec::new();
        loop {
            let batch = self.queue.take_batch(&mut unwritten);
            match self.commit(&mut db, &unwritten) {
                Ok(()) => {
                    unwritten = Vec::new();
                    if self.queue.replace_error(None).is_some() {
                        tracing::info!("the state database can be written again");
                    }
                }
                Err(error) => {
                    queue::compact(&mut unwritten);
                    let error = format!("cannot write to {}: {error}", self.path.display());
                    if self.queue.replace_error(Some(error.clone())).is_none() {
                        tracing::error!(
                            "{error}; probing and publishing go on, but history is being lost"
                        );
                    }
                }
            }
            drop(batch.waiters);
            if batch.is_last {
                return;
            }
        }
    }

    /// Makes the writes in one transaction. A failure leaves `db` closed, so that the file is
    /// opened afresh the next time: the disk may have been repaired or mounted again by then.
    fn commit(&self, db: &mut Option<Connection>, writes: &[StoreWrite]) -> anyhow::Result<()> {
        let opened = match db.take() {
            Some(connection) => Ok(connection),
            None => schema::open(&self.path),
        };
        let connection = match opened.and_then(|connection| transact(connection, writes)) {
            Err(error) if recovery::is_corruption(&error) => {
                transact(recovery::replace_corrupt(&self.path, &error)?, writes)?
            }
            committed => committed?,
        };
        *db = Some(connection);
        Ok(())
    }
}

/// Gives the connection back only if the transaction was committed.
fn transact(mut db: Connection, writes: &[StoreWrite]) -> anyhow::Result<Connection> {
    let transaction = db.transaction()?;
    for write in writes {
        write::apply(&transaction, write)?;
    }
    transaction.commit()?;
    Ok(db)
}

impl OutboxStore for Store {
    fn remove(&self, key: String) {
        self.write(StoreWrite::NotificationDone(key));
    }

    fn synced(&self) -> BoxFuture<'_, ()> {
        Box::pin(Self::synced(self))
    }
}
