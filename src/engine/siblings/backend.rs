//! Finds the outage of a backend that some skills of a source use, such as a server's database.
//!
//! The other skills may go on passing, so each must fail more than by chance before it is blamed.
//! The skills of an origin are not judged here, as they may have nothing else in common.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::groups::GroupKind;
use super::streak::MIN_SHARED_OUTAGE;
use super::{MIN_FAILURES, PROBED_AT_ONCE, SiblingGroup, SiblingProbe, has_expired};
use crate::engine::detectors::MIN_OUTAGE;
use crate::engine::schedule::ProbeJob;
use crate::engine::time_scale::TimeScale;
use crate::engine::{Engine, SkillKey};
use crate::model::{Failure, Observation, PlanRole, Timestamp, Verdict};
use crate::wire::Reason;

/// A failure that takes this long is followed up at once. It is no passing glitch, and a second one
/// would take as long to get.
const SLOW_FAILURE_MS: f64 = 1000.0;

/// Recent failures of usually reliable siblings, none of which has passed since.
pub(super) struct FailureRun {
    /// When the earliest of the failed probes started.
    since: Timestamp,
    last_failure_at: Timestamp,
    failures: u32,
    /// When the first failed probe of each sibling started.
    first_failures: BTreeMap<SkillKey, Timestamp>,
    /// The same, in order of time.
    first_failures_by_time: BTreeSet<(Timestamp, SkillKey)>,
    /// The siblings whose failures are more than chance: they failed twice in a row, or slowly
    /// while none passed.
    failing: BTreeSet<SkillKey>,
    has_seen_pass: bool,
    /// How many siblings may be probed for those. Each adds a few, so the search spreads quickly
    /// through a large source in an outage, and a glitch costs few probes.
    probe_allowance: usize,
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
            first_failures_by_time: BTreeSet::new(),
            failing: BTreeSet::new(),
            has_seen_pass: false,
            probe_allowance: 0,
            probe_cursor: Bound::Unbounded,
            is_outage: false,
        }
    }

    fn handle_failure(&mut self, now: Timestamp, key: SkillKey, started: Timestamp) {
        self.last_failure_at = now;
        self.failures += 1;
        let first = *self.first_failures.entry(key).or_insert(started);
        self.first_failures_by_time.insert((first, key));
    }

    /// Counts a sibling's pass, and returns whether that ends the run. The pass of one that never
    /// failed does not, as it may not use the broken backend.
    fn handle_pass(&mut self, key: SkillKey) -> bool {
        self.has_seen_pass = true;
        // A single failure before this pass was chance. It is taken out of the run, or a later
        // glitch would look as if it had lasted since then.
        if let Some(first) = self.first_failures.remove(&key) {
            self.failures -= 1;
            self.first_failures_by_time.remove(&(first, key));
            if let Some((earliest, _)) = self.first_failures_by_time.first() {
                self.since = *earliest;
            }
        }
        self.failing.contains(&key) || self.first_failures.is_empty()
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

    /// Picks as many of `members` to probe as is allowed, going on from those picked before.
    fn next_to_probe(
        &mut self,
        members: &BTreeSet<SkillKey>,
        is_worth_probing: impl Fn(&SkillKey) -> bool,
    ) -> Vec<SkillKey> {
        let mut picked = Vec::new();
        let allowance = std::mem::take(&mut self.probe_allowance);
        for key in members.range((self.probe_cursor, Bound::Unbounded)) {
            if picked.len() == allowance {
                break;
            }
            self.probe_cursor = Bound::Excluded(*key);
            if is_worth_probing(key) {
                picked.push(*key);
            }
        }
        picked
    }
}

impl SiblingGroup {
    pub(super) fn count_pass_in_run(&mut self, key: SkillKey) {
        self.run.take_if(|run| run.handle_pass(key));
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
        if !observation.is_empty || !has_passed || job.plan.source.is_none() {
            return;
        }
        let Some(entry) = self.entries.get(&job.key) else {
            return;
        };
        let Some(id) = entry.group else {
            return;
        };
        let group = &mut self.siblings[id];
        let scale = entry.time_scale(now, self.sampler.cycle());
        let health = &entry.state.health;
        let began_with_outage = group.run.as_ref().is_some_and(|run| {
            run.is_outage
                && !has_expired(now, run.last_failure_at, scale, job.plan.timeout)
                && health.had_data_since(run.shortly_before_start(scale))
        });
        if began_with_outage || group.failing_by_empty_reply.contains(&job.key) {
            group.failing_by_empty_reply.insert(job.key);
            let message = "it finds nothing since the other skills of its source began to fail";
            observation.verdict = Verdict::Fail(Failure::new(Reason::Error, message));
        }
    }

    /// Counts a failed probe of a source's skill, and follows it up if it is more than chance.
    pub(super) fn count_failure_in_run(
        &mut self,
        now: Timestamp,
        probe: SiblingProbe,
        observation: &Observation,
    ) {
        let entry = &self.entries[&probe.key];
        let group = &mut self.siblings[probe.group];
        let health = &entry.state.health;
        // A failure that was to be expected says nothing about the backend.
        if group.kind != GroupKind::Source || probe.was_in_outage || !health.is_usually_reliable() {
            return;
        }
        let scale = entry.time_scale(now, self.sampler.cycle());
        group
            .run
            .take_if(|run| has_expired(now, run.last_failure_at, scale, entry.plan.timeout));
        let run = group
            .run
            .get_or_insert_with(|| Box::new(FailureRun::new(probe.started)));
        run.handle_failure(now, probe.key, probe.started);

        // One quick failure may be chance, and so may a slow one while other siblings pass.
        let is_slow = observation.verdict.reason() == Some(Reason::Timeout)
            || observation.latency_ms >= Some(SLOW_FAILURE_MS);
        if (is_slow && !run.has_seen_pass) || health.failures_in_a_row() > 1 {
            self.follow_up_failure(now, probe, scale, is_slow);
        }
    }

    /// Acts on a failure that is more than chance: has siblings probed, and declares an outage once
    /// the run proves one.
    fn follow_up_failure(
        &mut self,
        now: Timestamp,
        probe: SiblingProbe,
        scale: TimeScale,
        is_slow: bool,
    ) {
        let key = probe.key;
        let entries = &self.entries;
        let SiblingGroup {
            members,
            streak,
            run: Some(run),
            ..
        } = &mut self.siblings[probe.group]
        else {
            return;
        };

        let mut to_probe = Vec::new();
        let is_newly_failing = run.failing.insert(key);
        if is_newly_failing {
            run.probe_allowance += PROBED_AT_ONCE;
            // The whole server may be down, which a probe of its listing shows for all its tools.
            if run.failing.len() == 1
                && let PlanRole::Tool(listing) = &entries[&key].plan.role
                && let Some(&listing_key) = self.keys.get(listing)
            {
                to_probe.push(listing_key);
            }
        }
        // If failures are quick, siblings can wait out a blip and still fail twice in time.
        let span = now - run.since;
        if is_slow || span >= scale.scaled(MIN_OUTAGE) - scale.extra_probe_gap() {
            to_probe.extend(run.next_to_probe(members, |it| entries[it].may_reveal_failure()));
        }

        // Among many skills there is always one that failed by chance just before a blip of all.
        let may_be_blip = streak.as_ref().is_some_and(|streak| {
            streak.is_wide() && streak.span() < scale.scaled(MIN_SHARED_OUTAGE)
        });
        let mut in_outage = Vec::new();
        if run.proves_outage(now, scale) && !may_be_blip {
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

        for sibling in in_outage {
            self.confirm_outage(now, sibling, span);
        }
        self.probe_siblings(now, to_probe);
    }
}
