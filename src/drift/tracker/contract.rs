//! Reviews what a skill declares: decides what its contract is compared with, and whether a change
//! is accepted by itself or degrades the skill. The comparison is in [`crate::drift::contract`].

use super::{DriftAspect, DriftTracker, VersionBaseline};
use crate::check::Redactor;
use crate::drift::report::{ComparedWith, degraded_reason};
use crate::drift::version::version_note;
use crate::drift::{ContractSnapshot, DriftReport, PinnedSkill, VolatileWords};
use crate::model::{Skill, Timestamp};
use crate::wire::{Change, Reason, Severity};

impl DriftTracker {
    /// Compares the skill's contract with its pin, or without one, with the last accepted contract.
    /// Call it whenever the contract may have changed.
    pub(crate) fn review_contract(
        &mut self,
        skill: &Skill,
        pin: Option<&PinnedSkill>,
        redactor: &Redactor,
        now: Timestamp,
    ) -> DriftReport {
        if let Some(hold) = &skill.plan.hold {
            let was_known = pin.is_some() || !self.current.contract_json.is_empty();
            if hold.reason == Reason::Removed && was_known {
                let removal = Change::new(Severity::Breaking, "/", &hold.message);
                return self.report(DriftAspect::Contract, vec![removal], Vec::new(), None);
            }
            // Its contract is not known at present, so the stored one is left as it is.
            let is_unknown = matches!(
                hold.reason,
                Reason::Removed | Reason::Pending | Reason::Inconclusive | Reason::Disabled
            );
            if is_unknown || skill.contract.is_incomplete {
                return DriftReport::default();
            }
        }
        let contract = ContractSnapshot::of(&skill.contract, redactor);
        match pin {
            Some(pin) => self.review_pinned_contract(skill, &contract, pin, now),
            None => self.review_learned_contract(skill, &contract, now),
        }
    }

    fn review_pinned_contract(
        &mut self,
        skill: &Skill,
        contract: &ContractSnapshot,
        pin: &PinnedSkill,
        now: Timestamp,
    ) -> DriftReport {
        let expected = pin
            .volatile_words
            .clone()
            .refresh(&pin.contract, contract, now);
        let mut changes = expected.changes_to(contract);
        changes.extend(files_change(pin.files.as_deref(), skill));
        let version = skill.plan.version.as_deref();
        changes.extend(version_note(pin.version.as_deref(), version, &changes));
        // The pin takes the place of all that was learned.
        self.current = VersionBaseline::default();
        let reason = degraded_reason(&changes, ComparedWith::Pin, &skill.plan.id);
        self.report(DriftAspect::Contract, changes, Vec::new(), reason)
    }

    fn review_learned_contract(
        &mut self,
        skill: &Skill,
        contract: &ContractSnapshot,
        now: Timestamp,
    ) -> DriftReport {
        let version = skill.plan.version.as_deref();
        let old_version = self.current.version.clone();
        let is_new_version = old_version.as_deref() != version;
        if is_new_version {
            self.switch_version(version);
        }

        let contract_json = serde_json::to_string(contract).unwrap_or_default();
        // The positions of volatile words refer to the stored contract, so the updated ones are
        // kept only if the new contract is.
        let mut volatile_words = self.volatile_words.get().into_owned();
        let mut changes = Vec::new();
        if *self.current.contract_json != contract_json
            && let Ok(stored) = serde_json::from_str(&self.current.contract_json)
        {
            changes = volatile_words
                .refresh(&stored, contract, now)
                .changes_to(contract);
        }
        changes.extend(files_change(self.current.files.as_deref(), skill));
        let compared_version = self.upgraded_from().or(old_version.as_deref());
        changes.extend(version_note(compared_version, version, &changes));

        let is_user_edit = self.user_contract_hash != skill.contract.own_contract_hash;
        self.user_contract_hash = skill.contract.own_contract_hash;
        // Outputs that are read in another way cannot be compared with what was learned.
        if self.user_reading_hash != skill.contract.output_settings_hash && !is_new_version {
            self.current.cases.clear();
        }
        self.user_reading_hash = skill.contract.output_settings_hash;

        // What the user wrote is intended, and a major version announces its breaking changes.
        let is_intended = is_user_edit || (is_new_version && self.is_in_major_upgrade());
        let reason = degraded_reason(&changes, ComparedWith::Baseline, &skill.plan.id);
        if reason.is_some() && !is_intended {
            return self.report(DriftAspect::Contract, changes, Vec::new(), reason);
        }
        self.current.contract_json = contract_json.into();
        self.current.files = skill.contract.fingerprint.clone();
        self.volatile_words.set(if is_user_edit {
            VolatileWords::default()
        } else {
            volatile_words
        });
        self.report(DriftAspect::Contract, Vec::new(), changes, None)
    }
}

/// A change if the skill's files no longer have the fingerprint `before`.
fn files_change(before: Option<&str>, skill: &Skill) -> Option<Change> {
    let before = before?;
    let after = skill.contract.fingerprint.as_deref()?;
    if before == after {
        return None;
    }
    let message = "its SKILL.md or a file beside it changed";
    Some(Change::new(Severity::Changed, "/files", message).between(before, after))
}
