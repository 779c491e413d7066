// A coding agent's attempts: which task was solved at which step, and what was said.

import { html, show } from "./dom.js";

const STEPS = 60; // the latest that are drawn

function cell(task, step, attempts, chosen, choose) {
  if (!attempts) return html("td");
  const rewards = attempts.map((own) => own[3]).filter((reward) => reward != null);
  const solved = rewards.filter((reward) => reward >= 1 - 1e-6).length;
  const title = `${task}, step ${step}: ${solved} of ${rewards.length} solved, ${attempts.length - rewards.length} left out`;
  const shade = rewards.length ? `solved-${Math.ceil((4 * solved) / rewards.length - 0.5) || Number(solved > 0)}` : "left-out";
  const open = attempts.some(([place]) => place === chosen);
  return html("td", {}, html("button", { class: `${shade}${open ? " chosen" : ""}`, title, "aria-label": title, onclick: () => choose(attempts[0][0]) }));
}

export function solveGrid(rows, chosen, choose) {
  const steps = [...new Set(rows.flatMap((row) => Object.keys(row.steps)))].map(Number).sort((a, b) => a - b).slice(-STEPS);
  const line = (row) => html("tr", {},
    html("th", {}, row.task, row.held_out && html("span", { class: "hint" }, " held out")),
    steps.map((step) => cell(row.task, step, row.steps[step], chosen, choose)));
  return [
    html("p", { class: "hint" }, "A column is a step. Red is never solved, green always, and grey left out. Click a square for its transcripts."),
    html("div", { class: "card scrolls solves" }, html("table", {},
      html("tr", {}, html("th"), steps.map((step) => html("th", {}, step))), rows.map(line))),
  ];
}

function message(own, sampled) {
  const calls = (own.tool_calls ?? []).map((call) => `${call.function.name}(${JSON.stringify(call.function.arguments)})`);
  return html("div", { class: sampled ? "message sampled" : "message" },
    html("div", { class: "hint" }, own.role), html("pre", {}, [own.content, ...calls].filter(Boolean).join("\n")));
}

function segment({ messages, replies }, n, all) {
  const sampled = messages.filter((own) => own.role === "assistant").slice(-replies);
  return [all.length > 1 && html("h4", {}, `Segment ${n + 1}`), messages.map((own) => message(own, sampled.includes(own)))];
}

export function transcript(rows, chosen, attempt, choose) {
  if (attempt.error) return html("p", { class: "warning" }, attempt.error);
  const others = rows.flatMap((row) => Object.values(row.steps)).find((own) => own.some(([place]) => place === chosen)) ?? [];
  const button = ([place, member, ending, reward]) =>
    html("button", { disabled: place === chosen, onclick: () => choose(place) }, `member ${member}: ${reward == null ? ending : show(reward)}`);
  return html("div", { class: "card" },
    html("div", { class: "legend" }, others.map(button)),
    html("p", {}, `${attempt.task} · step ${attempt.step} (${attempt.phase}) · ${attempt.ending} · reward ${show(attempt.reward)} · ${attempt.sampled_tokens} tokens sampled, in the marked messages`),
    attempt.detail && html("pre", { class: "warning" }, attempt.detail),
    attempt.segments.map(segment));
}
