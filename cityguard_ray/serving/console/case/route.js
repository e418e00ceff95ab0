// Confirmed sightings in order of time, and whether anybody could have walked from each to the next.

import { amount, distance, duration } from "../widgets/format.js";

// As flow counts take them: the fastest walk, and an allowance for clocks and overlapping views.
const FASTEST_WALK = 2.2; // Metres a second.
const SPARE_SECONDS = 10;

const letters = (n) => (n >= 26 ? letters(Math.floor(n / 26) - 1) : "") + String.fromCharCode(65 + (n % 26));

/** Gives each decision a `letter`, and the `step` that leads to it. Those without a time come last. */
export function routeOf(confirmed, cameras) {
  const places = new Map(cameras.map((place) => [place.camera, place]));
  const timed = confirmed
    .filter(({ match }) => match.time)
    .sort((one, other) => Date.parse(one.match.time) - Date.parse(other.match.time));
  return [...timed, ...confirmed.filter(({ match }) => !match.time)].map((decision, n) => ({
    ...decision,
    letter: letters(n),
    step: n > 0 && n < timed.length ? step(timed[n - 1].match, decision.match, places) : null,
  }));
}

function step(from, to, places) {
  const seconds = (Date.parse(to.time) - Date.parse(from.time)) / 1000;
  const [start, end] = [places.get(from.camera), places.get(to.camera)];
  const metres = start && end ? Math.hypot(end.x - start.x, end.y - start.y) : null;
  return { from, to, seconds, metres, tooFast: metres > FASTEST_WALK * (seconds + SPARE_SECONDS) };
}

export function stepText({ from, to, seconds, metres, tooFast }) {
  if (from.camera && from.camera === to.camera) return `${duration(seconds)} later, in the same camera`;
  if (metres === null) return `${duration(seconds)} later, at an unknown distance`;
  const walk = `${distance(metres)} in ${duration(seconds)}`;
  if (!tooFast) return walk;
  const speed = seconds >= 1 ? ` (${amount(Math.round((10 * metres) / seconds) / 10)}\u00a0m/s)` : "";
  return `${walk}${speed} is faster than anybody could walk. Check both sightings, and the cameras' clocks.`;
}
