// Line charts, and the diagram of the cluster's nodes.

import { html, svg } from "./page.js";

// The size of a line chart, and the margins around its plot.
const WIDTH = 640;
const HEIGHT = 200;
const LEFT = 66;
const TOP = 18;
const BOTTOM = 22;
// The CSS class that colours each series.
const COLOURS = ["first", "second"];

// The round numbers at which to draw grid lines. Their range covers all of `values`.
function ticks(values, isLog) {
  if (isLog) {
    const powers = values.length ? values.map(Math.log10) : [0];
    const low = Math.floor(Math.min(...powers));
    const span = Math.max(1, Math.ceil(Math.max(...powers)) - low);
    const step = Math.ceil(span / 5);
    return Array.from({ length: Math.ceil(span / step) + 1 }, (_, at) => 10 ** (low + at * step));
  }
  const top = Math.max(...values, 0) || 1;
  const unit = 10 ** Math.floor(Math.log10(top / 4));
  const step = [1, 2, 5, 10].map((factor) => factor * unit).find((step) => 4 * step >= top);
  return Array.from({ length: Math.ceil(top / step) + 1 }, (_, at) => at * step);
}

// Draws a line chart and its key. `series` maps each name to a list of [x, y] points, in which a y of
// null leaves a gap. Each of `marks` is an { x, label }, drawn as a labelled vertical line.
export function lines(series, { span: [from, to], xLabel, yLabel, isLog = false, marks = [] }) {
  const all = Object.values(series).flat().map(([, y]) => y);
  const levels = ticks(all.filter((y) => y != null), isLog);
  const scale = isLog ? Math.log10 : (y) => y;
  const [low, high] = [levels[0], levels.at(-1)].map(scale);
  const across = (x) => LEFT + ((WIDTH - LEFT - 4) * (x - from)) / (to - from || 1);
  const up = (y) => HEIGHT - BOTTOM - ((HEIGHT - BOTTOM - TOP) * (scale(y) - low)) / (high - low);
  const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);

  const rules = levels.flatMap((y) => [
    svg("line", { class: "grid", x1: LEFT, x2: WIDTH, y1: up(y), y2: up(y) }),
    text(LEFT - 6, up(y) + 4, "end", yLabel(y)),
  ]);
  const ends = [[from, "start"], [(from + to) / 2, "middle"], [to, "end"]];
  const flags = marks.flatMap(({ x, label }) => [
    svg("line", { class: "mark", x1: across(x), x2: across(x), y1: TOP, y2: HEIGHT - BOTTOM }),
    text(across(x), TOP - 6, x > (from + to) / 2 ? "end" : "start", label),
  ]);
  const curves = Object.values(series).map((points, index) => {
    const steps = points.map(([x, y], at) => {
      const pen = points[at - 1]?.[1] == null ? "M" : "L";
      return y == null ? "" : `${pen}${across(x).toFixed(1)} ${up(y).toFixed(1)}h0`;
    });
    return svg("path", { class: `curve ${COLOURS[index]}`, d: steps.join("") });
  });
  const names = Object.keys(series);
  const key = names.map((name, index) => html("span", { class: COLOURS[index] }, `━ ${name}  `));
  return [
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": names.join(" and ") },
      rules,
      ends.map(([x, anchor]) => text(across(x), HEIGHT - 4, anchor, xLabel(x))),
      flags,
      curves,
    ),
    html("p", {}, key),
  ];
}

// Draws the nodes as circles on a ring, each filled in proportion to its load. An arrow shows each flow
// of tasks from one node to another.
export function clusterDiagram(nodes, flows) {
  const ring = 170;
  const size = Math.min(18, 480 / nodes.length);
  const angle = (index) => (2 * Math.PI * index) / nodes.length;
  const at = (index, radius) => [radius * Math.sin(angle(index)), -radius * Math.cos(angle(index))];
  const indices = new Map(nodes.map((node, index) => [node.id, index]));
  const most = Math.max(...flows.map((flow) => flow.tasks));

  const arrows = flows.filter(({ from, to }) => indices.has(from) && indices.has(to)).map((flow) => {
    const [from, to] = [flow.from, flow.to].map((id) => at(indices.get(id), ring - size - 2));
    // Each arrow bends to one side, so that opposite arrows between two nodes do not overlap.
    const bend = [(to[1] - from[1]) / 12, (from[0] - to[0]) / 12].map((side, axis) => side + (from[axis] + to[axis]) / 5);
    const look = { "stroke-width": 0.4 + (3 * flow.tasks) / most, "marker-end": "url(#arrow)" };
    const names = [flow.from, flow.to].map((id) => nodes[indices.get(id)].name).join(" to ");
    return svg("path", { class: "flow", d: `M${from}Q${bend} ${to}`, ...look }, svg("title", {}, `${names}: ${flow.tasks}`));
  });
  const circles = nodes.map((node, index) => {
    const [cx, cy] = at(index, ring);
    const [x, y] = at(index, ring + size + 10);
    const anchor = Math.abs(x) < 1 ? "middle" : x > 0 ? "start" : "end";
    return svg(
      "g",
      { class: node.state },
      svg("title", {}, `${node.name}: ${node.running} running, ${node.queued} queued`),
      svg("circle", { class: "rim", cx, cy, r: size }),
      svg("circle", { class: "load", cx, cy, r: size * 0.85 * Math.sqrt(load(node)) }),
      nodes.length <= 32 && svg("text", { x, y: y + 4, "text-anchor": anchor }, node.name.slice(0, 16)),
    );
  });
  const head = { id: "arrow", markerUnits: "userSpaceOnUse", markerWidth: 7, markerHeight: 6, refX: 7, refY: 3, orient: "auto" };
  return svg(
    "svg",
    { class: "flock", viewBox: "-310 -212 620 424", role: "img", "aria-label": "Nodes, and the tasks that pass between them" },
    svg("marker", head, svg("path", { class: "arrow", d: "M0 0L7 3L0 6z" })),
    arrows,
    circles,
  );
}

// The share of a node's CPUs that is in use. A node that accepts no tasks reports no free CPUs even when
// it is idle, so its load is taken to be 0 if it is lost or runs nothing.
export function load(node) {
  const isBusy = node.state === "ready" || (node.state !== "lost" && node.running > 0);
  return isBusy ? 1 - node.cpus_free / node.cpus : 0;
}
