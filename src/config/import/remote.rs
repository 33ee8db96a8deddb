//! Reads a registry's JSON list of manifests or function tools.
//!
//! The list is somebody else's text. Its variables are never expanded, and only the keys named here
//! are taken from it, so it cannot say how, how often or with what rights a skill is called.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::risk;
use crate::config::manifest::{
    HINT_KEYS, INPUT_SCHEMA_KEYS, Manifest, OUTPUT_SCHEMA_KEYS, Permission,
};
use crate::config::problem::Problems;
use crate::config::scalars::HumanDuration;
use crate::config::yaml::{YamlNode, deserialize};
use crate::model::{Duration, FileLine, ListedSkill, Listing, MAX_LISTED_SKILLS};

/// The keys under which a registry may wrap its list.
const LIST_KEYS: [&str; 5] = ["skills", "tools", "functions", "data", "items"];
/// The keys by which a registry says that there is another page, which is not fetched.
const NEXT_PAGE_KEYS: [&str; 4] = ["next", "nextCursor", "next_cursor", "has_more"];
/// The manifest keys that a registry may set, beside the name, description, schemas and hints.
const ACCEPTED_KEYS: &[&str] = &[
    "version",
    "tags",
    "owner",
    "timeout",
    "max_latency",
    "status",
    "enabled",
    "envelope",
    "checks",
    "params",
    "fingerprint",
];
/// The longest timeout that a registry may ask for.
const MAX_TIMEOUT: HumanDuration = HumanDuration::seconds(60);
/// The most sets of parameters that a registry may give one skill.
const MAX_CASES: usize = 5;

/// Reads a registry's answer, which is a list or an object with the list under a usual key.
pub fn listing(list: &Value) -> Result<Listing, String> {
    let wrapped = LIST_KEYS.map(|key| &list[key]);
    let Some(entries) = [list].into_iter().chain(wrapped).find_map(Value::as_array) else {
        return Err("the registry's answer is not a JSON list of skills".into());
    };
    let tools: Vec<_> = entries
        .iter()
        .filter_map(read_entry)
        .take(MAX_LISTED_SKILLS)
        .collect();
    if tools.is_empty() && !entries.is_empty() {
        return Err("no entry in the registry's answer has a `name`".into());
    }
    let has_more = NEXT_PAGE_KEYS
        .iter()
        .any(|key| !list[key].is_null() && list[key] != false && list[key] != "");
    Ok(Listing {
        is_complete: !has_more && tools.len() < MAX_LISTED_SKILLS,
        tools,
        ..Listing::default()
    })
}

/// `None` if the entry has no name.
pub(super) fn read_entry(entry: &Value) -> Option<ListedSkill> {
    // A function tool has its keys under `function`.
    let field = |key: &str| {
        entry["function"]
            .get(key)
            .or(entry.get(key))
            .filter(|value| !value.is_null())
    };
    let first_of = |keys: &[&str]| keys.iter().find_map(|key| field(key)).cloned();
    let mut annotations = field("annotations")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    if let Some(permission) = field("permission") {
        annotations.insert(
            "readOnlyHint".into(),
            json!(Permission::deserialize(permission).ok() == Some(Permission::ReadOnly)),
        );
    }
    let accepted: Map<_, _> = ACCEPTED_KEYS
        .iter()
        .chain(HINT_KEYS.iter().map(|(key, _)| key))
        .filter_map(|key| Some(((*key).to_owned(), field(key)?.clone())))
        .collect();
    Some(ListedSkill {
        name: field("name")?.as_str()?.trim().to_owned(),
        description: field("description")
            .and_then(Value::as_str)
            .map(String::from),
        input_schema: first_of(INPUT_SCHEMA_KEYS).map(Into::into),
        output_schema: first_of(OUTPUT_SCHEMA_KEYS)
            .filter(|schema| !schema.is_string())
            .map(Into::into),
        annotations: annotations.into(),
        manifest: Some(accepted.into()),
        ..ListedSkill::default()
    })
}

/// Fills in what the user's own `manifest` leaves open, from the keys that came with a listed
/// skill. A listed key that cannot be read is left out without a word, as the user cannot fix it.
pub(in crate::config) fn fill_in(manifest: &mut Manifest, listed: &ListedSkill) {
    let Some(keys) = &listed.manifest else {
        return;
    };
    let nowhere = FileLine::start_of(Path::new(""));
    let mut remote: Manifest =
        deserialize(&YamlNode::from(keys), &nowhere, &mut Problems::default()).unwrap_or_default();
    remote.timeout = match remote.timeout {
        Some(timeout) if timeout.duration() > Duration::ZERO => {
            Some(HumanDuration(timeout.0.min(MAX_TIMEOUT.0)))
        }
        _ => None,
    };
    manifest.fill_from(&remote);
    manifest.checks.append(&mut remote.checks);

    // Parameters in a manifest count as the user's consent to call the skill, which a registry
    // cannot give. So they are taken only for a skill that would be called anyway.
    let is_harmless = listed.is_marked_read_only()
        && risk::risk_in_reading(listed).is_none()
        && risk::side_effect_of(listed).is_none();
    if is_harmless
        && manifest.permission != Some(Permission::Write)
        && !manifest.has_params()
        && remote.all_params().count() <= MAX_CASES
    {
        manifest.params = remote.params;
        manifest.fingerprint = manifest.fingerprint.take().or(remote.fingerprint);
    }
}
