//! The library for routers: the health of every skill in memory, kept current from NATS.
//!
//! A router is a program that chooses which skill (tool) an agent calls. It connects once, and then
//! asks [`Client::rank`] before each call, which reads only memory. It may also tell the daemon how
//! its calls went through a [`Reporter`], so that faults are found sooner.
//!
//! # Example
//!
//! ```no_run
//! use std::time::Instant;
//!
//! use skillwatch::client::{CallOutcome, Client};
//!
//! # async fn call(_skill: &str) -> Result<(), ()> { Ok(()) }
//! # async fn route() -> Result<(), Box<dyn std::error::Error>> {
//! let health = Client::connect("nats://127.0.0.1:14222").await?;
//! let reporter = health.reporter("chat-1");
//!
//! // Faulty skills are left out, and the healthiest comes first.
//! let best_first = health.rank(["search", "search_backup"]);
//! reporter.offered(&best_first);
//!
//! if let Some(skill) = best_first.first() {
//!     let started = Instant::now();
//!     let outcome = match call(skill).await {
//!         Ok(_) => CallOutcome::Ok,
//!         Err(_) => CallOutcome::Error,
//!     };
//!     reporter.report(skill, outcome, started.elapsed());
//! }
//! # Ok(()) }
//! ```
//!
//! # When the monitor is down
//!
//! The client fails open. Without NATS or a daemon every skill reads as unknown, and all but the
//! disabled ones stay routable, so an outage of the monitor does not stop the router.
//!
//! # Dependencies
//!
//! The client needs a Tokio runtime. Of this crate it uses only [`wire`](crate::wire), so depend on
//! it with `default-features = false` and `features = ["client"]` to leave the daemon out.

mod batch;
pub(crate) mod bucket;
mod feed;
pub(crate) mod login;
#[cfg(feature = "daemon")]
mod missing;
pub(crate) mod redact;
mod reporter;
#[cfg(test)]
mod tests;
mod trial;
mod view;

use std::sync::Arc;
use std::time::{Duration, Instant};

/// The NATS library that this crate was built with, for making the connection that
/// [`Client::over`] takes.
pub use async_nats;
use async_nats::ConnectOptions;
use tokio::sync::watch;
use tokio::task::AbortHandle;

pub use self::batch::CallDetails;
use self::feed::ViewFeed;
pub use self::reporter::Reporter;
pub use self::view::Standing;
pub(crate) use self::view::View;
pub use crate::wire::CallOutcome;
use crate::wire::{Names, RouterKind};

/// How long a new client waits for all records before it starts with every skill unknown.
const FIRST_VIEW_WAIT: Duration = Duration::from_secs(3);
/// Heartbeats expire without any message, so [`Client::changed`] returns at least this often.
const MAX_CHANGE_WAIT: Duration = Duration::from_secs(1);
/// How often a NATS server is pinged. One whose machine has died closes no connection, and is left
/// for another only after three pings go unanswered.
pub(crate) const PING_EVERY: Duration = Duration::from_secs(2);

/// The health of all skills, which a background task keeps current.
///
/// It is cheap to clone. The task ends when the last clone is dropped.
#[derive(Clone)]
pub struct Client {
    view: watch::Receiver<View>,
    nats: async_nats::Client,
    names: Names,
    _feed: Arc<AbortOnDrop>,
}

/// Ends a task when it is dropped.
struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Client {
    /// Connects to one NATS URL, or to any of several with commas between them, and waits up to
    /// three seconds for the records.
    ///
    /// On a daemon's private server it logs in with the credentials in the daemon's `state_dir`, if
    /// it may read them, so that its reports count.
    ///
    /// # Errors
    ///
    /// Fails if a URL is not valid. A server that is down is no error: the client keeps trying.
    pub async fn connect(urls: &str) -> Result<Self, async_nats::ConnectError> {
        Self::connect_with(urls, Names::default()).await
    }

    /// As [`Client::connect`], for a daemon with another `nats.prefix`, or whose buckets are in a
    /// JetStream domain across a leaf node: `Names::default().in_domain("hub")`.
    ///
    /// # Errors
    ///
    /// Fails if a URL is not valid.
    pub async fn connect_with(urls: &str, names: Names) -> Result<Self, async_nats::ConnectError> {
        let options = match login::private_address(urls) {
            // The callback runs at each reconnect, so a daemon that starts later is found too.
            Some(address) => ConnectOptions::with_auth_callback(move |_| {
                let address = address.clone();
                async move { Ok(login::find_credentials(&address).await) }
            }),
            None => ConnectOptions::new(),
        };
        let urls: Vec<_> = urls.split(',').map(str::trim).collect();
        let nats = options
            .name("skillwatch client")
            .retry_on_initial_connect()
            .ping_interval(PING_EVERY)
            .connect(urls)
            .await?;
        Ok(Self::over(nats, names).await)
    }

    /// As [`Client::connect_with`], over a connection of your own. Use it for credentials or TLS.
    pub async fn over(nats: async_nats::Client, names: Names) -> Self {
        let (view_sender, view) = watch::channel(View::default());
        let (loaded_sender, mut loaded) = watch::channel(false);
        let feed = ViewFeed {
            nats: nats.clone(),
            names: names.clone(),
            view: view_sender,
            loaded: loaded_sender,
        };
        let task = tokio::spawn(feed.run());
        // Made before the wait, so that the task also ends if this future is dropped.
        let client = Self {
            view,
            nats,
            names,
            _feed: Arc::new(AbortOnDrop(task.abort_handle())),
        };
        let _ = tokio::time::timeout(FIRST_VIEW_WAIT, loaded.wait_for(|loaded| *loaded)).await;
        client
    }

    /// Makes a handle for telling the daemon of real calls. `router` is this program's name in mail
    /// and in `skillwatch status`. Call it within a Tokio runtime.
    pub fn reporter(&self, router: impl Into<String>) -> Reporter {
        self.reporter_of_kind(router.into(), RouterKind::Router)
    }

    pub(crate) fn reporter_of_kind(&self, router: String, kind: RouterKind) -> Reporter {
        Reporter::start(
            self.nats.clone(),
            self.names.report_subject(),
            router,
            kind,
            self.view.clone(),
        )
    }

    /// A skill's status, whether it may be used, and its last record. It reads only memory.
    pub fn lookup(&self, skill: &str) -> Standing {
        self.view.borrow().lookup(skill, Instant::now())
    }

    /// The candidates that are worth calling: the normal ones, then the unknown, then the degraded,
    /// each group in the order given. It reads only memory.
    ///
    /// Faulty and disabled skills are dropped. When no daemon is alive, those that were last seen
    /// faulty come last instead. A faulty skill that is dropped counts as avoided once a call is
    /// reported.
    ///
    /// A faulty skill that is open for a trial ranks as normal once, and again after gaps that
    /// double from 1 s to 60 s. In between it comes last. Once this client has reported a success
    /// in the trial it ranks as normal, and once it has reported a failure it is dropped.
    pub fn rank<T: AsRef<str>>(&self, candidates: impl IntoIterator<Item = T>) -> Vec<T> {
        // The iterator may call `pick`, which could deadlock while the view is borrowed.
        let candidates: Vec<_> = candidates.into_iter().collect();
        self.view.borrow().rank(candidates, Instant::now())
    }

    /// Picks the version of `skill` for a caller, and returns the name under which to rank, call
    /// and report it: `skill`, or the `skill@version` of a gray release.
    ///
    /// `caller` is any stable key, such as a user's id. A gray version gets its share of callers,
    /// always the same ones, while it is normal and has not been rolled back.
    pub fn pick(&self, skill: &str, caller: &str) -> String {
        self.view.borrow().pick(skill, caller, Instant::now())
    }

    /// The names of all skills that have a record, sorted.
    pub fn skills(&self) -> Vec<String> {
        self.view.borrow().skills().map(String::from).collect()
    }

    /// Whether any daemon's heartbeat is current. If none is, every skill reads as unknown.
    pub fn is_live(&self) -> bool {
        self.view.borrow().has_live_node(Instant::now())
    }

    /// Waits until a lookup may give a new answer, and for one second at most.
    pub async fn changed(&mut self) {
        let _ = tokio::time::timeout(MAX_CHANGE_WAIT, self.view.changed()).await;
    }
}
