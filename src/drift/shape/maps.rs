//! Heuristics that tell a map, whose keys are data such as ids and names, from a record, whose keys
//! are field names. A key that leaves a map is no drift, but a field that leaves a record is.
//!
//! [`data_keys`] judges one object. Pins are compared through it, so a change to it changes what
//! existing lock files mean. [`is_map`] judges all that has been seen of an object. A lock file
//! stores its answer, so it is free to change.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::flags::ShapeFlags;
use crate::model::schema::type_of;
use crate::text::words;

/// An object with more keys than this is a map.
const MAX_RECORD_FIELDS: usize = 100;
/// So many entries must behave alike before that is taken as the sign of a map.
const MIN_SIMILAR_ENTRIES: usize = 4;

const FILE_EXTENSIONS: &[&str] = &[
    "c", "cpp", "css", "csv", "doc", "docx", "gif", "go", "gz", "h", "html", "ipynb", "java",
    "jpeg", "jpg", "js", "json", "jsonl", "log", "md", "mp3", "mp4", "parquet", "pdf", "png",
    "pptx", "py", "rb", "rs", "sh", "sql", "svg", "toml", "ts", "tsv", "tsx", "txt", "xls", "xlsm",
    "xlsx", "xml", "yaml", "yml", "zip",
];
/// The starts of field names that have a number in them, such as `sha256` and `line_2`.
const NUMBERED_FIELD_PREFIXES: &[&str] = &[
    "e164", "iso", "rfc", "sha", "utf", "x509", "p9", "base", "address", "line",
];

/// What has been seen under one key of an object.
pub(crate) struct ObservedField {
    /// The key as a path segment, so a slash in it is `~1`.
    pub key: String,
    pub types: ShapeFlags,
    pub is_optional: bool,
    /// The keys inside its value, with `*` for the items of a list or map.
    pub inner_keys: BTreeSet<String>,
}

/// Whether the object called `name` is a map, judging by all that has been seen in it.
pub(crate) fn is_map(name: &str, fields: &[ObservedField]) -> bool {
    let Some(first) = fields.first() else {
        return false;
    };
    if fields.iter().any(|field| field.types != first.types) {
        return false;
    }
    keys_come_and_go(fields)
        || keys_name_files_or_hosts(fields)
        || names_a_grouping(name)
        || keys_break_naming_style(name, fields)
        || hold_similar_records(fields)
}

/// Whether at least three quarters of the keys have been missing at times.
fn keys_come_and_go(fields: &[ObservedField]) -> bool {
    let optional = fields.iter().filter(|field| field.is_optional).count();
    optional >= MIN_SIMILAR_ENTRIES && 4 * optional >= 3 * fields.len()
}

/// Whether at least half of the keys are file names, or have a dot, a colon or a slash in them.
/// Fields may be named like that too, but then they are rarely all of one type.
fn keys_name_files_or_hosts(fields: &[ObservedField]) -> bool {
    let has_separator = |key: &str| {
        (key.contains(['.', ':']) || key.contains("~1")) && !key.starts_with(['@', '$'])
    };
    let names = fields
        .iter()
        .filter(|field| is_file_name(&field.key) || (fields.len() > 1 && has_separator(&field.key)))
        .count();
    2 * names >= fields.len()
}

/// Whether the name is like `orders_by_city` or `word_counts`, but not like `created_by`.
fn names_a_grouping(name: &str) -> bool {
    let is_grouping_word = |word: &String| ["by", "per", "counts"].contains(&word.as_str());
    words(name).iter().any(is_grouping_word) && !name.ends_with("by")
}

/// Whether a field in lower case holds only capitalised keys, which the API's author would not have
/// chosen. The root is called `output` by us, so its name says nothing about the API's style.
fn keys_break_naming_style(name: &str, fields: &[ObservedField]) -> bool {
    name != "output"
        && name.starts_with(char::is_lowercase)
        && fields
            .iter()
            .all(|field| field.key.starts_with(char::is_uppercase))
}

/// Whether there are three or more values, and all are records with nearly the same fields.
fn hold_similar_records(fields: &[ObservedField]) -> bool {
    let is_record =
        |field: &ObservedField| !field.inner_keys.is_empty() && !field.inner_keys.contains("*");
    if fields.len() < 3 || !fields.iter().all(is_record) {
        return false;
    }
    let all_keys: BTreeSet<_> = fields.iter().flat_map(|field| &field.inner_keys).collect();
    fields
        .iter()
        .any(|field| all_keys.len() <= field.inner_keys.len() + 1)
}

/// Returns a test for whether a key of `object` is data, such as an id or a date, and not the name
/// of a field.
pub(crate) fn data_keys(object: &Map<String, Value>) -> impl Fn(&str) -> bool + use<> {
    let are_all_data = has_only_data_keys(object);
    move |key| are_all_data || looks_like_data(key)
}

/// Whether the keys of `object`, taken together, show that all of them are data.
pub(super) fn has_only_data_keys(object: &Map<String, Value>) -> bool {
    keys_differ_only_in_digits(object)
        || values_have_same_fields(object)
        || keys_are_proper_names(object)
        || object.len() > MAX_RECORD_FIELDS
}

/// Whether the keys are like `row1` and `row2`.
fn keys_differ_only_in_digits(object: &Map<String, Value>) -> bool {
    fn non_digits(key: &str) -> impl Iterator<Item = char> {
        key.chars().filter(|c| !c.is_ascii_digit())
    }
    let Some(first) = object.keys().next() else {
        return false;
    };
    object.len() > 1
        && object.keys().all(|key| {
            key.contains(|c: char| c.is_ascii_digit()) && non_digits(key).eq(non_digits(first))
        })
}

fn values_have_same_fields(object: &Map<String, Value>) -> bool {
    let Some(Value::Object(first)) = object.values().next() else {
        return false;
    };
    let is_like_first = |value: &Value| {
        value
            .as_object()
            .is_some_and(|other| first.keys().eq(other.keys()))
    };
    object.len() >= MIN_SIMILAR_ENTRIES && !first.is_empty() && object.values().all(is_like_first)
}

/// Whether the keys are like `Ada Lovelace` or `EUR`. Such keys may also be the column headings of
/// a table's row, but then the values are text or of mixed types.
fn keys_are_proper_names(object: &Map<String, Value>) -> bool {
    let Some(first) = object.values().next() else {
        return false;
    };
    let is_full_name = |key: &String| key.contains(' ') && !key.starts_with(char::is_lowercase);
    let is_code =
        |key: &String| key.len() <= 5 && key.bytes().all(|byte| byte.is_ascii_uppercase());
    let are_names =
        object.keys().all(is_full_name) || (object.len() > 2 && object.keys().all(is_code));
    are_names
        && !first.is_string()
        && object
            .values()
            .all(|value| type_of(value) == type_of(first))
}

/// Whether the key ends in a common file extension. `budget.xlsx` does, and `user.name` does not.
pub(crate) fn is_file_name(key: &str) -> bool {
    key.rsplit_once('.').is_some_and(|(_, extension)| {
        FILE_EXTENSIONS
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    })
}

/// Whether a key is, by its form alone, a number, a path, a mail address, a URL or an id.
pub(super) fn looks_like_data(key: &str) -> bool {
    key.starts_with(|c: char| c.is_ascii_digit() || c == '/')
        || key.get(1..).is_some_and(|rest| rest.contains('@'))
        || key.contains("://")
        || looks_like_id(key)
}

/// Whether the key is like `u1001`, `job-7f` or `A1`.
fn looks_like_id(key: &str) -> bool {
    let digits = key.bytes().filter(u8::is_ascii_digit).count();
    if digits == 0 {
        return false;
    }
    let ends_in_a_number = key
        .rsplit_once(['-', '_', ':', '#'])
        .is_some_and(|(_, end)| {
            end.starts_with(|c: char| c.is_ascii_digit())
                && end.chars().all(|c| c.is_ascii_hexdigit())
        });
    let is_a_code = key
        .chars()
        .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '-');
    (digits >= 3 || ends_in_a_number || is_a_code)
        && !NUMBERED_FIELD_PREFIXES
            .iter()
            .any(|prefix| key.to_lowercase().starts_with(prefix))
}
