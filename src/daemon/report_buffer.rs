//! Checks routers' reports, and adds them up until the event loop takes them.
//!
//! The reader's thread fills it. Reports come from outside, so its size must depend only on the
//! number of skills, and never on how many reports or names arrive. It judges no skill.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::report_routers::{RouterList, RouterTable};
use crate::control::ReportCounts;
use crate::engine::{CallStats, ImpactCounts, MAX_ROUTERS, OTHER_ROUTERS};
use crate::model::Timestamp;
use crate::node::{ReportBatch, RouterCallStats};
use crate::text::one_line;
use crate::wire::{
    CallOutcome, FailedCall, LARGEST_REPORT, ReportMessage, ReportedCall, is_trace_id,
};

const MAX_BYTES_PER_SECOND: usize = 32 << 20;
const MAX_CALL_COUNT: u32 = 1_000_000;
const MAX_LATENCY_MS: f64 = 86_400_000.0;
const MAX_NAME_CHARS: usize = 60;
/// More of an error is kept than will be shown, so that a secret at the cut can still be found.
const MAX_KEPT_ERROR_BYTES: usize = 2048;
const MAX_UNKNOWN_NAMES: usize = 5;

/// How far the sender of a report is believed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    Authenticated,
    /// Any local process, on the private server. Its report of a failure is only a reason to probe.
    Anonymous,
}

/// The sums of the reports that are waiting, shared between two threads.
#[derive(Default)]
pub(super) struct ReportBuffer {
    contents: Mutex<BufferContents>,
    filled: Notify,
}

#[derive(Default)]
struct BufferContents {
    /// The skills whose reports are taken in.
    skills: HashSet<Arc<str>>,
    batch: ReportBatch,
    counts: ReportCounts,
    routers: RouterTable,
    /// One for each level of [`Trust`], so that an anonymous flood does not crowd out the routers.
    rate_windows: [Option<RateWindow>; 2],
}

/// A fixed-window rate limiter: the bytes that were let in during the second from `start`.
#[derive(Clone, Copy)]
struct RateWindow {
    start: Instant,
    bytes: usize,
}

impl ReportBuffer {
    /// Adds one message, or counts why it was dropped.
    pub(crate) fn receive(&self, message: &[u8], trust: Trust, now: Instant) {
        if !self.lock().admit(message.len(), trust, now) {
            return;
        }
        // The lock is not held while parsing, so that the event loop does not wait for that.
        let report = serde_json::from_slice(message).ok().filter(is_plausible);
        let mut contents = self.lock();
        let was_empty = contents.is_empty();
        match report {
            Some(report) => contents.add(&report, trust, now),
            None => contents.counts.malformed += 1,
        }
        if was_empty && !contents.is_empty() {
            self.filled.notify_one();
        }
    }

    /// Counts a message that the NATS client dropped, because they came faster than they were read.
    pub(crate) fn count_dropped(&self) {
        self.lock().counts.flooding += 1;
    }

    /// Waits for the first report since the last [`ReportBuffer::take`].
    pub(crate) async fn filled(&self) {
        self.filled.notified().await;
    }

    /// Empties the buffer.
    pub(crate) fn take(&self) -> ReportBatch {
        std::mem::take(&mut self.lock().batch)
    }

    pub(crate) fn counts(&self) -> ReportCounts {
        self.lock().counts.clone()
    }

    /// The routers that are connected at `time`, which is now.
    pub(crate) fn routers(&self, time: Timestamp) -> RouterList {
        self.lock().routers.list(Instant::now(), time)
    }

    pub(crate) fn expire_routers(&self) {
        self.lock().routers.expire(Instant::now());
    }

    pub(crate) fn accept_skills(&self, skills: Vec<Arc<str>>) {
        self.lock().skills.extend(skills);
    }

    pub(crate) fn reject_skill(&self, skill: &str) {
        self.lock().skills.remove(skill);
    }

    fn lock(&self) -> MutexGuard<'_, BufferContents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether the report names its router, and its numbers are ones that a router could have measured.
fn is_plausible(report: &ReportMessage) -> bool {
    let are_calls_plausible = report.calls.iter().all(|call| {
        call.count <= MAX_CALL_COUNT
            && call
                .latency_ms
                .is_none_or(|ms| (0.0..=MAX_LATENCY_MS).contains(&ms))
    });
    let counts = [
        &report.offered,
        &report.avoided,
        &report.failed_over,
        &report.also_avoided,
    ];
    let mut counts = counts.into_iter().flat_map(|by_skill| by_skill.values());
    !report.router.trim().is_empty()
        && are_calls_plausible
        && counts.all(|times| *times <= MAX_CALL_COUNT)
}

/// What the router says of the call, if it is a failure and there is anything.
fn failed_call(call: &ReportedCall) -> Option<FailedCall> {
    if call.outcome != CallOutcome::Error || call.count == 0 {
        return None;
    }
    let head = |error: &String| error[..error.floor_char_boundary(MAX_KEPT_ERROR_BYTES)].to_owned();
    let failed_call = FailedCall {
        error: call.error.as_ref().map(head),
        trace_id: call.trace_id.clone().filter(|id| is_trace_id(id)),
    };
    (failed_call != FailedCall::default()).then_some(failed_call)
}

impl BufferContents {
    /// Whether a message of this size is to be read. If not, the reason is counted.
    fn admit(&mut self, bytes: usize, trust: Trust, now: Instant) -> bool {
        if bytes > LARGEST_REPORT {
            self.counts.oversized += 1;
            return false;
        }
        let mut window = match self.rate_windows[trust as usize] {
            Some(window) if now - window.start < Duration::from_secs(1) => window,
            _ => RateWindow {
                start: now,
                bytes: 0,
            },
        };
        window.bytes += bytes;
        if window.bytes > MAX_BYTES_PER_SECOND {
            self.counts.flooding += 1;
            return false;
        }
        self.rate_windows[trust as usize] = Some(window);
        true
    }

    fn is_empty(&self) -> bool {
        self.batch.call_stats.is_empty()
            && self.batch.impact.is_empty()
            && self.batch.suspects.is_empty()
    }

    fn add(&mut self, report: &ReportMessage, trust: Trust, now: Instant) {
        let router = one_line(&report.router, MAX_NAME_CHARS).into();
        for call in &report.calls {
            let Some(skill) = self.look_up(&call.skill) else {
                self.counts.unknown_skill += u64::from(call.count);
                continue;
            };
            self.counts.calls += u64::from(call.count);
            if trust == Trust::Authenticated {
                let calls = self.calls_of(skill, &router);
                calls
                    .stats
                    .record(call.outcome, call.latency_ms, call.count);
                if let Some(failed_call) = failed_call(call) {
                    calls.failed_call = Some(failed_call);
                }
            } else {
                self.counts.anonymous += u64::from(call.count);
                if call.outcome == CallOutcome::Error && call.count > 0 {
                    self.batch.suspects.insert(skill);
                }
            }
        }
        if trust == Trust::Authenticated {
            for (skill, times) in &report.offered {
                if let Some(skill) = self.look_up(skill) {
                    self.calls_of(skill, &router).stats.offered += f64::from(*times);
                }
            }
            let calls = self.add_impact(report);
            self.routers
                .note(&router, report.presence.as_ref(), calls, now);
        }
    }

    /// Adds what agents met of the watched skills, and gives the sum of the report's calls of them.
    fn add_impact(&mut self, report: &ReportMessage) -> ImpactCounts {
        let mut sum = ImpactCounts::default();
        for call in &report.calls {
            if let Some(impact) = self.impact_of(&call.skill, call.count) {
                let count = u64::from(call.count);
                let failed = if call.outcome == CallOutcome::Error {
                    count
                } else {
                    0
                };
                impact.calls += count;
                impact.failed += failed;
                sum.calls += count;
                sum.failed += failed;
            }
        }
        self.counts.failed += sum.failed;
        for (skill, &count) in &report.avoided {
            if let Some(impact) = self.impact_of(skill, count) {
                impact.avoided += u64::from(count);
                self.batch.saved.avoided += u64::from(count);
                self.counts.avoided += u64::from(count);
            }
        }
        for (skill, &count) in &report.failed_over {
            if let Some(impact) = self.impact_of(skill, count) {
                impact.failed_over += u64::from(count);
                self.batch.saved.failed_over += u64::from(count);
                self.counts.failed_over += u64::from(count);
            }
        }
        for (skill, &count) in &report.also_avoided {
            if let Some(impact) = self.impact_of(skill, count) {
                impact.avoided += u64::from(count);
            }
        }
        sum
    }

    /// Where to add `count` for a skill. `None` if that is nothing, or the skill is not watched.
    fn impact_of(&mut self, name: &str, count: u32) -> Option<&mut ImpactCounts> {
        let skill = self.skills.get(name).filter(|_| count > 0)?;
        Some(self.batch.impact.entry(skill.clone()).or_default())
    }

    /// The id of a watched skill. Of other names, the first few are kept as a hint at a typo.
    fn look_up(&mut self, name: &str) -> Option<Arc<str>> {
        let found = self.skills.get(name).cloned();
        let unknown_names = &mut self.counts.unknown_names;
        if found.is_none() && unknown_names.len() < MAX_UNKNOWN_NAMES {
            let name = one_line(name, MAX_NAME_CHARS);
            if !unknown_names.contains(&name) {
                unknown_names.push(name);
            }
        }
        found
    }

    /// The first [`MAX_ROUTERS`] routers of a skill are counted apart, and all others together.
    fn calls_of(&mut self, skill: Arc<str>, router: &Arc<str>) -> &mut RouterCallStats {
        let routers = self.batch.call_stats.entry(skill).or_default();
        let index = routers
            .iter()
            .position(|known| known.router == *router)
            .unwrap_or(routers.len().min(MAX_ROUTERS));
        if index == routers.len() {
            let router = if index < MAX_ROUTERS {
                router.clone()
            } else {
                OTHER_ROUTERS.into()
            };
            routers.push(RouterCallStats {
                router,
                stats: CallStats::default(),
                failed_call: None,
            });
        }
        &mut routers[index]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flood_of_names_and_bytes_is_counted_and_takes_no_room() {
        let buffer = ReportBuffer::default();
        let start = Instant::now();
        let receive = |message: &str, second: u64| {
            let now = start + Duration::from_secs(second);
            buffer.receive(message.as_bytes(), Trust::Authenticated, now);
        };
        buffer.accept_skills(vec!["a".into()]);
        for n in 0..1000 {
            let calls = json!([
                {"skill": "a", "outcome": "ok"},
                {"skill": format!("s{n}"), "outcome": "ok", "count": 2},
            ]);
            receive(
                &json!({"router": format!("r{n}"), "calls": calls}).to_string(),
                0,
            );
        }
        let call_stats = buffer.take().call_stats;
        assert_eq!(call_stats.len(), 1);
        assert_eq!(call_stats["a"].len(), MAX_ROUTERS + 1);
        assert_eq!(call_stats["a"][MAX_ROUTERS].stats.ok, 984.0);

        let padded = format!("{{\"router\": \"r\"}}{}", " ".repeat(LARGEST_REPORT - 15));
        for _ in 0..200 {
            receive(&padded, 1);
        }
        receive(&padded, 2);
        let counts = buffer.counts();
        assert_eq!(
            (
                counts.calls,
                counts.unknown_skill,
                counts.flooding,
                counts.malformed
            ),
            (1000, 2000, 72, 0)
        );
        assert_eq!(counts.unknown_names, ["s0", "s1", "s2", "s3", "s4"]);
    }
}
