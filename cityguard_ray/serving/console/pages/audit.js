// The audit log, newest first, with filters and a download.

import { call } from "../service/api.js";
import { bdi, button, fill, heading, hint, html, joined } from "../widgets/dom.js";
import { download } from "../widgets/download.js";
import { counted, instant, when, ZONE } from "../widgets/format.js";
import { field, form, input, periodFault, select, submitButton, timeInput } from "../widgets/forms.js";
import { table } from "../widgets/table.js";
import { Task } from "../widgets/task.js";

const PAGE = 50;
const EXPORT_PAGE = 1000;
const ACTIONS = (
  "add archive backup clock configure create create-key disclose drop-model embed erase export failed-key flows " +
  "preview-erasure recording refused repair restore results revoke-key rollback seal search subject-search upgrade"
).split(" ");
const DETAILS = { k: "tracks asked for", since: "from", epsilon: "ε" };
const INSTANT = /^\d{4}-\d\d-\d\dT[\d:.]+Z$/;

function valueOf(value) {
  if (Array.isArray(value)) return joined(value.map(valueOf));
  if (value instanceof Object) return ["(", joined(pairsOf(value)), ")"];
  return INSTANT.test(value) && Date.parse(value) ? when(value) : bdi(String(value));
}

const pairsOf = (detail) =>
  Object.entries(detail)
    .filter(([, value]) => value !== null)
    .map(([name, value]) => [
      html("span", { class: "faint" }, Object.hasOwn(DETAILS, name) ? DETAILS[name] : name.replaceAll("_", " "), " "),
      valueOf(value),
    ]);

function details({ detail, hash }) {
  const pairs = pairsOf(JSON.parse(detail));
  const summary = html("summary", {}, pairs.length ? joined(pairs, "; ") : "Hash");
  return html(
    "details",
    { class: "entry" },
    summary,
    html("span", { class: "faint" }, "hash "),
    html("code", {}, hash),
  );
}

const COLUMNS = [
  { title: "Entry", kind: "number", cell: (entry) => entry.id },
  { title: "When", kind: "brief", cell: (entry) => when(entry.time) },
  { title: "Who", cell: (entry) => bdi(entry.actor) },
  { title: "What", kind: "brief", cell: (entry) => entry.action },
  { title: "Why", kind: "purpose", cell: (entry) => entry.purpose !== "" && bdi(entry.purpose) },
  { title: "Details", kind: "long", cell: details },
];

export function auditPage(site) {
  const [actor, track, since, until] = [
    input("actor", { maxlength: 512 }),
    input("track", { maxlength: 512 }),
    timeInput("since"),
    timeInput("until"),
  ];
  const action = select("action", [["", "Any"], ...ACTIONS.map((name) => [name, name])]);
  const newest = input("before", { type: "number", min: 1, max: 1e15 });
  const clear = () => {
    filters.reset();
    apply();
  };
  const filters = form(
    { submit: apply, check: () => [periodFault(since, until)], class: "card" },
    html(
      "div",
      { class: "filters" },
      field("Key's name", actor),
      field("Action", action),
      field("Track", track),
      field("Up to entry", newest),
      field("From", since),
      field("Until", until),
    ),
    html("div", { class: "actions" }, submitButton("Filter"), button("Clear", clear), hint(`Times are in ${ZONE}.`)),
  );
  const [task, more, saving] = [new Task(filters), new Task(filters), new Task(filters)];
  const [summary, rows] = [heading(2), html("div", { id: "audit-table" })];
  const older = button("Show older entries", () => more.run("Loading older entries…", load));
  const save = button("Download as CSV", () => saving.run("Preparing the file…", (signal) => saveCsv(query, signal)));
  const log = html(
    "section",
    { class: "card", hidden: true },
    html("div", { class: "card-head" }, summary, save),
    saving.element,
    rows,
    more.element,
    older,
  );
  summary.ariaLive = "polite";
  let [query, entries, next] = [{}, [], null];

  function apply() {
    const period = { since: instant(since.value), until: instant(until.value) };
    query = {
      actor: actor.value.trim(),
      action: action.value,
      track: track.value.trim(),
      ...period,
      before: newest.value ? newest.valueAsNumber + 1 : null,
    };
    [entries, next, log.hidden] = [[], null, true];
    more.stop();
    task.run("Loading the log…", load);
  }

  async function load(signal) {
    const before = next ?? query.before ?? Number.MAX_SAFE_INTEGER;
    const reply = await call("audit", { query: { ...query, before, limit: PAGE }, signal });
    [entries, next, log.hidden] = [[...entries, ...reply.entries], reply.next, false];
    const filtered = Object.values(query).some(Boolean) ? " that meet the filters" : "";
    fill(
      summary,
      entries.length
        ? `${next === null ? "" : "The latest "}${counted(entries.length, "entry", "entries")}${filtered}`
        : "No entry meets the filters",
    );
    fill(rows, caveats(site, query, entries), entries.length > 0 && table("Entries", COLUMNS, entries));
    if (next === null && document.activeElement === older) more.element.focus();
    [older.hidden, save.hidden] = [next === null, !entries.length];
  }

  const title = html("div", { class: "title" }, heading(1, "Audit log"), hint("Who did what, when and why."));
  return { element: html("div", { class: "stack" }, title, filters, task.element, log), show: apply };
}

const caveats = (site, { actor, track }, entries) => [
  !entries.length && (actor || track) && hint("A name must be written exactly, with its capitals and spaces."),
  track &&
    !site.logs_results &&
    hint("This gallery does not log what a search returned, so searches that showed this track are not listed."),
];

// The service writes the CSV, since it knows how to keep formulas as text. Only its JSON says where a page ends.
async function saveCsv(filters, signal) {
  const parts = ["\ufeff"];
  for (let before = filters.before ?? Number.MAX_SAFE_INTEGER; before !== null;) {
    const { entries, next } = await call("audit", { query: { ...filters, before, limit: EXPORT_PAGE }, signal });
    const query = { ...filters, before: (entries[0]?.id ?? 0) + 1, limit: EXPORT_PAGE, format: "csv" };
    const text = await call("audit", { query, accept: "text/csv", signal });
    parts.push(parts.length > 1 ? text.slice(text.indexOf("\n") + 1) : text);
    before = next;
  }
  download("audit.csv", "text/csv", ...parts);
}
