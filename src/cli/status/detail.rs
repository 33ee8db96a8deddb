//! The output of `skillwatch status SKILL`: one skill's metrics, definition and latest events.

use anstream::println;

use super::format::{GRAY_HEADINGS, age, describe_impact, gray_row, percent};
use crate::cli::style::{self, paint};
use crate::control::SkillReport;
use crate::store::{EventRow, ProbeRow};
use crate::text::{count, one_line};
use crate::wire::{Record, Seen, Status};

/// Prints everything in the daemon's report on one skill.
pub(crate) fn print(report: &SkillReport) {
    let record = &report.record;
    let mut title = paint(style::STRONG, &record.skill);
    if let Some(version) = &record.version {
        title += &format!(" {}", one_line(version, 40));
    }
    let status = style::status(record.status);
    println!("{title}  {status} for {}", age(record.since));
    println!("{}", explain_status(record));
    println!("\n{}", style::table(["", ""], fact_rows(report)));

    if let Some(gray) = &record.gray {
        let row = gray_row(&record.skill, gray);
        println!("\n{}", style::table(GRAY_HEADINGS, [row]));
    }
    if let Some(error) = &report.history_error {
        println!("\n{} {error}", paint(style::WARNING, "warning:"));
    }
    if !report.history.events.is_empty() {
        let rows = report.history.events.iter().map(event_row);
        println!("\n{}", style::table(["WHEN", "BECAME", "WHY"], rows));
    }
}

/// Rows of a label and a value: first what was measured, and then what the config says.
fn fact_rows(report: &SkillReport) -> Vec<[String; 2]> {
    let record = &report.record;
    let metrics = &record.metrics;
    let probes = &report.history.probes;
    let mut rows = Vec::new();
    let mut add = |label: &str, value: String| rows.push([paint(style::FAINT, label), value]);

    if let Some(cause) = report
        .cause
        .as_ref()
        .filter(|_| record.status >= Status::Degraded)
    {
        add("cause", cause.label.clone());
    }
    if let Some(impact) = report.impact
        && let Some(counts) = describe_impact([impact])
    {
        add(
            "impact",
            format!("{counts}, in the last {}", age(impact.since)),
        );
    }
    if let Some(score) = explain_score(record) {
        add("score", score);
    }
    if let Some(rate) = metrics.success_rate {
        // A skill that is never probed is measured by the calls that routers report.
        let noun = if probes.is_empty() { "call" } else { "probe" };
        let samples = count(metrics.samples as usize, noun);
        add("passed", format!("{} of the last {samples}", percent(rate)));
    }
    if let Some(seen) = record.seen {
        add("seen", format!("{seen}{}", explain_seen(seen)));
    }
    if let Some(rate) = metrics.calls_per_min {
        let bad_percent = 100.0 * metrics.param_error_rate.unwrap_or(0.0);
        let traffic = format!("{rate} a minute, {bad_percent:.1}% with bad parameters");
        add("real calls", traffic);
    }
    if let Some(latency) = style::latency(metrics.latency_p50_ms, metrics.latency_p95_ms) {
        add("latency", latency);
    }
    if !probes.is_empty() {
        let marks: String = probes.iter().rev().map(probe_mark).collect();
        add(
            "probes",
            format!("{marks} {}", paint(style::FAINT, "newest")),
        );
    }
    for concern in &record.watch_list {
        add("watch list", concern.message.clone());
    }
    for fact in &report.about {
        add(&fact.label, fact.text.clone());
    }
    for (key, value) in &report.metadata {
        add(&one_line(key, 30), one_line(&value.to_string(), 200));
    }
    rows
}

fn explain_seen(seen: Seen) -> &'static str {
    match seen {
        Seen::Data => ": it has returned data",
        Seen::Answer => ": only an empty result or \"not found\", which proves little",
        Seen::Listing => ": it is listed, and no call has shown more",
        Seen::Other => "",
    }
}

/// The health score, with the factors that it was computed from.
fn explain_score(record: &Record) -> Option<String> {
    Some(format!("{}, from {}", record.score?, record.factors?))
}

/// Why a skill has its status. The record of a normal skill has no reason, so one is supplied here.
fn explain_status(record: &Record) -> String {
    if record.reason.is_some() || !record.message.is_empty() {
        return style::why(record.reason, &record.message);
    }
    let explanation = match record.previous {
        Some(Status::Faulty) => "it has passed for long enough to end the outage",
        Some(Status::Degraded) => "the problem that degraded it has ended, or was accepted",
        _ => "it passes its probes",
    };
    explanation.to_owned()
}

fn probe_mark(probe: &ProbeRow) -> String {
    match probe.outcome.as_str() {
        "pass" => paint(style::GOOD, '·'),
        "fail" => paint(style::BAD, '✗'),
        "drift" => paint(style::WARNING, '!'),
        _ => paint(style::FAINT, '?'),
    }
}

/// A table row for a stored event, which is a drift if it has changes, and else a change of status.
pub(crate) fn event_row(event: &EventRow) -> [String; 3] {
    let record = &event.record;
    let time = style::local_time(record.at);
    let mut lines = Vec::new();
    if event.changes.is_empty() {
        lines.push(explain_status(record));
        if let Some(score) = explain_score(record) {
            lines.push(paint(style::FAINT, format_args!("score {score}")));
        }
        return [time, style::status(record.status), lines.join("\n")];
    }
    for change in &event.changes {
        let severity = style::severity(change.severity);
        lines.push(format!("{severity} {}: {}", change.path, change.message));
    }
    if let Some(at) = event.accepted_at {
        lines.push(format!("accepted at {}", style::local_time(at)));
    }
    [time, paint(style::WARNING, "~ different"), lines.join("\n")]
}
