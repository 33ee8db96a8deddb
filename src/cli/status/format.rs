//! Formatting that both views of `skillwatch status` use. It prints nothing itself.

use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::cli::style::{self, paint};
use crate::engine::Impact;
use crate::model::Outcome;
use crate::text;
use crate::wire::{Advice, Gray, Reason, Record, Status};

/// The headings for [`gray_row`].
pub(crate) const GRAY_HEADINGS: [&str; 4] = ["GRAY VERSION", ">TRAFFIC", "VERDICT", "EVIDENCE"];

/// The outcome of a probe that means the same as the status in `record`. A skill that should be
/// probed and is not needs attention, unlike one that is left alone on purpose.
pub(crate) fn as_outcome(record: &Record) -> Outcome {
    match (record.status, record.reason) {
        (Status::Faulty, _) => Outcome::Fail,
        (Status::Degraded, _) => Outcome::Drift,
        (Status::Normal, _) => Outcome::Pass,
        (_, Some(Reason::Stale | Reason::Inconclusive | Reason::NeedsLogin)) => {
            Outcome::Inconclusive
        }
        (Status::Unknown, _) => Outcome::Skipped,
    }
}

/// The time that has passed since `since`, in whole seconds and at least one.
pub(crate) fn age(since: DateTime<Utc>) -> String {
    let seconds = (Utc::now() - since).num_seconds().max(1);
    text::duration(Duration::from_secs(seconds.cast_unsigned()))
}

/// Rounds down to a whole percent, so that only a perfect record reads 100%.
pub(crate) fn percent(rate: f64) -> String {
    format!("{:.0}%", (rate * 100.0).floor())
}

/// What became of the real calls for some skills, or `None` if routers have reported none.
pub(crate) fn describe_impact(impacts: impl IntoIterator<Item = Impact>) -> Option<String> {
    let mut impacts = impacts.into_iter();
    let mut total = impacts.next()?.counts;
    for impact in impacts {
        total.add(impact.counts);
    }
    Some(format!(
        "{} of {} failed, {} avoided, {} failed over",
        total.failed,
        text::count(total.calls as usize, "real call"),
        total.avoided,
        total.failed_over
    ))
}

/// A table row on how a gray (canary) version compares with the version it would replace.
pub(crate) fn gray_row(skill: &str, gray: &Gray) -> [String; 4] {
    let colour = match gray.verdict {
        Advice::Promote => style::GOOD,
        Advice::Hold => style::WARNING,
        Advice::RollBack => style::BAD,
    };
    let mut evidence = Vec::new();
    for item in &gray.evidence {
        let finding = item.finding.to_string().replace('_', " ");
        evidence.push(format!("{} {finding}: {}", item.measure, item.message));
    }
    [
        skill.to_owned(),
        format!("{}%", (gray.traffic * 1e4).round() / 100.0),
        paint(colour, gray.verdict),
        evidence.join("\n"),
    ]
}
