//! Runs a cluster's whole head as children of this process, for `dunlin dev` and `dunlin serve`.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use dunlin_client::settings::{Settings, variable_name};
use dunlin_client::{Client, Credentials, Home};
use dunlin_executor::supervisor::VISIBLE_GPUS;
use dunlin_inference::Runtime;
use dunlin_node_agent::{detect_cpus, detect_memory, gpu_names, parse_cpus};
use dunlin_protocol::api::{GetSites, Health, NodeView};
use dunlin_protocol::units::Size;
use dunlin_transport::Role;
use futures_util::FutureExt;
use serde_json::json;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use toml::Table;
use tracing::warn;

use super::children::{ChildExit, ChildKind, Children};
use super::init::{self, DASHBOARD_TOKEN, Network, REDIS_URL};
use super::tools;
use crate::failure::Failure;
use crate::print::Printer;
use crate::signals;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
const SITES_INTERVAL: Duration = Duration::from_secs(1);

/// What the agents that run beside the head offer.
#[derive(Debug, clap::Args)]
pub struct AgentOptions {
    /// Have each agent offer this many CPUs [default: an equal share of this machine's]
    #[arg(long, value_name = "N", value_parser = parse_cpus, allow_negative_numbers = true)]
    cpus: Option<f64>,
    /// Have each agent offer this much memory, such as 4G [default: an equal share of this machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Also stop when standard input ends, so that the cluster dies with the program that started it
    #[arg(long)]
    until_eof: bool,
}

pub struct Head<'a> {
    pub home: &'a Home,
    pub network: Network,
    /// As for [`init::write_settings`].
    pub agent_defaults: Table,
    pub agents: u16,
    pub options: AgentOptions,
    /// What to suggest once it is ready.
    pub next_step: &'static str,
}

/// Claims a home folder for as long as the returned file is open.
pub fn lock(home: &Home, path: &Path) -> Result<File> {
    init::create_home(home)?;
    let file = File::create(path).with_context(|| format!("cannot write in {home}"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(Failure::Usage(format!(
            "a cluster is already running in {home}; to run a second one, set DUNLIN_HOME to \
             another folder"
        ))),
        Err(error) => Err(error.into()),
    }
}

/// Free ports for NATS and Redis. Those that were used last time are preferred, so that whatever joined
/// the cluster then can rejoin.
pub fn choose_ports(home: &Home, address: IpAddr) -> Result<(u16, u16)> {
    let earlier = Settings::read(&home.settings_file(Role::Agent.name()))?.unwrap_or_default();
    let reserve = |url_key| {
        let port = earlier.text(url_key).and_then(|url| url.rsplit(':').next()?.parse().ok());
        TcpListener::bind((address, port.unwrap_or(0))).or_else(|_| TcpListener::bind((address, 0)))
    };
    // The first port stays reserved while the second is chosen, so that they differ.
    let (nats, redis) = (reserve("nats_url")?, reserve(REDIS_URL)?);
    Ok((nats.local_addr()?.port(), redis.local_addr()?.port()))
}

pub async fn run(head: Head<'_>, print: Printer) -> Result<()> {
    dunlin_telemetry::start_logging(Default::default());
    let stop = signals::shut_down()?;
    let mut children = Children::default();
    let outcome = tokio::select! {
        outcome = keep_running(&head, &mut children, print) => outcome,
        () = stop => Ok(()),
        () = end_of_stdin(), if head.options.until_eof => Ok(()),
    };
    children.stop_all().await;
    outcome
}

async fn end_of_stdin() {
    let _ = spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await;
}

/// Starts the cluster, and then restarts any process that dies. It returns only on an error.
async fn keep_running(head: &Head<'_>, children: &mut Children, print: Printer) -> Result<()> {
    let Head { home, network, .. } = head;
    let credentials = init::write_settings(network, home, head.agent_defaults.clone())?;
    start_servers(home, children)?;
    unless_a_child_dies(children, home, wait_for_servers(network)).await?;

    let dashboard = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
    let dashboard_link = dashboard_link(home, dashboard)?;
    start_services(home, dashboard, children)?;
    start_agents(head, children)?;
    let agents = children.agent_pids();
    unless_a_child_dies(children, home, wait_for_agents(&credentials, agents)).await?;

    let ready = json!({
        "ready": true,
        "home": home.path(),
        "nats_url": credentials.nats_url,
        "dashboard": dashboard_link,
        "agents": head.agents,
        "pids": children.pids().collect::<BTreeMap<_, _>>(),
    });
    let text = format!(
        "ready at {}; {}, and press Ctrl-C here to stop\n\
         the dashboard is at {dashboard_link}",
        credentials.nats_url, head.next_step
    );
    print.show(&ready, text)?;

    let mut first_site = pin!(wait_for_a_site(&credentials).fuse());
    loop {
        tokio::select! {
            exit = children.next_exit() => {
                let exit = exit?;
                warn!("{} ended ({}); restarting it", exit.name, exit.status);
                children.restart(exit).await?;
            }
            () = &mut first_site => {
                children.start(Role::Gateway.name(), ChildKind::Service, service_command(Role::Gateway, home)?)?;
            }
        }
    }
}

async fn wait_for_a_site(credentials: &Credentials) {
    loop {
        let has_one = async {
            let client = Client::connect(credentials).await?;
            while client.request(&GetSites {}).await?.sites.is_empty() {
                sleep(SITES_INTERVAL).await;
            }
            anyhow::Ok(())
        };
        match has_one.await {
            Ok(()) => return,
            Err(_) => sleep(SITES_INTERVAL).await,
        }
    }
}

fn dashboard_link(home: &Home, address: SocketAddr) -> Result<String> {
    let settings = Settings::read(&home.settings_file(Role::Dashboard.name()))?.unwrap_or_default();
    let token = settings.text(DASHBOARD_TOKEN).unwrap_or_default();
    Ok(format!("http://{address}/#token={token}"))
}

fn start_servers(home: &Home, children: &mut Children) -> Result<()> {
    let missing = |error| anyhow!("{error}; `dunlin setup` fetches it");
    let mut nats = tools::NATS.find().map_err(missing)?.command();
    let mut redis = tools::REDIS.find().map_err(missing)?.command();
    // The services will need this library, so its absence is reported before anything starts.
    Runtime::load(&tools::onnxruntime())?;
    nats.arg("--config").arg(home.nats_config(0));
    redis.arg(home.redis_config()).current_dir(home.path());
    for (name, mut command) in [("nats", nats), ("redis", redis)] {
        let log = File::create(server_log(home, name))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        children.start(name, ChildKind::Server, command)?;
    }
    Ok(())
}

fn server_log(home: &Home, server: &str) -> PathBuf {
    home.path().join(format!("{server}.log"))
}

fn start_services(home: &Home, dashboard: SocketAddr, children: &mut Children) -> Result<()> {
    for role in Role::ALL.into_iter().filter(|role| !matches!(role, Role::Agent | Role::Gateway)) {
        let mut command = service_command(role, home)?;
        if role == Role::Dashboard {
            command.arg(format!("--listen={dashboard}"));
        }
        children.start(role.name(), ChildKind::Service, command)?;
    }
    Ok(())
}

fn start_agents(head: &Head<'_>, children: &mut Children) -> Result<()> {
    let &Head { home, agents: count, ref options, .. } = head;
    let gpus = gpu_names(None).map_err(anyhow::Error::msg)?;
    for position in 0..usize::from(count) {
        let name = format!("node-{}", position + 1);
        let cpus = options.cpus.unwrap_or_else(|| (detect_cpus() / f64::from(count)).ceil());
        let memory =
            options.memory.map_or_else(|| detect_memory() / u64::from(count), |size| size.0);
        let mut agent = service_command(Role::Agent, home)?;
        agent.args(["--name", &name, "--cpus", &cpus.to_string(), "--memory", &memory.to_string()]);
        if !gpus.is_empty() {
            let own: Vec<_> = gpus.iter().skip(position).step_by(count.into()).cloned().collect();
            agent.env(VISIBLE_GPUS, own.join(","));
        }
        children.start(&name, ChildKind::Agent, agent)?;
    }
    Ok(())
}

fn service_command(role: Role, home: &Home) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(role.name()).env(Home::VARIABLE, home.path());
    command.stdin(Stdio::null()).stdout(Stdio::null());
    // These variables might point the service at some other cluster.
    for key in Credentials::KEYS.into_iter().chain(["config", REDIS_URL, DASHBOARD_TOKEN]) {
        command.env_remove(variable_name(key));
    }
    Ok(command)
}

async fn wait_for_servers(network: &Network) -> Result<()> {
    for port in [network.nats_port, network.redis_port] {
        while TcpStream::connect((network.listen_address(), port)).await.is_err() {
            sleep(POLL_INTERVAL).await;
        }
    }
    Ok(())
}

/// Waits until the controller knows a node for each of these processes.
async fn wait_for_agents(credentials: &Credentials, pids: Vec<u32>) -> Result<()> {
    let client = Client::connect(credentials).await?;
    let has_joined = |pid: u32, nodes: &[NodeView]| {
        nodes.iter().any(|node| node.pid == pid && node.state != Health::Lost)
    };
    loop {
        match client.nodes().await {
            Ok(list) if pids.iter().all(|pid| has_joined(*pid, &list.nodes)) => return Ok(()),
            // Reading a long journal may keep the controller busy for longer than a client waits.
            Ok(_) | Err(dunlin_client::Error::Unanswered(_)) => sleep(POLL_INTERVAL).await,
            Err(error) => return Err(error.into()),
        }
    }
}

/// Runs one step of starting up. A child that dies meanwhile is an error and is not restarted, since
/// it would only die again.
async fn unless_a_child_dies(
    children: &mut Children,
    home: &Home,
    step: impl Future<Output = Result<()>>,
) -> Result<()> {
    let ChildExit { name, kind, status, .. } = tokio::select! {
        outcome = step => return outcome,
        exit = children.next_exit() => exit?,
    };
    if kind == ChildKind::Server {
        bail!("{name} did not start ({status}); see {}", server_log(home, &name).display());
    }
    bail!("{name} did not start ({status}); its own message is above")
}
