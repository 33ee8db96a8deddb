//! Runs a quick, seeded part of the detection benchmark, to catch regressions in its figures.

#[allow(dead_code)]
#[path = "../../benches/detection"]
mod benchmark {
    pub mod calls;
    pub mod monitor;
    pub mod scenarios;
    pub mod skill;
    pub mod source;
}

use benchmark::monitor::Monitor;
use benchmark::scenarios::{self, Measure, SampleSize};

const QUICK: SampleSize = SampleSize {
    seed: 1,
    trials: 40,
    months: 4,
};

#[test]
fn the_engine_stays_near_its_targets() {
    for scenario in scenarios::all()
        .iter()
        .filter(|scenario| !scenario.target.is_empty())
    {
        let figures = scenario.run(scenario.skillwatch(), QUICK);
        // So few trials say little about a p95, so only the first figure is checked. A false alarm
        // counts as two changes of status: one when it starts, and one when it ends.
        let most = match scenario.measure {
            Measure::ChangesAMonth | Measure::ChangesOfATool => 2.0 / QUICK.months as f64,
            Measure::FalseOutages { .. } => scenario.target[0],
            Measure::ProbesAMinute | Measure::CallsOfATool => scenario.target[0],
            _ => 1.25 * scenario.target[0],
        };
        assert!(figures[0] <= most, "{}: {figures:?}", scenario.name);
    }
}

#[test]
fn the_models_of_other_monitors_detect_an_outage_when_their_rules_say() {
    let outage = scenarios::all()
        .into_iter()
        .find(|scenario| scenario.name == "hard outage")
        .unwrap();
    for (peer, seconds) in [
        (Monitor::Gatus, 150.0),
        (Monitor::HaProxy, 40.0),
        (Monitor::SuccessRate, 30.0),
    ] {
        let median = outage.run(
            peer,
            SampleSize {
                trials: 400,
                ..QUICK
            },
        )[0];
        assert!((median - seconds).abs() < 5.0, "{median} for {seconds}");
    }
}
