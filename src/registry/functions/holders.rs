//! Decides which of the functions that announce one name holds it. This file is pure.
//!
//! The holder keeps its name while it has an instance. Its own program may replace it as soon as
//! the last has left, as in a rolling deploy. Any other program has to wait, so that a crash does
//! not give the name away.

use std::collections::HashMap;

use crate::model::{Duration, FunctionRevision, ListedSkill, Timestamp};
use crate::transport::functions::Absence;

/// How long the name of a function that is gone is kept for its own program.
const RESERVED_TIME: Duration = Duration::from_secs(30);

/// The running instances that have the same revision and manifest, which are replicas.
pub(super) struct Claimant {
    /// As its first instance announces it.
    pub skill: ListedSkill,
    /// By their ids, with their owners.
    pub instances: HashMap<String, String>,
}

impl Claimant {
    pub(super) fn revision(&self) -> &str {
        self.skill.function.as_ref().map_or("", |it| &it.revision)
    }

    /// The first of its owners in the alphabet, which does not depend on who answered first.
    pub(super) fn owner(&self) -> &str {
        self.instances.values().min().map_or("", String::as_str)
    }

    /// Whether `skill` is this function, whoever announced it.
    pub(super) fn is(&self, skill: &ListedSkill) -> bool {
        let own = &self.skill;
        let revision = skill.function.as_ref().map(|it| &*it.revision);
        let has_same_manifest = own.description == skill.description
            && own.input_schema == skill.input_schema
            && own.output_schema == skill.output_schema
            && own.annotations == skill.annotations
            && own.manifest == skill.manifest;
        revision == Some(self.revision()) && (has_same_manifest || skill.is_withheld)
    }

    fn is_run_by_program_of(&self, holder: &FunctionRevision) -> bool {
        let mut owners = self.instances.values();
        owners.any(|owner| program(owner) == program(&holder.owner))
    }

    /// Its entry in the listing. The owner stays that of `holder` as replicas come and go.
    pub(super) fn to_listed(&self, holder: Option<&FunctionRevision>) -> ListedSkill {
        let kept = holder
            .filter(|it| it.revision == self.revision() && self.is_run_by_program_of(it))
            .map(|it| &*it.owner);
        let function = FunctionRevision {
            revision: self.revision().to_owned(),
            owner: kept.unwrap_or(self.owner()).to_owned(),
        };
        ListedSkill {
            function: Some(function),
            ..self.skill.clone()
        }
    }
}

/// An owner without its host, which a deploy often changes.
fn program(owner: &str) -> &str {
    owner.rsplit_once('@').map_or(owner, |(program, _)| program)
}

/// All that bears on who holds one name.
pub(super) struct NameClaims<'a> {
    pub claimants: &'a [Claimant],
    /// What held it at the last listing.
    pub known: Option<&'a ListedSkill>,
    /// What a daemon says holds it, which goes before `known`.
    pub published: Option<&'a FunctionRevision>,
    pub gone_since: Option<Timestamp>,
}

impl<'a> NameClaims<'a> {
    pub(super) fn holder(&self) -> Option<&'a FunctionRevision> {
        self.published.or_else(|| self.known?.function.as_ref())
    }

    /// `known`, if that is the holder.
    pub(super) fn known_holder(&self) -> Option<&'a ListedSkill> {
        let revision = &self.holder()?.revision;
        let is_holder = |it: &FunctionRevision| it.revision == *revision;
        self.known
            .filter(|known| known.function.as_ref().is_some_and(is_holder))
    }

    /// The claimants that may have the name, of which the oldest gets it. `absence` counts only if
    /// the holder is not among them.
    pub(super) fn eligible(&self, absence: Absence, now: Timestamp) -> Vec<&'a Claimant> {
        let all = self.claimants.iter();
        let Some(holder) = self.holder() else {
            return all.collect();
        };
        let present = self.present_holders();
        if !present.is_empty() || absence == Absence::Unconfirmed {
            return present;
        }
        let successors = Vec::from_iter(all.clone().filter(|it| it.is_run_by_program_of(holder)));
        let is_free = self
            .gone_since
            .is_some_and(|since| now - since >= RESERVED_TIME);
        if successors.is_empty() && is_free {
            return all.collect();
        }
        successors
    }

    /// The holder, if it has answered. There are several only if some have copied its revision.
    pub(super) fn present_holders(&self) -> Vec<&'a Claimant> {
        let is_holder = |claimant: &&Claimant| match (self.known_holder(), self.holder()) {
            (Some(known), _) => claimant.is(known),
            (None, holder) => holder.is_some_and(|it| it.revision == claimant.revision()),
        };
        self.claimants.iter().filter(is_holder).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claimant(revision: &str, owner: &str) -> Claimant {
        let function = FunctionRevision {
            revision: revision.into(),
            owner: owner.into(),
        };
        Claimant {
            skill: ListedSkill {
                function: Some(function),
                ..ListedSkill::default()
            },
            instances: HashMap::from([("id".into(), owner.into())]),
        }
    }

    #[test]
    fn a_name_passes_to_its_own_program_at_once_and_to_another_later() {
        let holder = || claimant("1", "app@a");
        let deployed = || claimant("2", "app@b");
        let other = || claimant("3", "other@a");
        let mut copy = claimant("1", "other@a");
        copy.skill.description = Some("Something else".into());
        let now = Timestamp::EPOCH + Duration::from_days(1);
        for (claimants, absence, gone_for, expected) in [
            (vec![other(), deployed(), holder()], Absence::Gone, 60, "1"),
            (vec![other(), deployed()], Absence::Unconfirmed, 0, ""),
            (vec![other(), deployed()], Absence::JustLeft, 0, "2"),
            (vec![other(), deployed()], Absence::Gone, 60, "2"),
            (vec![other()], Absence::Gone, 29, ""),
            (vec![other()], Absence::Gone, 30, "3"),
            (vec![copy], Absence::JustLeft, 0, ""),
        ] {
            let known = holder().skill;
            let claims = NameClaims {
                claimants: &claimants,
                known: Some(&known),
                published: None,
                gone_since: Some(now - Duration::from_secs(gone_for)),
            };
            let eligible = claims.eligible(absence, now);
            let revisions: String = eligible.iter().map(|it| it.revision()).collect();
            assert_eq!(revisions, expected, "{absence:?} for {gone_for} s");
        }
    }

    #[test]
    fn a_daemons_choice_goes_before_our_own() {
        let claimants = [claimant("1", "app@a"), claimant("2", "other@a")];
        let claims = NameClaims {
            claimants: &claimants,
            known: Some(&claimants[0].skill),
            published: claimants[1].skill.function.as_ref(),
            gone_since: None,
        };
        let eligible = claims.eligible(Absence::Gone, Timestamp::EPOCH);
        assert_eq!(eligible.len(), 1);
        assert_eq!(eligible[0].revision(), "2");
    }
}
