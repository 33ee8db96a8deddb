//! The names that a function cannot have, because the config gives them to other skills.

use crate::config::SkillSource;
use crate::model::Listing;
use crate::registry::Registry;

/// More refusals than this are not named, so that announcers cannot flood the log.
const MAX_WARNINGS: usize = 20;

impl Registry {
    /// Whether `name` is a probe file's, or is set aside for a source other than the functions.
    pub(in crate::registry) fn is_taken_from_functions(&self, name: &str) -> bool {
        let pinned_source = self.lock.skills.get(name).and_then(|it| it.source.as_ref());
        let has_name = |source: &SkillSource| {
            let by_prefix = match source.prefix.as_str() {
                "" => source.tools.contains_key(name),
                prefix => name.starts_with(prefix),
            };
            !source.is_for_functions() && (by_prefix || pinned_source == Some(&source.name))
        };
        self.probe_file_ids.contains(name) || self.sources.iter().any(|source| has_name(source))
    }

    /// A sentence for each announcement in `listing` that is refused. `is_listed_elsewhere` says
    /// whether another source lists a name at present.
    pub(crate) fn function_warnings(
        &self,
        listing: &Listing,
        is_listed_elsewhere: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let Some(presence) = &listing.functions else {
            return Vec::new();
        };
        let mut warnings = Vec::new();
        for tool in &listing.tools {
            let name = &tool.name;
            if let Some(function) = &tool.function
                && (self.is_taken_from_functions(name) || is_listed_elsewhere(name))
            {
                warnings.push(self.redactor.diagnostic(&format!(
                    "`{name}` by `{}` is refused, as that name belongs to a probe file or another \
                     source",
                    function.owner
                )));
            }
        }
        warnings.extend(presence.refusals.iter().cloned());
        if warnings.len() > MAX_WARNINGS {
            warnings.truncate(MAX_WARNINGS);
            warnings.push("more announcements are refused than are named here".into());
        }
        warnings
    }
}
