//! Adds up a router's calls between two sends, and turns the sums into messages.
//!
//! Adding is cheap, and whatever costs more is left until the messages are made. This file does no
//! I/O.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::redact::{error_head, redact_error};
use crate::wire::{CallOutcome, LARGEST_REPORT, ReportMessage, ReportedCall, is_trace_id};

/// A batch holds at most this many entries for calls, and as many for each kind of count.
const MAX_BATCH_ENTRIES: usize = 20_000;
/// A skill with a longer name is not reported.
const MAX_NAME_BYTES: usize = 256;
/// Room for the keys that an empty report leaves out.
const OPTIONAL_KEY_BYTES: usize = 64;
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
    avoided: BTreeMap<String, u32>,
    failed_over: BTreeMap<String, u32>,
    also_avoided: BTreeMap<String, u32>,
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
        add_one(&mut self.offered, skill);
    }

    /// Adds one call or turn that was kept from all of these skills.
    pub(super) fn add_avoided<T: AsRef<str>>(&mut self, skills: impl IntoIterator<Item = T>) {
        let mut skills = skills.into_iter();
        if let Some(first) = skills.next() {
            add_one(&mut self.avoided, first.as_ref());
        }
        for skill in skills {
            add_one(&mut self.also_avoided, skill.as_ref());
        }
    }

    /// Adds one call for `skill` that a fallback answered.
    pub(super) fn add_failed_over(&mut self, skill: &str, was_avoided: bool) {
        add_one(&mut self.failed_over, skill);
        if was_avoided {
            add_one(&mut self.also_avoided, skill);
        }
    }

    /// The batch as reports of `router`, each of which fits into [`LARGEST_REPORT`].
    pub(super) fn into_reports(self, router: &str) -> Vec<ReportMessage> {
        let mut packer = ReportPacker {
            router,
            reports: Vec::new(),
            bytes_left: 0,
        };
        for (group, totals) in self.calls {
            let call = reported_call(group, totals);
            packer.with_room_for(&call).calls.push(call);
        }
        packer.add_counts(self.offered, |report| &mut report.offered);
        packer.add_counts(self.avoided, |report| &mut report.avoided);
        packer.add_counts(self.failed_over, |report| &mut report.failed_over);
        packer.add_counts(self.also_avoided, |report| &mut report.also_avoided);
        packer.reports
    }
}

fn add_one(counts: &mut BTreeMap<String, u32>, skill: &str) {
    if let Some(times) = counts.get_mut(skill) {
        *times = times.saturating_add(1);
    } else if skill.len() <= MAX_NAME_BYTES && counts.len() < MAX_BATCH_ENTRIES {
        counts.insert(skill.to_owned(), 1);
    }
}

/// Fills one report after another.
struct ReportPacker<'a> {
    router: &'a str,
    reports: Vec<ReportMessage>,
    /// The room in the last report.
    bytes_left: usize,
}

impl ReportPacker<'_> {
    fn add_counts(
        &mut self,
        counts: BTreeMap<String, u32>,
        field: impl Fn(&mut ReportMessage) -> &mut BTreeMap<String, u32>,
    ) {
        for entry in counts {
            field(self.with_room_for(&entry)).insert(entry.0, entry.1);
        }
    }

    /// The report to which `entry` is to be added. Entries are measured as JSON, in which a name
    /// can grow sixfold.
    fn with_room_for(&mut self, entry: &impl Serialize) -> &mut ReportMessage {
        let bytes = json_size(entry) + ",".len();
        if bytes > self.bytes_left {
            let report = ReportMessage {
                router: self.router.to_owned(),
                ..ReportMessage::default()
            };
            self.bytes_left =
                LARGEST_REPORT.saturating_sub(json_size(&report) + OPTIONAL_KEY_BYTES);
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
