//! `skillwatch probe`: probes skills once, in this process or through the running daemon.
//!
//! This module chooses where the probes run and what the exit code is. `runner` makes the calls,
//! and `probe_report` and `junit` format the results.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{anyhow, bail};
use clap::Args;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::adhoc::{self, AdhocOptions};
use super::assume_reads::{self, OfferedReads};
use super::config_file::ConfigFile;
use super::exit::Exit;
use super::list_options::ListOptions;
use super::probe_report::ProbeReport;
use super::runner::OnDemandRunner;
use super::style::print_json;
use super::validate::format_problem;
use super::{folding, found_configs, junit, probe_daemon, signals};
use crate::config::ProblemLevel;
use crate::model::{Outcome, ProbeResult, Verbosity};
use crate::registry::{ProbeTarget, Registry, SkillLabels, TypedValues};

const HOW_TO_ASSUME: &str =
    "To call them, use --assume-reads, or give their server or source `assume_reads: true`.";
/// What `--status` takes: the outcomes, and the statuses that mean the same.
const STATUS_WORDS: [&str; 9] = [
    "fail",
    "drift",
    "inconclusive",
    "pass",
    "skipped",
    "faulty",
    "degraded",
    "normal",
    "unknown",
];

#[derive(Args)]
pub(crate) struct ProbeOptions {
    /// Skill names, server names, or patterns with * [default: all skills]
    #[arg(value_name = "SKILL")]
    skills: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Call one skill with this JSON object as its parameters, instead of its usual ones
    #[arg(long, value_name = "JSON", value_parser = parse_params, conflicts_with = "daemon")]
    params: Option<Value>,
    /// Also write a JUnit XML report to this file, for CI
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Ask the running daemon to probe, with its credentials; the results count towards each
    /// skill's status
    #[arg(long, conflicts_with = "target")]
    daemon: bool,
    /// Also call tools that are not marked read-only, if by name, description and schema they
    /// plainly only read
    #[arg(long, conflicts_with = "daemon")]
    assume_reads: bool,
    /// Also show each call's parameters, its output, and the output's fingerprint (a hash)
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    list: ListOptions,
    #[command(flatten)]
    adhoc: AdhocOptions,
}

impl ProbeOptions {
    /// How much of each result will be printed.
    fn detail(&self) -> Verbosity {
        if self.verbose {
            Verbosity::Output
        } else if self.json {
            Verbosity::Params
        } else {
            Verbosity::Verdict
        }
    }
}

/// The results of a run, with the labels of their skills by name.
struct ProbedSkills {
    results: Vec<ProbeResult>,
    labels: HashMap<Arc<str>, SkillLabels>,
}

/// What probing in this process came to.
struct LocalRun {
    /// `None` if it stopped before the first probe, to ask about `offered`.
    probed: Option<ProbedSkills>,
    offered: OfferedReads,
}

fn parse_params(text: &str) -> Result<Value, String> {
    match serde_json::from_str(text) {
        Ok(params @ Value::Object(_)) => Ok(params),
        _ => Err(r#"write a JSON object, like '{"id": "A1"}'"#.to_owned()),
    }
}

/// Probes the chosen skills and prints the results. If it is interrupted, it prints none.
pub(crate) async fn run(config: &ConfigFile, options: &ProbeOptions) -> anyhow::Result<Exit> {
    let statuses = options.list.statuses(&STATUS_WORDS)?;
    if options.daemon {
        let started = Instant::now();
        return report(
            &probe_in_daemon(config, options).await?,
            options,
            &statuses,
            started,
        );
    }
    let mut registry = load_registry(config, options)?;
    let stop = signals::stop_command()?;
    // With a config file, the answer belongs in that, and no later run should wait for one.
    let is_first_look = options.adhoc.has_target() || config.path().is_err();
    let may_ask = is_first_look && !options.json && !options.list.quiet && found_configs::can_ask();
    let mut has_asked = false;
    loop {
        let started = Instant::now();
        let Some(run) = probe_registry(&registry, options, may_ask && !has_asked, &stop).await?
        else {
            return Ok(Exit::Inconclusive);
        };
        if let Some(probed) = run.probed {
            let exit = report(&probed, options, &statuses, started)?;
            if !has_asked && !options.list.quiet {
                run.offered.print(&registry, HOW_TO_ASSUME);
            }
            return Ok(exit);
        }
        run.offered.print(&registry, HOW_TO_ASSUME);
        match assume_reads::ask(&stop).await? {
            Some(true) => registry = registry.assuming_reads(),
            Some(false) => {}
            None => return Ok(Exit::Inconclusive),
        }
        has_asked = true;
    }
}

/// Starts the servers, probes, and stops them again. `None` if it is interrupted.
async fn probe_registry(
    registry: &Registry,
    options: &ProbeOptions,
    may_ask: bool,
    stop: &CancellationToken,
) -> anyhow::Result<Option<LocalRun>> {
    let mut runner = OnDemandRunner::new(registry)?;
    runner.filter = options.list.label_filter();
    let finished = stop
        .run_until_cancelled(probe_locally(&mut runner, options, may_ask))
        .await;
    runner.close().await;
    finished.transpose()
}

/// What is shown has no effect on the JUnit report or the exit code.
fn report(
    ProbedSkills { results, labels }: &ProbedSkills,
    options: &ProbeOptions,
    statuses: &TypedValues,
    started: Instant,
) -> anyhow::Result<Exit> {
    let is_shown = |result: &&ProbeResult| {
        let outcome = result.outcome;
        statuses.admits([&*outcome.to_string(), status_word(outcome)])
            && (folding::needs_attention(outcome) || !options.list.is_attention_only())
    };
    let shown: Vec<_> = results.iter().filter(is_shown).collect();
    if options.json {
        print_json(&json!({"results": shown}))?;
    } else {
        let report = ProbeReport {
            results,
            shown,
            labels,
            named: &options.skills,
            list: &options.list,
            detail: options.detail(),
        };
        report.print(started.elapsed());
    }
    if let Some(path) = &options.junit {
        junit::write(path, results.iter().map(junit::TestCase::from))?;
    }
    Ok(exit_for(results))
}

/// The status that means the same as `outcome`.
fn status_word(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Fail => "faulty",
        Outcome::Drift => "degraded",
        Outcome::Pass => "normal",
        Outcome::Inconclusive | Outcome::Skipped => "unknown",
    }
}

/// Success needs at least one pass, so that CI does not go green when nothing was called.
fn exit_for(results: &[ProbeResult]) -> Exit {
    let any = |outcome| results.iter().any(|result| result.outcome == outcome);
    if any(Outcome::Fail) || any(Outcome::Drift) {
        Exit::Failed
    } else if any(Outcome::Inconclusive) || !any(Outcome::Pass) {
        Exit::Inconclusive
    } else {
        Exit::Success
    }
}

async fn probe_in_daemon(
    config: &ConfigFile,
    options: &ProbeOptions,
) -> anyhow::Result<ProbedSkills> {
    let filter = options.list.label_filter();
    // JSON is not grouped, so it needs the skills' labels only for a filter.
    let skills = if options.json && filter.is_empty() {
        Vec::new()
    } else {
        probe_daemon::list_skills(config).await?
    };
    let patterns = if filter.is_empty() {
        options.skills.clone()
    } else {
        probe_daemon::choose(&skills, &options.skills, &filter)?
    };
    Ok(ProbedSkills {
        results: probe_daemon::probe(config, &patterns, options.detail()).await?,
        labels: probe_daemon::labels_of(skills),
    })
}

/// Loads the source named on the command line, or else the config file, or else the clients'
/// configs that the user agrees to.
fn load_registry(config: &ConfigFile, options: &ProbeOptions) -> anyhow::Result<Registry> {
    let registry = match (options.adhoc.registry()?, config.path()) {
        (Some(registry), _) => with_notes_printed(registry),
        (None, Ok(path)) => Registry::load(&path),
        (None, Err(no_config)) => with_notes_printed(load_found_configs(no_config, options)?),
    };
    let mut registry = registry.into_valid()?;
    if let Some(params) = &options.params {
        // A credential in --params must be redacted from the output like one in the config.
        registry = registry.with_secrets_in(params);
    }
    if options.assume_reads {
        registry = registry.assuming_reads();
    }
    Ok(registry)
}

/// Fails with `no_config` if no client has a config either.
fn load_found_configs(
    no_config: anyhow::Error,
    options: &ProbeOptions,
) -> anyhow::Result<Registry> {
    let found = found_configs::find_and_list()?;
    if found.is_empty() {
        return Err(no_config);
    }
    let mut chosen = Vec::new();
    if found_configs::can_ask() {
        chosen = found_configs::ask("Start these servers and probe them?", &found)?;
    }
    if chosen.is_empty() {
        let subcommand = if options.assume_reads {
            "probe --assume-reads"
        } else {
            "probe"
        };
        bail!(
            "there is no skillwatch.yaml, and nothing was started; to probe a config's servers, \
             run{}",
            found_configs::commands_for(subcommand, &found)
        );
    }
    Ok(adhoc::load_entries(&chosen, "sources"))
}

/// With no config file there is no `validate` to say which servers are left out, and why.
fn with_notes_printed(registry: Registry) -> Registry {
    for note in registry.problems.at_level(ProblemLevel::Note) {
        anstream::eprintln!("{}", format_problem(note));
    }
    registry
}

async fn probe_locally(
    runner: &mut OnDemandRunner<'_>,
    options: &ProbeOptions,
    may_ask: bool,
) -> anyhow::Result<LocalRun> {
    let mut targets = runner
        .discover(&options.skills)
        .await
        .map_err(|why| anyhow!(why))?;
    if let Some(params) = &options.params {
        match &mut targets[..] {
            [ProbeTarget::Skill(skill, _)] => *skill = Arc::new(skill.with_params(params.clone())),
            // It will not be called, and its result says why.
            [ProbeTarget::KnownResult(..)] => {}
            _ => bail!(
                "--params is for one skill; name it, as in `skillwatch probe orders --params …`"
            ),
        }
    }
    let skills = targets.iter().filter_map(ProbeTarget::skill);
    let offered = OfferedReads::among(skills.filter(|skill| skill.plan.hold.is_some()));
    if may_ask && !offered.is_empty() {
        return Ok(LocalRun {
            probed: None,
            offered,
        });
    }
    let observations = runner.probe(&targets.iter().collect::<Vec<_>>()).await;
    let mut results = Vec::new();
    for (target, observation) in targets.iter().zip(observations) {
        let result = ProbeResult::new(&target.plan().id, &observation);
        results.push(result.limited_to(options.detail()));
    }
    let labels = std::mem::take(&mut runner.labels);
    Ok(LocalRun {
        probed: Some(ProbedSkills { results, labels }),
        offered,
    })
}
