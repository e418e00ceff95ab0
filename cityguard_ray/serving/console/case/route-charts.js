// The route and the undecided tracks, on the map and on the timeline.

import { extent, legend, pin, sampleArrow } from "../charts/chart.js";
import { cameraMap } from "../charts/map.js";
import { timeline } from "../charts/timeline.js";
import { hint } from "../widgets/dom.js";
import { when } from "../widgets/format.js";
import { stepText } from "./route.js";

const MOST_LANES = 20;
const LEAST_MARGIN = 30e3;

const mark = ({ id, track, camera, time }, kind, text) => ({
  id,
  camera,
  time,
  kind,
  text,
  title: [track, camera, time && when(time)].filter(Boolean).join("\n"),
});

/** The route's stops, and then the `candidates`, which are matches with a `rank`. */
const marksOf = (route, candidates) => [
  ...route.map((stop) => mark(stop.match, "stop", stop.letter)),
  ...candidates.map((match) => mark(match, match.match ? "match" : "near", match.rank)),
];

const linksOf = (route, end) =>
  route
    .filter(({ step }) => step)
    .map(({ step }) => ({
      from: step.from[end],
      to: step.to[end],
      kind: step.tooFast ? "too-fast" : "walked",
      title: stepText(step),
    }));

export function routeMap(width, cameras, route, candidates = []) {
  const [marks, links] = [marksOf(route, candidates), linksOf(route, "camera").map((link) => ({ ...link, aside: 3 }))];
  const map = cameraMap(width, cameras, { name: "Map of the listed tracks and the route", marks, links });
  const present = (kind) => [...marks, ...links].some((each) => each.kind === kind);
  const key = [
    present("stop") && [pin({ kind: "stop", text: "A" }, 0, 0), "Confirmed"],
    present("match") && [pin({ kind: "match", text: "" }, 0, 0), "Match"],
    present("near") && [pin({ kind: "near", text: "" }, 0, 0), "Possible"],
    present("too-fast") && [sampleArrow("too-fast"), "Too fast to walk"],
  ];
  return [map, cameras.length > 0 && legend(key)];
}

/** With `closeUp`, it spans the route and the matches alone, which strangers hours away would squeeze. */
export function routeTimeline(width, route, candidates = [], closeUp = false) {
  const all = marksOf(route, candidates);
  const timed = all.filter((each) => each.time);
  if (!timed.length) return hint("None of these tracks has a time.");
  const chief = timed.filter(({ kind }) => kind !== "near");
  const [first, last] = extent((closeUp && chief.length ? chief : timed).map(({ time }) => Date.parse(time)));
  const margin = closeUp ? Math.max((last - first) / 4, 4 * LEAST_MARGIN) : Math.max((last - first) / 50, LEAST_MARGIN);
  const period = [first - margin, last + margin];
  const within = timed.filter(({ time }) => Date.parse(time) >= period[0] && Date.parse(time) <= period[1]);
  const lanes = [...new Set(within.map(({ camera }) => camera))].slice(0, Math.max(MOST_LANES, route.length));
  const marks = within.filter(({ camera }) => lanes.includes(camera));
  return [
    timeline(width, period, {
      name: "Timeline of the listed tracks and the route",
      marks,
      links: linksOf(route, "id"),
    }),
    marks.length < all.length && hint(`Tracks that are not shown here: ${all.length - marks.length}.`),
  ];
}
