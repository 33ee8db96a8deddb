//! Measures how soon the engine detects faults, and how often it raises false alarms.
//!
//! The real engine runs in simulated time, beside models of other monitors' rules. The results are
//! printed as Markdown tables for docs/benchmarks.md, and the exit code is 1 if a target is missed.
//! Nothing here may read a clock, so that a seed always gives the same figures.

mod calls;
mod monitor;
mod origin;
mod origin_scenarios;
mod scenarios;
mod skill;
mod source;
mod traces;

use std::path::PathBuf;

use clap::Parser;
use monitor::Monitor;
use origin::Watcher;
use scenarios::SampleSize;

#[derive(Parser)]
struct Options {
    /// Replay the CSV files in this folder, in place of the scenarios
    traces: Option<PathBuf>,
    /// The seed of all random numbers
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many times each fault is simulated
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    trials: u64,
    /// How many months are simulated for each rate of false changes
    #[arg(long, default_value_t = 1500, value_parser = clap::value_parser!(u64).range(1..))]
    months: u64,
    /// Only the scenarios with this in their name
    #[arg(long, default_value = "")]
    only: String,
    /// Ignored; `cargo bench` passes it
    #[arg(long, hide = true)]
    bench: bool,
}

/// Formats a figure with fewer decimals the larger it is.
fn format_figure(figure: f64) -> String {
    match figure {
        f64::INFINITY => "missed".to_owned(),
        ..2.0 => ((figure * 1e3).round() / 1e3).to_string(),
        ..20.0 => ((figure * 10.0).round() / 10.0).to_string(),
        _ => format!("{figure:.0}"),
    }
}

/// Formats one cell of the table, which holds a mean, or a median and a p95.
fn format_cell(figures: &[f64]) -> String {
    let figures: Vec<_> = figures.iter().copied().map(format_figure).collect();
    figures.join(" / ").replace("missed / missed", "missed")
}

/// Prints the tables for skills that share an origin. Returns the rows that missed their target.
fn print_origin_scenarios(only: &str, size: SampleSize) -> Vec<String> {
    let mut missed = Vec::new();
    println!("\n| outage | HAProxy, each | skillwatch, each | HAProxy, all | skillwatch, all |");
    println!("|---|---|---|---|---|");
    for outage in origin_scenarios::outages() {
        if !outage.name.contains(only) {
            continue;
        }
        let [theirs, ours] = [Watcher::HaProxy, Watcher::Skillwatch].map(|it| outage.run(it, size));
        let cells = [&theirs.each, &ours.each, &theirs.all, &ours.all].map(|it| format_cell(it));
        println!("| {} | {} |", outage.name, cells.join(" | "));
        if outage.must_lead && !ours.is_ahead_of(&theirs) {
            missed.push(outage.name);
        }
    }

    println!("\n| scenario | HAProxy | skillwatch | target |");
    println!("|---|---|---|---|");
    for cost in origin_scenarios::costs() {
        if !cost.name.contains(only) {
            continue;
        }
        let [theirs, ours] = [Watcher::HaProxy, Watcher::Skillwatch].map(|it| cost.run(it, size));
        let cells = [&theirs[..], &ours, cost.target].map(format_cell);
        println!("| {} | {} |", cost.name, cells.join(" | "));
        if exceeds(&ours, cost.target) {
            missed.push(cost.name);
        }
    }
    missed
}

fn exceeds(figures: &[f64], target: &[f64]) -> bool {
    figures
        .iter()
        .zip(target)
        .any(|(figure, most)| figure > most)
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    if let Some(folder) = &options.traces {
        return traces::print(folder, options.seed);
    }
    let size = SampleSize {
        seed: options.seed,
        trials: options.trials,
        months: options.months,
    };
    let mut missed = Vec::new();
    println!("| scenario | Gatus | HAProxy | 5-minute rate | skillwatch | target |");
    println!("|---|---|---|---|---|---|");
    for scenario in scenarios::all() {
        if !scenario.name.contains(&options.only) {
            continue;
        }
        let peers = [Monitor::Gatus, Monitor::HaProxy, Monitor::SuccessRate].map(|peer| {
            if scenario.is_skillwatch_only() {
                String::new()
            } else {
                format_cell(&scenario.run(peer, size))
            }
        });
        let ours = scenario.run(scenario.skillwatch(), size);
        println!(
            "| {} | {} | {} | {} |",
            scenario.name,
            peers.join(" | "),
            format_cell(&ours),
            format_cell(scenario.target)
        );
        if exceeds(&ours, scenario.target) {
            missed.push(scenario.name.to_owned());
        }
    }
    missed.extend(print_origin_scenarios(&options.only, size));
    anyhow::ensure!(
        missed.is_empty(),
        "missed the target for: {}",
        missed.join("; ")
    );
    Ok(())
}
