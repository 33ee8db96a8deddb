//! Finds where a skill's present trouble began: its last good probe, and the first bad one.
//!
//! No value of a healthy reply is stored, so a good probe has only its time, latency and score.

use serde::{Deserialize, Serialize};

use super::{History, NO_LIMIT};
use crate::model::Timestamp;
use crate::node::ProbeRow;
use crate::wire::{Record, Status};

/// The probes on either side of the start of a fault.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Onset {
    /// `None` if no earlier probe that passed is kept.
    pub last_good: Option<ProbeRow>,
    pub first_bad: ProbeRow,
}

impl History {
    /// `None` unless the skill is faulty or degraded, and its probes were failing when that began.
    pub(crate) fn onset(&self, record: &Record) -> rusqlite::Result<Option<Onset>> {
        if record.status < Status::Degraded {
            return Ok(None);
        }
        let probes = self.probes(self.skill_id(&record.skill)?, Timestamp::EPOCH, NO_LIMIT)?;
        // If the probes from before the status began have expired, the oldest one stands for them.
        let began = probes.iter().position(|probe| probe.at <= record.since);
        let began = began.unwrap_or(probes.len().saturating_sub(1));
        let mut first_bad = None;
        let mut last_good = None;
        for probe in probes.into_iter().skip(began) {
            match probe.outcome.as_str() {
                "fail" | "drift" => first_bad = Some(probe),
                "pass" => {
                    last_good = Some(probe);
                    break;
                }
                _ => {}
            }
        }
        Ok(first_bad.map(|first_bad| Onset {
            last_good,
            first_bad,
        }))
    }
}
