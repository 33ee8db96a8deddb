//! The circuit breaker of one skill. This file is pure: the time is passed in.
//!
//! Three failures in a row open it. After a pause it lets one call through as a trial, and the tool
//! is listed again, since a client calls only what it sees. A trial that works closes it, and one
//! that fails doubles the pause.
//!
//! Failures may be particular to one client's session, or to arguments that crash the tool. While
//! they all have a client or such arguments in common, a call that differs is a trial at once.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::model::{Duration, Timestamp};
use crate::wire::Reason;

const FAILURES_TO_OPEN: u8 = 3;
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// A client for which the tool worked this recently is taken to be using it still.
const IN_USE_PERIOD: Duration = Duration::from_secs(300);

/// Who made a call, and with what. Both are hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CallOrigin {
    pub client: u64,
    pub arguments: u64,
}

impl CallOrigin {
    pub(super) fn of(client_key: &str, arguments: &str) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        Self {
            client: hasher.hash_one(client_key),
            arguments: hasher.hash_one(arguments),
        }
    }
}

/// A failure for which the tool is to blame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ToolFailure {
    pub reason: Reason,
    /// Other arguments might have worked, as after a crash.
    pub may_be_arguments: bool,
    pub retry_after: Option<Duration>,
}

/// What a call shows about its tool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum CallFinding {
    /// It gave data, or turned the arguments down in good order.
    Works,
    Fails(ToolFailure),
    /// Nothing, as when the call was cancelled or met one of our own limits.
    Nothing,
}

/// Leave to make a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Ordinary,
    /// The pause is over.
    Trial,
    /// The call lacks what the failures had in common.
    EarlyTrial,
}

/// What is wrong with a tool, and since when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ToolOutage {
    pub reason: Option<Reason>,
    pub since: Timestamp,
    /// When a call will be let through again, if that is known.
    pub retry_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Breaker {
    streak: Option<FailureStreak>,
    last_success: Option<LastSuccess>,
    /// The last of a daemon's trials for which a pause was ended.
    followed_trial: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
struct LastSuccess {
    client: u64,
    at: Timestamp,
    /// When it last worked for any other client.
    for_other_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug)]
struct FailureStreak {
    count: u8,
    since: Timestamp,
    reason: Reason,
    /// The client that met all these failures, if one did.
    only_client: Option<u64>,
    /// The arguments that may have caused them all.
    only_arguments: Option<u64>,
    pause: Duration,
    paused_until: Timestamp,
    /// The end of the wait that the tool itself asked for.
    not_before: Timestamp,
    /// A trial is under way. It may hang, so another may start at this time.
    trial_until: Option<Timestamp>,
}

impl Breaker {
    /// How a call would be let through, or why it would not. It changes nothing.
    pub(super) fn check(
        &self,
        origin: CallOrigin,
        now: Timestamp,
    ) -> Result<Admission, ToolOutage> {
        let Some(streak) = self.open_streak() else {
            return Ok(Admission::Ordinary);
        };
        let trial_until = streak.trial_until.filter(|until| now < *until);
        if trial_until.is_none() {
            if now >= streak.paused_until {
                return Ok(Admission::Trial);
            }
            if streak.only_client.is_some_and(|it| it != origin.client)
                || streak
                    .only_arguments
                    .is_some_and(|it| it != origin.arguments)
            {
                return Ok(Admission::EarlyTrial);
            }
        }
        Err(ToolOutage {
            reason: Some(streak.reason),
            since: streak.since,
            retry_at: trial_until.max(Some(streak.paused_until)),
        })
    }

    /// As [`Self::check`], for a call that is about to be made. [`Self::record`] must follow.
    pub(super) fn admit(
        &mut self,
        origin: CallOrigin,
        now: Timestamp,
    ) -> Result<Admission, ToolOutage> {
        let admission = self.check(origin, now)?;
        if admission != Admission::Ordinary
            && let Some(streak) = &mut self.streak
        {
            streak.trial_until = Some(now + FIRST_PAUSE);
        }
        Ok(admission)
    }

    pub(super) fn record(
        &mut self,
        admission: Admission,
        origin: CallOrigin,
        finding: CallFinding,
        now: Timestamp,
    ) {
        if admission != Admission::Ordinary
            && let Some(streak) = &mut self.streak
        {
            streak.trial_until = None;
        }
        match finding {
            CallFinding::Nothing => {}
            CallFinding::Fails(failure) => self.record_failure(admission, origin, failure, now),
            CallFinding::Works => {
                self.streak = None;
                self.last_success = Some(LastSuccess {
                    client: origin.client,
                    at: now,
                    for_other_at: self.last_worked_except_for(origin.client),
                });
            }
        }
    }

    fn record_failure(
        &mut self,
        admission: Admission,
        origin: CallOrigin,
        failure: ToolFailure,
        now: Timestamp,
    ) {
        let arguments = failure.may_be_arguments.then_some(origin.arguments);
        let streak = self.streak.get_or_insert(FailureStreak {
            count: 0,
            since: now,
            reason: failure.reason,
            only_client: Some(origin.client),
            only_arguments: arguments,
            pause: FIRST_PAUSE,
            paused_until: now,
            not_before: now,
            trial_until: None,
        });
        streak.reason = failure.reason;
        streak.only_client.take_if(|it| *it != origin.client);
        streak.only_arguments.take_if(|it| Some(*it) != arguments);

        let was_open = streak.count == FAILURES_TO_OPEN;
        streak.count = (streak.count + 1).min(FAILURES_TO_OPEN);
        match admission {
            // Calls that were under way when it opened tell nothing new.
            Admission::Ordinary if was_open => return,
            Admission::Trial if was_open => streak.pause = (streak.pause * 2).min(MAX_PAUSE),
            _ => {}
        }
        let asked = failure.retry_after.unwrap_or(Duration::ZERO);
        streak.not_before = now + asked.min(MAX_PAUSE);
        streak.paused_until = streak.not_before.max(now + streak.pause);
    }

    /// Ends the pause, once for each `trial` of a daemon, though not within a `Retry-After`.
    pub(super) fn follow_trial(&mut self, trial: u64, now: Timestamp) {
        if self.followed_trial.replace(trial) != Some(trial)
            && let Some(streak) = &mut self.streak
        {
            streak.paused_until = streak.paused_until.min(now).max(streak.not_before);
        }
    }

    /// Whether the tool is to be left out of the list, which all clients share.
    pub(super) fn hides(&self, now: Timestamp) -> bool {
        let Some(streak) = self.open_streak() else {
            return false;
        };
        let works_for_others = streak
            .only_client
            .and_then(|client| self.last_worked_except_for(client))
            .is_some_and(|at| streak.since - at < IN_USE_PERIOD);
        now < streak.paused_until && !works_for_others
    }

    pub(super) fn is_open(&self) -> bool {
        self.open_streak().is_some()
    }

    /// Why the last call failed, if it did.
    pub(super) fn reason(&self) -> Option<Reason> {
        self.streak.map(|streak| streak.reason)
    }

    /// The failures in a row so far.
    pub(super) fn failures(&self) -> u8 {
        self.streak.map_or(0, |streak| streak.count)
    }

    fn open_streak(&self) -> Option<&FailureStreak> {
        self.streak
            .as_ref()
            .filter(|it| it.count == FAILURES_TO_OPEN)
    }

    fn last_worked_except_for(&self, client: u64) -> Option<Timestamp> {
        let last = self.last_success?;
        if last.client == client {
            last.for_other_at
        } else {
            Some(last.at)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ANN: CallOrigin = CallOrigin {
        client: 1,
        arguments: 1,
    };
    const BOB: CallOrigin = CallOrigin { client: 2, ..ANN };
    const OUTAGE: ToolFailure = ToolFailure {
        reason: Reason::Unreachable,
        may_be_arguments: false,
        retry_after: None,
    };
    const DOWN: CallFinding = CallFinding::Fails(OUTAGE);
    const CRASH: CallFinding = CallFinding::Fails(ToolFailure {
        may_be_arguments: true,
        ..OUTAGE
    });

    fn at(seconds: i64) -> Timestamp {
        Timestamp::default() + Duration::from_secs(1) * seconds
    }

    /// Makes a call if it is let through, and says whether it was.
    fn call(breaker: &mut Breaker, origin: CallOrigin, finding: CallFinding, time: i64) -> bool {
        let admitted = breaker.admit(origin, at(time));
        if let Ok(admission) = admitted {
            breaker.record(admission, origin, finding, at(time));
        }
        admitted.is_ok()
    }

    fn opened_by(finding: CallFinding, mut breaker: Breaker) -> Breaker {
        for _ in 0..3 {
            assert!(call(&mut breaker, ANN, finding, 0));
        }
        breaker
    }

    #[test]
    fn it_returns_to_the_list_with_no_call_and_a_failed_trial_doubles_the_pause() {
        let mut breaker = opened_by(DOWN, Breaker::default());
        assert!(breaker.hides(at(9)) && !call(&mut breaker, ANN, DOWN, 9));
        assert!(!breaker.hides(at(10)) && call(&mut breaker, ANN, DOWN, 10));
        assert!(breaker.hides(at(29)) && !breaker.hides(at(30)));
        assert!(call(&mut breaker, ANN, CallFinding::Works, 30));
        assert!(!breaker.is_open());
    }

    #[test]
    fn a_daemons_trial_ends_one_pause_but_no_retry_after() {
        let mut breaker = opened_by(DOWN, Breaker::default());
        breaker.follow_trial(7, at(1));
        assert!(!breaker.hides(at(1)) && call(&mut breaker, ANN, DOWN, 1));
        breaker.follow_trial(7, at(2));
        assert!(breaker.hides(at(2)));

        let throttled = CallFinding::Fails(ToolFailure {
            retry_after: Some(Duration::from_secs(30)),
            ..OUTAGE
        });
        let mut breaker = opened_by(throttled, Breaker::default());
        breaker.follow_trial(7, at(1));
        assert!(breaker.hides(at(29)) && !breaker.hides(at(30)));
    }

    #[test]
    fn one_trial_runs_at_a_time_and_a_cancelled_or_hung_one_makes_way() {
        let mut breaker = opened_by(DOWN, Breaker::default());
        let trial = breaker.admit(ANN, at(10)).unwrap();
        assert!(breaker.check(BOB, at(11)).is_err());
        assert!(breaker.check(BOB, at(20)).is_ok());
        breaker.record(trial, ANN, CallFinding::Nothing, at(11));
        assert!(breaker.check(ANN, at(11)).is_ok());
    }

    #[test]
    fn one_clients_failures_do_not_take_the_tool_from_another() {
        let mut breaker = Breaker::default();
        call(&mut breaker, BOB, CallFinding::Works, 0);
        call(&mut breaker, ANN, CallFinding::Works, 0);
        let mut breaker = opened_by(DOWN, breaker);
        assert!(!breaker.hides(at(1)) && !call(&mut breaker, ANN, DOWN, 1));
        assert!(call(&mut breaker, BOB, DOWN, 1));
        assert!(breaker.hides(at(2)) && !call(&mut breaker, BOB, DOWN, 2));
    }

    #[test]
    fn arguments_that_crash_it_do_not_keep_others_out() {
        let other = CallOrigin {
            arguments: 2,
            ..ANN
        };
        let after = |finding| opened_by(finding, Breaker::default()).check(other, at(1));
        assert_eq!(after(CRASH), Ok(Admission::EarlyTrial));
        assert!(after(DOWN).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_opens_on_three_in_a_row_and_never_stays_shut(
            steps in prop::collection::vec((0..3_u64, 0..2_u64, 0..4_usize, 0..15_i64), 0..80),
        ) {
            let mut breaker = Breaker::default();
            let (mut time, mut in_a_row) = (0, 0);
            for (client, arguments, kind, wait) in steps {
                time += wait;
                let origin = CallOrigin { client, arguments };
                let finding = [DOWN, CRASH, CallFinding::Works, CallFinding::Nothing][kind];
                let was_made = call(&mut breaker, origin, finding, time);
                prop_assert!(was_made || in_a_row >= 3);
                match finding {
                    CallFinding::Fails(_) if was_made => in_a_row += 1,
                    CallFinding::Works if was_made => in_a_row = 0,
                    _ => {}
                }
                prop_assert_eq!(breaker.is_open(), in_a_row >= 3);
                let later = at(time) + MAX_PAUSE;
                prop_assert!(!breaker.hides(later) && breaker.check(origin, later).is_ok());
            }
        }
    }
}
