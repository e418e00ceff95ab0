// Cameras' names on the map, each on the side of its camera where it covers least.

import { LINE, textBlock, textWidth, wrapped } from "./chart.js";

const WIDEST = 120;
const MOST_LINES = 5;
const GAP = 4;

// A box is a centre and a size: { x, y, w, h }.
const overlap = (a, b) => Math.abs(a.x - b.x) < (a.w + b.w) / 2 && Math.abs(a.y - b.y) < (a.h + b.h) / 2;

const along = ([[x1, y1], [x2, y2]]) => {
  const steps = Math.ceil(Math.hypot(x2 - x1, y2 - y1) / 8) || 1;
  return Array.from({ length: steps }, (_, n) => ({
    x: x1 + ((x2 - x1) * n) / steps,
    y: y1 + ((y2 - y1) * n) / steps,
    w: 14,
    h: 14,
  }));
};

/** Labels the `spots`, which are boxes with a `camera`. One that is not `involved` gives way in a crowd. */
export function labels(spots, segments, width, height) {
  const [taken, lined] = [[...spots], segments.flatMap(along)];
  const covered = (box, others) => others.filter((other) => overlap(box, other)).length;
  const inTurn = spots.toSorted((one, other) => other.involved - one.involved);
  return inTurn.map((spot) => {
    const lines = wrapped(spot.camera, WIDEST);
    if (lines.length > MOST_LINES) lines.splice(MOST_LINES - 1, Infinity, "…");
    const [w, h] = [Math.max(...lines.map(textWidth)), lines.length * LINE];
    const [across, down] = [(spot.w + w) / 2 + GAP, (spot.h + h) / 2 + GAP];
    const sides = [
      [0, 1],
      [0, -1],
      [1, 0],
      [-1, 0],
      [1, 1],
      [-1, 1],
      [1, -1],
      [-1, -1],
    ].map(([right, below]) => ({
      x: Math.max(w / 2, Math.min(spot.x + right * across, width - w / 2)),
      y: Math.max(h / 2, Math.min(spot.y + below * down, height - h / 2)),
      w,
      h,
    }));
    const costs = sides.map((box) => 1000 * covered(box, taken) + covered(box, lined));
    const box = sides[costs.indexOf(Math.min(...costs))];
    if (!spot.involved && covered(box, taken)) return null;
    taken.push(box);
    return textBlock(lines, box.x, box.y - h / 2, { class: spot.involved ? "name involved" : "name" });
  });
}
