//! What a search reads of one skill. It holds no secret, so it may be shown and sent to a model.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde_json::Value;

use crate::check::Redactor;
use crate::model::schema::{combined_schemas, resolve};
use crate::model::{RoutingHints, Skill};
use crate::wire::{Lifecycle, Reason};

/// The most that is read of a description, and of the parameters. A listing could hold megabytes.
const MAX_FIELD_BYTES: usize = 8 << 10;
/// The most subschemas that are visited, which also ends a circle of references.
const MAX_SUBSCHEMAS: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct SearchDocument {
    /// The skill's id.
    pub id: Arc<str>,
    pub title: String,
    pub description: String,
    /// The names of its parameters.
    pub parameters: Vec<String>,
    /// Its tags, and the descriptions and choices of its parameters.
    pub details: String,
    pub hints: Option<Arc<RoutingHints>>,
}

/// Whether a search may give `skill`. Callers reach other versions through the one in service.
pub(crate) fn is_offered(skill: &Skill) -> bool {
    let plan = &skill.plan;
    let hold = plan.hold.as_ref().map(|hold| hold.reason);
    !matches!(plan.lifecycle, Lifecycle::Disabled | Lifecycle::Draft)
        && !matches!(hold, Some(Reason::Disabled | Reason::Removed))
        && plan.version_in_service().is_none()
}

impl SearchDocument {
    pub(crate) fn of(skill: &Skill, redactor: &Redactor) -> Self {
        let input = skill.contract.input.as_ref().map(|schema| &schema.json);
        Self::with_input(skill, input, redactor)
    }

    /// The same for a skill whose input schema has not been compiled.
    pub(crate) fn with_input(skill: &Skill, input: Option<&Value>, redactor: &Redactor) -> Self {
        let field = |text: Option<&str>| {
            let text = redactor.text(text.unwrap_or_default());
            text[..text.floor_char_boundary(MAX_FIELD_BYTES)].to_owned()
        };
        let contract = &skill.contract;
        let mut parameters = Vec::new();
        let mut details: Vec<&str> = skill.tags.iter().map(String::as_str).collect();
        if let Some(schema) = input {
            read_parameters(schema, &mut parameters, &mut details);
        }
        let mut hints = skill.hints.clone();
        if let Some(hints) = hints.as_mut().filter(|hints| !hints.examples.is_empty()) {
            for example in &mut Arc::make_mut(hints).examples {
                *example = field(Some(example));
            }
        }
        Self {
            id: skill.plan.id.clone(),
            title: field(contract.title.as_deref()),
            description: field(contract.description.as_deref()),
            parameters: parameters.into_iter().map(|it| field(Some(it))).collect(),
            details: field(Some(&details.join("\n"))),
            hints,
        }
    }

    pub(crate) fn hints(&self) -> &RoutingHints {
        static NONE: std::sync::LazyLock<RoutingHints> = std::sync::LazyLock::new(Default::default);
        self.hints.as_deref().unwrap_or(&NONE)
    }

    /// Differs if a search could treat the skill differently. It is not for storing.
    pub(crate) fn wording_hash(&self) -> u64 {
        let hints = self.hints();
        let patterns: Vec<_> = hints.patterns.iter().map(|it| it.as_str()).collect();
        let mut hasher = DefaultHasher::new();
        (
            &self.id,
            &self.title,
            &self.description,
            &self.parameters,
            &self.details,
        )
            .hash(&mut hasher);
        (
            &hints.examples,
            &hints.keywords,
            patterns,
            &hints.not_for,
            &hints.excludes,
        )
            .hash(&mut hasher);
        hints.priority.to_bits().hash(&mut hasher);
        hasher.finish()
    }
}

/// Goes through the schema breadth first, so that the limit cuts off what is nested deepest.
fn read_parameters<'a>(root: &'a Value, names: &mut Vec<&'a str>, details: &mut Vec<&'a str>) {
    let mut queue = vec![root];
    for next in 0..MAX_SUBSCHEMAS {
        let Some(&schema) = queue.get(next) else {
            break;
        };
        details.extend(schema["description"].as_str());
        let choices = schema["enum"].as_array().into_iter().flatten();
        details.extend(choices.filter_map(Value::as_str));
        let properties = schema["properties"].as_object().into_iter().flatten();
        for (name, property) in properties.take(MAX_SUBSCHEMAS.saturating_sub(names.len())) {
            names.push(name);
            queue.push(property);
        }
        let parts = combined_schemas(schema).chain(resolve(root, schema));
        for part in parts.chain(schema.get("items")).take(MAX_SUBSCHEMAS) {
            if !queue.iter().any(|seen| std::ptr::eq(*seen, part)) {
                queue.push(part);
            }
        }
    }
}
