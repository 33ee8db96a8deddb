//! Turns what one source declares into skills, each with the definition that its server wrote.
//!
//! This compiles schemas, so it runs off the thread that serves calls. A compiled schema is most of
//! a tool's memory, and few of many tools are ever called. So the input schema of an MCP tool is
//! compiled only once it is needed.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, OnceLock};

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::pins;
use crate::check::{Redactor, without_lone_surrogates};
use crate::config::SkillSource;
use crate::gateway::upstream::ServerTools;
use crate::mcp::{ProtocolEra, field, to_raw, with_field};
use crate::model::schema::normalize;
use crate::model::{
    Call, FormatPolicy, ListedSchema, ListedSkill, Listing, Schema, SchemaCache, Skill, Timestamp,
};
use crate::probe::read_tool;
use crate::registry::{KnownTools, Registry};
use crate::search::SearchDocument;
use crate::wire::Reason;

/// The list of one source.
#[derive(Clone)]
pub(super) enum DeclaredTools {
    Server(Arc<ServerTools>),
    Document(Arc<Listing>),
}

impl DeclaredTools {
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Server(server) => server.tools.is_empty(),
            Self::Document(listing) => listing.tools.is_empty(),
        }
    }

    /// The listing, if it is one of announced functions.
    pub(super) fn functions(&self) -> Option<&Listing> {
        match self {
            Self::Document(listing) if listing.functions.is_some() => Some(listing),
            _ => None,
        }
    }

    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Server(a), Self::Server(b)) => {
                let texts = a.tools.iter().map(|tool| tool.get());
                a.era == b.era && texts.eq(b.tools.iter().map(|tool| tool.get()))
            }
            (Self::Document(a), Self::Document(b)) => {
                a.tools == b.tools && a.functions == b.functions
            }
            _ => false,
        }
    }

    /// This list, with the tools of `earlier` that it may lack only because a page failed.
    pub(super) fn completed_from(self, earlier: Option<&Self>) -> Self {
        #[derive(Deserialize)]
        struct NamedTool {
            name: String,
        }
        let (Self::Server(new), Some(Self::Server(old))) = (&self, earlier) else {
            return self;
        };
        if new.is_complete {
            return self;
        }
        let name_of =
            |tool: &RawValue| Some(serde_json::from_str::<NamedTool>(tool.get()).ok()?.name);
        let listed: HashSet<_> = new.tools.iter().map(|tool| name_of(tool)).collect();
        let absent = old
            .tools
            .iter()
            .filter(|tool| !listed.contains(&name_of(tool)));
        Self::Server(Arc::new(ServerTools {
            tools: new.tools.iter().chain(absent).cloned().collect(),
            is_complete: false,
            era: new.era,
        }))
    }
}

/// A skill, with all that the catalog needs to know of where it came from.
pub(super) struct DeclaredSkill {
    pub skill: Arc<Skill>,
    /// The name of its source, if it has one.
    pub source: Option<Arc<str>>,
    pub mcp: Option<McpDeclaration>,
    /// Its source or the user says so, which is more than a guess.
    pub only_reads: bool,
    pub has_changed_since_pin: bool,
    /// Its client's config switches it off.
    pub is_filtered_out: bool,
    /// It comes from the cache, so its source may declare something else by now.
    pub is_cached: bool,
    /// Set if `skill` lacks its input schema. It holds the skill with that, once it is compiled.
    pub deferred: Option<OnceLock<Box<Skill>>>,
}

/// What a server declares about one of its tools.
pub(super) struct McpDeclaration {
    /// The id that the tool has as a skill of its server. A probe file may give it another.
    pub tool_id: String,
    pub definition: Box<RawValue>,
    pub input_schema: Option<Arc<Schema>>,
    pub output_schema: Option<Arc<Schema>>,
    pub is_modern: bool,
    /// Clients would refuse the gateway's whole list for it.
    pub is_defective: bool,
}

impl DeclaredSkill {
    pub(super) fn is_function(&self) -> bool {
        self.skill.plan.function.is_some()
    }

    /// The skill with its input schema. It blocks if that has yet to be compiled.
    pub(super) fn complete_skill(&self) -> &Skill {
        let complete = || Box::new(with_input(&self.skill, self.listed_input().as_ref()));
        match &self.deferred {
            Some(deferred) => deferred.get_or_init(complete),
            None => &self.skill,
        }
    }

    /// Compiles a deferred input schema on another thread, so that nothing blocks on it afterwards.
    pub(super) async fn compile_input(self: &Arc<Self>) {
        if self.deferred.as_ref().is_some_and(|it| it.get().is_none()) {
            let declared = self.clone();
            let _ = tokio::task::spawn_blocking(move || _ = declared.complete_skill()).await;
        }
    }

    pub(super) fn search_document(&self, redactor: &Redactor) -> SearchDocument {
        if self.deferred.is_none() {
            return SearchDocument::of(&self.skill, redactor);
        }
        let input = self.listed_input().map(|it| normalize(&it));
        SearchDocument::with_input(&self.skill, input.as_ref(), redactor)
    }

    fn listed_input(&self) -> Option<Value> {
        let schema = field(&self.mcp.as_ref()?.definition, "inputSchema")?;
        serde_json::from_str(&without_lone_surrogates(schema.get())).ok()
    }

    /// A skill that a probe file defines in full.
    pub(super) fn new(
        skill: Arc<Skill>,
        registry: &Registry,
        redactor: &Redactor,
        now: Timestamp,
    ) -> Self {
        let pin = registry.lock.skills.get(&*skill.plan.id);
        Self {
            source: None,
            mcp: None,
            only_reads: skill.only_reads_for_certain(),
            has_changed_since_pin: pin
                .is_some_and(|pin| pins::has_changed(&skill, pin, redactor, now)),
            is_filtered_out: false,
            is_cached: false,
            deferred: None,
            skill,
        }
    }
}

/// `skill` as it would be if its input schema had not been deferred.
fn with_input(skill: &Skill, schema: Option<&Value>) -> Skill {
    let mut skill = skill.clone();
    if let Some(schema) = schema {
        let compiled = SchemaCache::default().compile_declared(schema, FormatPolicy::Asserted);
        skill.contract.is_incomplete |= compiled.is_err();
        skill.contract.input = compiled.ok();
    }
    skill
}

/// Builds the skills of one source.
pub(super) struct SourceReader<'a> {
    pub registry: &'a Registry,
    pub redactor: &'a Redactor,
    pub source: &'a SkillSource,
    pub is_cached: bool,
    pub now: Timestamp,
}

impl SourceReader<'_> {
    /// A skill for each tool that is listed, and for each probe file that calls one.
    pub(super) fn skills(&self, tools: &DeclaredTools) -> Vec<Arc<DeclaredSkill>> {
        let mut definitions = BTreeMap::new();
        let mut is_modern = false;
        let known = match tools {
            DeclaredTools::Document(listing) => KnownTools::default().updated(listing, self.now),
            DeclaredTools::Server(server) => {
                is_modern = server.era == ProtocolEra::Modern;
                self.read_tools(server, &mut definitions)
            }
        };

        let source_name: Arc<str> = self.source.name.as_str().into();
        let mut schemas = SchemaCache::default();
        let workflows = self.registry.skills.iter().flat_map(|it| &it.workflow);
        let steps = workflows.flat_map(|workflow| workflow.all_steps());
        let steps: HashSet<_> = steps.map(|step| step.skill.as_str()).collect();
        let mut skills = Vec::new();
        for mut skill in self
            .registry
            .source_skills(self.source, Some(&known))
            .skills
        {
            // The registry also builds skills for tools that are only pinned or configured.
            let tool = match &skill.call {
                Some(Call::Mcp { tool, .. }) => tool,
                _ => skill.short_name(),
            };
            let Some(listed) = known.tools.get(tool) else {
                continue;
            };
            let definition = definitions.get(tool);
            let mut is_deferred = listed.is_input_deferred && !skill.contract.has_own_input;
            // Pins, checks and workflows read the schema from the skill itself.
            let id = &*skill.plan.id;
            let is_pinned = self.registry.lock.skills.contains_key(id);
            if is_deferred && (is_pinned || !skill.rules.is_empty() || steps.contains(id)) {
                skill = Arc::new(with_input(&skill, listed.input_schema.as_deref()));
                is_deferred = false;
            }
            let mcp = definition.map(|definition| {
                self.mcp_declaration(&skill, listed, definition, is_modern, &mut schemas)
            });
            skills.push(Arc::new(DeclaredSkill {
                source: Some(source_name.clone()),
                mcp,
                is_filtered_out: !self.source.tool_filter.allows(&listed.name),
                is_cached: self.is_cached,
                deferred: is_deferred.then(OnceLock::new),
                ..DeclaredSkill::new(skill, self.registry, self.redactor, self.now)
            }));
        }
        skills
    }

    /// Reads a server's tools, and adds the text of each to `definitions`.
    fn read_tools<'a>(
        &self,
        server: &'a ServerTools,
        definitions: &mut BTreeMap<String, &'a RawValue>,
    ) -> KnownTools {
        let mut known = KnownTools::default();
        for definition in &server.tools {
            let parsed = serde_json::from_str(&without_lone_surrogates(definition.get()));
            let Some(mut tool) = read_tool(&parsed.unwrap_or_default(), server.era) else {
                continue;
            };
            if definitions.contains_key(&tool.name) {
                continue;
            }
            definitions.insert(tool.name.clone(), definition);
            // A definition with a secret is changed, so its schema could not be read from it later.
            tool.is_input_deferred =
                tool.defect.is_none() && !self.redactor.finds_secret_in(definition.get());
            // They are added one by one, as a whole listing would be in memory twice.
            let listing = Listing {
                tools: vec![tool],
                ..Listing::default()
            };
            let alone = KnownTools::default().updated(&listing, self.now);
            known.tools.extend(alone.tools);
        }
        known
    }

    fn mcp_declaration(
        &self,
        skill: &Skill,
        listed: &ListedSkill,
        definition: &RawValue,
        is_modern: bool,
        schemas: &mut SchemaCache,
    ) -> McpDeclaration {
        let contract = &skill.contract;
        let has_own_output = contract.output.is_some() && !contract.describes_envelope;
        // The user's own schemas are for probes. A call is held to those that the model was shown.
        let mut compile = |schema: &Option<ListedSchema>, formats| {
            schemas.compile_declared(schema.as_deref()?, formats).ok()
        };
        let mut input_schema = contract.input.clone();
        if contract.has_own_input {
            input_schema = compile(&listed.input_schema, FormatPolicy::Asserted);
        }
        let mut output_schema = contract.output.clone();
        if has_own_output {
            output_schema = compile(&listed.output_schema, FormatPolicy::AsAjv);
        }
        let has_broken_output = listed.output_schema.is_some() && output_schema.is_none();

        // Where the user's text replaces the server's, a pin covers only the user's.
        let mut definition = definition.to_owned();
        if self.registry.lock.skills.contains_key(&*skill.plan.id) {
            if contract.description != listed.description {
                definition = with_field(
                    &definition,
                    "description",
                    Some(&to_raw(&contract.description)),
                );
            }
            if let Some(own) = contract.input.as_ref().filter(|_| contract.has_own_input) {
                definition = with_field(&definition, "inputSchema", Some(&to_raw(&own.json)));
                input_schema = Some(own.clone());
            }
            if has_own_output {
                definition = with_field(&definition, "outputSchema", None);
                output_schema = None;
            }
        }
        // All clients get one list, and an older one would refuse it whole for such a schema.
        if listed
            .output_schema
            .as_ref()
            .is_some_and(|schema| schema["type"] != "object")
        {
            definition = with_field(&definition, "outputSchema", None);
        }
        if self.redactor.finds_secret_in(definition.get()) {
            let parsed = serde_json::from_str(&without_lone_surrogates(definition.get()));
            definition = to_raw(&self.redactor.value(&parsed.unwrap_or_default()));
        }
        McpDeclaration {
            tool_id: format!("{}{}", self.source.prefix, listed.name),
            definition,
            input_schema,
            output_schema,
            is_modern,
            is_defective: listed.defect.is_some() || has_broken_output,
        }
    }
}

/// Why a skill that is not an MCP tool cannot be called as it is configured, if it cannot.
pub(super) fn unusable_reason(skill: &Skill) -> Option<&str> {
    let hold = skill.plan.hold.as_ref()?;
    let is_unusable = matches!(
        hold.reason,
        Reason::Inconclusive | Reason::Schema | Reason::NoCall
    );
    is_unusable.then_some(hold.message.as_str())
}
