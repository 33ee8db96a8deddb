//! Keeps each source's last list on disk, so that the next start can serve it at once.
//!
//! There is one file for each source, in the user's cache folder. A tool whose declaration holds a
//! secret is left out. The gateway works the same without the folder, so failures are only logged.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::declared::DeclaredTools;
use crate::check::Redactor;
use crate::config::{DocumentLocation, McpEndpoint, SkillSource, SourceOrigin};
use crate::disk;
use crate::gateway::upstream::ServerTools;
use crate::mcp::ProtocolEra;
use crate::model::{ListedSkill, Listing};
use crate::registry::files;

/// A file of another format is ignored, and replaced.
const FORMAT: u32 = 1;
/// A file that has not been written for this long is deleted.
const RETENTION: Duration = Duration::from_secs(90 * 86_400);

#[derive(Default, Serialize, Deserialize)]
struct CachedList {
    format: u32,
    /// The tools of an MCP server.
    definitions: Vec<Box<RawValue>>,
    /// Whether that server speaks revision 2026-07-28 or later.
    is_modern: bool,
    /// The skills of any other source.
    skills: Vec<ListedSkill>,
}

/// Where the list of one source is kept.
#[derive(Clone, PartialEq)]
pub(super) struct CacheFile {
    path: PathBuf,
    is_server: bool,
}

impl CacheFile {
    /// `None` for a source that is quick to read anyway, and if the user has no cache folder.
    pub(super) fn of(source: &SkillSource, redactor: &Redactor) -> Option<Self> {
        let address = match source.origin.as_ref().ok()? {
            SourceOrigin::Server(McpEndpoint::Stdio(command))
            | SourceOrigin::Registry {
                list: DocumentLocation::Command(command),
                ..
            } => command.argv.join(" "),
            SourceOrigin::Server(McpEndpoint::Http(call))
            | SourceOrigin::OpenApi {
                document: DocumentLocation::Url(call),
                ..
            }
            | SourceOrigin::Registry {
                list: DocumentLocation::Url(call),
                ..
            } => call.url.clone(),
            _ => return None,
        };
        let defined_in = std::path::absolute(&*source.place.file).ok()?;
        let key = format!(
            "{defined_in:?} {:?} {}",
            source.name,
            redactor.text(&address)
        );
        let name = format!("{}.json", hex::encode(&Sha256::digest(key)[..16]));
        Some(Self {
            path: disk::user_cache_folder()?.join("gateway").join(name),
            is_server: source.is_server(),
        })
    }

    pub(super) fn read(&self) -> Option<DeclaredTools> {
        let cached: CachedList = serde_json::from_str(&files::read(&self.path).ok()?).ok()?;
        if cached.format != FORMAT {
            return None;
        }
        if !self.is_server {
            return Some(DeclaredTools::Document(Arc::new(Listing {
                tools: cached.skills,
                ..Listing::default()
            })));
        }
        Some(DeclaredTools::Server(Arc::new(ServerTools {
            tools: cached.definitions,
            is_complete: false,
            era: if cached.is_modern {
                ProtocolEra::Modern
            } else {
                ProtocolEra::Initialize
            },
        })))
    }

    /// With no `tools`, it records that the source is not worth waiting for at the next start.
    pub(super) fn write(&self, tools: Option<&DeclaredTools>, redactor: &Redactor) {
        let mut cached = CachedList {
            format: FORMAT,
            ..CachedList::default()
        };
        match tools {
            Some(DeclaredTools::Server(server)) => {
                cached.is_modern = server.era == ProtocolEra::Modern;
                cached.definitions.clone_from(&server.tools);
                cached
                    .definitions
                    .retain(|it| !redactor.finds_secret_in(it.get()));
            }
            Some(DeclaredTools::Document(listing)) => {
                cached.skills.clone_from(&listing.tools);
                cached
                    .skills
                    .retain(|it| !redactor.finds_secret_in(&json!(it).to_string()));
            }
            None => {}
        }
        if let Err(error) = self.replace_with(&cached) {
            tracing::debug!("cannot write {}: {error}", self.path.display());
        }
    }

    /// Several gateways may share the file, so it is replaced in one step.
    fn replace_with(&self, cached: &CachedList) -> io::Result<()> {
        let is_new = !self.path.exists();
        disk::write_private(&self.path, &serde_json::to_vec(cached)?)?;
        if is_new {
            delete_old_files(&self.path.with_file_name(""))?;
        }
        Ok(())
    }
}

fn delete_old_files(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let age = entry.metadata()?.modified()?.elapsed();
        if age.is_ok_and(|age| age > RETENTION) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
