//! Builds a [`Registry`] from the user's files: the config, the probe files, the lock file and the
//! imported MCP client configs, in that order.
//!
//! Loading never stops at a mistake, so that `validate` can show all of them at once. It starts no
//! program and makes no request.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::files::{self, SYSTEM_ENVIRONMENT};
use super::imports::{self, WatchedFiles};
use super::links::SkillLinks;
use super::probe_files::{self, LoadedProbeFiles};
use super::problems::{
    InvalidConfig, RedactedProblems, place_of_setting, redact_problems, report_unreadable,
};
use super::snapshot::{FileSnapshot, SecretReader, SecretTexts, SourceText};
use super::{McpProbe, Registry, cycles, fallbacks, read_routing_tests, templates, workflows};
use crate::config::{
    Environment, IdentifiedManifest, McpToolRef, ParseContext, Problems, Settings, SkillBuilder,
};
use crate::drift::LockFile;
use crate::model::{FileLine, Suggester};

/// Reads only skillwatch.yaml and the alert templates that it names, for commands that need no
/// skills. Problems and secrets are added to `context`.
pub(crate) fn load_settings(config: &Path, context: &mut ParseContext) -> Settings {
    let config = read_config(config, &mut context.problems);
    settings_with_templates(&config, &SYSTEM_ENVIRONMENT, context)
}

fn read_config(path: &Path, problems: &mut Problems) -> SourceText {
    let text = files::read(path).unwrap_or_else(|error| {
        report_unreadable(path, &error, problems);
        String::new()
    });
    SourceText {
        path: path.to_owned(),
        text: text.into(),
    }
}

fn settings_with_templates(
    config: &SourceText,
    environment: &Environment,
    context: &mut ParseContext,
) -> Settings {
    let mut settings = Settings::parse(&config.text, &config.path, environment, context);
    if let Some(folder) = &settings.alerts.templates {
        let place = place_of_setting(&config.path, &settings, "alerts");
        settings.alerts.own_templates = templates::read(folder, place, &mut context.problems);
    }
    settings
}

impl Registry {
    /// Reads the file `config` and all that it names. Every mistake is recorded in `problems`.
    pub(crate) fn load(config: &Path) -> Self {
        Self::load_after(config, &FileSnapshot::default())
    }

    /// As [`Registry::load`]. What the secret files held in `previous` is still redacted.
    pub(crate) fn load_after(path: &Path, previous: &FileSnapshot) -> Self {
        let mut context = ParseContext::default();
        let reader = SecretReader::default();
        let environment = Environment {
            file: &|path| reader.read(path),
            ..SYSTEM_ENVIRONMENT
        };
        let config = read_config(path, &mut context.problems);
        let mut settings = settings_with_templates(&config, &environment, &mut context);
        previous.add_import_to(&mut settings);
        let sources = probe_files::read(path, &settings, &mut context.problems);
        let probe_files = probe_files::parse(&sources, &settings, &environment, &mut context);
        let snapshot = reader.finish(config, sources, previous, &mut context.secrets);
        let lock_path = path.with_file_name(LockFile::FILE_NAME);
        let lock = read_lock(&lock_path, &mut context.problems);
        let tests = settings
            .search
            .tests
            .as_ref()
            .filter(|_| settings.require("search.tests").is_ok());
        let routing_tests = tests.map(|path| read_routing_tests(path, &mut context.problems));
        Self {
            routing_tests: routing_tests.unwrap_or_default().into(),
            lock: Arc::new(lock),
            snapshot: Arc::new(snapshot),
            ..Self::assemble(settings, probe_files, context)
        }
    }

    /// The same config and probe files, with new values for the `rotated` secret files. If those
    /// make a mistake together, the first that makes none alone is taken, so that one bad file does
    /// not hold up the others.
    pub(crate) fn with_rotated(&self, rotated: &SecretTexts) -> Result<Self, InvalidConfig> {
        let together = self.rebuild(rotated);
        if together.is_err() && rotated.len() > 1 {
            for (path, text) in rotated {
                let alone = SecretTexts::from([(path.clone(), text.clone())]);
                if let Ok(registry) = self.rebuild(&alone) {
                    return Ok(registry);
                }
            }
        }
        together
    }

    pub(super) fn rebuild(&self, rotated: &SecretTexts) -> Result<Self, InvalidConfig> {
        let Some(config) = self.snapshot.config.clone() else {
            return Ok(self.clone());
        };
        let mut context = ParseContext::default();
        let reader = SecretReader::after_rotation(&self.snapshot, rotated);
        let environment = Environment {
            file: &|path| reader.read(path),
            ..SYSTEM_ENVIRONMENT
        };
        let mut settings = Settings::parse(&config.text, &config.path, &environment, &mut context);
        settings.alerts.own_templates = self.settings.alerts.own_templates.clone();
        self.snapshot.add_import_to(&mut settings);
        let sources = self.snapshot.probe_files.clone();
        let probe_files = probe_files::parse(&sources, &settings, &environment, &mut context);
        let snapshot = reader.finish(config, sources, &self.snapshot, &mut context.secrets);
        let mut registry = Self {
            lock: self.lock.clone(),
            routing_tests: self.routing_tests.clone(),
            snapshot: Arc::new(snapshot),
            ..Self::assemble(settings, probe_files, context)
        };
        let Err(invalid) = InvalidConfig::check(&registry.problems) else {
            return Ok(registry);
        };
        // A client config may be broken just now, which must not keep the secrets from changing.
        let is_broken_anyway = || self.clone().with_imports_reloaded().into_valid().is_err();
        let has_own_errors =
            InvalidConfig::check(&registry.context_before_imports.problems).is_err();
        if has_own_errors || !is_broken_anyway() {
            return Err(invalid);
        }
        registry.keep_imports_of(self);
        Ok(registry)
    }

    /// Takes over the servers that `running` has imported, and the secrets that came with them.
    fn keep_imports_of(&mut self, running: &Self) {
        let defined = &self.settings.sources.defined;
        let imported = running.sources.iter().skip(defined.len()).cloned();
        self.sources = defined
            .iter()
            .cloned()
            .map(Arc::new)
            .chain(imported)
            .collect();
        let mut context = self.context_before_imports.clone();
        context
            .secrets
            .labels
            .extend(running.secrets.labels.clone());
        self.secrets = Arc::new(context.secrets.clone());
        self.redactor = Arc::new(redact_problems(context).redactor);
        self.problems = running.problems.clone();
    }

    /// Loads a config that is not in a file, with no probe files and no lock. `label` stands for
    /// the file's name in messages.
    pub(crate) fn from_text(text: &str, label: &str) -> Self {
        let mut context = ParseContext::default();
        let settings = Settings::parse(text, Path::new(label), &SYSTEM_ENVIRONMENT, &mut context);
        Self::assemble(settings, LoadedProbeFiles::default(), context)
    }

    /// Builds the remaining skills, and runs the checks that need to see all files at once.
    fn assemble(
        settings: Settings,
        probe_files: LoadedProbeFiles,
        mut context: ParseContext,
    ) -> Self {
        let problems = &mut context.problems;
        let probe_file_ids = probe_files.ids();
        let LoadedProbeFiles {
            mut skills,
            deferred,
            mut links,
        } = probe_files;
        probe_files::note_unknown_dependencies(&links, &probe_file_ids, &settings, problems);
        links.splice(..0, links_of_tools(&settings));
        fallbacks::check(&links, &probe_file_ids, &settings, problems);
        cycles::check(&links, problems);

        let mut builder = SkillBuilder::new(&settings);
        let mut mcp_probes = Vec::new();
        for IdentifiedManifest {
            id,
            located: definition,
        } in deferred
        {
            probe_files::add_notes(&definition, problems);
            match definition.mcp_tool() {
                Some(McpToolRef { server, tool }) if !definition.is_unset("call") => mcp_probes
                    .push(McpProbe {
                        id,
                        server: server.to_owned(),
                        tool: tool.to_owned(),
                        definition,
                    }),
                _ => skills.push(Arc::new(builder.build(&id, &definition))),
            }
        }
        problems.append(&mut builder.problems);

        mcp_probes.sort_by(|a, b| a.server.cmp(&b.server));

        let may_exist_later = |name: &str| {
            probe_file_ids.contains(name) || probe_files::may_be_listed(&settings, name)
        };
        workflows::check(&skills, may_exist_later, problems);

        let without_sources = Self {
            settings: Arc::new(settings),
            skills: skills.into(),
            sources: Vec::new(),
            redactor: Arc::default(),
            lock: Arc::default(),
            routing_tests: Arc::default(),
            problems: Problems::default(),
            snapshot: Arc::default(),
            secrets: Arc::default(),
            mcp_probes: mcp_probes.into(),
            probe_file_ids: Arc::new(probe_file_ids),
            context_before_imports: context,
            imported_files: WatchedFiles::default(),
        };
        without_sources.with_imports_reloaded()
    }

    /// Reads the MCP client configs again, and recomputes the sources, the problems and the
    /// redactor. The other files are not read again.
    #[must_use]
    pub(crate) fn with_imports_reloaded(mut self) -> Self {
        let mut context = self.context_before_imports.clone();
        let is_called = |server: &str| !self.mcp_probes_calling(server).is_empty();
        let merged = imports::merge_sources(&self.settings, is_called, &mut context);
        self.sources = merged.sources.into_iter().map(Arc::new).collect();
        self.imported_files = merged.files_read;
        self.check_called_servers_exist(&mut context.problems);

        // The skills of each source are built only to find the mistakes in their settings.
        let mut builder = SkillBuilder::new(&self.settings);
        for source in &self.sources {
            self.build_source_skills(&mut builder, source, None);
        }
        context.problems.append(&mut builder.problems);

        let secrets = Arc::new(context.secrets.clone());
        let RedactedProblems { problems, redactor } = redact_problems(context);
        Self {
            secrets,
            problems,
            redactor: Arc::new(redactor),
            ..self
        }
    }

    /// Reports each probe file that calls an MCP server which is not configured.
    fn check_called_servers_exist(&self, problems: &mut Problems) {
        let server_names: Vec<&str> = self
            .sources
            .iter()
            .filter(|source| source.is_server())
            .map(|source| source.name.as_str())
            .collect();
        let known: HashSet<_> = server_names.iter().collect();
        let suggester = Suggester::default();
        for probe in self.mcp_probes.iter() {
            let server = probe.server.as_str();
            if known.contains(&server) {
                continue;
            }
            let hint = match suggester.near_miss(server, server_names.iter().copied()) {
                Some(name) => format!("did you mean `{name}`?"),
                None => "add it there".to_owned(),
            };
            problems.error(
                probe.definition.place_of(["call", "mcp", "server"]),
                format!("`{server}` is not under `servers` in the config; {hint}"),
            );
        }
    }

    /// Also redacts the secrets in `params`, which come from the command line and not from a file.
    #[must_use]
    pub(crate) fn with_secrets_in(mut self, params: &Value) -> Self {
        self.context_before_imports.secrets.add_from_params(params);
        self.with_imports_reloaded()
    }

    /// Checks that this registry may replace the `running` one in a reload.
    ///
    /// It may not if the default folder of probe files has disappeared. Some deployments remove the
    /// folder for a moment, and the reload would then drop all its skills.
    pub(crate) fn check_can_replace(self, running: &Self) -> Result<Self, io::Error> {
        let folder = probe_files::default_folder(&self.settings);
        let both_use_default = self.settings.probes.is_none() && running.settings.probes.is_none();
        if both_use_default && !running.probe_file_ids.is_empty() && !folder.exists() {
            return Err(io::Error::other(format!(
                "{} is gone; to stop watching its skills, write `probes: []`",
                folder.display()
            )));
        }
        Ok(self)
    }

    /// Reads the lock file again, since `skillwatch pin` may have changed it after loading.
    pub(crate) fn reread_lock(&self) -> Result<LockFile, String> {
        let mut problems = Problems::default();
        let lock = read_lock(
            &self.settings.folder.join(LockFile::FILE_NAME),
            &mut problems,
        );
        InvalidConfig::check(&problems).map_err(|invalid| invalid.to_string())?;
        Ok(lock)
    }
}

/// What the settings under each source's `tools` say of other skills.
fn links_of_tools(settings: &Settings) -> Vec<SkillLinks> {
    let mut links = Vec::new();
    let overridden = settings.sources.overrides.iter().map(|entry| &entry.source);
    for source in settings.sources.defined.iter().chain(overridden) {
        for (tool, definition) in source.tools.iter() {
            links.extend(SkillLinks::of(
                &format!("{}{tool}", source.prefix),
                definition,
            ));
        }
    }
    links
}

/// Reads the lock file. One that does not exist is empty, and so is one that has a mistake.
fn read_lock(path: &Path, problems: &mut Problems) -> LockFile {
    let text = match files::read(path) {
        Ok(text) => text,
        Err(error) => {
            if error.kind() != io::ErrorKind::NotFound {
                report_unreadable(path, &error, problems);
            }
            return LockFile::default();
        }
    };
    LockFile::from_text(&text).unwrap_or_else(|error| {
        let file = path.into();
        problems.error(
            FileLine {
                file,
                line: error.line,
            },
            error.message,
        );
        LockFile::default()
    })
}
