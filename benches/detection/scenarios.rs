//! The rows of the benchmark's table: what happens to the skill, what is measured, and the target.
//!
//! A scenario is run many times with different seeds, and in the same way for every monitor. The
//! product tests include this file, and run a few trials of each scenario that has a target.

use std::num::NonZeroUsize;

use skillwatch::wire::Status;

use super::calls::{self, RouterModel};
use super::monitor::{Monitor, Timeline};
use super::skill::{
    Behaviour, DAY, HANGING, HEALTHY, HOUR, MINUTE, REFUSING, RESTARTING, Random, SECOND,
    SimulatedSkill, failing,
};
use super::source::{self, StoreOutage, Symptom};

pub const MONTH: i64 = 30 * DAY;
/// How long a fault lasts. It starts after about a day, in which the monitor learns the skill.
const FAULT_LENGTH: i64 = 2 * HOUR;
/// A month of reports has sixty times the calls of a month of probes, so only one month in this
/// many is simulated with them.
const REPORT_MONTHS_DIVISOR: u64 = 15;
/// A skill that is not probed gets as few days, but at least these.
const MIN_DAYS_OF_CALLS: u64 = 10;
/// How long routers have called a skill that is not probed before its fault starts.
const CALLS_BEFORE_FAULT: i64 = 20 * MINUTE;

const ONE_A_SECOND: &[RouterModel] = &[RouterModel::every(SECOND)];
const TEN_A_SECOND: &[RouterModel] = &[RouterModel::every(SECOND / 10)];
const ONE_A_MINUTE: &[RouterModel] = &[RouterModel::every(MINUTE)];
const THREE_ROUTERS: &[RouterModel] = &[RouterModel::every(SECOND); 3];
const ONE_BROKEN: &[RouterModel] = &[
    RouterModel::every(10 * SECOND),
    RouterModel {
        gap_ms: SECOND,
        is_broken: true,
    },
];

/// How much to simulate, and from which seed.
#[derive(Clone, Copy)]
pub struct SampleSize {
    pub seed: u64,
    /// How many times a fault is simulated.
    pub trials: u64,
    /// How many months are simulated for a rate of false changes.
    pub months: u64,
}

/// What a scenario measures. Lower is better for all of them.
#[derive(Clone, Copy)]
pub enum Measure {
    /// Changes of status in a month with no fault, all of which are false.
    ChangesAMonth,
    /// The rate of probes with no fault, extra ones included.
    ProbesAMinute,
    /// Median and p95 seconds from the start of the fault to a status other than normal.
    Delay(Behaviour),
    /// The same from its end to normal.
    Recovery(Behaviour),
    /// Changes of status while the fault lasts.
    ChangesDuring(Behaviour),
    /// Changes of status while the skill goes down and up every one to five minutes.
    ChangesWhileFlapping,
    /// The share of outages of 10 to 60 s that change the status.
    ShortOutages,
    /// Median and p95 seconds until all five tools of a server are faulty.
    StoreOutage(Symptom),
    /// The probes a day of one of those tools, with no fault.
    CallsOfATool,
    /// The changes of status a month of one of those tools, with no fault.
    ChangesOfATool,
    /// Median and p95 seconds until they are all normal, after an outage of 3 to 10 minutes.
    StoreRecovery,
    /// Changes to and from faulty in a month with no fault. Each run is one day of it.
    FalseOutages { has_blips: bool },
    /// Median and p95 seconds from the end of an outage of 1 to 10 minutes to its end in the status.
    TrialRecovery,
}

/// One row of the table.
pub struct Scenario {
    pub name: &'static str,
    /// How the skill behaves outside the fault.
    pub usual: Behaviour,
    pub measure: Measure,
    /// Whether a router reports its calls too.
    pub has_reports: bool,
    /// The routers that call the skill, if it is not probed.
    pub callers: &'static [RouterModel],
    /// The highest figures that skillwatch may get. It is empty if there is no target.
    pub target: &'static [f64],
}

/// All scenarios, in the order of the table.
pub fn all() -> Vec<Scenario> {
    use Measure::{
        ChangesAMonth, ChangesDuring, ChangesWhileFlapping, Delay, ProbesAMinute, Recovery,
        ShortOutages,
    };
    let row = |name, usual, measure, target| Scenario {
        name,
        usual,
        measure,
        has_reports: false,
        callers: &[],
        target,
    };
    let reported = |name, measure, target| Scenario {
        has_reports: true,
        ..row(name, HEALTHY, measure, target)
    };
    let unprobed = |name, callers, usual, measure, target| Scenario {
        callers,
        ..row(name, usual, measure, target)
    };
    let outage = Delay(failing(1.0));
    let with_blips = Measure::FalseOutages { has_blips: true };
    let without_blips = Measure::FalseOutages { has_blips: false };
    vec![
        row("false changes a month", HEALTHY, ChangesAMonth, &[0.06]),
        row(
            "the same at 5% failures",
            failing(0.05),
            ChangesAMonth,
            &[0.25],
        ),
        row(
            "the same with heavy-tailed latency",
            Behaviour {
                has_heavy_tails: true,
                ..HEALTHY
            },
            ChangesAMonth,
            &[0.15],
        ),
        row(
            "the same with blips that refuse connections",
            RESTARTING,
            ChangesAMonth,
            &[0.06],
        ),
        row("hard outage", HEALTHY, Delay(failing(1.0)), &[60.0, 90.0]),
        row(
            "every connection is refused",
            RESTARTING,
            Delay(REFUSING),
            &[55.0, 85.0],
        ),
        row(
            "hard outage after 5% failures",
            failing(0.05),
            Delay(failing(1.0)),
            &[],
        ),
        row(
            "the same, and connections are refused",
            failing(0.05),
            Delay(REFUSING),
            &[65.0, 120.0],
        ),
        row(
            "every call times out",
            HEALTHY,
            Delay(HANGING),
            &[90.0, 120.0],
        ),
        row(
            "success 99% to 55%",
            HEALTHY,
            Delay(failing(0.45)),
            &[150.0, 450.0],
        ),
        row(
            "success 95% to 55%",
            failing(0.05),
            Delay(failing(0.45)),
            &[250.0, 950.0],
        ),
        row(
            "latency × 3",
            HEALTHY,
            Delay(Behaviour {
                median_ms: 900.0,
                ..HEALTHY
            }),
            &[100.0, 200.0],
        ),
        row(
            "sigma × 3, same median",
            HEALTHY,
            Delay(Behaviour {
                sigma: 1.05,
                ..HEALTHY
            }),
            &[550.0, 2200.0],
        ),
        row(
            "changes in 2 h of flapping",
            HEALTHY,
            ChangesWhileFlapping,
            &[4.0],
        ),
        row(
            "recovery from a hard outage",
            HEALTHY,
            Recovery(failing(1.0)),
            &[45.0, 75.0],
        ),
        row(
            "probes a minute while healthy",
            HEALTHY,
            ProbesAMinute,
            &[1.01],
        ),
        reported(
            "hard outage, with reports",
            Delay(failing(1.0)),
            &[25.0, 100.0],
        ),
        reported("false changes a month, with reports", ChangesAMonth, &[]),
        row(
            "success 99% to 88%",
            HEALTHY,
            Delay(failing(0.12)),
            &[2400.0],
        ),
        reported("the same, with reports", Delay(failing(0.12)), &[]),
        row(
            "recovery from 55% success",
            HEALTHY,
            Recovery(failing(0.45)),
            &[],
        ),
        row(
            "changes in 2 h at 55% success",
            HEALTHY,
            ChangesDuring(failing(0.45)),
            &[],
        ),
        row(
            "changes in 2 h at 88% success",
            HEALTHY,
            ChangesDuring(failing(0.12)),
            &[],
        ),
        row(
            "share of 10-60 s outages flagged",
            HEALTHY,
            ShortOutages,
            &[],
        ),
        row(
            "five tools: their store stops",
            HEALTHY,
            Measure::StoreOutage(Symptom::QuickError),
            &[75.0, 120.0],
        ),
        row(
            "five tools: the same, and errors block for 3 s",
            HEALTHY,
            Measure::StoreOutage(Symptom::BlockingError),
            &[75.0, 120.0],
        ),
        row(
            "five tools: the same, and calls time out",
            HEALTHY,
            Measure::StoreOutage(Symptom::Timeout),
            &[75.0, 120.0],
        ),
        row(
            "five tools: calls of each a day",
            HEALTHY,
            Measure::CallsOfATool,
            &[290.0],
        ),
        row(
            "five tools: false changes of each a month",
            HEALTHY,
            Measure::ChangesOfATool,
            &[0.06],
        ),
        row(
            "five tools: their store is back",
            HEALTHY,
            Measure::StoreRecovery,
            &[60.0, 120.0],
        ),
        unprobed(
            "not probed: hard outage",
            ONE_A_SECOND,
            HEALTHY,
            outage,
            &[15.0, 20.0],
        ),
        unprobed(
            "not probed: the same at 10 calls a second",
            TEN_A_SECOND,
            HEALTHY,
            outage,
            &[6.0, 7.0],
        ),
        unprobed(
            "not probed: the same at a call a minute",
            ONE_A_MINUTE,
            HEALTHY,
            outage,
            &[],
        ),
        unprobed(
            "not probed: the same with three routers",
            THREE_ROUTERS,
            HEALTHY,
            outage,
            &[15.0, 20.0],
        ),
        unprobed(
            "not probed: recovery",
            ONE_A_SECOND,
            HEALTHY,
            Measure::TrialRecovery,
            &[120.0, 300.0],
        ),
        unprobed(
            "not probed: false changes a month",
            ONE_A_SECOND,
            HEALTHY,
            with_blips,
            &[5.0],
        ),
        unprobed(
            "not probed: the same at 5% failures",
            ONE_A_SECOND,
            failing(0.05),
            with_blips,
            &[],
        ),
        unprobed(
            "not probed: the same at 20% failures",
            ONE_A_SECOND,
            failing(0.2),
            with_blips,
            &[],
        ),
        unprobed(
            "not probed: the same at 20%, with no blips",
            ONE_A_SECOND,
            failing(0.2),
            without_blips,
            &[2.0],
        ),
        unprobed(
            "not probed: the same at 20% and a call a minute",
            ONE_A_MINUTE,
            failing(0.2),
            with_blips,
            &[2.0],
        ),
        unprobed(
            "not probed: the same with a broken router",
            ONE_BROKEN,
            HEALTHY,
            with_blips,
            &[2.0],
        ),
        unprobed(
            "not probed: the same at 10 calls a second, from blips",
            TEN_A_SECOND,
            HEALTHY,
            with_blips,
            &[],
        ),
    ]
}

/// Calls `run` with each number below `times`, on all cores. The results are in the order of the
/// numbers, so they do not depend on how many cores there are.
pub fn run_in_parallel<T: Send>(times: u64, run: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get) as u64;
    let share = times.div_ceil(cores);
    let run = &run;
    let mut results = Vec::new();
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        for core in 0..cores {
            let numbers = core * share..times.min((core + 1) * share);
            threads.push(scope.spawn(move || numbers.map(run).collect::<Vec<_>>()));
        }
        for thread in threads {
            results.extend(thread.join().unwrap());
        }
    });
    results
}

pub fn median_and_p95(mut figures: Vec<f64>) -> Vec<f64> {
    figures.sort_by(f64::total_cmp);
    let percentile = |rank: usize| figures[figures.len() * rank / 100];
    vec![percentile(50), percentile(95)]
}

impl Scenario {
    /// The real engine, with a router that starts to report shortly before the fault if the
    /// scenario has one.
    pub fn skillwatch(&self) -> Monitor {
        Monitor::Skillwatch {
            reports_from: self.has_reports.then_some(DAY - HOUR),
        }
    }

    /// Whether the other monitors are left out, as their rules know nothing of reports or sources.
    pub fn is_skillwatch_only(&self) -> bool {
        self.has_reports
            || !self.callers.is_empty()
            || matches!(
                self.measure,
                Measure::StoreOutage(_)
                    | Measure::StoreRecovery
                    | Measure::CallsOfATool
                    | Measure::ChangesOfATool
            )
    }

    /// Returns the median and p95 for a measure of time, and the mean for any other. Infinity
    /// stands for a fault that was missed.
    pub fn run(&self, monitor: Monitor, size: SampleSize) -> Vec<f64> {
        let SampleSize {
            seed,
            trials,
            months,
        } = size;
        let runs = match self.measure {
            Measure::ChangesAMonth if self.has_reports => months.div_ceil(REPORT_MONTHS_DIVISOR),
            Measure::ChangesAMonth => months,
            // Each run is a day, and takes as long as its calls.
            Measure::FalseOutages { .. } => {
                let calls_a_second = (SECOND / self.callers[0].gap_ms).max(1) as u64;
                let days = months.div_ceil(REPORT_MONTHS_DIVISOR * calls_a_second);
                days.max(months.min(MIN_DAYS_OF_CALLS))
            }
            // Each run is a month of five tools.
            Measure::ChangesOfATool => months.div_ceil(5),
            // These hardly vary from month to month.
            Measure::ProbesAMinute | Measure::CallsOfATool => months.min(20),
            _ => trials,
        };
        let results = run_in_parallel(runs, |run| {
            self.trial(monitor, Random::new((seed << 32) + run))
        });
        match self.measure {
            Measure::Delay(_)
            | Measure::Recovery(_)
            | Measure::StoreOutage(_)
            | Measure::StoreRecovery
            | Measure::TrialRecovery => median_and_p95(results),
            _ => vec![results.iter().sum::<f64>() / runs as f64],
        }
    }

    /// Simulates the scenario once, and returns its figure.
    fn trial(&self, monitor: Monitor, mut random: Random) -> f64 {
        let start = DAY + random.between(0, HOUR);
        let mut end = start + FAULT_LENGTH;
        let mut phases = vec![(0, self.usual)];
        let until = match self.measure {
            Measure::StoreOutage(symptom) => {
                let outage = StoreOutage {
                    start,
                    end: None,
                    symptom,
                };
                return source::watch(random, Some(outage), end).delay_s(start);
            }
            Measure::StoreRecovery => {
                end = start + random.between(3 * MINUTE, 10 * MINUTE);
                let outage = StoreOutage {
                    start,
                    end: Some(end),
                    symptom: Symptom::QuickError,
                };
                return source::watch(random, Some(outage), end).recovery_s(end);
            }
            Measure::FalseOutages { has_blips } => {
                let mut skill = SimulatedSkill::new(random, phases);
                if !has_blips {
                    skill = skill.without_blips();
                }
                let changes = calls::watch(skill, self.callers, 0, DAY).changes.len();
                return changes as f64 * (MONTH / DAY) as f64;
            }
            Measure::TrialRecovery => {
                end = start + random.between(MINUTE, 10 * MINUTE);
                phases.extend([(start, failing(1.0)), (end, self.usual)]);
                end + 20 * MINUTE
            }
            Measure::Delay(fault) if !self.callers.is_empty() => {
                phases.push((start, fault));
                start + 20 * MINUTE
            }
            Measure::CallsOfATool => {
                return source::watch(random, None, MONTH).daily_calls_per_tool(MONTH);
            }
            Measure::ChangesOfATool => {
                return source::watch(random, None, MONTH).false_changes_per_tool();
            }
            Measure::ChangesAMonth | Measure::ProbesAMinute => MONTH,
            Measure::Delay(fault) | Measure::ChangesDuring(fault) => {
                phases.extend([(start, fault), (end, self.usual)]);
                end
            }
            Measure::Recovery(fault) => {
                phases.extend([(start, fault), (end, self.usual)]);
                end + FAULT_LENGTH
            }
            Measure::ChangesWhileFlapping => {
                let mut at = start;
                for behaviour in [failing(1.0), self.usual].into_iter().cycle() {
                    // The draw comes before the check, as the published figures depend on its
                    // order.
                    let length = random.between(MINUTE, 5 * MINUTE);
                    if at >= end {
                        break;
                    }
                    phases.push((at, behaviour));
                    at += length;
                }
                end
            }
            Measure::ShortOutages => {
                let length = random.between(10 * SECOND, MINUTE);
                phases.extend([(start, failing(1.0)), (start + length, self.usual)]);
                start + 5 * MINUTE
            }
        };
        let skill = SimulatedSkill::new(random, phases);
        let timeline = if self.callers.is_empty() {
            monitor.watch(skill, until)
        } else {
            calls::watch(skill, self.callers, start - CALLS_BEFORE_FAULT, until)
        };
        self.figure(&timeline, start, end)
    }

    /// Reads the scenario's measure off the timeline of a fault from `start` to `end`.
    fn figure(&self, timeline: &Timeline, start: i64, end: i64) -> f64 {
        let seconds_between =
            |from: i64, to: Option<i64>| to.map_or(f64::INFINITY, |to| (to - from) as f64 / 1e3);
        let detected = timeline.first(start, |status| status != Status::Normal);
        match self.measure {
            Measure::ChangesAMonth => timeline.changes.len() as f64,
            Measure::ProbesAMinute => timeline.probes as f64 / (MONTH / MINUTE) as f64,
            Measure::Delay(_) => seconds_between(start, detected),
            Measure::Recovery(_) | Measure::TrialRecovery => {
                seconds_between(end, timeline.first(end, |status| status == Status::Normal))
            }
            Measure::ShortOutages => f64::from(detected.is_some()),
            _ => {
                let changes = timeline.changes.iter();
                changes.filter(|change| change.at >= start).count() as f64
            }
        }
    }
}
