//! What probing has taught about one skill, which carries over from each probe to the next.
//!
//! It is stored as JSON, so fields may be added but no serialized name may change. The caller
//! stores it, and nothing here does any I/O.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::generated::GeneratedParams;
use super::kept::KeptParams;
use super::workflow::WorkflowState;
use crate::check::{HashKey, NullHistory, Redactor, ReplyHistory};
use crate::drift::{DriftTracker, PinnedSkill};
use crate::model::{Call, LazyBox, Skill};

/// All that is remembered about one skill between its probes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LearnedState {
    /// The parameters that were found for it, if the user gave none.
    #[serde(rename = "guess", skip_serializing_if = "crate::is_default")]
    pub generated: LazyBox<GeneratedParams>,
    /// The baselines against which drift is detected.
    #[serde(rename = "memory")]
    pub drift: DriftTracker,
    pub replies: ReplyProfile,
    /// Only for a workflow.
    #[serde(rename = "aftermath", skip_serializing_if = "crate::is_default")]
    pub workflow: LazyBox<WorkflowState>,
}

/// What a skill's good replies have been like, which helps to tell whether the next is an error.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ReplyProfile {
    /// A hash of the call and the parameters that these replies answered.
    #[serde(rename = "subject")]
    call_hash: u32,
    pub(super) history: ReplyHistory,
    /// Where an OpenAPI operation has sent nulls. `None` for any other skill.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) nulls: Option<Arc<NullHistory>>,
    /// The last probe failed only because of what is remembered here.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub caused_last_failure: bool,
}

/// A [`LearnedState`] that a skill's probe shares with the commands that concern it, such as
/// `accept`.
#[derive(Clone, Default)]
pub(crate) struct SharedLearnedState(Arc<Mutex<LearnedState>>);

impl SharedLearnedState {
    pub(crate) fn new(learned: LearnedState) -> Self {
        Self(Arc::new(Mutex::new(learned)))
    }

    /// The guard must not be held across an `await`.
    pub(crate) fn lock(&self) -> MutexGuard<'_, LearnedState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LearnedState {
    /// Stores the generated parameters as a probe has left them.
    pub(super) fn set_generated(&mut self, skill: &Skill, mut generated: GeneratedParams) {
        // One record says nothing of which fields another has.
        if std::mem::take(&mut generated.names_another_record) {
            self.drift.restart_generated_case(skill);
            self.replies.history = ReplyHistory::of_working_skill();
        }
        self.generated.set(generated);
    }

    /// The profile against which the next replies are read. It starts afresh if the user has
    /// changed the call.
    pub(super) fn reply_profile(
        &mut self,
        skill: &Skill,
        pin: Option<&PinnedSkill>,
    ) -> ReplyProfile {
        let stored = &mut self.replies;
        if stored.call_hash != skill.plan.call_and_params_hash {
            *stored = ReplyProfile {
                call_hash: skill.plan.call_and_params_hash,
                ..ReplyProfile::default()
            };
        }
        let is_openapi_operation =
            skill.contract.describes_envelope && matches!(skill.call, Some(Call::Http(_)));
        if is_openapi_operation {
            stored.nulls.get_or_insert_default();
        } else {
            stored.nulls = None;
        }
        let mut profile = stored.clone();
        // A skill whose output was pinned has worked, though perhaps not in this process.
        let is_pinned = pin.is_some_and(|pin| !pin.cases.is_empty());
        if is_pinned && !profile.history.has_worked() {
            profile.history = ReplyHistory::of_working_skill();
        }
        profile
    }

    /// Migrates state from the store's format 1, which kept values from replies. That format did
    /// not say where generated parameters came from, so any of them may be from a reply.
    pub(crate) fn remove_values(&mut self, key: &HashKey) {
        self.drift.add_key(key);
        self.generated.get_mut().withhold();
    }

    /// A copy that is safe to store. Parameters are left out if they came from a reply or hold a
    /// secret, as a schema's default can. Generated ones are then simply found again.
    #[must_use]
    pub(crate) fn without_secrets(&self, redactor: &Redactor) -> Self {
        let mut stored = self.clone();
        let mut generated = stored.generated.take();
        if generated.has_listed_values() {
            generated.withhold();
        }
        if let KeptParams::Known(params) = &generated.params
            && redactor.finds_secret_in(&params.to_string())
        {
            generated.params = KeptParams::None;
        }
        stored.generated.set(generated);
        let mut workflow = stored.workflow.take();
        for cleanup in &mut workflow.pending_cleanups {
            remove_if_secret(&mut cleanup.params, redactor);
        }
        stored.workflow.set(workflow);
        stored
    }
}

fn remove_if_secret(params: &mut Option<Value>, redactor: &Redactor) {
    if let Some(value) = params
        && redactor.finds_secret_in(&value.to_string())
    {
        *params = None;
    }
}
