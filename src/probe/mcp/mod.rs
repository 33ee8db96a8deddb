//! One MCP server: a single process or connection, shared by all its tools and started again when it ends.

mod mailbox;
mod session;
mod stdio;
mod tools;
mod turns;

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use mailbox::RpcError;
use serde_json::Value;
use session::{Era, Session};
use tokio::sync::Mutex;
use turns::{Turn, Turns};

use super::Timed;
use crate::check::{Blame, Fault, Reply};
use crate::spec::{Endpoint, Listing, Server, Skill};
use crate::text;
use crate::wire::Reason;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct McpServer {
    pub digest: u64,
    endpoint: Result<Endpoint, String>,
    start_timeout: Duration,
    longest_backoff: Duration,
    state: Mutex<State>,
    turns: Turns,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    era: Option<Era>,
    /// Why the last start failed, and when to try again.
    failure: Option<(Fault, Instant)>,
    backoff: Duration,
}

struct Connection {
    session: Session,
    /// What this very process says of its tools, which may be newer than what the skills were built from.
    listing: RwLock<Arc<Listing>>,
}

impl Connection {
    fn listing(&self) -> Arc<Listing> {
        self.listing.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl McpServer {
    /// Starts nothing yet. The wait between failed starts doubles up to `longest_backoff`.
    pub fn new(server: &Server, longest_backoff: Duration) -> Self {
        Self {
            digest: server.digest(),
            endpoint: server.endpoint.clone(),
            start_timeout: server.start_timeout.0,
            longest_backoff,
            state: Mutex::default(),
            turns: Turns::default(),
        }
    }

    pub async fn list(&self) -> Timed<Arc<Listing>> {
        let list = |connection: Arc<Connection>, is_new: bool| async move {
            if !is_new {
                let listing = tools::list(&connection.session, LIST_TIMEOUT).await?;
                *connection.listing.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(listing);
            }
            Ok(connection.listing())
        };
        self.take_turn(true, list).await
    }

    pub async fn call(&self, tool: &str, params: &Value, skill: &Skill) -> Timed<Reply> {
        let call = |connection: Arc<Connection>, _| async move {
            let listing = connection.listing();
            match listing.tools.iter().find(|declared| declared.name == tool) {
                None if listing.is_complete => {
                    Err(Fault::new(Reason::Removed, format!("the server no longer lists `{tool}`")))
                }
                // It may have stopped being read-only.
                Some(declared) if declared.has_other_hints_than(&skill.contract.annotations) => {
                    Err(Fault::ours("its annotations have just changed, so it waits for the next listing"))
                }
                _ => tools::call(&connection.session, tool, params, skill).await,
            }
        };
        self.take_turn(skill.is_repeatable, call).await
    }

    pub async fn close(&self) {
        if let Some(connection) = self.state.lock().await.connection.take() {
            connection.session.close().await;
        }
    }

    /// One tool can block or crash a whole server. A request that may have suffered from another's is made again alone.
    async fn take_turn<T, F>(&self, is_repeatable: bool, request: impl Fn(Arc<Connection>, bool) -> F) -> Timed<T>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let (timed, was_disturbed) = self.attempt(self.turns.take(!is_repeatable).await, &request).await;
        if !was_disturbed {
            return timed;
        }
        self.turns.serve_one_at_a_time();
        self.attempt(self.turns.take(true).await, &request).await.0
    }

    async fn attempt<T, F>(&self, turn: Turn<'_>, request: &impl Fn(Arc<Connection>, bool) -> F) -> (Timed<T>, bool)
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let (connection, is_new) = match self.connection().await {
            Ok(found) => found,
            Err(fault) => return (Timed { result: Err(fault), latency: Duration::ZERO }, false),
        };
        let timed = Timed::of(request(connection.clone(), is_new)).await;
        let session = &connection.session;
        let was_disturbed = match timed.result.as_ref().map_err(|fault| fault.reason) {
            Err(Reason::Timeout) if session.is_responsive().await => turn.may_have_queued(),
            Err(Reason::Timeout) => {
                session.close().await;
                turn.had_company()
            }
            Err(Reason::TooLarge) => turn.had_company(),
            Err(_) if session.is_closed() => turn.had_company(),
            _ => {
                turn.note_answer();
                false
            }
        };
        (timed, was_disturbed)
    }

    /// The live connection, and whether it was made just now.
    async fn connection(&self) -> Result<(Arc<Connection>, bool), Fault> {
        let mut state = self.state.lock().await;
        if let Some(connection) = &state.connection {
            if !connection.session.is_closed() {
                return Ok((connection.clone(), false));
            }
            connection.session.close().await;
            state.connection = None;
        }
        if let Some((fault, _)) = state.failure.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Err(fault.clone());
        }
        match self.connect(state.era).await {
            Ok((connection, era)) => {
                let connection = Arc::new(connection);
                *state = State { connection: Some(connection.clone()), era: Some(era), ..State::default() };
                Ok((connection, true))
            }
            Err(fault) => {
                // Whatever kept it from starting, no parameters did.
                let fault = if fault.blame == Blame::Monitor { fault } else { fault.blaming(Blame::Skill) };
                state.backoff = (2 * state.backoff).max(FIRST_BACKOFF).min(self.longest_backoff);
                state.failure = Some((
                    fault.clone(),
                    Instant::now()
                        + fault.retry_after.unwrap_or_default().min(Duration::from_secs(3600)).max(state.backoff),
                ));
                Err(fault)
            }
        }
    }

    async fn connect(&self, remembered: Option<Era>) -> Result<(Connection, Era), Fault> {
        let (error, has_ended) = match self.connect_as(remembered).await {
            Ok(connected) => return Ok(connected),
            Err(failed) => failed,
        };
        let other_era = match (remembered, &error) {
            // Upgraded since.
            (Some(Era::Handshake), RpcError::Refused { .. }) => None,
            // Some older servers exit at the first word they do not know.
            (None | Some(Era::Modern), RpcError::Failed(_)) if has_ended => Some(Era::Handshake),
            _ => return Err(tools::fault_of(error, "the handshake")),
        };
        self.connect_as(other_era).await.map_err(|(error, _)| tools::fault_of(error, "the handshake"))
    }

    /// An error comes with whether the server ended by itself.
    async fn connect_as(&self, era: Option<Era>) -> Result<(Connection, Era), (RpcError, bool)> {
        let endpoint = self.endpoint.as_ref().map_err(Fault::ours);
        let session = endpoint.and_then(Session::open).map_err(|fault| (fault.into(), false))?;
        let start = async {
            let era = session.greet(era).await?;
            Ok((tools::list(&session, self.start_timeout).await?, era))
        };
        let started = tokio::time::timeout(self.start_timeout, start).await;
        if let Ok(Ok((listing, era))) = started {
            return Ok((Connection { session, listing: RwLock::new(Arc::new(listing)) }, era));
        }
        let has_ended = session.is_closed();
        let last_words = session.close().await;
        let error = started.ok().and_then(Result::err).unwrap_or_else(|| {
            let summary = format!("the server did not start within {}", text::duration(self.start_timeout));
            Fault::new(Reason::Timeout, summary).with_evidence_of(last_words).into()
        });
        Err((error, has_ended))
    }
}
