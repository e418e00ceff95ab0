// The search page. An answer is shown only beside the pictures that it was asked with.

import { Tray } from "../pictures/tray.js";
import { call, formData } from "../service/api.js";
import { agrees, choice } from "../widgets/dialog.js";
import { button, fill, heading, html } from "../widgets/dom.js";
import { counted } from "../widgets/format.js";
import { field, form, purposeInput, submitButton } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { Task } from "../widgets/task.js";
import { Board } from "./board.js";
import { currentCase } from "./case.js";
import { MAX_K, Options } from "./options.js";
import { verdict } from "./verdict.js";

const MAX_RECORDS = 16;

export function searchPage(site) {
  const [options, purpose, outdated] = [new Options(site), purposeInput(), html("div", { id: "outdated" })];
  const tray = new Tray({ changed: picturesChanged, admits: isSamePerson });
  const board = new Board(site, () => start({ fromConfirmed: true }));
  const query = form(
    { submit: run, check: faults, class: "card" },
    html("div", { class: "card-head" }, heading(1, "Search"), button("New case", askForNewCase)),
    tray.element,
    field("Purpose", purpose, "It goes in the audit log, with your name."),
    options.element,
    submitButton("Search"),
  );
  const task = new Task(query);
  let sources = []; // The confirmed tracks that the form is being submitted with.

  function start({ fromConfirmed }) {
    sources = fromConfirmed ? currentCase.confirmed.slice(-MAX_RECORDS).map(({ match }) => match.id) : [];
    query.requestSubmit();
    sources = [];
  }

  function faults() {
    return [
      !tray.pictures.length && !sources.length && [tray.control, "Add a picture of the person."],
      ...options.faults,
    ];
  }

  function run() {
    if (task.running) return;
    const search = { pictures: tray.pictures, records: sources, purpose: purpose.value, asked: options.values };
    if (board.element.contains(document.activeElement)) task.element.focus();
    showAnswer(null);
    task.run("Searching…", async (signal) => {
      const answer = await ask(search, signal);
      task.stop();
      showAnswer(currentCase.record({ ...search, ...answer }));
    });
  }

  function showAnswer(search) {
    const repeat = () => start({ fromConfirmed: search.records.length > 0 });
    const unfiltered = () => {
      options.clearFilters();
      repeat();
    };
    board.show(search, search && verdict(search, query, { repeat, unfiltered }));
    checkOutdated();
  }

  function checkOutdated() {
    const { search } = board;
    const changed = search && JSON.stringify(search.asked) !== JSON.stringify(options.values);
    const withdrawn = search?.records.some((id) => !currentCase.decisions.get(id)?.confirmed);
    const cause = withdrawn
      ? "This answer rests on a sighting that you no longer confirm."
      : "The options have changed since this answer.";
    const update = () => start({ fromConfirmed: search.records.length > 0 });
    fill(outdated, (changed || withdrawn) && notice("warning", cause, button("Update it", update)));
  }

  function picturesChanged() {
    task.stop();
    showAnswer(null);
    if (!tray.pictures.length) options.clearOrigin();
  }

  // With no picture left, the next one may well show somebody else, who must not inherit the route.
  async function isSamePerson() {
    if (!currentCase.decisions.size) return true;
    const text = `You have decided on ${counted(currentCase.decisions.size, "track")}. A new case discards that.`;
    const answer = await choice("Is this the same person?", text, [
      ["The same person"],
      ["Start a new case", "danger"],
    ]);
    if (answer === 1) newCase();
    return answer !== null;
  }

  async function askForNewCase() {
    const loss = "This one is kept nowhere else. Save its report first, if you need it.";
    if (currentCase.decisions.size && !(await agrees("Start a new case?", loss, "Start a new case"))) return;
    newCase();
    tray.control.focus();
  }

  function newCase() {
    currentCase.clear();
    options.clear();
    purpose.value = "";
    tray.clear();
  }

  options.element.addEventListener("input", checkOutdated);
  currentCase.addEventListener("change", checkOutdated);
  return {
    element: html(
      "div",
      { class: "columns" },
      query,
      html("div", { class: "stack" }, task.element, outdated, board.element),
    ),
  };
}

/** Asks for more than will be listed, so that the tracks already decided on can be left out. */
async function ask({ pictures, records, purpose, asked }, signal) {
  const k = Math.min(asked.k + currentCase.decisions.size, MAX_K);
  const body = formData({ ...asked, k, purpose, record: records, image: pictures.map(({ blob }) => blob) });
  const reply = await call("search", { body, signal });
  const open = reply.matches.filter(({ id }) => !currentCase.decisions.has(id));
  const more = open.length > asked.k || (reply.matches.length === k && k < reply.searched);
  return { reply, listed: open.slice(0, asked.k), more, decided: currentCase.decisions.size };
}
