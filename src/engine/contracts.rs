//! Drift in what a skill declares about itself, and the user's acceptance of a change.
//!
//! The `drift` module compares declarations and outputs with their baselines. The engine is only
//! given the result, which it turns into a status and an event, and must not see the schemas.

use thin_vec::ThinVec;

use super::Engine;
use crate::model::Timestamp;
use crate::wire::Change;

/// How a skill's declaration has changed, while that degrades it.
#[derive(Default)]
pub struct ContractDrift {
    /// Everything that differs from the accepted declaration.
    pub changes: Vec<Change>,
    /// A sentence on the changes, or `None` if the skill is not degraded by any.
    pub message: Option<String>,
}

impl Engine {
    /// Takes the result of comparing a skill's declaration with its pin or baseline.
    ///
    /// `drift` is a sentence if the difference is serious, which degrades the skill whether or not
    /// it is ever called. `changes` is all that differs, and `unannounced` is what to publish as a
    /// drift event.
    pub fn handle_contract(
        &mut self,
        now: Timestamp,
        id: &str,
        drift: Option<String>,
        changes: Vec<Change>,
        unannounced: Vec<Change>,
    ) {
        let Some((key, entry)) = self.entry_mut(id) else {
            return;
        };
        entry.contract_changes = if drift.is_some() {
            changes.into()
        } else {
            ThinVec::new()
        };
        if entry.state.contract_drift != drift {
            entry.state.contract_drift = drift;
            self.update_status_and_publish(now, key);
        }
        self.publish_drift(now, key, unannounced);
    }

    /// The user has run `skillwatch accept`, so the skill's present behaviour is intended. That
    /// clears its drift, a change in its latency or reply size, a routing shift and a roll-back.
    pub fn handle_acceptance(&mut self, now: Timestamp, id: &str) {
        let Some((key, entry)) = self.entry_mut(id) else {
            return;
        };
        entry.state.health.accept();
        entry.state.contract_drift = None;
        entry.needs_review = true;
        // A shift that has not been found yet cannot have been accepted, and is still watched for.
        if let Some(shift) = &entry.state.shift
            && shift.finding.is_some()
        {
            entry.state.shift = None;
        }
        self.overrule_roll_back(now, key);
        self.update_status(now, key);
        // The new baseline should start from what was accepted, and not from whatever comes an
        // interval later.
        self.probe_early(now, key);
    }

    /// Whether the skill's declaration or its output has drifted.
    pub fn is_drifting(&self, id: &str) -> bool {
        self.state(id)
            .is_some_and(|state| state.contract_drift.is_some() || state.health.is_drifting())
    }

    /// The changes in a skill's declaration and the sentence on them, while they degrade it.
    pub fn contract_drift(&self, id: &str) -> ContractDrift {
        match self.entry(id) {
            Some(entry) => ContractDrift {
                changes: entry.contract_changes.to_vec(),
                message: entry.state.contract_drift.clone(),
            },
            None => ContractDrift::default(),
        }
    }
}
