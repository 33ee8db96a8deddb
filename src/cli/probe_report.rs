//! Prints the results of `skillwatch probe` for a person to read.
//!
//! The results arrive with their secrets already redacted. This only lays them out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anstream::println;
use serde_json::Value;

use super::folding::{self, MAX_UNFOLDED_SKILLS, SkillRow};
use super::list_options::ListOptions;
use super::style::{self, paint};
use crate::alert::{Cause, root_cause};
use crate::model::{Outcome, ProbeResult, Verbosity};
use crate::registry::SkillLabels;
use crate::text::{self, count, one_line};
use crate::wire::Reason;

const MAX_OUTPUT_LINES: usize = 40;
const MAX_OUTPUT_LINE_CHARS: usize = 200;
const MAX_INDENT_CHARS: usize = 40;
const MAX_PARAMS_CHARS: usize = 1000;
/// A folded report shows the changes of this many skills.
const MAX_DRIFTS_SHOWN: usize = 20;

/// The results of one run, and how the user wants to see them.
pub(crate) struct ProbeReport<'a> {
    /// All of them, which the totals count.
    pub results: &'a [ProbeResult],
    /// Those that the options leave to be shown.
    pub shown: Vec<&'a ProbeResult>,
    pub labels: &'a HashMap<Arc<str>, SkillLabels>,
    /// The names and patterns on the command line. A skill with such a name is never folded.
    pub named: &'a [String],
    pub list: &'a ListOptions,
    pub detail: Verbosity,
}

impl<'a> ProbeReport<'a> {
    /// Prints what needs attention, the rest, any drift and details, and then the totals.
    pub(crate) fn print(&self, elapsed: Duration) {
        if self.results.is_empty() {
            println!(
                "There are no skills to probe. Add a probe file, or a server under `servers`."
            );
            return;
        }
        let rows = self.sorted_rows();
        let is_unfolded = self.list.is_unfolded() || self.detail == Verbosity::Output;
        if rows.is_empty() {
            self.explain_empty_list();
        } else if is_unfolded || rows.len() <= MAX_UNFOLDED_SKILLS {
            print_table(&rows);
            print_details(&rows, usize::MAX, self.detail);
        } else {
            let (named, others): (Vec<_>, Vec<_>) = rows
                .into_iter()
                .partition(|row| self.named.iter().any(|name| name == row.skill));
            folding::print_causes(&others, |_| None);
            if !named.is_empty() {
                print_table(&named);
                print_details(&named, usize::MAX, self.detail);
            }
            if !self.list.quiet && !others.is_empty() {
                folding::print_rest(&others);
            }
            print_details(&others, MAX_DRIFTS_SHOWN, self.detail);
        }
        if !self.list.quiet {
            print_totals(self.results, elapsed);
        }
    }

    fn explain_empty_list(&self) {
        let is_skipped = |result: &ProbeResult| result.outcome == Outcome::Skipped;
        if !self.list.quiet {
            println!("No result has that status.\n");
        } else if self.results.iter().all(is_skipped) {
            // The exit code says that something is wrong, so even a quiet run says what.
            println!("Every skill was skipped. Without --quiet, the output says why.");
        }
    }

    fn sorted_rows(&self) -> Vec<SkillRow<'a, ProbeResult>> {
        let failures = self.results.iter().filter(|it| it.outcome == Outcome::Fail);
        let failures = failures.map(|result| (&*result.skill, result)).collect();
        let mut rows = Vec::new();
        for &result in &self.shown {
            let labels = self.labels.get(&*result.skill);
            rows.push(SkillRow {
                item: result,
                skill: &result.skill,
                server: labels.and_then(|it| it.server.as_deref()),
                outcome: result.outcome,
                badge: style::outcome(result.outcome),
                time: style::or_dash(result.latency_ms.map(text::millis)),
                why: style::why_beside(result.outcome, result.reason, &result.message),
                cause: self.cause_of(result, &failures),
                is_dependent: labels.is_some_and(|it| !it.depends_on.is_empty()),
            });
        }
        folding::sort_by_cause(&mut rows);
        rows
    }

    fn cause_of(
        &self,
        result: &ProbeResult,
        failures: &HashMap<&str, &ProbeResult>,
    ) -> Option<Cause> {
        match result.outcome {
            Outcome::Pass => return None,
            Outcome::Skipped | Outcome::Inconclusive => {
                return Some(Cause::of_no_evidence(result.reason));
            }
            Outcome::Fail | Outcome::Drift => {}
        }
        let root = root_cause(&result.skill, |id| {
            let mut dependencies = self.labels.get(id)?.depends_on.iter();
            dependencies.find(|id| failures.contains_key(id.as_str()))
        });
        let root = root
            .and_then(|id| failures.get(id).copied())
            .unwrap_or(result);
        let place = self.labels.get(&*root.skill).map_or("", |it| &it.place);
        Some(Cause::of_fault(&root.skill, root.reason, place))
    }
}

/// Prints a row for each skill, and a blank line.
fn print_table(rows: &[SkillRow<ProbeResult>]) {
    let headings = ["RESULT", "SKILL", ">TIME", "SEEN", "WHY"];
    println!(
        "{}\n",
        style::fitted_table(headings, rows.iter().map(result_row))
    );
}

/// Prints the changes of up to `max_drifts` skills, and the calls if `detail` asks for them.
fn print_details(rows: &[SkillRow<ProbeResult>], max_drifts: usize, detail: Verbosity) {
    let results = rows.iter().map(|row| row.item);
    let mut drifted = results.clone().filter(|result| !result.changes.is_empty());
    drifted.by_ref().take(max_drifts).for_each(print_changes);
    let omitted = drifted.count();
    if omitted > 0 {
        println!(
            "--all shows the changes of {}.\n",
            count(omitted, "more skill")
        );
    }
    if detail == Verbosity::Output {
        let called =
            results.filter(|result| result.params.is_some() || result.fingerprint.is_some());
        called.for_each(print_call);
    }
}

fn print_totals(results: &[ProbeResult], elapsed: Duration) {
    let totals = style::count_each(results.iter().map(|result| result.outcome)).join(", ");
    println!(
        "{} in {}: {totals}",
        count(results.len(), "skill"),
        text::duration(elapsed)
    );
    let seen: Vec<_> = results.iter().map(|result| result.seen).collect();
    println!("{}", style::seen_totals(&seen));
    let needs_params = |result: &ProbeResult| result.reason == Some(Reason::NeedsParams);
    if results.iter().any(needs_params) {
        println!(
            "With a config, `skillwatch params` asks for the missing parameters and saves them."
        );
    }
}

fn result_row(row: &SkillRow<ProbeResult>) -> [String; 5] {
    [
        row.badge.clone(),
        row.skill.to_owned(),
        row.time.clone(),
        style::seen(row.item.seen),
        row.why.clone(),
    ]
}

/// Prints how a skill differs from its pin.
fn print_changes(result: &ProbeResult) {
    let rows = result.changes.iter().map(|change| {
        [
            format!("  {}", style::severity(change.severity)),
            change.path.clone(),
            change.message.clone(),
        ]
    });
    print_section(&result.skill, &style::table(["", "", ""], rows));
}

/// Prints what was sent to a skill and what came back.
fn print_call(result: &ProbeResult) {
    let row = |label: &str, value: String| [format!("  {}", paint(style::FAINT, label)), value];
    let mut rows = Vec::new();
    if let Some(params) = &result.params {
        let params = one_line(&params.to_string(), MAX_PARAMS_CHARS);
        rows.push(row("params", params));
    }
    if let Some(fingerprint) = &result.fingerprint {
        rows.push(row("fingerprint", fingerprint.clone()));
    }
    if let Some(output) = &result.output {
        rows.push(row("output", excerpt(output)));
    }
    print_section(&result.skill, &style::table(["", ""], rows));
}

fn print_section(skill: &str, table: &str) {
    println!("{}\n{table}\n", paint(style::STRONG, skill));
}

/// The start of an output, cut to a size that suits a terminal.
fn excerpt(output: &Value) -> String {
    let text = match output {
        Value::String(text) => text.clone(),
        other => format!("{other:#}"),
    };
    let mut lines = Vec::new();
    for line in text.lines().take(MAX_OUTPUT_LINES) {
        // `one_line` drops leading spaces, so the indentation is put back.
        let indent = line.len() - line.trim_start_matches(' ').len();
        let indent = " ".repeat(indent.min(MAX_INDENT_CHARS));
        lines.push(indent + &one_line(line, MAX_OUTPUT_LINE_CHARS));
    }
    let omitted = text.lines().count() - lines.len();
    if omitted > 0 {
        lines.push(format!(
            "… and {} (--json -v prints the whole output)",
            count(omitted, "more line")
        ));
    }
    lines.join("\n")
}
