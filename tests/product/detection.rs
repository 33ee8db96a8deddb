//! Runs a quick, seeded part of the detection benchmark, to catch regressions in its figures, and
//! kills a real server that several skills share.

#[allow(dead_code)]
#[path = "../../benches/detection"]
mod benchmark {
    pub mod calls;
    pub mod monitor;
    pub mod origin;
    pub mod origin_scenarios;
    pub mod scenarios;
    pub mod skill;
    pub mod source;
}

use benchmark::monitor::Monitor;
use benchmark::origin::Watcher;
use benchmark::origin_scenarios;
use benchmark::scenarios::{self, Measure, SampleSize};
use rustix::process::Signal;

use crate::support::*;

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

#[test]
fn shared_outages_are_found_sooner_than_by_haproxys_rule() {
    let size = SampleSize {
        trials: 10,
        ..QUICK
    };
    for outage in origin_scenarios::outages() {
        if outage.name.starts_with("5 ") {
            let [theirs, ours] =
                [Watcher::HaProxy, Watcher::Skillwatch].map(|it| outage.run(it, size));
            assert!(ours.is_ahead_of(&theirs), "{}: {ours:?}", outage.name);
        }
    }
}

#[tokio::test]
async fn when_a_server_is_killed_the_skills_on_its_origin_do_not_wait_for_their_turns() {
    let (port, elsewhere) = (free_port(), Http::start().await);
    let skill = |name: &str, interval: &str| {
        let http = json!({"url": format!("http://127.0.0.1:{port}/{name}.json"), "method": "GET"});
        json!({"name": name, "call": {"http": http}, "interval": interval})
    };
    let mut writer = skill("writer", "1h");
    writer["permission"] = "write".into();
    writer["allow_side_effects"] = true.into();
    writer["params"] = json!({});
    let project = Project::new(json!([
        skill("often", "2s"),
        skill("hourly", "1h"),
        skill("daily", "1d"),
        writer,
        elsewhere.skill("elsewhere", json!({"interval": "1h"})),
    ]));
    for name in ["often", "hourly", "daily", "writer"] {
        project.write(&format!("site/{name}.json"), r#"{"ok": true}"#);
    }
    let mut command = tokio::process::Command::new(python());
    command.args([
        "-m",
        "http.server",
        "--bind",
        "127.0.0.1",
        &port.to_string(),
    ]);
    let mut server = Running::start(command.current_dir(project.path("site")));
    until_listening(port).await;
    let daemon = project.start().await;
    for name in ["often", "hourly", "daily", "writer", "elsewhere"] {
        daemon.until_is(name, "normal").await;
    }

    server.end(Signal::KILL).await;
    for name in ["often", "hourly", "daily"] {
        daemon.until_is(name, "faulty unreachable").await;
    }
    assert_eq!(daemon.record("writer").await["metrics"]["samples"], 1);
    assert_eq!(daemon.record("writer").await["status"], "normal");
    assert_eq!(elsewhere.seen("elsewhere").len(), 1);
}
