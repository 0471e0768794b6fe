// The view of the learned policy's models, with the evidence for each.

import { lines } from "./charts.js";
import { amount, ask, card, count, link, note, state, table, wide } from "./page.js";

export async function models(version) {
  const { models } = await ask("model.list");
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
    card(
      `Model ${shown.version}: loss in training`,
      series.length ? lines(Object.fromEntries(series), axes) : note("This model was not trained on this cluster."),
    ),
    card(
      `Model ${shown.version}: evidence`,
      table(trials, evidence, "This model has not been compared with another."),
      note("Lower costs are better. A task that starts at once and blocks no other costs 0, and one that waits a second costs 1."),
    ),
    wide("Versions", table(models.toReversed(), versions)),
  ];
}
