//! The daemon's connection to NATS: it makes the writes that `fleet` asks for, and reports back
//! what the buckets hold.
//!
//! `connection` turns the settings into a client, `streams` creates the buckets and the event
//! stream, `storage` sizes them, and `session` watches and writes them. `private_server` runs a
//! nats-server for a daemon that is given none, and `missing` receives gateways' logs. Nothing here
//! decides what is written or reads a value, and an outage of NATS must not hold up probes or alerts.

mod health;
mod missing;
mod private_server;
mod reads;
mod session;
mod storage;
mod streams;

use std::sync::Arc;

use async_nats::{Client, Event};
use bytes::Bytes;
use tokio::sync::mpsc;

pub(crate) use self::health::NatsLink;
pub(crate) use self::private_server::{PrivateServer, find_nats_server};
use self::session::JetStreamSession;
pub(crate) use self::session::SessionReport;
use crate::check::Redactor;
use crate::config::Settings;
pub(crate) use crate::transport::nats_connection as connection;
use crate::wire::encode_key;

/// It has more tokens than a client's usual inbox, so that a server's permissions can give routers
/// their inboxes without the daemon's.
const INBOX_PREFIX: &str = "_INBOX.skillwatch.daemon";

/// The daemon's two uses of NATS. Only on the private server do they need different logins.
struct NatsClients {
    /// It may write the buckets and publish events.
    for_status: Client,
    /// It calls skills and other daemons.
    for_requests: Client,
}

impl NatsLink {
    /// Connects to NATS as `node`. Returns a client for calling skills and other daemons, and the
    /// session's task, which never ends. It sends to `reports`, and gateways' logs to `miss_logs`.
    ///
    /// A server that is down is no error, as the client keeps trying. Settings that cannot be used
    /// are.
    pub(crate) async fn connect(
        &self,
        settings: &Settings,
        node: &str,
        redactor: Arc<Redactor>,
        private: Option<&PrivateServer>,
        reports: mpsc::Sender<SessionReport>,
        miss_logs: mpsc::Sender<Bytes>,
    ) -> Result<(Client, impl Future<Output = ()> + use<>), String> {
        self.reset(&connection::address(&settings.nats), redactor);
        let clients = match self.connect_clients(settings, private).await {
            Ok(clients) => clients,
            Err(error) => {
                self.report_error(&format!("{error:#}"));
                return Err(format!("skillwatch cannot connect to NATS: {error:#}"));
            }
        };
        let subject = settings.nats.names().missing_subject();
        let listening = missing::listen(clients.for_status.clone(), subject, miss_logs);
        let session = JetStreamSession {
            link: self.clone(),
            client: clients.for_status,
            names: settings.nats.names(),
            node_key: encode_key(node),
            is_private: private.is_some(),
            reports,
        };
        let task = async move {
            tokio::select! {
                () = session.run() => {}
                () = listening => {}
            }
        };
        Ok((clients.for_requests, task))
    }

    async fn connect_clients(
        &self,
        settings: &Settings,
        private: Option<&PrivateServer>,
    ) -> anyhow::Result<NatsClients> {
        let link = self.clone();
        let explainer = connection::FailureExplainer::new(settings);
        let on_event = move |event| {
            match event {
                Event::Disconnected => link.report_error("the connection was lost"),
                Event::ClientError(_) => {
                    let link = link.clone();
                    explainer.explain(move |error| link.report_error(&error));
                }
                Event::ServerError(error) => link.report_error(&error.to_string()),
                _ => {}
            }
            std::future::ready(())
        };
        let options = connection::options(settings)
            .await?
            .event_callback(on_event);
        let servers = connection::servers(&settings.nats);
        if let Some(private) = private {
            return Ok(NatsClients {
                for_status: private.with_daemon_login(options).connect(servers).await?,
                for_requests: connection::connect(settings).await?,
            });
        }
        let client = options
            .custom_inbox_prefix(INBOX_PREFIX)
            .retry_on_initial_connect()
            .connect(servers)
            .await?;
        Ok(NatsClients {
            for_status: client.clone(),
            for_requests: client,
        })
    }
}
