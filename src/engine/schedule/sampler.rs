//! Picks the skills to probe in random batches, as the `sampling` setting asks.
//!
//! This is sampling without replacement: the skills are shuffled and dealt out a batch at a time,
//! and shuffled again when none is left. So each is probed exactly once a cycle, in an order that
//! varies. The sampler only picks keys, and knows nothing of a skill's state.

use std::collections::BTreeSet;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use crate::config::Sampling;
use crate::engine::SkillKey;
use crate::model::{Cadence, Duration, Plan, Timestamp};

/// Holds the place of a skill that another daemon probes. No skill has this key.
const REMOTE_MEMBER: SkillKey = 0;

/// The skills that are probed in random batches, and the state of the current cycle.
#[derive(Default)]
pub(crate) struct Sampler {
    settings: Option<Sampling>,
    members: BTreeSet<SkillKey>,
    /// How many more sampled skills the other daemons of the fleet have.
    pub remote_members: usize,
    /// The members that have not had their turn in this cycle, shuffled.
    remaining: Vec<SkillKey>,
    /// `None` while sampling is off.
    next_batch_at: Option<Timestamp>,
}

impl Sampler {
    /// Applies the settings. If they have changed, the next batch is due at once.
    pub(crate) fn configure(&mut self, settings: Option<Sampling>) {
        if self.settings != settings {
            self.settings = settings;
            self.restart_at(Timestamp::MIN);
        }
    }

    /// Makes the next batch due at `time`, if sampling is on.
    pub(crate) fn restart_at(&mut self, time: Timestamp) {
        self.next_batch_at = self.settings.is_some().then_some(time);
    }

    /// Adds the skill, if its plan says that it is sampled.
    pub(crate) fn join(&mut self, key: SkillKey, plan: &Plan) {
        if plan.cadence == Cadence::Sampled && plan.hold.is_none() {
            self.members.insert(key);
        }
    }

    pub(crate) fn leave(&mut self, key: SkillKey) {
        self.members.remove(&key);
    }

    pub(crate) fn member_count(&self) -> usize {
        self.members.len()
    }

    /// The time between two batches, or zero while sampling is off.
    pub(crate) fn period(&self) -> Duration {
        self.settings
            .map_or(Duration::ZERO, |settings| settings.every.duration())
    }

    /// The time in which every sampled skill has one turn, or zero while sampling is off.
    pub(crate) fn cycle(&self) -> Duration {
        let Some(settings) = self.settings else {
            return Duration::ZERO;
        };
        let skills = self.members.len() + self.remote_members;
        let batches = skills.div_ceil(settings.batch.get() as usize).max(1);
        settings.every.duration() * batches as i64
    }

    /// When the next batch is due, if there is anything to sample.
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        if self.members.is_empty() {
            return None;
        }
        self.next_batch_at
    }

    /// Takes the batch that is due, if one is. It may hold keys that belong to no skill here.
    pub(crate) fn take_batch(
        &mut self,
        now: Timestamp,
        rng: &mut Xoshiro256PlusPlus,
    ) -> Option<Vec<SkillKey>> {
        let settings = self.settings?;
        let due = self.next_due()?;
        if due > now {
            return None;
        }
        // Counting from the due time keeps the rhythm, but batches that were missed are not made
        // up.
        let period = settings.every.duration();
        let on_time = due.saturating_add(period);
        self.next_batch_at = Some(if on_time > now { on_time } else { now + period });

        self.remaining
            .retain(|key| *key == REMOTE_MEMBER || self.members.contains(key));
        if self.remaining.is_empty() {
            self.remaining.extend(&self.members);
            self.remaining
                .extend(std::iter::repeat_n(REMOTE_MEMBER, self.remote_members));
            self.remaining.shuffle(rng);
        }
        let batch_size = settings.batch.get() as usize;
        let batch_start = self.remaining.len().saturating_sub(batch_size);
        Some(self.remaining.split_off(batch_start))
    }
}
