//! A watch on a NATS key-value bucket that can tell when it has stopped following that bucket.
//!
//! A plain watch goes quiet without an error if the bucket is recreated or its server restarts. So
//! this one is audited against the bucket's own figures every few seconds, and its owner starts a
//! new one if the audit fails. Routers and daemons both use it; it does not read the values.

use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::jetstream::stream::Info;
use async_nats::jetstream::{self, kv};
use futures_util::StreamExt;
use futures_util::future::select_ok;

/// The pause before a watch is started again, and between checks for a reconnect.
pub(crate) const RETRY_WAIT: Duration = Duration::from_millis(250);
/// How often [`BucketWatch::audit`] should be called.
pub(crate) const AUDIT_PERIOD: Duration = Duration::from_secs(2);
/// How many attempts to start a watch may run side by side on a cluster.
const HEDGED_ATTEMPTS: u32 = 4;
/// The time between the starts of those attempts.
const HEDGE_DELAY: Duration = Duration::from_millis(400);

/// Waits until the client next connects or reconnects. Watches must then be started anew, because
/// after a server's restart an old one can replay or skip entries.
pub(crate) async fn next_connect(nats: &async_nats::Client) {
    let connects = || nats.statistics().connects.load(Ordering::Relaxed);
    let before = connects();
    while connects() == before {
        tokio::time::sleep(RETRY_WAIT).await;
    }
}

/// Whether a bucket was recreated or purged between two looks at its stream.
pub(crate) fn was_replaced(before: &Info, now: &Info) -> bool {
    // A delete leaves a marker, so only a purge or an expiry lowers the count of messages.
    let was_purged = now.config.max_age.is_zero() && now.state.messages < before.state.messages;
    now.created != before.created || was_purged
}

/// A watch on all keys of a bucket, which starts with the latest value of each.
pub(crate) struct BucketWatch {
    pub store: kv::Store,
    watch: kv::Watch,
    /// The bucket's stream as it was at the last audit.
    audited: Info,
    /// The revision of the last entry that was received.
    revision: u64,
    /// What `revision` was at the last audit, if the bucket had later entries then.
    lagging_at: Option<u64>,
    /// Whether all the values that the bucket held at the start have been received.
    pub caught_up: bool,
}

impl BucketWatch {
    /// Starts to watch the bucket called `name`, which must exist.
    pub(crate) async fn watch(
        jetstream: &jetstream::Context,
        name: String,
    ) -> Result<Self, async_nats::Error> {
        let store = jetstream.get_key_value(name).await?;
        let audited = store.status().await?.info;

        // A cluster may place the watch on a server that is down, and then never answers. So the
        // request is hedged: more attempts start after a delay, and the first to succeed is used.
        let attempts = if audited.config.num_replicas > 1 {
            HEDGED_ATTEMPTS
        } else {
            1
        };
        let attempt = async |number: u32| {
            tokio::time::sleep(HEDGE_DELAY * number).await;
            store.watch_with_history(">").await
        };
        let (watch, _) = select_ok((0..attempts).map(|number| Box::pin(attempt(number)))).await?;

        let caught_up = audited.state.messages == 0;
        Ok(Self {
            store,
            watch,
            audited,
            revision: 0,
            lagging_at: None,
            caught_up,
        })
    }

    /// Waits for the next put or delete.
    pub(crate) async fn next(&mut self) -> Result<kv::Entry, async_nats::Error> {
        let entry = self.watch.next().await.ok_or("the watch ended")??;
        self.revision = entry.revision;
        self.caught_up |= entry.seen_current;
        Ok(entry)
    }

    /// Whether it has come as far as the bucket had at the last audit, or before the watch began.
    /// Unlike `caught_up`, it may leave out a key that has been written since.
    #[cfg(feature = "daemon")]
    pub(crate) fn has_reached_last_audit(&self) -> bool {
        self.revision >= self.audited.state.last_sequence
    }

    /// Ends the watch, and returns the bucket with its stream as it was at the last audit.
    #[cfg(feature = "daemon")]
    pub(crate) fn into_store(self) -> (kv::Store, Info) {
        (self.store, self.audited)
    }

    /// Whether the bucket is kept on several servers of a cluster.
    pub(crate) fn is_replicated(&self) -> bool {
        self.audited.config.num_replicas > 1
    }

    /// Whether one of the bucket's replicas was offline or silent at the last audit.
    pub(crate) fn is_missing_a_replica(&self) -> bool {
        let followers = match &self.audited.cluster {
            Some(cluster) => cluster.replicas.as_slice(),
            None => &[],
        };
        let live_followers = followers
            .iter()
            .filter(|follower| !follower.offline && follower.active <= AUDIT_PERIOD)
            .count();
        // The leader is not listed among them.
        1 + live_followers < self.audited.config.num_replicas
    }

    /// Fails if the bucket was replaced, or if the watch was behind at the last audit and has
    /// received nothing since.
    pub(crate) async fn audit(&mut self) -> Result<(), async_nats::Error> {
        // `Store::status` would only repeat what it saw when the bucket was opened.
        let now = self.store.stream.get_info().await?;
        let is_stuck = self.lagging_at == Some(self.revision);
        if was_replaced(&self.audited, &now) || is_stuck {
            return Err("the bucket was replaced, or the watch is stuck".into());
        }
        let is_lagging = now.state.messages > 0 && self.revision < now.state.last_sequence;
        self.lagging_at = is_lagging.then_some(self.revision);
        self.audited = now;
        Ok(())
    }
}
