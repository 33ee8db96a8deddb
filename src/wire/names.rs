//! The names of NATS subjects, streams and buckets, and the encoding of a skill's name as a key.
//!
//! Daemons and routers must agree on these, so both get them here. Nothing here talks to NATS.

use std::fmt::Write;

/// What all names start with, unless `nats.prefix` is configured.
pub const DEFAULT_PREFIX: &str = "skillwatch";

/// The subjects, stream and buckets under one prefix. Different prefixes let several independent
/// installations share a NATS server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names {
    prefix: String,
    domain: Option<String>,
}

impl Default for Names {
    fn default() -> Self {
        Self::new(DEFAULT_PREFIX)
    }
}

impl Names {
    /// The names under `prefix`, which must be the daemon's `nats.prefix`.
    pub fn new(prefix: impl Into<String>) -> Self {
        Self {
            prefix: prefix.into(),
            domain: None,
        }
    }

    /// The same names in a JetStream domain, which is how buckets are reached across a leaf node.
    #[must_use]
    pub fn in_domain(mut self, domain: impl Into<String>) -> Self {
        self.domain = Some(domain.into());
        self
    }

    /// What the subjects of JetStream's API start with.
    pub fn api_prefix(&self) -> String {
        match &self.domain {
            Some(domain) => format!("$JS.{domain}.API"),
            None => "$JS.API".to_owned(),
        }
    }

    /// The JetStream domain, unless it is that of the server which is connected to.
    pub fn domain(&self) -> Option<&str> {
        self.domain.as_deref()
    }

    /// The subject on which a skill's [`Record`](super::Record) is published when its status
    /// changes. `key` comes from [`encode_key`], or is a wildcard.
    pub fn status_subject(&self, key: &str) -> String {
        format!("{}.status.{key}", self.prefix)
    }

    /// The subject of a skill's [`DriftEvent`](super::DriftEvent)s. `key` comes from
    /// [`encode_key`], or is a wildcard.
    pub fn drift_subject(&self, key: &str) -> String {
        format!("{}.drift.{key}", self.prefix)
    }

    /// The subject to which routers send their [`Report`](super::Report)s.
    pub fn report_subject(&self) -> String {
        format!("{}.report", self.prefix)
    }

    /// The subject on which one revision of an announced function is called.
    pub fn function_subject(&self, name: &str, revision: &str) -> String {
        format!("{}.skill.{}.{revision}", self.prefix, encode_key(name))
    }

    /// The subject on which every announced function answers a `PING`, `INFO` or `STATS`.
    #[cfg(feature = "daemon")]
    pub(crate) fn service_subject(&self, verb: &str) -> String {
        format!("$SRV.{verb}.{}", self.prefix)
    }

    /// What the subjects for functions' replies start with. A server's permissions can let routers
    /// publish there, and to no other inbox.
    #[cfg(feature = "daemon")]
    pub(crate) fn function_inbox_prefix(&self) -> String {
        format!("_INBOX.{}.functions", self.prefix)
    }

    /// The JetStream stream that keeps the messages of the status and drift subjects.
    pub fn event_stream(&self) -> String {
        format!("{}_events", self.prefix)
    }

    /// The key-value bucket with each skill's latest [`Record`](super::Record).
    pub fn status_bucket(&self) -> String {
        format!("{}_status", self.prefix)
    }

    /// The key-value bucket with each daemon's latest [`Heartbeat`](super::Heartbeat).
    pub fn node_bucket(&self) -> String {
        format!("{}_nodes", self.prefix)
    }

    /// The key-value bucket for what daemons share with each other.
    #[cfg(feature = "daemon")]
    pub(crate) fn fleet_bucket(&self) -> String {
        format!("{}_fleet", self.prefix)
    }

    /// The subject to which gateways send their logs of requests that nothing matched.
    #[cfg(feature = "daemon")]
    pub(crate) fn missing_subject(&self) -> String {
        format!("{}.missing", self.prefix)
    }

    /// The subject on which the daemon called `node` takes requests from the others.
    #[cfg(feature = "daemon")]
    pub(crate) fn node_subject(&self, node: &str) -> String {
        format!("{}.node.{}", self.prefix, encode_key(node))
    }
}

/// Encodes the name of a skill or a daemon as one subject token, which is also its bucket key.
///
/// Each byte other than an ASCII letter, a digit, `_`, `-` or `/` is written as `=XX` in
/// hexadecimal, so `web search` becomes `web=20search`.
pub fn encode_key(name: &str) -> String {
    let mut key = String::with_capacity(name.len());
    for byte in name.bytes() {
        if byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'/') {
            key.push(char::from(byte));
        } else {
            // Writing to a `String` cannot fail.
            let _ = write!(key, "={byte:02X}");
        }
    }
    key
}

/// The name behind a key, or `None` if [`encode_key`] cannot have written it.
pub fn decode_key(key: &str) -> Option<String> {
    let mut parts = key.split('=');
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (hex, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(hex, 16).ok()?);
        bytes.extend(rest.bytes());
    }
    let name = String::from_utf8(bytes).ok()?;
    // Other spellings are refused, so that no two keys stand for the same name.
    (encode_key(&name) == key).then_some(name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn awkward_names_get_distinct_keys() {
        let keys = ["web search", "a.b", "a_b", "*", "查询", "time/now", "a@1"].map(encode_key);
        assert_eq!(
            keys,
            [
                "web=20search",
                "a=2Eb",
                "a_b",
                "=2A",
                "=E6=9F=A5=E8=AF=A2",
                "time/now",
                "a=401"
            ]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_key_is_one_token_and_gives_its_name_back(name in ".{1,40}") {
            let key = encode_key(&name);
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-/=".contains(&byte);
            prop_assert!(key.bytes().all(is_allowed));
            prop_assert_eq!(decode_key(&key), Some(name));
        }
    }
}
