//! Checks the steps of each workflow against the skills that they call.
//!
//! These checks need all the probe files at once. A workflow's own syntax is checked when it is
//! parsed, and the `probe` module runs it.

use std::collections::HashMap;
use std::sync::Arc;

use crate::config::Problems;
use crate::model::workflow::{Workflow, WorkflowStep, reference_keys};
use crate::model::{Skill, Suggester, near_miss, suggest};

type SkillsById<'a> = HashMap<&'a str, &'a Skill>;

/// Reports the steps that call an unknown skill or another workflow, use a field that does not
/// exist, or write without permission.
///
/// `may_exist_later` is true of a name that is not among `skills`, but that a listing may bring.
pub(crate) fn check(
    skills: &[Arc<Skill>],
    may_exist_later: impl Fn(&str) -> bool,
    problems: &mut Problems,
) {
    let by_id: SkillsById = skills
        .iter()
        .map(|skill| (&*skill.plan.id, &**skill))
        .collect();
    let suggester = Suggester::default();
    for skill in skills {
        let Some(workflow) = &skill.workflow else {
            continue;
        };
        for step in workflow.all_steps() {
            let mut report = |mistake: String| {
                let message = format!("step `{}`: {mistake}", step.id);
                problems.error(skill.place.clone(), message);
            };
            let name = step.skill.as_str();
            let called = by_id.get(name);
            match called {
                None if !may_exist_later(name) => {
                    let hint = suggester.suggest(name, skills.iter().map(|skill| &*skill.plan.id));
                    report(format!("there is no skill `{name}`; {hint}"));
                }
                Some(called) if called.workflow.is_some() => report(format!(
                    "`{name}` is a workflow, which could make a cycle; list its steps here"
                )),
                _ => {}
            }
            if let Some(mistake) = find_unknown_field(step, workflow, &by_id) {
                report(mistake);
            }
            if called.is_some_and(|called| called.plan.writes) && !workflow.may_write {
                let message = format!(
                    "`{name}` writes, so this workflow is not run; \
                     to allow that, add `allow_side_effects: true` to it"
                );
                problems.note(skill.place.clone(), message);
            }
        }
    }
}

/// Describes the first reference of `step` to a field that another step's output cannot have.
fn find_unknown_field(
    step: &WorkflowStep,
    workflow: &Workflow,
    skills: &SkillsById,
) -> Option<String> {
    for reference in step.references().iter() {
        if let ["steps", step_id, "output", field, ..] = reference_keys(reference)[..]
            && let Some(producer) = workflow.all_steps().find(|step| step.id == step_id)
            && let Some(skill) = skills.get(producer.skill.as_str())
            && let Some(mistake) = check_output_field(skill, field)
        {
            return Some(mistake);
        }
    }
    None
}

/// A schema need not list every field. So an unlisted `field` is a mistake only if the schema
/// forbids other fields, or lists one that is spelt almost the same.
fn check_output_field(skill: &Skill, field: &str) -> Option<String> {
    let schema = &skill.contract.output.as_ref()?.json;
    let properties = schema["properties"].as_object()?;
    if properties.contains_key(field) {
        return None;
    }
    let names = properties.keys().map(String::as_str);
    if schema["additionalProperties"] != false && near_miss(field, names.clone()).is_none() {
        return None;
    }
    Some(format!(
        "the output_schema of `{}` has no `{field}`; {}",
        skill.plan.id,
        suggest(field, names)
    ))
}
