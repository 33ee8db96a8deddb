//! The event that announces a drift: a change in what a skill declares or answers.
//!
//! This is only the format. Finding and grading the changes is the daemon's business.

use serde::{Deserialize, Serialize};

use super::record::Record;

/// A skill's record, together with the changes that were found in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct DriftEvent {
    /// The skill's record. In JSON its fields stand beside `changes`.
    #[serde(flatten)]
    pub record: Record,
    /// What differs from the skill's baseline or pin.
    pub changes: Vec<Change>,
}

/// One difference between what a skill declared or answered before, and what it does now.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
pub struct Change {
    /// What the change means for callers.
    pub severity: Severity,
    /// Where the difference is, such as `/output/total`.
    pub path: String,
    /// The difference in words, such as "number became string".
    pub message: String,
    /// What was there before, if it can be shown. A long text is cut short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<String>,
    /// What is there now, if it can be shown. A long text is cut short.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// Set for a change that is worth a look though it breaks no caller.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<ChangeKind>,
}

/// What a change means for callers. The values are ordered from the mildest to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Existing callers are not affected, as with a new optional parameter.
    Compatible,
    /// Calls still work, but may behave differently, as with a new default or description.
    Changed,
    /// Existing callers may fail, as with a new required parameter or a lost output field.
    Breaking,
}

/// A kind of change that is worth a look though it breaks no caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "daemon", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// A description, a title or an annotation has changed. Those steer the model.
    Wording,
    /// The skill has stopped finding anything.
    Empty,
    /// The request of a routing test goes to another skill. `before` and `after` name the two.
    Routing,
    /// A kind from a later release. It is never written.
    #[serde(other)]
    Other,
}

#[cfg(feature = "daemon")]
impl Change {
    /// The limit on `before` and `after`, which keeps an event far below the size limit of NATS.
    const MAX_QUOTED_CHARS: usize = 1500;

    /// A change with no `before`, `after` or `kind`.
    pub(crate) fn new(
        severity: Severity,
        path: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self {
            severity,
            path: path.into(),
            message: message.into(),
            before: None,
            after: None,
            kind: None,
        }
    }

    /// Sets `kind`.
    #[must_use]
    pub(crate) fn of_kind(self, kind: ChangeKind) -> Self {
        Self {
            kind: Some(kind),
            ..self
        }
    }

    /// Sets `before` and `after`, cutting each short if it is long.
    #[must_use]
    pub(crate) fn between(self, before: &str, after: &str) -> Self {
        let quote = |text: &str| text.chars().take(Self::MAX_QUOTED_CHARS).collect();
        Self {
            before: Some(quote(before)),
            after: Some(quote(after)),
            ..self
        }
    }
}
