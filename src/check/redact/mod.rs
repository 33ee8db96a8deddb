//! Removes secrets from text and JSON before they are stored, published or shown.
//!
//! Skills echo credentials in their errors, replies and declarations. The [`Redactor`] searches for
//! the secrets that it has been told of, in each encoding that a skill may use. Deciding which
//! values of the config are secrets is the job of `model::secrets`.

mod encodings;
mod matcher;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::{Arc, PoisonError, RwLock};

use serde_json::{Map, Value, json};

use crate::model::{ListedSkill, REDACTED, Secrets, is_credential_field};
use crate::text::{count, one_line};
use matcher::SecretMatcher;

const MAX_PREVIEW_CHARS: usize = 80;
const MAX_DIAGNOSTIC_CHARS: usize = 1000;
/// How many tokens are still redacted after their last use, because a skill may echo an old one.
const MAX_RETIRED_TOKENS: usize = 64;

/// Replaces known secrets with labels. Clones are cheap, and share the tokens that any of them
/// learns.
#[derive(Clone, Debug, Default)]
pub struct Redactor {
    /// Finds the secrets from the user's files and environment.
    configured: Arc<SecretMatcher>,
    /// Finds the same, and also the values of variables that are not secret.
    configured_and_variables: Arc<SecretMatcher>,
    issued: Arc<RwLock<IssuedTokens>>,
}

/// Tokens that were obtained while running, such as OAuth access tokens.
#[derive(Debug, Default)]
struct IssuedTokens {
    /// The newest is first. A token is in use while a [`TokenGuard`] shares its `Arc`.
    tokens: VecDeque<Arc<str>>,
    matcher: SecretMatcher,
}

impl IssuedTokens {
    /// Forgets the oldest tokens that are out of use, and rebuilds the matcher from the others.
    fn prune_and_rebuild(&mut self) {
        let mut retired = 0;
        self.tokens.retain(|token| {
            let is_in_use = Arc::strong_count(token) > 1;
            if !is_in_use {
                retired += 1;
            }
            is_in_use || retired <= MAX_RETIRED_TOKENS
        });
        let mut secrets = Secrets::default();
        for token in &self.tokens {
            secrets.add(token);
        }
        self.matcher = SecretMatcher::new(&secrets.labels);
    }
}

/// Keeps a token from [`Redactor::learn_token`] redacted for at least as long as it is held.
#[must_use]
pub struct TokenGuard {
    _token: Arc<str>,
}

impl Redactor {
    /// A redactor for the secrets of a config. It knows no issued tokens yet.
    pub fn new(secrets: &Secrets) -> Self {
        let configured = Arc::new(SecretMatcher::new(&secrets.labels));
        let configured_and_variables = if secrets.plain_variables.is_empty() {
            configured.clone()
        } else {
            let labels = secrets.plain_variables.iter().chain(&secrets.labels);
            Arc::new(SecretMatcher::new(labels))
        };
        Self {
            configured,
            configured_and_variables,
            issued: Arc::default(),
        }
    }

    /// A copy that knows every token that `other` has learned or will learn, in place of its own.
    /// A reload uses this, because tokens outlive the config under which they were issued.
    #[must_use]
    pub fn sharing_tokens_with(&self, other: &Self) -> Self {
        Self {
            issued: other.issued.clone(),
            ..self.clone()
        }
    }

    /// A copy that also replaces the value of an ordinary variable, such as `STAGE`, with its name.
    /// Drift detection uses this, so that one pin holds in every environment where it is checked.
    #[must_use]
    pub fn with_variable_names(&self) -> Self {
        Self {
            configured: self.configured_and_variables.clone(),
            ..self.clone()
        }
    }

    /// Starts to redact a token that was obtained while running. Hold the guard while it is in use.
    pub fn learn_token(&self, token: &str) -> TokenGuard {
        let mut issued = self.issued.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = issued.tokens.iter().find(|known| known.as_ref() == token) {
            return TokenGuard {
                _token: known.clone(),
            };
        }
        let token = Arc::<str>::from(token);
        issued.tokens.push_front(token.clone());
        issued.prune_and_rebuild();
        TokenGuard { _token: token }
    }

    /// Whether there is nothing to search for.
    pub fn knows_no_secrets(&self) -> bool {
        let issued = self.issued.read().unwrap_or_else(PoisonError::into_inner);
        self.configured.is_empty() && issued.matcher.is_empty()
    }

    /// Whether `text` contains a known secret, in any encoding.
    pub fn finds_secret_in(&self, text: &str) -> bool {
        let issued = self.issued.read().unwrap_or_else(PoisonError::into_inner);
        issued.matcher.is_match(text) || self.configured.is_match(text)
    }

    /// `text` with each secret replaced by its label. The result is borrowed only if it had none.
    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let issued = self.issued.read().unwrap_or_else(PoisonError::into_inner);
        match issued.matcher.replace_all(text) {
            Cow::Borrowed(text) => self.configured.replace_all(text),
            Cow::Owned(text) => Cow::Owned(self.configured.replace_all(&text).into_owned()),
        }
    }

    /// `text` redacted, and then cut to one line that is safe for a terminal, a header or a log.
    pub fn line(&self, text: &str, max_chars: usize) -> String {
        one_line(&self.text(text), max_chars)
    }

    /// A [`line`](Self::line) for a message about the user's files or a source's listing, either of
    /// which it may quote.
    pub fn diagnostic(&self, message: &str) -> String {
        self.line(message, MAX_DIAGNOSTIC_CHARS)
    }

    /// A copy of `value` with the secrets removed from its strings, numbers and keys.
    pub fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Number(number) => match self.text(&number.to_string()) {
                Cow::Owned(redacted) => redacted.into(),
                Cow::Borrowed(_) => value.clone(),
            },
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(key, value)| (self.text(key).into_owned(), self.field(key, value)))
                .collect(),
            Value::Null | Value::Bool(_) => value.clone(),
        }
    }

    /// Whether [`Self::value`] would remove anything. Asking is far cheaper than copying.
    pub fn would_change(&self, value: &Value) -> bool {
        let issued = self.issued.read().unwrap_or_else(PoisonError::into_inner);
        if issued.matcher.is_empty() && self.configured.is_empty() {
            return holds_secret(value, None);
        }
        let is_secret =
            |text: &str| issued.matcher.is_match(text) || self.configured.is_match(text);
        holds_secret(value, Some(&is_secret))
    }

    /// Redacts the value of an object's field. A skill may return credentials that we never gave it
    /// and so cannot search for. Those are recognized by the name of their field.
    fn field(&self, key: &str, value: &Value) -> Value {
        match self.value(value) {
            Value::String(text)
                if is_credential_field(key) && !text.is_empty() && *value == text =>
            {
                REDACTED.into()
            }
            redacted => redacted,
        }
    }

    /// Redacts the values of a tool's annotations or metadata. Their names stay as they are.
    pub fn attributes<'a>(
        &self,
        attributes: impl IntoIterator<Item = (&'a String, &'a Value)>,
    ) -> Map<String, Value> {
        attributes
            .into_iter()
            .map(|(name, value)| (name.clone(), self.value(value)))
            .collect()
    }

    /// Makes a tool's declaration safe to store or to share with other nodes.
    ///
    /// A server may put its own key in a description or a default value. Skills are rebuilt from
    /// stored declarations, so a label in place of the secret would be sent as if it were the real
    /// value. Such a tool therefore keeps only its name, and waits for the next listing.
    pub fn withhold_if_secret(&self, tool: &mut ListedSkill) {
        if self.finds_secret_in(&json!(tool).to_string()) {
            *tool = ListedSkill {
                name: std::mem::take(&mut tool.name),
                is_withheld: true,
                ..ListedSkill::default()
            };
        }
    }

    /// Shows a value that a message is about. An object or an array holds more than the message
    /// needs to reveal, so only its size is given.
    pub fn summarize(&self, value: &Value) -> String {
        match value {
            Value::Object(fields) if !fields.is_empty() => {
                format!("{{{}}}", count(fields.len(), "field"))
            }
            Value::Array(items) if !items.is_empty() => format!("[{}]", count(items.len(), "item")),
            plain => self.preview(plain),
        }
    }

    /// The start of a value's redacted JSON, for a message.
    pub fn preview(&self, value: &Value) -> String {
        self.line(&self.value(value).to_string(), MAX_PREVIEW_CHARS)
    }
}

/// Whether `value` has a filled credential field, or any text for which `is_secret` holds.
fn holds_secret(value: &Value, is_secret: Option<&dyn Fn(&str) -> bool>) -> bool {
    match value {
        Value::String(text) => is_secret.is_some_and(|test| test(text)),
        Value::Number(number) => is_secret.is_some_and(|test| test(&number.to_string())),
        Value::Array(items) => items.iter().any(|item| holds_secret(item, is_secret)),
        Value::Object(fields) => fields.iter().any(|(key, value)| {
            let is_text = value.as_str().is_some_and(|text| !text.is_empty());
            (is_text && is_credential_field(key))
                || is_secret.is_some_and(|test| test(key))
                || holds_secret(value, is_secret)
        }),
        Value::Null | Value::Bool(_) => false,
    }
}
