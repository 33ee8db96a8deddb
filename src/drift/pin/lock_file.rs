//! The format of `skillwatch.lock`, which holds the contracts and outputs that the user has pinned.
//! This file turns text into pins and back. It does not read or write the file itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::PinnedCase;
use crate::drift::{ContractSnapshot, VolatileWords};

/// The format that is written. Format 2 adds fields, and `keep` to the notes on values. Whatever
/// format 1 wrote means the same in it.
const FORMAT: u64 = 2;

/// The content of `skillwatch.lock`. Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LockFile {
    format: u64,
    /// The pins, by the id of their skill.
    pub skills: BTreeMap<String, PinnedSkill>,
}

/// What one skill declared and returned when it was pinned.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PinnedSkill {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The server or source that listed the skill.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub contract: ContractSnapshot,
    /// The words of its descriptions that changed while it was being pinned.
    #[serde(rename = "live_words", skip_serializing_if = "VolatileWords::is_empty")]
    pub volatile_words: VolatileWords,
    /// The fingerprint of a SKILL.md and the files beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<String>,
    /// Empty for a skill that is never called, of which only the contract is pinned.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cases: Vec<PinnedCase>,
}

/// Why a lock file cannot be read.
#[derive(Debug)]
pub(crate) struct LockFileError {
    /// Counted from 1.
    pub line: u32,
    /// What is wrong, and what the user can do about it.
    pub message: String,
}

impl From<serde_json::Error> for LockFileError {
    fn from(error: serde_json::Error) -> Self {
        Self {
            line: error.line() as u32,
            message: "it is damaged here; restore it, or delete it and run `skillwatch pin`".into(),
        }
    }
}

impl Default for LockFile {
    fn default() -> Self {
        Self {
            format: FORMAT,
            skills: BTreeMap::new(),
        }
    }
}

impl LockFile {
    pub(crate) const FILE_NAME: &str = "skillwatch.lock";

    /// Reads a lock file of this format or an older one.
    pub(crate) fn from_text(text: &str) -> Result<Self, LockFileError> {
        /// The format is read first, because the rest of a newer file may not parse.
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }

        let text = text.trim_start_matches('\u{feff}');
        if let Some(index) = text.lines().position(|line| line.starts_with("<<<<<<<")) {
            return Err(LockFileError {
                line: index as u32 + 1,
                message: "it has a merge conflict; resolve that, or take one side and run \
                          `skillwatch pin`"
                    .into(),
            });
        }
        let Header { format } = serde_json::from_str(text)?;
        if format > FORMAT {
            return Err(LockFileError {
                line: 1,
                message: format!(
                    "a newer skillwatch wrote it (format {format}, and this one reads up to \
                     {FORMAT}); upgrade"
                ),
            });
        }
        Ok(serde_json::from_str(text)?)
    }

    /// The file's text in the current format. It is sorted, so the same pins give the same text.
    pub(crate) fn to_text(&self) -> String {
        #[derive(Serialize)]
        struct CurrentLock<'a> {
            format: u64,
            skills: &'a BTreeMap<String, PinnedSkill>,
        }

        let current = CurrentLock {
            format: FORMAT,
            skills: &self.skills,
        };
        serde_json::to_string_pretty(&current).unwrap_or_default() + "\n"
    }
}

impl PinnedSkill {
    /// The parameters that skillwatch made up for the pin, if it did. Probes try these first.
    pub(crate) fn generated_params(&self) -> Option<&Value> {
        let case = self.cases.iter().find(|case| case.generated)?;
        Some(&case.params)
    }
}
