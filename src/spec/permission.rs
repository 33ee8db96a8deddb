//! Whether a skill may be called, and whether with made-up parameters.

use serde_json::json;

use super::call::Call;
use super::listing::Declared;
use super::manifest::{Manifest, Permission};
use super::plan::Hold;
use super::schema::Schema;
use crate::wire::Reason;

pub struct Access<'a> {
    pub manifest: &'a Manifest,
    pub declared: Option<&'a Declared>,
    pub call: Option<&'a Call>,
    pub input: Option<&'a Schema>,
    pub is_discovered: bool,
}

impl Access<'_> {
    /// The user's word comes first, then the server's, then what the HTTP method promises.
    fn permission(&self) -> Option<Permission> {
        let hint = |name| self.declared?.annotations.get(name)?.as_bool();
        self.manifest.permission.or(match (hint("readOnlyHint"), hint("destructiveHint"), self.call) {
            (Some(true), ..) => Some(Permission::ReadOnly),
            (Some(false), ..) | (_, Some(true), _) => Some(Permission::Write),
            (.., Some(Call::Http(http))) if http.only_reads() => Some(Permission::ReadOnly),
            (.., Some(Call::Http(http))) if http.writes() => Some(Permission::Write),
            _ => None,
        })
    }

    pub fn only_reads(&self) -> bool {
        self.permission() == Some(Permission::ReadOnly)
    }

    pub fn writes(&self) -> bool {
        self.permission().map_or(self.manifest.allow_side_effects, |permission| permission == Permission::Write)
    }

    fn has_own_params(&self) -> bool {
        let Manifest { params, fingerprint, .. } = self.manifest;
        params.as_ref().is_some_and(|cases| !cases.is_empty())
            || fingerprint.as_ref().is_some_and(|keys| !keys.input.is_empty())
    }

    fn needs_params(&self) -> bool {
        self.call.is_some_and(|call| !call.url_placeholders().is_empty())
            || self.input.is_some_and(|schema| !schema.validator.is_valid(&json!({})))
    }

    pub fn generates_params(&self) -> bool {
        self.only_reads() && (self.needs_params() || self.input.is_some_and(Schema::has_properties))
    }

    pub fn hold(&self) -> Option<Hold> {
        let lacks_params = !self.has_own_params() && self.needs_params();
        let is_opted_in = self.has_own_params() || self.manifest.allow_side_effects;
        let host_is_a_param = matches!(self.call, Some(Call::Http(http)) if http.origin().contains('{'));
        let (reason, message) = match self.permission() {
            Some(Permission::Write) if !self.manifest.allow_side_effects => (
                Reason::SideEffects,
                "it writes, so it is not called; to allow that, add `allow_side_effects: true` and `params`",
            ),
            Some(Permission::Write) if lacks_params => {
                (Reason::NeedsParams, "it writes, so its parameters are never made up; add `params`")
            }
            Some(Permission::ReadOnly) if lacks_params && host_is_a_param => {
                (Reason::NeedsParams, "a parameter chooses its host, so it is never made up; add `params`")
            }
            None if lacks_params || (self.is_discovered && !is_opted_in) => (
                Reason::SideEffects,
                "nothing says that it only reads, so it is not called; add `permission: read_only`, or your own `params`",
            ),
            _ => return None,
        };
        Some(Hold::new(reason, message))
    }
}
