//! `skillwatch search --missing`: what gateways were asked for, and found no skill for.
//!
//! It joins the log of this user's gateways with those that a running daemon has heard. It lists no
//! source, and so starts no server.

use std::path::Path;
use std::sync::Arc;

use anstream::println;
use anyhow::{Context, bail};

use super::print_warnings;
use crate::cli::config_file::{ConfigFile, load_settings};
use crate::cli::exit::Exit;
use crate::cli::remote;
use crate::cli::style::{self, paint, print_json};
use crate::config::Settings;
use crate::control::{self, ControlRequest, ControlResponse};
use crate::gateway::MissFile;
use crate::model::Timestamp;
use crate::search::{MissLog, MissingReport};

/// With `has_from`, a config is read only if the user names one, as by `gateway --from`.
pub(super) async fn run(
    config: &ConfigFile,
    has_from: bool,
    as_json: bool,
) -> anyhow::Result<Exit> {
    let path = config
        .find()
        .filter(|_| !has_from || config.given().is_some());
    let loaded = path.as_deref().map(load_settings).transpose()?;
    let settings = loaded.map(|it| it.settings);
    let keeps_requests = settings.as_ref().is_some_and(|it| it.search.keep_requests);
    let now = chrono::Utc::now().into();

    let mut logs = Vec::new();
    if let Some(settings) = &settings {
        match logs_from_daemon(settings).await {
            Ok(heard) => logs = heard,
            Err(error) => print_warnings(&[format!("only your own gateways count: {error}")]),
        }
    }
    let own = own_log(path.as_deref(), now, keeps_requests)
        .context("cannot use the log of your gateways, under ~/.local/state/skillwatch/missing")?;
    if let Some(own) = own {
        // The daemon's copy of it is never the newer one, as the file is written first.
        logs.retain(|log| log.id != own.id);
        logs.push(own);
    }

    let report = MissingReport::new(now, &logs, keeps_requests);
    if as_json {
        print_json(&report)?;
    } else {
        print_report(&report, path.is_some());
    }
    Ok(Exit::Success)
}

/// It prunes the file too, so that texts go even if no gateway runs after the setting is turned off.
fn own_log(
    config: Option<&Path>,
    now: Timestamp,
    keeps_requests: bool,
) -> std::io::Result<Option<MissLog>> {
    let file = MissFile::of(config)?;
    let prune = || file.update(|log| log.prune(now, keeps_requests));
    file.exists().then(prune).transpose()
}

/// There are none if no daemon runs.
async fn logs_from_daemon(settings: &Settings) -> anyhow::Result<Vec<MissLog>> {
    let state_dir = settings.state_dir()?;
    if !control::is_listening(&state_dir) {
        return Ok(Vec::new());
    }
    match control::ask(&state_dir, &ControlRequest::Missing).await? {
        ControlResponse::Missing { heard, .. } => Ok(Arc::unwrap_or_clone(heard).logs),
        _ => bail!(remote::unexpected_answer()),
    }
}

fn print_report(report: &MissingReport, has_config: bool) {
    println!("{}.", paint(style::STRONG, report.headline()));
    if !report.groups.is_empty() {
        let rows = report.groups.iter().map(|group| {
            let mut requests = group.request.clone();
            for similar in &group.similar {
                requests += &format!("\n  {}", paint(style::FAINT, similar));
            }
            [
                group.count.to_string(),
                group.last_day.to_string(),
                requests,
            ]
        });
        println!("\n{}", style::table([">TIMES", "LAST", "REQUEST"], rows));
        if report.more_groups > 0 {
            println!("and {} more", report.more_groups);
        }
    }
    if report.total > 0 {
        let gateways = report.by_gateway.iter();
        let rows = gateways.map(|it| [it.count.to_string(), it.gateway.clone()]);
        println!("\n{}", style::table([">TIMES", "GATEWAY"], rows));
        let days = report.by_day.iter();
        let rows = days.map(|it| [it.count.to_string(), it.day.to_string()]);
        println!("\n{}", style::table([">TIMES", "DAY (UTC)"], rows));
    }
    if !report.keep_requests {
        let place = if has_config {
            "the config of the gateway, and of any daemon"
        } else {
            "a config, and give that to the gateway and to this command with --config"
        };
        println!(
            "\nThe text of requests is not kept. To see what is asked for, put \
             `search: {{keep_requests: true}}` in {place}."
        );
    }
}
