//! An MCP server in front of the user's tools, which keeps an agent away from the broken ones.
//!
//! Each module uses only those above it:
//!
//! - `caller`: the client behind one request, and how to ask it something.
//! - `upstream`: the MCP servers, and each client's sessions with them.
//! - `calls`: the arguments and the result of one call, and skills that are not MCP tools.
//! - `config_key`: the name under which the next two keep their files.
//! - `path_store`: the file of learned paths.
//! - `miss_file`: where the searches that found nothing are kept.
//! - `tools`: which tools are offered or found, and where a call goes.
//! - `relay`: answers clients, and passes on all that is not about tools.
//! - `loops` and `reload`: keep the gateway from being its own server, and follow the user's files.
//!
//! `install` stands apart, and puts the gateway into a client's config.
//!
//! The gateway is a router like any other. It knows of a daemon only through `client`.

mod caller;
mod calls;
mod config_key;
pub(crate) mod install;
mod loops;
mod miss_file;
mod path_store;
mod relay;
mod reload;
mod tools;
mod upstream;

use std::net::SocketAddr;

use anyhow::{Context, bail};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub(crate) use self::miss_file::MissFile;
pub(crate) use self::path_store::PathStore;
use self::relay::Relay;
pub(crate) use self::reload::ConfigLoader;
use self::reload::Reloader;
use self::tools::Tools;
use self::upstream::Upstreams;
use crate::config::{GatewaySettings, Settings};

/// Holds the token for HTTP if the config has none, or there is no config.
const TOKEN_VARIABLE: &str = "SKILLWATCH_GATEWAY_TOKEN";

/// Serves on `listen`, or else on stdio, until the client leaves or `stop` is cancelled.
pub(crate) async fn run(
    load: ConfigLoader,
    paths: PathStore,
    listen: Option<SocketAddr>,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    loops::check_not_nested()?;
    let hangups = signal(SignalKind::hangup())?;
    let registry = reload::checked(load(None), None)?;

    let mut http = None;
    let mut own_address = None;
    if let Some(address) = listen {
        let token = http_token(&registry.settings)?;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; give --listen a free port"))?;
        own_address = Some(listener.local_addr()?);
        http = Some((listener, token));
    }

    let reloader = Reloader::new(load, registry, own_address);
    let config = reloader.current();
    let upstreams = Upstreams::start(&config.registry, config.prober.http.clone());
    let settings = config.registry.settings.gateway.clone();
    let (tools, upkeep) = Tools::start(config, upstreams.clone(), paths, router_name(own_address))?;
    let relay = Relay {
        tools: tools.clone(),
        upstreams: upstreams.clone(),
        settings,
    };
    if let Some(address) = own_address {
        tracing::info!("the gateway is at http://{address}/mcp");
    }
    let serving = async {
        match http {
            Some((listener, token)) => relay.serve_http(listener, token, stop).await,
            None => relay.serve_stdio(stop).await,
        }
    };

    // These are tasks, so that they are not polled each time that a request arrives.
    let mut upkeep = tokio::spawn(upkeep);
    let reloading = tokio::spawn(reloader.run(hangups, tools.clone(), upstreams.clone()));
    let releasing = tokio::spawn(crate::memory::release_periodically());
    let result = tokio::select! {
        result = serving => result,
        ended = &mut upkeep => Err(ended.unwrap_or_else(anyhow::Error::from)),
    };
    upkeep.abort();
    reloading.abort();
    releasing.abort();
    tokio::join!(tools.close(), upstreams.close());
    result
}

fn http_token(settings: &Settings) -> anyhow::Result<String> {
    settings.require("gateway.token")?;
    let configured = settings.gateway.token.clone();
    let token = configured.or_else(|| std::env::var(TOKEN_VARIABLE).ok());
    let Some(token) = token.filter(|token| !token.is_empty()) else {
        bail!(
            "--listen needs a token, or any program that reaches the port could call your tools; \
             make one with `openssl rand -hex 16`, and set {TOKEN_VARIABLE} to it, or add \
             `gateway: {{token: \"${{GATEWAY_TOKEN}}\"}}` to the config"
        );
    };
    match GatewaySettings::token_error(&token) {
        Some(message) => bail!("the gateway's {message}"),
        None => Ok(token),
    }
}

/// The name under which a daemon shows this gateway's reports.
fn router_name(address: Option<SocketAddr>) -> String {
    let system = rustix::system::uname();
    let host = system.nodename().to_string_lossy();
    match address {
        Some(address) => format!("gateway@{host}:{}", address.port()),
        None => format!("gateway@{host}"),
    }
}
