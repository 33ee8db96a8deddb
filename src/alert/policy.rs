//! Who has to hear what, and when. Pure.
//!
//! It compares each skill's status with what people were last told. So a restart repeats nothing, a fault that ends
//! within `group_wait` is not mailed, and nobody hears of a recovery from a fault they never heard of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::wire::{Change, Concern, DriftEvent, Reason, Record, Severity, Status};

/// Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Told {
    /// The skills that people believe to be faulty or degraded.
    pub skills: BTreeMap<String, Status>,
    /// Drifts that are still to be told. Unlike a status, a drift would not come up again after a restart.
    pub untold: BTreeMap<String, DriftEvent>,
    /// The same for entries to the watch list.
    pub concerns: BTreeMap<String, Vec<Concern>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Notice {
    pub skill: String,
    /// `None` when the skill is no longer watched, or when only `changes` or `concerns` are news.
    pub record: Option<Record>,
    /// What people were told before.
    pub was: Option<Status>,
    pub changes: Vec<Change>,
    pub concerns: Vec<Concern>,
}

impl Told {
    fn has_untold(&self) -> bool {
        !self.untold.is_empty() || !self.concerns.is_empty()
    }
}

impl Notice {
    pub fn trouble(&self) -> Option<Status> {
        self.record.as_ref().map(|record| record.status).filter(|status| *status >= Status::Degraded)
    }
}

pub struct Policy {
    pub group_wait_ms: i64,
    told: Told,
    news: BTreeMap<String, Notice>,
    due: Option<i64>,
}

impl Policy {
    pub fn new(told: Told, group_wait_ms: i64) -> Self {
        Self { group_wait_ms, due: told.has_untold().then_some(0), told, news: BTreeMap::new() }
    }

    pub fn told(&self) -> &Told {
        &self.told
    }

    pub fn handle_record(&mut self, now: i64, record: &Record) {
        // Not knowing is neither a fault nor a recovery.
        if record.status != Status::Unknown
            || !matches!(record.reason, Some(Reason::Stale | Reason::Pending | Reason::Inconclusive))
        {
            self.note(now, &record.skill, Some(record));
        }
    }

    pub fn handle_removal(&mut self, now: i64, skill: &str) {
        // A recovery that is still to be told says more.
        if self.news.get(skill).is_none_or(|news| news.trouble().is_some()) {
            self.note(now, skill, None);
        }
    }

    fn note(&mut self, now: i64, skill: &str, record: Option<&Record>) {
        let was = self.told.skills.get(skill).copied();
        if record.map(|record| record.status).filter(|status| *status >= Status::Degraded) == was {
            self.news.remove(skill);
        } else {
            self.news.insert(
                skill.to_owned(),
                Notice { skill: skill.to_owned(), record: record.cloned(), was, ..Notice::default() },
            );
        }
        self.set_due(now);
    }

    /// False if it is not worth a mail: only what breaks callers or steers the model is.
    pub fn handle_drift(&mut self, now: i64, drift: &DriftEvent) -> bool {
        let steers = |change: &Change| {
            change.path == "/description"
                || change.path.starts_with("/annotations")
                || change.message.starts_with("description:")
        };
        if !drift.changes.iter().any(|change| change.severity == Severity::Breaking || steers(change)) {
            return false;
        }
        let earlier = self.told.untold.remove(&drift.record.skill).map(|earlier| earlier.changes).unwrap_or_default();
        let mut changes = [earlier, drift.changes.clone()].concat();
        crate::drift::tidy(&mut changes);
        self.told.untold.insert(drift.record.skill.clone(), DriftEvent { record: drift.record.clone(), changes });
        self.set_due(now);
        true
    }

    pub fn handle_concern(&mut self, now: i64, skill: &str, concern: Concern) {
        let untold = self.told.concerns.entry(skill.to_owned()).or_default();
        untold.retain(|earlier| earlier.kind != concern.kind);
        untold.push(concern);
        self.set_due(now);
    }

    fn notice_of(&mut self, skill: String) -> &mut Notice {
        self.news.entry(skill.clone()).or_insert(Notice { skill, ..Notice::default() })
    }

    fn set_due(&mut self, now: i64) {
        let latest = now + self.group_wait_ms;
        self.due =
            (!self.news.is_empty() || self.told.has_untold()).then(|| self.due.map_or(latest, |due| due.min(latest)));
    }

    pub fn poll_timeout(&self) -> Option<i64> {
        self.due
    }

    /// What to mail now, the worst first. From here on it counts as told.
    pub fn poll_notices(&mut self, now: i64) -> Option<Vec<Notice>> {
        self.due.take_if(|due| *due <= now)?;
        for notice in self.news.values() {
            match notice.trouble() {
                Some(status) => self.told.skills.insert(notice.skill.clone(), status),
                None => self.told.skills.remove(&notice.skill),
            };
        }
        for (skill, DriftEvent { changes, .. }) in std::mem::take(&mut self.told.untold) {
            self.notice_of(skill).changes = changes;
        }
        for (skill, concerns) in std::mem::take(&mut self.told.concerns) {
            self.notice_of(skill).concerns = concerns;
        }
        let mut notices: Vec<_> = std::mem::take(&mut self.news).into_values().collect();
        notices.sort_by_key(|notice| std::cmp::Reverse(notice.trouble()));
        Some(notices)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Status::{Degraded, Faulty, Normal, Unknown};

    /// Plays `(second, skill, status)` with a wait of 30 s, and gives each mail as `second: skill status, …`.
    fn mails(told: Told, timeline: &[(i64, &str, Status)]) -> Vec<String> {
        let (mut policy, mut mails) = (Policy::new(told, 30), Vec::new());
        for now in 0..300 {
            for (_, skill, status) in timeline.iter().filter(|event| event.0 == now) {
                let reason = (*status == Unknown).then_some(Reason::Stale);
                policy.handle_record(
                    now,
                    &Record { skill: (*skill).into(), status: *status, reason, ..Record::default() },
                );
            }
            let line = |notice: &Notice| format!("{} {}", notice.skill, notice.trouble().unwrap_or(Normal));
            mails.extend(
                policy
                    .poll_notices(now)
                    .map(|notices| format!("{now}: {}", notices.iter().map(line).collect::<Vec<_>>().join(", "))),
            );
        }
        mails
    }

    #[test]
    fn faults_within_the_wait_share_a_mail_and_so_do_recoveries() {
        let timeline = [(0, "a", Degraded), (10, "b", Faulty), (100, "a", Normal), (120, "b", Normal)];
        assert_eq!(mails(Told::default(), &timeline), ["30: b faulty, a degraded", "130: a normal, b normal"]);
    }

    #[test]
    fn a_fault_that_ends_within_the_wait_is_not_mailed() {
        assert_eq!(mails(Told::default(), &[(0, "a", Normal), (5, "a", Faulty), (20, "a", Normal)]), [""; 0]);
    }

    #[test]
    fn a_restart_repeats_nothing_and_not_knowing_is_no_recovery() {
        let told = Told { skills: [("a".to_owned(), Degraded)].into(), ..Told::default() };
        assert_eq!(mails(told, &[(0, "a", Unknown), (50, "a", Degraded), (100, "a", Normal)]), ["130: a normal"]);
    }
}
