// The search page. An answer is shown only beside the pictures that it was asked with.

import { Tray } from "../pictures/tray.js";
import { call, formData, ServiceError } from "../service/api.js";
import { agrees, choice } from "../widgets/dialog.js";
import { button, fill, heading, html } from "../widgets/dom.js";
import { counted } from "../widgets/format.js";
import { field, form, purposeInput, submitButton } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { Task } from "../widgets/task.js";
import { Board } from "./board.js";
import { currentCase } from "./case.js";
import { MAX_K, Options } from "./options.js";
import { listOf } from "./shortlist.js";
import { verdict } from "./verdict.js";

const MAX_RECORDS = 16;
const ALL_ERASED = "Every confirmed sighting has been erased from the gallery. Add a picture to search with.";

export function searchPage(site) {
  const [options, purpose, outdated] = [new Options(site), purposeInput(), html("div", { id: "outdated" })];
  const tray = new Tray(picturesChanged);
  const board = new Board(site, () => start(true));
  const query = form(
    { submit: run, check: faults, class: "card" },
    html("div", { class: "card-head" }, heading(1, "Search"), button("New case", askForNewCase)),
    tray.element,
    field("Purpose", purpose, "It goes in the audit log, with your name."),
    options.element,
    submitButton("Search"),
  );
  const task = new Task(query);
  let withConfirmed = false; // Whether the form is being submitted with the confirmed tracks.
  let known = []; // The pictures of the case's first search, or those that the user has since vouched for.

  function start(fromConfirmed) {
    withConfirmed = fromConfirmed;
    query.requestSubmit();
    withConfirmed = false;
  }

  function faults() {
    const something = tray.pictures.length > 0 || (withConfirmed && currentCase.confirmed.length > 0);
    return [!something && [tray.control, "Add a picture of the person."], ...options.faults];
  }

  // The last answer stays until the next has come, since the user may be halfway through it.
  async function run() {
    const fromConfirmed = withConfirmed;
    if (task.running || (inDoubt() && !(await isSamePerson()))) return;
    const search = { pictures: tray.pictures, fromConfirmed, purpose: purpose.value, asked: options.values };
    if (board.element.contains(document.activeElement)) task.element.focus();
    const work = async (signal) => {
      const answer = await ask(search, signal);
      task.stop();
      if (!known.length) known = search.pictures;
      showAnswer(currentCase.record({ ...search, ...answer }));
    };
    task.run("Searching…", work, { again: () => start(fromConfirmed) });
  }

  function showAnswer(search) {
    const repeat = () => start(search.fromConfirmed);
    board.show(search, search && [verdict(search, { form: query, options, repeat }), erasedNotice(search)]);
    checkOutdated();
  }

  function checkOutdated() {
    const { search } = board;
    const changed = search && JSON.stringify(search.asked) !== JSON.stringify(options.values);
    const withdrawn = search?.records.some((id) => !currentCase.decisions.get(id)?.confirmed);
    const cause = withdrawn
      ? "This answer rests on a sighting that you no longer confirm."
      : "The options have changed since this answer.";
    const update = () => start(search.fromConfirmed);
    fill(outdated, (changed || withdrawn) && notice("warning", cause, button("Update it", update)));
  }

  function picturesChanged() {
    task.stop();
    showAnswer(null);
    options.follow(tray.pictures);
    if (inDoubt()) isSamePerson();
  }

  /** Whether the pictures may well show somebody other than the case's person. */
  function inDoubt() {
    return known.length > 0 && tray.pictures.length > 0 && !tray.pictures.some((picture) => known.includes(picture));
  }

  // Escape settles nothing, so the next search asks again.
  async function isSamePerson() {
    const answers = [["The same person"], ["Start a new case", "danger"]];
    const loss =
      "None of the pictures that this case began with is left. A new case discards its searches, decisions and notes.";
    const answer = await choice("Is this the same person?", loss, answers);
    if (answer === 0) known = tray.pictures;
    if (answer === 1) newCase();
    return answer === 0;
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

const erasedNotice = ({ erased }) =>
  erased > 0 &&
  notice("info", `This search left out ${counted(erased, "confirmed sighting")} that the gallery has since erased.`);

/** Asks for more than will be listed, so that the tracks already decided on can be left out. */
async function ask(search, signal) {
  const { pictures, fromConfirmed, purpose, asked } = search;
  const confirmed = fromConfirmed ? currentCase.confirmed.map(({ match }) => match.id) : [];
  const stored = confirmed.filter((id) => !currentCase.erased.has(id));
  const records = stored.slice(-MAX_RECORDS);
  if (!pictures.length && !records.length) throw new ServiceError(ALL_ERASED);
  const k = Math.min(asked.k + currentCase.decisions.size, MAX_K);
  const body = formData({ ...asked, k, purpose, record: records, image: pictures.map(({ blob }) => blob) });
  try {
    const reply = await call("search", { body, signal });
    const [listed, decided] = [listOf(reply, asked.k, currentCase.decisions), currentCase.decisions.size];
    return { reply, records, listed, decided, erased: confirmed.length - stored.length };
  } catch (error) {
    // The service refuses a record that it no longer has, and quotes its id.
    const gone = records.filter((id) => error.message.includes(`'${id}'`));
    if (!gone.length) throw error;
    currentCase.noteErased(gone);
    return ask(search, signal);
  }
}
