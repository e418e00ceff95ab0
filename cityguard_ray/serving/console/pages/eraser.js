// An erasure in three steps: a preview, the user's agreement, and a receipt.

import { trackName } from "../case/sighting.js";
import { call, ServiceError } from "../service/api.js";
import { agrees } from "../widgets/dialog.js";
import { bdi, button, card, facts, fill, hint, html } from "../widgets/dom.js";
import { amount, counted, when } from "../widgets/format.js";
import { inFormWords, isValid } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { reveal } from "../widgets/reveal.js";
import { table } from "../widgets/table.js";
import { Task } from "../widgets/task.js";
import { guard } from "../widgets/unsaved.js";
import { extentOf, Receipt } from "./receipt.js";

const COLUMNS = [
  { title: "Track", kind: "long", cell: trackName },
  { title: "Camera", cell: ({ camera }) => bdi(camera ?? "None") },
  { title: "Time", kind: "brief", cell: ({ time }) => (time ? when(time) : "None") },
];

const UNSAVED = "An erasure's receipt has not been saved, and is kept nowhere else.";

export class Eraser {
  #preview = html("div", { id: "preview" });
  #shelf = html("div", { class: "stack", tabindex: -1 });
  #receipts = [];
  #turn = 0; // Counts the times that the receipts were put away.
  #looking;
  #erasing;
  #purpose;
  #erased;

  /** Each step logs what the `purpose` field holds just then. `erased` is told when records have gone. */
  constructor(purpose, erased = () => {}) {
    [this.#purpose, this.#erased] = [purpose, erased];
    [this.#looking, this.#erasing] = [new Task(purpose.form), new Task(purpose.form)];
    this.element = html(
      "div",
      { class: "stack" },
      this.#looking.element,
      this.#preview,
      this.#erasing.element,
      this.#shelf,
    );
    guard(() => (this.#erasing.running || this.#receipts.some(({ unsaved }) => unsaved)) && UNSAVED);
  }

  /** Takes away a preview that no longer shows what the user is asking for. */
  withdraw() {
    this.#looking.stop();
    fill(this.#preview);
  }

  /** For when the page turns to somebody else. */
  putReceiptsAway() {
    this.#turn++;
    for (const receipt of this.#receipts) receipt.putAway();
    this.#receipts = this.#receipts.filter(({ unsaved }) => unsaved);
  }

  /** `selection` has the conditions of `POST /v1/erasures`. */
  preview(selection) {
    if (!isValid(this.#purpose)) return;
    this.withdraw();
    const body = { ...selection, purpose: this.#purpose.value, dry_run: true };
    const work = async (signal) => {
      const found = await call("erasures", { body, signal });
      this.#looking.stop();
      fill(this.#preview, this.#previewOf(found, selection));
      reveal(this.#preview);
    };
    this.#looking.run("Finding the records…", work, { again: () => this.preview(selection) });
  }

  #previewOf(found, selection) {
    if (!found.matched)
      return card("No record meets these conditions", this.#warnings(found), hint("Nothing would be erased."));
    const records = counted(found.matched, "record");
    return card(
      `Preview: ${records} would be erased`,
      this.#warnings(found),
      facts(extentOf(found)),
      html(
        "div",
        { class: "actions" },
        button(`Erase ${records}`, () => this.#erase(found, selection), { class: "danger" }),
        hint("Nothing has been erased yet."),
      ),
      found.matched > found.records.length && hint(`Only the first ${amount(found.records.length)} are listed.`),
      table("Records to erase", COLUMNS, found.records),
    );
  }

  async #erase(found, selection) {
    if (!isValid(this.#purpose)) return;
    const [purpose, turn] = [this.#purpose.value, this.#turn];
    const effect = ["No search will find them again, and this cannot be undone. Purpose: ", bdi(purpose)];
    if (!(await agrees(`Erase ${counted(found.matched, "record")}?`, effect, "Erase"))) return;
    // When the preview listed them all, a record that has arrived since is spared.
    const listed = found.matched === found.records.length && { records: found.records.map(({ id }) => id) };
    const body = { ...selection, ...listed, purpose, dry_run: false };
    this.#erasing.element.focus();
    this.withdraw();
    const work = async (signal) => {
      const done = await call("erasures", { body, signal }).catch((error) => {
        throw error.passing
          ? new ServiceError(`${error.message} The records may have been erased all the same. Preview again to see.`)
          : error;
      });
      this.#erasing.stop();
      const receipt = this.#receiptOf(done, found.matched);
      this.#receipts.push(receipt);
      this.#shelf.prepend(receipt.element);
      if (turn !== this.#turn) return receipt.putAway();
      this.#erased();
      return reveal(receipt.element);
    };
    this.#erasing.run("Erasing…", work, { once: true });
  }

  #receiptOf(done, expected) {
    const changed =
      done.erased !== expected &&
      notice("warning", `The preview had ${amount(expected)}. The gallery changed in between.`);
    return new Receipt(done, [changed, this.#warnings(done)]);
  }

  #warnings({ warnings }) {
    return warnings.map((text) => notice("warning", inFormWords(text, this.#purpose.form)));
  }
}
