//! The statistics that a baseline keeps for one path: how reliably it appears, and whether its
//! value holds steady. They decide how long a deviation must last before it is reported. A value is
//! kept only as a keyed hash, unless the user has asked to see values.

use std::hash::BuildHasher;
use std::mem;
use std::num::NonZeroU32;

use foldhash::quality::FixedState;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use smol_str::SmolStr;

use super::{ESTABLISHED_PROBES, ValuePrivacy, WARM_UP_PROBES};
use crate::check::HashKey;
use crate::drift::mask::{Masker, mask_text};
use crate::drift::path::segments;
use crate::is_default;
use crate::model::schema::alternatives::canonical;
use crate::text::{one_line, short_hash};
use crate::wire::{Change, Severity};

/// The message for a changed value when values may not be shown.
pub(crate) const STEADY_VALUE_CHANGED: &str = "a value that had held steady changed";

/// The probes in a row that confirm a deviation.
const CONFIRMATION_PROBES: u32 = 3;
/// The same for a path that has deviated and recovered before.
const CONFIRMATION_PROBES_AFTER_FLAP: u32 = 10;
const MAX_TRACKED_IDS: usize = 16;
const MAX_PREVIEW_CHARS: usize = 60;

/// What has been seen at one path. Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PathHistory {
    /// The probes in which the path was as expected.
    #[serde(rename = "seen")]
    normal_probes: u32,
    /// The probes in which it deviated and then recovered before that was confirmed.
    #[serde(rename = "lapses", skip_serializing_if = "is_default")]
    flapping_probes: u32,
    /// It was not in the first output, so until it is established, its absence means that it is
    /// optional.
    #[serde(rename = "is_newcomer", skip_serializing_if = "is_default")]
    appeared_later: bool,
    /// Its object has been seen without it, before it first appeared.
    #[serde(skip_serializing_if = "is_default")]
    pub was_added: bool,
    /// In its latest deviation, other fields stood in its place.
    #[serde(skip_serializing_if = "is_default")]
    pub is_replaced: bool,
    /// For a field that identifies a record: a Bloom filter, with one hash function, of its latest
    /// values.
    #[serde(skip)]
    id_filter: u64,
    /// For such a field: one of its latest values was also in the output before. An id that is new
    /// at every probe is that of the call, and identifies no record.
    #[serde(skip)]
    id_has_repeated: bool,
    /// The keyed hash of its values, for as long as they have never changed.
    #[serde(
        rename = "steady",
        deserialize_with = "stored_hash",
        skip_serializing_if = "Option::is_none"
    )]
    steady_hash: Option<NonZeroU32>,
    /// A quick hash of its last values. While they stay the very same, the slow one is not made.
    #[serde(skip)]
    last_values: u32,
    /// That hash was made with another key, as on another node, so the next values replace it.
    #[serde(skip_serializing_if = "is_default")]
    has_foreign_hash: bool,
    /// The start of its steady values, if the user has asked to see values.
    #[serde(rename = "shown", skip_serializing_if = "Option::is_none")]
    preview: Option<Box<SmolStr>>,
}

impl PathHistory {
    /// The history of a path that turns up after the baseline has learned from `probes` outputs.
    pub(crate) fn first_seen_after(probes: u32) -> Self {
        Self {
            appeared_later: probes > 0,
            ..Self::default()
        }
    }

    pub(crate) fn is_established(&self) -> bool {
        self.normal_probes >= ESTABLISHED_PROBES
    }

    /// Whether its value has never changed.
    pub(crate) fn is_steady(&self) -> bool {
        self.steady_hash.is_some()
    }

    /// Whether it appeared late and has been seen too seldom to be relied on.
    pub(crate) fn is_provisional(&self) -> bool {
        self.appeared_later && !self.is_established()
    }

    /// How many probes in a row must show a deviation here. It takes more for a path that has
    /// flapped before, or that has hardly been seen.
    pub(crate) fn probes_to_confirm(&self) -> u32 {
        let least = if self.flapping_probes > 0 {
            CONFIRMATION_PROBES_AFTER_FLAP
        } else {
            CONFIRMATION_PROBES
        };
        least.max((ESTABLISHED_PROBES + CONFIRMATION_PROBES).saturating_sub(self.normal_probes))
    }

    /// Whether deviating is simply how this path behaves.
    pub(crate) fn is_deviation_normal(&self) -> bool {
        if self.is_established() {
            self.flapping_probes >= CONFIRMATION_PROBES
                && self.flapping_probes > self.normal_probes / 10
        } else {
            self.flapping_probes > 0 || self.appeared_later
        }
    }

    /// Records that a deviation has ended after `probes` probes. Returns whether the shape should
    /// allow that deviation from now on.
    pub(crate) fn record_recovery(&mut self, probes: u32) -> bool {
        let was_a_flap = probes < self.probes_to_confirm() || !self.is_established();
        if was_a_flap {
            self.flapping_probes = self.flapping_probes.saturating_add(probes);
            self.is_deviation_normal()
        } else {
            // A field that comes back after it was reported is optional, and is not reported again.
            // If others had taken its place, it was a breaking change that was rolled back.
            !self.is_replaced
        }
    }

    /// Counts a probe whose output was the same as the one before.
    pub(crate) fn record_repeat(&mut self) {
        self.normal_probes = self.normal_probes.saturating_add(1);
        self.id_has_repeated = self.id_filter != 0;
    }

    /// Records the values of an identifier. Returns whether the same records had been there for a
    /// while, and now only others are.
    pub(crate) fn record_ids(&mut self, ids: &[&Value]) -> bool {
        let mut filter = 0;
        for id in ids.iter().take(MAX_TRACKED_IDS) {
            filter |= 1 << (FixedState::default().hash_one(id) % 64);
        }
        let repeats = self.id_filter & filter != 0;
        let are_other_records = self.id_has_repeated && !repeats;
        self.id_filter = filter;
        self.id_has_repeated = repeats;
        are_other_records
    }

    /// Turns a plain hash, as state of format 1 has, into a keyed one.
    pub(crate) fn add_key(&mut self, key: &HashKey) {
        self.steady_hash = self
            .steady_hash
            .map(|plain| non_zero(key.hash(plain.get())));
    }

    /// Notes that the key has changed, so that the next hash will differ whatever the values are.
    pub(crate) fn mark_hash_foreign(&mut self) {
        self.has_foreign_hash = self.steady_hash.is_some();
    }

    /// Counts a probe in which the path was as expected and held the scalars `values`. A steady
    /// value is reported the first time that it changes, and from then on is taken for live data.
    /// `masker` is called only for a path's first values, because making one is costly.
    pub(crate) fn record_values(
        &mut self,
        path: &str,
        values: &[&Value],
        privacy: ValuePrivacy,
        masker: impl Fn() -> Masker,
    ) -> Option<Change> {
        let is_first = self.normal_probes == 0;
        self.normal_probes = self.normal_probes.saturating_add(1);
        let first_value = values.first()?;
        let is_live_data = if is_first {
            let name = segments(path).filter(|segment| *segment != "*").last();
            masker()
                .mask_reason(name.unwrap_or_default(), first_value)
                .is_some()
        } else {
            self.steady_hash.is_none()
        };
        if is_live_data {
            return None;
        }

        let quick_hash = FixedState::default().hash_one((values, privacy.shows_values)) as u32;
        let is_unchanged = mem::replace(&mut self.last_values, quick_hash) == quick_hash;
        if is_unchanged && !is_first && !self.has_foreign_hash {
            return None;
        }

        let text = comparable_text(values);
        let hash = non_zero(privacy.key.hash(short_hash(&text)));
        let preview = if privacy.shows_values {
            one_line(&text, MAX_PREVIEW_CHARS)
        } else {
            String::new()
        };
        let had_foreign_hash = mem::take(&mut self.has_foreign_hash);
        if had_foreign_hash || is_first || self.steady_hash == Some(hash) {
            self.steady_hash = Some(hash);
            self.preview = (!preview.is_empty()).then(|| Box::new(preview.into()));
            return None;
        }

        let old_hash = self.steady_hash.take()?;
        let old_preview = self.preview.take().unwrap_or_default();
        if self.normal_probes <= WARM_UP_PROBES {
            return None;
        }
        let previews_differ =
            !old_preview.is_empty() && !preview.is_empty() && *old_preview != preview;
        Some(if previews_differ {
            Change::new(
                Severity::Changed,
                path,
                format!("{old_preview} became {preview}"),
            )
            .between(&old_preview, &preview)
        } else {
            Change::new(Severity::Changed, path, STEADY_VALUE_CHANGED)
                .between(&format!("#{old_hash:08x}"), &format!("#{hash:08x}"))
        })
    }
}

/// Leaving out one of its values lets an optional hash fit in four bytes.
fn non_zero(hash: u32) -> NonZeroU32 {
    NonZeroU32::new(hash).unwrap_or(NonZeroU32::MIN)
}

fn stored_hash<'de, D: Deserializer<'de>>(stored: D) -> Result<Option<NonZeroU32>, D::Error> {
    Ok(Option::deserialize(stored)?.map(non_zero))
}

/// The values as one text, with their volatile parts masked. They are sorted, because many lists
/// are sets and do not keep their order. Stored hashes are made from this text.
fn comparable_text(values: &[&Value]) -> String {
    let mut texts: Vec<_> = values
        .iter()
        .map(|value| match value.as_str() {
            Some(text) => format!("\"{}\"", mask_text(text)),
            None => canonical(value),
        })
        .collect();
    texts.sort_unstable();
    texts.join(", ")
}
