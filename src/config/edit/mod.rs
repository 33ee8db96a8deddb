//! Changes one value in a YAML or JSON file, and leaves the rest as its author wrote it: comments,
//! order, quoting, a byte order mark and line endings.
//!
//! `json` and `yaml` each propose the new text, and `spans` tells `yaml` where the values are. A
//! proposal is taken only if it parses to exactly the intended value, so an edit never changes
//! anything else. No file is opened here, and no `${…}` is expanded.
//!
//! `toml` does the same for TOML, with a type of its own.

mod json;
mod paths;
mod render;
mod spans;
#[cfg(test)]
mod tests;
mod toml;
mod yaml;

use serde_json::Value;

use self::paths::{entries_of, slot_at, value_at};
pub use self::toml::EditableToml;
use super::yaml::{YamlNode, parse};

/// Why an edit was not made. It never quotes a value, which may be a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EditError {
    #[error("line {line}: {message}")]
    Syntax { line: u32, message: String },
    #[error("it has no `{0}`")]
    Missing(String),
    #[error("`{0}` leads through a value that is not a map")]
    NotAMap(String),
    #[error(
        "`{0}` cannot be changed alone, as when a YAML anchor (`&name`) shares it with other places"
    )]
    NotSeparable(String),
}

/// One document of a file. A path is a list of keys, in which a number picks an item of a list.
/// An edit that fails changes nothing.
#[derive(Clone)]
pub struct EditableDocument {
    /// The byte order mark and any earlier documents.
    before: String,
    body: String,
    /// Any later documents.
    after: String,
    newline: &'static str,
    value: Value,
}

impl EditableDocument {
    /// The document of `text` that holds `line`, which is counted from 1.
    pub fn at_line(text: &str, line: u32) -> Result<Self, EditError> {
        let range = spans::document_at(text, line);
        let newline = match text.find(['\r', '\n']).map(|end| &text[end..]) {
            Some(rest) if rest.starts_with("\r\n") => "\r\n",
            Some(rest) if rest.starts_with('\r') => "\r",
            _ => "\n",
        };
        let mut document = Self {
            before: text[..range.start].to_owned(),
            body: text[range.clone()].to_owned(),
            after: text[range.end..].to_owned(),
            newline,
            value: Value::Null,
        };
        document.value = document.tree()?.to_json();
        Ok(document)
    }

    /// The whole file, with the edits so far.
    pub fn text(&self) -> String {
        [&*self.before, &self.body, &self.after].concat()
    }

    /// The value at `path`, as it is written.
    pub fn get(&self, path: &[String]) -> Option<&Value> {
        value_at(&self.value, path)
    }

    /// The paths of the items that start on `line`, if the document is a list. Otherwise it gives
    /// the empty path, which is that of the document itself.
    pub fn items_on(&self, line: u32) -> Result<Vec<Vec<String>>, EditError> {
        if !self.value.is_array() {
            return Ok(vec![Vec::new()]);
        }
        let lines_before = self.lines_before();
        let mut paths = Vec::new();
        for (index, item) in self.tree()?.items().iter().enumerate() {
            if lines_before + item.line == line {
                paths.push(vec![index.to_string()]);
            }
        }
        Ok(paths)
    }

    /// Puts `value` at `path`, and adds the maps that lead to it. The index just past the end of a
    /// list adds an item.
    pub fn set(&mut self, path: &[String], value: &Value) -> Result<(), EditError> {
        if self.get(path).is_some() {
            self.replace(path, value)
        } else {
            self.write(path, value)
        }
    }

    /// Replaces the value at `path`, which must exist. Maps and lists are changed entry by entry,
    /// so that the comments inside them stay.
    pub fn replace(&mut self, path: &[String], value: &Value) -> Result<(), EditError> {
        let old = self
            .get(path)
            .ok_or_else(|| EditError::Missing(path.join(".")))?;
        if old == value {
            return Ok(());
        }
        let (old_entries, new_entries) = (entries_of(old), entries_of(value));
        if old_entries.is_empty() || new_entries.is_empty() || old.is_array() != value.is_array() {
            return self.write(path, value);
        }
        let path_of = |key: &String| [path, std::slice::from_ref(key)].concat();
        let mut edited = self.clone();
        for (key, child) in &new_entries {
            edited.set(&path_of(key), child)?;
        }
        // From the end, so that the other items of a list keep their indexes.
        for (key, _) in old_entries.iter().rev() {
            if new_entries.iter().all(|(kept, _)| kept != key) {
                edited.remove(&path_of(key))?;
            }
        }
        *self = edited;
        Ok(())
    }

    /// Removes the key or the item at `path`, which must exist.
    pub fn remove(&mut self, path: &[String]) -> Result<(), EditError> {
        let mut wanted = self.value.clone();
        remove_from(&mut wanted, path)?;
        let proposals = match json::parse(&self.body) {
            Some(root) => Vec::from_iter(json::remove(&root, path).map(|()| root.to_string())),
            None => yaml::remove(&self.body, self.newline, path, &wanted),
        };
        self.accept(proposals, wanted, path)
    }

    /// Removes one path after another. JSON is read and checked only once for all of them.
    pub fn remove_all(&mut self, paths: &[Vec<String>]) -> Result<(), EditError> {
        let (Some(root), Some(first)) = (json::parse(&self.body), paths.first()) else {
            let mut edited = self.clone();
            for path in paths {
                edited.remove(path)?;
            }
            *self = edited;
            return Ok(());
        };
        let mut wanted = self.value.clone();
        for path in paths {
            remove_from(&mut wanted, path)?;
            json::remove(&root, path).ok_or_else(|| EditError::NotSeparable(path.join(".")))?;
        }
        self.accept(vec![root.to_string()], wanted, first)
    }

    fn write(&mut self, path: &[String], value: &Value) -> Result<(), EditError> {
        let mut wanted = self.value.clone();
        let slot = slot_at(&mut wanted, path).ok_or_else(|| EditError::NotAMap(path.join(".")))?;
        *slot = value.clone();
        let proposals = match json::parse(&self.body) {
            Some(root) => Vec::from_iter(json::write(&root, path, &wanted)),
            None => yaml::write(&self.body, self.newline, path, &wanted),
        };
        self.accept(proposals, wanted, path)
    }

    /// Takes the first of `proposals` that reads as `wanted`.
    fn accept(
        &mut self,
        proposals: Vec<String>,
        wanted: Value,
        path: &[String],
    ) -> Result<(), EditError> {
        self.body = proposals
            .into_iter()
            .find(|body| parse(body).is_ok_and(|tree| tree.to_json() == wanted))
            .ok_or_else(|| EditError::NotSeparable(path.join(".")))?;
        self.value = wanted;
        Ok(())
    }

    fn tree(&self) -> Result<YamlNode, EditError> {
        parse(&self.body).map_err(|error| EditError::Syntax {
            line: self.lines_before() + error.line,
            message: error.message,
        })
    }

    fn lines_before(&self) -> u32 {
        spans::lines(&self.before)
            .filter(|line| line.ends_with(['\r', '\n']))
            .count() as u32
    }
}

fn remove_from(value: &mut Value, path: &[String]) -> Result<(), EditError> {
    let missing = || EditError::Missing(path.join("."));
    value_at(value, path).ok_or_else(missing)?;
    let (key, parent) = path.split_last().ok_or_else(missing)?;
    match slot_at(value, parent) {
        Some(Value::Object(fields)) => drop(fields.remove(key)),
        Some(Value::Array(items)) => drop(items.remove(key.parse().map_err(|_| missing())?)),
        _ => return Err(missing()),
    }
    Ok(())
}
