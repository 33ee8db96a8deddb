//! Finds parameters that work for a skill that was given none. A guess alone never makes a skill fail.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Attempt, Family, Prober};
use crate::check::{Blame, Fault, Tone, prose_in, reason_in, type_of};
use crate::mock::{self, Clues, has_made_up_host};
use crate::spec::{Case, Hold, Schemas, Skill};
use crate::text::{short_hash, words};
use crate::wire::Reason;

/// While a guess that used to work is refused, others are tried at the first and third probe, and then at every so many.
const GUESS_AFRESH_EVERY: u32 = 10;
const CLUES_KEEP: Duration = Duration::from_secs(3600);
/// How an error asks for a parameter that the schema calls optional.
const ASKING_WORDS: &[&str] =
    &["argument", "arguments", "either", "invalid", "missing", "must", "parameter", "provide", "required", "specify"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guess {
    /// The parameters that worked last.
    pub params: Option<Value>,
    /// Tried first, with no claim that they work.
    #[serde(skip)]
    pub preferred: Option<Value>,
    /// What their answer looked like.
    look: u32,
    /// Probes in a row in which nothing worked.
    misses: u32,
}

impl Guess {
    fn of(attempt: &Attempt) -> Self {
        Self { params: Some(attempt.params.clone()), look: attempt.look(), ..Self::default() }
    }
}

impl Attempt {
    pub(super) fn tone(&self) -> Tone {
        self.timed.result.as_ref().map_or(Tone::Error, |output| Tone::of(output.value()))
    }

    /// Stands for the first word of a text, the fields of an object, or else the type.
    fn look(&self) -> u32 {
        let output = self.timed.result.as_ref().map_or(&Value::Null, |output| output.value());
        short_hash(&match (prose_in(output), output) {
            (Some(text), _) => {
                text.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty()).unwrap_or_default().to_owned()
            }
            (_, Value::Object(fields)) => fields.keys().map(String::as_str).collect(),
            _ => type_of(output).to_owned(),
        })
    }

    fn is_guess(&self) -> bool {
        self.params != json!({})
    }

    /// It failed in a way that no parameters would change.
    fn fails_regardless(&self) -> bool {
        self.timed.result.as_ref().is_err_and(|fault| match (fault.blame, fault.reason) {
            (Blame::Refusal, Reason::Auth) | (Blame::Crash, _) | (_, Reason::Timeout | Reason::TooLarge) => {
                !self.is_guess()
            }
            (Blame::Refusal, _) => false,
            (Blame::Monitor | Blame::Skill, _) => true,
        })
    }

    fn was_refused(&self) -> bool {
        match &self.timed.result {
            Ok(_) => self.tone() == Tone::Error,
            Err(fault) => matches!(fault.blame, Blame::Refusal | Blame::Crash),
        }
    }

    /// With no baseline to go by, only the words of an answer can say whose fault it is.
    async fn read_closely(mut self, prober: &Prober, skill: &Skill) -> Self {
        let parts = skill.contract.input.as_ref().map(|schema| schema.parts()).unwrap_or_default();
        let names: Vec<_> = parts
            .iter()
            .filter_map(|part| part["properties"].as_object())
            .flatten()
            .map(|(name, _)| name.to_lowercase())
            .collect();
        let asks_for_more = |error: &str| {
            words(error).iter().any(|word| ASKING_WORDS.contains(&word.as_str()))
                || names.iter().any(|name| error.to_lowercase().contains(name))
        };
        let fault = match (&self.timed.result, self.tone()) {
            (Ok(output), Tone::Error) => {
                let said = prose_in(output.value()).map_or_else(|| output.value().to_string(), String::from);
                let reason =
                    reason_in(&said).filter(|reason| *reason != Reason::Unreachable || !has_made_up_host(&self.params));
                reason.map(|reason| Fault::new(reason, "it reports an error as a success").with_head(said))
            }
            // "Nothing found" for a made-up id need not look like a real answer.
            (Ok(output), Tone::Empty) if self.is_guess() => {
                prober.judge(skill, &Case::default(), &self).await.err().map(|fault| fault.blaming(Blame::Refusal))
            }
            (Err(fault), _) if fault.blame != Blame::Monitor && !self.is_guess() => {
                let is_its_own = names.is_empty()
                    || (fault.blame == Blame::Refusal && fault.status.is_none() && !asks_for_more(fault.evidence()));
                is_its_own.then(|| fault.clone().blaming(Blame::Skill))
            }
            _ => None,
        };
        if let Some(fault) = fault {
            self.timed.result = Err(fault);
        }
        self
    }
}

/// The attempts of one search.
#[derive(Default)]
pub(super) struct Search(Vec<Attempt>);

impl Search {
    pub async fn extend(&mut self, prober: &Prober, skill: &Skill, candidates: impl IntoIterator<Item = Value>) {
        for params in candidates {
            let timeouts = self
                .0
                .iter()
                .filter(|attempt| attempt.timed.result.as_ref().is_err_and(|fault| fault.reason == Reason::Timeout));
            if self.is_settled() || timeouts.count() == 2 || self.0.len() > mock::MOST_CANDIDATES {
                return;
            }
            if self.0.iter().all(|attempt| attempt.params != params) {
                self.0.push(prober.attempt(skill, params, None).await.read_closely(prober, skill).await);
            }
        }
    }

    fn is_settled(&self) -> bool {
        self.0.last().is_some_and(|last| last.tone() == Tone::Data || last.fails_regardless())
    }

    /// The first of the most telling.
    pub fn best(self) -> Option<Attempt> {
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
        let is_valid = |params: &Value| skill.contract.input.as_ref().is_none_or(|schema| schema.accepts(params));
        let has_worked = guess.params.is_some();
        if let Some(known) = guess.params.clone().filter(is_valid) {
            return Ok(self.keep_or_replace(skill, family, guess, known).await);
        }
        let mut search = Search::default();
        search.extend(self, skill, guess.preferred.take().filter(is_valid)).await;
        if guess.misses == 0 {
            // Siblings are asked only when the schema alone was not enough.
            search.extend(self, skill, candidates(skill, &self.clues_at_hand(family)).into_iter().take(1)).await;
        }
        if !search.is_settled() {
            let candidates =
                candidates(skill, &self.clues_for(skill, family.filter(|_| skill.takes_params()), CLUES_KEEP).await);
            // After one full search, one try a probe keeps the cost as announced.
            let (skip, take) =
                if guess.misses == 0 { (0, usize::MAX) } else { (guess.misses as usize % candidates.len().max(1), 1) };
            search.extend(self, skill, candidates.into_iter().skip(skip).take(take)).await;
        }
        match search.best() {
            Some(best) if best.tone() != Tone::Error => {
                *guess = Guess::of(&best);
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
        if (guess.misses % GUESS_AFRESH_EVERY != 1 && guess.misses != 3) || !first.is_guess() {
            return first;
        }
        // What it named may simply be gone.
        let (mut search, clues) = (Search::default(), self.clues_for(skill, family, started.elapsed()).await);
        search.extend(self, skill, candidates(skill, &clues).into_iter().filter(|params| *params != known)).await;
        // A broken skill may still turn junk down politely, so a mere guess must get an answer like the old one.
        let mere_guesses = candidates(skill, &Clues::default());
        let is_convincing = |other: &Attempt| {
            other.tone() == Tone::Data && (other.look() == guess.look || !mere_guesses.contains(&other.params))
        };
        match search.best().filter(is_convincing) {
            // If the old ones work again, the skill is flaky, and a second guess must not hide that.
            Some(other) if self.attempt(skill, known, None).await.was_refused() => {
                *guess = Guess::of(&other);
                other
            }
            _ => first,
        }
    }

    fn ask_for_params(&self, skill: &Skill, tried: Option<&Attempt>) -> Hold {
        let why = match tried.map(|attempt| &attempt.timed.result) {
            Some(Ok(output)) if !skill.takes_params() => format!(
                "its answer reads like an error ({}), and if that is normal",
                self.redactor.preview(output.value())
            ),
            Some(Ok(output)) => {
                format!("no made-up parameters worked (it answered {})", self.redactor.preview(output.value()))
            }
            Some(Err(fault)) => format!("no made-up parameters worked ({})", fault.message(&self.redactor)),
            None => "no parameters could be made up from its schema".to_owned(),
        };
        Hold::new(Reason::NeedsParams, format!("{why}: {}", skill.how_to_add_params()))
    }
}

/// A placeholder in the URL is a required parameter, whether or not a schema says so.
pub(super) fn candidates(skill: &Skill, clues: &Clues) -> Vec<Value> {
    let in_url: BTreeSet<_> = skill.call.iter().flat_map(|call| call.url_placeholders()).collect();
    let mut schema = skill.contract.input.as_ref().map_or(json!({}), |schema| schema.json.clone());
    if let Some(Value::Array(required)) =
        schema.as_object_mut().map(|schema| schema.entry("required").or_insert(json!([])))
    {
        required.retain(|name| !in_url.iter().any(|used| name == used));
        required.extend(in_url.iter().map(|name| json!(name)));
    }
    let description = skill.contract.description.as_deref().unwrap_or_default();
    let compiled = Schemas::default().compile(&schema, true);
    let mut candidates =
        compiled.map(|schema| mock::candidates(skill.short_name(), description, &schema, clues)).unwrap_or_default();
    candidates.retain(|params| in_url.iter().all(|name| params[name] != "."));
    candidates
}
