//! Staggers the routine probes of siblings evenly over their interval.
//!
//! Five tools that are each probed every five minutes then test their common backend once a minute,
//! at no extra cost. A rotation only hands out times, and knows nothing of results.

use std::collections::BTreeSet;

use crate::engine::SkillKey;
use crate::model::{Cadence, Duration, Plan, Timestamp};

/// The siblings that have the same interval, and take turns round-robin.
pub(crate) struct Rotation {
    interval: Duration,
    members: BTreeSet<SkillKey>,
    /// The latest turn that has been handed out.
    last_turn: Timestamp,
}

impl Rotation {
    /// Hands out the next free turn, which is not before `earliest`. `stretch` lengthens the gap
    /// before it by that share of a usual gap. No turn is more than two intervals away, so that a
    /// skill's evidence does not go stale while it waits.
    pub(crate) fn take_turn(
        &mut self,
        now: Timestamp,
        earliest: Timestamp,
        stretch: f64,
    ) -> Timestamp {
        let gap_ms = self.interval.as_millis_f64() * (1.0 + stretch) / self.members.len() as f64;
        let next_free = self.last_turn.max(now) + Duration::from_millis_f64(gap_ms);
        self.last_turn = next_free.max(earliest).min(now + 2 * self.interval);
        self.last_turn
    }
}

/// The rotations of one group of siblings, one for each interval in use.
#[derive(Default)]
pub(crate) struct Rotations(Vec<Rotation>);

impl Rotations {
    /// Adds a skill to the rotation for its interval, if it can be in one. Returns that rotation if
    /// it has other members to take turns with.
    pub(crate) fn join(&mut self, key: SkillKey, plan: &Plan) -> Option<&mut Rotation> {
        let rotation = self.rotation_for(plan)?;
        rotation.members.insert(key);
        (rotation.members.len() > 1).then_some(rotation)
    }

    /// Takes a skill out of its rotation until it joins again. One whose probes give no evidence
    /// would only use up a turn, and leave the source unwatched for longer.
    pub(crate) fn sit_out(&mut self, key: SkillKey, plan: &Plan) {
        if let Some(rotation) = self.rotation_for(plan) {
            rotation.members.remove(&key);
        }
    }

    /// Removes a skill for good, and with it any rotation that is left empty.
    pub(crate) fn leave(&mut self, key: SkillKey) {
        for rotation in &mut self.0 {
            rotation.members.remove(&key);
        }
        self.0.retain(|rotation| !rotation.members.is_empty());
    }

    /// Forgets which turns were handed out, because the clock has jumped.
    pub(crate) fn forget_times(&mut self) {
        for rotation in &mut self.0 {
            rotation.last_turn = Timestamp::EPOCH;
        }
    }

    /// Finds or creates the rotation for a plan. A skill that writes is in none, because a turn may
    /// come sooner than its interval allows.
    fn rotation_for(&mut self, plan: &Plan) -> Option<&mut Rotation> {
        let Cadence::Every(interval) = plan.cadence else {
            return None;
        };
        if plan.hold.is_some() || plan.writes {
            return None;
        }
        if self.0.iter().all(|rotation| rotation.interval != interval) {
            self.0.push(Rotation {
                interval,
                members: BTreeSet::new(),
                last_turn: Timestamp::EPOCH,
            });
        }
        self.0
            .iter_mut()
            .find(|rotation| rotation.interval == interval)
    }
}
