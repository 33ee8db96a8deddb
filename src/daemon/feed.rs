//! Effects as server-sent events, for the status page and for routers without NATS.

use serde::Serialize;
use serde_json::json;

use super::core::Core;
use crate::engine::Effect;

impl Core {
    pub fn feed_effect(&self, effect: &Effect) {
        match effect {
            Effect::Status(record) => self.feed("status", || self.listed(record.clone())),
            Effect::Refresh(record) => self.feed("record", || self.listed(record.clone())),
            Effect::Drift(drift) => self.feed("drift", || drift),
            Effect::Removed(skill) => self.feed("removed", || json!({"skill": skill})),
            Effect::Concern(..) | Effect::Unwatched(_) => {}
        }
    }

    /// For a change that touches many records and is in none of them.
    pub fn feed_anew(&self) {
        let _ = self.listeners.send(bytes::Bytes::new());
    }

    pub fn feed<T: Serialize>(&self, name: &str, data: impl FnOnce() -> T) {
        if self.listeners.receiver_count() > 0 {
            let _ = self.listeners.send(crate::web::event(name, &data()));
        }
    }
}
