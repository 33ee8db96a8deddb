//! Remembers what a load has read, so that a rotated `${file:…}` can be applied alone.
//!
//! The registry is then built again from the config and the probe files as they were, and not as
//! they are on disk, where somebody may be halfway through an edit. Secret files are compared by
//! content, since a swapped symbolic link or a quick rewrite can leave the size and time the same.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files;
use crate::config::{ClientConfigRef, Settings};
use crate::model::{FileLine, Secrets};

/// How many earlier values of each file are still redacted. A skill may echo an old one.
const MAX_RETIRED_VALUES: usize = 8;

/// The text of secret files, by their paths.
pub(crate) type SecretTexts = BTreeMap<PathBuf, String>;

/// The files that one registry was built from.
#[derive(Clone, Default)]
pub(crate) struct FileSnapshot {
    /// `None` for a config that is not in a file.
    pub(super) config: Option<SourceText>,
    pub(super) probe_files: Vec<SourceText>,
    /// A client config that the command line adds to the config's own sources.
    added_import: Option<PathBuf>,
    /// Each `${file:…}`, with no text if it could not be read.
    secrets: BTreeMap<PathBuf, Option<String>>,
    /// What each held before, newest first.
    retired: BTreeMap<PathBuf, VecDeque<String>>,
}

/// A config or a probe file.
#[derive(Clone)]
pub(super) struct SourceText {
    pub path: PathBuf,
    /// As it was read, since an `Arc<str>` would be a second copy.
    pub text: Arc<String>,
}

/// How the secret files on disk differ from a snapshot.
#[derive(Default, PartialEq)]
pub(crate) struct SecretChanges {
    pub rotated: SecretTexts,
    /// A file that had a value, and is now empty or cannot be read.
    pub unavailable: Option<PathBuf>,
}

impl FileSnapshot {
    /// What to load after, so that the servers of the client config at `path` are imported too.
    pub(crate) fn importing(path: &Path) -> Self {
        Self {
            added_import: Some(path.to_owned()),
            ..Self::default()
        }
    }

    /// `None` for a config that is not in a file.
    pub(crate) fn config_path(&self) -> Option<&Path> {
        Some(&self.config.as_ref()?.path)
    }

    /// Adds the client config from [`Self::importing`], unless `settings` import it already.
    pub(super) fn add_import_to(&self, settings: &mut Settings) {
        let Some(path) = &self.added_import else {
            return;
        };
        let configs = &mut settings.sources.client_configs;
        let file = path.canonicalize().ok();
        let is_same = |config: &ClientConfigRef| config.path.canonicalize().ok() == file;
        if file.is_some() && configs.iter().any(is_same) {
            return;
        }
        configs.push(ClientConfigRef {
            name: "client".into(),
            place: FileLine::start_of(path),
            path: path.clone(),
            is_enabled: true,
            assume_reads: None,
        });
    }

    pub(crate) fn has_secrets(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// Reads every secret file again.
    pub(crate) fn find_changes(&self) -> SecretChanges {
        let mut changes = SecretChanges::default();
        for (path, known) in &self.secrets {
            // A pipe gives its text only once, and reading it again could block.
            if path
                .metadata()
                .is_ok_and(|found| !found.is_file() && !found.is_dir())
            {
                continue;
            }
            let known = known.as_deref().unwrap_or_default();
            let text = files::read_referenced(path).unwrap_or_default();
            if text.trim().is_empty() {
                if !known.trim().is_empty() {
                    changes.unavailable = Some(path.clone());
                }
            } else if text != known {
                changes.rotated.insert(path.clone(), text);
            }
        }
        changes
    }
}

/// Reads the secret files for one load, each only once, and makes its snapshot.
#[derive(Default)]
pub(super) struct SecretReader {
    /// These are used in place of what is on disk.
    preset: SecretTexts,
    read: RefCell<BTreeMap<PathBuf, Option<String>>>,
}

impl SecretReader {
    /// A reader that gives the texts of `snapshot`, except for those that were `rotated`.
    pub(super) fn after_rotation(snapshot: &FileSnapshot, rotated: &SecretTexts) -> Self {
        let mut preset = rotated.clone();
        for (path, text) in &snapshot.secrets {
            if let Some(text) = text {
                preset.entry(path.clone()).or_insert_with(|| text.clone());
            }
        }
        Self {
            preset,
            read: RefCell::default(),
        }
    }

    pub(super) fn read(&self, path: &Path) -> io::Result<String> {
        let mut read = self.read.borrow_mut();
        let known = read.get(path).and_then(Option::as_ref);
        let result = match known.or(self.preset.get(path)) {
            Some(text) => Ok(text.clone()),
            None => files::read_referenced(path),
        };
        read.insert(path.to_owned(), result.as_ref().ok().cloned());
        result
    }

    /// The snapshot of this load. The values that it retires from `previous` are added to `secrets`.
    pub(super) fn finish(
        &self,
        config: SourceText,
        probe_files: Vec<SourceText>,
        previous: &FileSnapshot,
        secrets: &mut Secrets,
    ) -> FileSnapshot {
        let current = self.read.take();
        let mut retired = previous.retired.clone();
        for (path, text) in &previous.secrets {
            if let Some(old) = text
                && current.get(path) != Some(text)
            {
                let values = retired.entry(path.clone()).or_default();
                values.push_front(old.clone());
                values.truncate(MAX_RETIRED_VALUES);
            }
        }
        for old in retired.values().flatten() {
            secrets.add(old.trim_start_matches('\u{feff}').trim());
        }
        let mut snapshot = FileSnapshot {
            secrets: current,
            retired,
            added_import: previous.added_import.clone(),
            ..FileSnapshot::default()
        };
        snapshot.config = Some(config);
        // With nothing to rotate, these texts would only take memory.
        if snapshot.has_secrets() {
            snapshot.probe_files = probe_files;
        }
        snapshot
    }
}
