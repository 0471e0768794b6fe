//! Joins many nodes to a live cluster from one process.
//!
//! Each is the real state machine, with its own connections to NATS and Redis. It has no executor, so each
//! of its tasks succeeds at once, and no model, so it decides by rule.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, process};

use anyhow::Result;
use clap::Parser;
use dunlin_node::{Effect, Event, Identity, Node, ObjectStore, Settings};
use dunlin_node_agent::neighbours::{self, ExchangeRequest};
use dunlin_policy::Seed;
use dunlin_protocol::{Ending, Exit, NodeId, Resources, subjects};
use dunlin_transport::states::States;
use dunlin_transport::{Bus, Clock, Credentials, Decoder, Role};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

/// The nodes join this far apart, which also spreads their heartbeats.
const JOINING_PAUSE: Duration = Duration::from_millis(3);

#[derive(Debug, Parser)]
struct Options {
    /// The cluster's agent.toml
    settings: PathBuf,
    /// How many nodes to run, each with 4 CPUs
    nodes: u32,
}

#[derive(Clone, Deserialize)]
struct Servers {
    #[serde(flatten)]
    credentials: Credentials,
    redis_url: String,
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let servers: Servers = toml::from_str(&fs::read_to_string(options.settings)?)?;
    let mut nodes = JoinSet::new();
    for number in 0..options.nodes {
        nodes.spawn(run(number, servers.clone()));
        tokio::time::sleep(JOINING_PAUSE).await;
    }
    nodes.join_next().await.transpose()?.unwrap_or(Ok(()))
}

/// Returns only with an error.
async fn run(number: u32, Servers { credentials, redis_url }: Servers) -> Result<()> {
    let id = NodeId(rand::random());
    let bus = Bus::join(&credentials, Role::Agent).await?;
    let (wanted_exchange, requests) = watch::channel(ExchangeRequest::default());
    let (sender, mut states) = mpsc::channel(1);
    tokio::spawn(neighbours::exchange(id, States::new(&redis_url, None)?, requests, sender));
    let mut inbox = stream::select_all([
        bus.subscribe(subjects::orders(id)).await?,
        bus.subscribe(subjects::notes(id)).await?,
        bus.subscribe(subjects::ALL_NODES).await?,
    ]);
    let identity = Identity {
        id,
        name: format!("swarm-{number}"),
        pid: process::id(),
        capacity: Resources::new(4.0, 0),
        gpus: Vec::new(),
        objects: ObjectStore { host: number, endpoint: None, limit: 0 },
    };
    let clock = Clock::start();
    let mut node = Node::new(identity, Settings::default(), Seed(rand::random()), clock.now());
    let (mut decoder, mut events, mut effects) = (Decoder::default(), Vec::new(), Vec::new());
    loop {
        if events.is_empty() {
            tokio::select! {
                biased;
                Some(message) = inbox.next() => events.extend(decoder.decode(&message).map(Event::Message)),
                Some(event) = states.recv() => events.push(event),
                () = clock.sleep_until(node.next_deadline()) => {}
            }
        }
        for event in events.drain(..).chain([Event::Tick]) {
            node.handle(clock.now(), event, &mut effects);
        }
        for effect in effects.drain(..) {
            match effect {
                Effect::Start(launch) => events.extend(launch.runs().map(|run| {
                    let exit = Exit::without_running(Ending::Exited(0));
                    Event::Exited { run: run.id, exit, startup: Duration::ZERO }
                })),
                Effect::Send(to, message) => bus.send(subjects::notes(to), &message).await,
                Effect::Report(report) => bus.send(subjects::REPORT, &report).await,
                Effect::Exchange(state, neighbours) => {
                    wanted_exchange.send_replace(ExchangeRequest { state, neighbours });
                }
                _ => {}
            }
        }
    }
}
