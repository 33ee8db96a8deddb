//! Finds the servers in an MCP client's config, and reads each as that client does.
//!
//! `client` knows the clients and the places of their configs, and `document` where the servers are
//! in a config. `entry` translates one server's keys. A server or a tool that the user has switched
//! off in the client must stay off: `switches` knows those settings, and `files` finds the other
//! files that hold them. [`read`] joins these. `server` then makes a source of each server that is
//! to be watched, with the help of `variables`. No server is started here.
//!
//! `installed` and `gateway_entry` are about a config that has the gateway in place of its servers.

mod client;
mod document;
mod dotenv;
mod entry;
mod files;
mod gateway_entry;
mod installed;
mod server;
mod switches;
#[cfg(test)]
mod switches_tests;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use crate::config::context::ParseContext;
use crate::config::problem::Problems;
use crate::config::scalars::HumanDuration;
use crate::config::tool_filter::ToolFilter;
use crate::config::yaml::{Environment, MapEntry, YamlNode};
use crate::model::{FileLine, name_error};
use crate::text::short_hash;
pub use client::{CLAUDE_STATE, CONTINUE_FOLDER, McpClient, usual_places};
use client::{name_of, workspace_of};
pub use document::{ClientDocument, TableShape, is_toml};
use entry::ClientEntry;
use files::{ClientFiles, disabled_servers};
pub use gateway_entry::GatewayLaunch;
pub use installed::{MovedServers, WrittenServer, passed_variable};
use installed::{mark_those_elsewhere, open_project, starts_gateway};
pub use server::ServerHost;
use switches::{ClientSettings, ServerEntry, is_off};

/// One server of a client's config, before any variable is expanded.
#[derive(Clone, Debug)]
pub struct ClientServer {
    /// The name that it is watched under.
    pub name: String,
    /// Its name in the config, which servers of several projects may share.
    pub own_name: String,
    pub place: FileLine,
    /// The tools that are on, or else the place of the setting that switches the server off.
    pub switches: Result<ToolFilter, FileLine>,
    pub written: WrittenServer,
    /// This process is an installed gateway, and the client does not reach the server through it.
    pub is_elsewhere: bool,
    client: McpClient,
    /// The folder that it runs in, and that relative paths start from.
    workspace: PathBuf,
    /// Whether it is from the part of a config that is about one project.
    pub is_of_project: bool,
    entry: ClientEntry,
    /// The answers that VS Code suggests for the inputs that it asks for.
    input_defaults: BTreeMap<String, String>,
}

impl ClientServer {
    /// How long its client waits for a call, if the config says so.
    pub fn call_timeout(&self) -> Option<HumanDuration> {
        self.entry.call_timeout
    }

    /// Whether `other` runs the same command, or calls the same URL.
    pub fn has_same_target(&self, other: &Self) -> bool {
        self.entry.words() == other.entry.words() && self.entry.url == other.entry.url
    }
}

/// Reads the `text` of the client config at `file`, which must be an absolute path. A server that
/// cannot be used does not affect the others.
pub fn read(
    text: &str,
    file: &Path,
    environment: &Environment,
    context: &mut ParseContext,
) -> Vec<ClientServer> {
    let problems = &mut context.problems;
    let Some(mut document) = ClientDocument::parse(text, file, problems) else {
        return Vec::new();
    };
    let restored = document.restore_servers(environment, problems);
    if document.tables.is_empty() {
        report_no_tables(&document, problems);
    }
    let open_project = restored
        .as_ref()
        .filter(|restored| restored.is_ours && restored.moved.follows_project)
        .and_then(|_| open_project(environment));
    let mut servers = read_entries(&document, open_project.as_deref(), environment, problems);
    servers.retain(|server| match why_left_out(server) {
        Some(message) => {
            problems.note(server.place.clone(), message);
            false
        }
        None => true,
    });
    name_after_projects(&mut servers);
    mark_those_elsewhere(&mut servers, restored.as_ref(), environment);
    servers
}

/// The setting by which the client would not use the gateway that is installed in `text`, if any.
pub fn why_gateway_is_off(text: &str, file: &Path, environment: &Environment) -> Option<FileLine> {
    let problems = &mut Problems::default();
    let document = ClientDocument::parse(text, file, problems)?;
    let entries = read_entries(&document, None, environment, problems).into_iter();
    let mut gateways = entries.filter(|it| it.written.moved_servers_path().is_some());
    gateways.find_map(|gateway| {
        let is_off_by_itself = is_off(&YamlNode::from(&gateway.written.entry));
        gateway.switches.err().filter(|_| !is_off_by_itself)
    })
}

/// Every entry of the config. Those for all projects are read for `open_project`, if it is known.
fn read_entries(
    document: &ClientDocument,
    open_project: Option<&Path>,
    environment: &Environment,
    problems: &mut Problems,
) -> Vec<ClientServer> {
    let file = &*document.file.file;
    let settings_in = |root: &YamlNode| ClientSettings {
        file: document.file.clone(),
        root: root.clone(),
    };
    let mut files = ClientFiles::new(environment, problems);
    let mut shared = vec![settings_in(&document.root)];
    shared.extend(files.read_settings_for(file));

    let mut servers = Vec::new();
    for table in &document.tables {
        let entries = document.servers_in(table);
        if entries.is_empty() {
            continue;
        }
        let (workspace, own) = match (&table.project, open_project) {
            (Some(project), _) => {
                let mut own = files.claude_settings(project);
                let part = document.root.get_path(&["projects", &table.path[1]]);
                own.extend(part.map(settings_in));
                (project.clone(), own)
            }
            (None, Some(project)) => {
                let mut own = disabled_in_any_project(document);
                own.extend(files.open_project_settings(document.client, project));
                (project.to_owned(), own)
            }
            (None, None) => (
                workspace_of(file, environment),
                disabled_in_any_project(document),
            ),
        };
        let settings: Vec<_> = shared.iter().chain(&own).collect();
        for (index, entry) in entries.iter().enumerate() {
            let written = WrittenServer::new(&table.path, index, entry);
            let mut server = read_server(entry, written, document, &workspace, &settings);
            server.is_of_project = table.project.is_some();
            servers.push(server);
        }
    }
    servers
}

fn read_server(
    written: &MapEntry,
    as_written: WrittenServer,
    document: &ClientDocument,
    workspace: &Path,
    settings: &[&ClientSettings],
) -> ClientServer {
    let place = document.file.at(written.line);
    let entry = ClientEntry::read(document.client, &written.value, &document.root);
    let for_switches = ServerEntry {
        client: document.client,
        name: &written.key,
        place: &place,
        entry: &written.value,
        command: &entry.words(),
        url: entry.url.as_deref(),
    };
    ClientServer {
        name: written.key.clone(),
        own_name: written.key.clone(),
        switches: for_switches.tool_filter(settings),
        place,
        written: as_written,
        is_elsewhere: false,
        client: document.client,
        workspace: workspace.to_owned(),
        is_of_project: false,
        entry,
        input_defaults: input_defaults(&document.root),
    }
}

/// Why an entry is not a server that could be started, or `None` if it is one.
fn why_left_out(server: &ClientServer) -> Option<String> {
    if starts_gateway(&server.entry) {
        let name = &server.name;
        return Some(format!(
            "`{name}` is skillwatch's own gateway, so it is left out"
        ));
    }
    if let Some(how) = name_error(&server.name) {
        return Some(format!("this server is left out; {how}"));
    }
    if server.switches.is_err() || server.entry.command.is_some() || server.entry.url.is_some() {
        return None;
    }
    let cause = match server.client {
        McpClient::Zed => "is an extension, which only Zed can start",
        McpClient::Continue if server.written.entry.get("uses").is_some() => {
            "is a block from Continue's hub"
        }
        _ => "has no command or URL",
    };
    Some(format!(
        "`{}` {cause}, so it is left out; to watch it, give it a `command` or `url` under \
         `servers` in skillwatch.yaml",
        server.name
    ))
}

/// A file with all of a client's settings loses its table with its last server, which is no
/// mistake. An empty file is one, as it may be half written.
fn report_no_tables(document: &ClientDocument, problems: &mut Problems) {
    use McpClient::{Codex, Continue, Gemini, Opencode};
    let place = document.file.clone();
    if matches!(document.client, Codex | Continue | Gemini | Opencode)
        && !document.root.entries().is_empty()
    {
        let client = document.client.name();
        problems.note(place, format!("this config of {client} has no MCP servers"));
    } else {
        let message = "this is not an MCP client config: it has no `mcpServers`, `servers`, `mcp`, \
                       `mcp_servers` or `context_servers`";
        problems.error(place, message);
    }
}

fn input_defaults(root: &YamlNode) -> BTreeMap<String, String> {
    let inputs = root.get("inputs").or(root.get_path(&["mcp", "inputs"]));
    let default_of = |input: &YamlNode| {
        let (id, default) = (input.get("id")?.text()?, input.get("default")?.text()?);
        Some((id.to_owned(), default.to_owned()))
    };
    inputs
        .into_iter()
        .flat_map(YamlNode::items)
        .filter_map(default_of)
        .collect()
}

/// Calls a project's server `name.folder` if another server has its name. The names depend neither
/// on the order in the file nor on what is switched off.
fn name_after_projects(servers: &mut [ClientServer]) {
    let mut with_name = HashMap::<_, usize>::new();
    let mut with_name_and_folder = HashMap::<_, usize>::new();
    let name_and_folder =
        |it: &ClientServer| (it.own_name.clone(), name_of(&it.workspace).to_owned());
    for server in &*servers {
        *with_name.entry(server.own_name.clone()).or_default() += 1;
        if server.is_of_project {
            *with_name_and_folder
                .entry(name_and_folder(server))
                .or_default() += 1;
        }
    }
    for server in servers {
        if !server.is_of_project || with_name[&server.own_name] == 1 {
            continue;
        }
        let mut name = format!("{}.{}", server.own_name, name_of(&server.workspace));
        if with_name_and_folder[&name_and_folder(server)] > 1 || name_error(&name).is_some() {
            let hash = short_hash(&server.workspace.to_string_lossy());
            name = Some(format!("{name}-{hash:08x}"))
                .filter(|name| name_error(name).is_none())
                .unwrap_or_else(|| format!("{}.{hash:08x}", server.own_name));
        }
        server.name = name;
    }
}

/// Claude Code can switch off a user-wide server only project by project. So a server that is off
/// in any one project is taken to be off.
fn disabled_in_any_project(document: &ClientDocument) -> Vec<ClientSettings> {
    let projects = document.root.get("projects");
    projects
        .into_iter()
        .flat_map(YamlNode::entries)
        .filter_map(|project| project.value.get("disabledMcpServers"))
        .map(|names| disabled_servers(document.file.clone(), names.clone()))
        .collect()
}
