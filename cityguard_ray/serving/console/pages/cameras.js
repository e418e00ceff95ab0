// How far each camera's footage has been read, so that a feed that is dead or behind shows.

import { call } from "../service/api.js";
import { byName } from "../widgets/camera-picker.js";
import { bdi, button, fill, heading, hint, html } from "../widgets/dom.js";
import { amount, counted, duration, when, ZONE } from "../widgets/format.js";
import { field, select } from "../widgets/forms.js";
import { icon } from "../widgets/icons.js";
import { poll } from "../widgets/poll.js";
import { table } from "../widgets/table.js";
import { Task } from "../widgets/task.js";

const RELOAD_SECONDS = 15;
const KNOWN_SECONDS = 120; // Without an answer for this long, no camera is called healthy.
const LIMITS = [
  ["900", "15 minutes"],
  ["3600", "1 hour"],
  ["86400", "1 day"],
  ["604800", "1 week"],
];
const STATES = {
  current: ["good", "Current"],
  "fewer-frames": ["warning", "Fewer frames", "To keep up"],
  behind: ["warning", "Behind"],
  waiting: ["warning", "No footage yet"],
  failing: ["bad", "Failing"],
  stopped: ["bad", "Not watched", "Its watcher stopped"],
};
const RANKS = ["bad", "warning", "good"];

/** A camera without footage is fed with crops, and only its additions tell whether it lives. */
function judged({ footage, last_added }, now, limit) {
  if (footage) return STATES[footage.state];
  if (!last_added) return ["warning", "Nothing added"];
  return now - Date.parse(last_added) > 1000 * limit ? ["warning", "Silent"] : ["good", "Active"];
}

const ago = (time) => [html("span", { "data-since": time }), html("small", {}, when(time))];

function history({ camera, footage }, opened) {
  const list = (title, items) => {
    const key = JSON.stringify([camera, items[0]?.kind]);
    const ontoggle = ({ target }) => (target.open ? opened.add(key) : opened.delete(key));
    const lines = items.toReversed().map(({ text }) => html("li", {}, text));
    const content = [html("summary", {}, title), html("ul", {}, lines)];
    return items.length > 0 && html("details", { class: "history", open: opened.has(key), ontoggle }, content);
  };
  if (!footage) return null;
  const { gaps, errors, error_count } = footage;
  const lost = duration(gaps.reduce((sum, gap) => sum + gap.seconds, 0));
  return [
    list(
      `${counted(gaps.length, "gap")}, ${lost}`,
      gaps.map((gap) => ({ kind: "gap", text: `${when(gap.since)}, for ${duration(gap.seconds)}` })),
    ),
    list(
      counted(error_count, "error"),
      errors.map((error) => ({ kind: "error", text: [`${when(error.time)}: `, bdi(error.message)] })),
    ),
    !gaps.length && !errors.length && html("span", { class: "faint" }, "None"),
  ];
}

const columns = (opened) => [
  {
    title: "Camera",
    cell: ({ camera, unmapped }) => [html("b", {}, bdi(camera)), unmapped && html("small", {}, "Not on the map")],
  },
  {
    title: "Feed",
    kind: "brief",
    cell: ({ state: [tone, name, note] }) => [
      html("span", { class: `tag ${tone}` }, icon(tone === "good" ? "check" : "warning"), name),
      note && html("small", {}, note),
    ],
  },
  { title: "Read until", kind: "brief", cell: ({ footage }) => footage?.read_until && ago(footage.read_until) },
  { title: "Gaps and errors", kind: "long", cell: (row) => history(row, opened) },
  { title: "Records", kind: "number", cell: ({ records }) => amount(records) },
  { title: "Last addition", kind: "brief", cell: ({ last_added }) => (last_added ? ago(last_added) : "Never") },
];

export function camerasPage(site) {
  const [task, summary, rows] = [new Task(), heading(2), html("div", { id: "camera-table" })];
  const [limit, opened] = [select("limit", LIMITS, "3600"), new Set()];
  const limitField = field("Silent after", limit);
  let [cameras, loaded, skew, drawn] = [[], 0, 0, null];
  const now = () => Date.now() + skew; // By the service's clock, since the browser's may be wrong.

  function draw() {
    const known = now() - loaded < 1000 * KNOWN_SECONDS;
    const shown = cameras.map((each) => ({
      ...each,
      state: known ? judged(each, now(), Number(limit.value)) : ["warning", "Unknown"],
    }));
    const rank = ({ state }) => RANKS.indexOf(state[0]);
    shown.sort((one, other) => rank(one) - rank(other) || byName(one.camera, other.camera));
    const title = known ? headline(shown) : `Nothing is known since ${when(loaded)}`;
    if (summary.textContent !== title) fill(summary, title);
    // The table stays while it is unchanged, so that no selection is lost.
    const content = JSON.stringify(shown, (name, value) => (name === "lag" ? undefined : value));
    if (content !== drawn) {
      const focused = [...rows.querySelectorAll("summary")].indexOf(document.activeElement);
      fill(rows, shown.length > 0 && table("Cameras", columns(opened), shown));
      rows.querySelectorAll("summary")[focused]?.focus({ preventScroll: true });
      drawn = content;
    }
    for (const age of rows.querySelectorAll("[data-since]")) {
      fill(age, `${duration(Math.max(0, now() - Date.parse(age.dataset.since)) / 1000)} ago`);
    }
  }

  async function load(signal) {
    const reply = await call("cameras", { signal });
    loaded = Date.parse(reply.now);
    skew = loaded - Date.now();
    cameras = reply.cameras.map((each) => ({ ...each, unmapped: each.x === null && site.cameras.length > 0 }));
    limitField.hidden = cameras.every((each) => each.footage);
    list.hidden = false;
    draw();
  }

  function show() {
    list.hidden = true;
    task.run("Loading…", load);
  }

  limit.addEventListener("change", draw);
  summary.ariaLive = "polite";
  const list = html("section", { class: "card" }, html("div", { class: "card-head" }, summary, limitField), rows);
  const intro = hint(
    "Footage is read whether or not anybody is in view. A camera that is fed with crops and is silent has a dead " +
      `feed, or has seen nobody. Times are in ${ZONE}.`,
  );
  const title = html(
    "div",
    { class: "card-head" },
    html("div", { class: "title" }, heading(1, "Cameras"), intro),
    button("Refresh", show),
  );
  const element = html("div", { class: "stack" }, title, task.element, list);
  poll(list, 1, draw);
  poll(element, RELOAD_SECONDS, () => task.running || task.run(null, load));
  return { element, show };
}

function headline(cameras) {
  if (!cameras.length) return "No camera has had footage or records";
  const ailing = cameras.filter(({ state }) => state[0] !== "good").length;
  const all = counted(cameras.length, "camera");
  return ailing ? `${ailing} of ${all} ${ailing === 1 ? "needs" : "need"} attention` : `None of ${all} needs attention`;
}
