//! Sends requests: keeps connections alive where that is safe, and follows redirects without leaking credentials.

use std::cell::Cell;
use std::sync::Arc;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::{Client, Method, Response, redirect};
use tokio::sync::OnceCell;
use tower::util::MapRequestLayer;
use url::{Host, Position, Url};

use crate::check::{Fault, Redactor};
use crate::spec::OAuth;
use crate::wire::Reason;

const MOST_REDIRECTS: usize = 10;

tokio::task_local! {
    /// Whether the request under way had to open a connection.
    static CONNECTED: Cell<bool>;
}

#[derive(Clone, Debug)]
pub struct Outgoing {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<String>,
    /// Sending it twice does no harm.
    pub is_repeatable: bool,
    pub follows_redirects: bool,
    pub oauth: Option<Arc<OAuth>>,
}

/// Building a client reads every root certificate, so each is built once, when first needed.
#[derive(Default)]
pub struct Sender([[OnceCell<Client>; 2]; 2]);

impl Sender {
    pub async fn send(&self, mut request: Outgoing, redactor: &Redactor) -> Result<Response, Fault> {
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send_once(&request).await?;
            let status = response.status().as_u16();
            let location = super::header(&response, &LOCATION).and_then(|location| request.url.join(location).ok());
            let Some(next) = location.filter(|_| request.follows_redirects && matches!(status, 301..=303 | 307 | 308))
            else {
                return Ok(response);
            };
            if status == 303 && request.method != Method::HEAD || status < 303 && request.method == Method::POST {
                (request.method, request.body) = (Method::GET, None);
                request.headers.remove(CONTENT_TYPE);
            }
            if is_same_party(&request.url, &next) {
                request.url = with_credentials_of(&request.url, next);
                continue;
            }
            let carried = [&next[Position::BeforePath..], request.body.as_deref().unwrap_or_default()];
            if carried.iter().any(|text| redactor.finds_secret_in(text)) {
                let (from, to) = (host_of(&request.url), host_of(&next));
                return Err(Fault::ours(format!(
                    "{from} redirects to {to}, which would be sent a secret; if you trust it, put it in `url`"
                )));
            }
            let kept = [ACCEPT, CONTENT_TYPE]
                .into_iter()
                .filter_map(|name| Some((name.clone(), request.headers.remove(name)?)));
            (request.headers, request.url) = (kept.collect(), next);
        }
        Err(Fault::new(
            Reason::Error,
            format!("a redirect loop at {}: over {MOST_REDIRECTS} redirects", host_of(&request.url)),
        ))
    }

    /// A server may close an idle connection just as it is reused, which is no fault of its own. A repeatable request
    /// is then sent again. Any other gets a new connection from the start, and so is never sent twice.
    async fn send_once(&self, request: &Outgoing) -> Result<Response, Fault> {
        let send = async |is_pooled| {
            let client = self.client(&request.url, is_pooled).await?;
            let mut builder =
                client.request(request.method.clone(), request.url.clone()).headers(request.headers.clone());
            if let Some(body) = &request.body {
                builder = builder.body(body.clone());
            }
            Ok::<_, Fault>(
                CONNECTED.scope(Cell::new(false), async { (builder.send().await, CONNECTED.with(Cell::get)) }).await,
            )
        };
        let result = match send(request.is_repeatable).await? {
            (Err(_), false) if request.is_repeatable => send(false).await?.0,
            (result, _) => result,
        };
        result.map_err(|error| {
            let what = if error.is_connect() { "cannot connect to" } else { "no answer from" };
            Fault::unreachable(&format!("{what} {}", host_of(&request.url)), &error.without_url())
        })
    }

    pub async fn client(&self, url: &Url, is_pooled: bool) -> Result<&Client, Fault> {
        let is_local = match url.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => false,
        };
        let build = move || {
            let note_connect = |destination| {
                let _ = CONNECTED.try_with(|connected| connected.set(true));
                destination
            };
            let builder = Client::builder()
                .user_agent(concat!("skillwatch/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .retry(reqwest::retry::never())
                .pool_max_idle_per_host(if is_pooled { 64 } else { 0 })
                .connector_layer(MapRequestLayer::new(note_connect));
            // A proxy's loopback is not ours.
            if is_local { builder.no_proxy() } else { builder }.build().map_err(|error| error.to_string())
        };
        let init = async || tokio::task::spawn_blocking(build).await.unwrap_or_else(|error| Err(error.to_string()));
        let client = self.0[usize::from(is_local)][usize::from(is_pooled)].get_or_try_init(init).await;
        client.map_err(|error| Fault::ours(format!("cannot set up HTTP: {error}")))
    }
}

/// The same origin, or its own upgrade to HTTPS.
fn is_same_party(from: &Url, to: &Url) -> bool {
    let is_upgrade = to.scheme() == "https" && from.host() == to.host() && from.port().is_none() && to.port().is_none();
    from.origin() == to.origin() || is_upgrade
}

fn with_credentials_of(from: &Url, mut to: Url) -> Url {
    if to.username().is_empty() {
        let _ = to.set_username(from.username()).and(to.set_password(from.password()));
    }
    to
}

/// The host and port: all of a URL that is safe to show.
pub fn host_of(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}
