//! `skillwatch run`: starts the parts, runs the loop that owns the engine, and stops them in order.

mod answers;
mod calendar;
mod catalog;
mod clock;
pub mod control;
mod core;
mod nats;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use calendar::Chime;
use catalog::Catalog;
use clock::Clock;
use nats::Messaging;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use self::core::Core;
use crate::alert::{Mail, Outbox, Policy};
use crate::engine::Engine;
use crate::probe::Prober;
use crate::publish::Publisher;
use crate::registry::{Invalid, Registry};
use crate::spec::Level;
use crate::store::{Saved, Store, Write};
use crate::text::count;
use crate::web;

const TICK: Duration = Duration::from_secs(1);
/// A writing skill is not cut off halfway by a stop, unless it takes longer than this.
const WRITE_GRACE: Duration = Duration::from_secs(15);

/// A part of the daemon ended that never should.
#[derive(Debug, thiserror::Error)]
#[error("{0} stopped unexpectedly")]
pub struct Crashed(&'static str);

/// Runs until `stop`. With `mail_tap`, mail goes there and not to a server.
pub async fn run(
    config: &Path,
    stop: CancellationToken,
    mail_tap: Option<mpsc::UnboundedSender<Mail>>,
) -> anyhow::Result<()> {
    let hangups = signal(SignalKind::hangup())?;
    let registry = load(config.to_owned()).await?;
    let state_dir = registry.settings.state_dir()?;
    let (store, saved, mut writer) = Store::open(&state_dir)?;
    let serve = async {
        let mut daemon = Daemon::start(config, state_dir, registry, store.clone(), saved).await?;
        daemon.core.mail_tap = mail_tap;
        let ended = daemon.run(&stop, hangups).await;
        daemon.stop().await;
        ended
    };
    let ended = tokio::select! {
        ended = serve => ended,
        _ = &mut writer => bail!(Crashed("the database writer")),
    };
    store.close();
    writer.await?;
    ended
}

async fn load(config: PathBuf) -> anyhow::Result<Registry> {
    let registry = tokio::task::spawn_blocking(move || Registry::load(&config).usable()).await??;
    registry.problems.of(Level::Unset).for_each(|problem| tracing::warn!("{problem}"));
    Ok(registry)
}

/// Outside systemd there is nobody to tell.
fn notify(states: &[NotifyState]) {
    let _ = sd_notify::notify(states);
}

struct Daemon {
    config: PathBuf,
    state_dir: PathBuf,
    core: Core,
    messaging: Option<Messaging>,
    queries: mpsc::Receiver<control::Query>,
    /// Each gives its name if it ends.
    services: JoinSet<&'static str>,
}

impl Daemon {
    async fn start(
        config: &Path,
        state_dir: PathBuf,
        registry: Registry,
        store: Store,
        saved: Saved,
    ) -> anyhow::Result<Self> {
        let host_name = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let node = registry.settings.node()?.map_or_else(host_name, String::from);
        let address = registry.settings.listen()?;
        let publisher = Publisher::new(node.clone(), saved.epoch);
        let (outbox, clock) = (Outbox::new(store.clone(), saved.outbox), Clock::start());
        let mut core = Core {
            engine: Engine::new(node.clone(), saved.epoch, rand::random()),
            catalog: Catalog::new(registry, saved.learned, saved.listings),
            prober: Arc::default(),
            policy: Policy::new(saved.told, 0),
            outbox: outbox.clone(),
            mail_tap: None,
            probes: JoinSet::new(),
            writes_under_way: 0,
            waiting: HashMap::new(),
            saved_states: saved.states,
            started: clock.now(),
            reload_trouble: None,
            node,
            clock,
            store,
            publisher,
        };
        // Before NATS is reached, so that the bucket is never reconciled against an empty set.
        core.adopt_registry();
        core.carry_out_effects();

        let (asker, queries) = mpsc::channel(64);
        let mut daemon =
            Self { config: config.to_owned(), state_dir, core, messaging: None, queries, services: JoinSet::new() };
        daemon.connect().await?;
        let web = tokio::net::TcpListener::bind(address).await;
        let web = web.with_context(|| format!("cannot listen on {address}; set `listen` to a free port"))?;
        let (control, web_asker) = (control::listen(&daemon.state_dir)?, asker.clone());
        daemon.services.spawn(named("the HTTP server", web::serve(web, web_asker)));
        daemon.services.spawn(named("the control socket", control::serve(control, asker)));
        daemon.services.spawn(named("the mail sender", outbox.run()));
        Ok(daemon)
    }

    async fn connect(&mut self) -> anyhow::Result<()> {
        if let Some(mut old) = self.messaging.take() {
            old.stop().await;
        }
        let messaging = Messaging::start(&self.core.catalog.registry, &self.state_dir, &self.core.publisher).await?;
        self.core.prober = Arc::new(Prober { nats: messaging.client.clone(), ..Prober::clone(&self.core.prober) });
        self.messaging = Some(messaging);
        Ok(())
    }

    async fn run(&mut self, stop: &CancellationToken, mut hangups: tokio::signal::unix::Signal) -> anyhow::Result<()> {
        let (_scheduler, mut chimes) = calendar::start().await?;
        let mut ticks = interval(sd_notify::watchdog_enabled().map_or(TICK, |limit| (limit / 4).min(TICK)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut loading = JoinSet::new();
        self.announce("watching");
        loop {
            self.core.advance();
            let deadline = self.core.next_deadline().map(|deadline| self.core.clock.instant_of(deadline));
            tokio::select! {
                Some(finished) = self.core.probes.join_next() => self.core.finish(finished?),
                () = sleep_until(deadline.unwrap_or_else(tokio::time::Instant::now)), if deadline.is_some() => {}
                Some(query) = self.queries.recv() => self.core.answer(query),
                _ = ticks.tick() => {
                    if self.messaging.as_ref().is_some_and(Messaging::has_crashed) {
                        bail!(Crashed("the NATS publisher"));
                    }
                    self.core.tick();
                    notify(&[NotifyState::Watchdog]);
                }
                chime = chimes.recv() => match chime.ok_or(Crashed("the cron scheduler"))? {
                    Chime::Second => self.core.engine.handle_calendar_tick(self.core.clock.now()),
                    Chime::Hour => self.core.store.write(Write::Prune(self.core.clock.now())),
                },
                // A signal that comes during a reload waits for it, and then starts another.
                _ = hangups.recv(), if loading.is_empty() => {
                    notify(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?]);
                    loading.spawn(load(self.config.clone()));
                }
                Some(loaded) = loading.join_next() => self.reload(loaded?).await,
                Some(ended) = self.services.join_next() => bail!(Crashed(ended.unwrap_or("a task"))),
                () = stop.cancelled() => return Ok(()),
            }
        }
    }

    async fn reload(&mut self, loaded: anyhow::Result<Registry>) {
        let registry = match loaded {
            Ok(registry) => registry,
            Err(error) => {
                let problems = error
                    .downcast_ref::<Invalid>()
                    .map_or(vec![error.to_string()], |invalid| invalid.0.iter().map(ToString::to_string).collect());
                problems.iter().for_each(|problem| tracing::error!("{problem}"));
                tracing::error!("the reload was refused, and the running skills are untouched");
                self.core.reload_trouble = problems.into_iter().next();
                return notify(&[NotifyState::Ready, NotifyState::Status("the last reload was refused; see the log")]);
            }
        };
        let fixed = |registry: &Registry| {
            let settings = &registry.settings;
            (settings.state_dir().ok(), settings.listen().ok(), settings.node().ok().flatten().map(String::from))
        };
        if fixed(&registry) != fixed(&self.core.catalog.registry) {
            tracing::warn!("a change of `state_dir`, `listen` or `node` takes effect at the next start");
        }
        let must_reconnect = self.messaging.as_ref().is_none_or(|messaging| messaging.is_outdated_by(&registry));
        self.core.catalog.registry = registry;
        self.core.reload_trouble = None;
        self.core.adopt_registry();
        if must_reconnect && let Err(error) = self.connect().await {
            tracing::error!("status is not being published: {error:#}");
            self.core.publisher.give_up(format!("{error:#}"));
        }
        self.announce("reloaded; watching");
    }

    fn announce(&self, doing: &str) {
        let (work, sources) = (self.core.catalog.work.len(), self.core.catalog.registry.sources.len());
        let status = format!("{doing} {} and {}", count(work - sources, "skill"), count(sources, "source"));
        tracing::info!("{status}");
        notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
    }

    async fn stop(mut self) {
        notify(&[NotifyState::Stopping]);
        let core = &mut self.core;
        let finish_writes = async {
            while core.writes_under_way > 0
                && let Some(Ok(finished)) = core.probes.join_next().await
            {
                core.finish(finished);
            }
        };
        let _ = timeout(WRITE_GRACE, finish_writes).await;
        core.probes.shutdown().await;
        core.carry_out_effects();
        core.save_states(usize::MAX);
        // A mail that is being handed over would be sent again after the next start.
        let _ = timeout(Duration::from_secs(2), core.outbox.pause()).await;
        self.services.shutdown().await;
        let stop_messaging = async {
            if let Some(messaging) = &mut self.messaging {
                messaging.stop().await;
            }
        };
        tokio::join!(core.prober.close(), stop_messaging);
        tracing::info!("stopped");
    }
}

async fn named(name: &'static str, service: impl Future) -> &'static str {
    service.await;
    name
}
