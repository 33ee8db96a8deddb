//! Reads the configuration again, and moves the daemon's parts and its node over to it.
//!
//! The files are parsed off the loop, and in full before anything changes. So a reload that finds a
//! mistake leaves the running skills untouched.

use std::path::PathBuf;
use std::sync::Arc;

use sd_notify::NotifyState;

use super::alerts::AlertDelivery;
use super::probes::ProbeRunner;
use super::{Daemon, notify_systemd};
use crate::config::Settings;
use crate::node::NodeConfig;
use crate::registry::{FileSnapshot, InvalidConfig, Registry};

/// The result of reading the configuration in the background.
pub(super) enum LoadedConfig {
    Everything(anyhow::Result<Registry>),
    /// Only the MCP client configs were read again, because one of them changed.
    Imports(Result<Registry, InvalidConfig>),
    /// The same files as before, with the new value of a `${file:…}`.
    Secrets(Result<Registry, InvalidConfig>),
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
    /// Puts a configuration into force, or reports why it cannot be.
    pub(super) async fn apply_loaded(&mut self, loaded: LoadedConfig) {
        match loaded {
            LoadedConfig::Everything(loaded) => {
                match loaded.and_then(|registry| Ok(registry.check_can_replace(&self.registry)?)) {
                    Ok(registry) => self.reload(registry).await,
                    Err(error) => self.refuse_reload(&error),
                }
            }
            LoadedConfig::Imports(Ok(mut registry)) => {
                // `skillwatch pin` may have replaced the lock while the files were being read.
                registry.lock = self.registry.lock.clone();
                self.node.set_problem("imports", None);
                self.registry = registry;
                self.apply_registry();
            }
            LoadedConfig::Imports(Err(InvalidConfig(mistakes))) => {
                let first = &mistakes[0];
                let problem = format!("the servers of a client config stay as they were: {first}");
                self.node.set_problem("imports", Some(problem));
            }
            LoadedConfig::Secrets(Ok(mut registry)) => {
                registry.lock = self.registry.lock.clone();
                let is_nats_outdated = self.nats.differs_from(&registry.settings.nats);
                self.replace_registry(registry, is_nats_outdated).await;
                tracing::info!("a secret's file has changed, and its new value is in use");
            }
            LoadedConfig::Secrets(Err(InvalidConfig(mistakes))) => {
                let first = &mistakes[0];
                let problem =
                    format!("a secret's file has changed, but its old value stays: {first}");
                self.node.set_problem("rotation", Some(problem));
            }
        }
    }

    /// Reads only the lock file again, as `skillwatch pin` has just written it.
    pub(super) fn reload_lock(&mut self) -> Result<(), String> {
        let lock = Arc::new(self.registry.reread_lock()?);
        let old_lock = std::mem::replace(&mut self.registry.lock, lock);
        self.apply_registry();
        self.node.handle_lock_change(self.clock.now(), &old_lock);
        self.node.save_changes(self.clock.now());
        Ok(())
    }

    /// Gives `self.registry` to the parts and to the node.
    fn apply_registry(&mut self) {
        let config = configure_parts(&self.registry, &mut self.probes, &mut self.alerts);
        self.missing.configure(&self.registry);
        // New channels have the outbox try again what was refused.
        self.report_outbox();
        self.node.handle_config(self.clock.now(), config);
    }

    async fn reload(&mut self, registry: Registry) {
        let is_nats_outdated = self.nats.is_outdated_by(&registry.settings.nats);
        registry.log_unset_variables(Some(&self.registry));
        for topic in ["reload", "imports", "rotation", "secret file"] {
            self.node.set_problem(topic, None);
        }
        self.replace_registry(registry, is_nats_outdated).await;
        self.announce_ready("reloaded; watching");
    }

    async fn replace_registry(&mut self, registry: Registry, is_nats_outdated: bool) {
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

        let old = std::mem::replace(&mut self.registry, registry);
        self.apply_registry();
        self.node.handle_lock_change(self.clock.now(), &old.lock);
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
