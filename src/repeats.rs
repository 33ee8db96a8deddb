//! Keeps a problem that lasts from being logged at every attempt.
//!
//! It only says whether a text is news. The caller logs it, and says when the problem is over.

use std::sync::Mutex;

use crate::sync::lock;

/// An error whose wording keeps changing is logged this often at most.
const MAX_WORDINGS: usize = 3;

/// The wordings of one problem that have been logged since it began.
#[derive(Default)]
pub(crate) struct RepeatFilter(Mutex<Vec<String>>);

impl RepeatFilter {
    /// Whether `error` is worth logging. Words with a digit in them are not compared, since ids,
    /// ports and times differ from one attempt to the next.
    pub(crate) fn is_new(&self, error: &str) -> bool {
        let words = error.split_whitespace();
        let wording: String = words
            .filter(|word| !word.contains(char::is_numeric))
            .collect();
        let mut logged = lock(&self.0);
        let is_new = logged.len() < MAX_WORDINGS && !logged.contains(&wording);
        if is_new {
            logged.push(wording);
        }
        is_new
    }

    /// Notes that the problem is over, and returns whether there was one.
    pub(crate) fn clear(&self) -> bool {
        !std::mem::take(&mut *lock(&self.0)).is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wording_is_new_once_in_each_outage_and_only_a_few_are() {
        let filter = RepeatFilter::default();
        let errors = [
            "busy, id a1",
            "busy, id 7f",
            "lost",
            "busy, id 0",
            "gone",
            "other",
        ];
        let are_new = errors.map(|error| filter.is_new(error));
        assert_eq!(are_new, [true, false, true, false, true, false]);
        assert!(filter.clear() && !filter.clear());
        assert!(filter.is_new("lost"));
    }
}
