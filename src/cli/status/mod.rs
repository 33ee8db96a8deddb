//! `skillwatch status`: prints the running daemon's view of all skills, or of one.
//!
//! `overview` lays out the first and `detail` the second. They only format what the daemon sends,
//! and work out no status themselves.

mod detail;
mod format;
mod overview;

use anyhow::bail;
use clap::Args;
use serde_json::json;

pub(crate) use self::detail::event_row;
pub(crate) use self::overview::skill_table;
use super::config_file::ConfigFile;
use super::exit::Exit;
use super::list_options::ListOptions;
use super::style::print_json;
use super::{folding, remote};
use crate::control::{ControlRequest, ControlResponse};
use crate::wire::Record;

const STATUS_WORDS: [&str; 4] = ["faulty", "degraded", "normal", "unknown"];

#[derive(Args)]
pub(crate) struct StatusOptions {
    /// Show this one skill in detail
    #[arg(conflicts_with_all = ["status", "server", "tag"])]
    skill: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    list: ListOptions,
}

/// Succeeds whenever the daemon answers, even if skills are faulty.
pub(crate) async fn run(config: &ConfigFile, options: &StatusOptions) -> anyhow::Result<Exit> {
    let list = &options.list;
    let statuses = list.statuses(&STATUS_WORDS)?;
    let is_shown = |record: &Record| {
        statuses.admits([&*record.status.to_string()])
            && (folding::needs_attention(format::as_outcome(record)) || !list.is_attention_only())
    };
    let request = match &options.skill {
        Some(skill) => ControlRequest::Skill(skill.clone()),
        None => ControlRequest::Overview,
    };
    match remote::ask(config, &request).await? {
        ControlResponse::Overview(mut overview) => {
            let filter = list.label_filter();
            remote::check_filter(&filter, overview.skills.iter())?;
            let is_watching = !overview.skills.is_empty();
            let skills = &mut overview.skills;
            skills.retain(|listed| filter.admits(listed.server.as_deref(), &listed.tags));
            let chosen: Vec<_> = skills.iter().map(|listed| listed.record.status).collect();
            skills.retain(|listed| is_shown(&listed.record));
            if options.json {
                print_json(&overview)?;
            } else {
                overview::print(&overview, is_watching.then_some(&chosen), list);
            }
        }
        ControlResponse::Skill(report) => {
            let shown = is_shown(&report.record).then_some(report);
            if options.json {
                print_json(&json!({"skills": shown.as_slice()}))?;
            } else if let Some(report) = shown {
                detail::print(&report);
            }
        }
        _ => bail!(remote::unexpected_answer()),
    }
    Ok(Exit::Success)
}
