//! A clean stop: what writes is finished, and the skills are handed to the other nodes.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::{interval, timeout};

use super::core::Core;
use super::{Daemon, REPORTS_AT_ONCE, TICK, notify};

/// A writing skill or a workflow's cleanup is not cut off halfway by a stop, unless it takes longer than this.
const WRITE_GRACE: Duration = Duration::from_secs(60);
const MAIL_GRACE: Duration = Duration::from_secs(2);
/// Past this, the others take what is left as they would from a node that died.
const HANDOVER_GRACE: Duration = Duration::from_secs(10);
const GOODBYE_GRACE: Duration = Duration::from_secs(1);

impl Daemon {
    pub(super) async fn stop(mut self) {
        notify(&[NotifyState::Stopping]);
        self.core.prober.stop.cancel();
        self.core.post(&[]);
        self.core.fleet.leave();
        let outbox = self.core.alerting.outbox.clone();
        // A mail that is being handed over would be sent again, by the next node or after the next start.
        let _ = tokio::join!(
            timeout(MAIL_GRACE, outbox.pause()),
            self.go_on(WRITE_GRACE, |core| core.writes_under_way == 0)
        );
        self.core.probes.shutdown().await;
        self.core.share_alerts(false);
        self.go_on(HANDOVER_GRACE, |core| !core.fleet.is_current() || core.fleet.has_handed_over()).await;
        self.core.save_states(usize::MAX);
        self.core.post(&[]);
        self.go_on(GOODBYE_GRACE, |core| !core.fleet.is_current() || core.fleet.is_flushed()).await;
        // That the others have heard of its last mail is to be stored too.
        self.core.post(&[]);
        self.core.fleet.say_goodbye();
        self.go_on(GOODBYE_GRACE, |core| !core.fleet.is_current() || core.fleet.is_flushed()).await;
        self.services.shutdown().await;
        tokio::join!(self.core.prober.close(), self.messaging.stop());
        tracing::info!("stopped");
    }

    /// Takes in results and keeps up with NATS, but starts no probe and writes no alert.
    async fn go_on(&mut self, limit: Duration, is_done: fn(&Core) -> bool) {
        let (core, mut heard, mut ticks) = (&mut self.core, Vec::new(), interval(TICK));
        let steps = async {
            loop {
                core.advance();
                if is_done(core) {
                    return;
                }
                tokio::select! {
                    Some(Ok(finished)) = core.probes.join_next() => core.finish(finished),
                    _ = self.from_nats.1.recv_many(&mut heard, REPORTS_AT_ONCE) => core.hear(heard.drain(..)),
                    _ = ticks.tick() => core.fleet.handle_tick(core.clock.now()),
                }
            }
        };
        let _ = timeout(limit, steps).await;
    }
}
