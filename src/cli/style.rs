//! Colours, tables and the formatting that several commands share.
//!
//! Strings made here always contain ANSI colour codes. Print them with `anstream`, which strips the
//! codes unless the output is a terminal. Nothing here knows about a particular command.

use std::collections::BTreeMap;
use std::fmt::Display;

use anstyle::{AnsiColor, Style};
use chrono::{DateTime, Local, Utc};
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, Table, Width, presets};

use crate::model::Outcome;
use crate::text;
use crate::wire::{Reason, Seen, Severity, Status};

pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const STRONG: Style = Style::new().bold();

/// A table's last column is never wrapped narrower than this, however small the terminal is.
const MIN_LAST_COLUMN_CHARS: u16 = 30;
/// With less room than this beside the other columns, the last is easier to read below them.
const MIN_ROOM_BESIDE_CHARS: usize = 40;

/// Wraps `text` in the escape codes of `style`.
pub(crate) fn paint(style: Style, text: impl Display) -> String {
    format!("{style}{text}{style:#}")
}

/// A status in its colour, after a symbol that tells it apart without colour.
pub(crate) fn status(status: Status) -> String {
    let (style, symbol) = match status {
        Status::Normal => (GOOD, '✓'),
        Status::Unknown => (FAINT, '?'),
        Status::Degraded => (WARNING, '!'),
        Status::Faulty => (BAD, '✗'),
    };
    paint(style, format_args!("{symbol} {status}"))
}

/// A probe's outcome, in the same form as [`status`].
pub(crate) fn outcome(outcome: Outcome) -> String {
    let (style, symbol) = match outcome {
        Outcome::Pass => (GOOD, '✓'),
        Outcome::Skipped => (FAINT, '-'),
        Outcome::Inconclusive => (WARNING, '?'),
        Outcome::Drift => (WARNING, '!'),
        Outcome::Fail => (BAD, '✗'),
    };
    paint(style, format_args!("{symbol} {outcome}"))
}

/// A table cell for how much was seen of a skill. Less than data is faint.
pub(crate) fn seen(seen: Option<Seen>) -> String {
    match seen {
        Some(Seen::Data) | None => or_dash(seen),
        Some(less) => paint(FAINT, less),
    }
}

/// How much was seen of a skill, in words that can follow a subject or a number.
pub(crate) fn seen_in_words(seen: Seen) -> &'static str {
    match seen {
        Seen::Data => "returned data",
        Seen::Answer => "only answered",
        Seen::Listing => "only listed",
        Seen::Other => "other",
    }
}

/// A line like `Seen: 5 returned data, 1 only answered, 2 only listed`.
pub(crate) fn seen_totals(all: &[Option<Seen>]) -> String {
    let totals = [Seen::Data, Seen::Answer, Seen::Listing].map(|level| {
        let number = all.iter().filter(|seen| **seen == Some(level)).count();
        format!("{number} {}", seen_in_words(level))
    });
    format!("Seen: {}", totals.join(", "))
}

/// The severity of a drift, in its colour.
pub(crate) fn severity(severity: Severity) -> String {
    let style = match severity {
        Severity::Compatible => GOOD,
        Severity::Changed => WARNING,
        Severity::Breaking => BAD,
    };
    paint(style, severity)
}

/// A table cell for a value that may be missing.
pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    match value {
        Some(value) => value.to_string(),
        None => paint(FAINT, "-"),
    }
}

/// The text of a WHY column: `reason: message`, or the message alone if there is no reason.
pub(crate) fn why(reason: Option<impl Display>, message: &str) -> String {
    match reason {
        Some(reason) => format!("{}: {message}", paint(STRONG, reason)),
        None => message.to_owned(),
    }
}

/// Like [`why`], for a row that also shows the outcome. A reason that only repeats it is left out.
pub(crate) fn why_beside(outcome: Outcome, reason: Option<Reason>, message: &str) -> String {
    match (outcome, reason) {
        (Outcome::Drift, Some(Reason::Drift))
        | (Outcome::Inconclusive, Some(Reason::Inconclusive)) => message.to_owned(),
        _ => why(reason, message),
    }
}

/// The median and the 95th percentile of a latency, if both are known.
pub(crate) fn latency(p50_ms: Option<f64>, p95_ms: Option<f64>) -> Option<String> {
    let median = text::millis(p50_ms?);
    let p95 = text::millis(p95_ms?);
    Some(format!("{median} median, {p95} at p95"))
}

/// A time in the user's time zone, to the second.
pub(crate) fn local_time(at: DateTime<Utc>) -> String {
    at.with_timezone(&Local)
        .format("%Y-%m-%d %H:%M:%S")
        .to_string()
}

/// Counts equal keys, giving `["2 fail", "1 pass"]` in the sort order of the keys.
pub(crate) fn count_each<K: Ord + Display>(keys: impl IntoIterator<Item = K>) -> Vec<String> {
    let mut counts = BTreeMap::new();
    for key in keys {
        *counts.entry(key).or_insert(0) += 1;
    }
    counts
        .iter()
        .map(|(key, count)| format!("{count} {key}"))
        .collect()
}

/// Lays out a table without borders, in which only the last column wraps.
///
/// A heading that starts with `>` aligns its column to the right. If all headings are empty, there
/// is no header row.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    layout(headings, rows).trim_fmt()
}

fn layout<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Table {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic);
    if headings.iter().any(|heading| !heading.is_empty()) {
        table.set_header(headings.map(|heading| paint(FAINT, heading.trim_start_matches('>'))));
    }
    table.add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        let constraint = if index + 1 == N {
            ColumnConstraint::LowerBoundary(Width::Fixed(MIN_LAST_COLUMN_CHARS))
        } else {
            ColumnConstraint::ContentWidth
        };
        column.set_constraint(constraint);
        if headings[index].starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table
}

/// Like [`table`], but if the terminal leaves too little room for the last column, each of its
/// cells goes below its row. The other cells must be of one line.
pub(crate) fn fitted_table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut rows: Vec<_> = rows.into_iter().collect();
    let Some(width) = Table::new().width().map(usize::from) else {
        return table(headings, rows);
    };
    let last_cells: Vec<_> = rows
        .iter_mut()
        .map(|row| std::mem::take(&mut row[N - 1]))
        .collect();
    let mut other_headings = headings;
    other_headings[N - 1] = "";
    let mut others = layout(other_headings, rows.iter().cloned());
    let other_widths = others.column_max_content_widths().into_iter().take(N - 1);
    let used: usize = other_widths.map(|chars| usize::from(chars) + 2).sum();
    if used + MIN_ROOM_BESIDE_CHARS <= width {
        for (row, cell) in rows.iter_mut().zip(last_cells) {
            row[N - 1] = cell;
        }
        return table(headings, rows);
    }

    let mut lines = Vec::new();
    if used <= width + 2 {
        others.set_content_arrangement(ContentArrangement::Disabled);
        lines.extend(others.lines().map(|line| line.trim_end().to_owned()));
    } else {
        // To align the columns would make every row as long as that of the longest name.
        if others.header().is_some() {
            let names = other_headings.map(|heading| heading.trim_start_matches('>'));
            lines.push(paint(FAINT, names.join("  ").trim_end()));
        }
        lines.extend(rows.iter().map(|row| row.join("  ").trim_end().to_owned()));
    }
    for (line, cell) in lines.iter_mut().rev().zip(last_cells.iter().rev()) {
        if !cell.is_empty() {
            *line += &format!("\n{}", table(["", ""], [["  ".to_owned(), cell.clone()]]));
        }
    }
    lines.join("\n")
}

/// Indents a text by two spaces, and wraps it to fit a terminal.
pub(crate) fn indented_paragraph(text: &str) -> String {
    let mut table = layout([""], [[text.to_owned()]]);
    for column in table.column_iter_mut() {
        column.set_padding((2, 0));
    }
    table.trim_fmt()
}

/// Indents every line by two spaces.
pub(crate) fn indent(text: &str) -> String {
    text.lines()
        .map(|line| format!("  {line}").trim_end().to_owned())
        .collect::<Vec<_>>()
        .join("\n")
}

/// Prints indented JSON to stdout.
pub(crate) fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    anstream::println!("{}", serde_json::to_string_pretty(value)?);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_is_shown_unless_it_repeats_the_outcome() {
        let shown = |outcome, reason| why_beside(outcome, Some(reason), "text");
        assert_eq!(shown(Outcome::Drift, Reason::Drift), "text");
        assert_eq!(shown(Outcome::Inconclusive, Reason::Inconclusive), "text");
        assert!(shown(Outcome::Fail, Reason::Schema).contains("schema"));
    }
}
