// Somebody asks what is held about them. The officer finds their tracks by picture, and exports or erases them.

import { score, sighting } from "../case/sighting.js";
import { Tray } from "../pictures/tray.js";
import { call, formData } from "../service/api.js";
import { button, fill, heading, hint, html } from "../widgets/dom.js";
import { download } from "../widgets/download.js";
import { amount, counted } from "../widgets/format.js";
import { field, form, inFormWords, input, purposeInput, submitButton } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { reveal } from "../widgets/reveal.js";
import { Task } from "../widgets/task.js";
import { Eraser } from "./eraser.js";

const GUIDE =
  "Candidates go by clothing and build, so use pictures from each day in question. " +
  "Check each one in the video: exporting a stranger's track discloses where they were.";

export function requestsPage() {
  const [purpose, k] = [purposeInput(), input("k", { type: "number", value: 20, min: 1, max: 1000, required: true })];
  const results = html("div", { class: "stack" });
  const tray = new Tray(forget);
  const request = form(
    {
      submit: find,
      check: () => [!tray.pictures.length && [tray.control, "Add a picture of the person."]],
      class: "card",
    },
    heading(1, "Subject requests"),
    hint("Find a person's records, to export or erase them."),
    tray.element,
    field("Purpose", purpose, "It goes in the audit log and on the receipt."),
    field("Candidates to list", k),
    submitButton("Find records"),
  );
  const [task, exporting] = [new Task(request), new Task(request)];
  const eraser = new Eraser(request, forget);

  function forget() {
    for (const each of [task, exporting]) each.stop();
    eraser.withdraw();
    fill(results, notice("info", GUIDE));
  }

  function find() {
    if (task.running) return;
    const asked = { purpose: purpose.value, k: k.value, image: tray.pictures.map(({ blob }) => blob) };
    forget();
    task.run("Searching…", async (signal) => {
      const reply = await call("subjects/search", { body: formData(asked), signal });
      task.stop();
      fill(results, findings(reply, request), reply.matches.length > 0 && candidates(reply.matches, asked.purpose));
      reveal(results);
    });
  }

  function candidates(matches, stated) {
    const boxes = matches.map(() => html("input", { type: "checkbox" }));
    const ticked = () => matches.filter((_, n) => boxes[n].checked);
    const total = html("p", { class: "status", role: "status" });
    const withTicked = (action) => () => {
      if (ticked().length) return action({ records: ticked().map(({ id }) => id), purpose: stated });
      return fill(total, html("span", { class: "fault" }, "Tick the person's tracks first."));
    };
    const update = () => {
      eraser.withdraw();
      fill(total, totalText(ticked()));
    };
    update();
    const rows = matches.map((match, n) => html("li", {}, html("label", {}, boxes[n], sighting(match), score(match))));
    const actions = [
      button("Export", withTicked(save)),
      button(
        "Preview their erasure",
        withTicked((body) => eraser.preview(body)),
        { class: "primary" },
      ),
    ];
    return html(
      "section",
      { class: "card", "aria-label": "Candidates" },
      html("ul", { id: "candidates", class: "rows", onchange: update }, rows),
      html("div", { class: "actions pinned" }, total, actions),
      exporting.element,
    );
  }

  function save(body) {
    exporting.run("Exporting…", async (signal) => {
      const held = await call("subjects/export", { body, signal });
      download(`subject-records-${held.receipt.id}.json`, "application/json", JSON.stringify(held, null, 2));
    });
  }

  forget();
  return {
    element: html(
      "div",
      { class: "columns" },
      request,
      html("div", { class: "stack" }, task.element, results, eraser.element),
    ),
  };
}

function findings(reply, request) {
  const passing = reply.matches.filter(({ match }) => match).length;
  const found = reply.threshold === null ? "The nearest" : passing ? counted(passing, "match", "matches") : "No match";
  const cut = passing > 0 && passing === reply.matches.length && passing < reply.searched;
  return [
    html("div", { class: "headline" }, heading(2, `${found} among ${counted(reply.searched, "track")}`), hint(GUIDE)),
    reply.partial &&
      notice(
        "warning",
        "Part of the gallery did not answer, so records may be missing. Search again before you reply to the person.",
      ),
    cut && notice("warning", "Every candidate matches, so there may be more. List more candidates."),
    reply.warnings.map((text) => notice("warning", inFormWords(text, request))),
  ];
}

function totalText(ticked) {
  if (!ticked.length) return "None is ticked.";
  const tracks = `${counted(ticked.length, "track")} ticked`;
  if (ticked.some(({ epsilon }) => epsilon === null)) return `${tracks}, stored without noise.`;
  return `${tracks}, with ε = ${amount(ticked.reduce((sum, { epsilon }) => sum + epsilon, 0))} spent in all.`;
}
