//! skillwatch keeps AI agents away from broken tools.
//!
//! It probes their tools ("skills"), and publishes each one's status over NATS as normal, degraded
//! or faulty, for the routers that choose between them.
//!
//! A router needs only [`client`] and [`wire`]: depend on this crate with `default-features =
//! false` and `features = ["client"]`. The other modules are the daemon's insides, and change
//! without notice. To read those, start with docs/architecture.md and then `node`, which is one
//! daemon's whole logic. `daemon` does its I/O.

#![warn(missing_docs, unreachable_pub)]

#[cfg(feature = "client")]
pub mod client;
pub mod wire;

// These are public only for the binary, the benchmarks and the tests.
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod config;
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod engine;
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod mcp;
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod model;
#[cfg(feature = "daemon")]
#[doc(hidden)]
pub mod search;

#[cfg(feature = "daemon")]
mod alert;
#[cfg(feature = "daemon")]
mod check;
#[cfg(feature = "daemon")]
mod control;
#[cfg(feature = "daemon")]
mod daemon;
#[cfg(feature = "daemon")]
mod disk;
#[cfg(feature = "daemon")]
mod drift;
#[cfg(feature = "daemon")]
mod embeddings;
#[cfg(feature = "daemon")]
mod fleet;
#[cfg(feature = "daemon")]
mod gateway;
#[cfg(feature = "daemon")]
mod limits;
#[cfg(feature = "daemon")]
mod memory;
#[cfg(feature = "daemon")]
mod node;
#[cfg(feature = "daemon")]
mod probe;
#[cfg(feature = "daemon")]
mod publish;
#[cfg(feature = "daemon")]
mod registry;
#[cfg(feature = "daemon")]
mod repeats;
#[cfg(feature = "daemon")]
mod schemas;
#[cfg(feature = "daemon")]
mod store;
#[cfg(feature = "daemon")]
mod sync;
#[cfg(feature = "daemon")]
mod text;
#[cfg(feature = "daemon")]
mod transport;
#[cfg(feature = "daemon")]
mod web;

#[cfg(all(test, feature = "daemon"))]
mod fuzz;
#[cfg(all(test, feature = "daemon"))]
mod simulation;

/// The settings for property tests, with which they try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 128,
        ..Config::default()
    }
}

/// For property tests: small JSON values that are made of these keys and texts, and so often have
/// some in common.
#[cfg(all(test, feature = "daemon"))]
fn json_of(words: &'static [&str]) -> impl proptest::strategy::Strategy<Value = serde_json::Value> {
    use proptest::prelude::*;
    use serde_json::Value;
    let word = move || prop::sample::select(words).prop_map(String::from);
    let scalar = prop_oneof![
        Just(Value::Null),
        (1_234_566..1_234_569).prop_map(Value::from),
        word().prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 16, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec((word(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// For serde's `skip_serializing_if`, to leave out of stored JSON what most skills do not have.
#[cfg(feature = "daemon")]
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
