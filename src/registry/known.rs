//! Remembers the tools of one source from one listing to the next.
//!
//! One listing can be wrong, as it may be while a server starts, so removals are debounced. A tool
//! that is absent first counts as missing, and is still probed. After further listings without it,
//! it counts as removed, and is reported as such for a week. An announced function is never
//! removed. Its listing says when it is gone, and it is then remembered for as long.
//!
//! This file is pure: listings and the time are passed in.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::check::Redactor;
use crate::drift::{SuccessorFinder, ToolSignature};
use crate::model::{
    Duration, FunctionPresence, ListedSkill, Listing, MAX_FUNCTIONS, MAX_LISTED_SKILLS, Timestamp,
    name_error,
};

/// How long a removed tool is reported. It is enough for someone to notice and to move its callers.
const REMOVED_RETENTION: Duration = Duration::from_days(7);
/// How long a tool counts as recently added. See [`KnownTools::is_churn`].
const RECENTLY_ADDED_PERIOD: Duration = Duration::from_days(1);
/// How many complete listings in a row must lack a tool before it counts as removed.
const LISTINGS_TO_REMOVE: u8 = 2;
/// The same when the listing is empty, which is more likely to be a passing fault.
const EMPTY_LISTINGS_TO_REMOVE: u8 = 3;
/// How many new tools are compared with a missing one. It bounds the work when a large source
/// renames everything.
const MAX_SUCCESSOR_CANDIDATES: usize = 200;

/// The last good list of a source's tools, and the tools that have left it. All maps are keyed by
/// the tool's name.
///
/// It is stored as JSON, so fields may be added but not renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KnownTools {
    /// The tools that are listed, and those that are missing but not yet removed.
    pub tools: BTreeMap<String, ListedSkill>,
    pub removed: BTreeMap<String, RemovedTool>,
    /// When each announced function was found to have no instance. It stays in `tools`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub gone: BTreeMap<String, Timestamp>,
    /// Some listing was complete, so a tool that is not in `tools` does not exist.
    pub is_complete: bool,
    /// A page of the last listing could not be read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_failing: bool,
    /// Those of `tools` that the last complete listings lacked.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    missing: BTreeMap<String, MissingTool>,
    /// When each tool appeared, if that was recently and after the first complete listing.
    #[serde(rename = "newcomers", skip_serializing_if = "BTreeMap::is_empty")]
    recently_added: BTreeMap<String, Timestamp>,
    /// When a tool was last removed.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_removal: Option<Timestamp>,
}

/// A tool whose absence is not yet confirmed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct MissingTool {
    /// How many complete listings in a row have lacked it.
    listings: u8,
    /// The new tool that it seems to have been renamed to.
    successor: Option<String>,
}

/// A tool that its source has stopped listing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RemovedTool {
    /// When the removal was confirmed.
    pub at: Timestamp,
    /// The new tool that it seems to have been renamed to.
    pub successor: Option<String>,
}

impl KnownTools {
    /// What is known once `listing`, which was received at `now`, is taken into account.
    #[must_use]
    pub(crate) fn updated(&self, listing: &Listing, now: Timestamp) -> Self {
        if let Some(presence) = &listing.functions {
            return self.updated_functions(listing, presence, now);
        }
        let mut next = Self {
            gone: BTreeMap::new(),
            tools: tools_by_name(listing),
            removed: self.removed.clone(),
            is_complete: self.is_complete || listing.is_complete,
            is_failing: listing.failure.is_some(),
            missing: BTreeMap::new(),
            recently_added: self.recently_added.clone(),
            last_removal: self.last_removal,
        };
        let is_new = |tool: &&ListedSkill| !self.tools.contains_key(&tool.name);
        let new_tools = listing
            .tools
            .iter()
            .filter(is_new)
            .take(MAX_SUCCESSOR_CANDIDATES);
        let successors = SuccessorFinder::among(new_tools.map(comparable));
        for (name, tool) in &self.tools {
            if !next.tools.contains_key(name) {
                self.carry_over_absent_tool(name, tool, listing, &successors, now, &mut next);
            }
        }
        if self.is_complete {
            for name in next.tools.keys() {
                if !self.tools.contains_key(name) {
                    next.recently_added.insert(name.clone(), now);
                }
            }
        }
        next.recently_added.retain(|name, added_at| {
            next.tools.contains_key(name) && now - *added_at < RECENTLY_ADDED_PERIOD
        });
        next.removed.retain(|name, removed| {
            !next.tools.contains_key(name) && now - removed.at < REMOVED_RETENTION
        });
        next
    }

    /// Whether nothing in it is waiting for more listings or for time to pass.
    pub(crate) fn is_settled(&self) -> bool {
        self.missing.is_empty() && self.removed.is_empty() && self.recently_added.is_empty()
    }

    fn updated_functions(
        &self,
        listing: &Listing,
        presence: &FunctionPresence,
        now: Timestamp,
    ) -> Self {
        let mut next = Self {
            tools: self.tools.clone(),
            is_complete: self.is_complete || listing.is_complete,
            ..Self::default()
        };
        // The source may have been of another kind before.
        next.tools.retain(|_, tool| tool.function.is_some());
        for name in &presence.gone {
            next.gone
                .insert(name.clone(), self.gone.get(name).copied().unwrap_or(now));
        }
        for (name, since) in &self.gone {
            if next.tools.contains_key(name) {
                next.gone.insert(name.clone(), *since);
            }
        }
        for tool in &listing.tools {
            next.gone.remove(&tool.name);
            next.tools.insert(tool.name.clone(), tool.clone());
        }
        let mut newest_first = Vec::from_iter(next.gone.clone());
        newest_first.sort_by_key(|(_, since)| std::cmp::Reverse(*since));
        for (index, (name, since)) in newest_first.into_iter().enumerate() {
            if index >= MAX_FUNCTIONS || now - since >= REMOVED_RETENTION {
                next.forget(&name);
            }
        }
        next
    }

    /// Drops a tool that is removed, or a function that is gone. Returns whether there was one.
    pub(crate) fn forget(&mut self, name: &str) -> bool {
        if self.gone.remove(name).is_some() {
            self.tools.remove(name);
            return true;
        }
        self.removed.remove(name).is_some()
    }

    /// Records in `next` what becomes of a known tool that `listing` lacks: it is dropped as churn,
    /// kept for now, or removed.
    fn carry_over_absent_tool(
        &self,
        name: &str,
        tool: &ListedSkill,
        listing: &Listing,
        successors: &SuccessorFinder,
        now: Timestamp,
        next: &mut Self,
    ) {
        if listing.is_complete && !listing.tools.is_empty() && self.is_churn(name, now) {
            next.last_removal = Some(now);
            return;
        }
        let mut missing = self.missing.get(name).cloned().unwrap_or_default();
        // A partial listing is no evidence that a tool is gone.
        if listing.is_complete {
            missing.listings += 1;
            if missing.successor.is_none() {
                missing.successor = successors.find(&comparable(tool)).map(String::from);
            }
        }
        let listings_to_remove = if listing.tools.is_empty() {
            EMPTY_LISTINGS_TO_REMOVE
        } else {
            LISTINGS_TO_REMOVE
        };
        if missing.listings < listings_to_remove {
            next.tools.insert(name.to_owned(), tool.clone());
            if missing.listings > 0 {
                next.missing.insert(name.to_owned(), missing);
            }
        } else if next.removed.len() < MAX_LISTED_SKILLS {
            next.last_removal = Some(now);
            let removed = RemovedTool {
                at: now,
                successor: missing.successor,
            };
            next.removed.insert(name.to_owned(), removed);
        }
    }

    /// Whether an absent tool was never meant to stay: it was added recently, and its source has
    /// lost other tools lately too.
    ///
    /// Some sources keep changing their tools' names. The first removals are reported. The tools
    /// that then come and go are dropped silently, so that they do not pile up as faulty skills.
    fn is_churn(&self, name: &str, now: Timestamp) -> bool {
        let has_recent_removal = self
            .last_removal
            .is_some_and(|at| now - at < REMOVED_RETENTION);
        let has_lost_others = has_recent_removal || self.missing.keys().any(|other| other != name);
        self.recently_added.contains_key(name)
            && has_lost_others
            && !self.missing.contains_key(name)
    }

    /// The names of the tools that are not missing, removed or gone.
    pub(crate) fn present_tools(&self) -> impl Iterator<Item = &String> {
        self.tools
            .keys()
            .filter(|name| !self.missing.contains_key(*name) && !self.gone.contains_key(*name))
    }

    /// Whether `listing` is the first to lack some tool, so that the source should be listed again
    /// soon to confirm that. An empty listing is not hurried, because its server may be starting.
    pub(crate) fn needs_confirming_listing(&self, listing: &Listing, now: Timestamp) -> bool {
        let listed: HashSet<_> = listing.tools.iter().map(|tool| &tool.name).collect();
        let is_newly_missing = |name: &String| !listed.contains(name) && !self.is_churn(name, now);
        listing.is_complete
            && listing.functions.is_none()
            && !listed.is_empty()
            && self.present_tools().any(is_newly_missing)
    }

    /// A copy that is safe to store or to share. A tool whose declaration holds a secret keeps only
    /// its name, and which function holds that.
    pub(crate) fn without_secrets(self: &Arc<Self>, redactor: &Redactor) -> Arc<Self> {
        if redactor.knows_no_secrets() {
            return self.clone();
        }
        let mut redacted = Self::clone(self);
        for tool in redacted.tools.values_mut() {
            let function = tool.function.take();
            redactor.withhold_if_secret(tool);
            tool.function = function;
        }
        Arc::new(redacted)
    }
}

/// The listed tools that have valid names. Of two with one name, the first is kept.
fn tools_by_name(listing: &Listing) -> BTreeMap<String, ListedSkill> {
    listing
        .tools
        .iter()
        .rev()
        .filter(|tool| name_error(&tool.name).is_none())
        .map(|tool| (tool.name.clone(), tool.clone()))
        .collect()
}

/// The parts of a declaration by which a renamed tool is recognized.
pub(super) fn comparable(tool: &ListedSkill) -> ToolSignature<'_> {
    ToolSignature {
        name: &tool.name,
        description: tool.description.as_deref().unwrap_or_default(),
        input_schema: tool.input_schema.as_deref(),
    }
}
