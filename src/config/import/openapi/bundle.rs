//! Bundles a schema from an OpenAPI document with the definitions that it refers to.
//!
//! Each skill then has schemas that stand alone, and the document can be dropped. References to
//! other files are not fetched, so what they describe is left unchecked.

use std::collections::VecDeque;

use serde_json::{Map, Value, json};

use crate::model::schema::resolve;
use crate::text::short_hash;

/// The size of the definitions that one schema may take along. Each operation gets its own copy, so
/// past this the more distant ones are replaced by a schema that accepts anything.
const MAX_DEFINITION_BYTES: usize = 128 << 10;

/// Which way the data that a schema describes travels.
#[derive(Clone, Copy)]
pub(crate) enum BodyDirection {
    Request,
    Response,
}

/// A definition that has been referred to, and is yet to be copied.
struct PendingDefinition<'a> {
    /// Its name under `$defs`.
    name: String,
    schema: &'a Value,
}

struct Bundler<'a> {
    document: &'a Value,
    /// The flag that marks a property which is not sent in this direction.
    not_sent_flag: &'static str,
    /// The start of each reference to a shared schema.
    shared_at: &'static str,
    pending: VecDeque<PendingDefinition<'a>>,
}

/// `schema` with what it refers to in `document` copied under its own `$defs`, breadth first.
pub(crate) fn bundle(document: &Value, mut schema: Value, direction: BodyDirection) -> Value {
    let not_sent_flag = match direction {
        BodyDirection::Request => "readOnly",
        BodyDirection::Response => "writeOnly",
    };
    let mut bundler = Bundler {
        document,
        not_sent_flag,
        shared_at: match document.get("openapi") {
            Some(_) => "#/components/schemas/",
            None => "#/definitions/",
        },
        pending: VecDeque::new(),
    };
    bundler.rewrite(&mut schema);

    let mut definitions = Map::new();
    let mut bytes_left = MAX_DEFINITION_BYTES;
    while let Some(pending) = bundler.pending.pop_front() {
        if definitions.contains_key(&pending.name) {
            continue;
        }
        if bytes_left > 0 {
            bytes_left = bytes_left.saturating_sub(pending.schema.to_string().len());
        }
        let mut definition = if bytes_left > 0 {
            pending.schema.clone()
        } else {
            json!({})
        };
        bundler.rewrite(&mut definition);
        definitions.insert(pending.name, definition);
    }
    if let Some(schema) = schema.as_object_mut()
        && !definitions.is_empty()
    {
        schema.insert("$defs".into(), definitions.into());
    }
    schema
}

impl Bundler<'_> {
    /// Points each `$ref` in `schema` at `$defs`, and queues its target. It also stops requiring
    /// the properties that are not sent in this direction.
    fn rewrite(&mut self, schema: &mut Value) {
        if let Some(target) = resolve(self.document, schema) {
            let name = definition_name(schema["$ref"].as_str().unwrap_or_default(), self.shared_at);
            schema["$ref"] = format!("#/$defs/{name}").into();
            self.pending.push_back(PendingDefinition {
                name,
                schema: target,
            });
        } else if schema["$ref"]
            .as_str()
            .is_some_and(|target| !target.starts_with('#'))
        {
            *schema = json!({});
        }
        if let Some(Value::Array(required)) = schema.get("required") {
            let is_sent = |name: &&Value| {
                let property = &schema["properties"][name.as_str().unwrap_or_default()];
                property[self.not_sent_flag] != true
            };
            schema["required"] = required.iter().filter(is_sent).cloned().collect();
        }
        match schema {
            Value::Object(fields) => {
                for inner in fields.values_mut() {
                    self.rewrite(inner);
                }
            }
            Value::Array(items) => {
                for inner in items {
                    self.rewrite(inner);
                }
            }
            _ => {}
        }
    }
}

/// A name under `$defs` for the target of `pointer`, made of characters that need no escaping.
fn definition_name(pointer: &str, shared_at: &str) -> String {
    let name = pointer.trim_start_matches(shared_at).replace(
        |c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c),
        ".",
    );
    // The hash keeps apart two pointers that differ only in the characters that were replaced.
    if name.contains('.') {
        format!("{name}.{}", short_hash(pointer))
    } else {
        name
    }
}
