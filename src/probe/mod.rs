//! Probes skills: decides what to send and when that is safe, and turns the replies into an
//! observation.
//!
//! The daemon and `skillwatch probe` both come through [`Prober::probe`], or through
//! [`Prober::run_workflow`] for a workflow. Every call to a skill goes out through
//! [`Dispatcher::send`].
//!
//! This module does not know when a probe is due, what status follows from an observation, or where
//! skills come from. The rules by which a reply is read are in [`check`](crate::check).

pub(crate) mod params;

mod attempt;
mod budget;
mod call;
mod connectivity;
mod dispatch;
mod documents;
mod evaluate;
mod generated;
mod kept;
mod leads;
mod learned;
pub(crate) mod mcp;
mod observe;
mod offload;
mod pool;
mod prober;
mod resources;
mod search;
mod siblings;
mod suppliers;
mod workflow;

pub(crate) use budget::{CallBudget, CallCounts};
pub(crate) use call::CallOptions;
pub(crate) use connectivity::{ConnectivityCheck, NetworkPath};
pub(crate) use documents::DocumentCache;
pub(crate) use evaluate::run_check;
pub(crate) use learned::{LearnedState, SharedLearnedState};
pub(crate) use mcp::{SupervisedMcpServer, fault_of, read_tool};
pub(crate) use offload::offload;
pub(crate) use prober::{ProbeRequest, Prober};
pub(crate) use siblings::SiblingSkills;
pub(crate) use workflow::{StepSender, WorkflowTrace};

/// How many further rounds of probes a command makes, for skills that gave no data.
pub(crate) const MAX_FURTHER_ROUNDS: usize = 3;
/// The most calls that one skill gets in a first search: for itself, and as a supplier.
pub(crate) const MAX_FIRST_SEARCH_CALLS: usize = search::MAX_CALLS
    + MAX_FURTHER_ROUNDS * (leads::TRIES_PER_ROUND + 2)
    + siblings::MAX_KINDS_ASKED;
