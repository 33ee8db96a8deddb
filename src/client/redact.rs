//! Prepares the text of an error for a report: one short line, less what looks like a credential.
//!
//! A router's secrets are not known here, so they can only be told by their look. The clients in
//! other languages follow the same steps, which clients/vectors.json sets out.

use std::sync::LazyLock;

use regex::{Captures, Regex, RegexBuilder};

use crate::wire::MAX_ERROR_CHARS;

/// Only so much of an error is read, which bounds the work.
const MAX_CHARS_READ: usize = 4096;
/// A run of letters and digits that is this long, and has both, is taken for a generated token.
const MIN_TOKEN_LENGTH: usize = 16;
const REDACTED: &str = "[redacted]";

/// Each pattern, with what replaces it.
const CREDENTIALS: [(&str, &str); 8] = [
    (r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*", REDACTED),
    (r"://[^ /?#]*@", "://[redacted]@"),
    (
        concat!(
            r#"(authorization\\?["']? ?[:=] ?\\?["']?)"#,
            r#"(?:(?:basic|bearer|digest|token|apikey) )?[^ "',;\\]+"#
        ),
        "$1[redacted]",
    ),
    (
        r#"(cookie\\?["']? ?[:=] ?\\?["']?)[^"'\\]+"#,
        "$1[redacted]",
    ),
    (r"(bearer )[A-Z0-9._~+/=-]{8,}", "$1[redacted]"),
    (
        concat!(
            r"((?:password|passwd|passphrase|pwd|secret|token|signature",
            r"|(?:api|access|secret|private)[_-]?key|[?&](?:key|sig|code))",
            r#"\\?["']? ?[:=] ?)(?:\\?"[^"]*"|'[^']*'|[^ &,;)}"']+)"#
        ),
        "$1[redacted]",
    ),
    (r"eyJ[A-Z0-9_-]{8,}\.[A-Z0-9_-]+\.[A-Z0-9_-]*", REDACTED),
    (
        concat!(
            r"(^|[^A-Z0-9])(?:(?:sk|rk|gh[opsu]|github_pat|glpat|xox[abps])[_-][A-Z0-9_-]{12,}",
            r"|AKIA[A-Z0-9]{16})"
        ),
        "$1[redacted]",
    ),
];

static BLANK: LazyLock<Regex> = LazyLock::new(|| compile(r"[\x00-\x20\x7f-\xa0\u2028\u2029]+"));
static LONG_WORD: LazyLock<Regex> = LazyLock::new(|| compile(r"[A-Z0-9_+-]{16,}"));
static PATTERNS: LazyLock<[Regex; 8]> =
    LazyLock::new(|| CREDENTIALS.map(|(pattern, _)| compile(pattern)));

fn compile(pattern: &str) -> Regex {
    let built = RegexBuilder::new(pattern).case_insensitive(true).build();
    built.expect("the pattern is valid")
}

/// The start of an error, which is all that [`redact_error`] reads.
pub(crate) fn error_head(error: &str) -> &str {
    first_chars(error, MAX_CHARS_READ)
}

/// The line to report for `error`, or `None` if it is blank. Credentials go before the line is cut,
/// because one that was cut in two would not be recognized.
pub(crate) fn redact_error(error: &str) -> Option<String> {
    let spaced = BLANK.replace_all(error_head(error), " ");
    let mut line = spaced.trim_matches(' ').to_owned();
    for (pattern, (_, replacement)) in PATTERNS.iter().zip(CREDENTIALS) {
        line = pattern.replace_all(&line, replacement).into_owned();
    }
    let line = LONG_WORD.replace_all(&line, |found: &Captures| {
        let word = &found[0];
        if holds_token(word) { REDACTED } else { word }.to_owned()
    });
    if line.chars().count() > MAX_ERROR_CHARS {
        return Some(format!("{}…", first_chars(&line, MAX_ERROR_CHARS - 1)));
    }
    (!line.is_empty()).then(|| line.into_owned())
}

fn holds_token(word: &str) -> bool {
    word.split(['_', '+', '-']).any(|run| {
        run.len() >= MIN_TOKEN_LENGTH
            && run.contains(|c: char| c.is_ascii_digit())
            && run.contains(|c: char| c.is_ascii_alphabetic())
    })
}

fn first_chars(text: &str, count: usize) -> &str {
    match text.char_indices().nth(count) {
        Some((end, _)) => &text[..end],
        None => text,
    }
}
