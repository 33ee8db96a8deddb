//! Sends one real call through the [`Dispatcher`](crate::probe::Prober::dispatcher), and tells a
//! call that never left from one that did.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use serde_json::Value;

use super::definition::only_reads;
use super::output::binary_type;
use super::params::{why_refused, why_unsafe};
use crate::check::{Blame, Fault, Reply};
use crate::model::{Call, Skill};
use crate::probe::{CallOptions, Prober};
use crate::transport::ReplyLimits;
use crate::transport::http::HttpRequest;
use crate::wire::Reason;

/// The fault of arguments that were not sent, which is no fault of the skill.
pub(super) fn refusal(why: String) -> Fault {
    let fault = Fault::new(Reason::Error, why);
    fault.with_blame(Blame::Caller).unsent()
}

/// Sends the call of `skill` once, unless `params` cannot safely be put into it.
pub(super) async fn send(
    prober: &Prober,
    skill: &Skill,
    params: &Value,
    timeout: Duration,
) -> Result<Reply, Fault> {
    let Some(call) = &skill.call else {
        return Err(Fault::inconclusive("it has no `call`").unsent());
    };
    if let Some(why) = why_unsafe(call).or_else(|| why_refused(call, params)) {
        return Err(refusal(why));
    }
    let was_sent = AtomicBool::new(false);
    let options = CallOptions {
        limits: ReplyLimits {
            timeout,
            max_bytes: skill.max_reply_bytes,
        },
        is_repeatable: only_reads(skill),
        follows_redirects: true,
        max_connection_age: None,
        annotations: &skill.contract.annotations,
        read_assumption: skill.read_assumption,
        before_send: &|| {
            was_sent.store(true, Ordering::Relaxed);
            Ok(())
        },
    };
    match prober
        .dispatcher()
        .send(call, params, &options)
        .await
        .result
    {
        Ok(reply) => Ok(in_utf8(reply)),
        Err(fault) if was_sent.load(Ordering::Relaxed) => Err(fault),
        Err(fault) if can_carry(call, params) => Err(fault.unsent()),
        Err(fault) => Err(refusal(fault.unredacted())),
    }
}

/// Whether `params` can be put into the call at all.
fn can_carry(call: &Call, params: &Value) -> bool {
    match call {
        Call::Http(http) => HttpRequest::from_call(http, params, false).is_ok(),
        Call::Command(command) => command.with_params(params).is_ok(),
        Call::Mcp { .. } | Call::Nats { .. } | Call::Function { .. } => true,
    }
}

/// A result is made of the reply's bytes, which by then have lost their label.
fn in_utf8(mut reply: Reply) -> Reply {
    let by_mark = Encoding::for_bom(&reply.body).map(|(encoding, _)| encoding);
    let is_text = by_mark.is_some() || binary_type(&reply.body).is_none();
    if is_text && by_mark.or(reply.charset).is_some_and(|it| it != UTF_8) {
        reply.body = reply.text().into_owned().into_bytes();
        reply.charset = None;
    }
    reply
}
