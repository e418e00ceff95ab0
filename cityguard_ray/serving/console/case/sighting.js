// How one stored track is written, wherever it is listed.

import { bdi, html, unseen } from "../widgets/dom.js";
import { when } from "../widgets/format.js";
import { icon } from "../widgets/icons.js";

/** The whole name, as Erasure and the audit log's filter take it. */
export const trackName = ({ track }) => html("bdi", { class: "track" }, track);

const videoLink = ({ link, track }) =>
  link &&
  html(
    "a",
    { href: link, target: "_blank", rel: "noreferrer", class: "video" },
    "Video",
    unseen(" of ", track, ", in a new tab"),
    icon("link"),
  );

/** The camera and the time, and under them the link and the track's name. */
export const sighting = (match) =>
  html(
    "div",
    { class: "sighting" },
    html(
      "div",
      {},
      html("b", {}, bdi(match.camera ?? "No camera")),
      html("span", {}, match.time ? when(match.time) : "No time"),
    ),
    html("small", {}, videoLink(match), match.link && " · ", trackName(match)),
  );

/**
 * A track's verdict, and perhaps a number. Only a match shows its confidence: a column of "1%" would
 * read as "not them", though the shortlist probably holds the person.
 */
export function judgement({ match, shortlisted, confidence, similarity }) {
  if (match === null) return { number: similarity.toFixed(2), verdict: "similarity" };
  if (!match) return { number: null, verdict: shortlisted ? "shortlisted" : "less likely" };
  // Rounded down, so that nothing is ever certain.
  return { number: `${Math.min(Math.floor(100 * confidence), 99)}%`, verdict: "match" };
}

/** What the numbers of these tracks mean, if any has one that needs it. */
export const confidenceText = (listed) =>
  listed.some(({ match }) => match) &&
  "A match's percentage says how rarely a stranger scores this high. It is not the chance that this is the person. ";

export function score(match) {
  const { number, verdict } = judgement(match);
  return html(
    "div",
    { class: match.match ? "score passes" : "score" },
    number && [html("b", {}, number), " "],
    html("small", {}, verdict),
  );
}
