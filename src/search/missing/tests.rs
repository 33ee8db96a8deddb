use proptest::prelude::*;

use super::log::{MAX_HEARD_LOGS, MAX_HEARD_REQUESTS, MAX_REQUESTS_PER_LOG};
use super::scrub::MAX_REQUEST_CHARS;
use super::*;
use crate::check::Redactor;
use crate::model::{Duration, Secrets, Timestamp};
use crate::text::is_unprintable;

fn day(number: i64) -> Timestamp {
    Timestamp::EPOCH + Duration::from_days(20_000 + number)
}

fn log_of(id: u64, requests: &[impl AsRef<str>]) -> MissLog {
    let mut log = MissLog::new(id);
    for request in requests {
        log.add_count(day(0), "gateway@a", 1);
        log.add_text(day(0), request.as_ref(), None);
        log.revision += 1;
    }
    log
}

fn scrub(request: &str) -> String {
    let mut secrets = Secrets::default();
    secrets.add("open sesame street");
    scrub_request(request, &Redactor::new(&secrets))
}

#[test]
fn secrets_and_contact_details_are_removed() {
    for (request, expected) in [
        ("say open sesame street", "say #"),
        ("say open ses\u{200b}ame street", "say #"),
        ("mail josé.b+x@example.co.uk today", "mail # today"),
        ("发邮件给li@example.cn问好", "发邮件给#问好"),
        ("call +1 (415) 555-0132 now", "call # now"),
        ("charge 4111 1111 1111 1111", "charge #"),
        ("打电话给１３８００１３８０００吧", "打电话给#吧"),
        ("open https://a.example/x?k=v and read", "open # and read"),
        ("use postgres://bob:pw@db/x", "use #"),
        ("ping 10.0.0.1 or 2001:db8::8a2e:1", "ping # or #"),
        ("my password is swordfish ok", "my password is # ok"),
        (
            "the password for the db is fish",
            "the password for the db is #",
        ),
        ("log in, password hunter2", "log in, password #"),
        ("note: DB_PASSWORD=fish x", "note: DB_PASSWORD=# x"),
        (r#"{"token": "two words"} x"#, r#"{"token": #} x"#),
        ("Authorization: Bearer abc x", "Authorization: Bearer # x"),
        ("my API key is fish", "my API key is #"),
        ("unlock with PIN 1234", "unlock with PIN #"),
        ("我的密码是fish请登录", "我的密码是#请登录"),
        ("try sk-proj-4fT9xQ2mLp8Zr1Vb", "try #"),
        ("try AKIAIOSFODNN7EXAMPLE", "try #"),
        ("id 123e4567-e89b-12d3-a456-426614174000", "id #"),
        ("a -----BEGIN KEY-----\nab\n-----END KEY----- b", "a # b"),
        ("red\u{1b}[31m\r\nline", "red[31m line"),
    ] {
        let expected = expected.replace('#', "[redacted]");
        assert_eq!(scrub(request), expected);
        assert_eq!(scrub(&expected), expected, "a daemon scrubs it again");
    }
}

#[test]
fn an_ordinary_request_is_kept_as_it_is() {
    for request in [
        "reset my password please",
        "write code to parse a CSV file",
        "convert 1500 USD to EUR at 10:30",
        "帮我重置密码，然后订一张机票",
    ] {
        assert_eq!(scrub(request), request);
    }
}

#[test]
fn a_secret_at_the_cut_leaves_no_part_behind() {
    let request = format!("{}open sesame street and more", "a ".repeat(95));
    assert!(scrub(&request).ends_with("a [redacted]…"));
}

#[test]
fn like_requests_are_grouped_in_english_and_chinese() {
    let log = log_of(
        1,
        &[
            "book a flight to Paris",
            "book a flight to Paris",
            "I need to book cheap flights from Berlin to Rome",
            "Booking a flight for 2",
            "book a hotel in Paris",
            "订一张去北京的机票",
            "帮我订去上海的机票",
            "北京明天的天气",
            "call [redacted]",
            "fax [redacted]",
        ],
    );
    let report = MissingReport::new(day(0), &[log], true);
    let counts: Vec<_> = report.groups.iter().map(|it| it.count).collect();
    assert_eq!(counts, [4, 2, 1, 1, 1, 1], "{report:#?}");
    assert_eq!(report.groups[0].request, "book a flight to Paris");
    assert!(report.groups[1].similar[0].contains("机票"));
}

#[test]
fn entries_last_thirty_days_and_texts_only_while_they_are_wanted() {
    let mut log = log_of(1, &["book a flight"]);
    let report = |now, keep| MissingReport::new(now, std::slice::from_ref(&log), keep);
    assert_eq!(report(day(29), true).groups.len(), 1);
    assert_eq!(report(day(29), false).groups, []);
    assert_eq!(report(day(30), true).total, 0);
    log.prune(day(29), false);
    assert_eq!((log.counts.len(), log.requests.len()), (1, 0));
    let mut log = log_of(1, &["book a flight"]);
    log.prune(day(30), true);
    assert_eq!((log.counts.len(), log.requests.len()), (0, 0));
}

#[test]
fn a_flood_is_bounded_and_spares_a_recurring_request() {
    let mut log = log_of(1, &["book a flight"; 2]);
    for number in 0..1000 {
        let longest = format!("{number}{}", "𝄞".repeat(MAX_REQUEST_CHARS));
        log.add_text(day(0), &longest, Some("a"));
        log.add_count(day(0), &longest[..number.to_string().len() + 320], 1);
        log.prune(day(0), true);
    }
    assert_eq!(log.requests.len(), MAX_REQUESTS_PER_LOG);
    assert!(log.requests.iter().any(|it| it.text == "book a flight"));
    assert!(serde_json::to_vec(&log).unwrap().len() < MAX_LOG_BYTES);

    let mut heard = HeardLogs::default();
    let texts: Vec<_> = ('a'..='z').map(String::from).collect();
    heard.logs.extend((0..300).map(|id| log_of(id, &texts)));
    heard.prune(day(0), true);
    let kept: usize = heard.logs.iter().map(|it| it.requests.len()).sum();
    assert_eq!(
        (heard.logs.len(), kept),
        (MAX_HEARD_LOGS, MAX_HEARD_REQUESTS)
    );
}

#[test]
fn only_a_skill_that_the_search_did_not_reject_answers_a_request() {
    let mut log = log_of(1, &["one"]);
    log.add_text(day(0), "two", Some("near"));
    log.drop_answered(|_| None);
    assert_eq!(log.requests.len(), 2);
    log.drop_answered(|_| Some("near".into()));
    assert_eq!(log.requests[0].text, "two");
    log.drop_answered(|_| Some("new".into()));
    assert!(log.requests.is_empty());
}

#[test]
fn only_a_search_that_was_not_counted_is_news() {
    let (mut heard, redactor) = (HeardLogs::default(), Redactor::default());
    let mut log = log_of(1, &["one"]);
    heard.merge(day(0), log.clone(), &redactor);
    heard.merge(day(1), log.clone(), &redactor);
    log.prune(day(2), false);
    log.revision += 1;
    heard.merge(day(2), log, &redactor);
    assert_eq!(heard.last_news, Some(day(0)));
    assert!(heard.logs[0].requests.is_empty());
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_request_becomes_one_short_printable_line(request in "(.|\\s|password|[=@:1]){0,400}") {
        let text = scrub(&request);
        prop_assert!(text.chars().count() <= MAX_REQUEST_CHARS + 1);
        prop_assert!(!text.contains(is_unprintable));
    }

    #[test]
    fn logs_in_any_order_and_with_repeats_count_each_request_once(
        requests in prop::collection::vec("[a-c机票 ]{1,8}", 6),
        arrivals in prop::collection::vec((0..3_u64, 1..=6_usize), 1..20),
    ) {
        let mut heard = HeardLogs::default();
        let mut latest = [0; 3];
        for (id, length) in arrivals {
            heard.merge(day(0), log_of(id, &requests[..length]), &Redactor::default());
            latest[id as usize] = latest[id as usize].max(length as u64);
        }
        let report = MissingReport::new(day(0), &heard.logs, true);
        prop_assert_eq!(report.total, latest.iter().sum::<u64>());
        prop_assert_eq!(report.total, report.groups.iter().map(|it| it.count).sum::<u64>());
    }
}
