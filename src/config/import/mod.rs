//! Reads the lists of skills that other tools keep.
//!
//! `clients` turns an MCP client's config into sources. `openapi`, `remote` (registries) and
//! `skill_md` each turn a document into a listing, and `announcement` reads what a function says of
//! itself. `risk` guesses which listed skills are not safe to call. Nothing here fetches a document
//! or builds a skill.

pub mod announcement;
pub mod clients;
pub mod openapi;
pub mod remote;
pub(super) mod risk;
pub mod skill_md;
