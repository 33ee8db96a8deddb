//! One HTTP call, and what its answer means.

mod request;
mod sender;

use std::time::Duration;

use chrono::{DateTime, Utc};
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderName, RETRY_AFTER};
pub use sender::{Outgoing, Sender};
use serde_json::Value;

use crate::check::{Blame, Fault, Redactor, Reply};
use crate::spec::{HttpCall, Skill};
use crate::wire::Reason;

const ERROR_BODY_BYTES: usize = 64 << 10;
/// The status says enough, so an error's body is not worth a long wait.
const ERROR_BODY_WAIT: Duration = Duration::from_millis(500);

pub async fn call(
    sender: &Sender,
    call: &HttpCall,
    params: &Value,
    skill: &Skill,
    redactor: &Redactor,
) -> Result<Reply, Fault> {
    let outgoing = request::build(call, params, skill.is_repeatable)?;
    let response = success(sender.send(outgoing, redactor).await?).await?;
    let claims_json = header(&response, &CONTENT_TYPE).is_some_and(|media_type| media_type.contains("json"));
    Ok(Reply { body: read_body(response, skill.max_reply).await?, claims_json })
}

pub fn header<'a>(response: &'a Response, name: &HeaderName) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub async fn success(response: Response) -> Result<Response, Fault> {
    if response.status().is_success() {
        return Ok(response);
    }
    let (fault, body) = failure(response).await;
    Err(fault.with_head(String::from_utf8_lossy(&body)))
}

/// What an error status means, and the start of its body.
pub async fn failure(mut response: Response) -> (Fault, Vec<u8>) {
    let status = response.status().as_u16();
    let mut fault = status_fault(status, format!("HTTP {status} from {}", sender::host_of(response.url())));
    fault.retry_after = header(&response, &RETRY_AFTER).and_then(retry_after);
    // Some APIs say "too many" with a 403.
    let is_spent = response.headers().get("x-ratelimit-remaining").is_some_and(|left| left == "0");
    if status == 403 && (is_spent || fault.retry_after.is_some()) {
        fault.reason = Reason::RateLimited;
    }
    let mut body = Vec::new();
    let is_whole = tokio::time::timeout(ERROR_BODY_WAIT, read_into(&mut response, &mut body, ERROR_BODY_BYTES)).await;
    // A body that was cut could end in half a secret.
    if !matches!(is_whole, Ok(Ok(()))) && body.len() < ERROR_BODY_BYTES / 2 {
        body.clear();
    }
    (fault, body)
}

pub fn status_fault(status: u16, summary: String) -> Fault {
    let (reason, blame) = match status {
        401 | 403 => (Reason::Auth, Blame::Skill),
        429 => (Reason::RateLimited, Blame::Skill),
        400..500 => (Reason::Error, Blame::Refusal),
        500 => (Reason::Error, Blame::Crash),
        _ => (Reason::Error, Blame::Skill),
    };
    Fault::new(reason, summary).blaming(blame)
}

pub async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, Fault> {
    let mut body = Vec::new();
    read_into(&mut response, &mut body, limit).await.map(|()| body)
}

/// The limit applies after decompression.
async fn read_into(response: &mut Response, body: &mut Vec<u8>, limit: usize) -> Result<(), Fault> {
    loop {
        match response.chunk().await {
            Ok(None) => return Ok(()),
            Ok(Some(chunk)) if body.len() + chunk.len() > limit => return Err(Fault::too_large(limit)),
            Ok(Some(chunk)) => body.extend_from_slice(&chunk),
            Err(error) => {
                let what = format!("the reply from {} broke off", sender::host_of(response.url()));
                return Err(Fault::unreachable(&what, &error.without_url()));
            }
        }
    }
}

fn retry_after(value: &str) -> Option<Duration> {
    match value.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - Utc::now()).to_std().ok(),
    }
}
