//! Joins the config's own sources with the servers of the MCP client configs that it names.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::files::{self, SURROUNDINGS};
use crate::spec::{Findings, Settings, Source, client_config, suggest};

/// What tells a changed client config from the one that was read.
pub type Stamp = Vec<Option<(SystemTime, u64)>>;

pub fn stamp(settings: &Settings) -> Stamp {
    let of_file = |path: &PathBuf| path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
    settings.sources.imports.iter().map(|(_, path)| of_file(path)).collect()
}

/// Where two have one name, the config's own server wins, and then the first imported.
pub fn all_sources(settings: &Settings, findings: &mut Findings) -> Vec<Source> {
    let (mut sources, mut additions) = (settings.sources.own.clone(), settings.sources.additions.clone());
    for (place, path) in &settings.sources.imports {
        let servers = read(path, findings).unwrap_or_else(|error| {
            findings.problems.error(place.clone(), format!("`mcp_config`: cannot read {}: {error}", path.display()));
            Vec::new()
        });
        for server in servers {
            if let Some(first) = sources.iter().find(|source| source.name == server.name) {
                findings.problems.note(
                    server.place,
                    format!("`{}` is already defined at {}, so this one is left out", server.name, first.place),
                );
            } else if let Some(index) = additions.iter().position(|addition| addition.name == server.name) {
                sources.push(Source { origin: server.origin, ..additions.remove(index) });
            } else {
                sources.push(server);
            }
        }
    }
    for addition in additions {
        if settings.sources.imports.is_empty() {
            findings.problems.error(addition.place, "a server needs `command` or `url`");
        } else {
            let hint = suggest(&addition.name, sources.iter().map(|source| source.name.as_str()));
            findings.problems.note(
                addition.place,
                format!("no client config has the server `{}`, so this is not used; {hint}", addition.name),
            );
        }
    }
    sources
}

fn read(path: &Path, findings: &mut Findings) -> std::io::Result<Vec<Source>> {
    Ok(client_config::read(&files::read(path)?, &std::path::absolute(path)?, &SURROUNDINGS, findings))
}
