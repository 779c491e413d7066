// The sections of each view, by name. A section is a pair: the data that it shows, and how to draw it.

import { chart, colour, legend } from "./chart.js";
import { architecture, html, show, table, varying } from "./dom.js";

export const link = (kind, names) => "#" + new URLSearchParams(names.map((name) => [kind, name]));
export const address = (path, query) => `api/${path}?${new URLSearchParams(query)}`;
export const state = (run) => html("span", { class: `state ${run.state}` }, run.state);

const heading = (text, content) => [content].flat().some(Boolean) && [html("h3", {}, text), content];
const grid = (charts, wide) => charts.some(Boolean) && html("div", { class: wide ? "grid wide" : "grid" }, charts);
const under = (prefix, columns) => Object.keys(columns).filter((name) => name.startsWith(prefix));

function timeLeft(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function overview(runs) {
  const row = (run) => [
    html("a", { href: link("run", [run.name]) }, run.name), state(run), run.algorithm, run.task,
    run.steps, run.best_fitness, [run.reason, ...run.warnings].filter(Boolean).join("\n"),
  ];
  const draw = () => [
    html("h2", {}, "Runs"),
    html("p", { class: "hint" }, runs.length ? "The newest first." : "There are none yet. A run appears here as it starts."),
    runs.length > 0 && table(["run", "state", "algorithm", "task", "steps", "best fitness", "notes"], runs.map(row)),
  ];
  return { overview: [runs, draw] };
}

export function summary(run, problem) {
  const facts = ["damaged", "missing"].includes(run.state) ? [] : [
    `${run.algorithm} on ${run.task}`,
    `generation ${show(run.generations)}`,
    `${show(run.steps)} of ${show(run.max_steps)} steps`,
    run.seconds_left != null && `about ${timeLeft(run.seconds_left)} left`,
    `best fitness ${show(run.best_fitness)}`,
    html("a", { href: address("metrics.csv", { run: run.name }), download: "metrics.csv" }, "CSV"),
  ];
  const notes = new Set([run.reason, ...run.warnings, problem].filter(Boolean));
  const draw = () => [
    html("h2", {}, run.name),
    html("p", {}, state(run), facts.filter(Boolean).map((fact) => [" · ", fact])),
    [...notes].map((text) => html("p", { class: "warning" }, text)),
  ];
  return { summary: [[run, problem], draw] };
}

export function oneRun(name, data, tree) {
  const { steps, members, population, latest, winner, videos, samples, manifest, notes } = data;
  const lines = (key) => members.map((own, n) => ({ label: `place ${n}`, x: steps, y: own[key], colour: colour(n) }));
  const each = (prefix, log) => under(prefix, population).map((key) => chart(key.slice(prefix.length), lines(key), { log }));
  const best = { label: "best so far", x: steps, y: population.best_fitness, colour: "#888", dashed: true };
  const settings = varying(latest);
  const member = (own) =>
    [own.index, own.fitness, architecture(own.network), own.parameters, ...settings.map((key) => own.hyperparameters[key])];
  const video = (file) => html("figure", {}, html("figcaption", {}, file),
    html("video", { src: address("video", { run: name, file }), controls: true, loop: true, preload: "metadata" }));
  const answers = [...samples].reverse().flatMap(({ generation, index, samples: own }) =>
    own.map((sample) => [generation, index, sample.prompt, sample.completion, sample.reward]));
  const fresh = winner?.confirmation;
  return {
    fitness: [steps, () => grid([
      chart("Fitness of each member", [best, ...lines("fitness")], { wide: true }),
      chart("Training score", lines("score"), { wide: true }),
      chart("Regret", lines("regret"), { wide: true }),
    ], true)],
    winner: [winner, () => winner && html("p", {},
      `The winner is member ${winner.index} of generation ${winner.generation}. `,
      fresh && `On ${fresh.episodes} fresh episodes it scored ${show(fresh.mean_return)} (95% interval ${show(fresh.low)} to ${show(fresh.high)}).`)],
    tree: [tree[0], () => heading("Family tree", tree[1]())],
    schedule: [winner, () => {
      const names = Object.keys(winner?.schedule[0]?.settings ?? {});
      const stage = (own) => [own.steps, own.index, ...names.map((key) => own.settings[key]), own.parameters];
      return heading("The winner's schedule", names.length > 0 && table(["from step", "member", ...names, "weights"], winner.schedule.map(stage)));
    }],
    samples: [samples, () => heading("Sample completions",
      answers.length > 0 && table(["generation", "member", "prompt", "completion", "reward"], answers))],
    settings: [steps, () => heading("Hyperparameters", grid([...each("settings/", true), chart("weights", lines("parameters"))]))],
    members: [latest, () => heading("Members and architectures",
      latest.length > 0 && table(["member", "fitness", "architecture", "weights", ...settings], latest.map(member)))],
    losses: [steps, () => heading("Losses", grid(each("losses/", false)))],
    videos: [videos, () => heading("Videos", grid([...videos].reverse().slice(0, 12).map(video)))],
    manifest: [[manifest, notes], () => heading("Settings", html("details", { class: "card" },
      html("summary", {}, "How it ran, and its manifest"),
      [notes].flat().map((note) => html("p", {}, show(note))),
      html("pre", {}, JSON.stringify(manifest, null, 2))))],
  };
}

function flattened(value, prefix = "") {
  if (!value || typeof value !== "object" || Array.isArray(value)) return [[prefix.slice(1), value]];
  return Object.entries(value).flatMap(([key, own]) => flattened(own, `${prefix}.${key}`));
}

export function comparison(names, results) {
  const runs = names.map((name, n) => ({ name, ...results[n] })).filter((run) => !run.error);
  const lines = (key) => runs.map((run, n) => ({ label: run.name, x: run.steps, y: run.population[key], colour: colour(n) }));
  const all = Object.assign({}, ...runs.map((run) => run.population));
  const described = runs.filter((run) => Object.keys(run.manifest).length);
  const settings = described.map((run) => new Map(flattened(run.manifest)));
  const differing = [...new Set(settings.flatMap((own) => [...own.keys()]))]
    .map((key) => [key, ...settings.map((own) => own.has(key) ? JSON.stringify(own.get(key)) : null)])
    .filter(([, ...values]) => new Set(values.map((value) => value ?? "null")).size > 1);
  const titles = { fitness: "Best member's fitness", mean_fitness: "Mean fitness", score: "Training score", steps_per_second: "Steps a second" };
  const draw = () => [
    html("h2", {}, `${names.length} run${names.length > 1 ? "s" : ""}`),
    results.filter((result) => result.error).map((result) => html("p", { class: "warning" }, result.error)),
    legend(runs.map((run) => run.name)),
    grid(Object.entries(titles).map(([key, title]) => chart(title, lines(key), { wide: true })), true),
    heading("Mean losses", grid(under("losses/", all).map((key) => chart(key.slice("losses/".length), lines(key))))),
    heading("Settings that differ", differing.length > 0 && table(["", ...described.map((run) => run.name)], differing)),
  ];
  return { comparison: [[names, results], draw] };
}
