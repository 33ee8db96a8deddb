//! The state that the daemon's one loop owns. It feeds the engine and carries out its effects, and never waits.

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{broadcast, oneshot};
use tokio::task::JoinSet;

use super::alerting::Alerting;
use super::catalog::{Catalog, Difference, Work};
use super::clock::Clock;
use super::inbox::SharedInbox;
use super::protocol::ProbeCounts;
use crate::check::{Observation, ProbeResult, Verdict};
use crate::engine::{Effect, Engine, Job, State};
use crate::probe::{McpServer, Order, Prober};
use crate::publish::Publisher;
use crate::spec::{Listing, Role, Source};
use crate::store::{ProbeRow, Store, Write};
use crate::wire::{Record, Severity, Status};
use crate::{drift, registry};

/// A small fleet is stored every second, and a large one in turns. A change of status is stored at once.
const STATES_SAVED_PER_TICK: usize = 100;
const STORED_MESSAGE_CHARS: usize = 200;
/// Reports are left to add up for this long, so that their number does not decide the loop's work.
const REPORT_WAIT_MS: i64 = 100;
/// While probes run, the loop wakes at least this often, and so can tell when it was kept from running.
const PULSE_MS: i64 = 100;
/// Timers are a little late even on an idle machine.
const USUAL_LATENESS_MS: i64 = 25;

pub struct Core {
    pub node: String,
    pub clock: Clock,
    pub engine: Engine,
    pub catalog: Catalog,
    pub prober: Arc<Prober>,
    pub alerting: Alerting,
    pub store: Store,
    pub publisher: Publisher,
    pub listeners: broadcast::Sender<bytes::Bytes>,
    pub counts: ProbeCounts,
    pub probes: JoinSet<Finished>,
    pub writes_under_way: usize,
    /// Those who wait for a skill's next demanded probe.
    pub waiting: HashMap<Arc<str>, Vec<oneshot::Sender<ProbeResult>>>,
    /// From the last run, for skills not yet taken up.
    pub saved_states: HashMap<String, State>,
    pub started: i64,
    /// What is wrong with the daemon's inputs, by where it comes from.
    pub troubles: BTreeMap<String, String>,
    pub inbox: Arc<SharedInbox>,
    pub reports_due: Option<i64>,
    /// When the loop should run again at the latest.
    pub expected_back: Option<i64>,
}

pub struct Finished {
    job: Job,
    observation: Observation,
    listing: Option<Arc<Listing>>,
}

impl Core {
    /// Takes up the catalog's registry, at the start or after a reload.
    pub fn adopt_registry(&mut self) {
        let registry = &self.catalog.registry;
        let settings = &registry.settings;
        let prober = Arc::new(registry.prober(&self.prober));
        let previous = std::mem::replace(&mut self.prober, prober);
        let is_kept = |server: &Arc<McpServer>| self.prober.servers.values().any(|kept| Arc::ptr_eq(kept, server));
        for server in previous.servers.values().filter(|server| !is_kept(server)) {
            let server = server.clone();
            tokio::spawn(async move { server.close().await });
        }
        self.engine.handle_limits(settings.concurrency, settings.sampling);
        self.engine.handle_watch_limits(settings.watch_list);
        self.adopt_alerts();

        let difference = self.catalog.rebuild();
        self.apply(difference);
        let Catalog { work, known, learned, .. } = &mut self.catalog;
        learned.retain(|id, _| work.contains_key(id));
        for (id, _) in known.extract_if(|id, _| !work.contains_key(id.as_str())) {
            self.store.write(Write::Listing(id, None));
        }
        // Deleted while the daemon was down.
        for (id, _) in std::mem::take(&mut self.saved_states) {
            self.alerting.policy.handle_removal(self.clock.now(), &id);
            self.store.write(Write::Forget(id.into()));
        }
        self.prune_history();
    }

    pub fn prune_history(&self) {
        self.store.write(Write::Alive(self.started, self.clock.now()));
        self.store.write(Write::Prune(self.clock.now(), self.catalog.registry.settings.retention));
    }

    /// Logs a trouble when it begins.
    pub fn set_trouble(&mut self, of: &str, trouble: Option<String>) {
        match trouble {
            Some(trouble) if self.troubles.insert(of.to_owned(), trouble.clone()).is_none() => {
                tracing::warn!("{trouble}")
            }
            Some(_) => {}
            None => drop(self.troubles.remove(of)),
        }
    }

    fn apply_listing(&mut self, source: &Source, difference: Difference) {
        let id = source.listing_id();
        let known = self.catalog.known.get(&id).map(|known| known.without_secrets(&self.prober.redactor));
        self.store.write(Write::Listing(id, known));
        self.apply(difference);
    }

    /// False if it is still watched, as the config names it.
    pub fn forget_removed(&mut self, id: &str) -> bool {
        if let Some((source, difference)) = self.catalog.forget_removed(id) {
            self.apply_listing(&source, difference);
        }
        !self.catalog.work.contains_key(id)
    }

    fn apply(&mut self, Difference { plans, removed }: Difference) {
        for id in removed {
            self.engine.handle_removal(&id);
            self.catalog.learned.remove(&*id);
            self.waiting.remove(&id);
            self.inbox.lock().skills.remove(&id);
            self.troubles.remove(&*id);
            self.store.write(Write::Forget(id));
        }
        self.engine.handle_plans(self.clock.now(), plans.iter().cloned(), |id| self.saved_states.remove(id));
        let skills = plans.iter().filter(|plan| !matches!(plan.role, Role::Listing { .. }));
        self.inbox.lock().skills.extend(skills.map(|plan| plan.id.clone()));
        plans.iter().for_each(|plan| self.review_contract(&plan.id));
    }

    /// When [`Core::advance`] next has something to do.
    pub fn next_deadline(&self) -> Option<i64> {
        let pulse = self.expected_back.filter(|_| !self.probes.is_empty());
        [self.engine.poll_timeout(), self.reports_due, pulse].into_iter().flatten().min()
    }

    pub fn await_reports(&mut self) {
        self.reports_due.get_or_insert(self.clock.now() + REPORT_WAIT_MS);
    }

    /// The time, once any stall up to now is accounted for.
    fn catch_up(&mut self) -> i64 {
        if let Some(jump_ms) = self.clock.take_jump() {
            tracing::warn!("the clock jumped by {} s, or the machine slept; scheduling starts over", jump_ms / 1000);
            self.engine.handle_clock_jump(self.clock.now(), jump_ms);
            self.reports_due = self.reports_due.map(|_| self.clock.now());
            self.expected_back = None;
        }
        let now = self.clock.now();
        let late_ms = self.expected_back.take().map_or(0, |expected| now - expected);
        if late_ms > USUAL_LATENESS_MS {
            self.engine.handle_stall(now, late_ms);
        }
        now
    }

    /// Does all that is due. Call it after every input.
    pub fn advance(&mut self) {
        let now = self.catch_up();
        if self.reports_due.take_if(|due| *due <= now).is_some() {
            let tallies = std::mem::take(&mut self.inbox.lock().tallies);
            for (skill, routers) in tallies {
                routers.iter().for_each(|(router, tally)| self.engine.handle_calls(now, &skill, router, tally));
            }
        }
        self.engine.handle_timeout(now);
        while let Some(job) = self.engine.poll_job(now) {
            self.start(job);
        }
        self.carry_out_effects();
        self.expected_back = Some(now + if self.probes.is_empty() { super::TICK.as_millis() as i64 } else { PULSE_MS });
    }

    pub fn tick(&mut self) {
        let now = self.catch_up();
        self.engine.handle_tick(now);
        self.publisher.pulse();
        self.save_states(STATES_SAVED_PER_TICK);
        self.store.write(Write::Alive(self.started, now));
        self.carry_out_effects();
        self.tick_alerts(now);
        self.feed("heartbeat", || self.report());
    }

    pub fn save_states(&mut self, most: usize) {
        for id in std::iter::from_fn(|| self.engine.poll_unsaved()).take(most).collect::<Vec<_>>() {
            self.queue_state(&id);
        }
    }

    fn start(&mut self, job: Job) {
        self.counts.note_start(job.lag_ms());
        let (prober, work) = (self.prober.clone(), self.catalog.work.get(&job.plan.id).cloned());
        let (learned, lock) =
            (self.catalog.learned.get(&job.plan.id).cloned().unwrap_or_default(), self.catalog.registry.lock.clone());
        if job.plan.writes {
            // If the daemon dies now, the next one must know that this call was made.
            self.writes_under_way += 1;
            self.save_state(&job.plan.id);
        }
        self.probes.spawn(async move {
            let (mut listing, pin, is_demanded) = (None, lock.skills.get(&*job.plan.id), job.is_demanded());
            let probe = async {
                match &work {
                    Some(Work::Skill(skill, family)) => {
                        prober.probe(Order { skill, family: family.as_deref(), pin, is_demanded }, &learned).await
                    }
                    Some(Work::Listing(source)) => {
                        let (observation, listed) = Box::pin(registry::list(source, &prober)).await;
                        listing = listed;
                        observation
                    }
                    None => Verdict::Inconclusive("it is no longer configured".into()).into(),
                }
            };
            let crashed =
                |_| Verdict::Inconclusive("skillwatch crashed while probing it; please report that".into()).into();
            let observation = AssertUnwindSafe(probe).catch_unwind().await.unwrap_or_else(crashed);
            Finished { job, observation, listing }
        });
    }

    pub fn finish(&mut self, Finished { job, mut observation, listing }: Finished) {
        let (now, id, is_demanded) = (self.catch_up(), job.plan.id.clone(), job.is_demanded());
        self.engine.discount_stalls(now, &job, &mut observation);
        self.writes_under_way -= usize::from(job.plan.writes);
        if !self.engine.handle_observation(now, job, &observation) {
            return;
        }
        let (outcome, message) = (observation.verdict.outcome(), observation.verdict.message());
        tracing::debug!(skill = &*id, %outcome, latency_ms = observation.latency_ms, "probed {id}: {outcome} {message}");
        if let Some(Work::Listing(source)) =
            self.catalog.work.get(&id).filter(|_| self.catalog.known.contains_key(&*id))
        {
            // A server's tools show its failure. Another source's skills go on as they were, so it is said here.
            let trouble = (!message.is_empty() && !source.is_server())
                .then(|| format!("the source {} keeps its last list: {message}", source.name));
            self.set_trouble(&id, trouble);
        }
        *self.counts.by_outcome.entry(outcome.to_string()).or_default() += 1;
        let row = ProbeRow {
            at: chrono::DateTime::from_timestamp_millis(now).unwrap_or_default(),
            outcome: outcome.to_string(),
            latency_ms: observation.latency_ms,
            score: self.engine.score(now, &id),
            message: (!message.is_empty()).then(|| crate::text::one_line(message, STORED_MESSAGE_CHARS)),
        };
        self.store.write(Write::Probe(id.clone(), row));
        if let (Some(listing), Some(Work::Listing(source))) = (listing, self.catalog.work.get(&id).cloned())
            && let Some(difference) = self.catalog.take_listing(&source, &listing, now)
        {
            self.apply_listing(&source, difference);
        }
        if is_demanded {
            let (changes, drift) = self.engine.contract_drift(&id);
            observation.take_in_contract(changes, drift);
            // Whoever asked may look at the status next.
            self.carry_out_effects();
            self.waiting
                .remove(&id)
                .into_iter()
                .flatten()
                .for_each(|waiter| drop(waiter.send(ProbeResult::new(&id, &observation))));
        }
    }

    pub fn carry_out_effects(&mut self) {
        let (now, mut has_findings) = (self.clock.now(), false);
        while let Some(effect) = self.engine.poll_effect() {
            self.publisher.publish(&effect);
            self.feed_effect(&effect);
            has_findings |= matches!(effect, Effect::Drift(_) | Effect::Concern(..));
            match effect {
                Effect::Status(record) => {
                    self.alerting.policy.handle_record(now, &record);
                    // The first record after a start repeats what was stored.
                    if record.since == record.at && record.previous.is_some() {
                        log_change(&record);
                        let (skill, is_fault) = (record.skill.clone(), record.status >= Status::Degraded);
                        self.store.write(Write::Status(Box::new(record)));
                        self.save_state(&skill);
                        if is_fault {
                            self.suspect_dependencies(now, &skill);
                        }
                    }
                }
                Effect::Refresh(record) => self.alerting.policy.handle_record(now, &record),
                Effect::Drift(drift) => {
                    let skill = drift.record.skill.clone();
                    let what = drift::summary(&drift.changes, Severity::Compatible).unwrap_or_default();
                    tracing::info!(skill, "{skill} changed: {what}");
                    self.alerting.policy.handle_drift(now, &drift);
                    self.store.write(Write::Drift(Box::new(drift)));
                    self.save_state(&skill);
                }
                Effect::Concern(id, concern) => {
                    tracing::warn!(skill = &*id, "{id} is on the watch list: {}", concern.message);
                    self.alerting.policy.handle_concern(now, &id, concern);
                    self.save_state(&id);
                }
                Effect::Removed(id) => self.alerting.policy.handle_removal(now, &id),
            }
        }
        // Once the skill's state is stored they do not come up again, so they cannot wait for the tick.
        if has_findings {
            self.post(&[]);
            self.store.flush();
        }
    }

    fn queue_state(&self, id: &str) {
        if let Some(state) = self.engine.state(id) {
            let learned =
                self.catalog.learned.get(id).map(|learned| learned.lock().without_secrets(&self.prober.redactor));
            self.store.write(Write::State(id.into(), Box::new((state.clone(), learned.unwrap_or_default()))));
        }
    }

    pub fn save_state(&self, id: &str) {
        self.queue_state(id);
        self.store.flush();
    }
}

fn log_change(record: &Record) {
    let Record { skill, status, message, .. } = record;
    let (previous, reason) = (record.previous.map(tracing::field::display), record.reason.map(tracing::field::display));
    match status {
        Status::Normal if record.previous == Some(Status::Unknown) => {
            tracing::debug!(skill, %status, previous, "{skill} is normal")
        }
        Status::Normal => tracing::info!(skill, %status, previous, "{skill} is normal again"),
        _ => tracing::warn!(skill, %status, previous, reason, "{skill} is {status}: {message}"),
    }
}
