//! The arguments and the result of one call, and the skills that are not MCP tools.
//!
//! - `arguments` checks a model's arguments, and `repair` mends those that can be without loss.
//! - `result` makes a result ready for the client, with `redact` and `cut`. `escapes` and `abridge`
//!   spare those two the parsing of a large one.
//! - `definition` lists another kind of skill as a tool, and `output` makes a result of its reply.
//! - `local` calls such a skill, with `send` or `workflow`. `params` keeps a model's arguments from
//!   being more than data there.
//!
//! All of them work on JSON text, through `raw`, so that no number loses a digit.

mod abridge;
mod arguments;
mod cut;
mod definition;
mod escapes;
mod local;
mod output;
mod params;
mod raw;
mod redact;
mod repair;
mod result;
mod send;
#[cfg(test)]
mod tests;
mod workflow;

pub(crate) use abridge::abridge_for_reading;
pub(crate) use arguments::{CheckedArguments, check_arguments};
pub(crate) use definition::LocalTool;
pub(crate) use local::call_local;
pub(crate) use redact::redact_json;
pub(crate) use result::{error_result, finish_result};
pub(crate) use workflow::McpSession;
