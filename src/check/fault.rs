//! [`Fault`], the error type of everything that calls a skill or checks its reply.
//!
//! A fault may quote secrets. It must not be stored, published or shown until it has been turned
//! into a [`Verdict`] or a message, both of which need the [`Redactor`].

use std::error::Error;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::time::Duration;

use rustix::io::Errno;

use super::Redactor;
use crate::model::{Failure, Hold, Verdict};
use crate::text;
use crate::wire::Reason;

const MAX_SUMMARY_CHARS: usize = 600;
const MAX_EVIDENCE_CHARS: usize = 300;

/// The errors which mean that this machine has run out of descriptors, memory or processes.
const RESOURCE_ERRORS: [Errno; 5] = [
    Errno::MFILE,
    Errno::NFILE,
    Errno::NOMEM,
    Errno::NOBUFS,
    Errno::AGAIN,
];

/// Who is responsible for a fault. It decides whether the fault counts against the skill, and
/// whether other parameters are worth trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// skillwatch, its config or its machine. The fault counts neither for nor against the skill.
    Monitor,
    /// The skill, whatever the parameters were.
    Skill,
    /// The skill crashed, which bad parameters can also cause.
    Crash,
    /// The skill reported an error, and nothing in it says who is responsible.
    Unclear,
    /// The caller, who sent a bad argument or asked for something that does not exist.
    Caller,
}

impl Blame {
    /// Whether the skill declined the call in an orderly way, as it would for bad parameters.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Unclear | Self::Caller)
    }
}

/// The skill's own words on a fault. The variant says which end to keep when they are too long.
#[derive(Clone, Debug)]
enum FaultEvidence {
    None,
    /// The start is the most informative, as in the body of an HTTP error.
    Head(String),
    /// The end is the most informative, as in stderr.
    Tail(String),
}

/// What went wrong in one call, with secrets not yet removed.
#[derive(Clone, Debug)]
pub struct Fault {
    pub blame: Blame,
    pub reason: Reason,
    /// How long the skill asked callers to wait.
    pub retry_after: Option<Duration>,
    /// The HTTP status, or a code that has the same meaning in another transport.
    pub status: Option<u16>,
    /// The reply failed only because it differs from the skill's earlier replies.
    pub is_based_on_history: bool,
    /// No connection was made, so the skill cannot have acted on the call.
    pub is_unsent: bool,
    /// What happened, in skillwatch's words.
    summary: String,
    evidence: FaultEvidence,
}

impl Fault {
    /// A fault for which the skill is to blame.
    pub fn new(reason: Reason, summary: impl Into<String>) -> Self {
        Self {
            blame: Blame::Skill,
            reason,
            retry_after: None,
            status: None,
            is_based_on_history: false,
            is_unsent: false,
            summary: summary.into(),
            evidence: FaultEvidence::None,
        }
    }

    /// An error that the skill reported. The `reading` module later assigns the blame from the
    /// evidence.
    pub fn unclear(summary: impl Into<String>) -> Self {
        Self::new(Reason::Error, summary).with_blame(Blame::Unclear)
    }

    /// The skill needs something that skillwatch does not offer, such as a model or a user to ask.
    pub fn unsupported(summary: impl Into<String>) -> Self {
        let fault = Self::new(Reason::Unsupported, summary).with_blame(Blame::Monitor);
        fault.with_context("it needs something that skillwatch does not offer as a client")
    }

    /// A failure on skillwatch's own side, which says nothing about the skill.
    pub fn inconclusive(summary: impl Into<String>) -> Self {
        Self::new(Reason::Inconclusive, summary).with_blame(Blame::Monitor)
    }

    /// A person has to log in with `command`, for the reason in `why`.
    pub fn needs_login(why: &str, command: &str) -> Self {
        Self::new(Reason::NeedsLogin, format!("{why}; run `{command}`")).with_blame(Blame::Monitor)
    }

    /// The skill did not finish its answer within `limit`.
    pub fn timeout(limit: Duration) -> Self {
        let summary = format!("no complete answer within {}", text::duration(limit));
        Self::new(Reason::Timeout, summary)
    }

    /// The reply is longer than `max_bytes`.
    pub fn too_large(max_bytes: usize) -> Self {
        let summary = format!(
            "the reply is over {}; if that is expected, raise `max_reply`",
            text::size(max_bytes)
        );
        Self::new(Reason::TooLarge, summary)
    }

    /// A failure to reach the skill, described by `what` and the root cause of `error`. If this
    /// machine has run out of resources, the monitor is to blame instead.
    pub fn unreachable(what: &str, error: &(dyn Error + 'static)) -> Self {
        let root_cause = error_chain(error).last().unwrap_or(error);
        let summary = format!("{what}: {root_cause}");
        if is_short_of_resources(error) {
            return Self::inconclusive(format!("{summary}; this machine is short of resources"));
        }
        Self::new(Reason::Unreachable, summary)
    }

    /// Turns the rejection of a call that had no credentials into advice to configure some.
    /// `config_keys` says where in the config they belong.
    #[must_use]
    pub fn into_login_advice(self, config_keys: &str) -> Self {
        // The server is known to use OAuth, and the fault has the command. Only its reason changes,
        // as a login that was never made has not ended, and is worth no notification.
        if self.reason == Reason::NeedsLogin {
            return Self {
                reason: Reason::NeedsParams,
                ..self
            };
        }
        let advice = format!(
            "it needs a login, and was given none; add \
             `headers: {{Authorization: \"Bearer ${{TOKEN}}\"}}` or `oauth` to {config_keys}"
        );
        Self {
            reason: Reason::NeedsParams,
            blame: Blame::Monitor,
            ..self.with_context(advice)
        }
    }

    /// Marks that the reply failed only by comparison with earlier replies.
    #[must_use]
    pub(super) fn based_on_history(self) -> Self {
        Self {
            is_based_on_history: true,
            ..self
        }
    }

    /// Marks that the call never reached the skill.
    #[must_use]
    pub fn unsent(self) -> Self {
        Self {
            is_unsent: true,
            ..self
        }
    }

    /// Attaches the skill's own words. If they are long, messages show their start.
    #[must_use]
    pub fn with_evidence(self, text: impl Into<String>) -> Self {
        Self {
            evidence: FaultEvidence::Head(text.into()),
            ..self
        }
    }

    /// Attaches the skill's own words. If they are long, messages show their end.
    #[must_use]
    pub fn with_evidence_tail(self, text: impl Into<String>) -> Self {
        Self {
            evidence: FaultEvidence::Tail(text.into()),
            ..self
        }
    }

    /// Replaces the evidence with that of `other`, or with none.
    #[must_use]
    pub fn with_evidence_of(self, other: Option<Self>) -> Self {
        Self {
            evidence: other.map_or(FaultEvidence::None, |other| other.evidence),
            ..self
        }
    }

    /// Changes who is responsible.
    #[must_use]
    pub fn with_blame(self, blame: Blame) -> Self {
        Self { blame, ..self }
    }

    /// Puts `context`, such as the step of a workflow, in front of the summary.
    #[must_use]
    pub fn with_context(self, context: impl Display) -> Self {
        Self {
            summary: format!("{context}: {}", self.summary),
            ..self
        }
    }

    /// Puts `advice` after the summary.
    #[must_use]
    pub fn with_advice(self, advice: impl Display) -> Self {
        Self {
            summary: format!("{} ({advice})", self.summary),
            ..self
        }
    }

    /// The skill's own words, which may hold secrets.
    pub fn evidence(&self) -> &str {
        match &self.evidence {
            FaultEvidence::None => "",
            FaultEvidence::Head(text) | FaultEvidence::Tail(text) => text,
        }
    }

    /// The summary and the evidence in full. The caller must redact the result before it is shown.
    pub fn unredacted(&self) -> String {
        format!("{}: {}", self.summary, self.evidence())
            .trim_end_matches(": ")
            .to_owned()
    }

    /// One short line that is safe to show. Secrets are removed before anything is cut, because a
    /// secret that was cut in two would not be recognized.
    pub fn message(&self, redactor: &Redactor) -> String {
        let summary = redactor.line(&self.summary, MAX_SUMMARY_CHARS);
        let evidence = match &self.evidence {
            FaultEvidence::None => String::new(),
            FaultEvidence::Head(text) => redactor.line(text, MAX_EVIDENCE_CHARS),
            FaultEvidence::Tail(text) => keep_end(redactor.line(text, usize::MAX)),
        };
        if evidence.is_empty() {
            summary
        } else {
            format!("{summary}: {evidence}")
        }
    }

    /// The redacted verdict of a probe that ended in this fault. A fault of the monitor never
    /// becomes a failure of the skill.
    pub fn verdict(&self, redactor: &Redactor) -> Verdict {
        let message = self.message(redactor);
        match self.blame {
            Blame::Monitor if self.reason == Reason::Inconclusive => Verdict::Inconclusive(message),
            Blame::Monitor => Verdict::Skipped(Hold::new(self.reason, message)),
            _ => Verdict::Fail(Failure {
                retry_after: self.retry_after.map(Into::into),
                is_unsent: self.is_unsent && self.reason == Reason::Unreachable,
                ..Failure::new(self.reason, message)
            }),
        }
    }
}

/// Cuts the start off a line of evidence that is too long.
fn keep_end(line: String) -> String {
    match line.char_indices().rev().nth(MAX_EVIDENCE_CHARS) {
        Some((start, _)) => format!("…{}", &line[start..]),
        None => line,
    }
}

/// `error`, its source, the source of that, and so on.
fn error_chain<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

/// Whether `error` came about because this machine has run out of something.
fn is_short_of_resources(error: &(dyn Error + 'static)) -> bool {
    let is_resource_error = |error: &io::Error| {
        Errno::from_io_error(error).is_some_and(|code| RESOURCE_ERRORS.contains(&code))
    };
    // A DNS lookup that cannot get a file descriptor reports only that the lookup failed. Opening
    // a file shows whether descriptors have run out. This is the only I/O in `check`.
    let cannot_open_files = File::open("/").is_err_and(|error| is_resource_error(&error));
    cannot_open_files
        || error_chain(error)
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(is_resource_error)
}
