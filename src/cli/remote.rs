//! What the commands that talk to a running daemon have in common.
//!
//! The socket and its protocol belong to `control`.

use anstream::println;
use anyhow::{anyhow, bail};

use super::config_file::ConfigFile;
use super::exit::Exit;
use super::style::{self, paint};
use crate::control::{self, CommandOutcome, ControlRequest, ControlResponse, SkillListItem};
use crate::registry::LabelFilter;

/// Sends a request to the daemon that runs with this config.
pub(crate) async fn ask(
    config: &ConfigFile,
    request: &ControlRequest,
) -> anyhow::Result<ControlResponse> {
    control::ask(&config.state_dir()?, request).await
}

/// Asks the daemon to change something, and prints a line for each item that the request named.
pub(crate) async fn apply(config: &ConfigFile, request: &ControlRequest) -> anyhow::Result<Exit> {
    let ControlResponse::Done(items) = ask(config, request).await? else {
        bail!(unexpected_answer());
    };
    let mut exit = Exit::Success;
    for CommandOutcome { is_done, message } in items {
        if is_done {
            println!("{} {message}", paint(style::GOOD, '✓'));
        } else {
            println!("{} {message}", paint(style::BAD, '✗'));
            exit = Exit::Failed;
        }
    }
    Ok(exit)
}

/// Fails with a hint if `filter` names a server or a tag that none of the daemon's `skills` has.
pub(crate) fn check_filter<'a>(
    filter: &LabelFilter,
    skills: impl Iterator<Item = &'a SkillListItem> + Clone,
) -> anyhow::Result<()> {
    let servers = skills.clone().filter_map(|listed| listed.server.as_deref());
    let tags = skills.flat_map(|listed| &listed.tags).map(String::as_str);
    let checked = filter.servers.check(servers).and(filter.tags.check(tags));
    checked.map_err(|why| anyhow!(why))
}

/// The error for an answer of the wrong kind for its request.
pub(crate) fn unexpected_answer() -> anyhow::Error {
    anyhow!(
        "the daemon sent an unexpected answer; if skillwatch was upgraded since the daemon \
         started, restart the daemon"
    )
}
