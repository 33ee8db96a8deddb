//! Cooperative cancellation: measures what the work on this thread has used, and stops it by
//! unwinding when that is too much.
//!
//! The state is thread-local, because the libraries that call [`checkpoint`] pass no context.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use super::THREAD_STACK_BYTES;

/// Applies outside any [`with_limit`]. It is short, because such work holds up the probes.
const DEFAULT_LIMIT: WorkLimit = WorkLimit::from_time(Duration::from_millis(250));
/// A rule can double a string at each step, and would run out of memory long before its time is up.
const MAX_MEMORY_GROWTH_BYTES: u64 = 96 << 20;
/// Reading the use of memory and CPU takes system calls, which are too slow for every checkpoint.
const USAGE_CHECK_INTERVAL: Duration = Duration::from_millis(2);

/// How much one call of [`run_limited`] may use. The limits on stack and memory are fixed.
#[derive(Clone, Copy)]
pub(crate) struct WorkLimit {
    /// How many times the work may call [`checkpoint`].
    pub max_steps: u64,
    /// It is CPU time, so that a busy machine does not change a verdict.
    pub max_time: Duration,
}

impl WorkLimit {
    /// A limit on time, with any number of steps.
    pub(crate) const fn from_time(time: Duration) -> Self {
        Self {
            max_steps: u64::MAX,
            max_time: time,
        }
    }
}

/// What the running call of [`run_limited`] has left.
#[derive(Clone, Copy)]
struct Meter {
    steps_left: u64,
    max_time: Duration,
    usage_checked_at: Instant,
    /// The thread's CPU time when the call began, as the first check worked it out.
    cpu_at_start: Option<Duration>,
    /// The lowest resident size of the process seen during this call. Growth is measured from it.
    min_resident_bytes: u64,
    /// The stack address at which the call began.
    stack_start: usize,
}

impl Meter {
    /// Whether the work is past its CPU time or its memory. It looks only now and then.
    fn has_used_too_much(&mut self) -> bool {
        let now = Instant::now();
        if now - self.usage_checked_at <= USAGE_CHECK_INTERVAL {
            return false;
        }
        self.usage_checked_at = now;
        let resident = resident_bytes().unwrap_or(0);
        self.min_resident_bytes = self.min_resident_bytes.min(resident);
        let cpu = thread_cpu_time();
        let cpu_at_start = *self
            .cpu_at_start
            .get_or_insert(cpu.saturating_sub(USAGE_CHECK_INTERVAL));
        cpu - cpu_at_start > self.max_time
            || resident - self.min_resident_bytes > MAX_MEMORY_GROWTH_BYTES
    }
}

thread_local! {
    /// The limit that the next [`run_limited`] gets.
    static CURRENT_LIMIT: Cell<WorkLimit> = const { Cell::new(DEFAULT_LIMIT) };
    /// How many times work on this thread has been stopped.
    static STOP_COUNT: Cell<u64> = const { Cell::new(0) };
    /// `None` outside [`run_limited`].
    static CURRENT_METER: Cell<Option<Meter>> = const { Cell::new(None) };
}

/// The payload of the unwinding that stops work, which tells it from a real panic.
struct LimitExceeded;

/// Runs `work`, and gives `limit` to each [`run_limited`] inside it. The rest of `work` is not
/// limited.
pub(crate) fn with_limit<T>(limit: WorkLimit, work: impl FnOnce() -> T) -> T {
    let outer_limit = CURRENT_LIMIT.replace(limit);
    let result = catch_unwind(AssertUnwindSafe(work));
    CURRENT_LIMIT.set(outer_limit);
    result.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Like [`with_limit`], but returns `None` if any [`run_limited`] inside `work` was stopped. The
/// caller can then try again with a higher limit.
pub(crate) fn try_with_limit<T>(limit: WorkLimit, work: impl FnOnce() -> T) -> Option<T> {
    let stops_before = STOP_COUNT.get();
    let result = with_limit(limit, work);
    if STOP_COUNT.get() == stops_before {
        Some(result)
    } else {
        None
    }
}

/// Runs `work` under the current limit, and returns `None` if a [`checkpoint`] stopped it.
pub(crate) fn run_limited<T>(work: impl FnOnce() -> T) -> Option<T> {
    let limit = CURRENT_LIMIT.get();
    let meter = Meter {
        steps_left: limit.max_steps,
        max_time: limit.max_time,
        usage_checked_at: Instant::now(),
        cpu_at_start: None,
        min_resident_bytes: u64::MAX,
        stack_start: stack_address(),
    };
    let outer_meter = CURRENT_METER.replace(Some(meter));
    let result = catch_unwind(AssertUnwindSafe(work));
    CURRENT_METER.set(outer_meter);
    match result {
        Ok(value) => Some(value),
        Err(payload) if payload.is::<LimitExceeded>() => None,
        Err(panic) => resume_unwind(panic),
    }
}

/// Counts one step, and unwinds to the enclosing [`run_limited`] if a limit has been passed.
/// Outside `run_limited` it does nothing.
pub(crate) fn checkpoint() {
    let Some(mut meter) = CURRENT_METER.get() else {
        return;
    };
    let stack_used = meter.stack_start.abs_diff(stack_address());
    if meter.steps_left == 0 || stack_used > THREAD_STACK_BYTES / 2 || meter.has_used_too_much() {
        STOP_COUNT.set(STOP_COUNT.get() + 1);
        // Unlike `panic!`, this skips the panic hook, so nothing is printed.
        resume_unwind(Box::new(LimitExceeded));
    }
    meter.steps_left -= 1;
    CURRENT_METER.set(Some(meter));
}

/// Roughly where the stack pointer is.
fn stack_address() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

/// The resident memory of the whole process. `None` where there is no `/proc`.
fn resident_bytes() -> Option<u64> {
    let statm = std::fs::read_to_string("/proc/self/statm").ok()?;
    let resident_pages: u64 = statm.split(' ').nth(1)?.parse().ok()?;
    Some(resident_pages * rustix::param::page_size() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: WorkLimit = WorkLimit::from_time(Duration::from_millis(20));

    #[test]
    fn time_in_which_the_thread_does_not_run_is_not_counted() {
        let wait = || {
            for _ in 0..3 {
                std::thread::sleep(LIMIT.max_time);
                checkpoint();
            }
        };
        assert_eq!(with_limit(LIMIT, || run_limited(wait)), Some(()));
    }

    #[test]
    fn work_that_keeps_the_thread_busy_is_stopped() {
        let spin = || (0..u64::MAX).for_each(|_| checkpoint());
        assert_eq!(with_limit(LIMIT, || run_limited(spin)), None);
    }
}
