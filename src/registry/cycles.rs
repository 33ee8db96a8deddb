//! Finds cycles in `depends_on`, by depth-first search.
//!
//! A fault is traced along the dependencies to its root cause, and in a cycle there would be none.

use std::collections::{BTreeMap, HashSet};
use std::slice;

use super::links::{LinkedNames, SkillLinks};
use crate::config::Problems;
use crate::text::one_line;

const MAX_CYCLE_CHARS: usize = 300;

/// A skill on the path that the search is following.
struct SearchFrame<'a> {
    id: &'a str,
    depends_on: &'a LinkedNames,
    /// Its dependencies that have not been followed yet.
    unvisited: slice::Iter<'a, String>,
}

impl<'a> SearchFrame<'a> {
    fn new(id: &'a str, depends_on: &'a LinkedNames) -> Self {
        Self {
            id,
            depends_on,
            unvisited: depends_on.names.iter(),
        }
    }
}

/// Reports an error at each dependency that closes a cycle.
pub(super) fn check(links: &[SkillLinks], problems: &mut Problems) {
    let dependents = BTreeMap::from_iter(links.iter().map(|it| (&it.id, &it.depends_on)));
    let mut visited = HashSet::new();
    for (&start, depends_on) in &dependents {
        if !visited.insert(start.as_str()) {
            continue;
        }
        // The search keeps its own stack, because recursion could overflow on a long chain.
        let mut path = vec![SearchFrame::new(start, depends_on)];
        let mut on_path = HashSet::from([start.as_str()]);
        while let Some(current) = path.last_mut() {
            let Some(dependency) = current.unvisited.next() else {
                on_path.remove(current.id);
                path.pop();
                continue;
            };
            if on_path.contains(dependency.as_str()) {
                let place = current.depends_on.place.clone();
                problems.error(place, describe_cycle(&path, dependency));
            } else if let Some(depends_on) = dependents.get(dependency)
                && visited.insert(dependency)
            {
                on_path.insert(dependency);
                path.push(SearchFrame::new(dependency, depends_on));
            }
        }
    }
}

/// Describes the cycle that leads from `start` along `path` and back to `start`.
fn describe_cycle(path: &[SearchFrame], start: &str) -> String {
    let mut ids: Vec<&str> = path
        .iter()
        .map(|frame| frame.id)
        .skip_while(|id| *id != start)
        .collect();
    ids.push(start);
    let cycle = one_line(&ids.join(" → "), MAX_CYCLE_CHARS);
    format!("`depends_on` makes a cycle: {cycle}; remove one of these dependencies")
}
