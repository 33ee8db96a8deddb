//! Lists a source that is a folder of SKILL.md files.
//!
//! Each SKILL.md is one skill, with a fingerprint of the files in its folder. The files are only
//! read, and never run. `config::import::skill_md` does the parsing.

use std::io;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::files::{self, FileFinder};
use crate::config::import::skill_md;
use crate::model::{ListedSkill, Listing, MAX_LISTED_SKILLS};

/// The most files of one skill that count towards its fingerprint.
const MAX_HASHED_FILES: usize = 1000;
/// Of a larger file only the length is hashed, so that a listing stays quick.
const MAX_HASHED_BYTES: u64 = 1 << 20;

/// Lists every SKILL.md in `folder` and below it.
pub(crate) fn list(folder: &Path) -> io::Result<Listing> {
    let paths = FileFinder::default().find(folder, is_skill_md)?;
    let tools: Vec<_> = paths
        .iter()
        .take(MAX_LISTED_SKILLS)
        .map(|path| read_skill(path))
        .collect();
    Ok(Listing {
        is_complete: tools.len() == paths.len(),
        tools,
        ..Listing::default()
    })
}

fn is_skill_md(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"))
}

/// Reads the SKILL.md at `path`. A skill whose files cannot be read is still listed, with a defect.
fn read_skill(path: &Path) -> ListedSkill {
    let folder = match path.parent() {
        Some(parent) if parent != Path::new("") => parent,
        _ => Path::new("."),
    };
    let parse = |text: &str, fingerprint: String| {
        skill_md::read(text, path, fingerprint, &|link| folder.join(link).exists())
    };
    let read = || -> io::Result<ListedSkill> {
        let text = files::read(path)?;
        Ok(parse(&text, fingerprint(folder)?))
    };
    read().unwrap_or_else(|error| ListedSkill {
        defect: Some(format!("its files cannot be read: {error}")),
        ..parse("", String::new())
    })
}

/// The SHA-256 of the relative paths and the contents of the files in `folder`.
fn fingerprint(folder: &Path) -> io::Result<String> {
    // Python writes `.pyc` files whenever a skill's scripts run.
    let is_source = |path: &Path| path.extension().is_none_or(|ending| ending != "pyc");
    let paths = FileFinder::default().find(folder, is_source)?;
    let mut hasher = Sha256::new();
    for file in paths
        .iter()
        .filter(|path| path.is_file())
        .take(MAX_HASHED_FILES)
    {
        let relative_path = file.strip_prefix(folder).unwrap_or(file);
        hasher.update(Sha256::digest(relative_path.as_os_str().as_encoded_bytes()));
        hasher.update(Sha256::digest(content_to_hash(file)?));
    }
    Ok(format!("sha256:{}", hex::encode(hasher.finalize())))
}

/// Text is normalized, so that a checkout on Windows has the same fingerprint.
fn content_to_hash(file: &Path) -> io::Result<Vec<u8>> {
    let length = file.metadata()?.len();
    if length > MAX_HASHED_BYTES {
        return Ok(length.to_string().into_bytes());
    }
    match String::from_utf8(std::fs::read(file)?) {
        Ok(text) => Ok(files::normalize_text(&text).into_bytes()),
        Err(not_text) => Ok(not_text.into_bytes()),
    }
}
