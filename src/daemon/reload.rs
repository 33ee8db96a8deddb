//! Reads the configuration again, and moves the daemon's parts and its node over to it.
//!
//! The files are parsed off the loop, and in full before anything changes. So a reload that finds a
//! mistake leaves the running skills untouched. The skills of the sources are built off the loop
//! too, in a second step.

use std::path::PathBuf;
use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::alerts::AlertDelivery;
use super::probes::ProbeRunner;
use super::{Daemon, notify_systemd};
use crate::config::Settings;
use crate::control::ControlResponse;
use crate::node::{CommandOutcome, ComparedConfig, NodeConfig};
use crate::registry::{FileSnapshot, InvalidConfig, Registry};
use crate::text::count;

/// Work from another thread that the node has moved on from is done there again this often. Then
/// the node does it, so that a list that never rests cannot keep a reload waiting, or the reverse.
pub(super) const MAX_RENEWALS: u32 = 3;

type Reply = oneshot::Sender<ControlResponse>;

/// The result of reading the configuration in the background.
pub(super) enum LoadedConfig {
    Everything(anyhow::Result<Registry>),
    /// Only the MCP client configs were read again, because one of them changed.
    Imports(Result<Registry, InvalidConfig>),
    /// The same files as before, with the new value of a `${file:…}`.
    Secrets(Result<Registry, InvalidConfig>),
    /// Only the lock file was read again, as these commands have asked.
    Lock(Result<Registry, String>, Vec<Reply>),
    /// Any of the above, ready to be put into force.
    Compared(Box<NextConfig>, ComparedConfig),
}

/// A configuration with no mistakes, on its way to the node.
pub(super) struct NextConfig {
    registry: Registry,
    cause: ReloadCause,
    renewals: u32,
}

enum ReloadCause {
    Signal,
    Imports,
    Secrets,
    Lock(Vec<Reply>),
}

/// Who is waiting to hear that a change is in force.
#[derive(Default)]
pub(super) struct AwaitedChanges {
    /// The commands that have written the lock file, which has yet to be read.
    pub lock_requests: Vec<Reply>,
    /// The answers to commands, which wait for the end of the node's backlog.
    pub replies: Vec<(Vec<CommandOutcome>, Reply)>,
    /// So does the news that a reload is done.
    is_reload_done: bool,
    /// The last count of the skills was given before every source had been listed.
    is_count_partial: bool,
}

/// Reads all the files on another thread. Fails if there is a mistake in any.
pub(super) async fn load(config: PathBuf, previous: Arc<FileSnapshot>) -> anyhow::Result<Registry> {
    let load = move || Registry::load_after(&config, &previous).into_valid();
    Ok(tokio::task::spawn_blocking(load).await??)
}

/// Moves the parts that do I/O over to `registry`, and gives what the node needs to follow.
pub(super) fn configure_parts(
    registry: &Registry,
    probes: &mut ProbeRunner,
    alerts: &mut AlertDelivery,
) -> NodeConfig {
    probes.configure(registry);
    NodeConfig {
        registry: registry.clone(),
        redactor: probes.prober().redactor.clone(),
        renderer: alerts.configure(registry),
    }
}

impl Daemon {
    /// Takes a configuration a step further, or reports why it cannot be put into force.
    pub(super) async fn handle_loaded(
        &mut self,
        loaded: LoadedConfig,
        loading: &mut JoinSet<LoadedConfig>,
    ) {
        let (registry, cause) = match loaded {
            LoadedConfig::Everything(loaded) => {
                match loaded.and_then(|registry| Ok(registry.check_can_replace(&self.registry)?)) {
                    Ok(registry) => (registry, ReloadCause::Signal),
                    Err(error) => return self.refuse_reload(&error),
                }
            }
            LoadedConfig::Imports(Ok(registry)) => (registry, ReloadCause::Imports),
            LoadedConfig::Imports(Err(InvalidConfig(mistakes))) => {
                let first = &mistakes[0];
                let problem = format!("the servers of a client config stay as they were: {first}");
                return self.node.set_problem("imports", Some(problem));
            }
            LoadedConfig::Secrets(Ok(registry)) => (registry, ReloadCause::Secrets),
            LoadedConfig::Secrets(Err(InvalidConfig(mistakes))) => {
                let first = &mistakes[0];
                let problem =
                    format!("a secret's file has changed, but its old value stays: {first}");
                return self.node.set_problem("rotation", Some(problem));
            }
            LoadedConfig::Lock(Ok(registry), replies) => (registry, ReloadCause::Lock(replies)),
            LoadedConfig::Lock(Err(why), replies) => {
                for reply in replies {
                    let _ = reply.send(ControlResponse::Refused(why.clone()));
                }
                return;
            }
            LoadedConfig::Compared(mut next, compared) => {
                if next.renewals == MAX_RENEWALS || self.node.is_current_config(&compared) {
                    return self.put_into_force(*next, compared).await;
                }
                next.renewals += 1;
                tokio::task::spawn_blocking(|| drop(compared));
                return self.start_comparing(next, loading);
            }
        };
        let next = NextConfig {
            registry,
            cause,
            renewals: 0,
        };
        self.start_comparing(Box::new(next), loading);
    }

    /// Starts to read only the lock file again, if `skillwatch pin` has just written it. Loads take
    /// turns, so none of them can bring an older lock back.
    pub(super) fn load_lock_if_asked(&mut self, loading: &mut JoinSet<LoadedConfig>) {
        if self.awaited.lock_requests.is_empty() || !loading.is_empty() {
            return;
        }
        let replies = std::mem::take(&mut self.awaited.lock_requests);
        let mut registry = self.registry.clone();
        loading.spawn_blocking(|| {
            let with_lock = registry.reread_lock().map(|lock| {
                registry.lock = Arc::new(lock);
                registry
            });
            LoadedConfig::Lock(with_lock, replies)
        });
    }

    /// Answers those who wait for a change, once the node has applied all of it.
    pub(super) fn answer_awaited(&mut self) {
        if self.node.has_backlog() {
            return;
        }
        if std::mem::take(&mut self.awaited.is_reload_done) {
            self.announce_ready("reloaded; watching");
        }
        for (outcomes, reply) in std::mem::take(&mut self.awaited.replies) {
            self.node.save_changes(self.clock.now());
            self.carry_out_effects();
            self.reply_after_saving(outcomes, reply);
            self.advance();
        }
    }

    /// Tells the log and systemd that the daemon is ready, and how much it is watching.
    pub(super) fn announce_ready(&mut self, doing: &str) {
        let unlisted = self.node.unlisted_source_count();
        let what = describe_watched(
            self.node.skill_count(),
            self.registry.sources.len(),
            unlisted,
        );
        self.awaited.is_count_partial = unlisted > 0;
        let status = format!("{doing} {what}");
        tracing::info!("{status}");
        notify_systemd(&[NotifyState::Ready, NotifyState::Status(&status)]);
    }

    /// Gives the full count of the skills, once the last source has been listed.
    pub(super) fn announce_if_listed(&mut self, is_loading: bool) {
        if self.awaited.is_count_partial
            && !is_loading
            && !self.node.has_backlog()
            && self.node.unlisted_source_count() == 0
        {
            self.announce_ready("every source is listed; watching");
        }
    }

    fn start_comparing(&self, next: Box<NextConfig>, loading: &mut JoinSet<LoadedConfig>) {
        let base = self.node.config_base();
        loading.spawn_blocking(move || {
            let compared = base.compare(&next.registry);
            LoadedConfig::Compared(next, compared)
        });
    }

    async fn put_into_force(&mut self, next: NextConfig, compared: ComparedConfig) {
        let NextConfig {
            registry, cause, ..
        } = next;
        match cause {
            ReloadCause::Signal => {
                let is_nats_outdated = self.nats.is_outdated_by(&registry.settings.nats);
                registry.log_unset_variables(Some(&self.registry));
                for topic in ["reload", "imports", "rotation", "secret file"] {
                    self.node.set_problem(topic, None);
                }
                self.replace_registry(registry, compared, is_nats_outdated)
                    .await;
                self.awaited.is_reload_done = true;
            }
            ReloadCause::Imports => {
                self.node.set_problem("imports", None);
                self.apply_registry(registry, compared);
            }
            ReloadCause::Secrets => {
                let is_nats_outdated = self.nats.differs_from(&registry.settings.nats);
                self.replace_registry(registry, compared, is_nats_outdated)
                    .await;
                tracing::info!("a secret's file has changed, and its new value is in use");
            }
            ReloadCause::Lock(replies) => {
                self.apply_registry(registry, compared);
                let replies = replies.into_iter().map(|reply| (Vec::new(), reply));
                self.awaited.replies.extend(replies);
            }
        }
    }

    /// Gives `registry` to the parts and to the node.
    fn apply_registry(&mut self, registry: Registry, compared: ComparedConfig) {
        self.registry = registry;
        let config = configure_parts(&self.registry, &mut self.probes, &mut self.alerts);
        self.missing.configure(&self.registry);
        // New channels have the outbox try again what was refused.
        self.report_outbox();
        self.node.handle_config(self.clock.now(), config, compared);
    }

    async fn replace_registry(
        &mut self,
        registry: Registry,
        compared: ComparedConfig,
        is_nats_outdated: bool,
    ) {
        // A private server is never replaced: if the new one failed to start, none would be left.
        let is_private = registry.settings.nats.is_private();
        if needs_restart(&self.registry.settings, &registry.settings)
            || (is_nats_outdated
                && is_private
                && self.registry.settings.nats != registry.settings.nats)
        {
            tracing::warn!(
                "a change of `state_dir`, `listen`, `node` or the private NATS server takes effect \
                 at the next start"
            );
        }
        self.update_http_access(&registry.settings);

        self.apply_registry(registry, compared);
        self.node.prune_history(self.clock.now());

        if is_nats_outdated && !is_private {
            if !self.nats.is_same_system_as(&self.registry.settings.nats) {
                self.node.handle_new_fleet(self.clock.now());
            }
            if let Err(error) = self.connect().await {
                tracing::error!("{error:#}");
            }
        }
        self.carry_out_effects();
    }

    /// The HTTP server stays at the address that it started on. So settings that would be safe only
    /// at a new `listen`, such as having no token, are not applied.
    fn update_http_access(&self, settings: &Settings) {
        if settings.require("http").is_ok()
            && settings.http.is_safe_on(self.http_address)
            && *self.http_access.borrow() != settings.http
        {
            self.http_access.send_replace(settings.http.clone());
        }
    }

    fn refuse_reload(&mut self, error: &anyhow::Error) {
        let mistakes = match error.downcast_ref::<InvalidConfig>() {
            Some(invalid) => invalid.0.iter().map(ToString::to_string).collect(),
            None => vec![error.to_string()],
        };
        for mistake in &mistakes {
            tracing::error!("{mistake}");
        }
        let refusal = "the reload was refused, and the running skills are untouched";
        tracing::warn!("{refusal}");
        self.node
            .set_logged_problem("reload", format!("{refusal}: {}", mistakes[0]));
        notify_systemd(&[
            NotifyState::Ready,
            NotifyState::Status("the last reload was refused; see the log"),
        ]);
    }
}

/// Whether a setting has changed that is read only at the start.
fn needs_restart(old: &Settings, new: &Settings) -> bool {
    old.state_dir().ok() != new.state_dir().ok()
        || old.listen().ok() != new.listen().ok()
        || old.node().ok() != new.node().ok()
}

/// Skills that a source has yet to list must not read as none.
fn describe_watched(skill_count: usize, source_count: usize, unlisted_count: usize) -> String {
    let skills = count(skill_count, "skill");
    let sources = count(source_count, "source");
    if unlisted_count == 0 {
        format!("{skills} and {sources}")
    } else if skill_count == 0 && unlisted_count == source_count {
        format!("{sources}, whose skills are yet to be listed")
    } else {
        format!("{skills} so far, and {sources} with {unlisted_count} yet to be listed")
    }
}
