//! Puts a notification into words, through the templates in alerts/ or the user's own.
//!
//! `values` makes what templates and webhooks see, and `wording` the usual subject. Rendering is
//! pure, apart from logging a template that fails. It does not decide who is notified, or when.

mod values;
mod wording;

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono_tz::Tz;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde_json::Value;

use self::values::NotificationValues;
pub(crate) use self::wording::concern_headline;
#[cfg(test)]
pub(crate) use self::wording::summary;
use super::message::{OutboxMessage, is_mail_address};
use super::notification::{Downtime, Notification, NotificationItem, NotificationKind};
use super::skill_alert::{Alert, AlertResolution};
use crate::model::Timestamp;
use crate::repeats::RepeatFilter;
use crate::search::{MissLog, MissingReport};
use crate::text::one_line;
use crate::wire::{Change, Concern, ConcernKind, Severity};

/// The file name and the built-in text of each template. In one whose name ends in .html, values
/// are escaped.
pub(crate) const TEMPLATES: [(&str, &str); 3] = [
    ("subject.txt", include_str!("../../../alerts/subject.txt")),
    ("mail.txt", include_str!("../../../alerts/mail.txt")),
    ("mail.html", include_str!("../../../alerts/mail.html")),
];
const MAX_SUBJECT_CHARS: usize = 120;
/// The length to which the template filter `one_line` cuts a text.
const MAX_LINE_CHARS: usize = 400;

/// Renders the notifications of one daemon. Its constructor is in `alert::host`.
#[derive(Clone, Default)]
pub(crate) struct NotificationRenderer {
    /// The name of the node, which notifications show as their origin.
    pub node: String,
    /// The zone in which times are shown.
    pub zone: Tz,
    /// The path of the config, if the commands that a notification suggests would not find it by
    /// themselves.
    pub(super) config_path: Option<String>,
    /// The texts that replace built-in templates, by file name.
    pub(super) user_templates: BTreeMap<String, String>,
    pub(super) template_errors: Arc<RepeatFilter>,
}

impl NotificationRenderer {
    /// Makes one message for each receiver, so that each is delivered, retried and recorded on its
    /// own.
    pub(crate) fn render(&self, notification: &Notification, now: Timestamp) -> Vec<OutboxMessage> {
        let values = self.values(notification, now);
        let context = values.for_templates();
        let [subject, text, html] =
            TEMPLATES.map(|(name, built_in)| self.render_or_fall_back(name, built_in, &context));
        let mail_addresses = notification.to.iter().filter(|to| is_mail_address(to));
        let common = OutboxMessage {
            id: notification.id.clone(),
            thread: notification.thread.clone(),
            kind: notification.kind,
            at: now,
            to: mail_addresses.cloned().collect(),
            subject: one_line(&subject, MAX_SUBJECT_CHARS),
            text: format!("{}\n", text.trim()),
            ..OutboxMessage::default()
        };

        let mut messages = Vec::new();
        for receiver in &notification.to {
            let mut message = common.clone();
            message.receiver.clone_from(receiver);
            if is_mail_address(receiver) {
                message.html.clone_from(&html);
            } else {
                message.json = values.for_webhooks(&common.subject, &common.text);
            }
            messages.push(message);
        }
        messages
    }

    /// Whether the config is the service's, which commands find without being told.
    pub(crate) fn has_system_config(&self) -> bool {
        self.config_path.is_none()
    }

    /// A command line that works on the daemon's machine, in any folder.
    pub(crate) fn command(&self, subcommand: &str, skill: Option<&str>) -> String {
        wording::command_line(subcommand, skill, self.config_path.as_deref())
    }

    /// Tries a user's template on a notification of each kind, so that a mistake shows before an
    /// incident does.
    pub(crate) fn check_template(name: &str, template: &str) -> Result<(), minijinja::Error> {
        let renderer = Self::default();
        for kind in NotificationKind::ALL {
            let notification = sample_notification(kind);
            let values = renderer.values(&notification, Timestamp::EPOCH);
            render_template(name, template, &values.for_templates())?;
        }
        Ok(())
    }

    fn values<'a>(
        &'a self,
        notification: &'a Notification,
        now: Timestamp,
    ) -> NotificationValues<'a> {
        NotificationValues {
            notification,
            now,
            node: &self.node,
            zone: self.zone,
            config_path: self.config_path.as_deref(),
        }
    }

    /// A mistake in the user's template must not cost a notification, so the built-in one stands
    /// in.
    fn render_or_fall_back(&self, name: &str, built_in: &str, context: &Value) -> String {
        if let Some(template) = self.user_templates.get(name) {
            match render_template(name, template, context) {
                Ok(text) => return text,
                Err(error) if self.template_errors.is_new(&format!("{name} {error}")) => {
                    tracing::error!("a template failed, so the built-in one is used: {error}");
                }
                Err(_) => {}
            }
        }
        render_template(name, built_in, context).unwrap_or_else(|error| error.to_string())
    }
}

fn render_template(
    name: &str,
    template: &str,
    context: &Value,
) -> Result<String, minijinja::Error> {
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .build()?;
    let mut environment = Environment::new();
    environment.add_filter("one_line", |text: &str| one_line(text, MAX_LINE_CHARS));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_syntax(syntax);
    environment.render_named_str(name, template, Serde(context))
}

/// A notification with something in every list, so that it reaches every part of a template.
fn sample_notification(kind: NotificationKind) -> Notification {
    let firing = NotificationItem {
        alert: Alert {
            changes: vec![Change::new(Severity::Breaking, "/output", "it is gone")],
            ..Alert::default()
        },
        concerns: vec![Concern {
            kind: ConcernKind::Success,
            message: "it fails".into(),
        }],
        downtime: Some(Downtime::default()),
        ..NotificationItem::default()
    };
    let mut resolved = firing.clone();
    resolved.alert.resolution = Some(AlertResolution {
        at: Timestamp::EPOCH,
        has_recovered: true,
    });
    let mut log = MissLog::new(0);
    log.add_count(Timestamp::EPOCH, "gateway", 1);
    log.add_text(Timestamp::EPOCH, "book a flight", None);
    let missing = MissingReport::new(Timestamp::EPOCH, &[log], true);
    Notification {
        kind,
        missing: (kind == NotificationKind::Digest).then_some(missing),
        items: vec![firing.clone(), resolved],
        remaining: vec![firing],
        ..Notification::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_templates_pass_the_check_and_a_misspelt_value_does_not() {
        for (name, template) in TEMPLATES {
            NotificationRenderer::check_template(name, template).unwrap();
        }
        let misspelt = "{% for group in groups %}{{ group.plaec }}{% endfor %}";
        assert!(NotificationRenderer::check_template("mail.txt", misspelt).is_err());
    }
}
