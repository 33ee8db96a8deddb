//! Decides who is responsible for an error: the skill, the caller or the monitor.
//!
//! This runs once a reply is known to be an error. It combines the cause that the error names with
//! the parameters that were sent. It reads only the skill's own words, and never our summary.

use serde_json::{Map, Value};

use super::cause::ErrorCause;
use super::hints::MIN_ECHO_BYTES;
use crate::check::{Blame, Fault};
use crate::model::schema::children;
use crate::wire::Reason;

/// The most quotations of one parameter that are removed from an error, which bounds the work.
const MAX_ECHOES_REMOVED: usize = 8;
/// Top-level domains that are reserved for examples and tests (RFC 2606).
const RESERVED_DOMAINS: &[&str] = &[".invalid", ".example", ".test"];
/// Networks that are reserved for documentation (RFC 5737 and RFC 3849).
const RESERVED_NETWORKS: &[&str] = &["192.0.2.", "2001:db8:"];
/// Words with which an error says that something exists already.
const CONFLICT_WORDS: &[&str] = &[
    "already",
    "exists",
    "duplicate",
    "conflict",
    "eexist",
    "unique constraint",
    "已存在",
];

/// Sets the blame and the reason of `fault` from its cause, unless the transport was already sure
/// of them. `structural_cause` is what a code in the reply, or its kind of page, suggests.
pub(crate) fn assign_blame(
    mut fault: Fault,
    structural_cause: Option<ErrorCause>,
    params: &Value,
) -> Fault {
    let Some(cause) = find_cause(&fault, structural_cause, params) else {
        return fault;
    };
    let has_no_params = params.as_object().is_some_and(Map::is_empty);
    match cause {
        // The caller told the skill to connect to a host that cannot exist.
        ErrorCause::Unreachable | ErrorCause::Timeout if has_reserved_host(params) => {
            fault.blame = Blame::Caller;
            fault.reason = Reason::Error;
        }
        // The caller asked for nothing in particular, so it is not to blame for what is missing.
        ErrorCause::NotFound if has_no_params && fault.status.is_none() => {}
        ErrorCause::Unsupported => {
            return Fault::unsupported("it answered with an error").with_evidence_of(Some(fault));
        }
        _ => {
            fault.blame = cause.blame();
            fault.reason = cause.reason();
        }
    }
    fault
}

/// The cause that should decide the blame of `fault`, or `None` to leave it as it is.
fn find_cause(
    fault: &Fault,
    structural_cause: Option<ErrorCause>,
    params: &Value,
) -> Option<ErrorCause> {
    let cause_in_words = || ErrorCause::of_text(&without_echoed_params(fault.evidence(), params));
    match fault.blame {
        // Words are more specific than a code, so they win unless only the code shows an outage.
        Blame::Unclear => match (cause_in_words(), structural_cause) {
            (Some(words), Some(structure)) if structure.is_outage() && !words.is_outage() => {
                Some(structure)
            }
            (words, structure) => words.or(structure),
        },
        // Some APIs answer an expired key with 400, and any uncaught error with 500. So words that
        // show an outage overrule these statuses.
        Blame::Caller | Blame::Crash if fault.reason == Reason::Error => {
            cause_in_words().filter(|cause| cause.is_outage())
        }
        _ => None,
    }
}

/// `text` with an `x` for each parameter that it quotes. Otherwise "Key session:1 does not exist"
/// would be read as an expired session.
fn without_echoed_params(text: &str, params: &Value) -> String {
    let mut text = text.to_owned();
    for param in children(params) {
        let values = children(param).chain([param]);
        for sent in values.filter_map(Value::as_str) {
            if sent.len() >= MIN_ECHO_BYTES {
                mask_whole_words(&mut text, sent);
            }
        }
    }
    text
}

/// Where `phrase` starts in `text` without being a part of a longer word.
pub(super) fn whole_word_starts(text: &str, phrase: &str) -> impl Iterator<Item = usize> {
    let stands_alone = |start: &usize| {
        !text[..*start].ends_with(char::is_alphanumeric)
            && !text[start + phrase.len()..].starts_with(char::is_alphanumeric)
    };
    text.match_indices(phrase)
        .map(|(start, _)| start)
        .filter(stands_alone)
}

/// Replaces `phrase` with `x` where it is not a part of a longer word.
fn mask_whole_words(text: &mut String, phrase: &str) {
    let starts: Vec<_> = whole_word_starts(text, phrase)
        .take(MAX_ECHOES_REMOVED)
        .collect();
    // Going backwards keeps the earlier positions valid.
    for start in starts.into_iter().rev() {
        text.replace_range(start..start + phrase.len(), "x");
    }
}

/// Whether `params` name a host that is reserved for examples, as generated parameters do.
fn has_reserved_host(params: &Value) -> bool {
    let text = params.to_string();
    let ends_a_host = |domain: &str| {
        text.match_indices(domain).any(|(start, _)| {
            let after = &text[start + domain.len()..];
            !after.starts_with(|c: char| c.is_alphanumeric() || c == '.')
        })
    };
    RESERVED_DOMAINS.iter().any(|domain| ends_a_host(domain))
        || RESERVED_NETWORKS
            .iter()
            .any(|network| text.contains(network))
}

impl Fault {
    /// Whether the skill says that the thing to be created exists already.
    pub fn is_conflict(&self) -> bool {
        let evidence = self.evidence().to_lowercase();
        matches!(self.status, Some(409 | 412))
            || CONFLICT_WORDS.iter().any(|word| evidence.contains(word))
    }

    /// Whether the skill says that the thing asked for does not exist.
    pub fn is_not_found(&self) -> bool {
        match self.status {
            Some(status) => matches!(status, 404 | 410),
            None => {
                self.blame.is_refusal()
                    && ErrorCause::of_text(self.evidence()) == Some(ErrorCause::NotFound)
            }
        }
    }
}
