//! Status to NATS: events, the status bucket and the heartbeat. An outage here stops nothing else.

mod backlog;
pub mod link;
mod private;
mod streams;
mod writer;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_nats::{Client, Event};
use backlog::Backlog;
pub use private::{PrivateServer, find_program};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::check::Redactor;
use crate::engine::Effect;
use crate::spec::Settings;

/// Takes effects at any time. They reach NATS while a task from [`Publisher::connect`] runs.
#[derive(Clone)]
pub struct Publisher(Arc<Shared>);

struct Shared {
    node: String,
    epoch: u64,
    backlog: Mutex<Backlog>,
    has_work: Notify,
    pulse: Mutex<Instant>,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    address: String,
    redactor: Arc<Redactor>,
    /// `None` until there is something to say.
    state: Option<Result<(), String>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        lock(&self.backlog)
    }

    fn since_pulse(&self) -> Duration {
        lock(&self.pulse).elapsed()
    }

    /// Logs only what is news.
    fn report(&self, trouble: Option<String>) {
        let mut link = lock(&self.link);
        let state = trouble.map_or(Ok(()), |trouble| Err(link.redactor.line(&trouble, 400)));
        if link.state.as_ref() != Some(&state) {
            match &state {
                Ok(()) => tracing::info!("publishing status at {}", link.address),
                Err(trouble) => tracing::warn!("NATS at {}: {trouble}; probes and mail go on", link.address),
            }
            link.state = Some(state);
        }
    }
}

impl Publisher {
    pub fn new(node: String, epoch: u64) -> Self {
        let pulse = Mutex::new(Instant::now());
        Self(Arc::new(Shared {
            node,
            epoch,
            backlog: Mutex::default(),
            has_work: Notify::new(),
            pulse,
            link: Mutex::default(),
        }))
    }

    pub fn publish(&self, effect: &Effect) {
        self.0.backlog().add(effect);
        self.0.has_work.notify_one();
    }

    /// The engine's sign of life. Without it the heartbeat stops.
    pub fn pulse(&self) {
        *lock(&self.0.pulse) = Instant::now();
    }

    pub fn queued_events(&self) -> usize {
        self.0.backlog().queued_events()
    }

    /// Where status goes, and why it does not get there, if it does not.
    pub fn link(&self) -> (String, Option<String>) {
        let link = lock(&self.0.link);
        (link.address.clone(), link.state.clone().unwrap_or_else(|| Err("connecting".into())).err())
    }

    /// Gives a client for talking to skills and routers, and the task that publishes until `stop`.
    /// A server that is down is no error. Settings that cannot be used are.
    pub async fn connect(
        &self,
        settings: &Settings,
        redactor: Arc<Redactor>,
        private: Option<&PrivateServer>,
        stop: CancellationToken,
    ) -> Result<(Client, impl Future<Output = ()> + use<>), String> {
        let address = redactor.line(&link::address(&settings.nats), 200);
        *lock(&self.0.link) = Link { address, redactor, state: None };
        let (client, for_skills) = self.clients(settings, private).await.map_err(|error| {
            self.0.report(Some(format!("{error:#}")));
            format!("skillwatch cannot connect to NATS: {error:#}")
        })?;
        let writer = writer::Writer {
            shared: self.0.clone(),
            client,
            names: settings.nats.names(),
            is_private: private.is_some(),
            twin: Mutex::default(),
        };
        Ok((for_skills, writer.run(stop)))
    }

    async fn clients(&self, settings: &Settings, private: Option<&PrivateServer>) -> anyhow::Result<(Client, Client)> {
        let shared = self.0.clone();
        let on_event = move |event| {
            match event {
                Event::Disconnected => shared.report(Some("the connection was lost".into())),
                Event::ClientError(error) => shared.report(Some(format!("cannot connect: {error}"))),
                Event::ServerError(error) => shared.report(Some(error.to_string())),
                _ => {}
            }
            std::future::ready(())
        };
        let (options, servers) =
            (link::options(settings).await?.event_callback(on_event), link::servers(&settings.nats));
        let Some(private) = private else {
            let client = options.retry_on_initial_connect().connect(servers).await?;
            return Ok((client.clone(), client));
        };
        Ok((private.log_in(options).connect(servers).await?, link::connect(settings).await?))
    }
}
