//! Keeps the gateway from being one of its own servers.
//!
//! After `gateway install`, a client's config names the gateway, and the gateway may read that
//! config. Entries that plainly lead back are left out. One that does so through a wrapper is caught
//! by a variable that each server's process inherits.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::bail;
use url::{Host, Url};

use crate::config::{McpEndpoint, SourceOrigin};
use crate::registry::Registry;
use crate::sync::lock;

/// Set for every server that a gateway starts.
const NESTING_VARIABLE: &str = "SKILLWATCH_IN_GATEWAY";

/// The servers that were logged as being this gateway, which every reload finds again.
static LOGGED_LOOPS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Fails if a gateway has started this process.
pub(super) fn check_not_nested() -> anyhow::Result<()> {
    if std::env::var_os(NESTING_VARIABLE).is_some_and(|value| !value.is_empty()) {
        bail!(
            "a gateway has started this gateway as one of its servers, which would never end; \
             remove that server from its config"
        );
    }
    Ok(())
}

/// `registry` without the servers that are this gateway, and with the others marked as its children.
pub(super) fn without_loops(mut registry: Registry, own_address: Option<SocketAddr>) -> Registry {
    let own_program = std::env::current_exe().unwrap_or_default();
    let is_own = |url: &str| own_address.is_some_and(|address| is_at_address(url, address));
    registry.sources.retain_mut(|source| {
        let is_loop = match &mut Arc::make_mut(source).origin {
            Ok(SourceOrigin::Server(McpEndpoint::Stdio(command))) => {
                command.env.insert(NESTING_VARIABLE.into(), "1".into());
                // A bridge such as mcp-remote takes the URL as an argument.
                runs_gateway(&command.argv, &own_program)
                    || command.argv.iter().any(|word| is_own(word))
            }
            Ok(SourceOrigin::Server(McpEndpoint::Http(call))) => is_own(&call.url),
            _ => false,
        };
        if is_loop && lock(&LOGGED_LOOPS).insert(source.name.clone()) {
            tracing::info!("`{}` is the gateway itself, and is left out", source.name);
        }
        !is_loop
    });
    registry
}

fn runs_gateway(argv: &[String], own_program: &Path) -> bool {
    let is_skillwatch = |word: &String| {
        let path = Path::new(word);
        path == own_program || path.file_name().is_some_and(|name| name == "skillwatch")
    };
    argv.first().is_some_and(is_skillwatch) && argv.iter().any(|word| word == "gateway")
}

fn is_at_address(url: &str, own: SocketAddr) -> bool {
    let Ok(url) = Url::parse(url) else {
        return false;
    };
    let listens_everywhere = own.ip().is_unspecified();
    let reaches = |ip: IpAddr| {
        ip == own.ip()
            || (listens_everywhere && ip.is_loopback())
            || (ip.is_unspecified() && own.ip().is_loopback())
    };
    let is_own_host = match url.host() {
        Some(Host::Ipv4(ip)) => reaches(ip.into()),
        Some(Host::Ipv6(ip)) => reaches(ip.into()),
        Some(Host::Domain("localhost")) => listens_everywhere || own.ip().is_loopback(),
        Some(Host::Domain(name)) => {
            let system = rustix::system::uname();
            listens_everywhere && name.eq_ignore_ascii_case(&system.nodename().to_string_lossy())
        }
        None => false,
    };
    is_own_host && url.port_or_known_default() == Some(own.port())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_gateway_command_is_a_loop() {
        let runs = |line: &str| {
            let argv: Vec<_> = line.split(' ').map(String::from).collect();
            runs_gateway(&argv, Path::new("/opt/sw"))
        };
        assert!(runs("skillwatch gateway"));
        assert!(runs("/usr/bin/skillwatch -c a.yaml gateway --from b.json"));
        assert!(runs("/opt/sw gateway"));
        assert!(!runs("docker mcp gateway run"));
        assert!(!runs("git-server --repo /src/skillwatch --branch gateway"));
    }

    #[test]
    fn only_our_own_address_is_a_loop() {
        let is_own = |url, own: &str| is_at_address(url, own.parse().unwrap());
        assert!(is_own("http://localhost:9471/mcp", "127.0.0.1:9471"));
        assert!(is_own("http://127.0.0.1:9471/mcp/", "0.0.0.0:9471"));
        assert!(is_own("http://[::1]:9471/mcp", "[::1]:9471"));
        assert!(!is_own("http://127.0.0.1:9472/mcp", "127.0.0.1:9471"));
        assert!(!is_own("http://127.0.0.2:9471/mcp", "127.0.0.1:9471"));
        assert!(!is_own("http://tools.example:9471/mcp", "0.0.0.0:9471"));
    }
}
