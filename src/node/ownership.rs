//! Starts and stops skills as the fleet assigns them to this node, and hands it what to publish.
//!
//! `fleet` decides who owns what. This module acts on its events, and moves each skill's snapshot
//! between the engine, NATS and the store, so that a new owner goes on where the last one stopped.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Node, NodeEffect, RawSnapshot, SkillSnapshot, StoreWrite};
use crate::engine::{Engine, EngineEffect, SkillState, StateOrigin};
use crate::fleet::{Fleet, FleetEvent, FleetStart, RunningSkill, SessionEvent, StoredSkillState};
use crate::model::{Cadence, Duration, Plan, PlanRole, Timestamp};

/// Announcing the skills takes about a microsecond each. Waiting a millisecond for every so many
/// between announcements keeps that to a tenth of the time.
const SKILLS_ANNOUNCED_PER_MS: usize = 100;

/// What this node remembers about its skills' ownership, beyond what `Fleet` does.
#[derive(Default)]
pub(super) struct Ownership {
    /// The catalog has changed since the fleet was last told of its skills.
    is_announcement_due: bool,
    announced_at: Timestamp,
    /// How many of the announced skills are probed in random batches, on whichever node.
    sampled_count: usize,
    is_name_taken: bool,
    /// Workflows whose failed cleanup may not have reached NATS.
    unpublished_failed_cleanups: HashSet<Arc<str>>,
}

/// A skill that this node is to start running.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Assignment {
    skill: Arc<str>,
    epoch: u64,
    /// Another node ran it last, so that node's snapshot is the one to resume from.
    is_inherited: bool,
}

/// What one round of the fleet's events calls for, once all of them have been read.
#[derive(Default)]
struct FleetChanges {
    assignments: Vec<Assignment>,
    has_lost_skills: bool,
    has_membership_changed: bool,
}

impl Ownership {
    pub(crate) fn note_catalog_change(&mut self) {
        self.is_announcement_due = true;
    }

    pub(crate) fn note_failed_cleanup(&mut self, workflow: Arc<str>) {
        self.unpublished_failed_cleanups.insert(workflow);
    }

    /// Whether this node's own state of a skill should replace the one that a peer has shared.
    fn prefers_own(&self, now: Timestamp, id: &str, own: &SkillState, theirs: &SkillState) -> bool {
        own.predates(theirs, now) || self.unpublished_failed_cleanups.contains(id)
    }

    fn should_announce(&self, now: Timestamp, skill_count: usize) -> bool {
        let pause = Duration::from_millis((skill_count / SKILLS_ANNOUNCED_PER_MS) as i64);
        self.is_announcement_due && !(self.announced_at..self.announced_at + pause).contains(&now)
    }
}

impl Node {
    /// Takes in what the NATS session has read, and the outcomes of its writes.
    pub(crate) fn handle_nats(
        &mut self,
        now: Timestamp,
        events: impl IntoIterator<Item = SessionEvent>,
    ) {
        self.observe_time(now);
        for event in events {
            self.fleet.handle_session_event(now, event);
        }
    }

    /// Takes in the answer to [`NodeEffect::ReadSnapshots`].
    pub(crate) fn handle_stored_snapshots(
        &mut self,
        snapshots: Vec<StoredSkillState<RawSnapshot>>,
    ) {
        self.fleet.handle_stored_states(snapshots);
    }

    /// The driver has ended the NATS session, in order to start another.
    pub(crate) fn handle_nats_closed(&mut self, now: Timestamp) {
        self.fleet.handle_session_event(now, SessionEvent::Closed);
    }

    /// The driver is moving to another NATS system, where all skills are assigned afresh.
    pub(crate) fn handle_new_fleet(&mut self, now: Timestamp) {
        self.clear_backlog(now);
        self.process_engine_effects(now);
        let start = FleetStart::on_shared_server(self.fleet.has_peers);
        let mut fleet = Fleet::new(now, self.identity.clone(), start);
        if self.fleet.is_solo() {
            fleet.stay_solo();
            republish_records(now, &self.engine, &mut fleet);
        } else {
            for plan in self.catalog.shared_plans() {
                if let Some(state) = self.engine.state(&plan.id) {
                    fleet.stored_epochs.insert(plan.id.clone(), state.epoch());
                    self.dormant_states
                        .insert(plan.id.to_string(), state.clone());
                    self.engine.handle_release(&plan.id);
                }
            }
        }
        self.fleet = fleet;
        self.announce_skills(now);
    }

    /// Whether a live daemon on the same NATS has this node's name. The driver must then stop.
    pub(crate) fn is_name_taken(&self) -> bool {
        self.ownership.is_name_taken
    }

    /// Whether it knows which skills are its own, and has started them.
    pub(crate) fn is_ready(&self, now: Timestamp) -> bool {
        self.fleet.has_its_share(now)
    }

    /// Whether all that has happened here has reached NATS.
    pub(crate) fn is_published(&self) -> bool {
        self.fleet.is_in_sync() && self.fleet.is_flushed()
    }

    /// Tells the fleet which skills this node could run, and whether it could send alerts.
    pub(super) fn announce_skills(&mut self, now: Timestamp) {
        self.ownership.is_announcement_due = false;
        self.ownership.announced_at = now;
        if self.fleet.is_sharing() {
            let settings = self.catalog.settings();
            let has_channel =
                settings.alerts.smtp.is_some() || !settings.alerts.webhooks.is_empty();
            let can_alert = has_channel && settings.require("alerts").is_ok();
            let plans = self.catalog.shared_plans().map(Arc::as_ref);
            self.ownership.sampled_count = plans
                .clone()
                .filter(|plan| plan.cadence == Cadence::Sampled && plan.hold.is_none())
                .count();
            self.fleet.handle_skills(plans, can_alert);
        }
    }

    /// Acts on all of the fleet's events, and gives up the skills that are to go to other nodes.
    pub(super) fn follow_fleet(&mut self, now: Timestamp) {
        let mut changes = FleetChanges::default();
        loop {
            // An event can change the catalog, so this is checked before each.
            if !self.has_backlog()
                && self
                    .ownership
                    .should_announce(now, self.catalog.entry_count())
            {
                self.announce_skills(now);
            }
            let Some(event) = self.fleet.poll_event() else {
                break;
            };
            self.process_fleet_event(now, event, &mut changes);
        }
        let have_skills_moved = changes.has_lost_skills || !changes.assignments.is_empty();
        if have_skills_moved {
            self.start_running(now, changes.assignments);
        }
        if changes.has_membership_changed {
            self.note_membership();
            self.review_all_alerts(now);
        }
        self.process_engine_effects(now);

        let departures = self
            .fleet
            .poll_handovers(|skill| self.engine.is_busy(skill));
        for skill in &departures {
            self.save_skill(skill);
            if let Some(plan) = self.catalog.plan(skill)
                && let Some(state) = self.engine.state(skill)
            {
                self.engine.handle_peer_state(plan.clone(), state.clone());
            }
            self.stop_running(now, skill);
            self.catalog.remove_learned(skill);
            self.fleet.release(skill);
        }
        if have_skills_moved || changes.has_membership_changed || !departures.is_empty() {
            self.count_sampled_elsewhere();
        }
    }

    fn process_fleet_event(
        &mut self,
        now: Timestamp,
        event: FleetEvent,
        changes: &mut FleetChanges,
    ) {
        match event {
            FleetEvent::RunAll => self.assign_all(&mut changes.assignments),
            FleetEvent::RecordsNeeded => republish_records(now, &self.engine, &mut self.fleet),
            FleetEvent::StateNeeded(skill) => self.save_skill(&skill),
            FleetEvent::StoredStatesNeeded(skills) => {
                self.effects.push(NodeEffect::ReadSnapshots(skills))
            }
            FleetEvent::PeerFound { was_solo } => {
                self.start_running(now, std::mem::take(&mut changes.assignments));
                self.process_engine_effects(now);
                // A node that ran every skill unclaimed claims them under the epochs that they
                // have.
                let mut running = Vec::new();
                if was_solo {
                    for plan in self.catalog.shared_plans() {
                        if let Some(state) = self.engine.state(&plan.id) {
                            running.push(RunningSkill {
                                skill: plan.id.clone(),
                                epoch: state.epoch(),
                            });
                        }
                    }
                }
                self.fleet.begin_sharing(running.into_iter());
                self.announce_skills(now);
            }
            FleetEvent::Start {
                skill,
                epoch,
                is_inherited,
            } => {
                changes.assignments.push(Assignment {
                    skill,
                    epoch,
                    is_inherited,
                });
            }
            FleetEvent::ClaimConfirmed { skill, epoch } => {
                self.engine.handle_epoch(now, &skill, epoch);
                self.review_routing(now, &skill);
                self.share_list(&skill);
                self.save_skill(&skill);
            }
            FleetEvent::OwnershipLost(skill) => {
                changes
                    .assignments
                    .retain(|assignment| assignment.skill != skill);
                // It is kept until the new owner's snapshot is there to compare it with.
                if let Some(state) = self.engine.state(&skill) {
                    self.dormant_states.insert(skill.to_string(), state.clone());
                }
                self.stop_running(now, &skill);
                changes.has_lost_skills = true;
            }
            FleetEvent::PeerState(skill) => self.store_peer_snapshot(now, skill),
            FleetEvent::PeerRecord { record, is_change } => {
                self.process_peer_record(now, *record, is_change)
            }
            FleetEvent::RecordDeleted(skill) => self.process_deleted_record(now, &skill),
            FleetEvent::SharedValueChanged { key, body, is_own } => {
                self.process_shared_entry(now, &key, body.as_ref(), is_own);
            }
            FleetEvent::MembershipChanged => changes.has_membership_changed = true,
            FleetEvent::NameTaken => self.ownership.is_name_taken = true,
        }
    }

    /// Assigns every skill to this node, each under an epoch above any stored or published one.
    fn assign_all(&mut self, assignments: &mut Vec<Assignment>) {
        let stored_epochs = std::mem::take(&mut self.fleet.stored_epochs);
        for plan in self.catalog.shared_plans() {
            let stored = stored_epochs.get(&plan.id).copied();
            let published = self.fleet.record(&plan.id).map(|record| record.epoch);
            assignments.push(Assignment {
                skill: plan.id.clone(),
                epoch: stored.max(published).unwrap_or(0).saturating_add(1),
                is_inherited: false,
            });
        }
        assignments.sort_unstable();
    }

    /// Gives the skills to the engine, each with the best state that there is to resume from.
    fn start_running(&mut self, now: Timestamp, mut assignments: Vec<Assignment>) {
        assignments.retain(|assignment| self.catalog.plan(&assignment.skill).is_some());
        let plans: Vec<_> = assignments
            .iter()
            .filter_map(|assignment| self.catalog.plan(&assignment.skill).cloned())
            .collect();
        for plan in &plans {
            self.engine.handle_release(&plan.id);
            self.engine.forget_peer_state(&plan.id);
        }
        // The engine asks in the order of `plans`, so one pass over the assignments finds them all.
        let mut remaining = assignments.iter();
        self.engine.handle_plans(now, plans.iter().cloned(), |id| {
            let assignment = remaining.find(|assignment| *assignment.skill == *id)?;
            let mut state = self.dormant_states.remove(id);
            if (assignment.is_inherited || state.is_none())
                && let Some(snapshot) = self.fleet.shared_state::<SkillSnapshot>(id)
            {
                // A transfer may be the first that this node sees of the last owner's state.
                state = match state {
                    Some(own) if self.ownership.prefers_own(now, id, &own, &snapshot.state) => {
                        Some(own.replacing(&snapshot.state))
                    }
                    _ => {
                        self.catalog
                            .set_learned(assignment.skill.clone(), snapshot.learned);
                        Some(snapshot.state)
                    }
                };
            }
            let origin = if assignment.is_inherited {
                StateOrigin::Inherited
            } else {
                StateOrigin::Local
            };
            Some(SkillState::resume(
                state,
                now,
                assignment.epoch,
                self.fleet.record(id).as_ref(),
                origin,
            ))
        });
        self.review_contracts(now, &plans);
        for plan in &plans {
            self.share_list(&plan.id);
        }
    }

    /// Stops probing a skill that another node owns. Every node needs the list of a source that is
    /// no MCP server, so such a listing goes on here, without being published.
    pub(super) fn stop_running(&mut self, now: Timestamp, id: &str) {
        self.engine.handle_release(id);
        self.probes.forget(id, &mut self.effects);
        if let Some(plan) = self.catalog.plan(id)
            && matches!(plan.role, PlanRole::Listing { .. })
            && self.catalog.server(id).is_none()
        {
            let unpublished = Plan {
                role: PlanRole::Listing {
                    is_published: false,
                },
                ..Plan::clone(plan)
            };
            self.engine
                .handle_plans(now, [Arc::new(unpublished)], |_| None);
        }
    }

    /// The `sampling` rate is for the whole fleet, so the engine must know how many of the sampled
    /// skills other nodes run.
    fn count_sampled_elsewhere(&mut self) {
        let count = self
            .ownership
            .sampled_count
            .saturating_sub(self.engine.sampled_count());
        self.engine.handle_sampled_elsewhere(count);
    }

    /// Stores the snapshot that another node published, so that none is lost if NATS loses its
    /// data. If this node has a better one, it puts that forward in its place.
    fn store_peer_snapshot(&mut self, now: Timestamp, id: Arc<str>) {
        let Some(plan) = self.catalog.plan(&id).cloned() else {
            return;
        };
        let Some(snapshot) = self.fleet.shared_state::<RawSnapshot>(&id) else {
            return;
        };
        let own_state = self.dormant_states.remove(&*id);
        let own_learned = self.catalog.remove_learned(&id);
        if let Ok(theirs) = serde_json::from_str(snapshot.state.get()) {
            if let Some(own) = own_state
                && self.ownership.prefers_own(now, &id, &own, &theirs)
            {
                let learned = own_learned.unwrap_or_default();
                let better = SkillSnapshot {
                    state: own.replacing(&theirs),
                    learned: learned.lock().without_secrets(self.catalog.redactor()),
                };
                return self.fleet.override_state(id, better);
            }
            self.engine.handle_peer_state(plan, theirs);
        }
        // A snapshot from a daemon of database format 1 holds values of replies, which must not be
        // stored. It stays in NATS until the skill's owner next writes there.
        if snapshot.learned.get().contains("\"preview\":") {
            return;
        }
        self.effects
            .store(StoreWrite::PeerSkill(id, Box::new(snapshot)));
    }

    /// Hands the driver the next batch of writes for NATS, if there is one.
    pub(super) fn publish_batch(&mut self, now: Timestamp) {
        if let Some(batch) = self.fleet.poll_batch(now) {
            self.effects.push(NodeEffect::Publish(batch));
        }
        if self.is_published() {
            self.ownership.unpublished_failed_cleanups.clear();
        }
    }
}

/// Gives the fleet the current record of every skill that runs here.
fn republish_records(now: Timestamp, engine: &Engine, fleet: &mut Fleet) {
    for plan in engine.published_plans() {
        if let Some(record) = engine.record(now, &plan.id) {
            fleet.handle_effect(&EngineEffect::Refresh(record));
        }
    }
}
