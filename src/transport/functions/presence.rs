//! Tells a function that has gone from one that is slow or restarting.
//!
//! The server says at once that nobody is subscribed for an instance that has exited, and says
//! nothing for one that is busy. Only time on one unbroken connection counts, since after an outage
//! of NATS the functions have to reconnect too. No function is called here.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::{Request, RequestErrorKind};
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{ANSWER_TIMEOUT, FunctionLink};
use crate::sync::lock;
use crate::transport::nats::connect_count;

/// How long a function may be without instances, as it is while its program restarts.
pub(crate) const RESTART_TIME: Duration = Duration::from_secs(5);
/// How long its instances may be silent, or take to come back after an outage of NATS.
const SILENCE_TIME: Duration = Duration::from_secs(10);
/// How many instances of one function are asked whether they are still there.
const MAX_TRACKED_INSTANCES: usize = 16;

/// What it means that a function was not in a listing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Absence {
    /// It may only be slow.
    Unconfirmed,
    /// Its instances have exited, and others may be about to start.
    JustLeft,
    Gone,
}

/// What has been heard of the functions on one connection.
pub(super) struct Sightings {
    /// How many times the client had connected.
    pub connects: u64,
    started: Instant,
    by_subject: HashMap<String, Sighting>,
}

#[derive(Default)]
struct Sighting {
    instances: Vec<String>,
    missing_since: Option<Instant>,
}

impl Sightings {
    pub(super) fn new(connects: u64) -> Self {
        Self {
            connects,
            started: Instant::now(),
            by_subject: HashMap::new(),
        }
    }
}

impl FunctionLink {
    /// Whether every function that runs has had the time to connect.
    pub(crate) fn is_settled(&self) -> bool {
        let sightings = lock(&self.sightings);
        sightings
            .as_ref()
            .is_some_and(|it| it.started.elapsed() >= SILENCE_TIME)
    }

    /// Notes the instances that have `answered`, by the subjects of their functions. Of the other
    /// functions, only those that are still `missing` are remembered.
    pub(crate) fn note_answers(&self, answered: HashMap<String, Vec<String>>, missing: &[String]) {
        let Some(sightings) = &mut *lock(&self.sightings) else {
            return;
        };
        let by_subject = &mut sightings.by_subject;
        by_subject.retain(|subject, _| missing.contains(subject));
        for (subject, mut instances) in answered {
            instances.truncate(MAX_TRACKED_INSTANCES);
            let sighting = Sighting {
                instances,
                missing_since: None,
            };
            by_subject.insert(subject, sighting);
        }
    }

    /// Finds out why the function on `subject` was not in the listing that has just been made.
    pub(crate) async fn absence_of(&self, subject: &str) -> Absence {
        let asked = Instant::now();
        let instances = self.instances_of(subject);
        let Ok(client) = self.client().await else {
            return Absence::Unconfirmed;
        };
        let pings = instances.iter().map(|id| {
            let subject = format!("{}.{id}", self.names.service_subject("PING"));
            client.send_request(subject, Request::new().timeout(Some(ANSWER_TIMEOUT)))
        });
        let mut has_answered = false;
        let mut has_left = !instances.is_empty();
        for answer in join_all(pings).await {
            has_answered |= answer.is_ok();
            has_left &= answer.is_err_and(|error| error.kind() == RequestErrorKind::NoResponders);
        }

        let mut sightings = lock(&self.sightings);
        let connects = connect_count(client);
        let Some(sightings) = sightings.as_mut().filter(|it| it.connects == connects) else {
            return Absence::Unconfirmed;
        };
        let sighting = sightings.by_subject.entry(subject.to_owned()).or_default();
        if has_answered {
            sighting.missing_since = None;
            return Absence::Unconfirmed;
        }
        let missing_for = asked - *sighting.missing_since.get_or_insert(asked);
        if missing_for >= SILENCE_TIME || (has_left && missing_for >= RESTART_TIME) {
            Absence::Gone
        } else if has_left {
            Absence::JustLeft
        } else {
            Absence::Unconfirmed
        }
    }

    /// Whether the function on `subject` has answered on this connection, and still holds its name.
    pub(crate) fn has_heard(&self, subject: &str) -> bool {
        !self.instances_of(subject).is_empty()
    }

    fn instances_of(&self, subject: &str) -> Vec<String> {
        let connects = self.client.get().map(connect_count);
        let sightings = lock(&self.sightings);
        let current = sightings
            .as_ref()
            .filter(|it| Some(it.connects) == connects);
        let sighting = current.and_then(|it| it.by_subject.get(subject));
        sighting.map(|it| it.instances.clone()).unwrap_or_default()
    }
}
