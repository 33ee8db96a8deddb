//! Checks that each name under `fallbacks` could be another skill.
//!
//! A misspelt one would otherwise show only in an outage, when it is needed.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::links::SkillLinks;
use super::probe_files::may_be_listed;
use crate::config::{Problems, Settings, SkillSource};
use crate::model::Suggester;
use crate::text::one_line;

const MAX_QUOTED_CHARS: usize = 200;

/// Reports the mistakes in `links`.
pub(super) fn check(
    links: &[SkillLinks],
    probe_file_ids: &HashSet<Arc<str>>,
    settings: &Settings,
    problems: &mut Problems,
) {
    let suggester = Suggester::default();
    let known = LazyCell::new(|| BTreeSet::from_iter(probe_file_ids.iter().map(|id| &**id)));
    for SkillLinks { id, fallbacks, .. } in links {
        for name in &fallbacks.names {
            let quoted = one_line(name, MAX_QUOTED_CHARS);
            let is_source = |source: &SkillSource| source.name == *name;
            let message = if name == id {
                "`fallbacks`: a skill cannot stand in for itself; name another".to_owned()
            } else if probe_file_ids.contains(name.as_str()) {
                continue;
            } else if name.contains('*') || settings.sources.defined.iter().any(is_source) {
                format!("`fallbacks`: `{quoted}` is not one skill; name each, as in `server/tool`")
            } else if may_be_listed(settings, name) || fallbacks.has_unset {
                continue;
            } else {
                let hint = suggester.suggest(name, known.iter().copied());
                format!("`fallbacks`: there is no skill `{quoted}`; {hint}")
            };
            problems.error(fallbacks.place.clone(), message);
        }
    }
}
