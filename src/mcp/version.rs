//! What differs between revisions of MCP: how a client introduces itself, and what a server
//! answers. It builds and reads JSON, and sends nothing.

use rmcp::model::{ErrorCode, ProtocolVersion};
use serde_json::Value;
use serde_json::value::RawValue;

use super::fields::RawFields;
use super::message::{ErrorObject, field_as, fields, to_raw};
use crate::check::Fault;

/// The revision that is spoken in [`ProtocolEra::Modern`].
pub(crate) const MODERN_VERSION: ProtocolVersion = ProtocolVersion::V_2026_07_28;

pub(crate) const META_PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const META_CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub(crate) const META_CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";

/// A group of revisions that a client has to speak in the same way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolEra {
    /// Revision 2026-07-28 has no `initialize` and no sessions. Each request says who is asking.
    Modern,
    /// The earlier revisions, in which a connection starts with `initialize`.
    Initialize,
    /// The same, over the HTTP+SSE transport of revision 2024-11-05.
    LegacySse,
}

/// What a server said about itself when the session began.
#[derive(Clone, Debug)]
pub struct Handshake {
    pub era: ProtocolEra,
    /// The whole result of `initialize`, or of `server/discover` in the modern era.
    pub result: Box<RawValue>,
}

/// What a client says about itself.
#[derive(Clone, Debug)]
pub struct ClientIdentity {
    /// The `clientInfo` object, with at least a `name` and a `version`.
    pub info: Box<RawValue>,
    /// The `capabilities` object. The session's handler has to serve what it announces.
    pub capabilities: Box<RawValue>,
}

impl ClientIdentity {
    /// The parameters of `initialize`, which offer the latest revision that has it.
    pub(super) fn initialize_params(&self) -> Box<RawValue> {
        let version = to_raw(&ProtocolVersion::LATEST_WITH_INITIALIZE);
        to_raw(&RawFields::from_iter([
            ("capabilities".to_owned(), &*self.capabilities),
            ("clientInfo".to_owned(), &*self.info),
            ("protocolVersion".to_owned(), &*version),
        ]))
    }

    /// Adds to `params` the `_meta` that every request needs in the modern era.
    ///
    /// All that the caller has put in `_meta` is kept, even its own client info and capabilities,
    /// which that era allows to vary by request. Only the protocol version is always the session's,
    /// as it has to match the HTTP header.
    pub(super) fn add_meta(&self, params: Option<&RawValue>) -> Result<Box<RawValue>, Fault> {
        let version = to_raw(&MODERN_VERSION);
        let mut params = fields_or_empty(params)?;
        let mut meta = fields_or_empty(params.get("_meta"))?;
        meta.insert(META_PROTOCOL_VERSION, &version);
        for (name, own) in [
            (META_CLIENT_INFO, &self.info),
            (META_CLIENT_CAPABILITIES, &self.capabilities),
        ] {
            meta.insert(name, meta.get(name).unwrap_or(own));
        }
        let meta = to_raw(&meta);
        params.insert("_meta", &meta);
        Ok(to_raw(&params))
    }
}

fn fields_or_empty(object: Option<&RawValue>) -> Result<RawFields<'_>, Fault> {
    match object {
        Some(object) if object.get() != "null" => fields(object)
            .ok_or_else(|| Fault::inconclusive("a request's `params` and `_meta` must be objects")),
        _ => Ok(RawFields::default()),
    }
}

/// Whether a result of `server/discover` lists [`MODERN_VERSION`].
pub(crate) fn supports_modern(discover_result: &RawValue) -> bool {
    lists_modern(discover_result, "supportedVersions")
}

/// Whether an error refuses our revision and yet offers [`MODERN_VERSION`], as can happen while a
/// server's instances are being upgraded.
pub(crate) fn offers_modern(error: &ErrorObject) -> bool {
    error.code == ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
        && error
            .data()
            .is_some_and(|data| lists_modern(data, "supported"))
}

fn lists_modern(object: &RawValue, field: &str) -> bool {
    let versions: Vec<Value> = field_as(object, field).unwrap_or_default();
    versions
        .iter()
        .any(|version| version == MODERN_VERSION.as_str())
}
