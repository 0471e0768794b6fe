//! The agent's loop: it hands events to the node, and carries out the node's effects.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use async_nats::Message;
use dunlin_executor::ExecutorEvent;
use dunlin_node::{Effect, Event, Gauges, Node};
use dunlin_policy::Seed;
use dunlin_protocol::message::{ModelRef, ToNode};
use dunlin_protocol::users::OPERATOR;
use dunlin_protocol::{NodeId, Time, subjects};
use dunlin_telemetry::{SnapshotMetrics, Telemetry};
use dunlin_transport::blobs::Blobs;
use dunlin_transport::states::States;
use dunlin_transport::{Bus, Clock, Credentials, Decoder, Store};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::contact::Contact;
use crate::neighbours::ExchangeRequest;
use crate::objects::ObjectService;
use crate::options::Options;
use crate::pressure::PressureGauge;
use crate::supervisors::{Launcher, News, Supervisors};
use crate::{metrics, models, neighbours, protocol_check};

/// How long a stopping agent waits, after its tasks' grace, for the controller to record their ends.
const LEAVING_TIME: Duration = Duration::from_secs(2);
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
    pressure: PressureGauge,
    supervisors: Supervisors,
    objects: ObjectService,
    /// Requests to the background tasks. A new request replaces any that has not been taken up.
    wanted_exchange: watch::Sender<ExchangeRequest>,
    wanted_model: watch::Sender<Option<ModelRef>>,
    telemetry: Telemetry,
    board: SnapshotMetrics<Gauges>,
}

/// Runs tasks until `stop` completes, and then gives back those that the node still has.
/// `program` is one that runs the executor's supervisor when it is given the subcommand `supervisor`.
pub async fn run(
    bus: Bus,
    options: Options,
    telemetry: Telemetry,
    credentials: Credentials,
    program: PathBuf,
    onnxruntime: PathBuf,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    telemetry.readiness.set(false);
    let id = NodeId(rand::random());
    let clock = Clock::start();
    let started = clock.now();
    let states = States::new(&options.redis_url, credentials.tls_ca.as_deref())
        .context("--redis-url is not a Redis address")?;
    let mut inbox = stream::select_all([
        bus.subscribe(subjects::orders(id)).await?,
        bus.subscribe(subjects::notes(id)).await?,
        bus.subscribe(subjects::ALL_NODES).await?,
    ]);
    let mut mismatch = tokio::spawn(protocol_check::wait_for_mismatch(bus.clone()));

    let logs = Blobs::new(&bus, Store::OUTPUT).await;
    let options = Arc::new(options);
    let launcher = Launcher { program, options: Arc::clone(&options), logs, bus: bus.clone() };
    let mut executor = launcher.start(OPERATOR)?;
    let ExecutorEvent::Ready(folder) = executor.next().await? else {
        anyhow::bail!("the supervisor did not start")
    };
    let (objects, store) =
        ObjectService::start(id, folder, &options.objects, &bus, &credentials.nats_url).await?;
    let identity = options.identity(id, store)?;
    let settings = options.settings(options.terms(clock.now() - started)?);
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
        node: Node::new(identity, settings, Seed(rand::random()), clock.now()),
        effects: Vec::new(),
        clock,
        objects,
        bus,
        decoder: Decoder::default(),
        contact: Contact::new(clock.now()),
        pressure: PressureGauge::new(clock.now()),
        supervisors: Supervisors::new(launcher, executor),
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
            news = agent.supervisors.next() => agent.on_executor_news(news?),
            Some(message) = inbox.next() => agent.on_message(&message),
            () = agent.objects.store().wait_for_news() => {}
            () = clock.sleep_until(agent.node.next_deadline()) => {}
        }
        agent.take_waiting_events(&mut inbox)?;
        agent.act().await;
        let now = clock.now();
        agent.monitor(now).await;
        if agent.node.is_leaving() {
            let leave_by = *leave_by.get_or_insert(now + agent.node.longest_grace() + LEAVING_TIME);
            if agent.node.may_exit() || now > leave_by {
                let _ = timeout(FLUSH_TIME, agent.bus.nats().flush()).await;
                return Ok(agent.supervisors.close().await?);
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
        for news in self.objects.store().take_news() {
            self.handle(news);
        }
        for _ in 0..EVENTS_PER_TICK {
            let Some(news) = self.supervisors.next().now_or_never() else { break };
            self.on_executor_news(news?);
        }
        for _ in 0..EVENTS_PER_TICK {
            let Some(Some(message)) = inbox.next().now_or_never() else { break };
            self.on_message(&message);
        }
        Ok(())
    }

    fn on_executor_news(&mut self, news: News) {
        let now = self.clock.now();
        self.supervisors
            .follow(news, &self.objects, |event| self.node.handle(now, event, &mut self.effects));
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
        // These cannot wait for the tick, by when the same object may have arrived again.
        for effect in self.effects.extract_if(.., |effect| matches!(effect, Effect::DropObject(_)))
        {
            if let Effect::DropObject(object) = effect {
                self.supervisors.remove(object);
                self.objects.remove(object);
            }
        }
    }

    /// Ticks the node if it is due, and carries out its effects.
    async fn act(&mut self) {
        if self.node.next_deadline() <= self.clock.now() {
            self.handle(Event::Traffic(self.objects.store().traffic()));
            self.handle(Event::Tick);
        }
        for effect in self.effects.drain(..) {
            match effect {
                Effect::Start(launch) => self.supervisors.start(launch),
                Effect::Pools(pools) => self.supervisors.set_pools(pools),
                Effect::Stop(run) => self.supervisors.stop(run),
                Effect::FetchObject(object) => self.objects.prefetch(object),
                Effect::StoreObject(object) => self.objects.save(object),
                Effect::DropObject(object) => {
                    self.supervisors.remove(object);
                    self.objects.remove(object);
                }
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
            self.supervisors.set_cut_off(!has_controller);
            self.telemetry.readiness.set(has_controller);
        }
        self.contact.switch_server_if_due(&self.bus, now).await;
        if let Some(pressure) = self.pressure.read(gauges.busy_cpus, now) {
            self.handle(Event::Pressure(pressure));
        }
        self.objects.store().set_usage(gauges.objects);
        self.board.post(gauges);
    }
}
