//! What is wrong with the daemon itself, as opposed to a skill: a refused reload, say.
//!
//! These sentences are only logged and shown. No decision may depend on them.

use std::collections::BTreeMap;

use super::Node;

/// The daemon's current problems, at most one for each topic.
#[derive(Default)]
pub(super) struct OwnProblems(BTreeMap<String, String>);

impl OwnProblems {
    /// Sets or clears the problem of `topic`. It is logged when it begins, and not while it lasts.
    pub(crate) fn set(&mut self, topic: &str, problem: Option<String>) {
        let Some(problem) = problem else {
            self.0.remove(topic);
            return;
        };
        if !self.0.contains_key(topic) {
            tracing::warn!("{problem}");
        }
        self.0.insert(topic.to_owned(), problem);
    }

    pub(crate) fn has(&self, topic: &str) -> bool {
        self.0.contains_key(topic)
    }

    /// Sorted by topic.
    pub(crate) fn messages(&self) -> impl ExactSizeIterator<Item = &String> {
        self.0.values()
    }
}

impl Node {
    /// Shows a problem in the status that the driver has logged in its own way.
    pub(crate) fn set_logged_problem(&mut self, topic: &str, problem: String) {
        self.problems.0.insert(topic.to_owned(), problem);
    }

    /// Sets or clears a problem that the driver has found. It is logged when it begins, and shown
    /// in the status until `topic` is cleared.
    pub(crate) fn set_problem(&mut self, topic: &str, problem: Option<String>) {
        self.problems.set(topic, problem);
    }
}
