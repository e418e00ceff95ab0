// What the charts share. Each is drawn at its container's width, so that text keeps its size.

import { fill, html, spelledOut, svg } from "../widgets/dom.js";

export const PIN = 11; // A pin's radius.
export const LINE = 14; // The height of a line of text.
const ruler = document.createElement("canvas").getContext("2d");

export const extent = (values) => [Math.min(...values), Math.max(...values)];

/** Gives an `element`, and a `show` that takes a function from a width to the chart's nodes. */
export function chart(id) {
  let [draw, width] = [() => null, 0];
  const element = html("div", { class: "chart", id });
  const redraw = () => {
    width = element.clientWidth;
    fill(element, width > 0 && draw(width));
  };
  // In the next frame, since drawing changes the height that the observer watches too.
  new ResizeObserver(() => element.clientWidth !== width && requestAnimationFrame(redraw)).observe(element);
  const show = (next) => {
    draw = next;
    redraw();
  };
  return { element, show };
}

export const drawing = (width, height, name, ...layers) =>
  svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": name }, layers);

export function textWidth(text) {
  ruler.font = "12px system-ui, sans-serif";
  return ruler.measureText(text).width;
}

/** Breaks a name into lines of at most `width`: after a space or a sign, or else anywhere. */
export function wrapped(name, width) {
  const words = spelledOut(name).split(/(?<=[\s/_.-])/);
  const lines = [""];
  for (const piece of words.flatMap((word) => (textWidth(word) > width ? [...word] : [word]))) {
    if (lines.at(-1) && textWidth((lines.at(-1) + piece).trimEnd()) > width) lines.push("");
    lines[lines.length - 1] += piece;
  }
  return lines;
}

export const textBlock = (lines, x, top, attributes = {}) =>
  svg(
    "text",
    attributes,
    lines.map((line, n) => svg("tspan", { x, y: top + (n + 0.8) * LINE }, line)),
  );

/** A mark has a record's `id`, a short `text`, a `title`, and a `kind`: stop, match or near. */
export function pin({ id, text, title, kind }, x, y) {
  const shape =
    kind === "stop"
      ? svg("rect", { x: -PIN, y: -PIN, width: 2 * PIN, height: 2 * PIN, rx: 5 })
      : svg("circle", { r: PIN - 0.75 });
  const attributes = { class: `pin ${kind}`, "data-record": id, transform: `translate(${x} ${y})` };
  return svg("g", attributes, title && svg("title", {}, title), shape, svg("text", {}, text));
}

/** From one point to another, moved `aside` to its right, so that the way back lies beside it. */
export function arrow([x1, y1], [x2, y2], { kind, width = 2, aside = 0, title = null }) {
  const length = Math.hypot(x2 - x1, y2 - y1);
  const head = Math.min(5 + 1.5 * width, length);
  const degrees = (Math.atan2(y2 - y1, x2 - x1) * 180) / Math.PI;
  const transform = `translate(${x1} ${y1}) rotate(${degrees}) translate(0 ${aside})`;
  return svg(
    "g",
    { class: `arrow ${kind}`, transform },
    title && svg("title", {}, title),
    svg("line", { x2: length - head, "stroke-width": width }),
    svg("path", { d: `M${length} 0l${-head} ${-head / 2}v${head}z` }),
  );
}

/** Pairs of a sample, drawn around the origin, and its meaning. */
export const legend = (entries) =>
  html(
    "ul",
    { class: "legend", "aria-label": "Legend" },
    entries.filter(Boolean).map(([sample, meaning]) => {
      const half = sample.matches(".pin") ? 12 : 16;
      const frame = { viewBox: `${-half} -12 ${2 * half} 24`, width: 1.5 * half, height: 18, "aria-hidden": "true" };
      return html("li", {}, svg("svg", frame, sample), meaning);
    }),
  );

export const sampleArrow = (kind, width = 2) => arrow([-16, 0], [16, 0], { kind, width });
