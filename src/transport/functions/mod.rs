//! The connection over which announced functions are found and called.
//!
//! The daemon, the gateway and the commands each have one. On the private server it logs in as the
//! routers whose reports count, so no other client can answer it. It only ever sends requests, and
//! never publishes to a subject that a message names. `presence` tells a function that has gone
//! from one that is slow, and `records` reads which revisions a daemon has chosen.

mod presence;
mod records;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use async_nats::connection::State;
use async_nats::{Auth, AuthError, Client, ConnectOptions, Event, StatusCode};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout, timeout_at};

use self::presence::Sightings;
pub(crate) use self::presence::{Absence, RESTART_TIME};
use super::nats::{connect_count, not_connected};
use super::nats_connection;
use crate::check::Fault;
use crate::client::login;
use crate::config::{NatsSettings, Settings};
use crate::sync::lock;
use crate::wire::Names;

/// How long instances get to answer. Nothing says how many there are, so the whole time is spent.
const GATHER_TIME: Duration = Duration::from_secs(1);
/// It is extended while answers keep coming with no longer pause than this, up to a limit.
const QUIET_TIME: Duration = Duration::from_millis(200);
const MAX_GATHER_TIME: Duration = Duration::from_secs(5);
/// How long the server, or a single instance, gets to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_ANSWERS: usize = 10_000;
const MAX_GATHERED_BYTES: usize = 32 << 20;

/// The answers to one request to all instances.
#[derive(Default)]
pub(crate) struct GatheredAnswers {
    pub bodies: Vec<Bytes>,
    /// There were too many to read, so an instance that is not among them may have answered.
    pub is_cut_short: bool,
}

/// Connects when it is first used, and again after a failure to.
pub(crate) struct FunctionLink {
    settings: Arc<Settings>,
    pub names: Names,
    client: OnceCell<Client>,
    /// `None` until the server has answered, and again whenever it has failed to.
    sightings: Mutex<Option<Sightings>>,
}

impl FunctionLink {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self {
            names: settings.nats.names(),
            settings,
            client: OnceCell::new(),
            sightings: Mutex::default(),
        }
    }

    /// Whether it can be kept with these settings. A credentials file may have been rotated.
    pub(crate) fn suits(&self, nats: &NatsSettings) -> bool {
        self.settings.nats == *nats && nats.creds_file.is_none()
    }

    pub(crate) async fn client(&self) -> Result<&Client, Fault> {
        let connecting = self.client.get_or_try_init(|| Box::pin(self.connect()));
        match connecting.await {
            Ok(client) if client.connection_state() == State::Connected => Ok(client),
            Ok(_) => Err(not_connected().unsent()),
            Err(error) => Err(Fault::inconclusive(format!("{error:#}")).unsent()),
        }
    }

    async fn connect(&self) -> anyhow::Result<Client> {
        let nats = &self.settings.nats;
        let options = if nats.is_private() {
            self.settings.require("nats")?;
            nats_connection::with_timing(self.private_login()?)
        } else {
            nats_connection::options(&self.settings).await?
        };
        let has_warned = AtomicBool::new(false);
        let on_event = move |event| {
            // A missing permission is an error at every request.
            if let Event::ServerError(error) = event
                && !has_warned.swap(true, Ordering::Relaxed)
            {
                tracing::warn!("announced functions may not be found: {error}");
            }
            std::future::ready(())
        };
        let options = options
            .name("skillwatch functions")
            .custom_inbox_prefix(self.names.function_inbox_prefix())
            .subscription_capacity(MAX_ANSWERS)
            .event_callback(on_event);
        let connected = nats_connection::connect_with(options, nats).await;
        if !nats.is_private() {
            return connected;
        }
        connected.context(
            "functions are on the daemon's private server, so `skillwatch run` must be running, \
             and its `router.url` readable",
        )
    }

    /// It never falls back to connecting without a login, where any local program could answer.
    fn private_login(&self) -> anyhow::Result<ConnectOptions> {
        let state_dir = self.settings.state_dir()?;
        Ok(ConnectOptions::with_auth_callback(move |_| {
            let mut auth = Auth::new();
            if let Some(login) = login::read(&state_dir) {
                auth.username = login.username().map(String::from);
                auth.password = login.password().map(String::from);
            }
            std::future::ready(match auth.password {
                Some(_) => Ok(auth),
                None => Err(AuthError::new("no login for the private server")),
            })
        }))
    }

    /// Asks all instances for their `INFO` or `STATS`. It fails unless the server was there
    /// throughout, so that silence is never our own.
    pub(crate) async fn gather(&self, verb: &str) -> Result<GatheredAnswers, Fault> {
        let gathering = async {
            let client = self.client().await?;
            let connects = connect_count(client);
            let asking = ask_all(client, self.names.service_subject(verb));
            match timeout(MAX_GATHER_TIME + ANSWER_TIMEOUT, asking).await {
                Ok(Some(answers)) if connect_count(client) == connects => Ok((answers, connects)),
                _ => Err(not_connected()),
            }
        };
        let gathered = gathering.await;
        let mut sightings = lock(&self.sightings);
        let (answers, connects) = gathered.inspect_err(|_| *sightings = None)?;
        if sightings.as_ref().is_none_or(|it| it.connects != connects) {
            *sightings = Some(Sightings::new(connects));
        }
        Ok(answers)
    }
}

/// `None` if the server does not answer.
async fn ask_all(client: &Client, subject: String) -> Option<GatheredAnswers> {
    let inbox = client.new_inbox();
    let mut replies = client.subscribe(inbox.clone()).await.ok()?;
    let asking = client.publish_with_reply(subject, inbox.clone(), Bytes::new());
    asking.await.ok()?;

    let started = Instant::now();
    let mut deadline = started + GATHER_TIME;
    let mut answers = GatheredAnswers::default();
    let mut bytes = 0;
    // A message to ourselves ends the answers. When it is back, all before it have been read.
    let marker = Bytes::from(client.new_inbox());
    let mut is_ending = false;
    loop {
        let reply = match timeout_at(deadline, replies.next()).await {
            Ok(reply) => Some(reply?).filter(|it| it.status != Some(StatusCode::NO_RESPONDERS)),
            Err(_) => None,
        };
        let Some(reply) = reply else {
            if is_ending {
                return None;
            }
            is_ending = true;
            client.publish(inbox.clone(), marker.clone()).await.ok()?;
            deadline = Instant::now() + ANSWER_TIMEOUT;
            continue;
        };
        if reply.payload == marker {
            return Some(answers);
        }
        bytes += reply.payload.len();
        if bytes > MAX_GATHERED_BYTES || answers.bodies.len() == MAX_ANSWERS {
            answers.is_cut_short = true;
            return Some(answers);
        }
        answers.bodies.push(reply.payload);
        deadline = deadline.max((Instant::now() + QUIET_TIME).min(started + MAX_GATHER_TIME));
    }
}
