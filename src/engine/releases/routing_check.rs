//! What the routing tests say of a gray version, with its wording in place of the active one's.
//!
//! A search offers only the active version's wording, so a worse one harms nobody yet. It keeps the
//! version from being promoted, and does not roll it back.

use serde::{Deserialize, Serialize};

use crate::drift::Reroute;
use crate::text::count;
use crate::wire::{Evidence, Finding, Measure};

const MAX_QUOTED_REROUTES: usize = 3;

/// Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoutingCheck {
    /// Identifies the two wordings that it is about.
    pub wording_hash: u32,
    pub evidence: Evidence,
}

impl RoutingCheck {
    /// The tests have yet to be run on these wordings.
    pub fn pending(wording_hash: u32) -> Self {
        let message = "the routing tests have not been run with its wording yet";
        Self::new(wording_hash, Finding::Undecided, message.into())
    }

    /// `broken` has the tests that pass with the active version's wording, and not with this one.
    pub(crate) fn finished(wording_hash: u32, broken: &[Reroute]) -> Self {
        if broken.is_empty() {
            let message = "its wording breaks no routing test";
            return Self::new(wording_hash, Finding::NotWorse, message.into());
        }
        let quoted = broken.iter().take(MAX_QUOTED_REROUTES);
        let quoted: Vec<_> = quoted.map(|it| it.describe("would go")).collect();
        let tests = count(broken.len(), "routing test");
        let message = format!("its wording breaks {tests}: {}", quoted.join("; "));
        Self::new(wording_hash, Finding::Worse, message)
    }

    fn new(wording_hash: u32, finding: Finding, message: String) -> Self {
        let evidence = Evidence {
            measure: Measure::Routing,
            finding,
            message,
        };
        Self {
            wording_hash,
            evidence,
        }
    }
}
