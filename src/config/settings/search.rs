//! The `search` section of skillwatch.yaml.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::config::manifest::HttpKeys;
use crate::config::problem::KeyError;
use crate::config::scalars::HumanDuration;
use crate::model::{HttpCall, HttpMethod, Secrets};

/// How skills are found for a request.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct SearchSettings {
    /// A model that finds skills by meaning. Without one, they are found by their words.
    pub embeddings: Option<EmbeddingSettings>,
    /// A file of routing tests, which the daemon runs again when a skill is added or reworded.
    pub tests: Option<PathBuf>,
    /// Whether the text of requests is kept, for the report of missing skills.
    pub keep_requests: bool,
}

/// An endpoint for embeddings in OpenAI's format.
#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
pub struct EmbeddingSettings {
    /// The whole URL, like http://127.0.0.1:11434/v1/embeddings.
    pub url: String,
    /// The model's name, which a server with only one model may not need.
    pub model: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// A PEM file with a certificate to trust for it.
    pub ca_file: Option<PathBuf>,
    /// How long a search waits for it, before it goes by words alone.
    #[serde(default = "default_timeout")]
    pub timeout: HumanDuration,
}

fn default_timeout() -> HumanDuration {
    HumanDuration::seconds(2)
}

impl EmbeddingSettings {
    /// The request to make, without its body.
    pub fn to_call(&self) -> Result<HttpCall, KeyError> {
        self.http_keys().to_call(Path::new(""))
    }

    fn http_keys(&self) -> HttpKeys {
        HttpKeys {
            url: self.url.clone(),
            method: HttpMethod::Post,
            headers: self.headers.clone(),
            query: BTreeMap::new(),
            cookies: BTreeMap::new(),
            oauth: None,
            ca_file: self.ca_file.clone(),
            cert_file: None,
            key_file: None,
        }
    }
}

impl SearchSettings {
    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        let ca_file = self.embeddings.iter_mut().flat_map(|it| &mut it.ca_file);
        for path in ca_file.chain(&mut self.tests) {
            *path = folder.join(&*path);
        }
    }

    pub(super) fn collect_secrets(&self, secrets: &mut Secrets) {
        if let Some(embeddings) = &self.embeddings {
            embeddings.http_keys().collect_secrets(secrets);
        }
    }

    /// The mistakes under `embeddings`.
    pub(super) fn embedding_error(&self) -> Option<KeyError> {
        let embeddings = self.embeddings.as_ref()?;
        let error = if embeddings.timeout.0.is_zero() {
            KeyError::at("timeout", "`timeout`: write more than 0")
        } else {
            embeddings.to_call().err()?
        };
        Some(error.under("embeddings").under("search"))
    }
}
