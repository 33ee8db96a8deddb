//! The requests that no skill matched, and the report of missing skills that is made of them.
//!
//! Gateways keep a `log` of such requests, with their text only if the user wants it, and then only
//! after `scrub`. They send the whole log to any daemon. A later revision of a log replaces an
//! earlier one, so it can be sent any number of times and nothing is counted twice. `report` adds
//! up the logs, and groups the requests that are alike.

mod log;
mod report;
mod scrub;
#[cfg(test)]
mod tests;

pub(crate) use log::{HeardLogs, MAX_LOG_BYTES, MissLog};
pub(crate) use report::MissingReport;
pub(crate) use scrub::scrub_request;
