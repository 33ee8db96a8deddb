//! What routes and notifications need to know of a skill beside its status. The caller fills it in,
//! so that this module need not know the registry or the engine.

use crate::model::{Duration, Timestamp};

/// A skill's labels, its interval and its latest probes.
#[derive(Clone, Debug, Default)]
pub(crate) struct SkillProfile {
    /// Its server, origin or program. Skills that fail at one place for one reason are one
    /// incident.
    pub place: String,
    /// The person or team that answers for it.
    pub owner: Option<String>,
    pub tags: Vec<String>,
    /// The skills whose faults inhibit its alert.
    pub depends_on: Vec<String>,
    pub runbook: Option<String>,
    /// It is in the lock file, so its drift is settled by `pin` and not by `accept`.
    pub is_pinned: bool,
    /// Its pin holds values, which `pin` keeps only with `--values`.
    pub has_pinned_values: bool,
    /// It gets no probes of its own, so what is known of it comes from real calls.
    pub is_unprobed: bool,
    /// The time between its probes.
    pub interval: Duration,
    /// It must stay healthy for this long before a new fault counts as unrelated to the last.
    pub flap_window: Duration,
    /// Its latest probes, oldest first.
    pub probes: Vec<ProbeMark>,
}

/// When one probe was made, and whether it passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ProbeMark {
    pub at: Timestamp,
    pub passed: bool,
}

impl SkillProfile {
    /// When the last of `probes` that passed was made.
    pub(super) fn last_passed_at(&self) -> Option<Timestamp> {
        self.probes
            .iter()
            .rfind(|probe| probe.passed)
            .map(|probe| probe.at)
    }
}
