//! Reads the schemas of an unmarked skill. A parameter often shows what the description leaves out:
//! a switch that clears a log, a choice of actions, or a file to write.

use serde_json::Value;

use super::Doubt;
use super::vocabulary::{EXAMINES, READS, REPORTS, WordList, may_change, surely_changes};
use crate::config::import::risk::is_destination;
use crate::model::{ListedSkill, is_credential_field};
use crate::text::words;

/// These choose what a skill does.
const SELECTORS: WordList = WordList("action actions do op operation operations subcommand verb");
/// These may do so too, or only how it does it.
const WEAK_SELECTORS: WordList = WordList("http_method method mode");
/// A skill with one of these passes calls on to something else.
const RELAYED: WordList = WordList("args arguments argv extra_args tool_args tool_arguments");
/// Only a skill that changes something has a use for these.
const SAFEGUARDS: WordList = WordList(
    "auto_ack confirm confirmation consumer dry_run dryrun idempotency no_ack overwrite peek \
     recipient recipients visibility_timeout",
);
const WAITING: WordList = WordList("block_ms blocking follow long_poll wait watch");
/// Switches that begin with a verb of change, but change only the answer.
const HARMLESS_SWITCHES: WordList = WordList(
    "clean compact complete decode embed follow hide open render resize resolve return select split trim \
     truncate verify",
);
/// Names for something to store or to send.
const PAYLOADS: WordList = WordList(
    "amount body comment content contents data enabled message payload quantity state text \
     value values",
);
/// The last words of names that point at something that exists.
const REFERENCES: WordList = WordList(
    "device dir directory file filename filepath files folder id ids key name path paths range \
     selector sheet",
);
/// Names for the value that a pure function works on.
const OPERANDS: WordList = WordList(
    "color content data date datetime expression input json number string text time timestamp url value",
);

/// Every property of an input schema, at any depth.
pub(super) struct DeclaredParams<'a>(pub Vec<DeclaredParam<'a>>);

/// One property of a schema.
pub(super) struct DeclaredParam<'a> {
    name: &'a str,
    pub words: Vec<String>,
    schema: &'a Value,
    /// The whole schema, in which references are looked up.
    root: &'a Value,
    is_required: bool,
}

impl<'a> DeclaredParams<'a> {
    pub(super) fn of(listed: &'a ListedSkill) -> Self {
        Self(properties_in(listed.input_schema.as_deref()))
    }

    /// Looks for harm in each parameter. Optional ones count too, as a probe may fill them in.
    pub(super) fn check(&self) -> Result<(), Doubt> {
        self.0.iter().try_for_each(DeclaredParam::check)
    }

    pub(super) fn has_required(&self) -> bool {
        self.0.iter().any(|param| param.is_required)
    }

    /// Whether it must be given something that it might store or send.
    pub(super) fn takes_payload(&self) -> bool {
        let is_payload = |param: &DeclaredParam| PAYLOADS.has(&param.words.join("_"));
        self.0.iter().any(|it| it.is_required && is_payload(it))
    }

    /// Whether it takes what its name ends in, as a `status` that sets one does.
    pub(super) fn has_one_named(&self, word: &str) -> bool {
        REPORTS.has(word) && self.0.iter().any(|param| param.words == [word])
    }

    /// Whether it works on a value that it is given, and points at nothing that it could alter.
    pub(super) fn are_plain_values(&self) -> bool {
        let ends_in = |list: WordList| {
            self.0
                .iter()
                .any(|param| param.words.last().is_some_and(|last| list.has(last)))
        };
        ends_in(OPERANDS) && !ends_in(REFERENCES)
    }
}

impl<'a> DeclaredParam<'a> {
    pub(super) fn description(&self) -> &'a str {
        self.schema["description"].as_str().unwrap_or_default()
    }

    /// Whether it may be any text.
    pub(super) fn is_free(&self) -> bool {
        self.choices().is_empty() && !self.has_type(&["boolean", "integer", "number"])
    }

    fn check(&self) -> Result<(), Doubt> {
        let name = self.words.join("_");
        let choices: Vec<_> = self.choices().into_iter().map(words).collect();
        if SELECTORS.has(&name) {
            let reads = |choice: &Vec<String>| {
                [READS, EXAMINES, REPORTS]
                    .iter()
                    .any(|it| it.is_among(choice))
                    && !choice.iter().any(|word| may_change(word))
            };
            if choices.is_empty() || !choices.iter().all(reads) {
                return Err(Doubt::Changes);
            }
        }
        if WEAK_SELECTORS.has(&name) {
            let acts = |word: &String| surely_changes(word) || WordList("post set").has(word);
            let is_any_method = choices.is_empty() && name != "mode";
            if is_any_method || choices.iter().flatten().any(acts) {
                return Err(Doubt::Changes);
            }
        }
        if RELAYED.has(&name) {
            return Err(Doubt::FreeCommand);
        }
        if name == "prompt" && self.is_required {
            return Err(Doubt::Costs);
        }
        if self.waits() {
            return Err(Doubt::Waits);
        }
        if SAFEGUARDS.is_among(&self.words) || self.may_choose_a_file() || self.switches_a_change()
        {
            return Err(Doubt::Changes);
        }
        Ok(())
    }

    /// Whether it names a file to write. A probe leaves out an optional one, which is enough only
    /// if the result is then returned.
    fn may_choose_a_file(&self) -> bool {
        let is_returned =
            WordList("inline response returned returning").is_among(&words(self.description()));
        is_destination(self.name, self.description()) && (self.is_required || !is_returned)
    }

    fn waits(&self) -> bool {
        let description = words(self.description());
        let waits_for_news = WordList("block wait").is_among(&description)
            && WordList("arrive event events logs message messages new output until")
                .is_among(&description);
        (WAITING.is_among(&self.words)
            && !WordList("links redirects symlinks").is_among(&self.words))
            || (waits_for_news && WordList("block timeout").is_among(&self.words))
    }

    /// Whether it is like `clear` or `mark_as_read`, or is described so.
    fn switches_a_change(&self) -> bool {
        if !self.has_type(&["boolean"]) {
            return false;
        }
        let first_verb = |words: Vec<String>| {
            let lead_in = WordList("also and auto force if should to true whether");
            words.into_iter().find(|word| !lead_in.has(word))
        };
        let is_named_so = first_verb(self.words.clone()).is_some_and(|verb| {
            (surely_changes(&verb) || WordList("archive mark record set store").has(&verb))
                && (!HARMLESS_SWITCHES.has(&verb) || self.words[0] == "auto")
                && !(verb == "refresh" && self.schema["default"] != true)
        });
        let is_described_so = first_verb(words(self.description())).is_some_and(|verb| {
            WordList("clear create delete mark save send write").has(verb.trim_end_matches('s'))
        });
        is_named_so || is_described_so
    }

    /// Its schema, with those of its alternatives, its items and what they refer to.
    fn variants(&self) -> Vec<&'a Value> {
        let mut variants = vec![self.schema, &self.schema["items"]];
        for keyword in ["allOf", "anyOf", "oneOf"] {
            variants.extend(self.schema[keyword].as_array().into_iter().flatten());
        }
        let target = |schema: &Value| {
            self.root
                .pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
        };
        let targets: Vec<_> = variants.iter().filter_map(|it| target(it)).collect();
        variants.extend(targets);
        variants
    }

    fn choices(&self) -> Vec<&'a str> {
        let mut choices = Vec::new();
        for schema in self.variants() {
            let listed = schema["enum"].as_array().into_iter().flatten();
            choices.extend(listed.chain([&schema["const"]]).filter_map(Value::as_str));
        }
        choices
    }

    fn has_type(&self, types: &[&str]) -> bool {
        let is_wanted = |name: &Value| name.as_str().is_some_and(|name| types.contains(&name));
        self.variants().iter().any(|schema| {
            let several = schema["type"].as_array().into_iter().flatten();
            several.chain([&schema["type"]]).any(is_wanted)
        })
    }
}

/// Whether a tool's output schema has a field for a credential. The importer of OpenAPI has already
/// looked for one in an operation's.
pub(super) fn returns_credential(listed: &ListedSkill) -> bool {
    listed.operation.is_none()
        && properties_in(listed.output_schema.as_deref())
            .iter()
            .any(|field| field.is_free() && is_credential_field(field.name))
}

/// The properties of `root` and of every schema in it. Definitions are visited where they stand, so
/// no reference has to be followed.
fn properties_in(root: Option<&Value>) -> Vec<DeclaredParam<'_>> {
    let mut found = Vec::new();
    let Some(root) = root else {
        return found;
    };
    let mut unvisited = vec![root];
    while let Some(value) = unvisited.pop() {
        unvisited.extend(value.as_array().into_iter().flatten());
        for (keyword, inner) in value.as_object().into_iter().flatten() {
            if keyword != "properties" {
                unvisited.push(inner);
                continue;
            }
            let required = value["required"].as_array();
            for (name, schema) in inner.as_object().into_iter().flatten() {
                found.push(DeclaredParam {
                    name,
                    words: words(name),
                    schema,
                    root,
                    is_required: required.is_some_and(|all| all.iter().any(|it| it == name)),
                });
                unvisited.push(schema);
            }
        }
    }
    found
}
