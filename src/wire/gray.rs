//! The part of a record that describes a gray (canary) release: who should get the new version, and
//! how it compares with the active one. The comparison itself is made by the daemon.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// A gray version's share of the callers, and how it compares with the active version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct Gray {
    /// The active version's name.
    pub of: String,
    /// The share of callers that should get this version, from 0 to 1.
    pub traffic: f64,
    /// What the comparison says to do with this version.
    pub verdict: Advice,
    /// The findings behind the verdict, one for each measure.
    pub evidence: Vec<Evidence>,
}

impl Gray {
    /// Whether `caller` falls in the share of this version, whose name is `skill`.
    ///
    /// The two names are hashed, so every router gives the same answer, and a caller who is in the
    /// share stays there when it grows. Clients in other languages must use the same hash.
    pub fn includes(&self, skill: &str, caller: &str) -> bool {
        let hash = Sha256::digest(format!("{skill}\n{caller}"));
        let bucket = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3]]);
        f64::from(bucket) < self.traffic * 2_f64.powi(32)
    }
}

/// What to do with a gray version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Advice {
    /// It is normal, and no worse on any measure. It can replace the active version.
    Promote,
    /// It is too early to say, or its wording breaks a routing test.
    #[default]
    Hold,
    /// It is worse on some measure other than routing. Routers should stop using it.
    RollBack,
}

/// How a gray version compares with the active one on one measure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct Evidence {
    /// What was compared.
    pub measure: Measure,
    /// How the comparison came out.
    pub finding: Finding,
    /// The figures of both versions, in a sentence for people.
    pub message: String,
}

/// Something on which two versions are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// How often calls fail.
    Success,
    /// How long calls take.
    Latency,
    /// How often real calls have bad parameters.
    ParamErrors,
    /// Whether the outputs have every field, and type of field, that callers rely on.
    Shape,
    /// Whether the routing tests still pass with its wording. If not, the verdict is `hold`.
    Routing,
    /// A measure from a later release. It is never written.
    #[serde(other)]
    Other,
}

/// How the comparison on one measure came out for the gray version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// It is worse, by more than chance explains.
    Worse,
    /// There is too little evidence either way.
    Undecided,
    /// It is better, or within a small margin of the active version.
    NotWorse,
}
