//! `skillwatch validate`: reports the mistakes in a config, and estimates the calls it will make.
//!
//! It reads local files only. It must not call a skill, start a server or use the network, so the
//! tools of an MCP server or of a remote document are unknown to it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anstream::println;
use clap::Args;
use serde_json::json;

use super::call_estimate::{self, CallEstimate};
use super::exit::Exit;
use super::style::{self, paint, print_json};
use crate::config::{Problem, ProblemLevel, Problems, SkillSource};
use crate::model::{Cadence, FileLine, Skill, Timestamp};
use crate::registry::{KnownTools, Registry, read_local_listing};
use crate::search::{self, SearchDocument, SearchIndex};
use crate::text::count;
use crate::wire::{Lifecycle, Reason};

/// How many pieces of advice are printed without `--strict`.
const MAX_ADVICE_SHOWN: usize = 10;

#[derive(Args)]
pub(crate) struct ValidateOptions {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Show all advice on the skills' descriptions, and fail if there is any
    #[arg(long)]
    strict: bool,
}

/// Everything that was found out about a config.
struct Validation {
    /// Errors and notes, sorted by file and line.
    problems: Problems,
    /// Suggestions for better descriptions, which only `--strict` treats as errors.
    advice: Problems,
    estimates: Vec<CallEstimate>,
    skill_count: usize,
    source_count: usize,
    /// How many of the sources would have to be contacted to learn their skills.
    unlisted_source_count: usize,
}

/// Prints the findings, and exits with the usage code if the config is not valid.
pub(crate) fn run(config: &Path, options: &ValidateOptions) -> anyhow::Result<Exit> {
    let validation = Validation::of(&Registry::load(config));
    let is_valid = validation.is_valid(options);
    if options.json {
        print_json(&json!({
            "valid": is_valid,
            "skills": validation.skill_count,
            "calls": validation.estimates,
            "problems": validation.problems.as_slice(),
            "advice": validation.advice.as_slice(),
        }))?;
    } else {
        validation.print(options);
    }
    Ok(if is_valid { Exit::Success } else { Exit::Usage })
}

/// Formats a problem as a compiler would: `file:line: error: message`.
pub(crate) fn format_problem(problem: &Problem) -> String {
    let label = match problem.level {
        ProblemLevel::Note => paint(style::WARNING, "note:"),
        ProblemLevel::Advice => paint(style::FAINT, "advice:"),
        _ => paint(style::BAD, "error:"),
    };
    let place = paint(style::STRONG, format_args!("{}:", problem.place));
    format!("{place} {label} {}", problem.message)
}

impl Validation {
    fn of(registry: &Registry) -> Self {
        let mut problems = registry.problems.clone();
        let mut skills = registry.skills.to_vec();
        note_uncalled_skills(&skills, &mut problems);

        let mut estimates = Vec::new();
        let of_probe_files = CallEstimate::of_probe_files(&skills);
        if of_probe_files.skills_called > 0 {
            estimates.push(of_probe_files);
        }
        let mut unlisted_source_count = 0;
        for source in &registry.sources {
            let listing = check_local_source(registry, source, &mut problems);
            let found = registry.source_skills(source, listing.as_ref()).skills;
            if listing.is_some() {
                estimates.push(CallEstimate::of_listed_source(registry, source, &found));
            } else {
                estimates.push(CallEstimate::of_unlisted_source(registry, source, &found));
                unlisted_source_count += 1;
            }
            skills.extend(found);
        }
        let sampled = skills
            .iter()
            .filter(|skill| skill.plan.cadence == Cadence::Sampled && skill.plan.hold.is_none());
        if let Some(estimate) = CallEstimate::of_sampling(registry, sampled.count()) {
            estimates.push(estimate);
        }
        note_limits_too_low(&skills, &mut problems);
        problems.sort();

        Self {
            problems,
            advice: advise_on_descriptions(registry, &skills),
            estimates,
            skill_count: skills.len(),
            source_count: registry.sources.len(),
            unlisted_source_count,
        }
    }

    fn error_count(&self) -> usize {
        let problems = self.problems.as_slice().iter();
        problems
            .filter(|problem| problem.level != ProblemLevel::Note)
            .count()
    }

    fn is_valid(&self, options: &ValidateOptions) -> bool {
        self.error_count() == 0 && (!options.strict || self.advice.as_slice().is_empty())
    }

    fn print(&self, options: &ValidateOptions) {
        let errors = self.error_count();
        let advice = &self.advice.as_slice();
        // Advice is withheld while there are errors, so that they are not lost among it.
        let advice_shown = if errors > 0 {
            0
        } else if options.strict {
            advice.len()
        } else {
            advice.len().min(MAX_ADVICE_SHOWN)
        };
        for problem in self
            .problems
            .as_slice()
            .iter()
            .chain(&advice[..advice_shown])
        {
            println!("{}", format_problem(problem));
        }
        if errors == 0 && advice.len() > advice_shown {
            let omitted = advice.len() - advice_shown;
            println!("and {omitted} more; --strict shows all advice");
        }
        if !self.problems.as_slice().is_empty() || advice_shown > 0 {
            println!();
        }

        if self.is_valid(options) {
            println!("{} {}", paint(style::GOOD, "✓ valid:"), self.summary());
            if !self.estimates.is_empty() {
                println!("\n{}", call_estimate::table(&self.estimates));
            }
            return;
        }
        let failures = if errors > 0 {
            count(errors, "error")
        } else {
            format!("{} of advice", count(advice.len(), "piece"))
        };
        println!("{}", paint(style::BAD, format_args!("✗ {failures}")));
    }

    /// Says what a valid config has. Skills that are yet to be discovered must not read as none.
    fn summary(&self) -> String {
        let skills = count(self.skill_count, "skill");
        let sources = count(self.source_count, "source");
        if self.unlisted_source_count == 0 {
            format!("{skills} and {sources}")
        } else if self.skill_count == 0 {
            format!("{sources}, whose skills are discovered by `skillwatch probe` or `run`")
        } else {
            format!("{skills} and {sources}; `skillwatch probe` or `run` may discover more skills")
        }
    }
}

/// Notes each skill that will not be called because it has side effects or lacks parameters.
/// A workflow's steps are exempt, since the workflow calls them.
fn note_uncalled_skills(skills: &[Arc<Skill>], problems: &mut Problems) {
    let steps: BTreeSet<_> = skills
        .iter()
        .flat_map(|skill| &skill.workflow)
        .flat_map(|workflow| workflow.all_steps())
        .map(|step| step.skill.as_str())
        .collect();
    for skill in skills {
        if let Some(hold) = &skill.plan.hold
            && matches!(hold.reason, Reason::SideEffects | Reason::NeedsParams)
            && !steps.contains(&*skill.plan.id)
        {
            let message = format!("{}: {}", skill.plan.id, hold.message);
            problems.note(skill.place.clone(), message);
        }
    }
}

/// Lints the descriptions of the skills that routers choose among.
fn advise_on_descriptions(registry: &Registry, skills: &[Arc<Skill>]) -> Problems {
    let linted: Vec<_> = skills.iter().filter(|skill| is_linted(skill)).collect();
    let documents = linted
        .iter()
        .map(|skill| SearchDocument::of(skill, &registry.redactor));
    let index = SearchIndex::build(documents.collect());
    let mut advice = Problems::default();
    for advised in search::advise(&index) {
        let message = registry.redactor.diagnostic(&advised.message);
        advice.add(
            ProblemLevel::Advice,
            linted[advised.position].place.clone(),
            message,
        );
    }
    advice.sort();
    advice
}

/// Drafts and gray versions are linted, as they will be offered. A workflow is often only a test,
/// and a skill that waits for its source's list may get its description from there.
fn is_linted(skill: &Skill) -> bool {
    let hold = skill.plan.hold.as_ref();
    let awaits_description = hold.is_some_and(|hold| hold.reason == Reason::Pending)
        && skill.contract.description.is_none();
    skill.plan.lifecycle != Lifecycle::Disabled && skill.workflow.is_none() && !awaits_description
}

/// Reads a source that is made of local files, adds its mistakes to `problems`, and returns its
/// tools. Returns `None` for any other source, and for one that cannot be read.
fn check_local_source(
    registry: &Registry,
    source: &SkillSource,
    problems: &mut Problems,
) -> Option<KnownTools> {
    let mut report = |level, place, message: &str| {
        let message = registry.redactor.diagnostic(message);
        problems.add(level, place, message);
    };
    let origin = source.origin.as_ref().ok()?;
    let listing = match read_local_listing(origin)? {
        Ok(listing) => listing,
        Err(why) => {
            report(ProblemLevel::Error, source.place.clone(), &why);
            return None;
        }
    };
    for tool in &listing.tools {
        let Some(document) = &tool.document else {
            continue;
        };
        let place = FileLine {
            file: document.path.as_path().into(),
            line: 1,
        };
        if let Some(defect) = &tool.defect {
            report(ProblemLevel::Error, place.clone(), defect);
        }
        for remark in &document.remarks {
            report(ProblemLevel::Note, place.at(remark.line), &remark.message);
        }
    }
    Some(KnownTools::default().updated(&listing, Timestamp::EPOCH))
}

/// Notes each daily call limit that the schedules of the skills under it would exceed.
fn note_limits_too_low(skills: &[Arc<Skill>], problems: &mut Problems) {
    let now = chrono::Utc::now().into();
    // For each limit: the calls that are scheduled, and the place of the first skill under it.
    let mut demand = BTreeMap::new();
    for skill in skills.iter().filter(|skill| skill.plan.hold.is_none()) {
        for limit in &skill.call_limits {
            let (calls, _) = demand.entry(limit).or_insert((0.0, &skill.place));
            *calls += skill.probes_per_day(now) * skill.calls_per_probe() as f64;
        }
    }
    for (limit, (calls, place)) in demand {
        if calls > f64::from(limit.per_day) {
            let message = format!(
                "the schedule of {} needs {calls:.0} calls a day and may make {}, so its status \
                 will be `unknown` for part of each day; lengthen `interval`",
                limit.scope, limit.per_day
            );
            problems.note(place.clone(), message);
        }
    }
}
