//! `skillwatch search --paths`: prints the paths that keep recurring in the gateway as workflows.
//!
//! Each is a draft with empty parameters, so saving the output causes no call.

use std::collections::HashMap;
use std::fmt::Write;

use anstream::{eprintln, print, println};
use serde_json::json;

use crate::cli::config_file::ConfigFile;
use crate::cli::exit::Exit;
use crate::cli::gateway::{loader, path_store};
use crate::cli::signals;
use crate::cli::style::print_json;
use crate::model::Skill;
use crate::probe::{CallBudget, Prober};
use crate::search::{self, LearnedPath, PathStep, declaration_hash, learned_paths};
use crate::text::{count, short_hash, words, yaml_quote};

const MAX_ID_BYTES: usize = 40;

/// A step of a path, with its skill as that is now.
struct DraftStep<'a> {
    learned: &'a PathStep,
    skill: &'a Skill,
}

pub(super) async fn run(
    config: &ConfigFile,
    from: Option<&str>,
    as_json: bool,
) -> anyhow::Result<Exit> {
    let registry = loader(config, from)?(None).into_valid()?;
    let uses = path_store(config, from)?.all_uses(chrono::Utc::now().into())?;
    let mut paths = learned_paths(&uses);
    paths.retain(LearnedPath::keeps_recurring);

    let prober = registry.prober(&Prober::new(CallBudget::default()));
    let mut targets = Vec::new();
    if !paths.is_empty() {
        let stop = signals::stop_command()?;
        let listing = registry.discover_targets(&prober, &[]);
        let listed = stop.run_until_cancelled(listing).await;
        prober.close().await;
        let Some(listed) = listed else {
            return Ok(Exit::Inconclusive);
        };
        targets = listed.unwrap_or_default().targets;
    }
    let skills = targets.iter().filter_map(|target| target.skill());
    let skills: HashMap<_, _> = skills.map(|it| (&*it.plan.id, &**it)).collect();

    let mut printed = Vec::new();
    let mut file = String::new();
    for path in &paths {
        let steps = path.steps.iter().map(|learned| {
            let skill = *skills.get(learned.skill.as_str())?;
            let is_unchanged = declaration_hash(skill, &prober.redactor) == learned.declaration;
            (is_unchanged && can_be_a_step(skill)).then_some(DraftStep { learned, skill })
        });
        let Some(steps) = steps.collect::<Option<Vec<_>>>() else {
            continue;
        };
        let workflow = draft(path, &steps);
        file += &workflow;
        printed.push(json!({
            "skills": Vec::from_iter(path.steps.iter().map(|step| &step.skill)),
            "uses": path.uses,
            "last_used": path.last_used.to_datetime(),
            "workflow": workflow,
        }));
    }

    if paths.is_empty() {
        eprintln!("No path has recurred yet. The gateway learns them in search mode.");
    } else if printed.len() < paths.len() {
        eprintln!(
            "Left out {} with a skill that has changed, cannot be listed, or cannot be a step.",
            count(paths.len() - printed.len(), "path")
        );
    }
    if as_json {
        print_json(&json!({"paths": printed}))?;
    } else if printed.is_empty() {
        println!("[]");
    } else {
        print!(
            "# Learned by the gateway. A draft is not probed or served. To put one to use, fill in \
             its\n# `params`, map inputs to the outputs of earlier steps, and remove \
             `status: draft`.\n{file}"
        );
    }
    Ok(Exit::Success)
}

/// A server chooses its names, and `${…}` in a saved file would be read as a variable.
fn can_be_a_step(skill: &Skill) -> bool {
    skill.workflow.is_none() && search::is_offered(skill) && !skill.plan.id.contains('$')
}

fn identifier(name: &str) -> String {
    let mut id = words(name).join("_");
    // Lower case can bring marks that are no letters, as that of İ does.
    id.retain(|c| c.is_alphanumeric() || c == '_');
    id.truncate(id.floor_char_boundary(MAX_ID_BYTES));
    id
}

/// `wanted`, with a number after it if it is taken.
fn unused_name(wanted: &str, taken: &[String]) -> String {
    let mut name = wanted.to_owned();
    let mut number = 1;
    while name.is_empty() || taken.contains(&name) {
        number += 1;
        name = format!("{wanted}_{number}");
    }
    name
}

/// One entry of a probe file.
fn draft(path: &LearnedPath, steps: &[DraftStep]) -> String {
    let (mut ids, mut params) = (Vec::new(), Vec::new());
    let mut step_lines = String::new();
    for step in steps {
        let id = unused_name(&identifier(step.skill.short_name()), &ids);
        let _ = writeln!(step_lines, "    - id: {}", yaml_quote(&id));
        let _ = writeln!(
            step_lines,
            "      skill: {}",
            yaml_quote(&step.learned.skill)
        );
        let mut heading = "      input_mapping:\n";
        for parameter in step
            .learned
            .parameters
            .iter()
            .filter(|it| !it.contains("${"))
        {
            let param = unused_name(&format!("{id}_{}", identifier(parameter)), &params);
            step_lines += std::mem::take(&mut heading);
            let _ = writeln!(
                step_lines,
                "        {}: workflow.{param}",
                yaml_quote(parameter)
            );
            params.push(param);
        }
        ids.push(id);
    }

    let skills: Vec<_> = steps.iter().map(|it| it.learned.skill.as_str()).collect();
    let hash = short_hash(&skills.join("\n"));
    let name = format!("{}_to_{}_{hash:08x}", ids[0], ids[ids.len() - 1]);
    let mut text = format!(
        "\n# It served {}, the last on {}.\n- workflow: {}\n  status: draft\n",
        count(path.uses, "request"),
        path.last_used.to_datetime().format("%Y-%m-%d"),
        yaml_quote(&name),
    );
    if steps
        .iter()
        .any(|step| !step.skill.only_reads_for_certain())
    {
        text += "  # A step may write. Allow that only if every probe may do so, and add a `cleanup`.\n";
        text += "  # allow_side_effects: true\n";
    }
    if !params.is_empty() {
        text += "  params:\n";
    }
    for param in &params {
        let _ = writeln!(text, "    {}: null", yaml_quote(param));
    }
    text + "  steps:\n" + &step_lines
}
