//! One skill inside the engine: its plan, its stored state, and what is only kept in memory.
//!
//! There is an entry for every skill, so each field costs memory many thousand times over. An entry
//! knows nothing of other skills. Its status is worked out in `status.rs`, and its next probe in
//! `schedule/next_probe.rs`.

use std::sync::Arc;

use thin_vec::ThinVec;

use super::schedule::{Lane, ProbePhase, ProbeTrigger};
use super::siblings::GroupId;
use super::state::SkillState;
use super::time_scale::TimeScale;
use crate::model::{Cadence, Duration, Hold, Plan, PlanRole, Timestamp, Verdict};
use crate::wire::{Change, Reason, Seen, Status};

/// The score is recomputed after this many passes, because doing so each time costs too much.
const PASSES_PER_SCORE: u8 = 8;
/// A longer `Retry-After` is cut to this, so that a skill cannot stop its probes for good.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
/// Evidence goes stale when it has not been renewed for this many intervals.
const STALE_AFTER_INTERVALS: i64 = 3;
/// For a cron schedule, it goes stale after this many further runs.
const STALE_AFTER_CRON_RUNS: u32 = 2;
/// Allows for a probe that starts a little late.
const STALE_GRACE: Duration = Duration::from_secs(2);
/// Stands in for the interval of a cron schedule that has run out. It is about 25 days.
const ENDLESS_INTERVAL: Duration = Duration::from_millis(i32::MAX as i64);

/// A skill that the engine watches. An MCP server's listing of tools is one too.
pub(crate) struct SkillEntry {
    pub plan: Arc<Plan>,
    pub state: SkillState,
    pub phase: ProbePhase,
    /// The queue in which its next probe waits for a free slot.
    pub lane: Lane,
    /// The cause of the probe that is due, queued or running.
    pub trigger: ProbeTrigger,
    /// When its next probe is due. A timer with any other time is outdated, and is ignored.
    pub due: Option<Timestamp>,
    /// The group of its siblings, if it has any.
    pub group: Option<GroupId>,
    /// Its latest turn among its siblings, which it keeps while extra probes are made.
    pub turn: Option<Timestamp>,
    pub next_cron_run: Option<Timestamp>,
    /// Whether a user asked for a probe while one was running, so that another must follow.
    pub has_pending_request: bool,
    /// Random jitter that is added once to its interval. Skills that start together get their first
    /// probes at almost the same time, and this spreads the later ones out.
    pub start_jitter: Duration,
    /// The score as it was last computed.
    pub score: Option<u8>,
    /// The score in its last published record.
    pub published_score: Option<u8>,
    /// Whether its first record is held back until its first probe.
    pub is_unannounced: bool,
    /// Counts up to [`PASSES_PER_SCORE`].
    passes_since_scored: u8,
    /// Whether it is in the engine's queue of states to store.
    pub is_unsaved: bool,
    /// Whether there is evidence that the watch list has not seen.
    pub needs_review: bool,
    /// When a call that a router reported last brought a probe forward.
    pub report_probe_at: Option<Timestamp>,
    /// How its declaration differs from its pin or baseline.
    pub contract_changes: ThinVec<Change>,
}

/// Whether routers get a record for this plan. Only a listing can be hidden from them.
pub(crate) fn is_published(plan: &Plan) -> bool {
    match plan.role {
        PlanRole::Listing { is_published } => is_published,
        _ => true,
    }
}

impl SkillEntry {
    /// An entry with no probe scheduled.
    pub(crate) fn new(plan: Arc<Plan>, state: SkillState) -> Self {
        Self {
            plan,
            state,
            phase: ProbePhase::Idle,
            lane: Lane::default(),
            trigger: ProbeTrigger::Routine,
            due: None,
            group: None,
            turn: None,
            next_cron_run: None,
            has_pending_request: false,
            start_jitter: Duration::ZERO,
            score: None,
            published_score: None,
            is_unannounced: false,
            passes_since_scored: 0,
            is_unsaved: false,
            needs_review: false,
            report_probe_at: None,
            contract_changes: ThinVec::new(),
        }
    }

    pub(crate) fn is_published(&self) -> bool {
        is_published(&self.plan)
    }

    pub(crate) fn is_listing(&self) -> bool {
        matches!(self.plan.role, PlanRole::Listing { .. })
    }

    /// Whether its status is degraded or faulty.
    pub(crate) fn is_unhealthy(&self) -> bool {
        self.state.status >= Status::Degraded
    }

    /// Whether it is in service but cannot be probed, so that only routers and workflows can tell
    /// how its calls go.
    pub(crate) fn is_unprobed(&self) -> bool {
        let reason = self
            .hold_reason()
            .or_else(|| self.state.health.no_evidence_reason());
        reason.is_some_and(Hold::leaves_in_service)
    }

    /// The most that has been seen of it. One that is never probed has no observation to say so.
    pub(crate) fn seen(&self) -> Option<Seen> {
        self.state
            .seen
            .or(self.is_unprobed().then_some(Seen::Listing))
    }

    /// Why its plan says not to probe it, if it does.
    pub(crate) fn hold_reason(&self) -> Option<Reason> {
        self.plan.hold.as_ref().map(|hold| hold.reason)
    }

    /// Whether a probe that a user asked for is scheduled or queued.
    pub(crate) fn is_request_due(&self) -> bool {
        self.trigger == ProbeTrigger::Requested && self.due.is_some()
    }

    /// The skill's interval. For one that is probed in random batches that is `sampling_cycle`, the
    /// time in which every such skill has one turn.
    pub(crate) fn time_scale(&self, now: Timestamp, sampling_cycle: Duration) -> TimeScale {
        let interval = match &self.plan.cadence {
            Cadence::Every(interval) => *interval,
            Cadence::Sampled => sampling_cycle,
            // The gap between the next two runs is used, as the next one may be a moment away.
            Cadence::Cron(calendar) => {
                if let Some(next) = calendar.next_after(now)
                    && let Some(after_next) = calendar.next_after(next)
                {
                    after_next - next
                } else {
                    ENDLESS_INTERVAL
                }
            }
        };
        TimeScale { interval }
    }

    /// Keeps the evidence from going stale until a few more probes are overdue.
    pub(crate) fn renew_evidence(&mut self, now: Timestamp, scale: TimeScale) {
        let overdue = match &self.plan.cadence {
            Cadence::Cron(calendar) => {
                let mut run = now;
                for _ in 0..STALE_AFTER_CRON_RUNS {
                    let Some(next) = calendar.next_after(run) else {
                        break;
                    };
                    run = next;
                }
                run
            }
            _ => now + STALE_AFTER_INTERVALS * scale.interval,
        };
        let retry_wait = (self.state.not_before - now).max(Duration::ZERO);
        self.state.health.fresh_until = overdue + retry_wait + self.plan.timeout + STALE_GRACE;
    }

    /// Holds back the next probe if `verdict` came with a `Retry-After`.
    pub(crate) fn honour_retry_after(&mut self, now: Timestamp, verdict: &Verdict) {
        if let Verdict::Fail(failure) = verdict
            && let Some(wait) = failure.retry_after
        {
            self.state.not_before = now + wait.min(MAX_RETRY_AFTER);
        }
    }

    /// Counts a probe towards the next computation of the score. Any but a pass makes it due.
    pub(crate) fn age_score(&mut self, verdict: &Verdict) {
        if *verdict == Verdict::Pass {
            self.passes_since_scored += 1;
        } else {
            self.invalidate_score();
        }
    }

    /// Has the score recomputed at the next update of the status.
    pub(crate) fn invalidate_score(&mut self) {
        self.passes_since_scored = PASSES_PER_SCORE;
    }

    pub(crate) fn is_score_due(&self) -> bool {
        self.passes_since_scored >= PASSES_PER_SCORE
    }

    /// Starts counting passes anew, because the score is being computed.
    pub(crate) fn reset_score_age(&mut self) {
        self.passes_since_scored = 0;
    }
}
