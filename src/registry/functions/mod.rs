//! Lists the functions that announce themselves as NATS services.
//!
//! Every instance answers for itself, so a listing is made from the answers: replicas are merged,
//! and `holders` gives each name to one function. `taken` keeps them from other skills' names.

mod holders;
mod taken;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use chrono::{DateTime, Utc};
use futures_util::future::join_all;
use serde::Deserialize;

use self::holders::{Claimant, NameClaims};
use super::KnownTools;
use crate::check::{Fault, Redactor};
use crate::config::import::announcement;
use crate::model::{FunctionPresence, ListedSkill, Listing, MAX_FUNCTIONS};
use crate::transport::functions::{Absence, FunctionLink, GatheredAnswers};
use crate::wire::Names;

/// How many different functions may announce one name, beside the one that holds it.
const MAX_RIVALS: usize = 16;

/// The announcements of one listing.
#[derive(Default)]
struct Announcements {
    by_name: BTreeMap<String, Vec<Claimant>>,
    refusals: BTreeSet<String>,
}

/// Asks the functions for their announcements. `known` is what the earlier listings showed.
pub(super) async fn list(
    link: &FunctionLink,
    known: &KnownTools,
    redactor: &Redactor,
) -> Result<Listing, Fault> {
    let answers = link.gather("INFO").await?;
    let is_cut_short = answers.is_cut_short;
    let (names, earlier) = (link.names.clone(), known.tools.clone());
    let reading = tokio::task::spawn_blocking(move || read_all(&answers, &names, &earlier));
    let Announcements {
        by_name,
        mut refusals,
    } = (reading.await).map_err(|panic| Fault::inconclusive(panic.to_string()))?;
    if is_cut_short {
        refusals.insert("there are too many announcements, so some are not read".into());
    }

    let mut in_doubt = Vec::new();
    for (name, claimants) in &by_name {
        let is_unchanged = matches!(
            (&claimants[..], known.tools.get(name)),
            ([only], Some(tool)) if only.is(tool)
        );
        if !is_unchanged {
            in_doubt.push(name.clone());
        }
    }
    let published = link.published_holders(in_doubt).await;
    let mut claims = BTreeMap::new();
    for name in by_name.keys().chain(known.tools.keys()) {
        let of_name = NameClaims {
            claimants: by_name.get(name).map_or(&[], Vec::as_slice),
            known: known.tools.get(name),
            published: published.get(name),
            gone_since: known.gone.get(name).copied(),
        };
        claims.insert(name, of_name);
    }
    let looks = (claims.iter()).map(|(name, it)| holder_absence(link, name, it, is_cut_short));
    let absences = join_all(looks).await;

    let now = Utc::now().into();
    let mut start_times = None;
    let mut tools = Vec::new();
    let mut gone = BTreeSet::new();
    let mut answered = HashMap::new();
    let mut missing = Vec::new();
    for ((name, claims), absence) in claims.into_iter().zip(absences) {
        let mut eligible = claims.eligible(absence, now);
        if eligible.len() > 1 {
            if start_times.is_none() {
                start_times = Some(gather_start_times(link).await?);
            }
            eligible.sort_by_key(|it| (first_start(it, start_times.as_ref()), it.revision()));
        }
        let winner = eligible.first().copied();
        let listed = winner.map(|it| it.to_listed(claims.holder()));
        let holder = match &listed {
            Some(listed) => listed.function.as_ref(),
            None => claims.holder(),
        };
        let Some(holder) = holder else { continue };
        let subject = link.names.function_subject(name, &holder.revision);
        for rival in claims.claimants {
            if winner.is_none_or(|winner| !std::ptr::eq(winner, rival)) {
                refusals.insert(format!(
                    "`{name}` by `{}` (revision {}) is refused while `{}` holds that name with \
                     revision {}",
                    rival.owner(),
                    rival.revision(),
                    holder.owner,
                    holder.revision
                ));
            }
        }
        if let Some(winner) = winner {
            answered.insert(subject, winner.instances.keys().cloned().collect());
        } else if absence == Absence::Gone {
            gone.insert(name.clone());
        } else {
            missing.push(subject);
        }
        tools.extend(listed);
    }
    link.note_answers(answered, &missing);

    let refusals = refusals.iter().map(|it| redactor.diagnostic(it)).collect();
    for function in tools.iter_mut().filter_map(|tool| tool.function.as_mut()) {
        function.owner = redactor.text(&function.owner).into_owned();
    }
    Ok(Listing {
        tools,
        is_complete: link.is_settled() && !is_cut_short,
        functions: Some(FunctionPresence { gone, refusals }),
        ..Listing::default()
    })
}

/// Groups the answers by name and revision. What is `known` is never pushed out by the limits.
fn read_all(
    answers: &GatheredAnswers,
    names: &Names,
    known: &BTreeMap<String, ListedSkill>,
) -> Announcements {
    let mut all = Announcements::default();
    for body in &answers.bodies {
        let announced = match announcement::read(body, names) {
            Ok(Some(announced)) => announced,
            Ok(None) => continue,
            Err(refusal) => {
                all.refusals.insert(refusal);
                continue;
            }
        };
        let skill = announced.skill;
        let owner = skill.function.as_ref().map(|it| it.owner.clone());
        let owner = owner.unwrap_or_default();
        let claimants = all.by_name.entry(skill.name.clone()).or_default();
        if let Some(replicas) = claimants.iter_mut().find(|it| it.is(&skill)) {
            replicas.instances.insert(announced.instance, owner);
            continue;
        }
        let earlier = known.get(&skill.name);
        let claimant = Claimant {
            skill,
            instances: HashMap::from([(announced.instance, owner)]),
        };
        if claimants.len() <= MAX_RIVALS || earlier.is_some_and(|it| claimant.is(it)) {
            claimants.push(claimant);
        }
    }

    let known_count = (all.by_name.keys().filter(|it| known.contains_key(*it))).count();
    let mut room = MAX_FUNCTIONS.saturating_sub(known_count);
    all.by_name.retain(|name, _| {
        if known.contains_key(name) {
            return true;
        }
        if room == 0 {
            let refusal = format!("functions beyond the first {MAX_FUNCTIONS} are refused");
            all.refusals.insert(refusal);
            return false;
        }
        room -= 1;
        true
    });
    all
}

/// What it means that the holder of `name` has not answered, if it has not.
async fn holder_absence(
    link: &FunctionLink,
    name: &str,
    claims: &NameClaims<'_>,
    is_cut_short: bool,
) -> Absence {
    let Some(holder) = claims.holder() else {
        return Absence::Unconfirmed;
    };
    let subject = link.names.function_subject(name, &holder.revision);
    if !claims.present_holders().is_empty() || (is_cut_short && !link.has_heard(&subject)) {
        Absence::Unconfirmed
    } else if claims.gone_since.is_some() || claims.known_holder().is_none() {
        Absence::Gone
    } else {
        link.absence_of(&subject).await
    }
}

/// When each instance says that it started, by its id.
async fn gather_start_times(link: &FunctionLink) -> Result<HashMap<String, DateTime<Utc>>, Fault> {
    #[derive(Deserialize)]
    struct ServiceStats {
        id: String,
        started: DateTime<Utc>,
    }
    let mut times = HashMap::new();
    for body in link.gather("STATS").await?.bodies {
        if let Ok(stats) = serde_json::from_slice::<ServiceStats>(&body) {
            times.insert(stats.id, stats.started);
        }
    }
    Ok(times)
}

fn first_start(
    claimant: &Claimant,
    times: Option<&HashMap<String, DateTime<Utc>>>,
) -> DateTime<Utc> {
    let starts = claimant.instances.keys().filter_map(|id| times?.get(id));
    starts.min().copied().unwrap_or(DateTime::<Utc>::MAX_UTC)
}
