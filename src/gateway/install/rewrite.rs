//! Exchanges servers and the gateway in the text of a client's config. It opens no file.

use std::path::Path;

use anyhow::{Context, anyhow};
use serde_json::Value;

use super::merge::merge;
use super::store::StoredInstall;
use crate::check::without_lone_surrogates;
use crate::config::import::clients::{ClientDocument, McpClient, TableShape, WrittenServer};
use crate::config::{EditableDocument, EditableToml, Problems};

/// Stands before the digits of a lone surrogate while a text is edited.
const SURROGATE_MARK: &str = "\\ufdd0";

/// Parses a client's config, or gives its first mistake.
pub(super) fn parse(text: &str, file: &Path) -> anyhow::Result<ClientDocument> {
    let mut problems = Problems::default();
    ClientDocument::parse(text, file, &mut problems).ok_or_else(|| {
        let first = problems.as_slice().first();
        anyhow!(first.map(ToString::to_string).unwrap_or_default())
    })
}

/// The config with its servers back. It is the backup itself if nothing has changed since.
pub(super) fn without_gateways(
    text: &str,
    file: &Path,
    stored: &StoredInstall,
) -> anyhow::Result<String> {
    let texts = stored.installed.as_ref().zip(stored.backup.as_ref());
    if let Some((_, backup)) = texts.filter(|(installed, _)| *installed == text) {
        return Ok(backup.clone());
    }
    let document = parse(text, file)?;
    let (gateways, others): (Vec<_>, Vec<_>) = document
        .written_servers()
        .into_iter()
        .partition(|server| server.moved_servers_path().is_some());
    let mut servers = stored.moved.servers.clone();
    servers.retain(|server| !others.iter().any(|other| other.is_at(server)));
    let edited = exchange(text, &document, &gateways, &servers)?;

    // A merge also brings back the comments and the layout of the servers' entries.
    let meaning = |text: &str| Some(in_order(parse(text, file).ok()?.to_json()));
    let merged = texts.and_then(|(installed, backup)| merge(installed, backup, text));
    Ok(merged
        .filter(|merged| meaning(merged).is_some_and(|it| Some(it) == meaning(&edited)))
        .unwrap_or(edited))
}

/// Sorts each list of objects, as a list of servers means the same in any order.
fn in_order(value: Value) -> Value {
    match value {
        Value::Array(mut items) if items.iter().all(Value::is_object) => {
            items.sort_by_cached_key(Value::to_string);
            items.into()
        }
        Value::Object(fields) => fields.into_iter().map(|(k, v)| (k, in_order(v))).collect(),
        other => other,
    }
}

/// `text`, which was parsed as `document`, with some entries in place of others. The new ones are
/// added first, so that no table is ever empty and loses its layout.
pub(super) fn exchange(
    text: &str,
    document: &ClientDocument,
    removed: &[WrittenServer],
    added: &[WrittenServer],
) -> anyhow::Result<String> {
    let mut editor = ConfigEditor::open(text, document)?;
    let mut entries = document.written_servers();
    for server in added {
        let index = entries.iter().filter(|it| it.table == server.table).count();
        editor.set(&path_of(server, index, document), &server.entry)?;
        entries.push(server.clone());
    }
    // From the end, so that the other items of a list keep their indexes.
    let mut paths = Vec::new();
    for server in removed.iter().rev() {
        let path = path_of(server, server.index, document);
        let is_overwritten = document.shape_of(&server.table) != TableShape::List
            && added.iter().any(|it| path_of(it, 0, document) == path);
        if !is_overwritten {
            paths.push(path);
        }
    }
    editor.remove_all(&paths)?;
    Ok(editor.text())
}

fn path_of(server: &WrittenServer, index: usize, document: &ClientDocument) -> Vec<String> {
    let mut path = server.table.clone();
    match document.shape_of(&server.table) {
        TableShape::Map => path.push(server.name.clone()),
        TableShape::List => path.push(index.to_string()),
        TableShape::Single => {}
    }
    path
}

/// A config in any of the clients' formats.
enum ConfigEditor {
    Toml(EditableToml),
    JsonOrYaml(EditableDocument),
}

impl ConfigEditor {
    fn open(text: &str, document: &ClientDocument) -> anyhow::Result<Self> {
        Ok(match document.client {
            McpClient::Codex => Self::Toml(EditableToml::parse(text)?),
            _ => {
                let text = with_surrogates_masked(text);
                Self::JsonOrYaml(EditableDocument::at_line(&text, document.first_line())?)
            }
        })
    }

    fn set(&mut self, path: &[String], value: &Value) -> anyhow::Result<()> {
        let result = match self {
            Self::Toml(toml) => toml.set(path, value),
            Self::JsonOrYaml(document) => document.set(path, value),
        };
        result.context("cannot add to the config")
    }

    fn remove_all(&mut self, paths: &[Vec<String>]) -> anyhow::Result<()> {
        let result = match self {
            Self::Toml(toml) => paths.iter().try_for_each(|path| toml.remove(path)),
            Self::JsonOrYaml(document) => document.remove_all(paths),
        };
        result.context("cannot take a server out of the config")
    }

    fn text(&self) -> String {
        match self {
            Self::Toml(toml) => toml.text(),
            Self::JsonOrYaml(document) => document.text().replace(SURROGATE_MARK, "\\u"),
        }
    }
}

/// Claude Code's history may hold half an emoji, which no parser here takes. It has to come through
/// unchanged, so it is written as a noncharacter and its digits meanwhile.
fn with_surrogates_masked(text: &str) -> String {
    let repaired = without_lone_surrogates(text);
    let mut masked = String::new();
    let mut copied_to = 0;
    for (start, escape) in repaired.match_indices("\\ufffd") {
        if !text[start..].starts_with(escape) {
            masked.extend([&text[copied_to..start], SURROGATE_MARK]);
            copied_to = start + "\\u".len();
        }
    }
    masked + &text[copied_to..]
}
