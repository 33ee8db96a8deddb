//! Finds parameters that work for a skill that was given none. A guess alone never makes a skill fail.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Attempt, Prober};
use crate::check::{self, Blame, Tone};
use crate::mock::{self, Clues};
use crate::spec::{Case, Hold, Schemas, Skill};
use crate::text::words;
use crate::wire::Reason;

/// While a guess that used to work is refused, others are tried at the first and third probe, and then at every so many.
const GUESS_AFRESH_EVERY: u32 = 10;
const MOST_LISTERS: usize = 8;
const TRIES_PER_LISTER: usize = 3;
const MOST_FOLDERS_OPENED: usize = 4;
const CLUES_KEEP: Duration = Duration::from_secs(3600);
const LISTING_WORDS: &[&str] = &["list", "ls", "index", "all", "available", "catalog", "browse", "tables", "graph"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guess {
    /// The parameters that worked last.
    pub params: Option<Value>,
    /// Probes in a row in which nothing worked.
    misses: u32,
}

/// Skills from one source. Those that list things know the names that the others need.
#[derive(Debug, Default)]
pub struct Family {
    listers: Vec<Arc<Skill>>,
    arguments: Vec<String>,
    clues: Mutex<Option<(Instant, Clues)>>,
}

impl Family {
    pub fn new<'a>(skills: impl IntoIterator<Item = &'a Arc<Skill>>, arguments: Vec<String>) -> Self {
        let required = |skill: &Skill| {
            skill.contract.input.as_ref().and_then(|schema| schema.json["required"].as_array()).map_or(0, Vec::len)
        };
        let lists = |skill: &Skill| {
            let name = words(skill.short_name());
            let is_plural = name.iter().any(|word| mock::singular(word) != *word);
            name.iter().any(|word| LISTING_WORDS.contains(&word.as_str())) || (is_plural && required(skill) == 0)
        };
        let is_free_to_call = |skill: &&Arc<Skill>| skill.is_repeatable && skill.plan.hold.is_none() && lists(skill);
        let mut listers: Vec<_> = skills.into_iter().filter(is_free_to_call).cloned().collect();
        listers.sort_by_key(|skill| (required(skill), skill.plan.id.len(), skill.plan.id.clone()));
        Self { listers, arguments, clues: Mutex::default() }
    }
}

impl Attempt {
    fn tone(&self) -> Tone {
        self.timed.result.as_ref().map_or(Tone::Error, |output| Tone::of(output.value()))
    }

    /// It failed in a way that no parameters would change.
    fn fails_regardless(&self) -> bool {
        let is_guess = self.params != json!({});
        self.timed.result.as_ref().is_err_and(|fault| match (fault.blame, fault.reason) {
            (Blame::Refusal, Reason::Auth) => !is_guess,
            (Blame::Refusal, _) | (_, Reason::TooLarge) => false,
            (Blame::Crash, _) | (_, Reason::Timeout) => !is_guess,
            (Blame::Monitor | Blame::Skill, _) => true,
        })
    }

    fn was_refused(&self) -> bool {
        match &self.timed.result {
            Ok(_) => self.tone() == Tone::Error,
            Err(fault) => matches!(fault.blame, Blame::Refusal | Blame::Crash),
        }
    }
}

/// The attempts of one search.
#[derive(Default)]
struct Search(Vec<Attempt>);

impl Search {
    async fn extend(&mut self, prober: &Prober, skill: &Skill, candidates: impl IntoIterator<Item = Value>) {
        for params in candidates {
            let timeouts = self
                .0
                .iter()
                .filter(|attempt| attempt.timed.result.as_ref().is_err_and(|fault| fault.reason == Reason::Timeout));
            if self.is_settled() || timeouts.count() == 2 || self.0.len() > mock::MOST_CANDIDATES {
                return;
            }
            if self.0.iter().all(|attempt| attempt.params != params) {
                let mut attempt = prober.attempt(skill, params, None).await;
                // "Nothing found" for a made-up id need not look like a real answer.
                if attempt.tone() == Tone::Empty
                    && attempt.params != json!({})
                    && let Err(fault) = check::judge(
                        skill,
                        &Case::default(),
                        &attempt.params,
                        attempt.timed.result.as_ref(),
                        None,
                        &prober.redactor,
                    )
                {
                    attempt.timed.result = Err(fault.blaming(Blame::Refusal));
                }
                self.0.push(attempt);
            }
        }
    }

    fn is_settled(&self) -> bool {
        self.0.last().is_some_and(|last| last.tone() == Tone::Data || last.fails_regardless())
    }

    /// The first of the most telling.
    fn best(self) -> Option<Attempt> {
        self.0.into_iter().rev().max_by_key(|attempt| (attempt.tone(), attempt.fails_regardless()))
    }
}

impl Prober {
    pub(super) async fn guess(
        &self,
        skill: &Skill,
        family: Option<&Family>,
        guess: &mut Guess,
    ) -> Result<Attempt, Hold> {
        let is_valid =
            |params: &Value| skill.contract.input.as_ref().is_none_or(|schema| schema.validator.is_valid(params));
        let has_worked = guess.params.is_some();
        if let Some(known) = guess.params.clone().filter(is_valid) {
            return Ok(self.keep_or_replace(skill, family, guess, known).await);
        }
        let mut search = Search::default();
        if guess.misses == 0 {
            // Siblings are asked only when the schema alone was not enough.
            search.extend(self, skill, self.candidates(skill, family, None).await.into_iter().take(1)).await;
        }
        if !search.is_settled() {
            let candidates = self.candidates(skill, family, Some(CLUES_KEEP)).await;
            // After one full search, one try a probe keeps the cost as announced.
            let (skip, take) =
                if guess.misses == 0 { (0, usize::MAX) } else { (guess.misses as usize % candidates.len().max(1), 1) };
            search.extend(self, skill, candidates.into_iter().skip(skip).take(take)).await;
        }
        match search.best() {
            Some(best) if best.tone() != Tone::Error => {
                *guess = Guess { params: Some(best.params.clone()), misses: 0 };
                Ok(best)
            }
            Some(best) if best.fails_regardless() => Ok(best),
            best => {
                guess.misses = guess.misses.saturating_add(1);
                match best {
                    Some(best) if has_worked => Ok(best),
                    best => Err(self.ask_for_params(skill, best.as_ref())),
                }
            }
        }
    }

    async fn keep_or_replace(
        &self,
        skill: &Skill,
        family: Option<&Family>,
        guess: &mut Guess,
        known: Value,
    ) -> Attempt {
        let started = Instant::now();
        let first = self.attempt(skill, known.clone(), None).await;
        guess.misses = if first.was_refused() { guess.misses.saturating_add(1) } else { 0 };
        if guess.misses % GUESS_AFRESH_EVERY != 1 && guess.misses != 3 {
            return first;
        }
        // What it named may simply be gone.
        let mut search = Search::default();
        let others =
            self.candidates(skill, family, Some(started.elapsed())).await.into_iter().filter(|params| *params != known);
        search.extend(self, skill, others).await;
        match search.best().filter(|other| other.tone() != Tone::Error) {
            // If the old ones work again, the skill is flaky, and a second guess must not hide that.
            Some(other) if self.attempt(skill, known, None).await.was_refused() => {
                *guess = Guess { params: Some(other.params.clone()), misses: 0 };
                other
            }
            _ => first,
        }
    }

    /// With `max_age`, what the skill's siblings list is used too, if need be by asking them.
    async fn candidates(&self, skill: &Skill, family: Option<&Family>, max_age: Option<Duration>) -> Vec<Value> {
        let Some(family) = family else { return candidates_from(skill, &Clues::default()) };
        let from_arguments = || self.without_secrets(Clues::from_arguments(&family.arguments));
        let Some(max_age) = max_age else { return candidates_from(skill, &from_arguments()) };
        let mut known = family.clues.lock().await;
        if known.as_ref().is_none_or(|(at, _)| at.elapsed() > max_age) {
            *known = Some((Instant::now(), self.survey(family, from_arguments()).await));
        }
        known.as_ref().map(|(_, clues)| candidates_from(skill, clues)).unwrap_or_default()
    }

    async fn survey(&self, family: &Family, mut clues: Clues) -> Clues {
        for lister in family.listers.iter().take(MOST_LISTERS) {
            let own =
                lister.cases.iter().find(|case| case.gives_output()).and_then(|case| Some(vec![case.params.clone()?]));
            let mut search = Search::default();
            search
                .extend(
                    self,
                    lister,
                    own.unwrap_or_else(|| candidates_from(lister, &clues)).into_iter().take(TRIES_PER_LISTER),
                )
                .await;
            let (mut next, mut listed) = (search.best().filter(|best| best.tone() == Tone::Data), Vec::new());
            while let Some(Attempt { params, timed, .. }) = next.take() {
                timed.result.iter().for_each(|output| clues.harvest(lister.short_name(), &params, output.value()));
                clues = self.without_secrets(clues);
                listed.push(params);
                if let Some(params) =
                    clues.params_for_next_folder(&listed).filter(|_| listed.len() <= MOST_FOLDERS_OPENED)
                {
                    next = Some(self.attempt(lister, params, None).await);
                }
            }
        }
        clues
    }

    fn without_secrets(&self, mut clues: Clues) -> Clues {
        clues.retain(|value| !self.redactor.finds_secret_in(value));
        clues
    }

    fn ask_for_params(&self, skill: &Skill, tried: Option<&Attempt>) -> Hold {
        let why = match tried.map(|attempt| &attempt.timed.result) {
            Some(Err(fault)) => format!("no made-up parameters worked ({})", fault.message(&self.redactor)),
            Some(Ok(output)) => {
                format!("no made-up parameters worked (it answered {})", self.redactor.preview(output.value()))
            }
            None => "no parameters could be made up from its schema".to_owned(),
        };
        Hold::new(Reason::NeedsParams, format!("{why}; {}", skill.how_to_add_params()))
    }
}

/// A placeholder in the URL is a required parameter, whether or not a schema says so.
fn candidates_from(skill: &Skill, clues: &Clues) -> Vec<Value> {
    let in_url = skill.call.as_ref().map(|call| call.url_placeholders()).unwrap_or_default();
    let mut schema = skill.contract.input.as_ref().map_or(json!({}), |schema| schema.json.clone());
    if let Some(Value::Array(required)) =
        schema.as_object_mut().map(|schema| schema.entry("required").or_insert(json!([])))
    {
        required.retain(|name| !in_url.iter().any(|used| name == used));
        required.extend(in_url.iter().collect::<std::collections::BTreeSet<_>>().into_iter().map(|name| json!(name)));
    }
    let mut candidates = Schemas::default()
        .compile(&schema, true)
        .map(|schema| {
            mock::candidates(
                skill.short_name(),
                skill.contract.description.as_deref().unwrap_or_default(),
                &schema,
                clues,
            )
        })
        .unwrap_or_default();
    candidates.retain(|params| in_url.iter().all(|name| params[name] != "."));
    candidates
}
