//! Classifies a reply as data, a failure of the skill, a mistake of the caller, or something that
//! the monitor does not support.
//!
//! Many tools report errors in replies that look like successes, such as HTTP 200 with
//! `{"ok": false}`. Others return data that looks like an error, such as a failed job or a log. No
//! standard tells the two apart, so this module is a heuristic. It does not know how a call was
//! sent or who made it.
//!
//! # Stages
//!
//! [`classify_reply`] runs these in order. An error that the transport has already reported goes
//! straight to stage 5.
//!
//! 1. **Parse** the body as JSON or text (`check::reply`).
//! 2. **Apply the user's `error_when`.** If it gives true or false, stages 3 and 4 are skipped, as
//!    they are for a skill with `envelope: false`.
//! 3. **Detect.** With the transport wrappers removed (`check::payload`), a detector for the
//!    reply's format looks for an error, and rates it as possible, likely or certain:
//!    - [`structure`] weighs the error [`signals`] in an object's fields against its payload;
//!    - [`prose`] matches the opening of a text against [`openings`];
//!    - [`markup`] recognizes HTML error pages, and reads XML as fields ([`formats`]).
//!
//!    Each is less confident if the [`hints`] in the skill's name and parameters suggest that its
//!    data is about errors.
//! 4. **Consult the [`history`].** A possible error counts only if the reply is unlike the skill's
//!    earlier data. A likely one counts unless earlier data had the same shape. A certain one
//!    always counts. A blank reply is an error if the skill has always sent content.
//! 5. **Assign [`blame`].** The error's words and codes give its [`cause`], and the cause gives the
//!    fault's blame and reason.
//! 6. **Unwrap** a reply that is data, unless it is malformed JSON or clients would reject it.
//!
//! # Changing it
//!
//! The thresholds and word lists were tuned on `tests/replies/tuning.jsonl`, and the error rates in
//! docs/replies.md are measured on that and on `held-out.jsonl`. The test
//! `no_more_replies_are_misread_than_the_docs_say` prints both. Never tune to the held-out set.

mod blame;
mod cause;
mod empty_record;
mod formats;
mod hints;
mod history;
mod markup;
mod openings;
mod prose;
mod signals;
mod structure;
mod suspicion;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use serde_json::Value;

use super::json::text_of;
use super::payload::{envelope, unwrap_payload, without_transport_wrappers};
use super::reply::ParsedReply;
use super::{Fault, Output, Reply, rules, schema};
use crate::model::Skill;
use crate::text::without_quotations;
use crate::wire::Reason;
use blame::assign_blame;
use cause::describes_outage;
use hints::SkillHints;
pub(crate) use history::ReplyHistory;
use suspicion::{Confidence, SuspectedError};

/// A longer reply in which no detector finds an error is data, however unusual it is.
const MAX_UNRECOGNIZED_ERROR_BYTES: usize = 1000;

/// What is known about the call that a reply answers.
#[derive(Clone, Copy)]
pub(crate) struct CallContext<'a> {
    pub skill: &'a Skill,
    pub params: &'a Value,
    /// What the skill's earlier replies looked like.
    pub history: ReplyHistory,
}

/// Classifies what a transport returned. Data becomes an [`Output`]. Anything else becomes a fault,
/// whose [`Blame`](super::Blame) says who is responsible.
pub(crate) fn classify_reply(
    result: Result<Reply, Fault>,
    context: &CallContext,
) -> Result<Output, Fault> {
    let skill = context.skill;
    let mut reply = result.map_err(|fault| assign_blame(fault, None, context.params))?;
    let status = reply.status;
    let client_error = reply.client_error.take();
    reply.check_object_count(skill.max_reply_bytes)?;
    let ParsedReply {
        mut output,
        malformed_json,
    } = Output::parse(reply)?;

    // What had to be parsed out of a string is kept, so that it is parsed only once.
    let mut parsed = None;
    match apply_error_when(&output, context)? {
        Some(true) => {
            let fault =
                Fault::unclear("its `error_when` holds").with_evidence(text_of(output.value()));
            return Err(assign_blame(fault, None, context.params));
        }
        None if skill.unwraps_envelope => {
            let value = without_transport_wrappers(output.value());
            check_for_reported_error(&output, &value, status, context)?;
            if let Cow::Owned(value) = value {
                parsed = Some(value);
            }
        }
        Some(false) | None => {}
    }
    if let Some(fault) = malformed_json.or(client_error) {
        return Err(fault);
    }

    if skill.unwraps_envelope {
        // A server's own schema describes its whole reply, so the envelope stays in the output.
        if !skill.contract.describes_envelope
            && let Some(key) =
                envelope::output_key(output.value(), skill.contract.output.as_deref())
        {
            output.narrow_to(key);
            parsed = None;
        }
        output.locate_payload(parsed);
    }
    Ok(output)
}

/// Assigns the blame for an error in answer to a request with no parameters, such as `tools/list`.
pub(crate) fn classify_fault(fault: Fault) -> Fault {
    assign_blame(fault, None, &Value::Null)
}

/// Whether the skill's `error_when` calls this reply an error. `None` if the skill has no such
/// rule, or if the rule does not apply to the reply.
fn apply_error_when(output: &Output, context: &CallContext) -> Result<Option<bool>, Fault> {
    let Some(rule) = &context.skill.error_when else {
        return Ok(None);
    };
    let data = if context.skill.unwraps_envelope {
        unwrap_payload(output.value())
    } else {
        Cow::Borrowed(output.value())
    };
    rules::evaluate_error_when(rule, context.params, output.value(), &data)
}

/// Stages 3 to 5: fails if a reply that came as a success reports an error. `value` is its value
/// without transport wrappers, and `status` its HTTP status, if it has one.
fn check_for_reported_error(
    output: &Output,
    value: &Value,
    status: Option<u16>,
    context: &CallContext,
) -> Result<(), Fault> {
    let history = &context.history;
    if output.is_blank() {
        if history.expects_content(status) {
            let summary = "its reply is empty, where it used to hold data";
            return Err(Fault::new(Reason::Error, summary).based_on_history());
        }
        return Ok(());
    }
    let hints = SkillHints::new(context.skill, context.params);
    let mut suspected = find_error(value, &hints);
    if suspected.is_none() && output.size() <= MAX_UNRECOGNIZED_ERROR_BYTES {
        suspected = find_error_by_history(value, history, &hints);
    }
    let Some(suspected) = suspected else {
        return Ok(());
    };
    let is_error = match suspected.confidence {
        Confidence::Possible => history.is_unlike_earlier_data(&unwrap_payload(value)),
        Confidence::Likely => !history.matches_earlier_data(&unwrap_payload(value)),
        Confidence::Certain => true,
    };
    if !is_error || is_declared_record(context.skill, output.value())? {
        return Ok(());
    }
    let fault = Fault::unclear("it reports an error as a success").with_evidence(suspected.message);
    let fault = assign_blame(fault, suspected.cause, context.params);
    if suspected.confidence == Confidence::Possible {
        Err(fault.based_on_history())
    } else {
        Err(fault)
    }
}

/// Runs the detector for the format of `value`. The detectors call this again for nested values.
fn find_error(value: &Value, hints: &SkillHints) -> Option<SuspectedError> {
    match value {
        Value::String(text) if markup::is_markup(text) => markup::find_error(text, hints),
        Value::String(text) => match formats::fields_in_text(text) {
            Some(fields) => structure::find_error(&fields, hints),
            None => prose::find_error(text, hints),
        },
        Value::Object(fields) => structure::find_error(fields, hints),
        Value::Array(items) if items.len() == 1 => find_error_in_only_item(&items[0], hints),
        _ => None,
    }
}

/// A function that is declared to return a list has to put its error in a list.
///
/// Only an item that is certainly an error counts. Weaker suspicions are not left to the history,
/// because it is normal for a list to shrink to one item.
fn find_error_in_only_item(item: &Value, hints: &SkillHints) -> Option<SuspectedError> {
    let suspected = find_error(item, hints)?;
    if suspected.confidence == Confidence::Certain
        && (describes_outage(&suspected.message) || !hints.returns_errors_as_data())
    {
        Some(suspected.with_confidence(Confidence::Likely))
    } else {
        None
    }
}

/// The fallback for errors in a format that no detector knows. Data seldom changes its shape and
/// mentions a failure at the same time.
fn find_error_by_history(
    value: &Value,
    history: &ReplyHistory,
    hints: &SkillHints,
) -> Option<SuspectedError> {
    if !history.is_unlike_earlier_data(&unwrap_payload(value)) {
        return None;
    }
    let message = text_of(value);
    let mentions_failure = describes_outage(&without_quotations(&message))
        || (value.is_object() && openings::mentions_failure(&message));
    if !mentions_failure || hints.returns_errors_as_data() {
        return None;
    }
    Some(SuspectedError {
        confidence: Confidence::Possible,
        message,
        cause: None,
    })
}

/// Whether `output` is a record with an id that fits its server's own schema. A status of "error"
/// in such a record is the state of that record, and not the outcome of the call.
fn is_declared_record(skill: &Skill, output: &Value) -> Result<bool, Fault> {
    let Some(schema) = &skill.contract.output else {
        return Ok(false);
    };
    let is_record = skill.contract.describes_envelope
        && output.get("id").is_some_and(|id| !id.is_null())
        && schema.property("id").is_some()
        && schema.property("data").is_none();
    Ok(is_record && schema::is_valid(schema, output)?)
}
