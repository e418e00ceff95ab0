// An erasure in three steps: a preview, the user's agreement, and a receipt.

import { call, ServiceError } from "../service/api.js";
import { agrees } from "../widgets/dialog.js";
import { bdi, button, card, facts, fill, hint, html, joined } from "../widgets/dom.js";
import { download } from "../widgets/download.js";
import { amount, counted, when } from "../widgets/format.js";
import { inFormWords } from "../widgets/forms.js";
import { notice } from "../widgets/notice.js";
import { reveal } from "../widgets/reveal.js";
import { table } from "../widgets/table.js";
import { Task } from "../widgets/task.js";

const COLUMNS = [
  { title: "Track", kind: "long", cell: ({ track }) => bdi(track) },
  { title: "Camera", cell: ({ camera }) => bdi(camera ?? "None") },
  { title: "Time", kind: "brief", cell: ({ time }) => (time ? when(time) : "None") },
];

const extentOf = ({ cameras, first, last }) => [
  [
    "Cameras",
    joined(Object.entries(cameras).map(([camera, count]) => [bdi(camera || "no camera"), ` (${amount(count)})`])),
  ],
  ["Seen", first && [...new Set([first, last].map(when))].join(" to ")],
];

export class Eraser {
  #preview = html("div", { id: "preview" });
  #receipts = html("div", { class: "stack" });
  #looking;
  #erasing;
  #form;
  #erased;

  /** `erased` is told of each erasure's reply. */
  constructor(form, erased = () => {}) {
    [this.#form, this.#erased, this.#looking, this.#erasing] = [form, erased, new Task(form), new Task(form)];
    this.element = html(
      "div",
      { class: "stack" },
      this.#looking.element,
      this.#preview,
      this.#erasing.element,
      this.#receipts,
    );
  }

  /** Takes away a preview that no longer shows what the user is asking for. */
  withdraw() {
    this.#looking.stop();
    fill(this.#preview);
  }

  /** `request` has the conditions and the purpose of `POST /v1/erasures`. */
  preview(request) {
    this.withdraw();
    this.#looking.run("Finding the records…", async (signal) => {
      const found = await call("erasures", { body: { ...request, dry_run: true }, signal });
      this.#looking.stop();
      fill(this.#preview, this.#previewOf(found, request));
      reveal(this.#preview);
    });
  }

  #previewOf(found, request) {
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
        button(`Erase ${records}`, () => this.#erase(found, request), { class: "danger" }),
        hint("Nothing has been erased yet."),
      ),
      table("Records to erase", COLUMNS, found.records),
      found.matched > found.records.length && hint(`These are the first ${found.records.length}.`),
    );
  }

  async #erase(found, request) {
    const records = counted(found.matched, "record");
    if (!(await agrees(`Erase ${records}?`, "No search will find them again, and this cannot be undone.", "Erase")))
      return;
    // When the preview listed them all, a record that has arrived since is spared.
    const listed = found.matched === found.records.length && { records: found.records.map(({ id }) => id) };
    this.#erasing.element.focus();
    this.withdraw();
    const erase = async (signal) => {
      const done = await call("erasures", { body: { ...request, ...listed, dry_run: false }, signal }).catch(
        (error) => {
          throw error.passing
            ? new ServiceError(`${error.message} The records may have been erased all the same. Preview again to see.`)
            : error;
        },
      );
      this.#erasing.stop();
      this.#erased(done);
      this.#receipts.prepend(this.#receiptOf(done, found.matched));
      reveal(this.#receipts);
    };
    this.#erasing.run("Erasing…", erase, { once: true });
  }

  #receiptOf(done, expected) {
    const { id, time, hash } = done.receipt;
    const save = () => download(`erasure-receipt-${id}.json`, "application/json", JSON.stringify(done, null, 2));
    return card(
      `Receipt: ${counted(done.erased, "record")} erased`,
      done.erased !== expected &&
        notice("warning", `The preview had ${amount(expected)}. The gallery changed in between.`),
      this.#warnings(done),
      facts([
        ["Purpose", bdi(done.purpose)],
        ...(done.erased ? extentOf(done) : []),
        ["Audit entry", `${id}, ${when(time)}`],
        ["Its hash", html("code", {}, hash)],
      ]),
      html("div", { class: "actions" }, button("Save the receipt", save)),
    );
  }

  #warnings({ warnings }) {
    return warnings.map((text) => notice("warning", inFormWords(text, this.#form)));
  }
}
