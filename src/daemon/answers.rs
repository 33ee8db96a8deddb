//! Answers to commands and to the HTTP API.

use std::sync::Arc;

use chrono::DateTime;
use tokio::sync::oneshot;

use super::catalog::Work;
use super::control::{Answer, DaemonReport, Overview, Query, Request, SkillReport};
use super::core::Core;
use crate::registry::select;
use crate::spec::{Cadence, Plan, Skill};
use crate::store::History;
use crate::text;

impl Core {
    pub fn answer(&mut self, (request, reply): Query) {
        let refusal = match request {
            Request::Ping => return drop(reply.send(Answer::Pong)),
            Request::Overview => return drop(reply.send(Answer::Overview(self.overview()))),
            Request::Skill(name) => match self.skill_report(&name) {
                Ok(report) => return self.add_history_and_send(report, reply),
                Err(why) => why,
            },
            Request::Probe(patterns) => match self.select(&patterns) {
                Ok(plans) => return self.demand(plans, reply),
                Err(why) => why,
            },
            Request::Accept(patterns) => match self.select(&patterns) {
                Ok(plans) => {
                    let done = self.accept(&plans);
                    self.carry_out_effects();
                    return drop(reply.send(Answer::Done(done)));
                }
                Err(why) => why,
            },
        };
        let _ = reply.send(Answer::Refused(refusal));
    }

    fn overview(&self) -> Overview {
        let ((nats, nats_trouble), (undelivered_mail, mail_trouble)) = (self.publisher.link(), self.outbox.backlog());
        let troubles = [
            nats_trouble.map(|trouble| format!("status may not be reaching routers: {trouble}")),
            mail_trouble.map(|trouble| format!("mail is not getting out: {trouble}")),
            self.store.trouble(),
            self.prober.connectivity.trouble(std::time::Duration::from_secs(90)),
        ];
        let daemon = DaemonReport {
            node: self.node.clone(),
            started: DateTime::from_timestamp_millis(self.started).unwrap_or_default(),
            nats,
            missed_probes: self.engine.missed_probes(),
            undelivered_mail,
            reports: self.inbox.lock().counts.clone(),
            troubles: troubles.into_iter().flatten().chain(self.troubles.values().cloned()).collect(),
        };
        Overview { skills: self.engine.records(self.clock.now()), daemon }
    }

    fn select(&self, patterns: &[String]) -> Result<Vec<Arc<Plan>>, String> {
        Ok(select(self.engine.published_plans().collect(), patterns)?.into_iter().cloned().collect())
    }

    fn skill_report(&self, name: &str) -> Result<SkillReport, String> {
        let Some(record) = self.engine.record(self.clock.now(), name) else {
            let matches = self.select(&[name.to_owned()])?;
            return Err(format!("name one skill, such as {}", matches.first().map_or("", |plan| &plan.id)));
        };
        let (about, metadata) = match self.catalog.work.get(name) {
            Some(Work::Skill(skill, _)) => (about(skill), skill.metadata.clone()),
            _ => Default::default(),
        };
        let redactor = &self.prober.redactor;
        let about = about.into_iter().map(|(label, fact)| (label.to_owned(), redactor.line(&fact, 300))).collect();
        let metadata = metadata.iter().map(|(key, value)| (key.clone(), redactor.value(value))).collect();
        Ok(SkillReport { record, about, metadata, history: History::default() })
    }

    fn add_history_and_send(&self, mut report: SkillReport, reply: oneshot::Sender<Answer>) {
        let path = self.store.path.clone();
        tokio::task::spawn_blocking(move || {
            match History::read(&path, &report.record.skill) {
                Ok(history) => report.history = history,
                Err(error) => tracing::warn!("cannot read the history: {error}"),
            }
            let _ = reply.send(Answer::Skill(Box::new(report)));
        });
    }

    fn demand(&mut self, plans: Vec<Arc<Plan>>, reply: oneshot::Sender<Answer>) {
        let mut results = Vec::new();
        for id in plans.iter().map(|plan| &plan.id) {
            let (sender, result) = oneshot::channel();
            self.engine.handle_demand(self.clock.now(), id);
            self.waiting.entry(id.clone()).or_default().push(sender);
            results.push(result);
        }
        tokio::spawn(async move {
            let results = futures_util::future::join_all(results).await;
            let _ = reply.send(Answer::Probe(results.into_iter().flatten().collect()));
        });
    }
}

fn about(skill: &Skill) -> Vec<(&'static str, String)> {
    let schedule = match &skill.plan.cadence {
        _ if skill.plan.hold.is_some() => "not probed".to_owned(),
        Cadence::Every(interval_ms) => format!("every {}", text::millis(*interval_ms as f64)),
        Cadence::Cron(calendar) => calendar.to_string(),
        Cadence::Sampled => "in random batches".to_owned(),
    };
    let facts = [
        ("about", skill.contract.description.clone().unwrap_or_default()),
        ("call", skill.call.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("schedule", schedule),
        ("owner", skill.owner.clone().unwrap_or_default()),
        ("tags", skill.tags.join(", ")),
        ("depends on", skill.depends_on.join(", ")),
        ("defined in", skill.place.to_string()),
    ];
    facts.into_iter().filter(|(_, fact)| !fact.is_empty()).collect()
}
