//! Runs a workflow as one tool call.
//!
//! The run has a task of its own, so that its cleanup outlasts a caller who cancels. It hands each
//! step that is an MCP tool back to the call, which sends it in the caller's own session.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::definition::only_reads;
use super::params::{add_credentials, credentials, drop_undeclared, why_unsafe};
use super::raw;
use super::send::send;
use crate::check::tool_result::{ResultRequirements, reply_from_result};
use crate::check::{Fault, Reply};
use crate::gateway::caller::Caller;
use crate::gateway::upstream::{UpstreamCall, Upstreams};
use crate::model::workflow::WorkflowStep;
use crate::model::{Call, Skill};
use crate::probe::{Prober, StepSender, fault_of};
use crate::wire::Reason;

/// Where the steps of a workflow that are MCP tools go: into the caller's own sessions.
#[derive(Clone, Copy)]
pub(crate) struct McpSession<'a> {
    pub upstreams: &'a Upstreams,
    pub caller: &'a Caller,
}

/// A step that the run has handed back.
struct McpStep {
    skill: Skill,
    params: Value,
    timeout: Duration,
    reply: oneshot::Sender<Result<Reply, Fault>>,
}

/// Runs the workflow of `skill`. Its reply is an object with the output of each step.
pub(super) async fn call(
    prober: &Prober,
    skill: &Arc<Skill>,
    steps: &[Option<Arc<Skill>>],
    params: Value,
    timeout: Duration,
    session: McpSession<'_>,
) -> Result<Reply, Fault> {
    for step in steps.iter().flatten() {
        if let Some(why) = step.call.as_ref().and_then(why_unsafe) {
            let summary = format!("it is not run, because of `{}`: {why}", step.plan.id);
            return Err(Fault::inconclusive(summary).unsent());
        }
    }
    let mut prober = prober.clone();
    prober.stop = prober.stop.child_token();
    let _stop_when_dropped = prober.stop.clone().drop_guard();
    let (to_caller, mut handed_back) = mpsc::channel(1);
    let sender = CallerSteps {
        prober,
        to_caller,
        timeout,
    };
    let (skill, steps) = (skill.clone(), steps.to_vec());
    let run = tokio::spawn(async move {
        let workflow = skill.workflow.as_deref()?;
        let prober = &sender.prober;
        let running = prober.call_workflow(&skill, workflow, &steps, &params, &sender);
        Some(running.await)
    });
    while let Some(step) = handed_back.recv().await {
        let reply = session.call(&step).await;
        let _ = step.reply.send(reply);
    }
    let Ok(Some(outputs)) = run.await else {
        return Err(Fault::inconclusive("the workflow was broken off"));
    };
    Ok(Reply {
        claims_json: true,
        ..outputs?.to_string().into_bytes().into()
    })
}

impl McpSession<'_> {
    async fn call(self, step: &McpStep) -> Result<Reply, Fault> {
        let skill = &step.skill;
        let Some(Call::Mcp { server, tool }) = &skill.call else {
            return Err(Fault::inconclusive("it is not an MCP tool").unsent());
        };
        let params = raw::boxed(json!({"name": tool, "arguments": step.params}).to_string());
        let call = UpstreamCall {
            server,
            tool,
            params: &params,
            arguments: None,
            input_schema: skill.contract.input.as_ref().map(|schema| &schema.json),
            is_wrapped: false,
            is_repeatable: only_reads(skill),
            timeout: step.timeout,
            max_bytes: skill.max_reply_bytes,
        };
        let result = self.upstreams.call_tool(self.caller, call).await;
        let result = result.map_err(|error| fault_of(error, "the call"))?;
        let requirements = ResultRequirements {
            has_output_schema: false,
            allows_any_structure: true,
        };
        reply_from_result(&result, requirements)
    }
}

/// Sends the steps of one run.
struct CallerSteps {
    prober: Prober,
    to_caller: mpsc::Sender<McpStep>,
    timeout: Duration,
}

impl StepSender for CallerSteps {
    fn send<'a>(
        &'a self,
        step: &'a WorkflowStep,
        skill: &'a Skill,
        params: &'a Value,
    ) -> BoxFuture<'a, Result<Reply, Fault>> {
        Box::pin(self.send_step(step, skill, params.clone()))
    }
}

impl CallerSteps {
    async fn send_step(
        &self,
        step: &WorkflowStep,
        skill: &Skill,
        mut params: Value,
    ) -> Result<Reply, Fault> {
        // An `input` that is one reference leaves even the names to the model.
        if let Value::Object(fields) = &mut params
            && !step.params_without_references().is_object()
        {
            drop_undeclared(skill, fields);
            add_credentials(fields, credentials(skill, &self.prober.redactor));
        }
        let timeout = step.timeout.unwrap_or(self.timeout.max(skill.timeout));
        // Once the caller has gone, a cleanup goes to the server as a probe's does.
        if matches!(skill.call, Some(Call::Mcp { .. }))
            && let Ok(slot) = self.to_caller.reserve().await
        {
            let (reply, replied) = oneshot::channel();
            slot.send(McpStep {
                skill: skill.clone(),
                params,
                timeout,
                reply,
            });
            let cancelled = |_| Fault::new(Reason::Error, "the caller cancelled it");
            return replied.await.map_err(cancelled)?;
        }
        send(&self.prober, skill, &params, timeout).await
    }
}
