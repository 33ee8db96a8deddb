//! Finds the server that has a resource, and reads it or subscribes to it there.

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::ErrorCode;
use serde_json::json;
use serde_json::value::RawValue;

use super::lists::{ClientView, Located, uri_prefix};
use crate::gateway::caller::Caller;
use crate::gateway::upstream::listeners::Listener;
use crate::gateway::upstream::{
    ClientState, ListKind, RelayedRequest, ResourceSubscriber, ResourceSubscription,
};
use crate::mcp::{RpcError, RpcResult, field_as, to_raw, with_field};

/// For a server that is asked for a URI which it may well not have.
const GUESS_TIMEOUT: Duration = Duration::from_secs(10);

impl<'a> ClientView<'a> {
    /// The servers that may have a URI or a template, the likeliest first. It is just one if that
    /// one has named the very URI.
    pub(super) async fn locate_resource(&self, uri: &str) -> Vec<Located<'a>> {
        let at = |server| Located {
            server,
            key: uri.to_owned(),
            prefix: String::new(),
        };
        for server in self.servers {
            let prefix = uri_prefix(server);
            if let Some(key) = uri.strip_prefix(&prefix).map(String::from) {
                return vec![Located {
                    server,
                    key,
                    prefix,
                }];
            }
        }
        let linked_by = ClientState::of(self.peer).links.get(uri);
        let linked_by = linked_by.and_then(|name| self.server(&name));
        if let Some(server) = linked_by.or(self.only_server()) {
            return vec![at(server)];
        }
        let (resources, templates) = tokio::join!(
            self.lists(ListKind::Resources, true),
            self.lists(ListKind::Templates, true)
        );
        let (mut matching, mut others) = (Vec::new(), Vec::new());
        for (index, server) in self.servers.iter().enumerate() {
            let mut named = resources[index].iter().chain(templates[index].iter());
            if named.any(|item| item.key == uri) {
                return vec![at(server)];
            }
            if templates[index]
                .iter()
                .any(|it| fits_template(&it.key, uri))
            {
                matching.push(at(server));
            } else if server
                .capabilities()
                .is_some_and(|it| !it["resources"].is_null())
            {
                others.push(at(server));
            }
        }
        if matching.is_empty() {
            others
        } else {
            matching
        }
    }

    pub(super) async fn read_resource(&self, caller: &Caller, uri: &str) -> RpcResult {
        let candidates = self.locate_resource(uri).await;
        let mut first_error = None;
        for located in &candidates {
            let own_uri = to_raw(&located.key);
            let mut request = RelayedRequest::of(caller);
            request.params.insert("uri", &own_uri);
            request.is_repeatable = true;
            if candidates.len() > 1 {
                request.timeout = GUESS_TIMEOUT;
            }
            match located.server.forward(&request).await {
                Ok(result) => return Ok(with_prefixed_contents(result, &located.prefix)),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.unwrap_or_else(|| not_found(uri)))
    }

    pub(super) async fn subscribe(
        &self,
        uri: &str,
        listener: &Arc<Listener>,
    ) -> Result<ResourceSubscription, RpcError> {
        let mut first_error = None;
        for located in self.locate_resource(uri).await {
            let subscriber = ResourceSubscriber {
                uri: located.key,
                prefix: located.prefix,
                listener: listener.clone(),
            };
            match located.server.subscribe(self.peer, subscriber).await {
                Ok(subscription) => return Ok(subscription),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error.unwrap_or_else(|| not_found(uri)))
    }
}

fn not_found(uri: &str) -> RpcError {
    RpcError::from_object(to_raw(&json!({
        "code": ErrorCode::RESOURCE_NOT_FOUND,
        "message": "no server has this resource",
        "data": {"uri": uri},
    })))
}

/// Gives the contents the URIs by which the client knows them.
fn with_prefixed_contents(result: Box<RawValue>, prefix: &str) -> Box<RawValue> {
    if prefix.is_empty() {
        return result;
    }
    let Some(mut contents) = field_as::<Vec<Box<RawValue>>>(&result, "contents") else {
        return result;
    };
    for content in &mut contents {
        if let Some(uri) = field_as::<String>(content, "uri") {
            *content = with_field(content, "uri", Some(&to_raw(&format!("{prefix}{uri}"))));
        }
    }
    with_field(&result, "contents", Some(&to_raw(&contents)))
}

/// Whether a URI has the fixed parts of a template (RFC 6570). Any text may stand for a variable,
/// because servers differ in what they accept there.
fn fits_template(template: &str, uri: &str) -> bool {
    let mut parts = template.split('{');
    let Some(mut rest) = uri.strip_prefix(parts.next().unwrap_or_default()) else {
        return false;
    };
    let mut literals = parts.map(|part| part.split_once('}').map_or("", |(_, after)| after));
    let Some(last) = literals.next_back() else {
        return rest.is_empty();
    };
    for literal in literals {
        match rest.split_once(literal) {
            Some((_, after)) => rest = after,
            None => return false,
        }
    }
    rest.ends_with(last)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_fits_a_template_by_its_fixed_parts() {
        for (template, uri, fits) in [
            ("db://{table}/{id}/row", "db://users/7/row", true),
            ("db://{table}/{id}/row", "db://users/row", false),
            ("file:///{+path}", "file:///a/b.txt", true),
            ("find://all{?q,page}", "find://all", true),
            ("find://all", "find://all/more", false),
            ("a://{x}", "b://1", false),
        ] {
            assert_eq!(fits_template(template, uri), fits, "{template} {uri}");
        }
    }
}
