//! Sums up the attempts of one probe as an [`Observation`], and learns from them. It makes no call.
//!
//! All that leaves here has had its secrets removed.

use std::sync::Arc;
use std::time::Duration;

use super::attempt::Attempt;
use super::evaluate::Judgement;
use super::learned::{LearnedState, ReplyProfile};
use super::prober::{ProbeRequest, Prober};
use crate::check::{self, Fault};
use crate::drift::{
    CaseOutput, Confirmation, DriftReport, DriftTracker, RecordTypes, ReviewContext,
};
use crate::model::{Call, CaseSample, Hold, Observation, ProbeDetail, Skill, Verdict};
use crate::wire::{Change, Reason, Seen, Severity};

impl Prober {
    /// `attempts` has one attempt for each case that was reached. A fault in `judgement` is that of
    /// the last one.
    pub(super) fn observe(
        &self,
        request: ProbeRequest,
        attempts: &[Attempt],
        judgement: Judgement,
        learned: &mut LearnedState,
    ) -> Observation {
        let skill = request.skill;
        let samples = samples_of(skill, attempts);
        let (schema_remark, fault) = match judgement {
            Ok(passed) => (passed.note, None),
            Err(fault) => (None, Some(fault)),
        };
        update_profile(&mut learned.replies, &samples, fault.as_ref());

        let mut fingerprint = None;
        if request.is_on_demand || skill.fingerprint.expected.is_some() {
            fingerprint = fingerprint_of(skill, attempts);
        }
        let mismatch = fingerprint_mismatch(skill, fingerprint.as_ref());
        let known_changes = Vec::from_iter(mismatch.clone());
        let mut review = if fault.is_none() {
            self.review_passed(request, &samples, known_changes, &mut learned.drift)
        } else {
            self.review_failed(request, &samples, known_changes)
        };

        let verdict = if let Some(mut fault) = fault {
            if skill.cases.len() > 1 {
                fault = fault.with_context(format_args!("case {}", attempts.len()));
            }
            fault.verdict(&self.redactor)
        } else if let Some(mismatch) = mismatch {
            Verdict::Drift(format!(
                "the output changed: {}; if that is intended, update `expected_output_hash`",
                mismatch.message
            ))
        } else {
            review.degraded_reason.map_or(Verdict::Pass, Verdict::Drift)
        };

        let mut detail = None;
        if request.is_on_demand {
            detail = self.detail(&verdict, attempts, &samples, fingerprint);
            if let Some(remark) = &schema_remark {
                let change = Change::new(Severity::Compatible, "/output", remark);
                review.changes.push(change);
            }
        }
        let is_empty = samples.iter().all(|sample| sample.output.is_empty());
        Observation {
            seen: seen_in(skill, attempts, &verdict, is_empty),
            latency_ms: mean_latency_ms(attempts, &verdict),
            verdict,
            reply_bytes: Some(samples.iter().map(|sample| sample.output.size()).sum()),
            is_empty,
            schema_remark,
            certificate_expiry: match &skill.call {
                Some(Call::Http(call)) => self.http.certificate_expiry(call),
                _ => None,
            },
            changes: review.changes,
            changes_to_announce: review.unannounced,
            wants_confirmation: review.wants_confirmation,
            detail,
        }
    }

    /// Looks for drift from the pin if there is one, and else from the learned baseline.
    fn review_passed(
        &self,
        request: ProbeRequest,
        samples: &[CaseOutput],
        known_changes: Vec<Change>,
        tracker: &mut DriftTracker,
    ) -> DriftReport {
        let confirmation = if request.is_on_demand {
            Confirmation::Skip
        } else {
            Confirmation::Await
        };
        let no_record_types = RecordTypes::default();
        match request.pin {
            Some(pin) => tracker.review_pinned(
                request.skill,
                samples,
                known_changes,
                pin,
                &self.redactor,
                confirmation,
            ),
            None => tracker.review_outputs(
                request.skill,
                samples,
                known_changes,
                ReviewContext {
                    redactor: &self.redactor,
                    hash_key: self.hash_key,
                    record_types: match request.siblings {
                        Some(siblings) => &siblings.record_types,
                        None => &no_record_types,
                    },
                    now: chrono::Utc::now().into(),
                },
            ),
        }
    }

    /// A failed output teaches nothing, but against a pin it can still show a reader what changed.
    fn review_failed(
        &self,
        request: ProbeRequest,
        samples: &[CaseOutput],
        known_changes: Vec<Change>,
    ) -> DriftReport {
        if request.pin.is_none() || !request.is_on_demand {
            return DriftReport::default();
        }
        let review = self.review_passed(
            request,
            samples,
            known_changes,
            &mut DriftTracker::default(),
        );
        DriftReport {
            changes: review.changes,
            ..DriftReport::default()
        }
    }

    /// What a reader is shown: the attempt that failed, or else the first.
    fn detail(
        &self,
        verdict: &Verdict,
        attempts: &[Attempt],
        samples: &[CaseOutput],
        fingerprint: Option<String>,
    ) -> Option<Box<ProbeDetail>> {
        let shown = if matches!(verdict, Verdict::Fail(_) | Verdict::Inconclusive(_)) {
            attempts.last()?
        } else {
            attempts.first()?
        };
        // Samples go into the lock file, where a secret is written as its variable's name.
        let for_pin = |value| self.redactor.with_variable_names().value(value);
        let mut pinnable = Vec::new();
        for sample in samples {
            pinnable.push(CaseSample {
                params: for_pin(sample.params),
                is_generated: sample.is_generated,
                output: for_pin(sample.output.value()),
                has_several_blocks: sample.output.has_several_blocks(),
            });
        }
        Some(Box::new(ProbeDetail {
            params: Some(self.redactor.value(&shown.params)),
            output: shown.output().map(|it| self.redactor.value(it.value())),
            fingerprint,
            samples: pinnable,
        }))
    }
}

/// The observation of a skill for which no made-up parameters worked.
pub(super) fn observe_failed_search(hold: Hold, was_not_found: bool) -> Observation {
    let mut observation = Observation::from(Verdict::Skipped(hold));
    if was_not_found {
        observation.seen = Some(Seen::Answer);
    }
    observation
}

/// How much the attempts showed of the skill. An error other than "not found" shows no more than
/// its source's listing did, unless a case asked for it.
fn seen_in(skill: &Skill, attempts: &[Attempt], verdict: &Verdict, is_empty: bool) -> Option<Seen> {
    let has_answered = |attempt: &Attempt| attempt.fault().is_none_or(Fault::is_not_found);
    if !is_empty {
        Some(Seen::Data)
    } else if *verdict == Verdict::Pass || attempts.iter().any(has_answered) {
        Some(Seen::Answer)
    } else {
        skill.plan.source.is_some().then_some(Seen::Listing)
    }
}

/// The outputs of the cases that are meant to give one, and did.
fn samples_of<'a>(skill: &Skill, attempts: &'a [Attempt]) -> Vec<CaseOutput<'a>> {
    let mut samples = Vec::new();
    for (case, attempt) in skill.cases.iter().zip(attempts) {
        if case.gives_output()
            && let Some(output) = attempt.output()
        {
            samples.push(CaseOutput {
                params: &attempt.params,
                is_generated: case.params.is_none(),
                output,
            });
        }
    }
    samples
}

/// Learns from the replies of a probe that passed, or notes whether the profile made it fail.
fn update_profile(profile: &mut ReplyProfile, samples: &[CaseOutput], fault: Option<&Fault>) {
    if let Some(fault) = fault {
        let may_be_about_nulls = profile.nulls.is_some() && fault.reason == Reason::Schema;
        profile.caused_last_failure = fault.is_based_on_history || may_be_about_nulls;
        return;
    }
    profile.caused_last_failure = false;
    for sample in samples {
        profile.history.record(&sample.output.data());
        if let Some(nulls) = &mut profile.nulls {
            Arc::make_mut(nulls).record(sample.output.value());
        }
    }
}

/// `None` unless every case that the fingerprint covers gave an output.
fn fingerprint_of(skill: &Skill, attempts: &[Attempt]) -> Option<String> {
    let mut outputs = Vec::new();
    for index in &skill.fingerprint.cases {
        outputs.push(attempts.get(*index)?.output()?);
    }
    if outputs.is_empty() {
        return None;
    }
    Some(check::fingerprint(&outputs, &skill.fingerprint.ignore))
}

/// The change to report if the fingerprint is not the skill's `expected_output_hash`.
fn fingerprint_mismatch(skill: &Skill, fingerprint: Option<&String>) -> Option<Change> {
    let expected = skill.fingerprint.expected.as_ref()?;
    let got = fingerprint?;
    if expected == got {
        return None;
    }
    let message = format!("expected fingerprint {expected}, got {got}");
    Some(Change::new(Severity::Changed, "/output", message).between(expected, got))
}

/// `None` if no call was made, or if the fault is our own and the time says nothing of the skill.
fn mean_latency_ms(attempts: &[Attempt], verdict: &Verdict) -> Option<f64> {
    let total: Duration = attempts.iter().map(|attempt| attempt.timed.latency).sum();
    if total.is_zero() || matches!(verdict, Verdict::Inconclusive(_)) {
        return None;
    }
    Some(total.as_secs_f64() * 1e3 / attempts.len() as f64)
}
