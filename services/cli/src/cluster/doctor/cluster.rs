//! The checks of a running cluster, which are made from what its controller reports.

use dunlin_client::Client;
use dunlin_protocol::api::{
    GetSetup, GetSites, GetSources, Health, NodeView, Setup, SiteView, SourceState, SourceView,
};
use dunlin_protocol::units::Size;

use super::findings::{Check, Findings};
use super::routes;

pub async fn check(client: &Client, findings: &mut Findings) {
    let check = Check::vital("controller", "run `dunlin controller`, and read its log");
    let replies = tokio::try_join!(client.request(&GetSetup {}), client.nodes());
    let Some((setup, nodes)) = findings.add_outcome(check, replies, "it answers") else { return };

    check_version(&setup, findings);
    check_nats_servers(&setup, findings);
    check_journal(&setup, findings);
    check_durable_store(&setup, findings);
    let sources = client.request(&GetSources {}).await.map(|it| it.sources).unwrap_or_default();
    sources.iter().for_each(|source| check_source(source, findings));
    let sites = client.request(&GetSites {}).await.map(|it| it.sites).unwrap_or_default();
    sites.iter().for_each(|site| check_site(site, findings));
    // A cluster that asks for nodes as it needs them, or has other sites, is sound without any.
    let has_other_means =
        !sites.is_empty() || sources.iter().any(|source| source.state == SourceState::Active);
    if !(nodes.nodes.is_empty() && has_other_means) {
        check_nodes(&nodes.nodes, findings);
    }
    routes::check(client, &nodes.nodes, findings).await;
}

fn check_version(setup: &Setup, findings: &mut Findings) {
    let check = Check::minor("version", "install the same release everywhere");
    let ours = env!("CARGO_PKG_VERSION");
    let detail = format!("the controller is {}, and this program is {ours}", setup.version);
    findings.add(check, setup.version == ours, detail);
}

fn check_nats_servers(setup: &Setup, findings: &mut Findings) {
    if setup.servers.is_empty() {
        let check = Check::minor("syncing", "make sure that NATS has `sync_interval: always`");
        findings.add_problem(check, "NATS does not show its settings to the controller");
    }
    for server in &setup.servers {
        let name = &server.name;
        if !server.stores {
            let fix = "make room on its disk, and restart it; its log says what went wrong";
            let detail =
                format!("{name} has turned JetStream off, as it does when its disk is full");
            findings.add_problem(Check::vital("storage", fix), detail);
            continue;
        }
        let fix = "set `sync_interval: always` for JetStream, and restart NATS";
        let behaviour = if server.syncs {
            "syncs each write before it acknowledges it"
        } else {
            "can lose acknowledged jobs in a power cut"
        };
        let detail = format!("{name} ({}) {behaviour}", server.version);
        findings.add(Check::vital("syncing", fix), server.syncs, detail);
    }
}

fn check_journal(setup: &Setup, findings: &mut Findings) {
    let journal = |fix| Check::vital("journal", fix);
    let fix = "cancel unfinished jobs, or restart the controller with a larger --journal-size";
    check_room(journal(fix), setup.journal_bytes, setup.journal_budget, findings);

    if let Some(stall) = &setup.journal_stall {
        findings.add_problem(journal("see NATS's log; work goes on once NATS can write"), stall);
    } else if let Some(slowness) = &setup.journal_slowness {
        findings.add_problem(journal("give NATS a faster disk, or a disk to itself"), slowness);
    }
    if let [first, ..] = setup.journal_damage[..] {
        let last = setup.journal_damage.iter().max().unwrap_or(&first);
        let fix = format!(
            "restore a backup, or else give up what is lost by restarting the controller with \
             --accept-damage {last}"
        );
        let detail = format!("it is damaged at message {first}, and is not trimmed past that");
        findings.add_problem(journal(&fix), detail);
    }
}

fn check_durable_store(setup: &Setup, findings: &mut Findings) {
    let check = Check::vital("durable store", "check the S3 server, and the controller's key");
    match &setup.results_trouble {
        None => findings.add(check, true, format!("it is in {}", setup.results_store)),
        Some(trouble) => findings.add_problem(check, trouble),
    }
    let fix = "restart the controller with a larger --results-size, or a shorter --keep-jobs";
    check_room(Check::vital("results", fix), setup.results_bytes, setup.results_budget, findings);
}

/// A store passes while it is at most three quarters full.
fn check_room(check: Check, used: u64, budget: u64, findings: &mut Findings) {
    let detail = format!("{} of {} is in use", Size(used), Size(budget));
    findings.add(check, used <= budget / 4 * 3, detail);
}

fn check_source(SourceView { name, state, trouble, .. }: &SourceView, findings: &mut Findings) {
    let fix = "see `dunlin alloc list`; once the cause is gone, `dunlin alloc resume` ends a pause";
    let detail = format!(
        "{name} is {state}{}",
        trouble.as_ref().map_or(String::new(), |it| format!(": {it}"))
    );
    findings.add(Check::minor("allocations", fix), trouble.is_none(), detail);
}

fn check_site(site: &SiteView, findings: &mut Findings) {
    let fix =
        "check the link and the login; `dunlin site remove --force` gives up a site that is gone";
    let SiteView { name, state, cpus, cpus_busy, .. } = site;
    let detail = match (&site.trouble, site.heard_ms.zip(site.round_trip_ms)) {
        (Some(trouble), _) => format!("{name} cannot be reached: {trouble}"),
        (None, None) => format!("{name} has not been heard from yet"),
        (None, Some((heard, round_trip))) => format!(
            "{name} is {state}, {round_trip:.0} ms away, and had {cpus_busy:.0} of {cpus} CPUs in use {:.1} s ago",
            heard / 1000.0
        ),
    };
    findings.add(Check::minor("sites", fix), site.trouble.is_none(), detail);
}

fn check_nodes(nodes: &[NodeView], findings: &mut Findings) {
    let fix = "see `dunlin nodes`; resume a drained node with `dunlin node resume`, or start one \
               with `dunlin agent`";
    let ready = nodes.iter().filter(|node| node.state == Health::Ready).count();
    let check = if ready == 0 { Check::vital("nodes", fix) } else { Check::minor("nodes", fix) };
    let detail = format!("{ready} of {} are ready", nodes.len());
    findings.add(check, ready > 0 && ready == nodes.len(), detail);
}
