// Asks the server every two seconds, and draws again only what has changed.

import { solveGrid, transcript } from "./attempts.js";
import { html, show } from "./dom.js";
import { familyTree } from "./tree.js";
import { address, comparison, link, oneRun, overview, state, summary } from "./views.js";

const [view, list, filter, offline] = ["view", "runs", "filter", "offline"].map((id) => document.getElementById(id));
const shown = new WeakMap(); // the data that each element was drawn from
let answers = new Map(); // by address, for as long as the run's status stays the same
let [until, chosen, attempt, round, timer] = [null, null, null, 0, null];

function update(element, data, draw) {
  const key = JSON.stringify(data);
  if (shown.get(element) === key) return;
  shown.set(element, key);
  const before = element.querySelector(".scrolls");
  const place = before && before.scrollLeft + before.clientWidth < before.scrollWidth - 2 ? before.scrollLeft : 1e6;
  const top = before?.scrollTop ?? 0;
  element.replaceChildren(...html("div", {}, draw()).childNodes);
  element.querySelector(".scrolls")?.scrollTo(place, top);
}

async function ask(path, run, query = {}) {
  const url = address(path, { run: run.name, ...query });
  const mark = JSON.stringify([run.state, run.generations, run.created]);
  if (run.state === "running" || answers.get(url)?.mark !== mark) {
    answers.set(url, { mark, data: await (await fetch(url)).json() });
  }
  return answers.get(url).data;
}

async function sections(runs, open, compared) {
  const named = (name) => runs.find((run) => run.name === name) ?? { name, state: "missing", warnings: [] };
  if (compared.length) {
    return comparison(compared, await Promise.all(compared.map((name) => ask("curves", named(name)))));
  }
  if (open == null) return overview(runs);
  const run = named(open);
  const [data, tree] = await Promise.all([ask("run", run), ask("tree", run, { until: until ?? "" })]);
  if (data.error) return summary(run, data.error);
  const choose = (member) => { chosen = member; refresh(); };
  const turn = (last) => { until = last; refresh(); };
  const drawTree = () => !tree.error && familyTree(tree, chosen ?? (data.winner && [data.winner.generation, data.winner.index]), choose, turn);
  const { fitness, ...rest } = oneRun(open, data, [[tree, chosen, data.winner], drawTree]);
  return { ...summary(run, tree.error), fitness, ...await attempts(run), ...rest };
}

async function attempts(run) {
  if (!Object.keys(run.endings ?? {}).length) return {};
  const at = attempt;
  const [{ tasks = [] }, said] = await Promise.all([ask("solves", run), at != null && ask("transcript", run, { at })]);
  const choose = (place) => { attempt = place; refresh(); };
  const endings = Object.entries(run.endings).map(([name, count]) => `${show(count)} ${name}`).join(" · ");
  return {
    solves: [[tasks, at, endings], () => [html("h3", {}, "Tasks solved"), html("p", {}, endings), solveGrid(tasks, at, choose)]],
    transcript: [[said, at], () => said && [html("h3", {}, "Transcript"), transcript(tasks, at, said, choose)]],
  };
}

function entry(run, open, compared) {
  const ticked = compared.includes(run.name);
  const onchange = ({ target }) => {
    const others = new URLSearchParams(location.hash.slice(1)).getAll("compare").filter((name) => name !== run.name);
    location.hash = link("compare", target.checked ? [...others, run.name] : others);
  };
  return html("li", { class: run.name === open && "open" },
    html("input", { type: "checkbox", checked: ticked, onchange, "aria-label": `Compare ${run.name}` }),
    html("a", { href: link("run", [run.name]) },
      run.name,
      html("div", { class: "hint" }, state(run), run.best_fitness != null && ` · best ${show(run.best_fitness)}`),
      run.state === "running" && html("progress", { value: run.steps, max: run.max_steps })));
}

async function refresh() {
  clearTimeout(timer);
  const own = ++round;
  const wanted = new URLSearchParams(location.hash.slice(1));
  const [open, compared] = [wanted.get("run"), wanted.getAll("compare")];
  try {
    const all = await (await fetch("api/runs")).json();
    if (all.error) throw new Error(all.error);
    const words = filter.value.toLowerCase().split(/\s+/);
    const matches = (run) => words.every((word) => `${run.name} ${run.algorithm} ${run.task} ${run.state}`.toLowerCase().includes(word));
    const runs = all.filter(matches);
    const parts = await sections(open == null && !compared.length ? runs : all, open, compared);
    if (own !== round) return;
    update(list, [runs, open, compared], () => runs.map((run) => entry(run, open, compared)));
    update(view, [location.hash, Object.keys(parts)], () => Object.keys(parts).map((id) => html("section", { id })));
    for (const [id, [data, draw]] of Object.entries(parts)) update(document.getElementById(id), data, draw);
    offline.hidden = true;
  } catch (error) {
    if (own !== round) return;
    offline.textContent = `The page cannot be brought up to date: ${error.message}`;
    offline.hidden = false;
  }
  timer = setTimeout(refresh, 2000);
}

window.onhashchange = () => {
  [until, chosen, attempt, answers] = [null, null, null, new Map()];
  refresh();
};
filter.oninput = refresh;
refresh();
