//! Guesses whether a tool changes something although it is marked read-only.
//!
//! Authors give that mark to whatever destroys nothing, such as opening a tab or saving a
//! screenshot. An agent does that once, but a probe does it hundreds of times a day. Only plain
//! signs may count here, as they overrule the author.

use serde_json::Value;

use super::phrases::{first_opening, has_any, is_in, starts_with_any};
use super::verbs::READING_VERBS;
use crate::model::ListedSkill;
use crate::text::words;

/// Verbs that change something whatever their object is.
const CHANGING_VERBS: &[&str] = &[
    "annotate",
    "click",
    "close",
    "create",
    "delete",
    "drag",
    "hide",
    "highlight",
    "hover",
    "install",
    "kill",
    "launch",
    "navigate",
    "remove",
    "rename",
    "resize",
    "restart",
    "save",
    "scroll",
    "start",
    "stop",
    "upload",
    "write",
];
/// Verbs that change something only when their object is one of [`SCREEN_THINGS`]. `open_nodes` and
/// `select_rows` only read.
const SCREEN_VERBS: &[&str] = &["focus", "go", "new", "open", "reload", "select", "switch"];
const SCREEN_THINGS: &[&str] = &["browser", "page", "tab", "window"];
const SAVING_WORDS: &[&str] = &[
    "save", "saved", "saves", "saving", "write", "writes", "written",
];
const PLACE_WORDS: &[&str] = &[
    "dir",
    "directory",
    "file",
    "filename",
    "filepath",
    "folder",
    "path",
];
const DESTINATION_WORDS: &[&str] = &[
    "dest",
    "destination",
    "download",
    "export",
    "out",
    "output",
    "save",
];

/// What a tool seems to do besides reading, in words that follow "it". OpenAPI operations and
/// SKILL.md files are not judged.
pub(crate) fn side_effect_of(listed: &ListedSkill) -> Option<&'static str> {
    if listed.operation.is_some() || listed.document.is_some() {
        return None;
    }
    let name = words(&listed.name);
    // A name may start with its product's, so its verb is the first word that is one.
    let is_verb = |word: &String| {
        [READING_VERBS, CHANGING_VERBS, SCREEN_VERBS]
            .iter()
            .any(|verbs| is_in(word, verbs))
    };
    let changes = |verb: &String, phrase: &[String]| {
        is_in(verb, CHANGING_VERBS) || (is_in(verb, SCREEN_VERBS) && has_any(phrase, SCREEN_THINGS))
    };
    let verb = name.iter().find(|word| is_verb(word));
    // Later lines of a tool's description are advice, such as "Create a session first".
    let opening = first_opening(listed);
    let described_verb = opening
        .first()
        .map(|verb| verb.strip_suffix('s').unwrap_or(verb).to_owned());
    let is_named_a_reader = verb.is_some_and(|verb| is_in(verb, READING_VERBS));
    let takes_screenshot = has_any(&name, &["screenshot"]) && !is_named_a_reader;

    let is_named_as_change = verb.is_some_and(|verb| changes(verb, &name));
    // A reading verb in the name outweighs the description, unless that speaks of saving.
    let is_described_as_change = described_verb
        .is_some_and(|verb| changes(&verb, &opening) && (!is_named_a_reader || verb == "save"));

    if takes_screenshot || always_saves(listed) {
        Some("seems to save a file at each call")
    } else if is_named_as_change || is_described_as_change {
        Some("sounds like an action")
    } else if name.windows(2).any(|pair| pair == ["wait", "for"]) {
        // What it waits for never comes from a probe, and it may record the page while it does.
        Some("waits for another tool's action")
    } else {
        None
    }
}

/// Whether a parameter, by its name and its description, is a file or folder that the tool will
/// write to.
pub fn is_destination(name: &str, description: &str) -> bool {
    let name = words(name);
    let description = words(description);
    // "The file to save to" and "Saves it to a file" say so, and "A saved file to read" does not.
    let says_so = description.iter().enumerate().any(|(index, word)| {
        let before = &description[..index];
        let after = &description[index + 1..];
        let is_a_verb =
            !["saved", "written"].contains(&word.as_str()) || has_any(before, &["be", "is", "are"]);
        is_in(word, SAVING_WORDS)
            && is_a_verb
            && (has_any(before, &["to", "where"]) || has_any(after, &["to", "into"]))
    });
    let is_a_place = has_any(&name, PLACE_WORDS);
    (is_a_place && (says_so || has_any(&name, DESTINATION_WORDS)))
        || (has_any(&name, DESTINATION_WORDS) && has_any(&description, PLACE_WORDS))
        || starts_with_any(&name, &["save", "outfile"])
}

/// Whether it has a destination that must be given, or that it chooses itself when none is.
fn always_saves(listed: &ListedSkill) -> bool {
    let Some(schema) = listed.input_schema.as_deref() else {
        return false;
    };
    let is_required = |name: &str| {
        schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&name.into()))
    };
    schema["properties"]
        .as_object()
        .into_iter()
        .flatten()
        .any(|(name, property)| {
            let description = property["description"].as_str().unwrap_or_default();
            let has_default = property["default"]
                .as_str()
                .is_some_and(|path| !path.is_empty())
                || property["default"] == Value::Bool(true)
                || description.split(". ").any(states_a_default_file);
            is_destination(name, description) && (is_required(name) || has_default)
        })
}

/// Whether a sentence says that a file is written even when the parameter is left out.
fn states_a_default_file(sentence: &str) -> bool {
    let words = words(sentence);
    let is_about_absence =
        has_any(&words, &["if", "when"]) && has_any(&words, &["not", "omitted", "unset", "empty"]);
    let is_returned = has_any(
        &words,
        &[
            "inline", "none", "response", "returned", "returns", "stdout",
        ],
    );
    !is_returned
        && (has_any(&words, &["default", "defaults"])
            || (is_about_absence && has_any(&words, SAVING_WORDS)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tool(name: &str, description: &str) -> ListedSkill {
        ListedSkill {
            name: name.into(),
            description: Some(description.into()),
            ..ListedSkill::default()
        }
    }

    #[test]
    fn tools_that_steer_a_program_or_save_are_told_from_readers() {
        for (name, description) in [
            ("web_tab_new", ""),
            ("select_page", ""),
            ("web_navigate_back", ""),
            ("report_pdf_save", ""),
            ("start_trace", ""),
            ("take_screenshot", ""),
            ("wait_for_text", ""),
            ("session_state", "Saves the session to a file"),
            ("visit", "Opens a tab at an address"),
        ] {
            assert!(side_effect_of(&tool(name, description)).is_some(), "{name}");
        }
        for (name, description) in [
            ("open_nodes", "Open nodes by name"),
            ("select_rows", ""),
            ("tab_list", "List the tabs"),
            ("get_close_price", "Close price of a share"),
            ("list_new_page_views", ""),
            ("add", "Adds two numbers"),
            ("query", "Runs a query.\nCreate a session first."),
        ] {
            assert_eq!(side_effect_of(&tool(name, description)), None, "{name}");
        }
    }

    #[test]
    fn a_destination_counts_unless_leaving_it_out_saves_nothing() {
        let saves = |name: &str, property: Value, required: &[&str]| {
            let input_schema =
                Some(json!({"properties": {name: property}, "required": required}).into());
            side_effect_of(&ListedSkill {
                input_schema,
                ..tool("chart", "")
            })
            .is_some()
        };
        let described = |text: &str| json!({"description": text});
        assert!(saves("output_path", json!({}), &["output_path"]));
        assert!(saves("outDir", json!({"default": "charts"}), &[]));
        assert!(saves(
            "filename",
            described("Where to save it. Defaults to chart-{time}.png"),
            &[]
        ));
        assert!(saves(
            "filename",
            described("Where to save it. If omitted, it is saved in /tmp"),
            &[]
        ));
        assert!(!saves(
            "filename",
            described("Where to save it. If omitted, it is returned"),
            &[]
        ));
        assert!(!saves("output_path", json!({}), &[]));
        assert!(!saves("path", described("A saved file to read"), &["path"]));
        assert!(!saves(
            "output_format",
            json!({"default": "text"}),
            &["output_format"]
        ));
        assert!(!saves(
            "destination",
            described("The city to travel to"),
            &["destination"]
        ));
    }
}
