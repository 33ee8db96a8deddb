//! Reads single keys of the buckets, for what a session cannot wait to get from its watch.

use std::sync::Arc;

use async_nats::jetstream::kv;

use crate::fleet::{BucketEntry, CasWrite, KvBucket};

/// The header that marks a message in a bucket as the deletion of its key.
pub(super) const KV_OPERATION_HEADER: &str = "KV-Operation";

type Result<T> = std::result::Result<T, async_nats::Error>;

/// Reads the entry because of which `write` was refused.
pub(super) async fn read_conflicting_entry(
    stores: &[kv::Store],
    write: CasWrite,
) -> Result<BucketEntry> {
    let entry = read_entry(stores, write.bucket, write.key).await?;
    if entry.revision <= write.expected_revision {
        return Err("the bucket was replaced".into());
    }
    Ok(entry)
}

/// Reads a key's entry. It asks the stream's leader, as a replica may not have the entry yet.
pub(super) async fn read_entry(
    stores: &[kv::Store],
    bucket: KvBucket,
    key: Arc<str>,
) -> Result<BucketEntry> {
    let store = &stores[bucket as usize];
    let subject = format!("{}{key}", store.prefix);
    let last = store
        .stream
        .get_last_raw_message_by_subject(&subject)
        .await?;
    let is_deleted = last.headers.get(KV_OPERATION_HEADER).is_some();
    Ok(BucketEntry {
        bucket,
        key,
        revision: last.sequence,
        body: if is_deleted { None } else { Some(last.payload) },
        stored_at: None,
    })
}
