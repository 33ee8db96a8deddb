//! Shares evidence between siblings: skills from one source, such as the tools of one MCP server.
//!
//! Siblings often have a backend in common. So when one fails, the others are probed early, and
//! the failures of several together prove an outage sooner than those of one could. Only a sibling
//! that has failed itself is ever made faulty, because sharing a source proves nothing alone.
//!
//! Siblings also take turns to be probed; see `schedule/rotation.rs`. Nothing here is stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use super::detectors::MIN_OUTAGE;
use super::entry::SkillEntry;
use super::schedule::{ProbeJob, Rotations};
use super::time_scale::TimeScale;
use super::{Engine, SkillKey};
use crate::model::{Duration, Failure, Observation, Plan, PlanRole, Timestamp, Verdict};
use crate::wire::Reason;

/// The failures among siblings that prove an outage. It is as many as one reliable skill needs.
const MIN_FAILURES: u32 = 4;
/// A failure that takes this long is believed at once. It is no passing glitch, and a second one
/// would take as long to get.
const SLOW_FAILURE_MS: f64 = 1000.0;
/// Each sibling that is found failing has this many others probed. So the search spreads quickly
/// through a large source in an outage, and a glitch costs few probes.
const PROBED_PER_FAILURE: usize = 16;
/// A run of failures expires when none was added for this long, before scaling, plus the time that
/// two probes may take.
const RUN_EXPIRY: Duration = Duration::from_mins(1);

/// The skills of one source.
#[derive(Default)]
pub(crate) struct SiblingGroup {
    members: BTreeSet<SkillKey>,
    pub rotations: Rotations,
    run: Option<FailureRun>,
    /// The members that are in an outage. When one of them passes, the rest are probed early.
    faulty: BTreeSet<SkillKey>,
    /// The members whose empty replies count as failures, as those began with the others' outage.
    failing_by_empty_reply: BTreeSet<SkillKey>,
    /// The latest time for which a recheck of a faulty member was planned. The members take turns,
    /// since the first to pass has the others probed.
    pub last_recheck: Option<Timestamp>,
}

impl SiblingGroup {
    pub(crate) fn join(&mut self, key: SkillKey, plan: &Plan) {
        self.members.insert(key);
        self.rotations.join(key, plan);
    }

    pub(crate) fn leave(&mut self, key: SkillKey) {
        self.members.remove(&key);
        self.faulty.remove(&key);
        self.failing_by_empty_reply.remove(&key);
        self.rotations.leave(key);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// Forgets every point in time, because the clock has jumped.
    pub(crate) fn forget_times(&mut self) {
        self.run = None;
        self.last_recheck = None;
        self.rotations.forget_times();
    }

    /// Counts a member's pass. Returns the members to probe early: if it was in an outage, the
    /// others that are have probably recovered too.
    fn handle_pass(&mut self, key: SkillKey) -> BTreeSet<SkillKey> {
        if let Some(run) = &mut self.run {
            let has_ended = run.handle_pass(key);
            if has_ended {
                self.run = None;
            }
        }
        let was_faulty = self.faulty.remove(&key);
        if !was_faulty {
            return BTreeSet::new();
        }
        self.failing_by_empty_reply.clear();
        self.last_recheck = None;
        std::mem::take(&mut self.faulty)
    }
}

/// The group of the skill with this plan, if it comes from a source.
pub(crate) fn group_of<'a>(
    groups: &'a mut HashMap<Arc<str>, SiblingGroup>,
    plan: &Plan,
) -> Option<&'a mut SiblingGroup> {
    groups.get_mut(plan.source.as_ref()?)
}

/// Recent failures of usually reliable siblings, none of which has passed since.
struct FailureRun {
    /// When the earliest of the failed probes started.
    since: Timestamp,
    last_failure_at: Timestamp,
    failures: u32,
    /// When the first failed probe of each sibling started.
    first_failures: BTreeMap<SkillKey, Timestamp>,
    /// The siblings whose failures are more than chance: they failed twice in a row, or slowly.
    failing: BTreeSet<SkillKey>,
    /// Where in the members to go on looking for siblings to probe.
    probe_cursor: Bound<SkillKey>,
    /// Whether the run has been found to be an outage.
    is_outage: bool,
}

impl FailureRun {
    fn new(since: Timestamp) -> Self {
        Self {
            since,
            last_failure_at: since,
            failures: 0,
            first_failures: BTreeMap::new(),
            failing: BTreeSet::new(),
            probe_cursor: Bound::Unbounded,
            is_outage: false,
        }
    }

    fn handle_failure(&mut self, now: Timestamp, key: SkillKey, started: Timestamp) {
        self.last_failure_at = now;
        self.failures += 1;
        self.first_failures.entry(key).or_insert(started);
    }

    /// Counts a sibling's pass, and returns whether that ends the run. The pass of one that never
    /// failed does not, as it may not use the broken backend.
    fn handle_pass(&mut self, key: SkillKey) -> bool {
        // A single failure before this pass was chance. It is taken out of the run, or a later
        // glitch would look as if it had lasted since then.
        if self.first_failures.remove(&key).is_some() {
            self.failures -= 1;
            if let Some(earliest) = self.first_failures.values().min() {
                self.since = *earliest;
            }
        }
        self.failing.contains(&key) || self.first_failures.is_empty()
    }

    fn has_expired(&self, now: Timestamp, scale: TimeScale, probe_timeout: Duration) -> bool {
        now - self.last_failure_at > scale.scaled(RUN_EXPIRY) + 2 * probe_timeout
    }

    /// Whether enough siblings have failed often enough, and for long enough, to prove an outage.
    fn proves_outage(&self, now: Timestamp, scale: TimeScale) -> bool {
        self.failing.len() > 1
            && self.failures >= MIN_FAILURES
            && now - self.since >= scale.scaled(MIN_OUTAGE)
    }

    /// A sibling that gave data at this time or later still had some just before the run began.
    fn shortly_before_start(&self, scale: TimeScale) -> Timestamp {
        self.since - 2 * scale.interval
    }

    /// Picks the next few of `members` to probe, going on from those that were picked before.
    fn next_to_probe(
        &mut self,
        members: &BTreeSet<SkillKey>,
        is_worth_probing: impl Fn(&SkillKey) -> bool,
    ) -> Vec<SkillKey> {
        let remaining = members.range((self.probe_cursor, Bound::Unbounded));
        let picked: Vec<_> = remaining
            .copied()
            .filter(is_worth_probing)
            .take(PROBED_PER_FAILURE)
            .collect();
        if let Some(last) = picked.last() {
            self.probe_cursor = Bound::Excluded(*last);
        }
        picked
    }
}

impl SkillEntry {
    /// Whether a probe of it could show a failure that is not known yet.
    fn may_reveal_failure(&self) -> bool {
        let health = &self.state.health;
        health.failures_in_a_row() == 0
            && health.no_evidence_reason().is_none()
            && self.plan.hold.is_none()
    }
}

impl Engine {
    /// Turns an empty reply into a failure if the skill's replies became empty just as its siblings
    /// went down. Some tools swallow their backend's error, and answer that they found nothing.
    /// Call it before [`Engine::handle_observation`].
    pub fn reclassify_empty_reply(
        &mut self,
        now: Timestamp,
        job: &ProbeJob,
        observation: &mut Observation,
    ) {
        let has_passed = matches!(observation.verdict, Verdict::Pass | Verdict::Drift(_));
        if !observation.is_empty || !has_passed {
            return;
        }
        let Some(entry) = self.entries.get(&job.key) else {
            return;
        };
        let Some(group) = group_of(&mut self.siblings, &job.plan) else {
            return;
        };
        let scale = entry.time_scale(now, self.sampler.cycle());
        let health = &entry.state.health;
        let began_with_outage = group.run.as_ref().is_some_and(|run| {
            run.is_outage
                && !run.has_expired(now, scale, job.plan.timeout)
                && health.had_data_since(run.shortly_before_start(scale))
        });
        if began_with_outage || group.failing_by_empty_reply.contains(&job.key) {
            group.failing_by_empty_reply.insert(job.key);
            let message = "it finds nothing since the other skills of its source began to fail";
            observation.verdict = Verdict::Fail(Failure::new(Reason::Error, message));
        }
    }

    /// Counts a probe towards the evidence that siblings share. The skill's own detectors must have
    /// seen it already, and `was_in_outage` is what they said before.
    pub(super) fn share_with_siblings(
        &mut self,
        now: Timestamp,
        key: SkillKey,
        started: Timestamp,
        observation: &Observation,
        was_in_outage: bool,
    ) {
        let Some(entry) = self.entries.get(&key) else {
            return;
        };
        let Some(group) = group_of(&mut self.siblings, &entry.plan) else {
            return;
        };
        let health = &entry.state.health;
        if health.outage().is_some() && health.failures_in_a_row() > 0 {
            group.faulty.insert(key);
        }
        match &observation.verdict {
            Verdict::Pass | Verdict::Drift(_) => {
                for sibling in group.handle_pass(key) {
                    self.probe_early(now, sibling);
                }
            }
            Verdict::Fail(failure) => {
                // A failure that was to be expected says nothing about the backend.
                if failure.reason == Reason::RateLimited
                    || was_in_outage
                    || !health.is_usually_reliable()
                {
                    return;
                }
                let scale = entry.time_scale(now, self.sampler.cycle());
                if let Some(run) = &group.run
                    && run.has_expired(now, scale, entry.plan.timeout)
                {
                    group.run = None;
                }
                let run = group.run.get_or_insert_with(|| FailureRun::new(started));
                run.handle_failure(now, key, started);

                // One quick failure may be chance, and is not followed up yet.
                let is_slow = failure.reason == Reason::Timeout
                    || observation.latency_ms >= Some(SLOW_FAILURE_MS);
                if is_slow || health.failures_in_a_row() > 1 {
                    self.follow_up_failure(now, key, scale);
                }
            }
            Verdict::Skipped(_) | Verdict::Inconclusive(_) => {}
        }
    }

    /// Probes the faulty siblings of a skill whose real calls have begun to work again.
    pub(super) fn probe_faulty_siblings(&mut self, now: Timestamp, key: SkillKey) {
        let Some(group) = group_of(&mut self.siblings, &self.entries[&key].plan) else {
            return;
        };
        for sibling in group.faulty.clone() {
            if self.entries[&sibling].state.health.is_worth_rechecking() {
                self.probe_early(now, sibling);
            }
        }
    }

    /// Acts on a failure that is more than chance: has siblings probed, and declares an outage once
    /// the run proves one.
    fn follow_up_failure(&mut self, now: Timestamp, key: SkillKey, scale: TimeScale) {
        let entries = &self.entries;
        let plan = &entries[&key].plan;
        let Some(SiblingGroup {
            members,
            run: Some(run),
            ..
        }) = group_of(&mut self.siblings, plan)
        else {
            return;
        };

        let mut to_probe = Vec::new();
        let is_newly_failing = run.failing.insert(key);
        if is_newly_failing {
            to_probe = run.next_to_probe(members, |other| entries[other].may_reveal_failure());
            // The whole server may be down, which a probe of its listing shows for all its tools.
            if run.failing.len() == 1
                && let PlanRole::Tool(listing) = &plan.role
                && let Some(&listing_key) = self.keys.get(listing)
            {
                to_probe.push(listing_key);
            }
        }

        let mut in_outage = Vec::new();
        if run.proves_outage(now, scale) {
            if run.is_outage {
                // The others were confirmed when the outage was first proved.
                in_outage.push(key);
            } else {
                run.is_outage = true;
                in_outage.extend(&run.failing);
                // Replies that have just become empty count as failures from here on.
                let since = run.shortly_before_start(scale);
                for other in members.iter() {
                    if entries[other].state.health.has_become_empty_since(since) {
                        to_probe.push(*other);
                    }
                }
            }
        }

        let span = now - run.since;
        for sibling in in_outage {
            self.confirm_outage(now, sibling, span);
        }
        for sibling in to_probe {
            self.probe_early(now, sibling);
        }
    }

    /// Makes a failing sibling faulty, unless its own `min_outage` is longer than the run's `span`.
    fn confirm_outage(&mut self, now: Timestamp, key: SkillKey, span: Duration) {
        let Some(entry) = self.entries.get_mut(&key) else {
            return;
        };
        if entry.plan.min_outage.is_some_and(|min| span < min) {
            return;
        }
        let scale = entry.time_scale(now, self.sampler.cycle());
        entry.state.health.confirm_outage(now, scale);
        if let Some(group) = group_of(&mut self.siblings, &entry.plan) {
            group.faulty.insert(key);
        }
        self.update_status(now, key);
    }
}
