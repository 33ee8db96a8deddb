//! Detects drift: a change in what a skill declares or returns while its name stays the same.
//!
//! [`DriftTracker`] is the entry point, and holds all that is remembered of one skill. It makes
//! three comparisons:
//!
//! - `contract`: the skill's description and schemas against the previous or the pinned ones.
//! - `baseline`: each output against what was learned from earlier probes.
//! - `pin`: each output against the one recorded in `skillwatch.lock`.
//!
//! The last two share `view` (which part of an output is compared), `shape` (its structure) and
//! `mask` (which of its values change by themselves, such as times).
//!
//! The module is pure: time is an argument, and the caller stores the state. It does not know how
//! skills are configured or called, and it does not decide a skill's status. It imports only
//! `wire`, `text`, `limits`, `sync`, `model` and `check`.

mod baseline;
mod contract;
mod declared;
mod mask;
mod path;
mod pin;
mod record_types;
mod report;
mod reroute;
mod shape;
mod stored_content;
mod successor;
#[cfg(test)]
mod tests;
mod tracker;
mod version;
mod view;

pub(crate) use baseline::STEADY_VALUE_CHANGED;
pub(crate) use contract::{ContractSnapshot, VolatileWords};
#[cfg(test)]
pub(crate) use contract::{Direction, compare_schemas};
pub(crate) use pin::{CaseRecording, LockFile, PINNED_VALUE_CHANGED, PinnedCase, PinnedSkill};
pub(crate) use record_types::RecordTypes;
pub(crate) use report::{DriftReport, summary};
pub(crate) use reroute::Reroute;
pub(crate) use shape::{data_keys, is_file_name};
pub(crate) use successor::{SuccessorFinder, ToolSignature};
pub(crate) use tracker::{CaseOutput, Confirmation, DriftTracker, ReviewContext};
pub(crate) use view::OutputView;
