//! What a skill declared and did before, against what it declares and does now. Pure.

mod alternatives;
mod baseline;
mod lock;
mod mask;
mod memory;
mod schema;
mod shape;
mod snapshot;
mod successor;
mod terms;
#[cfg(test)]
mod tests;
mod version;

pub use lock::{Lock, Pin, PinnedCase};
pub use memory::{Memory, Review, Sample};
#[cfg(test)]
pub use schema::{Direction, compare as compare_schemas};
use serde_json::Value;
pub use shape::data_keys;
pub use successor::{Likeness, successor};
pub use terms::Terms;

use crate::check::{self, Redactor};
use crate::spec::{Call, Skill};
use crate::text::count;
use crate::wire::{Change, Severity};

/// More would not be read.
const MOST_CHANGES: usize = 50;

/// An output as it is compared: without secrets, without what the user ignores, and without an MCP library's wrapping.
pub fn view(skill: &Skill, output: &Value, redactor: &Redactor) -> Value {
    let mut view = redactor.value(output);
    check::remove_matches(&mut view, &skill.drift.ignore);
    if matches!(skill.call, Some(Call::Mcp { .. })) {
        let wrapped =
            view.as_object_mut().filter(|fields| fields.len() == 1).and_then(|fields| fields.iter_mut().next());
        if let Some((_, inner)) =
            wrapped.filter(|(key, inner)| *key == "result" || (*key == "content" && !inner.is_object()))
        {
            view = inner.take();
        }
        if let Some(text) = view.as_str() {
            view = serde_json::from_str(text).unwrap_or_else(|_| text.trim_end_matches(['\r', '\n']).into());
        }
        check::remove_matches(&mut view, &skill.drift.ignore);
    }
    view
}

/// The worst first, each once, and not too many.
pub fn tidy(changes: &mut Vec<Change>) {
    changes.sort_by(|a, b| (b.severity, &a.path, &a.message).cmp(&(a.severity, &b.path, &b.message)));
    // The schema and the output may each show the same change, and each may bring a remark on the version.
    changes.dedup_by(|a, b| {
        (a.severity, &a.path) == (b.severity, &b.path) && (a.message == b.message || a.path == version::PATH)
    });
    changes.truncate(MOST_CHANGES);
}

/// One sentence on the changes that are at least `severity`, or `None` if there are none.
pub fn summary(changes: &[Change], severity: Severity) -> Option<String> {
    let mut grave = changes.iter().filter(|change| change.severity >= severity && change.path != version::PATH);
    let first = grave.next()?;
    let more = Some(grave.count()).filter(|more| *more > 0).map(|more| format!(", and {}", count(more, "more change")));
    Some(format!("{}: {}{}", first.path, crate::text::one_line(&first.message, 200), more.unwrap_or_default()))
}

/// A key as one step of a JSON Pointer. `*` stands for every item, so a key that is `*` is escaped too.
fn step(key: &str) -> String {
    let escaped = crate::text::one_line(key, 100).replace('~', "~0").replace('/', "~1");
    if escaped == "*" { "~2".into() } else { escaped }
}
