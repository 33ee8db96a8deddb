//! `skillwatch history`: prints one skill's past as charts and tables, as JSON, or as CSV.
//!
//! The running daemon computes every figure. This only formats them, and never opens the database.

use anstream::println;
use anyhow::bail;
use clap::Args;

use super::config_file::ConfigFile;
use super::exit::Exit;
use super::style::{self, or_dash, paint, print_json};
use super::{remote, status};
use crate::config::HumanDuration;
use crate::control::{ControlRequest, ControlResponse};
use crate::model::Duration;
use crate::store::ProbeRow;
use crate::store::history::{Series, SeriesPoint, SkillHistory, StatusIncident};
use crate::text::{self, count};
use crate::wire::Status;

const MAX_FAILURES_SHOWN: usize = 5;
const LABEL_WIDTH: usize = 11;

#[derive(Args)]
pub(crate) struct HistoryOptions {
    /// The skill's name
    skill: String,
    /// How far back to look, like 1h, 7d or 30d
    #[arg(long, value_name = "TIME", default_value = "24h")]
    since: HumanDuration,
    /// List individual probes instead of a summary; older probes are kept only as totals
    #[arg(long)]
    probes: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV, with one row per time interval, or one per probe with --probes
    #[arg(long)]
    csv: bool,
}

/// Asks the daemon for the history, and prints it in the chosen format.
pub(crate) async fn run(config: &ConfigFile, options: HistoryOptions) -> anyhow::Result<Exit> {
    let request = ControlRequest::History {
        skill: options.skill,
        span: options.since.duration(),
        with_probes: options.probes,
    };
    let ControlResponse::History(history) = remote::ask(config, &request).await? else {
        bail!(remote::unexpected_answer());
    };
    // The daemon lists probes newest first, and they are printed oldest first.
    if options.json {
        print_json(&history)?;
    } else if options.csv && options.probes {
        print_csv(history.probes.into_iter().rev().map(escape_formula))?;
    } else if options.csv {
        print_csv(&history.series.points)?;
    } else if options.probes {
        println!("{}", probe_table("PROBED", history.probes.iter().rev()));
    } else {
        print_charts(&history.series);
        print_tables(&history);
    }
    Ok(Exit::Success)
}

/// Prevents CSV injection: a skill controls its error message, and a spreadsheet would run one that
/// starts like a formula.
fn escape_formula(mut probe: ProbeRow) -> ProbeRow {
    if let Some(message) = &mut probe.message
        && message.starts_with(['=', '+', '-', '@'])
    {
        message.insert(0, '\'');
    }
    probe
}

fn print_csv(rows: impl IntoIterator<Item: serde::Serialize>) -> anyhow::Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.serialize(row)?;
    }
    anstream::print!("{}", String::from_utf8(writer.into_inner()?)?);
    Ok(())
}

/// Prints each measure's total for the period, with a sparkline under it.
fn print_charts(series: &Series) {
    let Series { total, points, .. } = series;
    println!(
        "{} since {}\n",
        paint(style::STRONG, &series.skill),
        style::local_time(total.at)
    );

    let statuses: String = points.iter().map(status_mark).collect();
    print_measure("status", "", &statuses);

    print_measure("available", &or_dash(total.availability.map(percent)), "");

    let probes = count(total.probes as usize, "probe");
    let passed = total
        .success_rate
        .map(|rate| format!("{} of {probes}", percent(rate)));
    let chart = sparkline(points, |point| point.success_rate, Some(1.0));
    print_measure("passed", &or_dash(passed), &chart);

    let latency = style::latency(total.latency_p50_ms, total.latency_p95_ms);
    let chart = sparkline(points, |point| point.latency_p50_ms, None);
    print_measure("latency", &or_dash(latency), &chart);

    let score = total.score.map(|score| format!("{score} on average"));
    let chart = sparkline(points, |point| point.score.map(f64::from), Some(100.0));
    print_measure("score", &or_dash(score), &chart);

    let step = text::millis(series.step.as_millis_f64());
    let legend = format!("Each mark covers {step}, and the newest is on the right.");
    println!("{}", paint(style::FAINT, legend));
}

/// Prints a label, and beside it whichever of `total` and `chart` are not empty, one to a line.
fn print_measure(label: &str, total: &str, chart: &str) {
    let label = paint(style::FAINT, format_args!("{label:LABEL_WIDTH$}"));
    if total.is_empty() || chart.is_empty() {
        println!("{label}{total}{chart}");
    } else {
        println!("{label}{total}\n{:LABEL_WIDTH$}{chart}", "");
    }
}

fn print_tables(history: &SkillHistory) {
    if !history.incidents.is_empty() {
        let headings = ["INCIDENT", ">LASTED", "WORST", "WHY"];
        let rows = history.incidents.iter().map(incident_row);
        println!("\n{}", style::table(headings, rows));
    }
    if !history.drift.is_empty() {
        let rows = history.drift.iter().map(status::event_row);
        println!("\n{}", style::table(["DRIFT", "", "WHAT"], rows));
    }
    if !history.failures.is_empty() {
        let latest = history.failures.iter().take(MAX_FAILURES_SHOWN);
        println!("\n{}", probe_table("LATEST FAILURES", latest));
    }
}

/// Rounds down to two decimals, so that only a perfect record reads 100%.
fn percent(share: f64) -> String {
    format!("{}%", (share * 1e4).floor() / 100.0)
}

fn status_mark(point: &SeriesPoint) -> String {
    match point.status {
        Some(Status::Normal) => paint(style::GOOD, '·'),
        Some(Status::Degraded) => paint(style::WARNING, '!'),
        Some(Status::Faulty) => paint(style::BAD, '✗'),
        Some(Status::Unknown) => paint(style::FAINT, '?'),
        None => " ".into(),
    }
}

/// Draws one bar for each point. The scale runs from 0 to `top`, or else to the highest value.
fn sparkline(
    points: &[SeriesPoint],
    value: fn(&SeriesPoint) -> Option<f64>,
    top: Option<f64>,
) -> String {
    let values = points.iter().filter_map(value);
    let top = top.unwrap_or_else(|| values.fold(f64::MIN_POSITIVE, f64::max));
    let bar = |value: f64| "▁▂▃▄▅▆▇█".chars().nth((7.0 * value / top) as usize);
    let bars: String = points
        .iter()
        .map(|point| value(point).and_then(bar).unwrap_or(' '))
        .collect();
    bars.trim_end().to_owned()
}

fn incident_row(incident: &StatusIncident) -> [String; 4] {
    let lasted = match incident.until {
        None => "ongoing".to_owned(),
        Some(until) => {
            let by_wall_clock = Duration::from_millis((until - incident.since).num_milliseconds());
            text::millis(incident.lasted.unwrap_or(by_wall_clock).as_millis_f64())
        }
    };
    [
        style::local_time(incident.since),
        lasted,
        style::status(incident.status),
        style::why(incident.reason, &incident.message),
    ]
}

fn probe_table<'a>(title: &str, probes: impl Iterator<Item = &'a ProbeRow>) -> String {
    let rows = probes.map(|probe| {
        [
            style::local_time(probe.at),
            probe.outcome.to_string(),
            or_dash(probe.latency_ms.map(text::millis)),
            probe.message.clone().unwrap_or_default(),
        ]
    });
    style::table([title, "OUTCOME", ">TOOK", "WHY"], rows)
}
