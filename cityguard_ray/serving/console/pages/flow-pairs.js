// The camera pairs to count. Without any, the service takes neighbours and known routes.

import { cameraSelect } from "../widgets/camera-picker.js";
import { Chips } from "../widgets/chips.js";
import { button, hint, html } from "../widgets/dom.js";
import { field, fold, input } from "../widgets/forms.js";

export class PairPicker {
  #added = [];
  #chips = new Chips("Camera pairs");
  #mapped;
  #ends;

  constructor(site) {
    this.#mapped = site.cameras.length > 0;
    // A key for flows alone is not told which cameras have records, so without a map it must type them.
    this.#ends = ["start", "end"].map((name) =>
      site.cameraNames.length ? cameraSelect(name, site, "Choose") : input(name, { maxlength: 512 }),
    );
    const help = this.#mapped
      ? "By default, neighbours on the map and routes that the model knows. Fewer pairs have less noise."
      : "This gallery has no camera map, so name the pairs.";
    const add = button("Add another pair", () => this.#add());
    const panel = fold(
      "Camera pairs",
      hint(help),
      field("From camera", this.#ends[0]),
      field("To camera", this.#ends[1]),
      add,
    );
    panel.open = !this.#mapped;
    this.element = html(
      "div",
      { oninput: () => this.#update() },
      panel,
      html("div", { class: "in-force" }, this.#chips.element),
    );
  }

  /** Those that were added, and the one in the fields. */
  get values() {
    const pairs = [...this.#added, ...(this.#incomplete ? [] : [this.#pending])];
    return [...new Map(pairs.map((pair) => [JSON.stringify(pair), pair])).values()];
  }

  get fault() {
    const untouched = !this.#pending.some(Boolean);
    return !(untouched && (this.#mapped || this.#added.length)) && this.#incomplete;
  }

  get #pending() {
    return this.#ends.map((control) => (control.type === "text" ? control.value.trim() : control.value));
  }

  get #incomplete() {
    const [start, end] = this.#pending;
    if (!start || !end) return [this.#ends[start ? 1 : 0], "Name both cameras of the pair."];
    return start === end && [this.#ends[1], "Choose two different cameras."];
  }

  #add() {
    if (this.#incomplete) return this.#incomplete[0].focus();
    this.#keep(this.values);
    this.#ends[0].focus();
  }

  #keep(pairs) {
    this.#added = pairs;
    for (const control of this.#ends) control.value = "";
    this.#update();
  }

  #update() {
    const without = (place) => this.#keep(this.values.toSpliced(place, 1));
    this.#chips.show(this.values.map(([start, end], n) => ({ text: `${start} to ${end}`, clear: () => without(n) })));
  }
}
