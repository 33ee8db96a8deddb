//! Advice on descriptions that are likely to make a router choose the wrong skill.
//!
//! Nothing that it finds is an error: `skillwatch validate` prints it as advice.

use std::collections::HashMap;

use super::document::SearchDocument;
use super::index::{SearchIndex, TermId};
use super::limits::sets_a_limit;
use super::terms::is_ideograph;

/// Counted in letters of English. A Chinese character says about as much as three.
const MAX_DESCRIPTION_CHARS: usize = 1024;
/// The share of their terms that two descriptions have in common when they are nearly the same.
const MIN_SIMILARITY: f64 = 0.7;
/// The most earlier skills that are compared for each term. Descriptions from one template share
/// their terms with thousands, and a few of those are enough to look at.
const MAX_CANDIDATES_PER_TERM: usize = 50;

/// One piece of advice on a skill's description.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct DescriptionAdvice {
    /// The skill's position in the index.
    pub position: usize,
    /// A sentence that names the skill and says what to change.
    pub message: String,
}

/// Advice on each description by itself, and then on those that are nearly the same.
pub(crate) fn advise(index: &SearchIndex) -> Vec<DescriptionAdvice> {
    let skills = index.documents();
    let mut advice = Vec::new();
    for (position, skill) in skills.iter().enumerate() {
        for flaw in flaws_of(skill) {
            advice.push(DescriptionAdvice {
                position,
                message: format!("`{}` {flaw}", skill.id),
            });
        }
    }
    for NearDuplicate { later, earlier } in near_duplicates(index) {
        let message = format!(
            "`{}` and `{}` are described in nearly the same words; say what tells them apart",
            skills[later].id, skills[earlier].id
        );
        advice.push(DescriptionAdvice {
            position: later,
            message,
        });
    }
    advice
}

/// What is wrong with one description, in words that follow the skill's id.
fn flaws_of(skill: &SearchDocument) -> Vec<&'static str> {
    let description = &skill.description;
    let length: usize = description
        .chars()
        .map(|c| if is_ideograph(c) { 3 } else { 1 })
        .sum();
    let mut flaws = Vec::new();
    if description.trim().is_empty() {
        flaws.push(
            "has no `description`, so a router has only its name to go by; say what it is for",
        );
    }
    if length > MAX_DESCRIPTION_CHARS {
        flaws.push(
            "has a very long description, which crowds out the others; keep to what it is for, and \
             what not",
        );
    }
    if length > 0 && skill.hints().not_for.is_empty() && !sets_a_limit(description) {
        flaws.push(
            "does not say what it is not for; add a sentence like \"Not for …\" or \"不适用于…\"",
        );
    }
    flaws
}

/// The positions of two skills whose descriptions are nearly the same.
struct NearDuplicate {
    later: usize,
    earlier: usize,
}

/// A set of terms in which each flips one bit. Two sets differ in at least as many terms as their
/// bitmaps do in bits, which rules out nearly every pair without a look at its terms.
struct TermBitmap {
    bits: [u128; 4],
    term_count: usize,
}

impl TermBitmap {
    fn of(terms: &[TermId]) -> Self {
        let mut bits = [0; 4];
        for term in terms {
            bits[*term as usize % 4] ^= 1 << (term / 4 % u128::BITS);
        }
        Self {
            bits,
            term_count: terms.len(),
        }
    }

    fn may_be_similar_to(&self, other: &Self) -> bool {
        let total = (self.term_count + other.term_count) as f64;
        let max_unshared = (total * (1.0 - MIN_SIMILARITY) / (1.0 + MIN_SIMILARITY)) as u32 + 1;
        let mut unshared = 0;
        for (own, others) in self.bits.iter().zip(other.bits) {
            unshared += (own ^ others).count_ones();
            if unshared > max_unshared {
                return false;
            }
        }
        true
    }
}

/// Pairs each skill with an earlier one that it resembles, unless they are never offered
/// together: they are versions of one skill, or one excludes the other.
///
/// This is a set similarity join with prefix filtering: two sets that are similar enough must share
/// one of their rarest terms, so only the pairs that do are compared.
fn near_duplicates(index: &SearchIndex) -> Vec<NearDuplicate> {
    let mut skills_by_rare_term = HashMap::<TermId, Vec<usize>>::new();
    let mut pairs = Vec::new();
    let name = |position: usize| index.documents()[position].id.split('@').next();
    let bitmaps = Vec::from_iter(index.purposes.iter().map(|terms| TermBitmap::of(terms)));
    for (later, terms) in index.purposes.iter().enumerate() {
        let mut rarest = terms.to_vec();
        rarest.sort_by_cached_key(|term| index.holders_of(*term));
        let min_shared = (MIN_SIMILARITY * terms.len() as f64).ceil() as usize;
        rarest.truncate(terms.len() + 1 - min_shared);

        let rivals = index.rivals.get(&later).map_or(&[][..], Vec::as_slice);
        let competes = |other: usize| name(other) != name(later) && !rivals.contains(&other);
        let similar = rarest
            .iter()
            .filter_map(|term| skills_by_rare_term.get(term))
            .flat_map(|candidates| candidates.iter().take(MAX_CANDIDATES_PER_TERM))
            .filter(|earlier| bitmaps[later].may_be_similar_to(&bitmaps[**earlier]))
            .find(|earlier| is_similar(terms, &index.purposes[**earlier]) && competes(**earlier));
        if let Some(&earlier) = similar {
            pairs.push(NearDuplicate { later, earlier });
        }
        for term in rarest {
            skills_by_rare_term.entry(term).or_default().push(later);
        }
    }
    pairs
}

/// Whether the Jaccard index of two sorted sets is at least [`MIN_SIMILARITY`].
fn is_similar(a: &[TermId], b: &[TermId]) -> bool {
    let shared = a
        .iter()
        .filter(|term| b.binary_search(term).is_ok())
        .count();
    let union = a.len() + b.len() - shared;
    shared as f64 >= MIN_SIMILARITY * union as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(descriptions: &[&str]) -> String {
        let skills: Vec<_> = ["a", "b"]
            .iter()
            .zip(descriptions)
            .map(|(id, description)| SearchDocument {
                id: (*id).into(),
                description: (*description).into(),
                ..SearchDocument::default()
            })
            .collect();
        advise(&SearchIndex::build(skills))
            .into_iter()
            .map(|advice| advice.message)
            .collect()
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_bitmap_never_rules_out_similar_sets(
            terms in proptest::collection::btree_map(0..2000_u32, 0..7_u8, 0..80),
        ) {
            let without = |side| terms.iter().filter(move |it| *it.1 != side).map(|it| *it.0);
            let (a, b) = (Vec::from_iter(without(0)), Vec::from_iter(without(1)));
            assert!(TermBitmap::of(&a).may_be_similar_to(&TermBitmap::of(&b)) || !is_similar(&a, &b));
        }
    }

    #[test]
    fn a_boundary_is_found_in_english_and_chinese() {
        for good in [
            "Sums invoices. NOT for refunds.",
            "Finds a user; for groups use find_group instead",
            "查询订单金额，不适用于退款。",
            "查詢天氣，請勿用於歷史數據",
        ] {
            assert_eq!(advice(&[good]), "", "{good}");
        }
        for bad in [
            "Sums invoices for an account.",
            "Keeps notes for you",
            "查询不同城市的天气",
        ] {
            assert!(advice(&[bad]).contains("not for"), "{bad}");
        }
        assert!(advice(&[" "]).contains("no `description`"));
    }

    #[test]
    fn length_counts_a_chinese_character_for_more() {
        assert_eq!(
            ["x".repeat(400), "字".repeat(400)].map(|text| advice(&[&text]).contains("very long")),
            [false, true]
        );
    }

    #[test]
    fn near_twins_are_named_and_mere_neighbours_are_not() {
        let pairs = [
            (
                [
                    "Searches the web for recent news articles.",
                    "Search the web for news articles",
                ],
                true,
            ),
            (
                [
                    "查询指定客户的订单列表和订单金额",
                    "查询指定客户订单列表及订单金额",
                ],
                true,
            ),
            (["Reads a file from disk.", "Writes a file to disk."], false),
            (["查询客户的订单", "删除客户的订单"], false),
            (["", ""], false),
        ];
        for (pair, is_alike) in pairs {
            assert_eq!(
                advice(&pair).contains("nearly the same"),
                is_alike,
                "{pair:?}"
            );
        }
        let versions = ["a", "a@2"].map(|id| SearchDocument {
            id: id.into(),
            description: "Sums invoices. Not for refunds.".into(),
            ..SearchDocument::default()
        });
        assert_eq!(advise(&SearchIndex::build(versions.into())), []);
    }
}
