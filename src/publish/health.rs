//! Whether status is reaching NATS, for the log and for `skillwatch status`. The client and the
//! session report here, and nothing that they do depends on it.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::check::Redactor;
use crate::repeats::RepeatFilter;

const MAX_ADDRESS_CHARS: usize = 200;
const MAX_ERROR_CHARS: usize = 400;

/// The daemon's handle on its connection to NATS. Its clones share the connection's health, and it
/// outlasts a reload that replaces the connection.
#[derive(Clone, Default)]
pub(crate) struct NatsLink(Arc<Mutex<LinkHealth>>);

#[derive(Default)]
struct LinkHealth {
    address: String,
    redactor: Arc<Redactor>,
    state: LinkState,
    link_errors: RepeatFilter,
    store_errors: RepeatFilter,
    unreplicated_stream: Option<String>,
}

#[derive(Default, PartialEq)]
enum LinkState {
    /// Nothing has succeeded or failed yet.
    #[default]
    Connecting,
    Publishing,
    Failing(String),
}

/// Where status is published, and whether it gets there.
pub(crate) struct LinkReport {
    pub address: String,
    /// Why status does not get there, if it does not.
    pub problem: Option<String>,
}

impl NatsLink {
    fn lock(&self) -> MutexGuard<'_, LinkHealth> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts over for a new connection to `address`.
    pub(super) fn reset(&self, address: &str, redactor: Arc<Redactor>) {
        *self.lock() = LinkHealth {
            address: redactor.line(address, MAX_ADDRESS_CHARS),
            redactor,
            ..LinkHealth::default()
        };
    }

    /// Notes that status gets through, and logs that if it did not before.
    pub(super) fn report_publishing(&self) {
        let mut health = self.lock();
        if health.state != LinkState::Publishing {
            tracing::info!("publishing status at {}", health.address);
            health.state = LinkState::Publishing;
            health.link_errors.clear();
        }
    }

    /// Notes why status does not get through, and logs that unless this outage has had it.
    pub(super) fn report_error(&self, error: &str) {
        let mut health = self.lock();
        let error = health.redactor.line(error, MAX_ERROR_CHARS);
        if health.link_errors.is_new(&error) {
            tracing::warn!("NATS at {}: {error}; probes and mail go on", health.address);
        }
        health.state = LinkState::Failing(error);
    }

    /// Notes whether the stream has stored an event, and logs when that changes.
    pub(super) fn report_event_stored(&self, outcome: Result<(), String>) {
        let errors = &self.lock().store_errors;
        match outcome {
            Ok(()) if errors.clear() => tracing::info!("events are stored again"),
            Err(error) if errors.is_new(&error) => {
                tracing::warn!("an event was not stored: {error}")
            }
            _ => {}
        }
    }

    pub(super) fn set_unreplicated_stream(&self, stream: Option<String>) {
        self.lock().unreplicated_stream = stream;
    }

    /// The name of a stream that has fewer than three replicas on a cluster, if there is one.
    pub(crate) fn unreplicated_stream(&self) -> Option<String> {
        self.lock().unreplicated_stream.clone()
    }

    /// The address to which status is published and, if it does not get there, the reason.
    pub(crate) fn describe(&self) -> LinkReport {
        let health = self.lock();
        let problem = match &health.state {
            LinkState::Connecting => Some("connecting".to_owned()),
            LinkState::Publishing => None,
            LinkState::Failing(error) => Some(error.clone()),
        };
        LinkReport {
            address: health.address.clone(),
            problem,
        }
    }
}
