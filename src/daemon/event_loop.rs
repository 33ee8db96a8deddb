//! The daemon's one loop: it waits for any input, passes that to the node, and carries out what
//! follows.
//!
//! Apart from reconnecting to NATS after a reload, nothing in it may wait, since every probe,
//! status and alert passes through here.

use anyhow::bail;
use futures_util::FutureExt;
use sd_notify::NotifyState;
use tokio::signal::unix::Signal;
use tokio::task::JoinSet;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, sleep_until};
use tokio_util::sync::CancellationToken;

use super::calendar::{self, CalendarTick};
use super::probes::CompletedProbe;
use super::reload::{self, LoadedConfig, MAX_RENEWALS};
use super::rotation::{SecretCheck, SecretRotation};
use super::search_thread::next_review;
use super::{Crashed, Daemon, notify_systemd};
use crate::model::{Duration, Timestamp};
use crate::node::{StoreWrite, TICK_INTERVAL, TickInput};
use crate::transport::reaper;

/// Reports are left to add up for this long, so that their number does not decide the loop's work.
const REPORT_BATCH_WAIT: Duration = Duration::from_millis(100);
/// The node's backlog gets this long at each turn of the loop. A probe takes several turns.
const BACKLOG_SLICE: std::time::Duration = std::time::Duration::from_millis(2);

impl Daemon {
    /// Runs until `stop` is cancelled, or a part of the daemon fails.
    pub(super) async fn run(
        &mut self,
        stop: &CancellationToken,
        mut hangups: Signal,
    ) -> anyhow::Result<()> {
        let (_scheduler, mut calendar) = calendar::start().await?;
        let mut ticks = tick_timer();
        let mut loading = JoinSet::new();
        let delivery_attempted = self.alerts.outbox().attempt_finished.clone();
        let mut is_ready = false;
        let mut rotation = SecretRotation::default();
        loop {
            for probe in rotation.release() {
                self.finish_probe(probe);
            }
            self.load_lock_if_asked(&mut loading);
            if loading.is_empty() {
                rotation.check_if_needed(&self.registry.snapshot);
            }
            self.advance();
            if self.node.is_name_taken() {
                let name = self.node.name();
                bail!("another daemon on this NATS is named {name}; give each its own `node`");
            }
            if !is_ready && self.node.is_ready(self.clock.now()) {
                is_ready = true;
                self.announce_ready("watching");
            }
            self.answer_awaited();
            let has_backlog = self.node.has_backlog();
            let deadline = self.next_deadline();
            let timer = sleep_until(deadline.unwrap_or_else(Instant::now));
            tokio::select! {
                Some(probe) = self.probes.next_completed() => {
                    self.finish_or_hold(probe?, &mut rotation);
                    while let Some(probe) = self.probes.try_next_completed() {
                        self.finish_or_hold(probe?, &mut rotation);
                    }
                }
                Some(check) = rotation.next_check(), if loading.is_empty() => {
                    self.handle_secret_check(check?, &mut rotation, &mut loading);
                }
                () = tokio::task::yield_now(), if has_backlog => {}
                () = timer, if deadline.is_some() => {}
                () = self.reports.filled() => {
                    self.reports_due.get_or_insert(self.clock.now() + REPORT_BATCH_WAIT);
                }
                () = self.nats.receive() => self.pass_on_nats_events(),
                Some(read) = self.snapshot_reads.join_next() => {
                    self.node.handle_stored_snapshots(read?);
                }
                () = delivery_attempted.notified() => self.share_alerts(),
                // Until the node knows which skills are its own, it would say that there are none.
                // With a backlog, it would answer for some skills as they were before a reload.
                Some(query) = self.queries.recv(), if is_ready && !has_backlog => self.handle_query(query),
                review = next_review(&mut self.search), if is_ready && !has_backlog => self.finish_review(review?),
                _ = ticks.tick() => {
                    self.tick(&mut loading)?;
                    rotation.tick();
                }
                tick = calendar.recv() => {
                    self.calendar_tick(tick.ok_or(Crashed("the cron scheduler"))?);
                }
                // A signal that comes during a reload waits for it, and then starts another.
                _ = hangups.recv(), if is_ready && loading.is_empty() => {
                    notify_systemd(&[NotifyState::Reloading, NotifyState::monotonic_usec_now()?]);
                    let previous = self.registry.snapshot.clone();
                    let load = reload::load(self.config_path.clone(), previous);
                    loading.spawn(load.map(LoadedConfig::Everything));
                }
                Some(loaded) = loading.join_next() => self.handle_loaded(loaded?, &mut loading).await,
                Some(name) = self.services.join_next() => bail!(Crashed(name.unwrap_or("a task"))),
                () = stop.cancelled() => break,
            }
        }
        for probe in rotation.release_all() {
            self.finish_probe(probe);
        }
        Ok(())
    }

    /// Has the node do all that is due, and carries out its effects. It follows every input.
    pub(super) fn advance(&mut self) {
        // A follower subscribes and then asks for a snapshot, so this is in time for its first
        // event.
        self.node.set_feed_enabled(self.feed.receiver_count() > 0);
        let now = self.sync_clock();
        if self.reports_due.is_some_and(|due| due <= now) {
            self.reports_due = None;
            self.node.handle_reports(now, self.reports.take());
        }
        if self.node.has_backlog() {
            let started = Instant::now();
            while self.node.has_backlog() && started.elapsed() < BACKLOG_SLICE {
                self.node.reduce_backlog(now);
            }
        }
        self.node.handle_timeout(now);
        self.carry_out_effects();
        if self.node.is_published() {
            self.nats.release_waiters();
        }
    }

    /// Gives the time, after telling the node if the system clock has jumped.
    pub(super) fn sync_clock(&mut self) -> Timestamp {
        let jump = self.clock.take_jump();
        let now = self.clock.now();
        if let Some(jump) = jump {
            self.node.handle_clock_jump(now, jump);
            if self.reports_due.is_some() {
                self.reports_due = Some(now);
            }
        }
        now
    }

    fn next_deadline(&self) -> Option<Instant> {
        let deadlines = [self.node.poll_timeout(), self.reports_due];
        let first = deadlines.into_iter().flatten().min()?;
        Some(self.clock.instant_of(first))
    }

    pub(super) fn finish_probe(&mut self, probe: CompletedProbe) {
        let now = self.sync_clock();
        if let Some(compared) = &probe.result.listing
            && probe.renewals < MAX_RENEWALS
            && let Some(task) = self.node.renewed_task(now, compared)
        {
            return self.probes.compare_again(probe, task);
        }
        self.node.handle_probe(now, probe.result);
        self.carry_out_effects();
    }

    fn finish_or_hold(&mut self, probe: CompletedProbe, rotation: &mut SecretRotation) {
        if let Some(probe) = rotation.hold_if_failed(probe, &self.registry.snapshot) {
            self.finish_probe(probe);
        }
    }

    /// Starts to build a registry with the secrets that have changed, if any have.
    fn handle_secret_check(
        &mut self,
        check: SecretCheck,
        rotation: &mut SecretRotation,
        loading: &mut JoinSet<LoadedConfig>,
    ) {
        if let Some(rotated) = rotation.handle_check(check, &self.registry.snapshot) {
            let registry = self.registry.clone();
            loading.spawn_blocking(move || LoadedConfig::Secrets(registry.with_rotated(&rotated)));
        }
        if !rotation.has_unapplied() {
            self.node.set_problem("rotation", None);
        }
        self.node
            .set_problem("secret file", rotation.problem.clone());
    }

    fn tick(&mut self, loading: &mut JoinSet<LoadedConfig>) -> Result<(), Crashed> {
        if self.nats.has_crashed() {
            return Err(Crashed("the NATS publisher"));
        }
        let now = self.sync_clock();
        self.report_outbox();
        self.reports.expire_routers();
        if self.pass_on_missing_skills()
            && let Some(downtimes) = self.alerts.take_downtimes()
        {
            self.node.handle_downtime(downtimes);
        }
        let input = TickInput {
            io_problem_count: self.io_problems().len(),
            unreplicated_stream: self.nats.link().unreplicated_stream(),
            calls_spent: self.probes.prober().budget.spent(),
        };
        self.node.handle_tick(now, input);
        self.announce_if_listed(!loading.is_empty());
        self.tick_search();
        self.carry_out_effects();
        self.feed_changed_messages(now);

        self.alerts
            .tick_heartbeat(&self.registry.settings, &mut self.node);
        if self.feed.receiver_count() > 0 {
            self.send_to_feed("heartbeat", &self.daemon_report());
        }
        reaper::lock().collect_orphans();
        if loading.is_empty() && self.registry.poll_imports_changed() {
            let registry = self.registry.clone();
            loading.spawn_blocking(move || {
                LoadedConfig::Imports(registry.with_imports_reloaded().into_valid())
            });
        }
        notify_systemd(&[NotifyState::Watchdog]);
        Ok(())
    }

    fn calendar_tick(&mut self, tick: CalendarTick) {
        match tick {
            CalendarTick::Second => self.node.handle_calendar_tick(self.clock.now()),
            CalendarTick::FiveMinutes => self.store.write(StoreWrite::RollUp),
            CalendarTick::Hour => self.node.handle_hourly_tick(self.clock.now()),
        }
    }
}

/// Each tick also resets systemd's watchdog, so a short watchdog makes them more frequent.
fn tick_timer() -> Interval {
    let period = match sd_notify::watchdog_enabled() {
        Some(limit) => (limit / 4).min(TICK_INTERVAL.to_std()),
        None => TICK_INTERVAL.to_std(),
    };
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
