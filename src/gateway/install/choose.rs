//! Decides which servers move behind the gateway. One that it could not start or log in to as the
//! client does is left alone.
//!
//! No server is started. One that has a URL is asked for its tools, as nothing else tells whether
//! the client logs in to it.

use std::time::Duration;

use futures_util::future::join_all;
use url::{Host, Url};

use crate::config::import::clients::ClientServer;
use crate::config::{Environment, McpEndpoint, SkillSource, SourceOrigin};
use crate::model::{HttpCall, Verdict};
use crate::probe::{CallBudget, Prober};
use crate::registry::{Registry, fetch_listing};
use crate::wire::Reason;

const LOGIN_CHECK_TIMEOUT: Duration = Duration::from_secs(10);

/// Where a server is after an install.
pub(crate) enum Placement {
    /// With the variables that it needs, and that are not set here.
    Moved(Vec<String>),
    MovedEarlier,
    /// With the reason.
    LeftAlone(String),
}

/// The placement of each of `servers`. `registry` has them as the gateway would.
pub(super) async fn place(
    servers: &[ClientServer],
    is_moved: impl Fn(&ClientServer) -> bool,
    registry: &Registry,
    environment: &Environment<'_>,
) -> Vec<Placement> {
    let prober = registry.prober(&Prober::new(CallBudget::default()));
    let placing = servers.iter().map(async |server| {
        if is_moved(server) {
            return Placement::MovedEarlier;
        }
        match check(server, registry, &prober, environment).await {
            Ok(unset) => Placement::Moved(unset),
            Err(why) => Placement::LeftAlone(registry.redactor.diagnostic(&why)),
        }
    });
    let mut placements = join_all(placing).await;
    prober.close().await;

    // A project's server hides the user's of the same name only while both are on the same side.
    // The second round passes that on from one project, through the user's, to the others.
    for _ in 0..2 {
        for (index, server) in servers.iter().enumerate() {
            let has_staying_namesake = servers.iter().zip(&placements).any(|(other, placement)| {
                other.own_name == server.own_name
                    && other.is_of_project != server.is_of_project
                    && matches!(placement, Placement::LeftAlone(_))
            });
            if has_staying_namesake && matches!(placements[index], Placement::Moved(_)) {
                let why = "it hides, or is hidden by, a server of the same name that stays";
                placements[index] = Placement::LeftAlone(why.into());
            }
        }
    }
    placements
}

/// Gives the variables that the server lacks here, or why it stays.
async fn check(
    server: &ClientServer,
    registry: &Registry,
    prober: &Prober,
    environment: &Environment<'_>,
) -> Result<Vec<String>, String> {
    if let Err(setting) = &server.switches {
        return Err(format!("it is switched off at {setting}"));
    }
    if let Some(why) = server.why_tied_to_client() {
        return Err(why);
    }
    let source = source_of(server, registry)
        .ok_or("skillwatch.yaml switches it off, or has another server of that name")?;
    let needs = server.needs(environment);
    match &source.origin {
        Ok(SourceOrigin::Server(McpEndpoint::Http(call))) if source.helper_line.is_none() => {
            check_login(server, source, call, registry, prober).await?;
        }
        Ok(_) => {}
        // The client may well have the variables that this shell lacks.
        Err(_) if needs.can_start && !needs.unset.is_empty() && !server.has_oauth() => {
            return Ok(needs.unset.into_iter().collect());
        }
        Err(why) => return Err(why.clone()),
    }
    Ok(Vec::new())
}

/// A server whose name another config has taken is called `name.source`.
fn source_of<'a>(server: &ClientServer, registry: &'a Registry) -> Option<&'a SkillSource> {
    let sources = registry.sources.iter().map(|source| &**source);
    let mut own = sources.filter(|source| source.place.file == server.place.file);
    let longer = format!("{}.", server.name);
    let exact = own.clone().find(|source| source.name == server.name);
    // A source with settings in skillwatch.yaml has its place there.
    let with_settings = || {
        let mut overrides = registry.settings.sources.overrides.iter();
        overrides.find(|it| it.source.name == server.name)?;
        let source = registry.sources.iter().find(|it| it.name == server.name)?;
        Some(&**source)
    };
    exact
        .or_else(with_settings)
        .or_else(|| own.find(|source| source.name.starts_with(&longer)))
}

async fn check_login(
    server: &ClientServer,
    source: &SkillSource,
    call: &HttpCall,
    registry: &Registry,
    prober: &Prober,
) -> Result<(), String> {
    let listing = tokio::time::timeout(
        LOGIN_CHECK_TIMEOUT,
        fetch_listing(source, prober, false, None),
    );
    let reason = match listing.await.map(|result| result.observation.verdict) {
        Ok(Verdict::Pass) => return Ok(()),
        Ok(Verdict::Fail(failure)) => failure.reason,
        Ok(Verdict::Skipped(hold)) => hold.reason,
        _ => Reason::Unreachable,
    };
    let is_refused = matches!(
        reason,
        Reason::Auth | Reason::NeedsLogin | Reason::NeedsParams
    );
    if is_refused || server.has_oauth() {
        let command = registry.login_command(source);
        let command = command.unwrap_or_else(|| "skillwatch login".into());
        return Err(format!(
            "it needs a login that the gateway does not have; run `{command}`, and install again"
        ));
    }
    if call.has_credentials() || is_on_this_machine(&call.url) {
        return Ok(());
    }
    Err("it did not list its tools, so it may need the client's login; install again later".into())
}

fn is_on_this_machine(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    })
}
