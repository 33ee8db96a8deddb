//! Tells a field that is unset in the data from one that the skill has lost.
//!
//! The first null or absence of an undeclared field looks the same either way, so the evidence has
//! to come from elsewhere: the output shows another record, the source's other skills know the field
//! to be optional, or the field sums up a set that is now empty.

use serde_json::Value;
use smol_str::SmolStr;

use super::{Baseline, ObservedOutput};
use crate::drift::RecordTypes;
use crate::drift::path::{is_below, last_segment, parent_of};
use crate::drift::shape::{Deviation, DeviationKind};
use crate::text::words;

/// The names of the fields that tell one record from another.
const IDENTIFIERS: &[&str] = &["_id", "id", "login", "sku", "slug", "username", "uuid"];
/// Words in the name of a value that is null when there is nothing to work it out from.
const AGGREGATES: &[&str] = &[
    "average", "avg", "earliest", "latest", "max", "mean", "median", "min", "newest", "oldest",
];

impl Baseline {
    /// Allows each null or missing field that the data explains, and takes it off `deviations`.
    pub(super) fn excuse_unset_fields(
        &mut self,
        output: &ObservedOutput,
        record_types: &RecordTypes,
        deviations: &mut Vec<Deviation>,
    ) {
        let other_records = self.other_records(output);
        let mut optional = Vec::new();
        let mut unexplained = Vec::new();
        for deviation in deviations.iter() {
            if self.is_optional_in_source(deviation, record_types) {
                optional.push(deviation.path.as_str());
            } else {
                unexplained.push(deviation.clone());
            }
        }
        let mut excused = Vec::new();
        for deviation in deviations.iter() {
            let path = deviation.path.as_str();
            if !matches!(deviation.kind, DeviationKind::Missing | DeviationKind::Null)
                || self.shape().is_replaced(path, &unexplained)
            {
                continue;
            }
            let is_new = self.streaks.iter().all(|it| it.deviation.path != path);
            let is_of_other_record = other_records.iter().any(|record| is_below(path, record));
            if optional.contains(&path)
                || (is_new && is_of_other_record)
                || self.is_aggregate_of_nothing(deviation, output, record_types)
            {
                excused.push(deviation.clone());
            }
        }
        self.allow(&excused);
        deviations.retain(|deviation| !excused.contains(deviation));
    }

    /// Tells the source's other skills which fields this one has seen both set and unset.
    pub(super) fn share_records(&mut self, record_types: &RecordTypes) {
        if !self.has_shared_records {
            self.has_shared_records = true;
            for (record, optional) in self.shape().optional_fields() {
                record_types.learn(self.shape().fields_of(record), optional);
            }
        }
    }

    /// The paths of the objects that show another record than before, as told by its identifier.
    fn other_records<'a>(&mut self, output: &'a ObservedOutput) -> Vec<&'a str> {
        let mut records = Vec::new();
        for (path, ids) in &output.scalars {
            // An identifier that has turned null is a lost value, and not another record.
            if IDENTIFIERS.contains(&last_segment(path))
                && ids.iter().any(|id| !id.is_null())
                && let Some(history) = self.paths.history_mut(path)
                && history.record_ids(ids)
            {
                records.push(parent_of(path));
            }
        }
        records
    }

    /// An optional field that appears counts too, as it is then not another field's new name.
    fn is_optional_in_source(&self, deviation: &Deviation, record_types: &RecordTypes) -> bool {
        if matches!(
            deviation.kind,
            DeviationKind::TypeChanged | DeviationKind::Emptied
        ) {
            return false;
        }
        let field = last_segment(&deviation.path);
        let mut fields = self.shape().fields_of(parent_of(&deviation.path));
        fields.insert(field.into());
        record_types.is_optional(field, &fields)
    }

    /// Whether a value such as `mean_estimate` is null because it has nothing to sum up: estimates
    /// are optional, or a count beside it, which has moved before, stands at zero.
    fn is_aggregate_of_nothing(
        &self,
        deviation: &Deviation,
        output: &ObservedOutput,
        record_types: &RecordTypes,
    ) -> bool {
        let (aggregates, subjects): (Vec<_>, Vec<_>) = words(last_segment(&deviation.path))
            .into_iter()
            .partition(|word| AGGREGATES.contains(&word.as_str()));
        if deviation.kind != DeviationKind::Null || aggregates.is_empty() {
            return false;
        }
        let is_count_at_zero = |(path, values): (&SmolStr, &Vec<&Value>)| {
            parent_of(path) == parent_of(&deviation.path)
                && values.iter().all(|value| **value == 0)
                && (self.paths.history(path)).is_some_and(|history| !history.is_steady())
        };
        output.scalars.iter().any(is_count_at_zero)
            || record_types.is_optional_anywhere(&subjects.join("_"))
    }
}
