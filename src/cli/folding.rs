//! Lays out a long list of skills for `status` and `probe`: what needs attention comes first, by
//! cause, and the rest is folded into a few lines.
//!
//! It is given each skill's cause and cells, and knows nothing of records or results.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use anstream::println;

use super::style::{self, paint};
use crate::alert::Cause;
use crate::model::Outcome;
use crate::text::{count, first_names};

/// A list of up to this many skills is shown whole.
pub(crate) const MAX_UNFOLDED_SKILLS: usize = 12;
const MAX_CAUSES_SHOWN: usize = 20;
/// A cause with up to this many skills has a row for each.
const MAX_ROWS_PER_CAUSE: usize = 5;
/// A cause with more skills has a row for each different message, up to this many.
const MAX_EXAMPLES_PER_CAUSE: usize = 3;
const MAX_NAMES_PER_CAUSE: usize = 30;
const MAX_SERVERS_SHOWN: usize = 6;

/// One skill in a list.
pub(crate) struct SkillRow<'a, T> {
    /// The record or the result that it shows.
    pub item: &'a T,
    pub skill: &'a str,
    pub server: Option<&'a str>,
    /// How it stands. A status counts as the outcome that means the same.
    pub outcome: Outcome,
    /// Its status or outcome, as it is printed.
    pub badge: String,
    /// How long it has had its status, or how long its probe took.
    pub time: String,
    pub why: String,
    pub cause: Option<Cause>,
    /// It depends on other skills, so it is listed after those with the same cause that do not.
    pub is_dependent: bool,
}

impl<T> SkillRow<'_, T> {
    fn cause_key(&self) -> Option<&str> {
        self.cause.as_ref().map(|cause| &*cause.key)
    }

    fn cause_label(&self) -> &str {
        self.cause.as_ref().map_or(self.skill, |cause| &cause.label)
    }
}

/// Whether somebody should look at a skill that stands like this.
pub(crate) fn needs_attention(outcome: Outcome) -> bool {
    matches!(
        outcome,
        Outcome::Fail | Outcome::Drift | Outcome::Inconclusive
    )
}

/// Puts the worst first, and keeps the skills of each cause together. Of causes that are equally
/// bad, the one with more skills comes first.
pub(crate) fn sort_by_cause<T>(rows: &mut [SkillRow<T>]) {
    let mut ranks = HashMap::new();
    for row in rows.iter() {
        if let Some(key) = row.cause_key() {
            let (worst, Reverse(size)) = ranks
                .entry(key.to_owned())
                .or_insert((row.outcome, Reverse(0)));
            *worst = row.outcome.min(*worst);
            *size += 1;
        }
    }
    rows.sort_by_cached_key(|row| {
        let key = row.cause_key().map(String::from);
        let rank = key
            .as_ref()
            .map_or((row.outcome, Reverse(1_usize)), |key| ranks[key]);
        let is_dependent = row.is_dependent && key.is_some();
        (rank, key, row.outcome, is_dependent, row.skill)
    });
}

/// Splits sorted rows into the runs that share a cause.
fn by_cause<'r, 'a, T>(rows: &'r [SkillRow<'a, T>]) -> impl Iterator<Item = &'r [SkillRow<'a, T>]> {
    rows.chunk_by(|one, next| one.cause.is_some() && one.cause_key() == next.cause_key())
}

/// Prints each cause that needs attention among the sorted `rows`, with a blank line after it.
/// `note_on` may give a line to add about a cause's skills.
pub(crate) fn print_causes<T>(
    rows: &[SkillRow<T>],
    note_on: impl Fn(&[SkillRow<T>]) -> Option<String>,
) {
    let mut causes = by_cause(rows).filter(|group| needs_attention(group[0].outcome));
    for group in causes.by_ref().take(MAX_CAUSES_SHOWN) {
        let label = paint(style::STRONG, group[0].cause_label());
        println!("{label} ({})", count(group.len(), "skill"));
        print_members(group);
        if let Some(note) = note_on(group) {
            println!("{}", style::indented_paragraph(&note));
        }
        println!();
    }
    let rest: Vec<_> = causes.collect();
    if !rest.is_empty() {
        let names: Vec<_> = rest
            .iter()
            .copied()
            .flatten()
            .map(|row| row.skill)
            .collect();
        let heading = paint(style::STRONG, count(rest.len(), "more cause"));
        let listed = style::indented_paragraph(&first_names(&names, MAX_NAMES_PER_CAUSE));
        println!("{heading} ({})\n{listed}\n", count(names.len(), "skill"));
    }
}

fn print_members<T>(group: &[SkillRow<T>]) {
    let mut shown: Vec<&SkillRow<T>> = Vec::new();
    let mut others = Vec::new();
    for row in group {
        let is_example = shown.len() < MAX_EXAMPLES_PER_CAUSE
            && shown.iter().all(|earlier| earlier.why != row.why);
        if group.len() <= MAX_ROWS_PER_CAUSE || is_example {
            shown.push(row);
        } else {
            others.push(row.skill);
        }
    }
    let cells = shown.iter().map(|row| {
        [
            format!("  {}", row.badge),
            row.skill.to_owned(),
            row.time.clone(),
            row.why.clone(),
        ]
    });
    println!("{}", style::fitted_table(["", "", "", ""], cells));
    if !others.is_empty() {
        let names = first_names(&others, MAX_NAMES_PER_CAUSE);
        println!("{}", style::indented_paragraph(&format!("also {names}")));
    }
}

/// Prints a line for the healthy skills among the sorted `rows`, and one for each reason why skills
/// are not called, with the advice for one of them. A blank line follows.
pub(crate) fn print_rest<T>(rows: &[SkillRow<T>]) {
    let healthy: Vec<_> = rows
        .iter()
        .filter(|row| row.outcome == Outcome::Pass)
        .collect();
    if let Some(first) = healthy.first() {
        println!("{}", summary_row(&first.badge, &healthy, ""));
    }
    for group in by_cause(rows).filter(|group| group[0].outcome == Outcome::Skipped) {
        let first = &group[0];
        let reason = format!(", {}", first.cause_label());
        println!(
            "{}",
            summary_row(&first.badge, &Vec::from_iter(group), &reason)
        );
        let example = format!("such as {}, {}", first.skill, first.why);
        println!("{}", style::indented_paragraph(&example));
    }
    println!("{}\n", paint(style::FAINT, "--all lists every skill."));
}

/// A line like `✓ normal  58 skills (30 in crm, 28 in fs)`.
fn summary_row<T>(badge: &str, rows: &[&SkillRow<T>], reason: &str) -> String {
    let mut sizes = BTreeMap::new();
    for server in rows.iter().filter_map(|row| row.server) {
        *sizes.entry(server).or_insert(0) += 1;
    }
    let mut text = count(rows.len(), "skill") + reason;
    if sizes.len() > MAX_SERVERS_SHOWN {
        text += &format!(" (in {} servers)", sizes.len());
    } else if let Some((server, _)) = sizes.iter().find(|(_, size)| **size == rows.len()) {
        text += &format!(" (in {server})");
    } else if !sizes.is_empty() {
        let shares: Vec<_> = sizes
            .iter()
            .map(|(server, size)| format!("{size} in {server}"))
            .collect();
        text += &format!(" ({})", shares.join(", "));
    }
    style::table(["", ""], [[badge.to_owned(), text]])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn each_cause_is_one_run_and_what_needs_attention_is_first(
            skills in prop::collection::vec((0..4_usize, 0..4_u8), 0..40)
        ) {
            let row_of = |&(standing, place): &(usize, u8)| {
                let outcomes = [Outcome::Fail, Outcome::Drift, Outcome::Pass, Outcome::Skipped];
                let outcome = outcomes[standing];
                let cause = match outcome {
                    Outcome::Pass => None,
                    Outcome::Skipped => Some(Cause::of_no_evidence(None)),
                    _ => Some(Cause::of_fault("a", None, &place.to_string())),
                };
                SkillRow {
                    item: &(),
                    skill: "a",
                    server: None,
                    outcome,
                    badge: String::new(),
                    time: String::new(),
                    why: String::new(),
                    cause,
                    is_dependent: false,
                }
            };
            let mut rows: Vec<_> = skills.iter().map(row_of).collect();
            sort_by_cause(&mut rows);
            prop_assert!(rows.is_sorted_by_key(|row| !needs_attention(row.outcome)));
            let mut seen = std::collections::HashSet::new();
            for key in by_cause(&rows).filter_map(|group| group[0].cause_key()) {
                prop_assert!(seen.insert(key));
            }
        }
    }
}
