//! Puts a skill's parameters into the config or into its probe file.
//!
//! The edit is made in memory and loaded as the daemon would load it. What is then tried is what
//! that load gave, so the file cannot come to mean something other than what worked.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value};

use super::given::TypedValues;
use crate::config::{EditableDocument, ProblemLevel};
use crate::disk::replace_file;
use crate::model::Skill;
use crate::registry::Registry;

/// Where in the user's files the parameters of one skill go.
pub(super) struct ParamsSlot {
    pub file: Arc<Path>,
    document: EditableDocument,
    path: Vec<String>,
    /// Which of the skill's cases they will be.
    case: usize,
}

/// An edit that loads correctly, and is not written yet.
pub(super) struct PendingEdit {
    pub file: Arc<Path>,
    /// The user's files as they will be.
    pub registry: Registry,
    /// The parameters that the skill will get.
    pub params: Value,
}

impl ParamsSlot {
    /// Finds the `params` of `skill`. If those are a list of calls, the slot is one more item.
    pub(super) fn of(registry: &Registry, skill: &Skill) -> anyhow::Result<Self> {
        let missing = "its definition was not found";
        let place = registry.configured_params(skill).context(missing)?.place;
        let text = registry.text_of(&place.file).context(missing)?;
        let document = EditableDocument::at_line(text, place.line)?;
        let mut path = skill.config_path.to_vec();
        if path.is_empty() {
            let mut items = document.items_on(place.line)?;
            if items.len() > 1 {
                items.retain(|item| document.get(item).is_some_and(|it| defines(it, skill)));
            }
            path = items.into_iter().next().context(missing)?;
        }
        path.push("params".into());
        let mut case = 0;
        if let Some(Value::Array(calls)) = document.get(&path) {
            case = calls.len();
            path.push(case.to_string());
        }
        Ok(Self {
            file: place.file,
            document,
            path,
            case,
        })
    }

    /// The parameters that are written there now, with their variables unexpanded.
    pub(super) fn current(&self) -> Map<String, Value> {
        let written = self.document.get(&self.path).and_then(Value::as_object);
        written.cloned().unwrap_or_default()
    }

    /// Adds `typed` to the current parameters in memory, and checks how the result loads.
    pub(super) fn fill(
        &self,
        registry: &Registry,
        skill: &Skill,
        typed: &TypedValues,
    ) -> anyhow::Result<PendingEdit> {
        let mut written = self.current();
        for (name, value) in typed {
            written.insert(name.clone(), value.written.clone());
        }
        let mut document = self.document.clone();
        document.set(&self.path, &written.into())?;
        let edited = registry.with_text(&self.file, &document.text())?;

        let unset_before: Vec<_> = registry.problems.at_level(ProblemLevel::Unset).collect();
        for problem in edited.problems.at_level(ProblemLevel::Unset) {
            let is_new = unset_before.iter().all(|it| it.message != problem.message);
            ensure!(!is_new, "{}", problem.message);
        }
        let params = edited
            .configured_params(skill)
            .and_then(|loaded| loaded.cases.into_iter().nth(self.case))
            .context("the skill would not get these parameters")?;
        for (name, value) in typed {
            if value.literal.as_ref().is_some_and(|it| *it != params[name]) {
                bail!("`{name}` would not be read back as it was typed");
            }
        }
        Ok(PendingEdit {
            file: self.file.clone(),
            registry: edited,
            params,
        })
    }
}

/// Tells apart manifests that start on one line, as in JSON without line breaks.
fn defines(manifest: &Value, skill: &Skill) -> bool {
    let id = &*skill.plan.id;
    let name = manifest["name"].as_str().unwrap_or_default().trim();
    let has_name = id == name || id.rsplit_once('@').is_some_and(|(it, _)| it == name);
    let version = manifest["version"].as_str();
    has_name && version.is_none_or(|it| Some(it) == skill.plan.version.as_deref())
}

impl PendingEdit {
    /// Replaces the file in one step, unless it has changed since `loaded` was read from it. It
    /// keeps its owner and its mode, and a symbolic link to it stays one.
    pub(super) fn write(&self, loaded: &Registry) -> anyhow::Result<()> {
        let text = self.registry.text_of(&self.file).unwrap_or_default();
        let old_text = loaded.text_of(&self.file).unwrap_or_default();
        replace_file(&self.file, old_text, text)
    }
}
