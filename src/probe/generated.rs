//! Chooses the parameters for a skill that was given none: finds some that work, keeps them, and
//! replaces them when the record that they name is gone.
//!
//! Parameters that have never worked must never make a skill fail. Nor may new parameters hide the
//! failure of a skill that is broken.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::attempt::Attempt;
use super::kept::KeptParams;
use super::leads::{Leads, SearchContext};
use super::offload::offload;
use super::params::KnownValues;
use super::prober::Prober;
use super::search::{DataQuality, ParamSearch, candidates};
use super::siblings::SiblingSkills;
use crate::check::{Blame, Fault, ReplyHistory};
use crate::model::schema::type_of;
use crate::model::{Hold, Skill};
use crate::text::short_hash;
use crate::wire::Reason;

/// While parameters that used to work keep missing, others are sought once in this many probes.
const SEARCH_EVERY_MISSES: u32 = 10;
/// An empty result counts as a miss only this many times, which allows for four searches. After
/// that it is taken to be the normal answer.
const MAX_EMPTY_MISSES: u32 = SEARCH_EVERY_MISSES + 2;
/// A search among failures that take this long would hold up the verdict on an outage.
const SLOW_FAILURE: Duration = Duration::from_millis(500);

/// The parameters that were found for a skill, and how they have fared. Stored as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GeneratedParams {
    pub params: KeptParams,
    /// They are a pin's, so no better ones are sought.
    #[serde(skip)]
    pub(super) is_pinned: bool,
    /// They could not have been made up without some reply.
    #[serde(skip)]
    is_from_reply: bool,
    /// The siblings that happened to return their values, and are called to find them again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    suppliers: Vec<String>,
    /// For parameters that were not stored: enough of their hash to tell others from them, and too
    /// little to work them out.
    #[serde(rename = "withheld", skip_serializing_if = "Option::is_none")]
    withheld_hash: Option<u32>,
    /// Parameters to try first, with no claim that they work.
    #[serde(skip)]
    pub preferred: Option<Value>,
    /// The [`shape_hash`] of the reply that they got.
    #[serde(rename = "look")]
    reply_shape: u32,
    /// The names of the parameters whose values a sibling had listed.
    #[serde(rename = "listed", skip_serializing_if = "Vec::is_empty")]
    listed_names: Vec<String>,
    /// They gave data, and not only an empty result.
    had_data: bool,
    /// They have just replaced others that named a different record, so what was learned from that
    /// record's replies does not apply.
    #[serde(skip)]
    pub(super) names_another_record: bool,
    /// The last search ended with the answer "not found".
    #[serde(skip)]
    pub(super) was_not_found: bool,
    /// The number of probes in a row in which no parameters worked.
    misses: u32,
}

/// A probe in which the parameters that used to work did not.
struct Miss {
    attempt: Attempt,
    started_at: Instant,
    /// They gave an empty result where they used to give data. Otherwise they were refused.
    has_become_empty: bool,
}

impl GeneratedParams {
    fn from_attempt(attempt: &Attempt, known_values: &KnownValues, made_up: &[Value]) -> Self {
        Self {
            params: KeptParams::Known(attempt.params.clone()),
            is_from_reply: !made_up.contains(&attempt.params),
            reply_shape: shape_hash(attempt),
            had_data: attempt.has_data(),
            listed_names: known_values.known_among(&attempt.params),
            ..Self::default()
        }
    }

    /// Whether any value came from a sibling's reply, and so must not be stored.
    pub(super) fn has_listed_values(&self) -> bool {
        self.is_from_reply || !self.listed_names.is_empty()
    }

    /// Replaces the parameters with a marker that some have worked, so that this can be stored.
    pub(super) fn withhold(&mut self) {
        if let KeptParams::Known(params) = &self.params
            && params.as_object().is_some_and(|params| !params.is_empty())
        {
            self.withheld_hash = Some(partial_hash(params));
            self.params = KeptParams::Withheld;
        }
    }

    /// Calls the skill with the known parameters, or searches for some. Gives the attempt by which
    /// the skill is to be judged, or a hold if the user has to supply parameters.
    pub(super) async fn attempt(
        &mut self,
        prober: &Prober,
        skill: &Skill,
        siblings: Option<&SiblingSkills>,
        history: ReplyHistory,
    ) -> Result<Attempt, Hold> {
        let context = SearchContext {
            prober,
            skill,
            siblings,
            history,
        };
        let known = match &self.params {
            KeptParams::Known(params) => if_valid(skill, Some(params.clone())).await,
            _ => None,
        };
        let is_pinned = std::mem::take(&mut self.is_pinned);
        let result = match known {
            Some(known) => match self.attempt_known(context, known).await {
                Ok(attempt) if !is_pinned => Ok(self.improve(context, attempt).await),
                result => result,
            },
            // Searches are boxed, so that a probe with known parameters does not pay for their size.
            None => Box::pin(self.find(context)).await,
        };
        if let Some(siblings) = siblings {
            match result.as_ref().map(Attempt::quality) {
                Ok(DataQuality::Real) => siblings.board().end_search(&skill.plan.id),
                _ if is_pinned || !skill.takes_params() => {
                    siblings.board().end_search(&skill.plan.id)
                }
                quality => siblings.with_progress(skill, |progress| {
                    progress.may_improve = !matches!(quality, Ok(DataQuality::Failed));
                    progress.is_in_round = false;
                }),
            }
        }
        result
    }

    /// Whether a command should probe the skill again, because its siblings' replies have given
    /// parameters that it has not been tried with. If so, that probe tries them.
    pub(crate) async fn join_round(
        &self,
        prober: &Prober,
        skill: &Skill,
        siblings: &SiblingSkills,
    ) -> bool {
        let context = SearchContext {
            prober,
            skill,
            siblings: Some(siblings),
            history: ReplyHistory::default(),
        };
        let may_improve = (siblings.board().searches.get(&skill.plan.id)).map(|it| it.may_improve);
        if may_improve != Some(true) {
            return false;
        }
        let leads = context.leads(&self.suppliers).await;
        let has_untried = !context.untried(&leads).is_empty();
        siblings.with_progress(skill, |it| it.is_in_round = has_untried);
        has_untried
    }

    /// Gives an attempt that returned real data in place of one that only answered, if untried
    /// parameters do so.
    async fn improve(&mut self, context: SearchContext<'_>, attempt: Attempt) -> Attempt {
        let skill = context.skill;
        let is_weak = matches!(
            attempt.quality(),
            DataQuality::Empty | DataQuality::Doubtful
        );
        let Some(siblings) = context.siblings.filter(|_| is_weak && self.misses == 0) else {
            return attempt;
        };
        let is_command = siblings.board().round.is_some();
        let is_due = skill.takes_params()
            && siblings.with_progress(skill, |progress| {
                let is_looking = progress.is_looking();
                progress.idle_probes = progress.idle_probes.wrapping_add(1);
                progress.mark_tried(&attempt.params);
                progress.is_in_round || (is_looking && !is_command)
            });
        if !is_due {
            return attempt;
        }
        Box::pin(self.try_for_better(context, attempt)).await
    }

    async fn try_for_better(&mut self, context: SearchContext<'_>, attempt: Attempt) -> Attempt {
        let SearchContext { prober, skill, .. } = context;
        let quality = attempt.quality();
        let leads = context.leads(&self.suppliers).await;
        let mut search = ParamSearch::new(prober, skill, ReplyHistory::default());
        search.limit(context.tries_per_probe(), 0);
        search.try_each(context.untried(&leads)).await;
        context.mark_tried(&search);
        match search.into_best().filter(|it| it.quality() > quality) {
            Some(better) => {
                *self = Self::from_leads(context, &better, &leads).await;
                self.names_another_record = true;
                better
            }
            None => attempt,
        }
    }

    async fn from_leads(context: SearchContext<'_>, attempt: &Attempt, leads: &Leads) -> Self {
        let mut found = Self::from_attempt(attempt, &leads.all, &leads.made_up);
        if found.is_from_reply && leads.overheard.count() > 0 {
            let supplied = candidates(context.skill, &leads.supplied).await;
            if !supplied.contains(&attempt.params) {
                found.suppliers = leads.overheard.skills_holding(&attempt.params);
                found.suppliers.truncate(3);
            }
        }
        found
    }

    /// Searches for parameters when none are known, or the known ones were withheld or are invalid.
    async fn find(&mut self, context: SearchContext<'_>) -> Result<Attempt, Hold> {
        let SearchContext { prober, skill, .. } = context;
        let mut search = ParamSearch::new(prober, skill, context.history);
        let preferred = if_valid(skill, self.preferred.take()).await;
        search.try_each(preferred).await;
        let is_withheld = self.params == KeptParams::Withheld;
        let is_full_search =
            self.misses == 0 || (is_withheld && self.misses % SEARCH_EVERY_MISSES == 2);
        let mut leads = Leads::default();
        if is_full_search {
            leads.made_up = candidates(skill, &prober.configured_values(context.siblings)).await;
            search.try_each(leads.made_up.first().cloned()).await;
        }
        let is_withheld_set = |params: &Value| self.withheld_hash == Some(partial_hash(params));
        // Siblings are called only when the schema alone was not enough.
        if !search.is_conclusive() {
            leads = context.leads(&self.suppliers).await;
            leads.candidates.sort_by_key(|it| !is_withheld_set(it));
            search.known_values = leads.all.clone();
            if is_full_search {
                search
                    .try_informed(leads.candidates.clone(), &leads.made_up)
                    .await;
            } else {
                // After one full search, one try in each probe keeps the cost as announced.
                let mut tries = context.untried(&leads);
                search.limit(context.tries_per_probe(), usize::from(!tries.is_empty()));
                tries.splice(
                    ..0,
                    leads
                        .candidates
                        .iter()
                        .find(|it| is_withheld_set(it))
                        .cloned(),
                );
                if tries.is_empty() {
                    let next = self.misses as usize % leads.candidates.len().max(1);
                    tries.extend(leads.candidates.get(next).cloned());
                }
                search.try_each(tries).await;
            }
        }
        context.mark_tried(&search);
        // Values that were only overheard may not have been heard again since a restart.
        let is_lost =
            is_withheld && !self.suppliers.is_empty() && !search.tried().any(is_withheld_set);
        let best = search.into_best();
        if is_lost && best.as_ref().is_some_and(was_refused) {
            self.misses = self.misses.saturating_add(1);
            return Err(context.ask_for_params(best.as_ref()));
        }
        self.conclude_search(context, best, &leads).await
    }

    /// Keeps the parameters of a search's best attempt if they worked. If they did not, decides
    /// whether that counts against the skill.
    async fn conclude_search(
        &mut self,
        context: SearchContext<'_>,
        best: Option<Attempt>,
        leads: &Leads,
    ) -> Result<Attempt, Hold> {
        let SearchContext { prober, skill, .. } = context;
        let Some(best) = best else {
            self.misses = self.misses.saturating_add(1);
            return Err(context.ask_for_params(None));
        };
        if best.is_ok() {
            let names_another_record = self
                .withheld_hash
                .is_some_and(|hash| hash != partial_hash(&best.params));
            let earlier_suppliers = std::mem::take(&mut self.suppliers);
            *self = Self::from_leads(context, &best, leads).await;
            if self.suppliers.is_empty() {
                self.suppliers = earlier_suppliers;
            }
            self.names_another_record = names_another_record;
            return Ok(best);
        }
        self.was_not_found = best.fault().is_some_and(Fault::is_not_found);
        let has_worked = self.params != KeptParams::None;
        // If the same credentials work for the siblings, it is the parameters that are forbidden.
        let is_about_params = was_forbidden(&best)
            && !has_worked
            && prober.do_siblings_work(skill, context.siblings).await;
        if best.fails_for_any_params() && !is_about_params {
            return Ok(best);
        }
        self.misses = self.misses.saturating_add(1);
        if has_worked {
            Ok(best)
        } else {
            Err(context.ask_for_params(Some(&best)))
        }
    }

    /// Calls the skill with parameters that have worked, and now and then seeks others if they
    /// miss.
    async fn attempt_known(
        &mut self,
        context: SearchContext<'_>,
        known: Value,
    ) -> Result<Attempt, Hold> {
        let started_at = Instant::now();
        let attempt = context.attempt(known).await;
        // A skill that searches does not refuse a record that is gone, but finds nothing.
        let has_become_empty = attempt.is_ok()
            && !attempt.has_data()
            && self.had_data
            && self.misses < MAX_EMPTY_MISSES;
        if attempt.is_ok() && !has_become_empty {
            self.had_data = attempt.has_data();
        }
        self.misses = if was_refused(&attempt) || has_become_empty {
            self.misses.saturating_add(1)
        } else {
            0
        };
        if !self.is_search_due(&attempt) || !attempt.has_params() {
            return Ok(attempt);
        }
        let miss = Miss {
            attempt,
            started_at,
            has_become_empty,
        };
        Box::pin(self.replace(context, miss)).await
    }

    /// A search is due at each of the first three misses, and then at intervals. After a slow failure
    /// that is not plainly about the parameters, it is due only at intervals.
    fn is_search_due(&self, attempt: &Attempt) -> bool {
        let blames_params = attempt.fault().is_some_and(|it| it.blame == Blame::Caller);
        if blames_params || attempt.timed.latency < SLOW_FAILURE {
            self.misses % SEARCH_EVERY_MISSES == 1 || matches!(self.misses, 2 | 3)
        } else {
            self.misses > 0 && self.misses.is_multiple_of(SEARCH_EVERY_MISSES)
        }
    }

    /// Seeks other parameters, as the record that the known ones name may simply be gone. Unless
    /// that is shown, the miss stands.
    async fn replace(&mut self, context: SearchContext<'_>, miss: Miss) -> Result<Attempt, Hold> {
        let SearchContext { prober, skill, .. } = context;
        let known = &miss.attempt.params;
        // Only listings from after the miss can show what exists now.
        let known_values = prober
            .gather_known_values(
                skill,
                context.siblings,
                &self.suppliers,
                miss.started_at.elapsed(),
            )
            .await;
        let mut others = candidates(skill, &known_values).await;
        others.retain(|params| params != known);
        let mut search = ParamSearch::new(prober, skill, ReplyHistory::default());
        let made_up = candidates(skill, &KnownValues::default()).await;
        search.try_informed(others, &made_up).await;

        let is_not_found = miss.attempt.fault().is_some_and(Fault::is_not_found);
        let is_convincing = |other: &Attempt| {
            if other.has_data() {
                // A broken skill may still turn junk down politely, so parameters that no sibling
                // listed must get an answer like the old one.
                shape_hash(other) == self.reply_shape || !made_up.contains(&other.params)
            } else {
                other.is_ok() && is_not_found && !known_values.known_among(&other.params).is_empty()
            }
        };
        if let Some(other) = search.into_best().filter(is_convincing) {
            // If the old ones work again, the skill is flaky, and new ones must not hide that.
            let retry = context.attempt(known.clone()).await;
            let misses_again = was_refused(&retry) || (miss.has_become_empty && !retry.has_data());
            if !misses_again {
                return Ok(miss.attempt);
            }
            *self = Self {
                suppliers: std::mem::take(&mut self.suppliers),
                ..Self::from_attempt(&other, &known_values, &made_up)
            };
            self.names_another_record = miss.has_become_empty || is_not_found;
            return Ok(other);
        }
        // The skill is right not to find a record that its siblings have stopped listing, or to find
        // nothing in one that has been emptied.
        let says_empty = |fault: &Fault| fault.is_about_empty_record(known);
        let is_emptied = self.has_listed_values() && miss.attempt.fault().is_some_and(says_empty);
        if is_emptied || (is_not_found && self.is_delisted(context, known, &known_values)) {
            *self = Self {
                names_another_record: true,
                ..Self::default()
            };
            return Err(context.ask_for_params(Some(&miss.attempt)));
        }
        Ok(miss.attempt)
    }

    /// Whether the siblings answered, and left out a value of `known` that they had listed before.
    fn is_delisted(
        &self,
        context: SearchContext<'_>,
        known: &Value,
        known_values: &KnownValues,
    ) -> bool {
        let still_listed = known_values.known_among(known);
        let is_missing = |name| !still_listed.contains(name);
        known_values.count() > context.prober.configured_values(context.siblings).count()
            && self.listed_names.iter().any(is_missing)
    }
}

/// Eight bits of the parameters' hash.
fn partial_hash(params: &Value) -> u32 {
    short_hash(&params.to_string()) >> 24
}

/// A coarse hash of what a reply looks like: of the first word of a text, the field names of an
/// object, or else the type.
fn shape_hash(attempt: &Attempt) -> u32 {
    let data = match attempt.output() {
        Some(output) => output.data(),
        None => Cow::Owned(Value::Null),
    };
    let shape = match &*data {
        Value::String(text) => text
            .split(|c: char| !c.is_alphabetic())
            .find(|word| !word.is_empty())
            .unwrap_or_default()
            .to_owned(),
        Value::Object(fields) => fields.keys().map(String::as_str).collect(),
        other => type_of(other).to_owned(),
    };
    short_hash(&shape)
}

/// Whether the skill said no or crashed, either of which bad parameters can cause.
fn was_refused(attempt: &Attempt) -> bool {
    attempt
        .fault()
        .is_some_and(|fault| fault.blame.is_refusal() || fault.blame == Blame::Crash)
}

/// Whether an HTTP API denied access to made-up parameters, perhaps only because they name a record
/// that is not ours to see.
fn was_forbidden(attempt: &Attempt) -> bool {
    attempt.fault().is_some_and(|it| it.reason == Reason::Auth)
        && attempt.has_params()
        && matches!(attempt.http_status, Some(400..500))
}

/// Gives the parameters back if they are an object that the skill's input schema accepts.
async fn if_valid(skill: &Skill, params: Option<Value>) -> Option<Value> {
    let params = params.filter(Value::is_object)?;
    let Some(schema) = skill.contract.input.clone() else {
        return Some(params);
    };
    let is_quick = schema.is_quick_for(params.to_string().len());
    let validate = move || schema.accepts(&params).then_some(params);
    if is_quick {
        validate()
    } else {
        offload(&skill.plan.id, validate).await.ok()?
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn kept_parameters_have_their_stored_form() {
        let known = KeptParams::Known(json!({"id": 1}));
        for (stored, kept) in [
            (json!(null), KeptParams::None),
            (json!(false), KeptParams::Withheld),
            (json!({"id": 1}), known),
        ] {
            let generated: GeneratedParams =
                serde_json::from_value(json!({"params": stored})).unwrap();
            assert_eq!(generated.params, kept);
            assert_eq!(json!(generated)["params"], stored);
        }
    }
}
