//! Adds up the logs of unmatched requests, and groups the requests that are alike.
//!
//! The report is published as JSON, so fields may be added and none renamed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::log::{KEPT_DAYS, MissLog, kept_days};
use crate::model::{REDACTED, Timestamp};
use crate::search::terms::{TermKind, Tokenizer, stem};
use crate::search::vocabulary::is_stop_character;

/// The least cosine between a request and the first of its group. Two requests of two words each
/// that share one, like "book a flight" and "book a hotel", stay under it.
const MIN_SIMILARITY: f32 = 0.55;
/// A name like Paris is mostly an argument, and does not say which skill is wanted.
const NAME_WEIGHT: f32 = 0.4;
const MAX_GROUPS: usize = 100;
const MAX_SIMILAR: usize = 3;

/// What people searched for in the last `days` days, and found no skill for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct MissingReport {
    pub days: u64,
    pub total: u64,
    /// The setting. Without it there are no groups.
    pub keep_requests: bool,
    /// The earliest first. Days are in UTC.
    pub by_day: Vec<DayTotal>,
    /// The largest first, as are the groups.
    pub by_gateway: Vec<GatewayTotal>,
    pub groups: Vec<RequestGroup>,
    pub more_groups: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct DayTotal {
    pub day: NaiveDate,
    pub count: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct GatewayTotal {
    pub gateway: String,
    pub count: u64,
}

/// Requests that one skill might answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RequestGroup {
    /// The most frequent of them.
    pub request: String,
    pub count: u64,
    pub last_day: NaiveDate,
    /// A few of the others.
    pub similar: Vec<String>,
}

impl MissingReport {
    pub(crate) fn new(now: Timestamp, logs: &[MissLog], keep_requests: bool) -> Self {
        let days = kept_days(now);
        let mut by_day = BTreeMap::<_, u64>::new();
        let mut by_gateway = BTreeMap::<_, u64>::new();
        let mut by_text = BTreeMap::<_, RequestGroup>::new();
        for log in logs {
            for miss in log.counts.iter().filter(|it| days.contains(&it.day)) {
                *by_day.entry(miss.day).or_default() += u64::from(miss.count);
                *by_gateway.entry(miss.gateway.clone()).or_default() += u64::from(miss.count);
            }
            for request in &log.requests {
                if keep_requests && days.contains(&request.day) {
                    let same = by_text.entry(&request.text).or_default();
                    same.request.clone_from(&request.text);
                    same.count += u64::from(request.count);
                    same.last_day = same.last_day.max(request.day);
                }
            }
        }
        let mut groups = group_alike(by_text.into_values().collect());
        let more_groups = groups.len().saturating_sub(MAX_GROUPS);
        groups.truncate(MAX_GROUPS);
        let mut by_gateway: Vec<_> = by_gateway
            .into_iter()
            .map(|(gateway, count)| GatewayTotal { gateway, count })
            .collect();
        by_gateway.sort_by_key(|it| Reverse(it.count));
        Self {
            days: KEPT_DAYS,
            total: by_day.values().sum(),
            keep_requests,
            by_day: by_day
                .into_iter()
                .map(|(day, count)| DayTotal { day, count })
                .collect(),
            by_gateway,
            groups,
            more_groups,
        }
    }

    /// "3 requests found no skill in the last 30 days"
    pub(crate) fn headline(&self) -> String {
        let requests = crate::text::count(self.total as usize, "request");
        format!("{requests} found no skill in the last {} days", self.days)
    }
}

/// Each request joins the group whose first request is most like it, or starts one. Comparing only
/// with the first keeps a chain of small differences from joining all.
fn group_alike(mut requests: Vec<RequestGroup>) -> Vec<RequestGroup> {
    // A short request has few particulars, so it makes a good first.
    requests.sort_by_key(|it| (Reverse(it.count), it.request.len()));
    let mut tokenizer = Tokenizer::default();
    let mut groups = Vec::<RequestGroup>::new();
    let mut holders = HashMap::<SmolStr, Vec<(usize, f32)>>::new();
    for request in requests {
        let terms = unit_vector(&mut tokenizer, &request.request);
        let mut cosines = vec![0.0; groups.len()];
        for (term, weight) in &terms {
            for (position, other_weight) in holders.get(term).into_iter().flatten() {
                cosines[*position] += weight * other_weight;
            }
        }
        let with_groups = cosines.into_iter().zip(&mut groups);
        match with_groups.max_by(|one, other| one.0.total_cmp(&other.0)) {
            Some((cosine, group)) if cosine >= MIN_SIMILARITY => {
                group.count += request.count;
                group.last_day = group.last_day.max(request.last_day);
                if group.similar.len() < MAX_SIMILAR {
                    group.similar.push(request.request);
                }
            }
            _ => {
                for (term, weight) in terms {
                    holders
                        .entry(term)
                        .or_default()
                        .push((groups.len(), weight));
                }
                groups.push(request);
            }
        }
    }
    groups.sort_by_key(|it| Reverse((it.count, it.last_day)));
    groups
}

/// The weight of each term that tells what `request` is about, scaled to a length of 1.
fn unit_vector(tokenizer: &mut Tokenizer, request: &str) -> BTreeMap<SmolStr, f32> {
    let text = request.replace(REDACTED, ",");
    let later_words = text.split(|c: char| !c.is_alphanumeric()).skip(1);
    let names: HashSet<_> = later_words
        .filter(|word| word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase))
        .map(|word| stem(&word.to_lowercase()))
        .collect();
    let mut weights = BTreeMap::new();
    for term in tokenizer.distinct_terms(&text) {
        let weight = match term.kind {
            TermKind::Word if names.contains(&term.text) => NAME_WEIGHT,
            TermKind::Word => term.weight(),
            // Most pairs span two words, and so differ between two ways to say one thing.
            TermKind::Character => 1.0,
            TermKind::CharacterPair if !term.text.contains(is_stop_character) => 0.5,
            TermKind::CharacterPair | TermKind::WordPair | TermKind::Number => continue,
        };
        weights.insert(term.text, weight);
    }
    let length = weights.values().map(|it| it * it).sum::<f32>().sqrt();
    for weight in weights.values_mut() {
        *weight /= length;
    }
    weights
}
