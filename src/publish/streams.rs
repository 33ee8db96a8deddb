//! The event stream and the two buckets. They are made as plain streams, which works on nats-server 2.9 too.

use std::time::Duration;

use async_nats::jetstream::Context;
use async_nats::jetstream::stream::{Config, DiscardPolicy, StorageType};

use crate::wire::{HEARTBEAT_TTL, Names};

const EVENTS_KEPT: Duration = Duration::from_secs(30 * 86_400);
const MOST_EVENTS: i64 = 500_000;

/// Creates what is missing. What exists is left as its operator set it up.
pub async fn ensure(jetstream: &Context, names: &Names, is_private: bool) -> Result<(), async_nats::Error> {
    // The private server lives and dies with the daemon, which fills the buckets again. In memory, a full disk cannot stop them.
    let storage = if is_private { StorageType::Memory } else { StorageType::File };
    let bucket = |name: String, max_age| Config {
        name: format!("KV_{name}"),
        subjects: vec![format!("$KV.{name}.>")],
        max_messages_per_subject: 1,
        max_age,
        storage,
        discard: DiscardPolicy::New,
        allow_rollup: true,
        allow_direct: true,
        deny_delete: true,
        ..Config::default()
    };
    let events = Config {
        name: names.event_stream(),
        subjects: vec![names.status_subject(">"), names.drift_subject(">")],
        max_age: EVENTS_KEPT,
        max_messages: MOST_EVENTS,
        ..Config::default()
    };
    for stream in [bucket(names.status_bucket(), Duration::ZERO), bucket(names.node_bucket(), HEARTBEAT_TTL), events] {
        jetstream.get_or_create_stream(stream).await?;
    }
    Ok(())
}
