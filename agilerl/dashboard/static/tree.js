// The family tree: a column for each generation, and a row for each place in the population.

import { architecture, html, show, svg, table, varying } from "./dom.js";

const [ROW, MARGIN] = [26, 28];

function nodesOf(generations, column) {
  const columns = [];
  generations.forEach(({ generation, members }, n) => {
    const [before, births] = [columns[n - 1] ?? [], generations[n - 1]?.births ?? []];
    const fitnesses = members.map((member) => member.fitness).filter((value) => value != null);
    const [low, high] = [Math.min(...fitnesses), Math.max(...fitnesses)];
    columns.push(members.map((member, slot) => {
      const birth = births.find(({ index }) => index === member.index);
      const parent = before.find((node) => node.member.index === (birth?.parent ?? member.index));
      const rank = high > low ? (member.fitness - low) / (high - low) : 1;
      const [x, y] = [MARGIN + n * column, 34 + slot * ROW];
      return { generation, member, parent, mutation: birth?.mutation, rank, x, y };
    }));
  });
  return columns;
}

// `chosen` is a [generation, index], or null for the latest best. `turn` is given a last generation.
export function familyTree({ generations, newest, span }, chosen, choose, turn) {
  if (!generations.length) return null;
  const column = Math.max(64, Math.min(150, 980 / (generations.length - 1)));
  const columns = nodesOf(generations, column);
  const nodes = columns.flat();
  const picked = nodes.find((node) => node.generation === chosen?.[0] && node.member.index === chosen[1])
    ?? columns.at(-1).find((node) => node.rank === 1) ?? nodes.at(-1);
  const line = [];
  for (let node = picked; node; node = node.parent) line.unshift(node);

  function edge(node) {
    const { parent, x, y, mutation } = node;
    const middle = (parent.x + x) / 2;
    const kind = line.includes(node) ? "line" : mutation ? "mutated" : "";
    const short = mutation && String(mutation).split(/[.+]/).at(-1).slice(0, column / 5);
    return [
      svg("path", { class: `edge ${kind}`, d: `M${parent.x},${parent.y}C${middle},${parent.y} ${middle},${y} ${x},${y}` }),
      mutation && svg("text", { class: "mutation", x: x + 6, y: y - 10, "text-anchor": "end" }, short),
    ];
  }

  function dot(node) {
    const { member, generation, mutation } = node;
    const fill = member.fitness == null ? "#dc2626" : `hsl(221 80% ${85 - 45 * node.rank}%)`;
    const onclick = () => choose([generation, member.index]);
    const about = `Member ${member.index}, fitness ${show(member.fitness)}${mutation ? `, mutation ${mutation}` : ""}`;
    const look = { class: node === picked ? "node chosen" : "node", cx: node.x, cy: node.y, r: 7, fill, onclick };
    return svg("circle", look, svg("title", {}, about));
  }

  const height = 34 + ROW * Math.max(...columns.map((own) => own.length));
  const picture = svg(
    "svg",
    { width: 2 * MARGIN + column * (columns.length - 1), height, role: "img", "aria-label": "Family tree" },
    generations.map((own, n) => svg("text", { x: MARGIN + n * column, y: 11, "text-anchor": "middle" }, show(own.generation))),
    nodes.filter((node) => node.parent).map(edge),
    nodes.map(dot),
  );
  const [first, last] = [generations[0].generation, generations.at(-1).generation];
  const pager = newest > span && html("p", {},
    html("button", { disabled: first <= 1, onclick: () => turn(Math.max(first, span)) }, "Earlier"), " ",
    html("button", { disabled: last >= newest, onclick: () => turn(last + span > newest ? null : last + span - 1) }, "Later"));
  const names = varying(nodes.map((node) => node.member));
  const stages = line.filter((node, n) => !n || node.mutation).map(({ generation, member, mutation }) =>
    [generation, member.index, mutation, ...names.map((name) => member.hyperparameters[name]), architecture(member.network)]);
  return [
    html("div", { class: "card scrolls" }, picture),
    pager,
    html("p", { class: "hint" }, `Darker is fitter. Click a member for its line. This is that of member ${picked.member.index}, from generation ${first} on:`),
    table(["generation", "member", "mutation", ...names, "architecture"], stages),
  ];
}
