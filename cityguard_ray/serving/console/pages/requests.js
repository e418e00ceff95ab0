// Somebody asks what is held about them. The officer finds their tracks by picture, and exports or erases them.

import { Options } from "../case/options.js";
import { listItem, listOf } from "../case/shortlist.js";
import { confidenceText, score, sighting } from "../case/sighting.js";
import { verdict } from "../case/verdict.js";
import { Tray } from "../pictures/tray.js";
import { call, formData, ServiceError } from "../service/api.js";
import { withArrowKeys } from "../widgets/arrow-keys.js";
import { button, fill, heading, hint, html } from "../widgets/dom.js";
import { download } from "../widgets/download.js";
import { amount, counted } from "../widgets/format.js";
import { field, form, inFormWords, isValid, purposeInput, submitButton } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { reveal } from "../widgets/reveal.js";
import { Task } from "../widgets/task.js";
import { Eraser } from "./eraser.js";

const CANDIDATES = 20;
const GUIDE =
  "Candidates go by clothing and build, so use pictures from each day in question. " +
  "A search can miss, so tell the person what you searched and checked.";
const CHECK = "Tick only what you have checked in the video. Exporting a stranger's track discloses where they were.";
const GONE = "Nothing was exported, because a ticked track has been erased since. Find the records again.";

export function requestsPage(site) {
  const [purpose, options] = [purposeInput(), new Options(site, CANDIDATES)];
  const [results, exported] = [html("div", { class: "stack" }), html("div", { role: "status" })];
  const tray = new Tray(picturesChanged);
  const request = form(
    {
      submit: find,
      check: () => [!tray.pictures.length && [tray.control, "Add a picture of the person."], ...options.faults],
      class: "card",
    },
    heading(1, "Subject requests"),
    hint("Find a person's records, to export or erase them."),
    tray.element,
    field("Purpose", purpose, "It goes in the audit log and on the receipt."),
    options.element,
    submitButton("Find records"),
  );
  const [task, exporting] = [new Task(request), new Task(request)];
  const eraser = new Eraser(purpose, forget);
  const repeat = () => request.requestSubmit();
  const ticks = new Set(); // The ids outlast a list, so that a longer one keeps them.

  /** Takes away what was done with the ticked tracks. */
  function withdraw() {
    exporting.stop();
    fill(exported);
    eraser.withdraw();
  }

  function forget() {
    task.stop();
    withdraw();
    ticks.clear();
    fill(results);
  }

  function picturesChanged() {
    forget();
    eraser.putReceiptsAway();
    options.follow(tray.pictures);
  }

  function find() {
    if (task.running) return;
    const [pictures, asked] = [tray.pictures, options.values];
    const body = formData({ ...asked, purpose: purpose.value, image: pictures.map(({ blob }) => blob) });
    const work = async (signal) => {
      const reply = await call("subjects/search", { body, signal });
      const listed = listOf(reply, asked.k);
      task.stop();
      withdraw();
      fill(
        results,
        verdict({ reply, listed, pictures, asked }, { form: request, options, repeat }),
        listed.length > 0 && candidates(listed),
      );
      reveal(results);
    };
    task.run("Searching…", work, { again: repeat });
  }

  function candidates(listed) {
    const ticked = () => listed.filter(({ id }) => ticks.has(id));
    const total = html("p", { class: "status", role: "status" }, totalText(ticked()));
    const tick = (id, on) => {
      if (on) ticks.add(id);
      else ticks.delete(id);
      withdraw();
      fill(total, totalText(ticked()));
    };
    const withTicked = (action) => () => {
      if (ticked().length) return action({ records: ticked().map(({ id }) => id) });
      return fill(total, html("span", { class: "fault" }, "Tick the person's tracks first."));
    };
    const rows = listed.map((match, n) => {
      const onchange = ({ target }) => tick(match.id, target.checked);
      const box = html("input", { type: "checkbox", checked: ticks.has(match.id), onchange });
      return listItem(listed, n, {}, html("label", {}, box, sighting(match), score(match)));
    });
    const actions = [
      button("Export", withTicked(save)),
      button(
        "Preview their erasure",
        withTicked((selection) => eraser.preview(selection)),
        { class: "primary" },
      ),
    ];
    return html(
      "section",
      { class: "card", "aria-label": "Candidates" },
      hint(confidenceText(listed), CHECK),
      withArrowKeys(html("ul", { id: "candidates", class: "rows" }, rows)),
      html("div", { class: "actions pinned" }, total, actions),
    );
  }

  function save(selection) {
    if (!isValid(purpose)) return;
    const body = { ...selection, purpose: purpose.value };
    fill(exported);
    const work = async (signal) => {
      const held = await call("subjects/export", { body, signal }).catch((error) => {
        throw error.status === 404 ? new ServiceError(GONE) : error;
      });
      download(`subject-records-${held.receipt.id}.json`, "application/json", JSON.stringify(held, null, 2));
      const caveats = held.warnings.map((text) => html("p", {}, inFormWords(text, request)));
      const done = html("b", {}, `${counted(held.records.length, "record")} exported.`);
      fill(exported, notice("good", [done, caveats])).scrollIntoView({ block: "nearest" });
    };
    exporting.run("Exporting…", work, { again: () => save(selection) });
  }

  const guide = notice("info", GUIDE);
  return {
    element: html(
      "div",
      { class: "columns" },
      request,
      html("div", { class: "stack" }, task.element, results, exporting.element, exported, eraser.element, guide),
    ),
  };
}

function totalText(ticked) {
  if (!ticked.length) return "None is ticked.";
  const tracks = `${counted(ticked.length, "track")} ticked`;
  if (ticked.some(({ epsilon }) => epsilon === null)) return `${tracks}, stored without noise.`;
  return `${tracks}, with ε = ${amount(ticked.reduce((sum, { epsilon }) => sum + epsilon, 0))} spent in all.`;
}
