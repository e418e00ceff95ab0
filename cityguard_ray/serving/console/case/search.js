// The search page. An answer is shown only beside the pictures that it was asked with.

import { Tray } from "../pictures/tray.js";
import { call, formData } from "../service/api.js";
import { agrees, choice } from "../widgets/dialog.js";
import { button, fill, heading, html } from "../widgets/dom.js";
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
  const tray = new Tray(picturesChanged);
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
  let known = []; // The pictures that are taken to show the case's person.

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
    known = [...known, ...tray.pictures];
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
    board.show(search, search && verdict(search, site, query, { repeat, unfiltered }));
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

  // Once the pictures that were searched with have gone, the next may well show somebody else.
  function picturesChanged(before) {
    const anyKnown = (pictures) => pictures.some((picture) => known.includes(picture));
    task.stop();
    showAnswer(null);
    if (anyKnown(tray.pictures)) return;
    if (anyKnown(before) || !tray.pictures.length) options.clearOrigin();
    if (!known.length || !tray.pictures.length) return;
    known = [];
    if (currentCase.hasWork) askIfSamePerson();
    else currentCase.clear();
  }

  async function askIfSamePerson() {
    const answers = [["The same person"], ["Start a new case", "danger"]];
    const loss = "None of the pictures that you searched with is left. A new case discards your decisions and notes.";
    if ((await choice("Is this the same person?", loss, answers)) === 1) newCase();
    else known = tray.pictures;
  }

  async function askForNewCase() {
    const loss = "This one is kept nowhere else. Save its report first, if you need it.";
    if (currentCase.hasWork && !(await agrees("Start a new case?", loss, "Start a new case"))) return;
    newCase();
    tray.clear();
    tray.control.focus();
  }

  function newCase() {
    currentCase.clear();
    options.clear();
    [purpose.value, known] = ["", []];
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
