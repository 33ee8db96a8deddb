//! Reads the answer to one call as a probe's is read, and makes the result for the client.
//!
//! Real arguments vary, so less is held against an answer than in a probe: the user's `checks` apply
//! only to the parameters that they were written for, and earlier replies only to the same
//! arguments. This file does no I/O.

use std::sync::Arc;

use rmcp::model::ErrorCode;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::entry::{CatalogEntry, ToolKind};
use crate::check::tool_result::{self, ResultRequirements};
use crate::check::{
    self, Blame, CallContext, CompletedCall, Fault, NullHistory, Output, Redactor, Reply,
    ReplyHistory,
};
use crate::gateway::calls::{CheckedArguments, abridge_for_reading, error_result};
use crate::mcp::{RawFields, RpcError, to_raw, with_field};
use crate::model::{ProbeCase, Schema, Skill};
use crate::probe::fault_of;
use crate::wire::Reason;

/// The key in a result's `_meta` that names the skill which answered in place of the called one.
const ANSWERED_BY_KEY: &str = "skillwatch/answeredBy";

/// A shorter reply is quick to read whole.
const MIN_ABRIDGED_BYTES: usize = 32 << 10;

/// A tool result, or a JSON-RPC error object.
pub(super) type ToolResponse = Result<Box<RawValue>, Box<RawValue>>;

/// What a transport gave for one call.
pub(super) enum RawAnswer {
    Mcp(Result<Box<RawValue>, RpcError>),
    Local(Result<Reply, Fault>),
}

impl RawAnswer {
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Mcp(Ok(result)) => result.get().len(),
            Self::Local(Ok(reply)) => reply.body.len(),
            _ => 0,
        }
    }
}

/// An answer, with all that is needed to read it on any thread.
pub(super) struct AnsweredCall {
    pub entry: Arc<CatalogEntry>,
    pub arguments: Arc<CheckedArguments>,
    pub answer: RawAnswer,
    pub redactor: Arc<Redactor>,
    pub history: ReplyHistory,
    pub has_worked_before: bool,
    /// The client asked for a task, so the result may be one.
    pub may_be_task: bool,
}

/// How an answer reads.
#[derive(Default)]
pub(super) struct AnswerReading {
    pub fault: Option<Fault>,
    /// The history with this answer in it, if it was data.
    pub history: Option<ReplyHistory>,
    /// The result to send, unless the server's own answer goes on as it is.
    pub replacement: Option<Box<RawValue>>,
    /// It is a task or a request for input, which says nothing yet about the tool.
    pub is_interim: bool,
}

impl AnsweredCall {
    pub(super) fn read(&self) -> AnswerReading {
        let skill = self.entry.skill();
        let reply = match &self.answer {
            RawAnswer::Mcp(Ok(result)) if self.may_be_task && is_interim(result) => {
                return AnswerReading::interim();
            }
            RawAnswer::Mcp(Ok(result)) => match self.reply_of(result) {
                Err(fault) if fault.blame == Blame::Monitor && is_interim(result) => {
                    return AnswerReading::interim();
                }
                reply => reply,
            },
            RawAnswer::Mcp(Err(error)) => Err(fault_of(error.clone(), "the call")),
            RawAnswer::Local(reply) => reply.clone(),
        };
        let status = reply.as_ref().ok().and_then(|reply| reply.status);
        let context = CallContext {
            skill,
            params: &self.arguments.value,
            history: if self.has_worked_before {
                self.history
            } else {
                self.history.for_other_params()
            },
        };
        // An error is read again whole, as its message may quote any part of it.
        let abridged = reply.as_ref().ok().and_then(|it| self.abridged(it));
        let as_data = abridged.and_then(|it| check::classify_reply(Ok(it), &context).ok());
        let output = match as_data.map_or_else(|| check::classify_reply(reply, &context), Ok) {
            Ok(output) => output,
            Err(fault) => return self.reading_of_error(fault),
        };

        let mut reading = AnswerReading::default();
        match self.check_output(&output, status) {
            Ok(()) => {
                let mut history = self.history;
                history.record(&output.data());
                reading.history = Some(history);
            }
            // A check that cannot be run is no reason to keep a result from the model.
            Err(fault) if fault.blame == Blame::Monitor => {}
            Err(fault) => reading.fault = Some(fault),
        }
        if let ToolKind::Local { tool, .. } = &self.entry.kind {
            reading.replacement = Some(tool.result_of(&output));
        }
        if let Some(fault) = &reading.fault
            && let Some(result) = reading.replacement.as_deref().or(self.mcp_result())
        {
            let note = format!(
                "The call was carried out, but its result fails a check and may be wrong: {}",
                fault.message(&self.redactor)
            );
            reading.replacement = Some(as_error(result, &note));
        }
        reading
    }

    /// A large reply without the middles of its lists, if no check would look at those.
    fn abridged(&self, reply: &Reply) -> Option<Reply> {
        let skill = self.entry.skill();
        // The result of any other kind of skill is made of what is read.
        let is_needed_whole = self.mcp_result().is_none()
            || skill.contract.output.is_some()
            || skill.error_when.is_some()
            || rules_apply_to(skill, &self.arguments.value);
        if is_needed_whole || reply.body.len() < MIN_ABRIDGED_BYTES {
            return None;
        }
        let json = str::from_utf8(&reply.body).ok()?;
        Some(Reply {
            client_error: reply.client_error.clone(),
            ..Reply::from(abridge_for_reading(json)?.into_bytes())
        })
    }

    fn mcp_result(&self) -> Option<&RawValue> {
        match &self.answer {
            RawAnswer::Mcp(Ok(result)) => Some(result),
            _ => None,
        }
    }

    fn reply_of(&self, result: &RawValue) -> Result<Reply, Fault> {
        let requirements = ResultRequirements {
            has_output_schema: self.entry.output_schema.is_some(),
            allows_any_structure: self
                .entry
                .declared
                .mcp
                .as_ref()
                .is_some_and(|it| it.is_modern),
        };
        let mut reply = tool_result::reply_from_result(result, requirements)?;
        // The client at hand may know kinds of content that the SDK's rules do not.
        if !requirements.has_output_schema {
            reply.client_error = None;
        }
        Ok(reply)
    }

    fn reading_of_error(&self, mut fault: Fault) -> AnswerReading {
        let mut replacement = None;
        match &self.answer {
            // Text that starts like JSON and breaks off may be the head of a file that was asked for.
            RawAnswer::Mcp(Ok(_)) if fault.reason == Reason::Schema && !self.promises_json() => {
                return AnswerReading::default();
            }
            RawAnswer::Mcp(Ok(_)) if fault.reason == Reason::TooLarge => {
                return AnswerReading::default();
            }
            RawAnswer::Mcp(Ok(_)) => {}
            RawAnswer::Mcp(Err(RpcError::Server(error))) => {
                if fault.blame == Blame::Unclear && error.code == ErrorCode::INTERNAL_ERROR {
                    fault.blame = Blame::Crash;
                } else if error.code == ErrorCode::INVALID_PARAMS {
                    fault.blame = Blame::Caller;
                }
            }
            RawAnswer::Local(Ok(reply)) if !reply.body.trim_ascii().is_empty() => {
                replacement = Some(error_result(&reply.text()));
            }
            RawAnswer::Mcp(Err(_)) | RawAnswer::Local(_) => {
                replacement = Some(error_result(&self.failure_message(&fault)));
            }
        }
        AnswerReading {
            fault: Some(fault),
            replacement,
            ..AnswerReading::default()
        }
    }

    fn promises_json(&self) -> bool {
        self.entry.skill().contract.output.is_some() || self.has_worked_before
    }

    /// What a model is told of a call that has no result.
    fn failure_message(&self, fault: &Fault) -> String {
        let name = self.entry.name.as_deref().unwrap_or(self.entry.id());
        let advice = if fault.is_unsent {
            " The call was not delivered."
        } else if self.entry.only_reads || fault.blame.is_refusal() {
            ""
        } else {
            " The call may have taken effect, so check that before you repeat it."
        };
        let message = fault.message(&self.redactor);
        format!(
            "`{name}` failed: {}.{advice}",
            message.trim_end_matches('.')
        )
    }

    fn check_output(&self, output: &Output, status: Option<u16>) -> Result<(), Fault> {
        let skill = self.entry.skill();
        let params = &self.arguments.value;
        // With nothing learned, every null that an OpenAPI document fails to allow is tolerated.
        let nulls = NullHistory::default();
        if !rules_apply_to(skill, params) {
            check::check_output_schema(
                skill,
                output.value(),
                status,
                Some(&nulls),
                &self.redactor,
            )?;
            return Ok(());
        }
        let call = CompletedCall {
            params,
            result: Ok(output),
            status,
        };
        check::check_case(
            skill,
            &ProbeCase::default(),
            call,
            Some(&nulls),
            &self.redactor,
        )?;
        Ok(())
    }

    /// What the client gets, given the `replacement` of its reading.
    pub(super) fn into_response(
        call: Arc<Self>,
        replacement: Option<Box<RawValue>>,
    ) -> ToolResponse {
        if let Some(result) = replacement {
            return Ok(result);
        }
        // Only a thread that was abandoned can still hold the call.
        let answer = match Arc::try_unwrap(call) {
            Ok(call) => call.answer,
            Err(shared) => match shared.mcp_result() {
                Some(result) => return Ok(result.to_owned()),
                None => RawAnswer::Local(Ok(Reply::default())),
            },
        };
        match answer {
            RawAnswer::Mcp(Ok(result)) => Ok(result),
            RawAnswer::Mcp(Err(RpcError::Server(error))) => Err(error.raw),
            _ => Ok(error_result(
                "The call was sent, but its answer took too long to read.",
            )),
        }
    }
}

impl AnswerReading {
    fn interim() -> Self {
        Self {
            is_interim: true,
            ..Self::default()
        }
    }
}

/// Whether `params` are those of a probe, for which the skill's `checks` were written.
fn rules_apply_to(skill: &Skill, params: &Value) -> bool {
    let is_same_call = |case: &ProbeCase| match &case.params {
        Some(own) => own == params,
        None => params.as_object().is_some_and(Map::is_empty) && !skill.takes_params(),
    };
    !skill.rules.is_empty()
        && skill
            .cases
            .iter()
            .any(|it| it.gives_output() && is_same_call(it))
}

/// Whether `result` is a task or a request for input.
pub(super) fn is_interim(result: &RawValue) -> bool {
    // Looking for a word takes much less time than finding the fields of a large result.
    if !result.get().contains("\"resultType\"") && !result.get().contains("\"task\"") {
        return false;
    }
    let fields = RawFields::of(result);
    match fields.get("resultType") {
        Some(result_type) => result_type.get() != "\"complete\"",
        None => fields.get("task").is_some(),
    }
}

/// `result` as an error that opens with `note`. Its content is kept for the model to judge.
pub(super) fn as_error(result: &RawValue, note: &str) -> Box<RawValue> {
    let mut fields = RawFields::of(result);
    let text_block = |text: &str| to_raw(&json!({"type": "text", "text": text}));
    let content = fields.get("content").map_or("[]", RawValue::get);
    let mut blocks: Vec<Box<RawValue>> = serde_json::from_str(content).unwrap_or_default();
    if let Some(structured) = fields
        .get("structuredContent")
        .filter(|_| blocks.is_empty())
    {
        blocks.push(text_block(structured.get()));
    }
    blocks.insert(0, text_block(note));
    let content = to_raw(&blocks);
    fields.set("content", Some(&content));
    fields.set("structuredContent", None);
    fields.set("isError", Some(RawValue::TRUE));
    to_raw(&fields)
}

/// Another skill's `result`, with a `structuredContent` that fits the called tool's `schema`. `None`
/// if it has no such data.
pub(super) fn fitted(
    result: &RawValue,
    schema: &Schema,
    redactor: &Redactor,
) -> Option<Box<RawValue>> {
    let requirements = ResultRequirements {
        has_output_schema: false,
        allows_any_structure: true,
    };
    let reply = tool_result::reply_from_result(result, requirements).ok()?;
    let text = reply.text();
    let as_text = to_raw(&text);
    let as_json = serde_json::from_str::<&RawValue>(&text).ok();

    let mut candidates: Vec<Box<RawValue>> = Vec::new();
    candidates.extend(as_json.map(RawValue::to_owned));
    // Servers put a result that is no object under one key, each under a key of its own choosing.
    let properties = schema.json["properties"].as_object();
    if let Some(key) = properties
        .filter(|it| it.len() == 1)
        .and_then(|it| it.keys().next())
    {
        let inner = as_json.map(RawFields::of).filter(|it| it.len() == 1);
        let inner = inner.and_then(|it| it.get("result"));
        for value in [inner, as_json, Some(&*as_text)].into_iter().flatten() {
            candidates.push(with_field(RawValue::NULL, key, Some(value)));
        }
    }
    let fits = |candidate: &&RawValue| {
        serde_json::from_str(candidate.get())
            .is_ok_and(|value| check::schema::verify(schema, &value, redactor).is_ok())
    };
    let structured = candidates.iter().map(|it| &**it).find(fits)?;
    Some(with_field(result, "structuredContent", Some(structured)))
}

/// `result` with the id of the skill that gave it in its `_meta`.
pub(super) fn with_answerer(result: &RawValue, id: &str) -> Box<RawValue> {
    let mut fields = RawFields::of(result);
    let meta = fields.get("_meta").unwrap_or(RawValue::NULL);
    let meta = with_field(meta, ANSWERED_BY_KEY, Some(&to_raw(&id)));
    fields.set("_meta", Some(&meta));
    to_raw(&fields)
}

/// `result` for a client that takes only an object as `structuredContent`.
pub(super) fn for_older_client(result: Box<RawValue>) -> Box<RawValue> {
    if !result.get().contains("\"structuredContent\"") {
        return result;
    }
    let structured = RawFields::of(&result).get("structuredContent");
    if structured.is_none_or(|it| it.get().starts_with('{')) {
        return result;
    }
    with_field(&result, "structuredContent", None)
}
