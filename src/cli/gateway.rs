//! `skillwatch gateway`: works out which files the gateway reads, and runs it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};

use super::adhoc::source_entry;
use super::config_file::ConfigFile;
use super::exit::Exit;
use super::gateway_install::{InstallOptions, install, uninstall};
use super::signals;
use crate::gateway::{self, ConfigLoader, PathStore};
use crate::registry::{FileSnapshot, Registry};

#[derive(Args)]
pub(crate) struct GatewayOptions {
    /// Serve streamable HTTP at /mcp on this address or loopback port, in place of stdio
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    /// Serve the servers in this MCP client config; a config is then read only if --config names it
    #[arg(long, value_name = "FILE")]
    from: Option<String>,
    #[command(subcommand)]
    action: Option<GatewayAction>,
}

#[derive(Subcommand)]
enum GatewayAction {
    /// Put the gateway in front of the servers of an MCP client's config
    Install(InstallOptions),
    /// Put those servers back, and keep the edits that were made since
    Uninstall(InstallOptions),
}

impl GatewayOptions {
    /// Whether the gateway is to run, as opposed to being installed.
    pub(crate) fn serves(&self) -> bool {
        self.action.is_none()
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text);
    match port.parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text
            .parse()
            .map_err(|_| "write an IP address and a port, like 127.0.0.1:9471"),
    }
}

pub(crate) async fn run(config: &ConfigFile, options: &GatewayOptions) -> anyhow::Result<Exit> {
    if let Some(action) = &options.action {
        if options.listen.is_some() || options.from.is_some() {
            bail!("--listen and --from do not go with `install` or `uninstall`");
        }
        return match action {
            GatewayAction::Install(options) => install(config, options).await,
            GatewayAction::Uninstall(options) => uninstall(config, options).await,
        };
    }
    let load = loader(config, options.from.as_deref())?;
    let paths = path_store(config, options.from.as_deref())?;
    gateway::run(load, paths, options.listen, signals::stop_daemon()?).await?;
    Ok(Exit::Success)
}

/// Where a gateway that is started with these options keeps the paths that it learns.
pub(super) fn path_store(config: &ConfigFile, from: Option<&str>) -> anyhow::Result<PathStore> {
    Ok(match (from, config.given()) {
        (Some(from), None) => PathStore::of(Path::new(from)),
        _ => PathStore::of(&config.path()?),
    })
}

/// A client starts the gateway in any folder. So with `from`, a skillwatch.yaml that happens to be
/// there is not read, as it could name programs to run.
pub(super) fn loader(config: &ConfigFile, from: Option<&str>) -> anyhow::Result<ConfigLoader> {
    let (path, first) = match (from, config.given()) {
        (None, _) => {
            let path = config.find().context(
                "there is no skillwatch.yaml here or in /etc/skillwatch; name one with --config, \
                 or serve the servers of an MCP client's config with --from FILE",
            )?;
            (path, FileSnapshot::default())
        }
        (Some(from), None) => {
            let entry = source_entry(from, None)?;
            return Ok(Box::new(move |_| entry.load("sources")));
        }
        (Some(from), Some(path)) => {
            if source_entry(from, None)?.settings["mcp_config"].is_null() {
                bail!(
                    "with a config, --from takes an MCP client's config; add {from} to `sources`"
                );
            }
            (path.to_owned(), FileSnapshot::importing(Path::new(from)))
        }
    };
    Ok(Box::new(move |previous| {
        Registry::load_after(&path, previous.unwrap_or(&first))
    }))
}
