//! An entry of `servers`: an MCP server whose tools become skills.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Findings;
use super::call::CommandCall;
use super::manifest::{Manifest, Written};
use super::node::{Entry, Kind};
use super::problem::Place;
use super::read::{keys_of, read};
use super::skill::name_mistake;
use super::values::Span;
use super::vars::{Expander, Surroundings};

const START_TIMEOUT: Span = Span::seconds(30);
/// These download the server the first time.
const LAUNCHERS: &[&str] = &["bunx", "docker", "npm", "npx", "pipx", "pnpm", "podman", "uv", "uvx"];
const LAUNCHER_START_TIMEOUT: Span = Span::seconds(180);

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServerKeys {
    command: Vec<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: Option<PathBuf>,
    start_timeout: Option<Span>,
    list_interval: Option<Span>,
    tools: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub enum Endpoint {
    Stdio(CommandCall),
}

#[derive(Clone, Debug)]
pub struct Server {
    pub name: String,
    pub place: Place,
    /// `Err` names a variable that has no value here.
    pub endpoint: Result<Endpoint, String>,
    pub start_timeout: Span,
    pub list_interval: Option<Span>,
    pub tools: BTreeMap<String, Written>,
}

impl Server {
    pub fn new(name: &str, place: Place, endpoint: Result<Endpoint, String>) -> Self {
        let is_launcher = |program: &str| LAUNCHERS.contains(&program.rsplit('/').next().unwrap_or(program));
        let start_timeout = match &endpoint {
            Ok(Endpoint::Stdio(command)) if is_launcher(&command.argv[0]) => LAUNCHER_START_TIMEOUT,
            _ => START_TIMEOUT,
        };
        Self { name: name.into(), place, endpoint, start_timeout, list_interval: None, tools: BTreeMap::new() }
    }

    pub(super) fn read(
        entry: &mut Entry,
        file: &Place,
        outside: &Surroundings,
        findings: &mut Findings,
    ) -> Option<Self> {
        let place = file.at(entry.line);
        let (mut unset, mut tools) = (None, BTreeMap::new());
        if let Kind::Map(keys) = &mut entry.value.kind {
            for key in keys {
                if key.key == "tools" {
                    tools
                        .extend(key.value.entries().iter().filter_map(|tool| read_tool(tool, file, outside, findings)));
                } else {
                    let Findings { problems, secrets } = findings;
                    let mut expander = Expander { surroundings: outside, place: file, secrets, problems };
                    unset = unset.or(expander.expand(&mut key.value));
                }
            }
        }
        let keys: ServerKeys = read(&entry.value, file, &mut findings.problems)?;
        let argv = [keys.command, keys.args].concat();
        findings.secrets.add_from_arguments(&argv);
        keys.env.iter().for_each(|(name, value)| findings.secrets.add_if_named_like_one(name, value));
        if let Some(message) = name_mistake(&entry.key) {
            findings.problems.error(place.clone(), message);
        }
        let folder = file.folder().join(keys.cwd.unwrap_or_default());
        let endpoint = match unset {
            Some(message) => Err(message),
            None => match CommandCall::new(argv, &keys.env, &folder) {
                Ok(command) => Ok(Endpoint::Stdio(command)),
                Err((path, message)) => {
                    findings.problems.error(file.at(entry.value.line_of(path.iter().copied())), &message);
                    Err(message)
                }
            },
        };
        let server = Self::new(&entry.key, place, endpoint);
        let start_timeout = keys.start_timeout.unwrap_or(server.start_timeout);
        Some(Self { start_timeout, list_interval: keys.list_interval, tools, ..server })
    }

    /// The id of its listing, which stands for its tools until they are known.
    pub fn listing_id(name: &str) -> String {
        format!("{name}/*")
    }

    /// Changes when a running process or connection no longer serves.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.endpoint, self.start_timeout).hash(&mut hasher);
        hasher.finish()
    }
}

fn read_tool(tool: &Entry, file: &Place, outside: &Surroundings, findings: &mut Findings) -> Option<(String, Written)> {
    let mut written = Written::read(tool.value.clone(), file, outside, findings)?;
    written.place = file.at(tool.line);
    let mut allowed = keys_of::<Manifest>().to_vec();
    allowed.retain(|key| !["name", "skill", "call"].contains(key));
    written.refuse_keys_except(&allowed, findings);
    Some((tool.key.clone(), written))
}
