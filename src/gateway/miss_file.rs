//! The file with the requests that nothing matched, which a user's gateways share.
//!
//! There is one for each config, in the user's state folder, and one for all gateways that run
//! without a config. Every method waits for the disk.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::config_key::config_key;
use crate::disk;
use crate::search::MissLog;

pub(crate) struct MissFile {
    path: PathBuf,
}

impl MissFile {
    /// The same file from any working folder.
    pub(crate) fn of(config: Option<&Path>) -> io::Result<Self> {
        let name = config.map_or_else(|| "no-config".into(), config_key);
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
