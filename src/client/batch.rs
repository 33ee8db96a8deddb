//! Adds up a router's calls between two sends, and turns the sums into messages.
//!
//! Adding is cheap, and whatever costs more is left until the messages are made. This file does no
//! I/O.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::redact::{error_head, redact_error};
use crate::wire::{CallOutcome, LARGEST_REPORT, Report, ReportedCall, is_trace_id};

/// A batch holds at most this many entries for calls, and as many for offers.
const MAX_BATCH_ENTRIES: usize = 20_000;
/// A skill with a longer name is not reported.
const MAX_NAME_BYTES: usize = 256;
/// Latencies are grouped in a logarithmic histogram with this many bins per unit of ln(ms), so that
/// calls within about a tenth of each other share an entry.
const BINS_PER_LN: f64 = 10.0;

/// What [`Reporter::report_with`](super::Reporter::report_with) may add about a call. If failures
/// make the skill faulty, its record and the mail show these for the latest.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallDetails<'a> {
    /// What went wrong. It is sent as one line of 200 characters at most, less what looks like a
    /// credential, and not at all for a success.
    pub error: Option<&'a str>,
    /// The call's id in your traces. It is sent if it is 1 to 64 characters of `A-Za-z0-9_-`.
    pub trace_id: Option<&'a str>,
}

/// What has been reported since the last batch was sent.
#[derive(Default)]
pub(super) struct PendingReport {
    calls: HashMap<CallGroup, CallTotals>,
    offered: BTreeMap<String, u32>,
}

/// What calls must have in common to share an entry.
#[derive(PartialEq, Eq, Hash)]
struct CallGroup {
    skill: String,
    outcome: CallOutcome,
    latency_bin: Option<i16>,
}

#[derive(Default)]
struct CallTotals {
    count: u32,
    latency_ms: f64,
    /// That of the latest call, not yet redacted.
    error: Option<String>,
    trace_id: Option<String>,
}

impl PendingReport {
    pub(super) fn add_call(
        &mut self,
        skill: &str,
        outcome: CallOutcome,
        latency_ms: Option<f64>,
        details: CallDetails,
    ) {
        if skill.len() > MAX_NAME_BYTES {
            return;
        }
        let group = CallGroup {
            skill: skill.to_owned(),
            outcome,
            latency_bin: latency_ms.map(|ms| (ms.max(1.0).ln() * BINS_PER_LN) as i16),
        };
        if self.calls.len() < MAX_BATCH_ENTRIES || self.calls.contains_key(&group) {
            let totals = self.calls.entry(group).or_default();
            totals.count = totals.count.saturating_add(1);
            totals.latency_ms += latency_ms.unwrap_or_default();
            let error = details.error.filter(|_| outcome != CallOutcome::Ok);
            totals.error = error.map(|error| error_head(error).to_owned());
            let trace_id = details.trace_id.filter(|id| is_trace_id(id));
            totals.trace_id = trace_id.map(String::from);
        }
    }

    pub(super) fn add_offer(&mut self, skill: &str) {
        let has_room = self.offered.len() < MAX_BATCH_ENTRIES || self.offered.contains_key(skill);
        if skill.len() <= MAX_NAME_BYTES && has_room {
            let times = self.offered.entry(skill.to_owned()).or_default();
            *times = times.saturating_add(1);
        }
    }

    /// The batch as reports of `router`, each of which fits into [`LARGEST_REPORT`].
    pub(super) fn into_reports(self, router: &str) -> Vec<Report> {
        let mut packer = ReportPacker {
            router,
            reports: Vec::new(),
            bytes_left: 0,
        };
        for (group, totals) in self.calls {
            let call = reported_call(group, totals);
            packer.with_room_for(&call).calls.push(call);
        }
        for offer in self.offered {
            let report = packer.with_room_for(&offer);
            report.offered.insert(offer.0, offer.1);
        }
        packer.reports
    }
}

/// Fills one report after another.
struct ReportPacker<'a> {
    router: &'a str,
    reports: Vec<Report>,
    /// The room in the last report.
    bytes_left: usize,
}

impl ReportPacker<'_> {
    /// The report to which `entry` is to be added. Entries are measured as JSON, in which a name
    /// can grow sixfold.
    fn with_room_for(&mut self, entry: &impl Serialize) -> &mut Report {
        let bytes = json_size(entry) + ",".len();
        if bytes > self.bytes_left {
            let report = Report {
                router: self.router.to_owned(),
                calls: Vec::new(),
                offered: BTreeMap::new(),
            };
            self.bytes_left = LARGEST_REPORT.saturating_sub(json_size(&report));
            self.reports.push(report);
        }
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        self.reports.last_mut().expect("the first entry adds one")
    }
}

fn json_size(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).unwrap_or_default().len()
}

fn reported_call(group: CallGroup, totals: CallTotals) -> ReportedCall {
    let mean_ms = totals.latency_ms / f64::from(totals.count);
    ReportedCall {
        skill: group.skill,
        outcome: group.outcome,
        // Two decimals keep the message short.
        latency_ms: group.latency_bin.map(|_| (mean_ms * 100.0).round() / 100.0),
        count: totals.count,
        error: totals.error.as_deref().and_then(redact_error),
        trace_id: totals.trace_id,
    }
}
