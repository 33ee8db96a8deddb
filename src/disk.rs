//! Detects a disk that is full or read-only, and replaces a user's file safely.
//!
//! The daemon keeps running on such a disk, whereas other I/O errors, such as wrong permissions,
//! are for the user to fix before it starts. This module only tells the two apart. Its callers
//! decide what to do.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::fs::{StatVfsMountFlags, statvfs};

/// The size of a test write. SQLite needs about this much to open a database.
const TEST_WRITE_BYTES: usize = 256 << 10;
/// With less free space than this, a disk is worth a test write.
const LOW_SPACE_BYTES: u64 = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Makes a test write in `folder`, and returns the error if the disk is full, over its quota or
/// read-only. Returns `None` if the write works, or fails for any other reason.
pub(crate) fn why_unwritable(folder: &Path) -> Option<ErrorKind> {
    match test_write(folder).err()?.kind() {
        kind @ (ErrorKind::StorageFull
        | ErrorKind::QuotaExceeded
        | ErrorKind::ReadOnlyFilesystem) => Some(kind),
        _ => None,
    }
}

/// Polls the disk that holds `folder`, and returns once it is full or read-only.
pub(crate) async fn wait_until_unwritable(folder: PathBuf) {
    loop {
        let folder = folder.clone();
        // A disk can hang, so it is never touched from an async thread. To spare a healthy disk,
        // the test write is made only when its statistics look bad.
        let check = tokio::task::spawn_blocking(move || {
            looks_unwritable(&folder) && why_unwritable(&folder).is_some()
        });
        if check.await.unwrap_or(false) {
            return;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// The folder for what skillwatch keeps for the user, whichever config is in use.
pub(crate) fn user_state_folder() -> Option<PathBuf> {
    user_folder("XDG_STATE_HOME", ".local/state")
}

/// The same for what can be fetched again.
pub(crate) fn user_cache_folder() -> Option<PathBuf> {
    user_folder("XDG_CACHE_HOME", ".cache")
}

fn user_folder(variable: &str, default_in_home: &str) -> Option<PathBuf> {
    let base = std::env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(std::env::home_dir()?.join(default_in_home)))?;
    Some(base.join("skillwatch"))
}

/// Makes the folder of `path`, and any above it that are missing, for this user alone.
pub(crate) fn create_private_parent(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().ok_or(ErrorKind::NotFound)?;
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    Ok(folder)
}

/// Replaces a file of skillwatch's own in one step, with one that only this user can read.
pub(crate) fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(create_private_parent(path)?)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

/// Replaces a file with `text` in one step, unless it no longer holds `old_text`. It keeps its owner
/// and its mode, and a symbolic link to it stays one.
pub(crate) fn replace_file(path: &Path, old_text: &str, text: &str) -> anyhow::Result<()> {
    let target = fs::canonicalize(path)?;
    let metadata = target.metadata()?;
    ensure!(!metadata.permissions().readonly(), "it is read-only");
    let mut new = tempfile::Builder::new()
        .prefix(".skillwatch")
        .tempfile_in(target.with_file_name(""))?;
    new.write_all(text.as_bytes())?;
    fchown(new.as_file(), Some(metadata.uid()), Some(metadata.gid()))
        .context("its owner cannot be kept")?;
    new.as_file().set_permissions(metadata.permissions())?;
    new.as_file().sync_all()?;
    ensure!(
        fs::read_to_string(new.path())? == text,
        "the new text did not reach the disk"
    );
    ensure!(
        fs::read_to_string(&target)? == old_text,
        "it has changed since this command read it, so run the command again"
    );
    new.persist(&target).map_err(|error| error.error)?;
    Ok(())
}

fn test_write(folder: &Path) -> io::Result<()> {
    tempfile::tempfile_in(folder)?.write_all(&vec![0; TEST_WRITE_BYTES])
}

/// Whether the file system reports that it is nearly full, or mounted read-only.
fn looks_unwritable(folder: &Path) -> bool {
    let Ok(disk) = statvfs(folder) else {
        return false;
    };
    let free_bytes = disk.f_bavail.saturating_mul(disk.f_frsize);
    free_bytes < LOW_SPACE_BYTES || disk.f_flag.contains(StatVfsMountFlags::RDONLY)
}
