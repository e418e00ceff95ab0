// The case report's text, tables and charts.

import { chart } from "../charts/chart.js";
import { bdi, facts, hint, html, joined } from "../widgets/dom.js";
import { amount, counted, percent, when, ZONE } from "../widgets/format.js";
import { notice } from "../widgets/notice.js";
import { table } from "../widgets/table.js";
import { currentCase } from "./case.js";
import { filterTexts } from "./options.js";
import { routeMap, routeTimeline } from "./route-charts.js";
import { stepNote } from "./route-list.js";
import { routeOf } from "./route.js";
import { judgement } from "./sighting.js";
import { basisText } from "./verdict.js";

const LIMITS =
  "The model compares clothing and build. It does not recognise faces or name anybody, and its matches are often wrong. " +
  "A sighting is listed because the investigator confirmed it. " +
  "A camera that is not listed may still have seen the person. " +
  "The false alarm rate is the chance that one search gives any match for somebody who is absent. " +
  "It is an estimate from the model's calibration, and somebody in common clothes gets more.";
const PROOF =
  "Each search is an entry in the gallery's audit log, where every hash covers all earlier entries. " +
  "An auditor can look these up by number. " +
  "The log does not hold the decisions or the notes, which are the investigator's own.";

const distinct = (values) => [...new Set(values)];
const section = (title, ...content) => html("section", {}, html("h3", {}, title), content);
const lines = (...parts) =>
  parts
    .flat()
    .filter(Boolean)
    .map((part) => html("div", {}, part));

export function reportContent(site, { withPictures }) {
  const { searches, confirmed, notes } = currentCase;
  const route = routeOf(confirmed, site.cameras);
  // Other searches may have shown somebody else, who does not belong in this report.
  const shown = confirmed.length ? confirmed.map(({ search }) => search) : searches.slice(-1);
  const pictures = withPictures ? distinct(shown.flatMap((search) => search.pictures.map(({ url }) => url))) : [];
  const tooFast = route.filter(({ step }) => step?.tooFast).length;
  const partial = searches.filter(({ reply }) => reply.partial).map(({ number }) => number);
  return [
    html(
      "div",
      { class: "masthead" },
      html("h2", {}, "Case report"),
      hint(`Written by CityGuard on ${when(Date.now())}. Times are in ${ZONE}.`),
    ),
    overview(site, route),
    tooFast > 0 &&
      notice("warning", `The route has ${counted(tooFast, "step")} that nobody could have walked in the time.`),
    partial.length > 0 &&
      notice(
        "warning",
        `Part of the gallery did not answer search ${partial.join(", ")}, so sightings may be missing.`,
      ),
    notes.trim() && section("Notes", html("p", { class: "notes", dir: "auto" }, notes)),
    pictures.length > 0 &&
      section(
        "Pictures searched with",
        html(
          "div",
          { class: "pictures" },
          pictures.map((src, n) => html("img", { src, alt: `Picture ${n + 1}` })),
        ),
      ),
    section("Confirmed sightings", route.length ? sightings(route) : html("p", {}, "None was confirmed.")),
    route.length > 0 && section("Route", figures(site, route)),
    section("Searches and their audit entries", searchTable(searches), hint(PROOF)),
    section("What this report does not show", html("p", {}, LIMITS)),
  ];
}

function overview(site, route) {
  const { searches, rejected } = currentCase;
  const cameras = distinct(route.map(({ match }) => match.camera).filter(Boolean));
  const rates = distinct(searches.map(({ reply }) => reply.false_alarm_rate).filter(Boolean)).map(percent);
  const found = `${counted(route.length, "sighting")} confirmed, in ${counted(cameras.length, "camera")}.`;
  return facts([
    ["Purpose", lines(distinct(searches.map(({ purpose }) => purpose)).map(bdi))],
    ["Searched by", [bdi(site.name), `, with a key of the role ${site.role}`]],
    ["Searched on", distinct([searches[0], searches.at(-1)].map(({ reply }) => when(reply.audit.time))).join(" to ")],
    ["Result", `${found} ${counted(rejected.length, "track")} rejected.`],
    ["Service", location.origin + location.pathname],
    [
      "Model",
      lines(
        distinct(searches.flatMap(({ reply }) => reply.models)).map((fingerprint) => html("code", {}, fingerprint)),
      ),
    ],
    [
      "Error rate",
      rates.length
        ? `${rates.join(" and ")} false alarms for each search`
        : "Not known, because the model has no threshold",
    ],
  ]);
}

function sightings(route) {
  const found = ({ match, search }) => {
    const { number, verdict } = judgement(match);
    return lines(`Search ${search.number}`, html("small", {}, `${number}, ${verdict}`));
  };
  // The address is written out, since paper cannot be clicked.
  const link = ({ link }) => link && html("a", { href: link, target: "_blank", rel: "noreferrer" }, link);
  return table(
    "Confirmed sightings",
    [
      { title: "Stop", cell: ({ letter }) => html("span", { class: "badge stop" }, letter) },
      {
        title: "Camera and time",
        cell: ({ match, step }) =>
          lines(
            html("b", {}, bdi(match.camera ?? "No camera")),
            match.time ? when(match.time) : "No time",
            stepNote(step),
          ),
      },
      {
        title: "Track and video",
        kind: "long",
        cell: ({ match }) => lines(bdi(match.track), html("small", {}, link(match) ?? "No link")),
      },
      { title: "Found by", kind: "brief", cell: found },
    ],
    route,
  );
}

function figures(site, route) {
  const [map, timeline] = [chart(), chart()];
  map.show((width) => routeMap(width, site.cameras, route));
  timeline.show((width) => routeTimeline(width, route));
  return html("div", { class: "stack" }, map.element, timeline.element);
}

function searchTable(searches) {
  const question = (search) => {
    const { camera, time } = search.asked;
    const origin = [camera && bdi(camera), time && when(time)].filter(Boolean);
    const filters = filterTexts(search.asked);
    const notes = [
      origin.length > 0 && ["Taken: ", joined(origin)],
      filters.length > 0 && `Filters: ${filters.join("; ")}`,
      ...search.reply.warnings,
    ];
    return lines(
      basisText(search),
      notes.filter(Boolean).map((text) => html("small", {}, text)),
    );
  };
  const answer = ({ reply }) =>
    lines(
      `${amount(reply.searched)} tracks${reply.partial ? ", incomplete" : ""}`,
      reply.false_alarm_rate && html("small", {}, `${percent(reply.false_alarm_rate)} false alarms`),
    );
  const proof = ({ reply: { audit } }) => lines(`Entry ${audit.id}, ${when(audit.time)}`, html("code", {}, audit.hash));
  return table(
    "Searches",
    [
      { title: "Search", cell: ({ number }) => number },
      { title: "With", cell: question },
      { title: "Among", kind: "brief", cell: answer },
      { title: "Audit entry and hash", kind: "long", cell: proof },
    ],
    searches,
  );
}
