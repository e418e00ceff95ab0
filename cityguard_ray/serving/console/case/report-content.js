// The case report's text, tables and charts.

import { chart } from "../charts/chart.js";
import { bdi, facts, hint, html, joined } from "../widgets/dom.js";
import { amount, counted, percent, when, ZONE } from "../widgets/format.js";
import { inFormWords } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { table } from "../widgets/table.js";
import { currentCase } from "./case.js";
import { filterTexts } from "./options.js";
import { routeMap, routeTimeline } from "./route-charts.js";
import { erasedNote, stepNote } from "./route-list.js";
import { routeOf } from "./route.js";
import { headline, summaryOf } from "./shortlist.js";
import { judgement, trackName } from "./sighting.js";
import { basisText } from "./verdict.js";

const LIMITS =
  "The model compares clothing and build. It does not recognise faces or name anybody, " +
  "and its matches are often wrong. A sighting is listed because the investigator confirmed it. " +
  "The report cannot show where the person was not. A shortlist misses about one person in ten, " +
  "and a camera that is not listed may still have seen them. " +
  "The false alarm rate is the chance that a search for a stranger gives any match. " +
  "It is an estimate from the model's calibration, and somebody in common clothes gets more.";
const UNCHECKED =
  "A search shortlisted these tracks, and the investigator has neither confirmed nor rejected them. " +
  "Any of them may show the person, and any may show a stranger.";
const TOO_SHORT = "The last search listed too few tracks to rely on. The person may well be further down.";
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
  const { searches, confirmed, unchecked, notes } = currentCase;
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
    html("p", { class: "lead" }, lead()),
    overview(site, route),
    unchecked.length > 0 &&
      notice("warning", `The case is unfinished. Nobody has checked ${uncheckedText(unchecked)}.`),
    searches.at(-1).reply.shortlist_status !== "complete" && notice("warning", TOO_SHORT),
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
    section("Confirmed sightings", route.length ? stops(route) : html("p", {}, "None has been confirmed.")),
    route.length > 0 && section("Route", figures(site, route)),
    unchecked.length > 0 &&
      section("Still to check", table("Still to check", TRACK_COLUMNS, unchecked), hint(UNCHECKED)),
    section("Searches and their audit entries", searchTable(searches), hint(PROOF)),
    section("What this report does not show", html("p", {}, LIMITS)),
  ];
}

function lead() {
  const { searches, confirmed, rejected, unchecked } = currentCase;
  const more = unchecked.length > 0 ? `, and ${amount(unchecked.length)} more to check` : "";
  if (confirmed.length) return `${counted(confirmed.length, "sighting")} confirmed${more}`;
  if (unchecked.length) return summaryOf(unchecked.map(({ match }) => match));
  return rejected.length ? "No sighting is confirmed, but a search can miss the person" : headline(searches.at(-1));
}

function uncheckedText(unchecked) {
  const sure = unchecked.filter(({ match }) => match.match).length;
  const others = unchecked.length - sure;
  const parts = [
    sure > 0 && counted(sure, "match", "matches"),
    others > 0 && counted(others, `${sure ? "more " : ""}shortlisted track`),
  ];
  return parts.filter(Boolean).join(" and ");
}

function overview(site, route) {
  const { searches, rejected, unchecked } = currentCase;
  const cameras = distinct(route.map(({ match }) => match.camera).filter(Boolean));
  const rates = distinct(searches.map(({ reply }) => reply.false_alarm_rate).filter(Boolean)).map(percent);
  const where = cameras.length ? `, in ${counted(cameras.length, "camera")}` : "";
  const result = [
    `${counted(route.length, "sighting")} confirmed${where}.`,
    `${counted(rejected.length, "track")} rejected.`,
    unchecked.length > 0 && `${uncheckedText(unchecked)} not checked.`,
  ];
  return facts([
    ["Purpose", lines(distinct(searches.map(({ purpose }) => purpose)).map(bdi))],
    ["Searched by", [bdi(site.name), `, with a key of the role ${site.role}`]],
    ["Searched on", distinct([searches[0], searches.at(-1)].map(({ reply }) => when(reply.audit.time))).join(" to ")],
    ["Result", result.filter(Boolean).join(" ")],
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

// The address is written out, since paper cannot be clicked.
const address = ({ link }) => (link ? html("a", { href: link, target: "_blank", rel: "noreferrer" }, link) : "No link");

function foundBy({ match, search }) {
  const { number, verdict } = judgement(match);
  return lines(`Search ${search.number}`, html("small", {}, number && `${number} `, verdict));
}

const TRACK_COLUMNS = [
  {
    title: "Camera and time",
    cell: ({ match, step }) =>
      lines(html("b", {}, bdi(match.camera ?? "No camera")), match.time ? when(match.time) : "No time", stepNote(step)),
  },
  {
    title: "Track and video",
    kind: "tracks",
    cell: ({ match }) => lines(trackName(match), html("small", {}, address(match)), erasedNote(match)),
  },
  { title: "Found by", kind: "brief", cell: foundBy },
];

function stops(route) {
  const badge = { title: "Stop", cell: ({ letter }) => html("span", { class: "badge stop" }, letter) };
  return table("Confirmed sightings", [badge, ...TRACK_COLUMNS], route);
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
      ...search.reply.warnings.map((text) => inFormWords(text)),
    ];
    return lines(
      basisText(search),
      notes.filter(Boolean).map((text) => html("small", {}, text)),
    );
  };
  const answer = (search) => {
    const { searched, partial, false_alarm_rate: rate, shortlist_status: status } = search.reply;
    const notes = [
      `Among ${counted(searched, "track")}${partial ? ", incomplete" : ""}`,
      rate && `${percent(rate)} false alarms`,
      status !== "complete" && "The list was too short to rely on.",
    ];
    return lines(
      headline(search),
      notes.filter(Boolean).map((text) => html("small", {}, text)),
    );
  };
  const proof = ({ reply: { audit } }) => lines(`Entry ${audit.id}, ${when(audit.time)}`, html("code", {}, audit.hash));
  return table(
    "Searches",
    [
      { title: "Search", cell: ({ number }) => number },
      { title: "With", kind: "third", cell: question },
      { title: "Answer", kind: "third", cell: answer },
      { title: "Audit entry and hash", kind: "third", cell: proof },
    ],
    searches,
  );
}
