//! Converts the answer to an MCP `tools/call` into a [`Reply`] or a [`Fault`], the form that all
//! transports share.
//!
//! It knows the format of the answer, and nothing of how it was sent. The blame for an error is
//! left as unclear, for the `reading` module to decide from the error's words.

use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::payload::text_of_blocks;
use super::{Fault, Reply, sdk_rules, without_lone_surrogates};
use crate::wire::Reason;

pub(crate) use super::sdk_rules::ResultRequirements;

/// MCP's error code for a capability that the client lacks.
const MISSING_CLIENT_CAPABILITY: i32 = -32021;
/// MCP's error code for a web page that a person must visit first.
const URL_ELICITATION_REQUIRED: i32 = -32042;

/// A tool's result, read in one pass.
#[derive(Default)]
struct ResultFields<'a> {
    /// It stays text, because parsing it would round long numbers.
    structured: Option<&'a str>,
    other_fields: Map<String, Value>,
}

impl<'de> Visitor<'de> for ResultFields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            if key == "structuredContent" {
                self.structured = Some(map.next_value::<&RawValue>()?.get());
            } else {
                self.other_fields.insert(key, map.next_value()?);
            }
        }
        Ok(self)
    }
}

/// Converts a tool's result. The reply's body is the `structuredContent` if there is any, and
/// otherwise the text of the `content`. A result with `isError` becomes a fault.
pub(crate) fn reply_from_result(
    result: &RawValue,
    requirements: ResultRequirements,
) -> Result<Reply, Fault> {
    let text = without_lone_surrogates(result.get());
    let ResultFields {
        structured,
        other_fields,
    } = serde_json::Deserializer::from_str(&text)
        .deserialize_map(ResultFields::default())
        .map_err(not_a_tool_result)?;
    let other_fields = Value::Object(other_fields);

    if let Some(result_type) = other_fields["resultType"].as_str()
        && result_type != "complete"
    {
        return Err(Fault::unsupported("it asks for further input"));
    }
    let content = &other_fields["content"];
    if other_fields["isError"] == true {
        let fault = Fault::unclear("the tool answered with an error");
        return Err(fault.with_evidence(text_of_content(content)));
    }
    let rejection = sdk_rules::result_rejection(&other_fields, structured, requirements);
    let structured = structured.filter(|structured| *structured != "null");
    let body = structured.map_or_else(|| text_of_content(content), str::to_owned);
    Ok(Reply {
        has_several_blocks: structured.is_none() && content.get(1).is_some(),
        client_error: rejection.map(|why| Fault::new(Reason::Schema, why)),
        ..Reply::from(body.into_bytes())
    })
}

/// The fault for a JSON-RPC error. `request` names what was asked, for the message.
pub(crate) fn rpc_error_fault(request: &str, code: i32, message: &str) -> Fault {
    let summary = format!("the server answered {request} with error {code}");
    let fault = match code {
        MISSING_CLIENT_CAPABILITY | URL_ELICITATION_REQUIRED => Fault::unsupported(summary),
        _ => Fault::unclear(summary),
    };
    fault.with_evidence(message)
}

fn not_a_tool_result(error: serde_json::Error) -> Fault {
    Fault::new(Reason::Schema, "the answer is not a tool result").with_evidence(error.to_string())
}

/// The text of the content blocks, or their JSON if some are not text, such as images.
fn text_of_content(content: &Value) -> String {
    let blocks = content.as_array().map_or(&[][..], Vec::as_slice);
    text_of_blocks(blocks).unwrap_or_else(|| content.to_string())
}
