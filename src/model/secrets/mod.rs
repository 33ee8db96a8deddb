//! Collects the secrets in the user's files, so that they can be kept out of every message.
//!
//! Users do not mark their secrets, so they are recognised by name and by look, with the tests in
//! `heuristics`. This module only gathers the values. `check` removes them from text.

mod heuristics;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use crate::text::words;
pub use heuristics::{CREDENTIAL_QUALIFIERS, is_credential_field, is_secret_name};
pub(crate) use heuristics::{hints_at_a_secret, looks_random};
use heuristics::{is_auth_scheme, is_ordinary, is_public_variable, is_record_collection};

/// The text that stands in for a secret that has no name.
pub const REDACTED: &str = "[redacted]";

/// Shorter values turn up in ordinary text too often to be told from it.
const MIN_SECRET_BYTES: usize = 4;
/// The shortest value that is hidden when no name says that it is a secret. This leaves ports and
/// flags readable.
const MIN_UNNAMED_SECRET_BYTES: usize = 6;

/// The values that must not be shown. If a value is added twice, its first label stays.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    /// Each secret, with the text that stands in for it.
    pub labels: BTreeMap<String, String>,
    /// The values of variables that do not look like secrets, each with its `${NAME}`.
    pub plain_variables: BTreeMap<String, String>,
}

impl Secrets {
    /// Adds a value that is known to be a secret.
    pub fn add(&mut self, value: &str) {
        self.add_with_parts(value, REDACTED);
    }

    /// Adds a secret and each part of it that a server might echo alone: a token without its
    /// `Bearer`, each line of a key file, and the password in a login or a connection string.
    fn add_with_parts(&mut self, mut value: &str, label: &str) {
        if let Some((scheme, token)) = value.split_once(' ')
            && is_auth_scheme(scheme)
        {
            value = token.trim();
            if scheme.eq_ignore_ascii_case("basic")
                && let Ok(login) = STANDARD_NO_PAD.decode(value.trim_end_matches('='))
            {
                self.add_login(&String::from_utf8_lossy(&login));
            }
        }
        for line in value.lines() {
            self.insert(line.trim(), label);
        }
        // After the colon of a URL comes a slash, and not a password.
        if let Some((_, password)) = value.split_once(':')
            && password.len() >= MIN_UNNAMED_SECRET_BYTES
            && !password.starts_with('/')
        {
            self.insert(password.trim(), label);
        }
        for setting in value.split([';', '\n', ' ']) {
            if let Some((name, value)) = setting.split_once('=')
                && is_secret_name(name)
            {
                self.insert(value.trim().trim_matches(['"', '\'']).trim(), label);
            }
        }
        self.add_from_url(value);
        self.add_from_json(value);
    }

    /// Adds exactly this value, unless it is too short to be told from other text.
    fn insert(&mut self, secret: &str, label: &str) {
        if secret.len() >= MIN_SECRET_BYTES {
            self.labels
                .entry(secret.to_owned())
                .or_insert_with(|| label.to_owned());
        }
    }

    /// Adds the password of a `user:password`. Some APIs take their key as the user, with a dummy
    /// password, and then the user is added too.
    fn add_login(&mut self, login: &str) {
        let Some((user, password)) = login.split_once(':') else {
            return;
        };
        self.add(password);
        if password.len() < MIN_SECRET_BYTES || password == "api_token" || looks_random(user) {
            self.add(user);
        }
    }

    /// Adds the value of an environment variable, with `${NAME}` to stand in for it. It is a secret
    /// unless both its name and its value are ordinary.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        let is_too_short = value.len() < MIN_UNNAMED_SECRET_BYTES && !is_secret_name(name);
        if is_public_variable(name, value) || is_too_short {
            return;
        }
        let label = format!("${{{name}}}");
        if is_secret_name(name) || hints_at_a_secret(name) || !is_ordinary(value) {
            self.add_with_parts(value, &label);
        } else {
            self.plain_variables
                .entry(value.to_owned())
                .or_insert(label);
        }
    }

    /// Adds the secrets in an HTTP header, or in a variable that is set for a child process. Tokens
    /// are also kept under names that do not say so, so anything that looks random counts.
    pub fn add_from_setting(&mut self, name: &str, value: &str) {
        self.add_if_named_like_one(name, value);
        let is_path_or_url = value.starts_with('/') || value.contains("://");
        if !is_path_or_url {
            for piece in value.split(|c: char| c.is_whitespace() || "\"',;:{}".contains(c)) {
                if looks_random(piece) {
                    self.add(piece);
                }
            }
        }
        self.add_from_command_line(value);
    }

    /// Adds `value`, and each cookie in it, if `name` is that of a credential. Otherwise it adds
    /// only the credentials of a value that is a URL.
    pub fn add_if_named_like_one(&mut self, name: &str, value: &str) {
        if !is_secret_name(name) {
            self.add_from_url(value);
            return;
        }
        self.add(value);
        for cookie in value.split("; ") {
            if let Some((_, cookie_value)) = cookie.split_once('=') {
                self.add(cookie_value);
            }
        }
    }

    /// Adds the password of a URL, and whatever looks like a credential in its query or its path.
    /// Text that is not a URL adds nothing.
    pub fn add_from_url(&mut self, text: &str) {
        if !text.contains("://") {
            return;
        }
        let Ok(url) = Url::parse(text) else {
            return;
        };
        for (name, value) in url.query_pairs() {
            let names_an_id = || words(&name).last().is_some_and(|last| last == "id");
            if is_secret_name(&name) || name == "key" || (looks_random(&value) && !names_an_id()) {
                self.insert(&value, REDACTED);
            }
        }
        let segments: Vec<_> = url.path().split('/').collect();
        for pair in segments.windows(2) {
            let segment = pair[1];
            if !looks_random(segment) || is_record_collection(pair[0]) {
                continue;
            }
            self.insert_percent_encoded(segment);
            // In `/bot1:TOKEN/getMe`, the part after the colon may be echoed alone.
            if let Some((_, token)) = segment.rsplit_once(':')
                && looks_random(token)
            {
                self.insert_percent_encoded(token);
            }
        }
        if let Some(password) = url.password() {
            self.insert_percent_encoded(password);
        } else if url.scheme() == "nats" || looks_random(url.username()) {
            // A user without a password is a token, as in `nats://TOKEN@host`.
            self.insert_percent_encoded(url.username());
        }
    }

    fn insert_percent_encoded(&mut self, secret: &str) {
        self.insert(&percent_decode_str(secret).decode_utf8_lossy(), REDACTED);
    }

    /// Adds every part of a URL after its host that looks random, even where it could be the id of
    /// a record. Hosted MCP servers and webhooks often have their token there.
    pub fn add_from_path(&mut self, url: &str) {
        for segment in url.split(['/', '?']).skip(3) {
            if looks_random(segment) {
                self.add(segment);
            }
        }
    }

    /// Adds the secrets in a command's arguments: `--token X`, `--token=X`, `TOKEN=X`,
    /// `Authorization: X`, `Bearer X` and URLs, also inside a longer argument.
    pub fn add_from_arguments(&mut self, arguments: &[String]) {
        let words: Vec<_> = arguments.iter().map(String::as_str).collect();
        self.add_from_words(&words);
        for argument in arguments {
            self.add_from_command_line(argument);
        }
    }

    /// Adds the secrets in a script, a header or JSON that stands in one argument or setting.
    fn add_from_command_line(&mut self, line: &str) {
        self.add_from_json(line);
        let words: Vec<_> = line
            .split(|c: char| c.is_whitespace() || "\"'`;,(){}".contains(c))
            .map(|word| word.trim_matches('\\'))
            .filter(|word| !word.is_empty())
            .collect();
        if words.len() <= 1 {
            return;
        }
        // In `"token": "X"` and `token = X`, the sign belongs to the name.
        let joined = words.join(" ").replace(" :", ":").replace(" = ", "= ");
        // A word like `$TOKEN` only names a secret, and is not one.
        let words: Vec<_> = joined
            .split(' ')
            .map(|word| if word.contains('$') { "" } else { word })
            .collect();
        self.add_from_words(&words);
    }

    /// Adds each word of a command line that is a secret by its look or by the word before it.
    fn add_from_words(&mut self, words: &[&str]) {
        for (index, word) in words.iter().enumerate() {
            // The next word may be this one's value, unless it is an option.
            let next = match words.get(index + 1) {
                Some(next) if !next.starts_with('-') => next,
                _ => "",
            };
            self.add_from_url(word);
            if !word.contains(['/', ' ', '=']) && looks_random(word) {
                self.add(word);
            }
            let follows_a_header = index > 0 && words[index - 1].ends_with(':');
            match word.split_once(['=', ':']) {
                // This is a whole script, whose words are looked at one by one later.
                Some((name, value))
                    if name.contains([' ', '/']) || value.starts_with(['\'', '"']) => {}
                Some((_, value)) if is_auth_scheme(value) => self.add(&format!("{value} {next}")),
                Some((name, "")) if !is_auth_scheme(next) => self.add_if_named_like_one(name, next),
                Some((name, value)) => self.add_if_named_like_one(name, value.trim()),
                None if is_auth_scheme(word) && follows_a_header => {
                    self.add(&format!("{word} {next}"))
                }
                None if ["-u", "--user"].contains(word) && !next.contains("://") => {
                    self.add_login(next)
                }
                None if word.starts_with('-') => self.add_if_named_like_one(word, next),
                None => {}
            }
        }
    }

    fn add_from_json(&mut self, text: &str) {
        if let Ok(data) = serde_json::from_str(text) {
            self.add_from_params(&data);
        }
    }

    /// Adds the values of credential fields at any depth, and the credentials in URLs.
    pub fn add_from_params(&mut self, params: &Value) {
        match params {
            Value::Object(fields) => {
                for (name, value) in fields {
                    match value {
                        Value::String(text) if is_credential_field(name) => self.add(text),
                        Value::String(text) => self.add_from_url(text),
                        Value::Number(number) if is_credential_field(name) => {
                            self.add(&number.to_string())
                        }
                        nested => self.add_from_params(nested),
                    }
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.add_from_params(item);
                }
            }
            _ => {}
        }
    }
}
