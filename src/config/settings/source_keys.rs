//! One entry of `servers` or `sources` as it is written, and where it says its list comes from.
//!
//! All kinds of source share one set of keys, and [`SourceKind`] says which go together. Servers
//! from an MCP client's config are translated into the same keys. Nothing is fetched or started.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::config::manifest::{
    CallKeys, HttpKeys, Manifest, OAuthKeys, Permission, URL_HINT, command_call, server_credentials,
};
use crate::config::problem::KeyError;
use crate::config::scalars::HumanDuration;
use crate::config::source::{
    ConfigSection, DocumentLocation, McpEndpoint, ServerAdditions, SourceOrigin,
};
use crate::config::yaml::Environment;
use crate::model::{Call, HttpMethod, Secrets, is_web_url};

/// The keys that go with every kind of source that lists skills itself.
const COMMON_KEYS: &[&str] = &[
    "defaults",
    "list_interval",
    "max_calls_per_day",
    "permission",
    "start_timeout",
    "tools",
];

/// The keys that go with every kind of source that is reached over HTTP.
const HTTP_KEYS: &[&str] = &["ca_file", "cert_file", "headers", "key_file", "oauth"];

/// Whether `key` may be added to a server from a client's config.
pub(crate) fn is_override_key(key: &str) -> bool {
    ["assume_reads", "cwd", "enabled", "env", "headers_command"].contains(&key)
        || HTTP_KEYS.contains(&key)
        || COMMON_KEYS.contains(&key)
}

/// The kind of an entry, which is given by the one key that says where its list comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SourceKind {
    StdioServer,
    HttpServer,
    ClientConfig,
    OpenApi,
    Registry,
    SkillFolder,
    Functions,
}

impl SourceKind {
    /// The kinds that may be written under `section`.
    pub(crate) fn allowed_in(section: ConfigSection) -> &'static [Self] {
        match section {
            ConfigSection::Servers => &[Self::StdioServer, Self::HttpServer],
            ConfigSection::Sources => &[
                Self::ClientConfig,
                Self::OpenApi,
                Self::Registry,
                Self::SkillFolder,
                Self::Functions,
            ],
        }
    }

    /// The key that makes an entry one of this kind.
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::StdioServer => "command",
            Self::HttpServer => "url",
            Self::ClientConfig => "mcp_config",
            Self::OpenApi => "openapi",
            Self::Registry => "registry",
            Self::SkillFolder => "skill_md",
            Self::Functions => "nats_services",
        }
    }

    /// Whether an entry of this kind may have `key`.
    pub(crate) fn takes(self, key: &str) -> bool {
        let own_keys: &[&str] = match self {
            Self::StdioServer => &["args", "env", "cwd"],
            Self::HttpServer => &["headers_command"],
            Self::ClientConfig | Self::Functions => &[],
            Self::OpenApi => &["base_url", "cookies", "prefix", "query"],
            Self::Registry => &["env", "call", "prefix"],
            Self::SkillFolder => &["call", "prefix"],
        };
        let uses_http = matches!(self, Self::HttpServer | Self::OpenApi | Self::Registry);
        key == self.key()
            || ["assume_reads", "enabled"].contains(&key)
            || (uses_http && HTTP_KEYS.contains(&key))
            || own_keys.contains(&key)
            || (self != Self::ClientConfig && COMMON_KEYS.contains(&key))
    }
}

/// An MCP server, or another source that lists skills.
#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub(crate) struct SourceKeys {
    /// With `false`, it is neither started nor watched.
    pub enabled: Option<bool>,
    /// The program that is an MCP server, and its arguments.
    pub command: Vec<String>,
    /// More arguments for `command`.
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The folder that `command` runs in.
    pub cwd: Option<PathBuf>,
    /// The address of an MCP server.
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    /// A program, and its arguments, that prints more headers as a JSON object.
    pub headers_command: Vec<String>,
    pub oauth: Option<OAuthKeys>,
    /// A PEM file with a certificate to trust for this source: an authority's, or its own.
    pub ca_file: Option<PathBuf>,
    /// A PEM file with a client certificate.
    pub cert_file: Option<PathBuf>,
    /// A PEM file with that certificate's key, if `cert_file` does not hold it too.
    pub key_file: Option<PathBuf>,
    /// The config file of an MCP client, or Continue's folder of them. Its servers are watched.
    pub mcp_config: Option<PathBuf>,
    /// The URL or the path of an OpenAPI or Swagger document.
    openapi: Option<String>,
    /// Where the API is, in place of the server that its document names.
    base_url: Option<String>,
    /// API keys to send in the query of each request to an OpenAPI source.
    query: BTreeMap<String, String>,
    /// Cookies to send with each request to an OpenAPI source.
    cookies: BTreeMap<String, String>,
    /// A URL or a command that gives a JSON list of skills.
    registry: Vec<String>,
    /// A folder of SKILL.md files.
    skill_md: Option<PathBuf>,
    /// With `true`, its skills are the functions that announce themselves on NATS.
    pub nats_services: Option<bool>,
    /// How each listed skill is called. It may hold `{name}`, `{version}` and `{path}`.
    call: Option<CallKeys>,
    /// What the names of its skills start with.
    pub prefix: Option<String>,
    /// The time allowed for getting its list, which for a server includes starting it.
    pub start_timeout: Option<HumanDuration>,
    /// The time between requests for its list.
    pub list_interval: Option<HumanDuration>,
    /// The most calls that probes may make in a day, for all its skills together.
    pub max_calls_per_day: Option<u32>,
    /// The permission of those of its skills that say nothing themselves.
    pub permission: Option<Permission>,
    /// With `true`, skills that are not marked read-only are called too, if by name, description
    /// and schema they plainly only read.
    pub assume_reads: Option<bool>,
    /// Manifest keys for all its skills.
    #[serde(rename = "defaults")]
    #[schemars(with = "Manifest")]
    _defaults: IgnoredAny,
    /// Manifest keys for single skills, by their listed names.
    #[serde(rename = "tools")]
    #[schemars(with = "BTreeMap<String, Manifest>")]
    _tools: BTreeMap<String, IgnoredAny>,
}

impl SourceKeys {
    /// Adds the credentials in any of its keys to `secrets`.
    pub(crate) fn collect_secrets(&self, secrets: &mut Secrets) {
        self.request_to("", HttpMethod::Get)
            .collect_secrets(secrets);
        for url in [&self.url, &self.openapi, &self.base_url]
            .into_iter()
            .flatten()
        {
            secrets.add_from_url(url);
        }
        if let Some(url) = &self.base_url {
            self.request_to(url, HttpMethod::Get)
                .collect_keys_in_url(secrets);
        }
        if let Some(url) = &self.url {
            secrets.add_from_path(url);
        }
        secrets.add_from_arguments(&[&self.command[..], &self.args, &self.registry].concat());
        for (name, value) in &self.env {
            secrets.add_from_setting(name, value);
        }
        if let Some(call) = &self.call {
            call.collect_secrets(secrets);
        }
    }

    /// What it adds to a server from a client's config. Relative paths start from `folder`.
    pub(crate) fn additions(&self, folder: &Path, environment: &Environment) -> ServerAdditions {
        // The server's own paths start from another folder, so these have to be absolute.
        let folder = std::path::absolute(Path::new(".").join(folder)).unwrap_or(folder.into());
        let resolve =
            |path: &Option<PathBuf>| Some(resolve_path(&folder, path.as_ref()?, environment));
        ServerAdditions {
            env: self.env.clone(),
            cwd: resolve(&self.cwd),
            headers: self.headers.clone(),
            headers_command: self.headers_command.clone(),
            oauth: self.oauth.clone(),
            ca_file: resolve(&self.ca_file),
            cert_file: resolve(&self.cert_file),
            key_file: resolve(&self.key_file),
            folder,
            unset: None,
        }
    }

    /// Checks the keys of this `kind`, and gives where the list comes from. Relative paths start
    /// from `folder`.
    pub(crate) fn origin(
        &self,
        kind: SourceKind,
        folder: &Path,
        environment: &Environment,
    ) -> Result<SourceOrigin, KeyError> {
        let resolve = |path: &Option<PathBuf>| {
            resolve_path(
                folder,
                path.as_deref().unwrap_or(Path::new("")),
                environment,
            )
        };
        match kind {
            SourceKind::StdioServer => {
                let argv = [&self.command[..], &self.args].concat();
                let command = command_call(argv, &self.env, &resolve(&self.cwd))?;
                Ok(SourceOrigin::Server(McpEndpoint::Stdio(command)))
            }
            SourceKind::HttpServer => {
                let url = self.url.as_deref().unwrap_or_default();
                let request = HttpKeys {
                    oauth: None,
                    ..self.request_to(url, HttpMethod::Post)
                };
                let mut call = request.to_call(folder)?;
                let mut helper = None;
                if !self.headers_command.is_empty() {
                    let argv = self.headers_command.clone();
                    helper = Some(command_call(argv, &self.env, &resolve(&self.cwd))?);
                }
                call.credentials =
                    server_credentials(&call.url, self.oauth.as_ref(), helper)?.map(Arc::new);
                Ok(SourceOrigin::Server(McpEndpoint::Http(call)))
            }
            SourceKind::OpenApi => self.openapi_origin(folder, environment),
            SourceKind::Registry => Ok(SourceOrigin::Registry {
                list: self.registry_location(folder)?,
                call: self.call_template()?,
            }),
            SourceKind::Functions if self.nats_services.is_none() => {
                Err(KeyError::at("nats_services", "`nats_services`: write true"))
            }
            SourceKind::Functions => Ok(SourceOrigin::Functions),
            SourceKind::SkillFolder if self.skill_md.is_none() => Err(KeyError::at(
                "skill_md",
                "`skill_md`: write the path of a folder",
            )),
            // A client config is not a source itself, and gets here only if its path is missing.
            SourceKind::ClientConfig => Err(KeyError::at(
                "mcp_config",
                "`mcp_config`: write the path of a client's config",
            )),
            SourceKind::SkillFolder => Ok(SourceOrigin::SkillFolder {
                folder: resolve(&self.skill_md),
                call: self.call_template()?,
            }),
        }
    }

    /// A request to `url` with this source's credentials.
    fn request_to(&self, url: &str, method: HttpMethod) -> HttpKeys {
        HttpKeys {
            url: url.into(),
            method,
            headers: self.headers.clone(),
            query: self.query.clone(),
            cookies: self.cookies.clone(),
            oauth: self.oauth.clone(),
            ca_file: self.ca_file.clone(),
            cert_file: self.cert_file.clone(),
            key_file: self.key_file.clone(),
        }
    }

    fn openapi_origin(
        &self,
        folder: &Path,
        environment: &Environment,
    ) -> Result<SourceOrigin, KeyError> {
        let api = self.request_to(
            self.base_url.as_deref().unwrap_or_default(),
            HttpMethod::Get,
        );
        let base = match self.base_url {
            Some(_) if api.has_valid_url() => Some(api.to_call(folder)?),
            Some(_) => return Err(KeyError::at("base_url", format!("`base_url`: {URL_HINT}"))),
            None => None,
        };
        let address = self.openapi.as_deref().unwrap_or_default();
        if !is_web_url(address) {
            let path = resolve_path(folder, address.as_ref(), environment);
            return Ok(SourceOrigin::OpenApi {
                document: DocumentLocation::File(path),
                api,
            });
        }
        let mut fetch = self.request_to(address, HttpMethod::Get).to_call(folder)?;
        // The credentials are for the API, so they are not sent to a document at another origin.
        if base.is_some_and(|base| base.origin() != fetch.origin()) {
            fetch.url = address.trim().to_owned();
            fetch.headers.clear();
            fetch.credentials = None;
        }
        Ok(SourceOrigin::OpenApi {
            document: DocumentLocation::Url(fetch),
            api,
        })
    }

    fn registry_location(&self, folder: &Path) -> Result<DocumentLocation, KeyError> {
        if let [url] = &self.registry[..]
            && is_web_url(url)
        {
            return self
                .request_to(url, HttpMethod::Get)
                .to_call(folder)
                .map(DocumentLocation::Url);
        }
        let how = "`registry`: write a URL, or a command as a list, like [cat, skills.json]";
        command_call(self.registry.clone(), &self.env, folder)
            .map(DocumentLocation::Command)
            .map_err(|_| KeyError::at("registry", how))
    }

    /// Its `call`, checked as a template for listed skills. A listed name is somebody else's text,
    /// so it may choose a path, an argument or a subject, but never a host or a program.
    fn call_template(&self) -> Result<Option<CallKeys>, KeyError> {
        let Some(keys) = &self.call else {
            return Ok(None);
        };
        let call = keys
            .to_call("", Path::new(""))
            .map_err(|error| error.under("call"))?;
        let message = match call {
            Call::Http(http) if http.origin().contains('{') => {
                "a placeholder cannot be part of the host; move it into the path"
            }
            Call::Command(command) if command.argv[0].contains('{') => {
                "a placeholder cannot be the program; pass it as an argument"
            }
            Call::Mcp { .. } => "an MCP server lists its own tools; put it under `servers`",
            _ => return Ok(Some(keys.clone())),
        };
        Err(KeyError::at("call", format!("`call`: {message}")))
    }
}

/// Makes `path` start from `folder`. A leading `~` is the home folder, where client configs and
/// skill folders usually are.
pub(crate) fn resolve_path(folder: &Path, path: &Path, environment: &Environment) -> PathBuf {
    match (path.strip_prefix("~"), (environment.variable)("HOME")) {
        (Ok(rest), Some(home)) => Path::new(&home).join(rest),
        _ => folder.join(path),
    }
}
