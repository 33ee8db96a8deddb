//! Finds and reads the probe files, in which the user defines skills. The `config` module parses
//! them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::files::{self, FileFinder};
use super::links::SkillLinks;
use super::problems::{place_of_setting, report_unreadable};
use super::snapshot::SourceText;
use crate::config::{
    Environment, IdentifiedManifest, LocatedManifest, ParseContext, ProbeFiles, Problems, Settings,
    SkillBuilder,
};
use crate::model::Skill;

const PROBE_FILE_EXTENSIONS: &[&str] = &["yaml", "yml", "json"];

/// What the probe files define.
#[derive(Default)]
pub(crate) struct LoadedProbeFiles {
    /// The skills that need nothing from another file. Each is built as soon as it is read, because
    /// a parsed definition takes ten times the memory of its skill.
    pub skills: Vec<Arc<Skill>>,
    /// The other definitions, each with the id of its skill.
    pub deferred: Vec<IdentifiedManifest>,
    /// Those of both kinds that name other skills.
    pub(super) links: Vec<SkillLinks>,
}

impl LoadedProbeFiles {
    /// The ids of all the skills, whether built or deferred.
    pub(crate) fn ids(&self) -> HashSet<Arc<str>> {
        let built = self.skills.iter().map(|skill| skill.plan.id.clone());
        let deferred = self.deferred.iter().map(|held| held.id.as_str().into());
        built.chain(deferred).collect()
    }
}

/// Where the probe files are if the config has no `probes`.
pub(crate) fn default_folder(settings: &Settings) -> PathBuf {
    settings.folder.join("probes")
}

/// Reads all the probe files that `settings` name. `config` is the file that `settings` came from.
pub(super) fn read(config: &Path, settings: &Settings, problems: &mut Problems) -> Vec<SourceText> {
    // Every skill depends on these two settings, so none can be built if either is unusable.
    for key in ["probes", "defaults"] {
        if let Err(unusable) = settings.require(key) {
            let place = place_of_setting(config, settings, key);
            problems.error(place, unusable.to_string());
            return Vec::new();
        }
    }
    let mut sources = Vec::new();
    for path in find_files(config, settings, problems) {
        match files::read(&path) {
            Ok(text) => sources.push(SourceText {
                path,
                text: text.into(),
            }),
            Err(error) => report_unreadable(&path, &error, problems),
        }
    }
    sources
}

/// Parses the probe files, and builds the skills that need nothing from another file.
pub(super) fn parse(
    sources: &[SourceText],
    settings: &Settings,
    environment: &Environment,
    context: &mut ParseContext,
) -> LoadedProbeFiles {
    let context_before = context.clone();
    let mut parser = ProbeFiles::default();
    loop {
        let mut builder = SkillBuilder::new(settings);
        let mut skills = Vec::new();
        let mut links = Vec::new();
        for SourceText { path, text } in sources {
            let build = |id: &str, definition: &LocatedManifest, context: &mut ParseContext| {
                add_notes(definition, &mut context.problems);
                links.extend(SkillLinks::of(id, definition));
                skills.push(Arc::new(builder.build(id, definition)));
            };
            parser.add(text, path, environment, context, build);
        }
        // A later file can affect a skill that is already built, as another version of it does. All
        // files are then read again, by a parser that knows to defer that skill.
        if let Some(next_parser) = parser.next_pass() {
            parser = next_parser;
            *context = context_before.clone();
            continue;
        }
        context.problems.append(&mut builder.problems);
        let deferred = parser.finish(context);
        for held in &deferred {
            links.extend(SkillLinks::of(&held.id, &held.located));
        }
        return LoadedProbeFiles {
            skills,
            deferred,
            links,
        };
    }
}

/// The probe files under the paths in `probes`, or else in the default folder if that exists.
fn find_files(config: &Path, settings: &Settings, problems: &mut Problems) -> Vec<PathBuf> {
    let default_folder = default_folder(settings);
    let roots = match &settings.probes {
        Some(paths) => paths.clone(),
        None if default_folder.exists() => vec![default_folder],
        None => Vec::new(),
    };
    let mut finder = FileFinder::default();
    finder.exclude(config);
    let mut found = Vec::new();
    for root in roots {
        match finder.find(&root, is_probe_file) {
            Ok(paths) => found.extend(paths),
            Err(error) => problems.error(
                place_of_setting(config, settings, "probes"),
                format!(
                    "`probes`: cannot read {}: {error}; paths start from this file's folder",
                    root.display()
                ),
            ),
        }
    }
    found
}

fn is_probe_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| {
        PROBE_FILE_EXTENSIONS
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    })
}

/// Adds a note for each thing in `definition` that is allowed, but probably does not do what the
/// user expects.
pub(crate) fn add_notes(definition: &LocatedManifest, problems: &mut Problems) {
    let manifest = &definition.manifest;
    if manifest.verification.is_some() {
        problems.note(
            definition.place_of(["verification"]),
            "`verification` is prose and is not enforced; \
             to enforce a rule, write it under `checks`",
        );
    }
    if manifest.call.is_none() && manifest.workflow.is_none() && !definition.is_partial {
        problems.note(
            definition.place.clone(),
            "it has no `call`, so it is not probed; add one, like `call: {http: {url: …}}`",
        );
    }
}

/// Adds a note for each dependency that is not a skill here.
pub(super) fn note_unknown_dependencies(
    links: &[SkillLinks],
    probe_file_ids: &HashSet<Arc<str>>,
    settings: &Settings,
    problems: &mut Problems,
) {
    for SkillLinks { depends_on, .. } in links {
        for name in &depends_on.names {
            if !probe_file_ids.contains(name.as_str()) && !may_be_listed(settings, name) {
                problems.note(
                    depends_on.place.clone(),
                    format!("`{name}` is not a skill that is watched here"),
                );
            }
        }
    }
}

/// Whether some source could list a skill called `name`. An imported client config can bring a
/// server of any name.
pub(crate) fn may_be_listed(settings: &Settings, name: &str) -> bool {
    let sources = &settings.sources;
    !sources.client_configs.is_empty()
        || sources.defined.iter().any(|source| source.may_offer(name))
}
