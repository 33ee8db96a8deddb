//! Notices to the subject and text of a mail. Pure.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use minijinja::value::Serde;
use serde_json::json;

use super::{Mail, Notice};
use crate::text::{one_line, shell_word};
use crate::wire::{Reason, Status};

const TEMPLATE: &str = include_str!("../../alerts/mail.txt");
const MOST_LISTED: usize = 100;
const SUBJECT_CHARS: usize = 120;

/// How the subject counts it, and how a sentence says it.
fn words_for(notice: &Notice) -> (&'static str, &'static str) {
    match notice.record.as_ref().map(|record| (record.status, record.reason)) {
        None if notice.was.is_none() && notice.changes.is_empty() => ("on the watch list", "is on the watch list"),
        None if notice.was.is_none() => ("changed", "has changed"),
        Some((Status::Faulty, _)) => ("faulty", "is faulty"),
        Some((Status::Degraded, _)) => ("degraded", "is degraded"),
        None | Some((_, Some(Reason::Disabled | Reason::Draft | Reason::NoCall))) => {
            ("no longer watched", "is no longer watched")
        }
        Some((Status::Normal, _)) => ("recovered", "has recovered and is normal"),
        Some((Status::Unknown, _)) => ("not called", "is not being called, so its status is now unknown"),
    }
}

pub fn render(id: String, now: i64, node: &str, notices: &[Notice]) -> Result<Mail, minijinja::Error> {
    let mut counts = BTreeMap::new();
    for notice in notices {
        *counts.entry((Reverse(notice.trouble()), words_for(notice).0)).or_insert(0) += 1;
    }
    let describe = |notice: &Notice| {
        let record = notice.record.clone().unwrap_or_default();
        json!({
            "skill": notice.skill,
            "verb": words_for(notice).1,
            "is_trouble": notice.trouble().is_some(),
            "status": record.status,
            "was": notice.was,
            "changes": notice.changes,
            "concerns": notice.concerns,
            "reason": record.reason,
            "message": record.message,
            "since": record.since.format("%Y-%m-%d %H:%M:%S UTC").to_string(),
            "command": format!("skillwatch probe --daemon {}", shell_word(&notice.skill)),
        })
    };
    let context = json!({
        "node": node,
        "notices": notices.iter().take(MOST_LISTED).map(describe).collect::<Vec<_>>(),
        "left_out": notices.len().saturating_sub(MOST_LISTED),
        "groups": counts.iter().map(|((_, word), count)| json!({"word": word, "count": count})).collect::<Vec<_>>(),
        "names": notices.iter().take(MOST_LISTED).map(|notice| notice.skill.as_str()).collect::<Vec<_>>().join(", "),
    });
    let text = minijinja::Environment::new().render_str(TEMPLATE, Serde(context))?;
    let (subject, body) = text.split_once("\n\n").unwrap_or((&text, ""));
    Ok(Mail {
        id,
        at: now,
        subject: format!("[skillwatch] {}", one_line(subject, SUBJECT_CHARS)),
        text: format!("{body}\n"),
        ..Mail::default()
    })
}
