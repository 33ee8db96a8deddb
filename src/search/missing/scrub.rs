//! Makes a person's request fit to be kept: without secrets or ways to reach someone, and short.
//!
//! It goes by the look of the text, so it cannot find names or street addresses. A miss would leak
//! a secret and a false hit only hides a word, so doubtful cases are removed.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::check::Redactor;
use crate::model::{REDACTED, hints_at_a_secret, is_secret_name, looks_random};
use crate::text::{is_unprintable, one_line};

pub(super) const MAX_REQUEST_CHARS: usize = 200;
/// A run of this many characters without a space is a key, an id or a path.
const MIN_OPAQUE_CHARS: usize = 28;
const CLOSING_MARKS: [char; 9] = ['.', ',', ';', ':', '?', '!', ')', '}', '…'];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are fixed, and tested")
}

/// What is private by its form alone.
static PRIVATE_FORMS: LazyLock<Regex> = LazyLock::new(|| {
    let private_key = r"(?s:-----BEGIN.*?(?:-----END[A-Z ]*-*|$))";
    let url = r"[A-Za-z][A-Za-z0-9+]*://[!-~]+";
    // Chinese has no spaces, so an address in it ends where the script changes.
    let mail_address =
        r"(?:[^\s\p{Han}]+|\p{Han}{1,4})[@＠](?:[[\w.-]&&\P{Han}]+|\p{Han}+\.\w{2,3})";
    let ip_address = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}|(?:[0-9a-fA-F]{0,4}:){3,}[0-9a-fA-F]{1,4}";
    regex(&[private_key, url, mail_address, ip_address].join("|"))
});
/// Six digits or more, which may be in groups, as in the number of a phone or a card.
static LONG_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| regex(r"[+(]?\d(?:[\s()./\p{Pd}]{0,3}\d){5,}"));
static ASCII_RUN: LazyLock<Regex> = LazyLock::new(|| regex("[!-~]+"));

/// A word that may name a secret. The Chinese ones always do.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i:(?:api|access|secret|private|license) key)|[A-Za-z][A-Za-z0-9_-]*|密[码碼钥鑰]|秘钥|口令|令牌|验证码|驗證碼",
    )
});
/// What follows a name: perhaps a `link` like `=` or `is`, and then a `value`.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let link = r"\s*(?:[:=：]+|是|[改设設]?[为為成])|(?:\s+(?:for|of|on)(?:\s+\S+){1,3}?)?\s+(?:is|was|to)\b:?";
    let value = r#""[^"]*"|'[^']*'|“[^”]*”|[^\s\p{Han}，。]+"#;
    regex(&format!(
        r#"(?i)^["']?(?<link>{link})?\s*(?:(?:bearer|basic)\s+)?(?<value>{value})"#
    ))
});

/// One line of at most 200 characters. It is cut last, so that no part of a secret is left.
pub(crate) fn scrub_request(request: &str, redactor: &Redactor) -> String {
    // An invisible character in a secret would hide it from every pattern.
    let visible = redactor
        .text(request)
        .replace(|c: char| is_unprintable(c) && !c.is_whitespace(), "");
    let text = redactor.text(&visible);
    let text = PRIVATE_FORMS.replace_all(&text, REDACTED);
    let text = without_named_secrets(&text);
    let text = ASCII_RUN.replace_all(&text, |found: &Captures| {
        let run = &found[0];
        let is_opaque = run.replace(REDACTED, "").len() >= MIN_OPAQUE_CHARS || looks_random(run);
        if is_opaque { REDACTED } else { run }.to_owned()
    });
    one_line(&LONG_NUMBER.replace_all(&text, REDACTED), MAX_REQUEST_CHARS)
}

/// Removes the values in `password: x`, `the token is x` and `PIN 1234`.
fn without_named_secrets(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some(name) = NAME.find(text) {
        kept += &text[..name.end()];
        text = &text[name.end()..];
        let is_certain = !name.as_str().is_ascii() || is_secret_name(name.as_str());
        if !is_certain && !hints_at_a_secret(name.as_str()) {
            continue;
        }
        let Some(found) = ASSIGNMENT.captures(text) else {
            continue;
        };
        let Some(value) = found.name("value") else {
            continue;
        };
        let is_assigned = found
            .name("link")
            .is_some_and(|link| is_certain || link.as_str().contains('='));
        let word = value.as_str().trim_end_matches(CLOSING_MARKS);
        if word != REDACTED && (is_assigned || !is_plain_word(word)) {
            kept += &text[..value.start()];
            kept += REDACTED;
            text = &text[value.end()..];
        }
    }
    kept + text
}

/// Whether it could be the next word of a sentence, as in "reset my password please".
fn is_plain_word(word: &str) -> bool {
    let mut letters = word.chars();
    letters.next().is_none_or(char::is_alphabetic) && letters.all(char::is_lowercase)
}
