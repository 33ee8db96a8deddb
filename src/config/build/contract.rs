//! Builds a skill's [`Contract`] from its manifest and from what its source declares.
//!
//! What the user wrote wins. A broken schema of the user's is an error in the file, but a broken
//! one from a source only puts that skill on hold, as the user cannot fix it. Contracts are not
//! compared here.

use std::sync::Arc;

use serde_json::Value;

use super::{SkillBuilder, as_text};
use crate::config::manifest::{INPUT_SCHEMA_KEYS, LocatedManifest, Manifest, OUTPUT_SCHEMA_KEYS};
use crate::model::{Call, Contract, FormatPolicy, Hold, ListedSkill, Schema};
use crate::text::{one_line, short_hash};
use crate::wire::Reason;

const MAX_DEFECT_CHARS: usize = 400;

/// A contract, and whether it is fit to be probed against.
pub(crate) struct BuiltContract {
    pub contract: Contract,
    /// Set if what the source declares is broken.
    pub schema_hold: Option<Hold>,
}

/// The two places that the input schema, or the output schema, can come from.
struct SchemaCandidates<'a> {
    /// The names that its key goes by in a manifest.
    keys: &'static [&'static str],
    own: Option<&'a Value>,
    listed: Option<&'a Value>,
    /// How formats are read in the listed one. In the user's own, they are always checked.
    listed_formats: FormatPolicy,
}

impl SkillBuilder<'_> {
    /// Compiles the skill's schemas, and gathers the rest of what it promises.
    pub(super) fn contract(
        &mut self,
        located: &LocatedManifest,
        listed: Option<&ListedSkill>,
        call: Option<&Call>,
    ) -> BuiltContract {
        let manifest = &located.manifest;
        let unlisted = ListedSkill::default();
        let listed = listed.unwrap_or(&unlisted);
        let input = SchemaCandidates {
            keys: INPUT_SCHEMA_KEYS,
            own: manifest.input_schema.as_ref(),
            listed: (listed.input_schema.as_deref()).filter(|_| !listed.is_input_deferred),
            listed_formats: FormatPolicy::Asserted,
        };
        let output = SchemaCandidates {
            keys: OUTPUT_SCHEMA_KEYS,
            own: manifest.output_schema.as_ref(),
            listed: listed.output_schema.as_deref(),
            listed_formats: match call {
                Some(Call::Mcp { .. }) => FormatPolicy::AsAjv,
                _ => FormatPolicy::Ignored,
            },
        };
        let input = self.compile_schema(located, &input);
        let output = self.compile_schema(located, &output);

        let broken_schema = output.as_ref().err().or(input.as_ref().err()).cloned();
        let is_incomplete =
            broken_schema.is_some() || (listed.defect.is_some() && listed.input_schema.is_none());
        let defect = listed
            .defect
            .as_ref()
            .map(|defect| Hold::new(Reason::Schema, one_line(defect, MAX_DEFECT_CHARS)));
        let contract = Contract {
            own_contract_hash: own_contract_hash(manifest),
            output_settings_hash: output_settings_hash(manifest),
            title: listed.title.clone(),
            description: manifest
                .description
                .as_ref()
                .map(as_text)
                .or_else(|| listed.description.clone()),
            input: input.unwrap_or_default(),
            output: output.unwrap_or_default(),
            has_own_input: manifest.input_schema.is_some(),
            extended_params: listed
                .operation
                .as_ref()
                .filter(|_| manifest.input_schema.is_none())
                .and_then(|operation| operation.extended_params.as_deref())
                .map(Box::from),
            describes_envelope: manifest.output_schema.is_none()
                && listed.output_schema.is_some()
                && listed.manifest.is_none(),
            is_incomplete,
            annotations: listed.annotations.clone(),
            fingerprint: listed
                .document
                .as_ref()
                .map(|document| document.fingerprint.clone()),
        };
        BuiltContract {
            contract,
            schema_hold: broken_schema.or(defect),
        }
    }

    /// Compiles the user's schema, or else the listed one. The error is the hold for a listed one
    /// that is broken. A broken one of the user's is reported, and gives no schema.
    fn compile_schema(
        &mut self,
        located: &LocatedManifest,
        candidates: &SchemaCandidates,
    ) -> Result<Option<Arc<Schema>>, Hold> {
        let key = located.name_used(candidates.keys);
        if let Some(own) = candidates.own {
            let compiled = self.schemas.compile(own, FormatPolicy::Asserted);
            if let Err(error) = &compiled
                && !located.is_unset(key)
            {
                let path = [key].into_iter().chain(error.pointer.split('/').skip(1));
                self.problems.error(
                    located.place_of(path),
                    format!("`{key}`: {}", error.message),
                );
            }
            return Ok(compiled.ok());
        }
        let Some(listed) = candidates.listed else {
            return Ok(None);
        };
        match self
            .schemas
            .compile_declared(listed, candidates.listed_formats)
        {
            Ok(schema) => Ok(Some(schema)),
            Err(error) => {
                let message = format!("the {key} that it declares is broken: {}", error.message);
                Err(Hold::new(Reason::Schema, message))
            }
        }
    }
}

/// A hash of the parts of the contract that the user wrote. It is stored, so it must be the same in
/// every release.
fn own_contract_hash(manifest: &Manifest) -> u32 {
    let parts = [
        &manifest.description,
        &manifest.input_schema,
        &manifest.output_schema,
    ];
    short_hash(&serde_json::to_string(&parts).unwrap_or_default())
}

/// A hash of the user's settings that say how an output is read. It is stored too.
fn output_settings_hash(manifest: &Manifest) -> u32 {
    let ignored: Vec<_> = manifest
        .drift_rules()
        .ignore
        .iter()
        .map(ToString::to_string)
        .collect();
    let parts = (&manifest.output_schema, manifest.envelope, ignored);
    short_hash(&serde_json::to_string(&parts).unwrap_or_default())
}
