//! Sends a gateway's log of the requests that nothing matched. It is no part of the public API.

use super::reporter::FLUSH_TIMEOUT;
use super::{Client, login};

impl Client {
    /// Whether this connection has a login. Without one, anyone could read what it sends.
    pub(crate) fn has_logged_in(&self) -> bool {
        let info = self.nats.server_info();
        match login::state_dir_named_by(&info) {
            // A private server also lets in those who have no login.
            Some(state_dir) => login::read(&state_dir).is_some_and(|it| it.port() == info.port),
            None => info.auth_required,
        }
    }

    /// Waits until the message has left, so call it from a task that no request waits for.
    pub(crate) async fn send_miss_log(&self, json: Vec<u8>) {
        let sending = self.nats.publish(self.names.missing_subject(), json.into());
        match sending.await {
            Ok(()) => _ = tokio::time::timeout(FLUSH_TIMEOUT, self.nats.flush()).await,
            Err(error) => tracing::debug!(%error, "the log of unmatched requests was not sent"),
        }
    }
}
