//! Follows the user's files while the gateway runs.
//!
//! A changed client config, lock file or secret is taken up by itself, and SIGHUP reads everything
//! again. The files are read on another thread, and a mistake in them changes nothing.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::signal::unix::Signal;

use super::loops::without_loops;
use super::tools::{ServedConfig, Tools};
use super::upstream::Upstreams;
use crate::drift::LockFile;
use crate::probe::{CallBudget, Prober};
use crate::registry::{FileSnapshot, Registry, SecretTexts, WatchedFiles};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Reads all the files. It is given what they held before, except the first time.
pub(crate) type ConfigLoader = Box<dyn Fn(Option<&FileSnapshot>) -> Registry + Send>;

/// `registry`, if a gateway can run on it.
pub(super) fn checked(registry: Registry, previous: Option<&Registry>) -> anyhow::Result<Registry> {
    let registry = registry.into_valid()?;
    registry.log_unset_variables(previous);
    // Serving with half of a `hide` or a `confirm` would not be safe. Only HTTP needs the token.
    let settings = &registry.settings;
    let unset_token = settings.unset_in("gateway.token").count();
    if settings.unset_in("gateway").count() > unset_token {
        anyhow::bail!("a key of `gateway` uses a variable that has no value; set it");
    }
    Ok(registry)
}

/// The files as they were last read.
pub(super) struct Reloader {
    load: ConfigLoader,
    registry: Registry,
    own_address: Option<SocketAddr>,
    config: ServedConfig,
    lock_file: WatchedFiles,
    /// The new secrets that the last look found. They count once two looks agree, so that half of
    /// one is not put to use.
    rotated: SecretTexts,
    /// Those that made a mistake, and are not tried again.
    refused: SecretTexts,
}

impl Reloader {
    pub(super) fn new(
        load: ConfigLoader,
        registry: Registry,
        own_address: Option<SocketAddr>,
    ) -> Self {
        let mut lock_file = WatchedFiles::default();
        if registry.has_config_file() {
            lock_file.add(&registry.settings.folder.join(LockFile::FILE_NAME));
        }
        let prober = Prober::new(CallBudget::default());
        Self {
            config: served_config(&registry, own_address, &prober),
            load,
            registry,
            own_address,
            lock_file,
            rotated: SecretTexts::new(),
            refused: SecretTexts::new(),
        }
    }

    pub(super) fn current(&self) -> ServedConfig {
        self.config.clone()
    }

    /// Hands each new config to `tools` and `upstreams`, for ever.
    pub(super) async fn run(mut self, mut hangups: Signal, tools: Tools, upstreams: Upstreams) {
        loop {
            let is_asked = tokio::select! {
                _ = hangups.recv() => true,
                () = tokio::time::sleep(POLL_INTERVAL) => false,
            };
            let looking = tokio::task::spawn_blocking(move || {
                let loaded = if is_asked {
                    self.load_everything().map(Some)
                } else {
                    self.load_changes()
                };
                (self, loaded)
            });
            let Ok((reloader, loaded)) = looking.await else {
                tracing::error!("changed files are no longer taken up; restart the gateway");
                return;
            };
            self = reloader;
            match loaded {
                Ok(None) => {}
                Ok(Some(registry)) => {
                    self.config = served_config(&registry, self.own_address, &self.config.prober);
                    self.registry = registry;
                    upstreams.reload(&self.config.registry, self.config.prober.http.clone());
                    tools.reload(self.current()).await;
                    tracing::info!("reloaded; the new config is in use");
                }
                Err(error) => {
                    tracing::error!("the reload was refused, and nothing has changed: {error:#}");
                }
            }
        }
    }

    fn load_everything(&self) -> anyhow::Result<Registry> {
        let loaded = checked(
            (self.load)(Some(&self.registry.snapshot)),
            Some(&self.registry),
        )?;
        Ok(loaded.check_can_replace(&self.registry)?)
    }

    /// The registry with one changed part read again. Any other waits for the next look.
    fn load_changes(&mut self) -> anyhow::Result<Option<Registry>> {
        if self.lock_file.poll_for_changes() {
            let lock = self.registry.reread_lock().map_err(anyhow::Error::msg)?;
            let mut registry = self.registry.clone();
            registry.lock = lock.into();
            return Ok(Some(registry));
        }
        if self.registry.poll_imports_changed() {
            let registry = self.registry.clone().with_imports_reloaded();
            return Ok(Some(registry.into_valid()?));
        }

        let rotated = self.registry.snapshot.find_changes().rotated;
        let is_settled = rotated == self.rotated;
        self.rotated = rotated;
        if !is_settled || self.rotated.is_empty() || self.rotated == self.refused {
            return Ok(None);
        }
        let rebuilt = self.registry.with_rotated(&self.rotated);
        if rebuilt.is_err() {
            self.refused = self.rotated.clone();
        }
        Ok(Some(rebuilt?))
    }
}

fn served_config(
    registry: &Registry,
    own_address: Option<SocketAddr>,
    previous: &Prober,
) -> ServedConfig {
    let registry = without_loops(registry.clone(), own_address);
    ServedConfig {
        prober: registry.prober(previous).into(),
        registry: registry.into(),
    }
}
