//! What is kept of the requests that nothing matched, by gateways and by a daemon.
//!
//! Both are stored, and a log is also sent over NATS, so fields may be added and none renamed.

use std::cmp::Ordering;
use std::sync::Arc;

use chrono::{Datelike, Days, NaiveDate};
use serde::{Deserialize, Serialize};

use super::scrub::scrub_request;
use crate::check::Redactor;
use crate::model::{REDACTED, Timestamp};
use crate::search::answer::SkillHealth;
use crate::search::index::SearchIndex;
use crate::search::ranking::SearchRequest;
use crate::text::{one_line, short_hash};

const FORMAT: u32 = 1;
/// Today, in UTC, is one of them.
pub(super) const KEPT_DAYS: u64 = 30;
/// No log within the limits below is larger as JSON. It is under what NATS allows by default.
pub(crate) const MAX_LOG_BYTES: usize = 900 << 10;
const MAX_COUNTS_PER_LOG: usize = 300;
pub(super) const MAX_REQUESTS_PER_LOG: usize = 500;
const MAX_GATEWAY_CHARS: usize = 80;
pub(super) const MAX_HEARD_LOGS: usize = 200;
pub(super) const MAX_HEARD_REQUESTS: usize = 2000;
/// In a full log each repeat makes a request count as a day newer, up to this many days. So a flood
/// of different requests does not push out those that people keep making.
const MAX_REPEAT_BONUS: u32 = 7;

/// How many searches of one gateway found nothing on one day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct MissCount {
    pub day: NaiveDate,
    pub gateway: String,
    pub count: u32,
}

/// How often one text was asked on one day.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct MissedRequest {
    pub day: NaiveDate,
    pub text: String,
    pub count: u32,
    /// A hash of the id of the skill that `text` matches by words although the search found
    /// nothing, as can happen with embeddings. That skill is no answer to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected: Option<u32>,
}

/// The log of the gateways that one user runs with one config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MissLog {
    v: u32,
    /// Random, and the same for as long as the log lasts.
    pub id: u64,
    /// It rises with each change.
    pub revision: u64,
    /// The oldest first, in both.
    pub(super) counts: Vec<MissCount>,
    pub(super) requests: Vec<MissedRequest>,
}

pub(super) fn kept_days(now: Timestamp) -> std::ops::RangeInclusive<NaiveDate> {
    let today = now.to_datetime().date_naive();
    // Another machine's clock may be ahead of ours at midnight.
    today - Days::new(KEPT_DAYS - 1)..=today + Days::new(1)
}

impl MissLog {
    pub(crate) fn new(id: u64) -> Self {
        Self {
            v: FORMAT,
            id,
            revision: 0,
            counts: Vec::new(),
            requests: Vec::new(),
        }
    }

    /// `None` if it is damaged, or of another format.
    pub(crate) fn parse(json: &[u8]) -> Option<Self> {
        let log: Self = serde_json::from_slice(json).ok()?;
        (log.v == FORMAT).then_some(log)
    }

    pub(crate) fn add_count(&mut self, now: Timestamp, gateway: &str, count: u32) {
        let day = now.to_datetime().date_naive();
        let mut counts = self.counts.iter_mut();
        match counts.find(|it| it.day == day && it.gateway == gateway) {
            Some(found) => found.count = found.count.saturating_add(count),
            None => self.counts.push(MissCount {
                day,
                gateway: gateway.to_owned(),
                count,
            }),
        }
    }

    /// Keeps a text from [`scrub_request`], which does not count it. `best_match` is the skill that
    /// it matches by words, if any.
    pub(crate) fn add_text(&mut self, now: Timestamp, text: &str, best_match: Option<&str>) {
        let day = now.to_datetime().date_naive();
        let mut requests = self.requests.iter_mut();
        match requests.find(|it| it.day == day && it.text == text) {
            Some(found) => found.count = found.count.saturating_add(1),
            None => self.requests.push(MissedRequest {
                day,
                text: text.to_owned(),
                count: 1,
                rejected: best_match.map(short_hash),
            }),
        }
    }

    /// Drops the texts that a skill now matches. They stay counted.
    pub(crate) fn drop_answered(&mut self, best_match: impl Fn(&str) -> Option<Arc<str>>) {
        self.requests.retain(|request| {
            best_match(&request.text).is_none_or(|it| Some(short_hash(&it)) == request.rejected)
        });
    }

    /// Drops what is too old or too much, and every text unless `keeps_requests`.
    pub(crate) fn prune(&mut self, now: Timestamp, keeps_requests: bool) {
        let days = kept_days(now);
        self.counts.retain(|it| days.contains(&it.day));
        let excess = self.counts.len().saturating_sub(MAX_COUNTS_PER_LOG);
        self.counts.drain(..excess);
        self.requests
            .retain(|it| keeps_requests && days.contains(&it.day));
        self.limit_requests(MAX_REQUESTS_PER_LOG);
    }

    fn limit_requests(&mut self, limit: usize) {
        let excess = self.requests.len().saturating_sub(limit);
        if excess > 0 {
            self.requests.sort_by_key(|it| {
                let bonus = it.count.saturating_sub(1).min(MAX_REPEAT_BONUS);
                it.day.num_days_from_ce() + bonus as i32
            });
            self.requests.drain(..excess);
        }
    }

    /// Whether this counts a search that `earlier` does not.
    fn has_grown_since(&self, earlier: &Self) -> bool {
        self.counts.iter().any(|it| !earlier.counts.contains(it))
    }
}

impl SearchIndex {
    /// The id of the skill that a kept text matches best, whatever its health.
    pub(crate) fn best_by_words(&self, text: &str) -> Option<Arc<str>> {
        let request = SearchRequest {
            query: &text.replace(REDACTED, ","),
            top: 1,
            similarities: None,
        };
        let mut answer = self.search(request, |_| SkillHealth::default());
        Some(answer.matches.pop()?.skill)
    }
}

/// The latest log that a daemon has from each user's gateways.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeardLogs {
    v: u32,
    /// The one that changed last is last.
    pub logs: Vec<MissLog>,
    /// When the daemon last learned of a search that it had not counted.
    pub last_news: Option<Timestamp>,
}

impl Default for HeardLogs {
    fn default() -> Self {
        Self {
            v: FORMAT,
            logs: Vec::new(),
            last_news: None,
        }
    }
}

impl HeardLogs {
    /// `None` if it is damaged, or of another format.
    pub(crate) fn parse(json: &[u8]) -> Option<Self> {
        let heard: Self = serde_json::from_slice(json).ok()?;
        (heard.v == FORMAT).then_some(heard)
    }

    /// Takes in a log, unless a later revision of it is known. Its sender may know fewer secrets
    /// than `redactor` does. Call [`Self::prune`] afterwards.
    pub(crate) fn merge(&mut self, now: Timestamp, mut log: MissLog, redactor: &Redactor) {
        log.prune(now, true);
        for count in &mut log.counts {
            count.gateway = one_line(&count.gateway, MAX_GATEWAY_CHARS);
        }
        for request in &mut log.requests {
            request.text = scrub_request(&request.text, redactor);
        }
        let mut earlier = MissLog::new(log.id);
        if let Some(position) = self.logs.iter().position(|it| it.id == log.id) {
            match self.logs[position].revision.cmp(&log.revision) {
                Ordering::Greater => return,
                // It may have texts that were not wanted when it first came.
                Ordering::Equal => {
                    self.logs[position] = log;
                    return;
                }
                Ordering::Less => earlier = self.logs.remove(position),
            }
        }
        if log.has_grown_since(&earlier) {
            self.last_news = Some(now);
        }
        self.logs.push(log);
    }

    /// Drops what is too old or too much, and every text unless `keeps_requests`.
    pub(crate) fn prune(&mut self, now: Timestamp, keeps_requests: bool) {
        let mut room = MAX_HEARD_REQUESTS;
        for log in self.logs.iter_mut().rev() {
            log.prune(now, keeps_requests);
            log.limit_requests(room);
            room -= log.requests.len();
        }
        self.logs.retain(|log| !log.counts.is_empty());
        let excess = self.logs.len().saturating_sub(MAX_HEARD_LOGS);
        self.logs.drain(..excess);
    }
}
