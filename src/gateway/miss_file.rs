//! The file with the requests that nothing matched, which a user's gateways share.
//!
//! There is one for each config, in the user's state folder, and one for all gateways that run
//! without a config. Every method waits for the disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::disk;
use crate::search::MissLog;

pub(crate) struct MissFile {
    path: PathBuf,
}

impl MissFile {
    /// The same file from any working folder.
    pub(crate) fn of(config: Option<&Path>) -> io::Result<Self> {
        let name = match config {
            Some(config) => {
                // The config itself may be a link that is pointed at each new version.
                let folder = std::path::absolute(config)?.with_file_name("");
                let name = config.file_name().unwrap_or_default();
                let key = folder.canonicalize()?.join(name);
                hex::encode(&Sha256::digest(key.as_os_str().as_bytes())[..16])
            }
            None => "no-config".into(),
        };
        let folder = disk::user_state_folder()
            .ok_or_else(|| io::Error::other("there is no home folder; set HOME"))?;
        Ok(Self {
            path: folder.join("missing").join(format!("{name}.json")),
        })
    }

    pub(crate) fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Changes the log while no other process does, and gives the result. A file that is damaged or
    /// of another format is replaced.
    pub(crate) fn update(&self, change: impl FnOnce(&mut MissLog)) -> io::Result<MissLog> {
        disk::create_private_parent(&self.path)?;
        let lock = File::create(self.path.with_extension("lock"))?;
        lock.lock()?;
        let stored = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => MissLog::parse(&read?),
        };
        let mut log = stored
            .clone()
            .unwrap_or_else(|| MissLog::new(rand::random()));
        change(&mut log);
        if stored.as_ref() != Some(&log) {
            log.revision += 1;
            disk::write_private(&self.path, &serde_json::to_vec(&log)?)?;
        }
        Ok(log)
    }
}
