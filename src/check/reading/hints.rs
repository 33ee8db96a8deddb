//! Guesses what kind of data a skill returns, from its name and the parameters of the call.
//!
//! "Connection refused" is an error from `get_weather`, but may be data from `search_logs` or
//! `read_file`. The detectors use these hints to lower their confidence for such skills. This file
//! decides nothing about a reply by itself.

use std::cell::OnceCell;

use serde_json::Value;

use super::openings::mentions_failure;
use crate::model::schema::children;
use crate::model::{Call, Skill};
use crate::text::words;

/// A skill with one of these words in its name reports the errors of other things.
const ERROR_REPORTING_WORDS: &[&str] = &[
    "alert",
    "attempt",
    "audit",
    "build",
    "compile",
    "console",
    "crash",
    "delivery",
    "deployment",
    "diagnostic",
    "echo",
    "error",
    "event",
    "exception",
    "execution",
    "explain",
    "incident",
    "issue",
    "job",
    "lint",
    "log",
    "pipeline",
    "pytest",
    "stderr",
    "task",
    "test",
    "trace",
    "typecheck",
    "translate",
    "validate",
    "verify",
    "workflow",
];
/// A skill with one of these words in its name returns whatever is in the file or page that the
/// caller names, or whatever the caller's command prints.
const CONTENT_WORDS: &[&str] = &[
    "bash",
    "card",
    "cat",
    "code",
    "command",
    "convert",
    "comment",
    "doc",
    "document",
    "errno",
    "exec",
    "file",
    "grep",
    "message",
    "note",
    "paper",
    "python",
    "script",
    "shell",
    "tail",
    "terminal",
    "transcribe",
    "transcript",
];
/// These words cancel [`CONTENT_WORDS`]: `send_message` and `list_files` return no content.
const NOT_CONTENT_WORDS: &[&str] = &[
    "create", "list", "post", "search", "send", "upload", "write",
];
/// A skill with one of these words in its name is a health check.
const HEALTH_WORDS: &[&str] = &[
    "alive",
    "connection",
    "connectivity",
    "health",
    "healthcheck",
    "healthz",
    "heartbeat",
    "liveness",
    "livez",
    "ping",
    "readiness",
    "ready",
    "readyz",
];
/// Together with "status", these words also make a health check, as in `server_status`.
const OWN_SERVICE_WORDS: &[&str] = &[
    "api", "backend", "database", "db", "server", "service", "system",
];
/// A shorter parameter may turn up in a reply by chance, so it is not taken for an echo.
pub(crate) const MIN_ECHO_BYTES: usize = 4;
/// A parameter up to this long, such as "failed", is too short to be the text of an error.
const MAX_SINGLE_WORD_BYTES: usize = 8;

/// What a skill's name and one call's parameters suggest about the reply.
pub(crate) struct SkillHints<'a> {
    skill: &'a Skill,
    params: &'a Value,
    /// Computed on first use, because only a reply that looks like an error needs it.
    name_words: OnceCell<Vec<String>>,
}

impl<'a> SkillHints<'a> {
    pub(crate) fn new(skill: &'a Skill, params: &'a Value) -> Self {
        Self {
            skill,
            params,
            name_words: OnceCell::new(),
        }
    }

    /// The words of the skill's name, and of the MCP tool or the end of the URL that it calls.
    fn name_words(&self) -> &[String] {
        self.name_words.get_or_init(|| {
            let called = match &self.skill.call {
                Some(Call::Http(http)) => last_path_segment(&http.url),
                Some(Call::Mcp { tool, .. }) => tool,
                _ => "",
            };
            [words(self.skill.short_name()), words(called)].concat()
        })
    }

    /// Whether the name has one of the `wanted` words, or its plural.
    fn name_has_any(&self, wanted: &[&str]) -> bool {
        let is_wanted = |word: &str| wanted.contains(&word);
        self.name_words()
            .iter()
            .any(|word| is_wanted(word) || word.strip_suffix('s').is_some_and(is_wanted))
    }

    /// The parameters that are strings, without those inside arrays and objects.
    fn string_params(&self) -> impl Iterator<Item = &'a str> {
        children(self.params).filter_map(Value::as_str)
    }

    /// Whether `line` only says that the thing in the skill's name was not found, as "note not
    /// found" does from `get_note`.
    pub(crate) fn says_own_resource_not_found(&self, line: &str) -> bool {
        line.trim_end_matches('.')
            .strip_suffix(" not found")
            .is_some_and(|resource| self.name_has_any(&[resource]))
    }

    /// Whether the skill's data is apt to hold errors, as that of a log search or a linter is.
    pub(crate) fn returns_errors_as_data(&self) -> bool {
        (self.name_has_any(ERROR_REPORTING_WORDS) && !self.is_health_check())
            || self.fetches_content()
    }

    /// Whether the skill's data is content that the caller chose, and so can be anything at all.
    pub(crate) fn fetches_content(&self) -> bool {
        self.name_has_any(CONTENT_WORDS)
            && !self.name_has_any(NOT_CONTENT_WORDS)
            && self.has_identifying_param()
    }

    /// Whether a parameter names a JSON file, whose content may have any fields.
    pub(crate) fn reads_json_file(&self) -> bool {
        self.string_params().any(|path| path.ends_with(".json"))
    }

    /// Whether the skill reports on the health of its own service. One that is told what to look at
    /// reports on something else, which may be down while the skill works.
    pub(crate) fn is_health_check(&self) -> bool {
        let is_generic = |word: &String| ["check", "get", "status"].contains(&word.as_str());
        let reports_own_status = self.name_has_any(&["status"])
            && (self.name_has_any(OWN_SERVICE_WORDS) || self.name_words().iter().all(is_generic));
        (self.name_has_any(HEALTH_WORDS) || reports_own_status) && !self.has_identifying_param()
    }

    /// Whether a parameter says which thing the call is about, unlike a limit or a flag.
    pub(crate) fn has_identifying_param(&self) -> bool {
        let Value::Object(params) = self.params else {
            return false;
        };
        params.iter().any(|(key, value)| {
            value.is_string()
                || value.is_array()
                || key == "code"
                || key.to_lowercase().ends_with("id")
        })
    }

    /// Whether a field of the reply only repeats a parameter, by its name or by its value.
    pub(crate) fn echoes_param(&self, key: &str, value: &Value) -> bool {
        (!value.is_object() && self.params.get(key).is_some())
            || (value.is_string() && children(self.params).any(|sent| sent == value))
    }

    /// `text` in lower case, with an `x` for each parameter that it quotes. Those are the caller's
    /// words, and say nothing about the skill.
    pub(crate) fn lowercase_without_params(&self, text: &str) -> String {
        let mut text = text.to_lowercase();
        for param in children(self.params) {
            let values = std::iter::once(param).chain(children(param));
            for sent in values.filter_map(Value::as_str) {
                // One plain word, such as the level "error", may well be the skill's own too.
                let is_plain_word = || sent.bytes().all(|byte| byte.is_ascii_alphabetic());
                if (MIN_ECHO_BYTES..=text.len()).contains(&sent.len()) && !is_plain_word() {
                    text = text.replace(&sent.to_lowercase(), "x");
                }
            }
        }
        text
    }

    /// Whether the caller asked for errors, or sent the code or the text of one, as to a
    /// translator. An error in the reply is then to be expected.
    pub(crate) fn params_mention_error(&self) -> bool {
        let is_about_error = |text: &str| {
            let is_phrase = text.len() > MAX_SINGLE_WORD_BYTES && !text.contains("://");
            text.eq_ignore_ascii_case("error") || (is_phrase && mentions_failure(text))
        };
        self.params["code"].is_number() || self.string_params().any(is_about_error)
    }
}

fn last_path_segment(url: &str) -> &str {
    let without_query = url.split(['?', '#']).next().unwrap_or_default();
    // The first three parts of `https://host/path` are not in the path.
    let segments = without_query.split('/').skip(3);
    segments
        .filter(|segment| !segment.is_empty())
        .last()
        .unwrap_or_default()
}
