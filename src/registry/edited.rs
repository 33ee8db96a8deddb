//! Shows what the user's files would mean after an edit, before anything is written.

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::snapshot::SourceText;
use super::{InvalidConfig, Registry, SecretTexts, files, probe_files};
use crate::config::Problems;
use crate::model::{FileLine, Skill};

/// Where a skill's parameters are written, and what they come to.
pub(crate) struct ConfiguredParams {
    /// The start of its manifest. For a discovered skill, it is the start of skillwatch.yaml.
    pub place: FileLine,
    /// Those of each case, with their variables expanded. The ones under `params` come first.
    pub cases: Vec<Value>,
}

impl Registry {
    /// Loads `config`, and keeps the texts of the files, which the other methods here need.
    pub(crate) fn load_for_editing(config: &Path) -> anyhow::Result<Self> {
        let loaded = Self::load(config).into_valid()?;
        let probe_files = probe_files::read(config, &loaded.settings, &mut Problems::default());
        let config = SourceText {
            path: config.to_owned(),
            text: files::read(config)?.into(),
        };
        Ok(loaded.rebuild_from(Some(config), probe_files)?)
    }

    /// The text that the config or the probe file at `path` had when it was read.
    pub(crate) fn text_of(&self, path: &Path) -> Option<&str> {
        let snapshot = &self.snapshot;
        let mut files = snapshot.config.iter().chain(&snapshot.probe_files);
        Some(&files.find(|file| file.path == path)?.text)
    }

    /// The registry that would be loaded if the config or the probe file at `path` held `text`.
    pub(crate) fn with_text(&self, path: &Path, text: &str) -> Result<Self, InvalidConfig> {
        let mut config = self.snapshot.config.clone();
        let mut probe_files = self.snapshot.probe_files.clone();
        for file in config.iter_mut().chain(&mut probe_files) {
            if file.path == path {
                file.text = Arc::new(text.into());
            }
        }
        self.rebuild_from(config, probe_files)
    }

    fn rebuild_from(
        &self,
        config: Option<SourceText>,
        probe_files: Vec<SourceText>,
    ) -> Result<Self, InvalidConfig> {
        let with_texts = |mut registry: Self| {
            let snapshot = Arc::make_mut(&mut registry.snapshot);
            snapshot.config.clone_from(&config);
            snapshot.probe_files.clone_from(&probe_files);
            registry
        };
        // A load keeps its texts only if it has secret files, so they are put back after it.
        with_texts(self.clone())
            .rebuild(&SecretTexts::new())
            .map(with_texts)
    }

    /// What these files say of the parameters of `skill`, which may come from an earlier registry.
    pub(crate) fn configured_params(&self, skill: &Skill) -> Option<ConfiguredParams> {
        let id = &skill.plan.id;
        let (place, definition) = if let [_, source, _, tool] = &skill.config_path[..] {
            let source = self.sources.iter().find(|it| it.name == *source)?;
            let place = FileLine::start_of(&self.snapshot.config.as_ref()?.path);
            (place, source.tools.get(tool))
        } else if let Some(probe) = self.mcp_probes.iter().find(|probe| probe.id == **id) {
            (probe.definition.place.clone(), Some(&probe.definition))
        } else {
            let built = self.skills.iter().find(|built| built.plan.id == *id)?;
            let cases = built.cases.iter().filter_map(|case| case.params.clone());
            return Some(ConfiguredParams {
                place: built.place.clone(),
                cases: cases.collect(),
            });
        };
        let written = definition.and_then(|it| it.manifest.params.as_ref());
        let cases = written.into_iter().flatten().map(|params| params.0.clone());
        Some(ConfiguredParams {
            place,
            cases: cases.collect(),
        })
    }
}
