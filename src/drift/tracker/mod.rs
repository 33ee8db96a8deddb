//! The drift state of one skill, and the checks that update it.
//!
//! This file holds the state, follows the skill from version to version, and remembers which
//! changes have been announced. `contract` reviews what the skill declares, and `outputs` what it
//! returns. The comparisons themselves are elsewhere, and so are storing and publishing the result.

mod content_blocks;
mod contract;
mod outputs;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use litemap::LiteMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use thin_vec::ThinVec;

use super::baseline::Baseline;
use super::shape::Shape;
use super::version::is_major_bump;
use super::{DriftReport, OutputView, VolatileWords};
use crate::check::HashKey;
use crate::is_default;
use crate::model::LazyBox;
use crate::model::change::{MAX_CHANGES, sort_and_dedup};
use crate::text::short_hash;
use crate::wire::{Change, Severity};
pub(crate) use outputs::{CaseOutput, Confirmation, ReviewContext};

const MAX_EARLIER_VERSIONS: usize = 3;
const MAX_ANNOUNCED_CHANGES: usize = 4 * MAX_CHANGES;
/// The outputs that each case needs before two versions are compared. The chance that one of two
/// equal versions shows a field so many times running, and the other never, is under one in a
/// million.
const MIN_OUTPUTS_TO_COMPARE: u32 = 10;

/// All that is remembered of one skill's contract and behaviour. Stored as JSON: fields may be
/// added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DriftTracker {
    #[serde(flatten)]
    current: VersionBaseline,
    /// Earlier versions, the latest first, which are kept for a rollback.
    #[serde(skip_serializing_if = "ThinVec::is_empty")]
    earlier: ThinVec<VersionBaseline>,
    #[serde(rename = "step", skip_serializing_if = "Option::is_none")]
    upgrade: Option<Box<RecentUpgrade>>,
    /// The hash of the parts of the contract that the user wrote.
    #[serde(rename = "own_terms")]
    user_contract_hash: u32,
    /// The hash of the user's settings that decide how an output is read.
    #[serde(rename = "own_reading")]
    user_reading_hash: u32,
    /// The hashes of the unresolved changes that have been announced, for each [`DriftAspect`].
    #[serde(skip_serializing_if = "is_default")]
    announced: LazyBox<[BTreeSet<u32>; 2]>,
    /// The last probe's outputs differed from the pin.
    #[serde(skip_serializing_if = "is_default")]
    differed_from_pin: bool,
    #[serde(rename = "live_words", skip_serializing_if = "is_default")]
    volatile_words: LazyBox<VolatileWords>,
}

/// What one version of the skill is expected to declare and to return.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct VersionBaseline {
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    /// A [`ContractSnapshot`](super::ContractSnapshot) as JSON text, which takes a fraction of the
    /// memory. It is empty until a contract has been seen.
    #[serde(rename = "terms")]
    contract_json: Arc<str>,
    /// The fingerprint of a SKILL.md and the files beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<String>,
    /// Keyed by a hash of the call and the case's parameters, so that a changed case starts afresh.
    cases: LiteMap<SmolStr, CaseBaseline>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct CaseBaseline {
    baseline: Baseline,
    view: OutputView,
    /// It has answered with a content block for each item of a list.
    #[serde(skip_serializing_if = "is_default")]
    sends_list_in_blocks: bool,
    /// The hash of the last reply's bytes, by which a repeated reply is recognised.
    #[serde(skip)]
    last_reply_hash: u64,
}

/// A change of version that is recent enough to be blamed for changes in behaviour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredUpgrade", into = "StoredUpgrade")]
struct RecentUpgrade {
    from_version: String,
    /// The probes since then that showed no unresolved change.
    probes: u8,
}

/// An upgrade is stored as the array `[from_version, probes]`.
type StoredUpgrade = (String, u8);

impl From<StoredUpgrade> for RecentUpgrade {
    fn from((from_version, probes): StoredUpgrade) -> Self {
        Self {
            from_version,
            probes,
        }
    }
}

impl From<RecentUpgrade> for StoredUpgrade {
    fn from(upgrade: RecentUpgrade) -> Self {
        (upgrade.from_version, upgrade.probes)
    }
}

/// The two things about a skill that can drift. They are reviewed and announced separately. The
/// numbers are indices into the stored [`DriftTracker::announced`].
#[derive(Clone, Copy)]
enum DriftAspect {
    Contract = 0,
    Behaviour = 1,
}

impl DriftAspect {
    /// Identifies a change from one review to the next. For behaviour the message is left out, as
    /// it may quote a value that differs at every probe.
    fn hash_of(self, change: &Change) -> u32 {
        let message = match self {
            Self::Contract => change.message.as_str(),
            Self::Behaviour => "",
        };
        short_hash(&format!("{} {} {message}", change.severity, change.path))
    }
}

impl DriftTracker {
    /// How the outputs of `other`, another version of the skill, would break the callers of this
    /// one. `None` until both have been probed often enough.
    pub(crate) fn breaking_changes_in(&self, other: &Self) -> Option<Vec<Change>> {
        Some(
            self.combined_shape()?
                .breaking_changes_in(&other.combined_shape()?),
        )
    }

    /// The shape of all cases together, if each has enough outputs behind it.
    fn combined_shape(&self) -> Option<Shape> {
        let baselines = self.current.cases.values().map(|case| &case.baseline);
        if baselines.clone().map(Baseline::samples).min()? < MIN_OUTPUTS_TO_COMPARE {
            return None;
        }
        let mut combined = Shape::default();
        for baseline in baselines {
            combined.merge(baseline.shape(), &BTreeSet::new());
        }
        Some(combined)
    }

    /// Interns the stored contract in `pool`, so that skills that declare the same share one copy.
    pub(crate) fn intern_contract(&mut self, pool: &mut HashSet<Arc<str>>) {
        if let Some(shared) = pool.get(&self.current.contract_json) {
            self.current.contract_json = shared.clone();
        } else {
            pool.insert(self.current.contract_json.clone());
        }
    }

    /// Upgrades state of format 1, whose hashes of values have no key.
    pub(crate) fn add_key(&mut self, key: &HashKey) {
        for version in self.earlier.iter_mut().chain([&mut self.current]) {
            for (_, case) in version.cases.iter_mut() {
                case.baseline.add_key(key);
            }
        }
    }

    /// Accepts all drift, by forgetting what was expected of the current version. What the skill
    /// declares and returns next becomes its baseline.
    pub(crate) fn accept(&mut self) {
        self.current = VersionBaseline {
            version: self.current.version.take(),
            ..VersionBaseline::default()
        };
        self.upgrade = None;
        self.announced = Default::default();
        self.differed_from_pin = false;
    }

    /// Makes `version`, which differs from the current one, current. A version that was seen before
    /// gets its own baseline back. A new one starts with a copy of the last one's, and so is
    /// compared with it.
    fn switch_version(&mut self, version: Option<&str>) {
        let previous = self.current.clone();
        self.upgrade = None;
        let known = self
            .earlier
            .iter()
            .position(|earlier| earlier.version.as_deref() == version);
        if let Some(index) = known {
            self.current = self.earlier.remove(index);
        } else {
            self.current.version = version.map(String::from);
            if version.is_some()
                && let Some(from_version) = previous.version.clone()
            {
                self.upgrade = Some(Box::new(RecentUpgrade {
                    from_version,
                    probes: 0,
                }));
            }
        }
        if previous.version.is_some() {
            self.earlier.insert(0, previous);
            self.earlier.truncate(MAX_EARLIER_VERSIONS);
        }
    }

    /// The version before a recent upgrade, if there was one.
    fn upgraded_from(&self) -> Option<&str> {
        self.upgrade
            .as_ref()
            .map(|upgrade| upgrade.from_version.as_str())
    }

    fn is_in_major_upgrade(&self) -> bool {
        match (self.upgraded_from(), &self.current.version) {
            (Some(old), Some(new)) => is_major_bump(old, new),
            _ => false,
        }
    }

    /// Builds the report of a review, and remembers what it announces. An `unresolved` change comes
    /// up at every review, and is announced only the first time. A `learned` one comes up once.
    fn report(
        &mut self,
        aspect: DriftAspect,
        unresolved: Vec<Change>,
        learned: Vec<Change>,
        degraded_reason: Option<String>,
    ) -> DriftReport {
        let mut all_announced = self.announced.take();
        let announced = &mut all_announced[aspect as usize];
        // In behaviour, an unresolved new field only explains a break that is announced with it.
        let is_news = |change: &Change| {
            !announced.contains(&aspect.hash_of(change))
                && (announced.is_empty()
                    || matches!(aspect, DriftAspect::Contract)
                    || change.severity != Severity::Compatible)
        };
        let has_news = !learned.is_empty() || unresolved.iter().any(is_news);
        if unresolved.is_empty() || announced.len() > MAX_ANNOUNCED_CHANGES {
            announced.clear();
        }
        announced.extend(unresolved.iter().map(|change| aspect.hash_of(change)));
        self.announced.set(all_announced);

        let mut changes = unresolved;
        changes.extend(learned);
        sort_and_dedup(&mut changes);
        DriftReport {
            unannounced: if has_news {
                changes.clone()
            } else {
                Vec::new()
            },
            changes,
            degraded_reason,
            wants_confirmation: false,
        }
    }
}
