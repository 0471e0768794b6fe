//! The checks of the route that each node's objects take: direct, or through the head.

use std::collections::BTreeMap;

use dunlin_client::Client;
use dunlin_protocol::api::{GetPeers, Health, NodeView, Peer};
use dunlin_protocol::units::Size;
use futures_util::{StreamExt, stream};

use super::findings::{Check, Findings};

const NAME: &str = "object routes";
/// How many nodes' ports are tried at once.
const PROBES: usize = 128;
/// How many nodes one finding names.
const NAMED_MAX: usize = 20;

/// The nodes that have the same route share one finding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Direct,
    /// The port is open from here, but the node has sent objects only to the durable store.
    MaybeRelayed,
    Unreachable,
    NotListening,
    /// The controller gave no ticket for the node.
    Untried,
}

pub async fn check(client: &Client, nodes: &[NodeView], findings: &mut Findings) {
    let peers = client.request(&GetPeers::default()).await.map(|it| it.peers).unwrap_or_default();
    let ready = nodes.iter().filter(|node| node.state == Health::Ready);
    let routes = stream::iter(ready).map(|node| route_of(node, nodes, &peers, client));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (route, description) in routes.buffered(PROBES).collect::<Vec<_>>().await {
        groups.entry(route).or_default().push(description);
    }
    for (route, mut descriptions) in groups {
        if descriptions.len() > NAMED_MAX {
            let rest = descriptions.split_off(NAMED_MAX).len();
            descriptions.push(format!("and {rest} more"));
        }
        let detail = format!("{}: {}", route.summary(), descriptions.join(", "));
        match route.remedy() {
            None => findings.add(Check::minor(NAME, ""), true, detail),
            Some(remedy) => findings.add_problem(Check::minor(NAME, remedy), detail),
        }
    }
}

/// Also returns the node's name, with what bears out its route.
async fn route_of(
    node: &NodeView,
    nodes: &[NodeView],
    peers: &[Peer],
    client: &Client,
) -> (Route, String) {
    let name = &node.name;
    let Some(address) = &node.object_address else { return (Route::NotListening, name.clone()) };
    let Some(peer) = peers.iter().find(|peer| peer.name == *name && peer.address == *address)
    else {
        return (Route::Untried, format!("{name} at {address}"));
    };
    match client.objects().transfers().probe(peer).await {
        Err(cause) => (Route::Unreachable, format!("{name} at {address} ({cause})")),
        Ok(()) if seems_relayed(node, nodes) => {
            (Route::MaybeRelayed, format!("{name} at {address} ({})", Size(node.objects.uploaded)))
        }
        Ok(()) => (Route::Direct, format!("{name} at {address}")),
    }
}

/// Fetched files go to the durable store by any route, and sent files come from it. So the counters
/// can only suggest that the store has stood in for a port.
fn seems_relayed(node: &NodeView, nodes: &[NodeView]) -> bool {
    let has_downloaded = |other: &NodeView| other.id != node.id && other.objects.downloaded > 0;
    node.objects.uploaded > 0 && node.objects.sent == 0 && nodes.iter().any(has_downloaded)
}

impl Route {
    fn summary(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::MaybeRelayed => "open from here, but so far has sent only through the head",
            Self::Unreachable => "through the head, as the port cannot be reached from here",
            Self::NotListening => "through the head, as the agent has no `object_listen`",
            Self::Untried => "listening, but not tried from here",
        }
    }

    fn remedy(self) -> Option<&'static str> {
        match self {
            Self::Direct | Self::Untried => None,
            Self::MaybeRelayed => Some(
                "run `dunlin doctor` on another node, to see whether the port is open from there",
            ),
            Self::Unreachable => Some(
                "for faster transfers, give `object_listen` a fixed port and open it in the \
                 firewall, or set `object_host` to an address that others can reach",
            ),
            Self::NotListening => Some(
                "for faster transfers, add `object_listen = \"0.0.0.0:0\"` to agent.toml, and \
                 restart the agent",
            ),
        }
    }
}
