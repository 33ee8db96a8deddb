//! Reads from the status bucket which revision holds a function's name.
//!
//! Only a daemon can write there, so gateways, commands and the other daemons of a fleet all follow
//! the daemon that watches the skill. With no such daemon they decide for themselves.

use std::collections::HashMap;

use async_nats::Client;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::time::timeout;

use super::{ANSWER_TIMEOUT, FunctionLink};
use crate::model::FunctionRevision;
use crate::wire::encode_key;

const MAX_CONCURRENT_READS: usize = 64;

/// The part of a record that a function's has.
#[derive(Deserialize)]
struct RecordedHolder {
    node: String,
    revision: String,
    announced_by: String,
}

impl FunctionLink {
    /// The holder of each of these names for which a running daemon has published one.
    pub(crate) async fn published_holders(
        &self,
        names: Vec<String>,
    ) -> HashMap<String, FunctionRevision> {
        let mut holders = HashMap::new();
        let Ok(client) = self.client().await else {
            return holders;
        };
        let mut reads = stream::iter(names)
            .map(|name| self.published_holder(client, name))
            .buffer_unordered(MAX_CONCURRENT_READS);
        let reading = async {
            while let Some(found) = reads.next().await {
                holders.extend(found);
            }
        };
        // Functions can be used while JetStream is down.
        let _ = timeout(ANSWER_TIMEOUT, reading).await;
        holders
    }

    async fn published_holder(
        &self,
        client: &Client,
        name: String,
    ) -> Option<(String, FunctionRevision)> {
        let record = self.get(client, self.names.status_bucket(), &name).await?;
        let record: RecordedHolder = serde_json::from_slice(&record).ok()?;
        // A heartbeat expires soon after its daemon has stopped.
        self.get(client, self.names.node_bucket(), &record.node)
            .await?;
        let holder = FunctionRevision {
            revision: record.revision,
            owner: record.announced_by,
        };
        Some((name, holder))
    }

    /// The value for a skill or a daemon. It takes one request, which routers too may make.
    async fn get(&self, client: &Client, bucket: String, name: &str) -> Option<bytes::Bytes> {
        let (api, key) = (self.names.api_prefix(), encode_key(name));
        let subject = format!("{api}.DIRECT.GET.KV_{bucket}.$KV.{bucket}.{key}");
        let answer = client.request(subject, bytes::Bytes::new()).await.ok()?;
        Some(answer.payload).filter(|value| !value.is_empty())
    }
}
