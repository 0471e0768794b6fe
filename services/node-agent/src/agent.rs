//! The agent's loop: it hands events to the node, and carries out the node's effects.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::Context;
use async_nats::Message;
use dunlin_executor::{Executor, ExecutorEvent, Finished};
use dunlin_node::{Effect, Event, Gauges, Node};
use dunlin_policy::Seed;
use dunlin_protocol::message::{ModelRef, ToNode};
use dunlin_protocol::{Time, subjects};
use dunlin_telemetry::{SnapshotMetrics, Telemetry};
use dunlin_transport::blobs::Blobs;
use dunlin_transport::states::States;
use dunlin_transport::{Bus, Clock, Decoder, Store};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio::process::Command;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::contact::Contact;
use crate::neighbours::ExchangeRequest;
use crate::options::Options;
use crate::output::OutputStores;
use crate::{metrics, models, neighbours, protocol_check};

/// How long a stopping agent waits for its tasks to end and for the controller to record that.
const LEAVING_TIME: Duration = Duration::from_secs(4);
/// How long it then waits for its last messages to reach NATS.
const FLUSH_TIME: Duration = Duration::from_millis(200);
/// The most messages, and the most events from the executor, that are taken in between two ticks.
const EVENTS_PER_TICK: usize = 256;

struct Agent {
    name: String,
    node: Node,
    /// What the node has asked for since the last call of `act`.
    effects: Vec<Effect>,
    clock: Clock,
    bus: Bus,
    decoder: Decoder,
    contact: Contact,
    executor: Executor,
    /// The store of the inputs that are too large to travel with their tasks.
    values: Blobs,
    /// Requests to the background tasks. A new request replaces any that has not been taken up.
    wanted_exchange: watch::Sender<ExchangeRequest>,
    wanted_model: watch::Sender<Option<ModelRef>>,
    telemetry: Telemetry,
    board: SnapshotMetrics<Gauges>,
}

/// Runs tasks until `stop` completes, and then gives back those that the node still has.
/// `supervisor` is the command that starts the executor's supervisor.
pub async fn run(
    bus: Bus,
    options: Options,
    telemetry: Telemetry,
    tls_ca: Option<String>,
    mut supervisor: Command,
    onnxruntime: PathBuf,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    telemetry.readiness.set(false);
    let identity = options.identity()?;
    let clock = Clock::start();
    let states = States::new(&options.redis_url, tls_ca.as_deref())
        .context("--redis-url is not a Redis address")?;
    let mut inbox = stream::select_all([
        bus.subscribe(subjects::orders(identity.id)).await?,
        bus.subscribe(subjects::notes(identity.id)).await?,
        bus.subscribe(subjects::ALL_NODES).await?,
    ]);
    let mut mismatch = tokio::spawn(protocol_check::wait_for_mismatch(bus.clone()));

    let stores = OutputStores::new(&bus).await;
    supervisor.args(options.task_user());
    let executor = Executor::new(&identity.name, supervisor, move |chunk| stores.store(chunk))?;
    if let Some(user) = &options.run_as {
        dunlin_executor::supervisor::switch_to(user)?;
    }

    let (events, mut background_events) = mpsc::channel(4);
    let (wanted_exchange, exchange_requests) = watch::channel(ExchangeRequest::default());
    let (wanted_model, model_requests) = watch::channel(None);
    tokio::spawn(neighbours::exchange(identity.id, states, exchange_requests, events.clone()));
    tokio::spawn(models::fetch(
        Blobs::new(&bus, Store::MODELS).await,
        onnxruntime,
        model_requests,
        events,
        metrics::inference_times(&telemetry),
    ));

    info!("{} offers {}", identity.name, identity.capacity);
    let mut agent = Agent {
        name: identity.name.clone(),
        node: Node::new(identity, options.settings(), Seed(rand::random()), clock.now()),
        effects: Vec::new(),
        clock,
        values: Blobs::new(&bus, Store::VALUES).await,
        bus,
        decoder: Decoder::default(),
        contact: Contact::new(clock.now()),
        executor,
        wanted_exchange,
        wanted_model,
        board: metrics::board(&telemetry),
        telemetry,
    };
    let mut stop = pin!(stop);
    let mut leave_by = None;
    loop {
        tokio::select! {
            biased;
            () = &mut stop, if leave_by.is_none() => agent.handle(Event::Leave),
            error = &mut mismatch => return Err(error?),
            Some(event) = background_events.recv() => agent.handle(event),
            news = agent.executor.next() => agent.on_executor_news(news?),
            Some(message) = inbox.next() => agent.on_message(&message),
            () = clock.sleep_until(agent.node.next_deadline()) => {}
        }
        agent.take_waiting_events(&mut inbox)?;
        agent.act().await;
        let now = clock.now();
        agent.monitor(now).await;
        if agent.node.is_leaving() {
            let leave_by = *leave_by.get_or_insert(now + LEAVING_TIME);
            if agent.node.may_exit() || now > leave_by {
                let _ = timeout(FLUSH_TIME, agent.bus.nats().flush()).await;
                return Ok(agent.executor.close().await?);
            }
        }
    }
}

impl Agent {
    fn handle(&mut self, event: Event) {
        self.node.handle(self.clock.now(), event, &mut self.effects);
    }

    /// Takes in what has already arrived, so that the node deals with all of it in one tick.
    fn take_waiting_events(
        &mut self,
        inbox: &mut (impl Stream<Item = Message> + Unpin),
    ) -> anyhow::Result<()> {
        for _ in 0..EVENTS_PER_TICK {
            let Some(news) = self.executor.next().now_or_never() else { break };
            self.on_executor_news(news?);
        }
        for _ in 0..EVENTS_PER_TICK {
            let Some(Some(message)) = inbox.next().now_or_never() else { break };
            self.on_message(&message);
        }
        Ok(())
    }

    fn on_executor_news(&mut self, news: ExecutorEvent) {
        match news {
            ExecutorEvent::Finished(runs) => {
                let now = self.clock.now();
                for Finished { id, exit, startup } in runs {
                    let exited = Event::Exited { run: id, exit, startup };
                    self.node.handle(now, exited, &mut self.effects);
                }
            }
            ExecutorEvent::Wanted(blob) => {
                let values = self.values.clone();
                let fetch = async move { values.get_patiently(blob).await.map(Into::into) };
                self.executor.supply(blob, fetch);
            }
            ExecutorEvent::Warm(pools) => self.handle(Event::Warm(pools)),
        }
    }

    fn on_message(&mut self, message: &Message) {
        // NATS lets only a controller send on the subjects for orders. An order that comes on any
        // other subject could be from any node, so it is not obeyed.
        let is_from_controller = message.subject.starts_with(subjects::ORDERS);
        let event = match self.decoder.decode(message) {
            Some(orders @ ToNode::Orders { .. }) if is_from_controller => Event::Message(orders),
            Some(notes @ ToNode::Notes { .. }) if !is_from_controller => Event::Message(notes),
            _ => Event::Malformed,
        };
        self.handle(event);
    }

    /// Ticks the node if it is due, and carries out its effects.
    async fn act(&mut self) {
        if self.node.next_deadline() <= self.clock.now() {
            self.handle(Event::Tick);
        }
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Start(launch) => self.executor.start(launch),
                Effect::Pools(pools) => self.executor.set_pools(pools),
                Effect::Stop(run) => self.executor.stop(run),
                Effect::Send(node, message) => self.bus.send(subjects::notes(node), &message).await,
                Effect::Report(report) => self.bus.send(subjects::REPORT, &report).await,
                Effect::Span(span) => self.telemetry.send(span, &self.name),
                Effect::Log(records) => self.bus.send(subjects::LOG, &records).await,
                Effect::Exchange(state, neighbours) => {
                    self.wanted_exchange.send_replace(ExchangeRequest { state, neighbours });
                }
                Effect::Fetch(model) => {
                    self.wanted_model.send_replace(Some(model));
                }
            }
        }
    }

    /// Updates the metrics, and reacts to losing or regaining the controller.
    async fn monitor(&mut self, now: Time) {
        let gauges = self.node.gauges(now);
        let has_controller = gauges.has_controller;
        let has_changed = self.contact.update(has_controller, now);
        if has_changed {
            if !has_controller {
                warn!("no controller answers; running tasks continue, but no new ones will start");
            }
            self.executor.set_cut_off(!has_controller);
            self.telemetry.readiness.set(has_controller);
        }
        self.contact.switch_server_if_due(&self.bus, now).await;
        self.board.post(gauges);
    }
}
