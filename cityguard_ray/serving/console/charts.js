// The camera map and the timeline. Both are drawn at their container's width, so text keeps its size.

import { html, svg, when } from "./dom.js";

const PIN = 11;
const PINS_PER_CAMERA = 3;
const LABELLED_CAMERAS = 40;
const MAX_LANES = 20;

const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const extent = (values) => [Math.min(...values), Math.max(...values)];
const hint = (text) => html("p", { class: "hint" }, text);

const pin = (match, x, y) =>
  svg(
    "g",
    { class: match.match ? "pin passes" : "pin", "data-rank": match.rank, transform: `translate(${x} ${y})` },
    svg("title", {}, `${match.rank}. ${match.track}${match.time ? `, ${when(match.time)}` : ""}`),
    svg("circle", { r: PIN }),
    svg("text", {}, String(match.rank)),
  );

export function drawMap(container, cameras, { matches = [], flows = [] }) {
  if (!cameras.length) return container.replaceChildren(hint("This gallery has no camera map."));
  const [width, margin] = [container.clientWidth, 48];
  const [[west, east], [south, north]] = ["x", "y"].map((axis) => extent(cameras.map((c) => c[axis])));
  const scale = Math.min((width - 2 * margin) / (east - west || 1), 400 / (north - south || 1));
  const height = (north - south) * scale + 2 * margin + 16;
  const places = new Map(
    cameras.map((c) => [c.camera, [width / 2 + (c.x - (west + east) / 2) * scale, margin + (north - c.y) * scale]]),
  );
  const busiest = Math.max(1, ...flows.map((flow) => flow.count));
  const lines = flows
    .filter((flow) => flow.count && places.has(flow.from) && places.has(flow.to))
    .map((flow) => {
      const [[x1, y1], [x2, y2]] = [places.get(flow.from), places.get(flow.to)];
      // Each direction keeps to its right, as traffic does.
      const aside = 5 / (Math.hypot(x2 - x1, y2 - y1) || 1);
      const transform = `translate(${(y1 - y2) * aside} ${(x2 - x1) * aside})`;
      const shape = { class: "flow", x1, y1, x2, y2, transform, "stroke-width": 1 + (7 * flow.count) / busiest };
      return svg("line", shape, svg("title", {}, `${flow.from} to ${flow.to}: ${flow.count}`));
    });
  const marks = [...places].flatMap(([name, [x, y]]) => {
    const here = matches.filter((match) => match.camera === name);
    const shown = here.slice(0, PINS_PER_CAMERA);
    const more = here.length > shown.length ? ` +${here.length - shown.length}` : "";
    const labelled = here.length > 0 || cameras.length <= LABELLED_CAMERAS;
    return [
      svg("circle", { class: "camera", cx: x, cy: y, r: 4 }, svg("title", {}, name)),
      labelled && svg("text", { x, y: y + 19, "text-anchor": "middle" }, shortened(name, 12) + more),
      ...shown.map((match, n) => pin(match, x + (n - (shown.length - 1) / 2) * (2 * PIN + 3), y - PIN - 7)),
    ];
  });
  const metres = 10 ** Math.floor(Math.log10(width / 3 / scale));
  const ruler = [
    svg("rect", { class: "camera", x: 0, y: height - 9, width: metres * scale, height: 2 }),
    svg("text", { x: metres * scale + 6, y: height - 4 }, `${metres} m; north is up`),
  ];
  const label = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Camera map" };
  const unplaced = matches.filter((match) => !places.has(match.camera)).length;
  container.replaceChildren(svg("svg", label, lines, marks, ruler));
  if (unplaced) container.append(hint(`Matches from cameras that are not on the map: ${unplaced}.`));
}

export function drawTimeline(container, matches) {
  const timed = matches.filter((match) => match.time);
  if (!timed.length) return container.replaceChildren(hint("No match has a time."));
  const lanes = [...new Set(timed.map((match) => match.camera))].slice(0, MAX_LANES).sort();
  const shown = timed.filter((match) => lanes.includes(match.camera));
  const [width, left, lane] = [container.clientWidth, 96, 2 * PIN + 6];
  const height = lanes.length * lane + 24;
  const [first, last] = extent(shown.map((match) => Date.parse(match.time)));
  const [start, span] = last > first ? [first, last - first] : [first - 30e3, 60e3];
  const x = (time) => left + ((time - start) / span) * (width - left - 2 * PIN);
  const y = (camera) => (lanes.indexOf(camera) + 0.5) * lane;
  const days = new Date(start).toDateString() !== new Date(start + span).toDateString();
  const style = { hour: "2-digit", minute: "2-digit" };
  Object.assign(style, days ? { month: "short", day: "numeric" } : span < 600e3 && { second: "2-digit" });
  const steps = Math.max(1, Math.floor((width - left) / 170));
  const ticks = Array.from({ length: steps + 1 }, (_, n) => {
    const time = start + (span * n) / steps;
    const anchor = n === steps ? "end" : n ? "middle" : "start";
    const text = new Date(time).toLocaleString([], style);
    return [
      svg("line", { class: "rule", x1: x(time), x2: x(time), y1: 0, y2: height - 20 }),
      svg("text", { x: x(time), y: height - 4, "text-anchor": anchor }, text),
    ];
  }).flat();
  const rules = lanes.flatMap((camera) => [
    svg("line", { class: "rule", x1: left - PIN, x2: width, y1: y(camera), y2: y(camera) }),
    svg("text", { x: 0, y: y(camera) + 4 }, shortened(camera ?? "no camera", 11)),
  ]);
  // The best are drawn last, and so lie on top.
  const pins = shown.toReversed().map((match) => pin(match, x(Date.parse(match.time)), y(match.camera)));
  const label = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Matches by camera and time" };
  container.replaceChildren(svg("svg", label, ticks, rules, pins));
  if (shown.length < matches.length) container.append(hint(`Matches that are not shown: ${matches.length - shown.length}.`));
}
