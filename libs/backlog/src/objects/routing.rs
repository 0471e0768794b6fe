//! Which node to read an object from, or to give one to.

use std::cmp::Reverse;

use dunlin_protocol::api::{FindObject, Peer, Peers};
use dunlin_protocol::{HostId, NodeId, Right};

use super::holders::Holders;
use crate::fleet::Fleet;

/// How many nodes one reply lists.
const PEERS_MAX: usize = 256;

/// Chooses the node that the fewest others are reading this object from. One that is itself still
/// fetching the object will do, so the askers of a popular object form a chain along which it streams.
///
/// An asker is sent only to those that began before it, so the chain is never a circle.
pub(super) fn source_for(request: &FindObject, holders: &Holders) -> Option<NodeId> {
    let entry = holders.objects.get(&request.object)?;
    let others = || entry.arrivals.iter().filter(|arrival| Some(arrival.node) != request.node);
    let earlier = entry.arrivals.iter().take_while(|arrival| Some(arrival.node) != request.node);
    // After a failure only a whole copy will do, as the others may all depend on the one that failed.
    let may_chain = request.node.is_some() && request.failed.is_empty();
    let candidates = entry.holders.iter().copied();
    let candidates = candidates.chain(earlier.filter(|_| may_chain).map(|arrival| arrival.node));
    let reachable = candidates.filter(|node| {
        let endpoint = holders.node(*node).and_then(|store| store.endpoint.as_ref());
        Some(*node) != request.node
            && endpoint.is_some_and(|endpoint| !request.failed.contains(&endpoint.address))
    });
    reachable.min_by_key(|node| others().filter(|arrival| arrival.source == Some(*node)).count())
}

pub(super) fn peer(node: NodeId, right: Right, holders: &Holders, fleet: &Fleet) -> Option<Peer> {
    let endpoint = holders.node(node)?.endpoint.as_ref()?;
    Some(Peer {
        name: fleet.get(node)?.profile().name.clone(),
        address: endpoint.address.clone(),
        certificate: endpoint.certificate.clone(),
        ticket: endpoint.key.ticket(right),
    })
}

pub(super) fn peers(host: Option<HostId>, holders: &Holders, fleet: &Fleet) -> Peers {
    let stores = fleet.open_nodes().filter_map(|(node, _)| Some((node, holders.node(node)?)));
    let mut stores: Vec<_> = stores.filter(|(_, store)| store.endpoint.is_some()).collect();
    stores.sort_by_key(|(_, store)| {
        Reverse((Some(store.host) == host, store.usage.limit.saturating_sub(store.usage.held)))
    });
    stores.truncate(PEERS_MAX);
    Peers {
        on_host: stores.iter().filter(|(_, store)| Some(store.host) == host).count(),
        peers: stores
            .iter()
            .filter_map(|(node, _)| peer(*node, Right::Write, holders, fleet))
            .collect(),
    }
}
