//! Text to valid settings and skills. Pure: files and variables come in through [`Surroundings`].

mod call;
mod cron;
mod listing;
mod manifest;
mod node;
mod permission;
mod plan;
mod probe_file;
mod problem;
mod read;
mod rule;
pub mod schema;
mod secrets;
mod server;
mod settings;
mod skill;
mod values;
mod vars;
mod yaml;

pub use call::{Call, CommandCall, HttpCall, placeholders};
pub use cron::Calendar;
pub use listing::{Declared, Listing, MOST_LISTED};
pub use manifest::{Manifest, Written};
pub use plan::{Cadence, Hold, Plan, Role};
pub use probe_file::ProbeFiles;
pub use problem::{Level, Place, Problem, Problems, near_miss, suggest};
pub use rule::Rule;
pub use schema::{Schema, Schemas};
pub use secrets::{REDACTED, Secrets, is_secret_name};
pub use server::{Endpoint, Server};
pub use settings::{Alerts, Concurrency, Nats, Sampling, Settings, Smtp, SmtpTls};
pub use skill::{Builder, Case, Contract, Fingerprint, Skill, name_mistake};
pub use values::Span;
pub use vars::Surroundings;

/// What reading the user's files turns up beside their content.
#[derive(Default)]
pub struct Findings {
    pub problems: Problems,
    pub secrets: Secrets,
}
