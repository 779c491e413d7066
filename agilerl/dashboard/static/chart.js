// Line charts, with the values under the pointer in the caption.

import { html, show, svg } from "./dom.js";

const COLOURS = ["#2563eb", "#ea7317", "#16a34a", "#dc2626", "#9333ea", "#0891b2", "#db2777", "#a16207"];
const [LEFT, RIGHT, TOP, BOTTOM] = [54, 16, 10, 22];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

export const colour = (number) => COLOURS[number % COLOURS.length];

export function legend(labels) {
  const dot = (n) => svg("svg", { width: 10, height: 16 }, svg("circle", { cx: 5, cy: 10, r: 4, fill: colour(n) }));
  return html("div", { class: "legend" }, labels.map((label, n) => html("span", { class: "legend" }, dot(n), label)));
}

function ticks(low, high) {
  const rough = (high - low) / 5;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((multiple) => multiple * unit >= rough * 0.99);
  const all = Array.from({ length: 7 }, (_, n) => (Math.ceil(low / step) + n) * step);
  return all.filter((tick) => tick <= high);
}

function axis(values, from, to, mayBeLog) {
  let low = values.reduce((a, b) => Math.min(a, b));
  let high = values.reduce((a, b) => Math.max(a, b));
  const log = mayBeLog && low > 0 && high >= 20 * low;
  if (low === high) [low, high] = [low - (Math.abs(low) / 10 || 1), high + (Math.abs(high) / 10 || 1)];
  const warp = log ? Math.log10 : Number;
  const place = (value) => from + ((to - from) * (warp(value) - warp(low))) / (warp(high) - warp(low));
  const powers = () => [...new Set(ticks(warp(low), warp(high)).map(Math.round))].map((power) => 10 ** power);
  return { place, marks: log ? powers().filter((mark) => mark >= low && mark <= high) : ticks(low, high) };
}

// Each line has `label`, `x`, `y` (null for a gap) and `colour`, and may be `dashed`.
export function chart(title, lines, { wide = false, log = false } = {}) {
  const [width, height] = wide ? [520, 220] : [330, 160];
  const points = lines.flatMap((line) =>
    (line.y ?? []).map((y, n) => ({ x: line.x[n], y, line })).filter(({ y }) => y != null));
  if (!points.length) return null;
  const x = axis(points.map((point) => point.x), LEFT, width - RIGHT, false);
  const y = axis(points.map((point) => point.y), height - BOTTOM, TOP, log);
  const label = (value) => (Math.abs(value) >= 1e4 ? compact.format(value) : show(value));

  function path(line) {
    const steps = (line.y ?? []).map((value, n) =>
      value == null ? "" : `${line.y[n - 1] == null ? "M" : "L"}${x.place(line.x[n]).toFixed(1)},${y.place(value).toFixed(1)}h0`);
    return svg("path", {
      d: steps.join(""), fill: "none", stroke: line.colour, "stroke-width": line.x.length > 1 ? 1.5 : 6,
      "stroke-linecap": "round", "stroke-linejoin": "round", "stroke-dasharray": line.dashed && "4 4",
    });
  }

  const reading = html("span", { class: "hint" });
  const marker = svg("circle", { r: 0 });
  function follow(event) {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
    const distance = (point) => Math.hypot(x.place(point.x) - at.x, y.place(point.y) - at.y);
    const near = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const look = { r: 3.5, cx: x.place(near.x), cy: y.place(near.y), fill: near.line.colour };
    for (const [name, value] of Object.entries(look)) marker.setAttribute(name, value);
    reading.textContent = `${near.line.label}: ${show(near.y)} at step ${show(near.x)}`;
  }

  const picture = svg(
    "svg",
    { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": title, onpointermove: follow },
    y.marks.map((mark) => [
      svg("line", { class: "rule", x1: LEFT, x2: width - RIGHT, y1: y.place(mark), y2: y.place(mark) }),
      svg("text", { x: LEFT - 6, y: y.place(mark) + 4, "text-anchor": "end" }, label(mark)),
    ]),
    x.marks.map((mark) => svg("text", { x: x.place(mark), y: height - 5, "text-anchor": "middle" }, label(mark))),
    lines.map(path),
    marker,
  );
  return html("figure", {}, html("figcaption", {}, title, reading), picture);
}
