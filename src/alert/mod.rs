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
    /// All who get it.
    pub to: Vec<String>,
    /// The one that this copy is for.
    pub recipient: String,
    pub subject: String,
    pub text: String,
}

impl Mail {
    /// One for each recipient, so that each is delivered, retried and recorded on its own.
    pub fn copies(&self, to: &[String]) -> Vec<Self> {
        to.iter().map(|recipient| Self { to: to.to_vec(), recipient: recipient.clone(), ..self.clone() }).collect()
    }

    /// Tells this copy from all others.
    pub fn key(&self) -> String {
        format!("{} {}", self.id, self.recipient)
    }

    pub fn new_id() -> String {
        format!("skillwatch.{}", hex::encode(rand::random::<[u8; 12]>()))
    }
}
