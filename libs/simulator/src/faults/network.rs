//! The simulated network. It alone decides whether a message arrives, how many times, and when.

use std::time::Duration;

use dunlin_backlog::Request;
use dunlin_protocol::message::{NodeState, Report, ToNode};
use dunlin_protocol::{NodeId, Time, wire};
use rand::RngExt;
use serde::Serialize;

use super::environment::Environment;
use super::event::{ControllerEvent, Delivery, FaultEvent};
use super::ids::{Caller, ControllerId, HostId};
use super::plan::{FAULT_PERIOD, HostPlan, MessageFaults};

const LATENCY_MIN: Duration = Duration::from_micros(100);
/// The most that an ordinary message adds to the least latency.
const JITTER_MAX: Duration = Duration::from_millis(20);
/// The most that a late message adds to the least latency.
const LATE_JITTER_MAX: Duration = Duration::from_secs(12);

pub(super) struct Network {
    faults: MessageFaults,
    /// No message gets through before this time.
    outage_until: Time,
    connections: Vec<Connection>,
}

/// What joins one host to the rest of the network.
struct Connection {
    /// No message gets to or from the host before this time.
    partitioned_until: Time,
    uplink: Link,
    downlink: Link,
}

/// One direction of a connection, on which messages queue behind one another.
struct Link {
    /// `None` stands for a link so fast that the size of a message makes no difference.
    bytes_per_second: Option<f64>,
    busy_until: Time,
}

impl Network {
    pub fn new(faults: MessageFaults, hosts: &[HostPlan]) -> Self {
        let connect = |host: &HostPlan| Connection {
            partitioned_until: Time::ZERO,
            uplink: Link::new(host.link_bytes_per_second),
            downlink: Link::new(host.link_bytes_per_second),
        };
        Self { faults, outage_until: Time::ZERO, connections: hosts.iter().map(connect).collect() }
    }

    pub fn start_outage(&mut self, until: Time) {
        self.outage_until = until;
    }

    pub fn outage_until(&self) -> Time {
        self.outage_until
    }

    pub fn partition(&mut self, host: HostId, until: Time) {
        self.connections[host.0].partitioned_until = until;
    }

    /// Whether nothing gets through between these ends. One that is not a node is `None`.
    pub fn is_blocked(&self, from: Option<NodeId>, to: Option<NodeId>, now: Time) -> bool {
        let is_partitioned = |node| now < self.connections[HostId::of(node).0].partitioned_until;
        now < self.outage_until || from.into_iter().chain(to).any(is_partitioned)
    }

    /// Sends a message from the node `from`, or from a controller if that is `None`.
    pub fn send_to_node(
        &mut self,
        from: Option<NodeId>,
        to: NodeId,
        message: &ToNode,
        env: &mut Environment,
    ) {
        let transfer = self.connections[HostId::of(to).0].downlink.transfer(message, env.now());
        for time in self.arrivals(from, Some(to), env) {
            let event = dunlin_node::Event::Message(message.clone());
            env.at(time + transfer, FaultEvent::AtNode(to, event));
        }
    }

    pub fn send_report(
        &mut self,
        mut report: Report,
        controllers: impl Iterator<Item = ControllerId>,
        env: &mut Environment,
    ) {
        if self.faults.drops_claims
            && let Some(heartbeat) = &mut report.heartbeat
        {
            heartbeat.claims.clear();
        }
        let from = report.node;
        let transfer = self.connections[HostId::of(from).0].uplink.transfer(&report, env.now());
        let event = || ControllerEvent::Report(report.clone().into());
        self.send_to_controllers(Some(from), transfer, event, controllers, env);
    }

    /// Sends a request of the node `from`, or else of a client. `request` is called once for each copy that arrives.
    pub fn send_request(
        &self,
        caller: Caller,
        from: Option<NodeId>,
        request: impl Fn() -> Request,
        controllers: impl Iterator<Item = ControllerId>,
        env: &mut Environment,
    ) {
        let event = || ControllerEvent::Request(caller, request());
        self.send_to_controllers(from, Duration::ZERO, event, controllers, env);
    }

    /// Whether a controller's reply reaches its client. A reply that does so arrives at once.
    pub fn delivers_reply(&self, env: &mut Environment) -> bool {
        self.arrivals(None, None, env).next().is_some()
    }

    pub fn send_to_redis(
        &self,
        node: NodeId,
        state: &NodeState,
        wanted: &[NodeId],
        env: &mut Environment,
    ) {
        for time in self.arrivals(Some(node), None, env) {
            env.at(time, FaultEvent::AtRedis { node, state: state.clone(), wanted: wanted.into() });
        }
    }

    pub fn send_from_redis(
        &self,
        to: NodeId,
        states: &[(NodeId, NodeState)],
        env: &mut Environment,
    ) {
        for time in self.arrivals(None, Some(to), env) {
            env.at(time, FaultEvent::AtNode(to, dunlin_node::Event::States(states.into())));
        }
    }

    /// Every running controller gets the message, including a deposed one. A controller that is
    /// partitioned loses only the journal, and can still be reached by agents and clients.
    fn send_to_controllers(
        &self,
        from: Option<NodeId>,
        transfer: Duration,
        event: impl Fn() -> ControllerEvent,
        controllers: impl Iterator<Item = ControllerId>,
        env: &mut Environment,
    ) {
        for to in controllers {
            for time in self.arrivals(from, None, env) {
                let delivery = Delivery { to, event: event(), sent_at: env.now() };
                env.at(time + transfer, FaultEvent::AtController(delivery));
            }
        }
    }

    /// The times at which the copies of a message arrive: none if it is lost, and two if it is
    /// repeated. `from` and `to` are `None` for an end that is not a node.
    fn arrivals(
        &self,
        from: Option<NodeId>,
        to: Option<NodeId>,
        env: &mut Environment,
    ) -> impl Iterator<Item = Time> + use<> {
        let now = env.now();
        let is_blocked = self.is_blocked(from, to, now);
        let is_faulty = env.elapsed() < FAULT_PERIOD;

        let chance = env.random.random::<f64>();
        let copies = if is_blocked || (is_faulty && chance < self.faults.loss_rate) {
            0
        } else if is_faulty && 1.0 - chance < self.faults.repeat_rate {
            2
        } else {
            1
        };
        let mut draw_arrival = || {
            let is_late = is_faulty && env.random.random_bool(self.faults.late_rate);
            now + env.skewed_delay(if is_late { LATE_JITTER_MAX } else { JITTER_MAX }) + LATENCY_MIN
        };
        [draw_arrival(), draw_arrival()].into_iter().take(copies)
    }
}

impl Link {
    fn new(bytes_per_second: Option<f64>) -> Self {
        Self { bytes_per_second, busy_until: Time::ZERO }
    }

    /// Queues a message, and returns how long it is until its last byte has crossed.
    fn transfer(&mut self, message: &impl Serialize, now: Time) -> Duration {
        let Some(rate) = self.bytes_per_second else { return Duration::ZERO };
        let bytes = wire::PROTOCOL.encode(message).len();
        self.busy_until = self.busy_until.max(now) + Duration::from_secs_f64(bytes as f64 / rate);
        self.busy_until - now
    }
}
