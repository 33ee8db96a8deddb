//! Finds the outage of a whole server or origin, from a streak of failures among its skills.
//!
//! One answer to any sibling ends the streak. So an endpoint that breaks behind a gateway is left
//! to its own detector, and takes no sibling with it. In a large group the routine probes are
//! evidence enough: only the first few to fail follow that up, and the rest wait for the result.

use std::collections::BTreeSet;

use super::recovery::SharedRecovery;
use super::{MIN_FAILURES, PROBED_AT_ONCE, SiblingProbe, has_expired};
use crate::engine::entry::SkillEntry;
use crate::engine::time_scale::TimeScale;
use crate::engine::{Engine, SkillKey};
use crate::model::{Cadence, Duration, Failure, PlanRole, Timestamp};

/// How long a streak must last to be an outage. Siblings together see nearly every blip, where one
/// skill alone sees few, so with the usual time two restarts in a row would raise more false alarms.
pub(super) const MIN_SHARED_OUTAGE: Duration = Duration::from_secs(20);
/// A streak is wide once this many members have failed in it. The failure of one more is then no
/// chance, whatever kind it is.
pub(super) const WIDE_STREAK: usize = 32;

/// Failures of siblings, with no answer to any of them in between.
pub(super) struct SharedStreak {
    /// When the earliest of the failed probes started.
    since: Timestamp,
    /// When the latest started. A probe that times out says nothing of the time that it waited.
    last_started: Timestamp,
    last_failure_at: Timestamp,
    failures: u32,
    /// The first members whose failure was a surprise, up to [`WIDE_STREAK`].
    first_failing: Vec<SkillKey>,
    /// Later ones, which make no extra probes while the streak lasts.
    waiting: BTreeSet<SkillKey>,
    /// Whether no probe has got a connection. That cannot be down to one endpoint.
    is_all_unsent: bool,
    /// Whether a few other members were probed, to see if they fail too.
    has_probed_others: bool,
    is_outage: bool,
}

impl SharedStreak {
    fn new(since: Timestamp) -> Self {
        Self {
            since,
            last_started: since,
            last_failure_at: since,
            failures: 0,
            first_failing: Vec::new(),
            waiting: BTreeSet::new(),
            is_all_unsent: true,
            has_probed_others: false,
            is_outage: false,
        }
    }

    fn add(&mut self, now: Timestamp, started: Timestamp, failure: &Failure) {
        self.since = self.since.min(started);
        self.last_started = self.last_started.max(started);
        self.last_failure_at = now;
        self.failures = self.failures.saturating_add(1);
        self.is_all_unsent &= failure.is_unsent;
    }

    pub(super) fn is_wide(&self) -> bool {
        self.first_failing.len() >= WIDE_STREAK
    }

    pub(super) fn span(&self) -> Duration {
        self.last_started - self.since
    }

    pub(super) fn is_waiting(&self, key: SkillKey) -> bool {
        self.waiting.contains(&key)
    }

    pub(super) fn forget(&mut self, key: SkillKey) {
        self.waiting.remove(&key);
        self.first_failing.retain(|other| *other != key);
    }

    /// Whether the failures of this member are part of the outage, and not chance.
    fn accounts_for(&self, entry: &SkillEntry) -> bool {
        let health = &entry.state.health;
        let has_failed_twice = health.failures_in_a_row() > 1 && !health.is_flaky();
        self.is_all_unsent || self.is_wide() || has_failed_twice
    }
}

impl SkillEntry {
    /// Whether it can leave the follow-up of its failure to siblings on this `scale`.
    /// One that fails again has outlasted an earlier streak, and must not wait for ever.
    fn can_wait_for_siblings(&self, scale: TimeScale) -> bool {
        let Cadence::Every(interval) = self.plan.cadence else {
            return false;
        };
        let health = &self.state.health;
        TimeScale { interval }.extra_probe_gap() >= scale.extra_probe_gap()
            && self.plan.faulty_after.is_none()
            && health.outage().is_none()
            && (health.failures_in_a_row() == 1 || self.plan.min_outage.is_some())
    }
}

impl Engine {
    /// Ends the group's streak, because its server has answered this probe.
    pub(super) fn end_streak(&mut self, now: Timestamp, probe: SiblingProbe) {
        let group = &mut self.siblings[probe.group];
        group.last_answer = group.last_answer.max(probe.started);
        // A slow answer to a probe from before the streak says nothing against it.
        let Some(streak) = group.streak.take_if(|it| probe.started >= it.since) else {
            return;
        };
        if streak.is_outage && streak.is_wide() {
            group.recovery = Some(Box::new(SharedRecovery::new(group.faulty.clone())));
        }
        self.probe_siblings(now, streak.waiting);
    }

    /// Counts a failure that may be the server's, and acts on what the streak then shows.
    pub(super) fn extend_streak(&mut self, now: Timestamp, probe: SiblingProbe, failure: &Failure) {
        let SiblingProbe { key, started, .. } = probe;
        let entry = &self.entries[&key];
        let group = &mut self.siblings[probe.group];
        if started < group.last_answer {
            return;
        }
        let (scale, timeout) = (group.scale, entry.plan.timeout);
        group
            .streak
            .take_if(|streak| has_expired(now, streak.last_failure_at, scale, timeout));
        let is_surprise = !probe.was_in_outage && !entry.state.health.is_flaky();
        if group.streak.is_none() && !is_surprise {
            return;
        }
        let streak = group
            .streak
            .get_or_insert_with(|| Box::new(SharedStreak::new(started)));
        streak.add(now, started, failure);
        streak.waiting.remove(&key);
        if !streak.first_failing.contains(&key) {
            if is_surprise && !streak.is_wide() {
                streak.first_failing.push(key);
            } else if streak.is_wide() && entry.can_wait_for_siblings(scale) {
                streak.waiting.insert(key);
            }
        }

        // A probe of its listing shows for all the tools of a server whether that is down.
        if streak.failures == 1
            && failure.is_unsent
            && let PlanRole::Tool(listing) = &entry.plan.role
            && let Some(&listing_key) = self.keys.get(listing)
        {
            self.probe_siblings(now, [listing_key]);
        }
        self.judge_streak(now, probe);
    }

    /// Has a few siblings probed once the streak outlasts a blip, and all once it is an outage.
    fn judge_streak(&mut self, now: Timestamp, probe: SiblingProbe) {
        let group = &mut self.siblings[probe.group];
        let min_span = group.scale.scaled(MIN_SHARED_OUTAGE);
        let Some(streak) = &mut group.streak else {
            return;
        };
        let span = streak.span();
        let mut failing = Vec::new();
        let mut most_probed = 0;
        if streak.is_outage {
            failing.push(probe.key);
        } else if streak.first_failing.len() > 1
            && streak.failures >= MIN_FAILURES
            && span >= min_span
        {
            streak.is_outage = true;
            failing.push(probe.key);
            failing.extend(streak.first_failing.iter().chain(&streak.waiting));
            most_probed = usize::MAX;
        } else if !streak.has_probed_others
            && streak.failures > 1
            && now - streak.since >= min_span - group.scale.extra_probe_gap()
        {
            // That leaves them just the time to fail twice.
            streak.has_probed_others = true;
            most_probed = PROBED_AT_ONCE;
        }

        let entries = &self.entries;
        failing.retain(|key| {
            entries[key].state.health.outage().is_none() && streak.accounts_for(&entries[key])
        });
        let lasted = now - streak.since;
        let is_worth_probing = |key: &SkillKey| {
            let entry = &entries[key];
            entry.may_reveal_failure() && entry.plan.min_outage.is_none_or(|min| min <= lasted)
        };
        let members = group.members.iter().copied();
        let others: Vec<_> = members.filter(is_worth_probing).take(most_probed).collect();

        for key in failing {
            self.confirm_outage(now, key, span);
        }
        self.probe_siblings(now, others);
    }
}
