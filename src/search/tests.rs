use std::collections::HashMap;
use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::limits::split_description;
use super::terms::{TermKind, Tokenizer, split_compound};
use super::*;
use crate::config::manifest::read_hints;
use crate::wire::Status;

fn index_of(skills: &Value) -> SearchIndex {
    let document = |skill: &Value| SearchDocument {
        id: skill["name"].as_str().unwrap().into(),
        description: skill["description"].as_str().unwrap_or_default().into(),
        hints: read_hints(|key| skill.get(key), &mut Vec::new()).map(Arc::new),
        ..SearchDocument::default()
    };
    SearchIndex::build(skills.as_array().unwrap().iter().map(document).collect())
}

fn search(index: &SearchIndex, query: &str, statuses: &[(&str, Status)]) -> SearchAnswer {
    let request = SearchRequest {
        query,
        top: DEFAULT_TOP,
        similarities: None,
    };
    index.search(request, |position| {
        let id = &*index.documents()[position].id;
        let found = statuses.iter().find(|(name, _)| *name == id);
        SkillHealth {
            status: found.map_or(Status::Normal, |(_, status)| *status),
            reason: None,
        }
    })
}

fn names(answer: &SearchAnswer) -> Vec<&str> {
    answer.matches.iter().map(|it| &*it.skill).collect()
}

#[track_caller]
fn assert_firsts(index: &SearchIndex, cases: &[(&str, &str)]) {
    for (query, expected) in cases {
        let answer = search(index, query, &[]);
        assert_eq!(
            names(&answer).first().unwrap_or(&""),
            expected,
            "{query}: {answer:?}"
        );
    }
}

#[test]
fn names_are_split_as_people_write_them() {
    let words = |text| {
        let terms = Tokenizer::default().terms(text).into_iter();
        let words = terms.filter(|it| it.kind != TermKind::WordPair);
        words.map(|it| it.text).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        words("parseHTMLPages_of the URLs"),
        "parsehtmlpag pars html page url"
    );
    assert_eq!(words("GitHub k8s"), "github git hub k8s k 8");
    assert_eq!(words("我的PDF文件"), "我的 pdf 文 件 文件");
    let is_known = |word: &str| ["air", "quality", "for", "forecast"].contains(&word);
    assert_eq!(
        split_compound("airqualityforecast", is_known),
        ["air", "quality", "forecast"]
    );
    assert_eq!(split_compound("formidable", is_known), [""; 0]);
}

#[test]
fn a_request_finds_its_skill_in_other_words_and_languages() {
    let index = index_of(&json!([
        {"name": "track", "description": "Shows where a parcel is."},
        {"name": "fs/removeDirectory", "description": "Removes a directory."},
        {"name": "tianqi", "description": "查询城市的天气预报"},
        {"name": "gallery", "description": "Lists photographs.", "examples": ["holiday snaps", {"n": 1}]},
        {"name": "it"},
    ]));
    assert_firsts(
        &index,
        &[
            ("Where are my PARCELS?", "track"),
            ("delete this folder", "fs/removeDirectory"),
            ("明天北京天气怎么样", "tianqi"),
            ("weather", "tianqi"),
            ("我的快递", "track"),
            ("my snaps", "gallery"),
            ("it", "it"),
            ("compose a sonnet about autumn", ""),
            ("请帮我写一首诗", ""),
            ("what is this?", ""),
            ("list the planets", ""),
            ("remove a stain", ""),
        ],
    );
}

#[test]
fn a_word_that_all_skills_have_still_finds_them() {
    let skills = (0..500).map(|n| json!({"name": format!("t{n}"), "description": "Reads Redis"}));
    assert_eq!(
        search(&index_of(&skills.collect()), "redis", &[])
            .matches
            .len(),
        DEFAULT_TOP
    );
}

#[test]
fn limits_are_cut_out_of_a_description() {
    for (description, limits) in [
        (
            "Sums invoices. NOT for refunds, returns or tax.",
            "refunds|returns|tax",
        ),
        ("Sums invoices (not for refunds) quickly", "refunds"),
        (
            "Sums invoices; do not use this tool for refunds, use refund instead.",
            "refunds",
        ),
        (
            "Sums invoices. For refunds, use `refund` instead.",
            "For refunds",
        ),
        ("Sums invoices but does not handle refunds", "refunds"),
        ("Sums invoices\nNot intended for: refunds", "refunds"),
        ("汇总发票。不适用于退款、退货，请改用 refund。", "退款|退货"),
    ] {
        let split = split_description(description);
        assert_eq!(split.not_for.join("|"), limits, "{description}");
        assert!(
            !split.purpose.contains("refund") && !split.purpose.contains('退'),
            "{split:?}"
        );
    }
    for description in [
        "Fails if the file does not exist.",
        "Use this instead of a shell.",
        "Keeps notes for you",
        "查询不同城市的天气",
    ] {
        let split = split_description(description);
        assert_eq!(
            (split.purpose.as_str(), split.not_for.len()),
            (description, 0)
        );
    }
}

#[test]
fn limits_lower_a_skill_only_for_what_they_name() {
    let index = index_of(&json!([
        {"name": "orders", "description": "Looks up an order and its status. Not for cancelling an order."},
        {"name": "order_status", "description": "The status of an order.", "not_for": "wholesale", "trigger_keywords": "status"},
        {"name": "support", "description": "Asks a person to cancel something, or about a wholesale order."},
        {"name": "zh", "description": "汇总发票金额。不适用于查看单张发票。"},
        {"name": "one", "description": "显示一张发票的全部内容和抬头"},
    ]));
    assert_firsts(
        &index,
        &[
            ("look up my order", "orders"),
            ("cancel my order", "support"),
            ("order status", "order_status"),
            ("汇总发票", "zh"),
            ("查看单张发票", "one"),
        ],
    );
    assert_ne!(
        names(&search(&index, "wholesale order status", &[]))[0],
        "order_status"
    );
}

#[test]
fn triggers_lift_a_skill_on_whole_words_only() {
    let index = index_of(&json!([
        {"name": "faq", "description": "Answers questions on where an order is."},
        {"name": "erp", "description": "Reads records.", "trigger_pattern": r"ORD-\d+"},
        {"name": "df", "trigger_keywords": ["out of space", "磁盘", "cat"]},
        {"name": "greedy", "trigger_pattern": ".*", "trigger_keywords": ["", "?"]},
    ]));
    assert_firsts(
        &index,
        &[
            ("where is order ord-123", "erp"),
            ("where is my order", "faq"),
            ("the host ran Out of Space?", "df"),
            ("服务器磁盘满了", "df"),
            ("location", ""),
        ],
    );
}

#[test]
fn of_rivals_the_higher_priority_is_offered_while_it_fits_and_works() {
    let index = index_of(&json!([
        {"name": "old", "description": "Searches web pages and usenet.", "excludes": ["new"], "priority": 1},
        {"name": "new", "description": "Searches the whole of the modern web, fast.", "excludes": "old", "priority": "2"},
    ]));
    let found = |query, statuses| names(&search(&index, query, statuses)).join(" ");
    assert_eq!(found("search web pages", &[]), "new");
    assert_eq!(
        found("search web pages", &[("new", Status::Degraded)]),
        "new"
    );
    assert_eq!(found("search web pages", &[("new", Status::Faulty)]), "old");
    assert_eq!(found("usenet", &[]), "old");
}

#[test]
fn health_orders_equals_and_a_faulty_best_is_named() {
    let index = index_of(&json!([
        {"name": "p1", "description": "Tracks a parcel."},
        {"name": "p2", "description": "Tracks a parcel."},
        {"name": "quote", "description": "The price of sending a parcel abroad."},
    ]));
    let answer = search(&index, "track parcel", &[("p1", Status::Degraded)]);
    assert_eq!(
        (names(&answer), answer.caution()),
        (vec!["p2", "p1", "quote"], None)
    );

    let answer = search(
        &index,
        "track parcel",
        &[("p1", Status::Faulty), ("p2", Status::Faulty)],
    );
    assert_eq!((names(&answer), answer.left_out.len()), (vec!["quote"], 2));
    assert!(
        answer
            .caution()
            .unwrap()
            .contains("The best match, `p1`, is faulty")
    );

    let answer = search(&index, "abroad", &[("quote", Status::Faulty)]);
    assert!(!answer.nothing_fits && answer.caution().unwrap().ends_with("Nothing else fits."));
}

#[test]
fn meaning_counts_the_same_whatever_cosines_a_model_gives() {
    let index = index_of(&json!([{"name": "alpha"}, {"name": "beta"}]));
    let groups = texts_to_embed(index.documents());
    for shared in [0.0, 3.0] {
        let axis = |axis: usize| {
            let mut values = vec![0.0; groups.len() + 1];
            (values[axis], values[groups.len()]) = (1.0, shared);
            Vector::normalized(values)
        };
        let texts = groups.iter().map(|texts| texts[0].as_str());
        let vectors: HashMap<_, _> = texts.zip((0..).map(axis)).collect();
        let skills = SkillVectors::assemble(&groups, &vectors).unwrap();
        let found = |near| {
            let similarities = skills.compare(&axis(near));
            let request = SearchRequest {
                query: "xyz",
                top: 5,
                similarities: similarities.as_ref(),
            };
            names(&index.search(request, |_| SkillHealth::default())).join(" ")
        };
        assert_eq!([found(1), found(5)], ["beta", ""]);
    }
}

proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn an_answer_is_ordered_and_has_no_faulty_skill_or_pair_of_rivals(
        skills in prop::collection::vec(("(cat|dog|owl|猫|not for|[ ,.é]){0,8}", 0..8_usize, 0..3, 0..4_usize), 0..8),
        query in "(cat|dog|owl|猫| |\\PC){0,6}",
    ) {
        let all = [Status::Normal, Status::Unknown, Status::Degraded, Status::Faulty];
        let manifests = skills.iter().enumerate().map(|(n, (description, rival, priority, _))| {
            json!({"name": n.to_string(), "description": description, "excludes": rival, "priority": priority})
        });
        let index = index_of(&manifests.collect());
        let request = SearchRequest { query: &query, top: 3, similarities: None };
        let answer = index.search(request, |n| SkillHealth { status: all[skills[n].3], reason: None });
        let found: Vec<usize> = names(&answer).iter().map(|it| it.parse().unwrap()).collect();
        prop_assert!(found.len() <= 3 && answer.matches.is_sorted_by(|a, b| a.score >= b.score));
        for (&n, matched) in found.iter().zip(&answer.matches) {
            let rival = skills[n].1;
            prop_assert!(matched.status != Status::Faulty && (0.0..=1.0).contains(&matched.score));
            prop_assert!(rival == n || !found.contains(&rival));
        }
    }
}
