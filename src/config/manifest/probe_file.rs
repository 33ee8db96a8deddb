//! Reads probe files into manifests with unique ids: it attaches fingerprint files to their skills,
//! and tells the versions of one name apart.
//!
//! A manifest takes ten times the memory of the skill that is built from it. So each is streamed to
//! the caller as soon as it is read, on the bet that no later file has a second version of it or
//! its fingerprint. If the bet is lost, the files are read again with those names held back.
//!
//! The caller finds and opens the files, and builds the skills.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::LocatedManifest;
use crate::config::context::ParseContext;
use crate::config::problem::Problems;
use crate::config::yaml::{self, Environment, NodeKind, YamlNode};
use crate::model::{FileLine, Suggester, name_error, near_miss};
use crate::wire::Lifecycle;

/// A JSON document with none of these keys, even misspelt, is data and not a manifest.
const MANIFEST_MARKER_KEYS: [&str; 6] = [
    "name",
    "workflow",
    "call",
    "skill",
    "function",
    "fingerprint",
];
/// The manifest keys that a fingerprint file may have.
const FINGERPRINT_FILE_KEYS: [&str; 4] = ["skill", "version", "fingerprint", "description"];

/// One pass over all the probe files.
#[derive(Default)]
pub struct ProbeFiles {
    /// The manifests that wait for [`Self::finish`].
    held: Vec<LocatedManifest>,
    /// The fingerprint files, which name a skill under `skill` and are not skills themselves.
    fingerprints: Vec<LocatedManifest>,
    /// The names of the manifests that have been streamed to the caller.
    streamed: HashSet<String>,
    /// The names that an earlier pass found to have a second version or a fingerprint file.
    must_hold: HashSet<String>,
}

/// A manifest, and the id that its skill gets.
pub struct IdentifiedManifest {
    /// The skill's name, or `name@version`.
    pub id: String,
    /// The manifest, and where it is written.
    pub located: LocatedManifest,
}

/// The manifest that has taken an id.
struct IdHolder {
    place: FileLine,
    version: Option<String>,
}

impl ProbeFiles {
    /// Call this after adding all files. If a manifest was streamed that should have been held, it
    /// gives a new pass to add them all to again, and the results of this pass must be dropped.
    pub fn next_pass(&self) -> Option<Self> {
        let held_names = self.held.iter().map(|held| &held.manifest.name);
        let fingerprinted_names = self.fingerprints.iter().map(|file| &file.manifest.skill);
        let mut must_hold = self.must_hold.clone();
        for name in held_names.chain(fingerprinted_names).flatten() {
            if self.streamed.contains(name) {
                must_hold.insert(name.clone());
            }
        }
        if must_hold.len() == self.must_hold.len() {
            return None;
        }
        Some(Self {
            must_hold,
            ..Self::default()
        })
    }

    /// Reads the text of one file. `stream` is called with each manifest that needs no other, and
    /// with its id, which is its name.
    pub fn add(
        &mut self,
        text: &str,
        file: &Path,
        environment: &Environment,
        context: &mut ParseContext,
        mut stream: impl FnMut(&str, &LocatedManifest, &mut ParseContext),
    ) {
        let place = FileLine::start_of(file);
        let parsed = yaml::for_each_item(text, |node| {
            let Some(located) = read_item(node, &place, environment, context) else {
                return;
            };
            let Some(name) = &located.manifest.name else {
                self.add_unnamed(located, &mut context.problems);
                return;
            };
            if let Some(message) = name_error(name) {
                context.problems.error(located.place_of(["name"]), message);
            } else if self.can_stream(name, &located) {
                self.streamed.insert(name.clone());
                stream(name, &located, context);
            } else {
                self.held.push(located);
            }
        });
        if let Err(error) = parsed {
            context.problems.error(place.at(error.line), error.message);
        }
    }

    /// A manifest without a name is either a fingerprint file or a mistake.
    fn add_unnamed(&mut self, located: LocatedManifest, problems: &mut Problems) {
        let names_a_skill = located.manifest.skill.is_some();
        if names_a_skill && located.manifest.fingerprint.is_some() {
            self.fingerprints.push(located);
        } else if !located.is_partial {
            let message = if names_a_skill {
                "a file with `skill` holds that skill's `fingerprint`; add one, or write `name` \
                 for a manifest"
            } else {
                "`name` is missing; add it"
            };
            problems.error(located.place, message);
        }
    }

    /// Whether a skill can be built from the manifest without knowing the others. A name with `@`
    /// could clash with the id of another's version.
    fn can_stream(&self, name: &str, located: &LocatedManifest) -> bool {
        located.mcp_tool().is_none()
            && !name.contains('@')
            && !self.must_hold.contains(name)
            && !self.streamed.contains(name)
    }

    /// Each manifest that was held, with its id. The id is the name for the version that is in
    /// service, and `name@version` for every other.
    pub fn finish(mut self, context: &mut ParseContext) -> Vec<IdentifiedManifest> {
        self.attach_fingerprints(&mut context.problems);
        // The first of each name gets the plain id. Gray and draft versions go last, because
        // switching the active version off must not hand all its callers to one of those.
        self.held.sort_by_key(|held| {
            let lifecycle = held.manifest.lifecycle();
            (
                matches!(lifecycle, Lifecycle::Gray | Lifecycle::Draft),
                lifecycle,
            )
        });
        let mut holders = HashMap::<String, IdHolder>::new();
        let mut with_ids = Vec::with_capacity(self.held.len());
        for located in self.held {
            let name = located.manifest.name.clone().unwrap_or_default();
            let version = &located.manifest.version;
            let id = match (holders.get(&name), version) {
                (Some(first), Some(version)) if first.version.as_ref() != Some(version) => {
                    format!("{name}@{version}")
                }
                _ => name,
            };
            if let Some(first) = holders.get(&id) {
                let message = format!(
                    "`{id}` is already defined at {}; rename one, or give each its own `version`",
                    first.place
                );
                context.problems.error(located.place_of(["name"]), message);
                continue;
            }
            let holder = IdHolder {
                place: located.place.clone(),
                version: version.clone(),
            };
            holders.insert(id.clone(), holder);
            with_ids.push(IdentifiedManifest { id, located });
        }
        with_ids
    }

    /// Moves the `fingerprint` of each fingerprint file into the manifest that it names.
    fn attach_fingerprints(&mut self, problems: &mut Problems) {
        if self.fingerprints.is_empty() {
            return;
        }
        let mut by_name = HashMap::<String, Vec<&mut LocatedManifest>>::new();
        for held in &mut self.held {
            let name = held.manifest.name.clone().unwrap_or_default();
            by_name.entry(name).or_default().push(held);
        }
        let known: BTreeSet<_> = by_name.keys().chain(&self.streamed).cloned().collect();
        let suggester = Suggester::default();
        for mut file in self.fingerprints.drain(..) {
            let name = file.manifest.skill.take().unwrap_or_default();
            let mut allowed = FINGERPRINT_FILE_KEYS.to_vec();
            allowed.extend(file.manifest.metadata.keys().map(String::as_str));
            file.refuse_keys_except(&allowed, problems);
            if let Some(versions) = by_name.get_mut(&name) {
                attach_fingerprint(file, &name, versions, problems);
            } else {
                let hint = suggester.suggest(&name, known.iter().map(String::as_str));
                let message = format!("no probe file defines the skill `{name}`; {hint}");
                problems.error(file.place_of(["skill"]), message);
            }
        }
    }
}

/// Gives the fingerprint in `file` to the right one of the `versions` of the skill `name`.
fn attach_fingerprint(
    file: LocatedManifest,
    name: &str,
    versions: &mut [&mut LocatedManifest],
    problems: &mut Problems,
) {
    let mut skills = Vec::from_iter(versions);
    if file.manifest.version.is_some() {
        skills.retain(|skill| skill.manifest.version == file.manifest.version);
    }
    match &mut skills[..] {
        [] => {
            let message = format!(
                "this fingerprint is not used, as `{name}` has another version; update it or \
                     delete it"
            );
            problems.note(file.place_of(["version"]), message);
        }
        [skill] if skill.manifest.fingerprint.is_none() => {
            skill.manifest.fingerprint = file.manifest.fingerprint;
            skill.unset = skill.unset.take().or(file.unset);
        }
        [skill] => {
            let message = format!(
                "`{name}` ({}) already has a fingerprint; keep one",
                skill.place
            );
            problems.error(file.place, message);
        }
        _ => {
            let message = format!("`{name}` has several versions; add `version` here");
            problems.error(file.place, message);
        }
    }
}

/// Reads one document or list item of the probe file `file`. A workflow's name is put under `name`.
fn read_item(
    node: YamlNode,
    file: &FileLine,
    environment: &Environment,
    context: &mut ParseContext,
) -> Option<LocatedManifest> {
    let is_json = file
        .file
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let looks_like_manifest = || {
        let mut entries = node.entries().iter();
        entries.any(|entry| near_miss(&entry.key, MANIFEST_MARKER_KEYS).is_some())
    };
    // A command runs in this folder, and may keep its own JSON here.
    if is_json && !looks_like_manifest() {
        let message = "this holds data that is not a manifest, which is passed over";
        context.problems.note(file.clone(), message);
        return None;
    }
    if !matches!(node.kind, NodeKind::Map(_)) {
        let message = "this is not a manifest; start one with `name:`";
        context.problems.error(file.at(node.line), message);
        return None;
    }
    let mut located = LocatedManifest::read(node, file, environment, context)?;
    let manifest = &mut located.manifest;
    let name = manifest.workflow.as_ref().or(manifest.name.as_ref());
    manifest.name = name.map(|name| name.trim().to_owned());
    Some(located)
}
