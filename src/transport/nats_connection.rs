//! Turns the `nats` settings into addresses, credentials and TLS options, for the daemon and the
//! commands alike. It knows nothing of JetStream, or of what a connection is used for.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use async_nats::{Client, ConnectError, ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use tokio::sync::Mutex;

use crate::client::PING_EVERY;
use crate::config::{NatsSettings, Settings};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const EXPLANATION_PAUSE: Duration = Duration::from_secs(5);
const RECONNECT_DELAY_STEP: Duration = Duration::from_millis(100);
const MAX_RECONNECT_DELAY_STEPS: usize = 10;

/// The URLs at which routers connect, joined by commas. They hold no credentials.
pub(crate) fn address(nats: &NatsSettings) -> String {
    let mut urls = Vec::new();
    for server in servers(nats) {
        let port = server.port();
        let url = server.into_inner();
        let host = url.host_str().unwrap_or_default();
        // A proxy in front of a WebSocket port may route by the path.
        let path = url.path().trim_end_matches('/');
        urls.push(format!("{}://{host}:{port}{path}", url.scheme()));
    }
    urls.join(",")
}

/// The servers of `nats.url`, or else the private server.
pub(crate) fn servers(nats: &NatsSettings) -> Vec<ServerAddr> {
    let private = [format!("nats://127.0.0.1:{}", nats.port)];
    let urls = if nats.is_private() {
        &private[..]
    } else {
        &nats.url
    };
    urls.iter().filter_map(|url| url.parse().ok()).collect()
}

/// The options for a client with the configured login. On the private server, that client has no
/// more rights than any other on this machine.
pub(crate) async fn options(settings: &Settings) -> anyhow::Result<ConnectOptions> {
    settings.require("nats")?;
    let nats = &settings.nats;
    let mut options = with_login(with_timing(ConnectOptions::new()), nats).name("skillwatch");

    // A file that cannot be read is reported now and by its name, and not as a failed connection.
    let files = [
        &nats.creds_file,
        &nats.ca_file,
        &nats.cert_file,
        &nats.key_file,
    ];
    for file in files.into_iter().flatten() {
        std::fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
    }
    if let Some(file) = &nats.creds_file {
        options = options
            .credentials_file(file)
            .await
            .with_context(|| format!("{} is not a NATS creds file", file.display()))?;
    }
    if let Some(file) = &nats.ca_file {
        options = options
            .add_root_certificates(file.clone())
            .require_tls(true);
    }
    if let (Some(cert), Some(key)) = (&nats.cert_file, &nats.key_file) {
        options = options
            .add_client_certificate(cert.clone(), key.clone())
            .require_tls(true);
    }
    Ok(options)
}

/// Sets how soon a server that is gone is noticed, and tried again.
pub(super) fn with_timing(options: ConnectOptions) -> ConnectOptions {
    options
        .connection_timeout(CONNECT_TIMEOUT)
        .ping_interval(PING_EVERY)
        .reconnect_delay_callback(reconnect_delay)
}

/// Connects with [`options`], and fails at once if the server is not there.
pub(crate) async fn connect(settings: &Settings) -> anyhow::Result<Client> {
    connect_with(options(settings).await?, &settings.nats).await
}

pub(super) async fn connect_with(
    options: ConnectOptions,
    nats: &NatsSettings,
) -> anyhow::Result<Client> {
    let connected = options.connect(servers(nats)).await;
    connected.map_err(|error| {
        let error = with_advice(&error);
        anyhow!("cannot connect to NATS at {}: {error}", address(nats))
    })
}

/// Finds out why a client that keeps trying cannot connect. async-nats tells its callback only the
/// kind of a failure, and "IO error" stands for anything from a closed port to a bad certificate.
pub(crate) struct FailureExplainer {
    settings: Arc<Settings>,
    /// It is held during an attempt, and for a pause after it.
    turn: Arc<Mutex<()>>,
}

impl FailureExplainer {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            settings: Arc::new(settings.clone()),
            turn: Arc::default(),
        }
    }

    /// Makes one attempt of its own in the background, unless it just has, and reports its error.
    pub(crate) fn explain(&self, report: impl FnOnce(String) + Send + 'static) {
        let Ok(turn) = self.turn.clone().try_lock_owned() else {
            return;
        };
        let settings = self.settings.clone();
        tokio::spawn(async move {
            if let Ok(options) = options(&settings).await
                && let Err(error) = options.connect(servers(&settings.nats)).await
            {
                report(format!("cannot connect: {}", with_advice(&error)));
            }
            tokio::time::sleep(EXPLANATION_PAUSE).await;
            drop(turn);
        });
    }
}

/// A failure to connect, with the setting that is the likely cause.
fn with_advice(error: &ConnectError) -> String {
    let error = error.to_string();
    let lowercase = error.to_lowercase();
    let advice = if lowercase.contains("certificate") {
        "check `nats.ca_file`, and `nats.cert_file` if the server asks for one"
    } else if lowercase.contains("authorization") {
        "check `nats.token`, `nats.user` and `nats.password`, or `nats.creds_file`"
    } else if lowercase.contains("refused") {
        "is the server running there?"
    } else {
        "check `nats.url`: a WebSocket port takes ws:// or wss://, and any other nats:// or tls://"
    };
    format!("{error}; {advice}")
}

/// A linear backoff, in which the first attempt does not wait.
fn reconnect_delay(attempt: usize) -> Duration {
    let steps = attempt.saturating_sub(1).min(MAX_RECONNECT_DELAY_STEPS);
    RECONNECT_DELAY_STEP * steps as u32
}

struct NatsUser {
    name: String,
    password: Option<String>,
}

/// Adds a user with a password if there is one, or else a token. As in NATS's own URLs, a user
/// without a password is a token.
fn with_login(options: ConnectOptions, nats: &NatsSettings) -> ConnectOptions {
    let user = match &nats.user {
        Some(name) => Some(NatsUser {
            name: name.clone(),
            password: nats.password.clone(),
        }),
        None => servers(nats).iter().find_map(user_in_url),
    };
    match (user, &nats.token) {
        (
            Some(NatsUser {
                name,
                password: Some(password),
            }),
            _,
        ) => options.user_and_password(name, password),
        (_, Some(token)) => options.token(token.clone()),
        (Some(user), None) => options.token(user.name),
        (None, None) => options,
    }
}

fn user_in_url(server: &ServerAddr) -> Option<NatsUser> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some(NatsUser {
        name: decode(server.username()?),
        password: server.password().map(decode),
    })
}
