//! Reads the arguments of `search_tools` and `call_tool`, and says what is wrong in words that a
//! model can act on.

use serde_json::value::RawValue;

use super::catalog::Catalog;
use super::outline::{CALL_TOOL, SEARCH_TOOL};
use crate::check::without_lone_surrogates;
use crate::gateway::calls::check_arguments;
use crate::mcp::{RawFields, to_raw};
use crate::model::{near_miss, query_error};
use crate::text::one_line;

pub(super) const MAX_QUOTED_NAME_CHARS: usize = 100;
const MAX_SUGGESTIONS: usize = 3;

/// The request of a `search_tools`.
pub(super) async fn query_in(arguments: Option<&RawValue>) -> Result<String, String> {
    let repaired = as_object(arguments).await?;
    let fields = repaired.as_deref().or(arguments).map(RawFields::of);
    let query = text_in(&fields.unwrap_or_default(), "query");
    let query = query.ok_or("Give `query` as a string that says what is to be done.")?;
    match query_error(&query) {
        Some(error) => Err(format!("Nothing was searched: {error}.")),
        None => Ok(query),
    }
}

/// The `params` of the direct call that a `call_tool` stands for. All else in them stays, such as
/// the token for progress.
pub(super) async fn direct_params(
    params: &RawValue,
    arguments: Option<&RawValue>,
) -> Result<Box<RawValue>, String> {
    let usage = format!(
        r#"Nothing was called. Give {CALL_TOOL} {{"name": "…", "arguments": {{…}}}}, with the name of a tool that {SEARCH_TOOL} has found, and all its arguments inside `arguments`."#
    );
    let repaired = as_object(arguments).await?;
    let fields = repaired.as_deref().or(arguments).map(RawFields::of);
    let fields = fields.unwrap_or_default();
    let name = text_in(&fields, "name").ok_or(&usage)?;
    let inner = fields.get("arguments");
    let inner = inner.filter(|it| !matches!(it.get(), "null" | "\"\"" | "{}"));
    // Without arguments that were put in the wrong place, a tool could do more than was meant.
    let own_fields = 1 + usize::from(fields.get("arguments").is_some());
    if inner.is_none() && fields.len() > own_fields {
        return Err(usage);
    }
    let none = to_raw(&RawFields::default());
    let name = to_raw(&name.trim());
    let mut params = RawFields::of(params);
    params.insert("name", &name);
    params.insert("arguments", inner.unwrap_or(&none));
    Ok(to_raw(&params))
}

/// The error for a name that no tool has. It compares that with every name, so it takes a while.
pub(super) fn unknown_tool_message(name: &str, catalog: &Catalog) -> String {
    let name = one_line(name, MAX_QUOTED_NAME_CHARS);
    let mut meant = Vec::new();
    // Models drop the prefix of a source, or add the one that their client shows.
    for entry in &catalog.listed {
        let listed = entry.name.as_deref().unwrap_or_default();
        let has_prefix = name
            .strip_suffix(listed)
            .is_some_and(|it| it.ends_with("__"));
        if has_prefix || entry.skill().short_name() == name {
            meant.push(listed);
        }
    }
    if meant.is_empty() {
        let names = catalog.listed.iter().filter_map(|it| it.name.as_deref());
        meant.extend(near_miss(&name.replace('/', "__"), names));
    }
    meant.truncate(MAX_SUGGESTIONS);
    let mut message = format!("No tool is named `{name}`, so nothing was called. ");
    if !meant.is_empty() {
        message += &format!("Did you mean `{}`? ", meant.join("` or `"));
    }
    message + &format!("Find tools and their exact names with {SEARCH_TOOL}.")
}

/// The object to read in place of arguments that were sent as JSON inside a string.
async fn as_object(arguments: Option<&RawValue>) -> Result<Option<Box<RawValue>>, String> {
    if arguments.is_none_or(|it| it.get().starts_with('{')) {
        return Ok(None);
    }
    Ok(check_arguments(None, arguments).await?.repaired)
}

fn text_in(fields: &RawFields, key: &str) -> Option<String> {
    let json = without_lone_surrogates(fields.get(key)?.get());
    serde_json::from_str(&json).ok()
}
