// The camera map, with pins on cameras and arrows between them.

import { hint, svg } from "../widgets/dom.js";
import { distance } from "../widgets/format.js";
import { arrow, drawing, extent, PIN, pin } from "./chart.js";
import { labels } from "./labels.js";

const MARGIN = 44;
const FOOT = 20; // For the scale.
const PINS_PER_CAMERA = 3;
const PITCH = 2 * PIN + 2;
const SMALL_SITE = 40; // Cameras. A larger site's map shows only the part that is involved.
const LEAST_METRES = 50;

/** `marks` have a `camera`, and the first come first. `links` have `from`, `to` and an arrow's options. */
export function cameraMap(width, cameras, { name, marks = [], links = [], tallest = 250 }) {
  if (!cameras.length) return hint("This gallery has no camera map.");
  const involved = new Set([...marks.map((mark) => mark.camera), ...links.flatMap((link) => [link.from, link.to])]);
  const framed = cameras.filter(({ camera }) => involved.has(camera));
  const view = project(cameras.length > SMALL_SITE && framed.length ? framed : cameras, width, tallest);
  const spots = new Map(
    cameras
      .map((place) => spot(place.camera, view.at(place), marks, involved.has(place.camera)))
      .filter(({ x, y }) => x >= 0 && x <= width && y >= 0 && y <= view.height)
      .map((each) => [each.camera, each]),
  );
  const drawn = links.filter(({ from, to }) => from !== to && spots.has(from) && spots.has(to));
  const segments = drawn.map(({ from, to }) => between(spots.get(from), spots.get(to)));
  const unplaced = [...involved].filter((camera) => !spots.has(camera)).length;
  return [
    drawing(
      width,
      view.height + FOOT,
      name,
      drawn.map((link, n) => arrow(...segments[n], link)),
      labels([...spots.values()], segments, width, view.height),
      [...spots.values()].map(symbols),
      scaleBar(view.scale, width, view.height + FOOT),
    ),
    unplaced > 0 && hint(`Cameras that are not on the map, and so are left out: ${unplaced}.`),
  ];
}

function project(cameras, width, tallest) {
  const [[west, east], [south, north]] = ["x", "y"].map((axis) => extent(cameras.map((place) => place[axis])));
  const least = east > west || north > south ? 1e-3 : LEAST_METRES;
  const scale = Math.min((width - 2 * MARGIN) / Math.max(east - west, least), tallest / Math.max(north - south, least));
  const at = ({ x, y }) => ({ x: width / 2 + (x - (west + east) / 2) * scale, y: MARGIN + (north - y) * scale });
  return { at, scale, height: Math.round((north - south) * scale + 2 * MARGIN) };
}

function spot(camera, point, marks, involved) {
  const own = marks.filter((mark) => mark.camera === camera);
  const shown = own.length > PINS_PER_CAMERA ? own.slice(0, PINS_PER_CAMERA - 1) : own;
  const rest = own.length - shown.length;
  const pins = rest ? [...shown, { kind: "more", text: `+${rest}`, title: `${rest} more` }] : shown;
  const dot = involved ? PITCH : 10; // Arrows need room around a camera.
  return { camera, ...point, w: pins.length * PITCH || dot, h: pins.length ? PITCH : dot, pins, involved };
}

function symbols({ camera, x, y, pins }) {
  if (!pins.length) return svg("circle", { class: "camera", cx: x, cy: y, r: 4 }, svg("title", {}, camera));
  return pins.map((mark, n) => pin(mark, x + (n - (pins.length - 1) / 2) * PITCH, y));
}

/** The line between two boxes' centres, without the parts that lie in the boxes. */
function between(start, end) {
  const [dx, dy] = [end.x - start.x, end.y - start.y];
  const inside = ({ w, h }) => Math.min((w / 2 + 4) / Math.abs(dx), (h / 2 + 4) / Math.abs(dy), 0.45);
  return [inside(start), 1 - inside(end)].map((share) => [start.x + share * dx, start.y + share * dy]);
}

function scaleBar(scale, width, bottom) {
  const most = width / 4 / scale;
  const decade = 10 ** Math.max(0, Math.floor(Math.log10(most)));
  const metres = decade * ([5, 2].find((factor) => factor * decade <= most) ?? 1);
  return [
    svg("path", { class: "scale", d: `M1 ${bottom - 11}v5h${metres * scale}v-5` }),
    svg("text", { x: metres * scale + 8, y: bottom - 4 }, `${distance(metres)} · north is up`),
  ];
}
