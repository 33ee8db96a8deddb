//! Something that lists skills: an MCP server, an OpenAPI document, a registry, a folder of
//! SKILL.md files, or the functions that announce themselves on NATS.
//!
//! `settings` and `import::clients` make sources, and `registry` asks them for their lists. A
//! source only says where its list is, and holds none of the list.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use super::manifest::{CallKeys, HttpKeys, LocatedManifest, Manifest, OAuthKeys, Permission};
use super::scalars::HumanDuration;
use super::tool_filter::ToolFilter;
use crate::model::{CommandCall, FileLine, HttpCall};

/// The default time for getting a list, unless one of the two below applies.
const START_TIMEOUT: HumanDuration = HumanDuration::seconds(30);
/// The default for an MCP server that is reached over HTTP, and so is already running.
const CONNECT_TIMEOUT: HumanDuration = HumanDuration::seconds(15);
/// Programs that download the server the first time that they run it, which takes long.
const LAUNCHERS: &[&str] = &[
    "bunx", "docker", "npm", "npx", "pipx", "pnpm", "podman", "uv", "uvx",
];
const LAUNCHER_START_TIMEOUT: HumanDuration = HumanDuration::seconds(180);

/// How an MCP server is reached.
#[derive(Clone, Debug, Hash)]
pub enum McpEndpoint {
    Stdio(CommandCall),
    Http(HttpCall),
}

/// Where a list or a document is read from.
#[derive(Clone, Debug, Hash)]
pub enum DocumentLocation {
    File(PathBuf),
    Url(HttpCall),
    Command(CommandCall),
}

/// The kind of a source, with where its list comes from and how its skills are called.
#[derive(Clone, Debug, Hash)]
pub enum SourceOrigin {
    Server(McpEndpoint),
    /// `api` has the credentials, and as its URL the user's `base_url` or nothing.
    OpenApi {
        document: DocumentLocation,
        /// The credentials for the API. Its URL is the user's `base_url`, or empty if there is
        /// none.
        api: HttpKeys,
    },
    Registry {
        list: DocumentLocation,
        /// The template for calling its skills, with placeholders like `{name}`.
        call: Option<CallKeys>,
    },
    SkillFolder {
        folder: PathBuf,
        call: Option<CallKeys>,
    },
    /// The functions that announce themselves on the server of `nats`.
    Functions,
}

/// The top-level key of skillwatch.yaml that a source's settings go under.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConfigSection {
    /// `servers`, for MCP servers.
    Servers,
    /// `sources`, for every other kind.
    Sources,
}

impl fmt::Display for ConfigSection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Servers => "servers",
            Self::Sources => "sources",
        })
    }
}

/// One source of skills, with the user's settings for it.
#[derive(Clone, Debug)]
pub struct SkillSource {
    pub name: String,
    pub place: FileLine,
    pub section: ConfigSection,
    /// What the names of its skills start with.
    pub prefix: String,
    /// The error says why the source cannot be used here, such as a variable that has no value.
    pub origin: Result<SourceOrigin, String>,
    pub start_timeout: Option<HumanDuration>,
    /// The time between requests for its list.
    pub list_interval: Option<HumanDuration>,
    /// The limit for all its skills together.
    pub max_calls_per_day: Option<u32>,
    /// The permission of those of its skills that say nothing themselves.
    pub permission: Option<Permission>,
    /// Whether its unmarked skills are called if they plainly only read. `None` if the user has
    /// yet to say, and is then told which those are.
    pub assume_reads: Option<bool>,
    /// The manifest keys for all its skills.
    pub defaults: Manifest,
    /// The manifest keys for single skills, by their listed names.
    pub tools: BTreeMap<String, LocatedManifest>,
    /// For a server from an MCP client's config, the tools that are switched on there.
    pub tool_filter: ToolFilter,
    /// For such a server, the command that prints its headers, to be shown before it is run.
    pub helper_line: Option<String>,
    /// For such a server, the hash of its origin without the variables that it only inherits.
    pub origin_hash: Option<u64>,
    /// It is false if the user wrote `enabled: false`.
    pub is_enabled: bool,
}

/// An entry of `servers` with no `command` or `url`, for a server from an MCP client's config.
#[derive(Clone, Debug)]
pub struct ServerOverride {
    /// The settings that every source can have. It has no origin.
    pub source: SkillSource,
    pub additions: ServerAdditions,
}

/// What the user adds to the way in which a client reaches a server. Its paths are absolute.
#[derive(Clone, Debug, Default)]
pub struct ServerAdditions {
    /// Variables for the server, and for the references in its entry.
    pub env: BTreeMap<String, String>,
    pub cwd: Option<PathBuf>,
    pub headers: BTreeMap<String, String>,
    pub headers_command: Vec<String>,
    pub oauth: Option<OAuthKeys>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// The folder of skillwatch.yaml, in which `headers_command` runs.
    pub folder: PathBuf,
    /// The message about the first variable in them that has no value.
    pub unset: Option<String>,
}

impl ServerAdditions {
    /// Whether they set this header, in any case.
    pub fn has_header(&self, name: &str) -> bool {
        self.headers
            .keys()
            .any(|own| own.eq_ignore_ascii_case(name))
    }

    /// Whether any of them is only of use to a server that is reached by its URL.
    pub fn is_for_http(&self) -> bool {
        !self.headers.is_empty()
            || !self.headers_command.is_empty()
            || self.oauth.is_some()
            || self.ca_file.is_some()
            || self.cert_file.is_some()
    }
}

impl SkillSource {
    /// An MCP server with no settings of its own.
    pub fn server(name: &str, place: FileLine, origin: Result<SourceOrigin, String>) -> Self {
        Self {
            name: name.into(),
            place,
            section: ConfigSection::Servers,
            prefix: format!("{name}/"),
            origin,
            start_timeout: None,
            list_interval: None,
            max_calls_per_day: None,
            permission: None,
            assume_reads: None,
            defaults: Manifest::default(),
            tools: BTreeMap::new(),
            tool_filter: ToolFilter::default(),
            helper_line: None,
            origin_hash: None,
            is_enabled: true,
        }
    }

    /// Whether it is an MCP server.
    pub fn is_server(&self) -> bool {
        self.section == ConfigSection::Servers
    }

    /// Whether its skills are the functions that announce themselves on NATS.
    pub fn is_for_functions(&self) -> bool {
        matches!(self.origin, Ok(SourceOrigin::Functions))
    }

    /// The id of its listing, which stands for its skills until they are known.
    pub fn listing_id(&self) -> String {
        format!("{}/*", self.name)
    }

    /// Whether `name` could be this source or one of its skills.
    pub fn may_offer(&self, name: &str) -> bool {
        name == self.name || name == self.listing_id() || name.starts_with(&self.prefix)
    }

    /// The keys that lead to the settings of one of its skills in skillwatch.yaml.
    pub fn config_path_of(&self, tool: &str) -> Vec<String> {
        vec![
            self.section.to_string(),
            self.name.clone(),
            "tools".into(),
            tool.into(),
        ]
    }

    /// The time allowed for getting its list, which for a server includes starting it.
    pub fn start_timeout(&self) -> HumanDuration {
        let is_launcher =
            |program: &str| LAUNCHERS.contains(&program.rsplit('/').next().unwrap_or(program));
        self.start_timeout.unwrap_or(match &self.origin {
            Ok(SourceOrigin::Server(McpEndpoint::Stdio(command)))
                if is_launcher(&command.argv[0]) =>
            {
                LAUNCHER_START_TIMEOUT
            }
            Ok(SourceOrigin::Server(McpEndpoint::Http(_))) => CONNECT_TIMEOUT,
            _ => START_TIMEOUT,
        })
    }

    /// A hash that changes when a running process or connection has to be replaced.
    pub fn connection_hash(&self) -> u64 {
        match self.origin_hash {
            Some(origin) => hash_of(&(origin, self.start_timeout)),
            None => hash_of(&(&self.origin, self.start_timeout)),
        }
    }
}

pub(super) fn hash_of(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
