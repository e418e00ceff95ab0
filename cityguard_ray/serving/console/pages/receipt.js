// The receipt of one erasure. The service keeps no copy, so it counts as unsaved work until it is saved or discarded.

import { bdi, button, card, facts, fill, html, joined } from "../widgets/dom.js";
import { download } from "../widgets/download.js";
import { amount, counted, when } from "../widgets/format.js";
import { notice } from "../widgets/notice.js";

/** The cameras and the period of an erasure or its preview, as facts. */
export const extentOf = ({ cameras, first, last }) => [
  [
    "Cameras",
    joined(Object.entries(cameras).map(([camera, count]) => [bdi(camera || "no camera"), ` (${amount(count)})`])),
  ],
  ["Seen", first && [...new Set([first, last].map(when))].join(" to ")],
];

export class Receipt {
  element = html("div");
  unsaved = true;
  #reply;

  /** `reply` is the service's, and `notices` are shown above the facts. */
  constructor(reply, notices) {
    const { erased, purpose, receipt } = reply;
    this.#reply = reply;
    const content = card(
      `Receipt: ${counted(erased, "record")} erased`,
      notices,
      facts([
        ["Purpose", bdi(purpose)],
        ...(erased ? extentOf(reply) : []),
        ["Audit entry", `${receipt.id}, ${when(receipt.time)}`],
        ["Its hash", html("code", {}, receipt.hash)],
      ]),
      html(
        "div",
        { class: "actions" },
        button("Save the receipt", () => this.#save()),
      ),
    );
    fill(this.element, content);
  }

  /** Leaves nothing of it beside the next request, but for a reminder if it has not been saved. */
  putAway() {
    if (!this.unsaved) return this.#discard();
    const { id, time } = this.#reply.receipt;
    const save = () => {
      this.#save();
      this.#discard();
    };
    const reminder = notice(
      "warning",
      `The receipt of an earlier erasure has not been saved. It is audit entry ${id}, of ${when(time)}.`,
      button("Save it", save),
      button("Discard it", () => this.#discard()),
    );
    return fill(this.element, reminder);
  }

  #save() {
    const name = `erasure-receipt-${this.#reply.receipt.id}.json`;
    download(name, "application/json", JSON.stringify(this.#reply, null, 2));
    this.unsaved = false;
  }

  #discard() {
    if (this.element.contains(document.activeElement)) this.element.parentElement.focus();
    this.element.remove();
    this.unsaved = false;
  }
}
