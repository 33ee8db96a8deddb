//! `skillwatch validate`.

use std::path::Path;

use anstream::println;
use clap::Args;
use serde_json::json;

use super::look::{self, paint};
use super::{Exit, print_json};
use crate::registry::Registry;
use crate::spec::{Level, Problem};
use crate::text::count;
use crate::wire::Reason;

#[derive(Args)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn line(problem: &Problem) -> String {
    let label = if problem.level == Level::Note { paint(look::WARNING, "note:") } else { paint(look::BAD, "error:") };
    format!("{} {label} {}", paint(look::STRONG, format_args!("{}:", problem.place)), problem.message)
}

pub fn run(config: &Path, options: &Options) -> anyhow::Result<Exit> {
    let registry = Registry::load(config);
    let mut problems = registry.problems.0.clone();
    for skill in &registry.skills {
        if let Some(hold) =
            skill.plan.hold.as_ref().filter(|hold| matches!(hold.reason, Reason::SideEffects | Reason::NeedsParams))
        {
            problems.push(Problem {
                place: skill.place.clone(),
                level: Level::Note,
                message: format!("{}: {}", skill.plan.id, hold.message),
            });
        }
    }
    problems.sort();
    let errors = problems.iter().filter(|problem| problem.level != Level::Note).count();
    let skills = registry.skills.len() + registry.sources.iter().map(|source| source.callers()).sum::<usize>();
    if options.json {
        print_json(&json!({"valid": errors == 0, "skills": skills, "problems": problems}))?;
    } else {
        problems.iter().for_each(|problem| println!("{}", line(problem)));
        let gap = if problems.is_empty() { "" } else { "\n" };
        match errors {
            0 => println!(
                "{gap}{} {} and {}",
                paint(look::GOOD, "✓ valid:"),
                count(skills, "skill"),
                count(registry.sources.len(), "source")
            ),
            _ => println!("{gap}{}", paint(look::BAD, format_args!("✗ {}", count(errors, "error")))),
        }
    }
    Ok(if errors == 0 { Exit::Fine } else { Exit::Usage })
}
