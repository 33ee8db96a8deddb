//! Tells people when a skill breaks, changes or recovers. docs/alerts.md describes the behaviour.
//!
//! There are three stages, which the daemon joins:
//!
//! 1. `policy` (pure) takes in status records and decides who is notified of what, and when. It
//!    returns [`Notification`]s.
//! 2. `render` (pure) puts a notification into words, as one [`OutboxMessage`] for each receiver.
//! 3. `delivery` queues the messages, and sends them by SMTP or to webhooks until they get through.
//!
//! The words are those of Prometheus's Alertmanager:
//!
//! - An *alert* is one skill's being degraded or faulty. It fires until it is *resolved*.
//! - An *incident* is a group of alerts with one cause. Its notifications form one mail thread.
//! - A *receiver* is a mail address or a webhook, and *routes* choose the receivers of an alert.
//! - The *notification log* says what each receiver has been told of each alert.
//! - A *silence* or a maintenance window *mutes* alerts.
//! - The alert of a faulty skill *inhibits* those of the skills that depend on it. They are listed
//!   under it, and get no notification of their own.
//! - A *notice* is worth a notification but is no status, such as a drift. It is never resolved.
//!
//! This module does not know how a status is decided, where its state is stored, or which node of a
//! fleet sends the alerts. It must not import `engine`, `fleet`, `registry`, `store` or `daemon`.

mod advice;
mod cause;
mod delivery;
mod host;
mod message;
mod notification;
mod policy;
mod profile;
mod render;
mod skill_alert;
#[cfg(test)]
mod tests;

pub(crate) use cause::{Cause, root_cause};
pub(crate) use delivery::{DeliveryChannels, Outbox, OutboxStore, call_url};
pub(crate) use message::OutboxMessage;
pub(crate) use notification::{Downtime, Notification, NotificationItem, NotificationKind};
pub(crate) use policy::{AlertPolicy, AlertRouting, AlertState, DigestScope, DueDigest, Silence};
pub(crate) use profile::{ProbeMark, SkillProfile};
pub(crate) use render::{NotificationRenderer, TEMPLATES, concern_headline};
