//! The ways in which bytes reach a skill and come back: HTTP (with OAuth), child processes and NATS
//! requests.
//!
//! A transport reports what the exchange itself shows, such as a refused connection or an exit
//! code, as a [`Fault`](crate::check::Fault). It does not judge a reply's content, and knows
//! nothing of skills, probes or MCP.

pub(crate) mod command;
pub(crate) mod functions;
pub(crate) mod http;
pub(crate) mod nats;
pub(crate) mod nats_connection;
pub(crate) mod process;
pub(crate) mod reaper;

use std::time::Duration;

/// How long a caller waits for a reply, and how large the reply may be.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReplyLimits {
    pub timeout: Duration,
    pub max_bytes: usize,
}
