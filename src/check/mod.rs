//! A reply to an observation. Pure, and the last place that sees a secret.

mod envelope;
mod fault;
mod fingerprint;
mod observation;
mod redact;
mod reply;
pub mod rules;
pub mod schema;
mod tone;

pub use fault::{Blame, Fault};
pub use fingerprint::{fingerprint, remove_matches};
pub use observation::{Detail, Failure, Observation, Outcome, ProbeResult, Verdict};
pub use redact::{Redactor, URL_COMPONENT};
pub use reply::{Output, Reply, without_lone_surrogates};
pub use schema::type_of;
use serde_json::Value;
pub use tone::{Tone, prose_in, reason_in};

use crate::spec::{Case, Schema, Skill};
use crate::wire::Reason;

/// Opens a reply. An envelope that reports an error is a failure, whatever the transport said.
pub fn open(skill: &Skill, reply: Reply) -> Result<Output, Fault> {
    reply.refuse_past(skill.max_reply)?;
    let mut output = Output::parse(reply)?;
    // A record whose own status is "error", as its server's schema describes it.
    let may_be_record = |schema: &&Schema| {
        skill.envelope
            && skill.contract.describes_envelope
            && schema.property("id").is_some()
            && schema.property("data").is_none()
    };
    let is_record = match skill.contract.output.as_deref().filter(may_be_record) {
        Some(schema) => schema::fits(schema, output.value())?,
        None => false,
    };
    if skill.envelope && !is_record {
        if let Some(error) = envelope::error_in(output.value()) {
            return Err(Fault::refusal(Reason::Error, "the skill answered with an error").with_head(error));
        }
        if let Some(key) = envelope::payload_key(output.value(), skill.contract.output.as_deref())
            .filter(|_| !skill.contract.describes_envelope)
        {
            output.narrow_to(key);
        }
    }
    Ok(output)
}

/// Holds an answer to what its case expects. `status` is its HTTP status, if it has one.
pub fn judge(
    skill: &Skill,
    case: &Case,
    params: &Value,
    answer: Result<&Output, &Fault>,
    status: Option<u16>,
    redactor: &Redactor,
) -> Result<(), Fault> {
    let unexpected = |expected: String| match answer {
        Ok(output) => {
            let got = status.map_or(String::new(), |status| format!("HTTP {status} with "));
            Fault::new(Reason::Check, format!("expected {expected}, got {got}{}", redactor.preview(output.value())))
        }
        Err(fault) if fault.blame == Blame::Refusal => {
            Fault::new(Reason::Check, format!("expected {expected}, got {}", fault.message(redactor)))
        }
        // A crash, a timeout or a rejected key is what it is, whatever was expected.
        Err(fault) => fault.clone(),
    };
    if let Some(expected) = case.status {
        if status != Some(expected) {
            return Err(unexpected(format!("HTTP {expected}")));
        }
        if !(200..300).contains(&expected) {
            return Ok(());
        }
    }
    if case.must_refuse {
        let is_refusal =
            answer.map_or_else(|fault| fault.blame == Blame::Refusal, |output| Tone::of(output.value()) == Tone::Error);
        return if is_refusal { Ok(()) } else { Err(unexpected("a refusal".into())) };
    }
    let output = answer.map_err(Fault::clone)?;
    if let Some(schema) = &skill.contract.output {
        schema::verify(schema, output.value(), redactor)?;
    }
    rules::verify(&skill.rules, params, output.value(), redactor)
}
