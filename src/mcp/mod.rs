//! The Model Context Protocol (MCP), over raw JSON: a client here, and a server in `server`.
//!
//! A [`Connector`] starts or reaches a server, and negotiates the protocol's revision. The
//! [`Session`] that it gives sends any request or notification, and a [`Handler`] receives all that
//! the server sends of its own accord. The three transports are stdio, streamable HTTP, and the
//! HTTP+SSE of revision 2024-11-05.
//!
//! Parameters, results and errors stay [`RawValue`](serde_json::value::RawValue)s, because typed
//! readers drop unknown fields and the digits of long numbers.
//!
//! This module holds no policy. It does not decide what to call or when, does not restart a server
//! that has ended, and does not know what a tool, a skill or a probe is.

mod connect;
mod fields;
mod handler;
mod headers;
mod legacy_sse;
mod message;
mod paging;
mod pending;
mod post;
pub(crate) mod server;
mod session;
mod sse;
mod stdio;
mod streamable;
#[cfg(test)]
mod tests;
mod transport;
mod version;

pub use connect::Connector;
pub(crate) use fields::RawFields;
pub use handler::{Handler, Responder};
pub(crate) use headers::check_arguments as check_argument_headers;
pub use message::{ErrorObject, RequestId, RpcError, RpcRequest, RpcResult, ServerMessage, to_raw};
pub(crate) use message::{field, field_as, fields, with_field};
pub(crate) use paging::{ListRequest, Pages, PagesEnd};
pub use session::Session;
pub use version::{ClientIdentity, Handshake, ProtocolEra};
pub(crate) use version::{META_CLIENT_CAPABILITIES, META_CLIENT_INFO, META_PROTOCOL_VERSION};
