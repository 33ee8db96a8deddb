//! Prepares an output for comparison: removes secrets and the paths that the user ignores, and
//! takes the payload out of its envelope. Baselines and pins see only the result, which is how no
//! secret reaches them.

use std::borrow::Cow;
use std::ptr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::check::{self, Output, Redactor};
use crate::model::{Call, Skill};

/// How far an output's envelopes are opened. A baseline or a pin records the view that it was made
/// in and is always compared in that view, because its paths would be wrong in another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OutputView {
    /// Opens only the outermost wrapper that an MCP library adds, and JSON inside a string. State
    /// and lock files of format 1 name no view, and were made in this one.
    #[default]
    Output,
    /// Opens the payload as far as checks do for their `data` variable.
    Data,
}

impl OutputView {
    /// Like [`Self::extract`]. If there is nothing to remove, as is usual, it gives the payload that
    /// the checks have already found, and neither parses nor copies it.
    pub(crate) fn of_output<'a>(
        self,
        skill: &Skill,
        output: &'a Output,
        redactor: &Redactor,
    ) -> Cow<'a, Value> {
        if self == Self::Data && skill.unwraps_envelope && skill.drift.ignore.is_empty() {
            let redactor = redactor.with_variable_names();
            let data = output.data();
            let is_whole = ptr::eq(&*data, output.value());
            if !redactor.would_change(&data) && (is_whole || !redactor.would_change(output.value()))
            {
                return data;
            }
        }
        Cow::Owned(self.extract(skill, output.value(), redactor))
    }

    /// The part of `output` that is compared.
    pub(crate) fn extract(self, skill: &Skill, output: &Value, redactor: &Redactor) -> Value {
        let redactor = redactor.with_variable_names();
        let mut whole = redactor.value(output);
        // An ignored path may start at the output or at its payload, so it is removed from both.
        check::remove_matches(&mut whole, &skill.drift.ignore);
        let mut payload = if self == Self::Data && skill.unwraps_envelope {
            let data = check::unwrap_payload(&whole);
            let has_no_envelope = ptr::eq(&*data, &whole);
            if has_no_envelope {
                drop(data);
                return whole;
            }
            // Text that was parsed just now may hold fields that are named as secrets.
            redactor.value(&data)
        } else if matches!(skill.call, Some(Call::Mcp { .. })) {
            without_outer_wrapper(whole)
        } else {
            return whole;
        };
        check::remove_matches(&mut payload, &skill.drift.ignore);
        payload
    }
}

/// Opens `{"result": …}` or `{"content": …}`, and parses a string that holds JSON.
fn without_outer_wrapper(mut output: Value) -> Value {
    if let Some(fields) = output.as_object_mut()
        && fields.len() == 1
        && let Some((key, inner)) = fields.iter_mut().next()
        && (key == "result" || (key == "content" && !inner.is_object()))
    {
        output = inner.take();
    }
    match output.as_str() {
        Some(text) => serde_json::from_str(text)
            .unwrap_or_else(|_| text.trim_end_matches(['\r', '\n']).into()),
        None => output,
    }
}
