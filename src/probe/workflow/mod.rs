//! Probes a workflow: runs its steps in order, checks their outputs, and then runs its cleanup.
//!
//! A workflow may write, so the first concern here is to leave nothing behind, and to remove
//! nothing that the run did not make. This file decides whether a workflow may run at all. Parsing
//! it, and finding the skills of its steps, are done elsewhere.

mod cleanup;
mod ownership;
mod run;
mod state;

use std::sync::Arc;

use serde_json::Value;

use super::connectivity::NetworkPath;
use super::learned::SharedLearnedState;
use super::prober::{Prober, hold_in_force};
use crate::check::Fault;
use crate::model::workflow::{Workflow, WorkflowStep};
use crate::model::{Hold, Observation, ProbeDetail, Skill, Verdict};
use crate::wire::Reason;
use ownership::StepEffect;
use run::{BoundStep, WorkflowRun};

pub(crate) use run::StepSender;
pub(crate) use state::{WorkflowState, WorkflowTrace};

/// What came of one run of a workflow.
pub(crate) struct WorkflowResult {
    /// The health of the workflow as a whole.
    pub observation: Observation,
    pub trace: WorkflowTrace,
}

impl Prober {
    /// Runs the `workflow` of the skill `owner` once. `skills` has the skill of each step, if it is
    /// known, in the order of [`Workflow::all_steps`].
    pub(crate) async fn run_workflow(
        &self,
        owner: &Skill,
        workflow: &Workflow,
        skills: &[Option<Arc<Skill>>],
        is_demanded: bool,
        learned: &SharedLearnedState,
    ) -> WorkflowResult {
        let all_steps = match bind_steps(owner, workflow, skills, is_demanded) {
            Ok(all_steps) => all_steps,
            Err(hold) => {
                return WorkflowResult {
                    observation: Verdict::from(hold).into(),
                    trace: WorkflowTrace::default(),
                };
            }
        };
        let (steps, cleanup) = all_steps.split_at(workflow.steps.len());
        let state = learned.lock().workflow.get().into_owned();
        let mut run = WorkflowRun::new(self, owner, &workflow.params, state);
        let _servers_in_use = self.servers_in_use.read().await;
        let result = run.execute(steps, cleanup).await;
        learned.lock().workflow.set(std::mem::take(&mut run.state));

        let mut observation = Observation::from(match result {
            Ok(()) => Verdict::Pass,
            Err(fault) => fault.verdict(&self.redactor),
        });
        if !run.latency.is_zero() {
            observation.latency_ms = Some(run.latency.as_secs_f64() * 1e3);
        }
        if is_demanded {
            observation.detail = Some(Box::new(ProbeDetail {
                params: Some(self.redactor.value(&workflow.params)),
                output: Some(self.redactor.value(&run.outputs())),
                ..ProbeDetail::default()
            }));
        }
        self.discount_network_outage(&mut observation, NetworkPath::Direct)
            .await;
        WorkflowResult {
            observation,
            trace: run.trace,
        }
    }

    /// Runs the workflow for a real caller, with `params` in place of its own, and gives the
    /// outputs of its steps. It neither uses nor leaves anything that probes have learned.
    pub(crate) async fn call_workflow(
        &self,
        owner: &Skill,
        workflow: &Workflow,
        skills: &[Option<Arc<Skill>>],
        params: &Value,
        sender: &dyn StepSender,
    ) -> Result<Value, Fault> {
        let all_steps = bind_steps(owner, workflow, skills, false)
            .map_err(|hold| Fault::inconclusive(hold.message).unsent())?;
        let (steps, cleanup) = all_steps.split_at(workflow.steps.len());
        let mut run = WorkflowRun::new(self, owner, params, WorkflowState::default());
        run.sender = Some(sender);
        let result = run.run_steps(steps).await;
        let outputs = run.outputs();
        let cleaned = run.clean_up(steps, cleanup, result.is_err()).await;
        let mut fault = match (result, cleaned) {
            (Ok(()), Ok(())) => return Ok(outputs),
            (Err(fault), Ok(())) => fault,
            (Ok(()), Err(fault)) => fault.with_context("its steps were carried out"),
            (Err(first), Err(fault)) => fault.with_context(first.message(&self.redactor)),
        };
        // The call as a whole must not be sent again once any step may have changed something.
        let mut done = Vec::new();
        for BoundStep { step, skill } in steps {
            if run.effects.get(&step.id) == Some(&StepEffect::Possible) {
                fault.is_unsent = false;
                if !skill.is_repeatable {
                    done.push(step.id.as_str());
                }
            }
        }
        if !done.is_empty() {
            fault = fault.with_advice(format_args!("may have taken effect: {}", done.join(", ")));
        }
        Err(fault)
    }
}

/// Pairs each step with its skill, or says why the workflow is not run. Every step is checked
/// before the first is sent, so that nothing is made that could not be removed.
fn bind_steps<'a>(
    owner: &Skill,
    workflow: &'a Workflow,
    skills: &'a [Option<Arc<Skill>>],
    is_demanded: bool,
) -> Result<Vec<BoundStep<'a>>, Hold> {
    if let Some(hold) = hold_in_force(owner, is_demanded) {
        return Err(hold.clone());
    }
    let mut bound = Vec::new();
    for (index, step) in workflow.all_steps().enumerate() {
        let skill = skills.get(index).and_then(Option::as_deref);
        let skill = callable_skill(step, skill, workflow, is_demanded)?;
        bound.push(BoundStep { step, skill });
    }
    Ok(bound)
}

/// Gives the step's skill back if the workflow may call it.
fn callable_skill<'a>(
    step: &WorkflowStep,
    skill: Option<&'a Skill>,
    workflow: &Workflow,
    is_demanded: bool,
) -> Result<&'a Skill, Hold> {
    let hold = |reason, why: &str| {
        let message = format!("step `{}`: `{}` {why}", step.id, step.skill);
        Hold::new(reason, message)
    };
    let skill =
        skill.ok_or_else(|| hold(Reason::Inconclusive, "is not a skill that is known here"))?;
    let mut may_write = skill.plan.writes;
    if let Some(own) = hold_in_force(skill, is_demanded) {
        let not_called = |reason| hold(reason, &format!("is not called: {}", own.message));
        match own.reason {
            // The step supplies the parameters.
            Reason::NeedsParams => {}
            // The user has vouched for a skill of their own by writing it, but not for a tool that
            // a server lists.
            Reason::SideEffects => may_write |= !skill.config_path.is_empty(),
            // The workflow itself is neither disabled nor a draft, so it gets another reason.
            Reason::Disabled | Reason::Draft => return Err(not_called(Reason::NoCall)),
            other => return Err(not_called(other)),
        }
    }
    if may_write && !workflow.may_write {
        return Err(hold(
            Reason::SideEffects,
            "may write, so the workflow is not run; to allow that, add `allow_side_effects: true` \
             to it",
        ));
    }
    Ok(skill)
}
