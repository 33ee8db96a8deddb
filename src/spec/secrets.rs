//! Which values in the user's files are secrets.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::text::words;

/// Shorter values turn up in ordinary text too often to be told from it.
const SHORTEST_SECRET: usize = 4;
/// For variables whose name says nothing: this leaves ports and flags readable.
const SHORTEST_VARIABLE: usize = 6;
const PLAIN_VARIABLES: &[&str] = &["HOME", "HOSTNAME", "LANG", "PATH", "PWD", "TMPDIR", "TZ", "USER"];
const PLACE_WORDS: &[&str] = &["dir", "directory", "file", "folder", "home", "path", "root", "workspace"];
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
pub const REDACTED: &str = "[redacted]";

/// Each secret, with the text that stands in for it.
#[derive(Clone, Debug, Default)]
pub struct Secrets(pub BTreeMap<String, String>);

impl Secrets {
    pub fn add(&mut self, value: &str) {
        self.add_as(value, REDACTED);
    }

    fn add_as(&mut self, value: &str, label: &str) {
        // A token is echoed without its `Bearer`, a key file line by line, and a login or a key file in its parts.
        let scheme = |(scheme, _): &(&str, &str)| ["basic", "bearer", "token"].contains(&&*scheme.to_lowercase());
        let value = value.split_once(' ').filter(scheme).map_or(value, |(_, token)| token);
        let password = value
            .split_once(':')
            .map(|(_, password)| password)
            .filter(|rest| rest.len() >= SHORTEST_VARIABLE && !rest.starts_with('/'));
        let settings = value.split([';', '\n', ' ']).filter_map(|setting| setting.split_once('='));
        let settings =
            settings.filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value.trim().trim_matches(['"', '\'']));
        for part in
            value.lines().chain(password).chain(settings).map(str::trim).filter(|part| part.len() >= SHORTEST_SECRET)
        {
            self.0.entry(part.to_owned()).or_insert_with(|| label.to_owned());
        }
        self.add_from_url(value);
        serde_json::from_str(value).into_iter().for_each(|data| self.add_from_params(&data));
    }

    /// Any variable may be a secret. Its name stands in for it, so that a message with a host in it still helps.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        let names_a_place = words(name).iter().any(|word| PLACE_WORDS.contains(&&**word));
        let is_plain =
            PLAIN_VARIABLES.contains(&name) || (names_a_place && value.starts_with('/') && !is_secret_name(name));
        if !is_plain && (value.len() >= SHORTEST_VARIABLE || is_secret_name(name)) {
            self.add_as(value, &format!("${{{name}}}"));
        }
    }

    /// A header or a variable for a child. Tokens are also kept under names that do not say so.
    pub fn add_from_setting(&mut self, name: &str, value: &str) {
        self.add_if_named_like_one(name, value);
        if !value.starts_with('/') && !value.contains("://") {
            let pieces = value.split(|c: char| c.is_whitespace() || "\"',;:{}".contains(c));
            pieces.filter(|piece| looks_random(piece)).for_each(|piece| self.add(piece));
        }
    }

    pub fn add_if_named_like_one(&mut self, name: &str, value: &str) {
        if is_secret_name(name) {
            self.add(value);
            value.split("; ").filter_map(|cookie| cookie.split_once('=')).for_each(|(_, value)| self.add(value));
        } else {
            self.add_from_url(value);
        }
    }

    /// The password and credential-like query values of a URL.
    pub fn add_from_url(&mut self, text: &str) {
        let Some(url) = text.contains("://").then(|| url::Url::parse(text).ok()).flatten() else { return };
        let userinfo = url.password().unwrap_or(if url.scheme() == "nats" { url.username() } else { "" });
        let query = url.query_pairs().filter(|(name, _)| is_secret_name(name) || name == "key").map(|(_, value)| value);
        for value in query.chain([percent_decode_str(userinfo).decode_utf8_lossy()]) {
            if value.len() >= SHORTEST_SECRET {
                self.0.entry(value.into_owned()).or_insert_with(|| REDACTED.to_owned());
            }
        }
    }

    /// Hosted MCP servers often have the token in their URL's path.
    pub fn add_from_path(&mut self, url: &str) {
        url.split(['/', '?']).skip(3).filter(|segment| looks_random(segment)).for_each(|segment| self.add(segment));
    }

    /// `--token X`, `--token=X`, `TOKEN=X`, `Authorization: X`, and URLs.
    pub fn add_from_arguments(&mut self, arguments: &[String]) {
        for (index, argument) in arguments.iter().enumerate() {
            self.add_from_url(argument);
            if !argument.contains(['/', ' ', '=']) && looks_random(argument) {
                self.add(argument);
            }
            if let Some((name, value)) = argument.split_once(['=', ':']) {
                if !name.contains([' ', '/']) {
                    self.add_if_named_like_one(name, value.trim());
                }
            } else if let Some(value) = arguments.get(index + 1).filter(|next| !next.starts_with('-'))
                && argument.starts_with('-')
            {
                self.add_if_named_like_one(argument, value);
            }
        }
    }

    pub fn add_from_params(&mut self, params: &Value) {
        match params {
            Value::Object(fields) => fields.iter().for_each(|(name, value)| match value {
                Value::String(text) if is_credential_field(name) => self.add(text),
                Value::String(text) => self.add_from_url(text),
                Value::Number(number) if is_credential_field(name) => self.add(&number.to_string()),
                nested => self.add_from_params(nested),
            }),
            Value::Array(items) => items.iter().for_each(|item| self.add_from_params(item)),
            _ => {}
        }
    }
}

fn looks_random(text: &str) -> bool {
    let is_mixed = |run: &str| run.contains(char::is_numeric) && run.contains(char::is_alphabetic);
    text.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| run.len() >= 16 && is_mixed(run))
}

/// These make a following "key" or "token" a credential.
pub const OF_ACCESS: &[&str] = &[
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

/// Among parameters and outputs, most keys and some tokens merely name a thing or a page.
pub fn is_credential_field(name: &str) -> bool {
    let words = words(name);
    let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
    is_secret_name(name)
        && !has(&["continuation", "cursor", "next", "page", "pagination"])
        && (!has(&["key"]) || has(OF_ACCESS))
}

/// Whether a header, variable or flag with this name holds a credential.
pub fn is_secret_name(name: &str) -> bool {
    let words = words(name);
    let says_where_or_which = |word: &String| {
        ["dir", "file", "id", "method", "mode", "name", "path", "type", "url", "user", "username"].contains(&&**word)
    };
    if words.last().is_none_or(says_where_or_which) {
        return false;
    }
    let is_lookup_key = ["cache", "issue", "partition", "primary", "project", "sort"].contains(&&*words[0]);
    let ends_like_one = |word: &String| ["password", "secret", "token"].iter().any(|end| word.ends_with(end));
    words.iter().any(|word| SECRET_WORDS.contains(&&**word) || ends_like_one(word))
        || (words.len() > 1 && words.iter().any(|word| word == "key") && !is_lookup_key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_other_names() {
        for name in ["Authorization", "X-Api-Key", "apiKey", "GITHUB_TOKEN", "--db-password", "PGPASSWORD", "Cookie"] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in ["Accept", "key", "author", "max_tokens", "TOKEN_FILE", "project_key", "AUTH_MODE", ""] {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn a_key_among_parameters_is_usually_an_id() {
        assert_eq!(
            ["document_key", "page_token", "api_key", "password"].map(is_credential_field),
            [false, false, true, true]
        );
    }

    #[test]
    fn the_parts_of_a_secret_are_secrets_too() {
        let mut secrets = Secrets::default();
        for value in
            ["admin:part-one", "{\n  \"api_key\": \"part-two\"\n}", "Host=db;Password=part-three", "q8${part-four"]
        {
            secrets.add_variable("X", value);
        }
        secrets.add_from_params(&serde_json::json!({"password": 98_765_432}));
        secrets.add_from_setting("NOTION", r#"{"X": "ntn_0123456789abcdefghij"}"#);
        for part in ["part-one", "part-two", "part-three", "q8${part-four", "98765432", "ntn_0123456789abcdefghij"] {
            assert!(secrets.0.contains_key(part), "{part}");
        }
    }

    #[test]
    fn secrets_are_found_in_arguments_and_urls() {
        let arguments = ["serve", "--token", "tok-1", "--api-key=key-2", "postgres://u:p%40ss-3@db/x?sslmode=require"];
        let mut secrets = Secrets::default();
        secrets.add_from_arguments(&arguments.map(String::from));
        secrets.add_from_arguments(&["--header".into(), "Authorization: Bearer tok-4".into()]);
        assert_eq!(secrets.0.keys().collect::<Vec<_>>(), ["key-2", "p@ss-3", "tok-1", "tok-4"]);
    }
}
