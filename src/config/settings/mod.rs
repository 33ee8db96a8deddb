//! The settings in skillwatch.yaml.
//!
//! [`Settings`] has a field for each top-level key, and each larger section has a file of its own.
//! The doc comments on these types are shown to users, as the descriptions in `schemas/`.
//!
//! A variable that has no value disables only the part that uses it, so that `skillwatch status`
//! works in a shell that lacks the mail password. This module does not know the formats of the
//! sources that it names, nor how a skill is built.

mod alerts;
mod connectivity;
mod gateway;
mod maintenance;
mod nats;
mod parse;
mod search;
mod serving;
mod source_keys;
mod sources;
mod watch_limits;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::manifest::Manifest;
use super::scalars::{HumanDuration, Parsed};
pub use alerts::{
    AlertSettings, AlertSeverity, HeartbeatSettings, HeloName, Receiver, SmtpOAuth, SmtpSettings,
    SmtpTls, Webhook, WebhookFormat,
};
pub use connectivity::ConnectivityTarget;
pub use gateway::{GatewaySettings, ToolListing, ToolNaming};
pub use nats::NatsSettings;
pub use search::SearchSettings;
pub use serving::{HttpSettings, Retention};
pub(crate) use source_keys::{SourceKeys, SourceKind, resolve_path};
pub use sources::ClientConfigRef;
use sources::SourceSettings;
pub use watch_limits::WatchLimits;

/// Where the settings are when skillwatch is installed as a service.
pub const SYSTEM_CONFIG: &str = "/etc/skillwatch/skillwatch.yaml";

/// The manifest keys that `defaults` may hold. None of them can get a skill called that otherwise
/// would not be.
const DEFAULT_KEYS: &[&str] = &[
    "max_calls_per_day",
    "interval",
    "cron",
    "timezone",
    "timeout",
    "max_reply",
    "max_latency",
    "faulty_after",
    "min_outage",
    "envelope",
    "error_when",
    "drift",
    "owner",
    "runbook",
    "tags",
];

/// The settings of skillwatch, in skillwatch.yaml.
#[derive(Clone, Debug, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// Probe files, and folders of them. The default is the folder `probes`, which need not exist.
    pub probes: Option<Vec<PathBuf>>,
    /// Where the database and the command socket are kept.
    state_dir: Option<PathBuf>,
    /// The address of the status page, the API and the metrics.
    listen: Parsed<SocketAddr>,
    /// Who may use `listen`.
    pub http: HttpSettings,
    /// How long history is kept.
    pub retention: Retention,
    /// This daemon's name in records and mail.
    node: Option<String>,
    /// How many probes may run at once.
    pub concurrency: Concurrency,
    /// Probes a random batch of skills at a time, in place of each skill at its own interval.
    pub sampling: Option<Sampling>,
    /// Where status is published. If it is left out, a private server is started.
    pub nats: NatsSettings,
    /// The MCP server that `skillwatch gateway` puts in front of the skills.
    pub gateway: GatewaySettings,
    /// How skills are found for a request.
    pub search: SearchSettings,
    /// Mail and webhooks.
    pub alerts: AlertSettings,
    /// The limits past which a skill deserves a look.
    pub watch_list: WatchLimits,
    /// Addresses that are always up, to tell a failure of this machine's network from a skill's.
    pub connectivity: Vec<ConnectivityTarget>,
    /// The most calls that probes may make in a day, for all skills together.
    pub max_calls_per_day: Option<u32>,
    // The next three hold manifest keys, so `parse` reads them separately. These fields make
    // their names known to serde and to the JSON Schema.
    /// Manifest keys for every skill that does not set them itself.
    #[serde(rename = "defaults")]
    #[schemars(with = "Manifest")]
    _defaults: IgnoredAny,
    /// MCP servers whose tools are watched, by name.
    #[serde(rename = "servers")]
    #[schemars(with = "BTreeMap<String, SourceKeys>")]
    _servers: BTreeMap<String, IgnoredAny>,
    /// Other lists of skills: MCP client configs, OpenAPI, registries and SKILL.md folders.
    #[serde(rename = "sources")]
    #[schemars(with = "BTreeMap<String, SourceKeys>")]
    _sources: BTreeMap<String, IgnoredAny>,
    /// What was read from `defaults`.
    #[serde(skip)]
    pub defaults: Manifest,
    /// What was read from `servers` and `sources`.
    #[serde(skip)]
    pub sources: SourceSettings,
    /// The folder of skillwatch.yaml, which relative paths start from.
    #[serde(skip)]
    pub folder: PathBuf,
    /// What its `${file:…}` references were expanded to, outside manifest keys.
    #[serde(skip)]
    pub file_values: Vec<String>,
    /// The line of each top-level key.
    #[serde(skip)]
    pub lines: BTreeMap<String, u32>,
    /// For each part that uses a variable with no value here, the message about that variable. See
    /// [`Settings::require`].
    #[serde(skip)]
    unset: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            probes: None,
            state_dir: None,
            listen: Parsed((Ipv4Addr::LOCALHOST, 9470).into()),
            http: HttpSettings::default(),
            retention: Retention::default(),
            node: None,
            concurrency: Concurrency::default(),
            sampling: None,
            nats: NatsSettings::default(),
            alerts: AlertSettings::default(),
            gateway: GatewaySettings::default(),
            search: SearchSettings::default(),
            watch_list: WatchLimits::default(),
            connectivity: Vec::new(),
            _defaults: IgnoredAny,
            _servers: BTreeMap::new(),
            defaults: Manifest::default(),
            _sources: BTreeMap::new(),
            max_calls_per_day: None,
            sources: SourceSettings::default(),
            folder: PathBuf::new(),
            file_values: Vec::new(),
            lines: BTreeMap::new(),
            unset: BTreeMap::new(),
        }
    }
}

/// How many probes may run at once.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Concurrency {
    pub total: NonZeroU32,
    /// The limit for one host, program, server or subject.
    pub per_target: NonZeroU32,
}

impl Default for Concurrency {
    fn default() -> Self {
        Self {
            total: const { NonZeroU32::new(512).unwrap() },
            per_target: const { NonZeroU32::new(32).unwrap() },
        }
    }
}

/// Probing in random batches.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
pub struct Sampling {
    /// The time between batches.
    pub every: HumanDuration,
    /// The number of skills in a batch.
    pub batch: NonZeroU32,
}

impl Settings {
    /// Fails if `part` uses a variable that has no value here. A part is a top-level key, or one
    /// way of alerting, like `alerts.smtp` or `alerts.webhooks.ops`.
    pub fn require(&self, part: &str) -> Result<(), UnsetSetting> {
        match self.unset_in(part).next() {
            Some(unset) => Err(unset),
            None => Ok(()),
        }
    }

    /// An error for each part, at or below `part`, that uses a variable with no value here.
    pub fn unset_in(&self, part: &str) -> impl Iterator<Item = UnsetSetting> {
        let is_within = move |key: &str| {
            key.strip_prefix(part)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let unset = self.unset.iter().filter(move |(key, _)| is_within(key));
        unset.map(|(key, message)| UnsetSetting(format!("`{key}` cannot be used: {message}")))
    }

    /// The folder for the database and the command socket.
    pub fn state_dir(&self) -> Result<PathBuf, UnsetSetting> {
        self.require("state_dir")?;
        let default = if self.folder == Path::new("/etc/skillwatch") {
            "/var/lib/skillwatch"
        } else {
            "state"
        };
        Ok(self
            .folder
            .join(self.state_dir.as_deref().unwrap_or(Path::new(default))))
    }

    /// This daemon's name, which is the host's name unless it is set.
    pub fn node(&self) -> Result<String, UnsetSetting> {
        self.require("node")?;
        Ok(match &self.node {
            Some(name) => name.clone(),
            None => rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
        })
    }

    /// The address that the web server binds to.
    pub fn listen(&self) -> Result<SocketAddr, UnsetSetting> {
        self.require("listen").map(|()| self.listen.0)
    }
}

/// A setting cannot be used, because a variable or a file that it refers to is missing here.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnsetSetting(String);

/// Whether `text` can be used as a name in a NATS subject or in a list of receivers.
fn is_word(text: &str) -> bool {
    !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}
