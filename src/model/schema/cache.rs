//! Compiles each distinct schema once, however many skills have it.
//!
//! There are two levels. A [`SchemaCache`] lasts while a set of skills is built. Schemas that
//! sources declare are also kept for the whole process, so that a list that has changed has only
//! its new schemas compiled. How to compile is in `compile`.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use serde_json::Value;

use super::compile::{Author, SchemaError, compile};
use super::{FormatPolicy, Schema};
use crate::limits::worker::ReusedWorker;

/// The time that compiling a source's schema may take.
const COMPILE_TIMEOUT: Duration = Duration::from_secs(2);
/// When this many errors are kept, they are all forgotten.
const MAX_CACHED_ERRORS: usize = 10_000;

type CompileResult = Result<Arc<Schema>, SchemaError>;

/// Compiles schemas, and gives the same [`Schema`] for equal ones.
#[derive(Default)]
pub struct SchemaCache {
    /// Keyed by the schema as text, which takes a tenth of the memory of its tree.
    compiled: HashMap<(FormatPolicy, Author, String), CompileResult>,
    worker: ReusedWorker,
}

impl SchemaCache {
    /// Compiles a schema that the user wrote. Any flaw in it is an error, as the user can fix it.
    pub fn compile(
        &mut self,
        written: &Value,
        formats: FormatPolicy,
    ) -> Result<Arc<Schema>, SchemaError> {
        self.compile_once(written, formats, Author::User)
    }

    /// Compiles a schema that a source declares. A pattern in it that cannot be read is left out.
    pub fn compile_declared(
        &mut self,
        written: &Value,
        formats: FormatPolicy,
    ) -> Result<Arc<Schema>, SchemaError> {
        self.compile_once(written, formats, Author::Source)
    }

    fn compile_once(
        &mut self,
        written: &Value,
        formats: FormatPolicy,
        author: Author,
    ) -> Result<Arc<Schema>, SchemaError> {
        let key = (
            formats,
            author,
            serde_json::to_string(written).unwrap_or_default(),
        );
        if let Some(compiled) = self.compiled.get(&key) {
            return compiled.clone();
        }
        let compiled = match author {
            Author::User => compile(written, formats, author).map(Arc::new),
            Author::Source => compile_shared(written, &key.2, formats, &mut self.worker),
        };
        self.compiled.insert(key, compiled.clone());
        compiled
    }
}

/// The schemas that sources have declared, for the whole process, by a hash of each.
#[derive(Default)]
struct SharedCache {
    hasher: RandomState,
    /// The references are weak, so a schema is freed when no skill uses it.
    schemas: HashMap<u64, Result<Weak<Schema>, SchemaError>>,
    /// The number of entries that the last sweep left.
    len_after_sweep: usize,
}

impl SharedCache {
    fn lock() -> MutexGuard<'static, Self> {
        static CACHE: LazyLock<Mutex<SharedCache>> = LazyLock::new(Mutex::default);
        CACHE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn get(&self, hash: u64) -> Option<CompileResult> {
        match self.schemas.get(&hash)? {
            Ok(schema) => schema.upgrade().map(Ok),
            Err(error) => Some(Err(error.clone())),
        }
    }

    fn insert(&mut self, hash: u64, compiled: &CompileResult) {
        // Sweeping only when the map has doubled keeps the amortized cost of an insert constant.
        if self.schemas.len() > 2 * self.len_after_sweep {
            self.sweep();
        }
        let entry = compiled.as_ref().map(Arc::downgrade).map_err(Clone::clone);
        self.schemas.insert(hash, entry);
    }

    /// Drops the entries of schemas that have been freed, and the errors if there are too many.
    fn sweep(&mut self) {
        let errors = self.schemas.values().filter(|entry| entry.is_err()).count();
        self.schemas.retain(|_, entry| match entry {
            Ok(schema) => schema.strong_count() > 0,
            Err(_) => errors < MAX_CACHED_ERRORS,
        });
        self.len_after_sweep = self.schemas.len();
    }
}

/// Compiles a source's schema, unless the process already has it. Compiling cannot be interrupted,
/// so it runs on a thread that can be left behind. The lock is not held meanwhile.
fn compile_shared(
    written: &Value,
    text: &str,
    formats: FormatPolicy,
    worker: &mut ReusedWorker,
) -> CompileResult {
    let hasher = SharedCache::lock().hasher.clone();
    let hash = hasher.hash_one((text, formats));
    if let Some(cached) = SharedCache::lock().get(hash) {
        return cached;
    }
    let owned = written.clone();
    let finished = worker.run_with_timeout(COMPILE_TIMEOUT, move || {
        compile(&owned, formats, Author::Source)
    });
    let compiled = match finished {
        Some(compiled) => compiled.map(Arc::new),
        None => Err(SchemaError::at_root(
            "it takes too long to compile; simplify it",
        )),
    };
    SharedCache::lock().insert(hash, &compiled);
    compiled
}
