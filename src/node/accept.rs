//! `skillwatch accept` and `skillwatch pin`: the user says that what a skill does now is intended.
//!
//! This works out what there is to accept, and resets the baselines concerned. It never changes the
//! user's files, so what only those can settle is refused with a hint.

use std::sync::Arc;

use super::queries::OWNER_UNREACHABLE;
use super::{Node, StoreWrite};
use crate::config::SYSTEM_CONFIG;
use crate::model::{Skill, Timestamp, serde_as_array};
use crate::wire::{Advice, ConcernKind, Reason, Record};

const NOTHING_TO_ACCEPT: &str = "there was nothing to accept";

/// Runs a command with the service's user and secrets, so that no skill's program runs as root.
const AS_SERVICE: &str = "sudo systemd-run --quiet --pipe --collect --uid=skillwatch \
    -p EnvironmentFile=-/etc/skillwatch/env -E HOME=/var/cache/skillwatch";
/// That user may not write beside its config, so root does.
const INSTALL_LOCK: &str = "printf '%s\\n' \"$lock\" | sudo tee /etc/skillwatch/skillwatch.lock \
    >/dev/null && sudo systemctl reload skillwatch";

/// How one part of a command went.
#[derive(Clone, Debug)]
pub(crate) struct CommandOutcome {
    pub is_done: bool,
    /// A sentence for the user, which says what was done or why it was not.
    pub message: String,
}

serde_as_array!(CommandOutcome { is_done, message });

impl From<Result<String, String>> for CommandOutcome {
    fn from(result: Result<String, String>) -> Self {
        Self {
            is_done: result.is_ok(),
            message: result.unwrap_or_else(|why| why),
        }
    }
}

impl Node {
    /// The command that settles a skill's drift, from any folder of the daemon's machine. `None` if
    /// it has none, or if only an edit of its `expected_output_hash` settles it.
    pub(super) fn accept_command(&self, record: &Record) -> Option<String> {
        let id = record.skill.as_str();
        let has_drifted = self.engine.is_drifting(id) || record.reason == Some(Reason::Removed);
        if !has_drifted && self.engine.rerouted_since(id).is_none() {
            return None;
        }
        let skill = self.catalog.skill(id);
        if record.reason == Some(Reason::Drift)
            && skill.is_some_and(|it| self.drifts_from_expected_hash(it))
        {
            return None;
        }
        Some(if !has_drifted || !self.catalog.is_pinned(id) {
            self.command("accept", Some(id))
        } else if self.catalog.has_pinned_values(id) {
            // Without the option the new pin would lose its values, and `tolerance` would not work.
            self.pin_command("pin --values", id)
        } else {
            self.pin_command("pin", id)
        })
    }

    fn pin_command(&self, verb: &str, skill: &str) -> String {
        if !self.alerting.has_system_config() {
            return self.command(verb, Some(skill));
        }
        let pin = self.command(&format!("{verb} --print"), Some(skill));
        // systemd would expand a single `$`.
        format!(
            "lock=$({AS_SERVICE} {}) && {INSTALL_LOCK}",
            pin.replace('$', "$$")
        )
    }

    pub(super) fn command(&self, verb: &str, skill: Option<&str>) -> String {
        if self.alerting.has_system_config() {
            // Unless it is named, a config in the current folder would be taken in its place.
            self.alerting
                .command_line(&format!("{verb} -c {SYSTEM_CONFIG}"), skill)
        } else {
            self.alerting.command_line(verb, skill)
        }
    }

    /// Accepts each skill that matches `patterns`. Fails if they do not select any.
    pub(crate) fn handle_accept(
        &mut self,
        now: Timestamp,
        patterns: &[String],
    ) -> Result<Vec<CommandOutcome>, String> {
        let ids = self.select(patterns)?;
        let mut removed = Vec::new();
        let results = Vec::from_iter(ids.iter().map(|id| self.accept(now, id, &mut removed)));
        // Each source's list is stored once, however many of its skills go.
        self.forget_removed(now, &removed);
        let mut outcomes = Vec::new();
        for (id, mut result) in ids.into_iter().zip(results) {
            if self.catalog.contains(&id) && removed.binary_search(&id).is_ok() {
                result = Err("the config names it; remove it there");
            }
            outcomes.push(CommandOutcome {
                is_done: result.is_ok(),
                message: format!("{id}: {}", result.unwrap_or_else(|why| why)),
            });
        }
        self.save_changes(now);
        Ok(outcomes)
    }

    /// Accepts the drift of a skill whose pin has changed, since pinning a skill again says that
    /// what it does now is intended.
    pub(super) fn accept_repinned(&mut self, now: Timestamp, id: &Arc<str>) {
        if self.engine.is_drifting(id) {
            self.accept_reroutes(now, id);
            self.reset_baselines(now, id);
        }
    }

    /// Stores all that has changed so far, for a command that answers only once that is on disk.
    pub(crate) fn save_changes(&mut self, now: Timestamp) {
        self.process_engine_effects(now);
        self.save_alerts(now);
    }

    /// Gives a sentence on what was accepted, or on why it cannot be. A skill whose removal is
    /// accepted is added to `removed`, for the caller to forget.
    fn accept(
        &mut self,
        now: Timestamp,
        id: &Arc<str>,
        removed: &mut Vec<Arc<str>>,
    ) -> Result<&'static str, &'static str> {
        let record = self.engine.record(now, id).ok_or(OWNER_UNREACHABLE)?;
        if !self.fleet.holds_lease(now) {
            return Err(
                "this node is cut off from the others, and one of them may watch it now; \
                        accept it there",
            );
        }
        let Some(skill) = self.catalog.skill(id).cloned() else {
            return Ok(NOTHING_TO_ACCEPT);
        };
        let is_gone = (skill.plan.hold.as_ref()).is_some_and(|it| it.reason == Reason::Unreachable);
        if self.catalog.is_pinned(id) && is_gone {
            return Err("it is pinned; run `skillwatch pin` with its name");
        }
        if self.catalog.is_pinned(id)
            && matches!(record.reason, Some(Reason::Drift | Reason::Removed))
        {
            return Err("it is pinned; run `skillwatch pin`");
        }

        let was_rerouted = self.accept_reroutes(now, id);
        let is_rolled_back = record
            .gray
            .as_ref()
            .is_some_and(|gray| gray.verdict == Advice::RollBack);
        let accepted = if let Some(accepted) = self.clear_learned_obstacles(id) {
            accepted
        } else if is_rolled_back {
            "its trial starts over, and the shape of its outputs is no longer held against it"
        } else if is_gone || record.reason == Some(Reason::Removed) {
            removed.push(id.clone());
            return Ok("it is no longer watched");
        } else if let Some(accepted) = self.acceptable_change(&skill, &record)? {
            accepted
        } else if was_rerouted {
            return Ok("accepted; where requests go now is taken as intended");
        } else {
            return Ok(NOTHING_TO_ACCEPT);
        };
        self.reset_baselines(now, id);
        Ok(accepted)
    }

    /// Accepts the routing tests that the skill has broken. Returns whether there were any.
    fn accept_reroutes(&mut self, now: Timestamp, id: &Arc<str>) -> bool {
        let Some(since) = self.engine.rerouted_since(id) else {
            return false;
        };
        self.engine.handle_reroutes_accepted(now, id);
        self.effects
            .store(StoreWrite::ReroutesAccepted(id.clone(), since..now));
        self.save_skill_now(id);
        true
    }

    /// Forgets what a workflow failed to clean up, and the past replies that made the last probe
    /// fail. Gives a sentence on it, or `None` if there was neither.
    fn clear_learned_obstacles(&self, id: &str) -> Option<&'static str> {
        let mut learned = self.catalog.learned(id)?.lock();
        let leftovers = std::mem::take(&mut learned.workflow.get_mut().pending_cleanups);
        if learned.replies.caused_last_failure {
            learned.replies = Default::default();
            Some("its replies are no longer held to what they used to be")
        } else if !leftovers.is_empty() {
            Some("what it left behind is given up on, and it will run again")
        } else {
            None
        }
    }

    /// A sentence on the change that new baselines would settle, or `None` if there is none. Fails
    /// if the skill breaks a limit that the user wrote down, which no baseline overrides.
    fn acceptable_change(
        &self,
        skill: &Skill,
        record: &Record,
    ) -> Result<Option<&'static str>, &'static str> {
        let id = &skill.plan.id;
        let has_concern = |kind| record.watch_list.iter().any(|concern| concern.kind == kind);
        let accepted = match record.reason {
            Some(Reason::Slow) if self.engine.exceeds_max_latency(id) => {
                return Err("raise its `max_latency`, and reload");
            }
            Some(Reason::Slow | Reason::Jitter) => "its present latency is now the usual one",
            Some(Reason::Drift) if self.drifts_from_expected_hash(skill) => {
                return Err(
                    "its output differs from its `expected_output_hash`; update that, and reload",
                );
            }
            _ if self.engine.is_drifting(id) => {
                "accepted; what it declares and answers now is its baseline"
            }
            _ if has_concern(ConcernKind::ReplyGrowth) => {
                "the present size of its replies is now the usual one"
            }
            _ if has_concern(ConcernKind::Shift) => "the shift in its routing is taken as intended",
            _ => return Ok(None),
        };
        Ok(Some(accepted))
    }

    /// Whether the drift that a drifting skill shows is a mismatch with its `expected_output_hash`.
    /// A drift of its contract is shown first. Any other is put down to the hash, unless a probe
    /// has shown otherwise, because an output seldom drifts while its hash stays the same.
    fn drifts_from_expected_hash(&self, skill: &Skill) -> bool {
        let id = &skill.plan.id;
        let contract_drift = self.engine.contract_drift(id);
        skill.fingerprint.expected.is_some()
            && contract_drift.message.is_none()
            && !self.probes.drifted_without_mismatch(id)
    }

    /// Makes what the skill declares and does now its baseline, and stores that.
    fn reset_baselines(&mut self, now: Timestamp, id: &Arc<str>) {
        if self.engine.is_drifting(id) {
            if let Some(learned) = self.catalog.learned(id) {
                learned.lock().drift.accept();
            }
            self.effects
                .store(StoreWrite::DriftAccepted(id.clone(), now));
        }
        self.engine.handle_acceptance(now, id);
        self.review_contract(now, id);
        self.save_skill_now(id);
    }
}
