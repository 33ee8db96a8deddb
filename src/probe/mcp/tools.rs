//! `tools/list` and `tools/call`: what is asked, and what the answers mean.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rmcp::model::ErrorCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::mailbox::RpcError;
use super::session::{Request, Session};
use crate::check::{Blame, Fault, Reply, reason_in, without_lone_surrogates};
use crate::mock::has_made_up_host;
use crate::spec::{Declared, Listing, MOST_LISTED, Skill};
use crate::wire::Reason;

const MOST_PAGES: usize = 1000;
const LISTING_BYTES: usize = 16 << 20;

/// A page that fails ends the listing as incomplete; only the first failing is the server's failure.
pub async fn list(session: &Session, deadline: Duration) -> Result<Listing, RpcError> {
    let (started, mut listing) = (Instant::now(), Listing::default());
    let (mut params, mut cursors, mut room) = (json!({}), HashSet::new(), LISTING_BYTES);
    loop {
        let time_left = if cursors.is_empty() { deadline } else { deadline.saturating_sub(started.elapsed()) };
        let page = session
            .request(Request { limit: room, ..Request::new("tools/list", params) }, time_left)
            .await
            .and_then(|text| {
                room = room.saturating_sub(text.get().len());
                let page = serde_json::from_str::<Value>(&without_lone_surrogates(text.get()))
                    .ok()
                    .filter(|page| page["tools"].is_array());
                page.ok_or_else(|| {
                    Fault::new(Reason::Error, "the server's answer to tools/list holds no list of tools").into()
                })
            });
        let page = match page {
            Ok(page) => page,
            Err(_) if !cursors.is_empty() => return Ok(listing),
            // A server of only resources or prompts.
            Err(RpcError::Refused { code: ErrorCode::METHOD_NOT_FOUND, .. }) => json!({}),
            Err(error) => return Err(error),
        };
        let tools = page["tools"].as_array().into_iter().flatten().filter_map(declared);
        listing.tools.extend(tools.take(MOST_LISTED - listing.tools.len()));
        let Some(cursor) = page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) else {
            return Ok(Listing { is_complete: listing.tools.len() < MOST_LISTED, ..listing });
        };
        if !cursors.insert(cursor.to_owned()) || cursors.len() == MOST_PAGES || listing.tools.len() == MOST_LISTED {
            return Ok(listing);
        }
        params = json!({"cursor": cursor});
    }
}

/// Field by field, so that one odd tool cannot spoil the list.
fn declared(tool: &Value) -> Option<Declared> {
    let present = |key| tool.get(key).filter(|value| !value.is_null()).cloned();
    Some(Declared {
        name: tool["name"].as_str()?.to_owned(),
        description: tool["description"].as_str().map(String::from),
        input_schema: present("inputSchema"),
        output_schema: present("outputSchema"),
        annotations: tool["annotations"].as_object().cloned().unwrap_or_default(),
        defect: (!tool["inputSchema"].is_object())
            .then(|| "its server lists it without an `inputSchema`, which MCP clients refuse".into()),
        ..Declared::default()
    })
}

pub async fn call(
    session: &Session,
    tool: &str,
    params: &Value,
    input_schema: Option<&Value>,
    skill: &Skill,
) -> Result<Reply, RpcError> {
    let arguments = json!({"name": tool, "arguments": params});
    let request = Request {
        method: "tools/call",
        params: arguments,
        limit: skill.max_reply,
        is_repeatable: skill.is_repeatable,
        input_schema,
    };
    Ok(reply_in(&session.request(request, skill.timeout).await?, params, skill)?)
}

fn reply_in(text: &RawValue, params: &Value, skill: &Skill) -> Result<Reply, Fault> {
    #[derive(Deserialize, Default)]
    #[serde(default, rename_all = "camelCase")]
    struct CallResult {
        content: Option<Vec<Value>>,
        structured_content: Option<Box<RawValue>>,
        is_error: Option<bool>,
        result_type: Option<String>,
    }

    if text.get().len() > skill.max_reply {
        return Err(Fault::too_large(skill.max_reply));
    }
    let result: CallResult = serde_json::from_str(&without_lone_surrogates(text.get()))
        .map_err(|error| Fault::new(Reason::Schema, "the answer is not a tool result").with_head(error.to_string()))?;
    if result.result_type.is_some_and(|kind| kind != "complete") {
        return Err(Fault::ours("the tool asks for further input, which a monitor cannot give"));
    }
    let content = text_of(result.content.unwrap_or_default());
    if result.is_error == Some(true) {
        let summary = "the tool answered with an error";
        let fault = match reason_in(&content) {
            Some(reason) if reason != Reason::Unreachable || !has_made_up_host(params) => Fault::new(reason, summary),
            _ => Fault::refusal(Reason::Error, summary),
        };
        return Err(fault.with_head(content));
    }
    let body = result.structured_content.map_or(content, |structured| structured.get().to_owned());
    Ok(body.into_bytes().into())
}

/// The text blocks as one text, or as one JSON array if each is JSON. With other blocks, all as they came.
fn text_of(content: Vec<Value>) -> String {
    let texts: Option<Vec<_>> = content.iter().map(|block| block["text"].as_str()).collect();
    match texts {
        Some(texts) if texts.len() > 1 && texts.iter().all(|text| serde_json::from_str::<&RawValue>(text).is_ok()) => {
            format!("[{}]", texts.join(","))
        }
        Some(texts) => texts.join("\n"),
        None => Value::Array(content).to_string(),
    }
}

pub fn fault_of(error: RpcError, what: &str) -> Fault {
    match error {
        RpcError::Failed(fault) | RpcError::Rejected(fault) => fault,
        RpcError::Expired(fault) => fault.blaming(Blame::Skill),
        RpcError::Refused { code, message } => {
            let summary = format!("the server answered {what} with error {}", code.0);
            let reason = reason_in(&message).filter(|reason| *reason != Reason::Unreachable);
            reason
                .map_or(Fault::refusal(Reason::Error, &summary), |reason| Fault::new(reason, summary))
                .with_head(message)
        }
    }
}
