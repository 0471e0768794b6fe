// Three views: the list of jobs, one job with its tasks, and one task.

import { amount, ask, bar, bytes, card, count, duration, facts, html, link, note, state, table, wide } from "./page.js";

const TASKS_SHOWN = 50;
const STATES = ["pending", "running", "succeeded", "failed", "cancelled", "lost"];

const total = (counts) => STATES.reduce((sum, name) => sum + counts[name], 0);
const done = (counts) => counts.succeeded + counts.failed + counts.lost;

const size = (value) => (value == null ? null : bytes(value));

// A task's peak memory, beside its limit if it has one.
const memory = ({ peak_memory_bytes: peak, asked_memory_bytes: limit }) =>
  peak == null ? null : bytes(peak) + (limit ? ` of ${bytes(limit)}` : "");

const usageFigures = (usage) => ({
  "Runs measured": count(usage.runs),
  "Mean run": duration(usage.mean_run_ms),
  "Longest run": duration(usage.longest_run_ms),
  "Mean CPUs": `${amount(usage.mean_cpus)} of ${amount(usage.asked_cpus)}`,
  "Most CPUs": amount(usage.most_cpus),
  "Peak memory": memory(usage),
  Read: bytes(usage.read_bytes),
  Written: bytes(usage.written_bytes),
});

export const jobTable = (jobs) =>
  table(
    jobs,
    {
      Job: ({ job }) => link(`jobs/${job}`, job),
      State: (job) => state(job.state),
      Done: ({ counts }) => [bar(done(counts), total(counts)), `${count(done(counts))} of ${count(total(counts))}`],
      Failed: ({ counts }) => count(counts.failed),
      Submitted: (job) => `${duration(Math.round(job.age_ms / 1000) * 1000)} ago`,
      "Ends in": (job) => duration(job.finish_in_ms),
      Deadline: (job) => prospect(job),
      Command: (job) => job.command,
    },
    "No job has been submitted. Calls are not listed.",
  );

const prospect = ({ deadline }) => deadline?.prospect.replaceAll("_", " ");

export async function jobs(query) {
  const { jobs, next } = await ask("jobs", { newest: true, from: query.get("from") });
  return [wide("Jobs", jobTable(jobs), next && html("p", {}, link(`jobs?from=${next}`, "Older")))];
}

export async function job(job, query) {
  const wanted = query.get("state") || null;
  const from = query.get("from");
  const request = { job, state: wanted, from: from && Number(from), limit: TASKS_SHOWN, output: [] };
  const [status, { tasks, next }] = await Promise.all([ask("status", { job }), ask("results", request)]);
  const filters = [null, ...STATES].map((name) => {
    const tab = link(`jobs/${job}?state=${name ?? ""}`, name ?? "all");
    tab.ariaCurrent = name === wanted;
    return tab;
  });
  const columns = {
    Task: ({ index }) => link(`jobs/${job}/${index}`, index),
    State: (task) => state(task.state),
    Node: (task) => task.node,
    Attempts: (task) => task.attempts,
    Wait: (task) => duration(task.wait_ms),
    Run: (task) => duration(task.run_ms),
    "CPU time": (task) => duration(task.cpu_ms),
    Memory: memory,
    Input: (task) => task.input,
    Reason: (task) => task.reason,
  };
  const counts = STATES.map((name) => [name[0].toUpperCase() + name.slice(1), count(status.counts[name])]);
  const figures = {
    State: state(status.state),
    ...Object.fromEntries(counts),
    "Ends in": duration(status.finish_in_ms),
    Deadline: prospect(status),
    Spent: status.spending && [amount(status.spending.spent), status.spending.budget != null && ` of ${amount(status.spending.budget)}`],
    ...Object.fromEntries((status.spending?.sites ?? []).map((site) => [`Finished at ${site.name}`, count(site.finished)])),
  };
  return [
    html("h1", {}, `Job ${status.job}: `, status.command),
    wide(null, facts(figures), [status.reason, status.deadline?.reason].map((reason) => reason && note(reason))),
    ...(status.usage ? [wide("What its finished tasks used", facts(usageFigures(status.usage)))] : []),
    wide(
      "Tasks",
      html("nav", {}, filters),
      table(tasks, columns, "None here."),
      next != null && html("p", {}, link(`jobs/${job}?state=${wanted ?? ""}&from=${next}`, "Further")),
    ),
  ];
}

export async function task(job, index) {
  // If the output cannot be read, as when it has expired, the rest of the view is still shown.
  const read = (stream) => ask("output", { job, task: index, stream }).catch((error) => ({ error }));
  const [task, stdout, stderr] = await Promise.all([ask("explain", { job, task: index }), read("stdout"), read("stderr")]);
  const output = ({ data, done, error }, option) => {
    if (error) return note(error.message);
    const bytes = data.base64 && Uint8Array.from(atob(data.base64), (byte) => byte.charCodeAt(0));
    const text = bytes ? new TextDecoder().decode(bytes) : data;
    const more = `This is only the start of the output. \`dunlin logs ${job} --task ${index}${option}\` prints the rest too.`;
    return text ? [html("pre", {}, text), !done && note(more)] : note("There is no output.");
  };
  const steps = {
    Node: (step) => step.node,
    Chose: (step) => step.action,
    By: (step) => (step.model == null ? "rule" : link(`models/${step.model}`, `model ${step.model}`)),
    Score: (step) => step.score?.toFixed(2),
  };
  const figures = {
    State: state(task.state),
    Node: task.node,
    Attempts: task.attempts,
    "Exit code": task.exit_code,
    Wait: duration(task.wait_ms),
    Run: duration(task.run_ms),
    "CPUs asked for": amount(task.asked_cpus),
    "CPU time": duration(task.cpu_ms),
    "Peak memory": memory(task),
    Read: size(task.read_bytes),
    Written: size(task.written_bytes),
  };
  return [
    html("h1", {}, link(`jobs/${job}`, `Job ${job}`), `, task ${index}`),
    wide(null, facts(figures), task.reason && note(task.reason)),
    card("Input", task.input == null ? note("This task has no input but its index.") : html("pre", {}, task.input)),
    card("Path", table(task.path, steps, "The path through the nodes is shown once the task has a result.")),
    card("Standard output", output(stdout, "")),
    card("Standard error", output(stderr, " --stderr")),
  ];
}
