// How one stored track is written, wherever it is listed.

import { bdi, html, joined, unseen } from "../widgets/dom.js";
import { when } from "../widgets/format.js";
import { icon } from "../widgets/icons.js";

// A recording's track is named CAMERA/START/FILE/NUMBER, and a row gives the camera and time already.
const RECORDED = /^.+\/\d{4}-\d\d-\d\dT[\d:.]+Z\/(?=.+\/\d+$)/;
const trackName = ({ track }) => html("bdi", { class: "track", title: track }, track.replace(RECORDED, ""));

export const videoLink = ({ link, track }) =>
  link &&
  html(
    "a",
    { href: link, target: "_blank", rel: "noreferrer", class: "video" },
    "Video",
    unseen(" of ", track, ", in a new tab"),
    icon("link"),
  );

/** The camera, and under it the time, the track's name and its link. */
export const sighting = (match) =>
  html(
    "div",
    { class: "sighting" },
    html("b", {}, bdi(match.camera ?? "No camera")),
    html("span", {}, match.time ? when(match.time) : "No time"),
    html("small", {}, joined([trackName(match), videoLink(match)].filter(Boolean), " · ")),
  );

/** The one number that is shown of a match, and the verdict, with which it always agrees. */
export function judgement({ match, confidence, similarity }) {
  if (match === null) return { number: similarity.toFixed(2), verdict: "similarity" };
  // Rounded down, so that 50% is always a match and nothing is ever certain.
  return { number: `${Math.min(Math.floor(100 * confidence), 99)}%`, verdict: match ? "match" : "no match" };
}

export function score(match) {
  const { number, verdict } = judgement(match);
  return html(
    "div",
    { class: match.match ? "score passes" : "score" },
    html("b", {}, number),
    " ",
    html("small", {}, verdict),
  );
}
