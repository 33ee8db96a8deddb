//! Times the Rust client with 1,000 and 10,000 skills: loading its view, `rank` and `report`.
//!
//! It needs nats-server on `PATH`, and plays the daemon itself.

use std::hint::black_box;
use std::net::TcpListener;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::ensure;
use async_nats::ConnectOptions;
use async_nats::jetstream::{self, kv};
use serde_json::Value;
use skillwatch::client::{CallOutcome, Client};
use skillwatch::wire::Names;
use tokio::process::Command;

const ROUNDS: usize = 7;
const CALLS: u32 = 20_000;

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}

/// The time of one of `calls` calls.
fn time_of(calls: u32, work: impl Fn()) -> Duration {
    let round = |_| {
        let started = Instant::now();
        for _ in 0..calls {
            work();
        }
        started.elapsed() / calls
    };
    median((0..ROUNDS).map(round).collect())
}

/// Writes a record for each skill, and gives the bucket of heartbeats.
async fn publish(url: &str, skills: &[String]) -> anyhow::Result<kv::Store> {
    let patient = ConnectOptions::new().retry_on_initial_connect();
    let buckets = jetstream::new(patient.connect(url).await?);
    let names = Names::default();
    // async-nats cannot create a bucket on nats-server 2.9.
    for bucket in [names.status_bucket(), names.node_bucket()] {
        let stream = jetstream::stream::Config {
            name: format!("KV_{bucket}"),
            subjects: vec![format!("$KV.{bucket}.>")],
            max_messages_per_subject: 1,
            ..Default::default()
        };
        buckets.create_stream(stream).await?;
    }
    let records = buckets.get_key_value(names.status_bucket()).await?;
    let vectors: Value = serde_json::from_str(include_str!("../clients/vectors.json"))?;
    let mut record = vectors["views"]["record"].clone();
    record["status"] = "normal".into();
    record["routable"] = true.into();
    for skill in skills {
        record["skill"] = skill.as_str().into();
        records.put(skill, record.to_string().into()).await?;
    }
    Ok(buckets.get_key_value(names.node_bucket()).await?)
}

async fn measure(count: usize) -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let _server = Command::new("nats-server")
        .args(["-js", "-a", "127.0.0.1", "-p", &port.to_string(), "-sd"])
        .arg(folder.path())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let url = format!("nats://127.0.0.1:{port}");
    let skills = Vec::from_iter((0..count).map(|number| format!("server/tool_{number}")));
    let nodes = publish(&url, &skills).await?;

    let mut loads = Vec::new();
    for _ in 0..ROUNDS {
        nodes.put("a", "{}".into()).await?;
        let started = Instant::now();
        let health = Client::connect(&url).await?;
        loads.push(started.elapsed());
        ensure!(
            health.is_live() && health.skills().len() == count,
            "the view is not whole"
        );
    }
    let health = Client::connect(&url).await?;
    let ten = time_of(CALLS, || drop(black_box(health.rank(&skills[..10]))));
    let all = time_of(10, || drop(black_box(health.rank(&skills))));
    let reporter = health.reporter("benchmark");
    let latency = Duration::from_millis(130);
    let report = time_of(CALLS, || {
        reporter.report(&skills[0], CallOutcome::Ok, latency)
    });
    let load = median(loads);
    println!("| {count} | {load:.1?} | {ten:.1?} | {all:.1?} | {report:.1?} |");
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    println!("| skills | `connect` | `rank` of ten | `rank` of all | `report` |");
    for count in [1000, 10_000] {
        measure(count).await?;
    }
    Ok(())
}
