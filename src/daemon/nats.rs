//! The daemon's side of NATS, which a reload can restart as one unit.
//!
//! That unit is the private server if there is one, the publishing session, the relay and the
//! reader of routers' reports. This module starts and stops them, and carries batches and events
//! between the session and the node. It does not know what those say.

use async_nats::Client;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Daemon, relay, report_reader};
use crate::config::NatsSettings;
use crate::fleet::WriteBatch;
use crate::publish::{NatsLink, PrivateServer, SessionReport, connection};

/// How many of the session's messages may wait for the loop, and how many it takes at a time.
const MAX_WAITING_MESSAGES: usize = 1024;

/// A task that should end only when it is told to.
struct StoppableTask {
    stop: CancellationToken,
    handle: JoinHandle<()>,
}

impl StoppableTask {
    /// For work that can simply be dropped.
    fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        let stop = CancellationToken::new();
        let token = stop.clone();
        Self::spawn_graceful(
            stop,
            async move { _ = token.run_until_cancelled(work).await },
        )
    }

    /// For work that watches `stop` itself, and ends after it.
    fn spawn_graceful(
        stop: CancellationToken,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        Self {
            stop,
            handle: tokio::spawn(work),
        }
    }
}

/// The tasks that talk to NATS, and the channels to them.
pub(super) struct NatsConnection {
    link: NatsLink,
    /// What the tasks were started with.
    settings: NatsSettings,
    /// False if those settings could not be used.
    has_client: bool,
    /// In the order in which they are stopped.
    tasks: Vec<StoppableTask>,

    from_session: mpsc::Receiver<SessionReport>,
    /// Keeps `from_session` open while there is no session.
    session_sender: mpsc::Sender<SessionReport>,
    /// Taken from `from_session`, and not yet passed to the node.
    received: Vec<SessionReport>,
    /// Where the batches for the current session go.
    to_session: Option<mpsc::Sender<WriteBatch>>,
    /// They are dropped once everything has reached NATS.
    waiters: Vec<oneshot::Sender<()>>,
}

impl NatsConnection {
    /// Nothing runs until [`Daemon::connect`].
    pub(crate) fn new() -> Self {
        let (session_sender, from_session) = mpsc::channel(MAX_WAITING_MESSAGES);
        Self {
            link: NatsLink::default(),
            settings: NatsSettings::default(),
            has_client: false,
            tasks: Vec::new(),
            from_session,
            session_sender,
            received: Vec::new(),
            to_session: None,
            waiters: Vec::new(),
        }
    }

    /// How the connection is doing.
    pub(crate) fn link(&self) -> &NatsLink {
        &self.link
    }

    /// Waits for messages from the session, for [`Daemon::pass_on_nats_events`]. It is cancel safe.
    pub(crate) async fn receive(&mut self) {
        self.from_session
            .recv_many(&mut self.received, MAX_WAITING_MESSAGES)
            .await;
    }

    pub(crate) fn publish(&self, batch: WriteBatch) {
        if let Some(session) = &self.to_session {
            // If that session has ended, the next one begins with all of this unwritten.
            let _ = session.try_send(batch);
        }
    }

    /// Gives a future that ends at the next [`NatsConnection::release_waiters`].
    pub(crate) fn add_waiter(&mut self) -> oneshot::Receiver<()> {
        let (waiter, released) = oneshot::channel();
        self.waiters.retain(|waiter| !waiter.is_closed());
        self.waiters.push(waiter);
        released
    }

    /// Everything so far has reached NATS.
    pub(crate) fn release_waiters(&mut self) {
        self.waiters.clear();
    }

    /// Whether these settings call for a new connection. A credentials file is read only on
    /// connecting, so with one a reload always does, in case it was rotated.
    pub(crate) fn is_outdated_by(&self, settings: &NatsSettings) -> bool {
        self.differs_from(settings) || !self.has_client || self.settings.creds_file.is_some()
    }

    /// Whether the connection was made with other settings than these.
    pub(crate) fn differs_from(&self, settings: &NatsSettings) -> bool {
        self.settings != *settings
    }

    /// Whether these settings lead to the same buckets, and so to the same fleet.
    pub(crate) fn is_same_system_as(&self, settings: &NatsSettings) -> bool {
        let new_servers = connection::servers(settings);
        let shares_a_server = connection::servers(&self.settings)
            .iter()
            .any(|server| new_servers.contains(server));
        !self.settings.is_private() && self.settings.names() == settings.names() && shares_a_server
    }

    pub(crate) fn has_crashed(&self) -> bool {
        self.tasks.iter().any(|task| task.handle.is_finished())
    }

    /// Stops the tasks one after the other.
    pub(crate) async fn stop(&mut self) {
        for task in self.tasks.drain(..) {
            task.stop.cancel();
            let _ = task.handle.await;
        }
    }
}

impl Daemon {
    /// Passes what [`NatsConnection::receive`] has received to the node.
    pub(super) fn pass_on_nats_events(&mut self) {
        let now = self.sync_clock();
        let mut events = Vec::with_capacity(self.nats.received.len());
        for message in self.nats.received.drain(..) {
            match message {
                SessionReport::Opened(session) => self.nats.to_session = Some(session),
                SessionReport::Event(event) => events.push(event),
            }
        }
        self.node.handle_nats(now, events);
    }

    /// Stops whatever is connected, and connects with the current settings. A server that is down
    /// is no error, but a private one that cannot be started is.
    pub(super) async fn connect(&mut self) -> anyhow::Result<()> {
        // Connecting takes a while, and nothing that the node has asked for should wait for that.
        self.carry_out_effects();
        self.nats.stop().await;
        // What the last session had yet to say would be taken for the next one's.
        (self.nats.session_sender, self.nats.from_session) = mpsc::channel(MAX_WAITING_MESSAGES);
        self.node.handle_nats_closed(self.clock.now());

        let mut tasks = Vec::new();
        let client = self.start_nats_tasks(&mut tasks).await?;
        self.nats.tasks = tasks;
        self.nats.settings = self.registry.settings.nats.clone();
        self.nats.has_client = client.is_ok();
        self.probes.set_nats(client);
        Ok(())
    }

    /// Adds what it starts to `tasks`. Gives the client for calling skills and other nodes, or the
    /// reason why there is none.
    async fn start_nats_tasks(
        &self,
        tasks: &mut Vec<StoppableTask>,
    ) -> anyhow::Result<Result<Client, String>> {
        let settings = &*self.registry.settings;
        let name = self.node.name();
        let mut private = None;
        if settings.nats.is_private() && settings.require("nats").is_ok() {
            let server = PrivateServer::prepare(&settings.nats, &self.state_dir)?;
            private = Some((server.start().await?, server));
        }
        let server = private.as_ref().map(|(_, server)| server);

        let redactor = self.registry.redactor.clone();
        let sender = self.nats.session_sender.clone();
        let client = match self
            .nats
            .link
            .connect(
                settings,
                name,
                redactor,
                server,
                sender,
                self.missing.arrivals(),
            )
            .await
        {
            Ok((client, session)) => {
                tasks.push(StoppableTask::spawn(session));
                // A private server has no other nodes to answer.
                if server.is_none() {
                    let subject = settings.nats.names().node_subject(name);
                    let relay = relay::serve(client.clone(), subject, self.query_sender.clone());
                    tasks.push(StoppableTask::spawn(relay));
                }
                let stop = CancellationToken::new();
                let reader =
                    report_reader::start(settings, server, self.reports.clone(), stop.clone())
                        .await?;
                tasks.push(StoppableTask::spawn_graceful(stop, reader));
                Ok(client)
            }
            Err(why) => Err(why),
        };

        if let Some((process, server)) = private {
            let stop = CancellationToken::new();
            let supervisor = server.supervise(process, stop.clone());
            tasks.push(StoppableTask::spawn_graceful(stop, supervisor));
        }
        Ok(client)
    }
}
