//! Decides when the daemon and the gateway return freed memory to the system.
//!
//! The program's other commands return it at once. Here each batch of probes would then have to get
//! the same pages back, and a run of large results would spend almost half of its time on that.

use std::time::Duration;

const RELEASE_INTERVAL_MILLIS: u16 = 1000;

/// Keeps freed memory for the next call, and returns it each second. It never ends.
pub(crate) async fn release_periodically() {
    let purge_delay = mimalloc::sys::mi_option_purge_delay;
    mimalloc::option_set(purge_delay, RELEASE_INTERVAL_MILLIS.into());
    loop {
        tokio::time::sleep(Duration::from_millis(RELEASE_INTERVAL_MILLIS.into())).await;
        // By itself, mimalloc would wait until the process is next busy.
        mimalloc::collect(true);
    }
}
