//! Limits how many probes run at once, overall and for each target (a host or a server).
//!
//! A probe that hangs holds its slot until it times out, so a thousand dead skills could starve the
//! healthy ones. To prevent that, probes wait in three priority lanes by how the skill's last probe
//! went, and the lower lanes may use only part of the slots (the bulkhead pattern). Within a lane,
//! targets are served round-robin. The limiter knows nothing of time or of what it queues.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use crate::config::Concurrency;

/// A priority class, by how the skill's last probe went. Earlier lanes are served first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Lane {
    /// It ended in time, whether or not it passed.
    Answered,
    #[default]
    Untried,
    TimedOut,
}

const LANES: [Lane; 3] = [Lane::Answered, Lane::Untried, Lane::TimedOut];

/// The slot that a running probe holds. It must be given to [`ProbeLimiter::release`] once.
#[derive(Debug)]
pub(crate) struct Permit {
    target: Arc<str>,
    lane: Lane,
}

/// The number of running probes, indexed by [`Lane`].
#[derive(Default)]
struct RunningProbes([u32; 3]);

impl RunningProbes {
    /// Whether another probe of `lane` fits under `limit`. Skills that time out get at most half of
    /// the slots, and a quarter is reserved for skills that answer.
    fn has_room(&self, lane: Lane, limit: u32) -> bool {
        let [answered, untried, timed_out] = self.0;
        let quarters = |count: u32| (limit.saturating_mul(count) / 4).max(1);
        answered + untried + timed_out < limit
            && (lane == Lane::Answered || untried + timed_out < quarters(3))
            && (lane != Lane::TimedOut || timed_out < quarters(2))
    }

    fn add(&mut self, lane: Lane) {
        self.0[lane as usize] += 1;
    }

    fn remove(&mut self, lane: Lane) {
        self.0[lane as usize] -= 1;
    }
}

/// The running and the waiting probes of one target.
struct TargetQueues<T> {
    running: RunningProbes,
    /// Indexed by [`Lane`].
    waiting: [VecDeque<T>; 3],
}

impl<T> TargetQueues<T> {
    fn new() -> Self {
        Self {
            running: RunningProbes::default(),
            waiting: Default::default(),
        }
    }

    fn is_idle(&self) -> bool {
        self.running.0 == [0; 3] && self.waiting.iter().all(VecDeque::is_empty)
    }
}

/// Queues items of type `T`, and lets them through as slots become free.
pub(crate) struct ProbeLimiter<T> {
    pub limits: Concurrency,
    running: RunningProbes,
    targets: HashMap<Arc<str>, TargetQueues<T>>,
    /// For each lane, the targets that have an item waiting in it, in the order of their turns.
    round_robin: [VecDeque<Arc<str>>; 3],
}

impl<T> ProbeLimiter<T> {
    pub(crate) fn new(limits: Concurrency) -> Self {
        Self {
            limits,
            running: RunningProbes::default(),
            targets: HashMap::default(),
            round_robin: Default::default(),
        }
    }

    /// Puts an item at the end of its target's queue in `lane`.
    pub(crate) fn enqueue(&mut self, item: T, target: &Arc<str>, lane: Lane) {
        let queues = self
            .targets
            .entry(target.clone())
            .or_insert_with(TargetQueues::new);
        let queue = &mut queues.waiting[lane as usize];
        if queue.is_empty() {
            self.round_robin[lane as usize].push_back(target.clone());
        }
        queue.push_back(item);
    }

    /// Takes the next waiting item for which there is a free slot.
    pub(crate) fn admit(&mut self) -> Option<(T, Permit)> {
        for lane in LANES {
            if let Some(admitted) = self.admit_from(lane) {
                return Some(admitted);
            }
        }
        None
    }

    fn admit_from(&mut self, lane: Lane) -> Option<(T, Permit)> {
        if !self.running.has_room(lane, self.limits.total.get()) {
            return None;
        }
        let turns = &mut self.round_robin[lane as usize];
        let per_target = self.limits.per_target.get();
        let first_with_room = turns
            .iter()
            .position(|target| self.targets[target].running.has_room(lane, per_target))?;
        // The targets that are full lose their turn, and go to the back.
        turns.rotate_left(first_with_room);
        let target = turns.pop_front()?;

        let queues = self.targets.get_mut(&target)?;
        let queue = &mut queues.waiting[lane as usize];
        let item = queue.pop_front()?;
        if !queue.is_empty() {
            turns.push_back(target.clone());
        }
        queues.running.add(lane);
        self.running.add(lane);
        Some((item, Permit { target, lane }))
    }

    /// Frees the slot of a probe that has ended.
    pub(crate) fn release(&mut self, permit: &Permit) {
        self.running.remove(permit.lane);
        if let Some(queues) = self.targets.get_mut(&permit.target) {
            queues.running.remove(permit.lane);
        }
    }

    /// Frees the memory of targets that have nothing running or waiting.
    pub(crate) fn forget_idle_targets(&mut self) {
        self.targets.retain(|_, queues| !queues.is_idle());
    }
}
