// The view of the cluster as a whole.

import { clusterDiagram, lines, load } from "./charts.js";
import { jobTable } from "./jobs.js";
import { amount, ask, bar, bytes, card, count, duration, facts, html, note, state, table, wide } from "./page.js";

const SECONDS_SHOWN_MIN = 60;

async function allNodes() {
  const nodes = [];
  for (let from = 0; from != null; ) {
    const page = await ask("nodes", { from });
    nodes.push(...page.nodes);
    from = page.next;
  }
  return nodes;
}

export async function overview() {
  const [{ seconds, flows, waiting, dealt }, nodes, { jobs }, { sites }] = await Promise.all([
    ask("activity"),
    allNodes(),
    ask("jobs", { newest: true }),
    ask("site.list"),
  ]);
  const last = seconds.at(-1) ?? { at: 0, finished: 0 };
  const swaps = seconds.filter((second, at) => at > 0 && second.model !== seconds[at - 1].model);
  const axes = {
    span: [Math.min(seconds[0]?.at ?? 0, last.at - SECONDS_SHOWN_MIN), last.at],
    xLabel: (at) => new Date(1000 * at).toLocaleTimeString("en-GB"),
    marks: swaps.map((second) => ({ x: second.at, label: `model ${second.model}` })),
  };
  const over = (figure) => seconds.map((second) => [second.at, second[figure]]);
  const ready = nodes.filter((node) => node.state === "ready");
  const total = (figure) => count(Math.round(ready.reduce((sum, node) => sum + figure(node), 0)));
  const waits = { p50: over("wait_p50_ms"), p99: over("wait_p99_ms") };
  const columns = {
    Name: (node) => node.name,
    State: (node) => state(node.state),
    CPUs: (node) => [bar(load(node), 1), `${amount(load(node) * node.cpus)} of ${node.cpus}`],
    Running: (node) => count(node.running),
    Queued: (node) => count(node.queued),
    Model: (node) => node.model ?? "rule",
  };
  const objectColumns = {
    Node: (node) => node.name,
    Held: ({ objects }) => [bar(objects.held, objects.limit), `${bytes(objects.held)} of ${bytes(objects.limit)}`],
    "Received directly": ({ objects }) => bytes(objects.received),
    "Sent directly": ({ objects }) => bytes(objects.sent),
    "From the head": ({ objects }) => bytes(objects.downloaded),
    "To the head": ({ objects }) => bytes(objects.uploaded),
    "Listens at": (node) => node.object_address ?? "no port",
  };
  const siteColumns = {
    Name: (site) => site.name,
    State: (site) => (site.trouble ? [state("lost"), ` ${site.trouble}`] : state(site.state)),
    CPUs: (site) => [bar(site.cpus_busy, site.cpus), `${amount(site.cpus_busy)} of ${site.cpus}`],
    Waiting: (site) => count(site.waiting),
    "Our tasks": (site) => count(site.tasks),
    Price: (site) => amount(site.price),
    Speed: (site) => site.speed && `${amount(site.speed)} times ours`,
    "Round trip": (site) => duration(site.round_trip_ms),
    Bandwidth: (site) => site.bandwidth && `${bytes(site.bandwidth)}/s`,
    "Age of this news": (site) => duration(site.heard_ms),
  };
  const withObjects = nodes.filter(({ objects }) => objects.held + objects.received + objects.sent + objects.downloaded + objects.uploaded > 0);
  return [
    wide(
      null,
      facts({
        "Tasks a second": count(last.finished),
        "Waiting at the controller": count(waiting),
        "With nodes": count(dealt),
        "CPUs in use": `${total((node) => node.cpus - node.cpus_free)} of ${total((node) => node.cpus)}`,
        "Nodes ready": `${ready.length} of ${nodes.length}`,
        Model: last.model,
      }),
    ),
    card("Throughput", lines({ "tasks finished a second": over("finished") }, { ...axes, yLabel: amount })),
    card("Wait, from submission to start", lines(waits, { ...axes, yLabel: duration, isLog: true })),
    card("Load, and tasks passed on", clusterDiagram(nodes, flows), note("Arrows show how the tasks that ended in the last ten seconds moved between nodes.")),
    card("Nodes", html("div", { class: "scrolling" }, table(nodes, columns, "No agent has joined."))),
    sites.length > 0 && wide("Other sites", html("div", { class: "scrolling" }, table(sites, siteColumns))),
    wide("Latest jobs", jobTable(jobs.slice(0, 6))),
    wide("Files and large values", html("div", { class: "scrolling" }, table(withObjects, objectColumns, "No node has held or moved any."))),
  ];
}
