//! One tool of a catalog.

use std::sync::{Arc, Mutex, OnceLock};

use serde_json::value::RawValue;

use super::declared::DeclaredSkill;
use super::state::{CallQueue, ToolState};
use crate::check::Redactor;
use crate::gateway::calls::LocalTool;
use crate::model::{Schema, Skill};
use crate::search::declaration_hash;

/// How a skill is listed and called.
pub(super) enum ToolKind {
    Mcp {
        definition: Box<RawValue>,
    },
    Local {
        tool: LocalTool,
        /// For a workflow, the skill of each step.
        steps: Vec<Option<Arc<Skill>>>,
    },
}

/// A skill that may be called.
pub(super) struct CatalogEntry {
    pub declared: Arc<DeclaredSkill>,
    /// `None` for a version that is reached only through the one in service.
    pub name: Option<String>,
    pub kind: ToolKind,
    /// The schemas that the model is shown. Read the first through the method of its name.
    pub input_schema: Option<Arc<Schema>>,
    pub output_schema: Option<Arc<Schema>>,
    pub needs_confirmation: bool,
    /// It is certain to change nothing, so a call may be sent twice.
    pub only_reads: bool,
    pub has_gray_version: bool,
    pub state: Arc<Mutex<ToolState>>,
    pub queue: Arc<CallQueue>,
    /// See the method of this name.
    pub declaration_hash: OnceLock<u32>,
}

impl CatalogEntry {
    pub(super) fn skill(&self) -> &Arc<Skill> {
        &self.declared.skill
    }

    pub(super) fn id(&self) -> &str {
        &self.declared.skill.plan.id
    }

    /// It blocks unless [`DeclaredSkill::compile_input`] has been awaited.
    pub(super) fn input_schema(&self) -> Option<&Arc<Schema>> {
        match self.declared.deferred {
            Some(_) => self.declared.complete_skill().contract.input.as_ref(),
            None => self.input_schema.as_ref(),
        }
    }

    /// By this, a learned path knows that the skill is unchanged. Few skills are ever asked for it.
    pub(super) fn declaration_hash(&self, redactor: &Redactor) -> u32 {
        *self
            .declaration_hash
            .get_or_init(|| declaration_hash(self.declared.complete_skill(), redactor))
    }

    pub(super) fn definition(&self) -> &RawValue {
        match &self.kind {
            ToolKind::Mcp { definition } => definition,
            ToolKind::Local { tool, .. } => &tool.definition,
        }
    }
}
