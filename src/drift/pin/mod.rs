//! Pins: snapshot testing for skills. `skillwatch pin` records the shape and the values of each
//! case's output in a lock file, and later outputs are compared with that record.
//!
//! The values are held as a snapshot: a tree like the output (`layout`) with a note in place of
//! each value (`note`). `record` makes a snapshot, and `compare` checks an output against one.
//! Unlike a baseline, a pin never learns. This module does not call skills or touch files.

mod compare;
mod layout;
mod lock_file;
mod note;
mod pairing;
mod record;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::OutputView;
use super::declared::ValidatedOutput;
use super::mask::Masker;
use super::path::{OUTPUT_ROOT, is_at_or_below};
use super::shape::{DeviationKind, Shape};
use crate::check::remove_matches;
use crate::model::change::sort_and_dedup;
use crate::model::{DriftRules, PinScope, Timestamp};
use crate::wire::Change;
pub(crate) use compare::PINNED_VALUE_CHANGED;
use compare::value_changes;
use layout::{matched_shape_paths, shape_path};
pub(crate) use lock_file::{LockFile, PinnedSkill};
use record::SnapshotRecorder;

/// The whole snapshot of a case whose values are not pinned.
const SHAPE_ONLY: &str = "~ only the shape is pinned";

/// What a skill returned for one set of parameters. Stored as JSON in the lock file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PinnedCase {
    pub params: Value,
    /// skillwatch made up the parameters, as the user gave none.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
    pub view: OutputView,
    /// The tool sends a list as a content block for each item, so a lone object is a list of one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    in_blocks: bool,
    shape: Shape,
    #[serde(rename = "values")]
    snapshot: Value,
    /// What was masked at each path, or why. It is for the user, and no comparison reads it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub masked: BTreeMap<String, String>,
}

/// What the calls of one test case gave, from which its pin is made.
pub(crate) struct CaseRecording<'a> {
    pub params: Value,
    /// Whether skillwatch made up the parameters.
    pub is_generated: bool,
    /// One or more outputs for these parameters, in the view [`OutputView::Data`].
    pub outputs: &'a [Value],
    /// Whether any of them was joined from several content blocks.
    pub has_several_blocks: bool,
}

impl PinnedCase {
    /// Pins what the recorded outputs have in common. With `keeps_values`, values are kept in place
    /// of their hashes.
    pub(crate) fn record(
        recording: CaseRecording,
        rules: &DriftRules,
        keeps_values: bool,
        now: Timestamp,
    ) -> Self {
        let CaseRecording {
            params,
            is_generated: generated,
            outputs,
            has_several_blocks,
        } = recording;
        let in_blocks = has_several_blocks && outputs.iter().any(Value::is_array);
        let mut outputs = Cow::Borrowed(outputs);
        if in_blocks {
            outputs = outputs.iter().map(|it| as_list(it).into_owned()).collect();
        }
        let outputs = &*outputs;
        let shape = common_shape(outputs);
        let mut recorder = SnapshotRecorder {
            shape: &shape,
            masker: Masker::new(&outputs[0], now),
            keeps_values,
            unmasked: matched_shape_paths(&rules.unmask, &outputs[0]),
            masked: BTreeMap::new(),
        };
        let snapshot = match rules.pin {
            PinScope::Shape => SHAPE_ONLY.into(),
            PinScope::Values => recorder.record(outputs),
        };
        let masked = recorder.masked;
        Self {
            params,
            generated,
            view: OutputView::Data,
            in_blocks,
            shape,
            snapshot,
            masked,
        }
    }

    /// Whether it holds any value itself, as `pin --values` records them.
    pub(crate) fn has_values(&self) -> bool {
        let mut unread = vec![&self.snapshot];
        while let Some(part) = unread.pop() {
            match part {
                Value::String(text)
                    if note::PinnedValue::parse(text).is_some_and(|it| it.value().is_some()) =>
                {
                    return true;
                }
                Value::Array(items) => unread.extend(items),
                Value::Object(fields) => unread.extend(fields.values()),
                _ => {}
            }
        }
        false
    }

    /// Like [`Self::changes_to`], for a reply that may be a list with a content block for each item.
    /// Such a list looks like an object while it has one item, which is no change of type.
    pub(crate) fn changes_to_reply(
        &self,
        output: &Value,
        has_several_blocks: bool,
        validated: ValidatedOutput,
        rules: &DriftRules,
    ) -> Vec<Change> {
        if self.in_blocks {
            return self.changes_to(&as_list(output), validated, rules);
        }
        let was_one_item =
            has_several_blocks && self.is_shape_only(rules) && !self.shape.is_list(OUTPUT_ROOT);
        match output {
            Value::Array(items) if was_one_item => items
                .iter()
                .flat_map(|item| self.changes_to(item, validated, rules))
                .collect(),
            _ => self.changes_to(output, validated, rules),
        }
    }

    fn is_shape_only(&self, rules: &DriftRules) -> bool {
        rules.pin == PinScope::Shape || self.snapshot == SHAPE_ONLY
    }

    /// How `output` differs from the pin. It is this case's view of the whole output in
    /// `validated`.
    pub(crate) fn changes_to(
        &self,
        output: &Value,
        validated: ValidatedOutput,
        rules: &DriftRules,
    ) -> Vec<Change> {
        let is_shape_only = self.is_shape_only(rules);
        // The user may have added to `ignore` since the pin was made.
        let shape = self
            .shape
            .without(|example| remove_matches(example, &rules.ignore));
        let new_shape = Shape::of(output, &shape);
        let mut deviations = shape.deviations(&new_shape);
        if is_shape_only {
            // The data is live, so lists may run empty and optional fields may go.
            deviations.retain(|deviation| {
                deviation.kind != DeviationKind::Emptied && !validated.schema_allows(deviation)
            });
        }
        let mut changes: Vec<_> = deviations
            .iter()
            .map(|deviation| shape.describe(&new_shape, deviation, output))
            .collect();

        if !is_shape_only {
            let mut of_values = value_changes(&self.snapshot, output, &shape, rules);
            // Where the shape changed, it goes without saying that the values did.
            of_values.retain(|of_value| {
                let path = shape_path(&of_value.path);
                !changes
                    .iter()
                    .any(|of_shape| is_at_or_below(&path, &of_shape.path))
            });
            changes.extend(of_values);
        }
        sort_and_dedup(&mut changes);
        changes
    }
}

/// Reads a lone object as a list of one.
fn as_list(output: &Value) -> Cow<'_, Value> {
    match output {
        Value::Object(_) => Cow::Owned(Value::Array(vec![output.clone()])),
        _ => Cow::Borrowed(output),
    }
}

/// The narrowest shape that all of `outputs` fit.
fn common_shape(outputs: &[Value]) -> Shape {
    let mut shape = Shape::default();
    // The second pass reads the entries of the objects that the first one found to be maps.
    for _ in 0..2 {
        for output in outputs {
            let new = Shape::of(output, &shape);
            let deviations = shape.deviations(&new);
            shape.merge(&new, &BTreeSet::new());
            // A field that an earlier output lacked is optional.
            for deviation in deviations {
                if deviation.kind == DeviationKind::Added {
                    shape.allow(&deviation.path, DeviationKind::Missing);
                }
            }
        }
        shape.detect_maps();
    }
    shape
}
