//! Compares a request with skills by their embeddings.
//!
//! Models differ in the cosines that they give: unrelated texts get 0.1 from one and 0.8 from
//! another. So skills are ordered by their standard scores among all cosines. Whether one fits at
//! all is judged against a few texts on everyday things, which show what an unrelated text gets.

use std::collections::HashMap;

use super::document::SearchDocument;
use super::limits::split_description;
use super::terms::{is_ideograph, plain_words};

/// Small models take 512 tokens, and some servers refuse more and do not cut it.
const MAX_TEXT_BYTES: usize = 1200;
const MAX_EXAMPLES: usize = 20;
/// With cosines that vary less than this, the model cannot tell the skills apart.
const MIN_DEVIATION: f32 = 1e-4;

/// The mean cosine of this many nearest reference texts stands for "unrelated". As many are in
/// Chinese, to all of which a model that does not know it gives high cosines.
const NEAREST_REFERENCES: usize = 4;

const REFERENCE_TEXTS: [&str; 24] = [
    "a quiet walk along the river in autumn",
    "the history of medieval castles",
    "how glaciers shape a valley",
    "a cat asleep on a windowsill",
    "the rules of a card game",
    "an argument between two neighbours",
    "painting a wooden fence",
    "the smell of fresh bread",
    "a poem about the sea",
    "bees collecting pollen",
    "a child learning to swim",
    "the orbit of a comet",
    "tuning an old violin",
    "a crowded market at dawn",
    "knitting a wool scarf",
    "why volcanoes erupt",
    "a wedding speech",
    "the last minute of a football match",
    "sharpening a kitchen knife",
    "an apology to an old friend",
    "秋天在河边散步",
    "窗台上睡觉的猫",
    "一首关于大海的诗",
    "清晨热闹的集市",
];

/// An embedding of length 1, or 0 if the model gave only zeros.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Vector(Box<[f32]>);

impl Vector {
    pub(crate) fn normalized(mut values: Vec<f32>) -> Self {
        let length = dot(&values, &values).sqrt();
        for value in &mut values {
            *value = if length.is_normal() {
                *value / length
            } else {
                0.0
            };
        }
        Self(values.into())
    }

    pub(crate) fn values(&self) -> &[f32] {
        &self.0
    }

    /// As much of `text` as is sent to a model.
    pub(crate) fn input_of(text: &str) -> &str {
        &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
    }
}

/// Eight sums are kept apart, so that the compiler can do them at once.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    let rest = a_rest.iter().zip(b_rest).map(|(a, b)| a * b);
    sums.into_iter().chain(rest).sum()
}

/// For each skill, the texts whose vectors add up to its own. The reference texts follow.
pub(crate) fn texts_to_embed(documents: &[SearchDocument]) -> Vec<Vec<String>> {
    let mut groups = Vec::new();
    for document in documents {
        let purpose = split_description(&document.description).purpose;
        let mut text = format!("{}: {}", as_words(&document.id), purpose.trim());
        if !document.parameters.is_empty() {
            let names: Vec<_> = document.parameters.iter().map(|it| as_words(it)).collect();
            text += &format!(" ({})", names.join(", "));
        }
        let examples = document.hints().examples.iter().take(MAX_EXAMPLES);
        let texts = [&text].into_iter().chain(examples);
        groups.push(
            texts
                .map(|text| Vector::input_of(text).to_owned())
                .collect(),
        );
    }
    groups.extend(REFERENCE_TEXTS.map(|text| vec![text.to_owned()]));
    groups
}

/// Models know "get user" better than `getUser`.
fn as_words(name: &str) -> String {
    if name.contains(is_ideograph) {
        return name.to_owned();
    }
    plain_words(name).collect::<Vec<_>>().join(" ")
}

/// The vector of each group of [`texts_to_embed`].
pub(crate) struct SkillVectors(Vec<Vector>);

/// How near one request is to each skill.
pub struct Similarities {
    /// Standard scores, by position.
    pub(super) scores: Vec<f32>,
    /// From 0 for a skill that is as far as an unrelated text, to 1 for the same text.
    pub(super) closeness: Vec<f32>,
}

impl SkillVectors {
    /// `None` if a text has no vector, or they are not all of one size.
    pub(crate) fn assemble(
        groups: &[Vec<String>],
        vectors: &HashMap<&str, Vector>,
    ) -> Option<Self> {
        let dimensions = vectors.values().next()?.0.len();
        let mut assembled = Vec::new();
        for texts in groups {
            let mut sum = vec![0.0; dimensions];
            for text in texts {
                let vector = vectors
                    .get(text.as_str())
                    .filter(|it| it.0.len() == dimensions)?;
                for (total, value) in sum.iter_mut().zip(&vector.0) {
                    *total += value;
                }
            }
            assembled.push(Vector::normalized(sum));
        }
        Some(Self(assembled))
    }

    pub(crate) fn dimensions(&self) -> usize {
        self.0.first().map_or(0, |vector| vector.0.len())
    }

    /// `None` if the model gives every skill the same cosine.
    pub(crate) fn compare(&self, request: &Vector) -> Option<Similarities> {
        let mut cosines: Vec<_> = self.0.iter().map(|it| dot(&it.0, &request.0)).collect();
        let count = cosines.len() as f32;
        let mean = cosines.iter().sum::<f32>() / count;
        let variance = cosines.iter().map(|it| (it - mean).powi(2)).sum::<f32>() / count;
        let deviation = Some(variance.sqrt()).filter(|it| *it >= MIN_DEVIATION)?;
        let (skills, references) = cosines.split_at_mut(self.0.len() - REFERENCE_TEXTS.len());
        references.sort_by(|a, b| b.total_cmp(a));
        let unrelated =
            references[..NEAREST_REFERENCES].iter().sum::<f32>() / NEAREST_REFERENCES as f32;
        let range = (1.0 - unrelated).max(MIN_DEVIATION);
        Some(Similarities {
            scores: skills.iter().map(|it| (it - mean) / deviation).collect(),
            closeness: skills.iter().map(|it| (it - unrelated) / range).collect(),
        })
    }
}
