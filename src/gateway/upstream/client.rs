//! What the gateway remembers about one client. It goes when the client does.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::listeners::Listener;
use super::subscribers::ResourceSubscription;
use crate::mcp::server::Peer;
use crate::search::PathTracker;
use crate::sync::lock;

const MAX_ROUTES: usize = 10_000;

#[derive(Default)]
pub(crate) struct ClientState {
    /// Cancelled once its handshake is over, and it may be sent messages.
    pub ready: CancellationToken,
    /// Some server keeps a session for it alone.
    pub has_own_session: AtomicBool,
    /// The secret by which a client without a session is known again.
    pub ticket: OnceLock<String>,
    /// An older client's one listener, and its subscriptions by URI.
    pub listener: OnceLock<Arc<Listener>>,
    pub subscriptions: Mutex<HashMap<String, ResourceSubscription>>,
    /// Which server gave it each URI in a result.
    pub links: ServerRoutes,
    /// Which server runs each of its tasks.
    pub tasks: ServerRoutes,
    /// Its last search, and the calls since.
    pub request: Mutex<Option<TrackedRequest>>,
}

pub(crate) struct TrackedRequest {
    /// Random. The path is stored under it again with each call.
    pub id: i64,
    pub tracker: PathTracker,
}

impl ClientState {
    pub(crate) fn of(peer: &Peer) -> &Self {
        peer.state()
    }

    /// Notes the resources that the result of a tool or a prompt links to, or embeds.
    pub(crate) fn note_links(&self, result: &RawValue, server: &str) {
        #[derive(Deserialize)]
        struct LinkingResult {
            #[serde(default)]
            content: Vec<LinkingBlock>,
            #[serde(default)]
            messages: Vec<LinkingBlock>,
        }
        #[derive(Deserialize)]
        struct LinkingBlock {
            uri: Option<String>,
            #[serde(alias = "content")]
            resource: Option<Box<LinkingBlock>>,
        }
        if !result.get().contains("\"uri\"") {
            return;
        }
        let Ok(result) = serde_json::from_str::<LinkingResult>(result.get()) else {
            return;
        };
        for mut block in result.content.into_iter().chain(result.messages) {
            while let Some(inner) = block.resource {
                block = *inner;
            }
            if let Some(uri) = block.uri {
                self.links.insert(uri, server);
            }
        }
    }
}

/// The names of servers, by something that they gave out. The oldest half goes when it is full.
#[derive(Default)]
pub(crate) struct ServerRoutes(Mutex<[HashMap<String, String>; 2]>);

impl ServerRoutes {
    pub(crate) fn insert(&self, key: String, server: &str) {
        let [newer, older] = &mut *lock(&self.0);
        if newer.len() >= MAX_ROUTES / 2 {
            *older = std::mem::take(newer);
        }
        newer.insert(key, server.to_owned());
    }

    pub(crate) fn get(&self, key: &str) -> Option<String> {
        lock(&self.0).iter().find_map(|half| half.get(key).cloned())
    }
}
