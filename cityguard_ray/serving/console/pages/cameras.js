// Each camera's records and its last addition, so that a dead feed shows.

import { call } from "../service/api.js";
import { byName } from "../widgets/camera-picker.js";
import { bdi, button, fill, heading, hint, html } from "../widgets/dom.js";
import { amount, counted, duration, when, ZONE } from "../widgets/format.js";
import { field, select } from "../widgets/forms.js";
import { icon } from "../widgets/icons.js";
import { table } from "../widgets/table.js";
import { Task } from "../widgets/task.js";

const LIMITS = [
  ["900", "15 minutes"],
  ["3600", "1 hour"],
  ["86400", "1 day"],
  ["604800", "1 week"],
];

function status({ quiet, silent }) {
  if (!silent) return html("span", { class: "tag good" }, icon("check"), "Active");
  return html("span", { class: "tag warning" }, icon("warning"), quiet === Infinity ? "Nothing added" : "Silent");
}

const COLUMNS = [
  {
    title: "Camera",
    cell: ({ camera, unmapped }) => [html("b", {}, bdi(camera)), unmapped && html("small", {}, "Not on the map")],
  },
  { title: "Feed", kind: "brief", cell: status },
  { title: "Records", kind: "number", cell: ({ records }) => amount(records) },
  {
    title: "Last addition",
    kind: "brief",
    cell: ({ last_added, quiet }) =>
      last_added ? [`${duration(quiet)} ago`, html("small", {}, when(last_added))] : "Never",
  },
];

export function camerasPage(site) {
  const [task, summary, rows] = [new Task(), heading(2), html("div", { id: "camera-table" })];
  const limit = select("limit", LIMITS, "3600");
  let cameras = [];

  function draw() {
    const judged = cameras.map((each) => ({ ...each, silent: each.quiet > Number(limit.value) }));
    judged.sort((one, other) => other.silent - one.silent || byName(one.camera, other.camera));
    const silent = judged.filter((each) => each.silent).length;
    const all = counted(cameras.length, "camera");
    fill(
      summary,
      !cameras.length
        ? "No camera has added a record"
        : silent
          ? `${silent} of ${all} ${silent === 1 ? "is" : "are"} silent`
          : `None of ${all} is silent`,
    );
    fill(rows, cameras.length > 0 && table("Cameras", COLUMNS, judged));
  }

  async function load(signal) {
    const quiet = (time) => (time ? Math.max(0, Date.now() - Date.parse(time)) / 1000 : Infinity);
    const reply = await call("cameras", { signal });
    cameras = reply.cameras.map((each) => ({
      ...each,
      quiet: quiet(each.last_added),
      unmapped: each.x === null && site.cameras.length > 0,
    }));
    list.hidden = false;
    draw();
  }

  function show() {
    list.hidden = true;
    task.run("Loading…", load);
  }

  limit.addEventListener("change", draw);
  summary.ariaLive = "polite";
  const list = html(
    "section",
    { class: "card" },
    html("div", { class: "card-head" }, summary, field("Silent after", limit)),
    rows,
  );
  const intro = hint(`A silent camera has a dead feed, or has seen nobody. Times are in ${ZONE}.`);
  const title = html(
    "div",
    { class: "card-head" },
    html("div", { class: "title" }, heading(1, "Cameras"), intro),
    button("Refresh", show),
  );
  return { element: html("div", { class: "prose" }, title, task.element, list), show };
}
