// Sightings by camera and time.

import { svg } from "../widgets/dom.js";
import { arrow, drawing, LINE, PIN, pin, textBlock, textWidth, wrapped } from "./chart.js";

const ROW = 2 * PIN + 3;
const MOST_ROWS = 3; // Of pins that would cover each other in one lane.
const AXIS = 22;
const [MINUTE, HOUR, DAY] = [60e3, 3600e3, 86400e3];
const TICKS = [10e3, 30e3, ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE), ...[1, 2, 3, 6, 12].map((n) => n * HOUR)];

/**
 * `marks` have a `camera` and a `time` within the period, and their order is that of the lanes.
 * `links` join two of their ids, `from` and `to`.
 */
export function timeline(width, [start, end], { name, marks, links = [] }) {
  const cameras = [...new Set(marks.map((mark) => mark.camera))];
  const names = cameras.map((camera) => wrapped(camera ?? "No camera", 0.32 * width));
  const left = Math.max(...names.flat().map(textWidth)) + 10;
  const x = (time) => left + PIN + ((time - start) / (end - start)) * (width - left - 2 * PIN - 2);
  const points = new Map();
  let bottom = 0;
  const lanes = cameras.map((camera, n) => {
    const own = marks.filter((mark) => mark.camera === camera);
    const across = own.map((mark) => x(Date.parse(mark.time)));
    const rows = stacked(across);
    const depth = Math.max(...rows);
    const [top, height] = [bottom, Math.max((depth + 1) * ROW, names[n].length * LINE) + 6];
    own.forEach((mark, m) => points.set(mark.id, [across[m], top + height / 2 + (rows[m] - depth / 2) * ROW]));
    bottom += height;
    return [
      svg("rect", { class: "lane", x: left, y: top + 1, width: width - left, height: height - 2, rx: 5 }),
      textBlock(names[n], 0, top + (height - names[n].length * LINE) / 2, { class: "lane-name" }),
    ];
  });
  const axis = ticks(start, end, width - left).map(([time, text]) => [
    svg("line", { class: "rule", x1: x(time), x2: x(time), y2: bottom + 4 }),
    svg(
      "text",
      { x: Math.min(x(time), width - textWidth(text) / 2), y: bottom + AXIS - 4, "text-anchor": "middle" },
      text,
    ),
  ]);
  const arrows = links
    .filter(({ from, to }) => points.has(from) && points.has(to))
    .map((link) => arrow(...betweenPins(points.get(link.from), points.get(link.to)), link));
  // The first are drawn last, and so lie on top.
  const pins = marks.toReversed().map((mark) => pin(mark, ...points.get(mark.id)));
  return drawing(width, bottom + AXIS, name, lanes, axis, arrows, pins);
}

/** For each pin, the first row in which it has room. */
function stacked(across) {
  const rows = Array.from({ length: MOST_ROWS }, () => []);
  return across.map((x) => {
    const row = rows.findIndex((others) => others.every((other) => Math.abs(other - x) >= ROW));
    rows.at(row).push(x);
    return row < 0 ? MOST_ROWS - 1 : row;
  });
}

function betweenPins([x1, y1], [x2, y2]) {
  const share = Math.min((PIN + 2) / Math.max(Math.abs(x2 - x1), Math.abs(y2 - y1)), 0.5);
  return [share, 1 - share].map((part) => [x1 + part * (x2 - x1), y1 + part * (y2 - y1)]);
}

/** Round times in the browser's zone, with their texts, as many as fit. */
export function ticks(start, end, width) {
  const oneDay = new Date(start).toDateString() === new Date(end).toDateString();
  const gap = ((end - start) * (oneDay ? 76 : 116)) / width;
  const step = TICKS.find((each) => each >= gap) ?? Math.ceil(gap / DAY) * DAY;
  const date = (!oneDay || step >= DAY) && { day: "numeric", month: "short" };
  const clock = step < DAY && { hour: "numeric", minute: "2-digit", second: step < MINUTE ? "2-digit" : undefined };
  const format = new Intl.DateTimeFormat([], { ...date, ...clock });
  const offset = new Date(start).getTimezoneOffset() * MINUTE;
  const first = Math.ceil((start - offset) / step) * step + offset;
  const times = first > end ? [start] : Array.from({ length: 1 + (end - first) / step }, (_, n) => first + n * step);
  return times.map((time) => [time, format.format(time)]);
}
