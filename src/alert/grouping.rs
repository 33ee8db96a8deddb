//! Which troubles are one incident. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::told::{Incident, Trouble};
use super::{Audience, Profile, Told};
use crate::spec::Urgency;
use crate::wire::Status;

/// More new causes than this at once are one incident: a network, a shared key, a bad deployment.
const MOST_CAUSES_APART: usize = 5;
/// A group waits for stragglers for at most this many times `group_wait`.
const LONGEST_WAITS: i64 = 4;
/// Roughly how many probes it takes to be degraded.
const PROBES_TO_DEGRADE: i64 = 5;

/// The troubles as they stand at one moment.
pub struct Scene {
    pub now: i64,
    pub wait_ms: i64,
    pub remind_ms: Option<i64>,
    pub skills: BTreeMap<String, Standing>,
}

pub struct Standing {
    pub profile: Profile,
    /// It has not ended, or it flaps and has not been steady for long enough.
    pub is_open: bool,
    /// Its own, or its root's.
    pub cause: String,
    /// Empty while it is muted.
    pub receivers: BTreeSet<String>,
    /// As far as is known, it has not worked since.
    pub last_well: i64,
}

impl Scene {
    pub fn survey(now: i64, told: &mut Told, audience: &Audience, profile_of: &dyn Fn(&str) -> Profile) -> Self {
        let mut scene = Self {
            now,
            wait_ms: audience.alerts.group_wait.millis(),
            remind_ms: audience.alerts.remind_every.0.map(|every| every.millis()),
            skills: BTreeMap::new(),
        };
        told.pull_back_to(now);
        let mut muted = BTreeSet::new();
        for (skill, trouble) in &mut told.troubles {
            let profile = profile_of(skill);
            let urgency = if trouble.status == Status::Faulty { Urgency::Faulty } else { Urgency::Degraded };
            let mut receivers = audience.receivers(skill, &profile, urgency);
            if audience.is_muted(now, &told.silences, skill, &profile) {
                receivers.clear();
                muted.insert(skill.clone());
            }
            let is_open = trouble
                .ending
                .is_none_or(|end| trouble.is_flapping && end.has_recovered && now < end.at + profile.steady_ms);
            let last_well = match trouble.status {
                Status::Faulty if profile.last_probe(false).is_some() => profile.last_probe(true).unwrap_or(0),
                _ => trouble.worsened - PROBES_TO_DEGRADE * profile.interval_ms.min(profile.steady_ms / 30),
            };
            let cause = format!("{:?} at {}", trouble.reason, profile.place);
            scene.skills.insert(skill.clone(), Standing { profile, is_open, cause, receivers, last_well });
        }
        scene.follow_roots(told, &muted);
        // Ups and downs during maintenance are expected, and do not count towards flapping.
        for (trouble, standing) in told.troubles.values_mut().zip(scene.skills.values()) {
            if standing.receivers.is_empty() && trouble.heard.is_empty() {
                (trouble.onsets, trouble.is_flapping, trouble.was_called_off) =
                    (trouble.ending.is_none().into(), false, false);
            }
        }
        scene
    }

    /// A skill whose dependency is faulty takes that one's cause and receivers.
    fn follow_roots(&mut self, told: &mut Told, muted: &BTreeSet<String>) {
        let candidates = told.troubles.iter().filter(|(skill, _)| self.skills[*skill].is_open);
        let roots: Vec<_> =
            candidates.map(|(skill, trouble)| (skill.clone(), self.root_of(skill, trouble, told))).collect();
        for (skill, root) in roots {
            let shared =
                root.as_ref().map(|root| (self.skills[root].cause.clone(), self.skills[root].receivers.clone()));
            if let Some(((cause, receivers), standing)) = shared.zip(self.skills.get_mut(&skill)) {
                standing.cause = cause;
                // A root that is routed to nobody must not hide its dependents. One that is muted does.
                let is_root_told = !receivers.is_empty() || root.as_ref().is_some_and(|root| muted.contains(root));
                if is_root_told && !muted.contains(&skill) {
                    standing.receivers = receivers;
                }
            }
            told.troubles.entry(skill).and_modify(|trouble| trouble.root = root);
        }
    }

    fn root_of(&self, skill: &str, trouble: &Trouble, told: &Told) -> Option<String> {
        // A dependent gets time to follow its root's recovery.
        let is_still_root = |root: &String| {
            told.troubles.get(root).is_some_and(|of_root| {
                self.skills[root].is_open
                    || of_root.ending.is_some_and(|end| !self.has_outlasted(skill, trouble, end.at, end.at))
            })
        };
        let known = trouble.root.clone().filter(is_still_root);
        if trouble.incident.is_some() {
            return known;
        }
        // Listed skills can form a cycle that no config check has seen.
        let (mut root, mut passed) = (None, BTreeSet::from([skill]));
        let is_down = |name: &&String| {
            told.troubles.get(*name).is_some_and(|other| other.status == Status::Faulty && self.skills[*name].is_open)
        };
        while let Some(next) = self.skills[root.unwrap_or(skill)].profile.depends_on.iter().find(is_down) {
            if !passed.insert(next) {
                return None;
            }
            root = Some(next.as_str());
        }
        root.map(String::from).or(known)
    }

    /// The skill is not about to recover with others that did between `first` and `last`.
    pub fn has_outlasted(&self, skill: &str, trouble: &Trouble, first: i64, last: i64) -> bool {
        let profile = &self.skills[skill].profile;
        let patience_ms = (10 * self.wait_ms).max(10_000).max((2 * profile.interval_ms).min(3_600_000));
        let has_failed_again = profile.probes.last().is_some_and(|(at, passed)| *at > last && !passed);
        trouble.is_flapping || has_failed_again || self.now >= first + patience_ms
    }

    /// Of events from `first` to `last`: they have had their wait, and have stopped coming.
    pub fn has_settled(&self, times: impl Iterator<Item = i64> + Clone) -> bool {
        let due = |(first, last): (i64, i64)| {
            (first + self.wait_ms).max(last + self.wait_ms / 2).min(first + LONGEST_WAITS * self.wait_ms)
        };
        times.clone().min().zip(times.max()).is_some_and(|span| self.now >= due(span))
    }
}

impl Told {
    /// After the clock was set back, nothing is to wait for it to catch up.
    fn pull_back_to(&mut self, now: i64) {
        let troubles = self.troubles.values_mut().flat_map(|Trouble { since, worsened, ending, .. }| {
            [Some(since), Some(worsened), ending.as_mut().map(|ending| &mut ending.at)].into_iter().flatten()
        });
        let threads = self.incidents.values_mut().flat_map(|incident| incident.threads.values_mut());
        troubles.chain(threads.map(|thread| &mut thread.last_mail_at)).for_each(|at| *at = now.min(*at));
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Group<'a> {
    Joining(u64),
    New(&'a str),
}

/// Gives an incident to each group of troubles that has had its wait. True if there was one.
pub fn assign(scene: &Scene, told: &mut Told) -> bool {
    let is_open = |skill: &String| scene.skills[skill].is_open;
    let open: BTreeSet<_> =
        told.troubles.iter().filter(|(skill, _)| is_open(skill)).filter_map(|(_, trouble)| trouble.incident).collect();
    let causes = |id: &u64| told.incidents.get(id).into_iter().flat_map(|incident| &incident.causes);
    let by_cause: BTreeMap<_, _> = open.iter().flat_map(|id| causes(id).map(move |cause| (cause, *id))).collect();
    let storm =
        told.incidents.iter().rfind(|(id, incident)| open.contains(id) && incident.causes.len() > MOST_CAUSES_APART);

    let mut groups = BTreeMap::<Group, Vec<&String>>::new();
    for (skill, standing) in &scene.skills {
        let trouble = &told.troubles[skill];
        if trouble.incident.is_none() && standing.is_open && !standing.receivers.is_empty() {
            let of_root = trouble.root.as_ref().and_then(|root| told.troubles[root].incident);
            let of_storm = storm.filter(|(_, storm)| standing.last_well < storm.opened).map(|(id, _)| *id);
            let known = of_root.or(by_cause.get(&standing.cause).copied()).or(of_storm);
            groups.entry(known.map_or(Group::New(&standing.cause), Group::Joining)).or_default().push(skill);
        }
    }
    let is_new = |group: &Group| matches!(group, Group::New(_));
    if groups.keys().filter(|group| is_new(group)).count() > MOST_CAUSES_APART {
        let all = groups.extract_if(.., |group, _| is_new(group)).flat_map(|(_, skills)| skills).collect();
        groups.insert(Group::New(""), all);
    }
    // A root that has just recovered may still hold its dependents, which then have nothing new to say.
    let is_alive = |skill: &&String| {
        told.troubles[*skill].root.as_ref().is_none_or(|root| is_open(root) || told.troubles[root].incident.is_some())
    };
    groups.retain(|_, skills| {
        scene.has_settled(skills.iter().map(|skill| told.troubles[*skill].since)) && skills.iter().any(is_alive)
    });

    for (group, skills) in &groups {
        let id = match group {
            Group::Joining(id) => *id,
            Group::New(_) => {
                told.last_incident += 1;
                told.last_incident
            }
        };
        let incident = told.incidents.entry(id).or_insert(Incident { opened: scene.now, ..Incident::default() });
        for skill in skills {
            incident.causes.insert(scene.skills[*skill].cause.clone());
            told.troubles.entry((*skill).clone()).and_modify(|trouble| trouble.incident = Some(id));
        }
    }
    !groups.is_empty()
}

/// Forgets what has ended and been told. True if there was something.
pub fn sweep(scene: &Scene, told: &mut Told) -> bool {
    let before = (told.troubles.len(), told.incidents.len());
    let roots: BTreeSet<_> = told
        .troubles
        .values()
        .filter(|trouble| trouble.ending.is_none())
        .filter_map(|trouble| trouble.root.clone())
        .collect();
    told.troubles.retain(|skill, trouble| {
        let Standing { is_open, profile, .. } = &scene.skills[skill];
        if *is_open || !trouble.heard.is_empty() {
            return true;
        }
        trouble.incident = None;
        // It is kept for a while, to tell whether the next fault is a relapse.
        roots.contains(skill)
            || trouble.ending.is_some_and(|end| end.has_recovered && scene.now < end.at + profile.steady_ms)
    });
    let in_use: BTreeSet<_> = told.troubles.values().filter_map(|trouble| trouble.incident).collect();
    told.incidents.retain(|id, _| in_use.contains(id));
    before != (told.troubles.len(), told.incidents.len())
}
