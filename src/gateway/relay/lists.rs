//! Joins the servers' lists of prompts, resources, templates or tasks into one.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;

use crate::config::ToolNaming;
use crate::gateway::upstream::{ClientState, ListItem, ListKind, UpstreamServer};
use crate::mcp::server::Peer;
use crate::mcp::{RawFields, to_raw, with_field};

/// How long one server may hold up the lists of the others.
const SHARED_LIST_TIMEOUT: Duration = Duration::from_secs(3);
const ONLY_LIST_TIMEOUT: Duration = Duration::from_secs(10);

/// The servers as one client sees them.
#[derive(Clone, Copy)]
pub(super) struct ClientView<'a> {
    pub servers: &'a [Arc<UpstreamServer>],
    pub peer: &'a Arc<Peer>,
    pub naming: ToolNaming,
}

/// Something that a server offers.
#[derive(Clone)]
pub(super) struct Located<'a> {
    pub server: &'a Arc<UpstreamServer>,
    /// The name or URI by which the server knows it.
    pub key: String,
    /// What the client puts before that.
    pub prefix: String,
}

/// What goes before a URI that an earlier server has too.
pub(super) fn uri_prefix(server: &UpstreamServer) -> String {
    let name = utf8_percent_encode(server.name(), NON_ALPHANUMERIC);
    format!("skillwatch://server/{name}/")
}

fn name_prefix(server: &UpstreamServer) -> String {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
    format!("{}__", server.name().replace(|c| !is_allowed(c), "_"))
}

impl<'a> ClientView<'a> {
    pub(super) fn server(&self, name: &str) -> Option<&'a Arc<UpstreamServer>> {
        self.servers.iter().find(|server| server.name() == name)
    }

    pub(super) fn only_server(&self) -> Option<&'a Arc<UpstreamServer>> {
        self.servers.first().filter(|_| self.servers.len() == 1)
    }

    /// Each server's list, in the servers' order.
    pub(super) async fn lists(&self, kind: ListKind, may_be_cached: bool) -> Vec<Arc<[ListItem]>> {
        let limit = match self.only_server() {
            Some(_) => ONLY_LIST_TIMEOUT,
            None => SHARED_LIST_TIMEOUT,
        };
        let mut reading = Vec::new();
        for server in self.servers {
            reading.push(server.list(self.peer, kind, may_be_cached, limit));
        }
        join_all(reading).await
    }

    /// The result for a client, all on one page.
    pub(super) async fn joined(&self, kind: ListKind) -> Box<RawValue> {
        let lists = self.lists(kind, false).await;
        let tasks = &ClientState::of(self.peer).tasks;
        let mut taken = HashSet::new();
        let mut items = Vec::new();
        for (server, list) in self.servers.iter().zip(&lists) {
            for item in list.iter() {
                let is_taken = taken.contains(&item.key);
                let prefix = match kind {
                    ListKind::Tasks if tasks.get(&item.key).as_deref() != Some(server.name()) => {
                        continue;
                    }
                    ListKind::Prompts if is_taken || self.naming == ToolNaming::Prefixed => {
                        name_prefix(server)
                    }
                    ListKind::Resources | ListKind::Templates if is_taken => uri_prefix(server),
                    _ => {
                        items.push(item.raw.clone());
                        continue;
                    }
                };
                let key = to_raw(&format!("{prefix}{}", item.key));
                items.push(with_field(&item.raw, kind.key_field(), Some(&key)));
            }
            taken.extend(list.iter().map(|item| &item.key));
        }
        let items = to_raw(&items);
        to_raw(&RawFields::from_iter([(kind.request().field, &*items)]))
    }

    /// The prompt that a client knows by this name.
    pub(super) async fn locate_prompt(&self, name: &str) -> Option<Located<'a>> {
        let mut candidates = Vec::new();
        if self.naming == ToolNaming::Plain {
            for server in self.servers {
                let (key, prefix) = (name.to_owned(), String::new());
                candidates.push(Located {
                    server,
                    key,
                    prefix,
                });
            }
        }
        for server in self.servers {
            let prefix = name_prefix(server);
            if let Some(key) = name.strip_prefix(&prefix).map(String::from) {
                candidates.push(Located {
                    server,
                    key,
                    prefix,
                });
            }
        }
        if candidates.len() <= 1 {
            return candidates.pop();
        }
        for may_be_cached in [true, false] {
            for candidate in &candidates {
                let (server, kind) = (candidate.server, ListKind::Prompts);
                let list = server.list(self.peer, kind, may_be_cached, SHARED_LIST_TIMEOUT);
                if list.await.iter().any(|item| item.key == candidate.key) {
                    return Some(candidate.clone());
                }
            }
        }
        None
    }
}
