//! Merges the config's own sources with the servers of the MCP client configs that it imports.
//!
//! Client configs belong to other programs, which rewrite them at any time, so the files are
//! remembered and polled for changes. `config::import::clients` parses them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::files::{self, FileFinder, SYSTEM_ENVIRONMENT};
use crate::config::import::clients::{self, ClientServer, ServerHost};
use crate::config::{
    CLAUDE_STATE, ClientConfigRef, Environment, ParseContext, Problems, ServerOverride, Settings,
    SkillSource,
};
use crate::model::{FileLine, Secrets, suggest};

/// Variables that describe our own process, and would mislead a server that inherited them. One
/// that ends with `_` stands for all that start so.
const OWN_VARIABLES: &[&str] = &[
    "CREDENTIALS_DIRECTORY",
    "JOURNAL_STREAM",
    "NOTIFY_SOCKET",
    "OLDPWD",
    "PWD",
    "SKILLWATCH_",
    "STATE_DIRECTORY",
    "WATCHDOG_",
];

/// The files that the client configs were read from. One that was looked for and not found has no
/// version, so that its creation counts as a change.
#[derive(Clone, Default)]
pub(crate) struct WatchedFiles(BTreeMap<PathBuf, Option<FileVersion>>);

/// The metadata by which a change of a file is noticed.
#[derive(Clone, Copy, PartialEq)]
struct FileVersion {
    modified: SystemTime,
    size_bytes: u64,
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            modified: metadata.modified().ok()?,
            size_bytes: metadata.len(),
        })
    }
}

impl WatchedFiles {
    /// Whether any file has changed since it was added or last polled.
    pub(crate) fn poll_for_changes(&mut self) -> bool {
        let mut has_changed = false;
        for (path, version) in &mut self.0 {
            let current = FileVersion::of(path);
            has_changed |= *version != current;
            *version = current;
        }
        has_changed
    }

    /// Call this before reading the file, so that a change during the read is not missed.
    pub(crate) fn add(&mut self, path: &Path) {
        self.0
            .entry(path.to_owned())
            .or_insert_with(|| FileVersion::of(path));
    }
}

/// A server of a client config, with what the entry that imports it says for all its servers.
struct ImportedServer {
    server: ClientServer,
    assume_reads: Option<bool>,
}

/// The result of [`merge_sources`].
pub(crate) struct MergedSources {
    pub sources: Vec<SkillSource>,
    pub files_read: WatchedFiles,
}

/// Reads the imported client configs, and adds their servers to the config's own sources.
///
/// A source that is switched off is left out, unless `is_called` says that a probe file calls it.
/// That probe file would otherwise become an error, and make the whole config invalid.
pub(crate) fn merge_sources(
    settings: &Settings,
    is_called: impl Fn(&str) -> bool,
    context: &mut ParseContext,
) -> MergedSources {
    let files_read = RefCell::<WatchedFiles>::default();
    let read_and_watch = |path: &Path| {
        files_read.borrow_mut().add(path);
        // Claude Code's state file grows far beyond the limit for a referenced file.
        if path.ends_with(CLAUDE_STATE) {
            files::read(path)
        } else {
            files::read_referenced(path)
        }
    };
    let environment = Environment {
        file: &read_and_watch,
        ..SYSTEM_ENVIRONMENT
    };
    let host = ServerHost {
        environment: &environment,
        inheritable: &inheritable_variables(&context.secrets),
        exists: &Path::exists,
    };

    let mut sources = Vec::new();
    let mut disabled = Vec::new();
    for source in &settings.sources.defined {
        if source.is_enabled {
            sources.push(source.clone());
        } else {
            disabled.push(switched_off(&source.name, &source.place, &source.place));
        }
    }
    let overrides = &settings.sources.overrides;
    let imported = read_servers(settings, &environment, &files_read, context);
    for ImportedServer {
        server,
        assume_reads,
    } in &imported
    {
        let entry_for = |name: &str| overrides.iter().find(|entry| entry.source.name == name);
        let own = entry_for(&server.name);
        // A server that was switched off stays off when a namesake makes its name longer.
        let switch = own.or(entry_for(&server.own_name)).map(|it| &it.source);
        if let Some(entry) = switch.filter(|entry| !entry.is_enabled) {
            disabled.push(switched_off(&server.name, &server.place, &entry.place));
        } else if let Err(setting) = &server.switches {
            disabled.push(switched_off(&server.name, &server.place, setting));
        } else if server.is_elsewhere {
            if is_called(&server.name) {
                let why = format!("`{}` is not behind this gateway", server.name);
                sources.push(SkillSource::server(
                    &server.name,
                    server.place.clone(),
                    Err(why),
                ));
            }
        } else {
            let mut source = server.to_source(own, &host, context);
            // A refusal, too, outlasts a longer name.
            let refusal = switch
                .and_then(|entry| entry.assume_reads)
                .filter(|is_on| !is_on);
            source.assume_reads = source.assume_reads.or(refusal).or(*assume_reads);
            if source
                .defaults
                .timeout
                .or(settings.defaults.timeout)
                .is_none()
            {
                source.defaults.timeout = server.call_timeout();
            }
            sources.push(source);
        }
    }
    for entry in overrides {
        let name = &entry.source.name;
        let is_used = imported.iter().any(|ImportedServer { server, .. }| {
            server.name == *name || (server.own_name == *name && !entry.source.is_enabled)
        });
        if !is_used {
            report_unused_override(entry, &sources, settings, &mut context.problems);
        }
    }
    for server in disabled {
        if let Err(message) = &server.origin {
            context.problems.note(server.place.clone(), message);
        }
        if is_called(&server.name) && sources.iter().all(|source| source.name != server.name) {
            sources.push(server);
        }
    }
    MergedSources {
        sources,
        files_read: files_read.take(),
    }
}

/// A source that nothing can start, because `setting` switches it off.
fn switched_off(name: &str, place: &FileLine, setting: &FileLine) -> SkillSource {
    let message = format!("`{name}` is switched off at {setting}, so it is not started");
    SkillSource::server(name, place.clone(), Err(message))
}

/// Our environment, less what is ours alone. That includes the `secrets` of the config and the
/// probe files, which no client would have had to pass on.
fn inheritable_variables(secrets: &Secrets) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for (name, value) in std::env::vars_os() {
        let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) else {
            continue;
        };
        let is_own = OWN_VARIABLES
            .iter()
            .any(|own| name == *own || (own.ends_with('_') && name.starts_with(own)));
        let label = format!("${{{name}}}");
        let is_secret = secrets
            .labels
            .iter()
            .any(|(secret, its_label)| *its_label == label || value.contains(secret));
        if !is_own && !is_secret {
            variables.insert(name, value);
        }
    }
    variables
}

/// The servers of all client configs. Of two with one name, the config's own wins. A later config's
/// is called `name.source`, unless it is the same server again.
fn read_servers(
    settings: &Settings,
    environment: &Environment,
    files_read: &RefCell<WatchedFiles>,
    context: &mut ParseContext,
) -> Vec<ImportedServer> {
    let mut servers: Vec<ImportedServer> = Vec::new();
    // The position of each server that is switched on, by its name.
    let mut positions = HashMap::<String, usize>::new();
    for config in &settings.sources.client_configs {
        let found = if config.is_enabled {
            read_client_config(config, environment, files_read, context)
        } else {
            // It is read only for its names, which probe files may call.
            let ignored = &mut ParseContext::default();
            read_client_config(config, environment, files_read, ignored)
        };
        for mut server in found {
            if !config.is_enabled {
                server.switches = Err(config.place.clone());
            }
            let is_on = server.switches.is_ok();
            let namesake = |name: &str| {
                let position = positions.get(name).filter(|_| is_on)?;
                Some(&servers[*position].server)
            };
            let defined = &settings.sources.defined;
            let own = defined.iter().find(|source| source.name == server.name);
            if own.is_none()
                && namesake(&server.name).is_some_and(|it| !it.has_same_target(&server))
            {
                server.name = format!("{}.{}", server.name, config.name);
            }
            let first = own.map(|source| &source.place);
            match first.or(namesake(&server.name).map(|other| &other.place)) {
                Some(first) => {
                    let name = &server.name;
                    let message =
                        format!("`{name}` is already defined at {first}, so this one is left out");
                    context.problems.note(server.place, message);
                }
                None => {
                    if is_on {
                        positions.insert(server.name.clone(), servers.len());
                    }
                    servers.push(ImportedServer {
                        server,
                        assume_reads: config.assume_reads,
                    });
                }
            }
        }
    }
    servers
}

/// Reports an entry of `servers` that has no command or URL, and matches no imported server.
fn report_unused_override(
    unused: &ServerOverride,
    sources: &[SkillSource],
    settings: &Settings,
    problems: &mut Problems,
) {
    let SkillSource { name, place, .. } = &unused.source;
    if settings.sources.client_configs.is_empty() {
        problems.error(place.clone(), "a server needs `command` or `url`");
        return;
    }
    let hint = suggest(name, sources.iter().map(|source| source.name.as_str()));
    let message = format!("no client config has the server `{name}`, so this is not used; {hint}");
    problems.note(place.clone(), message);
}

/// Reads one client config, or each in a folder of them, and adds the files to `files_read`.
fn read_client_config(
    config: &ClientConfigRef,
    environment: &Environment,
    files_read: &RefCell<WatchedFiles>,
    context: &mut ParseContext,
) -> Vec<ClientServer> {
    let report = |path: &Path, error: io::Error, problems: &mut Problems| {
        let message = format!("`mcp_config`: cannot read {}: {error}", path.display());
        problems.error(config.place.clone(), message);
    };
    // A folder's time changes when a file is added to it.
    files_read.borrow_mut().add(&config.path);
    let is_config = |path: &Path| {
        let extension = path.extension().unwrap_or_default();
        ["json", "yaml", "yml"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    };
    let paths = std::path::absolute(&config.path)
        .and_then(|path| FileFinder::default().find(&path, is_config))
        .unwrap_or_else(|error| {
            report(&config.path, error, &mut context.problems);
            Vec::new()
        });
    let mut servers = Vec::new();
    for path in paths {
        files_read.borrow_mut().add(&path);
        match files::read(&path) {
            Ok(text) => servers.extend(clients::read(&text, &path, environment, context)),
            Err(error) => report(&path, error, &mut context.problems),
        }
    }
    servers
}
