//! Says whether a tool can be used now, by a daemon's status, its breaker and its source.
//!
//! The list and the search both go by this, so they agree.

use super::breaker::{CallOrigin, ToolOutage};
use super::catalog::Catalog;
use super::entry::CatalogEntry;
use super::monitor::MonitorLink;
use super::sources::CatalogState;
use crate::model::Timestamp;
use crate::search::SkillHealth;
use crate::sync::lock;
use crate::wire::{Reason, Status};

/// What is known of all tools at one moment.
pub(super) struct ToolHealth<'a> {
    pub state: &'a CatalogState,
    pub monitor: &'a MonitorLink,
    pub now: Timestamp,
    /// If it is for one client, a call of that client. A breaker may be open for it alone.
    pub origin: Option<CallOrigin>,
}

impl ToolHealth<'_> {
    /// A tool whose fallback works still gives answers, and has the health of that.
    pub(super) fn of(&self, entry: &CatalogEntry, catalog: &Catalog) -> SkillHealth {
        let own = self.own(entry);
        if own.status != Status::Faulty {
            return own;
        }
        let mut fallbacks = catalog
            .served(&entry.skill().fallbacks)
            .map(|it| self.own(it));
        fallbacks
            .find(|it| it.status != Status::Faulty)
            .unwrap_or(own)
    }

    /// Whether nothing at all is known against the skill itself.
    pub(super) fn is_healthy(&self, entry: &CatalogEntry) -> bool {
        matches!(self.own(entry).status, Status::Normal | Status::Unknown)
            && !lock(&entry.state).breaker.is_open()
    }

    fn own(&self, entry: &CatalogEntry) -> SkillHealth {
        let faulty = |reason| SkillHealth {
            status: Status::Faulty,
            reason,
        };
        let source = entry.declared.source.as_deref();
        if source.is_some_and(|name| self.state.down.contains(name)) {
            return faulty(Some(Reason::Unreachable));
        }
        let by_daemon = follow_daemon(self.monitor, entry, self.now);
        let breaker = lock(&entry.state).breaker;
        let refuses = |origin| breaker.check(origin, self.now).is_err();
        if breaker.hides(self.now) || self.origin.is_some_and(refuses) {
            return faulty(breaker.reason());
        }
        match by_daemon {
            Err(outage) => faulty(outage.reason),
            // It is open for a trial, which a client can make only if it sees the tool.
            Ok(Status::Faulty) => SkillHealth::default(),
            Ok(status) => SkillHealth {
                status,
                reason: None,
            },
        }
    }
}

/// What a daemon says of the skill. If it has opened a trial, the breaker ends its pause, so that
/// the tool does not wait for both in turn.
pub(super) fn follow_daemon(
    monitor: &MonitorLink,
    entry: &CatalogEntry,
    now: Timestamp,
) -> Result<Status, ToolOutage> {
    let status = monitor.status(entry.id())?;
    if status == Status::Faulty
        && let Some(trial) = monitor.trial(entry.id())
    {
        lock(&entry.state).breaker.follow_trial(trial, now);
    }
    Ok(status)
}
