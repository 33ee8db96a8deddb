//! Makes a skill's parameters of a model's arguments, so that those stay data.
//!
//! How a value is escaped in a URL or a command is up to `transport` and `model`, as for a probe.
//! This adds what matters only when the values are not the user's own.

use serde_json::{Map, Value};

use crate::check::Redactor;
use crate::model::{
    Call, CommandCall, HttpCall, MediaKind, REDACTED, Skill, fold_spelling, is_credential_field,
    is_secret_name, placeholders,
};
use crate::text::words;

/// Programs whose operands are addresses.
const WEB_CLIENTS: &[&str] = &["curl", "wget"];

/// The sets of parameters with which the user has the skill probed.
pub(super) fn probe_params(skill: &Skill) -> Vec<&Map<String, Value>> {
    if let Some(workflow) = &skill.workflow {
        return Vec::from_iter(workflow.params.as_object());
    }
    let cases = skill.cases.iter().filter(|case| case.gives_output());
    cases
        .filter_map(|case| case.params.as_ref()?.as_object())
        .collect()
}

/// The credentials among the skill's `params`, at their places. The gateway sends them with each
/// call, and a model neither sees nor sets them.
pub(super) fn credentials(skill: &Skill, redactor: &Redactor) -> Map<String, Value> {
    let first = probe_params(skill).into_iter().next();
    first.map_or_else(Map::new, |params| credentials_in(params, redactor))
}

fn credentials_in(params: &Map<String, Value>, redactor: &Redactor) -> Map<String, Value> {
    let mut found = Map::new();
    for (name, value) in params {
        if let Value::Object(fields) = value {
            let inner = credentials_in(fields, redactor);
            if !inner.is_empty() {
                found.insert(name.clone(), inner.into());
            }
        } else if is_credential(name, value, redactor) {
            found.insert(name.clone(), value.clone());
        }
    }
    found
}

/// The redactor also hides values such as `${TEST_ORDER}`, and a real call must not be about the
/// probe's order. So the parameter or its variable has to be named like a credential.
fn is_credential(name: &str, value: &Value, redactor: &Redactor) -> bool {
    let text = value.to_string();
    if !redactor.finds_secret_in(&text) {
        return false;
    }
    let labelled = redactor.text(&text);
    let is_key = |name: &str| is_secret_name(name) || words(name).iter().any(|word| word == "key");
    is_key(name) || labelled.contains(REDACTED) || placeholders(&labelled).any(is_key)
}

/// Puts the `credentials` in, in place of all that a server might take for them.
pub(super) fn add_credentials(params: &mut Map<String, Value>, credentials: Map<String, Value>) {
    for (name, credential) in credentials {
        let given = params.remove(&name);
        params.retain(|other, _| fold_spelling(other) != fold_spelling(&name));
        let value = match (credential, given) {
            (Value::Object(inner), Some(Value::Object(mut given))) => {
                add_credentials(&mut given, inner);
                given.into()
            }
            (credential, _) => credential,
        };
        params.insert(name, value);
    }
}

/// Leaves out each argument that the skill does not declare, unless it can only be a field of the
/// JSON that the skill reads.
pub(super) fn drop_undeclared(skill: &Skill, arguments: &mut Map<String, Value>) {
    let examples = probe_params(skill);
    let in_call = skill
        .call
        .as_ref()
        .map_or_else(Vec::new, Call::placeholders);
    let schema = skill.contract.input.as_deref();
    arguments.retain(|name, _| {
        let is_declared = in_call.contains(&name.as_str())
            || schema.is_some_and(|schema| schema.property(name).is_some())
            || examples.iter().any(|params| params.contains_key(name));
        is_declared || (is_plain_field(skill, name) && !is_credential_field(name))
    });
}

fn is_plain_field(skill: &Skill, name: &str) -> bool {
    match &skill.call {
        // Some frameworks read a body and a query as one, and take `_method` for the method.
        Some(Call::Http(http)) => {
            let query = http.url.split_once('?').map_or("", |(_, query)| query);
            let mut fixed = url::form_urlencoded::parse(query.as_bytes());
            has_json_body(http) && name != "_method" && fixed.all(|(own, _)| own != name)
        }
        Some(Call::Command(command)) => {
            let braced = format!("{{{name}}}");
            !command.argv.iter().any(|word| word.contains(&braced))
        }
        _ => true,
    }
}

fn has_json_body(http: &HttpCall) -> bool {
    let is_form = http.headers.iter().any(|(name, value)| {
        let kind = MediaKind::of(value.to_str().unwrap_or_default());
        name == "content-type" && matches!(kind, MediaKind::Form | MediaKind::Multipart)
    });
    http.takes_body() && http.layout.is_none() && !is_form
}

/// Why no model may give this call its arguments, if that is so.
pub(super) fn why_unsafe(call: &Call) -> Option<String> {
    let (name, what) = match call {
        Call::Http(http) => (placeholder_in_origin(&http.url)?, "host"),
        Call::Command(command) => match placeholders(&command.argv[0]).next() {
            Some(name) => (name, "program"),
            None => (placeholder_in_address(command)?, "host"),
        },
        Call::Mcp { .. } | Call::Nats { .. } | Call::Function { .. } => return None,
    };
    Some(format!(
        "the argument `{name}` would choose its {what}; write that out in its `call`"
    ))
}

/// The first placeholder before the path of a URL.
fn placeholder_in_origin(url: &str) -> Option<&str> {
    let start = url.find("://").map_or(0, |at| at + "://".len());
    let length = url[start..].find(['/', '?', '#', ' ']);
    placeholders(&url[..length.map_or(url.len(), |length| start + length)]).next()
}

fn placeholder_in_address(command: &CommandCall) -> Option<&str> {
    let filled = command.placeholders();
    let is_web_client = is_web_client(command);
    command.argv.windows(2).find_map(|pair| {
        // A short option may be a mere flag, as in `curl -s {url}`.
        let takes_data = ["-d", "-F", "-H"].contains(&pair[0].as_str())
            || ["--data", "--json", "--form", "--header", "--post-data"]
                .iter()
                .any(|option| pair[0].starts_with(option));
        let is_operand = !takes_data && !pair[1].starts_with('-');
        let is_address = pair[1].contains("://") || (is_web_client && is_operand);
        placeholder_in_origin(&pair[1]).filter(|name| is_address && filled.contains(name))
    })
}

fn is_web_client(command: &CommandCall) -> bool {
    let program = command.argv[0].rsplit('/').next().unwrap_or_default();
    WEB_CLIENTS.contains(&program)
}

/// Why these values cannot be sent, where a probe's own could be.
pub(super) fn why_refused(call: &Call, params: &Value) -> Option<String> {
    match call {
        // An empty segment would name the whole collection.
        Call::Http(http) => {
            let path = http.url.split('?').next().unwrap_or_default();
            let name = placeholders(path).find(|name| match &params[name] {
                Value::String(text) => text.is_empty(),
                Value::Array(items) => items.is_empty(),
                value => value.is_null(),
            })?;
            Some(format!("`{name}` is part of a path, and cannot be empty"))
        }
        Call::Command(command) if is_web_client(command) => {
            let names_a_file = |text: &str| text.starts_with(['@', '<']);
            let mut names = command.placeholders().into_iter();
            let name = names.find(|name| params[name].as_str().is_some_and(names_a_file))?;
            Some(format!("`{name}` cannot start with `@` or `<`"))
        }
        _ => None,
    }
}
