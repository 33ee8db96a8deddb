//! The [`Prober`], which holds what all probes share, and the course of one probe: call each case,
//! judge each reply, and sum them up. It keeps no state about any one skill.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;

use super::attempt::Attempt;
use super::budget::CallBudget;
use super::connectivity::{ConnectivityCheck, NetworkPath};
use super::dispatch::Dispatcher;
use super::documents::DocumentCache;
use super::evaluate::Judgement;
use super::kept::KeptParams;
use super::learned::SharedLearnedState;
use super::mcp::SupervisedMcpServer;
use super::observe::observe_failed_search;
use super::params::KnownValues;
use super::siblings::SiblingSkills;
use crate::check::{Fault, HashKey, PassedCheck, Redactor, ReplyHistory};
use crate::drift::PinnedSkill;
use crate::model::{Call, CommandCall, Hold, HttpCall, Observation, ProbeDetail, Skill, Verdict};
use crate::transport::functions::FunctionLink;
use crate::transport::http::{self, HttpClient, HttpRequest};
use crate::transport::{ReplyLimits, command};
use crate::wire::Reason;

/// A probe to make.
#[derive(Clone, Copy)]
pub(crate) struct ProbeRequest<'a> {
    pub skill: &'a Skill,
    /// The skills of the same source, whose replies may supply parameters.
    pub siblings: Option<&'a Arc<SiblingSkills>>,
    /// The skill's entry in the lock file, to which its outputs are held.
    pub pin: Option<&'a PinnedSkill>,
    /// Someone asked for the probe and will read the result, so it gets a [`ProbeDetail`].
    pub is_on_demand: bool,
}

/// Makes probes. Clones share their connections, servers and budget.
#[derive(Clone)]
pub(crate) struct Prober {
    pub redactor: Arc<Redactor>,
    /// Keys the hashes that baselines store in place of values.
    pub hash_key: HashKey,
    pub http: HttpClient,
    /// `Err` says why there is no connection.
    pub nats: Result<async_nats::Client, String>,
    /// The connection to announced functions, if a source lists them.
    pub functions: Option<Arc<FunctionLink>>,
    /// The MCP servers, by the name of their source.
    pub servers: HashMap<String, Arc<SupervisedMcpServer>>,
    pub documents: Arc<DocumentCache>,
    pub connectivity: Arc<ConnectivityCheck>,
    /// Once it is cancelled, workflows go straight to their cleanup.
    pub stop: CancellationToken,
    /// Each running workflow holds this for reading. It is taken for writing to close a server that
    /// a reload has replaced, so that no workflow loses its server before its cleanup.
    pub servers_in_use: Arc<RwLock<()>>,
    pub budget: Arc<CallBudget>,
}

impl Prober {
    /// A prober that knows no secrets, MCP servers or NATS connection yet.
    pub(crate) fn new(budget: CallBudget) -> Self {
        let http = HttpClient::default();
        Self {
            redactor: http.redactor.clone(),
            hash_key: HashKey::default(),
            http,
            nats: Err("NATS is not set up".into()),
            functions: None,
            servers: HashMap::new(),
            documents: Arc::default(),
            connectivity: Arc::default(),
            stop: CancellationToken::new(),
            servers_in_use: Arc::default(),
            budget: Arc::new(budget),
        }
    }

    /// A clone that knows other secrets. It keeps the connections, tokens and count of calls.
    #[must_use]
    pub(crate) fn with_redactor(&self, redactor: &Redactor) -> Self {
        let redactor = Arc::new(redactor.sharing_tokens_with(&self.redactor));
        Self {
            http: self.http.with_redactor(redactor.clone()),
            redactor,
            ..self.clone()
        }
    }

    /// A clone that calls NATS services over another connection.
    #[must_use]
    pub(crate) fn with_nats(&self, nats: Result<async_nats::Client, String>) -> Self {
        Self {
            nats,
            ..self.clone()
        }
    }

    /// Sends calls over this prober's connections and servers.
    pub(crate) fn dispatcher(&self) -> Dispatcher<'_> {
        Dispatcher {
            http: &self.http,
            nats: &self.nats,
            functions: self.functions.as_deref(),
            mcp_servers: &self.servers,
        }
    }

    /// The MCP server of the source `name`.
    pub(crate) fn server(&self, name: &str) -> Result<&SupervisedMcpServer, Fault> {
        self.dispatcher().mcp_server(name)
    }

    /// Calls the skill once for each of its cases, until one fails, and updates what is `learned`
    /// about it. A skill that is on hold is not called.
    pub(crate) async fn probe(
        &self,
        request: ProbeRequest<'_>,
        learned: &SharedLearnedState,
    ) -> Observation {
        let skill = request.skill;
        if let Some(hold) = hold_in_force(skill, request.is_on_demand) {
            return observe_hold(skill, hold);
        }
        let profile = learned.lock().reply_profile(skill, request.pin);
        let mut attempts = Vec::with_capacity(skill.cases.len());
        let mut judgement: Judgement = Ok(PassedCheck::default());
        let mut permit = None;
        for case in skill.cases.iter() {
            // Other skills' large replies must not wait for this skill's next call.
            drop(permit.take());
            let attempt = if let Some(params) = &case.params {
                let (attempt, new_permit) = self
                    .attempt_case(skill, params.clone(), case.status, profile.history)
                    .await;
                permit = new_permit;
                attempt
            } else {
                match Box::pin(self.attempt_generated(request, learned, profile.history)).await {
                    Ok(attempt) => attempt,
                    Err(hold) => {
                        let was_not_found = learned.lock().generated.get().was_not_found;
                        return observe_failed_search(hold, was_not_found);
                    }
                }
            };
            let judged = self
                .judge(skill, case, &attempt, profile.nulls.as_ref())
                .await;
            attempts.push(attempt);
            // The first remark is kept, unless a later case fails.
            if judged.is_err() || matches!(judgement, Ok(PassedCheck { note: None })) {
                judgement = judged;
            }
            if judgement.is_err() {
                break;
            }
        }
        if let Some(siblings) = request.siblings {
            siblings.record_probe(judgement.is_ok());
            if judgement.is_ok() && skill.cases[0].gives_output() {
                self.overhear(skill, siblings, &attempts[0]);
            }
        }
        let mut observation = self.conclude(request, attempts, judgement, learned).await;
        drop(permit);
        let path = match skill.call {
            Some(Call::Http(_)) => NetworkPath::Direct,
            _ => NetworkPath::Relayed,
        };
        self.discount_network_outage(&mut observation, path).await;
        observation
    }

    /// Makes the attempt for a case that has no parameters of its own. Those in a pin take the
    /// place of those that were learned, so that the output can be compared with the pinned one.
    async fn attempt_generated(
        &self,
        request: ProbeRequest<'_>,
        learned: &SharedLearnedState,
        history: ReplyHistory,
    ) -> Result<Attempt, Hold> {
        let mut generated = learned.lock().generated.get().into_owned();
        if let Some(pinned) = request.pin.and_then(PinnedSkill::generated_params) {
            generated.params = KeptParams::Known(pinned.clone());
            generated.is_pinned = true;
        }
        let attempt = generated
            .attempt(
                self,
                request.skill,
                request.siblings.map(Arc::as_ref),
                history,
            )
            .await;
        learned.lock().set_generated(request.skill, generated);
        attempt
    }

    pub(super) fn remove_secrets(&self, values: &mut KnownValues) {
        values.retain(|value| !self.redactor.finds_secret_in(value));
    }

    /// Downloads a source's list of skills. It counts against no budget.
    pub(crate) async fn fetch_list(
        &self,
        call: &HttpCall,
        limits: ReplyLimits,
    ) -> Result<Vec<u8>, Fault> {
        let request = HttpRequest::from_call(call, &Value::Null, true)?;
        Ok(http::call(&self.http, request, limits).await?.body)
    }

    /// Runs the command that prints a source's list of skills. It counts against no budget.
    pub(crate) async fn run_list_command(
        &self,
        call: &CommandCall,
        limits: ReplyLimits,
    ) -> Result<Vec<u8>, Fault> {
        Ok(command::call(call, &json!({}), limits).await?.body)
    }

    /// Ends every MCP server's process or session in good order.
    pub(crate) async fn close(&self) {
        join_all(self.servers.values().map(|server| server.close())).await;
        self.http.finish_renewals().await;
    }
}

/// Why the skill is not to be called, if it is not. A draft is called only when someone asks.
pub(super) fn hold_in_force(skill: &Skill, is_demanded: bool) -> Option<&Hold> {
    let hold = skill.plan.hold.as_ref()?;
    if hold.reason == Reason::Draft && is_demanded {
        return None;
    }
    Some(hold)
}

fn observe_hold(skill: &Skill, hold: &Hold) -> Observation {
    let detail = ProbeDetail {
        fingerprint: skill.contract.fingerprint.clone(),
        ..ProbeDetail::default()
    };
    Observation {
        detail: Some(Box::new(detail)),
        ..Verdict::from(hold.clone()).into()
    }
}
