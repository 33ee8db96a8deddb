//! What moves by itself: times, dates and what follows from them, ids and addresses.
//!
//! Lock files hold hashes of masked text, so a change to [`mask_text`] needs a new lock format.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

use crate::text::words;

const MONTH: &str = "(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)";
const ZONE: &str = r"(?: ?(?:GMT|UTC)?[+-]\d\d:?(?:\d\d)?|Z| [A-Z]{1,3}[SD]?T\b| UTC)?(?: \([A-Za-z ]+ Time\))?";
const TWO_YEARS_S: f64 = 2.0 * 365.0 * 86_400.0;

/// In a name, these say that the value follows from the clock or from this one call.
const ALWAYS_MOVING: &[&str] = &[
    "age",
    "ago",
    "countdown",
    "datetime",
    "dst",
    "elapsed",
    "epoch",
    "etag",
    "expires",
    "expiry",
    "latency",
    "nonce",
    "pid",
    "remaining",
    "timestamp",
    "took",
    "ttl",
    "until",
    "uptime",
    "weekday",
    "weekend",
];
const IDS_OF_A_CALL: &[&str] =
    &["boot", "correlation", "instance", "process", "req", "request", "session", "span", "trace"];
/// These do only in an output that is about the present.
const CALENDAR_PARTS: &[&str] = &[
    "date", "day", "days", "hour", "hours", "minute", "minutes", "month", "now", "offset", "quarter", "season",
    "second", "seconds", "time", "today", "week", "year",
];

static VOLATILE: LazyLock<Regex> = LazyLock::new(|| {
    let clock = format!(r"\d{{1,2}}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:[ \x{{202f}}]?[AaPp][Mm]\b)?{ZONE}");
    let patterns = [
        ("id", r"\b[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}\b".to_owned()),
        ("address", r"\b0x[0-9a-fA-F]{8,16}\b".to_owned()),
        ("datetime", format!(r"\b\d{{4}}-\d\d-\d\d[T ]{clock}")),
        ("isodate", r"\b\d{4}-\d\d-\d\d\b".to_owned()),
        (
            "date",
            format!(r"\b(?:\d{{1,2}}[/.]\d{{1,2}}[/.]\d{{4}}|\d{{4}}/\d{{1,2}}/\d{{1,2}}|\d{{1,2}} {MONTH},? \d{{4}}|{MONTH}\.? +\d{{1,2}}(?:st|nd|rd|th)?(?:,? \d{{4}})?|{MONTH} \d{{4}})\b|\d{{4}}年\d{{1,2}}月(?:\d{{1,2}}日)?"),
        ),
        ("time", format!(r"\b{clock}(?: (?:19|20)\d\d\b)?")),
        ("weekday", r"\b(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b|(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )|星期[一二三四五六日天]".to_owned()),
        ("offset", r"\b(?:GMT|UTC)[+-]\d{1,2}(?::?\d\d)?".to_owned()),
        ("age", r"\b(?:in \d+ (?:second|minute|hour|day|week|month|year)s?|\d+ ?(?:s|m|h|d|second|minute|hour|day|week|month|year)s? (?:ago|left|old|until))\b".to_owned()),
    ];
    let pattern = patterns
        .map(|(name, pattern)| format!("(?<{name}>{pattern})"))
        .join("|")
        .replace(r"\d", "[0-9]")
        .replace(r"\b", r"(?-u:\b)");
    Regex::new(&pattern).expect("the patterns are fixed, and tested")
});

/// With `<date>`, `<id>` and the like in place of what moves. A change of format still shows, as another word.
pub fn mask_text(text: &str) -> Cow<'_, str> {
    if !text.contains(|c: char| c.is_ascii_digit() || c == '星') && !text.contains("day") {
        return Cow::Borrowed(text);
    }
    VOLATILE.replace_all(text, |found: &Captures| {
        let kind = VOLATILE.capture_names().flatten().find(|name| found.name(name).is_some());
        format!("<{}>", kind.unwrap_or_default())
    })
}

/// Knows whether one output is about the present.
#[derive(Clone, Copy)]
pub struct Masker {
    now_s: f64,
    is_about_now: bool,
}

impl Masker {
    pub fn new(output: &Value, now_ms: i64) -> Self {
        let masker = Self { now_s: now_ms as f64 / 1e3, is_about_now: false };
        Self { is_about_now: masker.mentions_now(output), ..masker }
    }

    pub fn mentions_now(self, value: &Value) -> bool {
        let year = 1970.0 + self.now_s / (365.2425 * 86_400.0);
        let is_this_year = |number: f64| (number - year).abs() < 1.5;
        match value {
            Value::Number(number) => {
                number.as_f64().is_some_and(|number| self.is_recent_epoch(number) || is_this_year(number))
            }
            Value::String(text) => {
                let mut numbers = text
                    .split(|c: char| !c.is_ascii_digit())
                    .filter(|run| run.len() == 4)
                    .filter_map(|run| run.parse().ok());
                numbers.any(is_this_year) || mask_text(text).contains("<time>")
            }
            Value::Array(items) => items.iter().any(|item| self.mentions_now(item)),
            Value::Object(fields) => {
                let minute = fields.get("minute").and_then(Value::as_f64);
                // Zones differ by half hours.
                minute.is_some_and(|minute| (self.now_s / 60.0 - minute).rem_euclid(30.0) < 2.0)
                    || fields.values().any(|field| self.mentions_now(field))
            }
            _ => false,
        }
    }

    fn is_recent_epoch(self, number: f64) -> bool {
        [1.0, 1e3, 1e6, 1e9].iter().any(|per_second| (number / per_second - self.now_s).abs() < TWO_YEARS_S)
    }

    /// Why a value called `name` is left out whole, if it is.
    pub fn why_masked(self, name: &str, value: &Value) -> Option<&'static str> {
        let words = words(name);
        let has = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
        let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let names_a_zone = has(&["zone", "timezone", "tz"]) && value.as_str().is_some_and(|zone| zone.contains('/'));
        if has(IDS_OF_A_CALL) && has(&["id"]) {
            Some("id")
        } else if number.is_some_and(|number| self.is_recent_epoch(number)) || has(ALWAYS_MOVING) {
            Some("time")
        } else {
            let is_zone_word = has(&["abbreviation", "tzname", "zone", "timezone", "tz"])
                && value.as_str().is_some_and(|zone| zone.len() <= 5 && zone.ends_with('T'));
            (self.is_about_now && !names_a_zone && (has(CALENDAR_PARTS) || is_zone_word)).then_some("time")
        }
    }
}
