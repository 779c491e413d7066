// Builds elements. Text only ever enters the page as a text node or an attribute's value.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export function table(header, rows) {
  const row = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, show(cell))));
  const body = rows.map((cells) => row("td", cells));
  return html("div", { class: "card" }, html("table", {}, row("th", header), body));
}

export function show(value) {
  if (value == null) return "–";
  if (value instanceof Node) return value;
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value);
  if (Number.isInteger(value) || Math.abs(value) >= 1000) return Math.round(value).toLocaleString("en");
  return Math.abs(value) < 1e-3 ? value.toExponential(1) : String(Number(value.toPrecision(4)));
}

// The names of the settings in which these members differ.
export const varying = (members) => Object.keys(members[0]?.hyperparameters ?? {})
  .filter((name) => new Set(members.map((member) => show(member.hyperparameters[name]))).size > 1);

// A network's sizes, from its input to its output.
export function architecture(network) {
  if (!network || !Object.keys(network).length) return null;
  const part = ([name, value]) => {
    const title = name.replace(/_(config|size|dim)$/, "").replace(/^(hidden|activation)$/, "");
    const inner = Array.isArray(value) ? value.join("×") || "none"
      : typeof value === "object" ? architecture(value) : value;
    return `${title} ${inner}`.trim();
  };
  const place = ([name]) => ({ encoder_config: 0, head_config: 2 })[name] ?? 1;
  const entries = Object.entries(network).sort((a, b) => place(a) - place(b));
  return entries.map(part).join("head_config" in network ? " → " : " ");
}
