//! Sends one request over a connection that is kept alive, where that is safe, or over a new one.
//! It follows no redirects and adds no credentials.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use reqwest::tls::TlsInfo;
use reqwest::{Client, ClientBuilder, Response, redirect};
use rustls::ClientConfig;
use tokio::sync::OnceCell;
use tower::util::MapFutureLayer;
use url::{Host, Url};

use super::request::{HttpRequest, host_of};
use super::tls::{self, SystemTrust};
use crate::check::Fault;
use crate::model::{Timestamp, TlsFiles};
use crate::sync::lock;

/// Redirects can name any number of hosts, so the number of pools needs a bound.
const MAX_POOLS: usize = 4096;
const MAX_IDLE_CONNECTIONS_PER_HOST: usize = 64;
/// As many as the gateway calls one server at once by default, or a busy one would keep connecting.
const MAX_WARM_CONNECTIONS_PER_HOST: usize = 256;
/// Servers keep an idle connection for 2 s or more, so one this fresh is not about to be closed.
const MAX_IDLE_BEFORE_WRITE: Duration = Duration::from_secs(1);

// reqwest does not say when it connects, so a layer around its connector records that in these.
tokio::task_local! {
    /// Whether the request under way had to open a connection.
    static OPENED_CONNECTION: Cell<bool>;
    static CONNECT_TIME: Cell<Duration>;
}

/// Runs `call`, and also gives the time that it spent on opening connections that are then kept
/// alive. Only one call in many pays that cost, so as latency it would look like jitter.
pub(crate) async fn with_connect_time<T>(call: impl Future<Output = T>) -> (T, Duration) {
    let measured = async { (call.await, CONNECT_TIME.with(Cell::get)) };
    CONNECT_TIME.scope(Cell::default(), measured).await
}

/// One pool of connections for each host and port, and each set of TLS files used with it.
#[derive(Default)]
pub(crate) struct ConnectionPools {
    /// Requests that may write have pools too, whose connections are dropped when briefly idle.
    has_warm_writes: bool,
    system_trust: OnceCell<SystemTrust>,
    pools: Mutex<HashMap<String, Vec<Pool>>>,
    /// The clients that keep no connection and have no TLS files: for other hosts, and for loopback.
    unpooled: [OnceCell<Client>; 2],
    /// When the certificate that each host presented last expires.
    certificate_expiries: Mutex<HashMap<String, Timestamp>>,
}

/// reqwest has no limit on a connection's age, so the whole client is replaced when it is too old.
struct Pool {
    client: Client,
    tls: Option<Arc<TlsFiles>>,
    is_for_writes: bool,
    created_at: Instant,
}

/// What came of handing a request to reqwest.
struct Exchange {
    result: reqwest::Result<Response>,
    opened_connection: bool,
}

impl ConnectionPools {
    pub(crate) fn with_warm_writes() -> Self {
        Self {
            has_warm_writes: true,
            ..Self::default()
        }
    }

    /// Sends the request, and gives the response whatever its status.
    ///
    /// A server may close an idle connection just as it is reused, which is no fault of its own. A
    /// repeatable request is then sent again. Any other is never sent twice, and so gets a
    /// connection that is new, or was in use a moment ago.
    pub(crate) async fn send(&self, request: &HttpRequest) -> Result<Response, Fault> {
        let tls = request.tls.as_deref();
        let may_reuse = request.is_repeatable || self.has_warm_writes;
        let client = if may_reuse && !request.max_connection_age.is_zero() {
            self.pooled_client(request).await?
        } else {
            self.unpooled_client(&request.url, tls).await?
        };
        let mut sent = exchange(&client, request).await;
        let may_be_stale = sent.result.is_err() && !sent.opened_connection;
        if may_be_stale && request.is_repeatable {
            let client = self.unpooled_client(&request.url, tls).await?;
            sent = exchange(&client, request).await;
        }
        let response = sent.result.map_err(|error| send_fault(request, error))?;
        if sent.opened_connection {
            self.note_certificate(&response);
        }
        Ok(response)
    }

    /// The system's root certificates, which are read when they are first needed.
    pub(crate) async fn system_trust(&self) -> Result<&SystemTrust, Fault> {
        let load = async || {
            tokio::task::spawn_blocking(SystemTrust::load)
                .await
                .map_err(setup_fault)?
                .map_err(setup_fault)
        };
        self.system_trust.get_or_try_init(load).await
    }

    /// When the certificate expires that the host of `url` presented last.
    pub(crate) fn certificate_expiry(&self, url: &Url) -> Option<Timestamp> {
        lock(&self.certificate_expiries).get(host_of(url)).copied()
    }

    fn note_certificate(&self, response: &Response) {
        let tls = response.extensions().get::<TlsInfo>();
        if let Some(expiry) = tls
            .and_then(TlsInfo::peer_certificate)
            .and_then(tls::expiry_of)
        {
            let mut expiries = lock(&self.certificate_expiries);
            if expiries.len() >= MAX_POOLS {
                expiries.clear();
            }
            expiries.insert(host_of(response.url()).to_owned(), expiry);
        }
    }

    /// A client that opens a new connection for each request.
    pub(crate) async fn unpooled_client(
        &self,
        url: &Url,
        tls: Option<&TlsFiles>,
    ) -> Result<Client, Fault> {
        let build = async || {
            let config = self.system_trust().await?.config(tls).await?;
            client_builder(url, config, false)
                .build()
                .map_err(setup_fault)
        };
        // These are boxed so that the future of every request does not pay for their size.
        if tls.is_some() {
            return Box::pin(build()).await;
        }
        let shared = &self.unpooled[usize::from(is_loopback(url))];
        Box::pin(shared.get_or_try_init(build)).await.cloned()
    }

    /// A client whose connections are kept alive, and are all young enough for `request`.
    async fn pooled_client(&self, request: &HttpRequest) -> Result<Client, Fault> {
        let host = host_of(&request.url);
        let is_for_writes = !request.is_repeatable;
        let is_same_kind =
            |pool: &Pool| pool.tls == request.tls && pool.is_for_writes == is_for_writes;
        let is_usable = |pool: &&Pool| {
            is_same_kind(pool) && pool.created_at.elapsed() < request.max_connection_age
        };
        let usable = |pools: &[Pool]| Some(pools.iter().find(is_usable)?.client.clone());
        if let Some(client) = lock(&self.pools).get(host).and_then(|pools| usable(pools)) {
            return Ok(client);
        }
        let tls = request.tls.as_deref();
        let config = Box::pin(self.system_trust().await?.config(tls)).await?;
        let mut builder = client_builder(&request.url, config, true);
        if self.has_warm_writes {
            builder = builder.pool_max_idle_per_host(MAX_WARM_CONNECTIONS_PER_HOST);
        }
        if is_for_writes {
            builder = builder.pool_idle_timeout(MAX_IDLE_BEFORE_WRITE);
        }
        let client = builder.build().map_err(setup_fault)?;
        let mut all_pools = lock(&self.pools);
        if all_pools.len() >= MAX_POOLS && !all_pools.contains_key(host) {
            all_pools.clear();
        }
        let pools = all_pools.entry(host.to_owned()).or_default();
        // Another request may have made one meanwhile.
        if let Some(client) = usable(pools) {
            return Ok(client);
        }
        pools.retain(|pool| !is_same_kind(pool));
        pools.push(Pool {
            client: client.clone(),
            tls: request.tls.clone(),
            is_for_writes,
            created_at: Instant::now(),
        });
        Ok(client)
    }
}

async fn exchange(client: &Client, request: &HttpRequest) -> Exchange {
    let mut builder = client
        .request(request.method.clone(), request.url.clone())
        .headers(request.headers.clone());
    if let Some(body) = &request.body {
        builder = builder.body(body.clone());
    }
    let sending = async {
        Exchange {
            result: builder.send().await,
            opened_connection: OPENED_CONNECTION.with(Cell::get),
        }
    };
    OPENED_CONNECTION.scope(Cell::new(false), sending).await
}

/// The URL is left out of the error, as it may hold a secret.
fn send_fault(request: &HttpRequest, error: reqwest::Error) -> Fault {
    let host = host_of(&request.url);
    let advice = tls::advice_for(&error);
    let fault = if error.is_connect() {
        Fault::unreachable(&format!("cannot connect to {host}"), &error.without_url()).unsent()
    } else {
        Fault::unreachable(&format!("no answer from {host}"), &error.without_url())
    };
    match advice {
        Some(advice) => fault.with_evidence(advice),
        None => fault,
    }
}

fn setup_fault(error: impl Display) -> Fault {
    Fault::inconclusive(format!("cannot set up HTTP: {error}"))
}

fn client_builder(url: &Url, tls_config: ClientConfig, is_pooled: bool) -> ClientBuilder {
    // reqwest clones its connector several times for each request, so one layer does both jobs.
    let watch_connect = move |connect| {
        let _ = OPENED_CONNECTION.try_with(|opened| opened.set(true));
        async move {
            let started = Instant::now();
            let connection = connect.await;
            if is_pooled {
                let _ = CONNECT_TIME.try_with(|time| time.set(time.get() + started.elapsed()));
            }
            connection
        }
    };
    let max_idle = if is_pooled {
        MAX_IDLE_CONNECTIONS_PER_HOST
    } else {
        0
    };
    let mut builder = Client::builder()
        .tls_backend_preconfigured(tls_config)
        .tls_info(true)
        .user_agent(concat!("skillwatch/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .retry(reqwest::retry::never())
        .pool_max_idle_per_host(max_idle)
        .connector_layer(MapFutureLayer::new(watch_connect));
    // Through a proxy, a loopback address would mean the proxy's machine.
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    builder
}

pub(super) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
