//! Mail: a pure policy and renderer, and an outbox that delivers over SMTP.

mod outbox;
mod policy;
mod render;
mod smtp;

pub use outbox::{Outbox, Route};
pub use policy::{Notice, Policy, Told};
pub use render::render;
use serde::{Deserialize, Serialize};

/// Stored as JSON: fields may be added, and none renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mail {
    /// The local part of its Message-ID.
    pub id: String,
    pub at: i64,
    pub subject: String,
    pub text: String,
}

impl Mail {
    pub fn new_id() -> String {
        format!("skillwatch.{}", hex::encode(rand::random::<[u8; 12]>()))
    }
}
