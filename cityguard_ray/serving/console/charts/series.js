// A count for each period, as steps within the band of their errors.

import { svg } from "../widgets/dom.js";
import { amount } from "../widgets/format.js";
import { drawing, textWidth } from "./chart.js";
import { ticks } from "./timeline.js";

const [TOP, PLOT, AXIS] = [8, 120, 22];

/** `steps` have a `start` and an `end` within the period, a `count` and its `margin`. */
export function series(width, [start, end], most, { name, steps }) {
  const levels = roundLevels(most);
  const left = textWidth(amount(levels.at(-1))) + 8;
  const x = (time) => left + ((time - start) / (end - start)) * (width - left);
  const y = (count) => TOP + PLOT * (1 - Math.max(0, count) / levels.at(-1));
  const rules = levels.map((level) => [
    svg("line", { class: "rule", x1: left, x2: width, y1: y(level), y2: y(level) }),
    svg("text", { x: left - 6, y: y(level) + 4, "text-anchor": "end" }, amount(level)),
  ]);
  const times = ticks(start, end, width - left).map(([time, text]) => {
    const half = textWidth(text) / 2;
    const across = Math.max(half, Math.min(x(time), width - half));
    return [
      svg("line", { class: "rule", x1: x(time), x2: x(time), y1: y(0), y2: y(0) + 4 }),
      svg("text", { x: across, y: y(0) + AXIS - 4, "text-anchor": "middle" }, text),
    ];
  });
  const band = steps.map(
    ({ start, end, count, margin }) => `M${x(start)} ${y(count + margin)}H${x(end)}V${y(count - margin)}H${x(start)}z`,
  );
  // A period that was not counted breaks the line.
  const line = steps.map(
    ({ start, end, count }, n) => `${steps[n - 1]?.end === start ? "L" : "M"}${x(start)} ${y(count)}H${x(end)}`,
  );
  const marks = [svg("path", { class: "band", d: band.join("") }), svg("path", { class: "steps", d: line.join("") })];
  return drawing(width, TOP + PLOT + AXIS, name, rules, times, marks);
}

/** From zero up to `most` or just beyond, in at most five round steps. */
function roundLevels(most) {
  const unit = 10 ** Math.max(0, Math.floor(Math.log10(most / 5)));
  const step = unit * [1, 2, 5, 10].find((each) => 5 * each * unit >= most);
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, n) => n * step);
}
