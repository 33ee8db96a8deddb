//! The nouns that the other modules share: skills, how they are called, and what a probe finds.
//!
//! Start with [`Skill`], which is everything needed to probe one tool, and [`Observation`], which
//! is the result of one probe. The engine sees only the [`Plan`] of a skill.
//!
//! This module does no I/O, and imports only `wire`, `text` and `limits`. It must not know how the
//! user's files are laid out: `config` reads those and builds these types from them.

mod arguments;
mod call;
mod case;
pub mod change;
mod config_hint;
mod credentials;
mod cron;
mod drift_rules;
mod epoch;
mod file_line;
mod json_array;
mod lazy_box;
mod listing;
mod observation;
mod param_layout;
mod plan;
mod probe_result;
mod routing;
mod rule;
pub mod schema;
mod secrets;
mod skill;
mod spelling;
mod time;
pub mod workflow;

pub use call::{
    Call, CommandCall, HttpCall, HttpMethod, TlsFiles, cookie_names, is_web_url, placeholders,
    with_query,
};
pub use case::{FingerprintSpec, ProbeCase};
pub use config_hint::ConfigHint;
pub use credentials::{
    AuthorizationSettings, Credentials, OAuth, OAuthClient, ServerCredentials, ServerGrant,
};
pub use cron::{CronPattern, CronSchedule};
pub use drift_rules::{DriftRules, PinScope, Tolerance};
pub use epoch::next_epoch;
pub use file_line::FileLine;
pub(crate) use json_array::serde_as_array;
pub use lazy_box::LazyBox;
pub use listing::{
    ApiOperation, DocumentRemark, FunctionPresence, FunctionRevision, ListedSchema, ListedSkill,
    Listing, MAX_FUNCTIONS, MAX_LISTED_SKILLS, ResponseLink, SkillDocument, ToolAnnotations,
};
pub use observation::{CaseSample, Failure, Observation, Outcome, ProbeDetail, Verdict};
pub use param_layout::{
    ContentEncoding, MediaKind, ParamEncoding, ParamLayout, ParamLocation, ParamStyle, SentName,
    XmlLayout, XmlRole,
};
pub use plan::{Cadence, Hold, Plan, PlanRole, Rollout, StepDependency};
pub use probe_result::{ProbeResult, Verbosity};
pub use routing::{RoutingCase, RoutingHints, query_error};
pub use rule::{Rule, RuleExpressions};
pub use schema::{FormatPolicy, Schema, SchemaCache};
pub use secrets::{CREDENTIAL_QUALIFIERS, REDACTED, Secrets, is_credential_field, is_secret_name};
pub(crate) use secrets::{hints_at_a_secret, looks_random};
pub use skill::{CallLimit, Contract, ReadAssumption, Skill, name_error};
pub use spelling::{Suggester, fold_spelling, near_miss, suggest};
pub use time::{DAY, Duration, Timestamp};
