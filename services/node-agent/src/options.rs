//! An agent's command-line options.

use std::net::SocketAddr;
use std::time::Duration;

use dunlin_node::{Identity, ObjectStore, Settings, Terms};
use dunlin_protocol::api::{parse_label, parse_name, parse_resource};
use dunlin_protocol::units::{Size, Span};
use dunlin_protocol::users::OPERATOR;
use dunlin_protocol::{GPUS, Lifetime, NodeId, Resources, limits};

use crate::gpus;
use crate::grant::GrantedTime;
use crate::machine::{GRANT, detect_cpus, detect_memory};

const PATIENCE_MIN: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
pub struct Options {
    /// What to call this node [default: the host's name, or in a Slurm job the node's]
    #[arg(long, env = "DUNLIN_NAME", value_parser = parse_name)]
    name: Option<String>,
    /// CPUs to offer [default: all that this process may use]
    #[arg(long, env = "DUNLIN_CPUS", value_parser = parse_cpus, allow_negative_numbers = true)]
    cpus: Option<f64>,
    /// Memory to offer [default: all that this process may use]
    #[arg(long, env = "DUNLIN_MEMORY")]
    memory: Option<Size>,
    /// GPUs to offer [default: those in CUDA_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES or
    /// ROCR_VISIBLE_DEVICES, or else those that nvidia-smi lists]
    #[arg(long, env = "DUNLIN_GPUS", value_name = "N")]
    gpus: Option<u16>,
    /// A counted resource to offer, such as licences=4
    #[arg(long, env = "DUNLIN_RESOURCE", value_name = "NAME=N", value_delimiter = ',', value_parser = parse_resource)]
    resource: Vec<(String, u32)>,
    /// A label that tasks can require, such as zone=west
    #[arg(long, env = "DUNLIN_LABEL", value_name = "K=V", value_delimiter = ',', value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// Leave after this long, and start no task that should take longer than is left [default: the
    /// time limit of the batch job that the agent runs in, if any]
    #[arg(long, env = "DUNLIN_TIME_LIMIT", value_name = "DURATION")]
    time_limit: Option<Span>,
    /// How long before the time limit tasks get SIGTERM, unless they have a --grace of their own
    /// [default: 2s]
    #[arg(long, env = "DUNLIN_GRACE", value_name = "DURATION")]
    grace: Option<Span>,
    /// Leave after this long without a task
    #[arg(long, env = "DUNLIN_IDLE_TIMEOUT", value_name = "DURATION")]
    idle_timeout: Option<Span>,
    /// The tag of the allocation that the agent runs in; an allocator sets this
    #[arg(long, env = "DUNLIN_ALLOCATION", value_name = "TAG", value_parser = parse_name)]
    allocation: Option<String>,
    /// The Unix account that all tasks run as [default: the agent's own; if that is root, each user's
    /// own, and `nobody` for the operator]
    #[arg(long, env = "DUNLIN_TASK_USER")]
    task_user: Option<String>,
    /// Switch from root to this user once the process that supervises tasks has started
    #[arg(long, env = "DUNLIN_RUN_AS", value_name = "USER")]
    pub(crate) run_as: Option<String>,
    /// The Redis server through which nodes share their load, as redis://:PASSWORD@HOST:PORT
    #[arg(long, env = "DUNLIN_REDIS_URL", hide_env_values = true)]
    pub(crate) redis_url: String,
    #[command(flatten)]
    pub(crate) objects: ObjectOptions,

    /// How often the node reconsiders where a waiting task should run
    #[arg(long, env = "DUNLIN_TICK", default_value_t = Span(Settings::default().tick), value_parser = parse_period)]
    tick: Span,
    /// How often a busy node exchanges state with its neighbours
    #[arg(long, env = "DUNLIN_EXCHANGE", default_value_t = Span(Settings::default().exchange), value_parser = parse_period)]
    exchange: Span,
    /// How long a task's first probes wait for room; with 0, a full node declines them at once
    #[arg(long, env = "DUNLIN_PROBE_TIMEOUT", default_value_t = Span(Settings::default().probe_timeout))]
    probe_timeout: Span,
    /// The share of tasks whose decisions are logged for training
    #[arg(long, env = "DUNLIN_TRACE_RATE", default_value_t = Settings::default().trace_rate, value_parser = parse_share)]
    trace_rate: f32,
    /// The share of logged decisions that are drawn at random
    #[arg(long, env = "DUNLIN_EXPLORE_RATE", default_value_t = Settings::default().explore_rate, value_parser = parse_share)]
    explore_rate: f32,
}

#[derive(Debug, clap::Args)]
pub struct ObjectOptions {
    /// Serve large values and files to other nodes and to clients at this address; port 0 is any free
    /// one. Without this they go through the head
    #[arg(long, env = "DUNLIN_OBJECT_LISTEN", value_name = "IP:PORT")]
    pub object_listen: Option<SocketAddr>,
    /// The name or address by which others reach that port [default: the address that NATS sees]
    #[arg(long, env = "DUNLIN_OBJECT_HOST", value_name = "HOST")]
    pub object_host: Option<String>,
    /// Disk space under TMPDIR for large values and files [default: half of what is free]
    #[arg(long, env = "DUNLIN_OBJECT_SPACE", value_name = "SIZE")]
    pub object_space: Option<Size>,
}

impl Options {
    pub(crate) fn name(&self) -> String {
        self.name.clone().or_else(|| GRANT.as_ref()?.node.clone()).unwrap_or_else(host_name)
    }

    pub(crate) fn identity(&self, id: NodeId, objects: ObjectStore) -> anyhow::Result<Identity> {
        let name = self.name();
        let gpus = gpus::names(self.gpus).map_err(anyhow::Error::msg)?;
        anyhow::ensure!(
            self.label.len() + self.resource.len() <= limits::NAMED_RESOURCES,
            "a node may have at most {} labels and resources",
            limits::NAMED_RESOURCES
        );
        let memory = self.memory.map_or_else(detect_memory, |size| size.0);
        let mut capacity = Resources::new(self.cpus.unwrap_or_else(detect_cpus), memory)
            .with(GPUS, gpus.len() as u64)
            .labelled("node", &name);
        for (key, value) in &self.label {
            capacity = capacity.labelled(key, value);
        }
        for (resource, amount) in &self.resource {
            capacity = capacity.with(resource, (*amount).into());
        }
        Ok(Identity { id, name, pid: std::process::id(), capacity, gpus, objects })
    }

    /// How long the agent tries to reach its cluster at first. One that would leave when idle does
    /// not hold its machine for ever.
    pub fn patience(&self) -> Duration {
        self.idle_timeout.map_or(Duration::MAX, |timeout| timeout.0.max(PATIENCE_MIN))
    }

    /// `elapsed` is how long ago the agent started.
    pub(crate) fn terms(&self, elapsed: Duration) -> anyhow::Result<Terms> {
        let grace = self.grace.map(|span| span.0);
        let asked = self.time_limit.map(|limit| Lifetime::fresh(limit.0, grace).after(elapsed));
        let granted =
            GrantedTime::find().map(|GrantedTime { limit, left }| Lifetime { limit, left, grace });
        let lifetime = asked.into_iter().chain(granted).min_by_key(|lifetime| lifetime.left);
        anyhow::ensure!(lifetime.is_some() || grace.is_none(), "--grace needs a --time-limit");
        anyhow::ensure!(
            lifetime.is_none_or(|lifetime| !lifetime.usable(None).is_zero()),
            "the time limit leaves no time for tasks; raise it, or lower --grace"
        );
        Ok(Terms {
            allocation: self.allocation.clone(),
            lifetime,
            idle_timeout: self.idle_timeout.map(|span| span.0),
        })
    }

    pub(crate) fn settings(&self, terms: Terms) -> Settings {
        Settings {
            terms,
            tick: self.tick.0,
            exchange: self.exchange.0,
            probe_timeout: self.probe_timeout.0,
            trace_rate: self.trace_rate,
            explore_rate: self.explore_rate,
            ..Settings::default()
        }
    }

    /// The Unix account for this owner's tasks, or `None` for the agent's own.
    pub(crate) fn task_user<'a>(&'a self, owner: &'a str) -> Option<&'a str> {
        match &self.task_user {
            Some(user) => Some(user),
            None if rustix::process::geteuid().is_root() => {
                Some(if owner == OPERATOR { "nobody" } else { owner })
            }
            None => None,
        }
    }
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn parse_cpus(text: &str) -> Result<f64, String> {
    let cpus = text.parse().ok().filter(|cpus| (0.001..=limits::CPUS).contains(cpus));
    cpus.ok_or_else(|| format!("give a number from 0.001 to {}", limits::CPUS))
}

fn parse_share(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("give a number from 0 to 1")
}

pub fn parse_period(text: &str) -> Result<Span, String> {
    text.parse::<Span>()?.within(Duration::from_millis(1)..=Duration::from_secs(2))
}
