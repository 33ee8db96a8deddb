//! The rows of the benchmark's tables for skills that share an origin or a server.
//!
//! The first table has how soon an outage is found, and the second what that costs. A larger group
//! is simulated fewer times, so that each row takes about as long.

use skillwatch::wire::Status;

use super::origin::{BURST_WINDOW, SharedFault, Siblings, Watched, Watcher};
use super::scenarios::{MONTH, SampleSize, median_and_p95, run_in_parallel};
use super::skill::{Behaviour, DAY, HANGING, MINUTE, REFUSING, Random, failing};

/// About how many probes a group gets before its fault, within the limits below.
const PROBES_BEFORE_FAULT: i64 = 15_000;
const MIN_TIME_BEFORE_FAULT: i64 = 15 * MINUTE;
const FAULT_LENGTH: i64 = 10 * MINUTE;
/// A group of up to this many skills gets the full number of trials.
const FULLY_TRIED: u64 = 10;
/// The skills of a group together get one probe for this many of a skill that is alone.
const MONTHS_DIVISOR: u64 = 3;

/// A row of the first table: every sibling fails.
pub struct OriginOutage {
    pub name: String,
    siblings: Siblings,
    behaviour: Behaviour,
    /// Whether skillwatch must be ahead of HAProxy's rule in every figure.
    pub must_lead: bool,
}

/// The median and p95 seconds until one skill is no longer normal, and until the last is not.
#[derive(Debug)]
pub struct Delays {
    pub each: Vec<f64>,
    pub all: Vec<f64>,
}

impl Delays {
    pub fn is_ahead_of(&self, other: &Self) -> bool {
        let theirs = other.each.iter().chain(&other.all);
        let ours = self.each.iter().chain(&self.all);
        ours.zip(theirs).all(|(ours, theirs)| ours < theirs)
    }
}

/// What a row of the second table measures. Lower is better for all of them.
#[derive(Clone, Copy)]
pub enum CostMeasure {
    /// The changes of status of one skill in a month, and its probes in an interval, with no fault.
    Healthy,
    /// How many sound skills change status while this many siblings have the fault.
    Blamed(usize, Behaviour),
    /// The most probes in five seconds of an outage and its end, as a multiple of the routine rate.
    Burst,
    /// Median and p95 seconds from the end of an outage until a skill is normal.
    Recovery,
}

/// A row of the second table.
pub struct OriginCost {
    pub name: String,
    siblings: Siblings,
    pub measure: CostMeasure,
    pub target: &'static [f64],
}

fn row_name(siblings: Siblings, what: &str) -> String {
    let kind = match siblings {
        Siblings::ProbeFiles(_) => "on one origin",
        Siblings::OpenApi(_) => "OpenAPI operations",
        Siblings::McpTools(_) => "MCP tools",
    };
    format!("{} {kind}: {what}", siblings.count())
}

pub fn outages() -> Vec<OriginOutage> {
    use Siblings::{McpTools, OpenApi, ProbeFiles};
    let row = |siblings, what, behaviour| OriginOutage {
        name: row_name(siblings, what),
        siblings,
        behaviour,
        must_lead: true,
    };
    let mut rows = Vec::new();
    for siblings in [
        ProbeFiles(2),
        ProbeFiles(5),
        ProbeFiles(100),
        OpenApi(50),
        McpTools(5),
    ] {
        rows.push(row(siblings, "refused", REFUSING));
        rows.push(row(siblings, "HTTP 503", failing(1.0)));
        rows.push(row(siblings, "timed out", HANGING));
    }
    rows.push(row(ProbeFiles(10_000), "refused", REFUSING));
    rows.push(row(ProbeFiles(10_000), "HTTP 503", failing(1.0)));
    rows.push(OriginOutage {
        must_lead: false,
        ..row(ProbeFiles(500), "timed out", HANGING)
    });
    rows
}

pub fn costs() -> Vec<OriginCost> {
    use CostMeasure::{Blamed, Burst, Healthy, Recovery};
    use Siblings::{McpTools, OpenApi, ProbeFiles};
    let row = |siblings, what, measure, target| OriginCost {
        name: row_name(siblings, what),
        siblings,
        measure,
        target,
    };
    let healthy = "false changes a month / probes an interval";
    let error = failing(1.0);
    vec![
        row(ProbeFiles(2), healthy, Healthy, &[0.1, 1.01]),
        row(ProbeFiles(5), healthy, Healthy, &[0.1, 1.01]),
        row(ProbeFiles(100), healthy, Healthy, &[0.1, 1.01]),
        row(OpenApi(50), healthy, Healthy, &[0.15, 1.01]),
        row(McpTools(5), healthy, Healthy, &[0.15, 1.01]),
        row(
            ProbeFiles(2),
            "siblings blamed when one fails",
            Blamed(1, error),
            &[0.002],
        ),
        row(
            ProbeFiles(5),
            "siblings blamed when one hangs",
            Blamed(1, HANGING),
            &[0.002],
        ),
        row(
            ProbeFiles(50),
            "siblings blamed when 20 fail",
            Blamed(20, error),
            &[0.002],
        ),
        row(
            OpenApi(50),
            "siblings blamed when one hangs",
            Blamed(1, HANGING),
            &[0.005],
        ),
        row(
            ProbeFiles(10_000),
            "busiest 5 s, times the usual probes",
            Burst,
            &[2.0],
        ),
        row(ProbeFiles(5), "recovery", Recovery, &[45.0, 75.0]),
        row(ProbeFiles(10_000), "recovery", Recovery, &[45.0, 75.0]),
    ]
}

/// Simulates a fault of the first `skills` of the siblings many times, and hands each result to
/// `read`. `afterwards` is how long the simulation goes on from the start of the fault.
fn try_fault<T: Send>(
    siblings: Siblings,
    watcher: Watcher,
    size: SampleSize,
    (skills, behaviour): (usize, Behaviour),
    afterwards: i64,
    read: impl Fn(Watched, &SharedFault) -> T + Sync,
) -> Vec<T> {
    let count = siblings.count() as u64;
    let trials = (size.trials * FULLY_TRIED).div_ceil(count).min(size.trials);
    let warm_up = PROBES_BEFORE_FAULT * siblings.interval() / count as i64;
    run_in_parallel(trials, |trial| {
        let mut random = Random::new((size.seed << 32) + trial);
        let start = warm_up.clamp(MIN_TIME_BEFORE_FAULT, DAY) + random.between(0, 5 * MINUTE);
        let fault = SharedFault {
            behaviour,
            skills,
            period: start..start + FAULT_LENGTH,
        };
        read(
            siblings.watch(watcher, random, Some(&fault), start + afterwards),
            &fault,
        )
    })
}

/// For each skill, the seconds from `from` until its status is one that `is_wanted`.
fn seconds_until(watched: &Watched, from: i64, is_wanted: fn(Status) -> bool) -> Vec<f64> {
    let mut seconds = Vec::new();
    for timeline in &watched.timelines {
        let at = timeline.first(from, is_wanted);
        seconds.push(at.map_or(f64::INFINITY, |at| (at - from) as f64 / 1e3));
    }
    seconds
}

fn mean(figures: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = figures.len() as f64;
    figures.sum::<f64>() / count
}

impl OriginOutage {
    pub fn run(&self, watcher: Watcher, size: SampleSize) -> Delays {
        let fault = (self.siblings.count(), self.behaviour);
        let trials = try_fault(
            self.siblings,
            watcher,
            size,
            fault,
            FAULT_LENGTH,
            |watched, fault| {
                seconds_until(&watched, fault.period.start, |status| {
                    status != Status::Normal
                })
            },
        );
        let last = |delays: &Vec<f64>| delays.iter().copied().fold(0.0, f64::max);
        Delays {
            all: median_and_p95(trials.iter().map(last).collect()),
            each: median_and_p95(trials.concat()),
        }
    }
}

impl OriginCost {
    pub fn run(&self, watcher: Watcher, size: SampleSize) -> Vec<f64> {
        let siblings = self.siblings;
        let outage = (siblings.count(), REFUSING);
        match (self.measure, watcher) {
            (CostMeasure::Healthy, _) => self.run_healthy(watcher, size),
            (CostMeasure::Blamed(skills, behaviour), _) => {
                let count_blamed = |watched: Watched, fault: &SharedFault| {
                    let sound = watched.timelines[skills..].iter();
                    let latest_changes = sound.filter_map(|timeline| timeline.changes.last());
                    let blamed = latest_changes.filter(|change| change.at >= fault.period.start);
                    blamed.count() as f64
                };
                let fault = (skills, behaviour);
                let blamed = try_fault(siblings, watcher, size, fault, FAULT_LENGTH, count_blamed);
                vec![mean(blamed.into_iter())]
            }
            // HAProxy's skills are simulated one by one. Each makes two extra probes, which is
            // three times the usual for a minute.
            (CostMeasure::Burst, Watcher::HaProxy) => Vec::new(),
            (CostMeasure::Burst, Watcher::Skillwatch) => {
                let most = try_fault(
                    siblings,
                    watcher,
                    size,
                    outage,
                    2 * FAULT_LENGTH,
                    |it, _| it.probes_by_window.into_values().max(),
                );
                let usual =
                    siblings.count() as f64 * BURST_WINDOW as f64 / siblings.interval() as f64;
                vec![most.into_iter().flatten().max().unwrap_or_default() as f64 / usual]
            }
            (CostMeasure::Recovery, _) => {
                let delays = try_fault(
                    siblings,
                    watcher,
                    size,
                    outage,
                    2 * FAULT_LENGTH,
                    |it, fault| {
                        seconds_until(&it, fault.period.end, |status| status == Status::Normal)
                    },
                );
                median_and_p95(delays.concat())
            }
        }
    }

    /// `size.months` is shared out among the skills, by how often they are probed.
    fn run_healthy(&self, watcher: Watcher, size: SampleSize) -> Vec<f64> {
        let siblings = self.siblings;
        let skill_months = size.months * (siblings.interval() / MINUTE) as u64;
        let months = skill_months.div_ceil(MONTHS_DIVISOR * siblings.count() as u64);
        let mut timelines = Vec::new();
        for watched in run_in_parallel(months, |month| {
            siblings.watch(watcher, Random::new((size.seed << 32) + month), None, MONTH)
        }) {
            timelines.extend(watched.timelines);
        }
        let intervals = (MONTH / siblings.interval()) as f64;
        vec![
            mean(timelines.iter().map(|it| it.changes.len() as f64)),
            mean(timelines.iter().map(|it| it.probes as f64 / intervals)),
        ]
    }
}
