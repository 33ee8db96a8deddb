//! Guesses whether a name or a value is a credential, from its words and its look alone.
//!
//! Nothing here keeps a value. A miss would leak a secret and a false hit only hides some text, so
//! doubtful cases count as secrets.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use crate::text::words;

/// Standard environment variables, which never hold a secret.
const PLAIN_VARIABLES: &[&str] = &[
    "HOME", "HOSTNAME", "LANG", "PATH", "PWD", "TMPDIR", "TZ", "USER",
];
/// With one of these in its name, a variable is expected to hold a path.
const PATH_WORDS: &[&str] = &[
    "dir",
    "directory",
    "file",
    "folder",
    "home",
    "path",
    "root",
    "workspace",
];
/// Any one of these in a name marks it as that of a credential.
const SECRET_WORDS: &[&str] = &[
    "apikey",
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "dsn",
    "jwt",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "pat",
    "pwd",
    "secret",
    "sig",
    "signature",
    "token",
];
/// In a URL's path, a random word after one of these is a token, and not the id of a record.
const TOKEN_COLLECTIONS: &[&str] = &[
    "access", "apis", "hooks", "keys", "secrets", "sessions", "tokens", "webhooks",
];
const AUTH_SCHEMES: &[&str] = &["basic", "bearer", "token"];
/// These make a following "key" or "token" a credential, as in `api_key`.
pub const CREDENTIAL_QUALIFIERS: &[&str] = &[
    "access",
    "api",
    "app",
    "auth",
    "bearer",
    "client",
    "encryption",
    "license",
    "oauth",
    "private",
    "refresh",
    "secret",
    "session",
    "signing",
    "ssh",
    "subscription",
];

/// As the last word of a name, these say where a secret is or which one, as in `TOKEN_FILE`.
const METADATA_WORDS: &[&str] = &[
    "dir", "file", "id", "method", "mode", "name", "path", "type", "url", "user", "username",
];
/// As the first word of a name, these make its "key" one for looking things up.
const LOOKUP_KEY_WORDS: &[&str] = &["cache", "issue", "partition", "primary", "project", "sort"];
/// With one of these in its name, a token marks a position in a list.
const PAGING_WORDS: &[&str] = &["continuation", "cursor", "next", "page", "pagination"];
/// These are too common to mark a field as a secret, but enough to mark an environment variable.
const WEAK_SECRET_WORDS: &[&str] = &["code", "key", "pin", "pw", "salt", "seed", "webhook"];
/// A value of more words than this could be a passphrase.
const MAX_ORDINARY_WORDS: usize = 3;

/// Whether a header, variable or flag with this name holds a credential.
pub fn is_secret_name(name: &str) -> bool {
    let words = words(name);
    if words
        .last()
        .is_none_or(|last| METADATA_WORDS.contains(&last.as_str()))
    {
        return false;
    }
    // Some names run their words together, as in `PGPASSWORD`.
    let has_secret_ending = |word: &String| {
        ["password", "secret", "token"]
            .iter()
            .any(|end| word.ends_with(end))
    };
    let is_access_key = words.len() > 1
        && has_any(&words, &["key"])
        && !LOOKUP_KEY_WORDS.contains(&words[0].as_str());
    has_any(&words, SECRET_WORDS) || words.iter().any(has_secret_ending) || is_access_key
}

/// Whether a parameter or an output field with this name holds a credential.
///
/// This is stricter than [`is_secret_name`], because in data most keys and some tokens merely
/// identify a thing or a page.
pub fn is_credential_field(name: &str) -> bool {
    if !may_be_secret_name(name) {
        return false;
    }
    let words = words(name);
    is_secret_name(name)
        && !has_any(&words, PAGING_WORDS)
        && (!has_any(&words, &["key"]) || has_any(&words, CREDENTIAL_QUALIFIERS))
}

/// A test that allocates nothing, and rules out nearly all the field names of a reply.
fn may_be_secret_name(name: &str) -> bool {
    static TELLING_WORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(SECRET_WORDS.iter().chain(&["key"]))
            .expect("the words are few")
    });
    !name.is_ascii() || TELLING_WORDS.is_match(name)
}

/// Whether the name of an environment variable suggests a secret, without saying so outright.
pub(crate) fn hints_at_a_secret(name: &str) -> bool {
    has_any(&words(name), WEAK_SECRET_WORDS)
}

/// Whether an environment variable is a standard one or holds a path, and so may always be shown.
pub(crate) fn is_public_variable(name: &str, value: &str) -> bool {
    let is_path = has_any(&words(name), PATH_WORDS) && value.starts_with('/');
    PLAIN_VARIABLES.contains(&name) || (is_path && !is_secret_name(name))
}

/// Whether a segment of a URL's path is a plural like `commits`, so that an id is what follows it.
pub(crate) fn is_record_collection(segment: &str) -> bool {
    segment.len() > 2 && segment.ends_with('s') && !TOKEN_COLLECTIONS.contains(&segment)
}

/// Whether `word` is one that goes before the credential in an `Authorization` header.
pub(crate) fn is_auth_scheme(word: &str) -> bool {
    AUTH_SCHEMES
        .iter()
        .any(|scheme| word.eq_ignore_ascii_case(scheme))
}

/// Whether `text` holds a long run of mixed letters and digits, as a generated token does.
pub(crate) fn looks_random(text: &str) -> bool {
    let is_random = |run: &str| {
        let is_mixed = run.contains(char::is_numeric) && run.contains(char::is_alphabetic);
        is_mixed && (run.len() >= 16 || (run.len() >= 10 && is_jumbled(run)))
    };
    text.split(|c: char| !c.is_ascii_alphanumeric())
        .any(is_random)
}

/// Whether a word changes between digits, lower case and upper case at 40% of its characters or
/// more. A name such as `listUsersV2` mixes them too, but changes less often.
fn is_jumbled(word: &str) -> bool {
    let is_transition = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
    };
    let transitions = word.as_bytes().windows(2).filter(is_transition).count();
    word.contains(char::is_uppercase)
        && word.contains(char::is_lowercase)
        && 5 * transitions >= 2 * word.len()
}

/// Whether a value is a few words that anyone could guess, such as `production`, `eu-west-1`,
/// `2.14.0` or the address of a service.
pub(crate) fn is_ordinary(value: &str) -> bool {
    let after_scheme = value.split_once("://").map(|(_, rest)| rest);
    let address = after_scheme.unwrap_or(value);
    let runs: Vec<_> = address.split(['-', '_', '.', '/', ':', ' ']).collect();
    // Anything but a port after a colon could be a password.
    let has_only_ports = address
        .split(':')
        .skip(1)
        .all(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let is_address = after_scheme.is_some() || address.contains('.');
    has_only_ports
        && (is_address || runs.len() <= MAX_ORDINARY_WORDS)
        && runs.iter().all(|run| is_ordinary_word(run))
}

/// Whether a run of characters is either very short or a word that can be pronounced.
fn is_ordinary_word(run: &str) -> bool {
    let has_mixed_case =
        run.chars().skip(1).any(char::is_uppercase) && run.contains(char::is_lowercase);
    let is_pronounceable = run
        .to_lowercase()
        .split(['a', 'e', 'i', 'o', 'u', 'y'])
        .all(|consonants| consonants.len() <= 5);
    let is_word = run.len() < 16 && run.chars().all(char::is_alphabetic) && is_pronounceable;
    run.chars().all(char::is_alphanumeric)
        && !has_mixed_case
        && (run.len() <= 5 || is_word)
        && !is_secret_name(run)
        && run != "key"
}

fn has_any(words: &[String], wanted: &[&str]) -> bool {
    words.iter().any(|word| wanted.contains(&word.as_str()))
}
