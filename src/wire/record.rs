//! The record that a daemon publishes for each skill, and its parts.
//!
//! These are plain data. How the figures are computed is the daemon's business.

use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::gray::Gray;
use super::status::{Lifecycle, Reason, Status};

/// The health of one skill at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct Record {
    /// The version of the format, which is 1.
    pub v: u32,
    /// The name by which routers know the skill.
    pub skill: String,
    /// The version that the skill declares, if any.
    pub version: Option<String>,
    /// How healthy the skill is.
    pub status: Status,
    /// The status before this one, if it has ever changed.
    pub previous: Option<Status>,
    /// Why the skill is not `normal`. A normal skill has none.
    pub reason: Option<Reason>,
    /// Whether a router may use the skill. It is false for a disabled one, and for a faulty one
    /// that has no `trial`.
    pub routable: bool,
    /// Set while routers may try a skill that their reports made faulty. Each trial has another
    /// number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<u64>,
    /// What routers said of its latest failure. It is set only while their reports make it faulty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_call: Option<Box<FailedCall>>,
    /// The reason in a sentence for people. Its wording may change, so do not parse it.
    pub message: String,
    /// Orders skills within a status: 80 to 100 if normal, 40 to 79 if degraded, and 0 to 39 if
    /// faulty. An unknown skill has none.
    pub score: Option<u8>,
    /// The most that its probes have shown of it, since its call or its parameters last changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Seen>,
    /// Figures on its recent probes and calls.
    pub metrics: Metrics,
    /// What the score is made of. An unknown skill has none.
    #[serde(default)]
    pub factors: Option<Factors>,
    /// What deserves a look, though it does not affect the status.
    #[serde(default)]
    pub watch_list: Vec<Concern>,
    /// The stage that the skill's owner has declared.
    #[serde(default)]
    pub lifecycle: Lifecycle,
    /// The share and verdict of a gray version that runs beside an active one. Others have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gray: Option<Box<Gray>>,
    /// When the present status began.
    pub since: DateTime<Utc>,
    /// When this record was made.
    pub at: DateTime<Utc>,
    /// The name of the daemon that watches the skill.
    pub node: String,
    /// Rises each time that a daemon starts to watch the skill.
    pub epoch: u64,
    /// Rises with each record within an epoch. Together the two put a skill's records in order.
    pub seq: u64,
}

/// What a router said of a real call that failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct FailedCall {
    /// The error in one redacted line, if the router gave it.
    pub error: Option<String>,
    /// The call's id in the router's traces, if it gave one.
    pub trace_id: Option<String>,
}

/// How much has been seen of a skill, from the least to the most. It has no effect on the status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Seen {
    /// It is listed, and no call has shown more.
    Listing,
    /// It has answered, but only with an empty result or "not found".
    Answer,
    /// It has returned data.
    Data,
    /// A value from a later release. It is never written.
    #[serde(other)]
    Other,
}

/// Figures over about the last hour. The first five are of probes, or of real calls if there are no
/// probes. A figure for which there is no evidence is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct Metrics {
    /// How many probes or calls the figures rest on.
    pub samples: u32,
    /// The share of them that succeeded, from 0 to 1.
    pub success_rate: Option<f64>,
    /// The median latency of those that succeeded, in milliseconds.
    pub latency_p50_ms: Option<f64>,
    /// The 95th percentile of that latency, in milliseconds.
    pub latency_p95_ms: Option<f64>,
    /// The coefficient of variation of that latency: its standard deviation over its mean.
    pub latency_cv: Option<f64>,
    /// The share of real calls that had bad parameters, from 0 to 1.
    pub param_error_rate: Option<f64>,
    /// How many real calls routers report in a minute.
    pub calls_per_min: Option<f64>,
}

/// What a score is made of. Each factor runs from 0 to 1, and higher is better.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct Factors {
    /// Wilson's lower bound on the success rate, so that few calls mean a modest score.
    pub success: f64,
    /// 1 while the 95th percentile of latency is within its goal, and less beyond it.
    pub speed: f64,
    /// 1 for a constant latency, and less the more it varies.
    pub steadiness: f64,
    /// The same bound on the share of real calls with valid parameters, if any were reported.
    pub valid_params: Option<f64>,
}

impl fmt::Display for Factors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "success {:.2}, speed {:.2}, steadiness {:.2}",
            self.success, self.speed, self.steadiness
        )?;
        if let Some(valid) = self.valid_params {
            write!(f, ", valid parameters {valid:.2}")?;
        }
        Ok(())
    }
}

/// Something about a skill that deserves a look. It has no effect on the status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct Concern {
    /// What it is about.
    pub kind: ConcernKind,
    /// The details, in a sentence for people.
    pub message: String,
}

/// What a concern is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ConcernKind {
    /// Too few of its probes or real calls succeed, outside of outages.
    Success,
    /// Too many of its real calls have bad parameters.
    ParamErrors,
    /// Its mean latency is high.
    Latency,
    /// It is normal, but has a low score.
    Score,
    /// Its replies have become much larger.
    ReplyGrowth,
    /// Routers seldom choose it when it is a candidate.
    Chosen,
    /// It is a candidate much less often than it used to be.
    Offered,
    /// No router has called it for a long time.
    Unused,
    /// It has always sent null where its OpenAPI document does not allow that.
    Schema,
    /// Routers choose it more or less often since it changed.
    Shift,
    /// A change of it has broken a routing test.
    Routing,
    /// The TLS certificate of its target expires soon.
    Certificate,
    /// A workflow could not remove what it created.
    Cleanup,
    /// The monitor's login to this server has ended.
    Login,
    /// This gray version is worse than the active one.
    RollBack,
    /// This gray version is no worse than the active one.
    Promote,
    /// A kind from a later release. It is never written.
    #[serde(other)]
    Other,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_from_a_later_release_still_reads() {
        let mut record = serde_json::to_value(Record::default()).unwrap();
        record["reason"] = "not_invented_yet".into();
        record["extra"] = 1.into();
        assert_eq!(
            serde_json::from_value::<Record>(record).unwrap().reason,
            Some(Reason::Other)
        );
    }
}
