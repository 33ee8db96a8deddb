//! Reads one operation of an OpenAPI document as a listed skill.
//!
//! It sees one operation at a time, so making names unique is left to the caller.

use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use super::bundle::{BodyDirection, bundle};
use super::media::{self, json_schema_in};
use super::refs::{self, follow_refs};
use super::security::SecurityChoices;
use super::{input, risks};
use crate::model::{ApiOperation, HttpMethod, ListedSkill, ParamLayout, ResponseLink, SentName};
use crate::text::{one_line, words};

const MAX_LINKS: usize = 50;
const MAX_FIELD_NAME_CHARS: usize = 60;

/// One operation, with the levels above it that it inherits from.
pub(crate) struct OperationReader<'a> {
    pub document: &'a Value,
    /// The Path Item Object that holds the operation.
    pub path_item: &'a Value,
    pub operation: &'a Value,
    /// What the user already sends.
    pub supplied: &'a [SentName],
}

impl<'a> OperationReader<'a> {
    /// The operation as a skill. Its name is the `operationId`, which may be empty.
    pub(crate) fn read(&self, method: HttpMethod, path: &str) -> ListedSkill {
        let text = |key: &str| self.operation[key].as_str().unwrap_or_default().trim();
        let description = [text("summary"), text("description")]
            .join("\n")
            .trim()
            .to_owned();
        let parameters = refs::parameters(self.document, self.path_item, self.operation);
        let body = &self.operation["requestBody"];
        let input = input::read(self.document, &parameters, body, self.supplied);
        let security = SecurityChoices::of(self.document, self.operation, &parameters);
        let contents = self.success_contents();
        let operation = ApiOperation {
            method,
            server: self.server(),
            path: path.to_owned(),
            other_method: None,
            layout: ParamLayout {
                accept: media::accept(self.document, &contents),
                login_names: security.login_names(),
                ..input.layout
            },
            extended_params: Some(input.extended_params),
            links: self.links(),
            needs_login: security.needs_login(),
            api_keys: security.api_keys(),
            is_stream: risks::is_stream(self.document, self.operation, &contents, &parameters),
            is_download: risks::is_download(self.document, self.operation, &contents),
            // Scopes that are given for the whole document say nothing of one operation.
            needs_write_scope: self.operation["security"]
                .as_array()
                .is_some_and(|security| risks::needs_write_scope(security)),
            secret_field: risks::secret_field(self.document, &contents)
                .map(|name| one_line(name, MAX_FIELD_NAME_CHARS)),
        };
        let mut annotations = Map::new();
        if !matches!(method, HttpMethod::Get | HttpMethod::Query) {
            annotations.insert("readOnlyHint".to_owned(), json!(false));
        }
        ListedSkill {
            name: text("operationId").to_owned(),
            description: if description.is_empty() {
                None
            } else {
                Some(description)
            },
            input_schema: Some(bundle(self.document, input.schema, BodyDirection::Request).into()),
            output_schema: self.output_schema(&contents).map(Into::into),
            annotations: annotations.into(),
            operation: Some(operation),
            ..ListedSkill::default()
        }
    }

    /// The links of its successful responses that lead to operations of this document.
    fn links(&self) -> Vec<ResponseLink> {
        let responses = self.operation["responses"]
            .as_object()
            .into_iter()
            .flatten();
        responses
            .filter(|(status, _)| status.starts_with('2'))
            .filter_map(|(_, response)| follow_refs(self.document, response)["links"].as_object())
            .flat_map(Map::values)
            .filter_map(|link| self.link(follow_refs(self.document, link)))
            .take(MAX_LINKS)
            .collect()
    }

    fn link(&self, link: &Value) -> Option<ResponseLink> {
        let reference = json!({"$ref": link["operationRef"]});
        let target = follow_refs(self.document, &reference);
        let operation = match link["operationId"]
            .as_str()
            .or(target["operationId"].as_str())
        {
            Some(id) => id.trim().to_owned(),
            None => {
                let pointer = link["operationRef"].as_str()?.strip_prefix("#/paths/")?;
                let (path, method) = pointer.rsplit_once('/')?;
                let path = percent_decode_str(path).decode_utf8_lossy();
                default_name(method, &path.replace("~1", "/").replace("~0", "~"))
            }
        };
        let params = link["parameters"].as_object().cloned().unwrap_or_default();
        Some(ResponseLink { operation, params })
    }

    /// The `content` of each response that stands for a success. 204 is left out as it has none,
    /// and `default` counts only where there is no 2xx response.
    fn success_contents(&self) -> Vec<&'a Value> {
        let Some(responses) = self.operation["responses"].as_object() else {
            return Vec::new();
        };
        let has_2xx = responses.keys().any(|status| status.starts_with('2'));
        let mut contents = Vec::new();
        for (status, response) in responses {
            let is_success = match status.as_str() {
                "default" => !has_2xx && !self.describes_an_error(response),
                status => status.starts_with('2') && status != "204",
            };
            if is_success {
                contents.push(&follow_refs(self.document, response)["content"]);
            }
        }
        contents
    }

    /// Whether a response's description, or the name of what it refers to, speaks of errors.
    fn describes_an_error(&self, response: &Value) -> bool {
        let content = &follow_refs(self.document, response)["content"];
        let schema = json_schema_in(self.document, content).unwrap_or(&Value::Null);
        [&response["$ref"], &response["description"], &schema["$ref"]]
            .into_iter()
            .filter_map(Value::as_str)
            .flat_map(words)
            .any(|word| ["error", "errors", "problem", "failure"].contains(&word.as_str()))
    }

    /// The schema that every success fits. There is none if any success lacks one.
    fn output_schema(&self, contents: &[&'a Value]) -> Option<Value> {
        let mut schemas = Vec::new();
        for content in contents {
            schemas.push(self.output_schema_in(content)?);
        }
        let schema = match schemas[..] {
            [] => return None,
            [only] if *only == json!({}) => return None,
            [only] => only.clone(),
            _ => json!({"anyOf": schemas}),
        };
        Some(bundle(self.document, schema, BodyDirection::Response))
    }

    fn output_schema_in(&self, content: &'a Value) -> Option<&'a Value> {
        if let Some(schema) = json_schema_in(self.document, content) {
            return Some(schema);
        }
        let schema = ["*/*", "application/*"]
            .iter()
            .find_map(|range| content[range].get("schema"))?;
        // Under such a range of media types, a string is plain text or a file, and not JSON.
        if follow_refs(self.document, schema)["type"] == "string" {
            None
        } else {
            Some(schema)
        }
    }

    /// The URL of its first server, with each variable at its default. Empty if there is none.
    fn server(&self) -> String {
        let server = [self.operation, self.path_item, self.document]
            .into_iter()
            .map(|level| &level["servers"][0])
            .find(|server| server.is_object());
        let Some(server) = server else {
            return String::new();
        };
        let mut url = server["url"].as_str().unwrap_or_default().to_owned();
        for (name, variable) in server["variables"].as_object().into_iter().flatten() {
            url = url.replace(&format!("{{{name}}}"), &scalar_text(&variable["default"]));
        }
        url
    }
}

/// The name of an operation that has no `operationId` of its own.
pub(super) fn default_name(method: &str, path: &str) -> String {
    format!("{}_{}", method.to_lowercase(), words(path).join("_"))
}

/// A value that should be text, but that YAML may have read as a number.
pub(super) fn scalar_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}
