//! How a skill is reached: over HTTP, by running a command, as an MCP tool or by a NATS request.
//!
//! These types are already valid, and only describe a call. `config` checks what the user wrote,
//! and `transport` and `mcp` do the sending.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use reqwest::Method;
use reqwest::header::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Credentials, ParamLayout, Secrets};

/// The HTTP method of a request.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum HttpMethod {
    Get,
    Head,
    #[default]
    Post,
    Put,
    Patch,
    Delete,
    Query,
}

impl From<HttpMethod> for Method {
    fn from(method: HttpMethod) -> Self {
        match method {
            HttpMethod::Get => Self::GET,
            HttpMethod::Head => Self::HEAD,
            HttpMethod::Post => Self::POST,
            HttpMethod::Put => Self::PUT,
            HttpMethod::Patch => Self::PATCH,
            HttpMethod::Delete => Self::DELETE,
            HttpMethod::Query => Self::from_bytes(b"QUERY").expect("it is a token"),
        }
    }
}

/// One way of calling a skill, without its parameters.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Call {
    Http(HttpCall),
    Command(CommandCall),
    Mcp {
        server: String,
        tool: String,
    },
    Nats {
        subject: String,
    },
    /// An announced function. Its subject changes with each revision, and its name does not.
    Function {
        name: String,
        subject: String,
    },
}

/// An HTTP request, without its parameters.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct HttpCall {
    /// It may hold `{name}` placeholders, which are filled from the parameters.
    pub url: String,
    pub method: Method,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// Credentials that have to be fetched, unlike those in `headers`.
    pub credentials: Option<Arc<Credentials>>,
    pub tls: Option<Arc<TlsFiles>>,
    /// Set for an OpenAPI operation, whose document says where each parameter goes.
    pub layout: Option<Box<ParamLayout>>,
}

/// The PEM files with which one target is reached over TLS.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TlsFiles {
    /// Certificates to trust besides the system's: an authority's, or the server's own.
    pub ca: Option<PathBuf>,
    /// The client certificate, and its key unless `key` is set.
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// A program to run, without a shell.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct CommandCall {
    /// The program and its arguments. Never empty.
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// The working directory.
    pub folder: PathBuf,
}

impl Call {
    /// What a probe keeps busy: an origin, a program, a server or a subject. A program includes its
    /// first argument, which is the script when the program is an interpreter.
    pub fn target(&self) -> String {
        match self {
            Self::Http(http) => http.origin(),
            Self::Command(command) => command.argv[..command.argv.len().min(2)].join(" "),
            Self::Mcp { server, .. } => format!("server {server}"),
            Self::Nats { subject } => format!("subject {subject}"),
            Self::Function { name, .. } => format!("function {name}"),
        }
    }

    /// Where the call goes, without the parts that may hold a key: a URL's query and login, and a
    /// command's options. It therefore stays the same when a key is rotated.
    pub fn stable_address(&self) -> String {
        match self {
            Self::Http(http) => {
                let without_query = http.url.split('?').next().unwrap_or_default();
                let path = without_query.splitn(4, '/').nth(3).unwrap_or_default();
                format!("{} {}/{path}", http.method, http.origin())
            }
            Self::Command(command) => command
                .argv
                .iter()
                .take_while(|word| !word.starts_with("--"))
                .cloned()
                .collect::<Vec<_>>()
                .join(" "),
            _ => self.to_string(),
        }
    }

    /// The names of the parameters that go into the URL or the command's arguments.
    pub fn placeholders(&self) -> Vec<&str> {
        match self {
            Self::Http(http) => placeholders(&http.url).collect(),
            Self::Command(command) => command.placeholders(),
            _ => Vec::new(),
        }
    }
}

/// The text includes any secrets in the URL or the arguments, so redact it before showing it.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(http) => write!(f, "{} {}", http.method, http.url),
            Self::Command(command) => f.write_str(&command.argv.join(" ")),
            Self::Mcp { server, tool } => write!(f, "tool {tool} of the MCP server {server}"),
            Self::Nats { subject } => write!(f, "NATS request to {subject}"),
            // What was learned is kept under this text, and must outlast a revision.
            Self::Function { name, .. } => write!(f, "the announced function {name}"),
        }
    }
}

impl HttpCall {
    /// The scheme, host and port as written, without credentials.
    pub fn origin(&self) -> String {
        let (scheme, rest) = self.url.split_once("://").unwrap_or_default();
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        let host_and_port = authority.rsplit('@').next().unwrap_or_default();
        format!("{scheme}://{host_and_port}").to_lowercase()
    }

    /// Whether it sends anything that could be a login. An API key can go in a header of any name,
    /// so all but a few well-known headers count.
    pub fn has_credentials(&self) -> bool {
        let is_plain = |name: &str| {
            name.starts_with("accept") || ["content-type", "user-agent"].contains(&name)
        };
        let mut in_url = Secrets::default();
        in_url.add_from_url(&self.url);
        in_url.add_from_path(&self.url);
        self.credentials
            .as_deref()
            .is_some_and(Credentials::is_configured)
            || self.tls.as_ref().is_some_and(|tls| tls.cert.is_some())
            || !in_url.labels.is_empty()
            || self
                .headers
                .iter()
                .any(|(name, _)| !is_plain(name.as_str()))
    }

    /// Whether the method is safe in the sense of RFC 9110, 9.2.1.
    pub fn only_reads(&self) -> bool {
        self.method.is_safe() || self.method == "QUERY"
    }

    /// Whether parameters go into a body, where no document says otherwise.
    pub fn takes_body(&self) -> bool {
        !self.method.is_safe() || self.method == "QUERY"
    }

    /// Whether the method shows that it changes something. POST shows nothing either way, as many
    /// tools that only read are called with it.
    pub fn writes(&self) -> bool {
        !self.only_reads() && self.method != Method::POST
    }
}

/// The names of the `{name}` placeholders in a template.
pub fn placeholders(template: &str) -> impl Iterator<Item = &str> {
    let is_name = |name: &&str| {
        !name.is_empty()
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || "_-.".contains(c))
    };
    template
        .split('{')
        .skip(1)
        .filter_map(|part| Some(part.split_once('}')?.0))
        .filter(is_name)
}

/// `url` with the encoded `query` added to any that it has. It may hold placeholders.
pub fn with_query(url: &str, query: &str) -> String {
    if query.is_empty() {
        return url.to_owned();
    }
    let url = url.split('#').next().unwrap_or_default();
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}{query}")
}

/// The names of the cookies in a `Cookie` header.
pub fn cookie_names(header: &str) -> impl Iterator<Item = &str> {
    let cookies = header
        .split(';')
        .filter_map(|cookie| cookie.split_once('='));
    cookies.map(|(name, _)| name.trim())
}

/// Whether `text` is a whole `http://` or `https://` URL.
pub fn is_web_url(text: &str) -> bool {
    text.contains("://")
        && Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}
