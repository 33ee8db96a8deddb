//! Finds and reads the user's files, with limits on their size. It knows nothing of their content.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::config::Environment;
use crate::config::import::clients::passed_variable;
use crate::text;

const MAX_FILE_BYTES: usize = 128 << 20;
/// For a file that another refers to, such as one that holds a secret.
const MAX_REFERENCED_FILE_BYTES: usize = 1 << 20;
/// Names that a search skips. They belong to the code of a command that is kept beside its probe
/// file, and would otherwise be taken for probe files.
const IGNORED_NAMES: &[&str] = &[
    "node_modules",
    "package.json",
    "package-lock.json",
    "tsconfig.json",
    "venv",
];

/// Gives the `config` module, which does no I/O itself, the real environment variables and files.
pub(super) const SYSTEM_ENVIRONMENT: Environment = Environment {
    variable: &|name| passed_variable(name, &OWN_ENVIRONMENT).or_else(|| std::env::var(name).ok()),
    file: &read_referenced,
};
/// Without the variables that a client passes on to the gateway under other names.
const OWN_ENVIRONMENT: Environment = Environment {
    variable: &|name| std::env::var(name).ok(),
    file: &read_referenced,
};

/// Reads a UTF-8 text file. The errors are worded for the user.
pub(crate) fn read(path: &Path) -> io::Result<String> {
    read_up_to(path, MAX_FILE_BYTES)
}

/// Reads a small text file that another file refers to.
pub(super) fn read_referenced(path: &Path) -> io::Result<String> {
    read_up_to(path, MAX_REFERENCED_FILE_BYTES)
}

fn read_up_to(path: &Path, max_bytes: usize) -> io::Result<String> {
    let file = File::open(path)?;
    let limit = max_bytes as u64 + 1;
    // A buffer that doubles as it fills would take up to three times the size of the file.
    let expected_bytes = file.metadata().map_or(0, |found| found.len().min(limit));
    let mut bytes = Vec::with_capacity(expected_bytes as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        return Err(io::Error::other(format!(
            "it is over {}; split it",
            text::size(max_bytes)
        )));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))
}

/// `text` without a byte order mark, and with Unix line endings.
pub(super) fn normalize_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// Searches folders recursively, in the order of names. Across all its searches it returns each
/// file once, however many paths or symbolic links lead to it.
#[derive(Default)]
pub(super) struct FileFinder {
    /// The canonical paths of the files and folders that have been visited or excluded.
    seen: HashSet<PathBuf>,
}

impl FileFinder {
    /// Keeps `path` out of all later results.
    pub(crate) fn exclude(&mut self, path: &Path) {
        if let Ok(canonical) = fs::canonicalize(path) {
            self.seen.insert(canonical);
        }
    }

    /// Returns `path` itself if it is a file, and otherwise the files below it that `is_wanted`
    /// accepts. Hidden entries and [`IGNORED_NAMES`] are skipped.
    pub(crate) fn find(
        &mut self,
        path: &Path,
        is_wanted: fn(&Path) -> bool,
    ) -> io::Result<Vec<PathBuf>> {
        let is_new = self.seen.insert(fs::canonicalize(path)?);
        if !is_new {
            return Ok(Vec::new());
        }
        if !path.is_dir() {
            return Ok(vec![path.to_owned()]);
        }
        let mut entries = Vec::new();
        for entry in fs::read_dir(path)? {
            entries.push(entry?.path());
        }
        entries.sort();
        let mut found = Vec::new();
        for entry in entries {
            if is_ignored(&entry) || !(entry.is_dir() || is_wanted(&entry)) {
                continue;
            }
            match self.find(&entry, is_wanted) {
                Ok(files) => found.extend(files),
                // The caller will fail to read it, and can then report the error under its name.
                Err(_) => found.push(entry),
            }
        }
        Ok(found)
    }
}

fn is_ignored(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || IGNORED_NAMES.contains(&&*name)
}
