//! Works out how each alert stands at one moment: its cause, its receivers, and whether it is muted
//! or inhibited. It also has the rules for waiting that the later steps share.
//!
//! An evaluation lasts for one poll. It does not decide what is sent.

use std::collections::{BTreeMap, BTreeSet};

use super::routing::AlertRouting;
use super::state::AlertState;
use crate::alert::cause::{grouping_key, root_cause};
use crate::alert::profile::SkillProfile;
use crate::alert::skill_alert::Alert;
use crate::config::AlertSeverity;
use crate::model::{Duration, Timestamp};
use crate::wire::Status;

/// A group waits for further alerts for at most this many times `group_wait`.
pub(crate) const MAX_GROUP_WAITS: i64 = 4;
/// The flap window is roughly this many times as long as it takes to find a skill degraded.
const DETECTIONS_PER_FLAP_WINDOW: i64 = 6;

/// All alerts as they stand at `now`.
pub(crate) struct AlertEvaluation {
    pub now: Timestamp,
    pub group_wait: Duration,
    pub remind_every: Option<Duration>,
    /// It has the same keys as the alerts in the state.
    pub skills: BTreeMap<String, EvaluatedAlert>,
}

/// What follows for one alert from the settings, the silences and the other alerts.
pub(crate) struct EvaluatedAlert {
    pub profile: SkillProfile,
    /// It fires, or it flaps and has not been resolved for a whole flap window.
    pub is_active: bool,
    pub is_muted: bool,
    /// The key by which alerts are grouped: its reason and place or, if it is inhibited, those of
    /// its root cause.
    pub cause: String,
    /// It is empty while the alert is muted.
    pub receivers: BTreeSet<String>,
}

/// The first and the last of some times.
#[derive(Clone, Copy)]
pub(crate) struct TimeSpread {
    pub first: Timestamp,
    pub last: Timestamp,
}

impl TimeSpread {
    /// Returns `None` if there are no `times`.
    pub(crate) fn of(times: impl Iterator<Item = Timestamp> + Clone) -> Option<Self> {
        Some(Self {
            first: times.clone().min()?,
            last: times.max()?,
        })
    }
}

impl AlertEvaluation {
    /// Evaluates the alerts in `state`, and updates those of their fields that depend on the time
    /// or on other alerts.
    pub(crate) fn new(
        now: Timestamp,
        state: &mut AlertState,
        routing: &AlertRouting,
        profile_of: &dyn Fn(&str) -> SkillProfile,
    ) -> Self {
        let mut evaluation = Self {
            now,
            group_wait: routing.alerts.group_wait.duration(),
            remind_every: routing.alerts.remind_every.0.map(|every| every.duration()),
            skills: BTreeMap::new(),
        };
        clamp_times(state, now);
        for (skill, alert) in &mut state.alerts {
            let profile = profile_of(skill);
            if alert.is_firing() && now >= alert.last_onset + profile.flap_window {
                end_flapping(alert);
            }
            if alert.last_healthy_at.is_none() {
                alert.last_healthy_at = Some(estimate_last_healthy(alert, &profile));
            }
            let is_muted = routing.is_muted(now, &state.silences, skill, &profile);
            let receivers = if is_muted {
                BTreeSet::new()
            } else {
                routing.receivers(skill, &profile, severity(alert))
            };
            let is_active =
                alert.is_firing() || (alert.is_flapping && is_in_flap_window(now, alert, &profile));
            let evaluated = EvaluatedAlert {
                cause: grouping_key(alert.reason, &profile.place),
                profile,
                is_active,
                is_muted,
                receivers,
            };
            evaluation.skills.insert(skill.clone(), evaluated);
        }

        let catch_all_webhooks = routing.alerts.unnamed_webhooks().cloned().collect();
        evaluation.apply_inhibition(state, &catch_all_webhooks);

        for (alert, evaluated) in state.alerts.values_mut().zip(evaluation.skills.values()) {
            // Ups and downs are expected during maintenance, so they do not count as flapping. A
            // fault that is left afterwards counts as new, however old it is.
            if evaluated.receivers.is_empty() && !alert.is_notified() {
                alert.reset_flapping();
                alert.last_healthy_at = Some(now);
            }
        }
        evaluation
    }

    /// Gives each active alert that has a root cause the cause and the receivers of that root.
    fn apply_inhibition(&mut self, state: &mut AlertState, catch_all_webhooks: &BTreeSet<String>) {
        // All roots are found first, as finding one reads the other alerts.
        let mut roots = Vec::new();
        for (skill, alert) in &state.alerts {
            if self.skills[skill].is_active {
                roots.push((skill.clone(), self.inhibitor_of(skill, alert, state)));
            }
        }
        for (skill, root) in roots {
            if let Some(root) = &root {
                self.inhibit(&skill, root, catch_all_webhooks);
            }
            if let Some(alert) = state.alerts.get_mut(&skill) {
                alert.inhibited_by = root;
            }
        }
    }

    fn inhibit(&mut self, skill: &str, root: &str, catch_all_webhooks: &BTreeSet<String>) {
        let root = &self.skills[root];
        let cause = root.cause.clone();
        let receivers = root.receivers.clone();
        // A root that is routed to nobody must not hide its dependents. One that is muted does.
        let takes_over_routing = root.is_muted || !receivers.is_subset(catch_all_webhooks);
        if let Some(dependent) = self.skills.get_mut(skill) {
            dependent.cause = cause;
            if takes_over_routing && !dependent.is_muted {
                dependent.receivers = receivers;
            }
        }
    }

    /// The skill whose alert inhibits that of `skill`, if there is one.
    fn inhibitor_of(&self, skill: &str, alert: &Alert, state: &AlertState) -> Option<String> {
        let is_faulty = |name: &&String| {
            let dependency = state.alerts.get(*name);
            dependency.is_some_and(Alert::is_firing_as_faulty)
        };
        let deepest = root_cause(skill, |id| {
            self.skills[id].profile.depends_on.iter().find(is_faulty)
        })?;

        // An alert that already has an incident of its own stays in that.
        if deepest != skill
            && (alert.incident.is_none() || alert.incident == state.alerts[deepest].incident)
        {
            return Some(deepest.to_owned());
        }
        let last_root = alert.inhibited_by.as_ref()?;
        if self.is_still_inhibited(skill, alert, state.alerts.get(last_root)?) {
            Some(last_root.clone())
        } else {
            None
        }
    }

    /// Whether `root` goes on inhibiting an alert though it is no longer the faulty dependency. A
    /// dependent gets time to follow its root's recovery, and a root time to follow its dependent's
    /// relapse.
    fn is_still_inhibited(&self, skill: &str, alert: &Alert, root: &Alert) -> bool {
        let root_recovered_at = root.not_faulty_since.unwrap_or(alert.since);
        let recovery = TimeSpread {
            first: root_recovered_at,
            last: root_recovered_at,
        };
        !alert.is_firing()
            || self.now < alert.last_onset + self.group_wait
            || !self.has_outlasted(skill, recovery)
    }

    /// Whether `skill` is not going to recover along with the skills that did at `recoveries`: a
    /// probe of it has failed since, or it has had the time for a few.
    pub(crate) fn has_outlasted(&self, skill: &str, recoveries: TimeSpread) -> bool {
        let profile = &self.skills[skill].profile;
        let two_probes = (2 * profile.interval).min(Duration::from_hours(1));
        let grace = (10 * self.group_wait)
            .max(Duration::from_secs(10))
            .max(two_probes);
        let has_failed_since = profile
            .probes
            .last()
            .is_some_and(|probe| probe.at > recoveries.last && !probe.passed);
        has_failed_since || self.now >= recoveries.first + grace
    }

    /// Whether a group of events at `times` is ready to be notified. It is a debounce: the first
    /// waits for `group_wait` and the last for half of that, up to [`MAX_GROUP_WAITS`] in all.
    pub(crate) fn is_group_wait_over(&self, times: TimeSpread) -> bool {
        let wait = self.group_wait;
        let quiet_at = (times.first + wait).max(times.last + wait / 2);
        let deadline = times.first + MAX_GROUP_WAITS * wait;
        self.now >= quiet_at.min(deadline)
    }
}

/// Whether the skill has recovered so recently that another fault would be a relapse.
pub(crate) fn is_in_flap_window(now: Timestamp, alert: &Alert, profile: &SkillProfile) -> bool {
    alert
        .recovered_at()
        .is_some_and(|at| now < at + profile.flap_window)
}

fn severity(alert: &Alert) -> AlertSeverity {
    if alert.status == Status::Faulty {
        AlertSeverity::Faulty
    } else {
        AlertSeverity::Degraded
    }
}

/// An alert that has fired for a whole flap window does not flap. Receivers who were told that it
/// does are logged as knowing no status, so that they are notified of the lasting fault.
fn end_flapping(alert: &mut Alert) {
    for notified in alert.notified.values_mut() {
        if notified.is_flapping {
            notified.worst_status = Status::Unknown;
            notified.is_flapping = false;
        }
    }
    alert.reset_flapping();
}

/// When the skill last worked, from its probes where they tell, and else from how long a fault
/// takes to detect.
fn estimate_last_healthy(alert: &Alert, profile: &SkillProfile) -> Timestamp {
    let onset = alert.escalated_at.max(alert.last_onset);
    let estimate = onset - profile.flap_window / DETECTIONS_PER_FLAP_WINDOW;
    if alert.status != Status::Faulty {
        return estimate;
    }
    match (profile.probes.first(), profile.probes.last()) {
        (Some(oldest), Some(newest)) if !newest.passed => {
            profile.last_passed_at().unwrap_or(oldest.at)
        }
        // It was marked faulty along with its server, or already passes again. An older failure
        // says nothing of when this fault began.
        (_, Some(newest)) if newest.passed => estimate.max(newest.at),
        _ => estimate,
    }
}

/// Moves times that lie ahead back to `now`, so that nothing waits for a clock that was set back.
fn clamp_times(state: &mut AlertState, now: Timestamp) {
    let clamp = |time: &mut Timestamp| *time = now.min(*time);
    for alert in state.alerts.values_mut() {
        clamp(&mut alert.since);
        clamp(&mut alert.escalated_at);
        clamp(&mut alert.last_onset);
        clamp(&mut alert.reason_changed_at);
        if let Some(resolution) = &mut alert.resolution {
            clamp(&mut resolution.at);
        }
    }
    for incident in state.incidents.values_mut() {
        for thread in incident.threads.values_mut() {
            clamp(&mut thread.last_notified_at);
        }
    }
}
