//! Where skills come from: the config, probe files, and the sources they name.

pub mod files;
mod known;
mod select;
mod source;
mod survey;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use files::{Finder, SURROUNDINGS};
pub use known::Known;
pub use select::select;
pub use source::{Group, Source};
pub use survey::Target;

use crate::check::Redactor;
use crate::probe::{McpServer, Prober};
use crate::spec::{
    Builder, Cadence, Findings, Level, Place, ProbeFiles, Problem, Problems, Secrets, Settings, Skill, Written,
    near_miss,
};

/// Everything the user wrote, parsed and checked.
pub struct Registry {
    pub settings: Settings,
    /// The skills that need no listing.
    pub skills: Vec<Arc<Skill>>,
    pub sources: Vec<Arc<Source>>,
    pub redactor: Arc<Redactor>,
    /// Sorted by place.
    pub problems: Problems,
    taken: HashSet<String>,
    secrets: Secrets,
}

/// Only skillwatch.yaml, for commands that need no skills.
pub fn load_settings(config: &Path, findings: &mut Findings) -> Settings {
    let text = files::read(config).unwrap_or_else(|error| {
        findings.problems.error(Place { file: config.into(), line: 1 }, format!("cannot read this file: {error}"));
        String::new()
    });
    Settings::parse(&text, config, &SURROUNDINGS, findings)
}

impl Registry {
    /// Goes on past every mistake, so that `problems` has them all. Calls nothing.
    pub fn load(config: &Path) -> Self {
        let mut findings = Findings::default();
        let settings = load_settings(config, &mut findings);
        let manifests = read_probe_files(config, &settings, &mut findings);
        Self::assemble(settings, manifests, findings)
    }

    fn assemble(settings: Settings, manifests: Vec<(String, Written)>, mut findings: Findings) -> Self {
        let problems = &mut findings.problems;
        let taken: HashSet<_> = manifests.iter().map(|(id, _)| id.clone()).collect();
        let (mut builder, mut sources, mut skills) =
            (Builder::new(&settings), source::sources_of(&settings), Vec::new());
        for (id, written) in manifests {
            advise(&written, &taken, &sources, problems);
            let Some((server, _)) = written.mcp_tool().filter(|_| !written.is_unset("call")) else {
                skills.push(Arc::new(builder.build(&id, &written, None, false)));
                continue;
            };
            match sources.iter_mut().find(|source| source.server.name == server) {
                Some(source) => source.callers.push((id, written)),
                None => {
                    let known = settings.servers.iter().map(|server| server.name.as_str());
                    let hint = near_miss(server, known)
                        .map_or("add it there".into(), |name| format!("did you mean `{name}`?"));
                    let message = format!("`{server}` is not under `servers` in the config; {hint}");
                    problems.error(written.place_of(["call", "mcp", "server"]), message);
                }
            }
        }
        for source in &sources {
            source.group(&mut builder, None, &taken);
        }
        problems.0.append(&mut builder.problems.0);

        let secrets = findings.secrets.clone();
        let (problems, redactor) = conclude(findings);
        let redactor = Arc::new(redactor);
        Self {
            settings,
            skills,
            sources: sources.into_iter().map(Arc::new).collect(),
            redactor,
            problems,
            taken,
            secrets,
        }
    }

    /// Fails if anything in the files is wrong. A variable that is not set affects only what uses it.
    pub fn usable(self) -> Result<Self, Invalid> {
        Invalid::refuse(&self.problems).map(|()| self)
    }

    /// For parameters that no file holds.
    pub fn learn_secrets_in(&mut self, params: &serde_json::Value) {
        self.secrets.add_from_params(params);
        self.redactor = Arc::new(Redactor::new(&self.secrets));
    }

    /// A prober for these skills. Servers of `previous` that are unchanged keep running.
    pub fn prober(&self, previous: &Prober) -> Prober {
        let server_of = |source: &Arc<Source>| {
            let server = &source.server;
            let running =
                previous.servers.get(&server.name).filter(|running| running.digest == server.digest()).cloned();
            let longest_backoff = match Builder::new(&self.settings).listing_plan(server, false).cadence {
                Cadence::Every(interval_ms) => Duration::from_millis(interval_ms.clamp(1000, 60_000).cast_unsigned()),
                _ => Duration::MAX,
            };
            (server.name.clone(), running.unwrap_or_else(|| Arc::new(McpServer::new(server, longest_backoff))))
        };
        Prober {
            redactor: self.redactor.clone(),
            servers: self.sources.iter().map(server_of).collect(),
            ..previous.clone()
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Invalid(pub Vec<Problem>);

impl Invalid {
    pub fn refuse(problems: &Problems) -> Result<(), Self> {
        let errors: Vec<_> = problems.of(Level::Error).cloned().collect();
        if errors.is_empty() { Ok(()) } else { Err(Self(errors)) }
    }
}

/// Once every file is read, the secrets are known, and the problems can be made safe to show.
pub fn conclude(Findings { mut problems, secrets }: Findings) -> (Problems, Redactor) {
    let redactor = Redactor::new(&secrets);
    problems.0.iter_mut().for_each(|problem| problem.message = redactor.line(&problem.message, 1000));
    problems.0.sort();
    problems.0.dedup();
    (problems, redactor)
}

fn read_probe_files(config: &Path, settings: &Settings, findings: &mut Findings) -> Vec<(String, Written)> {
    let place_of = |key: &str| Place { file: config.into(), line: settings.lines.get(key).copied().unwrap_or(1) };
    // Every skill depends on these two.
    for key in ["probes", "defaults"] {
        if let Err(unusable) = settings.require(key) {
            findings.problems.error(place_of(key), unusable.to_string());
            return Vec::new();
        }
    }
    let default = Some(settings.folder.join("probes")).filter(|folder| folder.exists());
    let (mut finder, mut manifests) = (Finder::default(), ProbeFiles::default());
    finder.skip(config);
    for path in settings.probes.clone().unwrap_or_else(|| default.into_iter().collect()) {
        let found = finder.find(&path, files::is_probe_file).unwrap_or_else(|error| {
            let message =
                format!("`probes`: cannot read {}: {error}; paths start from this file's folder", path.display());
            findings.problems.error(place_of("probes"), message);
            Vec::new()
        });
        for file in found {
            match files::read(&file) {
                Ok(text) => manifests.add(&text, &file, &SURROUNDINGS, findings),
                Err(error) => findings
                    .problems
                    .error(Place { file: file.into(), line: 1 }, format!("cannot read this file: {error}")),
            }
        }
    }
    manifests.finish(findings)
}

/// What is allowed, but probably not what the user thinks.
fn advise(written: &Written, taken: &HashSet<String>, sources: &[Source], problems: &mut Problems) {
    let manifest = &written.manifest;
    if manifest.verification.is_some() {
        let message = "`verification` is prose and is not enforced; to enforce a rule, write it under `checks`";
        problems.note(written.place_of(["verification"]), message);
    }
    if manifest.call.is_none() && !written.is_partial {
        problems.note(
            written.place.clone(),
            "it has no `call`, so it is not probed; add one, like `call: {http: {url: …}}`",
        );
    }
    for name in manifest
        .depends_on
        .iter()
        .filter(|name| !taken.contains(*name) && !sources.iter().any(|source| source.may_offer(name)))
    {
        problems.note(written.place_of(["depends_on"]), format!("`{name}` is not a skill that is watched here"));
    }
}
