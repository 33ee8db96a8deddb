//! Learns how one case of a skill behaves from its probes, and reports outputs that stop fitting.
//!
//! A deviation is debounced: it is reported only after several probes in a row, and is kept out of
//! the learned shape meanwhile. One that keeps coming and going becomes part of the shape. A
//! baseline knows nothing of versions, pins or the skill's other cases.

mod emptiness;
mod history;
mod learned_paths;
mod unset_fields;

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::mem;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use thin_vec::ThinVec;

use super::declared::ValidatedOutput;
use super::mask::Masker;
use super::record_types::RecordTypes;
use super::shape::{Deviation, DeviationKind, ObservedOutput, Shape};
use crate::check::HashKey;
use crate::model::Timestamp;
use crate::wire::{Change, Severity};
use emptiness::Emptiness;
use history::PathHistory;
pub(crate) use history::STEADY_VALUE_CHANGED;
use learned_paths::LearnedPaths;

/// During its first probes, a baseline learns new fields and changing values without a report.
const WARM_UP_PROBES: u32 = 5;
/// A path that has been seen fewer times may well be optional. A deviation there must last longer
/// to be confirmed, and is taken as normal if it ends.
const ESTABLISHED_PROBES: u32 = 9;

/// What has been learned of one case. Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Baseline {
    /// How many outputs it has learned from.
    samples: u32,
    /// Identifies the key that its hashes were made with. It is 0 in format 1, which had no key.
    key_id: u32,
    #[serde(flatten)]
    paths: LearnedPaths,
    /// The deviations that the last output had and that have not been learned.
    #[serde(rename = "runs")]
    streaks: ThinVec<DeviationStreak>,
    #[serde(flatten)]
    emptiness: Emptiness,
    /// The last output had exactly the learned shape.
    #[serde(skip)]
    last_matched_exactly: bool,
    /// Maps have been looked for since the baseline was loaded.
    #[serde(skip)]
    has_detected_maps: bool,
    /// They were looked for in the shape as it is now, and no more were found.
    #[serde(skip)]
    has_all_maps: bool,
    /// The source's [`RecordTypes`] know all the optional fields of its shape.
    #[serde(skip)]
    has_shared_records: bool,
}

/// A deviation, and the probes in a row that have shown it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredStreak", into = "StoredStreak")]
struct DeviationStreak {
    deviation: Deviation,
    probes: u32,
}

/// A streak is stored as the array `[path, kind, probes]`.
type StoredStreak = (String, DeviationKind, u32);

impl From<StoredStreak> for DeviationStreak {
    fn from((path, kind, probes): StoredStreak) -> Self {
        Self {
            deviation: Deviation { path, kind },
            probes,
        }
    }
}

impl From<DeviationStreak> for StoredStreak {
    fn from(streak: DeviationStreak) -> Self {
        (streak.deviation.path, streak.deviation.kind, streak.probes)
    }
}

/// How much of a reply's values may be stored and shown.
#[derive(Clone, Copy, Default)]
pub(crate) struct ValuePrivacy {
    /// Keys the hashes of values, so that they cannot be guessed from the stored state.
    pub key: HashKey,
    /// The user has asked for the start of each steady value to be kept, and shown in reports.
    pub shows_values: bool,
}

/// The changes that one or more outputs showed against their baselines.
#[derive(Default)]
pub(crate) struct BaselineChanges {
    /// Confirmed changes, which are given at every probe until they revert or the user accepts
    /// them.
    pub unresolved: Vec<Change>,
    /// Changes that this probe took into the baseline, and that are therefore given only once.
    pub learned: Vec<Change>,
    /// A deviation needs more probes to be confirmed.
    pub wants_confirmation: bool,
}

impl Baseline {
    pub(crate) fn shape(&self) -> &Shape {
        self.paths.shape()
    }

    fn change_shape(&mut self, change: impl FnOnce(&mut Shape)) {
        if self.paths.change_shape(change) {
            self.has_all_maps = false;
            self.has_shared_records = false;
        }
    }

    fn detect_maps(&mut self) {
        if !mem::replace(&mut self.has_all_maps, true) {
            self.change_shape(Shape::detect_maps);
        }
    }

    /// Lets the fields of these deviations be missing or null from now on.
    fn allow<'a>(&mut self, deviations: impl IntoIterator<Item = &'a Deviation>) {
        let mut deviations = deviations.into_iter().peekable();
        if deviations.peek().is_some() {
            self.change_shape(|shape| {
                for deviation in deviations {
                    shape.allow(&deviation.path, deviation.kind);
                }
            });
        }
    }

    /// How many outputs its shape was learned from.
    pub(crate) fn samples(&self) -> u32 {
        self.samples
    }

    /// Every deviation of `output` at once, without waiting for confirmation and without learning.
    /// This is for the first output of a new major version.
    pub(crate) fn differences(&self, output: &Value) -> Vec<Change> {
        let new = Shape::of(output, self.shape());
        self.shape()
            .deviations(&new)
            .iter()
            .map(|deviation| self.shape().describe(&new, deviation, output))
            .collect()
    }

    /// The fast path for an output that is byte for byte the last one. Returns false if that cannot
    /// simply be counted, and must go through [`Self::observe`].
    pub(crate) fn observe_repeat(&mut self) -> bool {
        let has_converged = self.has_converged();
        if self.emptiness.is_counting() || !(has_converged || self.last_matched_exactly) {
            return false;
        }
        for history in self.paths.histories_mut() {
            if !has_converged || history.is_established() {
                history.record_repeat();
            }
        }
        if !has_converged {
            self.samples += 1;
        }
        true
    }

    /// Whether the same output again would teach it nothing.
    fn has_converged(&self) -> bool {
        self.streaks.is_empty()
            && !self.paths.histories().any(PathHistory::is_provisional)
            && self.samples > ESTABLISHED_PROBES
    }

    /// Upgrades a baseline of format 1, whose hashes have no key. It leaves any other as it is.
    pub(crate) fn add_key(&mut self, key: &HashKey) {
        if self.key_id != 0 {
            return;
        }
        self.key_id = key.id();
        for history in self.paths.histories_mut() {
            history.add_key(key);
        }
    }

    fn switch_to_key(&mut self, key: &HashKey) {
        self.add_key(key);
        if self.key_id != key.id() {
            self.key_id = key.id();
            for history in self.paths.histories_mut() {
                history.mark_hash_foreign();
            }
        }
    }

    /// Compares one output with the baseline, and learns from it. `output` is the
    /// [view](super::OutputView) of the whole output in `validated`.
    pub(crate) fn observe(
        &mut self,
        output: &Value,
        validated: ValidatedOutput,
        record_types: &RecordTypes,
        privacy: ValuePrivacy,
        now: Timestamp,
    ) -> BaselineChanges {
        self.switch_to_key(&privacy.key);
        // A stored baseline may hold the keys of a map as fields.
        if !self.has_detected_maps {
            self.has_detected_maps = true;
            self.detect_maps();
        }
        let output = ObservedOutput::new(output, self.shape());
        let mut deviations = Vec::new();
        if self.samples > 0 && *self.shape() != output.shape {
            deviations = self.shape().deviations(&output.shape);
            deviations.retain(|deviation| !validated.schema_allows(deviation));
        }
        self.excuse_unset_fields(&output, record_types, &mut deviations);

        let earlier_streaks = mem::take(&mut self.streaks);
        self.record_recoveries(&earlier_streaks, &deviations);
        self.last_matched_exactly = false;

        let mut changes = BaselineChanges::default();
        if let Some(change) = self.emptiness.observe(output.value, self.samples) {
            changes.learned.push(change);
        }
        self.debounce(&output, &deviations, &earlier_streaks, &mut changes);

        // A field that turns up while another is missing may be its new name, so nothing is learned
        // until that is resolved. During warm-up it is learned all the same, because the keys of a
        // map come and go like that.
        if self.has_breaking_streak() && self.samples >= WARM_UP_PROBES {
            changes.postpone_learning();
        } else {
            self.learn(&output, privacy, now, &mut changes);
            self.mark_added_fields(&deviations);
        }
        self.share_records(record_types);
        changes
    }

    /// Starts over for outputs that describe another record, whose values and fields may rightly
    /// differ. What earlier records showed to be optional, nullable or empty stays so.
    pub(crate) fn restart_for_another_record(&mut self) {
        let streaks = mem::take(&mut self.streaks);
        self.allow(streaks.iter().map(|streak| &streak.deviation));
        self.paths.forget_histories();
        *self = Self {
            paths: mem::take(&mut self.paths),
            emptiness: self.emptiness.for_another_record(),
            ..Self::default()
        };
    }

    fn mark_added_fields(&mut self, deviations: &[Deviation]) {
        for deviation in deviations {
            if deviation.kind == DeviationKind::Added
                && let Some(history) = self.paths.history_mut(&deviation.path)
            {
                history.was_added = true;
            }
        }
    }

    fn has_breaking_streak(&self) -> bool {
        self.streaks
            .iter()
            .any(|streak| streak.deviation.kind != DeviationKind::Emptied)
    }

    /// Ends each of the `streaks` whose deviation is not among the current `deviations`.
    fn record_recoveries(&mut self, streaks: &[DeviationStreak], deviations: &[Deviation]) {
        let mut normal = Vec::new();
        for DeviationStreak { deviation, probes } in streaks {
            if !deviations.contains(deviation)
                && let Some(history) = self.paths.history_mut(&deviation.path)
                && history.record_recovery(*probes)
            {
                normal.push(deviation);
            }
        }
        self.allow(normal);
    }

    /// Starts or extends a streak for each deviation that must not be learned, and adds to
    /// `changes` those that have lasted long enough.
    fn debounce(
        &mut self,
        output: &ObservedOutput,
        deviations: &[Deviation],
        earlier_streaks: &[DeviationStreak],
        changes: &mut BaselineChanges,
    ) {
        let no_history = PathHistory::default();
        for deviation in deviations {
            let path = deviation.path.as_str();
            let is_replaced = self.shape().is_replaced(path, deviations);
            if let Some(history) = self.paths.history_mut(path) {
                history.is_replaced = is_replaced;
            }
            let history = self.paths.history(path).unwrap_or(&no_history);
            let describe = || {
                self.paths
                    .shape()
                    .describe(&output.shape, deviation, output.value)
            };
            if deviation.kind == DeviationKind::Added {
                if self.samples >= WARM_UP_PROBES {
                    changes.learned.push(describe());
                }
                continue;
            }
            if history.is_deviation_normal() {
                continue;
            }

            let earlier = earlier_streaks
                .iter()
                .find(|streak| streak.deviation == *deviation);
            let probes = 1 + earlier.map_or(0, |streak| streak.probes);
            let is_confirmed = probes >= history.probes_to_confirm();
            // An empty list breaks no caller. Nor does the absence of a field that good outputs
            // have lacked before, unless it was renamed. So these are reported once and learned.
            let is_absent_again = deviation.kind == DeviationKind::Missing
                && history.was_added
                && !history.is_replaced;
            if is_absent_again {
                changes.learned.push(Change {
                    severity: Severity::Changed,
                    ..describe()
                });
                continue;
            }
            if deviation.kind == DeviationKind::Emptied {
                if is_confirmed {
                    changes.learned.push(describe());
                    continue;
                }
            } else if is_confirmed {
                changes.unresolved.push(describe());
            } else {
                changes.wants_confirmation = true;
            }
            self.streaks.push(DeviationStreak {
                deviation: deviation.clone(),
                probes,
            });
        }
    }

    /// Takes the shape and the values of `output` into the baseline, except where a streak is under
    /// way. Adds the steady values that have changed to `changes`.
    fn learn(
        &mut self,
        output: &ObservedOutput,
        privacy: ValuePrivacy,
        now: Timestamp,
        changes: &mut BaselineChanges,
    ) {
        let streaks = mem::take(&mut self.streaks);
        let deviating = BTreeSet::from_iter(streaks.iter().map(|it| it.deviation.path.as_str()));
        if !self.shape().covers(&output.shape) {
            self.change_shape(|shape| shape.merge(&output.shape, &deviating));
        }
        if self.samples == 0 || *self.shape() != output.shape {
            self.detect_maps();
        }

        let masker = LazyCell::new(|| Masker::new(output.value, now));
        for (path, history) in self.paths.shared_with(&output.shape) {
            if !deviating.contains(path) {
                let history = history.get_or_insert(PathHistory::first_seen_after(self.samples));
                let change =
                    history.record_values(path, output.scalars_at(path), privacy, || *masker);
                changes.learned.extend(change);
            }
        }
        self.streaks = streaks;

        if !self.has_breaking_streak() {
            self.samples = self.samples.saturating_add(1);
        }
        self.last_matched_exactly = self.streaks.is_empty() && *self.shape() == output.shape;
    }
}

impl BaselineChanges {
    pub(crate) fn extend(&mut self, other: Self) {
        self.unresolved.extend(other.unresolved);
        self.learned.extend(other.learned);
        self.wants_confirmation |= other.wants_confirmation;
    }

    /// Withdraws the changes of shape that were about to be learned. If a breaking change is
    /// confirmed, the new fields are shown with it, as one of them may be a missing field's new
    /// name.
    fn postpone_learning(&mut self) {
        let has_confirmed_change = !self.unresolved.is_empty();
        // The report of a lasting empty result has a kind. It is made only once, so it stays.
        for change in self.learned.extract_if(.., |change| change.kind.is_none()) {
            if has_confirmed_change && change.severity == Severity::Compatible {
                self.unresolved.push(change);
            }
        }
    }
}
