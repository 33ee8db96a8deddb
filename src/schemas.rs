//! The JSON Schemas that skillwatch publishes for its own files and messages, generated from the
//! Rust types. `skillwatch schema` prints them, and `schemas/` holds copies. They are for editors
//! and clients: skillwatch itself does not validate anything with them.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Map, Value, json};

use crate::config::manifest::HINT_KEYS;
use crate::config::{Manifest, Settings};
use crate::wire::{DriftEvent, Heartbeat, Record, ReportMessage};

/// Each key with the other names that serde takes for it, which schemars leaves out.
const ALIASES: [(&str, &[&str]); 7] = [
    (
        "input_schema",
        &["parameters", "parameters_schema", "inputSchema"],
    ),
    ("output_schema", &["returns", "outputSchema"]),
    ("scope", &["scopes"]),
    ("tag", &["tags"]),
    ("user", &["username"]),
    ("username", &["user"]),
    ("creds_file", &["creds"]),
];

/// Matches a text that holds a variable, such as `${PORT}`.
const VARIABLE_PATTERN: &str = r"\$\{";

/// The files and messages that have a published schema.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum PublishedSchema {
    /// skillwatch.yaml
    Config,
    /// A probe file
    Probe,
    /// A skill's status, on NATS and over HTTP
    Record,
    /// A drift event
    Drift,
    /// A daemon's heartbeat
    Heartbeat,
    /// A router's report of real calls
    Report,
}

impl PublishedSchema {
    /// Generates the schema.
    pub(crate) fn schema(self) -> Schema {
        match self {
            Self::Config => of_file::<Settings>(),
            Self::Probe => of_file::<Vec<Manifest>>(),
            Self::Record => of_message::<Record>(),
            Self::Drift => of_message::<DriftEvent>(),
            Self::Heartbeat => of_message::<Heartbeat>(),
            Self::Report => of_message::<ReportMessage>(),
        }
    }
}

/// The schema of `T` in draft 7, which every editor knows. `adjust` is run on each subschema.
fn generate<T: JsonSchema>(adjust: fn(&mut Schema)) -> Schema {
    SchemaSettings::draft07()
        .with_transform(RecursiveTransform(adjust))
        .into_generator()
        .into_root_schema_for::<T>()
}

/// The schema of a message on NATS or over HTTP.
fn of_message<T: JsonSchema>() -> Schema {
    generate::<T>(|schema| {
        drop_rust_formats(schema);
        open_enum(schema);
    })
}

/// Lets an enum that has the catch-all variant `other` be any string. Later releases add variants,
/// and a client that validates must not refuse them.
fn open_enum(schema: &mut Schema) {
    let is_other = |variant: &Value| variant["const"] == "other";
    let Some(variants) = schema.get("oneOf").and_then(Value::as_array) else {
        return;
    };
    if !variants.iter().any(is_other) {
        return;
    }
    let mut variants = variants.clone();
    variants.retain(|variant| !is_other(variant));
    variants.push(json!({"type": "string"}));
    schema.remove("oneOf");
    schema.insert("anyOf".into(), variants.into());
}

/// Removes formats such as `uint32`, which schemars adds and validators do not know.
fn drop_rust_formats(schema: &mut Schema) {
    if schema
        .get("format")
        .is_some_and(|format| format != "date-time")
    {
        schema.remove("format");
    }
}

/// The schema of a file that users write.
fn of_file<T: JsonSchema>() -> Schema {
    let mut schema = generate::<T>(drop_rust_formats).to_value();
    match_file_reader(&mut schema);
    // Any other key of a manifest is kept as metadata.
    let manifest = &mut schema["definitions"]["Manifest"];
    manifest["additionalProperties"] = true.into();
    for (key, description) in HINT_KEYS {
        manifest["properties"][key] = json!({"description": description});
    }
    schema.try_into().unwrap_or_default()
}

/// Makes a schema and its subschemas accept what the reader of config files accepts. That is more
/// lenient about types than serde is, but treats an unknown key as a mistake.
fn match_file_reader(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    for (keyword, value) in keywords.iter_mut() {
        match (keyword.as_str(), value) {
            ("properties" | "definitions", Value::Object(named)) => {
                for subschema in named.values_mut() {
                    match_file_reader(subschema);
                }
            }
            ("anyOf" | "allOf", Value::Array(subschemas)) => {
                for subschema in subschemas {
                    match_file_reader(subschema);
                }
            }
            ("items" | "additionalProperties", subschema) => match_file_reader(subschema),
            _ => {}
        }
    }
    if let Some(Value::Object(properties)) = keywords.get_mut("properties") {
        add_aliases(properties);
        keywords.insert("additionalProperties".into(), false.into());
    }
    if keywords.get("default").is_some_and(Value::is_null) {
        keywords.remove("default");
    }
    if keywords.contains_key("enum") || keywords.contains_key("oneOf") {
        allow_variable_for_enum(keywords);
    } else {
        loosen_type(keywords);
    }
}

fn add_aliases(properties: &mut Map<String, Value>) {
    for (key, aliases) in ALIASES {
        if let Some(property) = properties.get(key).cloned() {
            for alias in aliases {
                properties.insert((*alias).to_owned(), property.clone());
            }
        }
    }
}

fn allow_variable_for_enum(keywords: &mut Map<String, Value>) {
    let variants: Map<_, _> = ["type", "enum", "oneOf"]
        .into_iter()
        .filter_map(|keyword| keywords.remove_entry(keyword))
        .collect();
    let variable = json!({"type": "string", "pattern": VARIABLE_PATTERN});
    keywords.insert("anyOf".into(), json!([variants, variable]));
}

/// Lets one value stand for a list of one, any scalar for a text, and a text or a variable for a
/// number or a boolean. Null is allowed too, because a YAML key may have nothing after it.
fn loosen_type(keywords: &mut Map<String, Value>) {
    let Some(types) = keywords.get("type") else {
        return;
    };
    // The type of an optional value is a list, such as `["string", "null"]`.
    let main_type = types.get(0).unwrap_or(types).clone();
    match main_type.as_str() {
        None | Some("null") => {}
        Some("array") => {
            let item = keywords.remove("items").unwrap_or(true.into());
            let list = json!({"type": ["array", "null"], "items": item});
            keywords.remove("type");
            keywords.insert("anyOf".into(), json!([list, item]));
        }
        Some("string") => {
            keywords.insert(
                "type".into(),
                json!(["string", "number", "boolean", "null"]),
            );
        }
        Some("object") => {
            keywords.insert("type".into(), json!(["object", "null"]));
        }
        Some(scalar) => {
            let as_text = format!("{VARIABLE_PATTERN}|^[0-9]+$|^(true|false|yes|no|on|off)$");
            keywords.insert("type".into(), json!([scalar, "string", "null"]));
            keywords.insert("pattern".into(), as_text.into());
        }
    }
}
