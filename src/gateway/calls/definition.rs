//! Describes an HTTP, OpenAPI, command or NATS skill, or a workflow, as an MCP tool.

use std::collections::BTreeSet;
use std::sync::Arc;

use reqwest::Method;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::params::{credentials, probe_params, why_unsafe};
use super::raw;
use super::redact::redact_json;
use crate::check::Redactor;
use crate::model::schema::type_of;
use crate::model::workflow::reference_keys;
use crate::model::{Call, FormatPolicy, ReadAssumption, Schema, SchemaCache, Skill};

/// How a skill that is not an MCP tool is listed.
pub(crate) struct LocalTool {
    /// Its entry for `tools/list`.
    pub definition: Box<RawValue>,
    /// The schemas in that entry.
    pub input_schema: Arc<Schema>,
    pub output_schema: Option<Arc<Schema>>,
}

impl LocalTool {
    /// Describes an HTTP, OpenAPI, command or NATS skill, or a workflow, as the tool `name`. The
    /// error says why it cannot be served safely, as when an argument would choose its host.
    pub(crate) fn describe(skill: &Skill, name: &str, redactor: &Redactor) -> Result<Self, String> {
        if skill.call.is_none() && skill.workflow.is_none() {
            return Err("it has no `call`".into());
        }
        if let Some(why) = skill.call.as_ref().and_then(why_unsafe) {
            return Err(why);
        }
        let contract = &skill.contract;
        let input = input_schema(skill, redactor)?;
        let input_schema = match &contract.input {
            Some(declared) if declared.json == input => declared.clone(),
            _ => SchemaCache::default()
                .compile_declared(&input, FormatPolicy::Ignored)
                .map_err(|error| format!("its input schema cannot be used: {}", error.message))?,
        };
        // Clients throw away a result that does not fit. Only the user's own schema is enforced
        // that strictly here: APIs send nulls and empty replies that their documents do not allow.
        let output_schema = contract
            .output
            .clone()
            .filter(|schema| schema.json["type"] == "object" && !contract.describes_envelope);

        let description = contract.description.clone();
        let mut definition = json!({
            "description": description.unwrap_or_else(|| format!("Calls {}.", skill.plan.id)),
            "inputSchema": for_clients(input),
            "annotations": annotations(skill),
        });
        if let Some(title) = &contract.title {
            definition["title"] = json!(title);
        }
        if let Some(schema) = &output_schema {
            definition["outputSchema"] = for_clients(schema.json.clone());
        }
        let mut fields = vec![("name", raw::quote(name))];
        for (key, value) in definition.as_object().into_iter().flatten() {
            fields.push((key, redact_json(&value.to_string(), redactor).into_owned()));
        }
        Ok(Self {
            definition: raw::boxed(raw::object(fields)),
            input_schema,
            output_schema,
        })
    }
}

/// Whether the user or the skill's source says that it changes nothing. A guess is not enough.
pub(super) fn only_reads(skill: &Skill) -> bool {
    skill.is_repeatable
        && !skill.plan.writes
        && !matches!(skill.read_assumption, ReadAssumption::Made(_))
}

fn annotations(skill: &Skill) -> Map<String, Value> {
    let mut annotations = Map::clone(&skill.contract.annotations);
    let only_reads = only_reads(skill);
    annotations.insert("readOnlyHint".into(), only_reads.into());
    let is_idempotent = matches!(&skill.call,
        Some(Call::Http(http)) if [Method::PUT, Method::DELETE].contains(&http.method));
    if only_reads || is_idempotent {
        annotations.entry("idempotentHint").or_insert(true.into());
    }
    annotations
}

/// MCP's TypeScript client refuses a whole listing in which a property's schema is a boolean.
fn for_clients(mut schema: Value) -> Value {
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties.into_iter().flat_map(Map::values_mut) {
        if let Value::Bool(is_allowed) = *property {
            *property = if is_allowed {
                json!({})
            } else {
                json!({"not": {}})
            };
        }
    }
    schema
}

/// The declared schema, or else one with the names and types of the probe's parameters. Either has
/// all that the call cannot do without, and none of the credentials.
fn input_schema(skill: &Skill, redactor: &Redactor) -> Result<Value, String> {
    let declared = skill.contract.input.as_deref();
    let mut schema = match declared.map(|schema| &schema.json) {
        Some(json) if json.is_object() => json.clone(),
        _ => json!({}),
    };
    let kind = &schema["type"];
    let may_be_object = kind
        .as_array()
        .is_some_and(|all| all.contains(&json!("object")));
    if !(kind.is_null() || kind == "object" || may_be_object) {
        return Err("its input is not an object, which the arguments of a tool must be".into());
    }
    schema["type"] = json!("object");
    if schema.get("properties").is_none() {
        schema["properties"] = json!({});
    }
    let is_declared = |name: &str| declared.is_some_and(|schema| schema.property(name).is_some());
    let required = required_names(skill);
    let has_own_names = declared.is_some_and(Schema::has_properties);
    for (name, example) in probe_params(skill).into_iter().flatten() {
        if !is_declared(name) && (!has_own_names || required.contains(name)) {
            let property = &mut schema["properties"][name];
            let shape = shape_of(example);
            if property.is_null() {
                *property = shape;
            } else if property["type"] != shape["type"] {
                *property = json!({});
            }
        }
    }
    for name in required {
        if !is_declared(&name) && schema["properties"].get(&name).is_none() {
            schema["properties"][&name] = json!({"type": "string"});
        }
        match &mut schema["required"] {
            Value::Array(names) if names.contains(&json!(name)) => {}
            Value::Array(names) => names.push(name.into()),
            absent => *absent = json!([name]),
        }
    }
    remove_credentials(&mut schema, &credentials(skill, redactor));
    Ok(schema)
}

/// The parameters that a call's placeholders or a workflow's steps need.
fn required_names(skill: &Skill) -> BTreeSet<String> {
    let placeholders = skill.call.iter().flat_map(Call::placeholders);
    let mut names: BTreeSet<_> = placeholders.map(String::from).collect();
    for step in skill.workflow.iter().flat_map(|it| it.all_steps()) {
        let condition = step.skip_if.as_ref().map_or("", |rule| &rule.source);
        for reference in [step.references(), step.condition_references()].concat() {
            if let ["workflow", name, ..] = reference_keys(&reference)[..]
                && !condition.contains(&format!("has(workflow.{name})"))
            {
                names.insert(name.to_owned());
            }
        }
    }
    names
}

/// A schema for values like `example`, which says nothing of the example itself.
fn shape_of(example: &Value) -> Value {
    match example {
        Value::Null => json!({}),
        Value::Array(items) => {
            let first = items.first().unwrap_or(&Value::Null);
            let are_alike = items.iter().all(|item| type_of(item) == type_of(first));
            let items = shape_of(if are_alike { first } else { &Value::Null });
            json!({"type": "array", "items": items})
        }
        Value::Object(fields) => {
            let shapes = fields.iter().map(|(name, it)| (name.clone(), shape_of(it)));
            json!({"type": "object", "properties": Map::from_iter(shapes)})
        }
        scalar => json!({"type": type_of(scalar)}),
    }
}

fn remove_credentials(schema: &mut Value, credentials: &Map<String, Value>) {
    for (name, credential) in credentials {
        let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
        if let Value::Object(inner) = credential {
            if let Some(property) = properties.and_then(|all| all.get_mut(name)) {
                remove_credentials(property, inner);
            }
            continue;
        }
        if let Some(properties) = properties {
            properties.remove(name);
        }
        if let Some(Value::Array(required)) = schema.get_mut("required") {
            required.retain(|other| other != name);
        }
    }
    if let Some(Value::Array(parts)) = schema.get_mut("allOf") {
        for part in parts {
            remove_credentials(part, credentials);
        }
    }
}
