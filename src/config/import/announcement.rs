//! Reads what one instance of a function says of itself, in its answer to `$SRV.INFO`.
//!
//! An announcement is somebody else's text. Its manifest is read as an entry of a registry's list,
//! and it cannot choose the subject that it is called on.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::remote;
use crate::model::{FunctionRevision, ListedSkill, name_error};
use crate::text::one_line;
use crate::wire::Names;

/// The largest answer that is read.
pub const MAX_ANNOUNCEMENT_BYTES: usize = 128 << 10;
const MAX_OWNER_CHARS: usize = 200;
const MAX_ID_BYTES: usize = 64;
const REVISION_DIGITS: usize = 16;

/// One running instance of a function.
#[derive(Debug)]
pub struct Announcement {
    /// The instance's id, which is safe to use as a token of a subject.
    pub instance: String,
    /// Its `function` is set.
    pub skill: ListedSkill,
}

#[derive(Deserialize)]
struct ServiceInfo {
    id: String,
    #[serde(default)]
    metadata: Option<BTreeMap<String, Value>>,
    #[serde(default)]
    endpoints: Option<Vec<ServiceEndpoint>>,
}

#[derive(Deserialize)]
struct ServiceEndpoint {
    subject: String,
}

/// Gives `None` for a service that is not a function. The error is a sentence for the user.
pub fn read(answer: &[u8], names: &Names) -> Result<Option<Announcement>, String> {
    if answer.len() > MAX_ANNOUNCEMENT_BYTES {
        let limit = MAX_ANNOUNCEMENT_BYTES >> 10;
        return Err(format!(
            "an announcement is refused, as it has over {limit} KiB; shorten its manifest"
        ));
    }
    let Ok(info) = serde_json::from_slice::<ServiceInfo>(answer) else {
        return Err("an announcement is refused, as it is not an answer to `$SRV.INFO`".into());
    };
    let field = |key: &str| info.metadata.as_ref()?.get(key)?.as_str();
    let Some(format) = field("skillwatch.v") else {
        return Ok(None);
    };
    let owner = field("skillwatch.owner").unwrap_or_default();
    if owner.trim().is_empty() || one_line(owner, MAX_OWNER_CHARS) != owner {
        return Err(format!(
            "an announcement is refused, as its `skillwatch.owner` is not one line of 1 to \
             {MAX_OWNER_CHARS} characters"
        ));
    }
    let refusal = |why: &str| format!("an announcement by `{owner}` is refused, as {why}");
    if format != "1" {
        return Err(refusal("it has a newer format; upgrade skillwatch"));
    }
    let is_id_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !(1..=MAX_ID_BYTES).contains(&info.id.len()) || !info.id.bytes().all(is_id_byte) {
        return Err(refusal("its `id` is not a plain word"));
    }
    let manifest = field("skillwatch.manifest").and_then(|text| serde_json::from_str(text).ok());
    let Some(mut skill) = manifest.as_ref().and_then(remote::read_entry) else {
        return Err(refusal("its manifest is not a JSON object with a `name`"));
    };
    // `a@2` would pass for a version of the skill `a`, and `a/*` for a source.
    if name_error(&skill.name).is_some() || skill.name.contains(['@', '*']) {
        return Err(refusal(
            "its name is empty or too long, or has `@`, `*` or a control character",
        ));
    }

    let start = names.function_subject(&skill.name, "");
    let revision = match info.endpoints.as_deref() {
        Some([endpoint]) => endpoint.subject.strip_prefix(&start),
        _ => None,
    };
    let Some(revision) = revision.filter(|revision| is_revision(revision)) else {
        return Err(format!(
            "`{}` by `{owner}` is refused, as it must have one endpoint, on `{start}` and \
             {REVISION_DIGITS} hex digits",
            skill.name
        ));
    };
    skill.function = Some(FunctionRevision {
        revision: revision.to_owned(),
        owner: owner.to_owned(),
    });
    Ok(Some(Announcement {
        instance: info.id,
        skill,
    }))
}

fn is_revision(text: &str) -> bool {
    text.len() == REVISION_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    const SUBJECT: &str = "skillwatch.skill.add.0123456789abcdef";

    fn info(name: &str, subject: &str) -> Value {
        json!({
            "id": "A1",
            "endpoints": [{"name": "call", "subject": subject}],
            "metadata": {
                "skillwatch.v": "1",
                "skillwatch.owner": "app@host",
                "skillwatch.manifest": json!({"name": name}).to_string(),
            },
        })
    }

    fn read_json(info: &Value) -> Result<Option<Announcement>, String> {
        read(info.to_string().as_bytes(), &Names::default())
    }

    #[test]
    fn only_a_well_formed_announcement_is_taken() {
        let skill = read_json(&info("add", SUBJECT)).unwrap().unwrap().skill;
        assert_eq!(skill.function.unwrap().revision, "0123456789abcdef");
        assert!(read_json(&json!({"id": "A1"})).unwrap().is_none());

        for (pointer, value) in [
            ("/id", "a.>".to_owned()),
            ("/metadata/skillwatch.v", "2".into()),
            ("/metadata/skillwatch.owner", "a\u{1b}[2J".into()),
            ("/metadata/skillwatch.manifest", "[".into()),
            ("/endpoints/0/subject", "$KV.skillwatch_status.add".into()),
            ("/endpoints/0/subject", format!("{SUBJECT}.x")),
            ("/endpoints/0/name", "x".repeat(MAX_ANNOUNCEMENT_BYTES)),
        ] {
            let mut info = info("add", SUBJECT);
            *info.pointer_mut(pointer).unwrap() = value.into();
            assert!(read_json(&info).is_err(), "{pointer}");
        }
        for name in ["", "add@2", "crm/*", "a\nb"] {
            let subject = Names::default().function_subject(name, "0123456789abcdef");
            assert!(read_json(&info(name, &subject)).is_err(), "{name}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_function_is_called_on_one_subject_under_its_own_name(
            name in "[a-z .>$é]{1,12}",
            revision in "[0-9a-f]{16}|[0-9a-f .>]{15,17}",
        ) {
            let subject = Names::default().function_subject(&name, &revision);
            if read_json(&info(&name, &subject)).is_ok() {
                prop_assert_eq!(subject.split('.').count(), 4);
                prop_assert!(!subject.contains([' ', '>', '*', '$']));
            }
        }
    }
}
