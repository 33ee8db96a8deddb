//! Scenario tests of drift detection. The property tests that also need the parameter generator
//! are in `crate::fuzz`, as this module must not import it.

mod baseline;
mod contract;
mod pin;
mod upgrade;

use super::version::is_major_bump;
use super::{SuccessorFinder, ToolSignature};
use crate::model::Timestamp;
use crate::wire::Change;

/// Thursday, 2026-12-31, 12:00 UTC.
const NOW: Timestamp = Timestamp::from_millis(1_798_718_400_000);

/// Each change as `severity path: message`.
fn lines(changes: &[Change]) -> Vec<String> {
    changes
        .iter()
        .map(|change| format!("{} {}: {}", change.severity, change.path, change.message))
        .collect()
}

#[test]
fn a_successor_is_named_only_when_it_is_alike() {
    let tool = |name, description| ToolSignature {
        name,
        description,
        input_schema: None,
    };
    let candidates = || {
        [
            tool("lookup_weather", "Gives the weather in a city"),
            tool("send_mail", "Sends a mail"),
            tool("readQuery", ""),
        ]
    };
    let finder = SuccessorFinder::among(candidates());
    assert_eq!(
        finder.find(&tool("get_forecast", "Gives the weather in a city")),
        Some("lookup_weather")
    );
    assert_eq!(
        finder.find(&tool("read-query", "Runs SQL")),
        Some("readQuery")
    );
    assert_eq!(
        finder.find(&tool("delete_user", "Removes an account")),
        None
    );
}

#[test]
fn versions_promise_what_their_first_number_does() {
    let bumps = [
        ("1.4.0", "2.0.0"),
        ("1.4.0", "1.5.0"),
        ("0.3.1", "0.4.0"),
        ("0.3.1", "0.3.2"),
        ("v9", "v10"),
    ];
    assert_eq!(
        bumps.map(|(old, new)| is_major_bump(old, new)),
        [true, false, true, false, true]
    );
}
