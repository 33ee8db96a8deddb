//! The clients that want to hear of changes, in either era.

use std::sync::{Arc, Mutex, Weak};

use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::mcp::server::ClientOutbox;
use crate::mcp::{RawFields, field, fields, to_raw, with_field};
use crate::sync::lock;

pub(crate) const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
pub(crate) const PROMPTS_CHANGED: &str = "notifications/prompts/list_changed";
pub(crate) const RESOURCES_CHANGED: &str = "notifications/resources/list_changed";
/// Each of those, after its name in the filter of `subscriptions/listen`.
pub(crate) const LIST_CHANGES: [(&str, &str); 3] = [
    ("toolsListChanged", TOOLS_CHANGED),
    ("promptsListChanged", PROMPTS_CHANGED),
    ("resourcesListChanged", RESOURCES_CHANGED),
];
pub(crate) const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
pub(super) const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const MAX_HELD: usize = 100;

/// An older client's session, or one `subscriptions/listen` of a modern client.
pub(crate) struct Listener {
    pub client_key: String,
    pub outbox: Arc<ClientOutbox>,
    pub subscription_id: Option<Box<RawValue>>,
    /// The methods of the list changes that it wants.
    pub changes: Vec<&'static str>,
    /// The notifications that wait for the acknowledgement, if that has yet to be sent.
    pub held: Mutex<Option<HeldNotifications>>,
}

/// The method and the parameters of each.
type HeldNotifications = Vec<(String, Box<RawValue>)>;

impl Listener {
    /// Sends a notification under this listener's subscription id, in place of any server's.
    pub(crate) fn notify(&self, method: &str, params: Option<&RawValue>) {
        let no_params = to_raw(&json!({}));
        let params = params.unwrap_or(&no_params);
        let mut meta: RawFields = field(params, "_meta").and_then(fields).unwrap_or_default();
        meta.set(SUBSCRIPTION_ID, self.subscription_id.as_deref());
        let meta = (!meta.is_empty()).then(|| to_raw(&meta));
        let params = with_field(params, "_meta", meta.as_deref());
        match &mut *lock(&self.held) {
            Some(held) if held.len() < MAX_HELD => held.push((method.to_owned(), params)),
            Some(_) => {}
            None => _ = self.outbox.notify(method, Some(&params)),
        }
    }

    /// Tells a modern client which notifications it will get, and then sends those so far.
    pub(crate) fn acknowledge(&self, agreed: &Value) {
        let held = lock(&self.held).take();
        let params = to_raw(&json!({"notifications": agreed}));
        self.notify(ACKNOWLEDGED, Some(&params));
        for (method, params) in held.into_iter().flatten() {
            self.outbox.notify(&method, Some(&params));
        }
    }
}

/// A listener leaves it by being dropped.
#[derive(Default)]
pub(crate) struct Listeners(Mutex<Vec<Weak<Listener>>>);

impl Listeners {
    pub(crate) fn add(&self, listener: &Arc<Listener>) {
        let mut listeners = lock(&self.0);
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(listener));
    }

    /// Says that a list has changed, to one client or else to all.
    pub(crate) fn announce(&self, method: &str, client_key: Option<&str>) {
        for listener in lock(&self.0).iter().filter_map(Weak::upgrade) {
            if listener.changes.contains(&method)
                && client_key.is_none_or(|key| key == listener.client_key)
            {
                listener.notify(method, None);
            }
        }
    }
}
