//! Reviews what a skill returns: hands each output of a probe to the baseline or the pin of its
//! case, and joins what they find into one report. It does not look inside an output.

use std::mem;

use litemap::LiteMap;
use serde_json::Value;
use smol_str::{SmolStr, format_smolstr};

use super::{CaseBaseline, DriftAspect, DriftTracker};
use crate::check::{HashKey, Output, Redactor};
use crate::drift::baseline::{BaselineChanges, ValuePrivacy};
use crate::drift::declared::ValidatedOutput;
use crate::drift::report::{ComparedWith, degraded_reason};
use crate::drift::stored_content::is_stored_content;
use crate::drift::version::version_note;
use crate::drift::{DriftReport, OutputView, PinnedSkill, RecordTypes};
use crate::model::change::sort_and_dedup;
use crate::model::{Skill, Timestamp};
use crate::text::short_hash;
use crate::wire::{Change, Severity};

/// For so many probes after an upgrade, a change in behaviour is put down to the upgrade.
const UPGRADE_WINDOW_PROBES: u8 = 20;
/// Stands for the parameters of a generated case, whatever they are. A case keeps its baseline when
/// its generated parameters are replaced, or else a breaking change could slip in with new ones.
const GENERATED_PARAMS_HASH: u32 = 0;
/// The path of a change that is about a case's parameters, and not about its output.
const PARAMS_PATH: &str = "/params";

/// The output that one case gave in one probe.
pub(crate) struct CaseOutput<'a> {
    pub params: &'a Value,
    /// skillwatch made up the parameters, as the user gave none.
    pub is_generated: bool,
    pub output: &'a Output,
}

impl<'a> CaseOutput<'a> {
    fn validated_by(&self, skill: &'a Skill) -> ValidatedOutput<'a> {
        ValidatedOutput {
            schema: skill.contract.output.as_deref(),
            output: self.output.value(),
        }
    }

    /// The parameters as they may be stored: without secrets, and with variables by name.
    fn redacted_params(&self, redactor: &Redactor) -> Value {
        redactor.with_variable_names().value(self.params)
    }
}

/// What a review of outputs needs besides the skill and its baselines.
#[derive(Clone, Copy)]
pub(crate) struct ReviewContext<'a> {
    pub redactor: &'a Redactor,
    /// Keys the hashes that are stored in place of values.
    pub hash_key: HashKey,
    /// What the skills of the same source know about optional fields.
    pub record_types: &'a RecordTypes,
    pub now: Timestamp,
}

/// Whether a first difference from a pin must be seen again before it is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Confirmation {
    /// Ask for another probe, and report the difference if that shows it too.
    Await,
    /// Report it at once, because no other probe will follow.
    Skip,
}

impl DriftTracker {
    /// Compares the outputs of one successful probe with their baselines, and learns from them.
    /// `fingerprint_changes` are differences from an `expected_output_hash`, which the caller has
    /// found. They are announced with the rest.
    pub(crate) fn review_outputs(
        &mut self,
        skill: &Skill,
        outputs: &[CaseOutput],
        fingerprint_changes: Vec<Change>,
        context: ReviewContext,
    ) -> DriftReport {
        // A probe of the old version may end after the upgrade. Its result is dropped, and must not
        // use up the one report that the new version gets.
        if self.upgrade.is_some() && self.upgraded_from() == skill.plan.version.as_deref() {
            return DriftReport::default();
        }
        // A major version may change anything. Its differences are reported once, and accepted.
        let restarts_baselines = self.is_in_major_upgrade()
            && self
                .upgrade
                .as_ref()
                .is_some_and(|upgrade| upgrade.probes == 0);
        let outputs = if skill.drift.learns { outputs } else { &[] };
        let BaselineChanges {
            mut unresolved,
            mut learned,
            wants_confirmation,
        } = self.observe_cases(skill, outputs, restarts_baselines, context);
        let reason = degraded_reason(&unresolved, ComparedWith::Baseline, &skill.plan.id);
        unresolved.extend(fingerprint_changes);

        let version = self.current.version.as_deref();
        let all_changes = [unresolved.as_slice(), learned.as_slice()].concat();
        let note = version_note(self.upgraded_from().or(version), version, &all_changes);
        if unresolved.is_empty() {
            learned.extend(note);
            if let Some(upgrade) = &mut self.upgrade {
                upgrade.probes += 1;
                if upgrade.probes >= UPGRADE_WINDOW_PROBES || restarts_baselines {
                    self.upgrade = None;
                }
            }
        } else {
            unresolved.extend(note);
        }
        DriftReport {
            wants_confirmation,
            ..self.report(DriftAspect::Behaviour, unresolved, learned, reason)
        }
    }

    /// Shows each output to the baseline of its case, and drops the baselines of all other cases.
    fn observe_cases(
        &mut self,
        skill: &Skill,
        outputs: &[CaseOutput],
        restarts_baselines: bool,
        context: ReviewContext,
    ) -> BaselineChanges {
        let ReviewContext {
            redactor,
            hash_key,
            record_types,
            now,
        } = context;
        let privacy = ValuePrivacy {
            key: hash_key,
            shows_values: skill.drift.shows_values,
        };
        let cases = &mut self.current.cases;
        if cases.is_empty() {
            // Most skills have one case, and a map that grows by itself would make room for more.
            *cases = LiteMap::with_capacity(outputs.len());
        }
        let mut changes = BaselineChanges::default();
        let mut keys = Vec::new();
        for output in outputs {
            let params_hash = if output.is_generated {
                GENERATED_PARAMS_HASH
            } else {
                short_hash(&output.redacted_params(redactor).to_string())
            };
            let key = case_key(skill, params_hash);
            keys.push(key.clone());
            let case = cases.entry(key).or_insert_with(|| CaseBaseline {
                view: OutputView::Data,
                ..CaseBaseline::default()
            });

            let reply_hash = output.output.quick_hash();
            let is_repeat = reply_hash == case.last_reply_hash;
            case.last_reply_hash = reply_hash;
            if is_repeat && !restarts_baselines && case.baseline.observe_repeat() {
                continue;
            }
            let view = case.view.of_output(skill, output.output, redactor);
            // A file that the user chose is watched. One that skillwatch came across is no one's
            // contract.
            if output.is_generated && is_stored_content(skill.short_name(), output.params, &view) {
                case.last_reply_hash = 0;
                continue;
            }
            let view = case.as_list_if_in_blocks(view, output.output);
            if restarts_baselines {
                let old_baseline = mem::take(&mut case.baseline);
                changes.learned.extend(old_baseline.differences(&view));
            }
            changes.extend(case.baseline.observe(
                &view,
                output.validated_by(skill),
                record_types,
                privacy,
                now,
            ));
        }
        cases.retain(|key, _| keys.contains(key));
        changes
    }

    /// Compares the outputs of one probe with the skill's pin. `fingerprint_changes` are as for
    /// [`Self::review_outputs`]. `confirmation` says whether the first probe that differs is
    /// reported.
    pub(crate) fn review_pinned(
        &mut self,
        skill: &Skill,
        outputs: &[CaseOutput],
        fingerprint_changes: Vec<Change>,
        pin: &PinnedSkill,
        redactor: &Redactor,
        confirmation: Confirmation,
    ) -> DriftReport {
        let mut changes = fingerprint_changes;
        for output in outputs {
            changes.extend(changes_from_pin(skill, output, pin, redactor));
        }
        // A version number promises nothing about which parameters are pinned.
        let of_outputs: Vec<_> = changes
            .iter()
            .filter(|change| change.path != PARAMS_PATH)
            .cloned()
            .collect();
        let version = skill.plan.version.as_deref();
        changes.extend(version_note(pin.version.as_deref(), version, &of_outputs));
        sort_and_dedup(&mut changes);

        let reason = degraded_reason(&changes, ComparedWith::Pin, &skill.plan.id);
        let is_first_difference = reason.is_some() && !self.differed_from_pin;
        self.differed_from_pin = reason.is_some();
        if is_first_difference && confirmation == Confirmation::Await {
            return DriftReport {
                wants_confirmation: true,
                ..DriftReport::default()
            };
        }
        self.report(DriftAspect::Behaviour, changes, Vec::new(), reason)
    }

    /// Restarts the baseline of the generated case. Call it when the thing that its parameters
    /// named was deleted and they name another, whose output may rightly look different.
    pub(crate) fn restart_generated_case(&mut self, skill: &Skill) {
        let key = case_key(skill, GENERATED_PARAMS_HASH);
        if let Some(case) = self.current.cases.get_mut(&key) {
            case.baseline.restart_for_another_record();
        }
    }
}

/// The stored key of a case's baseline.
fn case_key(skill: &Skill, params_hash: u32) -> SmolStr {
    format_smolstr!("{:08x}", params_hash ^ skill.call_hash)
}

/// How `output` differs from the pinned case with the same parameters, or a note that there is
/// none.
fn changes_from_pin(
    skill: &Skill,
    output: &CaseOutput,
    pin: &PinnedSkill,
    redactor: &Redactor,
) -> Vec<Change> {
    let params = output.redacted_params(redactor);
    if let Some(case) = pin.cases.iter().find(|case| case.params == params) {
        let view = case.view.of_output(skill, output.output, redactor);
        return case.changes_to_reply(
            &view,
            output.output.has_several_blocks(),
            output.validated_by(skill),
            &skill.drift,
        );
    }
    let change = if !output.is_generated {
        let message = format!("{} is not pinned yet", redactor.preview(output.params));
        Change::new(Severity::Compatible, PARAMS_PATH, message)
    } else if pin.generated_params().is_some() {
        let message = "the pinned parameters no longer work, though others do";
        Change::new(Severity::Changed, PARAMS_PATH, message)
    } else {
        let message = "its made-up parameters are not pinned yet";
        Change::new(Severity::Compatible, PARAMS_PATH, message)
    };
    vec![change]
}
