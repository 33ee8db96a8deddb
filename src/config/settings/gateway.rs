//! The `gateway` section of skillwatch.yaml.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::serving::short_token_error;
use crate::config::problem::KeyError;
use crate::config::scalars::{ByteSize, HumanDuration};
use crate::model::Secrets;

/// A smaller result could not hold the note which says that it was cut.
const MIN_RESULT_BYTES: usize = 256;

/// The settings of `skillwatch gateway`.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct GatewaySettings {
    /// The bearer token that clients send over HTTP.
    pub token: Option<String>,
    /// The web origins, such as `https://chat.example.com`, whose pages may call it over HTTP.
    pub origins: Vec<String>,
    /// How tools and prompts are named.
    pub names: ToolNaming,
    /// Whether every tool is listed, or only the two with which tools are found and called.
    pub tools: ToolListing,
    /// Patterns of the skills, other than MCP tools, that are served although they may write.
    pub expose: Vec<String>,
    /// Patterns of the skills that are neither listed nor called.
    pub hide: Vec<String>,
    /// Patterns of the skills for which the person is asked before each call.
    pub confirm: Vec<String>,
    /// The size past which a result is cut.
    pub max_result: ByteSize,
    /// The size past which a request is refused.
    pub max_request: ByteSize,
    /// The requests a second that one client may make.
    pub max_rate: u32,
    /// The clients that may have sessions at once.
    pub max_clients: u32,
    /// The time after which an unused session is ended.
    pub idle_timeout: HumanDuration,
    /// The time allowed for a call that sends no progress. A skill's own `timeout` only extends it.
    pub timeout: HumanDuration,
    /// The calls that may run at once on one server, host, program or subject.
    pub max_concurrent: NonZeroU32,
    /// The further calls that may wait for one of those. Any more are refused.
    pub max_queued: u32,
    /// The file to which a line is added for each call. The default is stderr.
    pub records: Option<PathBuf>,
    /// Whether those lines also hold the arguments and the result.
    pub record_values: bool,
}

impl GatewaySettings {
    /// What is wrong with a token for HTTP, if anything.
    pub fn token_error(token: &str) -> Option<String> {
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Some("`token`: use only ASCII letters, digits and punctuation".into());
        }
        short_token_error(token)
    }

    pub(super) fn resolve_paths(&mut self, folder: &Path) {
        if let Some(path) = &mut self.records {
            *path = folder.join(&*path);
        }
    }

    pub(super) fn collect_secrets(&self, secrets: &mut Secrets) {
        if let Some(token) = &self.token {
            secrets.add(token);
        }
    }

    /// The mistakes in this section. The token is judged only when HTTP is served.
    pub(super) fn errors(&self) -> Vec<KeyError> {
        let mut errors = Vec::new();
        if self.max_result.0 < MIN_RESULT_BYTES {
            let message = format!("`max_result`: write {MIN_RESULT_BYTES} bytes or more");
            errors.push(KeyError::at("gateway.max_result", message));
        }
        for (key, is_zero) in [
            ("max_request", self.max_request.0 == 0),
            ("max_rate", self.max_rate == 0),
            ("max_clients", self.max_clients == 0),
            ("idle_timeout", self.idle_timeout.0.is_zero()),
            ("timeout", self.timeout.0.is_zero()),
        ] {
            if is_zero {
                let message = format!("`{key}`: write more than 0");
                errors.push(KeyError::at(&format!("gateway.{key}"), message));
            }
        }
        errors
    }
}

/// How the gateway names what its servers offer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolNaming {
    /// After their server, as in `crm__find`.
    #[default]
    Prefixed,
    /// By their own names. A clash is an error.
    Plain,
}

/// What the gateway lists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolListing {
    /// Every tool while there are at most 100, and otherwise as with `search`.
    #[default]
    Auto,
    /// Every tool.
    All,
    /// Only `search_tools` and `call_tool`.
    Search,
}

impl Default for GatewaySettings {
    fn default() -> Self {
        Self {
            token: None,
            origins: Vec::new(),
            names: ToolNaming::default(),
            tools: ToolListing::default(),
            expose: Vec::new(),
            hide: Vec::new(),
            confirm: Vec::new(),
            max_result: ByteSize(100 << 10),
            max_request: ByteSize(4 << 20),
            max_rate: 20_000,
            max_clients: 1000,
            idle_timeout: HumanDuration::seconds(30 * 60),
            timeout: HumanDuration::seconds(5 * 60),
            max_concurrent: const { NonZeroU32::new(256).unwrap() },
            max_queued: 1024,
            records: None,
            record_values: false,
        }
    }
}
