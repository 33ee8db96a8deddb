//! Reads a SKILL.md: instructions for an agent, with a name and a description in front matter.
//!
//! A flaw that keeps agents from loading the skill is a defect, and any other is a remark. The
//! caller finds and opens the files, and nothing that they say is run.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::config::manifest::HINT_KEYS;
use crate::config::yaml::parse_data;
use crate::model::{DocumentRemark, ListedSkill, SkillDocument};

const MAX_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 1024;

/// Reads the `text` of the SKILL.md at `path`.
///
/// `fingerprint` is the caller's hash of the skill's files. `has_file` says whether a path exists,
/// relative to the skill's folder, and is used to check links.
pub fn read(
    text: &str,
    path: &Path,
    fingerprint: String,
    has_file: &dyn Fn(&str) -> bool,
) -> ListedSkill {
    let folder = path
        .parent()
        .and_then(Path::file_name)
        .unwrap_or_default()
        .to_string_lossy();
    let lines: Vec<_> = text.trim_start_matches('\u{feff}').lines().collect();
    let front_matter = front_matter(&lines);
    let fields = front_matter.map(parse_fields).unwrap_or_default();
    let field = |key: &str| {
        fields[key]
            .as_str()
            .map(str::trim)
            .filter(|text| !text.is_empty())
    };
    let name = field("name").unwrap_or(&folder);
    let description = field("description");

    let mut remarks = Vec::new();
    let mut remark_on = |key: &str, message: String| {
        remarks.push(DocumentRemark {
            line: line_of(&lines, key),
            message,
        })
    };
    if front_matter.is_some() && field("name").is_none() {
        remark_on(
            "name",
            "`name` is missing, and some agents require it; add it".into(),
        );
    }
    if !is_conventional_name(name) {
        let message = format!(
            "a name should be up to {MAX_NAME_BYTES} lower-case letters, digits and single hyphens"
        );
        remark_on("name", message);
    }
    if name != folder {
        let message =
            format!("the name differs from its folder's, `{folder}`, and some agents refuse that");
        remark_on("name", message);
    }
    if description.is_some_and(|text| text.chars().count() > MAX_DESCRIPTION_CHARS) {
        let message =
            format!("a description should have {MAX_DESCRIPTION_CHARS} characters at most");
        remark_on("description", message);
    }
    for Link { line, target } in local_links(&lines) {
        if !has_file(target) {
            remarks.push(DocumentRemark {
                line,
                message: format!("the link to `{target}` leads to no file"),
            });
        }
    }

    let defect = if front_matter.is_none() {
        Some(
            "its SKILL.md has no front matter; start it with `name` and `description` between two \
             `---` lines",
        )
    } else if description.is_none() {
        Some("its SKILL.md has no `description`, by which agents choose it; add one")
    } else {
        None
    };
    let version = fields.get("version").or(fields["metadata"].get("version"));
    let mut manifest = json!({"version": version});
    for (key, _) in HINT_KEYS {
        if let Some(value) = fields.get(key).or(fields["metadata"].get(key)) {
            manifest[key] = value.clone();
        }
    }
    ListedSkill {
        name: name.to_owned(),
        description: description.map(String::from),
        manifest: Some(manifest),
        document: Some(SkillDocument {
            path: path.to_owned(),
            fingerprint,
            remarks,
        }),
        defect: defect.map(String::from),
        ..ListedSkill::default()
    }
}

/// The lines between the two `---` lines that the file starts with.
fn front_matter<'a>(lines: &'a [&'a str]) -> Option<&'a [&'a str]> {
    let is_fence = |line: &&str| line.trim_end() == "---";
    let start = lines.iter().position(|line| !line.trim().is_empty())?;
    if !is_fence(&lines[start]) {
        return None;
    }
    let rest = &lines[start + 1..];
    let end = rest.iter().position(is_fence)?;
    Some(&rest[..end])
}

/// Front matter is often not valid YAML, as in `description: Use when: …`. Agents then read it line
/// by line, and so does this.
fn parse_fields(front_matter: &[&str]) -> Value {
    if let Ok(fields) = parse_data(&front_matter.join("\n"))
        && fields["description"].is_string()
    {
        return fields;
    }
    let mut fields = Map::new();
    let mut key = "";
    for line in front_matter {
        let text = match line.split_once(':') {
            Some((name, value)) if !name.contains(char::is_whitespace) => {
                key = name;
                value
                    .trim()
                    .trim_start_matches(['>', '|'])
                    .trim_matches(['"', '\''])
            }
            // Any other line continues the value above it.
            _ => line.trim(),
        };
        let before = fields.get(key).and_then(Value::as_str).unwrap_or_default();
        fields.insert(key.to_owned(), format!("{before} {text}").trim().into());
    }
    fields.into()
}

/// The number of the first line that starts with `key`, or else 1.
fn line_of(lines: &[&str], key: &str) -> u32 {
    let index = lines.iter().position(|line| line.starts_with(key));
    index.map_or(1, |index| index as u32 + 1)
}

/// Whether `name` is in lower case with single hyphens, like `pdf-forms`.
fn is_conventional_name(name: &str) -> bool {
    let is_word = |part: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| c.is_alphanumeric() && !c.is_uppercase())
    };
    name.len() <= MAX_NAME_BYTES && name.split('-').all(is_word)
}

/// A Markdown link.
struct Link<'a> {
    line: u32,
    target: &'a str,
}

/// The links outside code blocks that lead to files of the skill's own.
fn local_links<'a>(lines: &[&'a str]) -> Vec<Link<'a>> {
    let mut links = Vec::new();
    let mut in_code_block = false;
    for (line, text) in (1..).zip(lines) {
        if text.trim_start().starts_with("```") {
            in_code_block = !in_code_block;
        }
        if in_code_block {
            continue;
        }
        for rest in text.split("](").skip(1) {
            let target = rest.split([')', '#', ' ']).next().unwrap_or_default();
            // This passes over URLs, placeholders and encoded names.
            let is_relative_file = target.contains('.')
                && !target.contains([':', '{', '<', '%'])
                && !target.starts_with('/');
            if is_relative_file {
                links.push(Link { line, target });
            }
        }
    }
    links
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> ListedSkill {
        super::read(
            text,
            Path::new("skills/pdf/SKILL.md"),
            String::new(),
            &|target| target == "forms.md",
        )
    }

    #[test]
    fn front_matter_that_is_not_yaml_still_reads() {
        let skill = read(
            "\u{feff}---\r\nname: pdf\r\ndescription: Use when: a user has a PDF,\r\n  or a scan\r\n---\r\nSee [forms](forms.md).",
        );
        assert_eq!(
            (skill.description.as_deref(), skill.defect),
            (Some("Use when: a user has a PDF, or a scan"), None)
        );
        assert_eq!(skill.document.unwrap().remarks, []);
    }

    #[test]
    fn what_stops_it_loading_is_a_defect_and_the_rest_are_remarks() {
        assert!(read("# PDF").defect.unwrap().contains("no front matter"));
        assert!(
            read("---\nname: pdf\n---")
                .defect
                .unwrap()
                .contains("no `description`")
        );
        let remarks =
            read("---\nname: PDF\ndescription: x\n---\n[a](gone.md) [b](https://a.example)\n```\n[c](x.md)\n```")
                .document
                .unwrap()
                .remarks;
        assert_eq!(
            remarks.iter().map(|remark| remark.line).collect::<Vec<_>>(),
            [2, 2, 5]
        );
    }
}
