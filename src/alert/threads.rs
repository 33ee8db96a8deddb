//! What each receiver has yet to hear of each incident. Pure.

use std::collections::{BTreeMap, BTreeSet};

use super::letter::{Serial, share};
use super::scene::Scene;
use super::told::{Thread, Trouble};
use super::{Item, Kind, Letter, Told};

type Troubles = BTreeMap<String, Trouble>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Content<'a> {
    kind: Kind,
    thread: Option<String>,
    skills: Vec<&'a String>,
    remaining: Vec<&'a String>,
}

/// The letters that are due, and whether anything in `told` changed.
pub fn advance(scene: &Scene, told: &mut Told, serial: &mut Serial) -> (Vec<Letter>, bool) {
    // For each incident and receiver, the skills that concern them.
    let mut concerned = BTreeMap::<u64, BTreeMap<String, Vec<&String>>>::new();
    for (skill, standing) in &scene.skills {
        let Trouble { incident: Some(id), heard, .. } = &told.troubles[skill] else { continue };
        let receivers: BTreeSet<_> =
            heard.keys().chain(standing.receivers.iter().filter(|_| standing.is_open)).collect();
        for receiver in receivers {
            concerned.entry(*id).or_default().entry(receiver.clone()).or_default().push(skill);
        }
    }
    let (mut letters, mut has_changed) = (Vec::new(), false);
    for (id, receivers) in concerned {
        let (threads, mut due) = (&mut told.incidents.entry(id).or_default().threads, Vec::new());
        for (receiver, skills) in receivers {
            let reader = Reader { scene, receiver: &receiver, thread: threads.get(&receiver) };
            for skill in
                skills.iter().filter(|skill| reader.can_guess(skill, &told.troubles[**skill])).collect::<Vec<_>>()
            {
                note_heard(&mut told.troubles, skill, &receiver);
                has_changed = true;
            }
            due.extend(reader.due(&skills, &told.troubles).map(|content| (receiver.clone(), content)));
        }
        for (content, to) in share(due) {
            let item = |skill: &&String| Item {
                skill: (*skill).clone(),
                profile: scene.skills[*skill].profile.clone(),
                trouble: told.troubles[*skill].clone(),
                ..Item::default()
            };
            let (items, remaining) =
                (content.skills.iter().map(item).collect(), content.remaining.iter().map(item).collect());
            let letter = Letter {
                id: serial.next_id(),
                thread: content.thread.clone(),
                kind: content.kind,
                to,
                items,
                remaining,
            };
            for receiver in &letter.to {
                let thread = threads
                    .entry(receiver.clone())
                    .or_insert(Thread { first_mail: letter.id.clone(), ..Thread::default() });
                record(scene, &content, receiver, thread, &mut told.troubles);
                if content.kind == Kind::Recovery && content.remaining.is_empty() {
                    threads.remove(receiver);
                }
            }
            letters.push(letter);
            has_changed = true;
        }
    }
    (letters, has_changed)
}

fn record(scene: &Scene, content: &Content, receiver: &str, thread: &mut Thread, troubles: &mut Troubles) {
    thread.last_mail_at = scene.now;
    if content.kind == Kind::Recovery {
        let lasting: BTreeSet<_> =
            content.remaining.iter().map(|skill| topic(scene, skill, &troubles[*skill])).collect();
        thread.causes.retain(|cause, _| lasting.contains(cause));
    }
    for skill in &content.skills {
        if content.kind == Kind::Recovery {
            troubles.entry((*skill).clone()).and_modify(|trouble| {
                trouble.heard.remove(receiver);
                trouble.was_called_off = true;
            });
        } else if content.kind != Kind::Reminder {
            thread.causes.insert(topic(scene, skill, &troubles[*skill]), scene.now);
            note_heard(troubles, skill, receiver);
        }
    }
}

fn note_heard(troubles: &mut Troubles, skill: &str, receiver: &str) {
    if let Some(trouble) = troubles.get_mut(skill) {
        let heard = trouble.heard.entry(receiver.to_owned()).or_insert((trouble.status, false));
        *heard = (heard.0.max(trouble.status), trouble.is_flapping);
    }
}

fn topic(scene: &Scene, skill: &str, trouble: &Trouble) -> String {
    format!("{}{}", scene.skills[skill].cause, if trouble.is_flapping { ", flapping" } else { "" })
}

struct Reader<'a> {
    scene: &'a Scene,
    receiver: &'a str,
    thread: Option<&'a Thread>,
}

impl Reader<'_> {
    fn is_addressed(&self, skill: &str) -> bool {
        let standing = &self.scene.skills[skill];
        standing.is_open && standing.receivers.contains(self.receiver)
    }

    /// Getting worse is news. Getting better is not, until it is over.
    fn is_news(&self, skill: &str, trouble: &Trouble) -> bool {
        let is_worse =
            |(status, is_flapping): &(_, bool)| trouble.status > *status || (trouble.is_flapping && !is_flapping);
        self.is_addressed(skill) && trouble.heard.get(self.receiver).is_none_or(is_worse)
    }

    /// It only follows from what they were told: it depends on that, or was already broken then and is found late.
    fn can_guess(&self, skill: &str, trouble: &Trouble) -> bool {
        let Some(thread) = self.thread.filter(|_| self.is_news(skill, trouble)) else { return false };
        let was_broken = |told_at: &i64| trouble.last_well < Some(*told_at);
        trouble.changes.is_empty()
            && (trouble.root.is_some() || thread.causes.get(&topic(self.scene, skill, trouble)).is_some_and(was_broken))
    }

    fn is_not_about_to_end(&self, skill: &str, trouble: &Trouble, first: i64, last: i64) -> bool {
        let Scene { now, wait_ms, skills, .. } = self.scene;
        match trouble.ending {
            // It flaps, and is on its way to having been steady.
            Some(end) => end.at + skills[skill].profile.steady_ms > now + 2 * wait_ms,
            None => self.scene.has_outlasted(skill, first, last),
        }
    }

    fn due<'s>(&self, skills: &[&'s String], troubles: &Troubles) -> Option<Content<'s>> {
        let Scene { now, wait_ms, remind_ms, .. } = *self.scene;
        let those = |is_one: &dyn Fn(&str, &Trouble) -> bool| -> Vec<&'s String> {
            skills.iter().copied().filter(|skill| is_one(skill, &troubles[*skill])).collect()
        };
        let content = |kind, skills, remaining| {
            Some(Content { kind, thread: self.thread.map(|thread| thread.first_mail.clone()), skills, remaining })
        };
        let news = those(&|skill, trouble| self.is_news(skill, trouble));
        let is_rested = self.thread.is_none_or(|thread| now >= thread.last_mail_at + wait_ms);
        // One that is new to the incident has had its wait.
        let onsets = news
            .iter()
            .map(|skill| &troubles[*skill])
            .map(|trouble| if trouble.heard.is_empty() { 0 } else { trouble.worsened });
        if is_rested && self.scene.has_settled(onsets) {
            return content(if self.thread.is_some() { Kind::Update } else { Kind::Fault }, news, Vec::new());
        }

        let is_heard = |trouble: &Trouble| trouble.heard.contains_key(self.receiver);
        let over = those(&|skill, trouble| is_heard(trouble) && !self.scene.skills[skill].is_open);
        let remaining = those(&|skill, trouble| is_heard(trouble) && self.scene.skills[skill].is_open);
        let ends = over.iter().filter_map(|skill| troubles[*skill].ending).map(|ending| ending.at);
        if let Some((first, last)) = ends.clone().min().zip(ends.clone().max())
            && self.scene.has_settled(ends)
            && remaining.iter().all(|skill| self.is_not_about_to_end(skill, &troubles[*skill], first, last))
        {
            return content(Kind::Recovery, over, remaining);
        }

        let lasting = those(&|skill, trouble| is_heard(trouble) && self.is_addressed(skill));
        let is_overdue = self.thread.zip(remind_ms).is_some_and(|(thread, every)| now >= thread.last_mail_at + every);
        content(Kind::Reminder, lasting, Vec::new()).filter(|reminder| is_overdue && !reminder.skills.is_empty())
    }
}
