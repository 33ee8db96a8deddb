//! `skillwatch probe`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Config, Exit, adhoc, junit, print_json, results, stop_signal};
use crate::check::{Outcome, ProbeResult};
use crate::daemon::control::{self, Answer, Request};
use crate::probe::{Budget, Learned, Order, Prober};
use crate::publish::link;
use crate::registry::{Registry, Target};
use crate::spec::Call;

#[derive(Args)]
pub struct Options {
    /// Skills, servers, or patterns with * [default: all]
    #[arg(value_name = "SKILL")]
    skills: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Call one skill with these parameters in place of its own
    #[arg(long, value_name = "JSON", value_parser = parse_params, conflicts_with = "daemon")]
    params: Option<Value>,
    /// Also write a JUnit report, for CI
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Have the running daemon probe, with its own secrets; the result counts
    #[arg(long, conflicts_with = "target")]
    daemon: bool,
    /// Also show parameters, output and fingerprint
    #[arg(short, long)]
    verbose: bool,
    #[command(flatten)]
    adhoc: adhoc::Options,
}

fn parse_params(text: &str) -> Result<Value, String> {
    serde_json::from_str(text)
        .ok()
        .filter(Value::is_object)
        .ok_or_else(|| r#"write a JSON object, like '{"id": "A1"}'"#.to_owned())
}

pub async fn run(config: &Config, options: &Options) -> anyhow::Result<Exit> {
    let started = Instant::now();
    let mut results = if options.daemon {
        match control::ask(&config.state_dir()?, &Request::Probe(options.skills.clone())).await? {
            Answer::Probe(results) => results,
            _ => bail!("the daemon answered something else"),
        }
    } else {
        let registry = options.adhoc.registry()?.map_or_else(|| config.path().map(|path| Registry::load(&path)), Ok)?;
        let registry = options.params.iter().fold(registry.usable()?, Registry::with_secrets_in);
        let mut prober = registry.prober(&Prober::new(Budget::default()));
        let probed = stop_signal()?.run_until_cancelled(probe_here(&registry, &mut prober, options)).await;
        prober.close().await;
        let Some(results) = probed else { return Ok(Exit::Inconclusive) };
        results?
    };
    if !options.verbose {
        results.iter_mut().for_each(|result| result.output = None);
    }
    if options.json {
        print_json(&json!({"results": results}))?;
    } else {
        results::print(&results, options.verbose, started.elapsed());
    }
    if let Some(path) = &options.junit {
        junit::write(path, &results).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let any = |outcome| results.iter().any(|result| result.outcome == outcome);
    Ok(match () {
        () if any(Outcome::Fail) || any(Outcome::Drift) => Exit::Failed,
        () if any(Outcome::Inconclusive) || !any(Outcome::Pass) => Exit::Inconclusive,
        () => Exit::Fine,
    })
}

async fn probe_here(registry: &Registry, prober: &mut Prober, options: &Options) -> anyhow::Result<Vec<ProbeResult>> {
    let progress = progress_bar()?;
    let mut targets = registry.survey(prober, &options.skills).await.map_err(|why| anyhow!(why))?;
    if let Some(params) = &options.params {
        match &mut targets[..] {
            [Target::Skill(skill, _)] => *skill = Arc::new(skill.with_params(params.clone())),
            [Target::Settled(..)] => {}
            _ => bail!("--params is for one skill; name it, as in `skillwatch probe orders --params …`"),
        }
    }
    if targets
        .iter()
        .any(|target| matches!(target, Target::Skill(skill, _) if matches!(skill.call, Some(Call::Nats { .. }))))
    {
        prober.nats = link::connect(&registry.settings).await.map_err(|error| format!("{error:#}"));
    }

    let limits = registry.settings.concurrency;
    let places = |target: &Target| (target.plan().target.clone(), Semaphore::new(limits.per_target.get() as usize));
    let (places, prober): (HashMap<_, _>, &Prober) = (targets.iter().map(places).collect(), prober);
    progress.set_length(targets.len() as u64);
    progress.set_style(ProgressStyle::with_template("{spinner} probing {bar:30} {pos}/{len} {elapsed}")?);
    let probe = async |target: &Target| {
        let observation = match target {
            Target::Settled(_, observation) => observation.clone(),
            Target::Skill(skill, family) => {
                let _place = places[&skill.plan.target].acquire().await;
                prober
                    .probe(Order { skill, family: family.as_deref(), is_demanded: true }, &mut Learned::default())
                    .await
            }
        };
        progress.inc(1);
        ProbeResult::new(&target.plan().id, &observation)
    };
    let mut results: Vec<_> =
        stream::iter(&targets).map(probe).buffer_unordered(limits.total.get() as usize).collect().await;
    results.sort_by(|a, b| a.skill.cmp(&b.skill));
    Ok(results)
}

/// Drawn only on a terminal, and wiped when dropped.
fn progress_bar() -> anyhow::Result<ProgressBar> {
    let progress =
        ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} starting servers {elapsed}")?);
    progress.enable_steady_tick(Duration::from_millis(100));
    Ok(progress.with_finish(indicatif::ProgressFinish::AndClear))
}
