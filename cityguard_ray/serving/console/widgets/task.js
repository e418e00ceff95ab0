// One piece of work at a time for one part of a page, with its progress and its failure on show.

import { ServiceError } from "../service/api.js";
import { $, announce, button, fill, html } from "./dom.js";
import { inFormWords } from "./forms.js";
import { notice } from "./notice.js";

export class Task {
  element = html("div", { class: "task", tabindex: -1 });
  #running = null;
  #form;

  /** The `form`'s labels stand in for the API's field names in the service's messages. */
  constructor(form = null) {
    this.#form = form;
  }

  // Work that the user asked for on a form is brought into view. A page's own loading is not.
  get #scrolls() {
    return this.#form !== null;
  }

  get running() {
    return this.#running !== null;
  }

  /**
   * Runs `work(signal)`, and stops any earlier run, whose answer is then never shown.
   * Without a `label` only a failure is shown. An error may bring a button as its `remedy`.
   * “Try again” calls `again`, which work that read a form gives so that the form is read anew.
   * With `once`, for work that changes something, there is no button to cancel or repeat it.
   */
  async run(label, work, { once = false, again = () => this.run(label, work) } = {}) {
    this.#running?.abort();
    const { signal } = (this.#running = new AbortController());
    const cancel = !once && button("Cancel", () => this.#cancel());
    this.#show(
      label &&
        html("div", { class: "notice busy" }, html("span", { class: "spinner" }), html("div", {}, label), cancel),
    );
    if (label) announce(label);
    let failure = null;
    try {
      await work(signal);
    } catch (error) {
      if (error === signal.reason) return;
      if (!(error instanceof ServiceError)) reportError(error);
      const retry = error.passing && !once && button("Try again", again);
      failure = notice("error", inFormWords(error.message, this.#form), error.remedy || retry);
    }
    if (signal.aborted) return;
    this.#running = null;
    this.#show(failure);
  }

  stop() {
    this.#running?.abort();
    this.#running = null;
    this.#show(null);
  }

  #cancel() {
    this.stop();
    announce("Cancelled.");
  }

  #show(content) {
    if ($(":focus", this.element)) this.element.focus(); // Or the focus would go with the button.
    fill(this.element, content);
    if (content && this.#scrolls) this.element.scrollIntoView({ block: "nearest" });
  }
}
