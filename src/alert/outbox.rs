//! Sends each recipient's mail in order, and keeps trying. A mail leaves the database only once it is delivered or refused for good.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::{Mail, smtp};
use crate::check::Redactor;
use crate::spec::{Settings, Smtp};
use crate::store::{Store, Write};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const MOST_WAITING: usize = 10_000;

#[derive(Clone)]
pub struct Route {
    pub smtp: Smtp,
    pub redactor: Arc<Redactor>,
}

impl Route {
    /// `Err` says why mail cannot be sent.
    pub fn new(settings: &Settings, redactor: Arc<Redactor>) -> Result<Self, String> {
        settings.require("alerts").map_err(|unusable| unusable.to_string())?;
        let smtp = settings.alerts.smtp.clone().ok_or("no mail server is set; add `alerts.smtp` and `alerts.to`")?;
        Ok(Self { smtp, redactor })
    }

    pub async fn send(&self, mail: &Mail) -> Result<String, smtp::SendError> {
        let clean = |text: &str| self.redactor.line(text, 500);
        let sent = smtp::send(&self.smtp, mail).await;
        sent.map(|answer| clean(&answer)).map_err(|error| smtp::SendError { message: clean(&error.message), ..error })
    }
}

struct Queue {
    route: Result<Route, String>,
    waiting: VecDeque<Mail>,
    /// The last error for each recipient, until a mail gets through.
    troubles: BTreeMap<String, String>,
    is_sending: bool,
}

#[derive(Clone)]
pub struct Outbox {
    queue: watch::Sender<Queue>,
    store: Store,
}

impl Outbox {
    pub fn new(store: Store, waiting: Vec<Mail>) -> Self {
        Self {
            queue: watch::Sender::new(Queue {
                route: Err(String::new()),
                waiting: waiting.into(),
                troubles: BTreeMap::new(),
                is_sending: false,
            }),
            store,
        }
    }

    pub fn set_route(&self, route: Result<Route, String>) {
        self.queue.send_modify(|queue| queue.route = route);
    }

    pub fn push(&self, mail: Mail) {
        self.queue.send_modify(|queue| {
            queue.waiting.push_back(mail);
            if queue.waiting.len() > MOST_WAITING
                && let Some(dropped) = queue.waiting.pop_front()
            {
                tracing::error!("the outbox is full, so an old mail was dropped: {}", dropped.subject);
                self.store.write(Write::MailDone(dropped.key()));
            }
        });
    }

    /// How many mails are waiting, and why the last attempt failed.
    pub fn backlog(&self) -> (usize, Option<String>) {
        let queue = self.queue.borrow();
        let no_route = queue.route.as_ref().err().filter(|_| !queue.waiting.is_empty());
        (queue.waiting.len(), no_route.or(queue.troubles.values().next()).cloned())
    }

    /// Starts no more deliveries, and waits for the one under way.
    pub async fn pause(&self) {
        self.set_route(Err("skillwatch is stopping".into()));
        let _ = self.queue.subscribe().wait_for(|queue| !queue.is_sending).await;
    }

    pub async fn run(self) {
        let mut changes = self.queue.subscribe();
        // For each recipient whose last delivery failed: when to try again, and the wait that led there.
        let mut paused = HashMap::<String, (Instant, Duration)>::new();
        loop {
            let next = {
                let queue = changes.borrow_and_update();
                paused.retain(|recipient, _| queue.waiting.iter().any(|mail| mail.recipient == *recipient));
                let is_due =
                    |mail: &&Mail| paused.get(&mail.recipient).is_none_or(|(until, _)| *until <= Instant::now());
                queue.route.clone().ok().zip(queue.waiting.iter().find(is_due).cloned())
            };
            let Some((route, mail)) = next else {
                let _ = tokio::time::timeout(FIRST_BACKOFF / 4, changes.changed()).await;
                continue;
            };
            if self.deliver(&route, &mail).await {
                paused.remove(&mail.recipient);
            } else {
                let wait =
                    paused.get(&mail.recipient).map_or(FIRST_BACKOFF, |(_, wait)| (*wait * 2).min(LONGEST_BACKOFF));
                paused.insert(mail.recipient, (Instant::now() + wait, wait));
            }
        }
    }

    /// False if it has to be tried again.
    async fn deliver(&self, route: &Route, mail: &Mail) -> bool {
        self.queue.send_modify(|queue| queue.is_sending = true);
        let error = route.send(mail).await.err();
        let (to, is_done) = (&mail.recipient, error.as_ref().is_none_or(|error| error.is_final));
        match &error {
            None => tracing::info!("mailed {to}: {}", mail.subject),
            Some(error) if is_done => tracing::error!("a mail to {to} was refused for good: {error}"),
            Some(error) => tracing::warn!("a mail to {to} was not sent, and will be tried again: {error}"),
        }
        if is_done {
            self.store.write(Write::MailDone(mail.key()));
            self.store.flush();
        }
        self.queue.send_modify(|queue| {
            queue.is_sending = false;
            queue.waiting.retain(|waiting| !is_done || waiting != mail);
            queue.troubles.remove(to);
            queue.troubles.extend(error.map(|error| (to.clone(), format!("to {to}: {error}"))));
        });
        is_done
    }
}
