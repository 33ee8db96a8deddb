//! How commands and the HTTP server talk to a running daemon.
//!
//! `protocol` has the requests and responses, `query` carries them to the daemon's loop within the
//! process, and `socket` carries them from another process. This module must not import `daemon`,
//! so that `cli` and `web` do not depend on how a request is answered.

mod protocol;
mod query;
mod socket;

pub(crate) use protocol::{
    ConnectedRouter, ControlRequest, ControlResponse, DaemonReport, Overview, ReportCounts,
    SkillReport,
};
pub(crate) use query::{MAX_RECORDS_PER_QUERY, Query, ask_in_process, send_query};
pub(crate) use socket::{Unreachable, ask, is_listening, listen, serve};

pub(crate) use crate::node::{CommandOutcome, ProbeCounts, SkillListItem};
