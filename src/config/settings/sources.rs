//! Reads the entries of `servers` and `sources` into [`SkillSource`]s.
//!
//! An entry with a mistake is still kept, as a source that cannot be used, so that whatever refers
//! to it by name raises no further errors. The client configs that entries name are not read here.

use std::collections::HashSet;
use std::path::PathBuf;

use super::DEFAULT_KEYS;
use super::source_keys::{SourceKeys, SourceKind, is_override_key, resolve_path};
use crate::config::context::ParseContext;
use crate::config::manifest::{LocatedManifest, MIN_INTERVAL, Manifest};
use crate::config::problem::{KeyError, ProblemLevel};
use crate::config::source::{ConfigSection, ServerAdditions, ServerOverride, SkillSource};
use crate::config::yaml::{
    Environment, MapEntry, NodeKind, VariableExpander, YamlNode, deserialize, keys_of,
};
use crate::model::{FileLine, name_error};

/// The manifest keys that cannot be set under `tools`, because the source decides them.
const KEYS_SET_BY_SOURCE: [&str; 3] = ["name", "skill", "call"];

/// An MCP client config that `mcp_config` names.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientConfigRef {
    /// Its name under `sources`.
    pub name: String,
    /// Where skillwatch.yaml names it.
    pub place: FileLine,
    /// The client config's own path.
    pub path: PathBuf,
    pub is_enabled: bool,
    /// For those of its servers that have no such setting of their own.
    pub assume_reads: Option<bool>,
}

/// Everything under `servers` and `sources`.
#[derive(Clone, Debug, Default)]
pub struct SourceSettings {
    /// The sources that skillwatch.yaml itself defines.
    pub defined: Vec<SkillSource>,
    /// The MCP client configs, whose servers are watched too.
    pub client_configs: Vec<ClientConfigRef>,
    /// The entries of `servers` that only add settings to a server from a client config.
    pub overrides: Vec<ServerOverride>,
    /// The names in `defined` and `overrides`, so that a new one is not compared with each of them.
    taken_names: HashSet<String>,
}

impl SourceSettings {
    /// Reads one entry of `section`, and expands its variables in place.
    pub(super) fn read(
        &mut self,
        section: ConfigSection,
        entry: &mut MapEntry,
        file: &FileLine,
        environment: &Environment,
        context: &mut ParseContext,
    ) {
        let earlier = std::mem::take(&mut context.problems);
        let is_enabled = self.read_entry(section, entry, file, environment, context);
        let own = std::mem::replace(&mut context.problems, earlier);
        for problem in own.as_slice() {
            // What is switched off needs none of its variables.
            if is_enabled || problem.level != ProblemLevel::Unset {
                let place = problem.place.clone();
                context.problems.add(problem.level, place, &problem.message);
            }
        }
    }

    /// Does the work of [`Self::read`], and returns whether the entry is switched on.
    fn read_entry(
        &mut self,
        section: ConfigSection,
        entry: &mut MapEntry,
        file: &FileLine,
        environment: &Environment,
        context: &mut ParseContext,
    ) -> bool {
        let unusable = Err("its settings have a mistake".into());
        let mut source = SkillSource::server(&entry.key, file.at(entry.line), unusable);
        source.section = section;
        let unset = read_manifests_and_expand(&mut source, &mut entry.value, environment, context);

        let problems_before = context.problems.count();
        let Some(keys) = deserialize::<SourceKeys>(&entry.value, file, &mut context.problems)
        else {
            return true;
        };
        // A key that could not be read seems to be absent, which must not be reported again.
        let is_fully_read = context.problems.count() == problems_before;
        keys.collect_secrets(&mut context.secrets);
        let mut report = |error: KeyError| {
            let line = entry.value.line_of(error.keys()).max(entry.line);
            context.problems.error(file.at(line), error.message);
        };

        let kind = SourceKind::allowed_in(section)
            .iter()
            .copied()
            .find(|kind| entry.value.get(kind.key()).is_some());
        if kind.is_some() || is_fully_read {
            for error in misplaced_keys(&entry.value, section, kind) {
                report(error);
            }
        }
        if let Some(message) = self.name_error(&entry.key) {
            report(KeyError::at_root(message));
        }
        if keys
            .list_interval
            .is_some_and(|interval| interval.0 < MIN_INTERVAL)
        {
            report(KeyError::at(
                "list_interval",
                "`list_interval`: write 100ms or more",
            ));
        }
        apply_common_keys(&mut source, &keys, kind);
        let is_enabled = source.is_enabled;
        let lists_functions = |other: &&SkillSource| other.is_enabled && other.is_for_functions();
        if is_enabled
            && kind == Some(SourceKind::Functions)
            && let Some(first) = self.defined.iter().find(lists_functions)
        {
            let message = format!(
                "`{}` already lists the announced functions; keep one of the two",
                first.name
            );
            report(KeyError::at("nats_services", message));
        }

        match (kind, unset) {
            (None, _) if !is_fully_read => {}
            (None, unset) if section == ConfigSection::Servers => {
                let additions = ServerAdditions {
                    unset,
                    ..keys.additions(file.folder(), environment)
                };
                self.taken_names.insert(entry.key.clone());
                self.overrides.push(ServerOverride { source, additions });
                return is_enabled;
            }
            (None, _) => report(KeyError::at_root(
                "a source needs one of mcp_config, openapi, registry, skill_md, nats_services",
            )),
            (Some(_), Some(unset)) => source.origin = Err(unset),
            (Some(SourceKind::ClientConfig), None) if let Some(path) = &keys.mcp_config => {
                let path = resolve_path(file.folder(), path, environment);
                self.client_configs.push(ClientConfigRef {
                    name: source.name,
                    place: source.place,
                    path,
                    is_enabled,
                    assume_reads: source.assume_reads,
                });
                return is_enabled;
            }
            (Some(kind), None) => match keys.origin(kind, file.folder(), environment) {
                Ok(origin) => source.origin = Ok(origin),
                Err(error) if is_fully_read => report(error),
                Err(_) => {}
            },
        }
        self.taken_names.insert(entry.key.clone());
        self.defined.push(source);
        is_enabled
    }

    /// Why a new entry cannot have this name, or `None` if it can.
    fn name_error(&self, name: &str) -> Option<String> {
        if let Some(message) = name_error(name) {
            return Some(message);
        }
        if self.taken_names.contains(name) {
            Some(format!(
                "`{name}` names both a server and a source; rename one"
            ))
        } else {
            None
        }
    }
}

/// An error for each key of `entry` that belongs to another kind of source.
fn misplaced_keys(
    entry: &YamlNode,
    section: ConfigSection,
    kind: Option<SourceKind>,
) -> Vec<KeyError> {
    let mut errors = Vec::new();
    for key in keys_of::<SourceKeys>() {
        if entry.get(key).is_none() {
            continue;
        }
        let why = match kind {
            Some(kind) if !kind.takes(key) => format!("does not go with `{}`", kind.key()),
            None if !is_override_key(key) => {
                let choices: Vec<_> = SourceKind::allowed_in(section)
                    .iter()
                    .map(|kind| kind.key())
                    .collect();
                format!("needs one of {}", choices.join(", "))
            }
            _ => continue,
        };
        errors.push(KeyError::at(
            key,
            format!("under `{section}`, `{key}` {why}"),
        ));
    }
    errors
}

fn apply_common_keys(source: &mut SkillSource, keys: &SourceKeys, kind: Option<SourceKind>) {
    if let Some(prefix) = &keys.prefix {
        source.prefix.clone_from(prefix);
    } else if matches!(
        kind,
        Some(SourceKind::Registry | SourceKind::SkillFolder | SourceKind::Functions)
    ) {
        // These skills already have the names that agents know them by.
        source.prefix.clear();
    }
    source.is_enabled = keys.enabled != Some(false) && keys.nats_services != Some(false);
    source.start_timeout = keys.start_timeout;
    source.list_interval = keys.list_interval;
    source.max_calls_per_day = keys.max_calls_per_day;
    source.permission = keys.permission;
    source.assume_reads = keys.assume_reads;
}

/// Reads `tools` and `defaults`, which hold manifest keys, into `source`, and expands the variables
/// under every other key of `entry`.
///
/// It returns the message about the first variable that has no value. One under `tools` does not
/// count, as it affects only its own tool.
fn read_manifests_and_expand(
    source: &mut SkillSource,
    entry: &mut YamlNode,
    environment: &Environment,
    context: &mut ParseContext,
) -> Option<String> {
    let NodeKind::Map(fields) = &mut entry.kind else {
        return None;
    };
    let file = &source.place;
    let mut tool_keys = keys_of::<Manifest>().to_vec();
    tool_keys.retain(|key| !KEYS_SET_BY_SOURCE.contains(key));
    let mut unset = None;
    for field in fields {
        match field.key.as_str() {
            "tools" => {
                for tool in field.value.entries() {
                    if let Some(located) =
                        read_manifest(tool, &tool_keys, file, environment, context)
                    {
                        source.tools.insert(tool.key.clone(), located);
                    }
                }
            }
            "defaults" => {
                if let Some(defaults) =
                    read_manifest(field, DEFAULT_KEYS, file, environment, context)
                {
                    unset = unset.or(defaults.unset);
                    source.defaults = defaults.manifest;
                }
            }
            _ => {
                let mut expander = VariableExpander {
                    environment,
                    place: file,
                    context,
                };
                unset = unset.or(expander.expand(&mut field.value));
            }
        }
    }
    unset
}

/// Reads the value of `entry` as a manifest that may have only the `allowed` keys.
fn read_manifest(
    entry: &MapEntry,
    allowed: &[&str],
    file: &FileLine,
    environment: &Environment,
    context: &mut ParseContext,
) -> Option<LocatedManifest> {
    let mut located = LocatedManifest::read(entry.value.clone(), file, environment, context)?;
    located.place = file.at(entry.line);
    located.refuse_keys_except(allowed, &mut context.problems);
    located.check_timing(&mut context.problems);
    Some(located)
}
