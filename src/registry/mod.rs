//! Where skills come from: the config, the probe files, and the sources that the config names.
//!
//! A source is something that lists skills: an MCP server, an OpenAPI document, a remote registry,
//! a folder of SKILL.md files, or the functions on NATS. Skills are found in two steps:
//!
//! 1. [`Registry::load`] reads the user's files, and calls nothing.
//! 2. [`fetch_listing`] asks a source for its tools. [`KnownTools`] merges that listing with the
//!    earlier ones, and the registry builds the [`SourceSkills`] from the result.
//!
//! The `config` module does the parsing, and this one does the I/O for it. When to list or to probe
//! is decided elsewhere, and nothing here knows of the engine, the fleet or the store.

mod cycles;
mod edited;
mod fallbacks;
pub(crate) mod files;
mod functions;
mod imports;
mod known;
mod labels;
mod links;
mod listing;
mod load;
mod logins;
mod probe_files;
mod problems;
mod routing_tests;
mod select;
mod skill_folder;
mod snapshot;
mod source_skills;
mod targets;
mod templates;
mod workflows;

use std::collections::HashSet;
use std::sync::Arc;

use crate::check::Redactor;
use crate::config::{
    LocatedManifest, ParseContext, ProblemLevel, Problems, Settings, SkillBuilder, SkillSource,
    SourceOrigin,
};
use crate::drift::LockFile;
use crate::model::{RoutingCase, Secrets, Skill};
use crate::probe::{ConnectivityCheck, Prober, SupervisedMcpServer};
use crate::transport::functions::FunctionLink;
pub(crate) use imports::WatchedFiles;

pub(crate) use known::KnownTools;
pub(crate) use labels::{
    LabelFilter, MAX_LABEL_CHARS, SkillLabels, TypedValues, call_target, server_of,
};
pub(crate) use listing::{fetch_listing, read_local_listing};
pub(crate) use load::load_settings;
pub(crate) use problems::{InvalidConfig, RedactedProblems, redact_problems};
pub(crate) use routing_tests::read_routing_tests;
pub(crate) use select::select_skills;
pub(crate) use snapshot::{FileSnapshot, SecretChanges, SecretTexts};
pub(crate) use source_skills::SourceSkills;
pub(crate) use targets::ProbeTarget;

/// Everything that the user's files say, parsed and checked. A reload builds a new one.
#[derive(Clone)]
pub(crate) struct Registry {
    pub settings: Arc<Settings>,
    /// The skills that probe files define in full, and that need no listing.
    pub skills: Arc<[Arc<Skill>]>,
    /// The config's own sources, followed by the servers imported from MCP client configs.
    pub sources: Vec<Arc<SkillSource>>,
    /// Knows the secrets in all the files.
    pub redactor: Arc<Redactor>,
    /// The contracts and outputs that the user has pinned.
    pub lock: Arc<LockFile>,
    /// The cases of `search.tests`.
    pub routing_tests: Arc<[RoutingCase]>,
    /// What is wrong with the files, redacted and sorted by file and line.
    pub problems: Problems,
    /// What the config, the probe files and their `${file:…}` held.
    pub snapshot: Arc<FileSnapshot>,
    /// What `redactor` was built from.
    secrets: Arc<Secrets>,
    /// Sorted by server.
    mcp_probes: Arc<[McpProbe]>,
    /// The ids of all skills in probe files. They take precedence over listed tools.
    probe_file_ids: Arc<HashSet<Arc<str>>>,
    /// The problems and secrets of the config and the probe files. Those of the MCP client configs
    /// are added to a copy each time that those are read.
    context_before_imports: ParseContext,
    imported_files: WatchedFiles,
}

/// A probe file that calls a tool of an MCP server. Its skill is built anew from each listing of
/// that server, because it needs the tool's declaration.
struct McpProbe {
    id: String,
    server: String,
    tool: String,
    definition: LocatedManifest,
}

impl Registry {
    /// Logs each variable that is not set, unless `previous` had that problem too.
    pub(crate) fn log_unset_variables(&self, previous: Option<&Self>) {
        let earlier = previous
            .iter()
            .flat_map(|it| it.problems.at_level(ProblemLevel::Unset));
        // An edit elsewhere in a file moves its lines.
        let logged: HashSet<_> = earlier.map(|it| (&it.place.file, &it.message)).collect();
        for problem in self.problems.at_level(ProblemLevel::Unset) {
            if !logged.contains(&(&problem.place.file, &problem.message)) {
                tracing::warn!("{problem}");
            }
        }
    }

    /// Fails if any file has an error. A variable that is not set is no error, because it affects
    /// only the skills that use it.
    pub(crate) fn into_valid(self) -> Result<Self, InvalidConfig> {
        InvalidConfig::check(&self.problems)?;
        Ok(self)
    }

    /// Whether it was loaded from a file, beside which there may be a lock file.
    pub(crate) fn has_config_file(&self) -> bool {
        self.snapshot.config.is_some()
    }

    /// Whether an imported MCP client config has changed since it was read, or since the last call
    /// of this method.
    pub(crate) fn poll_imports_changed(&mut self) -> bool {
        self.imported_files.poll_for_changes()
    }

    /// The probe files that call a tool of `source`.
    fn mcp_probes_of<'a>(&'a self, source: &'a SkillSource) -> impl Iterator<Item = &'a McpProbe> {
        self.mcp_probes_calling(&source.name).iter()
    }

    fn mcp_probes_calling(&self, server: &str) -> &[McpProbe] {
        let from = self.mcp_probes.partition_point(|it| *it.server < *server);
        let to = self.mcp_probes.partition_point(|it| *it.server <= *server);
        &self.mcp_probes[from..to]
    }

    /// The ids of the pinned skills that came from `source`.
    fn pinned_ids_of<'a>(&'a self, source: &'a SkillSource) -> impl Iterator<Item = &'a str> {
        self.lock
            .skills
            .iter()
            .filter(|(_, pin)| pin.source.as_ref() == Some(&source.name))
            .map(|(id, _)| id.as_str())
    }

    /// Builds a prober for these sources. It takes over each MCP server of `previous` whose config
    /// is unchanged, so that a reload does not restart it.
    pub(crate) fn prober(&self, previous: &Prober) -> Prober {
        let mut prober = previous.with_redactor(&self.redactor);
        prober.connectivity = Arc::new(ConnectivityCheck::new(self.settings.connectivity.clone()));
        let origins = self.sources.iter().flat_map(|source| &source.origin);
        prober.documents.keep_only(origins);
        prober.http = prober.http.with_logins(self.login_store());
        let running = prober
            .functions
            .take()
            .filter(|it| it.suits(&self.settings.nats));
        if self.sources.iter().any(|source| source.is_for_functions()) {
            let link = || Arc::new(FunctionLink::new(self.settings.clone()));
            prober.functions = Some(running.unwrap_or_else(link));
        }
        let mut servers = Vec::new();
        for source in &self.sources {
            let Ok(SourceOrigin::Server(endpoint)) = &source.origin else {
                continue;
            };
            let server = match previous.servers.get(&source.name) {
                Some(running) if running.digest == source.connection_hash() => running.clone(),
                _ => {
                    let list_interval = SkillBuilder::new(&self.settings).list_interval(source).0;
                    let web = prober.http.with_login_command(self.login_command(source));
                    Arc::new(SupervisedMcpServer::new(
                        source,
                        endpoint.clone(),
                        list_interval,
                        web,
                    ))
                }
            };
            servers.push((source.name.clone(), server));
        }
        prober.servers = servers.into_iter().collect();
        prober
    }
}
