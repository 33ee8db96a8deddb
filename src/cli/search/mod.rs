//! `skillwatch search`: finds the skills for a request, or runs routing tests.
//!
//! The skills are those of the files and the sources as they are now, so that an edit can be tried
//! at once. A daemon is asked only for their health.

mod missing;
mod paths;
mod test_report;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anstream::{eprintln, println};
use anyhow::bail;
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish};

use super::config_file::ConfigFile;
use super::exit::Exit;
use super::style::{self, paint, print_json};
use super::{adhoc, signals};
use crate::config::Problems;
use crate::control::{self, ControlRequest, ControlResponse, MAX_RECORDS_PER_QUERY};
use crate::disk;
use crate::embeddings::{Embedder, Searcher};
use crate::model::{Outcome, PlanRole, ProbeResult, RoutingCase, query_error};
use crate::probe::{CallBudget, Prober};
use crate::registry::{InvalidConfig, ProbeTarget, Registry, read_routing_tests};
use crate::search::{self, SearchAnswer, SearchDocument, SearchIndex, SearchRequest, SkillHealth};
use crate::text::one_line;

const MAX_DESCRIPTION_CHARS: usize = 100;
/// A search is of use without health, so a daemon that hangs is not waited for.
const HEALTH_WAIT: Duration = Duration::from_secs(3);

#[derive(Args)]
pub(crate) struct SearchOptions {
    /// What is to be done, in English or Chinese
    #[arg(value_name = "TEXT", required_unless_present_any = ["test", "paths", "missing"])]
    text: Vec<String>,
    /// Run the routing tests in this file: a YAML or JSON list of {query, expect} [default: the
    /// config's `search.tests`]
    #[arg(long, value_name = "FILE", num_args = 0..=1, conflicts_with = "text")]
    test: Option<Option<PathBuf>>,
    /// Print the sequences of calls that keep recurring in the gateway, as a file of draft workflows
    #[arg(long, conflicts_with_all = ["text", "test"])]
    paths: bool,
    /// Show the requests that gateways found no skill for
    #[arg(long, conflicts_with_all = ["text", "test", "paths", "top", "junit"])]
    missing: bool,
    /// The most matches to give
    #[arg(long, value_name = "N", default_value_t = search::DEFAULT_TOP as u16, value_parser = clap::value_parser!(u16).range(1..=1000))]
    top: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a JUnit XML report of the tests to this file, for CI
    #[arg(long, value_name = "FILE", requires = "test", conflicts_with = "text")]
    junit: Option<PathBuf>,
    /// Search an MCP client's config, an OpenAPI file or URL, or a folder of SKILL.md files, with no
    /// config file
    #[arg(long, value_name = "FILE")]
    from: Option<String>,
}

pub(crate) async fn run(config: &ConfigFile, options: &SearchOptions) -> anyhow::Result<Exit> {
    if options.paths {
        return paths::run(config, options.from.as_deref(), options.json).await;
    }
    if options.missing {
        return missing::run(config, options.from.is_some(), options.json).await;
    }
    let query = options.text.join(" ");
    if let (None, Some(error)) = (&options.test, query_error(&query)) {
        bail!(error);
    }
    let registry = match &options.from {
        Some(from) => adhoc::source_entry(from, None)?.load("sources"),
        None => Registry::load(&config.path()?),
    };
    let registry = registry.into_valid()?;
    let cases = options
        .test
        .as_ref()
        .map(|file| load_cases(file.as_deref(), &registry));
    let cases = cases.transpose()?;

    let prober = registry.prober(&Prober::new(CallBudget::default()));
    let stop = signals::stop_command()?;
    let progress = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    let searching = async {
        progress.enable_steady_tick(Duration::from_millis(100));
        progress.set_message("listing skills");
        let (searcher, mut warnings) = prepare(&registry, &prober).await;
        progress.set_message("searching");
        let top = options.top.into();
        if let Some(cases) = &cases {
            let run = searcher.run_tests(cases, top).await;
            progress.finish_and_clear();
            warnings.extend(run.warning());
            return test_report::report(&run, &warnings, options);
        }
        let compared = searcher.compare(&query).await;
        let request = SearchRequest {
            query: &query,
            top,
            similarities: compared.as_ref().ok().and_then(Option::as_ref),
        };
        let index = searcher.index();
        let with_health = match options.from {
            Some(_) => None,
            None => search_with_daemon(config, index, request).await,
        };
        let has_health = with_health.is_some();
        let mut answer =
            with_health.unwrap_or_else(|| index.search(request, |_| SkillHealth::default()));
        answer.warnings.extend(compared.err());
        progress.finish_and_clear();
        answer.warnings.append(&mut warnings);
        print_answer(&query, &answer, options.json, has_health)?;
        Ok(Exit::Success)
    };
    let finished = stop.run_until_cancelled(searching).await;
    prober.close().await;
    finished.unwrap_or(Ok(Exit::Inconclusive))
}

fn load_cases(file: Option<&Path>, registry: &Registry) -> anyhow::Result<Vec<RoutingCase>> {
    let Some(file) = file else {
        registry.settings.require("search.tests")?;
        if registry.routing_tests.is_empty() {
            bail!("name a file after --test, or under `search.tests` in the config");
        }
        return Ok(registry.routing_tests.to_vec());
    };
    let mut problems = Problems::default();
    let cases = read_routing_tests(file, &mut problems);
    InvalidConfig::check(&problems)?;
    Ok(cases)
}

/// Lists the sources and indexes the skills. There is a warning for each source that failed.
async fn prepare(registry: &Registry, prober: &Prober) -> (Searcher, Vec<String>) {
    let found = registry
        .discover_targets(prober, &[])
        .await
        .unwrap_or_default();
    let (mut documents, mut warnings) = (Vec::new(), found.warnings);
    for target in &found.targets {
        match target {
            ProbeTarget::Skill(skill, _) if search::is_offered(skill) => {
                documents.push(SearchDocument::of(skill, &prober.redactor));
            }
            ProbeTarget::KnownResult(plan, observation)
                if matches!(plan.role, PlanRole::Listing { .. }) =>
            {
                let result = ProbeResult::new(&plan.id, observation);
                if result.outcome != Outcome::Pass {
                    warnings.push(format!(
                        "the skills of `{}` could not all be searched: {}",
                        plan.id, result.message
                    ));
                }
            }
            _ => {}
        }
    }
    let index = Arc::new(SearchIndex::build(documents));
    let cache_folder = disk::user_cache_folder();
    let embedder = Embedder::new(
        &registry.settings,
        prober.http.clone(),
        cache_folder.as_deref(),
    );
    (
        Searcher::start(index, embedder).waiting_for_vectors(),
        warnings,
    )
}

/// The answer with the health of its skills, if a daemon runs with this config.
async fn search_with_daemon(
    config: &ConfigFile,
    index: &SearchIndex,
    request: SearchRequest<'_>,
) -> Option<SearchAnswer> {
    let state_dir = &config.state_dir().ok()?;
    let records_of = |ids| async move {
        match control::ask(state_dir, &ControlRequest::Records(ids))
            .await
            .ok()?
        {
            ControlResponse::Records(skills) => {
                Some(skills.into_iter().map(|it| it.record).collect())
            }
            _ => None,
        }
    };
    let searching = index.search_asking(request, MAX_RECORDS_PER_QUERY, records_of);
    tokio::time::timeout(HEALTH_WAIT, searching).await.ok()?
}

fn print_warnings(warnings: &[String]) {
    for warning in warnings {
        eprintln!("{} {warning}", paint(style::WARNING, "warning:"));
    }
}

fn print_answer(
    query: &str,
    answer: &SearchAnswer,
    as_json: bool,
    has_health: bool,
) -> anyhow::Result<()> {
    print_warnings(&answer.warnings);
    if as_json {
        return print_json(&answer.to_json(query));
    }
    if let Some(caution) = answer.caution() {
        println!("{}", paint(style::WARNING, caution));
    }
    let rows = answer.matches.iter().map(|found| {
        [
            paint(style::STRONG, &found.skill),
            format!("{:.2}", found.score),
            style::status(found.status),
            one_line(&found.description, MAX_DESCRIPTION_CHARS),
        ]
    });
    if answer.matches.is_empty() {
        return Ok(());
    } else if has_health {
        println!(
            "{}",
            style::table(["SKILL", ">SCORE", "STATUS", "DESCRIPTION"], rows)
        );
    } else {
        let rows = rows.map(|[skill, score, _, description]| [skill, score, description]);
        println!("{}", style::table(["SKILL", ">SCORE", "DESCRIPTION"], rows));
    }
    let others = &answer.left_out[usize::from(answer.best_left_out)..];
    if !others.is_empty() {
        let names: Vec<_> = others.iter().map(|it| &*it.skill).collect();
        println!("Left out as faulty: {}", names.join(", "));
    }
    Ok(())
}
