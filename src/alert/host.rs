//! Sets up the renderer from the settings and from this machine: its working folder and its time
//! zone. These look-ups are kept here so that `render` is pure.

use std::path::Path;

use chrono_tz::Tz;

use super::render::NotificationRenderer;
use crate::config::{SYSTEM_CONFIG, Settings};

impl NotificationRenderer {
    /// A renderer with the built-in templates, for the daemon that was started with `config`.
    pub(crate) fn new(node: String, config: &Path) -> Self {
        let config = std::path::absolute(config)
            .ok()
            .filter(|path| path != Path::new(SYSTEM_CONFIG));
        Self {
            node,
            config_path: config.map(|path| path.display().to_string()),
            ..Self::default()
        }
    }

    /// Takes the time zone and the user's templates from `settings`.
    pub(crate) fn apply_settings(&mut self, settings: &Settings) {
        let alerts = &settings.alerts;
        let default_zone = settings.defaults.timezone.as_ref();
        self.zone = match alerts.timezone.as_ref().or(default_zone) {
            Some(zone) => zone.0,
            None => machine_time_zone().unwrap_or(Tz::UTC),
        };
        if self.user_templates != alerts.own_templates {
            self.template_errors.clear();
        }
        self.user_templates.clone_from(&alerts.own_templates);
    }
}

fn machine_time_zone() -> Option<Tz> {
    let name = std::env::var("TZ")
        .ok()
        .or_else(|| iana_time_zone::get_timezone().ok())?;
    // POSIX allows a colon before the name.
    name.trim_start_matches(':').parse().ok()
}
