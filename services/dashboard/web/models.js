// The policy's models, and the evidence about each.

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
  const trials = [["On held-back decisions", held_back], ["As a canary", shown.canary]];
  const evidence = {
    Trial: ([name]) => name,
    "Its cost": ([, trial]) => amount(trial.candidate),
    Against: ([, trial]) => `${amount(trial.active)} (model ${trial.against})`,
    Error: ([, trial]) => `±${amount(trial.error)}`,
    Cases: ([, trial]) => count(trial.count),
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
      series.length ? lines(Object.fromEntries(series), axes) : note("It was not trained on this cluster."),
    ),
    card(
      `Model ${shown.version}: evidence`,
      table(trials.filter(([, trial]) => trial), evidence, "It has not been compared with another."),
      note("A cost runs from 0, for a task that starts at once and is in nobody's way, to 1 for one that waits a second."),
    ),
    wide("Versions", table(models.toReversed(), versions)),
  ];
}
