//! The policy on timelines of statuses, in simulated time, judged by the summaries of what it
//! sends. Skills are probed every 10 s, and `group_wait` is 30 s.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::config::AlertSettings;
use crate::model::{Duration, Timestamp};
use crate::wire::Status::{self, Degraded, Faulty, Normal, Unknown};
use crate::wire::{Change, ChangeKind, DriftEvent, Reason, Record, Severity};

const HOUR: i64 = 3600;

fn at(second: i64) -> Timestamp {
    Timestamp::EPOCH + Duration::from_secs(second)
}

/// Time is in seconds from Thursday 1 January 1970, 00:00 UTC. A skill's place is what its name
/// has before a `/`.
struct World {
    now: i64,
    alerts: AlertSettings,
    policy: AlertPolicy,
    profiles: BTreeMap<String, SkillProfile>,
    failing: BTreeSet<String>,
    notifications: Vec<(i64, Notification)>,
}

impl World {
    fn new(mut alerts: Value) -> Self {
        alerts
            .as_object_mut()
            .unwrap()
            .entry("to")
            .or_insert(json!(["ops@x"]));
        Self {
            now: 0,
            alerts: serde_json::from_value(alerts).unwrap(),
            policy: AlertPolicy::new(AlertState::default(), 1),
            profiles: BTreeMap::new(),
            failing: BTreeSet::new(),
            notifications: Vec::new(),
        }
    }

    fn profile(&mut self, skill: &str) -> &mut SkillProfile {
        let place = skill
            .split_once('/')
            .map_or(skill, |(place, _)| place)
            .to_owned();
        let fresh = SkillProfile {
            place,
            interval: Duration::from_secs(10),
            flap_window: Duration::from_mins(30),
            ..SkillProfile::default()
        };
        self.profiles.entry(skill.to_owned()).or_insert(fresh)
    }

    fn record(&self, skill: &str, status: Status, reason: Option<Reason>) -> Record {
        let since = at(self.now).to_datetime();
        Record {
            skill: skill.into(),
            status,
            reason,
            since,
            ..Record::default()
        }
    }

    fn set_for(
        &mut self,
        second: i64,
        skills: &str,
        status: Status,
        reason: Option<Reason>,
    ) -> &mut Self {
        self.until(second);
        for skill in skills.split(' ') {
            self.profile(skill).probes.push(ProbeMark {
                at: at(second),
                passed: status != Faulty,
            });
            if status == Faulty {
                self.failing.insert(skill.to_owned());
            } else {
                self.failing.remove(skill);
            }
            self.policy
                .handle_record(at(second), &self.record(skill, status, reason));
        }
        self
    }

    fn set(&mut self, second: i64, skills: &str, status: Status) -> &mut Self {
        let reason = match status {
            Faulty => Some(Reason::Auth),
            Degraded => Some(Reason::Slow),
            Unknown => Some(Reason::Stale),
            _ => None,
        };
        self.set_for(second, skills, status, reason)
    }

    /// Lets the probes of `skills` pass, though their status has yet to follow.
    fn mend(&mut self, second: i64, skills: &str) -> &mut Self {
        self.until(second)
            .failing
            .retain(|skill| !skills.split(' ').any(|mended| mended == skill));
        self
    }

    fn silence(&mut self, second: i64, pattern: &str, seconds: i64) -> &mut Self {
        self.until(second)
            .policy
            .add_silence(
                at(second),
                vec![pattern.into()],
                Duration::from_secs(seconds),
                String::new(),
                String::new(),
            )
            .unwrap();
        self
    }

    fn until(&mut self, second: i64) -> &mut Self {
        while self.now < second {
            self.now += 1;
            if self.now % 10 == 0 {
                for (skill, profile) in &mut self.profiles {
                    profile.probes.push(ProbeMark {
                        at: at(self.now),
                        passed: !self.failing.contains(skill),
                    });
                    profile
                        .probes
                        .drain(..profile.probes.len().saturating_sub(20));
                }
            }
            let routing = AlertRouting {
                alerts: &self.alerts,
                zone: chrono_tz::UTC,
            };
            let notifications = self
                .policy
                .poll_notifications(at(self.now), &routing, &|skill| {
                    self.profiles[skill].clone()
                });
            self.notifications.extend(
                notifications
                    .into_iter()
                    .map(|notification| (self.now, notification)),
            );
        }
        self
    }

    /// Replaces the policy with a new one, made from what it has stored.
    fn restart(&mut self, second: i64) -> &mut Self {
        let state = self.until(second).policy.poll_unsaved().unwrap();
        self.policy = AlertPolicy::new(serde_json::from_value(json!(state)).unwrap(), 2);
        self
    }

    /// The skills that a notification is about, and those that it lists as still broken.
    fn named_in(&self, index: usize) -> [Vec<&str>; 2] {
        let Notification {
            items, remaining, ..
        } = &self.notifications[index].1;
        [items, remaining].map(|items| items.iter().map(|item| item.skill.as_str()).collect())
    }

    /// Runs until that second, and gives each notification as `second receivers: subject`. The
    /// default receiver is left out.
    fn mails(&mut self, until: i64) -> Vec<String> {
        let line = |(second, notification): &(i64, Notification)| {
            format!(
                "{second} {}: {}",
                notification.to.join(" "),
                render::summary(notification, at(*second))
            )
            .replace(" ops@x:", ":")
        };
        self.until(until).notifications.iter().map(line).collect()
    }
}

fn world() -> World {
    World::new(json!({}))
}

#[test]
fn twenty_skills_with_one_cause_are_one_mail_and_one_recovery_in_its_thread() {
    let mut world = world();
    for number in 0..20 {
        world.set(100 + 2 * number, &format!("crm/{number}"), Faulty);
    }
    world.until(1000).failing.clear();
    for number in 0..20 {
        world.set(1020 + 5 * number, &format!("crm/{number}"), Normal);
    }
    assert_eq!(
        world.mails(9 * HOUR),
        [
            "153: 20 skills faulty: auth at crm",
            "1130: 20 skills recovered after 16 min"
        ]
    );
    assert_eq!(
        world.notifications[1].1.thread.as_ref(),
        Some(&world.notifications[0].1.id)
    );
    assert_eq!(world.policy.tracked_count(), 0);
}

#[test]
fn a_skill_found_late_joins_in_silence_and_one_that_broke_later_is_news() {
    let mut world = world();
    world.profile("crm/later");
    world
        .set(0, "crm/first", Faulty)
        .until(490)
        .profile("crm/rarely_probed")
        .probes
        .push(ProbeMark {
            at: at(0),
            passed: true,
        });
    world.failing.insert("crm/rarely_probed".into());
    world
        .set(500, "crm/rarely_probed", Faulty)
        .set(900, "crm/later", Faulty);
    world.set(2000, "crm/first crm/later crm/rarely_probed", Normal);
    let expected = [
        "30: crm/first is faulty: auth at crm",
        "930: 2 skills faulty: auth at crm",
        "2030: 3 skills recovered after 33 min",
    ];
    assert_eq!(world.mails(3000), expected);
    assert_eq!(world.notifications[1].1.kind, NotificationKind::Update);
    assert_eq!(
        world.named_in(1),
        [
            ["crm/later", "crm/rarely_probed"].as_slice(),
            &["crm/first"]
        ]
    );
}

#[test]
fn a_reason_that_calls_for_another_action_is_mailed_in_the_same_thread() {
    let mut world = world();
    world
        .set_for(0, "a", Faulty, Some(Reason::Error))
        .restart(100)
        .set(200, "a", Faulty);
    world.set(1000, "a", Normal);
    let expected = [
        "30: a is faulty: error at a",
        "230: a is faulty: auth at a",
        "1030: a recovered after 17 min",
    ];
    assert_eq!(world.mails(HOUR), expected);
    assert_eq!(
        world.notifications[1].1.thread.as_ref(),
        Some(&world.notifications[0].1.id)
    );
}

#[test]
fn a_slow_skill_is_mailed_again_when_it_turns_flaky_but_not_for_jitter() {
    let mut world = world();
    world
        .set(0, "a", Degraded)
        .set_for(100, "a", Degraded, Some(Reason::Jitter));
    world.set_for(500, "a", Degraded, Some(Reason::Flaky));
    assert_eq!(
        world.mails(HOUR),
        [
            "30: a is degraded: slow at a",
            "530: a is degraded: flaky at a"
        ]
    );
}

#[test]
fn a_brief_reason_is_not_mailed_and_one_that_returns_only_once_it_stays() {
    let mut world = world();
    world
        .set(0, "a", Faulty)
        .set_for(100, "a", Faulty, Some(Reason::Error))
        .set(110, "a", Faulty);
    for start in (200..2000).step_by(200) {
        world
            .set_for(start, "a", Faulty, Some(Reason::Timeout))
            .set(start + 100, "a", Faulty);
    }
    let expected = [
        "30: a is faulty: auth at a",
        "230: a is faulty: timeout at a",
        "3700: a is faulty: auth at a",
    ];
    assert_eq!(world.mails(2 * HOUR), expected);
}

#[test]
fn twenty_skills_whose_reason_changes_are_one_update() {
    let mut world = world();
    let skills: Vec<_> = (0..20).map(|number| format!("crm/{number}")).collect();
    world.set_for(0, &skills.join(" "), Faulty, Some(Reason::Error));
    for (skill, second) in skills.iter().zip(500..) {
        world.set(second, skill, Faulty);
    }
    assert_eq!(
        world.mails(HOUR)[1..],
        ["534: 20 skills faulty: auth at crm"]
    );
}

#[test]
fn what_an_older_daemon_stored_repeats_no_mail_and_hides_no_new_reason() {
    let mut world = world();
    let mut stored = json!(
        world
            .set_for(0, "a", Faulty, Some(Reason::Error))
            .until(100)
            .policy
            .poll_unsaved()
    );
    for field in ["details", "reason_changed", "unwatched_ms"] {
        stored["troubles"]["a"]
            .as_object_mut()
            .unwrap()
            .remove(field)
            .unwrap();
    }
    world.policy = AlertPolicy::new(serde_json::from_value(stored).unwrap(), 2);
    world
        .set_for(110, "a", Faulty, Some(Reason::Error))
        .set(500, "a", Faulty);
    assert_eq!(
        world.mails(HOUR),
        ["30: a is faulty: error at a", "530: a is faulty: auth at a"]
    );
}

#[test]
fn a_later_outage_is_one_mail_with_every_skill_also_those_that_were_alerting_before() {
    for first_status in [Degraded, Faulty] {
        let mut world = world();
        world
            .set(0, "crm/b crm/c", Normal)
            .set(0, "crm/a", first_status);
        world
            .until(1000)
            .failing
            .extend(["crm/b".into(), "crm/c".into()]);
        for (second, skill) in [(1020, "crm/a"), (1034, "crm/b"), (1048, "crm/c")] {
            world.set_for(second, skill, Faulty, Some(Reason::Unreachable));
        }
        assert_eq!(
            world.mails(HOUR)[1..],
            ["1064: 3 skills faulty: unreachable at crm"]
        );
    }
}

#[test]
fn a_dependent_is_named_in_the_mail_that_says_its_root_got_worse() {
    let mut world = world_with_dependents();
    world
        .set(0, "db orders", Degraded)
        .set(500, "db", Faulty)
        .set(505, "orders", Faulty)
        .until(HOUR);
    let named: Vec<_> = (2..world.notifications.len())
        .flat_map(|index| world.named_in(index)[0].clone())
        .collect();
    assert_eq!(named, ["db", "orders"]);
}

#[test]
fn a_tool_that_passed_since_the_mail_is_news_when_its_server_fails_for_the_same_reason() {
    let mut world = world();
    world.profile("crm/b");
    world.set(0, "crm/a", Faulty).until(100);
    let record = world.record("crm/b", Faulty, Some(Reason::Auth));
    world.policy.handle_record(at(100), &record);
    assert_eq!(
        world.mails(HOUR)[1..],
        ["130: crm/b is faulty: auth at crm"]
    );
}

#[test]
fn time_with_no_daemon_does_not_count_towards_how_long_a_fault_lasted() {
    let mut world = world();
    world.set(0, "a", Faulty).restart(60).now = HOUR;
    world.policy.handle_gap(at(60)..at(HOUR));
    assert_eq!(
        world.set(HOUR + 20, "a", Normal).mails(2 * HOUR)[1],
        "3650: a recovered after 80 s"
    );
    let mail = NotificationRenderer::default()
        .render(&world.notifications[1].1, at(0))
        .remove(0);
    assert!(
        mail.text
            .contains("for 80 s, not counting 59 min in which no daemon ran"),
        "{}",
        mail.text
    );
}

#[test]
fn other_places_and_reasons_are_other_incidents_until_there_are_many() {
    let mails = world()
        .set(0, "a/1 a/2 b/1", Faulty)
        .set(0, "a/3", Degraded)
        .mails(100);
    assert_eq!(
        mails,
        [
            "30: 2 skills faulty: auth at a",
            "30: b/1 is faulty: auth at b",
            "30: a/3 is degraded: slow at a"
        ]
    );
    let mails = world()
        .set(0, "a b c", Faulty)
        .set(20, "d e f g", Faulty)
        .set(200, "a b c d e f g", Normal)
        .mails(300);
    assert_eq!(
        mails,
        [
            "35: 7 skills faulty: auth at 7 places",
            "230: 7 skills recovered after 3.3 min"
        ]
    );
}

#[test]
fn a_short_fault_and_not_knowing_are_not_mailed() {
    assert_eq!(
        world()
            .set(5, "a", Faulty)
            .set(20, "a", Normal)
            .set(50, "a", Unknown)
            .mails(HOUR),
        [""; 0]
    );
    let mails = world()
        .set(0, "a", Faulty)
        .restart(100)
        .set(100, "a", Unknown)
        .set(200, "a", Faulty)
        .set(300, "a", Normal)
        .mails(400);
    assert_eq!(
        mails,
        ["30: a is faulty: auth at a", "330: a recovered after 5 min"]
    );
}

#[test]
fn getting_worse_is_news_and_getting_better_is_not_until_it_is_over() {
    let mails = world()
        .set(0, "a", Degraded)
        .set(100, "a", Faulty)
        .set(200, "a", Degraded)
        .set(300, "a", Faulty)
        .set(400, "a", Normal)
        .mails(500);
    assert_eq!(
        mails,
        [
            "30: a is degraded: slow at a",
            "130: a is faulty: auth at a",
            "430: a recovered after 6.7 min"
        ]
    );
}

#[test]
fn a_partial_recovery_says_what_is_left() {
    let mails = world()
        .set(0, "crm/a crm/b crm/c", Faulty)
        .set(100, "crm/a crm/b", Normal)
        .mails(200);
    assert_eq!(
        mails[1..],
        ["130: 2 skills recovered after 100 s; crm/c is still faulty"]
    );
}

fn world_with_dependents() -> World {
    let mut world = World::new(json!({"routes": [{"name": ["shop"], "to": ["shop@x"]}]}));
    world.profile("orders").depends_on.push("db".into());
    world.profile("shop").depends_on.push("orders".into());
    world
}

#[test]
fn dependents_are_listed_under_their_root_and_not_mailed_apart() {
    let mut world = world_with_dependents();
    world
        .set(0, "orders", Faulty)
        .set_for(10, "db", Faulty, Some(Reason::Timeout))
        .set(300, "shop", Faulty);
    world
        .mend(500, "orders shop")
        .set(500, "db", Normal)
        .set(560, "orders shop", Normal);
    assert_eq!(
        world.mails(HOUR),
        [
            "30: db is faulty, with 1 dependent: timeout at db",
            "575: 3 skills recovered after 9.3 min"
        ]
    );
}

#[test]
fn a_dependent_that_outlasts_its_root_reaches_its_own_receivers() {
    let mails = world_with_dependents()
        .set(0, "db orders shop", Faulty)
        .set(200, "db orders", Normal)
        .mails(HOUR);
    assert_eq!(
        mails[1..],
        [
            "210 shop@x: shop is faulty: auth at shop",
            "230: 2 skills recovered after 3.3 min; shop is still faulty"
        ]
    );
}

#[test]
fn skills_that_depend_on_each_other_are_still_mailed() {
    let mut world = world_with_dependents();
    world.profile("db").depends_on.push("orders".into());
    assert_eq!(world.set(0, "db orders", Faulty).mails(100).len(), 2);
}

#[test]
fn routes_go_by_owner_tag_name_and_severity_and_the_rest_to_the_default() {
    let mut world = World::new(json!({"routes": [
        {"tag": ["Billing"], "severity": ["faulty"], "to": ["pager@x"]},
        {"owner": ["team-*"], "to": ["team@x"]},
        {"name": ["crm"], "to": ["owner"]},
        {"name": ["toy"], "to": []},
    ]}));
    world.profile("pay").tags = vec!["billing".into()];
    world.profile("pay").owner = Some("team-a".into());
    world.profile("crm/a").owner = Some("Sales <sales@X>".into());
    world.profile("crm/b").owner = Some("sales".into());
    world
        .set(0, "pay", Degraded)
        .set(100, "pay crm/a crm/b toy", Faulty)
        .set(200, "pay", Normal);
    let expected = [
        "30 team@x: pay is degraded: slow at pay",
        "130 pager@x: pay is faulty: auth at pay",
        "130 team@x: pay is faulty: auth at pay",
        "130 sales@x: crm/a is faulty: auth at crm",
        "130: crm/b is faulty: auth at crm",
        "230 team@x: pay recovered after 3.3 min",
        "230 pager@x: pay recovered after 3.3 min",
    ];
    assert_eq!(world.mails(300), expected);
}

#[test]
fn a_reminder_comes_every_four_hours_across_a_restart_but_not_while_silenced() {
    let mails = world()
        .set(0, "a", Faulty)
        .restart(HOUR)
        .silence(9 * HOUR, "a", 4 * HOUR)
        .mails(14 * HOUR);
    let expected = [
        "14430: a is still faulty after 4 h: auth at a",
        "28830: a is still faulty after 8 h: auth at a",
        "46800: a is still faulty after 13 h: auth at a",
    ];
    assert_eq!(mails[1..], expected);
    assert_eq!(
        World::new(json!({"remind_every": "off"}))
            .set(0, "a", Faulty)
            .mails(5 * HOUR)
            .len(),
        1
    );
}

#[test]
fn a_flapping_skill_says_so_once_and_recovers_once_it_is_steady() {
    let flap = |bad_seconds| {
        let mut world = world();
        for round in 0..20 {
            world
                .set(300 * round, "a", Faulty)
                .set(300 * round + bad_seconds, "a", Normal);
        }
        world.mails(3 * HOUR)
    };
    assert_eq!(
        flap(100),
        [
            "30: a is faulty: auth at a",
            "130: a recovered after 100 s",
            "330: a is flapping: auth at a",
            "7600: a recovered after 92 min"
        ]
    );
    assert_eq!(
        flap(10),
        [
            "630: a is flapping: auth at a",
            "7510: a recovered after 85 min"
        ]
    );
}

#[test]
fn a_fault_after_a_steady_time_is_a_new_incident() {
    let mut world = world();
    assert_eq!(
        world
            .set(0, "a", Faulty)
            .set(100, "a", Normal)
            .set(2000, "a", Faulty)
            .mails(HOUR)[2],
        "2030: a is faulty: auth at a"
    );
    assert_eq!(world.notifications[2].1.thread, None);
}

#[test]
fn only_those_notified_of_a_fault_are_notified_of_its_recovery_even_when_silenced() {
    let mut world = world();
    world
        .set(0, "crm/told", Faulty)
        .silence(50, "crm", 1000)
        .set(100, "crm/untold crm/lasting", Faulty);
    world.set(300, "crm/told crm/untold", Normal).restart(500);
    let expected = [
        "30: crm/told is faulty: auth at crm",
        "330: crm/told recovered after 5 min",
        "1050: crm/lasting is faulty: auth at crm",
    ];
    assert_eq!(world.mails(HOUR), expected);
}

#[test]
fn a_maintenance_window_mutes_its_skills_and_their_dependents_and_hides_no_lasting_fault() {
    let mut world = World::new(json!({"maintenance": [{
        "days": ["thu"], "from": "01:00", "to": "02:00", "timezone": "Europe/Berlin",
        "name": ["db*"],
    }]}));
    world.profile("orders").depends_on.push("db".into());
    for round in 1..5 {
        world
            .set(200 * round, "db orders", Faulty)
            .set(200 * round + 100, "db orders", Normal);
    }
    world.set(1000, "db2 other", Faulty);
    assert_eq!(
        world.mails(2 * HOUR),
        [
            "1030: other is faulty: auth at other",
            "3600: db2 is faulty: auth at db2"
        ]
    );
}

#[test]
fn a_fault_that_outlasts_its_silence_is_mailed_though_its_cause_is_known() {
    let mails = world()
        .set(0, "crm/a crm/b", Normal)
        .silence(1, "crm/b", 1000)
        .set(10, "crm/a crm/b", Faulty)
        .mails(HOUR);
    assert_eq!(mails[1..], ["1001: crm/b is faulty: auth at crm"]);
}

#[test]
fn a_root_hides_its_dependent_only_while_it_is_faulty_and_needed_and_notified() {
    let shop_hears =
        |world: &mut World| world.mails(1000).iter().any(|mail| mail.contains("shop@x"));
    let broken = || {
        let mut world = world_with_dependents();
        world.set(0, "orders shop", Faulty).until(100);
        world
    };
    assert!(!shop_hears(&mut broken()));
    assert!(shop_hears(broken().set(200, "orders", Degraded)));
    let mut independent = broken();
    independent.profile("shop").depends_on.clear();
    assert!(shop_hears(&mut independent));

    let mut world = world_with_dependents();
    for round in 0..3 {
        world
            .set(100 * round, "orders", Faulty)
            .set(100 * round + 50, "orders", Normal);
    }
    assert!(shop_hears(world.set(500, "shop", Faulty)));
    let routes = json!([{"name": ["shop"], "to": ["shop@x"]}, {"name": ["orders"], "to": []}]);
    let mut world = World {
        profiles: world_with_dependents().profiles,
        ..World::new(json!({"routes": routes, "webhooks": {"chat": {"url": ""}}}))
    };
    assert!(shop_hears(world.set(0, "orders shop", Faulty)));
}

#[test]
fn a_root_and_its_dependent_that_flap_together_stay_one_thread() {
    let mut world = world_with_dependents();
    for start in (0..3000).step_by(300) {
        world
            .set(start, "shop", Faulty)
            .set(start + 5, "orders", Faulty)
            .mend(start + 100, "shop")
            .set(start + 100, "orders", Normal)
            .set(start + 110, "shop", Normal);
    }
    let mails = world.mails(2 * HOUR);
    assert!(
        mails.len() == 4 && !mails.concat().contains("shop@x"),
        "{mails:?}"
    );
}

#[test]
fn each_later_relapse_is_news_and_one_that_lasts_is_called_faulty() {
    let mut world = world();
    world
        .set(0, "crm/a crm/b", Faulty)
        .set(100, "crm/a crm/b", Normal)
        .set(200, "crm/a", Faulty)
        .set(400, "crm/a", Normal)
        .set(600, "crm/b", Faulty);
    let expected = [
        "230: crm/a is flapping: auth at crm",
        "630: crm/b is flapping: auth at crm",
        "2200: crm/a recovered after 3.3 min; crm/b is still flapping",
        "2400: crm/b is faulty: auth at crm",
    ];
    assert_eq!(world.mails(HOUR)[2..], expected);
}

#[test]
fn a_cause_that_has_recovered_is_no_longer_part_of_its_incident() {
    let mails = world()
        .set(0, "a/1 b c d e f", Faulty)
        .set(100, "a/1 b c d e", Normal)
        .set(500, "a/2", Faulty)
        .mails(600);
    assert_eq!(mails[2..], ["530: a/2 is faulty: auth at a"]);
}

#[test]
fn a_skill_that_is_removed_is_not_called_recovered() {
    let mut world = world();
    world
        .set(0, "a", Faulty)
        .until(100)
        .policy
        .handle_removal(at(100), "a");
    assert_eq!(world.mails(200)[1], "130: a no longer probed");
}

#[test]
fn a_drift_rides_with_its_fault_or_else_gets_a_mail_if_it_matters() {
    let mut world = world();
    world
        .set_for(0, "a", Degraded, Some(Reason::Drift))
        .set(0, "b c", Normal);
    for (skill, severity, path) in [
        ("a", Severity::Breaking, "/output/id"),
        ("b", Severity::Changed, "/description"),
        ("c", Severity::Compatible, "/input/page"),
    ] {
        let kind = (path == "/description").then_some(ChangeKind::Wording);
        let changes = vec![Change {
            kind,
            ..Change::new(severity, path, "changed")
        }];
        world.policy.handle_drift(
            at(0),
            &DriftEvent {
                record: world.record(skill, Normal, None),
                changes,
            },
        );
    }
    assert_eq!(
        world.restart(10).mails(100),
        [
            "30: a is degraded: drift at a",
            "30: b changed: what the model is told"
        ]
    );
    assert_eq!(
        world.notifications[0].1.items[0].alert.changes[0].path,
        "/output/id"
    );
}

#[test]
fn a_digest_is_due_at_local_time_and_missed_ones_are_made_up_for_once() {
    let mut policy = AlertPolicy::new(AlertState::default(), 1);
    let alerts = AlertSettings::default();
    let routing = AlertRouting {
        alerts: &alerts,
        zone: chrono_tz::Europe::Berlin,
    };
    let mut sent = Vec::new();
    for hour in (0..40).chain(100..104) {
        if let Some(due) = policy.due_digest(at(hour * HOUR), DigestScope::Fleet, &routing) {
            policy.write_digest(due.period.end, &due, Vec::new(), None, &routing);
            sent.push((
                hour,
                due.period.start.since_epoch() / Duration::from_hours(1),
            ));
        }
    }
    assert_eq!(sent, [(7, 0), (31, 7), (100, 31), (103, 100)]);
}

#[test]
fn a_digest_stays_due_until_it_is_written_here_or_delivered_elsewhere() {
    let mut world = world();
    let routing = AlertRouting {
        alerts: &world.alerts,
        zone: chrono_tz::UTC,
    };
    let late = at(9 * HOUR);
    let items = || {
        vec![NotificationItem {
            skill: "a".into(),
            ..NotificationItem::default()
        }]
    };
    assert!(
        world
            .policy
            .due_digest(at(0), DigestScope::Own, &routing)
            .is_none()
    );
    let own = world
        .policy
        .due_digest(late, DigestScope::Own, &routing)
        .unwrap();
    assert_eq!(
        world
            .policy
            .write_digest(late, &own, items(), None, &routing)
            .len(),
        1
    );
    assert!(
        world
            .policy
            .due_digest(late, DigestScope::Own, &routing)
            .is_none()
    );

    // It takes over, and is stopped while it gathers the digest.
    assert_eq!(
        world
            .policy
            .due_digest(late, DigestScope::Fleet, &routing)
            .unwrap()
            .period,
        at(0)..late
    );
    let mut next = AlertPolicy::new(world.policy.poll_unsaved().unwrap(), 2);
    let due = next.due_digest(late, DigestScope::Fleet, &routing).unwrap();
    assert_eq!(due.period, at(0)..late);
    next.handle_digest_delivered(late - Duration::MILLISECOND);
    assert!(
        next.write_digest(late, &due, items(), None, &routing)
            .is_empty()
    );
    assert!(
        next.due_digest(late, DigestScope::Fleet, &routing)
            .is_none()
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 60,
        rng_seed: proptest::test_runner::RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// However the failures of an outage are spread, and whatever was wrong before, a mail names
    /// each skill with its new reason.
    #[test]
    fn an_outage_during_an_incident_leaves_no_skill_out(
        skills in prop::collection::vec((0..3usize, 0..25i64), 1..8),
    ) {
        let mut world = world();
        let mut onsets = Vec::new();
        for (number, (before, delay)) in skills.into_iter().enumerate() {
            world.set(0, &format!("crm/{number}"), [Normal, Degraded, Faulty][before]);
            onsets.push((1000 + delay, format!("crm/{number}")));
        }
        onsets.sort();
        world.until(999).failing.extend(onsets.iter().map(|(_, skill)| skill.clone()));
        let earlier = world.notifications.len();
        for (second, skill) in &onsets {
            world.set_for(*second, skill, Faulty, Some(Reason::Unreachable));
        }
        world.until(2000);
        let mut named: Vec<_> = (earlier..world.notifications.len())
            .flat_map(|index| world.named_in(index)[0].clone())
            .collect();
        named.sort_unstable();
        prop_assert_eq!(named, world.profiles.keys().collect::<Vec<_>>());
    }

    /// Whatever happens, each receiver ends up believing what is true, and is never told of a
    /// recovery without the fault.
    #[test]
    fn every_lasting_fault_is_notified_and_no_recovery_comes_out_of_nowhere(
        steps in prop::collection::vec((0..120i64, 0..5usize, 0..5usize), 1..25),
    ) {
        let mut world = world_with_dependents();
        let mut broken = BTreeSet::new();
        for (wait, skill, action) in steps {
            let at = world.now + wait;
            let skill = ["db", "orders", "shop", "crm/a", "crm/b"][skill];
            match [Normal, Normal, Degraded, Faulty].get(action) {
                None => _ = world.silence(at, skill, 200),
                Some(status) => {
                    world.set(at, skill, *status);
                    if *status == Normal {
                        broken.remove(skill);
                    } else {
                        broken.insert(skill);
                    }
                }
            }
        }
        let end = world.now + 2500;
        world.until(end);
        let state = world.policy.poll_unsaved().unwrap_or_default();
        let notified: BTreeSet<_> = state
            .alerts
            .iter()
            .filter(|(_, alert)| alert.is_notified())
            .map(|(skill, _)| skill.as_str())
            .collect();
        prop_assert_eq!(notified, broken);
        for (index, (_, notification)) in world.notifications.iter().enumerate() {
            if notification.kind != NotificationKind::Recovery {
                continue;
            }
            let first = world.notifications[..index]
                .iter()
                .find(|(_, earlier)| Some(&earlier.id) == notification.thread.as_ref());
            let follows_its_fault = first.is_some_and(|(_, first)| {
                first.kind == NotificationKind::Fault
                    && notification.to.iter().all(|to| first.to.contains(to))
            });
            prop_assert!(follows_its_fault);
        }
    }
}
