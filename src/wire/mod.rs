//! The messages that daemons and routers exchange over NATS, and the names under which they travel.
//!
//! A daemon publishes a [`Record`] for each skill, a [`DriftEvent`] when a skill's contract or
//! output changes, and a [`Heartbeat`] while it lives. A router may send a [`Report`] of its real
//! calls. All are JSON, and [`Names`] gives their subjects and buckets.
//!
//! The format is stable: later releases only add fields, and values that older ones read as
//! `Other`. This module does no I/O, and depends on no other part of the crate.

mod drift;
mod gray;
mod names;
mod record;
mod report;
mod status;

use std::fmt;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

pub use self::drift::{Change, ChangeKind, DriftEvent, Severity};
pub use self::gray::{Advice, Evidence, Finding, Gray, Measure};
pub use self::names::{DEFAULT_PREFIX, Names, decode_key, encode_key};
pub use self::record::{Concern, ConcernKind, Factors, FailedCall, Metrics, Record, Seen};
pub use self::report::{
    CallOutcome, LARGEST_REPORT, MAX_ERROR_CHARS, Presence, Report, ReportMessage, ReportedCall,
    RouterKind, is_trace_id,
};
pub use self::status::{Lifecycle, Reason, Status};

/// The version of this format, which is the `v` of every record and heartbeat.
pub const FORMAT_VERSION: u32 = 1;
/// A daemon that has not written a heartbeat for this long is taken to be gone.
pub const HEARTBEAT_TTL: Duration = Duration::from_secs(10);
/// The port on which a daemon's private NATS server listens, unless another is configured.
pub const DEFAULT_PORT: u16 = 14222;

/// A daemon's sign of life, written every two seconds. Its records hold only while these arrive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct Heartbeat {
    /// The version of the format, which is 1.
    pub v: u32,
    /// The daemon's name, as in the `node` of its records.
    pub node: String,
    /// A number that is higher after each start of the daemon.
    pub epoch: u64,
    /// When it was written, by the daemon's clock.
    pub at: DateTime<Utc>,
}

/// Implements `Display` for enums with the same words that they have in JSON.
macro_rules! display_as_serialized {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

display_as_serialized!(
    Status,
    Reason,
    Lifecycle,
    Severity,
    Seen,
    ConcernKind,
    Advice,
    Measure,
    Finding
);
