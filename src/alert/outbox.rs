//! Sends mail in order, and keeps trying. A mail leaves the database only once it is delivered or refused for good.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use lettre::message::Mailbox;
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
    pub to: Vec<Mailbox>,
    pub redactor: Arc<Redactor>,
}

impl Route {
    /// `Err` says why mail cannot be sent.
    pub fn new(settings: &Settings, redactor: Arc<Redactor>) -> Result<Self, String> {
        settings.require("alerts").map_err(|unusable| unusable.to_string())?;
        let smtp = settings.alerts.smtp.clone().ok_or("no mail server is set; add `alerts.smtp` and `alerts.to`")?;
        Ok(Self { smtp, to: settings.alerts.to.iter().map(|to| to.0.clone()).collect(), redactor })
    }

    pub async fn send(&self, mail: &Mail, recipient: &Mailbox) -> Result<String, smtp::SendError> {
        let clean = |text: &str| self.redactor.line(text, 500);
        let sent = smtp::send(&self.smtp, mail, &self.to, recipient).await;
        sent.map(|answer| clean(&answer)).map_err(|error| smtp::SendError { message: clean(&error.message), ..error })
    }
}

struct Queue {
    route: Result<Route, String>,
    waiting: VecDeque<Mail>,
    trouble: Option<String>,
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
                trouble: None,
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
                && let Some(dropped) = queue.waiting.remove(1)
            {
                tracing::error!("the outbox is full, so an old mail was dropped: {}", dropped.subject);
                self.store.write(Write::MailDone(dropped.id));
            }
        });
    }

    /// How many mails are waiting, and why the last attempt failed.
    pub fn backlog(&self) -> (usize, Option<String>) {
        let queue = self.queue.borrow();
        let no_route = queue.route.as_ref().err().filter(|_| !queue.waiting.is_empty());
        (queue.waiting.len(), no_route.or(queue.trouble.as_ref()).cloned())
    }

    /// Starts no more deliveries, and waits for the one under way.
    pub async fn pause(&self) {
        self.set_route(Err("skillwatch is stopping".into()));
        let _ = self.queue.subscribe().wait_for(|queue| !queue.is_sending).await;
    }

    pub async fn run(self) {
        let (mut changes, mut backoff, mut served) = (self.queue.subscribe(), FIRST_BACKOFF, HashSet::new());
        loop {
            let next = {
                let queue = changes.borrow_and_update();
                queue.route.clone().ok().zip(queue.waiting.front().cloned())
            };
            let Some((route, mail)) = next else {
                let _ = changes.changed().await;
                continue;
            };
            self.queue.send_modify(|queue| queue.is_sending = true);
            let (is_done, trouble) = deliver(&route, &mail, &mut served).await;
            if is_done {
                self.store.write(Write::MailDone(mail.id));
                self.store.flush();
            }
            self.queue.send_modify(|queue| {
                (queue.trouble, queue.is_sending) = (trouble, false);
                queue.waiting.pop_front_if(|_| is_done);
            });
            if is_done {
                served.clear();
                backoff = FIRST_BACKOFF;
            } else {
                tokio::time::sleep(backoff).await;
                backoff = (backoff * 2).min(LONGEST_BACKOFF);
            }
        }
    }
}

/// Tries each recipient not yet `served`. Gives whether all are now, and the last error.
async fn deliver(route: &Route, mail: &Mail, served: &mut HashSet<Mailbox>) -> (bool, Option<String>) {
    let mut trouble = None;
    for recipient in &route.to {
        if served.contains(recipient) {
            continue;
        }
        let sent = route.send(mail, recipient).await;
        if sent.as_ref().err().is_none_or(|error| error.is_final) {
            served.insert(recipient.clone());
        }
        match sent {
            Ok(_) => tracing::info!("mailed {}: {}", recipient.email, mail.subject),
            Err(error) => {
                let next = if error.is_final { "it is given up" } else { "it will be tried again" };
                tracing::warn!("a mail to {} was not sent, and {next}: {error}", recipient.email);
                trouble = Some(format!("to {}: {error}", recipient.email));
            }
        }
    }
    (route.to.iter().all(|recipient| served.contains(recipient)), trouble)
}
