//! A reply to an observation. Pure, and the last place that sees a secret.

mod envelope;
mod fault;
mod fingerprint;
mod observation;
mod redact;
mod reply;
mod rules;
mod schema;
mod tone;

pub use fault::{Blame, Fault};
pub use fingerprint::fingerprint;
pub use observation::{Detail, Failure, Observation, Outcome, ProbeResult, Verdict};
pub use redact::{Redactor, URL_COMPONENT};
pub use reply::{Output, Reply};
use serde_json::Value;
pub use tone::{Tone, prose_in, reason_in};

use crate::spec::Skill;
use crate::wire::Reason;

/// Opens a reply. An envelope that reports an error is a failure, whatever the transport said.
pub fn open(skill: &Skill, reply: Reply) -> Result<Output, Fault> {
    let mut output = Output::parse(reply)?;
    if skill.envelope {
        if let Some(error) = envelope::error_in(output.value()) {
            return Err(Fault::refusal(Reason::Error, "the skill answered with an error").with_head(error));
        }
        if let Some(key) = envelope::payload_key(output.value(), skill.contract.output.as_deref()) {
            output.narrow_to(key);
        }
    }
    Ok(output)
}

/// Holds an output to the skill's schema and checks.
pub fn verify(skill: &Skill, params: &Value, output: &Output, redactor: &Redactor) -> Result<(), Fault> {
    if let Some(schema) = &skill.contract.output {
        schema::verify(schema, output.value(), redactor)?;
    }
    rules::verify(&skill.rules, params, output.value(), redactor)
}
