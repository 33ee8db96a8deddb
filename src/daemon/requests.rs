//! Answers the requests of commands, the HTTP API and other nodes, from this daemon alone.
//!
//! Each request becomes a call of the node. If the response has to wait for a probe, the disk or
//! NATS, a task sends it later, so that the loop never waits. `relay` involves the other nodes.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::Daemon;
use super::searches::SearchJob;
use crate::control::{ControlRequest, ControlResponse, SkillReport};
use crate::model::{ProbeResult, Verbosity, query_error};
use crate::node::{CommandOutcome, SkillDetails};
use crate::store::history::{History, RecentHistory};

/// How long a command waits for its changes to reach the other nodes.
const MAX_PUBLISH_WAIT: Duration = Duration::from_secs(2);

/// A response, or what it has to wait for.
enum PendingResponse {
    Ready(ControlResponse),
    /// It is sent once the changes are on disk and in NATS.
    AfterSaving(Vec<CommandOutcome>),
    /// The same, once the lock file has been read again.
    AfterLoadingLock,
    /// It is made on another thread, from the history or from the reason why that cannot be opened.
    FromHistory(Box<HistoryRead>),
    /// It is made on the search thread.
    FromSearch {
        query: String,
        top: usize,
    },
    /// It is sent once all of these probes have ended.
    AfterProbes(Vec<oneshot::Receiver<ProbeResult>>, Verbosity),
}

type HistoryRead =
    dyn FnOnce(rusqlite::Result<History>) -> rusqlite::Result<ControlResponse> + Send;

impl Daemon {
    /// Answers without asking another node.
    pub(super) fn answer_locally(
        &mut self,
        request: ControlRequest,
        reply: oneshot::Sender<ControlResponse>,
    ) {
        let pending = self.process_request(request);
        // The response may wait for writes that the request has just caused.
        self.carry_out_effects();
        match pending {
            Err(why) => _ = reply.send(ControlResponse::Refused(why)),
            Ok(PendingResponse::Ready(response)) => _ = reply.send(response),
            Ok(PendingResponse::AfterSaving(outcomes)) => {
                self.awaited.replies.push((outcomes, reply))
            }
            Ok(PendingResponse::AfterLoadingLock) => self.awaited.lock_requests.push(reply),
            Ok(PendingResponse::FromHistory(read)) => self.reply_from_history(read, reply),
            Ok(PendingResponse::FromSearch { query, top }) => {
                self.start_search(SearchJob { query, top, reply })
            }
            Ok(PendingResponse::AfterProbes(results, shown)) => {
                tokio::spawn(async move {
                    // A skill that was removed meanwhile has no result, and is left out.
                    let results = join_all(results).await.into_iter().flatten();
                    let results = results.map(|result| result.limited_to(shown)).collect();
                    let _ = reply.send(ControlResponse::Probe(results));
                });
            }
        }
    }

    /// Fails with the reason why the request is refused.
    fn process_request(&mut self, request: ControlRequest) -> Result<PendingResponse, String> {
        use PendingResponse::{AfterSaving, FromHistory, Ready};
        let now = self.clock.now();
        Ok(match request {
            ControlRequest::Here(request) => self.process_request(*request)?,
            ControlRequest::Relayed(request) if self.node.has_peers() => {
                self.process_request(*request)?
            }
            ControlRequest::Relayed(_) => {
                return Err(format!("{} knows of no other node", self.node.name()));
            }
            ControlRequest::Overview | ControlRequest::OwnOverview => {
                return Err("an overview is asked for in parts".into());
            }
            ControlRequest::Daemon => {
                Ready(ControlResponse::Daemon(Box::new(self.daemon_report())))
            }
            ControlRequest::Names { own_only } => {
                let mut names: Vec<_> = self.node.own_skills().collect();
                if !own_only {
                    names.extend(self.node.peer_skills());
                }
                Ready(ControlResponse::Names(names))
            }
            ControlRequest::Records(names) => {
                let skills = names
                    .iter()
                    .filter_map(|name| self.node.listed_skill(now, name));
                Ready(ControlResponse::Records(skills.collect()))
            }
            ControlRequest::Skill(name) => {
                let details = self.node.skill_details(now, &name)?;
                FromHistory(Box::new(move |history| {
                    let recent = history.and_then(|history| {
                        Ok(RecentHistory {
                            onset: history.onset(&details.record)?,
                            ..history.recent(&name)?
                        })
                    });
                    Ok(ControlResponse::Skill(Box::new(skill_report(
                        details, recent,
                    ))))
                }))
            }
            ControlRequest::History {
                skill,
                span,
                with_probes,
            } => {
                let refusal = self.node.record(now, &skill).err();
                FromHistory(Box::new(move |history| {
                    let history = history?;
                    // A skill that is no longer watched still has its history.
                    if let Some(why) = refusal
                        && !history.has_skill(&skill)?
                    {
                        return Ok(ControlResponse::Refused(why));
                    }
                    let found = history.of_skill(&skill, now - span..now, with_probes)?;
                    Ok(ControlResponse::History(Box::new(found)))
                }))
            }
            ControlRequest::Series { skills, span } => FromHistory(Box::new(move |history| {
                Ok(ControlResponse::Series(
                    history?.series(&skills, now - span..now)?,
                ))
            })),
            ControlRequest::Search { query, top } => match query_error(&query) {
                Some(why) => return Err(why),
                None => PendingResponse::FromSearch { query, top },
            },
            ControlRequest::Probe(patterns, shown) => {
                PendingResponse::AfterProbes(self.demand_probes(&patterns)?, shown)
            }
            ControlRequest::Accept(patterns) => {
                AfterSaving(self.node.handle_accept(now, &patterns)?)
            }
            ControlRequest::ReloadLock => PendingResponse::AfterLoadingLock,
            ControlRequest::Silence {
                patterns,
                duration,
                comment,
                by,
            } => {
                let outcome = self
                    .node
                    .handle_silence(now, patterns, duration, &comment, &by)?;
                AfterSaving(vec![outcome])
            }
            ControlRequest::Missing => Ready(self.missing.response()),
            ControlRequest::Expire(ids) => AfterSaving(self.node.handle_expire(now, &ids)),
        })
    }

    /// Has the matching skills probed, and gives a receiver for each result.
    fn demand_probes(
        &mut self,
        patterns: &[String],
    ) -> Result<Vec<oneshot::Receiver<ProbeResult>>, String> {
        let mut results = Vec::new();
        for id in self.node.select(patterns)? {
            let (waiter, result) = oneshot::channel();
            match self.node.handle_demand(self.clock.now(), &id) {
                Some(immediate) => _ = waiter.send(immediate),
                None => self.probes.add_waiter(id, waiter),
            }
            results.push(result);
        }
        Ok(results)
    }

    pub(super) fn reply_after_saving(
        &mut self,
        mut outcomes: Vec<CommandOutcome>,
        reply: oneshot::Sender<ControlResponse>,
    ) {
        let synced = self.store.synced();
        let waiter = self.node.has_peers().then(|| self.nats.add_waiter());
        let published = async {
            match waiter {
                Some(waiter) => tokio::time::timeout(MAX_PUBLISH_WAIT, waiter).await.is_ok(),
                None => true,
            }
        };
        tokio::spawn(async move {
            let ((), is_published) = tokio::join!(synced, published);
            if !is_published && outcomes.iter().any(|outcome| outcome.is_done) {
                let warning = "the other nodes do not know of this yet, as NATS is not answering";
                outcomes.push(CommandOutcome {
                    is_done: false,
                    message: warning.into(),
                });
            }
            let _ = reply.send(ControlResponse::Done(outcomes));
        });
    }

    /// Reads on another thread, once all that has happened is in the database.
    fn reply_from_history(&self, read: Box<HistoryRead>, reply: oneshot::Sender<ControlResponse>) {
        let path = self.store.path().to_owned();
        let synced = self.store.synced();
        tokio::spawn(async move {
            synced.await;
            tokio::task::spawn_blocking(move || {
                let response = read(History::open(&path))
                    .unwrap_or_else(|error| ControlResponse::Failed(describe_read_error(&error)));
                let _ = reply.send(response);
            });
        });
    }
}

/// The status does not come from the database, so it is reported even if the history is unreadable.
fn skill_report(details: SkillDetails, recent: rusqlite::Result<RecentHistory>) -> SkillReport {
    SkillReport {
        record: details.record,
        cause: details.cause,
        about: details.facts,
        metadata: details.metadata,
        accept_command: details.accept_command,
        history_error: recent.as_ref().err().map(describe_read_error),
        history: recent.unwrap_or_default(),
        impact: details.impact,
    }
}

fn describe_read_error(error: &rusqlite::Error) -> String {
    format!("cannot read the history: {error}")
}
