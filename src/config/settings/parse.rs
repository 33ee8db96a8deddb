//! Reads the text of skillwatch.yaml into [`Settings`], and checks its keys against each other.
//!
//! It never gives up: whatever cannot be read is reported and takes its default. It is for the
//! caller to refuse settings that came with errors.

use std::collections::BTreeMap;
use std::path::Path;

use super::sources::SourceSettings;
use super::{DEFAULT_KEYS, Settings};
use crate::config::context::ParseContext;
use crate::config::manifest::{LocatedManifest, MIN_INTERVAL};
use crate::config::problem::KeyError;
use crate::config::source::ConfigSection;
use crate::config::yaml::{self, Environment, NodeKind, VariableExpander, YamlNode, deserialize};
use crate::model::{FileLine, Secrets, name_error};

/// What the first pass over the file gives. It reads the sections that hold manifest keys, and
/// expands the variables in all the others.
#[derive(Default)]
struct FirstPass {
    defaults: Option<LocatedManifest>,
    sources: SourceSettings,
    /// For each part that uses a variable with no value, the message about that variable.
    unset: BTreeMap<String, String>,
}

impl Settings {
    /// Reads as much of `text` as can be read, and adds to `context` what could not.
    pub fn parse(
        text: &str,
        file: &Path,
        environment: &Environment,
        context: &mut ParseContext,
    ) -> Self {
        let place = FileLine::start_of(file);
        let mut root = yaml::parse(text).unwrap_or_else(|error| {
            context.problems.error(place.at(error.line), error.message);
            YamlNode::map(Vec::new())
        });
        let first_pass = FirstPass::run(&mut root, &place, environment, context);

        let problems_before = context.problems.count();
        let mut settings: Self =
            deserialize(&root, &place, &mut context.problems).unwrap_or_default();
        let is_fully_read = context.problems.count() == problems_before;
        settings.defaults = first_pass
            .defaults
            .map(|defaults| defaults.manifest)
            .unwrap_or_default();
        settings.sources = first_pass.sources;
        settings.unset = first_pass.unset;
        settings.file_values = std::mem::take(&mut context.file_values);
        settings.folder = place.folder().to_owned();
        for entry in root.entries() {
            settings.lines.insert(entry.key.clone(), entry.line);
        }
        settings.normalize();
        settings.collect_secrets(&mut context.secrets);

        for error in settings.errors(is_fully_read) {
            // A section in which a variable has no value cannot be judged.
            let section = error.keys().next().unwrap_or_default();
            if settings.require(section).is_ok() {
                let line = root.line_of(error.keys());
                context.problems.error(place.at(line), error.message);
            }
        }
        settings
    }

    /// Makes relative paths start from the folder of the file, and tidies the list of NATS servers.
    fn normalize(&mut self) {
        self.nats.normalize(&self.folder);
        self.alerts.resolve_paths(&self.folder);
        self.gateway.resolve_paths(&self.folder);
        self.search.resolve_paths(&self.folder);
        for path in self.probes.iter_mut().flatten() {
            *path = self.folder.join(&*path);
        }
    }

    fn collect_secrets(&self, secrets: &mut Secrets) {
        self.alerts.collect_secrets(secrets);
        if let Some(token) = &self.http.token {
            secrets.add(token);
        }
        self.nats.collect_secrets(secrets);
        self.gateway.collect_secrets(secrets);
        self.search.collect_secrets(secrets);
    }

    /// The mistakes that deserializing cannot find. A key that could not be read seems to be
    /// absent, so an absent key counts only if `is_fully_read`.
    fn errors(&self, is_fully_read: bool) -> Vec<KeyError> {
        let mut errors = Vec::new();
        if self.watch_list.score > 100 {
            errors.push(KeyError::at(
                "watch_list.score",
                "`score`: write one from 0 to 100",
            ));
        }
        if is_fully_read && self.require("http").is_ok() && !self.http.is_safe_on(self.listen.0) {
            let message = "`listen`: other machines can reach this address; add \
                           `http: {token: \"${TOKEN}\"}`, or `http: {public: true}`";
            errors.push(KeyError::at("listen", message));
        }
        errors.extend(self.nats.errors(is_fully_read));
        if self
            .sampling
            .is_some_and(|sampling| sampling.every.0 < MIN_INTERVAL)
        {
            errors.push(KeyError::at(
                "sampling.every",
                "`every`: write 100ms or more",
            ));
        }
        if let Some(message) = self.node.as_deref().and_then(name_error) {
            errors.push(KeyError::at("node", message));
        }
        if let Some(message) = self.http.token_error() {
            errors.push(KeyError::at("http.token", message));
        }
        errors.extend(self.gateway.errors());
        errors.extend(self.search.embedding_error());
        errors.extend(self.alerts.errors(is_fully_read));
        errors
    }
}

impl FirstPass {
    fn run(
        root: &mut YamlNode,
        file: &FileLine,
        environment: &Environment,
        context: &mut ParseContext,
    ) -> Self {
        let mut pass = Self::default();
        let NodeKind::Map(sections) = &mut root.kind else {
            return pass;
        };
        for section in sections {
            match (section.key.as_str(), &mut section.value.kind) {
                (key @ ("servers" | "sources"), NodeKind::Map(entries)) => {
                    let section = if key == "servers" {
                        ConfigSection::Servers
                    } else {
                        ConfigSection::Sources
                    };
                    for entry in entries {
                        pass.sources
                            .read(section, entry, file, environment, context);
                    }
                }
                ("defaults", _) => {
                    pass.defaults =
                        LocatedManifest::read(section.value.clone(), file, environment, context);
                }
                (key, _) => {
                    let mut expander = VariableExpander {
                        environment,
                        place: file,
                        context,
                    };
                    pass.expand_part(key, &mut section.value, &mut expander);
                }
            }
        }
        if let Some(defaults) = &pass.defaults {
            if let Some(message) = &defaults.unset {
                pass.unset.insert("defaults".into(), message.clone());
            }
            defaults.refuse_keys_except(DEFAULT_KEYS, &mut context.problems);
            defaults.check_timing(&mut context.problems);
        }
        pass
    }

    /// Expands the variables in one part, and notes if any has no value. Each way of alerting is a
    /// part of its own, so that one without its secret leaves the others working. So is each
    /// key of `gateway`, which needs no token on stdio, and of `search`.
    fn expand_part(&mut self, part: &str, node: &mut YamlNode, expander: &mut VariableExpander) {
        if matches!(part, "alerts" | "alerts.webhooks" | "gateway" | "search")
            && let NodeKind::Map(entries) = &mut node.kind
        {
            for entry in entries {
                self.expand_part(&format!("{part}.{}", entry.key), &mut entry.value, expander);
            }
        } else if let Some(message) = expander.expand(node) {
            self.unset.insert(part.to_owned(), message);
        }
    }
}
