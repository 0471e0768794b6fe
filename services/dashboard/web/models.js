// The view of the learned policy's models, with the evidence for each.

import { lines } from "./charts.js";
import { amount, ask, card, count, duration, facts, link, note, state, table, wide } from "./page.js";

function lessons(learnt) {
  const speeds = {
    Node: (speed) => speed.node,
    Kind: (speed) => speed.kind ?? "all",
    "Times as long": (speed) => amount(speed.factor),
  };
  const kinds = {
    Kind: (kind) => kind.kind,
    Class: (kind) => kind.class,
    "Usual run": (kind) => duration(kind.usual_ms),
    "Times as long beside one of its class": (kind) => amount(kind.crowding),
  };
  const changes = {
    "Dealt to a quicker node": count(learnt.steered),
    "Expected saving": duration(learnt.steered_saved_ms),
    "The model overrode the rule": count(learnt.overrides),
    "Its expected saving": duration(learnt.overrides_saved_ms),
  };
  return [
    wide("What learning has changed", facts(changes)),
    card("Slow and fast nodes", table(learnt.speeds, speeds, "No node is known to differ.")),
    card("Kinds of task", table(learnt.kinds, kinds, "No task has been measured.")),
  ];
}

export async function models(version) {
  const { models, learnt } = await ask("model.list");
  const shown = models.find((model) => `${model.version}` === version) ?? models.at(-1);
  const { curves, held_back } = shown.origin;
  const series = Object.entries(curves).map(([name, losses]) => [
    `network of ${name} decisions`,
    losses.map((loss, at) => [(at + 1) / losses.length, loss]),
  ]);
  const axes = { span: [0, 1], xLabel: (share) => `${100 * share}% of the steps`, yLabel: amount };
  const trials = [
    held_back && { name: "On held-back decisions", ...held_back },
    shown.canary && { name: "As a canary", ...shown.canary },
  ].filter(Boolean);
  const evidence = {
    Trial: (trial) => trial.name,
    "Its cost": (trial) => amount(trial.candidate),
    Against: (trial) => `${amount(trial.active)} (model ${trial.against})`,
    Error: (trial) => `±${amount(trial.error)}`,
    Cases: (trial) => count(trial.count),
  };
  const versions = {
    Version: ({ version }) => link(`models/${version}`, version),
    State: (model) => [state(model.state), model.pinned && ", pinned"],
    Source: (model) => model.origin.source,
    Created: (model) => model.created && new Date(model.created).toLocaleString("en-GB"),
    Note: (model) => model.reason,
  };
  return [
    ...lessons(learnt),
    card(
      `Model ${shown.version}: loss in training`,
      series.length ? lines(Object.fromEntries(series), axes) : note("This model was not trained on this cluster."),
    ),
    card(
      `Model ${shown.version}: evidence`,
      table(trials, evidence, "This model has not been compared with another."),
      note("Lower costs are better. A task that finishes in its usual time costs a half, and one that takes twice as long costs two thirds."),
    ),
    wide("Versions", table(models.toReversed(), versions)),
  ];
}
