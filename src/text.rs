//! Small string helpers that every module may use: making untrusted text safe to print, formatting
//! quantities, quoting, splitting identifiers and matching globs.
//!
//! This module is pure and imports nothing from the crate. It does not remove secrets; that is the
//! job of `check::Redactor`.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};
use regex::Regex;
use sha2::{Digest, Sha256};

/// The characters to percent-encode in one component of a URL: all but those that RFC 3986 calls
/// unreserved.
pub(crate) const URL_COMPONENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// Makes untrusted text safe for a terminal, a log or a mail header. Each run of white space
/// becomes one space, unprintable characters are escaped, and what follows the first `max_chars`
/// characters is replaced with `…`.
pub(crate) fn one_line(text: &str, max_chars: usize) -> String {
    let mut line = String::new();
    let mut chars_taken = 0;
    for (index, word) in text.split_whitespace().enumerate() {
        let separator = if index == 0 { "" } else { " " };
        for c in separator.chars().chain(word.chars()) {
            if chars_taken == max_chars {
                line.push('…');
                return line;
            }
            chars_taken += 1;
            if is_unprintable(c) {
                line.extend(c.escape_unicode());
            } else {
                line.push(c);
            }
        }
    }
    line
}

/// Whether `c` could control a terminal, or hide or reorder the text around it.
pub(crate) fn is_unprintable(c: char) -> bool {
    match c {
        // Zero-width characters and invisible tags.
        '\u{200b}' | '\u{2060}' | '\u{e0000}'..='\u{e007f}' => true,
        // Overrides of the writing direction.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        // Line and paragraph separators, and the non-characters that XML forbids.
        '\u{2028}' | '\u{2029}' | '\u{fffe}' | '\u{ffff}' => true,
        _ => c.is_control(),
    }
}

/// Splits an identifier or a sentence into lower-case words: `getUser_ID` is get, user, id.
pub(crate) fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for c in text.chars() {
        if c.is_alphanumeric() {
            let is_camel_case_boundary = previous.is_lowercase() && c.is_uppercase();
            let continues_word = previous.is_alphanumeric() && !is_camel_case_boundary;
            match words.last_mut() {
                Some(word) if continues_word => word.extend(c.to_lowercase()),
                _ => words.push(c.to_lowercase().collect()),
            }
        }
        previous = c;
    }
    words
}

/// Takes out the phrases that a sentence quotes, as in `The newest is "Page not found"`. A quotation
/// that follows a colon or starts the text is kept, as it is then the message itself.
pub(crate) fn without_quotations(text: &str) -> Cow<'_, str> {
    static QUOTATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(\w \w+ )["“][^"”\n]* [^"”\n]*["”]"#).expect("the pattern is valid")
    });
    if !text.contains(['"', '“']) {
        return Cow::Borrowed(text);
    }
    QUOTATION.replace_all(text, "$1\"\"")
}

/// Whether the whole of `name` matches `pattern`, in which `*` stands for any text, even with `/`
/// in it. No other character is special.
pub(crate) fn glob_matches(pattern: &str, name: &str) -> bool {
    let mut literals = pattern.split('*');
    let prefix = literals.next().unwrap_or_default();
    let Some(suffix) = literals.next_back() else {
        return pattern == name;
    };
    let middle = name
        .strip_prefix(prefix)
        .and_then(|rest| rest.strip_suffix(suffix));
    let Some(mut rest) = middle else {
        return false;
    };
    for literal in literals {
        match rest.split_once(literal) {
            Some((_, after)) => rest = after,
            None => return false,
        }
    }
    true
}

/// Whether `pattern` matches the skill's name, or the part of it before a `/`. So the name of the
/// server `crm` selects the skill `crm/search`.
pub(crate) fn glob_selects_skill(pattern: &str, skill: &str) -> bool {
    glob_matches(pattern, skill)
        || skill
            .match_indices('/')
            .any(|(end, _)| glob_matches(pattern, &skill[..end]))
}

/// Formats a duration, rounded to what a person would say: `12 ms`, `1.5 s`, `3 min`.
pub(crate) fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs_f64();
    let (amount, unit) = match seconds {
        ..1.0 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        ..172_800.0 => (seconds / 3600.0, "h"),
        _ => (seconds / 86_400.0, "days"),
    };
    let rounded = if amount < 10.0 {
        (amount * 10.0).round() / 10.0
    } else {
        amount.round()
    };
    format!("{rounded} {unit}")
}

/// Formats a number of milliseconds as [`duration`] does. A negative number counts as zero.
pub(crate) fn millis(ms: f64) -> String {
    duration(Duration::from_secs_f64(ms.max(0.0) / 1e3))
}

/// Formats a size in bytes, KiB or MiB, rounded down.
pub(crate) fn size(bytes: usize) -> String {
    match bytes {
        ..1024 => format!("{bytes} bytes"),
        1024..0x10_0000 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", bytes >> 20),
    }
}

/// Formats a number with a noun whose plural ends in `s`: `1 skill`, `2 skills`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{number} {noun}{ending}")
}

/// Lists up to `max` of `names`, and says how many are left out: `a, b and 3 more`.
pub(crate) fn first_names(names: &[&str], max: usize) -> String {
    match names.split_at_checked(max) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// The first 32 bits of the SHA-256 of `text`. These hashes are stored, so the function must stay
/// the same in every release. They are too short to hide a secret or to resist forgery.
pub(crate) fn short_hash(text: &str) -> u32 {
    let hash = Sha256::digest(text);
    u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]])
}

/// Quotes a key or a value, if that is needed for YAML to read it back unchanged.
pub(crate) fn yaml_quote(word: &str) -> String {
    let is_safe = |c: char| c.is_alphanumeric() || "_-./".contains(c);
    if word.starts_with(char::is_alphabetic) && word.chars().all(is_safe) {
        word.into()
    } else {
        // A JSON string is also a YAML string.
        serde_json::Value::from(word).to_string()
    }
}

/// Quotes an argument, if that is needed for a POSIX shell to read it back unchanged.
pub(crate) fn shell_quote(word: &str) -> String {
    let is_safe = |c: char| c.is_alphanumeric() || "_-./@:=".contains(c);
    if !word.is_empty() && word.chars().all(is_safe) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn units_read_naturally() {
        assert_eq!(
            [0.42, 12.4, 1500.0, 60e3, 300e3].map(millis),
            ["0.4 ms", "12 ms", "1.5 s", "60 s", "5 min"]
        );
        assert_eq!(words("getUser_ID x-API"), ["get", "user", "id", "x", "api"]);
        assert_eq!(shell_quote("it's $x"), r"'it'\''s $x'");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_line_never_steers_a_terminal(text in any::<Vec<char>>()) {
            prop_assert!(!one_line(&String::from_iter(text), 50).chars().any(is_unprintable));
        }
    }
}
